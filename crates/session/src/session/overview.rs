//! What a list of sessions says about this one: its state, and one line of detail.

use drover_protocol::{CallOrigin, SessionId, SessionState, Status, TaskStatus, Timestamp};
use serde_json::Value;

use super::{Call, State};
use crate::text::first_line;

/// The arguments that describe a call best, in order of preference.
const MAIN_ARGUMENTS: [&str; 7] = ["command", "pattern", "url", "path", "action", "name", "task"];
/// Longer arguments, such as the content of a file, are not parsed: a call is described at each commit while it runs.
const MAX_PARSED_ARGUMENT_BYTES: usize = 8 << 10;

impl State {
    /// The session's state, and a line on what it does, waits for or has ended with.
    pub fn overview(&self) -> (SessionState, String) {
        let (state, detail) = self.state_with_whole_detail();
        (state, first_line(&detail))
    }

    fn state_with_whole_detail(&self) -> (SessionState, String) {
        if let Some(asked) = self.open_interactions().next() {
            // The title of a command's approval names only its folder.
            let call = asked.call_id.as_ref().and_then(|id| self.call(id));
            let command = call.filter(|call| call.call.name == "shell").map(describe_call);
            return (SessionState::NeedsYou, command.unwrap_or_else(|| asked.request.title.clone()));
        }
        match self.status() {
            Status::Waiting => (SessionState::Waiting, self.awaited_work()),
            Status::Running if self.is_checking_for_merge() => (SessionState::Merging, self.current_work()),
            Status::Running => (SessionState::Running, self.current_work()),
            Status::Idle => self.state_of_change().unwrap_or_else(|| self.state_after_turn()),
        }
    }

    fn is_checking_for_merge(&self) -> bool {
        self.only_runs().is_some() && self.state_of_change().is_some_and(|(state, _)| state == SessionState::Merging)
    }

    fn state_of_change(&self) -> Option<(SessionState, String)> {
        let change = self.change_summary(&SessionId::default(), Timestamp::default())?;
        // A session can continue in the user's folder after its change has ended. Its later turns then say more.
        if self.undo.has_worked_outside_worktree() && change.attention.is_none() {
            return None;
        }
        SessionState::of_change(&change, self.standing_outcome())
    }

    fn state_after_turn(&self) -> (SessionState, String) {
        match SessionState::after_turn(self.standing_outcome(), self.is_rewound()) {
            state @ (SessionState::New | SessionState::Undone) => (state, String::new()),
            state => (state, self.outcome_line.clone()),
        }
    }

    fn current_work(&self) -> String {
        let task = self.history.tasks.iter().find(|task| task.status == TaskStatus::InProgress);
        if self.is_stopping() {
            "Stopping".to_owned()
        } else if self.undo.restoring.is_some() {
            "Undoing its changes to files".to_owned()
        } else if let Some(call) = self.calls().iter().find(|call| call.is_running()) {
            describe_call(call)
        } else if self.steps.compaction.is_some() {
            "Summarising the conversation".to_owned()
        } else if let Some(task) = task {
            task.text.clone()
        } else if self.steps.current.is_some() {
            "Thinking".to_owned()
        } else {
            String::new()
        }
    }

    fn awaited_work(&self) -> String {
        let children: Vec<_> = self.children.started.iter().filter(|(id, _)| self.children.is_awaited(id)).collect();
        if self.waits_to_retry() {
            "Waiting to try the model's provider again".to_owned()
        } else if self.is_held() {
            "Waiting for a person to raise a limit".to_owned()
        } else if let [(_, title)] = children[..] {
            format!("Waiting for its child: {title}")
        } else if !children.is_empty() {
            format!("Waiting for {} children", children.len())
        } else if self.jobs.awaited().next().is_some() {
            "Waiting for a background command".to_owned()
        } else if let Some(call) = self.calls().iter().find(|call| call.is_running()) {
            format!("Waiting for {}", describe_call(call))
        } else if self.next_workflow_retry().is_some() {
            "Waiting to try a step again".to_owned()
        } else {
            String::new()
        }
    }
}

/// A call's tool and its main argument, as in `bash: cargo test`.
fn describe_call(call: &Call) -> String {
    let parsed: Value;
    let arguments = match &call.changed_input {
        Some(changed) => changed,
        None if call.call.arguments.len() > MAX_PARSED_ARGUMENT_BYTES => &Value::Null,
        None => {
            parsed = serde_json::from_str(&call.call.arguments).unwrap_or_default();
            &parsed
        }
    };
    let name = match call.call_origin {
        Some(CallOrigin::Verify) => "check",
        Some(CallOrigin::Setup) => "setup",
        Some(CallOrigin::Teardown) => "teardown",
        _ => &call.call.name,
    };
    match MAIN_ARGUMENTS.iter().find_map(|argument| arguments[argument].as_str()) {
        Some(subject) => format!("{name}: {}", subject.trim_start()),
        None => name.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_call_is_described_by_its_main_argument_unless_its_arguments_are_long() {
        let describe = |input: Value| {
            let call = json!({"id": "c", "upstream_id": "c", "name": "write", "arguments": input.to_string()});
            describe_call(&Call::new(serde_json::from_value(call).unwrap()))
        };
        assert_eq!(describe(json!({"path": "a.txt", "content": "short"})), "write: a.txt");
        assert_eq!(describe(json!({"path": "a.txt", "content": "x".repeat(MAX_PARSED_ARGUMENT_BYTES)})), "write");
    }
}
