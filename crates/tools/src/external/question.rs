//! What an external agent's request for permission would do, and how a person is asked about it.
//!
//! `Action::Outside` is running with no sandbox. `working_mode` is the mode that follows an approved plan. A question's
//! `grants` are the rules that allowing it adds for the turn.

use std::path::{Path, PathBuf};

use drover_exec::{Kind, Stat};
use drover_policy::{Action, literal};
use drover_protocol::{Mode, RequestedAction, Rule, Subject, ToolOutcome, Verdict};
use serde_json::Value;

use crate::{
    approval::Question,
    builtin::fetch,
    missing_path::missing_path_error,
    output::{Fallible, Output},
    tools::Tools,
};

/// The actions that the policy judges for a request, and the question for a person if it says to ask.
pub async fn actions_and_question(
    tools: &Tools,
    name: &str,
    input: &Value,
    request: Option<&RequestedAction>,
) -> Fallible<(Vec<Action>, Question)> {
    let Some(request) = request else { return Ok((Vec::new(), ask_to_call(name, input))) };
    let mut actions = Vec::new();
    let question = match request {
        RequestedAction::Command { command, cwd, outside, reason, dismissible } => {
            actions.push(Action::Command(command.clone()));
            if *outside {
                actions.push(Action::Outside(command.clone()));
            }
            let folder: PathBuf = tools.absolute_path(cwd.as_deref().unwrap_or_default()).components().collect();
            let warning = if *outside || !tools.workspace.uses_sandbox() { ", with no sandbox" } else { "" };
            let title = format!("Run a command in {}{warning}{}", tools.full_path(&folder), reason_suffix(reason));
            approval(title, command, *dismissible)
        }
        RequestedAction::Input { text, reason, dismissible } => {
            actions.push(Action::Outside(String::new()));
            approval(format!("Type into a command that has no sandbox{}", reason_suffix(reason)), text, *dismissible)
        }
        RequestedAction::Read { paths } if paths.is_empty() => ask_to_call(name, input),
        RequestedAction::Read { paths } => {
            let real = real_paths_to_read(tools, paths).await?;
            actions.extend(real.iter().cloned().map(Action::Read));
            Question::approval(format!("Read {}", summary(tools, &real)), listing(tools, &real))
        }
        RequestedAction::Change { paths, diff, dismissible } => {
            let real = real_paths(tools, paths).await?;
            actions.extend(real.iter().cloned().map(Action::Write));
            // The agent's diff of a whole file does not show what is lost.
            let replaces = name == "write" && tools.stat(paths.first().map_or("", String::as_str)).await?.size > 0;
            let files = summary(tools, &real);
            let title =
                if replaces { format!("Replace the whole content of {files}") } else { format!("Change {files}") };
            let mut question = approval(title, &listing(tools, &real), *dismissible);
            question.request.diff = Some(diff.clone());
            question
        }
        RequestedAction::Permissions { read, write, network, other, reason } => {
            let mut lines = Vec::new();
            let mut grants = Vec::new();
            for path in real_paths(tools, read).await? {
                lines.push(format!("read {}", tools.full_path(&path)));
                grants.extend(literal(&path).map(|pattern| Rule::new(Verdict::Allow, Subject::Read, pattern)));
                actions.push(Action::Read(path));
            }
            for path in real_paths(tools, write).await? {
                lines.push(format!("write {}", tools.full_path(&path)));
                grants.extend(literal(&path).map(|pattern| Rule::new(Verdict::Allow, Subject::Write, pattern)));
                actions.push(Action::Write(path));
            }
            if *network {
                lines.push("the network".to_owned());
                grants.push(Rule::new(Verdict::Allow, Subject::Network, "*"));
                actions.push(Action::Network(String::new()));
            }
            // `other` is the access that the agent has asked for which is no plain path.
            lines.extend(other.clone());
            // Access to a folder opens all that is in it, so a rule for the folder's own path must not be enough. The
            // request is therefore also judged as leaving the sandbox.
            actions.push(Action::Outside(String::new()));
            let title = format!("Allow more for this turn{}", reason_suffix(reason));
            Question { grants, ..Question::approval(title, lines.join("\n")) }
        }
        RequestedAction::Fetch { url } => {
            actions = fetch::url_actions(&fetch::parse_url(url).map_err(Output::error)?);
            Question::approval("Fetch a page", url)
        }
        RequestedAction::Tool { name, input } => {
            actions.push(Action::Mcp { tool: name.clone(), read_only: false, open_world: true });
            ask_to_call(name, input)
        }
        RequestedAction::Plan { plan } => {
            let mode = (tools.mode() == Mode::Plan).then_some(tools.working_mode);
            Question { mode, ..Question::plan(plan, tools.working_mode) }
        }
        RequestedAction::Answer { request } => Question::new(request.clone()),
    };
    Ok((actions, question))
}

fn approval(title: String, body: &str, dismissible: bool) -> Question {
    let mut question = Question::approval(title, body);
    question.request.dismissible = dismissible;
    question
}

fn ask_to_call(name: &str, input: &Value) -> Question {
    Question::approval(format!("Call {name}"), format!("{input:#}"))
}

/// The agent's own reason, for the end of a title.
fn reason_suffix(reason: &Option<String>) -> String {
    reason.as_ref().map(|reason| format!(" (it says: {reason})")).unwrap_or_default()
}

async fn real_paths(tools: &Tools, paths: &[String]) -> Fallible<Vec<PathBuf>> {
    let mut real = Vec::new();
    for path in paths {
        real.push(resolve(tools, path).await?.path);
    }
    Ok(real)
}

/// Like [`real_paths`], but it fails for a link that leads to nothing. Such a link may pass through `/proc/self`, and
/// so lead to a file for the agent's process, though it does not for the executor's.
async fn real_paths_to_read(tools: &Tools, paths: &[String]) -> Fallible<Vec<PathBuf>> {
    let mut real = Vec::new();
    for path in paths {
        let found = resolve(tools, path).await?;
        if found.kind == Kind::Missing && found.path != tools.absolute_path(path) {
            return Err(missing_path_error(tools, path, &found.path).await);
        }
        real.push(found.path);
    }
    Ok(real)
}

/// Finds where a path leads, and refuses the files of processes. Those hold the agent's login and the secret variables,
/// and `/proc/self/cwd` would lead the agent to another file than the one that the policy has judged.
async fn resolve(tools: &Tools, path: &str) -> Fallible<Stat> {
    let found = tools.stat(path).await?;
    if is_among_process_files(&tools.absolute_path(path)) || is_among_process_files(&found.path) {
        let why = format!("{path} is among the files of processes, which only a command may use.");
        return Err(Output::new(ToolOutcome::Denied, why));
    }
    Ok(found)
}

/// Whether a path is `/proc` itself, or lies in the folder that the kernel has for some process.
fn is_among_process_files(path: &Path) -> bool {
    let Ok(rest) = path.strip_prefix("/proc") else { return path.starts_with("/dev/fd") };
    let Some(entry) = rest.iter().next() else { return true };
    let entry = entry.to_string_lossy();
    entry == "self" || entry == "thread-self" || entry.bytes().all(|byte| byte.is_ascii_digit())
}

/// Names paths in a few words, for a title.
fn summary(tools: &Tools, paths: &[PathBuf]) -> String {
    match paths {
        [one] => tools.short_path(one),
        _ => format!("{} files", paths.len()),
    }
}

/// Names paths in full, one a line.
fn listing(tools: &Tools, paths: &[PathBuf]) -> String {
    paths.iter().map(|path| tools.full_path(path)).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_files_of_processes_are_told_from_the_kernels_other_files() {
        for path in ["/proc", "/proc/self/cwd/.env", "/proc/./41/environ", "/proc/thread-self/root", "/dev/fd/3"] {
            assert!(is_among_process_files(Path::new(path)), "{path}");
        }
        for path in ["/proc/cpuinfo", "/proc/sys/fs", "/process/1", "/work/proc/self"] {
            assert!(!is_among_process_files(Path::new(path)), "{path}");
        }
    }
}
