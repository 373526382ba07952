//! Sending an ACP agent its prompts, and taking their results.
//!
//! opencode is one such agent. `refusal` is why Drover refused the agent's latest request; it is sent as a prompt if
//! the agent stops there.

use agent_client_protocol_schema::v1::{ContentBlock, ListSessionsRequest, PromptRequest, StopReason, TextContent};
use drover_protocol::Usage;
use drover_session::AgentEvent;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{state::Acp, summary::SummaryWatch};
use crate::{
    calls::early_stop_text,
    driver::{DriverOutput, Out},
    json::{Extensible, default_if_unreadable},
    rpc,
};

/// How many tokens opencode lets a model write in one reply. It reports a reply that was cut off there as complete.
const OPENCODE_OUTPUT_TOKENS: u64 = 32_000;

/// The id of the request that refreshes opencode's connection.
pub(super) const REFRESH_REQUEST_ID: &str = "wake";

/// The result of `session/prompt`. ACP's own type would fail on an unknown reason, and has no stable field for usage.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct PromptResult {
    stop_reason: Extensible<StopReason>,
    #[serde(default, deserialize_with = "default_if_unreadable")]
    usage: Tokens,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Tokens {
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    thought_tokens: Option<u64>,
    cached_read_tokens: Option<u64>,
}

impl Acp {
    /// Adds text to the next prompt.
    pub(super) fn queue_text(&mut self, text: impl Into<String>) {
        self.next_prompt.push(ContentBlock::Text(TextContent::new(text)));
    }

    pub(super) fn send_prompt(&mut self, out: &mut Out) {
        let blocks = std::mem::take(&mut self.next_prompt);
        self.joined_prompts = 0;
        self.summary = SummaryWatch::default();
        self.send_blocks(blocks, out);
    }

    /// Sends a prompt while another is under way. Each has a result, and the work is over with the last.
    pub(super) fn join_prompt(&mut self, text: String, out: &mut Out) {
        self.joined_prompts += 1;
        self.send_blocks(vec![ContentBlock::Text(TextContent::new(text))], out);
    }

    fn send_blocks(&mut self, blocks: Vec<ContentBlock>, out: &mut Out) {
        let Some(session) = self.session.clone() else {
            return out.report(DriverOutput::Broken("it has no session to send the message to".to_owned()));
        };
        self.is_busy = true;
        self.prompts_sent += 1;
        let params = PromptRequest::new(session, blocks);
        self.send_reliably(rpc::request(&format!("prompt {}", self.prompts_sent), "session/prompt", params), out);
    }

    /// Sends a line, to opencode only after a listing of its sessions.
    ///
    /// opencode passes each line on to its own HTTP server, and loses the line if that closes the idle connection just
    /// then. It retries a listing in that case, so a listing leaves a fresh connection.
    pub(super) fn send_reliably(&mut self, line: Value, out: &mut Out) {
        if !self.is_opencode {
            return out.send(line);
        }
        // The held lines are sent when the listing's reply arrives.
        self.held_lines.push(line);
        if self.held_lines.len() == 1 {
            out.send(rpc::request(REFRESH_REQUEST_ID, "session/list", ListSessionsRequest::new()));
        }
    }

    pub(super) fn on_prompt_result(&mut self, PromptResult { stop_reason, usage }: PromptResult, out: &mut Out) {
        let cache_read_tokens = usage.cached_read_tokens.unwrap_or(0);
        let output_tokens = usage.output_tokens.unwrap_or(0);
        let input_tokens = usage.input_tokens.unwrap_or(0).saturating_add(cache_read_tokens);
        out.report(DriverOutput::Used(Usage { input_tokens, output_tokens, cache_read_tokens }));
        self.is_busy = false;
        self.calls.clear();
        // These are requests that came before the details of their calls, and were waiting for those.
        self.early_requests.clear();
        if let Some(refusal) = self.refusal.take() {
            self.queue_text(refusal);
        }
        let written = output_tokens.saturating_add(usage.thought_tokens.unwrap_or(0));
        let is_cut_off = self.is_opencode && written == OPENCODE_OUTPUT_TOKENS;
        // `Stopped` says that the agent has dealt with every message, and `GaveUp(None)` that its turn was cancelled.
        match stop_reason {
            Extensible::Known(StopReason::EndTurn) if is_cut_off => out.fail_turn(early_stop_text("max_tokens")),
            Extensible::Known(StopReason::EndTurn | StopReason::Cancelled) if !self.next_prompt.is_empty() => {
                self.send_prompt(out);
            }
            Extensible::Known(StopReason::EndTurn) => out.report(DriverOutput::Stopped),
            Extensible::Known(StopReason::Cancelled) => out.event(AgentEvent::GaveUp(None)),
            Extensible::Known(reason) => out.fail_turn(early_stop_text(json!(reason).to_string().trim_matches('"'))),
            Extensible::Unknown(reason) => out.fail_turn(early_stop_text(&reason)),
        }
    }
}
