//! Appending to the log, and reading it.

use drover_protocol::{CallId, Event, EventDamaged, EventData, Letter, Page, Rule, Session, SessionId, Timestamp};

use crate::{
    Blob, Error, Result, Sealed, Store, Topic, blobs, commands, drafts,
    hints::Topics,
    interactions, keys, letters, policy, search, sessions,
    sql::{Row, Sql, ToValue, Value, args},
    wakeups,
};

/// A server reads this as it starts. Ordered by status, SQLite takes the index of busy sessions, and does not scan all.
const OPEN_CALLS: &str =
    "SELECT seq, session_id, at, type, data FROM sessions JOIN events ON session_id = id AND seq > turn_after
     WHERE status <> 'idle' AND type IN ('tool.started', 'tool.finished', 'agent.attached') ORDER BY status, seq";

/// What a writer believes of a session. The default stands for one that does not exist yet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fence {
    /// The `seq` of its last event.
    pub head: u64,
    /// Which ownership of it this is.
    pub epoch: u64,
    /// How often the database had been lost. Work that has met an outage may have failed for no other reason, so its
    /// result is refused.
    pub outages: u64,
}

/// Events of one session, with all that must become durable together with them.
pub struct Commit {
    /// How the session stands after them.
    pub session: Session,
    pub fence: Fence,
    pub events: Vec<(Timestamp, EventData)>,
    /// When it next needs an actor.
    pub wake_at: Option<Timestamp>,
    pub blobs: Vec<Blob>,
    pub secrets: Vec<Sealed>,
    /// What an approval among the events adds to the policy.
    pub rules: Vec<Rule>,
    /// The sessions that the events make. Each gets this one's variables if it names them.
    pub births: Vec<Commit>,
    pub letters: Vec<Letter>,
    /// The keys of its own letters that have been dealt with.
    pub read: Vec<String>,
}

impl Commit {
    pub fn new(session: Session, fence: Fence, events: Vec<(Timestamp, EventData)>) -> Self {
        let (blobs, secrets, rules, births, letters, read) = Default::default();
        Self { session, fence, events, wake_at: None, blobs, secrets, rules, births, letters, read }
    }
}

impl Store {
    /// Appends the events, unless the fence is stale, and returns the new fence.
    pub async fn commit(&self, commit: Commit) -> Result<Fence> {
        let (node, hints) = (self.node.clone(), self.hints.clone());
        let topics = if commit.letters.is_empty() { Topics::default() } else { Topic::Work.into() };
        self.write_on(topics, move |sql| {
            let is_sound = commit.fence.head == 0 || commit.fence.outages == hints.outages();
            if is_sound { append(sql, &node, &commit) } else { Err(Error::Conflict) }
        })
        .await
    }

    /// Appends an event that belongs to no session.
    pub async fn announce(&self, at: Timestamp, event: EventData) -> Result<()> {
        self.write(move |sql| insert(sql, None, &[(reserve(sql, 1), at, &event)])).await
    }

    /// The events of a session and all its descendants, after a position.
    pub async fn family_events(&self, session: &SessionId, after: u64, limit: u32) -> Result<Page<Event>> {
        let (session, query) = (
            session.clone(),
            format!(
                "SELECT seq, session_id, at, type, data FROM events WHERE {} AND seq > ?2 ORDER BY seq",
                sessions::family("?1")
            ),
        );
        self.glance(move |sql| sql.page(&query, args![session, after], limit, event_of)).await
    }

    /// A session's events of these types before a position, the latest first.
    pub async fn latest_events(
        &self,
        session: &SessionId,
        kinds: &[&'static str],
        before: Option<String>,
        limit: u32,
    ) -> Result<Page<Event>> {
        let (session, before) = (session.clone(), crate::sql::cursor(before.as_deref())?.unwrap_or(i64::MAX));
        let query = format!(
            "SELECT seq, session_id, at, type, data FROM events WHERE session_id = ?1 AND seq < ?2 AND type IN ('{}') ORDER BY seq DESC",
            kinds.join("', '")
        );
        self.glance(move |sql| sql.page(&query, args![session, before], limit, event_of)).await
    }

    /// A session's events after a position.
    pub async fn events(&self, session: &SessionId, after: u64, limit: u32) -> Result<Page<Event>> {
        let session = session.clone();
        let query =
            "SELECT seq, session_id, at, type, data FROM events WHERE session_id = ?1 AND seq > ?2 ORDER BY seq";
        self.glance(move |sql| sql.page(query, args![session, after], limit, event_of)).await
    }

    /// The calls that have started and not finished, or whose commands run on.
    pub async fn running_calls(&self) -> Result<Vec<CallId>> {
        self.read(move |sql| {
            let mut running = Vec::new();
            let detached = sql.all("SELECT id FROM commands", &[], |row| row.get::<String>(0).map(CallId::from))?;
            sql.each(OPEN_CALLS, &[], &mut |row| {
                match event_of(row)?.data {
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
        self.glance(move |sql| sql.page(query, args![after], limit, event_of)).await
    }
}

pub(crate) fn append(sql: &dyn Sql, node: &str, commit: &Commit) -> Result<Fence> {
    let (id, first) = (&commit.session.id, reserve(sql, commit.events.len()));
    let head = sessions::put(sql, node, commit, first)?;
    if commit.fence.head > 0 || commit.wake_at.is_some() {
        wakeups::set(sql, id, commit.wake_at)?;
    }
    commit.blobs.iter().try_for_each(|blob| blobs::put(sql, id, blob))?;
    commit.secrets.iter().try_for_each(|secret| blobs::put_sealed(sql, id, secret))?;
    let events: Vec<_> = (first..).zip(&commit.events).map(|(seq, (at, event))| (seq, *at, event)).collect();
    insert(sql, Some(id), &events)?;
    search::project(sql, id, &events)?;
    for (seq, at, event) in events {
        interactions::project(sql, id, seq, at, event)?;
        drafts::project(sql, id, event)?;
        keys::project(sql, id, event)?;
        commands::project(sql, id, event)?;
    }
    policy::add(sql, &commit.rules, commit.session.updated_at)?;
    for birth in &commit.births {
        append(sql, node, birth)?;
        if let Some((_, EventData::SessionCreated(created))) = birth.events.first() {
            let copy = "INSERT INTO session_secrets (session_id, id, sealed) SELECT ?1, id, sealed FROM session_secrets WHERE session_id = ?2 AND id = ?3";
            sql.send(copy, args![birth.session.id, id, created.env])?;
        }
    }
    commit.read.iter().try_for_each(|key| letters::remove(sql, id, key))?;
    commit.letters.iter().try_for_each(|letter| letters::put(sql, letter))?;
    Ok(Fence { head, ..commit.fence })
}

/// Takes `count` positions and returns the first.
pub(crate) fn reserve(sql: &dyn Sql, count: usize) -> u64 {
    sql.head().replace(sql.head().get() + count as u64) + 1
}

/// An event with its position and its time.
pub(crate) type Placed<'a> = (u64, Timestamp, &'a EventData);

pub(crate) fn insert(sql: &dyn Sql, session: Option<&SessionId>, events: &[Placed<'_>]) -> Result<()> {
    let texts = events.iter().map(|(.., event)| event.to_json()).collect::<Result<Vec<_>, _>>()?;
    let rows = events.iter().zip(&texts).map(|((seq, at, event), text)| {
        [seq.to_value(), session.to_value(), at.to_value(), Value::Text(event.kind()), text.to_value()]
    });
    sql.insert_all("events (seq, session_id, at, type, data)", "(?, ?, ?, ?, ?)", &rows.collect::<Vec<_>>())
}

pub(crate) fn event_of(row: Row<'_>) -> Result<Event> {
    let text = |column| match row.0.get(column) {
        Some(Value::Text(text)) => (*text).into(),
        Some(Value::Bytes(bytes)) => String::from_utf8_lossy(bytes),
        _ => "".into(),
    };
    let (kind, raw) = (text(3), text(4));
    let data = EventData::from_json(&kind, &raw)
        .unwrap_or_else(|error| EventDamaged { error: format!("{kind}: {error}"), raw: raw.into_owned() }.into());
    Ok(Event { seq: row.get(0)?, session_id: row.get(1)?, at: row.get(2)?, data })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_start_reads_no_idle_session() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&folder.path().join("drover.db")).await.unwrap();
        let explain = format!("EXPLAIN QUERY PLAN {OPEN_CALLS}");
        let plan: Vec<String> = store.read(move |sql| sql.all(&explain, &[], |row| row.get(3))).await.unwrap();
        let scans: Vec<_> = plan.iter().filter(|step| step.starts_with("SCAN")).collect();
        assert_eq!(scans, ["SCAN sessions USING INDEX sessions_busy"]);
    }
}
