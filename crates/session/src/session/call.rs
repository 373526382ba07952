//! One tool call, and the phases that it goes through.
//!
//! A call is `by_agent` if an external agent runs it itself. `CallOrigin::Screen` is a pre-review. `CALLER` stands in
//! for an executor when the client runs the tool.

use drover_protocol::{
    CALLER, CallOrigin, InteractionOpened, RequestedAction, Resolution, SessionId, Timestamp, ToolCall, ToolFinished,
};

/// The tools whose results the session makes, or gets from a child or a person.
const SESSIONS_TOOLS: [&str; 7] = ["ask", "plan", "spawn", "workflow", "child", "parent", "schedule"];

/// A tool call of the current turn, with all that has been decided about it.
#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub call: ToolCall,
    pub phase: Phase,
    /// Whether a person has allowed it.
    pub approved: bool,
    /// What exactly that person approved, such as the hash of the file whose diff they saw.
    pub approval_subject: Option<String>,
    /// The answers to what it has asked while it ran.
    pub answers: Vec<Resolution>,
    /// The permission that an external agent has asked for, in order to run it.
    pub requested_action: Option<RequestedAction>,
    /// The arguments that a hook has put in the place of the model's.
    pub changed_input: Option<serde_json::Value>,
    /// Why Drover has made the call itself. `None` if a model has made it.
    pub call_origin: Option<CallOrigin>,
    pub(super) deadline: Option<Timestamp>,
    /// Whether it is being ended, since its deadline has passed.
    pub(super) is_cancelled: bool,
    /// The session whose answer it waits for.
    pub(super) child: Option<SessionId>,
    /// Whether the external agent that made it no longer waits for its result.
    pub(super) is_orphan: bool,
    /// The phase to return to, if it has asked a question while running.
    pub(super) phase_before_question: Option<Phase>,
    /// Whether it has brought in a skill whose text the session completes.
    pub(super) is_expanded: bool,
    /// Text from a hook, which the model gets with the result.
    pub(super) hook_context: Option<String>,
}

/// How far a call has come.
#[derive(Clone, Debug, PartialEq)]
pub enum Phase {
    /// It is to be reviewed: for the first time, or again after its approval.
    Ready,
    /// It waits for a person.
    Asking(InteractionOpened),
    Running {
        executor: String,
        environment: String,
        sandboxed: bool,
    },
    Done(ToolFinished),
}

impl Call {
    pub(super) fn new(call: ToolCall) -> Self {
        Self {
            call,
            phase: Phase::Ready,
            approved: false,
            approval_subject: None,
            answers: Vec::new(),
            requested_action: None,
            changed_input: None,
            call_origin: None,
            deadline: None,
            is_cancelled: false,
            child: None,
            is_orphan: false,
            phase_before_question: None,
            is_expanded: false,
            hook_context: None,
        }
    }

    /// The arguments that it is judged and run with, as JSON.
    pub fn arguments(&self) -> String {
        self.changed_input.as_ref().map_or_else(|| self.call.arguments.clone(), ToString::to_string)
    }

    /// Whether the hooks that follow it run only once its result is in the log, since no tool's run gives that.
    pub fn has_late_hooks(&self) -> bool {
        let is_sessions = self.is_expanded || SESSIONS_TOOLS.contains(&self.call.name.as_str());
        self.call_origin.is_none() && !self.call.by_agent && (is_sessions || self.waits_for_caller())
    }

    /// Whether it starts a reviewer's session, rather than a tool.
    pub fn starts_reviewer(&self) -> bool {
        matches!(self.call_origin, Some(CallOrigin::Review | CallOrigin::Screen { .. }))
    }

    /// Whether it has no result yet.
    pub(super) fn is_open(&self) -> bool {
        self.result().is_none()
    }

    pub(super) fn is_running(&self) -> bool {
        matches!(self.phase, Phase::Running { .. })
    }

    /// Whether it is a call to one of the API caller's own tools, and waits for that caller to post the result.
    pub(super) fn waits_for_caller(&self) -> bool {
        matches!(&self.phase, Phase::Running { executor, .. } if executor == CALLER)
    }

    /// Whether a person has allowed it, but the external agent's process that asked has gone.
    pub(super) fn has_unused_approval(&self) -> bool {
        self.is_orphan && self.call.by_agent && self.approved && self.phase == Phase::Ready
    }

    pub(super) fn result(&self) -> Option<&ToolFinished> {
        if let Phase::Done(result) = &self.phase { Some(result) } else { None }
    }

    pub(super) fn interaction(&self) -> Option<&InteractionOpened> {
        if let Phase::Asking(opened) = &self.phase { Some(opened) } else { None }
    }
}
