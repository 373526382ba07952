//! Answers questions about usage.
//!
//! A `Scope` is the store's filter on calls. The *shared* budgets are those for all callers together, by day and by
//! month. `OWNER` is the key id under which the owner's own calls are counted.

use std::sync::Arc;

use drover_config::Settings;
use drover_protocol::{BudgetStatus, KeyId, SessionId, Timestamp, UsageQuery, UsageReport};
use drover_requests::{Error, Result, limits::page_length};
use drover_store::Scope;

use super::{Meter, budget::shared_budgets};
use crate::keys;

impl Meter {
    /// Answers `GET /usage`. It counts every call that has ended.
    pub async fn report(self: &Arc<Self>, settings: &Settings, query: UsageQuery) -> Result<UsageReport> {
        // With a full disk, what has been saved is still worth showing.
        if let Err(error) = self.flush().await {
            tracing::warn!("the usage report is missing the latest calls: {error}");
        }
        let mut scope = Scope {
            since: parse_day("since", query.since)?,
            until: parse_day("until", query.until)?,
            model: query.model,
            ..Scope::default()
        };
        if let Some(prefix) = &query.session_id {
            scope.session = Some(self.find_session(prefix).await?);
        }
        scope.key = match query.key.as_deref() {
            None => None,
            Some(keys::OWNER) => Some(KeyId::from(keys::OWNER)),
            Some(name) => Some(keys::find(&self.store, name).await?.id),
        };
        let (page, total) = self.store.usage(scope, query.by, query.after, page_length(query.limit)).await?;
        let mut budgets = Vec::new();
        // Each budget comes with its name in `[budgets]`, as `scope`, and the `account` whose spending it limits.
        for applied in shared_budgets(settings, Timestamp::now()) {
            let spend = self.total_spend(applied.account).await?;
            budgets.push(BudgetStatus { scope: applied.scope.to_owned(), budget: applied.budget, spend });
        }
        Ok(UsageReport { items: page.items, next: page.next, total, budgets })
    }

    /// Resolves a prefix among the sessions that exist, and the deleted ones that have usage.
    async fn find_session(&self, prefix: &str) -> Result<SessionId> {
        // `false` asks for sessions, and not for schedules.
        let mut ids = [
            self.store.session_ids_with_prefix(prefix, false).await?,
            self.store.usage_session_ids_with_prefix(prefix).await?,
        ]
        .concat();
        ids.sort();
        ids.dedup();
        match &ids[..] {
            [id] if !prefix.is_empty() => Ok(id.clone()),
            [] | [_] => Err(Error::no_session(prefix)),
            _ => Err(Error::Ambiguous { what: "session", prefix: prefix.to_owned() }),
        }
    }
}

fn parse_day(parameter: &str, text: Option<String>) -> Result<Option<String>> {
    let parse = |text: String| match jiff::civil::Date::strptime("%Y-%m-%d", text.trim()) {
        Ok(day) => Ok(day.to_string()),
        Err(_) => Err(Error::invalid("bad_day", format_args!("{parameter} is {text:?}; write a day as YYYY-MM-DD"))),
    };
    text.map(parse).transpose()
}
