//! A call that somebody else runs, and what a hook's change makes of it.

use drover_mcp::{Answer, Question};
use drover_protocol::{RequestedAction, ToolOutcome};
use serde_json::{Value, json};

use crate::{
    file_call::WRITE,
    hooks::{Change, Changeable},
    output::Output,
    tools::Tools,
};

#[derive(Clone, PartialEq)]
pub struct ExternalCall {
    /// The name of the native agent's tool, if there is one like it.
    pub name: String,
    pub input: Value,
    /// What an external agent asks permission for. A call to one of the caller's own tools has none.
    pub request: Option<RequestedAction>,
    /// Whether whoever runs it can be given other arguments.
    pub takes_changes: bool,
}

impl Changeable for ExternalCall {
    fn takes_changes(&self) -> bool {
        self.takes_changes
    }

    fn with_change(&self, change: &Change) -> Result<Self, String> {
        let mut input = change.applied_to(&self.name, &self.input);
        let text = |key: &str| input[key].as_str().map(str::to_owned).ok_or(format!("`{key}` must be a string"));
        let mut request = self.request.clone();
        match &mut request {
            None => {}
            Some(RequestedAction::Command { command, .. }) => *command = text("command")?,
            Some(RequestedAction::Fetch { url }) => *url = text("url")?,
            Some(RequestedAction::Tool { input: judged, .. }) => judged.clone_from(&input),
            // A subagent in a worktree would work where the policy does not look.
            Some(RequestedAction::Read { paths }) if paths.is_empty() && input.get("worktree").is_none() => {}
            Some(RequestedAction::Read { paths }) if !paths.is_empty() => {
                let is_search_here = self.name != "read" && input["path"].is_null();
                *paths = vec![if is_search_here { ".".to_owned() } else { text("path")? }];
            }
            Some(RequestedAction::Change { paths, diff, .. }) => {
                let path = text("path")?;
                *diff = if self.name == WRITE {
                    unified_diff(&path, "", &text("content")?)
                } else {
                    let everywhere = if input["all"] == true { "[Wherever this text stands.]\n" } else { "" };
                    unified_diff(&path, &text("old")?, &text("new")?) + everywhere
                };
                *paths = vec![path];
                input["diff"] = diff.clone().into();
            }
            Some(_) => return Err("such a call cannot be changed".to_owned()),
        }
        Ok(Self { input, request, ..self.clone() })
    }
}

fn unified_diff(path: &str, old: &str, new: &str) -> String {
    let name = path.replace(char::is_control, "\u{fffd}");
    let changes = similar::TextDiff::configure().timeout(std::time::Duration::from_secs(1)).diff_lines(old, new);
    changes.unified_diff().missing_newline_hint(false).header(&name, &name).to_string()
}

impl Tools {
    /// If the call stands for a question of one of the agent's own MCP servers, the answer that hooks give to that.
    pub(super) async fn answer_servers_question(&self, call: &ExternalCall) -> Option<Output> {
        let Some(RequestedAction::Answer { request }) = &call.request else { return None };
        let server = call.input["mcp_server_name"].as_str()?;
        let message = call.input["question"].as_str()?.to_owned();
        let question = match request.response_schema.clone() {
            Some(schema) => Question::Form { message, schema },
            None => Question::Url { message, url: call.input["url"].as_str()?.to_owned() },
        };
        Some(match self.answer_by_hooks(server, &question).await? {
            Answer::Accept(content) => Output::ok(self.mask(&content.unwrap_or(json!({})).to_string())),
            Answer::Decline | Answer::Cancel => Output::new(ToolOutcome::Denied, "A hook has declined this question."),
        })
    }
}
