//! Noticing that a store has been restored from a backup.
//!
//! After a crash the log is the whole truth, so its turns can go on. A backup shows turns as open whose later steps may
//! have run since. There are three signs of one:
//!
//! - `drover store backup` has marked it.
//! - It is in other PostgreSQL tables than those it was written to, as after `pg_dump` and `pg_restore`.
//! - It is behind where a server has seen it, as after a copy of its files has been put back.
//!
//! The table `letters` holds the outbox messages, each with its signal in `notice`. `commands` holds the running jobs.
//! [`Signal::Narrow`] tells a child that the widest mode it may have has been lowered.

use drover_protocol::{OutboxMessage, SessionId, Signal, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{KeyValue, Result, Store, Topic, key_values, outbox, sql::Sql};

const SCOPE: &str = "store";
/// The key of the row that says which PostgreSQL tables the store was written to, or that it is a backup. A SQLite file
/// that is in use has none.
const ORIGIN: &str = "origin";
const BACKUP: &str = "backup";
/// The key of the row that says when a restore was last dealt with.
const RESTORED_AT: &str = "restored_at";

/// How far a store has come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Position {
    pub store: String,
    /// When a restore was last dealt with. A restore takes `head` back and moves this on, so the second node to start
    /// does not take it for another restore.
    pub restored_at: Timestamp,
    pub head: u64,
}

/// What a server finds as it starts.
pub struct RestoreCheck {
    pub position: Position,
    pub was_restored: bool,
}

/// What tells a backup from the store that was in use.
struct RestoreEvidence {
    position: Position,
    recorded_origin: Option<String>,
    actual_origin: Option<String>,
}

impl RestoreEvidence {
    fn read(sql: &dyn Sql) -> Result<Self> {
        let identity = sql.query_one("SELECT id, head FROM store", &[], |row| Ok((row.get(0)?, row.get(1)?)))?;
        let (store, head) = identity.unwrap_or_default();
        let restored_at = key_values::get(sql, SCOPE, RESTORED_AT)?.unwrap_or_default();
        let tables = "SELECT system_identifier::text || ' ' || 'events'::regclass::oid::text FROM pg_control_system()";
        Ok(Self {
            position: Position { store, restored_at, head },
            recorded_origin: key_values::get(sql, SCOPE, ORIGIN)?,
            actual_origin: if sql.is_postgres() { sql.query_one(tables, &[], |row| row.get(0))? } else { None },
        })
    }

    fn shows_restore(&self, seen: Option<&Position>) -> bool {
        let own = &self.position;
        let has_moved = self.recorded_origin.is_some() && self.recorded_origin != self.actual_origin;
        let is_behind = seen
            .is_some_and(|seen| seen.store == own.store && (own.restored_at, own.head) < (seen.restored_at, seen.head));
        has_moved || is_behind
    }
}

impl Store {
    /// When the store was last found to be a restored backup.
    pub async fn restored_at(&self) -> Result<Option<Timestamp>> {
        self.key_value(SCOPE, RESTORED_AT).await
    }

    /// Checks whether the store is a restored backup. If so, each session that has work gets an outbox message that
    /// says so. Call it before any session is woken. `seen` is where this server last saw a store.
    pub async fn detect_restore(&self, seen: Option<Position>) -> Result<RestoreCheck> {
        let evidence = self.read(RestoreEvidence::read).await?;
        if !evidence.shows_restore(seen.as_ref()) && evidence.recorded_origin == evidence.actual_origin {
            return Ok(RestoreCheck { position: evidence.position, was_restored: false });
        }
        self.write_and_hint(Topic::Work, move |sql| {
            // Another node may have dealt with it meanwhile.
            let evidence = RestoreEvidence::read(sql)?;
            let was_restored = evidence.shows_restore(seen.as_ref());
            let mut position = evidence.position;
            if was_restored {
                position.restored_at = Timestamp::now();
                key_values::put(sql, &KeyValue::new(SCOPE, RESTORED_AT, position.restored_at))?;
                tell_sessions(sql)?;
            }
            let origin = evidence
                .actual_origin
                .map_or(KeyValue::deletion(SCOPE, ORIGIN), |own| KeyValue::new(SCOPE, ORIGIN, own));
            key_values::put(sql, &origin)?;
            Ok(RestoreCheck { position, was_restored })
        })
        .await
    }
}

pub(crate) fn mark_as_backup(sql: &dyn Sql) -> Result<()> {
    key_values::put(sql, &KeyValue::new(SCOPE, ORIGIN, BACKUP))
}

/// Tells each session that has work of the restore. Messages that were on their way are dropped, since they would start
/// work; one that narrows a mode must still arrive.
fn tell_sessions(sql: &dyn Sql) -> Result<()> {
    let with_work = "SELECT id FROM sessions WHERE status <> 'idle' UNION SELECT session_id FROM wakeups
                     UNION SELECT session_id FROM letters UNION SELECT session_id FROM commands
                     UNION SELECT session_id FROM changes WHERE is_queued = 1 OR has_pull_request = 1";
    let sessions: Vec<SessionId> = sql.query_all(with_work, &[], |row| row.get(0))?;
    let on_their_way: Vec<(SessionId, String, String)> =
        sql.query_all("SELECT session_id, key, notice FROM letters", &[], |row| {
            Ok((row.get(0)?, row.get(1)?, row.get(2)?))
        })?;
    for (session, key, signal) in on_their_way {
        if !matches!(serde_json::from_str(&signal), Ok(Signal::Narrow { .. })) {
            outbox::remove(sql, &session, &key)?;
        }
    }
    for to in sessions {
        outbox::put(
            sql,
            &OutboxMessage { to, key: "restored".into(), signal: Signal::BackupRestored, fallback_for: None },
        )?;
    }
    Ok(())
}
