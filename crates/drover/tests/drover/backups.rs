//! A store that has been restored from a backup resumes nothing by itself.

use std::fs;

use drover_testkit::{Drover, Postgres, assert_holds, call, eventually, say, until};
use serde_json::json;

use crate::{HOLD, installed, shell, started, text};

/// Starts a turn that waits for the file `go`, and then deploys.
async fn begin_deploying(drover: &Drover) -> String {
    drover.model.on("DEPLOY", [shell(&format!("touch began; {HOLD}")), shell("echo x >> deployed"), say("done")]);
    let session = drover.begin("DEPLOY").await;
    until("the command", || drover.work.join("began").exists()).await;
    session
}

async fn finish_and_stop(drover: &mut Drover, session: &str) {
    drover.write("go", "");
    drover.finish(session).await;
    drover.terminate().await;
}

async fn was_ended(drover: &Drover, session: &str) {
    let finished = drover.event(session, "turn.finished", 1).await;
    assert_eq!(finished["outcome"], "failed");
    assert_holds(&finished["text"], "restored from a backup");
}

/// Puts a file of the workspace in place of the store.
pub fn put_back(drover: &Drover, backup: &str) {
    for journal in ["drover.db-wal", "drover.db-shm"] {
        drop(fs::remove_file(drover.home.join(journal)));
    }
    fs::copy(drover.work.join(backup), drover.home.join("drover.db")).expect("a backup");
}

/// As on a new machine, the home knows nothing of the store.
fn forget_position(drover: &Drover) {
    fs::remove_file(drover.home.join("store.position")).expect("a position");
}

/// An ordinary crash must still resume.
async fn resumes_after_a_crash(drover: &mut Drover, session: &str, turn: usize) {
    drover.model.on("AGAIN", [shell("touch waits; until [ -e again ]; do sleep 0.02; done"), say("resumed")]);
    drover.message(session, "AGAIN").await;
    until("the command", || drover.work.join("waits").exists()).await;
    drover.restart().await;
    drover.write("again", "");
    assert_eq!(drover.finish_turn(session, turn).await, "resumed");
}

#[tokio::test]
async fn a_backups_turns_children_runs_and_approvals_are_ended_and_can_be_taken_up() {
    let mut drover = started().await;
    let session = begin_deploying(&drover).await;
    drover.model.on("LATER", [shell("echo x >> later"), say("done")]);
    drover.post(&format!("/sessions/{session}/messages"), json!({"text": "LATER", "queue": true})).await;
    drover.model.on("PARENT", [call("spawn", json!({"task": "ASKS", "mode": "ask"})), say("done")]);
    drover.model.on("ASKS", [shell("echo x >> asked"), say("done")]);
    let parent = drover.begin("PARENT").await;
    let asked = drover.pending().await;
    fs::create_dir(drover.home.join("workflows")).unwrap();
    let steps =
        format!("steps: [{{id: a, run: 'touch ran; {HOLD}'}}, {{id: b, needs: [a], run: 'echo x >> shipped'}}]");
    fs::write(drover.home.join("workflows/w.yaml"), steps).unwrap();
    let run = json!({"workflow": "w", "session": {"cwd": drover.work, "mode": "full"}});
    let run = text(&drover.post("/workflow-runs", run).await["id"]).to_owned();
    until("the first step", || drover.work.join("ran").exists()).await;
    drover.cli(&["store", "backup", "backup.db"]).await.exits(0);

    drover.allow(&asked).await;
    drover.write("go", "");
    drover.finish(&parent).await;
    drover.finish(&run).await;
    drover.finish_turn(&session, 2).await;
    drover.terminate().await;
    put_back(&drover, "backup.db");
    forget_position(&drover);
    let requests = drover.model.requests().len();
    drover.start().await;
    for id in [&session, &parent, &run, text(&asked["session_id"])] {
        was_ended(&drover, id).await;
    }
    assert_eq!(drover.resolve(&asked, json!({"decision": "allow"})).await.status, 409);
    assert_eq!(drover.get("/sessions?status=idle").await["items"].as_array().unwrap().len(), 4);
    assert_eq!(["deployed", "later", "asked", "shipped"].map(|name| drover.read(name)), ["x\n"; 4]);
    assert_eq!(drover.model.requests().len(), requests);

    drover.cli(&["workflow", "retry", &run]).await.exits(0);
    resumes_after_a_crash(&mut drover, &session, 2).await;
    assert!(drover.model.last("AGAIN").mentions("restored from a backup"));
}

#[tokio::test]
async fn a_backups_letters_and_due_runs_start_nothing_and_its_schedules_go_on() {
    let mut drover = started().await;
    drover.model.on("TICK", [say("done")]);
    let idle = drover.session(json!({})).await;
    let schedule = json!({"cron": "0 0 1 1 *", "missed": "all", "prompt": "TICK", "session": {"cwd": drover.work}});
    let schedule = text(&drover.post("/schedules", schedule).await["id"]).to_owned();
    drover.terminate().await;
    // The backup is an old one, and caught two letters on their way.
    let message = json!({"type": "message", "queue": false, "message": {"id": "m", "role": "user", "text": "TICK"}});
    let age = format!(
        "UPDATE events SET data = json_set(data, '$.next', '2020-01-01T00:00:00Z') WHERE type = 'schedule.saved';
         INSERT INTO letters VALUES ('{idle}', 'a', 1, '{message}', NULL), ('{schedule}', 'b', 1, '{{\"type\": \"trigger\"}}', NULL)"
    );
    rusqlite::Connection::open(drover.home.join("drover.db")).unwrap().execute_batch(&age).unwrap();
    drover.cli(&["store", "backup", "backup.db"]).await.exits(0);
    put_back(&drover, "backup.db");

    drover.start().await;
    let path = format!("/schedules/{schedule}/runs");
    let run = eventually("a run", async || drover.get(&path).await["items"].get(0).cloned()).await;
    assert_eq!((run["status"].as_str(), run["number"].as_u64()), (Some("skipped"), Some(1)));
    assert!(drover.get(&format!("/schedules/{schedule}")).await["next"][0].is_string());
    // Its answer comes after the session's letters have been read.
    drover.post(&format!("/sessions/{idle}/interrupt"), json!({})).await;
    assert!(drover.events(&idle, "turn.started").await.is_empty() && drover.model.seen("TICK").is_empty());
}

#[tokio::test]
async fn a_copy_that_sqlite_made_is_known_by_being_behind_each_time_it_is_put_back() {
    let mut drover = started().await;
    let session = begin_deploying(&drover).await;
    let copy = format!("VACUUM INTO '{}'", drover.work.join("copy.db").display());
    rusqlite::Connection::open(drover.home.join("drover.db")).unwrap().execute_batch(&copy).unwrap();
    finish_and_stop(&mut drover, &session).await;
    for _ in 0..2 {
        put_back(&drover, "copy.db");
        drover.start().await;
        was_ended(&drover, &session).await;
        drover.terminate().await;
    }
    assert_eq!(drover.read("deployed"), "x\n");
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which scripts/test installs"]
async fn a_backup_of_postgres_resumes_nothing_whichever_way_it_comes_back() {
    let (mut drover, database) = (installed().await, Postgres::start().await);
    let use_database =
        |drover: &Drover, database: &Postgres| drover.configure("", &format!("[store]\nurl = {:?}", database.url()));
    use_database(&drover, &database);
    drover.start().await;
    let session = begin_deploying(&drover).await;
    let dump = database.dump().await;
    drover.cli(&["store", "backup", "backup.db"]).await.exits(0);
    finish_and_stop(&mut drover, &session).await;

    let (from_dump, from_file) = (Postgres::start().await, Postgres::start().await);
    from_dump.load(&dump).await;
    put_back(&drover, "backup.db");
    drover.configure("", "");
    drover.cli(&["store", "migrate", "--to", &from_file.url()]).await.exits(0);
    database.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public").await;
    database.load(&dump).await;
    for restored in [&from_dump, &from_file, &database] {
        forget_position(&drover);
        use_database(&drover, restored);
        drover.start().await;
        was_ended(&drover, &session).await;
        drover.terminate().await;
    }
    assert_eq!(drover.read("deployed"), "x\n");
    drover.start().await;
    resumes_after_a_crash(&mut drover, &session, 2).await;
}

#[tokio::test]
async fn a_whole_home_that_is_restored_does_not_resume() {
    let mut drover = crate::started().await;
    drover.model.on("MARK", [shell("touch asked"), say("done")]);
    let session = drover.begin_with("MARK", json!({"mode": "ask"})).await;
    drover.pending().await;
    drover.terminate().await;
    crate::machines::by_hand(
        &drover,
        "cd ~/.drover; for file in drover.db* store.position; do cp -p $file copy; mv copy $file; done",
    );
    drover.start().await;
    was_ended(&drover, &session).await;
}
