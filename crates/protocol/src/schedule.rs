//! Schedules. Each has a log of its own, whose events have its id for their `session_id`.
//!
//! A schedule starts work at set times, or when its webhook is called. Each such start is a *run*, which is a new
//! session or a message to an existing one. A `BlobId` names bytes that are stored beside the log.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::{MessageId, NewSession, SessionId, Timestamp};

/// The `agent` of a schedule's log.
pub const SCHEDULE: &str = "schedule";

/// The body of `POST /schedules`, which returns 201 and the [`Schedule`]. It has one of `every_seconds`, `cron` and
/// `at`, or only a `webhook`; and a `prompt` or a `workflow`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[cfg_attr(feature = "internal", serde(deny_unknown_fields))]
pub struct NewSchedule {
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub name: Option<String>,
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub every_seconds: Option<u32>,
    /// A cron expression of five fields, such as `30 2 * * 1-5`.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub cron: Option<String>,
    /// RFC 3339, or with no offset a time in the `timezone`.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub at: Option<String>,
    /// A time zone from the IANA database. The default is the server's.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub timezone: Option<String>,
    /// A signed request can start a run too.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub webhook: bool,
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub prompt: Option<String>,
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub workflow: Option<String>,
    /// The values for the `workflow`'s inputs.
    #[schema(value_type = Object)]
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub inputs: Map<String, Value>,
    /// Each run is a new session like this.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub session: Option<NewSession>,
    /// Instead of `session`: each run is a message to this existing session.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub session_id: Option<SessionId>,
    /// A command that must pass before a run's turn ends. It goes only with a `prompt`.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub verify: Option<String>,
    #[serde(default)]
    pub missed: Missed,
    #[serde(default)]
    pub overlap: Overlap,
    /// A run fails after this long. The default is two hours, and 0 is unlimited.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub timeout_seconds: Option<u32>,
}

/// What happens to runs that were due while no server was running.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum Missed {
    /// Run once for all of them together.
    #[default]
    Once,
    /// Run for none of them.
    Skip,
    /// Run for each of them, one after another.
    All,
    /// A value from a later release.
    #[cfg(not(feature = "internal"))]
    #[serde(other)]
    Unknown,
}

/// What happens when a run is due while another is still running.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum Overlap {
    /// The new run is recorded as skipped, also while the pull request of an earlier one is open. A webhook's run is
    /// queued instead.
    #[default]
    Skip,
    /// The new run waits until the earlier ones have ended.
    Queue,
    /// The new run starts beside the earlier ones.
    Allow,
    /// A value from a later release.
    #[cfg(not(feature = "internal"))]
    #[serde(other)]
    Unknown,
}

/// `GET /schedules/{id}`. `DELETE` removes it, and leaves its runs' sessions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Schedule {
    pub id: SessionId,
    /// With its name, time zone, mode and timeout filled in.
    pub definition: NewSchedule,
    pub paused: bool,
    /// The next times that it is due, up to five.
    pub next: Vec<Timestamp>,
    /// How many runs it has had.
    pub runs: u32,
    /// How many are under way or queued.
    pub open: u32,
    pub created_at: Timestamp,
    /// The secret that signs its webhook. Only the reply to the request that turns the webhook on has it.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub webhook_secret: Option<String>,
}

/// The body of `PATCH /schedules/{id}`: `paused`, and any fields of `POST /schedules`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct SchedulePatch {
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub paused: Option<bool>,
    /// Any fields of a [`NewSchedule`], and of its `session`. Those that are left out stay, and `null` resets one.
    #[serde(flatten)]
    pub fields: BTreeMap<String, Value>,
}

/// The state of one run. `GET /schedules/{id}/runs` returns the latest state of each run, newest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct ScheduleRun {
    /// From 1.
    pub number: u32,
    pub due: Timestamp,
    pub status: RunStatus,
    pub session_id: Option<SessionId>,
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub message_id: Option<MessageId>,
    /// The body of the webhook that has started it.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub payload: Option<crate::BlobId>,
    /// The kind of event that the webhook has reported, such as `issues`.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub event: Option<String>,
    /// Names the `POST /schedules/{id}/runs`, or the webhook's delivery, that has started it.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub request: Option<String>,
    /// The start of its answer, or why it has none.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub text: Option<String>,
}

/// The status of a schedule's run, or of a workflow's run or step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum RunStatus {
    #[default]
    Pending,
    Running,
    Completed,
    Failed,
    Interrupted,
    Skipped,
    /// A value from a later release.
    #[cfg(not(feature = "internal"))]
    #[serde(other)]
    Unknown,
}

impl std::fmt::Display for RunStatus {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}
