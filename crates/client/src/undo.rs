//! The routes for undoing, forking and merging work.

use reqwest::Method;
use serde_json::json;

use crate::protocol::{Collected, Diff, DiffQuery, Fork, Merge, MergePreview, Rewind, Session, SessionId};
use crate::{Client, Error};

impl Client {
    /// What a session has done to the files.
    pub async fn diff(&self, id: &SessionId, query: &DiffQuery) -> Result<Diff, Error> {
        self.with_long_timeout()?
            .request(Method::GET, &["sessions", id.as_str(), "diff"], |request| request.query(query))
            .await?
            .parse()
    }

    /// Undoes a turn and all later. It returns once the files are back, with the changes that were undone.
    pub async fn rewind(&self, id: &SessionId, rewind: &Rewind) -> Result<Diff, Error> {
        self.with_long_timeout()?.post(&["sessions", id.as_str(), "rewind"], rewind).await
    }

    /// Makes a session that begins with this one's conversation.
    pub async fn fork(&self, id: &SessionId, fork: &Fork) -> Result<Session, Error> {
        self.post(&["sessions", id.as_str(), "fork"], fork).await
    }

    /// What merging a session's worktree would bring.
    pub async fn preview_merge(&self, id: &SessionId) -> Result<MergePreview, Error> {
        self.with_long_timeout()?
            .request(Method::GET, &["sessions", id.as_str(), "merge"], |request| request)
            .await?
            .parse()
    }

    /// Merges a session's worktree into the branch that it came from, and removes it. It waits for its turn in the
    /// merge queue, and for its check. [`Client::queue_merge`] does not wait.
    pub async fn merge_worktree(&self, id: &SessionId) -> Result<Session, Error> {
        self.merge_worktree_with(id, &Merge::default()).await
    }

    /// The same, with options.
    pub async fn merge_worktree_with(&self, id: &SessionId, merge: &Merge) -> Result<Session, Error> {
        self.with_long_timeout()?.post(&["sessions", id.as_str(), "merge"], merge).await
    }

    /// Removes a session's worktree and its branch, with all the work in them.
    pub async fn discard_worktree(&self, id: &SessionId) -> Result<Session, Error> {
        self.with_long_timeout()?.post(&["sessions", id.as_str(), "discard"], &json!({})).await
    }

    /// Removes what has outlived its retention setting.
    pub async fn gc(&self) -> Result<Collected, Error> {
        self.with_long_timeout()?.post(&["gc"], &json!({})).await
    }
}
