//! What any backend must do, and the SQLite file's migrations.

#![allow(clippy::unwrap_used)]

mod changes;
mod shared;
mod upgrades;

use changes::{
    a_change_is_listed_by_when_it_last_differed_and_goes_with_its_session,
    a_change_that_is_set_aside_leaves_its_queue_until_its_session_commits_again,
    a_restored_backup_tells_each_change_that_would_go_on_by_itself, upkeep_leaves_a_session_its_place_in_the_list,
};
use drover_protocol::{EventData, Message, Role, Session, SessionId, SessionQuery, Timestamp, Warning};
use drover_store::{Address, Blob, Commit, Error, Fence, KeyValue, Source, Store};
use drover_testkit::Postgres;
use futures_util::future::join_all;
use serde_json::json;
use tempfile::TempDir;

async fn open() -> (Store, TempDir) {
    let folder = TempDir::new().unwrap();
    (Store::open(&folder.path().join("db")).await.unwrap(), folder)
}

/// Runs each test on each backend.
macro_rules! on_both {
    ($($test:ident),*) => {$(
        mod $test {
            #[tokio::test]
            async fn sqlite() {
                let (store, _folder) = super::open().await;
                super::$test(store).await;
            }

            #[tokio::test]
            #[ignore = "needs PostgreSQL, which scripts/test installs"]
            async fn postgres() {
                let database = super::Postgres::start().await;
                super::$test(super::connect(&database, "one").await).await;
            }
        }
    )*};
}

on_both!(
    of_writers_with_one_view_one_wins_and_the_others_leave_nothing_and_harm_nobody,
    a_stale_epoch_is_refused_with_all_that_came_with_it,
    a_wake_up_is_written_with_its_events_and_replaced_by_the_next,
    a_page_of_large_events_is_short_and_leads_to_the_rest,
    words_are_found_by_their_beginnings_and_go_with_their_session,
    a_copy_holds_all_and_only_an_empty_store_takes_one,
    a_fork_of_several_pages_has_each_event_once_and_in_order,
    memos_go_with_their_session_and_the_first_stays,
    a_channel_keeps_its_latest_thousand_notifications,
    a_change_is_listed_by_when_it_last_differed_and_goes_with_its_session,
    a_change_that_is_set_aside_leaves_its_queue_until_its_session_commits_again,
    a_restored_backup_tells_each_change_that_would_go_on_by_itself,
    a_session_of_an_earlier_release_gets_a_state_and_a_project,
    upkeep_leaves_a_session_its_place_in_the_list
);

async fn connect(database: &Postgres, node: &str) -> Store {
    Store::connect(Address::parse(&database.url(), None).unwrap(), node).await.unwrap()
}

fn at(millis: i64) -> Timestamp {
    Timestamp::from_millis(millis)
}

/// One event for each text.
fn commit(id: &str, fence: Fence, texts: &[&str]) -> Commit {
    let session = json!({
        "id": id, "status": "idle", "cwd": "/", "agent": "native", "mode": "ask", "environment": "local", "turns": 0,
        "turn_after": 0, "usage": {}, "created_at": at(0), "updated_at": at(0),
    });
    let session: Session = serde_json::from_value(session).unwrap();
    let events = texts.iter().map(|text| (at(0), Warning { text: (*text).into() }.into())).collect();
    Commit::new(session, fence, events)
}

async fn of_writers_with_one_view_one_wins_and_the_others_leave_nothing_and_harm_nobody(store: Store) {
    let names: Vec<_> = (0..200).map(|number| (number / 4).to_string()).collect();
    let results = join_all(names.iter().map(|name| store.commit(commit(name, Fence::default(), &["a", "b"])))).await;
    assert_eq!(results.iter().filter(|result| result.is_ok()).count(), 50);
    assert!(results.iter().all(|result| matches!(result, Ok(_) | Err(Error::Conflict))));
    let feed = store.feed(0, 1000).await.unwrap().items;
    assert_eq!(feed.iter().map(|event| event.seq).collect::<Vec<_>>(), Vec::from_iter(1..=100));
    assert_eq!(*store.watch_feed_head().borrow(), 100);
}

async fn a_session_of_an_earlier_release_gets_a_state_and_a_project(store: Store) {
    use drover_protocol::{Ancestor, ChangeStatus, InteractionOpened, Status, TurnOutcome, WorktreeChange};
    let mut failed = commit("failed", Fence::default(), &["a"]);
    failed.session.outcome = Some(TurnOutcome::Failed);
    let mut merged = commit("merged", Fence::default(), &["a"]);
    merged.change =
        Some(WorktreeChange { session_id: "merged".into(), status: ChangeStatus::Merged, ..Default::default() });
    let mut broken = commit("broken", Fence::default(), &["a"]);
    broken.session.ancestors.push(Ancestor { id: "failed".into(), title: None, budget: None });
    let mut waiting = commit("waiting", Fence::default(), &["a"]);
    waiting.session.status = Status::Waiting;
    let mut asking = commit("asking", Fence::default(), &[]);
    asking.session.status = Status::Waiting;
    let opened = json!({"id": "i", "kind": "approval", "title": "Run a command", "body": "ls", "dismissible": false});
    asking.events.push((at(0), serde_json::from_value::<InteractionOpened>(opened).unwrap().into()));
    for old in [failed, merged, broken, waiting, asking] {
        store.commit(old).await.unwrap();
    }
    store.quarantine(&"broken".into(), "bad log".into()).await.unwrap();

    let list = async |query| {
        let sessions = store.sessions(query, 10).await.unwrap().items;
        sessions.iter().map(|it| format!("{} in {}", it.state.label(), it.project)).collect::<Vec<_>>()
    };
    assert_eq!(
        list(SessionQuery::default()).await,
        ["needs you in /", "waiting in /", "set aside in /", "merged in /", "failed in /"]
    );
    assert_eq!(store.session(&"asking".into()).await.unwrap().unwrap().0.detail, "Run a command");
    let below = SessionQuery { ancestor_id: Some("failed".into()), ..SessionQuery::default() };
    assert_eq!(list(below).await, ["set aside in /"]);
}

async fn a_stale_epoch_is_refused_with_all_that_came_with_it(store: Store) {
    let fence = store.commit(commit("s", Fence::default(), &["a"])).await.unwrap();
    let blob = Blob { id: "b".into(), media_type: "text/plain".into(), bytes: vec![1] };
    let stale = Commit { blobs: vec![blob], wake_at: Some(at(1)), ..commit("s", Fence { epoch: 1, ..fence }, &["b"]) };
    assert!(matches!(store.commit(stale).await, Err(Error::Conflict)));
    assert!(store.blob(&"s".into(), &"b".into()).await.unwrap().is_none());
    assert_eq!(due(&store, 9).await, (Vec::new(), None));
}

async fn due(store: &Store, now: i64) -> (Vec<SessionId>, Option<Timestamp>) {
    let due = store.wakeups(at(now)).await.unwrap();
    (due.sessions, due.next)
}

async fn a_wake_up_is_written_with_its_events_and_replaced_by_the_next(store: Store) {
    let fence = store.commit(Commit { wake_at: Some(at(5)), ..commit("s", Fence::default(), &["a"]) }).await.unwrap();
    assert_eq!(due(&store, 4).await, (Vec::new(), Some(at(5))));
    assert_eq!(due(&store, 5).await, (vec![SessionId::from("s")], None));
    store.commit(commit("s", fence, &["b"])).await.unwrap();
    assert_eq!(due(&store, 5).await, (Vec::new(), None));
}

async fn a_page_of_large_events_is_short_and_leads_to_the_rest(store: Store) {
    let large = "\0".repeat(500_000);
    store.commit(commit("s", Fence::default(), &[&large, &large, &large])).await.unwrap();
    let page = store.feed(0, 100).await.unwrap();
    assert_eq!((page.items.len(), page.next.as_deref()), (2, Some("2")));
    assert!(store.feed(2, 100).await.unwrap().items[0].data == EventData::from(Warning { text: large }));
}

#[tokio::test]
async fn each_earlier_format_opens_whole() {
    let mut files: Vec<_> = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/migrations/sqlite"))
        .unwrap()
        .map(|file| file.unwrap().path())
        .collect();
    files.sort();
    for format in 1..=files.len() {
        let folder = TempDir::new().unwrap();
        let (path, old) = (folder.path().join("db"), rusqlite::Connection::open(folder.path().join("db")).unwrap());
        files[..format].iter().for_each(|file| old.execute_batch(&std::fs::read_to_string(file).unwrap()).unwrap());
        let rows = r#"INSERT INTO events VALUES (1, NULL, 0, 'warning.raised', '{"text": "kept"}'); UPDATE store SET id = 'mine', head = 1"#;
        old.execute_batch(&format!("{rows}; PRAGMA user_version = {format}")).unwrap();
        let store = Store::open(&path).await.unwrap();
        assert_eq!((store.id(), store.commit(commit("s", Fence::default(), &["a"])).await.unwrap().head), ("mine", 2));
        assert_eq!(store.feed(0, 1).await.unwrap().items[0].data, Warning { text: "kept".into() }.into());
        assert_eq!(old.query_one("PRAGMA user_version", [], |row| row.get(0)), Ok(files.len() as i64));
    }
}

async fn say(store: &Store, id: &str, text: &str) {
    let events = vec![(at(0), Message::new("m".into(), Role::User, text).into())];
    store.commit(Commit { events, ..commit(id, Fence::default(), &[]) }).await.unwrap();
}

/// Each match's id and snippet.
async fn found(store: &Store, words: &str) -> Vec<String> {
    let query = SessionQuery { q: Some(words.into()), ..SessionQuery::default() };
    store
        .sessions(query, 9)
        .await
        .unwrap()
        .items
        .into_iter()
        .map(|one| format!("{} {}", one.id, one.snippet.unwrap()))
        .collect()
}

async fn words_are_found_by_their_beginnings_and_go_with_their_session(store: Store) {
    say(&store, "a", "Mend src/Zürich_map.rs 東京都").await;
    say(
        &store,
        "b",
        &format!(
            "mend\0ing {} {}",
            "x".repeat(9000),
            (0..200_000).map(|number| format!("w{number} ")).collect::<String>()
        ),
    )
    .await;
    for words in ["zuri MEND", "map.rs", "京都"] {
        assert_eq!(found(&store, words).await, ["a Mend src/Zürich_map.rs 東京都"], "{words}");
    }
    for words in ["rich", "都京", "' | ! \" \\ :*", "mend OR nothing"] {
        assert_eq!(found(&store, words).await, [""; 0], "{words}");
    }
    assert_eq!(
        (found(&store, "mend").await.len(), store.session_ids_with_prefix("\0", false).await.unwrap()),
        (2, Vec::new())
    );
    store.delete(&"a".into(), at(1)).await.unwrap();
    assert_eq!(found(&store, "zuri").await, [""; 0]);
}

async fn a_copy_holds_all_and_only_an_empty_store_takes_one(store: Store) {
    let ((source, _folder), (back, _other)) = (open().await, open().await);
    say(&source, "a", "some\0 words").await;
    let blob = Blob { id: "b".into(), media_type: "text/plain".into(), bytes: vec![0, 255] };
    source.put_blob(&"a".into(), blob.clone()).await.unwrap();
    source.copy_to(store.clone()).await.unwrap();
    assert!(matches!(source.copy_to(store.clone()).await, Err(Error::NotEmpty)));
    assert_eq!(store.commit(commit("s", Fence::default(), &["next"])).await.unwrap().head, 2);
    store.copy_to(back.clone()).await.unwrap();
    assert_eq!((found(&store, "wor").await.len(), found(&back, "wor").await.len()), (1, 1));
    assert_eq!(
        (back.blob(&"a".into(), &blob.id).await.unwrap(), back.check().await.unwrap()),
        (Some(blob), (Vec::new(), 2))
    );
    assert_eq!(back.feed(0, 9).await.unwrap(), store.feed(0, 9).await.unwrap());
}

async fn a_fork_of_several_pages_has_each_event_once_and_in_order(store: Store) {
    let numbers: Vec<_> = (1..=450).map(|number| number.to_string()).collect();
    let texts: Vec<_> = numbers.iter().map(String::as_str).collect();
    store.commit(commit("source", Fence::default(), &texts)).await.unwrap();
    let source = Source { session: "source".into(), through: 430, adapt: Box::new(|_| {}) };
    let closing = commit("fork", Fence::default(), &["closing"]);
    store.fork(source, closing.session, closing.events).await.unwrap();

    let copied = store.events(&"fork".into(), 0, 1000).await.unwrap().items;
    let copied: Vec<_> = copied.into_iter().map(|event| (event.at, event.data)).collect();
    assert_eq!(copied, commit("fork", Fence::default(), &[&texts[..430], &["closing"][..]].concat()).events);
}

async fn memos_go_with_their_session_and_the_first_stays(store: Store) {
    say(&store, "a", "").await;
    for (value, session) in [(1, "gone"), (2, "a"), (3, "a")] {
        let kept = store
            .put_key_value_if_absent(KeyValue::new("s", "k", value).of_session(&session.into()), None)
            .await
            .unwrap();
        assert_eq!(kept, (value > 1).then_some(2));
    }
    store.delete(&"a".into(), at(1)).await.unwrap();
    assert_eq!(store.key_values::<u8>("s").await.unwrap(), []);
}

async fn a_channel_keeps_its_latest_thousand_notifications(store: Store) {
    let delivery = |number: i64| {
        let notification = json!({"category": "finished", "title": "", "body": "", "link": "", "at": at(number)});
        let delivery = json!({
            "id": number.to_string(), "channel": "c", "notification": notification, "status": "pending", "attempts": 0, "due_at": at(number),
        });
        (serde_json::from_value(delivery).unwrap(), number.to_string())
    };
    store.add_deliveries((0..=1000).map(delivery).collect(), None).await.unwrap();
    let kept = store.pending_deliveries("c").await.unwrap();
    assert_eq!(kept[0].id, "1");
}

/// Whether any of the store's files has a word that ends in `zzqqxx`.
fn holds_marked_word(folder: &TempDir) -> bool {
    let mut files = std::fs::read_dir(folder.path()).unwrap().map(|file| std::fs::read(file.unwrap().path()).unwrap());
    files.any(|file| file.windows(6).any(|bytes| bytes == b"zzqqxx"))
}

#[tokio::test]
async fn no_word_stays_in_the_file_when_one_deletion_follows_another() {
    // Each merge adds levels to the search index, while a small index stays on the lowest.
    let (store, folder) = open().await;
    say(&store, "kept", "staying words").await;
    for (round, (messages, words)) in [(2, 20_000), (1, 500), (5, 20_000), (1, 20_000)].into_iter().enumerate() {
        let id = format!("gone-{round}");
        let text: Vec<_> = (0..words).map(|number| format!("w{number}zzqqxx")).collect();
        let events = vec![(at(0), Message::new("m".into(), Role::User, text.join(" ")).into()); messages];
        store.commit(Commit { events, ..commit(&id, Fence::default(), &[]) }).await.unwrap();
        store.delete(&id.as_str().into(), at(1)).await.unwrap();
        assert!(!holds_marked_word(&folder), "{id}");
    }
    assert_eq!((found(&store, "staying").await.len(), found(&store, "filler").await.len()), (1, 0));
    assert_eq!(store.check().await.unwrap().0, Vec::<String>::new());
}

#[tokio::test]
async fn no_word_of_a_deleted_session_stays_in_the_file_whatever_its_size() {
    // The first leaves the search index word by word, the second in one merge, and the third in several.
    for (messages, words) in [(1, 3), (1, 20_000), (20, 20_000)] {
        let (store, folder) = open().await;
        let text: Vec<_> = (0..words).map(|number| format!("w{number}zzqqxx")).collect();
        say(&store, "kept", "staying words").await;
        let events = vec![(at(0), Message::new("m".into(), Role::User, text.join(" ")).into()); messages];
        store.commit(Commit { events, ..commit("gone", Fence::default(), &[]) }).await.unwrap();
        assert!(holds_marked_word(&folder));
        store.delete(&"gone".into(), at(1)).await.unwrap();
        assert!(!holds_marked_word(&folder), "{messages} of {words} words");
        assert_eq!(found(&store, "staying").await.len(), 1);
        assert_eq!(store.check().await.unwrap().0, Vec::<String>::new());
    }
}
