//! What an effect may ask of other sessions, and of schedules. That goes through their actors, so the runtime provides it.

use async_trait::async_trait;
use drover_protocol::{Diff, NewSchedule, Schedule, SessionId, WorktreeClosed};
use drover_requests::{Result, Seed};

/// The requests that an effect makes of the runtime.
#[async_trait]
pub trait Control: Send + Sync {
    /// All that a child has done to the files.
    async fn diff(&self, child: &SessionId) -> Result<Diff>;
    /// Merges a child's worktree. `authors` are the session that asks for it and those above that.
    async fn merge(&self, child: &SessionId, authors: Vec<String>) -> Result<WorktreeClosed>;
    /// Removes a child's worktree with its work.
    async fn discard(&self, child: &SessionId) -> Result<()>;
    /// Removes the worktree of a child that was never started.
    async fn remove_unused_worktree(&self, child: &SessionId);
    /// Moves the sessions that share this session's worktree out of it, and removes the clean worktrees that were made
    /// from it. It may be repeated.
    async fn before_worktree_removal(&self, id: &SessionId) -> Result<()>;

    /// Tells a session that the store has an outbox message for it.
    fn wake(&self, id: &SessionId);

    async fn schedules(&self) -> Result<Vec<Schedule>>;
    async fn create_schedule(&self, new: NewSchedule, seed: Seed) -> Result<Schedule>;
    async fn delete_schedule(&self, id: &str) -> Result<()>;
}
