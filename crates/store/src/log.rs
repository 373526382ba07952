//! Appending to the log, and reading it.
//!
//! `hints.outages()` counts the lost connections to the database. A commit whose fence has an older count is refused,
//! since its work may have failed only because of the outage. A session's `turn_after` is the position after which its
//! latest turn begins, and the table `commands` holds the running jobs.

use drover_protocol::{CallId, Event, EventData, Page, SessionId, Timestamp};

use crate::{
    Commit, Error, Fence, Result, Store, Topic, blobs, changes, commands, drafts,
    events::{event_from_row, insert, reserve_positions},
    hints::Topics,
    interactions, keys, outbox, policy, search, sessions,
    sql::{Sql, args},
    wakeups,
};

/// The events that start and finish calls in open turns, which a server reads as it starts. Ordering by status makes
/// SQLite use the index of busy sessions.
const OPEN_CALLS: &str =
    "SELECT seq, session_id, at, type, data FROM sessions JOIN events ON session_id = id AND seq > turn_after
     WHERE status <> 'idle' AND type IN ('tool.started', 'tool.finished', 'agent.attached') ORDER BY status, seq";

impl Store {
    /// Appends the events, unless the fence is stale, and returns the new fence.
    pub async fn commit(&self, commit: Commit) -> Result<Fence> {
        let node = self.node.clone();
        let hints = self.hints.clone();
        // A topic says which of the store's listeners get a hint. `Work` is for those that deliver outbox messages.
        let mut topics = if commit.outbox_messages.is_empty() { Topics::default() } else { Topic::Work.into() };
        if commit.change.is_some() {
            topics = topics | Topic::Changes.into();
        }
        self.write_and_hint(topics, move |sql| {
            // A head of 0 marks a new session's first commit, which follows from no earlier work.
            let is_sound = commit.fence.head == 0 || commit.fence.outages == hints.outages();
            if is_sound { append(sql, &node, &commit) } else { Err(Error::Conflict) }
        })
        .await
    }

    /// Appends an event that belongs to no session.
    pub async fn append_global_event(&self, at: Timestamp, event: EventData) -> Result<()> {
        self.write(move |sql| insert(sql, None, &[(reserve_positions(sql, 1), at, &event)])).await
    }

    /// The events of a session and all its descendants, after a position.
    pub async fn tree_events(&self, session: &SessionId, after: u64, limit: u32) -> Result<Page<Event>> {
        let session = session.clone();
        let query = format!(
            "SELECT seq, session_id, at, type, data FROM events WHERE {} AND seq > ?2 ORDER BY seq",
            sessions::in_tree_condition("?1")
        );
        self.read_without_snapshot(move |sql| sql.page(&query, args![session, after], limit, event_from_row)).await
    }

    /// A session's events of these types before a position, the latest first.
    pub async fn latest_events(
        &self,
        session: &SessionId,
        kinds: &[&'static str],
        before: Option<String>,
        limit: u32,
    ) -> Result<Page<Event>> {
        let session = session.clone();
        let before = crate::sql::parse_cursor(before.as_deref())?.unwrap_or(i64::MAX);
        let query = format!(
            "SELECT seq, session_id, at, type, data FROM events WHERE session_id = ?1 AND seq < ?2 AND type IN ('{}') ORDER BY seq DESC",
            kinds.join("', '")
        );
        self.read_without_snapshot(move |sql| sql.page(&query, args![session, before], limit, event_from_row)).await
    }

    /// A session's events after a position.
    pub async fn events(&self, session: &SessionId, after: u64, limit: u32) -> Result<Page<Event>> {
        let session = session.clone();
        let query =
            "SELECT seq, session_id, at, type, data FROM events WHERE session_id = ?1 AND seq > ?2 ORDER BY seq";
        self.read_without_snapshot(move |sql| sql.page(query, args![session, after], limit, event_from_row)).await
    }

    /// The calls that have started and not finished, or whose commands run on.
    pub async fn running_calls(&self) -> Result<Vec<CallId>> {
        self.read(move |sql| {
            let mut running = Vec::new();
            let detached =
                sql.query_all("SELECT id FROM commands", &[], |row| row.get::<String>(0).map(CallId::from))?;
            sql.for_each_row(OPEN_CALLS, &[], &mut |row| {
                match event_from_row(row)?.data {
                    EventData::ToolStarted(call) => running.push(call.call_id),
                    EventData::AgentAttached(agent) => running.push(agent.process.into()),
                    EventData::ToolFinished(call) => running.retain(|id| *id != call.call_id),
                    _ => {}
                }
                Ok(true)
            })?;
            Ok([running, detached].concat())
        })
        .await
    }

    /// Everyone's events after a position.
    pub async fn feed(&self, after: u64, limit: u32) -> Result<Page<Event>> {
        let query = "SELECT seq, session_id, at, type, data FROM events WHERE seq > ?1 ORDER BY seq";
        self.read_without_snapshot(move |sql| sql.page(query, args![after], limit, event_from_row)).await
    }
}

pub(crate) fn append(sql: &dyn Sql, node: &str, commit: &Commit) -> Result<Fence> {
    let id = &commit.session.id;
    let first = reserve_positions(sql, commit.events.len());
    let head = sessions::put(sql, node, commit, first)?;
    if commit.fence.head > 0 || commit.wake_at.is_some() {
        wakeups::set(sql, id, commit.wake_at)?;
    }
    if let Some(change) = &commit.change {
        changes::put(sql, change, head)?;
    }
    commit.blobs.iter().try_for_each(|blob| blobs::put(sql, id, blob))?;
    commit.secrets.iter().try_for_each(|secret| blobs::put_sealed(sql, id, secret))?;
    let events: Vec<_> = (first..).zip(&commit.events).map(|(seq, (at, event))| (seq, *at, event)).collect();
    insert(sql, Some(id), &events)?;
    search::update_projection(sql, id, &events)?;
    for (seq, at, event) in events {
        interactions::update_projection(sql, id, seq, at, event)?;
        drafts::update_projection(sql, id, event)?;
        keys::update_projection(sql, id, event)?;
        commands::update_projection(sql, id, event)?;
    }
    policy::add(sql, &commit.rules, commit.session.updated_at)?;
    for child in &commit.new_children {
        append(sql, node, child)?;
        if let Some((_, EventData::SessionCreated(created))) = child.events.first() {
            // `env` is the id of the caller's encrypted variables. The child gets a copy of its parent's.
            let copy = "INSERT INTO session_secrets (session_id, id, sealed) SELECT ?1, id, sealed FROM session_secrets WHERE session_id = ?2 AND id = ?3";
            sql.execute_deferred(copy, args![child.session.id, id, created.env])?;
        }
    }
    commit.handled_messages.iter().try_for_each(|key| outbox::remove(sql, id, key))?;
    commit.outbox_messages.iter().try_for_each(|outbox_message| outbox::put(sql, outbox_message))?;
    Ok(Fence { head, ..commit.fence })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_start_reads_no_idle_session() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&folder.path().join("drover.db")).await.unwrap();
        let explain = format!("EXPLAIN QUERY PLAN {OPEN_CALLS}");
        let plan: Vec<String> = store.read(move |sql| sql.query_all(&explain, &[], |row| row.get(3))).await.unwrap();
        let scans: Vec<_> = plan.iter().filter(|step| step.starts_with("SCAN")).collect();
        assert_eq!(scans, ["SCAN sessions USING INDEX sessions_busy"]);
    }
}
