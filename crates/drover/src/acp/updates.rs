//! A session's events and deltas, as ACP's updates.
//!
//! The `TranscriptFold` first turns each into an `Item`, such as a message or a tool call. A *job* is a command that
//! runs on in the background.

use std::collections::HashMap;

use agent_client_protocol_schema::v1::{
    self as acp, ContentChunk, CurrentModeUpdate, Plan, PlanEntry, PlanEntryPriority, PlanEntryStatus, SessionUpdate,
    ToolCallContent, ToolCallStatus, ToolCallUpdate, ToolCallUpdateFields, ToolKind,
};
use drover_client::protocol::{CallId, Task, TaskStatus, ToolCall, ToolFinished, ToolOutcome, ToolStarted, Update};
use serde_json::Value;

use super::files::{Files, Folder, is_change};
use crate::transcript::{Item, Reply, TranscriptFold, call_title};

/// Translates one session's transcript for an editor.
#[derive(Default)]
pub struct Translator {
    shows_user_messages: bool,
    /// The editor's latest update is the agent's text, to which it would join the next text with no break.
    ends_in_text: bool,
    fold: TranscriptFold,
    folder: Folder,
    /// The files that the editor has been shown for each call that has not started.
    announced: HashMap<CallId, Files>,
}

impl Translator {
    pub fn new(folder: Folder) -> Self {
        Self { folder, ..Self::default() }
    }

    /// A translator for a session that is loaded, of which the editor lacks the user's messages too.
    pub fn for_replay(folder: Folder) -> Self {
        Self { shows_user_messages: true, ..Self::new(folder) }
    }

    /// The `session/update` notifications that `update` leads to.
    pub fn translate(&mut self, update: &Update) -> Vec<SessionUpdate> {
        let Some(item) = self.fold.apply(update) else { return Vec::new() };
        match &item {
            Item::Text(_) => self.ends_in_text = true,
            Item::Reply(Reply { message, .. }) => {
                self.ends_in_text = !message.text.is_empty() && message.calls().next().is_none()
            }
            Item::TurnStarted(_) | Item::UserMessage(_) => self.ends_in_text = false,
            _ => {}
        }
        match item {
            Item::StepStarted(_) if self.ends_in_text => {
                self.ends_in_text = false;
                vec![agent_text("\n\n")]
            }
            Item::Retrying { error, .. } => vec![agent_thought(&format!("Warning: {error}; trying again\n"))],
            Item::UserMessage(message) if self.shows_user_messages => {
                vec![SessionUpdate::UserMessageChunk(ContentChunk::new(message.text.as_str().into()))]
            }
            Item::Text(text) => vec![agent_text(text)],
            Item::Reasoning(text) => vec![agent_thought(text)],
            Item::Reply(reply) => self.reply_updates(&reply),
            Item::CallMade { call, .. } => vec![self.pending_call(call)],
            Item::Change(text) => vec![agent_thought(&format!("{text}\n"))],
            Item::CallStarted(call) => vec![self.started_call(call)],
            Item::CallFinished(call) => vec![self.finished_call(call)],
            Item::JobFinished { job, .. } => vec![call_result(&job.call_id, job.outcome, &job.output)],
            Item::Plan(tasks) => vec![SessionUpdate::Plan(Plan::new(tasks.iter().map(plan_entry).collect()))],
            Item::ModeChanged(mode) => vec![SessionUpdate::CurrentModeUpdate(CurrentModeUpdate::new(mode.to_string()))],
            // Only one try of an outage has a text, so the editor is warned once.
            Item::Warning(text) | Item::Outage(Some(text)) => vec![agent_thought(&format!("Warning: {text}\n"))],
            Item::Waiting(work) => vec![agent_thought(&format!("Waiting for {work}\n"))],
            // The editor has these already: it sent the message, and the reply to its prompt ends the turn.
            Item::UserMessage(_) | Item::MessageQueued(_) | Item::TurnStarted(_) | Item::TurnFinished(_) => Vec::new(),
            // ACP has no update for these.
            Item::StepStarted(_)
            | Item::CallOutput { .. }
            | Item::WorkflowStep(_)
            | Item::Note(_)
            | Item::CommandTurnStarted
            | Item::ChangeWaits { .. }
            | Item::Outage(None)
            | Item::Stopping
            | Item::Rewound(_) => Vec::new(),
        }
    }

    /// The updates for a finished reply: what no delta has shown yet, which is its `unstreamed` part, and its calls.
    fn reply_updates(&mut self, reply: &Reply) -> Vec<SessionUpdate> {
        let mut updates = Vec::new();
        if !reply.unstreamed_reasoning.is_empty() {
            updates.push(agent_thought(&reply.unstreamed_reasoning));
        }
        if !reply.unstreamed_text.is_empty() {
            updates.push(agent_text(reply.unstreamed_text));
        }
        updates.extend(reply.message.calls().map(|call| self.pending_call(call)));
        updates
    }

    fn pending_call(&mut self, call: &ToolCall) -> SessionUpdate {
        let input: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
        let title = call_title(&call.name, &input);
        let files = self.folder.files_of_call(&call.name, &input);
        let shown = acp::ToolCall::new(call.id.as_str().to_owned(), title.trim_end())
            .kind(kind(&call.name))
            .content(files.content())
            .locations(files.locations.clone());
        self.announced.insert(call.id.clone(), files);
        SessionUpdate::ToolCall(shown.raw_input(input))
    }

    /// A call's files are sent again only if its input has been repaired, or changed by a hook. Otherwise they would
    /// replace an approval's diff, which knows the file's old text.
    fn started_call(&mut self, call: &ToolStarted) -> SessionUpdate {
        let files = self.folder.files_of_call(&call.name, &call.input);
        let has_changed = self.announced.remove(&call.call_id).is_some_and(|announced| announced != files);
        let fields = if has_changed { files.fields() } else { ToolCallUpdateFields::new() };
        call_update(&call.call_id, fields.status(ToolCallStatus::InProgress))
    }

    fn finished_call(&mut self, call: &ToolFinished) -> SessionUpdate {
        self.announced.remove(&call.call_id);
        if call.outcome == ToolOutcome::Ok && is_change(&call.name) {
            // Content would take the place of the diffs.
            let fields = ToolCallUpdateFields::new().raw_output(Value::from(call.output.as_str()));
            return call_update(&call.call_id, fields.status(ToolCallStatus::Completed));
        }
        call_result(&call.call_id, call.outcome, &call.output)
    }
}

fn call_result(id: &CallId, outcome: ToolOutcome, output: &str) -> SessionUpdate {
    let status = if outcome == ToolOutcome::Ok { ToolCallStatus::Completed } else { ToolCallStatus::Failed };
    call_update(id, ToolCallUpdateFields::new().status(status).content(vec![fenced(output)]))
}

fn call_update(id: &CallId, fields: ToolCallUpdateFields) -> SessionUpdate {
    SessionUpdate::ToolCallUpdate(ToolCallUpdate::new(id.as_str().to_owned(), fields))
}

fn plan_entry(task: &Task) -> PlanEntry {
    let status = match task.status {
        TaskStatus::Completed => PlanEntryStatus::Completed,
        TaskStatus::InProgress => PlanEntryStatus::InProgress,
        _ => PlanEntryStatus::Pending,
    };
    PlanEntry::new(&task.text, PlanEntryPriority::Medium, status)
}

pub fn agent_text(text: &str) -> SessionUpdate {
    SessionUpdate::AgentMessageChunk(ContentChunk::new(text.into()))
}

pub fn agent_thought(text: &str) -> SessionUpdate {
    SessionUpdate::AgentThoughtChunk(ContentChunk::new(text.into()))
}

/// Text to show with a call. Editors read it as Markdown, so it is fenced with more backticks than it has in a row.
pub fn fenced(text: &str) -> ToolCallContent {
    let longest_run = text.split(|letter| letter != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}\n{text}\n{fence}").into()
}

fn kind(tool: &str) -> ToolKind {
    match tool {
        "shell" => ToolKind::Execute,
        "read" | "skill" => ToolKind::Read,
        "write" | "edit" | "apply_patch" => ToolKind::Edit,
        "grep" | "glob" => ToolKind::Search,
        "fetch" => ToolKind::Fetch,
        "plan" => ToolKind::SwitchMode,
        _ => ToolKind::Other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::transcript::tests::{event, rewind_failed};
    use serde_json::json;

    #[test]
    fn the_end_of_a_job_updates_its_call_and_the_next_answer_begins_a_paragraph() {
        let mut translator = Translator::default();
        translator.translate(&event("message.added", json!({"id": "m", "role": "assistant", "text": "Started."})));
        let ended = json!({"call_id": "c", "outcome": "error", "output": "[exit code 4]", "attachments": []});
        let updates = json!(translator.translate(&event("command.finished", ended)));
        assert_eq!([&updates[0]["toolCallId"], &updates[0]["status"]], ["c", "failed"]);
        let step = event("step.started", json!({"attempt": 2, "model": "m", "purpose": "reply"}));
        assert_eq!(json!(translator.translate(&step))[0]["content"]["text"], "\n\n");
        assert!(translator.translate(&step).is_empty());
    }

    #[test]
    fn a_failed_rewind_reaches_the_editor() {
        let warning = agent_thought("Warning: the rewind failed: a.txt has changed\n");
        assert_eq!(Translator::default().translate(&rewind_failed()), [warning]);
    }
}
