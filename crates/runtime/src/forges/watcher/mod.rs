//! Starts a session for each issue that somebody who may write has asked for, by a label or by a mention.
//!
//! A *watch* is one `[[forges.NAME.watch]]`. One task serves all the watches of a repository, so that an issue with two
//! of their labels is still started once.

mod mentions;
mod message;
mod record;
mod requests;
mod start;

use std::{collections::BTreeSet, time::Duration};

use drover_config::{Settings, Watch};
use drover_forges::Comment;
use drover_protocol::{ChangeStatus, ForgeRepository, SectionHealth, Timestamp};
use drover_requests::{Result, Seed};

use self::{
    mentions::Delivery,
    record::WatchRecord,
    requests::{Hold, IssueReader, Request},
};
use super::{ForgeMonitor, pacing::Pacer, wait_for_hint};
use crate::task_set::TaskSet;

/// How many sessions may be at work on one repository's issues. The other issues wait, the oldest first.
const MAX_SESSIONS_AT_WORK: usize = 3;

/// A repository that has watches.
#[derive(Clone, PartialEq)]
struct Watched {
    repository: ForgeRepository,
    /// Names it in the store. It stays the same if the forge gets another name in the settings.
    key: String,
}

impl Watched {
    fn all(settings: &Settings) -> Vec<Self> {
        let mut all = Vec::<Self>::new();
        for (name, forge) in &settings.forges {
            for watch in &forge.watch {
                let key = format!("{}/{}", forge.address(), watch.repository).to_lowercase();
                if all.iter().all(|known| known.key != key) {
                    all.push(Self {
                        repository: ForgeRepository { forge: name.clone(), path: watch.repository.clone() },
                        key,
                    });
                }
            }
        }
        all
    }

    fn is(&self, other: &ForgeRepository) -> bool {
        self.repository.forge == other.forge && self.repository.path.eq_ignore_ascii_case(&other.path)
    }

    /// What the ids of an issue's session and of its first message are made from.
    fn seed_of(&self, issue: u64) -> Seed {
        Seed::of(&format!("issue {} {issue}", self.key))
    }

    /// Its watches, in the order of the settings.
    fn watches(&self, settings: &Settings) -> Vec<Watch> {
        let all = settings.forges.get(&self.repository.forge).into_iter().flat_map(|forge| &forge.watch);
        all.filter(|watch| watch.repository.eq_ignore_ascii_case(&self.repository.path)).cloned().collect()
    }
}

/// Keeps a task for each watched repository.
pub(super) async fn run(monitor: &ForgeMonitor) {
    let mut changes = monitor.config.changes();
    let mut tasks = TaskSet::default();
    loop {
        let settings = changes.borrow_and_update().clone();
        let watched = Watched::all(&settings);
        tasks.reconcile(watched.clone(), |watched| Watcher::new(monitor.clone(), watched).run());
        // A watch that is only misspelled for a while must not forget when it began.
        let is_readable = settings.load_error_at(&["forges"]).is_none();
        let has_failed = is_readable && WatchRecord::keep_only(&monitor.sessions.store, &watched).await.is_err();
        wait_for_hint(&mut changes, has_failed).await;
    }
}

pub(super) async fn add_health(monitor: &ForgeMonitor, section: &mut SectionHealth) -> Result<()> {
    for watched in Watched::all(&monitor.config.current()) {
        if let Some(record) = WatchRecord::read(&monitor.sessions.store, &watched).await? {
            section.errors.extend(record.errors);
            section.notes.extend(record.notes);
        }
    }
    Ok(())
}

/// Watches one repository.
struct Watcher {
    monitor: ForgeMonitor,
    watched: Watched,
    pacer: Pacer,
    reader: IssueReader,
    /// The watches whose folder, agent and model have been found usable.
    usable: Vec<Watch>,
}

impl Watcher {
    fn new(monitor: ForgeMonitor, watched: Watched) -> Self {
        let pacer = monitor.pacer(&watched.repository.forge);
        Self { monitor, watched, pacer, reader: IssueReader::default(), usable: Vec::new() }
    }

    async fn run(mut self) {
        loop {
            if let Err(error) = self.poll().await {
                tracing::warn!("cannot watch the issues of {}: {error}", self.watched.repository.path);
            }
            self.pacer.wait(Duration::MAX).await;
        }
    }

    /// Reads the issues, starts those that are asked for, and records what went wrong. Only the store makes it fail.
    async fn poll(&mut self) -> Result<()> {
        let store = self.monitor.sessions.store.clone();
        let before = WatchRecord::read_or_begin(&store, &self.watched, Timestamp::now()).await?;
        let settings = self.monitor.config.current();
        let watches = self.watched.watches(&settings);
        let mut errors = self.check_watches(&watches).await;
        let labels: Vec<_> = watches.iter().map(|watch| watch.label.clone()).collect();
        let started = record::started_issues(&store, &self.watched).await?;
        self.reader.restored_at = store.restored_at().await?;

        let read = async {
            let api = self.monitor.access.open(&settings, &self.watched.repository).await?.api;
            let found = self.reader.read(&*api, &labels, before.window, &started).await?;
            let base = if found.requests.is_empty() { String::new() } else { api.default_branch().await? };
            Ok((found, base))
        };
        let mut record = before.clone();
        match self.pacer.poll(read).await {
            Ok((found, base)) => {
                let wanted = found.requests.len();
                let started = self.start_issues(found.requests, &watches, &base, &mut errors).await?;
                record.notes = found.held.iter().map(|(issue, hold)| self.describe_held(*issue, *hold)).collect();
                let has_waiting = self.deliver(&found.mentions, &watches, &mut record.notes).await;
                // An issue that still waits must stay among those that are read.
                if started == wanted && !has_waiting {
                    record.window = found.next_window;
                }
            }
            Err(Some(error)) => errors.push(error),
            Err(None) => return Ok(()),
        }
        let path = &self.watched.repository.path;
        let mask = self.monitor.masker();
        record.errors = errors
            .iter()
            .map(|error| format!("Drover cannot start work on the issues of {path}: {}", mask(error)))
            .collect();
        record.save(&store, &self.watched, &before).await
    }

    /// Says why watches cannot work, so that a mistake shows before the first issue comes.
    async fn check_watches(&mut self, watches: &[Watch]) -> Vec<String> {
        self.usable.retain(|watch| watches.contains(watch));
        let mut errors = Vec::new();
        for watch in watches {
            if !self.usable.contains(watch) {
                match self.monitor.budget_for(watch).await {
                    Ok(_) => self.usable.push(watch.clone()),
                    Err(error) => errors.push(format!("the watch of the label {:?}: {error}", watch.label)),
                }
            }
        }
        errors
    }

    /// Starts as many as there is room for, and says how many those were. The others are found again by the next poll.
    async fn start_issues(
        &self,
        requests: Vec<Request>,
        watches: &[Watch],
        base: &str,
        errors: &mut Vec<String>,
    ) -> Result<usize> {
        if requests.is_empty() {
            return Ok(0);
        }
        let room = MAX_SESSIONS_AT_WORK.saturating_sub(self.count_sessions_at_work().await?);
        let mut started = 0;
        let mut failed_watches = BTreeSet::new();
        for request in requests {
            let Some(watch) = watches.get(request.watch).filter(|watch| self.usable.contains(watch)) else { continue };
            if started == room || failed_watches.contains(&request.watch) {
                continue;
            }
            match self.monitor.start_issue(&self.watched, watch, &request, base).await {
                Ok(()) => started += 1,
                Err(error) => {
                    failed_watches.insert(request.watch);
                    errors.push(format!("#{} waits because {error}", request.issue.number));
                }
            }
        }
        Ok(started)
    }

    /// Sends the mentions in started issues to their sessions, and adds a note about each issue whose session cannot
    /// take them. Says whether any must be tried again.
    async fn deliver(&self, mentions: &[(u64, Vec<Comment>)], watches: &[Watch], notes: &mut Vec<String>) -> bool {
        let path = &self.watched.repository.path;
        let mut has_waiting = false;
        for (issue, comments) in mentions {
            let reason = match self.monitor.deliver_mentions(&self.watched, watches, *issue, comments).await {
                Ok(Delivery::Done) => continue,
                Ok(Delivery::Busy) => {
                    has_waiting = true;
                    continue;
                }
                Ok(Delivery::Refused(reason)) => reason.to_owned(),
                Err(error) => {
                    has_waiting = true;
                    self.monitor.masker()(&error.to_string())
                }
            };
            notes.push(format!("Drover did not act on a mention in #{issue} of {path}: {reason}"));
        }
        has_waiting
    }

    async fn count_sessions_at_work(&self) -> Result<usize> {
        let mut changes = self.monitor.sessions.store.open_changes().await?;
        changes.retain(|change| change.issue.as_ref().is_some_and(|issue| self.watched.is(&issue.repository)));
        Ok(changes.iter().filter(|change| change.status == ChangeStatus::Working && !change.needs_person).count())
    }

    fn describe_held(&self, issue: u64, hold: Hold) -> String {
        let reason = match hold {
            Hold::Edited => {
                "it was edited after Drover was asked to work on it, and its author has no write access. Read it"
            }
            Hold::Restored => {
                "the store was restored from a backup, which may not include its session. Look for its pull request"
            }
        };
        format!(
            "Drover did not start work on #{issue} of {}: {reason}. To start it, set its label or mention Drover again",
            self.watched.repository.path
        )
    }
}
