//! What the runtime does for an effect that needs other sessions, or schedules.
//!
//! A merge's `authors` are the session that asks for it and its ancestors, whose rewind can then take it back.

use async_trait::async_trait;
use drover_effects::Control;
use drover_protocol::{Diff, NewSchedule, Schedule, SessionId, WorktreeClosed};
use drover_requests::{Result, Seed};

use crate::{schedules::Schedules, sessions::Sessions};

pub(crate) struct SessionControl {
    pub sessions: Sessions,
}

impl SessionControl {
    fn schedule_service(&self) -> Schedules {
        Schedules { sessions: self.sessions.clone() }
    }
}

#[async_trait]
impl Control for SessionControl {
    async fn diff(&self, child: &SessionId) -> Result<Diff> {
        self.sessions.diff(child.as_str(), None).await
    }

    async fn merge(&self, child: &SessionId, authors: Vec<String>) -> Result<WorktreeClosed> {
        let is_forced = false;
        let (_, closed) = self.sessions.merge_child(child.as_str(), is_forced, authors).await?;
        Ok(closed)
    }

    async fn discard(&self, child: &SessionId) -> Result<()> {
        self.sessions.discard(child.as_str()).await.map(drop)
    }

    async fn before_worktree_removal(&self, id: &SessionId) -> Result<()> {
        self.sessions.before_worktree_removal(id).await
    }

    async fn remove_unused_worktree(&self, child: &SessionId) {
        self.sessions.remove_unused_worktree(child).await;
    }

    fn wake(&self, id: &SessionId) {
        self.sessions.actors.wake(id);
    }

    async fn schedules(&self) -> Result<Vec<Schedule>> {
        Ok(self.schedule_service().list(None, None).await?.items)
    }

    async fn create_schedule(&self, new: NewSchedule, seed: Seed) -> Result<Schedule> {
        self.schedule_service().create(new, seed).await
    }

    async fn delete_schedule(&self, id: &str) -> Result<()> {
        self.schedule_service().delete(id).await
    }
}
