//! The list of sessions.
//!
//! A row's `summary` is the `Session` as JSON, and its `turn_after` is the position after which its latest turn begins.
//!
//! A schedule has a row here too, with `SCHEDULE` as its agent. The table `lineage` pairs each session with each of its
//! ancestors. A fence's `outages` is how often the connection to the database had been lost when the fence was read; a
//! commit is refused if it has been lost again since.

use drover_protocol::{
    EventData, LOCAL, Page, Request, SCHEDULE, Session, SessionId, SessionQuery, SessionState, Status,
};

use crate::{
    Commit, Error, Fence, Result, Store, Topic, changes, nodes, outbox, search,
    sql::{Row, Sql, args, parse_cursor},
};

/// What a query selects after its first column, which is the head or a page's cursor.
const COLUMNS: &str = "summary, turn_after, error, epoch, node, pinned";

/// How many sessions there are in each condition.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counts {
    pub running: u64,
    pub waiting: u64,
    /// The schedules that may yet run.
    pub schedules: u64,
    /// The sessions that are quarantined, since their logs cannot be replayed.
    pub quarantined: Vec<SessionId>,
}

impl Store {
    /// Two at most of the sessions, or else of the schedules, whose id begins with `prefix`.
    pub async fn session_ids_with_prefix(&self, prefix: &str, schedules: bool) -> Result<Vec<SessionId>> {
        // `~` sorts after every character of an id, so the query's range holds just the ids with this prefix.
        let prefix = prefix.to_owned();
        let test = if schedules { "=" } else { "<>" };
        let query = format!("SELECT id FROM sessions WHERE id >= ?1 AND id < ?2 AND agent {test} ?3 LIMIT 2");
        self.read_without_snapshot(move |sql| {
            sql.query_all(&query, args![prefix, format!("{prefix}~"), SCHEDULE], |row| row.get(0))
        })
        .await
    }

    /// All the sessions below this one, each before its own parent.
    pub async fn descendants(&self, id: &SessionId) -> Result<Vec<SessionId>> {
        let id = id.clone();
        let query = "SELECT id FROM lineage JOIN sessions ON id = session_id WHERE ancestor = ?1
    ORDER BY (SELECT count(*) FROM lineage below WHERE below.ancestor = id)";
        self.read(move |sql| sql.query_all(query, args![id], |row| row.get(0))).await
    }

    pub async fn session(&self, id: &SessionId) -> Result<Option<(Session, Fence)>> {
        let id = id.clone();
        let query = format!("SELECT head, {COLUMNS} FROM sessions WHERE id = ?1");
        let outages = self.hints.outages();
        self.read_without_snapshot(move |sql| {
            let mut found = sql.query_one(&query, args![id], |row| {
                Ok((session_from_row(sql, row)?, Fence { head: row.get(0)?, epoch: row.get(4)?, outages }))
            })?;
            fill_in_overviews(sql, found.as_mut().map(|(session, _)| session))?;
            // This sets the session's `notice` if it is pinned to a node that is away.
            nodes::note_absent_nodes(sql, found.as_mut().map(|(session, _)| session)).map(|()| found)
        })
        .await
    }

    /// A page of sessions, the most recently used first. Schedules are listed only if the filter asks for their
    /// agent.
    pub async fn sessions(&self, filter: SessionQuery, limit: u32) -> Result<Page<Session>> {
        let before = parse_cursor(filter.after.as_deref())?.unwrap_or(i64::MAX);

        let parent = match filter.parent_id.as_deref() {
            None => "?5 IS NULL",
            Some("none") => "?5 IS NOT NULL AND parent_id IS NULL",
            Some(_) => "parent_id = ?5",
        };
        let ancestor = match filter.ancestor_id {
            None => "?7 IS NULL",
            Some(_) => "id IN (SELECT session_id FROM lineage WHERE ancestor = ?7)",
        };
        self.read(move |sql| {
            let words = filter.q.as_deref().and_then(|query| search::to_backend_query(sql, query));
            let matching = search::matching_sessions(sql, "?4");
            let query = format!(
                "SELECT used, {COLUMNS} FROM sessions
                 WHERE used < ?1 AND (?2 IS NULL OR cwd = ?2) AND (?3 IS NULL OR status = ?3)
                 AND (?4 IS NULL OR id IN ({matching})) AND {parent} AND {ancestor}
                 AND (agent = ?6 OR ?6 IS NULL AND agent <> '{SCHEDULE}') ORDER BY used DESC"
            );
            let status = filter.status.map(|status| status.to_string());
            // A row that cannot be read is left out, so that it does not hide the others.
            let read =
                |row: Row<'_>| Ok(session_from_row(sql, row).inspect_err(|error| tracing::error!("{error}")).ok());
            let Page { items, next } = sql.page(
                &query,
                args![before, filter.cwd, status, words, filter.parent_id, filter.agent, filter.ancestor_id],
                limit,
                read,
            )?;
            let mut items: Vec<_> = items.into_iter().flatten().collect();
            fill_in_overviews(sql, &mut items)?;
            nodes::note_absent_nodes(sql, &mut items)?;
            if let Some(words) = &words {
                for session in &mut items {
                    session.snippet = search::snippet(sql, &session.id, words)?;
                }
            }
            Ok(Page { items, next })
        })
        .await
    }

    /// The sessions that work in a folder or below it.
    pub async fn sessions_within(&self, folder: &str, limit: u32) -> Result<Vec<Session>> {
        let below = format!("{folder}/");
        let folder = folder.to_owned();
        let query = format!(
            "SELECT head, {COLUMNS} FROM sessions WHERE (cwd = ?1 OR substr(cwd, 1, length(?2)) = ?2)
             AND agent <> '{SCHEDULE}' LIMIT {limit}"
        );
        self.read(move |sql| sql.query_all(&query, args![folder, below], |row| session_from_row(sql, row))).await
    }

    pub async fn counts(&self) -> Result<Counts> {
        self.read(|sql| {
            let query = "SELECT count(*) FROM sessions WHERE status <> 'idle' AND status = ?1 AND agent <> ?2";
            let count = |status: Status| sql.query_one(query, args![status.to_string(), SCHEDULE], |row| row.get(0));
            let schedules = sql.query_one(
                "SELECT count(*) FROM sessions WHERE status <> 'idle' AND agent = ?1",
                args![SCHEDULE],
                |row| row.get(0),
            )?;
            Ok(Counts {
                schedules: schedules.unwrap_or(0),
                running: count(Status::Running)?.unwrap_or(0),
                waiting: count(Status::Waiting)?.unwrap_or(0),
                quarantined: sql.query_all(
                    "SELECT id FROM sessions WHERE error IS NOT NULL LIMIT 100",
                    &[],
                    |row| row.get(0),
                )?,
            })
        })
        .await
    }

    /// Records why the session cannot be replayed, and stops waking it. Its log is left as it is.
    pub async fn quarantine(&self, id: &SessionId, error: String) -> Result<()> {
        let id = id.clone();
        self.write_and_hint(Topic::Changes, move |sql| {
            sql.execute_deferred("UPDATE sessions SET error = ?2, status = 'idle' WHERE id = ?1", args![id, error])?;
            changes::set_aside(sql, &id)?;
            // This drops the messages for the session, and delivers the fallback replies to those that wait for it.
            outbox::release_waiters(sql, &id)?;
            sql.execute_deferred("DELETE FROM wakeups WHERE session_id = ?1", args![id])
        })
        .await
    }
}

/// An SQL condition: the row's session is the one that `parameter` names, or a descendant of it.
pub(crate) fn in_tree_condition(parameter: &str) -> String {
    format!("session_id IN (SELECT {parameter} UNION ALL SELECT session_id FROM lineage WHERE ancestor = {parameter})")
}

/// Writes the session's row, if its fence holds, for events that begin at `first`. Gives its new head.
pub(crate) fn put(
    sql: &dyn Sql,
    node: &str,
    Commit { session, fence, events, is_upkeep, .. }: &Commit,
    first: u64,
) -> Result<u64> {
    let head = if events.is_empty() { fence.head } else { first + events.len() as u64 - 1 };
    // A turn that only runs a worktree's command is not the one that a follower wants to see.
    let turn_after = events.iter().rposition(|(_, event)| match event {
        EventData::TurnStarted(started) => started.only_runs.is_none(),
        other => matches!(other, EventData::ScheduleSaved(_)),
    });
    let turn_after = turn_after.map(|place| first + place as u64 - 1);
    let pins = events.iter().any(|(_, event)| pins_to_node(event));
    let status = session.status.to_string();
    let summary = serde_json::to_string(session)?;
    // People look for a session where they started it.
    let cwd = session.worktree.as_ref().map_or(&session.cwd, |worktree| &worktree.origin);
    let changed = if fence.head == 0 {
        // An id is never used again: a deleted session leaves emptied events, which would begin the new one's log.
        let insert = "INSERT INTO sessions (id, node, epoch, head, turn_after, status, cwd, summary, parent_id, agent, pinned, used)
                      SELECT ?1, ?2, ?3, ?9, coalesce(?10, 0), ?4, ?5, ?6, ?7, ?8, ?11, ?9 WHERE NOT EXISTS (SELECT 1 FROM events WHERE session_id = ?1)";
        for ancestor in &session.ancestors {
            sql.execute_deferred(
                "INSERT INTO lineage (ancestor, session_id) VALUES (?1, ?2) ON CONFLICT DO NOTHING",
                args![ancestor.id, session.id],
            )?;
        }
        sql.execute(
            insert,
            args![
                session.id,
                node,
                fence.epoch,
                status,
                cwd,
                summary,
                session.parent_id,
                session.agent,
                head,
                turn_after,
                pins
            ],
        )?
    } else {
        let update = "UPDATE sessions SET status = ?4, summary = ?5, cwd = ?6, error = NULL, head = ?7, turn_after = coalesce(?8, turn_after),
                      pinned = pinned | ?9, agent = ?10, used = coalesce(?11, used) WHERE id = ?1 AND head = ?2 AND epoch = ?3";
        let used = (!is_upkeep && !events.is_empty()).then_some(head);
        sql.execute(
            update,
            args![
                session.id,
                fence.head,
                fence.epoch,
                status,
                summary,
                cwd,
                head,
                turn_after,
                pins,
                session.agent,
                used
            ],
        )?
    };
    if changed == 1 { Ok(head) } else { Err(Error::Conflict) }
}

/// Whether the event gives the session a folder on its node's own machine, which ties it to that node.
fn pins_to_node(event: &EventData) -> bool {
    let is_local = |folder: &drover_protocol::Folder| folder.environment == LOCAL;
    let has_local_folder = |own: &drover_protocol::SessionCreated| {
        // A schedule that only sends messages to a session needs no folder.
        own.schedule.as_ref().is_none_or(|schedule| schedule.session_id.is_none())
            && (own.environment == LOCAL || own.environments.iter().chain(&own.roots).any(is_local))
    };
    match event {
        EventData::SessionCreated(own) => has_local_folder(own),
        EventData::ScheduleSaved(saved) => saved.edited.as_deref().is_some_and(has_local_folder),
        EventData::SessionUpdated(own) => own.roots.iter().flatten().any(is_local),
        _ => false,
    }
}

/// Gives a state and a project to the sessions that an earlier release has stored, and marks those that are set aside.
fn fill_in_overviews<'a>(sql: &dyn Sql, sessions: impl IntoIterator<Item = &'a mut Session>) -> Result<()> {
    for session in sessions {
        if session.project.is_empty() {
            session.project = session.worktree.as_ref().map_or(&session.cwd, |worktree| &worktree.origin).clone();
            (session.state, session.detail) = derive_overview(sql, session)?;
        }
        if let Some(error) = &session.error {
            session.state = SessionState::SetAside;
            session.detail = error.clone();
        }
    }
    Ok(())
}

/// The state and detail of a session whose row has neither, from what the other tables say about it.
fn derive_overview(sql: &dyn Sql, session: &Session) -> Result<(SessionState, String)> {
    if session.status == Status::Idle {
        let change = changes::get_if_readable(sql, &session.id)?;
        let of_change = change.and_then(|change| SessionState::of_change(&change, session.outcome));
        return Ok(of_change.unwrap_or((SessionState::after_turn(session.outcome, session.rewound), String::new())));
    }
    let query = "SELECT request FROM interactions WHERE session_id = ?1 AND status = 'pending' ORDER BY seq LIMIT 1";
    if let Some(request) = sql.query_one(query, args![session.id], |row| row.get::<String>(0))? {
        let title = serde_json::from_str::<Request>(&request).map(|request| request.title);
        return Ok((SessionState::NeedsYou, title.unwrap_or_default()));
    }
    let state = if session.status == Status::Running { SessionState::Running } else { SessionState::Waiting };
    Ok((state, String::new()))
}

fn session_from_row(sql: &dyn Sql, row: Row<'_>) -> Result<Session> {
    let session: Session = serde_json::from_str(&row.get::<String>(1)?)?;
    let error: Option<String> = row.get(3)?;
    let status = if error.is_some() { Status::Idle } else { session.status };
    let (node, pinned) = if sql.is_postgres() { (row.get(5)?, row.get(6)?) } else { (None, false) };
    Ok(Session { turn_after: row.get(2)?, status, node, pinned, error, ..session })
}
