//! Deleting sessions, blobs and old events. It goes in small writes, so that no other write waits long.
//!
//! The feed may have no gaps, so an event is never deleted. It is overwritten with an empty `event.removed`, called a
//! *mark*.
//!
//! `continuations` are the conversations that the gateway has stored for a session's model calls. `self.node()` is
//! `None` on SQLite.
//!
//! A *merge* rewrites SQLite's search index (FTS5), and only then do the words that were noted as deleted leave the
//! file.

use drover_protocol::{BlobId, EventData, EventRemoved, SessionId, Timestamp};

use crate::{
    KeyValue, Result, Store, Topic, continuations, events,
    hints::Topics,
    key_values, outbox,
    search_merge::{self, PENDING_MERGES_SCOPE},
    sql::{Sql, args},
};

/// The scope of the key-value rows that name the deleted sessions whose events are still to be emptied.
const PENDING_DELETIONS_SCOPE: &str = "deleting";
/// About how many bytes of a text there are for each distinct word in it.
const BYTES_PER_WORD: u64 = 16;
/// The most that one write removes.
const BATCH_ROWS: usize = 256;
const BATCH_BYTES_IN_PLACE: u64 = 16 << 10;
const BATCH_BYTES_BY_MERGE: u64 = 128 << 10;
const BATCH_BLOB_BYTES: u64 = 2 << 20;
const BATCH_PAGES: u32 = 256;
/// Fewer bytes of events than this get no merge of their own.
const MIN_MERGE_BYTES: u64 = 2 << 20;

/// How the words of deleted events leave SQLite's search index.
#[derive(Clone, Copy, PartialEq)]
enum Unindexing {
    /// Each word is cut out where it stands, which rewrites a page for each.
    InPlace,
    /// The words are noted as deleted, and the whole index is rewritten without them. The events have so many bytes.
    ByMerge { bytes: u64 },
}

impl Store {
    /// Purges all that the session holds, down to the bytes in the file. Its events become empty marks.
    pub async fn delete(&self, id: &SessionId, now: Timestamp) -> Result<()> {
        self.remove(id, now).await?;
        self.purge_events(id).await
    }

    /// The first half of a deletion, after which the session is gone. [`Self::purge_events`] is to follow.
    pub async fn remove(&self, id: &SessionId, now: Timestamp) -> Result<()> {
        // The blobs go first, in batches, or they would all be deleted in one write with the session's row.
        self.remove_blobs(id, None).await?;
        let id = id.clone();
        self.write_and_hint(Topics::from(Topic::Work) | Topic::Changes.into(), move |sql| {
            if sql.execute("DELETE FROM sessions WHERE id = ?1", args![id])? == 0 {
                return Ok(());
            }
            // This drops the session's outbox messages, and sends those who wait for it their fallback replies.
            outbox::release_waiters(sql, &id)?;
            continuations::purge(sql, id.as_str())?;
            key_values::put(sql, &KeyValue::new(PENDING_DELETIONS_SCOPE, id.as_str(), ()))?;
            events::insert(sql, Some(&id), &[(events::reserve_positions(sql, 1), now, &EventRemoved {}.into())])
        })
        .await
    }

    /// Empties the events of a session that has been removed.
    pub async fn purge_events(&self, id: &SessionId) -> Result<()> {
        self.empty_events(id, 0, i64::MAX.unsigned_abs(), Some(id.clone())).await?;
        let key_value = KeyValue::deletion(PENDING_DELETIONS_SCOPE, id.as_str());
        self.write(move |sql| key_values::put(sql, &key_value)).await?;
        self.shrink().await
    }

    /// Finishes the deletions that a crash has cut short.
    pub async fn finish_deletions(&self) -> Result<()> {
        for (id, ()) in self.key_values(PENDING_DELETIONS_SCOPE).await? {
            self.purge_events(&id.into()).await?;
        }
        for (id, ()) in self.key_values(PENDING_MERGES_SCOPE).await? {
            self.merge_search_index(&id.into()).await?;
            self.shrink().await?;
        }
        Ok(())
    }

    /// Takes the events between two positions out of a log. They stay in the feed, as empty marks of no session.
    pub async fn remove_events(&self, id: &SessionId, after: u64, before: u64) -> Result<()> {
        self.empty_events(id, after, before, None).await
    }

    /// Removes these blobs of a session, or else all. Says how many went.
    pub async fn remove_blobs(&self, session: &SessionId, only: Option<Vec<BlobId>>) -> Result<u64> {
        let id = session.clone();
        let query = "SELECT id, octet_length(bytes) FROM blobs WHERE session_id = ?1";
        let mut blobs: Vec<(BlobId, u64)> =
            self.read(move |sql| sql.query_all(query, args![id], |row| Ok((row.get(0)?, row.get(1)?)))).await?;
        blobs.retain(|(blob, _)| only.as_ref().is_none_or(|only| only.contains(blob)));
        let count = blobs.len() as u64;
        while !blobs.is_empty() {
            let batch: Vec<_> = blobs.drain(..batch_length(&blobs, BATCH_BLOB_BYTES)).collect();
            let session = session.clone();
            let delete = "DELETE FROM blobs WHERE session_id = ?1 AND id = ?2";
            self.write(move |sql| {
                batch.iter().try_for_each(|(blob, _)| sql.execute_deferred(delete, args![session, blob]))
            })
            .await?;
        }
        Ok(count)
    }

    /// Drops the blobs of the sessions that have been idle since then, and says how many.
    pub async fn drop_blobs(&self, idle_since: Timestamp) -> Result<u64> {
        let query = "SELECT id FROM sessions JOIN events ON seq = head
                     WHERE status = 'idle' AND at <= ?1 AND EXISTS (SELECT 1 FROM blobs WHERE blobs.session_id = sessions.id)";
        let mut count = 0;
        for session in
            self.read(move |sql| sql.query_all(query, args![idle_since], |row| row.get::<SessionId>(0))).await?
        {
            count += self.remove_blobs(&session, None).await?;
        }
        self.shrink().await.map(|()| count)
    }

    /// Overwrites a session's events between two positions with marks. `owner` is the session that the marks then
    /// belong to.
    async fn empty_events(&self, id: &SessionId, mut after: u64, before: u64, owner: Option<SessionId>) -> Result<()> {
        let unindexing = self.cheaper_unindexing(id, after, before).await?;
        let (batch_bytes, mut bytes_left) = match unindexing {
            Unindexing::InPlace => (BATCH_BYTES_IN_PLACE, 0),
            Unindexing::ByMerge { bytes } => (BATCH_BYTES_BY_MERGE, bytes),
        };
        let is_by_merge = unindexing != Unindexing::InPlace;
        let mut unmerged_bytes = 0;
        loop {
            let session = id.clone();
            let owner = owner.clone();
            let empty_batch = move |sql: &dyn Sql| {
                let query = format!(
                    "SELECT seq, octet_length(data) FROM events WHERE session_id = ?1 AND seq > ?2 AND seq < ?3
                     ORDER BY seq LIMIT {BATCH_ROWS}"
                );
                let events: Vec<(u64, u64)> =
                    sql.query_all(&query, args![session, after, before], |row| Ok((row.get(0)?, row.get(1)?)))?;
                let events = &events[..batch_length(&events, batch_bytes)];
                let Some(&(last, _)) = events.last() else {
                    return Ok(None);
                };
                let bytes: u64 = events.iter().map(|(_, size)| size).sum();
                let batch = "session_id = ?1 AND seq > ?2 AND seq <= ?3";
                let unindex = format!("DELETE FROM search WHERE rowid IN (SELECT seq FROM events WHERE {batch})");
                if is_by_merge {
                    search_merge::mark_deleted(sql, &session, &unindex, args![session, after, last])?;
                } else {
                    sql.execute_deferred(&unindex, args![session, after, last])?;
                }
                let empty = format!("UPDATE events SET session_id = ?4, type = ?5, data = '{{}}' WHERE {batch}");
                let mark = EventData::from(EventRemoved {});
                sql.execute_deferred(&empty, args![session, after, last, owner, mark.kind()])
                    .map(|()| Some((last, bytes)))
            };
            let Some((last, bytes)) = self.write(empty_batch).await? else { break };
            after = last;
            unmerged_bytes += bytes;
            bytes_left = bytes_left.saturating_sub(bytes);
            // FTS5 ends a step of a merge by the pages that it has written, so a merge that drops all that it reads
            // would be one long write. Merging when half has been deleted leaves each step something to write.
            if is_by_merge && unmerged_bytes >= bytes_left.max(MIN_MERGE_BYTES) {
                self.merge_search_index(id).await?;
                unmerged_bytes = 0;
            } else if is_by_merge {
                self.run_due_merges().await?;
            }
        }
        if is_by_merge && unmerged_bytes > 0 {
            self.merge_search_index(id).await?;
        }
        Ok(())
    }

    /// The way that rewrites fewer pages, for a session's events between two positions.
    async fn cheaper_unindexing(&self, id: &SessionId, after: u64, before: u64) -> Result<Unindexing> {
        let id = id.clone();
        self.read(move |sql| {
            if sql.is_postgres() {
                return Ok(Unindexing::InPlace);
            }
            let query = "SELECT coalesce(sum(octet_length(data)), 0) FROM events
                         WHERE session_id = ?1 AND seq > ?2 AND seq < ?3";
            let bytes: u64 = sql.query_one(query, args![id, after, before], |row| row.get(0))?.unwrap_or(0);
            let pages: u64 = sql.query_one("PRAGMA page_count", &[], |row| row.get(0))?.unwrap_or(0);
            Ok(if bytes / BYTES_PER_WORD > pages { Unindexing::ByMerge { bytes } } else { Unindexing::InPlace })
        })
        .await
    }

    /// Gives the free pages of SQLite's file back to the disk, and leaves no copy of them in its journal.
    async fn shrink(&self) -> Result<()> {
        let free_batch = |sql: &dyn Sql| {
            let free_pages = || sql.query_one("PRAGMA freelist_count", &[], |row| row.get::<u64>(0));
            let before = free_pages()?;
            sql.for_each_row(&format!("PRAGMA incremental_vacuum({BATCH_PAGES})"), &[], &mut |_| Ok(true))?;
            Ok(free_pages()? < before)
        };
        while self.node().is_none() && self.write(free_batch).await? {}
        self.erase_deleted_data().await
    }
}

/// How many of these rows, each with its size, go into one write. It is at least one, if there are any.
fn batch_length<T>(rows: &[(T, u64)], max_bytes: u64) -> usize {
    let mut bytes = 0;
    let fitting = rows.iter().take(BATCH_ROWS).take_while(|(_, size)| {
        bytes += size;
        bytes <= max_bytes
    });
    fitting.count().max(1).min(rows.len())
}
