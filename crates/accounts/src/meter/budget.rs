//! Which budgets hold for a caller, and whether one is spent.

use std::time::Duration;

use drover_config::Settings;
use drover_protocol::{Budget, Spend, Timestamp};
use drover_requests::Result;

use super::{Account, Day, Meter};
use crate::keys::{Caller, OWNER, Payer};

/// The budgets that stop a call.
#[derive(Debug, PartialEq)]
pub struct Overspent {
    pub message: String,
    /// Pass these to a later check to go on. Each holds until one more of its budget has been spent.
    pub marks: Vec<String>,
    /// If waiting is enough.
    pub resets_in: Option<Duration>,
}

pub(super) struct Cap {
    /// Its name in `[budgets]`.
    pub scope: &'static str,
    pub budget: Budget,
    pub account: Account,
}

/// The budgets that hold for everyone together, if they are set.
pub(super) fn shared_caps(settings: &Settings, now: Timestamp) -> impl Iterator<Item = Cap> {
    let day = Cap { scope: "day", budget: from(settings.budgets.day), account: Day::of(now).account() };
    let month = Cap { scope: "month", budget: from(settings.budgets.month), account: Day::of(now).month() };
    [day, month].into_iter().filter(|cap| cap.budget != Budget::default())
}

fn own_cap(settings: &Settings, caller: &Caller) -> Option<Cap> {
    let (scope, budget, account) = match &caller.payer {
        // A whole family has the one budget.
        Payer::Session(id, above) => {
            ("session", from(settings.budgets.session), Account::Session(above.first().unwrap_or(id).clone()))
        }
        Payer::Key(id) if id.as_str() == OWNER => return None,
        Payer::Key(id) if caller.budget == Budget::default() => {
            ("key", from(settings.budgets.key), Account::Key(id.clone()))
        }
        Payer::Key(id) => ("key", caller.budget, Account::Key(id.clone())),
    };
    (budget != Budget::default()).then_some(Cap { scope, budget, account })
}

fn from(drover_config::Budget { usd, tokens }: drover_config::Budget) -> Budget {
    Budget { usd, tokens }
}

impl Meter {
    /// `allowed` holds the marks that a person has let this caller go past.
    pub async fn check(&self, settings: &Settings, caller: &Caller, allowed: &[String]) -> Result<Option<Overspent>> {
        let now = Timestamp::now();
        let (mut sentences, mut marks, mut resets_in) = (Vec::new(), Vec::new(), Some(Duration::ZERO));
        let runs = caller.budgets.iter().map(|(id, budget)| Cap {
            scope: "workflow",
            budget: *budget,
            account: Account::Session(id.clone()),
        });
        for cap in runs.chain(own_cap(settings, caller)).chain(shared_caps(settings, now)) {
            let spend = self.spent(cap.account.clone()).await?;
            for (mark, figures) in cap.reached(&spend).filter(|(mark, _)| !allowed.contains(mark)) {
                sentences.push(match cap.scope {
                    "key" => format!(
                        "the budget of the key {:?} is spent ({figures}); its owner can raise it with `drover keys update`",
                        caller.name
                    ),
                    "workflow" => format!("the workflow's budget is spent ({figures})"),
scope => format!("the {scope}'s budget is spent ({figures}); budgets.{scope} in config.toml sets it"),
                });
                marks.push(mark);
                resets_in = resets_in.zip(cap.account.closes_in(now)).map(|(one, other)| one.max(other));
                self.metrics.refused(cap.scope);
            }
        }
        Ok((!marks.is_empty()).then(|| Overspent { message: sentences.join("\n"), marks, resets_in }))
    }
}

impl Cap {
    /// For each figure that is reached, its mark and its words.
    fn reached(&self, spend: &Spend) -> impl Iterator<Item = (String, String)> {
        let (usd, tokens) = (spend.cost_usd.unwrap_or(0.0), spend.tokens());
        let in_usd = self.budget.usd.filter(|limit| usd >= *limit).map(|limit| {
            let shown = (usd * 1e4).round() / 1e4;
            (self.mark("usd", usd, limit), format!("${shown} of ${limit}"))
        });
        let in_tokens = self.budget.tokens.filter(|limit| tokens >= *limit);
        let in_tokens = in_tokens
            .map(|limit| (self.mark("tokens", tokens as f64, limit as f64), format!("{tokens} of {limit} tokens")));
        in_usd.into_iter().chain(in_tokens)
    }

    /// It changes with the period, with the limit, and each time that the limit has been spent once more.
    fn mark(&self, unit: &str, spent: f64, limit: f64) -> String {
        let period = self.account.scope().since.unwrap_or_default();
        let times = if limit > 0.0 { (spent / limit).floor() } else { spent };
        format!("{}:{period}:{unit}:{limit}:{times}", self.scope)
    }
}
