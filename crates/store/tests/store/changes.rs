//! The list of changes, on any backend.

use drover_protocol::{
    ChangeQuery, ChangeStatus, MergeStage, PullRequest, QueuedMerge, SessionQuery, Signal, WorktreeChange,
};
use drover_store::{Commit, Fence, Store, Topic};

use crate::{at, commit, open};

pub fn change(id: &str) -> WorktreeChange {
    WorktreeChange { session_id: id.into(), updated_at: at(1), ..WorktreeChange::default() }
}

async fn write(store: &Store, fence: Fence, change: &WorktreeChange) -> Fence {
    let commit = Commit { change: Some(change.clone()), ..commit(change.session_id.as_str(), fence, &["a"]) };
    store.commit(commit).await.unwrap()
}

async fn listed(store: &Store, query: ChangeQuery) -> Vec<String> {
    store.changes(&query).await.unwrap().items.iter().map(|change| change.session_id.to_string()).collect()
}

/// The ids of all sessions, read one to a page.
pub async fn listed_sessions(store: &Store) -> Vec<String> {
    let mut ids = Vec::new();
    let mut query = SessionQuery::default();
    loop {
        let page = store.sessions(query.clone(), 1).await.unwrap();
        ids.extend(page.items.iter().map(|session| session.id.to_string()));
        query.after = page.next;
        if query.after.is_none() {
            return ids;
        }
    }
}

pub async fn upkeep_leaves_a_session_its_place_in_the_list(store: Store) {
    let fence = write(&store, Fence::default(), &change("a")).await;
    write(&store, Fence::default(), &change("b")).await;
    let fence = store.commit(Commit { is_upkeep: true, ..commit("a", fence, &["a"]) }).await.unwrap();
    let fence = store.commit(commit("a", fence, &[])).await.unwrap();
    assert_eq!(listed_sessions(&store).await, ["b", "a"]);
    store.commit(commit("a", fence, &["a"])).await.unwrap();
    assert_eq!(listed_sessions(&store).await, ["a", "b"]);
}

pub async fn a_restored_backup_tells_each_change_that_would_go_on_by_itself(store: Store) {
    let merge = QueuedMerge { queue: "q".into(), stage: MergeStage::Waiting, since: at(1), rounds: 0 };
    let queued = WorktreeChange { merge: Some(merge), ..change("queued") };
    let published = WorktreeChange { pull_request: Some(PullRequest::default()), ..change("published") };
    for change in [queued, published, change("resting")] {
        write(&store, Fence::default(), &change).await;
    }
    let (copy, _folder) = open().await;
    store.back_up_to(copy.clone()).await.unwrap();
    assert!(copy.detect_restore(None).await.unwrap().was_restored);
    for (id, is_told) in [("queued", true), ("published", true), ("resting", false)] {
        let messages = copy.outbox_messages(&id.into()).await.unwrap();
        assert_eq!(messages.iter().any(|message| message.signal == Signal::BackupRestored), is_told, "{id}");
    }
}

pub async fn a_change_is_listed_by_when_it_last_differed_and_goes_with_its_session(store: Store) {
    let fence = write(&store, Fence::default(), &change("a")).await;
    write(&store, Fence::default(), &WorktreeChange { status: ChangeStatus::Merged, ..change("b") }).await;
    let fence = write(&store, fence, &WorktreeChange { updated_at: at(2), ..change("a") }).await;
    assert_eq!(listed(&store, ChangeQuery::default()).await, ["b", "a"]);
    assert_eq!(store.change(&"a".into()).await.unwrap(), Some(change("a")));

    let hints = store.watch_topic(Topic::Changes);
    let ready = WorktreeChange { status: ChangeStatus::Ready, needs_person: true, updated_at: at(3), ..change("a") };
    write(&store, fence, &ready).await;
    drover_testkit::until("a hint", || hints.has_changed().unwrap()).await;
    let first = store.changes(&ChangeQuery { limit: Some(1), ..ChangeQuery::default() }).await.unwrap();
    assert_eq!(first.items, [ready]);
    for (query, expected) in [
        (ChangeQuery { after: first.next, ..ChangeQuery::default() }, "b"),
        (ChangeQuery { open: Some(true), ..ChangeQuery::default() }, "a"),
        (ChangeQuery { open: Some(false), ..ChangeQuery::default() }, "b"),
        (ChangeQuery { needs_person: Some(true), ..ChangeQuery::default() }, "a"),
        (ChangeQuery { status: Some(ChangeStatus::Merged), ..ChangeQuery::default() }, "b"),
    ] {
        assert_eq!(listed(&store, query).await, [expected]);
    }

    store.delete(&"a".into(), at(4)).await.unwrap();
    let (copy, _folder) = open().await;
    store.back_up_to(copy.clone()).await.unwrap();
    assert_eq!(listed(&copy, ChangeQuery::default()).await, ["b"]);
}

pub async fn a_change_that_is_set_aside_leaves_its_queue_until_its_session_commits_again(store: Store) {
    let merge = QueuedMerge { queue: "q".into(), stage: MergeStage::Landing, since: at(1), rounds: 0 };
    let landing = WorktreeChange { merge: Some(merge), pull_request: Some(PullRequest::default()), ..change("a") };
    let followed = async || {
        let queued = store.queued_changes().await.unwrap().len();
        let published = store.changes_with_pull_request().await.unwrap().len();
        (queued, published, store.has_changes_to_follow().await.unwrap())
    };
    let fence = write(&store, Fence::default(), &landing).await;
    assert_eq!(followed().await, (1, 1, true));

    store.quarantine(&"a".into(), "damaged".into()).await.unwrap();
    assert_eq!(followed().await, (0, 0, false));
    let shown = store.change(&"a".into()).await.unwrap().unwrap();
    assert_eq!((shown.status, shown.needs_person), (ChangeStatus::Failed, true));

    write(&store, fence, &landing).await;
    assert_eq!(followed().await, (1, 1, true));
}
