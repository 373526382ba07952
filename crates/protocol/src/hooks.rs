//! What the log records of the hooks of a session's life. Those of a tool call are part of that call's events.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::MessageId;

/// The hooks of one event have run, such as those of `SessionStart`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct HooksRan {
    /// How many times the session's hooks have been triggered, from 1.
    pub number: u32,
    /// Claude Code's name for the event.
    pub event: String,
    /// What they have to tell the model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context: Option<String>,
    /// Why they block what they were run for: a message, a compaction, or the rest of the turn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub block: Option<String>,
    /// The message that they have checked. If they block it, it is not part of the conversation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message_id: Option<MessageId>,
}

/// A person is done with the session for now. Its `SessionEnd` hooks run once it has no work left.
///
/// It is also the body of `POST /sessions/{id}/leave`. It is recorded only for a session with `SessionStart` or
/// `SessionEnd` hooks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct SessionLeft {
    #[serde(default)]
    pub reason: LeaveReason,
}

/// The reply to `POST /sessions/{id}/leave`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Left {
    /// The warnings of the hooks that were waited for.
    pub warnings: Vec<String>,
}

/// Why a session is left, by Claude Code's names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum LeaveReason {
    /// For a new session.
    Clear,
    /// For another session that exists.
    Resume,
    /// The terminal app has been closed.
    PromptInputExit,
    #[default]
    Other,
}

impl SessionLeft {
    pub fn new(reason: LeaveReason) -> Self {
        Self { reason }
    }
}
