//! Notices between sessions: those that an event puts in the outbox, and those that arrive.

use drover_protocol::{
    ChildAnswered, EventData, Message, MessageId, MessageWithdrawn, Mode, NoteAdded, SessionUpdated, Signal,
    TurnFinished, TurnOutcome,
};

use super::{Decided, Decider, max_child_mode};
use crate::{Refusal, outbox::plain_answer};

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
                    self.turn_down(&message, outcome, "its turn never began");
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
                ..plain_answer(&self.world.session, &sender.message, finished.outcome, &finished.text)
            };
            // Only one answer carries the usage, so that it is counted once.
            if index == 0 {
                answer.usage = finished.usage;
                answer.unmetered_tokens = turn.limits.unmetered_tokens;
            }
            self.outbox.send_answer(&sender.session, answer);
        }
    }

    /// Tells the session that sent a message, if one did, that no turn will answer it.
    fn turn_down(&mut self, message: &Message, outcome: TurnOutcome, why: &str) {
        if let Some(sender) = &message.from {
            self.outbox.send_answer(sender, plain_answer(&self.world.session, &message.id, outcome, why));
        }
    }

    pub(super) fn take_signal(&mut self, signal: Signal) -> Decided {
        match signal {
            Signal::Message { message, queue } => self.take_task(&message, queue),
            Signal::Stop { message_id } => self.cancel_task(message_id),
            Signal::Narrow { mode } => self.parent_narrowed(mode),
            Signal::Answer(answer) => self.child_answered(answer),
            Signal::Note { text } => self.emit(NoteAdded { text }),
            Signal::Held(held) => self.hold(held),
            Signal::Released(released) => self.released(released),
            Signal::Exited { call_id } => self.job_exited(call_id),
            Signal::BackupRestored => self.backup_restored(),
            // Only a schedule can be triggered.
            Signal::Trigger { .. } => Ok(()),
        }
    }

    /// Takes a message from another session. A refusal goes back to that session as the answer.
    fn take_task(&mut self, message: &Message, queue: bool) -> Decided {
        match self.send(message.clone(), queue) {
            Ok(()) => Ok(()),
            Err(broken @ Refusal::Broken(_)) => Err(broken),
            Err(refusal) => {
                self.turn_down(message, TurnOutcome::Failed, &refusal.to_string());
                Ok(())
            }
        }
    }

    /// Stops the work on another session's message, wherever that stands.
    fn cancel_task(&mut self, id: MessageId) -> Decided {
        if self.state.messages.find_queued(&id).is_some() {
            self.emit(MessageWithdrawn { id })
        } else if self.state.turn.as_ref().is_some_and(|turn| turn.senders.iter().any(|sender| sender.message == id)) {
            self.interrupt(String::new())
        } else {
            Ok(())
        }
    }

    fn parent_narrowed(&mut self, parent_mode: Mode) -> Decided {
        if self.state.settings.lineage.max_mode.is_none_or(|max_mode| parent_mode >= max_mode) {
            return Ok(());
        }
        let max_mode = max_child_mode(parent_mode);
        let mode = max_mode.min(self.state.settings.mode);
        self.emit(SessionUpdated { max_mode: Some(max_mode), mode: Some(mode), ..SessionUpdated::default() })
    }
}
