//! Closing a worktree: what must hold first, and what goes with it. The session itself runs its `teardown`, and has the
//! worktree removed.
//!
//! A [`Checkout`] is a handle on a session's worktree. A worktree's *dependents* are those that were made from it, and
//! cannot outlive it. The sessions that *share* it work in its folder, as its forks do.

use std::{path::Path, time::Duration};

use drover_environments::Checkout;
use drover_protocol::{AttentionKind, EventData, Session, SessionId, SessionUpdated, Status, WorktreeClosed};
use drover_requests::{Error, Result};
use drover_session::{Command, Refusal, State};

use super::Sessions;

/// How many other sessions in one worktree are looked at.
pub(super) const MAX_SHARING: u32 = 1000;
/// The least time between two looks at whether those are idle.
const SHARING_PAUSE: Duration = Duration::from_millis(250);
/// How long a deletion waits for a pull request to be closed, and its branch to be deleted.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(10);

impl Sessions {
    pub async fn discard(&self, id: &str) -> Result<Session> {
        let (id, state) = self.replay(id).await?;
        // Such a change has no worktree any more, and only leaves the inbox.
        let ended = state.change().and_then(|change| change.ended.as_ref());
        let has_kept_work = ended.is_some_and(|ended| ended.closed.kept_on.is_some());
        if !has_kept_work {
            self.closable_checkout(&id, &state).await?;
        }
        self.close_worktree(&id, &state, WorktreeClosed::default()).await
    }

    /// Closes a worktree, unless it holds work that is not merged. With `keeps_ignored_files`, the files that git
    /// ignores are moved to a folder that is kept.
    pub(super) async fn remove_merged_worktree(
        &self,
        checkout: &Checkout,
        state: &State,
        keeps_ignored_files: bool,
    ) -> Result<Session> {
        self.check_nothing_to_lose(checkout, state).await?;
        self.check_others(checkout).await?;
        // A worktree's ignored files are kept if it counts as merged.
        let closed = WorktreeClosed { merged: keeps_ignored_files, ..WorktreeClosed::default() };
        self.close_worktree(&checkout.workspace.session, state, closed).await
    }

    /// Fails if the change has an open pull request or is being merged, or its worktree holds work that is not merged.
    pub(super) async fn check_nothing_to_lose(&self, checkout: &Checkout, state: &State) -> Result<()> {
        if !state.has_change_ended()
            && let Some(change) = self.store.change(&checkout.workspace.session).await?
        {
            let unmerged = |detail| Err(Error::Conflict { code: "unmerged_work", detail });
            if let Some(pull_request) = change.pull_request {
                return unmerged(format!("its pull request {} is open; merge or discard that first", pull_request.url));
            }
            if change.merge.is_some() {
                return unmerged(
                    "its work is in the merge queue, and not merged yet; wait for the merge to finish".into(),
                );
            }
        }
        checkout.check_merged().await
    }

    /// A session's worktree. It fails unless all sessions in it are idle, and its dependents hold no work.
    pub(crate) async fn closable_checkout(&self, id: &SessionId, state: &State) -> Result<Checkout> {
        let checkout = self.checkout(id, state).await?;
        if state.status() != Status::Idle && !state.has_change_ended() {
            return Err(Refusal::NotIdle.into());
        }
        self.check_others(&checkout).await?;
        Ok(checkout)
    }

    /// Fails if closing the worktree would disturb another session, or lose its work.
    async fn check_others(&self, checkout: &Checkout) -> Result<()> {
        self.sharing_sessions(checkout).await?;
        for id in checkout.dependents().await? {
            let check = async {
                let (id, state) = self.replay(id.as_str()).await?;
                let dependent = Box::pin(self.closable_checkout(&id, &state)).await?;
                self.check_nothing_to_lose(&dependent, &state).await
            };
            blame_dependent(&id, check.await)?;
        }
        Ok(())
    }

    /// The other sessions that work in this worktree. It fails unless they are idle.
    pub(crate) async fn sharing_sessions(&self, checkout: &Checkout) -> Result<Vec<Session>> {
        let folder = checkout.folder();
        let mut found = self.store.sessions_within(&folder.path, MAX_SHARING).await?;
        found.retain(|other| other.id != checkout.workspace.session && other.environment == folder.environment);
        match found.iter().find(|other| other.status != Status::Idle) {
            Some(busy) => Err(Error::Conflict {
                code: "not_idle",
                detail: format!("the session {} is working in the same worktree", busy.id),
            }),
            None => Ok(found),
        }
    }

    /// Ends a change, and waits until its worktree has gone. The session refuses if a turn has begun since `state`.
    pub(super) async fn close_worktree(
        &self,
        id: &SessionId,
        state: &State,
        closed: WorktreeClosed,
    ) -> Result<Session> {
        let after = self.head(id).await?;
        let session = self.actors.submit(id, Command::WorktreeClosed { closed, seen: state.turns }).await?.session;
        if session.worktree.is_none() {
            return Ok(session);
        }
        self.wait_for_event(id, after, |event| match event {
            EventData::WorktreeClosed(_) => Some(Ok(())),
            other => held_up(other).map(Err),
        })
        .await?;
        self.get(id.as_str()).await
    }

    /// Waits a while for a change that has just ended to clean up on its forge, which it does after its worktree has gone.
    pub(super) async fn wait_for_cleanup(&self, id: &SessionId) -> Result<()> {
        let change = self.store.change(id).await?;
        if change.is_none_or(|change| change.status.is_open() || change.pull_request.is_none()) {
            return Ok(());
        }
        let is_done = |event: &EventData| match event {
            EventData::ChangeSettled(settled) => {
                settled.attention.as_ref().is_none_or(|attention| attention.kind != AttentionKind::Unreachable)
            }
            _ => false,
        };
        let latest = self.store.latest_events(id, &["change.ended", "change.settled"], None, 1).await?.items.pop();
        if let Some(latest) = latest.filter(|event| !is_done(&event.data)) {
            let done = self.wait_for_event(id, latest.seq, |event| is_done(&event).then_some(Ok(())));
            drop(tokio::time::timeout(CLEANUP_TIMEOUT, done).await);
        }
        Ok(())
    }

    /// Removes a worktree's dependents, and moves the sessions that share it to the folder that it was made from, once
    /// they are idle.
    pub(crate) async fn before_worktree_removal(&self, id: &SessionId) -> Result<()> {
        let (id, state) = self.replay(id.as_str()).await?;
        let checkout = self.checkout(&id, &state).await?;
        // One of them may have begun a turn while the change was in its queue.
        let mut has_waited = false;
        let mut feed = self.store.watch_feed_head();
        let sharing = loop {
            match self.sharing_sessions(&checkout).await {
                Err(Error::Conflict { .. }) => has_waited = true,
                found => break found?,
            }
            tokio::time::sleep(SHARING_PAUSE).await;
            feed.changed().await.map_err(|_| Error::Stopping)?;
        };
        for id in checkout.dependents().await? {
            let remove = async {
                let (id, state) = self.replay(id.as_str()).await?;
                let keeps_ignored_files = true;
                self.remove_merged_worktree(&self.checkout(&id, &state).await?, &state, keeps_ignored_files).await
            };
            blame_dependent(&id, remove.await.map(drop))?;
        }
        for other in sharing.into_iter().filter(|other| other.worktree.is_none()) {
            let mut add_dirs = self.replay(other.id.as_str()).await?.1.settings.add_dirs;
            add_dirs.retain(|folder| !Path::new(folder).starts_with(checkout.folder().path));
            let settings =
                SessionUpdated { cwd: Some(checkout.origin()), add_dirs: Some(add_dirs), ..SessionUpdated::default() };
            self.actors.submit(&other.id, Command::Update { title: None, settings }).await?;
        }
        // What that turn has written is not in the merge.
        let ended = state.change().and_then(|change| change.ended.as_ref());
        if has_waited && ended.is_some_and(|ended| ended.closed.merged && !ended.on_forge) {
            checkout.check_merged().await?;
        }
        Ok(())
    }
}

/// The error for whoever waits for a change, if this event says that it cannot go on for now.
pub(crate) fn held_up(event: EventData) -> Option<Error> {
    let attention = match event {
        EventData::ChangePaused(paused) => paused.attention,
        EventData::ChangeSettled(settled) => settled.attention?,
        _ => return None,
    };
    Some(Error::Conflict { code: "change_held_up", detail: attention.text })
}

/// Names a dependent in its error. It is no error if its session or its worktree has gone.
fn blame_dependent(id: &SessionId, result: Result<()>) -> Result<()> {
    match result {
        Ok(()) | Err(Error::NotFound { .. } | Error::Conflict { code: "no_worktree", .. }) => Ok(()),
        Err(error @ (Error::Unreachable(_) | Error::Stopping | Error::Store(_))) => Err(error),
        Err(error) => {
            let detail = format!("the session {id} has a worktree that was created from this one: {error}");
            Err(Error::Conflict { code: "unmerged_work", detail })
        }
    }
}
