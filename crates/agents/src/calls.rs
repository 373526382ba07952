//! What all agents report in much the same way: calls, results, plans and early stops.
//!
//! An `AnnouncedCall` is a tool call as the session records and shows it.

use drover_protocol::{Task, TaskStatus, ToolOutcome};
use drover_session::{AgentEvent, AnnouncedCall, ToolResult};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::json::{non_empty, read};

/// A call that the agent runs itself.
pub(crate) fn agent_call(id: &str, name: &str, input: Value) -> AnnouncedCall {
    AnnouncedCall { id: id.to_owned(), name: name.to_owned(), input, by_agent: true }
}

/// The id of a call that only stands for a request. The agent will report no result for it.
pub(crate) const NO_RESULT_ID: &str = "";

pub(crate) fn shell_call(id: &str, command: &str) -> AnnouncedCall {
    agent_call(id, "shell", json!({"command": command}))
}

/// The event that gives the result of the call with this id.
pub(crate) fn call_finished(id: String, has_succeeded: bool, output: String) -> AgentEvent {
    let outcome = if has_succeeded { ToolOutcome::Ok } else { ToolOutcome::Error };
    AgentEvent::Finished { id, result: ToolResult::new(outcome, output) }
}

/// Explains a failed turn, given the reason for stopping that the model or the agent gave.
pub(crate) fn early_stop_text(reason: &str) -> String {
    match reason {
        "refusal" => "the model refused to continue (refusal); reword the task, or use another model".to_owned(),
        "max_tokens" | "model_context_window_exceeded" => {
            format!("the reply was cut off by a token limit ({reason}); send a message to continue")
        }
        _ => format!("the agent stopped before it finished ({reason}); send a message to continue"),
    }
}

/// One task of a plan. Codex calls its text `step`.
#[derive(Deserialize)]
pub(crate) struct PlanEntry {
    #[serde(alias = "step")]
    content: String,
    status: PlanStatus,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum PlanStatus {
    Completed,
    #[serde(alias = "inProgress")]
    InProgress,
    #[serde(other)]
    Pending,
}

/// The event that replaces the session's list of tasks.
pub(crate) fn plan_event(entries: Vec<PlanEntry>) -> AgentEvent {
    let task = |entry: PlanEntry| Task {
        text: entry.content,
        status: match entry.status {
            PlanStatus::Completed => TaskStatus::Completed,
            PlanStatus::InProgress => TaskStatus::InProgress,
            PlanStatus::Pending => TaskStatus::Pending,
        },
    };
    AgentEvent::Plan(entries.into_iter().map(task).collect())
}

/// The text of a tool's result, which is a string or a list of content blocks. A block without text is shown by its type.
pub(crate) fn content_text(content: &Value) -> String {
    #[derive(Deserialize)]
    struct Block {
        #[serde(rename = "type")]
        kind: Option<String>,
        text: Option<String>,
    }
    let show = |block: &Value| match read::<Block>(block) {
        Ok(Block { kind, text }) => {
            non_empty(text).or(kind.map(|kind| format!("[{kind}]"))).unwrap_or_else(|| block.to_string())
        }
        Err(_) => block.to_string(),
    };
    match content {
        Value::String(text) => text.clone(),
        Value::Array(blocks) => blocks.iter().map(show).collect::<Vec<_>>().join("\n"),
        _ => String::new(),
    }
}
