//! What a decision gives: events for its own log, and outbox messages for other logs.
//!
//! In an answer, `is_repeat` says that the same turn has answered an earlier message of that sender, and
//! `unmetered_tokens` are those that external agents used under their own login, which the gateway did not count.
//!
//! `answered_providers` are the model providers that the child knows to have answered. A message with `queue` waits for
//! its receiver's running turn to end.

use drover_protocol::{
    ChildAnswered, EventData, MessageId, MessageSent, OutboxMessage, SessionId, Signal, TurnOutcome, Usage,
};

/// What follows from an input. The events and the outbox messages are to be committed together.
#[derive(Debug, PartialEq)]
pub struct Decision {
    pub events: Vec<EventData>,
    pub outbox_messages: Vec<OutboxMessage>,
}

/// Collects the outbox messages of one decision.
pub(crate) struct Outbox {
    /// The decision's random number, which makes the messages' keys unique.
    random: u128,
    outbox_messages: Vec<OutboxMessage>,
}

impl Outbox {
    pub fn new(random: u128) -> Self {
        Self { random, outbox_messages: Vec::new() }
    }

    pub fn send(&mut self, to: SessionId, signal: Signal) {
        let key = format!("{:x} {}", self.random, self.outbox_messages.len());
        self.outbox_messages.push(OutboxMessage { to, key, signal, fallback_for: None });
    }

    /// Sends a message to a child, and stores a fallback reply for the sender.
    ///
    /// The fallback is delivered only if the child is deleted or cannot be replayed, so no sender waits for ever. The
    /// child's real answer has the same key, and replaces it.
    pub fn send_message(&mut self, sender: &SessionId, sent: &MessageSent) {
        let why = "its session was deleted, or its log cannot be replayed";
        let fallback = answer_without_usage(&sent.to, &sent.message.id, TurnOutcome::Failed, why);
        self.outbox_messages
            .push(OutboxMessage { fallback_for: Some(sent.to.clone()), ..answer_message(sender, fallback) });
        self.send(sent.to.clone(), Signal::Message { message: sent.message.clone().into(), queue: sent.queue });
    }

    /// Tells the sender of a message what came of it.
    pub fn send_answer(&mut self, to: &SessionId, answer: ChildAnswered) {
        self.outbox_messages.push(answer_message(to, answer));
    }

    pub fn into_outbox_messages(self) -> Vec<OutboxMessage> {
        self.outbox_messages
    }
}

/// A child's answer to a message, with no usage.
pub(crate) fn answer_without_usage(
    child: &SessionId,
    message: &MessageId,
    outcome: TurnOutcome,
    text: &str,
) -> ChildAnswered {
    ChildAnswered {
        id: child.clone(),
        message_id: message.clone(),
        outcome,
        text: text.to_owned(),
        usage: Usage::default(),
        is_repeat: false,
        unmetered_tokens: 0,
        answered_providers: Vec::new(),
        steps: 0,
        denied: Vec::new(),
        reached_limit: None,
    }
}

fn answer_message(to: &SessionId, answer: ChildAnswered) -> OutboxMessage {
    let key = format!("answer {}", answer.message_id);
    OutboxMessage { to: to.clone(), key, signal: Signal::Answer(answer), fallback_for: None }
}
