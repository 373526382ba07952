//! Whether a turn, with its children at any depth, has reached one of `[turn_limits]`, or its run's budget.
//!
//! The limits count from the turn's [`Allowance`]: what its tree of sessions had spent when the turn began, or when a
//! person last let it go on. A session that reaches a limit is held, which means paused until a person answers.

use drover_config::Settings;
use drover_protocol::{Allowance, CallId, RunBudget, SessionId, TurnCounters, TurnHeld};
use drover_requests::Result;
use drover_store::KeyValue;
use serde::{Deserialize, Serialize};

use super::{Account, Meter};

const MICROS_PER_USD: f64 = 1e6;
/// The scope of the key-value rows that hold [`StartedChildren`], by the id of the tree's top session.
const CHILDREN_SCOPE: &str = "children of a turn";
const SINCE: &str = "since it started or was last allowed to continue";

/// The calls that have started a child in the latest turn of a tree. A call that is made again after a crash counts once.
#[derive(Serialize, Deserialize)]
struct StartedChildren {
    turn: u32,
    calls: Vec<CallId>,
}

impl Meter {
    /// What a session and its descendants have spent so far. A turn's limits count from here.
    pub async fn counters(&self, session: &SessionId) -> Result<TurnCounters> {
        let spend = self.total_spend(Account::Session(session.clone())).await?;
        let micro_usd = (spend.cost_usd.unwrap_or(0.0) * MICROS_PER_USD).round() as u64;
        Ok(TurnCounters { micro_usd, unpriced_tokens: spend.unpriced_tokens, tokens: spend.tokens(), children: 0 })
    }

    /// Checks the turn's limits on cost and tokens before a model call. If one is reached, returns the event that holds
    /// `session`.
    pub async fn check_turn(
        &self,
        settings: &Settings,
        session: &SessionId,
        allowance: Option<&Allowance>,
    ) -> Result<Option<TurnHeld>> {
        let Some(allowance) = allowance else { return Ok(None) };
        let limits = settings.turn_limits;
        let now = self.counters(&allowance.session_id).await?;
        // Where the limits count from if a person lets the turn go on. Only a limit that was reached starts anew.
        let mut next = allowance.from;
        if let Some(reason) = allowance.run_budget.and_then(|budget| why_run_ends(budget, now)) {
            let allowance = allowance.clone();
            return Ok(Some(TurnHeld {
                session_id: session.clone(),
                call_id: None,
                allowance,
                next,
                reason,
                ends_run: true,
            }));
        }
        let mut reasons = Vec::new();

        let usd = now.micro_usd.saturating_sub(allowance.from.micro_usd) as f64 / MICROS_PER_USD;
        if let Some(limit) = limits.usd.filter(|limit| *limit > 0.0 && usd >= *limit) {
            next.micro_usd = now.micro_usd;
            reasons.push(format!(
                "the turn, with its children, has spent ${usd:.2} {SINCE}; turn_limits.usd in config.toml sets the limit of ${limit}"
            ));
        }
        let tokens = now.unpriced_tokens.saturating_sub(allowance.from.unpriced_tokens);
        let limit = limits.unpriced_tokens;
        if limit > 0 && tokens >= limit {
            next.unpriced_tokens = now.unpriced_tokens;
            reasons.push(format!(
                "the turn, with its children, has used {tokens} tokens of unknown price {SINCE}; \
                 turn_limits.unpriced_tokens in config.toml sets the limit of {limit}"
            ));
        }
        Ok((!reasons.is_empty()).then(|| TurnHeld {
            session_id: session.clone(),
            call_id: None,
            allowance: allowance.clone(),
            next,
            reason: reasons.join("\n"),
            ends_run: false,
        }))
    }

    /// Counts the child that `call` is about to start, or says why it must wait. The count is kept in the store and
    /// changed in one step, since many sessions of a tree start children at once, on any node.
    pub async fn count_child(
        &self,
        settings: &Settings,
        session: &SessionId,
        allowance: Option<&Allowance>,
        call: &CallId,
    ) -> Result<Option<TurnHeld>> {
        let limit = settings.turn_limits.children;
        let Some(allowance) = allowance else { return Ok(None) };
        if limit == 0 {
            return Ok(None);
        }
        let top = allowance.session_id.clone();
        let turn = allowance.turn;
        let new_call = call.clone();
        let max = allowance.from.children.saturating_add(limit);
        // Returns the row to store, if any, and the number of children if the limit is reached.
        let count = move |stored: Option<StartedChildren>, _| {
            let mut children =
                stored.filter(|children| children.turn == turn).unwrap_or(StartedChildren { turn, calls: Vec::new() });
            let started = children.calls.len() as u64;
            if children.calls.contains(&new_call) {
                return (None, None);
            }
            if started >= max {
                return (None, Some(started));
            }
            children.calls.push(new_call);
            (Some(KeyValue::new(CHILDREN_SCOPE, top.as_str(), children).of_session(&top)), None)
        };
        let full_at = self.store.update_key_value(CHILDREN_SCOPE, allowance.session_id.as_str(), count).await?;
        Ok(full_at.map(|children| TurnHeld {
            session_id: session.clone(),
            call_id: Some(call.clone()),
            allowance: allowance.clone(),
            next: TurnCounters { children, ..allowance.from },
            reason: format!(
                "the turn has started {children} children, including their own children, and wants another; \
                 turn_limits.children in config.toml sets the limit of {limit}"
            ),
            ends_run: false,
        }))
    }
}

/// Says why a run may make no more model calls, if its budget is spent or cannot be counted.
fn why_run_ends(RunBudget { limit, from }: RunBudget, now: TurnCounters) -> Option<String> {
    let usd = now.micro_usd.saturating_sub(from.micro_usd) as f64 / MICROS_PER_USD;
    if let Some(limit) = limit.usd.filter(|limit| usd >= *limit) {
        return Some(format!("the run's budget is spent (${usd} of ${limit})"));
    }
    let tokens = now.tokens.saturating_sub(from.tokens);
    match limit.tokens {
        Some(limit) => (tokens >= limit).then(|| format!("the run's budget is spent ({tokens} of {limit} tokens)")),
        None => (now.unpriced_tokens > from.unpriced_tokens).then(|| {
            "the run has a budget in dollars, but has called a model with no known price; \
             give the run a budget in tokens, or set the price with `drover prices set`"
                .to_owned()
        }),
    }
}
