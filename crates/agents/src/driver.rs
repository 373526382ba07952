//! The interface between a session and a driver.
//!
//! The *side channel* is a pair of named pipes beside the agent's standard input and output. Codex's hook script and an
//! ACP agent's MCP client use it.
//!
//! In `tools`, each [`Declaration`] describes a tool that Drover offers to the agent.

use std::fmt::Display;

use drover_protocol::{Decision, Declaration, Resolution, Timestamp, ToolFinished, ToolOutcome, Usage};
use drover_session::{AgentEvent, AnnouncedCall};
use serde::Serialize;
use serde_json::{Value, json};

use crate::setup::{Program, Setup};

/// Translates between one agent's protocol and a session. Given the same state and the same input, each method gives
/// the same lines.
pub trait Driver: Send {
    /// The arguments, variables and files that the agent's process needs.
    fn program(&self, setup: &Setup) -> Program;

    /// Sends the first lines to a new process.
    fn open(&mut self, setup: &Setup, out: &mut Out);

    /// Takes one line from the agent. An unknown line is ignored, and an unknown request is refused. A JSON string is a
    /// line from the side channel.
    fn handle_line(&mut self, line: &Value, tools: &[Declaration], out: &mut Out);

    /// Sends a message, which starts work or steers it. `key` is unique to this message.
    fn send_message(&mut self, key: &str, content: Content, out: &mut Out);

    /// Sends a message that is of use only if the agent reads it before its next steps.
    fn send_at_once(&mut self, key: &str, content: Content, out: &mut Out) {
        self.send_message(key, content, out);
    }

    /// Answers a request. `request` is what the driver put in [`AgentEvent::Asked`].
    fn answer(&mut self, request: &Value, answer: &Answer<'_>, out: &mut Out);

    /// Passes on the hooks' feedback about a result. `request` is what the driver put in [`DriverOutput::Ran`].
    fn send_hook_feedback(&mut self, request: &Value, amendment: &Amendment, out: &mut Out);

    /// Asks the agent to stop its turn.
    fn interrupt(&mut self, out: &mut Out);

    /// The driver's whole state. It is stored in the session's log, so its JSON must stay readable.
    fn saved_state(&self) -> Value;
}

/// A message for the agent.
#[derive(Clone, Debug, Default)]
pub struct Content {
    pub text: String,
    /// Each image's media type, and its data in base 64.
    pub images: Vec<(String, String)>,
}

/// The session's answer to one of the agent's requests.
pub struct Answer<'a> {
    pub is_allowed: bool,
    /// The arguments that a hook has given the call, under the names of the native agent's tool. Only a request that
    /// says that it `takes_changes` gets any.
    pub changed_input: Option<&'a Value>,
    /// What a person answered, with any secrets in clear.
    pub resolution: Option<Resolution>,
    /// The result of one of Drover's tools, or why the request is refused. `None` if the request is allowed.
    pub result: Option<&'a ToolFinished>,
    /// The result's images, as in [`Content`].
    pub images: Vec<(String, String)>,
}

impl Answer<'_> {
    /// A tool's output, or why the request is refused.
    pub(crate) fn output(&self) -> &str {
        self.result.map_or("", |result| &result.output)
    }

    pub(crate) fn has_succeeded(&self) -> bool {
        self.result.is_some_and(|result| result.outcome == ToolOutcome::Ok)
    }

    pub(crate) fn is_dismissed(&self) -> bool {
        self.resolution.as_ref().is_some_and(|resolution| resolution.decision == Decision::Dismiss)
    }

    /// What a person filled in.
    pub(crate) fn content(&self) -> Option<&Value> {
        self.resolution.as_ref()?.content.as_ref()
    }
}

/// The hooks' feedback about a call's result.
#[derive(Debug, Default)]
pub struct Amendment {
    /// What the model gets in place of the output.
    pub output: Option<String>,
    /// What the model is told in addition.
    pub note: Option<String>,
}

/// One thing that a driver reports about the agent.
#[derive(Debug)]
pub enum DriverOutput {
    /// The agent takes messages now. If it `is_fresh`, it remembers nothing of the session.
    Ready { is_fresh: bool },
    /// The agent's own name for the conversation, with which another process can resume it.
    Thread(String),
    /// The next piece of the message that the agent is writing.
    Text(String),
    /// The next piece of its reasoning.
    Reasoning(String),
    /// The whole message, which replaces the pieces.
    WholeText(String),
    /// The whole reasoning, which replaces the pieces.
    WholeReasoning(String),
    /// The agent has made a call.
    Call(AnnouncedCall),
    /// The agent is about to hand this script to Drover to run, and need not ask first.
    UnaskedCommand(String),
    /// The folder in which the agent runs this command.
    CommandFolder { command: String, folder: String },
    /// The agent is about to apply a patch in its sandbox, and need not ask first.
    UnaskedPatch,
    /// The next piece of a call's output.
    Output { id: String, text: String },
    /// One of the agent's own calls has run, or has failed. [`Driver::send_hook_feedback`] must follow, with this `request`.
    Ran { call: AnnouncedCall, outcome: ToolOutcome, output: String, request: Value },
    /// The tokens that the agent has used since it last reported any.
    Used(Usage),
    /// The agent has dealt with every message that it was sent.
    Stopped,
    /// The process cannot be used, for this reason.
    Broken(String),
    /// An event that goes to the session unchanged.
    AgentEvent(AgentEvent),
}

/// The output of one call to a driver: what to tell the session, and what to send to the agent.
#[derive(Debug, Default)]
pub struct Out {
    /// What the driver has learned from the agent, for the session.
    pub outputs: Vec<DriverOutput>,
    /// Lines for the agent. The flag is true for the side channel, and false for standard input.
    pub lines: Vec<(Value, bool)>,
}

impl Out {
    pub(crate) fn send(&mut self, line: impl Serialize) {
        self.lines.push((json!(line), false));
    }

    pub(crate) fn send_to_side_channel(&mut self, line: Value) {
        self.lines.push((line, true));
    }

    pub(crate) fn report(&mut self, output: DriverOutput) {
        self.outputs.push(output);
    }

    pub(crate) fn event(&mut self, event: AgentEvent) {
        self.report(DriverOutput::AgentEvent(event));
    }

    pub(crate) fn fail_turn(&mut self, reason: impl Into<String>) {
        self.event(AgentEvent::GaveUp(Some(reason.into())));
    }

    /// Reports that the agent has stopped at its subscription's usage limit. `resets_at` is in Unix seconds.
    pub(crate) fn report_usage_limit(&mut self, reason: String, resets_at: Option<i64>) {
        let resets_at = resets_at.map(|seconds| Timestamp::from_millis(seconds.saturating_mul(1000)));
        self.event(AgentEvent::UsageLimit { reason, resets_at });
    }

    pub(crate) fn warn_unreadable(&mut self, message: &str, error: impl Display) {
        self.event(AgentEvent::Warning(unreadable_text(message, error)));
    }

    /// Ends the turn because a saved request cannot be read. The agent would otherwise wait for ever for its answer.
    pub(crate) fn fail_saved_request(&mut self, error: impl Display) {
        self.fail_turn(format!(
            "Drover cannot read a saved request from the agent ({error}); send a message to continue"
        ));
    }
}

/// The warning or error text for a message from the agent that cannot be read. `message` names its kind.
pub(crate) fn unreadable_text(message: &str, error: impl Display) -> String {
    format!("Drover cannot read the agent's {message} ({error}); update the agent, or Drover")
}
