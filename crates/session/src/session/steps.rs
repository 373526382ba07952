//! Steps: calls to the model, for a reply or for a summary, and their retries.
//!
//! An `attempt` is a step's number within the session. `StepFault::Budget` means that a limit on spending or on the
//! turn was reached, `Overflow` that the prompt did not fit, and `Unusable` that the reply was blank or malformed. A
//! `remedy` is what is changed before the next try.

use std::time::Duration;

use drover_protocol::{
    CompactionReason, CompactionRequested, Message, MessageId, Part, Purpose, Remedy, Role, StepFailed, StepFault,
    StepStarted, Timestamp, Usage,
};

use super::{DecideResult, Decider, FoldResult, State, outages::Outages, require};
use crate::{Failure, Reply, backoff::exponential_delay};

const FIRST_BACKOFF: Duration = Duration::from_millis(500);

/// The state of the session's model calls. A summary can be written between turns, so this is no part of a turn.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Steps {
    /// The step in flight.
    pub current: Option<StepStarted>,
    /// A summary that is wanted before the next reply.
    pub compaction: Option<CompactionRequested>,
    /// How many steps have begun, which is also the number of the latest.
    pub(super) attempts: u32,
    /// When the step that failed is tried again.
    pub(super) retry_at: Option<Timestamp>,
    /// How many transient faults there have been since the last step that succeeded. Those of an outage do not count.
    faults: u32,
    /// Whether the provider is down, and which providers have answered.
    pub(super) outages: Outages,
}

impl Steps {
    pub(super) fn forget_failures(&mut self) {
        self.retry_at = None;
        self.faults = 0;
        self.outages.end();
    }

    pub(super) fn end_turn(&mut self) {
        self.compaction = None;
        self.forget_failures();
    }

    fn take_current(&mut self, attempt: u32) -> FoldResult<StepStarted> {
        let step = self.current.take().ok_or("no step is in flight")?;
        require(step.attempt == attempt, "another attempt is in flight")?;
        Ok(step)
    }
}

impl State {
    pub(super) fn on_step_started(&mut self, started: &StepStarted) -> FoldResult {
        require(self.steps.current.is_none(), "a step is in flight already")?;
        // An external agent goes on writing while its calls run.
        require(self.calls().is_empty() || self.external_turn().is_some(), "a call has no result")?;
        require(Some(started.attempt) == self.steps.attempts.checked_add(1), "its attempt is not the next one")?;
        self.steps.current = Some(started.clone());
        self.steps.attempts = started.attempt;
        self.steps.retry_at = None;
        Ok(())
    }

    /// Ends a step that has succeeded.
    pub(super) fn end_step(&mut self, attempt: u32, usage: Usage) -> FoldResult {
        let step = self.steps.take_current(attempt)?;
        self.steps.outages.add_answer(&step);
        self.steps.faults = 0;
        self.add_usage(usage);
        Ok(())
    }

    pub(super) fn on_step_failed(&mut self, at: Timestamp, failed: &StepFailed) -> FoldResult {
        let step = self.steps.take_current(failed.attempt)?;
        // The time that a reviewer waits out an outage does not count against its deadline.
        self.postpone_reviewers_deadline(at, failed);
        self.steps.retry_at = failed.retry_at;
        self.steps.outages.add_failure(failed);
        // The remedy may restart an external agent, or hand its turn to a successor.
        self.add_external_failure(failed);
        self.add_usage(failed.usage.unwrap_or_default());
        if let Some(native) = self.turn.as_mut().and_then(|turn| turn.driver.native_mut()) {
            native.bad_replies.add_failure(failed);
        }
        match (failed.cause, &failed.remedy) {
            (StepFault::Refused, None) => self.history.mark_refused(),
            (_, Some(Remedy::LeaveOutRefused)) => self.history.leave_out_refused(),
            _ => {}
        }
        let waits_for_budget = failed.cause == StepFault::Budget && self.turn.is_some();
        if failed.retry_at.is_some() {
            if failed.cause == StepFault::Transient && failed.outage.is_none() {
                self.steps.faults += 1;
            }
        } else if step.purpose == Purpose::Summary && !waits_for_budget {
            // The summary has been given up.
            self.steps.compaction = None;
            self.steps.forget_failures();
        }
        Ok(())
    }
}

impl Decider<'_> {
    /// Whether no step is in flight, and no backoff is still running.
    pub(super) fn may_start_step(&self) -> bool {
        let steps = &self.state.steps;
        steps.current.is_none() && steps.retry_at.is_none_or(|due| due <= self.world.now)
    }

    pub(super) fn start_step(&mut self, purpose: Purpose) -> DecideResult {
        let attempt = self.state.steps.attempts + 1;
        let model = self.state.settings.model.clone().unwrap_or_default();
        self.emit(StepStarted { attempt, model, purpose, roots: self.world.roots.clone() })
    }

    pub(super) fn handle_step_result(&mut self, attempt: u32, result: Result<Reply, Failure>) -> DecideResult {
        let Some(step) = self.state.steps.current.clone().filter(|step| step.attempt == attempt) else { return Ok(()) };
        match (step.purpose, result) {
            (Purpose::Reply, Ok(mut reply)) => {
                self.warn(std::mem::take(&mut reply.warnings))?;
                self.handle_reply(&step, reply)
            }
            (Purpose::Summary, Ok(reply)) => self.handle_summary(&step, &reply),
            (Purpose::Reply, Err(failure)) if failure.cause == StepFault::Unusable => {
                self.handle_unusable_reply(&step, failure)
            }
            (Purpose::Summary, Err(failure)) if failure.cause == StepFault::Unusable => {
                self.fail_step(&step, Failure { cause: StepFault::Transient, ..failure })
            }
            (_, Err(failure)) => self.fail_step(&step, failure),
        }
    }

    /// The assistant's message that ends a step.
    pub(super) fn assistant_message(&self, step: &StepStarted, text: String) -> Message {
        let message = Message::new(MessageId::from_bits(self.new_id_bits()), Role::Assistant, text);
        Message { attempt: Some(step.attempt), model: Some(step.model.clone()), ..message }
    }

    /// Records a step's failure. It is then tried again, or a person is asked, or the turn fails.
    pub(super) fn fail_step(&mut self, step: &StepStarted, failure: Failure) -> DecideResult {
        if self.is_outage(&failure) {
            return self.wait_out(step, failure, None, self.world.now);
        }
        let Failure { cause, error, partial, waivers, held, .. } = failure;
        let steps = &self.state.steps;
        let retry_at = match cause {
            StepFault::Restart => Some(self.world.now),
            StepFault::Transient if steps.faults < self.world.retries => Some(self.next_retry_time(failure.retry_at)),
            _ => None,
        };
        let is_users_request = steps.compaction.as_ref().is_some_and(|it| it.reason == CompactionReason::Requested);
        let tries = steps.faults + 1;
        let status = failure.status.filter(|_| retry_at.is_none());
        self.emit(StepFailed { partial, retry_at, status, ..StepFailed::new(step.attempt, cause, error.clone()) })?;
        if retry_at.is_some() || self.state.turn.is_none() {
            return Ok(());
        }
        match (cause, step.purpose) {
            (StepFault::Interrupted, _) => Ok(()),
            // `held` is set if a limit of the turn was reached. For a spent budget, `waivers` is set instead.
            (StepFault::Budget, _) if let Some(held) = held => self.hold_at_limit(*held),
            // One question at a time. The step is tried again after the answer, and asks then.
            (StepFault::Budget, _) if self.state.is_held() => Ok(()),
            (StepFault::Budget, _) => self.ask_to_overspend(error, &waivers),
            // The turn did not need that summary.
            (_, Purpose::Summary) if is_users_request => Ok(()),
            (_, Purpose::Summary) => self.go_on_without_summary(&error),
            (StepFault::Overflow, _) => self.compact_or_fail(step, &error),
            (StepFault::Transient, _) if tries > 1 => self.fail_turn(format!("{error} (tried {tries} times)")),
            _ => self.fail_turn(error),
        }
    }

    /// When to try again: when the provider said to, or else after a pause that doubles with each fault.
    pub(super) fn next_retry_time(&self, providers_time: Option<Timestamp>) -> Timestamp {
        if let Some(at) = providers_time {
            // Never at once, or a provider that always says "now" would be called in a tight loop.
            return at.max(self.world.now + FIRST_BACKOFF / 5);
        }
        self.backoff_time(self.state.steps.faults)
    }

    /// The end of a pause that begins now, and doubles with each earlier failure.
    pub(super) fn backoff_time(&self, earlier_failures: u32) -> Timestamp {
        let pause = exponential_delay(FIRST_BACKOFF, earlier_failures);
        // Up to a quarter more, so that sessions do not all return together.
        let jitter = pause * (self.world.random % 256) as u32 / 1024;
        self.world.now + (pause + jitter)
    }

    /// Tries again a step that died with the server. An external agent's step has gone on meanwhile.
    pub(super) fn restart_step(&mut self, partial: String) -> DecideResult {
        let Some(step) = self.state.steps.current.clone() else { return Ok(()) };
        if self.state.external_turn().is_some() {
            return Ok(());
        }
        let failure = Failure::new(StepFault::Restart, "the server stopped during the call");
        self.fail_step(&step, Failure { partial, ..failure })
    }

    /// Ends the step in flight. Its `partial` text stays in the conversation, since the user has read it.
    pub(super) fn interrupt_step(&mut self, partial: String) -> DecideResult {
        let steps = &self.state.steps;
        if steps.current.is_none() && steps.compaction.is_some() && self.state.turn.is_none() {
            // A summary waits for its retry. Only a failed step can cancel it, so one is started in order to fail.
            self.start_step(Purpose::Summary)?;
        }
        let Some(step) = self.state.steps.current.clone() else { return Ok(()) };
        if step.purpose == Purpose::Summary || partial.trim().is_empty() {
            return self.fail_step(&step, Failure::new(StepFault::Interrupted, "interrupted"));
        }
        let parts = vec![Part::Text { text: partial.clone() }];
        self.emit(Message { parts, ..self.assistant_message(&step, partial) })
    }
}
