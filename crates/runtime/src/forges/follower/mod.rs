//! Follows the open pull requests, with one task for each, and tells their changes what the forge shows.
//!
//! A change's session decides what follows, and drops what it has seen before. So nothing here is stored, and a
//! restarted server just reads everything again.

mod failed_checks;
mod reader;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use drover_forges::Forges;
use drover_protocol::{ChangeStatus, PullRequest, PullRequestObserved, SessionId, Timestamp, WorktreeChange};
use drover_requests::Result;
use drover_session::{ChangeCommand, Command};
use drover_store::Topic;
use tokio::sync::Semaphore;

use self::reader::PullReader;
use super::{ForgeMonitor, pacing::Pacer, wait_for_hint};
use crate::task_set::TaskSet;

/// How many pull requests of one forge are read at once.
const MAX_READS_PER_FORGE: usize = 8;
/// The longest that a forge is given after a push to start its checks.
const MAX_SETTLING: Duration = Duration::from_mins(1);
/// How long a check may have no result before a person is told. It may have no runner, or wait to be started by hand.
const MAX_CHECK_TIME: Duration = Duration::from_hours(3);
/// The least time between two reads of the list of changes, which changes often while agents work.
const LISTING_PAUSE: Duration = Duration::from_millis(50);

/// What one task follows: a change's pull request, from one push to the next.
#[derive(Clone, PartialEq)]
struct Push {
    session: SessionId,
    pull: PullRequest,
}

impl Push {
    fn of(change: WorktreeChange) -> Option<Self> {
        // A person's marking it as a draft, or as ready, needs no new task.
        let pull = PullRequest { draft: false, ..change.pull_request? };
        Some(Self { session: change.session_id, pull })
    }
}

/// Keeps a task for each open pull request.
pub(super) async fn run(monitor: &ForgeMonitor) {
    let store = &monitor.sessions.store;
    let mut hints = store.watch_topic(Topic::Changes);
    let mut tasks = TaskSet::default();
    let mut permits = BTreeMap::<String, Arc<Semaphore>>::new();
    loop {
        let listed = store.changes_with_pull_request().await;
        let has_failed = listed.is_err();
        if let Ok(changes) = listed {
            tasks.reconcile(changes.into_iter().filter_map(Push::of), |push| {
                let forge = permits.entry(push.pull.repository.forge.clone());
                let permits = forge.or_insert_with(|| Arc::new(Semaphore::new(MAX_READS_PER_FORGE))).clone();
                Follower::new(monitor.clone(), push).run(permits)
            });
        }
        tokio::time::sleep(LISTING_PAUSE).await;
        wait_for_hint(&mut hints, has_failed).await;
    }
}

/// What a session was last told, and how its change stood then.
#[derive(PartialEq)]
struct Told {
    observed: PullRequestObserved,
    /// A session takes in only so much feedback at once. So it is told again once it has moved on.
    status: ChangeStatus,
    revision: u32,
    is_draft: bool,
}

struct Follower {
    monitor: ForgeMonitor,
    push: Push,
    pacer: Pacer,
    reader: PullReader,
    told: Option<Told>,
}

impl Follower {
    fn new(monitor: ForgeMonitor, push: Push) -> Self {
        let pacer = monitor.pacer(&push.pull.repository.forge);
        Self { reader: PullReader::new(push.pull.number), monitor, push, pacer, told: None }
    }

    async fn run(mut self, permits: Arc<Semaphore>) {
        loop {
            let permit = permits.acquire().await;
            let settles_at = self.push.pull.pushed_at + self.pacer.interval().min(MAX_SETTLING);
            let has_settled = Timestamp::now() >= settles_at;
            let observed = self.observe(has_settled).await;
            drop(permit);

            if let Some(observed) = observed
                && let Err(error) = self.tell(observed).await
            {
                tracing::warn!("cannot tell {} about its pull request: {error}", self.push.session);
            }
            let longest_wait = if has_settled { Duration::MAX } else { settles_at.since(Timestamp::now()) };
            self.pacer.wait(longest_wait).await;
        }
    }

    /// Polls the forge. `None` after a failure that is not worth telling yet.
    async fn observe(&mut self, has_settled: bool) -> Option<PullRequestObserved> {
        let settings = self.monitor.config.current();
        let repository = &self.push.pull.repository;
        let mask = self.monitor.masker();
        let read = async {
            let opened = self.monitor.access.open(&settings, repository).await?;
            self.reader.read(&*opened.api, &mask).await
        };
        match self.pacer.poll(read).await {
            Ok(mut observed) => {
                if let Some(view) = &mut observed.view {
                    view.has_settled = has_settled;
                    view.is_overdue = Timestamp::now() >= self.push.pull.pushed_at + MAX_CHECK_TIME;
                    view.auto_merge = Forges::settings(&settings, &repository.forge).is_some_and(|it| it.auto_merge);
                }
                Some(observed)
            }
            Err(error) => Some(PullRequestObserved { error: Some(mask(&error?)), ..PullRequestObserved::default() }),
        }
    }

    /// Tells the session, unless it knows. So a quiet pull request wakes no actor.
    async fn tell(&mut self, observed: PullRequestObserved) -> Result<()> {
        let sessions = &self.monitor.sessions;
        let Some(change) = sessions.store.change(&self.push.session).await? else { return Ok(()) };
        let is_draft = change.pull_request.is_some_and(|pull| pull.draft);
        let news = Told { observed, status: change.status, revision: change.revision, is_draft };
        if self.told.as_ref() == Some(&news) {
            return Ok(());
        }
        let pull = self.push.pull.clone();
        let command = Command::Change(ChangeCommand::Observed { pull, observed: news.observed.clone() });
        // A failed submission may have been committed all the same.
        self.told = None;
        sessions.actors.submit(&self.push.session, command).await?;
        self.told = Some(news);
        Ok(())
    }
}
