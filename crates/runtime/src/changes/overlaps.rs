//! Warns early when two open changes for one branch conflict, while their agents may still be at work.
//!
//! Changes are *rivals* if they have the same machine, repository and base. A change's `revision` grows whenever its
//! files may have changed, so a pair is compared again only when one of its revisions has moved.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use drover_environments::Checkout;
use drover_protocol::{ChangeStatus, ConflictingChange, EventData, LOCAL, SessionId, WorktreeChange};
use drover_requests::{Error, Result};
use drover_session::{ChangeCommand, Command};
use drover_store::Topic;
use tokio::time::{Instant, sleep, timeout};

use super::inspection::is_connected;
use crate::sessions::Sessions;

/// The pause before each round, in which a burst of edits can end.
const DEBOUNCE: Duration = Duration::from_millis(500);
/// After a round, the task rests this many times as long as that took. It leaves the machine to the agents.
const REST_FACTOR: u32 = 3;
const MAX_REST: Duration = Duration::from_secs(30);
/// How many rivals are compared with each other: the most recently changed.
const MAX_RIVALS: usize = 16;
/// How many paths one warning names.
const MAX_PATHS: usize = 20;
const COMPARISON_TIMEOUT: Duration = Duration::from_secs(30);

/// Which changes a task watches. Each node watches those on its own disk, and the leading node all others.
#[derive(Clone, Copy)]
pub(super) enum Reach {
    OwnMachine,
    OtherMachines,
}

/// Two changes, each at one revision. The smaller id comes first.
type Pair = [(SessionId, u32); 2];
/// The paths in which each pair conflicts.
type Comparisons = HashMap<Pair, Vec<String>>;

/// A background task that keeps each open change's `overlaps` up to date.
pub(super) async fn watch(sessions: Sessions, reach: Reach) {
    let mut hints = sessions.store.watch_topic(Topic::Changes);
    let mut feed = sessions.store.watch_feed_head();
    let mut known = Comparisons::new();
    loop {
        sleep(DEBOUNCE).await;
        hints.mark_unchanged();
        feed.mark_unchanged();
        let began = Instant::now();
        let round = update_all(&sessions, reach, &mut known).await;
        sleep((began.elapsed() * REST_FACTOR).min(MAX_REST)).await;
        match round {
            Err(error) => tracing::debug!("cannot compare the open changes: {error}"),
            // PostgreSQL gives a hint each second, but no change differs without an event.
            Ok(()) if feed.changed().await.is_err() || hints.changed().await.is_err() => return,
            Ok(()) => {}
        }
    }
}

/// Compares the pairs that are not `known`, and tells each change whose overlaps differ.
async fn update_all(sessions: &Sessions, reach: Reach, known: &mut Comparisons) -> Result<()> {
    let changes = reachable_changes(sessions, reach).await?;
    let mut current = Comparisons::new();
    let mut overlaps = HashMap::<&SessionId, Vec<ConflictingChange>>::new();
    for (one, other) in rival_pairs(&changes) {
        let pair = [one, other].map(|change| (change.session_id.clone(), change.revision));
        let paths = match known.remove(&pair) {
            Some(paths) => paths,
            None => conflicting_paths(sessions, one, other).await,
        };
        if !paths.is_empty() {
            for (own, rival) in [(one, other), (other, one)] {
                let session_id = rival.session_id.clone();
                let overlap = ConflictingChange { session_id, branch: rival.branch.clone(), paths: paths.clone() };
                overlaps.entry(&own.session_id).or_default().push(overlap);
            }
        }
        current.insert(pair, paths);
    }
    *known = current;

    for change in &changes {
        let id = &change.session_id;
        let mut found = overlaps.remove(id).unwrap_or_default();
        found.sort_by(|one, other| one.session_id.cmp(&other.session_id));
        if found != change.overlaps
            && let Err(error) = sessions.actors.submit(id, Command::Change(ChangeCommand::Overlaps(found))).await
        {
            tracing::debug!("cannot tell {id} which changes it conflicts with: {error}");
        }
    }
    Ok(())
}

/// The open changes that this task watches, the most recently changed first.
async fn reachable_changes(sessions: &Sessions, reach: Reach) -> Result<Vec<WorktreeChange>> {
    let store = &sessions.store;
    let mut reachable = Vec::new();
    for change in store.open_changes().await? {
        let is_local = change.environment == LOCAL;
        let is_reachable = match reach {
            Reach::OtherMachines => !is_local,
            Reach::OwnMachine if is_local && store.node().is_some() => {
                store.session(&change.session_id).await?.is_some_and(|(session, _)| !store.is_elsewhere(&session))
            }
            Reach::OwnMachine => is_local,
        };
        if is_reachable {
            reachable.push(change);
        }
    }
    Ok(reachable)
}

/// Each pair of rivals that may both have files, with the smaller id first.
fn rival_pairs(changes: &[WorktreeChange]) -> Vec<(&WorktreeChange, &WorktreeChange)> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for change in changes {
        // The count of its files is not kept up while its agent works.
        let may_have_files = change.files > 0 || (change.status == ChangeStatus::Working && change.revision > 0);
        if may_have_files {
            groups.entry((&change.environment, &change.repository, &change.base)).or_default().push(change);
        }
    }
    let mut pairs = Vec::new();
    for mut rivals in groups.into_values() {
        rivals.truncate(MAX_RIVALS);
        rivals.sort_by_key(|change| &change.session_id);
        for (place, one) in rivals.iter().enumerate() {
            pairs.extend(rivals[place + 1..].iter().map(|other| (*one, *other)));
        }
    }
    pairs
}

/// The paths in which two changes conflict. If they cannot be compared, what was last found stands.
async fn conflicting_paths(sessions: &Sessions, one: &WorktreeChange, other: &WorktreeChange) -> Vec<String> {
    if is_connected(sessions, &one.environment) {
        let compare = async { checkout(sessions, &one.session_id).await?.conflicts_with(&other.session_id).await };
        match timeout(COMPARISON_TIMEOUT, compare).await.map_err(Error::internal).flatten() {
            Ok(paths) => return paths.iter().take(MAX_PATHS).map(|path| sessions.mask(path, true)).collect(),
            Err(error) => tracing::debug!("cannot compare {} with {}: {error}", one.session_id, other.session_id),
        }
    }
    let last = one.overlaps.iter().find(|overlap| overlap.session_id == other.session_id);
    last.map(|overlap| overlap.paths.clone()).unwrap_or_default()
}

/// A session's worktree. Its first event says all that is needed, which spares a replay.
async fn checkout(sessions: &Sessions, id: &SessionId) -> Result<Checkout> {
    let first = sessions.store.events(id, 0, 1).await?.items.pop();
    let Some(EventData::SessionCreated(settings)) = first.map(|event| event.data) else {
        return Err(Error::no_session(id));
    };
    Checkout::of(&sessions.workspaces, &sessions.environments.snapshot(), id, &settings).await
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ready(id: &str, base: &str, files: u64) -> WorktreeChange {
        let base = Some(base.to_owned());
        WorktreeChange { session_id: id.into(), status: ChangeStatus::Ready, base, files, ..WorktreeChange::default() }
    }

    #[test]
    fn only_changes_with_files_for_one_branch_are_compared() {
        let changes = [
            WorktreeChange { status: ChangeStatus::Working, revision: 1, ..ready("working", "main", 0) },
            ready("ready", "main", 1),
            ready("empty", "main", 0),
            ready("other base", "release", 1),
            WorktreeChange { repository: "/other".into(), ..ready("other repository", "main", 1) },
            WorktreeChange { environment: "box".into(), ..ready("other machine", "main", 1) },
        ];
        let pairs = rival_pairs(&changes);
        let ids = pairs.iter().map(|(one, other)| (one.session_id.as_str(), other.session_id.as_str()));
        assert_eq!(Vec::from_iter(ids), [("ready", "working")]);
    }

    #[test]
    fn the_number_of_comparisons_is_bounded() {
        let changes: Vec<_> = (0..100).map(|number| ready(&number.to_string(), "main", 1)).collect();
        assert_eq!(rival_pairs(&changes).len(), MAX_RIVALS * (MAX_RIVALS - 1) / 2);
    }
}
