//! Removing what has outlived its retention setting. Work that is not merged is never removed, nor is a change with
//! an open pull request.
//!
//! The `reserve` is disk space that is held back for when the disk is full. With `keeps_ignored_files`, a worktree's files
//! that git ignores are saved when it is removed.

use std::time::Duration;

use drover_exec::{Reserve, Status};
use drover_protocol::{Collected, Session, SessionQuery, Timestamp};
use drover_requests::{Result, require_settings};

use super::Sessions;
use crate::old_runs;

/// When the first collection is made: soon enough that a server which leaves when idle gets to it.
const FIRST_DELAY: Duration = Duration::from_mins(10);
const INTERVAL: Duration = Duration::from_hours(24);
const PAGE: u32 = 500;

impl Sessions {
    /// Removes old checkpoints, sessions, worktrees and blobs. The result counts them, and its `kept` says what could
    /// not be removed.
    pub async fn collect_garbage(&self) -> Result<Collected> {
        let snapshot = self.environments.snapshot_after_save().await;
        // This fails if the section has never been valid, since the defaults may keep less than the user wants.
        require_settings(&snapshot.settings, &["retention"])?;
        let now = Timestamp::now();
        let mut done = Collected::default();
        let retention = &snapshot.settings.retention;
        self.reserve.release(Reserve::ALL);
        // Checkpoints go first, since removing them needs no room in the store.
        for (id, executor) in &snapshot.executors {
            // Tidying is no reason to wake a machine.
            let tidied = match executor.status() {
                Status::Ready => executor
                    .prune_checkpoints_and_scratch(
                        retention.checkpoints,
                        retention.checkpoint_mib.saturating_mul(1 << 20),
                    )
                    .await
                    .map_err(|error| error.to_string()),
                _ => Err("it is not connected".to_owned()),
            };
            match tidied {
                Ok(count) => done.checkpoints += count,
                Err(why) => done.kept.push(format!("any checkpoints in {id}: {why}")),
            }
        }
        // These are the deletions of sessions that a crash has cut short.
        self.store.finish_deletions().await?;
        let mut query = SessionQuery { status: Some(drover_protocol::Status::Idle), ..SessionQuery::default() };
        loop {
            let page = self.store.sessions(query.clone(), PAGE).await?;
            for session in page.items.into_iter().filter(|session| !self.is_pinned_elsewhere(session)) {
                let age = now.since(session.updated_at);
                let is_old_run = session.schedule_id.is_some() && age >= retention.scheduled;
                // A child goes with its parent.
                let is_old = session.parent_id.is_none()
                    && (is_old_run || retention.sessions.is_some_and(|max_age| age >= max_age));
                match self.collect_one(&session, is_old, age >= retention.worktrees, &mut done).await {
                    Ok(()) | Err(drover_requests::Error::NotFound { .. }) => {}
                    Err(error) => done.kept.push(format!("session {}: {error}", session.id)),
                }
            }
            query.after = page.next;
            if query.after.is_none() {
                break;
            }
        }
        // These are worktrees that a crash has left behind. `unused` says why any of them was kept.
        let (removed, unused) = self.remove_unused_worktrees(&snapshot).await;
        done.worktrees += removed;
        done.kept.extend(unused);
        let ago = |age: Duration| Timestamp::from_millis(now.as_millis() - age.as_millis() as i64);
        done.blobs = old_runs::remove_before(&self.store, ago(retention.scheduled)).await?;
        done.blobs += self.store.drop_blobs(ago(retention.blobs)).await?;
        self.reserve.refill();
        Ok(done)
    }

    /// Removes a session's worktree if that or the session is old, and the session itself if it `is_old`.
    async fn collect_one(
        &self,
        session: &Session,
        is_old: bool,
        has_old_worktree: bool,
        done: &mut Collected,
    ) -> Result<()> {
        let mut turns = session.turns;
        if session.worktree.is_some() && (is_old || has_old_worktree) {
            let (id, state) = self.replay(session.id.as_str()).await?;
            let checkout = self.checkout(&id, &state).await?;
            let keeps_ignored_files = true;
            let closed = self.remove_merged_worktree(&checkout, &state, keeps_ignored_files).await?;
            // Its `teardown` has been a turn too, but is no sign of use.
            if state.turns == session.turns && closed.status == drover_protocol::Status::Idle {
                turns = closed.turns;
            }
            done.worktrees += 1;
        }
        // A turn may have begun since the list was read.
        if is_old && self.get(session.id.as_str()).await?.turns == turns {
            self.delete(session.id.as_str()).await?;
            done.sessions += 1;
        }
        Ok(())
    }

    /// A background task that collects garbage once a day.
    pub(crate) async fn keep_collecting(self) {
        if let Err(error) = self.store.finish_deletions().await {
            tracing::warn!("cannot finish deleting a session: {error}");
        }
        tokio::time::sleep(FIRST_DELAY).await;
        loop {
            if let Err(error) = self.collect_garbage().await {
                tracing::warn!("cannot remove old data: {error}");
            }
            tokio::time::sleep(INTERVAL).await;
        }
    }
}
