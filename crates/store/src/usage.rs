//! What model calls have used, summed by day, model, session and key.

use drover_protocol::{KeyId, Page, Session, SessionId, Spend, Timestamp, UsageGroup, UsageRecorded, UsageRow};

use crate::{
    Result, Store, events,
    sql::{Row, Sql, Value, args},
};

/// The columns that are summed, in the order in which [`add`] writes and [`spend_from_row`] reads them.
const SUMMED_COLUMNS: [&str; 10] = [
    "calls",
    "input_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "output_tokens",
    "reasoning_tokens",
    "cost",
    "unpriced_calls",
    "first_output_ms",
    "latency_ms",
];
const COST_UNITS_PER_USD: f64 = 1e9;

/// Which calls to count. Days are `YYYY-MM-DD`, and both ends are included.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Scope {
    pub since: Option<String>,
    pub until: Option<String>,
    pub model: Option<String>,
    /// With its descendants.
    pub session: Option<SessionId>,
    pub key: Option<KeyId>,
}

impl Scope {
    /// The SQL condition and its arguments. It has only the tests that are set, so that the indexes serve.
    fn condition(&self) -> (String, Vec<Value<'_>>) {
        let tests = [
            ("day >=", self.since.as_deref()),
            ("day <=", self.until.as_deref()),
            ("model =", self.model.as_deref()),
            ("key_id =", self.key.as_ref().map(KeyId::as_str)),
        ];
        let mut condition = "TRUE".to_owned();
        let mut args = Vec::new();
        for (test, value) in tests.into_iter().filter_map(|(test, value)| Some((test, value?))) {
            args.push(Value::Text(value));
            condition += &format!(" AND {test} ?{}", args.len());
        }
        if let Some(session) = &self.session {
            args.push(Value::Text(session.as_str()));
            condition += &format!(" AND {}", crate::sessions::in_tree_condition(&format!("?{}", args.len())));
        }
        (condition, args)
    }
}

impl Store {
    /// Adds to the sums, and says so on the feed.
    pub async fn record_usage(&self, at: Timestamp, batch: Vec<UsageRecorded>) -> Result<()> {
        self.write(move |sql| {
            batch.iter().try_for_each(|recorded| add(sql, recorded))?;
            let positions = events::reserve_positions(sql, batch.len())..;
            positions
                .zip(batch)
                .try_for_each(|(seq, recorded)| events::insert(sql, None, &[(seq, at, &recorded.into())]))
        })
        .await
    }

    pub async fn spend(&self, scope: Scope) -> Result<Spend> {
        self.read(move |sql| sum(sql, &scope)).await
    }

    /// One page of sums, and the total of all pages.
    pub async fn usage(
        &self,
        scope: Scope,
        by: UsageGroup,
        after: Option<String>,
        limit: u32,
    ) -> Result<(Page<UsageRow>, Spend)> {
        let dearest = "sum(cost) DESC, sum(input_tokens + output_tokens) DESC, 1";
        let (column, order) = match by {
            UsageGroup::Day => ("day", "day DESC"),
            UsageGroup::Model => ("model", dearest),
            UsageGroup::Session => ("session_id", dearest),
            UsageGroup::Key => ("key_id", dearest),
        };
        self.read(move |sql| {
            let (condition, args) = scope.condition();
            let sums = sums();
            let query = format!("SELECT {column}, {sums} FROM usage WHERE {condition} GROUP BY 1 ORDER BY {order}");
            let mut page = sql.page_by_offset(&query, &args, after.as_deref(), limit, |row| {
                let group = Some(row.get::<String>(0)?).filter(|group| !group.is_empty());
                Ok(UsageRow { group, name: None, spend: spend_from_row(Row(&row.0[1..]))? })
            })?;
            for row in &mut page.items {
                row.name = name_of(sql, by, row.group.as_deref())?;
            }
            Ok((page, sum(sql, &scope)?))
        })
        .await
    }

    /// Two at most of the sessions, deleted or not, whose id begins with `prefix` and that have used a model.
    pub async fn usage_session_ids_with_prefix(&self, prefix: &str) -> Result<Vec<SessionId>> {
        let first = prefix.to_owned();
        let last = format!("{prefix}~");
        let query = "SELECT DISTINCT session_id FROM usage WHERE session_id >= ?1 AND session_id < ?2 LIMIT 2";
        self.read(move |sql| sql.query_all(query, args![first, last], |row| row.get(0))).await
    }
}

fn add(sql: &dyn Sql, UsageRecorded { day, model, session_id, key_id, spend }: &UsageRecorded) -> Result<()> {
    let additions = SUMMED_COLUMNS.map(|figure| format!("{figure} = usage.{figure} + excluded.{figure}")).join(", ");
    let upsert = format!(
        "INSERT INTO usage (day, model, session_id, key_id, {})
         VALUES (?1, ?2, coalesce(?3, ''), coalesce(?4, ''), ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14)
         ON CONFLICT (day, model, session_id, key_id) DO UPDATE SET {additions}",
        SUMMED_COLUMNS.join(", ")
    );
    let cost = (spend.cost_usd.unwrap_or(0.0) * COST_UNITS_PER_USD).round() as u64;
    let args = args![
        day,
        model,
        session_id,
        key_id,
        spend.calls,
        spend.input_tokens,
        spend.cache_read_tokens,
        spend.cache_write_tokens,
        spend.output_tokens,
        spend.reasoning_tokens,
        cost,
        spend.unpriced_calls,
        spend.first_output_ms,
        spend.latency_ms
    ];
    sql.execute_deferred(&upsert, args)
}

pub(crate) fn sum(sql: &dyn Sql, scope: &Scope) -> Result<Spend> {
    let (condition, args) = scope.condition();
    Ok(sql
        .query_one(&format!("SELECT {} FROM usage WHERE {condition}", sums()), &args, spend_from_row)?
        .unwrap_or_default())
}

fn sums() -> String {
    // A row is one model on one day, so its calls all have a price or all lack one, unless that was set during the day.
    let unpriced_tokens = "CASE WHEN unpriced_calls > 0 THEN input_tokens + output_tokens ELSE 0 END";
    let sum = |figure: &str| format!("CAST(coalesce(sum({figure}), 0) AS BIGINT)");
    format!("{}, {}", SUMMED_COLUMNS.map(sum).join(", "), sum(unpriced_tokens))
}

fn spend_from_row(row: Row<'_>) -> Result<Spend> {
    let (calls, cost, unpriced_calls): (u64, u64, u64) = (row.get(0)?, row.get(6)?, row.get(7)?);
    Ok(Spend {
        calls,
        input_tokens: row.get(1)?,
        cache_read_tokens: row.get(2)?,
        cache_write_tokens: row.get(3)?,
        output_tokens: row.get(4)?,
        reasoning_tokens: row.get(5)?,
        cost_usd: (calls > unpriced_calls).then(|| cost as f64 / COST_UNITS_PER_USD),
        unpriced_calls,
        first_output_ms: row.get(8)?,
        latency_ms: row.get(9)?,
        unpriced_tokens: row.get(10)?,
    })
}

fn name_of(sql: &dyn Sql, by: UsageGroup, id: Option<&str>) -> Result<Option<String>> {
    let text = |query| sql.query_one(query, args![id], |row| row.get::<String>(0));
    match by {
        UsageGroup::Key => text("SELECT name FROM keys WHERE id = ?1"),
        UsageGroup::Session => Ok(text("SELECT summary FROM sessions WHERE id = ?1")?
            .and_then(|summary| serde_json::from_str::<Session>(&summary).ok()?.title)),
        UsageGroup::Day | UsageGroup::Model => Ok(None),
    }
}
