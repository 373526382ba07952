//! Claude Code's calls, translated to the names and the arguments of the native agent's tools.
//!
//! A [`RequestedAction`] is what the policy judges; a `Read` of no path leaves it only the tool's name. An
//! [`AnnouncedCall`] is a call as the session records and shows it. A [`Refusal`] is why a request is turned down
//! unjudged.
//!
//! An action is `dismissible` if a person may wave it away with no answer. A command that is `outside` asks to run with
//! no sandbox.

use drover_protocol::RequestedAction;
use drover_session::AnnouncedCall;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    calls::agent_call,
    changes::{self, FileChange, unified_diff},
    json::{NonEmpty, default_if_unreadable, non_empty, read},
    mcp::SERVER_NAME,
    questions::{self, Choice, Question},
    rpc::Refusal,
};

/// Tools that touch only the agent's own state, but for which people write hooks and rules. The policy sees them only
/// in a session that has such restrictions.
pub(super) const RESTRICTABLE_TOOLS: [&str; 4] = ["TodoWrite", "ToolSearch", "TaskStop", "TaskOutput"];

pub(super) fn is_drover_tool(tool: &str) -> bool {
    tool.starts_with(&format!("mcp__{SERVER_NAME}__"))
}

#[derive(Deserialize)]
struct BashInput {
    command: String,
    /// In milliseconds.
    #[serde(default, deserialize_with = "default_if_unreadable")]
    timeout: Option<u64>,
}

/// The input of any tool that works on one file.
#[derive(Deserialize)]
pub(super) struct FileInput {
    pub file_path: NonEmpty,
}

#[derive(Deserialize)]
struct SearchInput {
    path: Option<String>,
}

#[derive(Deserialize)]
struct WriteInput {
    file_path: NonEmpty,
    content: String,
}

#[derive(Deserialize)]
struct EditInput {
    file_path: NonEmpty,
    old_string: String,
    new_string: String,
    #[serde(default, deserialize_with = "default_if_unreadable")]
    replace_all: bool,
}

#[derive(Deserialize)]
struct NotebookEditInput {
    notebook_path: NonEmpty,
    /// A cell that is deleted needs none.
    #[serde(default)]
    new_source: String,
}

#[derive(Deserialize)]
struct FetchInput {
    url: String,
}

#[derive(Deserialize)]
struct PlanInput {
    /// Claude Code adds this from the plan's file, if the model has written one.
    plan: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct QuestionsInput {
    pub questions: Vec<ClaudeQuestion>,
}

#[derive(Deserialize)]
pub(super) struct ClaudeQuestion {
    pub question: String,
    options: Option<Vec<Choice>>,
}

/// The call, as the session shows it. Arguments that the native tool lacks are kept, for the hooks. A call is shown even
/// if the model has got its input wrong.
pub(super) fn as_native_call(id: &str, tool: &str, input: &Value) -> AnnouncedCall {
    if let Ok(Some(change)) = Change::read(tool, input) {
        return changes::as_call(id, vec![change.file], &change.diff);
    }
    let call = |name: &str, renamed: &[(&str, &str)]| agent_call(id, name, rename_keys(input, renamed));
    match tool {
        "Bash" => {
            let mut call = call("shell", &[("run_in_background", "background")]);
            if let Ok(BashInput { timeout: Some(milliseconds), .. }) = read(input) {
                call.input["timeout"] = milliseconds.div_ceil(1000).into();
            }
            call
        }
        "Read" => call("read", &[("file_path", "path")]),
        "Grep" => call("grep", &[]),
        "Glob" => call("glob", &[]),
        "Write" => call("write", &[("file_path", "path")]),
        "Edit" | "NotebookEdit" => call("edit", &[("file_path", "path"), ("notebook_path", "path")]),
        "WebFetch" => call("fetch", &[]),
        "Skill" => call("skill", &[("skill", "name")]),
        _ if is_plain_subagent(tool, input) => call("spawn", &[("prompt", "task"), ("subagent_type", "role")]),
        "ExitPlanMode" => call("plan", &[]),
        "AskUserQuestion" => call("ask", &[]),
        _ => call(tool, &[]),
    }
}

/// The way back from [`as_native_call`], for a call that a hook has changed.
pub(super) fn as_claudes_input(tool: &str, native: &Value) -> Value {
    let renamed: &[_] = match tool {
        "Bash" => &[("background", "run_in_background"), ("outside", "dangerouslyDisableSandbox")],
        "Read" | "Write" => &[("path", "file_path")],
        "Edit" => &[("path", "file_path"), ("old", "old_string"), ("new", "new_string"), ("all", "replace_all")],
        "Skill" => &[("name", "skill")],
        "Agent" | "Task" => &[("task", "prompt"), ("role", "subagent_type"), ("background", "run_in_background")],
        _ => &[],
    };
    let mut input = rename_keys(native, renamed);
    if let ("Bash", Some(seconds)) = (tool, native["timeout"].as_u64()) {
        input["timeout"] = seconds.saturating_mul(1000).into();
    }
    if let ("Write" | "Edit", Some(fields)) = (tool, input.as_object_mut()) {
        fields.remove("diff");
    }
    input
}

/// What the policy must allow for a call to run.
pub(super) fn requested_action(tool: &str, input: &Value) -> Result<RequestedAction, Refusal> {
    if let Some(Change { path, diff, .. }) = Change::read(tool, input)? {
        return Ok(RequestedAction::Change { paths: vec![path], diff, dismissible: false });
    }
    Ok(match tool {
        "Bash" => {
            let BashInput { command, .. } = read(input)?;
            RequestedAction::Command { command, cwd: None, outside: false, reason: None, dismissible: false }
        }
        "Read" => RequestedAction::Read { paths: vec![read::<FileInput>(input)?.file_path.0] },
        "Grep" | "Glob" => {
            let SearchInput { path } = read(input)?;
            RequestedAction::Read { paths: vec![non_empty(path).unwrap_or_else(|| ".".to_owned())] }
        }
        "WebFetch" => RequestedAction::Fetch { url: read::<FetchInput>(input)?.url },
        "ExitPlanMode" => RequestedAction::Plan { plan: read::<PlanInput>(input)?.plan.unwrap_or_default() },
        "AskUserQuestion" => {
            let question = |asked: ClaudeQuestion| Question {
                text: asked.question,
                choices: asked.options,
                takes_any_text: true,
                is_secret: false,
            };
            let asked: Vec<_> = read::<QuestionsInput>(input)?.questions.into_iter().map(question).collect();
            let is_dismissible = true;
            questions::as_action(&asked, is_dismissible)?
        }
        // These lead at most to further calls, which are judged one by one. Rules for the tool, and hooks, still apply.
        _ if tool == "Skill" || is_plain_subagent(tool, input) || RESTRICTABLE_TOOLS.contains(&tool) => {
            RequestedAction::Read { paths: Vec::new() }
        }
        _ => RequestedAction::Tool { name: tool.to_owned(), input: input.clone() },
    })
}

/// Whether a call starts a subagent in the session's own folder.
fn is_plain_subagent(tool: &str, input: &Value) -> bool {
    #[derive(Deserialize)]
    struct AgentInput {
        isolation: Option<String>,
    }
    matches!(tool, "Agent" | "Task") && matches!(read(input), Ok(AgentInput { isolation: None }))
}

/// What a call does to a file.
struct Change {
    path: String,
    file: FileChange,
    diff: String,
}

impl Change {
    /// Gives `None` for a tool that changes no file.
    fn read(tool: &str, input: &Value) -> serde_json::Result<Option<Self>> {
        Ok(Some(match tool {
            "Write" => {
                let WriteInput { file_path: NonEmpty(path), content } = read(input)?;
                let diff = unified_diff(&path, "", &content);
                Self { path: path.clone(), file: FileChange::Write { path, content }, diff }
            }
            "Edit" => {
                let edit: EditInput = read(input)?;
                Self::edit(edit.file_path.0, edit.old_string, edit.new_string, edit.replace_all)
            }
            "NotebookEdit" => {
                let edit: NotebookEditInput = read(input)?;
                Self::edit(edit.notebook_path.0, String::new(), edit.new_source, false)
            }
            _ => return Ok(None),
        }))
    }

    fn edit(path: String, old: String, new: String, all: bool) -> Self {
        let mut diff = unified_diff(&path, &old, &new);
        if all {
            diff += "[Wherever this text stands.]\n";
        }
        Self { path: path.clone(), file: FileChange::Edit { path, old, new, all }, diff }
    }
}

/// A copy of `input` with each `(old, new)` key renamed.
fn rename_keys(input: &Value, renamed: &[(&str, &str)]) -> Value {
    let mut fields = input.as_object().cloned().unwrap_or_default();
    for (from, to) in renamed {
        if let Some(value) = fields.remove(*from) {
            fields.insert((*to).to_owned(), value);
        }
    }
    fields.into()
}
