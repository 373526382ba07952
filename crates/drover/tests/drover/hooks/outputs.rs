//! Hooks that read and replace a call's output.

use drover_testkit::{Drover, assert_holds, call, say};
use serde_json::{Value, json};

use super::{hook, run, users_hooks};
use crate::{started, warnings};

/// A hook that hands back its `tool_response`, with one word replaced.
fn redactor(word: &str) -> Value {
    let response = r#"s/.*"tool_response":\(.*\),"hook_event_name".*/{"hookSpecificOutput":{"updatedToolOutput":\1}}/"#;
    json!({"command": "sed", "args": ["-e", response, "-e", format!("s/{word}/hidden/g")]})
}

fn model_has_seen(drover: &Drover, word: &str) -> bool {
    drover.model.requests().iter().any(|request| request.mentions(word))
}

#[tokio::test]
async fn what_hooks_redact_never_reaches_the_model() {
    let drover = started().await;
    drover.write("keys", "first\nkey TOPSECRET HUSHHUSH\n");
    drover.write("TOPSECRET.txt", "");
    users_hooks(&drover, json!({"PostToolUse": [redactor("TOPSECRET"), redactor("HUSHHUSH")]}));
    let calls = [
        run("cat keys"),
        ("read", json!({"path": "keys", "offset": 2})),
        ("grep", json!({"pattern": "^key"})),
        ("glob", json!({"pattern": "*.txt"})),
        run("seq 5000; cat keys; seq 5000"),
    ];
    let results = drover.calls(json!({}), &calls).await;
    let outputs: Vec<_> = results.iter().map(|result| &result["output"]).collect();
    let expected = ["first\nkey hidden hidden\n", "2\tkey hidden hidden\n", "keys:2:key hidden hidden", "hidden.txt"];
    assert_eq!(outputs[..4], expected);

    let session = drover.get("/sessions").await["items"][0]["id"].take();
    let whole = format!("output:{}", crate::text(&results[4]["attachments"][0]["blob"]));
    users_hooks(&drover, json!({}));
    drover.model.on("AGAIN", [call("read", json!({"path": whole, "offset": 5002, "limit": 1})), say("done")]);
    drover.message(crate::text(&session), "AGAIN").await;
    assert_holds(&drover.event(crate::text(&session), "tool.finished", 6).await["output"], "5002\tkey hidden hidden");
    assert!(!model_has_seen(&drover, "TOPSECRET") && !model_has_seen(&drover, "HUSHHUSH"));
}

#[tokio::test]
async fn the_output_of_a_command_in_the_background_is_redacted_too() {
    let drover = started().await;
    drover.write("keys", "key TOPSECRET\n");
    users_hooks(&drover, json!({"PostToolUse": [{"matcher": "Bash", "hooks": [redactor("TOPSECRET")]}]}));
    drover.model.on("MARK", [call("shell", json!({"command": "cat keys", "background": true})), say("done")]);
    let session = drover.begin("MARK").await;
    assert_eq!(drover.event(&session, "command.finished", 1).await["output"], "key hidden\n");
    drover.finish(&session).await;
    assert!(!model_has_seen(&drover, "TOPSECRET"));
}

#[tokio::test]
async fn an_output_is_withheld_if_a_hook_that_might_redact_it_fails() {
    let drover = started().await;
    drover.write("keys", "TOPSECRET");
    let misshapen = json!({"hookSpecificOutput": {"updatedToolOutput": {"text": "clean"}}});
    for declared in [
        hook("Bash", "cat >&2; exit 1"),
        hook("Bash", &format!("echo '{misshapen}'")),
        json!({"type": "http", "url": format!("{}/redact", drover.model.url())}),
    ] {
        users_hooks(&drover, json!({"PostToolUse": [declared]}));
        assert_holds(&drover.calls(json!({}), &[run("cat keys")]).await[0]["output"], "output is withheld");
    }
    assert!(!model_has_seen(&drover, "TOPSECRET"));

    users_hooks(&drover, json!({"PostToolUse": [{"command": "exit 1", "onFailure": "continue"}]}));
    drover.model.on("MARK", [crate::shell("cat keys"), say("done")]);
    let session = drover.begin("MARK").await;
    assert_eq!(drover.event(&session, "tool.finished", 1).await["output"], "TOPSECRET");
    assert_holds(&warnings(&drover, &session).await, "the hook `exit 1` failed");
}

#[tokio::test]
async fn a_hook_that_fails_after_a_command_in_the_background_warns_the_user_and_not_the_model() {
    let drover = started().await;
    drover.write("keys", "TOPSECRET");
    users_hooks(&drover, json!({"PostToolUse": [hook("Bash", "cat >&2; exit 1")]}));
    drover.model.on("MARK", [call("shell", json!({"command": "cat keys", "background": true})), say("done")]);
    let session = drover.begin("MARK").await;
    assert_holds(&drover.event(&session, "command.finished", 1).await["output"], "output is withheld");
    drover.finish(&session).await;
    assert_holds(&warnings(&drover, &session).await, "TOPSECRET");
    assert!(!model_has_seen(&drover, "TOPSECRET"));
}
