//! A session's events and deltas, as ACP's updates.

use drover_client::protocol::{Task, ToolCall, ToolOutcome, Update};
use serde_json::{Value, json};

use crate::transcript::{Fold, Item, Reply};

/// Translates one session's transcript for an editor.
#[derive(Default)]
pub struct Teller {
    /// The user's own messages are shown too, as when a session is loaded.
    pub replays: bool,
    fold: Fold,
}

impl Teller {
    /// The `session/update` notifications that `update` leads to.
    pub fn tell(&mut self, update: &Update) -> Vec<Value> {
        let Some(item) = self.fold.apply(update) else { return Vec::new() };
        match item {
            Item::UserMessage(message) if self.replays => vec![chunk("user_message_chunk", &message.text)],
            Item::Text(text) => vec![chunk("agent_message_chunk", text)],
            Item::Reasoning(text) => vec![chunk("agent_thought_chunk", text)],
            Item::Reply(reply) => reply_updates(&reply),
            Item::CallStarted(call) => {
                vec![json!({"sessionUpdate": "tool_call_update", "toolCallId": call.call_id, "status": "in_progress"})]
            }
            Item::CallFinished(call) => {
                let status = if call.outcome == ToolOutcome::Ok { "completed" } else { "failed" };
                vec![json!({
                    "sessionUpdate": "tool_call_update",
                    "toolCallId": call.call_id,
                    "status": status,
                    "content": [content(&call.output)],
                })]
            }
            Item::Plan(tasks) => {
                let entry = |task: &Task| json!({"content": task.text, "priority": "medium", "status": task.status});
                vec![json!({"sessionUpdate": "plan", "entries": tasks.iter().map(entry).collect::<Value>()})]
            }
            Item::ModeChanged(mode) => vec![json!({"sessionUpdate": "current_mode_update", "currentModeId": mode})],
            Item::Warning(text) => vec![chunk("agent_thought_chunk", &format!("Warning: {text}\n"))],
            // The editor has these already: it sent the message, and the reply to its prompt ends the turn.
            Item::UserMessage(_) | Item::MessageQueued(_) | Item::TurnStarted(_) | Item::TurnFinished(_) => Vec::new(),
            // ACP has no update for these.
            Item::StepStarted(_)
            | Item::Retrying { .. }
            | Item::CallOutput { .. }
            | Item::WorkflowStep(_)
            | Item::Note(_)
            | Item::Waiting
            | Item::Stopping
            | Item::Rewound(_) => Vec::new(),
        }
    }
}

fn reply_updates(reply: &Reply) -> Vec<Value> {
    let mut updates = Vec::new();
    if !reply.unstreamed_reasoning.is_empty() {
        updates.push(chunk("agent_thought_chunk", &reply.unstreamed_reasoning));
    }
    if !reply.unstreamed_text.is_empty() {
        updates.push(chunk("agent_message_chunk", reply.unstreamed_text));
    }
    updates.extend(reply.message.calls().map(pending_call));
    updates
}

fn pending_call(call: &ToolCall) -> Value {
    let input: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
    let subject = ["command", "pattern", "url", "path"].iter().find_map(|name| input[name].as_str());
    let title = format!("{} {}", call.name, subject.unwrap_or_default());
    json!({
        "sessionUpdate": "tool_call",
        "toolCallId": call.id,
        "title": title.trim_end(),
        "kind": kind(&call.name),
        "status": "pending",
        "rawInput": input,
    })
}

pub fn chunk(kind: &str, text: &str) -> Value {
    json!({"sessionUpdate": kind, "content": {"type": "text", "text": text}})
}

/// Editors read this as Markdown, so it is fenced with more backticks than it has in a row.
pub fn content(text: &str) -> Value {
    let fence = "`".repeat(text.split(|letter| letter != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
    json!({"type": "content", "content": {"type": "text", "text": format!("{fence}\n{text}\n{fence}")}})
}

fn kind(tool: &str) -> &'static str {
    match tool {
        "shell" => "execute",
        "read" | "skill" => "read",
        "write" | "edit" => "edit",
        "grep" | "glob" => "search",
        "fetch" => "fetch",
        "plan" => "switch_mode",
        _ => "other",
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::transcript::tests::rewind_failed;

    #[test]
    fn a_failed_rewind_reaches_the_editor() {
        let warning = chunk("agent_thought_chunk", "Warning: the rewind failed: a.txt has changed\n");
        assert_eq!(Teller::default().tell(&rewind_failed()), [warning]);
    }
}
