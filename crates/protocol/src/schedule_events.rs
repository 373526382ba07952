//! The event that records how a schedule stands.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{ScheduleRun, SessionCreated, Timestamp};

/// All that a schedule remembers, so that no earlier event need be read again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct ScheduleSaved {
    /// The next time that it is due.
    pub next: Option<Timestamp>,
    pub paused: bool,
    /// How many runs it has had.
    pub runs: u32,
    /// The runs that are pending or running, the oldest first.
    pub open: Vec<ScheduleRun>,
    /// Once the schedule has been edited, this takes the place of its `session.created`.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub edited: Option<Box<SessionCreated>>,
}
