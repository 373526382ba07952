//! Stores of format 1, whose secret answers were not marked as such, and which had no list of changes.

use drover_protocol::{InteractionResolved, SessionId, Worktree};
use drover_store::{Commit, Fence, Sealed, Store};
use drover_testkit::Postgres;

use crate::{at, commit, connect, open};

const UNDO_MIGRATION: &str = "DROP TABLE changes; DROP INDEX sessions_by_use; ALTER TABLE sessions DROP COLUMN used;
    CREATE INDEX sessions_by_head ON sessions (head);
    DROP INDEX secret_answers; ALTER TABLE session_secrets DROP COLUMN is_answer";

/// Stores a secret answer, and a caller's variables beside it. Another session has a worktree.
async fn fill(store: &Store) {
    let resolved = InteractionResolved { id: "i".into(), resolution: None, secret: Some("sec_answer".into()) };
    let secrets = ["sec_answer", "sec_env"].map(|id| Sealed { id: id.into(), bytes: id.into() }).into();
    let events = vec![(at(0), resolved.into())];
    store.commit(Commit { events, secrets, ..commit("s", Fence::default(), &[]) }).await.unwrap();
    let mut with_worktree = commit("w", Fence::default(), &["a"]);
    with_worktree.session.worktree = Some(Worktree::default());
    store.commit(with_worktree).await.unwrap();
    check(store).await;
}

async fn check_upgraded(store: &Store) {
    check(store).await;
    assert_eq!(crate::changes::listed_sessions(store).await, ["w", "s"]);
    assert_eq!(store.changes_without_summary().await.unwrap(), [SessionId::from("w")]);
    assert_eq!(store.change(&"w".into()).await.unwrap(), None);
    let change = crate::changes::change("w");
    store.fill_in_change(&"w".into(), Some(change.clone())).await.unwrap();
    // Another node comes second.
    store.fill_in_change(&"w".into(), None).await.unwrap();
    assert_eq!(store.open_changes().await.unwrap(), [change]);
}

async fn check(store: &Store) {
    assert_eq!(store.secret_answer_ids().await.unwrap(), ["sec_answer".into()] as [drover_protocol::SecretId; 1]);
    assert_eq!(store.secret_answer(&"sec_answer".into()).await.unwrap().unwrap(), b"sec_answer");
    assert_eq!(store.sealed_secret(&"s".into(), &"sec_env".into()).await.unwrap().unwrap(), b"sec_env");
}

#[tokio::test]
async fn sqlite_finds_the_answers_and_worktrees_that_it_had() {
    let (store, folder) = open().await;
    fill(&store).await;
    drop(store);
    let path = folder.path().join("db");
    let downgrade = format!("{UNDO_MIGRATION}; PRAGMA user_version = 8");
    rusqlite::Connection::open(&path).unwrap().execute_batch(&downgrade).unwrap();
    check_upgraded(&Store::open(&path).await.unwrap()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which scripts/test installs"]
async fn postgres_finds_the_answers_and_worktrees_that_it_had() {
    let database = Postgres::start().await;
    fill(&connect(&database, "a").await).await;
    database.sql(&format!("{UNDO_MIGRATION}; UPDATE format SET number = 1")).await;
    check_upgraded(&connect(&database, "b").await).await;
}
