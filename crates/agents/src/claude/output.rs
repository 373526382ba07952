//! The lines that Claude Code prints, as reports to the session.
//!
//! `Thread` reports the agent's own id for the conversation, and `Broken` that its process cannot be used.
//! `unread_messages` are those that Claude Code has been sent and has not taken up yet.
//!
//! Several lines repeat the same token counts. `counted` remembers those reported so far, and its methods give only
//! what is new. `allowed_calls` are the calls that the policy has allowed at Drover's hook, kept in case Claude Code
//! asks about them again.

use drover_protocol::Declaration;
use drover_session::AgentEvent;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use super::{
    calls::{self, is_drover_tool},
    state::Claude,
    tokens::Tokens,
};
use crate::{
    calls::{PlanEntry, call_finished, content_text, early_stop_text, plan_event},
    driver::{DriverOutput, Out, unreadable_text},
    json::{default_if_unreadable, non_empty, read},
};

/// The id of the driver's first request.
pub(super) const INITIALIZE_REQUEST_ID: &str = "initialize";

/// The field that every line has.
#[derive(Deserialize)]
struct Tagged {
    #[serde(rename = "type")]
    kind: String,
}

/// One line. Those of a subagent have a `parent_tool_use_id`.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Line {
    /// This always reads, so that a malformed request still gets its refusal.
    ControlRequest {
        #[serde(default, deserialize_with = "default_if_unreadable")]
        request_id: Option<String>,
        #[serde(default)]
        request: Value,
    },
    ControlCancelRequest {
        request_id: String,
    },
    ControlResponse {
        response: ControlResponse,
    },
    System(SystemEvent),
    StreamEvent {
        event: StreamEvent,
        parent_tool_use_id: Option<String>,
    },
    Assistant {
        message: AssistantMessage,
        parent_tool_use_id: Option<String>,
        /// Set if Claude Code has written the message itself, to show a failed model call.
        error: Option<IgnoredAny>,
    },
    User {
        uuid: Option<String>,
        message: UserMessage,
    },
    CommandLifecycle {
        command_uuid: String,
        state: String,
    },
    RateLimitEvent {
        rate_limit_info: LimitInfo,
    },
    Result(TurnResult),
    #[serde(other)]
    Other,
}

/// The state of the subscription's usage limit.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LimitInfo {
    status: String,
    /// In Unix seconds.
    #[serde(default, deserialize_with = "default_if_unreadable")]
    resets_at: Option<i64>,
    /// Whether it goes on past the limit, with usage that is paid for.
    is_using_overage: Option<bool>,
}

#[derive(Deserialize)]
struct ControlResponse {
    request_id: String,
    error: Option<String>,
}

#[derive(Deserialize)]
#[serde(tag = "subtype", rename_all = "snake_case")]
enum SystemEvent {
    Init {
        session_id: String,
    },
    Status {
        #[serde(default, deserialize_with = "default_if_unreadable")]
        status: String,
    },
    CompactBoundary,
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct StreamEvent {
    delta: Option<Delta>,
    /// The counts at the end of a reply.
    usage: Option<Tokens>,
}

#[derive(Deserialize)]
struct Delta {
    text: Option<String>,
    thinking: Option<String>,
}

#[derive(Deserialize)]
struct AssistantMessage {
    id: Option<String>,
    usage: Option<Tokens>,
    content: Vec<AssistantBlock>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum AssistantBlock {
    Text {
        text: String,
    },
    Thinking {
        thinking: String,
    },
    ToolUse {
        id: String,
        name: String,
        input: Value,
    },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct TodoInput {
    todos: Vec<PlanEntry>,
}

#[derive(Deserialize)]
struct UserMessage {
    /// A string, or a list of [`UserBlock`].
    content: Value,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum UserBlock {
    ToolResult {
        tool_use_id: String,
        #[serde(default)]
        content: Value,
        is_error: Option<bool>,
    },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct TurnResult {
    subtype: String,
    is_error: bool,
    result: Option<String>,
    errors: Option<Vec<String>>,
    terminal_reason: Option<String>,
    stop_reason: Option<String>,
    /// The kind and the HTTP status of the model call's error, if one has ended the turn.
    #[serde(default, deserialize_with = "default_if_unreadable")]
    api_error: Option<String>,
    #[serde(default, deserialize_with = "default_if_unreadable")]
    api_error_status: Option<u16>,
    usage: Option<Tokens>,
}

impl TurnResult {
    /// Whether the turn failed. A failure of the API has the subtype `success`, so both fields count.
    fn has_failed(&self) -> bool {
        self.is_error || self.subtype != "success"
    }

    fn into_failure(self) -> String {
        let first_error = self.errors.into_iter().flatten().next();
        non_empty(self.result).or(non_empty(first_error)).unwrap_or(self.subtype)
    }

    /// Why the turn ended before the model had finished, if it did.
    fn early_stop(&self) -> Option<&str> {
        let terminal = self.terminal_reason.as_deref().filter(|reason| !matches!(*reason, "" | "completed"));
        let is_unusual = |reason: &&str| !matches!(*reason, "" | "end_turn" | "stop_sequence" | "tool_use");
        terminal.or(self.stop_reason.as_deref().filter(is_unusual))
    }
}

impl Claude {
    pub(super) fn on_line(&mut self, line: &Value, tools: &[Declaration], out: &mut Out) {
        let Ok(Tagged { kind }) = read(line) else { return };
        match self.read_line(line, tools, out) {
            Ok(()) => {}
            // Nothing else would end the turn.
            Err(error) if kind == "result" => self.fail(unreadable_text("result", error), out),
            Err(error) => out.warn_unreadable(&format!("{kind} message"), error),
        }
    }

    fn read_line(&mut self, line: &Value, tools: &[Declaration], out: &mut Out) -> serde_json::Result<()> {
        match read(line)? {
            Line::ControlRequest { request_id, request } => self.on_request(request_id, &request, tools, out),
            Line::ControlCancelRequest { request_id } => out.event(AgentEvent::Withdrawn(request_id)),
            Line::ControlResponse { response } if response.request_id == INITIALIZE_REQUEST_ID => {
                self.is_ready = true;
                out.report(match non_empty(response.error) {
                    Some(why) => DriverOutput::Broken(why),
                    None => DriverOutput::Ready { is_fresh: self.is_fresh },
                });
            }
            Line::System(SystemEvent::Init { session_id }) => out.report(DriverOutput::Thread(session_id)),
            Line::System(SystemEvent::Status { status }) if status == "compacting" => out.event(AgentEvent::Compacting),
            Line::System(SystemEvent::CompactBoundary) => out.event(AgentEvent::Compacted),
            Line::StreamEvent { event: StreamEvent { delta: Some(delta), usage }, parent_tool_use_id: None } => {
                if let Some(tokens) = usage {
                    out.report(DriverOutput::Used(self.counted.raise_latest_reply(&tokens)));
                }
                if let Some(text) = non_empty(delta.text) {
                    out.report(DriverOutput::Text(text));
                } else if let Some(thinking) = non_empty(delta.thinking) {
                    out.report(DriverOutput::Reasoning(thinking));
                }
            }
            // This is no reply of the model's, and the result repeats its text.
            Line::Assistant { error: Some(_), .. } => {}
            Line::Assistant { message, parent_tool_use_id, error: None } => {
                if let (Some(id), Some(tokens)) = (&message.id, &message.usage) {
                    out.report(DriverOutput::Used(self.counted.add_reply(id, tokens, parent_tool_use_id.is_none())));
                }
                for block in message.content {
                    report_block(block, parent_tool_use_id.is_none(), out);
                }
            }
            Line::User { uuid, message } => {
                if let Some(uuid) = uuid {
                    self.unread_messages.remove(&uuid);
                }
                for block in message.content.as_array().into_iter().flatten() {
                    if let UserBlock::ToolResult { tool_use_id, content, is_error } = read(block)? {
                        self.allowed_calls.remove(&tool_use_id);
                        out.event(call_finished(tool_use_id, is_error != Some(true), content_text(&content)));
                    }
                }
            }
            Line::CommandLifecycle { command_uuid, state } if state != "queued" => {
                self.unread_messages.remove(&command_uuid);
            }
            Line::RateLimitEvent { rate_limit_info: limit } => {
                let is_reached = limit.status == "rejected" && limit.is_using_overage != Some(true);
                self.limit_resets_at = if is_reached { limit.resets_at } else { None };
            }
            Line::Result(result) => self.on_result(result, out),
            _ => {}
        }
        Ok(())
    }

    fn on_result(&mut self, result: TurnResult, out: &mut Out) {
        out.report(DriverOutput::Used(self.counted.add_total(result.usage.as_ref())));
        let is_over_limit = result.api_error.as_deref() == Some("usage_limit_reached")
            || (result.api_error_status == Some(429) && self.limit_resets_at.is_some());
        if !self.is_ready {
            self.fail(result.into_failure(), out);
        } else if result.has_failed() && is_over_limit {
            out.report_usage_limit(result.into_failure(), self.limit_resets_at);
        } else if result.has_failed() {
            out.event(AgentEvent::Errored(result.into_failure()));
        } else if self.unread_messages.is_empty() {
            match result.early_stop() {
                Some(reason) => out.fail_turn(early_stop_text(reason)),
                None => out.report(DriverOutput::Stopped),
            }
        }
    }

    /// Fails the turn, or the process if that has not finished starting.
    fn fail(&self, why: String, out: &mut Out) {
        if self.is_ready {
            out.fail_turn(why);
        } else {
            out.report(DriverOutput::Broken(why));
        }
    }
}

/// Reports one block of an assistant's message. A subagent's calls are shown, but not its text. Drover's own tools are
/// shown later, when they are called.
fn report_block(block: AssistantBlock, is_main_agent: bool, out: &mut Out) {
    match block {
        AssistantBlock::Text { text } if is_main_agent => out.report(DriverOutput::WholeText(text)),
        AssistantBlock::Thinking { thinking } if is_main_agent => out.report(DriverOutput::WholeReasoning(thinking)),
        AssistantBlock::ToolUse { name, input, .. } if name == "TodoWrite" => match read(&input) {
            Ok(TodoInput { todos }) => out.event(plan_event(todos)),
            Err(error) => out.warn_unreadable("list of tasks", error),
        },
        AssistantBlock::ToolUse { id, name, input } if !is_drover_tool(&name) => {
            out.report(DriverOutput::Call(calls::as_native_call(&id, &name, &input)));
        }
        _ => {}
    }
}
