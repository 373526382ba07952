//! Which budgets hold for a caller, and whether one is spent.
//!
//! A [`Caller`] is whoever makes a model call, and its [`Payer`] is the session or the key that is charged. An
//! [`Account`] is the set of calls that one budget covers.

use std::time::Duration;

use drover_config::Settings;
use drover_protocol::{Budget, Spend, Timestamp};
use drover_requests::{Result, require_settings};

use super::{Account, Day, Meter};
use crate::keys::{Caller, OWNER, Payer};

/// Why a call is stopped: one or more budgets are spent.
#[derive(Debug, PartialEq)]
pub struct Overspent {
    pub message: String,
    /// One waiver for each spent budget. A later check that is given them lets the call through, until that budget has
    /// been spent once more.
    pub waivers: Vec<String>,
    /// The time until all those budgets reset, if they all do.
    pub resets_in: Option<Duration>,
}

/// A budget, with the account whose spending it limits.
pub(super) struct AppliedBudget {
    /// Its name in `[budgets]`.
    pub scope: &'static str,
    pub budget: Budget,
    pub account: Account,
}

/// The budgets that hold for everyone together, if they are set.
pub(super) fn shared_budgets(settings: &Settings, now: Timestamp) -> impl Iterator<Item = AppliedBudget> {
    let day =
        AppliedBudget { scope: "day", budget: to_protocol(settings.budgets.day), account: Day::of(now).day_account() };
    let month = AppliedBudget {
        scope: "month",
        budget: to_protocol(settings.budgets.month),
        account: Day::of(now).month_account(),
    };
    [day, month].into_iter().filter(|applied| applied.budget != Budget::default())
}

/// The budget of the caller's session or key, if it has one.
fn own_budget(settings: &Settings, caller: &Caller) -> Option<AppliedBudget> {
    let (scope, budget, account) = match &caller.payer {
        // A whole tree of sessions shares the budget of its root.
        Payer::Session(id, ancestors) => (
            "session",
            to_protocol(settings.budgets.session),
            Account::Session(ancestors.first().unwrap_or(id).clone()),
        ),
        // `OWNER` is the id under which the owner's own gateway calls are metered.
        Payer::Key(id) if id.as_str() == OWNER => return None,
        // A default `Budget` sets no limit, so this key has no budget of its own.
        Payer::Key(id) if caller.budget == Budget::default() => {
            ("key", to_protocol(settings.budgets.key), Account::Key(id.clone()))
        }
        Payer::Key(id) => ("key", caller.budget, Account::Key(id.clone())),
    };
    (budget != Budget::default()).then_some(AppliedBudget { scope, budget, account })
}

fn to_protocol(drover_config::Budget { usd, tokens }: drover_config::Budget) -> Budget {
    Budget { usd, tokens }
}

impl Meter {
    /// Checks all the budgets that apply to a caller. `waived` holds the waivers that a person has granted it.
    pub async fn check_budgets(
        &self,
        settings: &Settings,
        caller: &Caller,
        waived: &[String],
    ) -> Result<Option<Overspent>> {
        require_settings(settings, &["budgets"])?;
        let now = Timestamp::now();
        let mut sentences = Vec::new();
        let mut waivers = Vec::new();
        let mut resets_in = Some(Duration::ZERO);
        // `caller.budgets` are those that the session and its ancestors have of their own, as workflow runs do.
        let workflow_budgets = caller.budgets.iter().map(|(id, budget)| AppliedBudget {
            scope: "workflow",
            budget: *budget,
            account: Account::Session(id.clone()),
        });
        for applied in workflow_budgets.chain(own_budget(settings, caller)).chain(shared_budgets(settings, now)) {
            let spend = self.total_spend(applied.account.clone()).await?;
            for Reached { waiver, figures } in applied.reached(&spend) {
                if waived.contains(&waiver) {
                    continue;
                }
                sentences.push(applied.explain(caller, &figures));
                waivers.push(waiver);
                resets_in = resets_in.zip(applied.account.time_until_reset(now)).map(|(one, other)| one.max(other));
                self.metrics.count_refusal(applied.scope);
            }
        }
        if waivers.is_empty() {
            return Ok(None);
        }
        Ok(Some(Overspent { message: sentences.join("\n"), waivers, resets_in }))
    }
}

impl AppliedBudget {
    /// Tells a person that this budget is spent, and where it is set.
    fn explain(&self, caller: &Caller, figures: &str) -> String {
        match self.scope {
            "key" => format!(
                "the budget of the key {:?} is spent ({figures}); its owner can raise it with `drover keys update`",
                caller.name
            ),
            "workflow" => format!("the issue's or the workflow's budget is spent ({figures})"),
            scope => format!(
                "the {scope}'s budget is spent ({figures}); to raise it, change budgets.{scope} in config.toml or use \
                 `drover budgets set`"
            ),
        }
    }

    /// The limits, in dollars and in tokens, that `spend` has reached.
    fn reached(&self, spend: &Spend) -> Vec<Reached> {
        let mut reached = Vec::new();
        let usd = spend.cost_usd.unwrap_or(0.0);
        if let Some(limit) = self.budget.usd
            && usd >= limit
        {
            let shown = (usd * 1e4).round() / 1e4;
            reached.push(Reached { waiver: self.waiver("usd", usd, limit), figures: format!("${shown} of ${limit}") });
        }
        let tokens = spend.tokens();
        if let Some(limit) = self.budget.tokens
            && tokens >= limit
        {
            let waiver = self.waiver("tokens", tokens as f64, limit as f64);
            reached.push(Reached { waiver, figures: format!("{tokens} of {limit} tokens") });
        }
        reached
    }

    /// The text of a waiver. It changes with the period, with the limit, and each time the limit is spent once more.
    fn waiver(&self, unit: &str, spent: f64, limit: f64) -> String {
        // The first day of the account's period. It is empty for a session or a key, which have no period.
        let period = self.account.store_filter().since.unwrap_or_default();
        let times = if limit > 0.0 { (spent / limit).floor() } else { spent };
        format!("{}:{period}:{unit}:{limit}:{times}", self.scope)
    }
}

/// One limit that has been reached.
struct Reached {
    waiver: String,
    /// Such as `$5.1 of $5`.
    figures: String,
}
