//! Signals between sessions: those that an event puts in the outbox, and those that arrive.
//!
//! A turn's `senders` are the sessions whose messages it has taken in. `Narrow` tells a child that its parent's mode
//! now allows less. In an answer, `unmetered_tokens` were used by external agents under their own login, outside the
//! gateway, and `answered_providers` are the model providers whose addresses are known to be right.

use drover_protocol::{
    ChildAnswered, EventData, Message, MessageId, MessageWithdrawn, Mode, NoteAdded, SessionUpdated, Signal,
    TurnFinished, TurnOutcome,
};

use super::{DecideResult, Decider, NO_PARTIAL_TEXT, max_child_mode};
use crate::{Refusal, outbox::answer_without_usage};

impl Decider<'_> {
    /// Puts in the outbox what an event calls for. It reads the state from before that event.
    pub(super) fn send_signals_for(&mut self, event: &EventData) {
        match event {
            EventData::MessageSent(sent) => self.outbox.send_message(&self.world.session, sent),
            EventData::ChildStopping(stopping) => {
                self.outbox.send(stopping.id.clone(), Signal::Stop { message_id: stopping.message_id.clone() });
            }
            EventData::NoteSent(note) => {
                if let Some(parent) = self.state.settings.lineage.ancestors.last() {
                    let text = format!("The child {} says, while it works on:\n{}", self.world.session, note.text);
                    self.outbox.send(parent.id.clone(), Signal::Note { text });
                }
            }
            EventData::TurnFinished(finished) => self.answer_senders(finished),
            EventData::MessageWithdrawn(withdrawn) => {
                if let Some(message) = self.state.messages.find_queued(&withdrawn.id).cloned() {
                    let is_late = self.has_passed(message.turn_options.deadline);
                    let outcome = if is_late { TurnOutcome::Failed } else { TurnOutcome::Interrupted };
                    self.answer_without_turn(&message, outcome, "its turn never started");
                }
            }
            &EventData::SessionUpdated(SessionUpdated { mode: Some(mode), .. }) if mode < self.state.settings.mode => {
                for (child, _) in &self.state.children.started {
                    self.outbox.send(child.clone(), Signal::Narrow { mode });
                }
            }
            _ => {}
        }
    }

    /// Answers each message from another session that the turn has taken in.
    fn answer_senders(&mut self, finished: &TurnFinished) {
        let Some(turn) = &self.state.turn else { return };
        for (index, sender) in turn.senders.iter().enumerate() {
            let mut answer = ChildAnswered {
                is_repeat: turn.senders[..index].iter().any(|earlier| earlier.session == sender.session),
                answered_providers: self.state.steps.outages.answered_providers(),
                ..answer_without_usage(&self.world.session, &sender.message, finished.outcome, &finished.text)
            };
            // Only one answer carries the usage, so that it is counted once.
            if index == 0 {
                answer.usage = finished.usage;
                answer.unmetered_tokens = turn.limits.unmetered_tokens;
                answer.steps = turn.run.steps;
                answer.denied.clone_from(&finished.denied);
                answer.reached_limit.clone_from(&turn.run.reached_limit);
            }
            self.outbox.send_answer(&sender.session, answer);
        }
    }

    /// Tells the session that sent a message, if one did, that no turn will answer it.
    fn answer_without_turn(&mut self, message: &Message, outcome: TurnOutcome, why: &str) {
        if let Some(sender) = &message.from {
            self.outbox.send_answer(sender, answer_without_usage(&self.world.session, &message.id, outcome, why));
        }
    }

    pub(super) fn handle_signal(&mut self, signal: Signal) -> DecideResult {
        match signal {
            Signal::Message { message, queue } => self.handle_task(&message, queue),
            Signal::Stop { message_id } => self.cancel_task(message_id),
            Signal::Narrow { mode } => self.narrow_to_parent_mode(mode),
            Signal::Answer(answer) => self.handle_child_answer(answer),
            Signal::Note { text } => self.emit(NoteAdded { text }),
            Signal::Warning { text } => self.warn(vec![text]),
            Signal::Held(held) => self.hold_at_limit(held),
            Signal::Released(released) => self.handle_release(released),
            Signal::Exited { call_id } => self.handle_job_exit(call_id),
            Signal::BackupRestored => self.end_work_from_backup(),
            // Only a schedule can be triggered.
            Signal::Trigger { .. } => Ok(()),
        }
    }

    /// Takes a message from another session. A refusal goes back to that session as the answer.
    fn handle_task(&mut self, message: &Message, queue: bool) -> DecideResult {
        match self.accept_message(message.clone(), queue) {
            Ok(()) => Ok(()),
            Err(broken @ Refusal::Broken(_)) => Err(broken),
            Err(refusal) => {
                self.answer_without_turn(message, TurnOutcome::Failed, &refusal.to_string());
                Ok(())
            }
        }
    }

    /// Stops the work on another session's message, wherever that stands.
    fn cancel_task(&mut self, id: MessageId) -> DecideResult {
        if self.state.messages.find_queued(&id).is_some() {
            self.emit(MessageWithdrawn { id })
        } else if self.state.turn.as_ref().is_some_and(|turn| turn.senders.iter().any(|sender| sender.message == id)) {
            self.interrupt(NO_PARTIAL_TEXT)
        } else {
            Ok(())
        }
    }

    /// Lowers this child's `max_mode`, and its mode if that is wider. A mode that allows less compares as smaller.
    /// `max_child_mode` is the parent's own mode, except that plan mode gives read-only.
    fn narrow_to_parent_mode(&mut self, parent_mode: Mode) -> DecideResult {
        if self.state.settings.lineage.max_mode.is_none_or(|max_mode| parent_mode >= max_mode) {
            return Ok(());
        }
        let max_mode = max_child_mode(parent_mode);
        let mode = max_mode.min(self.state.settings.mode);
        self.emit(SessionUpdated { max_mode: Some(max_mode), mode: Some(mode), ..SessionUpdated::default() })
    }
}
