//! A sandboxed command that wants a new host waits for a person, and the session lists the hosts that were reached.

use drover_testkit::{Drover, Receiver, assert_holds, call, say};
use serde_json::{Value, json};

use crate::{installed, names::with_names, shell, text};

const HOST: &str = "other.test";

/// A running Drover, and a web server that it knows as [`HOST`].
async fn start() -> (Drover, Receiver) {
    let mut drover = installed().await;
    with_names(&mut drover, &[HOST]);
    drover.start().await;
    (drover, Receiver::start().await)
}

/// Shell code that asks the server for `/page`, and writes the reply's status to the file `status`.
fn curl(server: &Receiver) -> String {
    format!("curl -sS -o /dev/null -w '%{{http_code}}' {}/page >status", server.url.replace("127.0.0.1", HOST))
}

/// Begins a session in the default mode.
async fn begin(drover: &Drover, mark: &str) -> String {
    drover.begin_with(mark, json!({"mode": null})).await
}

/// Begins a session that runs one command.
async fn run(drover: &Drover, mark: &str, command: &str) -> String {
    drover.model.on(mark, [shell(command), say("done")]);
    begin(drover, mark).await
}

/// Waits for the question about [`HOST`].
async fn question(drover: &Drover) -> Value {
    let asked = drover.pending().await;
    assert_eq!(asked["title"], format!("Let a command reach {HOST}"));
    asked
}

#[tokio::test]
async fn a_command_waits_for_one_approval_and_then_goes_on() {
    let (drover, server) = start().await;
    let session = run(&drover, "MARK", &format!("{0}; {0}", curl(&server))).await;
    let asked = question(&drover).await;
    assert!(server.all("/page").is_empty());
    drover.allow(&asked).await;
    drover.finish(&session).await;
    assert_eq!(drover.read("status"), "200");
    assert_eq!(server.all("/page").len(), 2);
    assert_eq!(drover.events(&session, "interaction.opened").await.len(), 1);
}

#[tokio::test]
async fn a_denied_host_is_not_reached_and_the_turn_goes_on() {
    let (drover, server) = start().await;
    let session = run(&drover, "MARK", &curl(&server)).await;
    let asked = question(&drover).await;
    assert_eq!(drover.resolve(&asked, json!({"decision": "deny"})).await.status, 200);
    assert_eq!(drover.finish(&session).await, "done");
    assert!(server.all("/page").is_empty());
    assert!(drover.events(&session, "host.reached").await.is_empty());
}

#[tokio::test]
async fn the_project_scope_makes_a_rule_and_the_next_session_does_not_ask() {
    let (drover, server) = start().await;
    let first = run(&drover, "FIRST", &curl(&server)).await;
    let asked = question(&drover).await;
    assert_eq!(drover.resolve(&asked, json!({"decision": "allow", "scope": "project"})).await.status, 200);
    drover.finish(&first).await;
    let rule = json!({"verdict": "allow", "subject": "host", "pattern": HOST, "project": drover.work});
    assert_eq!(drover.get("/policy").await["rules"], json!([rule]));

    let second = run(&drover, "SECOND", &curl(&server)).await;
    drover.finish(&second).await;
    assert_eq!(server.all("/page").len(), 2);
    assert!(drover.events(&second, "interaction.opened").await.is_empty());
}

#[tokio::test]
async fn a_background_job_asks_too() {
    let (drover, server) = start().await;
    let job = call("shell", json!({"command": curl(&server), "background": true}));
    drover.model.on("MARK", [job, say("waiting"), say("done")]);
    let session = begin(&drover, "MARK").await;
    drover.event(&session, "turn.waiting", 1).await;
    drover.allow(&question(&drover).await).await;
    drover.finish(&session).await;
    assert_eq!(drover.read("status"), "200");
}

#[tokio::test]
async fn a_question_outlasts_the_server() {
    let (mut drover, server) = start().await;
    let session = run(&drover, "MARK", &curl(&server)).await;
    let asked = question(&drover).await;
    drover.restart().await;
    drover.allow(&asked).await;
    drover.finish(&session).await;
    assert_eq!(drover.read("status"), "200");
    assert_eq!(drover.events(&session, "interaction.opened").await.len(), 1);
}

#[tokio::test]
async fn an_interrupt_withdraws_the_question() {
    let (drover, server) = start().await;
    let session = run(&drover, "MARK", &curl(&server)).await;
    let asked = question(&drover).await;
    drover.cli(&["sessions", "interrupt", &session]).await.exits(0);
    drover.event(&session, "turn.finished", 1).await;
    assert_eq!(drover.get(&format!("/interactions/{}", text(&asked["id"]))).await["status"], "withdrawn");
    assert!(server.all("/page").is_empty());
}

#[tokio::test]
async fn a_session_lists_the_hosts_that_were_reached() {
    let (drover, server) = start().await;
    let session = run(&drover, "MARK", &format!("{0}; {0}", curl(&server))).await;
    drover.allow(&question(&drover).await).await;
    drover.finish(&session).await;
    assert_eq!(drover.event(&session, "host.reached", 1).await, json!({"host": HOST}));
    assert_eq!(drover.get(&format!("/sessions/{session}")).await["hosts"], json!([HOST]));
    assert_holds(&drover.cli(&["sessions", "show", &session]).await.stdout, HOST);
}
