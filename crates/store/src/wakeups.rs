//! Wake-ups: the rows that say which sessions need an actor, and when.

use drover_protocol::{SessionId, Timestamp};

use crate::{
    Result, Store,
    nodes::OWNED,
    sql::{Sql, args},
};

/// The key of the wake-up that follows from a session's own state.
const OWN: &str = "own";

/// The sessions that need an actor now.
#[derive(Default)]
pub struct Due {
    pub sessions: Vec<SessionId>,
    /// The sessions that have messages waiting.
    pub addressed: Vec<SessionId>,
    /// When the next timer is due.
    pub next: Option<Timestamp>,
}

impl Store {
    /// This node's sessions that are due, and when the next after them is. A row stays until a commit of its session removes it.
    pub async fn wakeups(&self, now: Timestamp) -> Result<Due> {
        let node = self.node().map(str::to_owned);
        self.read(move |sql| {
            let due = sql.all(
                &format!("SELECT DISTINCT session_id FROM wakeups WHERE {OWNED} AND due_at <= ?2"),
                args![node, now],
                |row| row.get(0),
            )?;
            let next = sql.one("SELECT min(due_at) FROM wakeups WHERE due_at > ?1", args![now], |row| row.get(0))?;
            let addressed = sql.all(
                &format!("SELECT DISTINCT session_id FROM letters WHERE {OWNED} AND unless IS NULL"),
                args![node],
                |row| row.get(0),
            )?;
            Ok(Due { sessions: due, addressed, next: next.flatten() })
        })
        .await
    }
}

pub(crate) fn set(sql: &dyn Sql, session: &SessionId, due_at: Option<Timestamp>) -> Result<()> {
    let upsert = "INSERT INTO wakeups (session_id, key, due_at) VALUES (?1, ?2, ?3) ON CONFLICT (session_id, key)
                  DO UPDATE SET due_at = excluded.due_at WHERE wakeups.due_at <> excluded.due_at";
    match due_at {
        Some(due_at) => sql.send(upsert, args![session, OWN, due_at]),
        None => sql.send("DELETE FROM wakeups WHERE session_id = ?1 AND key = ?2", args![session, OWN]),
    }
}
