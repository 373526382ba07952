//! Durable messages to sessions. They are stored, and are no part of the API.
//!
//! [`ChildAnswered`] is how a child's turn has ended. `TurnHeld` says that a session has reached one of its turn's
//! limits, and `TurnReleased` that a person has let it go on.

use serde::{Deserialize, Serialize};

use crate::{CallId, ChildAnswered, Message, MessageId, Mode, SessionId};

/// A durable message to a session, which wakes it. It is stored by the commit that causes it, and removed by the one
/// that deals with it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutboxMessage {
    pub to: SessionId,
    /// Identifies the message for its receiver. A later one with the same key replaces it.
    pub key: String,
    #[serde(rename = "notice")]
    pub signal: Signal,
    /// Makes it a fallback reply: it is delivered only if this session is deleted or quarantined, in place of the
    /// answer that will then never come.
    #[serde(rename = "unless")]
    pub fallback_for: Option<SessionId>,
}

/// What an outbox message tells its receiver.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Signal {
    /// A message from its parent or a schedule. With `queue`, it waits for the running turn to end, and does not join
    /// it.
    Message { message: Box<Message>, queue: bool },
    /// A child's answer.
    Answer(ChildAnswered),
    /// A note from a child.
    Note { text: String },
    /// A warning for the person, from work that no turn waits for, such as a hook in the background.
    Warning { text: String },
    /// End the turn that has this message.
    Stop { message_id: MessageId },
    /// The parent's mode has been narrowed to this.
    Narrow { mode: Mode },
    /// A background command has ended.
    Exited { call_id: CallId },
    /// A schedule is to run now.
    Trigger {
        /// The body of the webhook that has asked for the run.
        payload: Option<crate::BlobId>,
        /// The kind of event that the webhook reports.
        #[serde(default, skip_serializing_if = "crate::is_default")]
        event: Option<String>,
        /// Names the request that has asked for the run.
        #[serde(default, skip_serializing_if = "crate::is_default")]
        request: Option<String>,
    },
    /// For the top of a tree: a session below it has reached a limit.
    Held(crate::TurnHeld),
    /// For that session: it may go on.
    Released(crate::TurnReleased),
    /// The store has been restored from a backup, so what the log shows under way may have been done since.
    BackupRestored,
}
