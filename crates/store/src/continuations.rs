//! The conversations that the gateway's clients may continue.
//!
//! Each message is a row of `links`, named by a hash of itself and all before it. So conversations share their common
//! start, and a conversation is known by its *tip*, the hash of its last message.

use std::time::Duration;

use bytes::Bytes;
use drover_protocol::Timestamp;
use sha2::{Digest, Sha256};

use crate::{
    Result, Store,
    sql::{Sql, args},
};

/// What a row and its index entries take besides a body.
const ROW_BYTES: i64 = 256;

type Hash = Vec<u8>;

/// A stored conversation.
#[derive(Clone, Debug, PartialEq)]
pub struct Continuation {
    /// The parts of the request that are no messages, such as the tools.
    pub setup: Bytes,
    pub messages: Vec<Bytes>,
}

/// The bounds on stored conversations. Past either, the oldest are dropped.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub age: Duration,
    pub bytes: u64,
}

impl Retention {
    fn oldest(self, now: Timestamp) -> i64 {
        now.as_millis().saturating_sub(i64::try_from(self.age.as_millis()).unwrap_or(i64::MAX))
    }
}

impl Store {
    /// The conversation with this id, if `owner` has stored it and it is still kept.
    pub async fn continuation(
        &self,
        owner: &str,
        id: &str,
        keep: Retention,
        now: Timestamp,
    ) -> Result<Option<Continuation>> {
        let owner = owner.to_owned();
        let id = id.to_owned();
        self.read(move |sql| {
            let query = "SELECT body, tip FROM continuations JOIN links ON hash = setup
                         WHERE id = ?1 AND owner = ?2 AND created_at >= ?3";
            let found =
                sql.query_one(query, args![id, owner, keep.oldest(now)], |row| Ok((row.get(0)?, row.get(1)?)))?;
            let Some((setup, tip)): Option<(Vec<u8>, Hash)> = found else { return Ok(None) };
            let chain = "WITH RECURSIVE chain (depth, hash) AS (
                             SELECT 0, hash FROM links WHERE hash = ?1 UNION ALL
                             SELECT depth + 1, parent FROM chain JOIN links USING (hash) WHERE parent IS NOT NULL)
                         SELECT body FROM chain JOIN links USING (hash) ORDER BY depth DESC";
            let messages = sql.query_all(chain, args![tip], |row| row.get::<Vec<u8>>(0).map(Bytes::from))?;
            Ok(Some(Continuation { setup: setup.into(), messages }))
        })
        .await
    }

    /// Stores what is new in a conversation, and then drops what is past the bounds. One that is too large by itself is
    /// not stored.
    pub async fn put_continuation(
        &self,
        owner: &str,
        id: String,
        Continuation { setup, messages }: Continuation,
        keep: Retention,
        now: Timestamp,
    ) -> Result<()> {
        // Hashing is done here, and not on the one thread that every writer waits for.
        let link =
            |before: &[u8], body: &[u8]| Sha256::new().chain_update(before).chain_update(body).finalize().to_vec();
        let setup_hash = link(&link(b"setup", owner.as_bytes()), &setup);
        let mut tip = link(b"start", owner.as_bytes());
        let hashes: Vec<_> = messages
            .iter()
            .map(|message| {
                tip = link(&tip, message);
                tip.clone()
            })
            .collect();
        let owner = owner.to_owned();
        self.write(move |sql| {
            let size =
                messages.iter().chain([&setup]).map(|body| body.len() as i64 + ROW_BYTES).sum::<i64>() + ROW_BYTES;
            if size.cast_unsigned() <= keep.bytes {
                add_link(sql, &setup_hash, None, &setup)?;
                for (place, message) in messages.iter().enumerate().rev() {
                    if !add_link(sql, &hashes[place], hashes[..place].last(), message)? {
                        break;
                    }
                }
                let insert =
                    "INSERT INTO continuations (id, owner, setup, tip, created_at) VALUES (?1, ?2, ?3, ?4, ?5)";
                sql.execute_deferred(insert, args![id, owner, setup_hash, tip, now])?;
                add_to_total_size(sql, ROW_BYTES)?;
            }
            trim(sql, keep, now)
        })
        .await
    }

    /// Drops what is past the bounds.
    pub async fn trim_continuations(&self, keep: Retention, now: Timestamp) -> Result<()> {
        self.write(move |sql| trim(sql, keep, now)).await
    }
}

/// Stores one message of a chain, and says whether it is new. If it is not, neither is any before it.
fn add_link(sql: &dyn Sql, hash: &Hash, parent: Option<&Hash>, body: &[u8]) -> Result<bool> {
    let insert = "INSERT INTO links (hash, parent, body) VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING";
    let is_new = sql.execute(insert, args![hash, parent, body])? > 0;
    if is_new {
        add_to_total_size(sql, body.len() as i64 + ROW_BYTES)?;
    }
    Ok(is_new)
}

/// Adds to the recorded size of all stored conversations.
fn add_to_total_size(sql: &dyn Sql, bytes: i64) -> Result<()> {
    sql.execute_deferred("UPDATE continuations_size SET bytes = bytes + ?1", args![bytes])
}

fn trim(sql: &dyn Sql, keep: Retention, now: Timestamp) -> Result<()> {
    let query = "SELECT id FROM (SELECT id, created_at FROM continuations ORDER BY created_at LIMIT 1) AS oldest
                 WHERE created_at < ?1 OR (SELECT bytes FROM continuations_size) > ?2";
    while let Some(id) = sql.query_one(query, args![keep.oldest(now), keep.bytes], |row| row.get::<String>(0))? {
        remove(sql, &id)?;
    }
    Ok(())
}

pub(crate) fn purge(sql: &dyn Sql, owner: &str) -> Result<()> {
    let ids =
        sql.query_all("SELECT id FROM continuations WHERE owner = ?1", args![owner], |row| row.get::<String>(0))?;
    ids.iter().try_for_each(|id| remove(sql, id))
}

/// Deletes a conversation, with the links that no other leads to.
fn remove(sql: &dyn Sql, id: &str) -> Result<()> {
    let delete = "DELETE FROM continuations WHERE id = ?1 RETURNING setup, tip";
    let ends = sql.query_one(delete, args![id], |row| Ok([row.get::<Hash>(0)?, row.get(1)?]))?;
    let prune = "DELETE FROM links WHERE hash = ?1 AND NOT EXISTS (SELECT 1 FROM links WHERE parent = ?1)
                 AND NOT EXISTS (SELECT 1 FROM continuations WHERE tip = ?1 OR setup = ?1) RETURNING parent, length(body)";
    let mut freed = ROW_BYTES;
    for end in ends.into_iter().flatten() {
        let mut next = Some(end);
        while let Some(hash) = next.take() {
            if let Some((parent, bytes)) =
                sql.query_one(prune, args![hash], |row| Ok((row.get(0)?, row.get::<i64>(1)?)))?
            {
                next = parent;
                freed = freed + bytes + ROW_BYTES;
            }
        }
    }
    add_to_total_size(sql, -freed)
}
