//! Copying a whole store to an empty one, of either backend, and checking one.
//!
//! Some tables have old names: `letters` is the outbox, `deliveries` the keys of messages that were put there from
//! outside a commit, `memos` the key-value rows, `commands` the running jobs, and `links` the messages of the gateway's
//! stored conversations (`continuations`).
//!
//! `for_each_row` goes on for as long as its closure gives true. `ONLY_NODE` owns every session of a store that has
//! only one node.

use std::sync::mpsc;

use drover_protocol::EventData;
use sha2::{Digest, Sha256};

use crate::{
    Error, Result, Store, events, restore, search,
    sql::{Row, Sql, Value, args},
};

/// The tables to copy, each after those that it refers to. The search index is made anew instead.
const TABLES: [&str; 26] = [
    "store",
    "policy",
    "continuations_size",
    "events",
    "sessions",
    "devices",
    "interactions",
    "wakeups",
    "drafts",
    "blobs",
    "session_secrets",
    "receipts",
    "secrets",
    "keys",
    "usage",
    "links",
    "continuations",
    "lineage",
    "letters",
    "deliveries",
    "commands",
    "pairing_codes",
    "password",
    "memos",
    "notifications",
    "changes",
];
/// How many of the first tables have one row even in an empty store.
const PREFILLED_TABLES: usize = 3;
const ROWS_IN_FLIGHT: usize = 64;
const MAX_FAULTS: usize = 100;

/// A [`Value`] that can be sent to another thread.
enum OwnedValue {
    Null,
    Integer(i64),
    Text(String),
    Bytes(Vec<u8>),
}

/// How many rows a table has, and a sum of their hashes, which no order changes.
#[derive(Clone, Copy, Default, PartialEq)]
struct Checksum {
    rows: u64,
    sum: u128,
}

impl Checksum {
    fn add(&mut self, row: Row<'_>) {
        let hash = row.0.iter().fold(Sha256::new(), |hash, value| match *value {
            Value::Null => hash.chain_update([0]),
            Value::Integer(number) => hash.chain_update([1]).chain_update(number.to_be_bytes()),
            Value::Text(text) => hash.chain_update([2]).chain_update(text.len().to_be_bytes()).chain_update(text),
            Value::Bytes(bytes) => hash.chain_update([3]).chain_update(bytes.len().to_be_bytes()).chain_update(bytes),
        });
        let bits = hash.finalize().iter().fold(0, |bits, byte| bits << 8 | u128::from(*byte));
        self.rows += 1;
        self.sum = self.sum.wrapping_add(bits);
    }
}

/// What the source's reader sends to the target's writer: each table's rows, and then its checksum.
enum CopyMessage {
    Row(Vec<OwnedValue>),
    End(Checksum),
}

impl Store {
    /// Copies one snapshot in one transaction, which commits only if every table reads back the same. Gives the number
    /// of rows in each table. The sessions of a SQLite store become those of the target's node.
    pub async fn copy_to(&self, target: Store) -> Result<Vec<(&'static str, u64)>> {
        self.copy(target, |_| Ok(())).await
    }

    /// The same, and the copy is marked, so that a server which is started on it resumes nothing.
    pub async fn back_up_to(&self, target: Store) -> Result<Vec<(&'static str, u64)>> {
        self.copy(target, restore::mark_as_backup).await
    }

    /// `finish` runs on the target, in the same transaction.
    async fn copy(&self, target: Store, finish: fn(&dyn Sql) -> Result<()>) -> Result<Vec<(&'static str, u64)>> {
        let (sender, pieces) = mpsc::sync_channel(ROWS_IN_FLIGHT);
        let node = target.node.to_string();
        let read = self.read(move |sql| {
            lift_timeouts(sql)?;
            for table in TABLES {
                let mut checksum = Checksum::default();
                sql.for_each_row(
                    &format!("SELECT * FROM {table}{}", if table == "events" { " ORDER BY seq" } else { "" }),
                    &[],
                    &mut |row| {
                        checksum.add(row);
                        Ok(sender.send(CopyMessage::Row(row.0.iter().map(to_owned_value).collect())).is_ok())
                    },
                )?;
                drop(sender.send(CopyMessage::End(checksum)));
            }
            Ok(())
        });
        let write = target.write(move |sql| {
            lift_timeouts(sql)?;
            for table in &TABLES[PREFILLED_TABLES..] {
                if sql.query_one(&format!("SELECT 1 FROM {table} LIMIT 1"), &[], |_| Ok(()))?.is_some() {
                    return Err(Error::NotEmpty);
                }
            }
            let counts =
                TABLES.iter().map(|table| Ok((*table, fill_table(sql, table, &pieces)?))).collect::<Result<_>>()?;
            sql.execute_deferred("UPDATE sessions SET node = ?1 WHERE node = ?2", args![node, crate::ONLY_NODE])?;
            finish(sql)?;
            Ok(counts)
        });
        let (read, written) = tokio::join!(read, write);
        read.and(written)
    }

    /// Checks the whole store. Gives what is wrong with it, and how many events were read.
    pub async fn check(&self) -> Result<(Vec<String>, u64)> {
        self.read(|sql| {
            lift_timeouts(sql)?;
            let texts = |query| sql.query_all(query, &[], |row| row.get::<String>(0));
            let mut faults = Vec::new();
            if !sql.is_postgres() {
                faults = texts("SELECT * FROM pragma_integrity_check WHERE integrity_check <> 'ok'")?;
            }
            let mut last = 0;
            let mut count = 0;
            sql.for_each_row("SELECT seq, session_id, at, type, data FROM events ORDER BY seq", &[], &mut |row| {
                let event = events::event_from_row(row)?;
                if event.seq != last + 1 {
                    faults.push(format!("events are missing between {last} and {}", event.seq));
                }
                if let EventData::EventDamaged(damaged) = event.data {
                    faults.push(format!("event {} cannot be read: {}", event.seq, damaged.error));
                }
                last = event.seq;
                count += 1;
                Ok(faults.len() < MAX_FAULTS)
            })?;
            faults.extend(texts(
                "SELECT 'the feed should end at ' || head FROM store WHERE head <> (SELECT coalesce(max(seq), 0) FROM events)
                 UNION ALL SELECT 'the log of session ' || id || ' should end at ' || head FROM sessions
                           WHERE head <> (SELECT coalesce(max(seq), 0) FROM events WHERE session_id = id)
                 UNION ALL SELECT 'session ' || id || ' is set aside: ' || error FROM sessions WHERE error IS NOT NULL",
            )?);
            Ok((faults, count))
        })
        .await
    }
}

/// Lets this transaction take as long as it needs on PostgreSQL.
fn lift_timeouts(sql: &dyn Sql) -> Result<()> {
    if sql.is_postgres() {
        for limit in ["statement_timeout", "idle_in_transaction_session_timeout"] {
            sql.execute(&format!("SET LOCAL {limit} = 0"), &[])?;
        }
    }
    Ok(())
}

fn fill_table(sql: &dyn Sql, table: &str, pieces: &mpsc::Receiver<CopyMessage>) -> Result<u64> {
    sql.execute_deferred(&format!("DELETE FROM {table}"), &[])?;
    let expected = loop {
        let row = match pieces.recv().map_err(|_| Error::Closed)? {
            CopyMessage::Row(row) => row,
            CopyMessage::End(checksum) => break checksum,
        };
        let (values, places): (Vec<_>, Vec<_>) =
            row.iter().zip(1..).map(|(value, place)| (borrow_value(value), format!("?{place}"))).unzip();
        sql.execute_deferred(&format!("INSERT INTO {table} VALUES ({})", places.join(", ")), &values)?;
        if table == "events"
            && let event = events::event_from_row(Row(&values))?
            && let Some(session) = &event.session_id
        {
            search::update_projection(sql, session, &[(event.seq, event.at, &event.data)])?;
        }
    };
    let mut found = Checksum::default();
    sql.for_each_row(&format!("SELECT * FROM {table}"), &[], &mut |row| {
        found.add(row);
        Ok(true)
    })?;
    if found == expected {
        Ok(found.rows)
    } else {
        Err(Error::Failed(format!("the copy of the table {table} differs from the original, so nothing was kept")))
    }
}

fn to_owned_value(value: &Value<'_>) -> OwnedValue {
    match *value {
        Value::Null => OwnedValue::Null,
        Value::Integer(number) => OwnedValue::Integer(number),
        Value::Text(text) => OwnedValue::Text(text.into()),
        Value::Bytes(bytes) => OwnedValue::Bytes(bytes.into()),
    }
}

fn borrow_value(value: &OwnedValue) -> Value<'_> {
    match value {
        OwnedValue::Null => Value::Null,
        OwnedValue::Integer(number) => Value::Integer(*number),
        OwnedValue::Text(text) => Value::Text(text),
        OwnedValue::Bytes(bytes) => Value::Bytes(bytes),
    }
}
