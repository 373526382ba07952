//! The merge queues. Changes for one branch land in turn, so that each is checked on what the one before has left.
//!
//! A queue has no state of its own. Each change's log says since when it waits, and whether it is landing.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use drover_protocol::{LOCAL, MergeStage, NodeStatus, SessionId, WorktreeChange};
use drover_requests::Result;
use drover_session::{ChangeCommand, Command};
use drover_store::Topic;
use futures_util::future::join_all;

use crate::sessions::Sessions;

/// The pause after a failure, before the queues are read again.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// The changes whose turn has come: in each queue where none is landing, the one that has waited longest.
pub fn next_to_land(changes: &[WorktreeChange]) -> Vec<SessionId> {
    let mut busy_queues = BTreeSet::new();
    let mut fronts = BTreeMap::new();
    for change in changes {
        let Some(merge) = &change.merge else { continue };
        match merge.stage {
            MergeStage::Landing => {
                busy_queues.insert(&merge.queue);
            }
            MergeStage::Waiting => {
                let place = (merge.since, &change.session_id);
                let front = fronts.entry(&merge.queue).or_insert(place);
                *front = place.min(*front);
            }
            MergeStage::Mending => {}
        }
    }
    fronts.retain(|queue, _| !busy_queues.contains(queue));
    fronts.into_values().map(|(_, id)| id.clone()).collect()
}

/// The leading node's task, which starts each merge when its turn has come.
pub(super) async fn run(sessions: &Sessions) {
    let mut hints = sessions.store.watch_topic(Topic::Changes);
    loop {
        if let Err(error) = start_next_merges(sessions).await {
            tracing::debug!("cannot start a merge: {error}");
            tokio::time::sleep(RETRY_PAUSE).await;
        } else if hints.changed().await.is_err() {
            return;
        }
    }
}

async fn start_next_merges(sessions: &Sessions) -> Result<()> {
    let mut queued = sessions.store.queued_changes().await?;
    if sessions.store.node().is_some() && !queued.is_empty() {
        queued = across_nodes(sessions, queued).await?;
    }
    let starts = next_to_land(&queued).into_iter().map(|id| async move {
        sessions.actors.submit(&id, Command::Change(ChangeCommand::StartMerge)).await.map(drop)
    });
    join_all(starts).await.into_iter().collect()
}

/// The queued changes as a cluster orders them. Those on the disk of a node that is away hold up no other.
async fn across_nodes(sessions: &Sessions, queued: Vec<WorktreeChange>) -> Result<Vec<WorktreeChange>> {
    let nodes = sessions.store.nodes().await?;
    let is_up = |id: &str| nodes.iter().any(|node| node.id == id && node.status == NodeStatus::Up);
    let mut reachable = Vec::new();
    for change in queued {
        let Some((session, _)) = sessions.store.session(&change.session_id).await? else { continue };
        let node = session.node.unwrap_or_default();
        if !session.pinned || is_up(&node) {
            reachable.push(on_node(change, &node));
        }
    }
    Ok(reachable)
}

/// Adds the node to the name of a queue for a repository on its disk, since the same path is another repository on each
/// node. All nodes share the queue of a forge's branch, or of another machine's.
fn on_node(mut change: WorktreeChange, node: &str) -> WorktreeChange {
    if let Some(merge) = &mut change.merge
        && change.environment == LOCAL
        && change.pull_request.is_none()
    {
        merge.queue = format!("{node} {}", merge.queue);
    }
    change
}

#[cfg(test)]
mod tests {
    use drover_protocol::{PullRequest, QueuedMerge, Timestamp};

    use super::*;

    fn queued(id: &str, queue: &str, stage: MergeStage, since: i64) -> WorktreeChange {
        let merge = QueuedMerge { queue: queue.into(), stage, since: Timestamp::from_millis(since), rounds: 0 };
        WorktreeChange { session_id: id.into(), merge: Some(merge), ..WorktreeChange::default() }
    }

    #[test]
    fn each_queue_starts_its_oldest_change_unless_one_is_landing() {
        let mut changes = vec![
            queued("later", "main", MergeStage::Waiting, 3),
            queued("tied", "main", MergeStage::Waiting, 2),
            queued("oldest", "main", MergeStage::Waiting, 2),
            queued("mending", "main", MergeStage::Mending, 1),
            queued("behind", "busy", MergeStage::Waiting, 1),
            queued("landing", "busy", MergeStage::Landing, 2),
            queued("alone", "release", MergeStage::Waiting, 9),
            WorktreeChange::default(),
        ];
        for _ in 0..2 {
            assert_eq!(next_to_land(&changes), ["oldest", "alone"].map(SessionId::from));
            changes.reverse();
        }
    }

    #[test]
    fn nodes_share_a_queue_unless_its_repository_is_on_their_own_disks() {
        let published = Some(PullRequest::default());
        for (environment, pull_request, at_once) in [(LOCAL, None, 2), (LOCAL, published, 1), ("box", None, 1)] {
            let changes = ["one", "other"].map(|node| {
                let waiting = queued(node, "main", MergeStage::Waiting, 1);
                let pull_request = pull_request.clone();
                on_node(WorktreeChange { environment: environment.into(), pull_request, ..waiting }, node)
            });
            assert_eq!(next_to_land(&changes).len(), at_once, "{environment} {pull_request:?}");
        }
    }
}
