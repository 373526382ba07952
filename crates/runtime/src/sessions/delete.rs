//! Deleting a session, with all that is kept for it. It works on a full disk too, and gives the room back.
//!
//! The [`Reserve`] is disk space that is held back in advance, and released when the disk is full so that a deletion
//! can still be written.
//!
//! A `checkout` is a handle on a session's worktree. With `keeps_ignored_files`, its files that git ignores would be saved
//! when it is removed. `forwards` are the session's forwarded ports.
//!
//! The reserve `is_needed` when the disk is nearly full, and `Reserve::PART` is enough for one small write. The
//! function `end_session` ends a session's processes and drops its checkpoints.

use drover_effects::replay;
use drover_environments::{Checkout, end_session};
use drover_exec::Reserve;
use drover_protocol::{EventData, Session, SessionId, Timestamp};
use drover_requests::{Result, ids::find_session, run_uncancelled};
use drover_session::State;

use super::Sessions;

impl Sessions {
    /// Deletes a session and its descendants. If any holds work that is not merged, none is deleted.
    pub async fn delete(&self, id: &str) -> Result<()> {
        let id = find_session(&self.store, id).await?;
        self.free_disk_space(&id).await?;
        let below = self.store.descendants(&id).await?;
        if !below.is_empty() {
            for member in below.iter().chain([&id]) {
                if let Ok(session) = self.get(member.as_str()).await
                    && let Some((checkout, state)) = self.reachable_checkout(&session).await
                {
                    self.check_nothing_to_lose(&checkout, &state).await?;
                }
            }
            // A running parent might start more children, or go on when the old ones are deleted.
            drop(self.interrupt(id.as_str()).await);
        }
        for member in self.store.descendants(&id).await?.iter().chain([&id]) {
            self.delete_one(member.as_str()).await?;
        }
        self.reserve.refill();
        Ok(())
    }

    /// On a full disk, frees enough for a write. The session's commands go first, since they may be what fills it.
    pub(super) async fn free_disk_space(&self, id: &SessionId) -> Result<()> {
        if self.reserve.is_needed() {
            let local = self.environments.snapshot().local.clone();
            for member in self.store.descendants(id).await?.iter().chain([id]) {
                // The write is tried all the same.
                drop(local.kill_session(member.as_str()).await);
            }
            self.reserve.release(Reserve::PART);
        }
        Ok(())
    }

    /// Deletes one session. Its log goes first, so that nothing can start a command between the end of its processes
    /// and the purge of its data.
    async fn delete_one(&self, id: &str) -> Result<()> {
        let session = self.get(id).await?;
        let sessions = self.clone();
        // Where the log or the environment is lost, the worktree is left where it is.
        if let Some((checkout, state)) = self.reachable_checkout(&session).await {
            let keeps_ignored_files = false;
            self.remove_merged_worktree(&checkout, &state, keeps_ignored_files).await?;
        }
        // A change whose row cannot be read is no reason to keep its session.
        drop(self.wait_for_cleanup(&session.id).await);
        // Nor is a hook that cannot be run. On a full disk, its result could not be recorded.
        if !self.reserve.is_needed() {
            drop(self.leave_for_good(&session.id).await);
        }
        let environments = self.environments_to_clear(&session).await;
        run_uncancelled(async move {
            let snapshot = sessions.environments.snapshot();
            if sessions.reserve.is_needed() {
                // Its temp folder and its checkpoints may hold the room that the deletion needs.
                drop(end_session(&snapshot, &environments, &session.id).await);
                sessions.reserve.release(Reserve::ALL);
            }
            sessions.store.remove(&session.id, Timestamp::now()).await?;
            sessions.actors.evict(&session.id).await;
            sessions.forwards.close_all(&session.id);
            sessions.extensions.calls.end_session(session.id.as_str());
            let ended = end_session(&snapshot, &environments, &session.id).await;
            sessions.store.purge_events(&session.id).await?;
            ended
        })
        .await
    }

    /// A session's worktree and its state, if it has a worktree that this node can reach. Only then is its log
    /// replayed, since a long replay holds up other requests.
    async fn reachable_checkout(&self, session: &Session) -> Option<(Checkout, State)> {
        if session.worktree.is_none() || self.is_pinned_elsewhere(session) {
            return None;
        }
        let state = replay::state(&self.store, &session.id).await.ok()?;
        let checkout = self.checkout(&session.id, &state).await.ok()?;
        Some((checkout, state))
    }

    /// The environments that may hold a session's processes and files. Its first event names them all, and only an
    /// import changes that, by dropping all but the main one.
    async fn environments_to_clear(&self, session: &Session) -> Vec<String> {
        if !self.is_pinned_elsewhere(session)
            && let Ok(latest) =
                self.store.latest_events(&session.id, &["session.created", "session.imported"], None, 1).await
            && let Some(EventData::SessionCreated(created)) = latest.items.first().map(|event| &event.data)
        {
            return created.environment_ids();
        }
        vec![session.environment.clone()]
    }

    /// Whether a session is pinned to another node, so that its paths mean nothing on this machine.
    pub(crate) fn is_pinned_elsewhere(&self, session: &Session) -> bool {
        session.pinned && self.store.is_elsewhere(session)
    }
}
