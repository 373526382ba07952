//! What `/cost` shows.

use std::collections::BTreeMap;

use anyhow::Result;
use drover_client::{
    Client,
    protocol::{SessionId, Spend, UsageGroup, UsageQuery},
};

use super::text::count;
use crate::screen::{compact_number, cost_text};

/// What these sessions together have spent on each model.
pub async fn by_model(client: &Client, sessions: &[SessionId]) -> Result<BTreeMap<String, Spend>> {
    let mut models = BTreeMap::<String, Spend>::new();
    for session in sessions {
        let query =
            UsageQuery { by: UsageGroup::Model, session_id: Some(session.to_string()), ..UsageQuery::default() };
        let rows = match client.usage(&query).await {
            Ok(report) => report.items,
            // A child that was deleted before it had spent anything.
            Err(error) if error.code() == Some("not_found") => continue,
            Err(error) => return Err(error.into()),
        };
        for row in rows {
            *models.entry(row.group.unwrap_or_default()).or_default() += row.spend;
        }
    }
    Ok(models)
}

pub fn report(models: &BTreeMap<String, Spend>, has_children: bool) -> String {
    if models.is_empty() {
        return "Cost: Drover has counted no model calls for this session".to_owned();
    }
    let mut total = Spend::default();
    let mut lines = Vec::new();
    for (model, spend) in models {
        total += *spend;
        lines.push(format!(
            "  {model}: {} · {} · {} tokens in ({} from the cache), {} out",
            if spend.cost_usd.is_some() { cost_text(spend) } else { "no price".to_owned() },
            count(spend.calls as usize, "call"),
            compact_number(spend.input_tokens),
            compact_number(spend.cache_read_tokens),
            compact_number(spend.output_tokens),
        ));
    }
    let scope = if has_children { "this session and its children" } else { "this session" };
    format!("Cost of {scope}: {}\n{}", cost_text(&total), lines.join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_with_no_price_is_not_counted_as_free() {
        let priced = Spend { calls: 1, input_tokens: 1500, cost_usd: Some(0.5), ..Spend::default() };
        let unpriced = Spend { calls: 2, unpriced_calls: 2, output_tokens: 7, ..Spend::default() };
        let expected = "Cost of this session and its children: $0.5000 + unknown\n  \
            a/x: $0.5000 · 1 call · 1.5k tokens in (0 from the cache), 0 out\n  \
            b/y: no price · 2 calls · 0 tokens in (0 from the cache), 7 out";
        assert_eq!(report(&[("a/x".into(), priced), ("b/y".into(), unpriced)].into(), true), expected);
    }
}
