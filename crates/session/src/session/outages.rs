//! Waiting for a provider that is down, or that has put a limit on requests.
//!
//! An *outage* is a run of model calls that got no reply for such a reason. It lasts until a reply comes, or until its
//! deadline. Each failed call is a `step.failed` with a time to try again, so the wait survives a restart.
//!
//! A provider that is down is waited for only if it has answered before, since its address may otherwise be wrong.
//! Parents and children tell each other which providers have, so a new child waits too.
//!
//! A `remedy` is what is changed before the next try.

use std::{collections::BTreeSet, time::Duration};

use drover_protocol::{Outage, Purpose, Remedy, StepFailed, StepFault, StepStarted, Timestamp};

use super::{DecideResult, Decider, State};
use crate::Failure;

/// People are notified once it is clear that an outage will last this long.
const NOTIFY_AFTER: Duration = Duration::from_mins(1);

/// What the session knows of its providers' health.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Outages {
    current: Option<CurrentOutage>,
    /// The providers and aliases that have written a reply in this session, or in one that has sent it a task or an
    /// answer.
    answered: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq)]
struct CurrentOutage {
    /// The record and the error of the latest failed call, and when that was to be tried again.
    latest: Outage,
    error: String,
    retry_at: Option<Timestamp>,
    has_notified: bool,
}

impl Outages {
    pub fn is_under_way(&self) -> bool {
        self.current.is_some()
    }

    pub fn end(&mut self) {
        self.current = None;
    }

    /// Records a step that has succeeded.
    pub fn add_answer(&mut self, step: &StepStarted) {
        self.end();
        // A summary may have come from another provider.
        if step.purpose == Purpose::Reply {
            self.answered.insert(provider_of(&step.model).to_owned());
        }
    }

    /// The providers and aliases that have answered, as another session is told of them.
    pub fn answered_providers(&self) -> Vec<String> {
        // An external agent under its own login names no model.
        self.answered.iter().filter(|provider| !provider.is_empty()).cloned().collect()
    }

    /// Records the providers and aliases that have answered another session.
    pub fn add_answered_providers(&mut self, providers: &[String]) {
        self.answered.extend(providers.iter().cloned());
    }

    pub fn add_failure(&mut self, failed: &StepFailed) {
        if let Some(outage) = &failed.outage {
            let has_notified = outage.notifies || self.current.as_ref().is_some_and(|current| current.has_notified);
            let error = failed.error.clone();
            self.current =
                Some(CurrentOutage { latest: outage.clone(), error, retry_at: failed.retry_at, has_notified });
        } else if !matches!(failed.cause, StepFault::Restart | StepFault::Interrupted) {
            // A call that Drover itself has cut short says nothing about the provider.
            self.end();
        }
    }
}

/// The provider in `provider/model`. An alias stands for itself.
fn provider_of(model: &str) -> &str {
    model.split_once('/').map_or(model, |(provider, _)| provider)
}

impl State {
    /// Why the session cannot go on, if it waits in an outage that people have been notified of.
    pub fn outage_notice(&self) -> Option<String> {
        let current = self.steps.outages.current.as_ref().filter(|current| current.has_notified)?;
        Some(format!("{}; the next try is at {}", current.error, self.steps.retry_at?))
    }

    /// Whether a model call has failed, and the time to try again has not come.
    pub fn waits_to_retry(&self) -> bool {
        self.steps.retry_at.is_some()
    }

    /// Moves a reviewer's deadline on by the time that a failed call adds to an outage, so that only its work counts.
    /// Call it before the failure is recorded.
    pub(super) fn postpone_reviewers_deadline(&mut self, at: Timestamp, failed: &StepFailed) {
        if !self.settings.lineage.is_reviewer || failed.outage.is_none() {
            return;
        }
        let counted_until = self.steps.outages.current.as_ref().and_then(|current| current.retry_at).unwrap_or(at);
        if let Some(retry_at) = failed.retry_at
            && let Some(turn) = &mut self.turn
            && let Some(deadline) = turn.turn_options.deadline
        {
            turn.turn_options.deadline = Some(deadline + retry_at.since(counted_until));
        }
    }
}

impl Decider<'_> {
    /// Whether a failure is to be waited out, rather than counted against the provider's `retries`.
    pub(super) fn is_outage(&self, failure: &Failure) -> bool {
        match failure.cause {
            StepFault::RateLimit => true,
            // An error that would mean a wrong address in a first call means an outage in a later one.
            // `waits_out_outages` is false if the settings give the provider's `retries`.
            StepFault::Transient | StepFault::Fatal => {
                failure.is_provider_unavailable && self.world.waits_out_outages && self.has_provider_answered()
            }
            _ => false,
        }
    }

    /// Only the session's own model counts, since it is the last to be asked for a summary too.
    fn has_provider_answered(&self) -> bool {
        let answered = &self.state.steps.outages.answered;
        self.state.settings.model.as_deref().is_some_and(|model| answered.contains(provider_of(model)))
    }

    /// Fails a step with a time to try again, or for good if that time would be after the outage's deadline. A new
    /// outage's deadline is measured from `counts_from`.
    pub(super) fn wait_out(
        &mut self,
        step: &StepStarted,
        failure: Failure,
        remedy: Option<Remedy>,
        counts_from: Timestamp,
    ) -> DecideResult {
        let now = self.world.now;
        let current = self.state.steps.outages.current.as_ref();
        let has_notified = current.is_some_and(|current| current.has_notified);
        let mut outage = match current {
            Some(current) => current.latest.clone(),
            None => {
                let deadline = self.deadline_in(self.world.deadlines.outage);
                let gives_up_at = deadline.map(|at| at + counts_from.since(now));
                Outage { since: now, failures: 0, gives_up_at, notifies: false }
            }
        };
        // The backoff holds even if the provider keeps asking for less.
        let retry_at = self.backoff_time(outage.failures).max(failure.retry_at.unwrap_or(now));
        if outage.gives_up_at.is_some_and(|deadline| retry_at > deadline) {
            let error = format!(
                "{} (unavailable since {}, and a try at {retry_at} would be later than deadlines.outage_seconds \
                 allows); send a message to continue",
                failure.error, outage.since
            );
            return self.fail_step(
                step,
                Failure { cause: StepFault::Fatal, error, is_provider_unavailable: false, ..failure },
            );
        }
        outage.failures = outage.failures.saturating_add(1);
        // `notifies` marks the one failure of an outage that people are notified of.
        outage.notifies = !has_notified && retry_at.since(outage.since) >= NOTIFY_AFTER;
        let cause = if failure.cause == StepFault::Fatal { StepFault::Transient } else { failure.cause };
        let failed = StepFailed::new(step.attempt, cause, failure.error);
        self.emit(StepFailed {
            partial: failure.partial,
            retry_at: Some(retry_at),
            remedy,
            outage: Some(outage),
            ..failed
        })
    }
}
