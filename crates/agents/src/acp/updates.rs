//! An ACP agent's notifications, as reports to the session.
//!
//! A call `is_announced` once the session has been told of it, and `asked` is the call as it was when the agent asked
//! for permission. `reports_results` says that Drover's hooks must see each result.

use agent_client_protocol_schema::v1::{CancelRequestNotification, TextContent, ToolCallStatus, ToolKind};
use drover_protocol::{Declaration, ToolOutcome};
use drover_session::AgentEvent;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    calls::{Call, CallPart},
    state::Acp,
    translate::translate,
};
use crate::{
    calls::{PlanEntry, call_finished, plan_event},
    driver::{DriverOutput, Out},
    json::read,
    mcp::{self, SERVER_NAME},
};

#[derive(Deserialize)]
struct UpdateParams {
    update: Update,
}

/// The updates that Drover uses. ACP's own `SessionUpdate` would fail on a kind that it does not know.
#[derive(Deserialize)]
#[serde(tag = "sessionUpdate", rename_all = "snake_case")]
enum Update {
    AgentMessageChunk {
        content: Chunk,
    },
    AgentThoughtChunk {
        content: Chunk,
    },
    Plan {
        entries: Vec<PlanEntry>,
    },
    ToolCall(CallPart),
    #[serde(rename = "tool_call_update")]
    ToolCallChanged(CallPart),
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Chunk {
    Text(Box<TextContent>),
    #[serde(other)]
    Other,
}

impl Acp {
    pub(super) fn on_notification(&mut self, method: &str, params: &Value, tools: &[Declaration], out: &mut Out) {
        let handled = match method {
            // Until the agent is ready, it replays what the session's log has already.
            "session/update" if self.is_ready => {
                read(params).map(|UpdateParams { update }| self.on_update(update, tools, out))
            }
            "$/cancel_request" => read::<CancelRequestNotification>(params)
                .map(|cancel| out.event(AgentEvent::Withdrawn(json!(cancel.request_id).to_string()))),
            _ => Ok(()),
        };
        if let Err(error) = handled {
            out.warn_unreadable(method, error);
        }
    }

    fn on_update(&mut self, update: Update, tools: &[Declaration], out: &mut Out) {
        if matches!(update, Update::AgentMessageChunk { .. } | Update::ToolCall(_)) {
            // The agent has gone on, so it needs no reminder of a refusal.
            self.refusal = None;
        }
        let is_first_part = matches!(update, Update::ToolCall(_));
        match update {
            Update::AgentMessageChunk { content: Chunk::Text(chunk) } => {
                let has_compacted = self.is_opencode && self.summary.completes_summary(&chunk.text);
                out.report(DriverOutput::Text(chunk.text));
                if has_compacted {
                    out.event(AgentEvent::Compacted);
                }
            }
            Update::AgentThoughtChunk { content: Chunk::Text(chunk) } => {
                out.report(DriverOutput::Reasoning(chunk.text))
            }
            Update::Plan { entries } => out.event(plan_event(entries)),
            Update::ToolCall(part) | Update::ToolCallChanged(part) => {
                self.on_call_part(&part, is_first_part, tools, out);
                // opencode may ask for permission before it has described the call. Such a request has waited for this.
                if let Some(request) = self.early_requests.remove(&part.id) {
                    self.on_request(request, out);
                }
            }
            _ => {}
        }
    }

    fn on_call_part(&mut self, part: &CallPart, is_first_part: bool, tools: &[Declaration], out: &mut Out) {
        if let Some(error) = &part.diff_error {
            out.warn_unreadable("diff", error);
        }
        let earlier = self.calls.remove(&part.id);
        let mut call = earlier.clone().unwrap_or_default();
        call.merge(part, self.is_opencode);
        if self.is_opencode && is_first_part {
            // Only the first title is the tool's name.
            call.tool.clone_from(&part.fields.title);
        }
        // Drover's own tools are shown when they are called. The earlier title is kept, since it tells them apart.
        let names_drover_tool = |call: &Call| is_drover_tool(call, tools);
        if call.kind() != ToolKind::Execute
            && (names_drover_tool(&call) || earlier.as_ref().is_some_and(names_drover_tool))
        {
            self.calls.insert(part.id.clone(), earlier.unwrap_or(call));
            return;
        }
        let status = part.fields.status;
        let has_ended = matches!(status, Some(ToolCallStatus::Completed | ToolCallStatus::Failed));
        let has_input = call.input().as_object().is_some_and(|input| !input.is_empty());
        // A call that edits, deletes or moves files is not announced yet: only its request for permission says what it
        // does to each file.
        let is_described = has_input && status == Some(ToolCallStatus::InProgress) && !call.is_change();
        if !call.is_announced && (has_ended || is_described) {
            out.report(DriverOutput::Call(translate(&call).0));
            call.is_announced = true;
        }
        if !has_ended {
            self.calls.insert(part.id.clone(), call);
            return;
        }
        let output = call.output();
        let has_succeeded = status == Some(ToolCallStatus::Completed);
        // For opencode, a command that exits with an error has completed too.
        let exit_code = part.fields.raw_output.as_ref().and_then(|raw| raw["metadata"]["exit"].as_i64());
        let has_failed = !has_succeeded || (self.is_opencode && exit_code.is_some_and(|code| code != 0));
        if (has_succeeded && self.reports_results) || (has_failed && self.reports_failures && !call.is_refused) {
            let outcome = if has_failed { ToolOutcome::Error } else { ToolOutcome::Ok };
            let (call, _) = translate(call.asked.as_deref().unwrap_or(&call));
            // `Ran` has the hooks run. Its `request` comes back with their feedback, and this driver needs none.
            out.report(DriverOutput::Ran { call, outcome, output: output.clone(), request: Value::Null });
        }
        out.event(call_finished(call.id, has_succeeded, output));
    }
}

fn is_drover_tool(call: &Call, tools: &[Declaration]) -> bool {
    let Some(title) = &call.fields.title else { return false };
    title.contains(SERVER_NAME) && tools.iter().any(|tool| title.ends_with(&mcp::offered_name(&tool.name)))
}
