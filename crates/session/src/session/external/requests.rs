//! The requests of an external agent's process, from their arrival until their answers have been sent.
//!
//! Each request is about one call. A call is `by_agent` if the agent runs it itself, and only asks for permission. It
//! is `approved` if a person has allowed it. It is an *orphan* once the agent no longer waits for its result, because
//! the agent has stopped or its process has died.
//!
//! `unused_approvals` are what a person allowed a process that had died. Each covers the same request from the next
//! process, once.

use drover_protocol::{
    AgentAsked, CallId, InteractionResolved, RequestedAction, Resolution, SecretId, ToolCall, ToolFinished,
};
use serde_json::{Value, json};

use super::{ExternalState, NOT_EXTERNAL};
use crate::session::{FoldResult, State};

/// A request for permission, or for the result of one of Drover's tools, and what has come of it.
#[derive(Clone, Debug, PartialEq)]
pub struct PendingRequest {
    pub call: ToolCall,
    /// What the driver needs in order to answer.
    pub request: Value,
    /// Whether the agent may run the call.
    pub is_allowed: bool,
    /// The arguments that it must run the call with, if a hook has changed them.
    pub changed_input: Option<Value>,
    /// A person's answer.
    pub resolution: Option<Resolution>,
    /// The secrets that were taken out of that answer.
    pub secret: Option<SecretId>,
    /// The call's result, or the denial that stands for it.
    pub result: Option<ToolFinished>,
}

impl PendingRequest {
    /// The key in `request` with which a driver says that its answer can carry changed arguments.
    pub const TAKES_CHANGES: &str = "takes_changes";
}

impl ExternalState {
    /// Whether the agent has asked about this call, and can be told to run it with other arguments.
    pub fn takes_changes(&self, call: &CallId) -> bool {
        let mut requests = self.requests.iter().filter(|pending| pending.call.id == *call);
        requests.any(|pending| pending.request[PendingRequest::TAKES_CHANGES] == true)
    }

    /// Records the arguments that a hook has given a call, if the agent has asked about that.
    pub(crate) fn record_change(&mut self, call: &CallId, input: &Value) {
        if let Some(request) = self.undecided_request(call) {
            request.changed_input = Some(input.clone());
        }
    }

    /// The request about a call, unless it has been allowed already.
    fn undecided_request(&mut self, call: &CallId) -> Option<&mut PendingRequest> {
        self.requests.iter_mut().find(|request| request.call.id == *call && !request.is_allowed)
    }

    /// Records that the agent may run a call, if it has asked to.
    pub(crate) fn record_permission(&mut self, call: &CallId) {
        if let Some(request) = self.undecided_request(call)
            && request.call.by_agent
        {
            request.is_allowed = true;
        }
    }

    /// Records a person's answer about a call, if the agent has asked about that.
    pub(crate) fn record_resolution(&mut self, call: &CallId, resolved: &InteractionResolved) {
        if let Some(request) = self.undecided_request(call)
            && request.call.by_agent
        {
            request.resolution = resolved.resolution.clone();
            request.secret = resolved.secret.clone();
        }
    }
}

impl State {
    /// The external agent's requests that can be answered now.
    pub fn answers_due(&self) -> impl Iterator<Item = &PendingRequest> {
        self.external.requests.iter().filter(|request| request.is_allowed || request.result.is_some())
    }

    pub(crate) fn on_agent_asked(&mut self, asked: &AgentAsked) -> FoldResult {
        let approvals = &mut self.external_turn_mut().ok_or(NOT_EXTERNAL)?.unused_approvals;
        let is_for_this_request = |approved: &RequestedAction| {
            asked.requested_action.as_ref().is_some_and(|requested| asks_the_same(approved, requested))
        };
        let approval = approvals.iter().position(is_for_this_request);
        if let Some(index) = approval {
            approvals.remove(index);
        }
        let call = self.open_call_mut(&asked.call_id)?;
        call.requested_action = asked.requested_action.clone();
        call.approved = approval.is_some();
        let request = PendingRequest {
            call: call.call.clone(),
            request: asked.request.clone(),
            is_allowed: false,
            changed_input: None,
            resolution: None,
            secret: None,
            result: None,
        };
        self.external.requests.push(request);
        Ok(())
    }

    /// Makes a call's result the answer to the request about it or, if the agent no longer waits for that, a note.
    pub(crate) fn pass_result_to_external_agent(&mut self, finished: &ToolFinished) -> FoldResult {
        if let Some(request) = self.external.undecided_request(&finished.call_id) {
            request.result = Some(finished.clone());
        }
        let is_stopping = self.is_stopping();
        let call = self.open_call_mut(&finished.call_id)?;
        if !call.is_orphan || is_stopping {
            return Ok(());
        }
        let call = call.clone();
        self.history.add_instruction(describe_result(&call.call, finished));
        self.turn_mut()?.require_new_answer();
        // A person has allowed the call, but the process that asked went away before it could run it. The approval of a
        // changed call is not kept, since the next process would not ask for that call.
        if call.has_unused_approval() && call.changed_input.is_none() {
            self.external_turn_mut().ok_or(NOT_EXTERNAL)?.unused_approvals.extend(call.requested_action);
        }
        Ok(())
    }
}

/// A call's result, as a note for a process that does not wait for it.
pub(super) fn describe_result(call: &ToolCall, finished: &ToolFinished) -> String {
    format!("About your call of {} with {}: {}", call.name, call.arguments, finished.output)
}

/// Whether two requests ask permission for the same thing. The reason that the agent gives does not count.
fn asks_the_same(one: &RequestedAction, other: &RequestedAction) -> bool {
    let without_reason = |requested_action| {
        let mut fields = json!(requested_action);
        fields["reason"] = Value::Null;
        fields
    };
    without_reason(one) == without_reason(other)
}
