//! The events of commands that run in the background.
//!
//! Such a command keeps the id of the tool call that started it. Its `executor` is the incarnation that runs it, and an
//! [`Attachment`] is an image or a long output that is stored beside the log.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Attachment, CallId, ToolOutcome};

/// A call's command continues in the background, though the call has its result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct CommandDetached {
    pub call_id: CallId,
    pub command: String,
    pub environment: String,
    /// The id of the executor process that runs it. An executor that is restarted has a new id.
    pub executor: String,
    pub sandboxed: bool,
    /// Whether it is a service, for which a turn never waits.
    pub service: bool,
}

/// A background command has ended or is being ended, and its result is being collected.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct CommandEnding {
    pub call_id: CallId,
    /// Whether it has ended by itself. If so, any daemon that it has left keeps running.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    #[serde(rename = "exited")]
    pub has_exited: bool,
}

/// The result of a background command.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct CommandFinished {
    pub call_id: CallId,
    pub outcome: ToolOutcome,
    pub output: String,
    pub attachments: Vec<Attachment>,
    /// Whether the model needs no note of it, for instance because it already has this as the result of a call.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    #[serde(rename = "told")]
    pub is_told: bool,
}
