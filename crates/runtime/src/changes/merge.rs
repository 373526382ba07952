//! Asking for a merge, and waiting for its end. The session does the merging once its queue lets it.

use std::time::Duration;

use drover_protocol::{
    ActionOutcome, ChangeRequest, EventData, Merge, Session, SessionId, Timestamp, WorktreeChange, WorktreeClosed,
};
use drover_requests::{Error, Result, Seed};
use drover_session::{Refusal, State};
use drover_store::KeyValue;

use super::Changes;
use crate::sessions::held_up;

/// The scope of the key-value rows that say, for each request that waits for a merge, after which position that begins.
const REQUESTS_SCOPE: &str = "merge_requests";
/// How long a request that is sent again finds its merge.
const REQUEST_LIFETIME: Duration = Duration::from_hours(24);

/// How a merge has ended.
enum MergeEnd {
    Closed(WorktreeClosed),
    /// `was_refused` says that git or the forge has refused its last action.
    Stopped {
        reason: String,
        was_refused: bool,
    },
}

impl Changes {
    /// Puts a change in its merge queue.
    pub async fn merge(&self, id: &str, asked: Merge) -> Result<WorktreeChange> {
        let (id, state) = self.replay_open(id).await?;
        self.join_queue(&id, &state, asked).await?;
        self.get(&id).await
    }

    /// Merges a session's worktree, and returns once that has gone. A request that is sent again waits for the same
    /// merge.
    pub async fn merge_and_wait(&self, id: &str, asked: Merge, seed: Seed) -> Result<Session> {
        let force = asked.force;
        let store = &self.sessions.store;
        let session = self.sessions.get(id).await?;
        let id = session.id;
        if session.parent_id.is_some() {
            if session.worktree.is_some() {
                self.sessions.require_tree(&id, asked.tree.as_deref()).await?;
            }
            return Ok(self.sessions.merge_child(id.as_str(), force, Vec::new()).await?.0);
        }
        let key = format!("{id} {:032x}", seed.0);
        let after = match store.key_value(REQUESTS_SCOPE, &key).await? {
            Some(after) => after,
            None => {
                let after = self.sessions.head(&id).await?;
                let (_, state) = self.sessions.replay(id.as_str()).await?;
                if state.has_change_ended() {
                    return self.sessions.finish_merge(&id, &state).await;
                }
                self.join_queue(&id, &state, asked).await?;
                let row = KeyValue::new(REQUESTS_SCOPE, &key, after).of_session(&id);
                store.put_key_values([row.until(Timestamp::now() + REQUEST_LIFETIME)]).await?;
                after
            }
        };
        match self.wait_for_merge(&id, after).await? {
            MergeEnd::Closed(closed) if closed.merged => self.sessions.get(id.as_str()).await,
            MergeEnd::Closed(_) => {
                Err(Error::Conflict { code: "not_merged", detail: "the change was discarded in the meantime".into() })
            }
            MergeEnd::Stopped { reason, was_refused } => {
                Err(Error::Conflict { code: self.stop_code(&id, was_refused, force).await, detail: reason })
            }
        }
    }

    /// Looks at the worktree, and asks for the merge. A change that is in the queue already keeps its place.
    async fn join_queue(&self, id: &SessionId, state: &State, Merge { force, tree }: Merge) -> Result<()> {
        let is_queued = state.change_summary(id, Timestamp::default()).is_some_and(|change| change.merge.is_some());
        if !is_queued {
            self.sessions.closable_checkout(id, state).await?;
            self.inspect_before_request(id).await?;
        }
        // The queue itself changes the files, and without `force` a second request allows nothing more.
        if !is_queued || force {
            self.sessions.require_tree(id, tree.as_deref()).await?;
        }
        match self.request(id, ChangeRequest::Merge { force }).await {
            // It has landed meanwhile.
            Err(Error::Refused(Refusal::NoChange)) if is_queued => Ok(()),
            requested => requested,
        }
    }

    async fn wait_for_merge(&self, id: &SessionId, after: u64) -> Result<MergeEnd> {
        let mut is_requested = false;
        let mut was_refused = false;
        let end = |event| match event {
            EventData::WorktreeClosed(closed) => Some(Ok(MergeEnd::Closed(closed))),
            EventData::ChangeRequested(_) => {
                is_requested = true;
                None
            }
            // This is still about an earlier request.
            _ if !is_requested => None,
            EventData::MergeStopped(stopped) => Some(Ok(MergeEnd::Stopped { reason: stopped.reason, was_refused })),
            EventData::ActionFinished(finished) => {
                was_refused =
                    matches!(finished.outcome, ActionOutcome::Refused { .. } | ActionOutcome::Conflicted { .. });
                None
            }
            other => held_up(other).map(Err),
        };
        self.sessions.wait_for_event(id, after, end).await
    }

    /// The error code for a merge that has stopped. It tells a program whether `force` would help.
    async fn stop_code(&self, id: &SessionId, was_refused: bool, force: bool) -> &'static str {
        if !was_refused {
            return "not_merged";
        }
        if !force && self.sessions.preview_merge(id.as_str()).await.is_ok_and(|preview| !preview.surprises.is_empty()) {
            return "merge_surprise";
        }
        "git_failed"
    }
}
