//! `drover budgets`: the limits on spending in `[budgets]` of the settings.

use anyhow::Result;
use clap::{Args, Subcommand, ValueEnum};
use drover_client::{
    Client,
    protocol::{Budget, Spend, UsageQuery},
};
use serde::Serialize;
use serde_json::{Map, json};

use super::prices::{MODELS_IN_USE, warn_of_unpriced_models};
use crate::{
    connect,
    exit::usage_error,
    flags::values::parse_dollars,
    screen::{Format, budget_text, compact_number, cost_text},
};

const EXAMPLES: &str = "\
A session that reaches a budget waits, and asks in the inbox. A gateway call is refused.

Examples:
  drover budgets set day --usd 20
  drover budgets set session --tokens 5000000
  drover budgets remove day";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Budgets {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum Action {
    /// List the budgets, and how much of them is spent (the default)
    List,
    /// Set or change a budget. A limit that you leave out stays as it is
    #[command(group = clap::ArgGroup::new("limits").multiple(true).required(true))]
    Set {
        /// Which budget
        #[arg(ignore_case = true)]
        scope: Scope,
        /// The limit in US dollars. It counts only models that have a price
        #[arg(long, value_parser = parse_dollars, group = "limits")]
        usd: Option<f64>,
        /// The limit in tokens, input and output together
        #[arg(long, group = "limits")]
        tokens: Option<u64>,
    },
    /// Remove a budget, or one of its two limits
    Remove {
        /// Which budget
        #[arg(ignore_case = true)]
        scope: Scope,
        /// Remove only the limit in dollars
        #[arg(long, conflicts_with = "tokens")]
        usd: bool,
        /// Remove only the limit in tokens
        #[arg(long)]
        tokens: bool,
    },
}

#[derive(Clone, Copy, ValueEnum)]
enum Scope {
    /// All calls of one day, in UTC
    Day,
    /// All calls of one month, in UTC
    Month,
    /// Each session with its children, for its whole life
    Session,
    /// Each gateway key that has no budget of its own, for its whole life
    Key,
}

impl Scope {
    /// Its name in the settings.
    fn name(self) -> &'static str {
        match self {
            Self::Day => "day",
            Self::Month => "month",
            Self::Session => "session",
            Self::Key => "key",
        }
    }
}

#[derive(Serialize)]
struct ListedBudget {
    scope: &'static str,
    budget: Budget,
    /// `None` for the budgets that each session or key has for itself.
    spend: Option<Spend>,
}

impl Budgets {
    pub async fn run(self) -> Result<()> {
        let client = &connect::client().await?;
        let change =
            async |scope: Scope, patch| client.update_settings(&json!({"budgets": {scope.name(): patch}})).await;
        match self.action.unwrap_or(Action::List) {
            Action::List => {}
            Action::Set { scope, usd, tokens } => {
                let mut limits = Map::new();
                limits.extend(usd.map(|usd| ("usd".to_owned(), usd.into())));
                limits.extend(tokens.map(|tokens| ("tokens".to_owned(), tokens.into())));
                change(scope, limits.into()).await?;
            }
            Action::Remove { scope, usd, tokens } => {
                let patch = match (usd, tokens) {
                    (true, _) => json!({"usd": null}),
                    (_, true) => json!({"tokens": null}),
                    _ => json!(null),
                };
                change(scope, patch).await?;
            }
        }
        list(client, self.format).await
    }
}

async fn list(client: &Client, format: Format) -> Result<()> {
    let errors = connect::settings_errors(client, &["budgets"]).await?;
    if !errors.is_empty() {
        let errors = errors.join("; ");
        return Err(usage_error(format!("the budgets in config.toml do not apply until you fix this: {errors}")));
    }
    let settings = client.settings().await?;
    let statuses = client.usage(&UsageQuery { limit: Some(1), ..UsageQuery::default() }).await?.budgets;
    let mut budgets = Vec::new();
    for scope in Scope::value_variants().iter().map(|scope| scope.name()) {
        let written = &settings["budgets"][scope];
        let budget = Budget { usd: written["usd"].as_f64(), tokens: written["tokens"].as_u64() };
        if budget != Budget::default() {
            let spend = statuses.iter().find(|status| status.scope == scope).map(|status| status.spend);
            budgets.push(ListedBudget { scope, budget, spend });
        }
    }
    let if_empty = "no budget is set; to set one, run `drover budgets set day --usd 20`";
    format.print_list(&budgets, if_empty, ["for each", "budget", "spent"], |listed| {
        let spent = match &listed.spend {
            Some(spend) => format!("{} tokens, cost {}", compact_number(spend.tokens()), cost_text(spend)),
            None => format!("see `drover usage --by {}`", listed.scope),
        };
        [listed.scope.to_owned(), budget_text(listed.budget), spent]
    })?;
    if budgets.iter().any(|listed| listed.budget.usd.is_some()) {
        warn_of_unpriced_models(client, &[MODELS_IN_USE]).await;
    }
    Ok(())
}
