//! Letters: those that an event calls for, and those that arrive.

use drover_protocol::{
    ChildAnswered, CommandEnding, EventData, Letter, Message, MessageId, MessageWithdrawn, Mode, NoteAdded, Notice,
    SessionId, SessionUpdated, TurnOutcome, Usage,
};

use super::{Decided, Decider, Refusal};

impl Decider<'_> {
    /// Call it before the event is folded in.
    pub(super) fn post(&mut self, event: &EventData) {
        let state = &*self.state;
        match event {
            EventData::MessageSent(sent) => {
                let gone = "its session has been deleted, or set aside";
                let mut stand_in = answer(
                    &sent.to,
                    &self.world.session,
                    &sent.message.id,
                    TurnOutcome::Failed,
                    gone,
                    Some(Usage::default()),
                );
                stand_in.unless = Some(sent.to.clone());
                self.letters.push(stand_in);
                self.write_to(
                    sent.to.clone(),
                    Notice::Message { message: sent.message.clone().into(), queue: sent.queue },
                );
            }
            EventData::ChildStopping(stopping) => {
                self.write_to(stopping.id.clone(), Notice::Stop { message_id: stopping.message_id.clone() })
            }
            EventData::NoteSent(note) => {
                let text = format!("The child {} says, while it works on:\n{}", self.world.session, note.text);
                let parent = state.settings.lineage.ancestors.last().map(|parent| parent.id.clone());
                parent.into_iter().for_each(|parent| self.write_to(parent, Notice::Note { text: text.clone() }));
            }
            EventData::TurnFinished(turn) => {
                let senders = state.turn.as_ref().map_or(&[][..], |turn| &turn.senders);
                for (place, (to, message)) in senders.iter().enumerate() {
                    let usage = if place == 0 { turn.usage } else { Usage::default() };
                    let mut letter = answer(
                        &self.world.session,
                        to,
                        message,
                        turn.outcome,
                        &turn.text,
                        senders[..place].iter().all(|(earlier, _)| earlier != to).then_some(usage),
                    );
                    if let (0, Notice::Answer(answer), Some(own)) = (place, &mut letter.notice, &state.turn) {
                        answer.unmetered_tokens = own.limits.unmetered_tokens;
                    }
                    self.letters.push(letter);
                }
            }
            EventData::MessageWithdrawn(withdrawn) => {
                let queued = state
                    .queue
                    .iter()
                    .find(|queued| queued.message.id == withdrawn.id)
                    .map(|queued| queued.message.clone());
                if let Some(message) = queued {
                    let is_late = message.terms.deadline.is_some_and(|at| at <= self.world.now);
                    let outcome = if is_late { TurnOutcome::Failed } else { TurnOutcome::Interrupted };
                    self.turn_down(&message, outcome, "its turn never began");
                }
            }
            &EventData::SessionUpdated(SessionUpdated { mode: Some(mode), .. }) if mode < state.settings.mode => {
                let children: Vec<_> = state.family.children.iter().map(|(id, _)| id.clone()).collect();
                children.into_iter().for_each(|child| self.write_to(child, Notice::Narrow { mode }));
            }
            _ => {}
        }
    }

    pub(super) fn write_to(&mut self, to: SessionId, notice: Notice) {
        self.letters.push(Letter {
            to,
            key: format!("{:x} {}", self.world.random, self.letters.len()),
            notice,
            unless: None,
        });
    }

    fn turn_down(&mut self, message: &Message, outcome: TurnOutcome, why: &str) {
        let answers = message
            .from
            .iter()
            .map(|to| answer(&self.world.session, to, &message.id, outcome, why, Some(Usage::default())));
        self.letters.extend(answers);
    }

    pub(super) fn read(&mut self, notice: Notice) -> Decided {
        let state = &*self.state;
        match notice {
            Notice::Answer(answer) if state.settings.schedule.is_some() => self.run_ended(answer),
            Notice::Trigger { payload } => self.trigger(payload),
            Notice::Message { message, queue } => match self.send((*message).clone(), queue) {
                Err(refusal) if !matches!(refusal, Refusal::Broken(_)) => {
                    self.turn_down(&message, TurnOutcome::Failed, &refusal.to_string());
                    Ok(())
                }
                sent => sent,
            },
            Notice::Answer(answer) => self.answered(answer),
            Notice::Held(held) => self.hold(held),
            Notice::Released(released) => self.released(released),
            Notice::BackupRestored => self.backup_restored(),
            Notice::Note { text } => self.emit(NoteAdded { text }),
            Notice::Stop { message_id: id } if state.queue.iter().any(|queued| queued.message.id == id) => {
                self.emit(MessageWithdrawn { id })
            }
            Notice::Stop { message_id }
                if state.turn.iter().flat_map(|turn| &turn.senders).any(|(_, id)| *id == message_id) =>
            {
                self.interrupt(String::new())
            }
            Notice::Narrow { mode } if state.settings.lineage.ceiling.is_some_and(|ceiling| mode < ceiling) => {
                let ceiling = ceiling_below(mode);
                self.emit(SessionUpdated {
                    ceiling: Some(ceiling),
                    mode: Some(ceiling.min(state.settings.mode)),
                    ..SessionUpdated::default()
                })
            }
            Notice::Exited { call_id } if state.family.command(&call_id).is_some_and(|known| !known.is_ending) => {
                self.emit(CommandEnding { call_id, has_exited: true })
            }
            Notice::Stop { .. } | Notice::Narrow { .. } | Notice::Exited { .. } => Ok(()),
        }
    }
}

/// The widest mode for a child of a session in this one. A child's own plan must not free it before its parent's has.
pub fn ceiling_below(mode: Mode) -> Mode {
    if mode == Mode::Plan { Mode::ReadOnly } else { mode }
}

/// With no usage, the same turn has answered another message.
fn answer(
    from: &SessionId,
    to: &SessionId,
    message: &MessageId,
    outcome: TurnOutcome,
    text: &str,
    usage: Option<Usage>,
) -> Letter {
    let (id, message_id, text, is_repeat) = (from.clone(), message.clone(), text.to_owned(), usage.is_none());
    let usage = usage.unwrap_or_default();
    let notice = Notice::Answer(ChildAnswered { id, message_id, outcome, text, usage, is_repeat, unmetered_tokens: 0 });
    Letter { to: to.clone(), key: format!("answer {message}"), notice, unless: None }
}
