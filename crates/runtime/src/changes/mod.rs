//! What people ask of changes, and the tasks that look across them. A *change* is a session's work in a worktree, from
//! its base to its merge or discarding.
//!
//! Each change is driven by its own session. A [`Checkout`](drover_environments::Checkout) is a handle on its worktree.

mod inspection;
mod merge;
mod overlaps;
mod queue;

use std::sync::Arc;

use drover_effects::replay;
use drover_protocol::{
    ChangeDetail, ChangeDiff, ChangeQuery, ChangeRequest, ChangeStatus, NewPullRequest, Page, Revert, SessionId,
    Status, WorktreeChange,
};
use drover_requests::{
    Error, Result,
    ids::find_session,
    limits::{self, page_length},
    run_uncancelled,
};
use drover_session::{ChangeCommand, Command, Refusal, State};

use self::inspection::Inspector;
pub use self::queue::next_to_land;
use crate::{cluster::Cluster, sessions::Sessions};

/// The requests about changes. Wherever a method takes a session's id, a unique prefix will do.
#[derive(Clone)]
pub struct Changes {
    sessions: Sessions,
    inspector: Arc<Inspector>,
}

impl Changes {
    /// Lists the worktrees that earlier releases have stored, and starts the background tasks.
    pub(crate) async fn start(sessions: Sessions, cluster: &Arc<Cluster>) -> Result<Self> {
        let changes = Self { inspector: Arc::new(Inspector::new(sessions.clone())), sessions };
        let actors = &changes.sessions.actors;
        let filled_in = changes.fill_in_summaries().await?;
        let inspector = changes.inspector.clone();
        actors.spawn(async move { inspector.inspect_all(&filled_in).await });

        actors.spawn(overlaps::watch(changes.sessions.clone(), overlaps::Reach::OwnMachine));
        let sessions = changes.sessions.clone();
        let cluster = cluster.clone();
        actors.spawn(async move {
            let lead = || async {
                tokio::join!(queue::run(&sessions), overlaps::watch(sessions.clone(), overlaps::Reach::OtherMachines));
            };
            cluster.lead(lead).await;
        });
        Ok(changes)
    }

    /// Replays the sessions whose changes have no summary yet, and gives those changes.
    async fn fill_in_summaries(&self) -> Result<Vec<WorktreeChange>> {
        let store = &self.sessions.store;
        let mut filled_in = Vec::new();
        for id in store.changes_without_summary().await? {
            let summarise = async {
                let session = self.sessions.get(id.as_str()).await?;
                Ok(replay::state(store, &id).await?.change_summary(&id, session.updated_at))
            };
            let change = match summarise.await {
                Err(Error::Quarantined(_) | Error::NotFound { .. } | Error::Store(drover_store::Error::Damaged(_))) => {
                    None
                }
                summarised => summarised?,
            };
            filled_in.extend(change.clone());
            store.fill_in_change(&id, change).await?;
        }
        Ok(filled_in)
    }

    /// A page of changes. Unless the query says otherwise, their worktrees are looked at first.
    pub async fn list(&self, query: ChangeQuery) -> Result<Page<WorktreeChange>> {
        let store = &self.sessions.store;
        let query = ChangeQuery { limit: Some(page_length(query.limit)), ..query };
        let mut page = store.changes(&query).await?;
        if query.refresh == Some(false) {
            return Ok(page);
        }
        if query.after.is_none() {
            // A look may move a change into the filter, as when its turn has just ended.
            let mut candidates = page.items.clone();
            candidates.extend(self.just_finished(&page.items).await?);
            self.inspector.inspect_briefly(&candidates).await;
            return Ok(store.changes(&query).await?);
        }
        // A change that differs moves to the head of the list, which the caller has passed. So it stays on this page.
        self.inspector.inspect_briefly(&page.items).await;
        let mut items = Vec::new();
        for change in page.items {
            let current = if change.has_worktree { store.change(&change.session_id).await? } else { Some(change) };
            items.extend(current);
        }
        page.items = items;
        Ok(page)
    }

    /// The changes that show as `working`, apart from those in `listed`. Their turns may have ended a moment ago.
    async fn just_finished(&self, listed: &[WorktreeChange]) -> Result<Vec<WorktreeChange>> {
        let status = Some(ChangeStatus::Working);
        let query = ChangeQuery { status, open: Some(true), ..ChangeQuery::default() };
        let mut working = self.sessions.store.changes(&query).await?.items;
        working.retain(|change| listed.iter().all(|known| known.session_id != change.session_id));
        Ok(working)
    }

    /// One change, with how its session has worked. Its worktree is looked at first.
    pub async fn detail(&self, id: &str) -> Result<ChangeDetail> {
        let id = find_session(&self.sessions.store, id).await?;
        self.inspector.inspect_briefly(&[self.get(&id).await?]).await;
        self.detail_as_last_seen(id.as_str()).await
    }

    /// The same, with no look at the worktree.
    pub async fn detail_as_last_seen(&self, id: &str) -> Result<ChangeDetail> {
        let id = find_session(&self.sessions.store, id).await?;
        let change = self.get(&id).await?;
        // This writes the cost of the latest model calls to the store.
        self.sessions.meter.flush().await?;
        Ok(ChangeDetail { change, activity: drover_effects::activity(&self.sessions.store, &id).await? })
    }

    /// How a change's worktree differs from its base. Known secrets are hidden.
    pub async fn diff(&self, id: &str) -> Result<ChangeDiff> {
        let (id, state) = self.sessions.replay(id).await?;
        let ChangeDiff { tree, diff } = self.sessions.checkout(&id, &state).await?.change_diff().await?;
        Ok(ChangeDiff { tree, diff: self.sessions.checkpoints(&id, &state).mask(diff).await? })
    }

    /// Has a change's pull request opened or updated.
    pub async fn pull_request(
        &self,
        id: &str,
        NewPullRequest { force, tree }: NewPullRequest,
    ) -> Result<WorktreeChange> {
        let (id, state) = self.replay_open(id).await?;
        self.inspect_before_request(&id).await?;
        self.sessions.require_tree(&id, tree.as_deref()).await?;
        // The request holds for all later turns, so one that cannot be met is not recorded.
        if !self.get(&id).await?.wants_pull_request {
            self.sessions.builder.require_forge(&self.sessions.checkout(&id, &state).await?).await?;
        }
        self.request(&id, ChangeRequest::PullRequest { force }).await?;
        self.get(&id).await
    }

    /// Has a change's check run again.
    pub async fn check(&self, id: &str) -> Result<WorktreeChange> {
        let (id, _) = self.replay_open(id).await?;
        self.inspect_before_request(&id).await?;
        self.request(&id, ChangeRequest::Check).await?;
        self.get(&id).await
    }

    /// Makes a file of a change, or one hunk, as it is on the base. The agent is told.
    pub async fn revert(&self, id: &str, revert: Revert) -> Result<WorktreeChange> {
        for (name, value) in [("path", &revert.path), ("tree", &revert.tree)] {
            if value.is_empty() {
                return Err(Error::invalid(
                    "bad_field",
                    format!("`{name}` is missing; take it from the change's diff"),
                ));
            }
        }
        for text in [&revert.path, &revert.tree].into_iter().chain(&revert.hunk) {
            limits::check_length("a field of the revert", text, limits::MAX_NOTE_BYTES)?;
        }
        let (id, state) = self.replay_open(id).await?;
        let change = self.get(&id).await?;
        if state.status() != Status::Idle || state.change().is_some_and(|change| change.action.is_some()) {
            return Err(Refusal::NotIdle.into());
        }
        if change.merge.is_some() {
            let detail = "the change is in the merge queue; interrupt its session first".to_owned();
            return Err(Error::Conflict { code: "not_idle", detail });
        }
        let checkout = self.sessions.checkout(&id, &state).await?;
        self.sessions.sharing_sessions(&checkout).await?;
        let changes = self.clone();
        run_uncancelled(async move {
            checkout.revert(&revert).await?;
            changes.request(&id, ChangeRequest::Revert { path: revert.path }).await?;
            changes.inspector.inspect(&id).await?;
            changes.get(&id).await
        })
        .await
    }

    /// Looks at the worktree, so that the session knows of any edit by hand when it decides on a request.
    async fn inspect_before_request(&self, id: &SessionId) -> Result<()> {
        match self.inspector.inspect(id).await {
            // Git cannot read it. The session looks again before it acts, and then says what is wrong.
            Err(Error::Conflict { .. }) => Ok(()),
            inspected => inspected,
        }
    }

    async fn request(&self, id: &SessionId, request: ChangeRequest) -> Result<()> {
        self.sessions.actors.submit(id, Command::Change(ChangeCommand::Request(request))).await.map(drop)
    }

    /// Replays a session, and fails unless it has an open change. A child has none: its work is its parent's to merge.
    async fn replay_open(&self, id: &str) -> Result<(SessionId, State)> {
        let (id, state) = self.sessions.replay(id).await?;
        let is_child = !state.settings.lineage.ancestors.is_empty();
        if state.settings.worktree.is_none() || is_child || state.has_change_ended() {
            return Err(Refusal::NoChange.into());
        }
        Ok((id, state))
    }

    async fn get(&self, id: &SessionId) -> Result<WorktreeChange> {
        self.sessions.store.change(id).await?.ok_or_else(|| Error::NotFound { what: "change", id: id.to_string() })
    }
}
