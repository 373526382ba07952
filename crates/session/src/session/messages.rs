//! Messages: the queue in which they wait, and how each joins the conversation.
//!
//! A message that comes during a turn either *steers* it, by joining that turn before its next step, or waits for the
//! next turn.
//!
//! A message's `env` names the caller's sealed variables. A reply's `fault` says why it is no answer, as when it was
//! cut off; `bad_replies` counts those, and joins a cut-off text to its continuation.

use std::collections::{BTreeSet, VecDeque};

use drover_protocol::{CallOrigin, Message, MessageId, MessageQueued, MessageWithdrawn, Role, TurnOutcome};

use super::{Call, DecideResult, Decider, FoldResult, NO_TURN, State, require, turn::Driver};
use crate::{MAX_QUEUED, Refusal};

/// The messages that wait, and the ids by which a repeated one is recognised.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Messages {
    /// The messages that have not joined the conversation yet, the oldest first.
    queue: VecDeque<MessageQueued>,
    /// The id of every message that a user has sent.
    seen: BTreeSet<MessageId>,
}

impl Messages {
    pub fn queued(&self) -> impl Iterator<Item = &Message> {
        self.queue.iter().map(|queued| &queued.message)
    }

    pub fn find_queued(&self, id: &MessageId) -> Option<&Message> {
        self.queued().find(|message| message.id == *id)
    }

    /// The messages that are meant for the turn under way, the oldest first.
    pub fn steering(&self) -> impl Iterator<Item = &Message> {
        // A message's own `queue` flag says that it waits for the next turn.
        self.queue.iter().filter(|queued| !queued.queue).map(|queued| &queued.message)
    }

    pub fn next_steering(&self) -> Option<&Message> {
        self.steering().next()
    }

    /// The message that begins the next turn. One that came too late to steer the last turn goes first.
    pub fn next_for_new_turn(&self) -> Option<&Message> {
        self.next_steering().or(self.queued().next())
    }

    pub fn enqueue(&mut self, queued: &MessageQueued) {
        self.seen.insert(queued.message.id.clone());
        self.queue.push_back(queued.clone());
    }

    pub fn dequeue(&mut self, id: &MessageId) {
        self.queue.retain(|queued| queued.message.id != *id);
    }
}

impl State {
    pub fn has_seen(&self, message: &MessageId) -> bool {
        self.messages.seen.contains(message)
    }

    /// The messages that wait to join the conversation.
    pub fn queued_messages(&self) -> impl Iterator<Item = &Message> {
        self.messages.queued()
    }

    pub(super) fn on_message_added(&mut self, message: &Message) -> FoldResult {
        let turn = self.turn.as_mut().ok_or(NO_TURN)?;
        // An external agent speaks, and is spoken to, while its calls run.
        require(turn.calls.is_empty() || turn.driver.external().is_some(), "a call has no result")?;
        match message.role {
            Role::Assistant => return self.add_reply(message),
            Role::User => {
                turn.add_user_message(message);
                if turn.driver == Driver::Workflow {
                    // `progress` is the state of the workflow's run. It keeps the options of the run's first message.
                    self.progress.remember_first_options(&message.turn_options);
                }
                // These providers have answered the sender, so this session too waits for one that is down.
                self.steps.outages.add_answered_providers(&message.turn_options.answered_providers);
                self.messages.dequeue(&message.id);
                self.messages.seen.insert(message.id.clone());
                if message.env.is_some() {
                    self.settings.env.clone_from(&message.env);
                }
            }
            // The only system message in a log is the warning that the agent is repeating itself.
            Role::System => turn.limits.repeats.has_warned = true,
        }
        self.history.add_message(message);
        Ok(())
    }

    fn add_reply(&mut self, reply: &Message) -> FoldResult {
        self.end_step(reply.attempt.ok_or("the reply names no step")?, reply.usage.unwrap_or_default())?;
        let turn = self.turn_mut()?;
        // Only an external agent can reply while the turn still has calls. Its reply then joins the one that made them.
        let extends_last_reply = turn.calls.iter().any(|call| call.call_origin != Some(CallOrigin::Expansion));
        turn.calls.extend(reply.calls().cloned().map(Call::new));
        turn.require_new_answer();
        // Drover does not see an external agent's model calls, so each new round of its tool calls counts as a step.
        if turn.driver.native().is_some() || (!extends_last_reply && reply.calls().next().is_some()) {
            turn.count_step();
        }
        if let Some(native) = turn.driver.native_mut() {
            native.steps += 1;
            turn.text = native.bad_replies.add_reply(reply);
            turn.has_answered = turn.calls.is_empty() && reply.fault.is_none();
        } else {
            // An external agent says by itself when it has answered, in `agent.synced`.
            turn.text.clone_from(&reply.text);
        }
        if extends_last_reply {
            self.history.extend_reply(reply);
        } else {
            self.history.add_message(reply);
        }
        Ok(())
    }
}

impl Decider<'_> {
    pub(super) fn accept_message(&mut self, message: Message, queue: bool) -> DecideResult {
        let state = &*self.state;
        if state.has_seen(&message.id) {
            Ok(())
        } else if state.is_workflow_run() && state.turn.is_some() {
            Err(Refusal::NotIdle)
        } else if state.is_workflow_run() && state.outcome == Some(TurnOutcome::Completed) {
            Err(Refusal::Completed)
        } else if state.turn.is_none() && state.undo.restoring.is_none() && !state.is_worktree_busy() {
            // No turn is under way, and neither a rewind nor an action of the change is at work on the files.
            self.start_turn(message)
        } else if state.messages.queue.len() < MAX_QUEUED {
            self.cancel_merge_for(&message.id)?;
            self.emit(MessageQueued { message, queue })
        } else {
            Err(Refusal::QueueFull)
        }
    }

    pub(super) fn withdraw_message(&mut self, id: MessageId) -> DecideResult {
        if self.state.messages.find_queued(&id).is_none() {
            return Err(Refusal::NotQueued);
        }
        self.emit(MessageWithdrawn { id })
    }

    pub(super) fn withdraw_all_messages(&mut self) -> DecideResult {
        while let Some(queued) = self.state.messages.queue.front() {
            self.emit(MessageWithdrawn { id: queued.message.id.clone() })?;
        }
        Ok(())
    }
}
