//! The limits at which a turn, with all its children, stops and asks a person.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Budget, CallId, SessionId};

/// A reading of the counters that `[turn_limits]` and a run's budget limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(default)]
pub struct TurnCounters {
    /// What the session and its descendants have spent in their whole life, in millionths of a dollar.
    pub micro_usd: u64,
    /// The tokens of their calls that have no price, in their whole life.
    pub unpriced_tokens: u64,
    /// The tokens of all their calls, in their whole life.
    pub tokens: u64,
    /// The children that have been started in the turn, at any depth.
    pub children: u64,
}

/// The turn that a session's work counts toward, and the counter values from which its limits are measured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Allowance {
    /// The session at the top of the tree. When any session in the tree reaches a limit, this one asks a person.
    pub session_id: SessionId,
    /// The number of that session's turn.
    pub turn: u32,
    /// The counters when that turn started, or when a person last let it continue.
    pub from: TurnCounters,
    /// The budget of that turn's run, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run_budget: Option<RunBudget>,
}

/// A run's budget, as the meter checks it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct RunBudget {
    pub limit: Budget,
    /// The counters when the run began.
    pub from: TurnCounters,
}

/// A session has reached a limit, and waits for `turn.released`. Both it and the top of its tree log this.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct TurnHeld {
    /// The session that waits.
    pub session_id: SessionId,
    /// The tool call that would exceed the limit on children. If it is absent, a model call is waiting.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call_id: Option<CallId>,
    /// The allowance that has run out.
    pub allowance: Allowance,
    /// The counters from which the limits will count if a person lets the turn continue.
    pub next: TurnCounters,
    /// Which limit it is, in words.
    pub reason: String,
    /// Whether it is a limit of the run. If so, nobody is asked: the turn fails, and so do its ancestors' turns.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub ends_run: bool,
}

/// A person has let the turn continue. All the sessions that were held continue, with a new allowance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct TurnReleased {
    pub allowance: Allowance,
}
