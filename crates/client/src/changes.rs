//! The routes for changes. A *change* is a session's work in a worktree, and goes by that session's id.

use reqwest::Method;
use serde_json::json;

use crate::protocol::{
    ChangeDetail, ChangeDiff, ChangeQuery, Merge, NewPullRequest, Page, Revert, SessionId, WorktreeChange,
};
use crate::{Client, Error};

/// Changes.
impl Client {
    /// A page of changes, the most recently changed first.
    pub async fn changes(&self, query: &ChangeQuery) -> Result<Page<WorktreeChange>, Error> {
        self.list(&["changes"], query).await
    }

    /// One change, with all its proof.
    pub async fn change(&self, id: &SessionId) -> Result<ChangeDetail, Error> {
        self.get(&["changes", id.as_str()]).await
    }

    /// How a change's worktree differs from its base.
    pub async fn change_diff(&self, id: &SessionId) -> Result<ChangeDiff, Error> {
        self.with_long_timeout()?
            .request(Method::GET, &["changes", id.as_str(), "diff"], |request| request)
            .await?
            .parse()
    }

    /// Puts a change in its merge queue. The merge ends in `change.ended` or `merge.stopped`.
    pub async fn queue_merge(&self, id: &SessionId, merge: &Merge) -> Result<WorktreeChange, Error> {
        self.with_long_timeout()?.post(&["changes", id.as_str(), "merge"], merge).await
    }

    /// Has a change's pull request opened or updated. The session's next `change.settled` says how that went.
    pub async fn open_pull_request(&self, id: &SessionId, new: &NewPullRequest) -> Result<WorktreeChange, Error> {
        self.with_long_timeout()?.post(&["changes", id.as_str(), "pull_request"], new).await
    }

    /// Has a change's check run again. The session's next `change.settled` follows its end.
    pub async fn check_change(&self, id: &SessionId) -> Result<WorktreeChange, Error> {
        self.with_long_timeout()?.post(&["changes", id.as_str(), "check"], &json!({})).await
    }

    /// Makes one file of a change, or one hunk, as it is on the base.
    pub async fn revert_change(&self, id: &SessionId, revert: &Revert) -> Result<WorktreeChange, Error> {
        self.with_long_timeout()?.post(&["changes", id.as_str(), "revert"], revert).await
    }
}
