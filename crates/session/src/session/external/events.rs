//! Turns what an external agent reports into the events that the native agent's loop would have made.
//!
//! A call is `by_agent` if the agent runs it itself. Its `upstream_id` is the agent's own id for it.
//!
//! In a sync, `answered` lists the calls whose requests need no further answer, and `stopped` says that the agent has
//! stopped working and waits for a message.

use drover_protocol::{
    AgentAsked, AgentSynced, CallId, InteractionResolved, Message, Part, PlanUpdated, Purpose, RequestedAction,
    ToolCall, ToolOutcome, ToolStarted, Warning,
};
use serde_json::Value;

use super::PendingRequest;
use crate::{
    AgentEvent, AnnouncedCall, ToolResult,
    report::joined_text,
    session::{Call, DecideResult, Decider, NO_PARTIAL_TEXT, Phase},
};

/// Begins the `upstream_id` of a placeholder: a call that is made up for a request which belongs to no announced call.
const PLACEHOLDER: &str = "request:";

impl Decider<'_> {
    /// `syncs` is how many syncs there had been when the poll began. The result is dropped if there has been one since.
    pub(crate) fn handle_poll_result(
        &mut self,
        syncs: u32,
        events: Vec<AgentEvent>,
        mut synced: AgentSynced,
    ) -> DecideResult {
        if !self.is_current_poll(syncs) || self.state.is_stopping() {
            return Ok(());
        }
        // The agent reports no end for a placeholder, so that ends once its permission has been sent.
        let is_answered_placeholder = |call: &Call| {
            call.call.upstream_id.starts_with(PLACEHOLDER)
                && call.call.by_agent
                && call.is_open()
                && synced.answered.contains(&call.call.id)
        };
        self.finish_calls(is_answered_placeholder, &ToolResult::new(ToolOutcome::Ok, "Allowed."))?;
        for event in events {
            self.handle_agent_event(event, &mut synced)?;
        }
        if synced.stopped {
            self.interrupt_step(NO_PARTIAL_TEXT)?;
            self.drop_unstarted_calls("The agent stopped before this call ran.")?;
            let unknown = ToolResult::new(ToolOutcome::Unknown, "It was still running when the agent stopped.");
            self.finish_calls(|call| call.call.by_agent && call.is_open(), &unknown)?;
        }
        self.emit(synced)
    }

    fn handle_agent_event(&mut self, event: AgentEvent, synced: &mut AgentSynced) -> DecideResult {
        match event {
            AgentEvent::Writing => self.ensure_step(),
            AgentEvent::Said { parts, call } => self.handle_agent_message(parts, call),
            AgentEvent::Asked { call, key, request, requested_action } => {
                self.handle_agent_request(call, key, request, requested_action)
            }
            AgentEvent::Started(id) => self.start_agents_call(&id),
            AgentEvent::Finished { id, result } => {
                if result.outcome != ToolOutcome::Denied {
                    self.start_agents_call(&id)?;
                }
                let Some(call) = self.call_by_agents_id(&id) else { return Ok(()) };
                self.finish_agents_call(call.call.id.clone(), result, synced)
            }
            AgentEvent::Withdrawn(key) => {
                // `key` is the driver's name for the request. Once a request `is_allowed`, the agent may run the call.
                let is_withdrawn = |pending: &&PendingRequest| {
                    pending.request["key"] == key && !pending.is_allowed && pending.call.by_agent
                };
                let Some(request) = self.state.external.requests.iter().find(is_withdrawn) else { return Ok(()) };
                let result = ToolResult::new(ToolOutcome::Interrupted, "The agent withdrew its request.");
                self.finish_agents_call(request.call.id.clone(), result, synced)
            }
            AgentEvent::Plan(tasks) => self.emit(PlanUpdated { tasks }),
            AgentEvent::Instructions(files) => self.load_instructions(files),
            AgentEvent::Compacting => {
                synced.began_compaction = true;
                Ok(())
            }
            AgentEvent::Compacted => {
                synced.compacted = true;
                Ok(())
            }
            AgentEvent::Warning(text) => self.emit(Warning { text }),
            AgentEvent::GaveUp(failure) => self.stop_turn(failure),
            AgentEvent::Errored(error) => self.handle_agent_error(error),
            AgentEvent::UsageLimit { reason, resets_at } => self.handle_usage_limit(&reason, resets_at),
        }
    }

    pub(super) fn ensure_step(&mut self) -> DecideResult {
        if self.state.steps.current.is_none() { self.start_step(Purpose::Reply) } else { Ok(()) }
    }

    fn handle_agent_message(&mut self, parts: Vec<Part>, call: Option<AnnouncedCall>) -> DecideResult {
        // A call may be announced more than once.
        if let Some(call) = call.filter(|call| self.call_by_agents_id(&call.id).is_none()) {
            self.add_agents_call(parts, call)?;
        } else if !parts.is_empty() {
            self.ensure_step()?;
            self.add_agents_message(parts)?;
        }
        Ok(())
    }

    fn handle_agent_request(
        &mut self,
        call: AnnouncedCall,
        key: String,
        mut request: Value,
        requested_action: Option<RequestedAction>,
    ) -> DecideResult {
        // A `Ready` call neither waits for a person nor runs. Its `requested_action` is what the agent has asked leave
        // to do. A request with none is a call to one of Drover's tools.
        let has_not_asked =
            |known: &Call| known.phase == Phase::Ready && known.requested_action.is_none() && known.call.by_agent;
        let call_id = match self.call_by_agents_id(&call.id) {
            Some(known) if requested_action.is_some() && has_not_asked(known) => known.call.id.clone(),
            _ => {
                let placeholder =
                    AnnouncedCall { id: format!("{PLACEHOLDER}{key}"), by_agent: requested_action.is_some(), ..call };
                self.add_agents_call(Vec::new(), placeholder)?
            }
        };
        request["key"] = key.into();
        self.emit(AgentAsked { call_id, request, requested_action })
    }

    /// Adds a message that ends in a call, and returns Drover's id for that call.
    fn add_agents_call(&mut self, mut parts: Vec<Part>, call: AnnouncedCall) -> DecideResult<CallId> {
        self.ensure_step()?;
        let id = CallId::from_bits(self.new_id_bits());
        parts.push(Part::ToolCall(ToolCall {
            id: id.clone(),
            upstream_id: call.id,
            name: call.name,
            arguments: call.input.to_string(),
            by_agent: call.by_agent,
        }));
        self.add_agents_message(parts)?;
        Ok(id)
    }

    /// Ends the step in flight with a message.
    fn add_agents_message(&mut self, parts: Vec<Part>) -> DecideResult {
        let Some(step) = &self.state.steps.current else { return Ok(()) };
        let message = self.assistant_message(step, joined_text(&parts));
        self.emit(Message { parts, model: self.state.settings.model.clone(), ..message })
    }

    /// The open call that the agent knows by this id.
    fn call_by_agents_id(&self, id: &str) -> Option<&Call> {
        self.state.calls().iter().find(|call| call.call.upstream_id == id && call.is_open())
    }

    /// Records the start of a call that the agent runs without having asked.
    fn start_agents_call(&mut self, id: &str) -> DecideResult {
        let unasked =
            self.call_by_agents_id(id).filter(|call| call.phase == Phase::Ready && call.requested_action.is_none());
        let Some(Call { call, .. }) = unasked else { return Ok(()) };
        let Some(process) = &self.state.external.process else { return Ok(()) };
        self.emit(ToolStarted {
            call_id: call.id.clone(),
            name: call.name.clone(),
            input: serde_json::from_str(&call.arguments).unwrap_or_default(),
            executor: process.executor.clone(),
            environment: self.state.settings.environment.clone(),
            sandboxed: process.sandboxed && call.name == "shell",
        })
    }

    /// Finishes a call that the agent is done with. Any request about it needs no answer any more.
    fn finish_agents_call(&mut self, id: CallId, result: ToolResult, synced: &mut AgentSynced) -> DecideResult {
        synced.answered.push(id.clone());
        let Some(call) = self.state.call(&id).filter(|call| call.is_open()) else { return Ok(()) };
        if let Some(opened) = call.interaction() {
            self.emit(InteractionResolved { id: opened.id.clone(), resolution: None, secret: None })?;
        }
        self.finish_call(&id, result)
    }
}
