//! Removing the worktrees that no session has.
//!
//! A [`Checkout`] is a handle on a worktree. With `keeps_ignored_files`, its files that git ignores are saved when it is
//! removed.

use std::time::Duration;

use drover_environments::{Checkout, Snapshot};
use drover_protocol::{ChangeStatus, SessionId};
use drover_requests::{Error, Result};

use super::{Sessions, closing::MAX_SHARING};

/// How long a worktree must be unchanged before it counts as left behind. A younger one may be about to get its
/// session.
const MIN_UNUSED: Duration = Duration::from_hours(1);

impl Sessions {
    /// Removes the worktree that was made for a session which was never stored. If this fails, `gc` does it.
    pub(crate) async fn remove_unused_worktree(&self, id: &SessionId) {
        for (session, checkout) in Checkout::list(&self.workspaces, &self.environments.snapshot(), Duration::ZERO).await
        {
            if session == *id
                && let Err(error) = self.remove_if_unused(&session, &checkout).await
            {
                tracing::warn!("cannot remove the worktree that was created for {id}: {error}");
            }
        }
    }

    /// Removes those that a crash has left behind. Gives their number, and why any was kept.
    pub(crate) async fn remove_unused_worktrees(&self, snapshot: &Snapshot) -> (u64, Vec<String>) {
        let mut removed = 0;
        let mut kept = Vec::new();
        for (session, checkout) in Checkout::list(&self.workspaces, snapshot, MIN_UNUSED).await {
            match self.remove_if_unused(&session, &checkout).await {
                Ok(was_removed) => removed += u64::from(was_removed),
                Err(error) => kept.push(format!("the worktree of the former session {session}: {error}")),
            }
        }
        (removed, kept)
    }

    /// Removes a worktree unless its session still has it. Returns whether it was removed.
    async fn remove_if_unused(&self, id: &SessionId, checkout: &Checkout) -> Result<bool> {
        match self.store.session(id).await? {
            Some((session, _)) if session.worktree.is_some() => return Ok(false),
            // It has been merged or discarded, and could not be removed then. One that was merged may have got more
            // work since.
            Some(_) => {
                if self.store.change(id).await?.is_some_and(|change| change.status == ChangeStatus::Merged) {
                    checkout.check_merged().await?;
                    self.check_no_dependents(id).await?;
                }
            }
            // There is no such session. This fails if removing the worktree would lose a change or a commit.
            None => checkout.check_merged().await?,
        }
        let keeps_ignored_files = true;
        checkout.remove(keeps_ignored_files).await.map(|()| true)
    }

    /// Fails if a worktree that was made from this session's is still there, since its git folder would go too.
    async fn check_no_dependents(&self, id: &SessionId) -> Result<()> {
        let (_, state) = self.replay(id.as_str()).await?;
        let Some(change) = state.change() else { return Ok(()) };
        let within = self.store.sessions_within(&change.worktree.path, MAX_SHARING).await?;
        let Some(dependent) = within.iter().find(|other| other.worktree.is_some()) else { return Ok(()) };
        let detail = format!("the session {} has a worktree that was created from it", dependent.id);
        Err(Error::Conflict { code: "unmerged_work", detail })
    }
}
