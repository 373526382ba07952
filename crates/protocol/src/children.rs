//! The events between a session and its children.
//!
//! A child is a session that another has started for a task. [`SessionCreated`] holds a new session's settings, and
//! [`Usage`] counts tokens. A *note* is a short text for a model that needs no answer. Tokens are *unmetered* if their
//! calls did not pass through Drover, so that it knows no cost for them.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{CallId, Message, MessageId, SessionCreated, SessionId, Timestamp, TurnOutcome, Usage};

/// The prefix of a call's `executor` field when the server itself carries the call out.
pub const SERVER: &str = "server";

/// A child, or a schedule's run, has been created in the same commit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct ChildStarted {
    pub id: SessionId,
    pub title: String,
    pub settings: Box<SessionCreated>,
}

/// A message is on its way to another session. `child.answered` always follows, even if that session is deleted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct MessageSent {
    pub to: SessionId,
    pub message: Message,
    /// Whether it waits for the receiver's running turn to end.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub queue: bool,
    /// The call that gets the answer as its result. With none, the answer wakes the model.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub call_id: Option<CallId>,
}

/// The turn that handled a message has ended, or no turn will.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct ChildAnswered {
    pub id: SessionId,
    pub message_id: MessageId,
    pub outcome: TurnOutcome,
    pub text: String,
    /// What that turn has used. It counts as this session's usage too.
    pub usage: Usage,
    /// Whether the same turn of the child has also answered an earlier message from this session, so `text` is not new.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    #[serde(rename = "repeat")]
    pub is_repeat: bool,
    /// The tokens that external agents have used in that turn under their own login, so that Drover knows no cost for
    /// them. Those that a person has already been asked about are left out.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub unmetered_tokens: u64,
    /// The model providers and aliases that the child knows to have worked. If one of them fails later, this session
    /// waits for it to come back.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub answered_providers: Vec<String>,
    /// In a run with limits: the steps of that turn, with those of its own children.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub steps: u32,
    /// In a run with limits: what was denied in that turn.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub denied: Vec<crate::Denial>,
    /// The limit of the run that has ended that turn, in words. It ends this session's turn too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reached_limit: Option<String>,
}

/// The child is told to end the turn that has this message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct ChildStopping {
    pub id: SessionId,
    pub message_id: MessageId,
}

/// A child has something to tell its parent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct NoteSent {
    pub text: String,
}

/// A note for the model, which sees it before its next step. A turn that waits is woken for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct NoteAdded {
    pub text: String,
}

/// The agent has stopped, and the turn waits for children or commands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct TurnWaiting {
    /// When the model is reminded of the background commands that still run. With none, the wait has no deadline.
    pub until: Option<Timestamp>,
}
