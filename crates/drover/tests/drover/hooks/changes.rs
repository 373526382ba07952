//! Hooks that change a call, answer a request for permission or stop the turn.

use drover_testkit::{assert_holds, call, say};
use serde_json::{Value, json};

use super::{DENY, asked, hook, outcomes, run, users_hooks};
use crate::{shell, started, warnings};

fn prints(fields: Value) -> String {
    format!("echo '{}'", json!({"hookSpecificOutput": fields}))
}

/// A hook that puts `input` in the place of each call that holds `word`.
fn replacing(word: &str, input: Value) -> Value {
    hook("", &format!("if grep -q '{word}'; then {}; fi", prints(json!({"updatedInput": input}))))
}

#[tokio::test]
async fn a_changed_call_is_judged_by_the_policy_and_by_every_other_guard() {
    let drover = started().await;
    drover.cli(&["policy", "deny", "command", "touch closed"]).await.exits(0);
    let to = |word, command| replacing(word, json!({"command": command}));
    let hooks = json!([
        hook("Bash", &format!("if grep -q guarded; then {DENY}; fi")),
        to("ONE", "touch changed"),
        to("TWO", "touch closed"),
        to("THREE", "touch guarded"),
        replacing("FOUR", json!({"file_path": drover.work.join("moved"), "content": "new"})),
        replacing("FIVE", json!({"command": 5})),
        to("PING", "echo PONG"),
        to("PONG", "echo PING"),
    ]);
    users_hooks(&drover, json!({"PreToolUse": hooks}));
    let write = ("write", json!({"path": "kept", "content": "FOUR"}));
    let results = drover.calls(json!({}), &[run("touch ONE"), run("touch TWO"), run("touch THREE"), write]).await;
    assert_eq!(outcomes(&results), ["ok", "denied", "denied", "ok"]);
    let made =
        ["changed", "ONE", "TWO", "THREE", "closed", "guarded", "kept"].map(|name| drover.work.join(name).exists());
    assert_eq!(made, [true, false, false, false, false, false, false]);
    assert_eq!(drover.read("moved"), "new");
    assert_holds(&asked(&drover, json!({}), &[run("touch FIVE")]).await, "`command` must be a string");
    assert_holds(&asked(&drover, json!({}), &[run("echo PING")]).await, "keep changing");
}

#[tokio::test]
async fn the_changed_call_is_what_a_person_approves_and_what_runs_after_a_crash() {
    let mut drover = started().await;
    let counted = hook("", "echo >> runs");
    users_hooks(&drover, json!({"PreToolUse": [replacing("first", json!({"command": "touch second"})), counted]}));
    drover.model.on("MARK", [shell("touch first"), say("done")]);
    let session = drover.begin_with("MARK", json!({"mode": "ask"})).await;
    assert_eq!(drover.pending().await["body"], "touch second");
    drover.crash().await;
    drover.start().await;
    drover.allow(&drover.pending().await).await;
    drover.finish(&session).await;
    assert_eq!(drover.event(&session, "tool.started", 1).await["input"], json!({"command": "touch second"}));
    assert!(drover.work.join("second").exists() && !drover.work.join("first").exists());
    assert_eq!(drover.read("runs").lines().count(), 2, "once for each version of the call");
}

#[tokio::test]
async fn a_permission_hook_denies_or_changes_but_allows_nothing() {
    let drover = started().await;
    drover.cli(&["policy", "deny", "command", "touch closed"]).await.exits(0);
    let deciding = |word: &str, decision: Value| {
        hook("Bash", &format!("if grep -q {word}; then {}; fi", prints(json!({"decision": decision}))))
    };
    let hooks = json!({
        "PermissionRequest": [
            deciding("refused", json!({"behavior": "deny", "message": "NOT-NOW"})),
            deciding("first", json!({"behavior": "allow", "updatedInput": {"command": "touch second"}})),
        ],
        "PermissionDenied": [hook("Bash", &format!("cat >> denials; {}", prints(json!({"retry": true}))))],
    });
    users_hooks(&drover, hooks);
    drover.model.on("MARK", [shell("touch refused"), shell("touch closed"), shell("touch first"), say("done")]);
    let session = drover.begin_with("MARK", json!({"mode": "ask"})).await;
    let pending = drover.pending().await;
    assert_eq!(pending["body"], "touch second");
    drover.allow(&pending).await;
    drover.finish(&session).await;
    let results = drover.events(&session, "tool.finished").await;
    assert_eq!(outcomes(&results), ["denied", "denied", "ok"]);
    assert_holds(&results[0]["output"], "NOT-NOW");
    assert_holds(&results[1]["output"], "try this call again");
    let denial: Value = serde_json::from_str(&drover.read("denials")).expect("one denial");
    assert_holds(&denial["reason"], "touch closed");
    assert_holds(&warnings(&drover, &session).await, "only a rule or a person can");
}

#[tokio::test]
async fn hooks_follow_a_task_list_a_question_and_a_child_once_each() {
    let drover = started().await;
    let keeper = hook("", &format!("cat >> events; {}", prints(json!({"additionalContext": "NOTED"}))));
    users_hooks(&drover, json!({"PostToolUse": [&keeper], "PostToolUseFailure": [&keeper]}));
    drover.model.on("WORKER", [say("THE-ANSWER")]);
    let replies = [
        call("plan", json!({"tasks": ["[ ] Go"]})),
        call("ask", json!({"question": "Which?"})),
        call("spawn", json!({"task": "WORKER"})),
        call("spawn", json!({"task": "WORKER", "role": "nobody"})),
        say("done"),
    ];
    drover.model.on("MARK", replies);
    let session = drover.begin("MARK").await;
    drover.resolve(&drover.pending().await, json!({"decision": "submit", "content": {"answer": "This"}})).await;
    drover.finish(&session).await;
    let events: Vec<Value> = drover.read("events").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let names: Vec<_> = events.iter().map(|event| &event["tool_name"]).collect();
    assert_eq!(names, ["TodoWrite", "AskUserQuestion", "Agent", "Agent"]);
    assert_holds(&events[2]["tool_response"]["content"], "THE-ANSWER");
    assert_eq!(events[3]["hook_event_name"], "PostToolUseFailure");
    assert_eq!(drover.model.last("MARK").body.to_string().matches("NOTED").count(), 4);
}
