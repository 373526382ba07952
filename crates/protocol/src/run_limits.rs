//! The rules and limits of one run, for work that nobody watches, as in a script.
//!
//! A *run* is all the work that one message leads to: its turn, the turns of its children, and the turns that Drover
//! starts by itself to mend that work in a worktree.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Budget, Rule, TurnCounters};

/// The rules and limits for one run, in addition to the policy and the settings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(default)]
#[cfg_attr(feature = "internal", serde(deny_unknown_fields))]
pub struct RunLimits {
    /// More rules for the policy. Any rule that asks or denies overrides a rule that allows.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<Rule>,
    /// The run fails once it has spent this much.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub budget: Budget,
    /// The run fails if it needs more steps than this.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub max_steps: Option<u32>,
    /// Whatever would wait for a person is denied at once, and the model is told why.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub deny_asks: bool,
}

/// What a run had used when one of its messages was sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(default)]
pub struct RunUsage {
    pub steps: u32,
    pub tokens: u64,
    /// The counters when the run began, if it has a budget.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub from: Option<TurnCounters>,
}

/// Something that was denied in a run with limits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Denial {
    /// What the agent wanted, in one line.
    pub action: String,
    pub reason: String,
    /// The rules that would have allowed it, if any would.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<Rule>,
}
