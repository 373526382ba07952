//! Gateway keys and run tokens, found by the hashes of their tokens.
//!
//! A *run token* is a key that belongs to one session, and is deleted when that session's turn ends.
//!
//! A key's `budget` is the most that it may spend, in dollars or tokens. A session with an `error` is quarantined.

use drover_protocol::{EventData, Key, KeyId, Page, SessionId, Spend};

use crate::{
    Result, Store,
    sql::{Row, Sql, args},
    usage::{self, Scope},
};

const COLUMNS: &str = "id, name, models, budget, session_id, created_at, revoked_at";

/// Why a key was not added.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyClash {
    NameTaken,
    /// The run token's session has no turn under way.
    NoTurnRunning,
}

impl Store {
    pub async fn add_key(&self, key: Key, hash: Vec<u8>) -> Result<Result<(), KeyClash>> {
        self.write(move |sql| {
            let exists = |query, value: &str| sql.query_one(query, args![value], |_| Ok(())).map(|row| row.is_some());
            if exists("SELECT 1 FROM keys WHERE name = ?1 AND revoked_at IS NULL", &key.name)? {
                return Ok(Err(KeyClash::NameTaken));
            }
            // In the same transaction, or a turn that ended just now would leave its token alive.
            let in_turn = "SELECT 1 FROM events WHERE session_id = ?1 AND type = 'turn.started' AND seq =
                (SELECT max(seq) FROM events WHERE session_id = ?1 AND type IN ('turn.started', 'turn.finished'))";
            if let Some(session) = &key.session_id
                && !exists(in_turn, session.as_str())?
            {
                return Ok(Err(KeyClash::NoTurnRunning));
            }
            let models = serde_json::to_string(&key.models)?;
            let budget = serde_json::to_string(&key.budget)?;
            sql.execute_deferred(
                "INSERT INTO keys (id, hash, name, models, budget, session_id, created_at)
                 VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)",
                args![key.id, hash, key.name, models, budget, key.session_id, key.created_at],
            )?;
            Ok(Ok(()))
        })
        .await
    }

    /// Saves the key's models, budget and revocation.
    pub async fn update_key(&self, key: Key) -> Result<()> {
        let models = serde_json::to_string(&key.models)?;
        let budget = serde_json::to_string(&key.budget)?;
        let update = "UPDATE keys SET models = ?2, budget = ?3, revoked_at = ?4 WHERE id = ?1";
        self.write(move |sql| sql.execute_deferred(update, args![key.id, models, budget, key.revoked_at])).await
    }

    /// The key in force whose token has this hash, without its spend.
    pub async fn key_by_hash(&self, hash: Vec<u8>) -> Result<Option<Key>> {
        let query = format!(
            "SELECT {COLUMNS} FROM keys WHERE hash = ?1 AND revoked_at IS NULL
             AND NOT EXISTS (SELECT 1 FROM sessions WHERE sessions.id = keys.session_id AND error IS NOT NULL)"
        );
        self.read(move |sql| sql.query_one(&query, args![hash], key_from_row)).await
    }

    /// The latest key of this name; failing that, two at most of those whose id begins so.
    pub async fn find_keys_by_name_or_id(&self, name: &str) -> Result<Vec<Key>> {
        let name = name.to_owned();
        let order = "ORDER BY revoked_at IS NOT NULL, created_at DESC";
        self.read(move |sql| {
            let mut keys = sql.query_all(
                &format!("SELECT {COLUMNS} FROM keys WHERE name = ?1 {order} LIMIT 1"),
                args![name],
                key_from_row,
            )?;
            if keys.is_empty() {
                for id in sql.ids_with_prefix::<KeyId>("keys", &name)? {
                    keys.extend(sql.query_one(
                        &format!("SELECT {COLUMNS} FROM keys WHERE id = ?1"),
                        args![id],
                        key_from_row,
                    )?);
                }
            }
            with_spend(sql, keys)
        })
        .await
    }

    /// A page of keys, the oldest first.
    pub async fn keys(&self, after: Option<String>, limit: u32) -> Result<Page<Key>> {
        self.read(move |sql| {
            let query = format!("SELECT {COLUMNS} FROM keys ORDER BY created_at, id");
            let Page { items, next } = sql.page_by_offset(&query, &[], after.as_deref(), limit, key_from_row)?;
            Ok(Page { items: with_spend(sql, items)?, next })
        })
        .await
    }
}

/// Deletes a session's run tokens in the transaction that ends its turn.
pub(crate) fn update_projection(sql: &dyn Sql, session: &SessionId, event: &EventData) -> Result<()> {
    if let EventData::TurnFinished(_) = event {
        sql.execute_deferred("DELETE FROM keys WHERE session_id = ?1", args![session])?;
    }
    Ok(())
}

fn with_spend(sql: &dyn Sql, keys: Vec<Key>) -> Result<Vec<Key>> {
    let add = |key: Key| {
        let spend = usage::sum(sql, &Scope { key: Some(key.id.clone()), ..Scope::default() })?;
        Ok(Key { spend, ..key })
    };
    keys.into_iter().map(add).collect()
}

fn key_from_row(row: Row<'_>) -> Result<Key> {
    Ok(Key {
        id: row.get(0)?,
        name: row.get(1)?,
        models: serde_json::from_str(&row.get::<String>(2)?)?,
        budget: serde_json::from_str(&row.get::<String>(3)?)?,
        session_id: row.get(4)?,
        created_at: row.get(5)?,
        revoked_at: row.get(6)?,
        spend: Spend::default(),
    })
}
