//! What model calls have used, and the budgets that limit it. Days are those of UTC.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{KeyId, SessionId};

/// The sum of some model calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(default)]
pub struct Spend {
    pub calls: u64,
    /// All input, cached or not.
    pub input_tokens: u64,
    /// The part of the input that was read from the provider's cache.
    pub cache_read_tokens: u64,
    /// The part of the input that was written to it.
    pub cache_write_tokens: u64,
    /// All output, reasoning included.
    pub output_tokens: u64,
    pub reasoning_tokens: u64,
    /// The cost of the calls whose price is known. Null if there is no such call.
    pub cost_usd: Option<f64>,
    /// The calls that `cost_usd` leaves out.
    pub unpriced_calls: u64,
    /// The input and output of those calls.
    pub unpriced_tokens: u64,
    /// From each request to its first output, summed. Divide by `calls` for the mean.
    pub first_output_ms: u64,
    /// From each request to the end of its reply, summed.
    pub latency_ms: u64,
}

impl Spend {
    /// What a budget in tokens counts: input and output.
    pub fn tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}

impl AddAssign for Spend {
    fn add_assign(&mut self, more: Self) {
        for (sum, more) in [
            (&mut self.calls, more.calls),
            (&mut self.input_tokens, more.input_tokens),
            (&mut self.cache_read_tokens, more.cache_read_tokens),
            (&mut self.cache_write_tokens, more.cache_write_tokens),
            (&mut self.output_tokens, more.output_tokens),
            (&mut self.reasoning_tokens, more.reasoning_tokens),
            (&mut self.unpriced_calls, more.unpriced_calls),
            (&mut self.unpriced_tokens, more.unpriced_tokens),
            (&mut self.first_output_ms, more.first_output_ms),
            (&mut self.latency_ms, more.latency_ms),
        ] {
            *sum = sum.saturating_add(more);
        }
        if let Some(more) = more.cost_usd {
            // Rounded to what the store keeps, so that ten calls of ten cents reach a dollar.
            self.cost_usd = Some(((self.cost_usd.unwrap_or(0.0) + more) * 1e9).round() / 1e9);
        }
    }
}

/// Calls that have just ended. Add these events up to follow the totals live.
///
/// The event itself belongs to no session, so that it outlasts the one that it names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct UsageRecorded {
    /// `YYYY-MM-DD`.
    pub day: String,
    /// The `provider/model` that answered.
    pub model: String,
    /// Set for a session's own calls, and for calls with its run tokens: gateway keys that end with its turn.
    pub session_id: Option<SessionId>,
    /// The gateway key of any other call. It is `owner` for a call with the owner's token.
    pub key_id: Option<KeyId>,
    pub spend: Spend,
}

/// The query of `GET /usage`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, IntoParams)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
pub struct UsageQuery {
    /// What to make one row for.
    #[param(inline)]
    pub by: UsageGroup,
    /// The first day to count, as `YYYY-MM-DD`.
    pub since: Option<String>,
    /// The last day to count.
    pub until: Option<String>,
    /// Only this `provider/model`.
    pub model: Option<String>,
    /// Only this session, by its id or a prefix. It may have been deleted.
    pub session_id: Option<String>,
    /// Only this key, by its name, its id or a prefix; or `owner`.
    pub key: Option<String>,
    /// The `next` value of the previous page.
    pub after: Option<String>,
    pub limit: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum UsageGroup {
    #[default]
    Day,
    Model,
    Session,
    Key,
}

/// The reply to `GET /usage`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct UsageReport {
    /// The rows: days with the latest first, anything else with the most expensive first.
    pub items: Vec<UsageRow>,
    /// Pass it as `after` to get the next page. Null on the last page.
    pub next: Option<String>,
    /// The sum over all pages.
    pub total: Spend,
    /// The state of today's and this month's budgets, if they are set. The query does not filter them.
    pub budgets: Vec<BudgetStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct UsageRow {
    /// The day, the model, or the id of the session or key. Null for the calls that have no session, or no key.
    pub group: Option<String>,
    /// The key's name, or the title of a session that still exists.
    pub name: Option<String>,
    pub spend: Spend,
}

/// A limit on spending. It is spent once either figure is reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(default)]
#[cfg_attr(feature = "internal", serde(deny_unknown_fields))]
pub struct Budget {
    pub usd: Option<f64>,
    pub tokens: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct BudgetStatus {
    /// `day` or `month`.
    pub scope: String,
    pub budget: Budget,
    pub spend: Spend,
}
