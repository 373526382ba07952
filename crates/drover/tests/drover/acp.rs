//! `drover acp`, driven as an editor would.

use drover_testkit::{Process, say};
use serde_json::json;

use crate::{machines::node_command, shell, started, text};

#[tokio::test]
#[ignore = "needs acpx, which scripts/test installs"]
async fn acpx_drives_a_session_with_permissions_and_loads_it_again() {
    let drover = started().await;
    let agent = format!("{} acp --mode ask", env!("CARGO_BIN_EXE_drover"));
    let acpx = async |words: &[&str]| {
        let mut command = node_command(&drover, "acpx");
        command.env("DROVER_HOME", &drover.home).args(["--agent", &agent, "--ttl", "1"]).args(words);
        Process::piped(command).finish().await
    };
    drover.model.on("FIRST", [shell("echo x >> ran"), say("ANSWER-ONE")]);
    drover.model.on("SECOND", [shell("echo x >> ran"), say("ANSWER-TWO")]);
    acpx(&["sessions", "new"]).await.exits(0);
    acpx(&["--approve-all", "prompt", "FIRST"]).await.exits(0).prints("echo x >> ran").prints("ANSWER-ONE");
    acpx(&["--deny-all", "prompt", "SECOND"]).await.prints("ANSWER-TWO");
    assert!(drover.read("ran") == "x\n" && drover.model.last("SECOND").mentions("ANSWER-ONE"));
    acpx(&["sessions", "close"]).await.exits(0);
}

#[tokio::test]
async fn a_session_that_waits_is_loaded_asked_about_and_cancelled() {
    let drover = started().await;
    drover.model.on("MARK", [shell("touch ran"), say("ANSWER")]);
    let session = drover.begin_with("MARK", json!({"mode": "ask"})).await;
    drover.pending().await;
    let mut editor = Process::piped(drover.command(&["acp"]));
    editor.send(format!(
        "nonsense\n{}\n",
        json!({"id": 1, "method": "session/load", "params": {"sessionId": session, "cwd": "/"}})
    ));
    for words in ["-32700", "user_message_chunk", "session/request_permission"] {
        editor.shows(words).await;
    }
    editor.send(format!("{}\n", json!({"id": 0, "result": {"outcome": {"outcome": "selected", "optionId": "allow"}}})));
    editor.shows("ANSWER").await;
    assert!(drover.work.join("ran").exists());

    drover.finish(&session).await;
    editor.send(format!("{}\n", json!({"id": 2, "method": "session/prompt", "params": {"sessionId": session, "prompt": [{"type": "text", "text": "MARK"}]}})));
    let asked = drover.pending().await;
    editor.send(format!(
        "{}\n{}\n",
        json!({"method": "session/cancel", "params": {"sessionId": session}}),
        json!({"id": 3, "method": "unheard/of"})
    ));
    for words in [r#""stopReason":"cancelled""#, "-32601"] {
        editor.shows(words).await;
    }
    assert_eq!(drover.get(&format!("/interactions/{}", text(&asked["id"]))).await["status"], "withdrawn");

    let prompt = json!({"sessionId": session, "prompt": [{"type": "text", "text": "MARK"}]});
    drover.model.on("MARK", [shell("touch again")]);
    editor.send(format!(
        "{}\n{}\n",
        json!({"id": 4, "method": "session/prompt", "params": prompt}),
        json!({"method": "session/cancel", "params": {"sessionId": session}})
    ));
    editor.shows(r#""id":4,"result":{"stopReason":"cancelled""#).await;
}

#[tokio::test]
async fn a_late_answer_answers_no_other_request_and_the_editor_is_told() {
    let drover = started().await;
    drover.model.on("MARK", [shell("touch first"), shell("touch second")]);
    let session = drover.begin_with("MARK", json!({"mode": "ask"})).await;
    let first = drover.pending().await;
    let mut editor = Process::piped(drover.command(&["acp"]));
    let load = json!({"id": 1, "method": "session/load", "params": {"sessionId": session, "cwd": "/"}});
    editor.send(format!("{load}\n"));
    editor.shows("work: touch first").await;
    drover.resolve(&first, json!({"decision": "deny"})).await;
    editor.shows("work: touch second").await;
    editor.send(format!("{}\n", json!({"id": 0, "result": {"outcome": {"outcome": "selected", "optionId": "allow"}}})));
    editor.shows("already been denied").await;
    assert_eq!(drover.pending().await["body"], "touch second");
}
