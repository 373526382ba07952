//! Key-value rows: small things to remember that are in no session's log, such as a position in the feed.
//!
//! A *scope* is a named group of keys. The table is called `memos`.

use drover_protocol::{DeviceId, SessionId, Timestamp};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Result, Store, Topic,
    sql::{Sql, args},
};

/// A change to one key-value row: a new value, or its deletion.
#[derive(Clone, Debug, Default)]
pub struct KeyValue {
    scope: String,
    key: String,
    value: Option<String>,
    session: Option<SessionId>,
    device: Option<DeviceId>,
    expires_at: Option<Timestamp>,
}

impl KeyValue {
    pub fn new(scope: &str, key: &str, value: impl Serialize) -> Self {
        Self { value: serde_json::to_string(&value).ok(), ..Self::deletion(scope, key) }
    }

    /// The change that deletes a row.
    pub fn deletion(scope: &str, key: &str) -> Self {
        Self { scope: scope.to_owned(), key: key.to_owned(), ..Self::default() }
    }

    /// Has the row deleted with that session.
    pub fn of_session(self, session: &SessionId) -> Self {
        Self { session: Some(session.clone()), ..self }
    }

    /// Has the row deleted with that device, if one is given.
    pub fn of_device(self, device: Option<DeviceId>) -> Self {
        Self { device, ..self }
    }

    /// Lets the row be deleted at any time after this.
    pub fn until(self, expires_at: Timestamp) -> Self {
        Self { expires_at: Some(expires_at), ..self }
    }
}

impl Store {
    pub async fn key_value<T: DeserializeOwned + Send + 'static>(&self, scope: &str, key: &str) -> Result<Option<T>> {
        let scope = scope.to_owned();
        let key = key.to_owned();
        self.read(move |sql| get(sql, &scope, &key)).await
    }

    /// All the keys and values of a scope, in the order of their keys.
    pub async fn key_values<T: DeserializeOwned + Send + 'static>(&self, scope: &str) -> Result<Vec<(String, T)>> {
        let scope = scope.to_owned();
        let query = "SELECT key, value FROM memos WHERE scope = ?1 ORDER BY key";
        self.read(move |sql| sql.query_all(query, args![scope], |row| Ok((row.get(0)?, row.json(1)?)))).await
    }

    /// Applies the changes in one transaction.
    pub async fn put_key_values<const N: usize>(&self, key_values: [KeyValue; N]) -> Result<()> {
        self.write_and_hint(Topic::KeyValues, move |sql| {
            key_values.iter().try_for_each(|key_value| put(sql, key_value))
        })
        .await
    }

    /// Deletes all the rows of a scope.
    pub async fn clear_key_values(&self, scope: &str) -> Result<()> {
        let scope = scope.to_owned();
        self.write_and_hint(Topic::KeyValues, move |sql| {
            sql.execute_deferred("DELETE FROM memos WHERE scope = ?1", args![scope])
        })
        .await
    }

    /// Stores both rows, unless the first is there already. Gives the value that the first then has.
    pub async fn put_key_value_if_absent<T: DeserializeOwned + Send + 'static>(
        &self,
        first: KeyValue,
        also: Option<KeyValue>,
    ) -> Result<Option<T>> {
        self.write_and_hint(Topic::KeyValues, move |sql| {
            if get::<serde::de::IgnoredAny>(sql, &first.scope, &first.key)?.is_none() {
                [&first].into_iter().chain(&also).try_for_each(|key_value| put(sql, key_value))?;
            }
            get(sql, &first.scope, &first.key)
        })
        .await
    }

    /// Reads and changes a row in a single step. `change` is also told how many rows its scope has.
    pub async fn update_key_value<T: DeserializeOwned, R: Send + 'static>(
        &self,
        scope: &str,
        key: &str,
        change: impl FnOnce(Option<T>, u64) -> (Option<KeyValue>, R) + Send + 'static,
    ) -> Result<R> {
        let scope = scope.to_owned();
        let key = key.to_owned();
        self.write_and_hint(Topic::KeyValues, move |sql| {
            delete_expired(sql)?;
            let count = sql.query_one("SELECT count(*) FROM memos WHERE scope = ?1", args![scope], |row| row.get(0))?;
            let (changed, result) = change(get(sql, &scope, &key)?, count.unwrap_or(0));
            if let Some(key_value) = &changed {
                put(sql, key_value)?;
            }
            Ok(result)
        })
        .await
    }
}

pub(crate) fn get<T: DeserializeOwned>(sql: &dyn Sql, scope: &str, key: &str) -> Result<Option<T>> {
    sql.query_one("SELECT value FROM memos WHERE scope = ?1 AND key = ?2", args![scope, key], |row| row.json(0))
}

fn delete_expired(sql: &dyn Sql) -> Result<()> {
    sql.execute_deferred("DELETE FROM memos WHERE expires_at < ?1", args![Timestamp::now()])
}

/// Applies the change. A row for a session or a device that has gone is dropped.
pub(crate) fn put(sql: &dyn Sql, KeyValue { scope, key, value, session, device, expires_at }: &KeyValue) -> Result<()> {
    if value.is_none() {
        return sql.execute_deferred("DELETE FROM memos WHERE scope = ?1 AND key = ?2", args![scope, key]);
    }
    if expires_at.is_some() {
        delete_expired(sql)?;
    }
    let upsert =
        "INSERT INTO memos (scope, key, value, session_id, device_id, expires_at) SELECT ?1, ?2, ?3, ?4, ?5, ?6
                  WHERE (?4 IS NULL OR EXISTS (SELECT 1 FROM sessions WHERE id = ?4))
                    AND (?5 IS NULL OR EXISTS (SELECT 1 FROM devices WHERE id = ?5))
                  ON CONFLICT (scope, key) DO UPDATE SET value = excluded.value, session_id = excluded.session_id,
                      device_id = excluded.device_id, expires_at = excluded.expires_at";
    sql.execute_deferred(upsert, args![scope, key, value, session, device, expires_at])
}
