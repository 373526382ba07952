//! Sessions between nodes.

use drover_testkit::{Gate, Reply, Role, Signal, assert_holds, call, eventually, say, signal, until};
use serde_json::json;

use super::{Cluster, LONG_LEASE, far, id_of, sees};
use crate::{HOLD, PNG, shell, text};

#[tokio::test]
#[ignore = "needs PostgreSQL, which scripts/test installs"]
async fn any_node_takes_any_request_and_shows_deltas() {
    let (cluster, gate) = (Cluster::start(LONG_LEASE).await, Gate::new());
    let [owner, other] = &cluster.nodes;
    let command = format!("echo $GIVEN-live; {HOLD}");
    owner.model.on(
        "MARK",
        [say("a ").wait(&gate).say("word").call("shell", json!({"command": command})), say("never").stall()],
    );
    let session = owner.session(json!({"environment": "box", "mode": "ask"})).await;
    let (path, mut stream) = (format!("/sessions/{session}"), other.follow(&session).await);
    let message = json!({"text": "MARK", "images": [{"data": PNG}], "env": {"GIVEN": "seen", "PATH": "/usr/bin:/bin"}});
    for node in [other, owner] {
        let sent = node
            .send(node.api("POST", &format!("{path}/messages")).header("idempotency-key", "once").json(&message))
            .await;
        assert_eq!(sent.status, 202, "{}", sent.text);
    }
    stream.find(|update| update["type"] == "delta" && update["data"]["text"] == "a ").await;
    gate.open();
    let asked = other.pending().await;
    other.attempt("PATCH", &path, json!({"mode": "full"})).await;
    other.allow(&asked).await;
    other.resolve(&asked, json!({"decision": "deny"})).await.refuses(409, "already_resolved", "allowed");
    stream.find(|update| update["type"] == "delta" && update["data"]["text"] == "seen-live\n").await;
    other.attempt("POST", &format!("{path}/compact"), json!({})).await;
    other.post(&format!("{path}/interrupt"), json!({})).await;
    assert_eq!(stream.find(|update| update["type"] == "turn.finished").await["data"]["outcome"], "interrupted");
    other.attempt("DELETE", &format!("{path}/messages/none"), json!({})).await.refuses(
        409,
        "not_queued",
        "no longer queued",
    );
    assert_eq!(
        (other.get(&path).await["node"].take(), other.events(&session, "turn.started").await.len()),
        (json!(id_of(owner)), 1)
    );

    let mut own = owner.follow(&session).await;
    other.attempt("DELETE", &path, json!({})).await;
    while own.next().await.is_some() {}
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which scripts/test installs"]
async fn a_drain_hands_over_commands_steps_waits_and_schedules_without_waiting_for_a_lease() {
    let mut cluster = Cluster::start(LONG_LEASE).await;
    let [first, second] = &mut cluster.nodes;
    first.model.on("RUNS", [shell(&format!("echo x >> ran; {HOLD}; echo $((6 * 7))")), say("done")]);
    first.model.on("THINKS", [Reply::in_turn([say("half").stall(), say("whole")])]);
    first.model.on(
        "LEAVES",
        [call("shell", json!({"command": format!("{HOLD}; echo LATE-$((1))"), "background": true})), say("waiting")],
    );
    first.model.on("LATE-1", [say("heard")]);
    first.model.on("ASKS", [call("ask", json!({"question": "Well?"})), say("thanks")]);
    first.model.on("TICK", [say("tock")]);
    let mut sessions = Vec::new();
    for mark in ["RUNS", "THINKS", "LEAVES", "ASKS"] {
        sessions.push(first.begin_with(mark, far()).await);
    }
    let schedule = first.post("/schedules", json!({"every_seconds": 1, "prompt": "TICK", "session": {"cwd": first.work, "environment": "box", "mode": "full"}})).await;
    first.event(&sessions[2], "turn.waiting", 1).await;
    first.model.asked("THINKS", 1).await;
    until("the command", || first.read("ran") == "x\n").await;
    let asked = first.pending().await;
    first.terminate().await.exits(0);

    first.write("go", "");
    assert_eq!(second.resolve(&asked, json!({"decision": "submit", "content": {"answer": "yes"}})).await.status, 200);
    for (session, answer) in sessions.iter().zip(["done", "whole", "heard", "thanks"]) {
        assert_eq!(second.finish(session).await, answer);
    }
    assert_eq!(
        (first.read("ran"), first.model.last("RUNS").texts(Role::Tool).concat().contains("42")),
        ("x\n".into(), true)
    );
    first.model.asked("TICK", first.model.seen("TICK").len() + 2).await;
    let runs = second.get(&format!("/schedules/{}/runs", text(&schedule["id"]))).await["items"].take();
    assert!(runs.as_array().unwrap().windows(2).all(|pair| pair[0]["due"] != pair[1]["due"]));
    second.cli(&["nodes"]).await.exits(0).prints("stopped").prints(&id_of(second));
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which scripts/test installs"]
async fn a_node_that_thaws_after_a_takeover_changes_nothing() {
    let (cluster, gate) = (Cluster::start(3).await, Gate::new());
    let [frozen, other] = &cluster.nodes;
    let (late, timely) = (shell("echo late >> ran").after(&gate), shell(&format!("echo timely >> ran; {HOLD}")));
    frozen.model.on("MARK", [Reply::in_turn([late, timely]), say("done")]);
    let session = frozen.begin_with("MARK", far()).await;
    gate.reached(1).await;
    signal(frozen.server_id().unwrap(), Signal::STOP);
    gate.open();
    until("the other node's command", || frozen.read("ran") == "timely\n").await;
    signal(frozen.server_id().unwrap(), Signal::CONT);
    sees(other, &id_of(frozen), "up").await;
    frozen.write("go", "");
    assert_eq!((frozen.finish(&session).await, frozen.read("ran")), ("done".into(), "timely\n".into()));
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which scripts/test installs"]
async fn a_pinned_session_is_served_by_its_node_and_says_when_that_is_away() {
    let mut cluster = Cluster::start(LONG_LEASE).await;
    let [home, other] = &mut cluster.nodes;
    home.write_settings(super::settings(home).replace("agent.checkpoints = false", ""));
    home.model.on("EDITS", [shell("echo $GIVEN > made"), say("made")]);
    home.model.on("HOLDS", [shell(&format!("echo x >> ran; {HOLD}")), say("held")]);
    let session = home.session(json!({})).await;
    let path = format!("/sessions/{session}");
    other.post(&format!("{path}/messages"), json!({"text": "EDITS", "env": {"GIVEN": "seen"}})).await;
    other.finish(&session).await;
    assert_holds(&other.get(&format!("{path}/diff")).await["patch"], "+seen");
    other.post(&format!("{path}/rewind"), json!({"turn": 1})).await;
    assert_eq!((home.read("made"), other.executor_ids()), (String::new(), Vec::new()));
    assert_eq!(other.post(&format!("{path}/fork"), json!({})).await["node"], id_of(home));

    crate::machines::repository(home);
    let in_worktree = home.session(json!({"worktree": true})).await;
    let schedule =
        other.post("/schedules", json!({"every_seconds": 9999, "prompt": "later", "session_id": session})).await;
    assert_eq!(
        cluster.database.sql(&format!("SELECT pinned FROM sessions WHERE id = '{}'", text(&schedule["id"]))).await,
        "0"
    );
    home.message(&session, "HOLDS").await;
    until("the command", || home.read("ran") == "x\n").await;
    home.terminate().await;
    let away = format!("on the node {}", id_of(home));
    assert_holds(&other.get(&path).await["notice"], &away);
    other.cli(&["sessions", "show", &session]).await.prints(&away);
    other.attempt("POST", &format!("{path}/messages"), json!({"text": "more"})).await.refuses(503, "node_away", &away);
    other.attempt("POST", &format!("{path}/interrupt"), json!({})).await.refuses(503, "node_away", &away);
    for route in ["skills", "commands", "workflows", "mcp"] {
        let listed = other.attempt("GET", &format!("/{route}?session_id={session}"), json!({})).await;
        listed.refuses(503, "node_away", &away);
    }
    assert_eq!(other.attempt("DELETE", &format!("/sessions/{in_worktree}"), json!({})).await.status, 204);
    home.write("go", "");
    home.start().await;
    assert_eq!((other.finish_turn(&session, 2).await, home.read("ran")), ("held".into(), "x\n".into()));
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which scripts/test installs"]
async fn while_the_database_is_down_nothing_is_acknowledged_and_afterwards_all_goes_on() {
    let mut cluster = Cluster::start(LONG_LEASE).await;
    let [node] = &cluster.nodes;
    node.model.on("MARK", [shell(&format!("echo x >> ran; {HOLD}; echo y >> ran; echo $((6 * 7))")), say("done")]);
    let session = node.begin_with("MARK", far()).await;
    until("the command", || node.read("ran") == "x\n").await;
    let status = async |path| node.send(node.request("GET", path)).await.status;
    assert_eq!(status("/readyz").await, 200);

    cluster.database.crash().await;
    node.write("go", "");
    until("the command to end", || node.read("ran") == "x\ny\n").await;
    assert_eq!((status("/readyz").await, status("/healthz").await), (503, 200));
    node.attempt("POST", &format!("/sessions/{session}/messages"), json!({"text": "REFUSED"})).await.refuses(
        503,
        "store_down",
        "cannot be reached",
    );
    cluster.database.resume().await;
    eventually("the node to be ready", async || {
        (node.model.seen("MARK").len() > 1 && status("/readyz").await == 200).then_some(())
    })
    .await;
    assert_eq!((node.finish(&session).await, node.read("ran")), ("done".into(), "x\ny\n".into()));
    assert!(node.model.last("MARK").mentions("42") && !node.model.last("MARK").mentions("REFUSED"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL and Codex, which scripts/test installs"]
async fn an_outside_agent_goes_on_under_another_node() {
    let codex = crate::machines::node_program("../@openai/codex-linux-x64/vendor/x86_64-unknown-linux-musl/bin/codex");
    let mut cluster =
        Cluster::prepare(LONG_LEASE, |_| format!("[agents.codex]\nkind = \"codex\"\ncommand = {codex:?}")).await;
    let [first, second] = &mut cluster.nodes;
    tokio::join!(first.start(), second.start());
    first.model.on(
        "MARK",
        [call("exec_command", json!({"cmd": format!("echo x >> ran; {HOLD}"), "yield_time_ms": 30_000})), say("done")],
    );
    let session = first.begin_with("MARK", json!({"environment": "box", "agent": "codex", "model": "chat/m"})).await;
    until("the command", || first.read("ran") == "x\n").await;
    first.terminate().await;
    first.write("go", "");
    assert_eq!((second.finish(&session).await, first.read("ran")), ("done".into(), "x\n".into()));
    assert_eq!(second.events(&session, "agent.attached").await.len(), 1);
}
