//! What happens when an external agent cannot reach its model.
//!
//! An *outage* is a time in which a provider is down or has put a limit on requests; `wait_out` records one failed call
//! of it, with a time to try again. The gateway holds the agent's call until then, so the agent notices nothing.
//!
//! An agent under its own login meets its subscription's *usage limit* instead, and stops. Its process is then ended.
//! Either a new one goes on after the reset, or another agent, its *successor*, takes the session over.
//!
//! The turn `has_answered` once the agent has stopped. The agent `is_attached` while it has a process in this turn, and
//! `pause` asks for that process to be ended. It `has_held_call` once the gateway has kept one of its calls waiting.

use std::time::Duration;

use drover_protocol::{Remedy, SessionUpdated, StepFailed, StepFault, StepStarted, Timestamp, Warning};

use crate::{
    Failure,
    session::{DecideResult, Decider, State},
};

/// How long to wait at a usage limit whose reset is unknown, or has not helped. Each try starts a process and adds a
/// note to the conversation.
const USAGE_LIMIT_PAUSE: Duration = Duration::from_mins(15);

impl State {
    /// Folds in what a failed step means for an external agent.
    pub(crate) fn add_external_failure(&mut self, failed: &StepFailed) {
        let Some(external) = self.external_turn_mut() else { return };
        match &failed.remedy {
            Some(Remedy::RestartAgent) => {
                external.has_held_call = false;
                external.pause();
            }
            Some(Remedy::HandOver { agent, model }) => {
                let agent = Some(agent.clone());
                external.successor = Some(SessionUpdated { agent, model: model.clone(), ..SessionUpdated::default() });
                // An agent that `is_busy` when its process ends is told later that it was restarted. This one will not
                // be restarted, so it needs no such note.
                external.is_busy = false;
                external.pause();
            }
            _ => external.has_held_call |= failed.outage.is_some(),
        }
    }
}

impl Decider<'_> {
    /// Takes a model call that the gateway could not get answered. If this records no wait, and none is under way, the
    /// gateway gives the error to the agent.
    pub(crate) fn handle_gateway_failure(
        &mut self,
        cause: StepFault,
        error: String,
        retry_at: Option<Timestamp>,
    ) -> DecideResult {
        let state = &*self.state;
        let has_answered = state.turn.as_ref().is_none_or(|turn| turn.has_answered);
        let is_at_work = state.is_attached() && !state.must_end_process() && !has_answered;
        let failure = Failure { retry_at, is_provider_unavailable: true, ..Failure::new(cause, error) };
        // `is_outage` holds for a rate limit, or if the provider has answered before and the settings allow waiting.
        if !is_at_work || state.waits_to_retry() || !self.is_outage(&failure) {
            return Ok(());
        }
        let Some(step) = self.step_to_fail()? else { return Ok(()) };
        self.wait_out(&step, failure, None, self.world.now)
    }

    /// Takes an error that has ended the agent's work. In an outage, it means that the agent has stopped waiting for a
    /// call that the gateway held, so a new process goes on in its place.
    pub(super) fn handle_agent_error(&mut self, error: String) -> DecideResult {
        let has_held_call = self.state.external_turn().is_some_and(|external| external.has_held_call);
        if self.state.is_stopping() || !has_held_call || !self.state.steps.outages.is_under_way() {
            return self.stop_turn(Some(error));
        }
        let failure = Failure { retry_at: self.state.steps.retry_at, ..Failure::new(StepFault::Transient, error) };
        let Some(step) = self.step_to_fail()? else { return Ok(()) };
        self.wait_out(&step, failure, Some(Remedy::RestartAgent), self.world.now)
    }

    pub(super) fn handle_usage_limit(&mut self, reason: &str, resets_at: Option<Timestamp>) -> DecideResult {
        let Some(turn) = self.state.active_turn() else { return Ok(()) };
        let error = format!("the agent {} has reached its usage limit: {reason}", self.state.settings.agent);
        // Two agents that name each other would otherwise hand over for ever.
        let fallback = self.world.fallback_agent.clone().filter(|it| !turn.former_agents.contains(&it.name));
        let Some(step) = self.step_to_fail()? else { return Ok(()) };
        if let Some(fallback) = fallback {
            let text = format!("{error}; the agent {} continues the session", fallback.name);
            let remedy = Some(Remedy::HandOver { agent: fallback.name, model: fallback.model });
            self.emit(StepFailed { remedy, ..StepFailed::new(step.attempt, StepFault::RateLimit, error) })?;
            return self.emit(Warning { text });
        }
        let now = self.world.now;
        let after_pause = now + USAGE_LIMIT_PAUSE;
        let retry_at = match resets_at {
            Some(reset) if self.state.steps.outages.is_under_way() => reset.max(after_pause),
            Some(reset) => reset,
            None => after_pause,
        };
        let failure = Failure { retry_at: Some(retry_at), ..Failure::new(StepFault::RateLimit, error) };
        // The last argument is the time from which the outage's deadline counts. That is the reset, so that a weekly
        // limit which is days from its reset is still waited for.
        self.wait_out(&step, failure, Some(Remedy::RestartAgent), resets_at.unwrap_or(now))
    }

    /// The step in flight. The agent's model call has none until it writes, so one is started if need be.
    fn step_to_fail(&mut self) -> DecideResult<Option<StepStarted>> {
        self.ensure_step()?;
        Ok(self.state.steps.current.clone())
    }
}
