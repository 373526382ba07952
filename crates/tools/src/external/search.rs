//! The searches that Drover runs in an external agent's place, to leave out the files that the policy keeps back.
//!
//! The policy *keeps back* a file that the agent may not read unasked. `private_paths` are the user's credentials and
//! Drover's home. `input` has the agent's own arguments, such as Claude Code's `-i` and `-C`.

use std::path::Path;

use drover_protocol::{Mode, Subject, ToolOutcome, Verdict};
use serde_json::Value;

use crate::{
    output::{Fallible, Output},
    search::{LineSearch, search},
    tools::Tools,
};

/// Runs a `grep` or a `glob` if the agent's own could reach a file that the policy keeps back, and otherwise gives
/// `None`.
pub async fn search_for_agent(tools: &Tools, name: &str, input: &Value, paths: &[String]) -> Fallible<Option<Output>> {
    for path in paths {
        if may_reach_too_far(tools, &tools.stat(path).await?.path, glob_of(name, input)) {
            return search_in_agents_place(tools, name, input, paths).await.map(Some);
        }
    }
    Ok(None)
}

/// Runs a `grep` or a `glob` that has the agent's own arguments.
pub async fn search_in_agents_place(tools: &Tools, name: &str, input: &Value, paths: &[String]) -> Fallible {
    let Some(pattern) = input["pattern"].as_str() else {
        let why = "Some of what is there may be kept back, and Drover cannot filter this kind of search.";
        return Err(Output::new(ToolOutcome::Denied, why));
    };
    let regex = (name == "grep").then(|| format!("{}{pattern}", if input["-i"] == true { "(?i)" } else { "" }));
    let context =
        ["context", "-C", "-A", "-B"].iter().filter_map(|name| input[name].as_u64()).max().unwrap_or(0) as usize;
    let mut text =
        "Drover ran this search for you, without the files that the policy keeps back. It found:\n".to_owned();
    for path in paths {
        let lines = regex.as_deref().map(|regex| LineSearch { regex, context });
        text += &search(tools, path, tools.stat(path).await?, glob_of(name, input), lines).await?.text;
    }
    Ok(Output::ok(text))
}

/// The pattern for the names of the files that a search looks at.
fn glob_of<'a>(name: &str, input: &'a Value) -> Option<&'a str> {
    input[if name == "glob" { "pattern" } else { "glob" }].as_str()
}

/// Whether a search below `root` could come across a file that a rule closes, or one that may hold credentials.
fn may_reach_too_far(tools: &Tools, root: &Path, glob: Option<&str>) -> bool {
    let policy_context = &tools.workspace.policy_context;
    if policy_context.rules.iter().any(|rule| rule.subject == Subject::Read && rule.verdict != Verdict::Allow) {
        return true;
    }
    let leads_out = glob.is_some_and(|glob| glob.starts_with(['/', '~']) || glob.contains(".."));
    let holds_credentials =
        policy_context.private_paths().iter().any(|private| private.starts_with(root) && private != root);
    policy_context.mode != Mode::Full && (leads_out || holds_credentials)
}
