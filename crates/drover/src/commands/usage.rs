//! `drover usage`.
//!
//! A `Spend` holds the sums over some model calls: their tokens, their cost and their times. A row's `group` is its day,
//! model, session or key, and its `name` is that session's title or that key's name.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use drover_client::protocol::{Spend, UsageGroup, UsageQuery, UsageRow};

use crate::{
    connect,
    flags::values::parse_choice,
    screen::{self, Format, budget_text, compact_number, cost_text, short_id},
};

const EXAMPLES: &str = "\
Examples:
  drover usage
  drover usage --by model --since 2026-12-01";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Usage {
    /// What each row stands for: a day, a model, a session or a key
    #[arg(long, default_value = "day", value_parser = parse_choice::<UsageGroup>)]
    by: UsageGroup,
    /// The first day to count, in UTC
    #[arg(long, value_name = "YYYY-MM-DD")]
    since: Option<String>,
    /// The last day to count
    #[arg(long, value_name = "YYYY-MM-DD")]
    until: Option<String>,
    /// Count only this model, given as provider/model
    #[arg(long)]
    model: Option<String>,
    /// Count only this session
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Count only this gateway key. `owner` stands for your own token
    #[arg(long, value_name = "NAME")]
    key: Option<String>,
    #[command(flatten)]
    format: Format,
}

impl Usage {
    pub async fn run(self) -> Result<()> {
        let Self { by, since, until, model, session, key, format } = self;
        let client = connect::client().await?;
        let mut query = UsageQuery { by, since, until, model, session_id: session, key, after: None, limit: None };
        let mut report = client.usage(&query).await?;
        while let Some(after) = report.next.take() {
            query.after = Some(after);
            let more = client.usage(&query).await?;
            report.items.extend(more.items);
            report.next = more.next;
        }
        if format.json {
            return screen::print_json(&report);
        }
        let rows = report.items.iter().map(|item| row(label(by, item), &item.spend));
        let headers = ["", "calls", "in", "cached", "out", "cost", "first output", "latency"];
        screen::print_table(headers, rows.chain([row("total".to_owned(), &report.total)]))?;
        for status in &report.budgets {
            // A budget's `scope` is `day` or `month`.
            let spent = format!("{} and {} tokens", cost_text(&status.spend), compact_number(status.spend.tokens()));
            screen::print(format_args!(
                "this {}: {spent}, of a budget of {}",
                status.scope,
                budget_text(status.budget)
            ))?;
        }
        if report.total.unpriced_calls > 0 {
            screen::note("the cost leaves out models that have no price; `drover prices` lists and sets prices");
        }
        Ok(())
    }
}

fn label(by: UsageGroup, row: &UsageRow) -> String {
    match (by, &row.group, &row.name) {
        (_, None, _) => "(none)".to_owned(),
        (UsageGroup::Session, Some(id), title) => {
            format!("{} {}", short_id(id), screen::one_line(title.as_deref().unwrap_or_default(), 30))
        }
        (_, Some(group), name) => name.as_ref().unwrap_or(group).clone(),
    }
}

fn row(label: String, spend: &Spend) -> [String; 8] {
    let mean = |sum: u64| screen::duration(Duration::from_millis(sum / spend.calls.max(1)));
    let cached = format!("{}%", spend.cache_read_tokens.saturating_mul(100) / spend.input_tokens.max(1));
    let input = compact_number(spend.input_tokens);
    let output = compact_number(spend.output_tokens);
    [
        label,
        compact_number(spend.calls),
        input,
        cached,
        output,
        cost_text(spend),
        mean(spend.first_output_ms),
        mean(spend.latency_ms),
    ]
}
