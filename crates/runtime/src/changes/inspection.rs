//! Looking at idle worktrees from outside their sessions. A session looks after its own work, but cannot know of an edit
//! by hand, which makes a check stale all the same.

use std::{collections::HashMap, sync::Arc, time::Duration};

use drover_effects::replay;
use drover_environments::Checkout;
use drover_protocol::{ChangeStatus, Inspection, LOCAL, SessionCreated, SessionId, Status, Timestamp, WorktreeChange};
use drover_requests::{Error, Result};
use drover_session::{ChangeCommand, Command, Refusal, head_and_tail};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;

use crate::sessions::Sessions;

/// How many worktrees one request looks at, at once.
const MAX_AT_ONCE: usize = 8;
/// How long a reader waits for the looks. After that it gets what was last seen.
const BRIEF: Duration = Duration::from_secs(5);
const MAX_CACHED: usize = 1000;
const MAX_ERROR_BYTES: usize = 4 << 10;

/// What a look needs from a session's log.
struct Target {
    /// The position that the log was replayed to, or an earlier one.
    head: u64,
    settings: SessionCreated,
    check_command: Option<String>,
    revision: u32,
    /// Whether the change shows as `working`. It does until its files have been looked at.
    is_working: bool,
    /// What the session has last seen, unless something is amiss, such as a later look that has failed.
    last_seen: Option<Inspection>,
}

pub(super) struct Inspector {
    sessions: Sessions,
    /// Spares each list of changes a replay of all their logs.
    targets: Mutex<HashMap<SessionId, Arc<Target>>>,
}

impl Inspector {
    pub fn new(sessions: Sessions) -> Self {
        Self { sessions, targets: Mutex::default() }
    }

    /// Like [`Self::inspect_all`], but gives up after a few seconds.
    pub async fn inspect_briefly(&self, changes: &[WorktreeChange]) {
        drop(tokio::time::timeout(BRIEF, self.inspect_all(changes)).await);
    }

    /// Looks at those of these changes that are open, and whose machines are connected.
    pub async fn inspect_all(&self, changes: &[WorktreeChange]) {
        let mut ids = Vec::new();
        for change in changes {
            if change.status.is_open() && is_connected(&self.sessions, &change.environment) {
                ids.push(change.session_id.clone());
            }
        }
        let inspect = |id: SessionId| async move {
            if let Err(error) = self.inspect(&id).await {
                tracing::debug!("cannot read the worktree of {id}: {error}");
            }
        };
        stream::iter(ids).for_each_concurrent(MAX_AT_ONCE, inspect).await;
    }

    /// Looks at one worktree, and tells its session of any difference. It does nothing while the session is busy, or if
    /// the files are on another node.
    pub async fn inspect(&self, id: &SessionId) -> Result<()> {
        let sessions = &self.sessions;
        let (session, fence) = sessions.store.session(id).await?.ok_or_else(|| Error::no_session(id))?;
        if session.status != Status::Idle || session.error.is_some() || sessions.is_pinned_elsewhere(&session) {
            return Ok(());
        }
        let target = self.target(id, fence.head).await?;
        let snapshot = sessions.environments.snapshot();
        let look = || async {
            let checkout = Checkout::of(&sessions.workspaces, &snapshot, id, &target.settings).await?;
            checkout.inspect(target.check_command.as_deref()).await
        };
        let looked = match look().await {
            // A file may have gone while git read it.
            Err(Error::Conflict { .. }) => look().await,
            looked => looked,
        };
        match &looked {
            // It would show as `working` for ever. Its own look records the failure.
            Err(_) if target.is_working => sessions.actors.wake(id),
            Err(Error::Conflict { detail, .. }) => {
                let error = head_and_tail(&sessions.mask(detail, true), MAX_ERROR_BYTES);
                let unreadable = ChangeCommand::Unreadable { revision: target.revision, error };
                sessions.actors.submit(id, Command::Change(unreadable)).await?;
            }
            _ => {}
        }
        let inspection = looked?;
        if target.is_working || target.last_seen.as_ref() != Some(&inspection) {
            let inspected = ChangeCommand::Inspected { revision: target.revision, inspection };
            sessions.actors.submit(id, Command::Change(inspected)).await?;
        }
        Ok(())
    }

    async fn target(&self, id: &SessionId, head: u64) -> Result<Arc<Target>> {
        if let Some(target) = self.targets.lock().get(id).filter(|target| target.head == head) {
            return Ok(target.clone());
        }
        let state = replay::state(&self.sessions.store, id).await?;
        let change = state.change().ok_or(Refusal::NoChange)?;
        let summary = state.change_summary(id, Timestamp::default()).ok_or(Refusal::NoChange)?;
        let target = Arc::new(Target {
            head,
            settings: state.settings.clone(),
            check_command: change.check_command().map(str::to_owned),
            revision: change.revision,
            is_working: summary.status == ChangeStatus::Working,
            last_seen: if summary.attention.is_some() { None } else { change.inspection.clone() },
        });
        let mut targets = self.targets.lock();
        if targets.len() >= MAX_CACHED {
            targets.clear();
        }
        targets.insert(id.clone(), target.clone());
        Ok(target)
    }
}

/// Whether an environment can be asked without waking its machine.
pub(super) fn is_connected(sessions: &Sessions, environment: &str) -> bool {
    let snapshot = sessions.environments.snapshot();
    environment == LOCAL
        || snapshot.executor(environment).is_ok_and(|executor| executor.status() == drover_exec::Status::Ready)
}
