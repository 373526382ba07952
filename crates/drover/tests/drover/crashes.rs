//! Nothing is lost when something dies.

use drover_testkit::{Gate, Reply, Signal, assert_holds, eventually, is_alive, say, signal, until};
use serde_json::json;

use crate::{HOLD, installed, shell, started};

#[tokio::test]
async fn an_approval_outlives_a_crash_and_its_command_runs_once() {
    let mut drover = started().await;
    drover.model.on("MARK", [shell("echo x >> ran"), say("done")]);
    let session = drover.begin_with("MARK", json!({"mode": "ask"})).await;
    let asked = drover.pending().await;
    drover.restart().await;
    assert_eq!((drover.pending().await, drover.read("ran")), (asked.clone(), String::new()));
    drover.allow(&asked).await;
    drover.finish(&session).await;
    assert_eq!(drover.read("ran"), "x\n");
}

#[tokio::test]
async fn a_command_outlives_a_crash_whether_it_ends_before_or_after_the_restart() {
    for ends_first in [true, false] {
        let mut drover = started().await;
        drover.model.on("MARK", [shell(&format!("echo $$ >> pid; echo early; {HOLD}; echo $((6*7))")), say("done")]);
        let session = drover.begin("MARK").await;
        let pid = drover.pid_in("pid").await;
        drover.crash().await;
        if ends_first {
            drover.write("go", "");
            until("the command to end", || !is_alive(pid)).await;
        }
        drover.start().await;
        drover.write("go", "");
        drover.finish(&session).await;
        assert_eq!(drover.read("pid").lines().count(), 1);
        assert!(drover.model.last("MARK").mentions("early\n42"));
    }
}

#[tokio::test]
async fn an_executor_that_leaves_leaves_a_finished_commands_result_behind() {
    let mut drover = installed().await;
    // Long enough for a command that has only to exit.
    drover.configure("executor.grace_seconds = 5", "");
    drover.start().await;
    drover.model.on("MARK", [shell(&format!("echo $$ >> pid; {HOLD}; echo $((6*7))")), say("done")]);
    let session = drover.begin("MARK").await;
    drover.pid_in("pid").await;
    drover.crash().await;
    drover.write("go", "");
    until("the executor to leave", || drover.executor_ids().is_empty()).await;
    drover.start().await;
    drover.finish(&session).await;
    let result = drover.event(&session, "tool.finished", 1).await;
    assert_eq!([&result["outcome"], &result["output"]], ["ok", "42\n"]);
}

#[tokio::test]
async fn a_cut_stream_keeps_its_text_and_is_asked_again() {
    let mut drover = started().await;
    drover.model.on("MARK", [Reply::in_turn([say("the first half").stall(), say("whole")])]);
    let session = drover.begin("MARK").await;
    let saved = "SELECT count(*) FROM drafts";
    let store = rusqlite::Connection::open(drover.home.join("drover.db")).unwrap();
    until("the draft to be saved", || store.query_one(saved, [], |row| row.get(0)) == Ok(1)).await;
    drover.restart().await;
    assert_eq!(drover.finish(&session).await, "whole");
    let failed = drover.event(&session, "step.failed", 1).await;
    assert_eq!((&failed["cause"], &failed["partial"]), (&json!("restart"), &json!("the first half")));
}

#[tokio::test]
async fn when_the_executor_dies_too_the_outcome_is_unknown_and_nothing_is_repeated() {
    let mut drover = started().await;
    drover.model.on("MARK", [shell(&format!("echo $$ >> pid; {HOLD}")), shell("echo again"), say("done")]);
    let session = drover.begin("MARK").await;
    let pid = drover.pid_in("pid").await;
    drover.crash().await;
    signal(drover.executor_ids()[0], Signal::KILL);
    until("the command to die with its executor", || !is_alive(pid)).await;
    drover.start().await;
    drover.finish(&session).await;
    let results = drover.events(&session, "tool.finished").await;
    assert_eq!([&results[0]["outcome"], &results[1]["output"]], ["unknown", "again\n"]);
    assert_eq!(drover.read("pid").lines().count(), 1);
}

#[tokio::test]
async fn sigterm_stops_cleanly_and_the_next_start_resumes_every_turn() {
    let (mut drover, gate) = (started().await, Gate::new());
    drover.model.on("STREAM", [say("a").wait(&gate).say("b")]);
    drover.model.on("COMMAND", [shell(&format!("echo $$ > pid; {HOLD}")), say("c")]);
    let (streaming, running) = (drover.begin("STREAM").await, drover.begin("COMMAND").await);
    let _watcher = drover.follow(&streaming).await;
    gate.reached(1).await;
    let pid = drover.pid_in("pid").await;
    drover.terminate().await.exits(0);
    assert!(is_alive(pid) && !drover.home.join("server.json").exists());
    gate.open();
    drover.write("go", "");
    drover.start().await;
    assert_eq!([drover.finish(&streaming).await, drover.finish(&running).await], ["ab", "c"]);
}

#[tokio::test]
async fn an_executor_with_no_server_ends_its_processes_after_the_grace_and_leaves_at_once_if_it_holds_nothing() {
    let mut drover = installed().await;
    drover.configure("executor.grace_seconds = 0.2", "");
    drover.start().await;
    drover.model.on("MARK", [shell(&format!("setsid sh -c 'echo $$ > pid; {HOLD}' & wait")), say("done")]);
    let session = drover.begin("MARK").await;
    let pid = drover.pid_in("pid").await;
    drover.crash().await;
    until("the executor to leave", || !is_alive(pid) && drover.executor_ids().is_empty()).await;

    drover.configure("", "");
    drover.start().await;
    drover.finish(&session).await;
    drover.calls(json!({}), &[("glob", json!({"pattern": "*"}))]).await;
    assert_eq!(drover.executor_ids().len(), 1);
    drover.crash().await;
    until("the executor to leave", || drover.executor_ids().is_empty()).await;
}

#[tokio::test]
async fn a_session_that_cannot_be_replayed_is_set_aside_and_harms_no_other() {
    let mut drover = started().await;
    drover.model.on("MARK", [Reply::in_turn([Reply::new().stall(), Reply::new().stall(), say("done")])]);
    let (bad, good) = (drover.begin("MARK").await, drover.begin("MARK").await);
    drover.model.asked("MARK", 2).await;
    drover.crash().await;
    let damage = "UPDATE events SET data = '{\"turn\": oops' WHERE session_id = ?1 AND type = 'turn.started'";
    assert_eq!(rusqlite::Connection::open(drover.home.join("drover.db")).unwrap().execute(damage, [&bad]), Ok(1));
    drover.start().await;
    drover.finish(&good).await;
    eventually("the report", async || (drover.get("/status").await["set_aside"] == json!([bad])).then_some(())).await;
    let refusal = drover.attempt("POST", &format!("/sessions/{bad}/messages"), json!({"text": "more"})).await;
    refusal.refuses(409, "set_aside", "turn.started");
    assert_holds(&drover.cli(&["sessions", "export", &bad]).await.exits(0).stdout, "oops");
    drover.cli(&["doctor"]).await.prints("is set aside");
    drover.cli(&["sessions", "delete", &bad]).await.exits(0);
}

#[tokio::test]
async fn a_store_from_a_newer_release_or_of_rubbish_is_refused_untouched() {
    let mut drover = started().await;
    drover.terminate().await;
    let path = drover.home.join("drover.db");
    rusqlite::Connection::open(&path).unwrap().execute_batch("PRAGMA user_version = 999").unwrap();
    for (content, words) in [(std::fs::read(&path).unwrap(), "from a newer Drover"), (vec![b'x'; 9000], "damaged")] {
        std::fs::write(&path, &content).unwrap();
        drover.cli(&["serve", "--listen", "127.0.0.1:0"]).await.exits(1).says(words);
        drover.cli(&["sessions"]).await.exits(1).says(words);
        assert!(std::fs::read(&path).unwrap() == content);
    }
}

#[tokio::test]
async fn an_outside_agent_whose_executor_dies_while_it_starts_is_started_again() {
    let drover = started().await;
    let script = "if [ -e pid ]; then echo second start >&2; exit 1; fi; echo $$ > pid; exec sleep 600";
    drover.configure("", &format!("[agents.slow]\nkind = 'acp'\ncommand = ['sh', '-c', '{script}']"));
    let session = drover.begin_with("MARK", json!({"agent": "slow", "mode": "full"})).await;
    drover.pid_in("pid").await;
    drover.executor_ids().into_iter().for_each(|id| signal(id, Signal::KILL));
    assert_holds(&drover.event(&session, "turn.finished", 1).await["text"], "second start");
}
