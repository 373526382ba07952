//! The list of changes. A *change* is a session's work in a worktree.
//!
//! A row's `summary` is the [`WorktreeChange`] as JSON, with no time in it, so that two can be compared. It is null for
//! a worktree that an earlier release has stored, until the server has replayed that session.

use drover_protocol::{
    Attention, AttentionKind, ChangeQuery, ChangeStatus, Page, SessionId, Timestamp, WorktreeChange,
};

use crate::{
    Result, Store, Topic,
    sql::{Row, Sql, args, parse_cursor},
};

const SELECT: &str = "SELECT seq, updated_at, summary FROM changes WHERE summary IS NOT NULL";
/// The length of a page, if the query gives none.
const DEFAULT_PAGE: u32 = 200;
/// The most changes that a background task is given at once.
const MAX_FOLLOWED: u32 = 10_000;

impl Store {
    /// A page of changes, the most recently changed first.
    pub async fn changes(&self, filter: &ChangeQuery) -> Result<Page<WorktreeChange>> {
        let before = parse_cursor(filter.after.as_deref())?.unwrap_or(i64::MAX);
        let status = filter.status.map(|status| status.to_string());
        let limit = filter.limit.unwrap_or(DEFAULT_PAGE);
        // The flags are spelled out, so that the planner can use the partial indexes.
        let mut query = format!("{SELECT} AND seq < ?1 AND (?2 IS NULL OR status = ?2)");
        for (column, wanted) in [("is_open", filter.open), ("needs_person", filter.needs_person)] {
            if let Some(wanted) = wanted {
                query += &format!(" AND {column} = {}", u8::from(wanted));
            }
        }
        query += " ORDER BY seq DESC";
        self.read_without_snapshot(move |sql| {
            let Page { items, next } = sql.page(&query, args![before, status], limit, readable_change)?;
            Ok(Page { items: items.into_iter().flatten().collect(), next })
        })
        .await
    }

    /// One session's change. The id must be whole.
    pub async fn change(&self, id: &SessionId) -> Result<Option<WorktreeChange>> {
        let id = id.clone();
        self.read_without_snapshot(move |sql| get(sql, &id)).await
    }

    /// The changes that are neither merged nor discarded, the most recently changed first.
    pub async fn open_changes(&self) -> Result<Vec<WorktreeChange>> {
        self.changes_with("is_open").await
    }

    /// The changes that are in a merge queue. Those of quarantined sessions are left out.
    pub async fn queued_changes(&self) -> Result<Vec<WorktreeChange>> {
        self.changes_with("is_queued").await
    }

    /// The open changes that have a pull request. Those of quarantined sessions are left out.
    pub async fn changes_with_pull_request(&self) -> Result<Vec<WorktreeChange>> {
        self.changes_with("has_pull_request").await
    }

    async fn changes_with(&self, flag: &'static str) -> Result<Vec<WorktreeChange>> {
        let query = format!("{SELECT} AND {flag} = 1 ORDER BY seq DESC LIMIT {MAX_FOLLOWED}");
        let rows = self.read_without_snapshot(move |sql| sql.query_all(&query, &[], readable_change)).await?;
        Ok(rows.into_iter().flatten().collect())
    }

    /// Whether any change needs a server: it is in a merge queue, has an open pull request, or has an action to try.
    pub async fn has_changes_to_follow(&self) -> Result<bool> {
        let query = "SELECT 1 FROM changes WHERE is_queued = 1
                     UNION ALL SELECT 1 FROM changes WHERE has_pull_request = 1
                     UNION ALL SELECT 1 FROM wakeups JOIN changes USING (session_id) LIMIT 1";
        Ok(self.read_without_snapshot(move |sql| sql.query_one(query, &[], |_| Ok(()))).await?.is_some())
    }

    /// The sessions whose changes have no summary yet.
    pub async fn changes_without_summary(&self) -> Result<Vec<SessionId>> {
        let query = "SELECT session_id FROM changes WHERE summary IS NULL ORDER BY seq";
        self.read_without_snapshot(move |sql| sql.query_all(query, &[], |row| row.get(0))).await
    }

    /// Gives a change its first summary, or with `None` drops it. It does nothing if a commit has brought one meanwhile.
    pub async fn fill_in_change(&self, id: &SessionId, change: Option<WorktreeChange>) -> Result<()> {
        let id = id.clone();
        self.write_and_hint(Topic::Changes, move |sql| {
            let unfilled = "SELECT seq FROM changes WHERE session_id = ?1 AND summary IS NULL";
            match (sql.query_one(unfilled, args![id], |row| row.get(0))?, change) {
                (None, _) => Ok(()),
                (Some(seq), Some(change)) => put(sql, &change, seq),
                (Some(_), None) => sql.execute_deferred("DELETE FROM changes WHERE session_id = ?1", args![id]),
            }
        })
        .await
    }
}

/// Writes a change's row, unless only its time differs. `head` is its session's.
pub(crate) fn put(sql: &dyn Sql, change: &WorktreeChange, head: u64) -> Result<()> {
    let upsert = "INSERT INTO changes VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)
        ON CONFLICT (session_id) DO UPDATE SET seq = ?2, updated_at = ?3, status = ?4, is_open = ?5, needs_person = ?6,
            is_queued = ?7, has_pull_request = ?8, summary = ?9
        WHERE changes.summary IS NULL OR changes.summary <> ?9";
    let WorktreeChange { session_id, updated_at, needs_person, .. } = change;
    let status = change.status.to_string();
    let is_open = change.status.is_open();
    let is_queued = is_open && change.merge.is_some();
    let has_pull_request = is_open && change.pull_request.is_some();
    let summary = serde_json::to_string(&WorktreeChange { updated_at: Timestamp::default(), ..change.clone() })?;
    sql.execute_deferred(
        upsert,
        args![session_id, head, updated_at, status, is_open, needs_person, is_queued, has_pull_request, summary],
    )
}

/// Shows the open change of a quarantined session as failed. It leaves its queue, and its pull request is not followed.
pub(crate) fn set_aside(sql: &dyn Sql, id: &SessionId) -> Result<()> {
    let query = format!("{SELECT} AND session_id = ?1 AND is_open = 1");
    let Some((seq, Some(change))) = sql.query_one(&query, args![id], |row| Ok((row.get(0)?, readable_change(row)?)))?
    else {
        return Ok(());
    };
    let text = format!("Its session is set aside because its log cannot be replayed. Run `drover sessions show {id}`");
    let attention = Some(Attention { kind: AttentionKind::Refused, text });
    let failed = WorktreeChange { status: ChangeStatus::Failed, needs_person: true, attention, merge: None, ..change };
    put(sql, &failed, seq)?;
    sql.execute_deferred("UPDATE changes SET has_pull_request = 0 WHERE session_id = ?1", args![id])
}

fn get(sql: &dyn Sql, id: &SessionId) -> Result<Option<WorktreeChange>> {
    sql.query_one(&format!("{SELECT} AND session_id = ?1"), args![id], change_from_row)
}

pub(crate) fn get_if_readable(sql: &dyn Sql, id: &SessionId) -> Result<Option<WorktreeChange>> {
    Ok(sql.query_one(&format!("{SELECT} AND session_id = ?1"), args![id], readable_change)?.flatten())
}

fn change_from_row(row: Row<'_>) -> Result<WorktreeChange> {
    Ok(WorktreeChange { updated_at: row.get(1)?, ..row.json(2)? })
}

/// Gives `None` for a row that cannot be read, so that it does not hide the others.
fn readable_change(row: Row<'_>) -> Result<Option<WorktreeChange>> {
    Ok(change_from_row(row).inspect_err(|error| tracing::error!("{error}")).ok())
}
