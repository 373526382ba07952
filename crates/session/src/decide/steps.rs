//! Model calls: their replies, their retries, and compaction.

use std::time::Duration;

use drover_protocol::{
    CompactionReason, CompactionRequested, HistoryCompacted, InteractionId, InteractionOpened, Message, MessageId,
    Part, Purpose, Request, Role, StepFailed, StepFault, StepStarted, Timestamp,
};

use super::{Decided, Decider, Refusal};
use crate::{Failure, Reply};

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

impl Decider<'_> {
    pub(super) fn start_step(&mut self, purpose: Purpose) -> Decided {
        let model = self.state.settings.model.clone().unwrap_or_default();
        self.emit(StepStarted { attempt: self.state.attempts + 1, model, purpose, roots: self.world.roots.clone() })
    }

    pub(super) fn request_compaction(&mut self, focus: Option<String>) -> Decided {
        if self.state.compaction.is_some() {
            Ok(())
        } else if self.state.history.can_compact() && self.state.settings.model.is_some() {
            self.emit(CompactionRequested { reason: CompactionReason::Requested, focus })
        } else {
            Err(Refusal::Empty("summarise".into()))
        }
    }

    pub(super) fn replied(&mut self, attempt: u32, result: Result<Reply, Failure>) -> Decided {
        let Some(step) = self.state.step.clone().filter(|step| step.attempt == attempt) else { return Ok(()) };
        let reply = match result {
            Ok(reply) => reply,
            Err(failure) if failure.cause == StepFault::Unusable => {
                return match step.purpose {
                    Purpose::Reply => self.malformed(&step, failure),
                    Purpose::Summary => self.failed(&step, Failure { cause: StepFault::Transient, ..failure }),
                };
            }
            Err(failure) => return self.failed(&step, failure),
        };
        let text_of = |part: &Part| if let Part::Text { text } = part { text.clone() } else { String::new() };
        let text: String = reply.parts.iter().map(text_of).collect();
        match step.purpose {
            Purpose::Summary if text.trim().is_empty() => {
                self.failed(&step, Failure::new(StepFault::Transient, "the model wrote an empty summary"))
            }
            Purpose::Summary => self.emit(HistoryCompacted { attempt, summary: text, usage: reply.usage }),
            Purpose::Reply => self.take_reply(&step, reply, text),
        }
    }

    pub(super) fn message_of(&self, step: &StepStarted, text: String) -> Message {
        let message = Message::new(MessageId::from_bits(self.fresh()), Role::Assistant, text);
        Message { attempt: Some(step.attempt), model: Some(step.model.clone()), ..message }
    }

    fn failed(&mut self, step: &StepStarted, failure: Failure) -> Decided {
        let Failure { cause, error, partial, marks, held, .. } = failure;
        let retry_at = match cause {
            StepFault::Restart => Some(self.world.now),
            StepFault::RateLimit => Some(self.backoff(failure.retry_at)),
            StepFault::Transient if self.state.faults < self.world.retries => Some(self.backoff(failure.retry_at)),
            _ => None,
        };
        let wish = self.state.compaction.as_ref().is_some_and(|wanted| wanted.reason == CompactionReason::Requested);
        let tries = self.state.faults + 1;
        let attempt = step.attempt;
        self.emit(StepFailed { attempt, cause, error: error.clone(), partial, retry_at, remedy: None, usage: None })?;

        match (cause, step.purpose) {
            _ if retry_at.is_some() || self.state.turn.is_none() => Ok(()),
            (StepFault::Interrupted, _) => Ok(()),
            (StepFault::Budget, _) if let Some(held) = held => self.hold(*held),
            // One question at a time. The step is tried again after the answer, and asks then.
            (StepFault::Budget, _) if self.state.is_held() => Ok(()),
            (StepFault::Budget, _) => self.ask_to_overspend(error, &marks),
            // The turn did not need that summary.
            (_, Purpose::Summary) if wish => Ok(()),
            (_, Purpose::Summary) => self.fail_turn(format!("the history could not be compacted: {error}")),
            (StepFault::Overflow, _) => self.compact_or_fail(step, &error),
            (StepFault::Transient, _) if tries > 1 => self.fail_turn(format!("{error} (tried {tries} times)")),
            _ => self.fail_turn(error),
        }
    }

    /// For a step that did not fit the model's context.
    pub(super) fn compact_or_fail(&mut self, step: &StepStarted, error: &str) -> Decided {
        if self.state.history.can_compact() {
            return self.emit(CompactionRequested { reason: CompactionReason::Overflow, focus: None });
        }
        self.fail_turn(format!(
            "the prompt is too long for {}, with nothing left to compact; shorten the message or the instructions, \
             or use a model with a larger context ({error})",
            step.model
        ))
    }

    /// The provider's own word if it gave one; otherwise doubling, with jitter so that sessions do not return together.
    pub(super) fn backoff(&self, told: Option<Timestamp>) -> Timestamp {
        let pause = FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(self.state.faults)).min(LONGEST_BACKOFF);
        let jitter = pause * (self.world.random % 256) as u32 / 1024;
        // Never at once, or a provider that always says "now" would be called in a tight loop.
        told.map_or(self.world.now + (pause + jitter), |told| told.max(self.world.now + FIRST_BACKOFF / 5))
    }

    pub(super) fn ask_to_overspend(&mut self, body: String, marks: &[String]) -> Decided {
        let (id, basis) = (InteractionId::from_bits(self.fresh()), Some(marks.join(" ")));
        let request = Request::approval("Go on, and spend up to one more budget?", body);
        self.open(InteractionOpened { basis, ..InteractionOpened::new(id, None, request) })
    }

    pub(super) fn restart_step(&mut self, partial: String) -> Decided {
        let Some(step) = self.state.step.clone() else { return Ok(()) };
        self.failed(
            &step,
            Failure { partial, ..Failure::new(StepFault::Restart, "the server stopped during the call") },
        )
    }

    /// What the model had written stays in the conversation, since the user has read it.
    pub(super) fn interrupt_step(&mut self, partial: String) -> Decided {
        if self.state.step.is_none() && self.state.turn.is_none() && self.state.compaction.is_some() {
            // A summary that waits for its retry ends as every step does: by failing for good.
            self.start_step(Purpose::Summary)?;
        }
        let Some(step) = self.state.step.clone() else { return Ok(()) };
        if step.purpose == Purpose::Summary || partial.trim().is_empty() {
            return self.failed(&step, Failure::new(StepFault::Interrupted, "interrupted"));
        }
        let parts = vec![Part::Text { text: partial.clone() }];
        self.emit(Message { parts, ..self.message_of(&step, partial) })
    }
}
