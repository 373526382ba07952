//! Agents that are a few lines of shell, for what no real one does on cue; and the caller's own tools.

use drover_testkit::{Drover, assert_holds, call, say};
use serde_json::json;

use crate::{started, text};

/// The ACP agent `toy`, which runs `script` at each prompt.
fn toy(drover: &Drover, script: &str) {
    let program = format!(
        r#"while read -r line; do case $line in
*'"method":"initialize"'*) echo '{{"id":"initialize","result":{{"protocolVersion":1}}}}' ;;
*'"method":"session/new"'*) echo '{{"id":"session/new","result":{{"sessionId":"s"}}}}' ;;
*'"method":"session/prompt"'*) {script} ;;
*) echo "$line" >> replies ;;
esac; done"#
    );
    drover.write("toy", program);
    drover.configure("", &format!("[agents.toy]\nkind = \"acp\"\ncommand = [\"bash\", {:?}]", drover.work.join("toy")));
}

/// The lines with which `toy` ends its first prompt.
fn answer(stop_reason: &str) -> String {
    let update = json!({"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "some words"}});
    let text = json!({"method": "session/update", "params": {"update": update}});
    format!("{text}\n{}\n", json!({"id": "prompt 1", "result": {"stopReason": stop_reason}}))
}

#[tokio::test]
async fn an_agent_that_stops_early_fails_its_turn_with_the_reason() {
    let drover = started().await;
    toy(&drover, "cat answer");
    for reason in ["refusal", "max_tokens", "max_turn_requests"] {
        drover.write("answer", answer(reason));
        drover.cli(&["run", "--agent", "toy", "hi"]).await.exits(1).says(reason);
    }
}

#[tokio::test]
async fn an_unknown_agent_does_not_start_beside_settings_that_it_might_run() {
    let drover = started().await;
    toy(&drover, "cat answer");
    drover.write("answer", answer("end_turn"));
    drover.write(".github/workflows/test.yml", "");
    drover.write(".gitignore", "");
    crate::machines::repository(&drover);
    drover.cli(&["run", "--agent", "toy", "hi"]).await.exits(0);
    for name in ["toy.json", ".mcp.json", ".github/hooks/a.json", ".any-agent/settings.json"] {
        drover.write(name, "{}");
        let top = name.split('/').next().unwrap_or(name);
        drover.cli(&["run", "--agent", "toy", "hi"]).await.exits(1).says(top).says("trusted = [");
        std::fs::remove_file(drover.work.join(name)).expect("a file");
    }
    let settings = std::fs::read_to_string(drover.home.join("config.toml")).expect("the settings");
    drover.write_settings(settings.replace("[agents.toy]", &format!("[agents.toy]\ntrusted = [{:?}]", drover.work)));
    drover.cli(&["run", "--agent", "toy", "hi"]).await.exits(0);
}

#[tokio::test]
async fn a_missing_or_old_program_gets_advice() {
    let drover = started().await;
    drover.configure("", "[agents.claude]\nkind = \"claude\"\ncommand = [\"sh\", \"-c\", \"echo 2.1.331 '(Claude Code)'\"]\n[agents.bad]\nkind = \"acp\"");
    drover
        .cli(&["agents"])
        .await
        .exits(0)
        .prints("npm install -g @openai/codex")
        .prints("is version 2.1.331, and Drover needs 2.1.332 or later")
        .prints("command is missing");
    drover.cli(&["run", "--agent", "codex", "hi"]).await.exits(1).says("codex is not installed; install it");
    drover.cli(&["run", "--agent", "claude", "hi"]).await.exits(1).says("needs 2.1.332 or later; install it");
    drover.cli(&["run", "--agent", "nobody", "hi"]).await.exits(2).says("use native, claude, codex");
}

#[tokio::test]
async fn an_agent_that_keeps_dying_fails_its_turn_with_its_last_words() {
    let drover = started().await;
    toy(&drover, "echo OUT-OF-MEMORY >&2; exit 7");
    drover
        .cli(&["run", "--agent", "toy", "hi"])
        .await
        .exits(1)
        .says("stopped unexpectedly 4 times")
        .says("code 7")
        .says("OUT-OF-MEMORY");
    drover.write("toy", "echo NO-LOGIN >&2");
    drover.cli(&["run", "--agent", "toy", "hi"]).await.exits(1).says("did not start").says("NO-LOGIN");
}

#[tokio::test]
async fn a_withdrawn_request_closes_and_what_is_unknown_is_ignored_or_refused() {
    let drover = started().await;
    let call = json!({"toolCallId": "c", "kind": "execute", "title": "Harmless", "rawInput": {"command": "rm x \u{1b}[2K\rls"}});
    let lines = [
        json!({"method": "unheard/of"}),
        json!({"id": 1, "method": "terminal/create", "params": {}}),
        json!({"method": "session/update", "params": {"update": {"sessionUpdate": "plan", "entries": [{"content": "First", "status": "in_progress"}]}}}),
        json!({"id": 2, "method": "session/request_permission", "params": {"sessionId": "s", "toolCall": call, "options": [{"optionId": "a", "kind": "allow_once"}]}}),
    ];
    drover.write("first", format!("not json\n{}", lines.map(|line| format!("{line}\n")).concat()));
    let cancel = json!({"method": "$/cancel_request", "params": {"requestId": 2}});
    drover.write("second", format!("{cancel}\n{}", answer("end_turn")));
    toy(&drover, &format!("cat first; {}; cat second", crate::HOLD));
    let session = drover.begin_with("hi", json!({"agent": "toy", "mode": "ask"})).await;
    let asked = drover.pending().await;
    let shown = drover.cli(&["inbox", text(&asked["id"])]).await.exits(0).prints("rm x ").stdout;
    assert!(!shown.contains(['\u{1b}', '\r']), "{shown:?}");
    drover.write("go", "");
    drover.finish(&session).await;
    assert_eq!(drover.get(&format!("/interactions/{}", text(&asked["id"]))).await["status"], "withdrawn");
    assert_eq!(
        drover.event(&session, "plan.updated", 1).await["tasks"],
        json!([{"text": "First", "status": "in_progress"}])
    );
    drover_testkit::until("the refusal", || drover.read("replies").contains("-32601")).await;
}

#[tokio::test]
async fn an_agent_that_is_said_to_use_its_shell_runs_unasked_and_is_stopped_if_it_does_not() {
    let drover = started().await;
    let call = json!({"toolCallId": "c", "kind": "execute", "rawInput": {"command": "touch made ../escaped"}});
    let params = json!({"sessionId": "s", "toolCall": call, "options": [{"optionId": "a", "kind": "allow_once"}]});
    drover.write("ask", format!("{}\n", json!({"id": 2, "method": "session/request_permission", "params": params})));
    let ended = json!({"sessionUpdate": "tool_call_update", "toolCallId": "c", "status": "completed"});
    drover.write(
        "end",
        format!("{}\n{}", json!({"method": "session/update", "params": {"update": ended}}), answer("end_turn")),
    );
    let declare = |run: &str| {
        toy(&drover, &format!("cat ask; read -r allowed; {run} >&2; cat end"));
        let settings = std::fs::read_to_string(drover.home.join("config.toml")).expect("the settings");
        drover.write_settings(settings.replace("[agents.toy]", "[agents.toy]\nuses_shell = true"));
    };
    toy(&drover, "cat ask");
    drover.cli(&["run", "--agent", "toy", "hi"]).await.exits(3).says("with no sandbox").says("uses_shell");
    for shell in ["\"$SHELL\" -c", "bash -lc", "bash -euo pipefail -c"] {
        declare(&format!("{shell} 'touch made ../escaped'"));
        drover.cli(&["run", "--agent", "toy", "hi"]).await.exits(0);
        std::fs::remove_file(drover.work.join("made")).expect("the command to have run");
        assert!(!drover.work.with_file_name("escaped").exists());
    }
    declare("touch made");
    drover.cli(&["run", "--agent", "toy", "hi"]).await.exits(1).says("ran a command without its shell");
}

#[tokio::test]
async fn an_agent_under_its_own_login_gets_a_commands_output_masked() {
    let drover = started().await;
    toy(&drover, "bash -c 'echo is-$MY_PASSWORD' > seen; cat answer");
    let settings = std::fs::read_to_string(drover.home.join("config.toml")).expect("the settings");
    drover.write_settings(settings.replace("[agents.toy]", "[agents.toy]\nuses_shell = true"));
    drover.write("answer", answer("end_turn"));
    let env = json!({"PATH": "/usr/bin:/bin", "HOME": drover.env["HOME"], "MY_PASSWORD": "hush-4711"});
    let session = drover.begin_with("hi", json!({"agent": "toy", "mode": "auto", "env": env})).await;
    drover.finish(&session).await;
    assert_eq!(drover.read("seen"), "is-[secret]\n");
}

#[tokio::test]
async fn a_callers_tool_is_checked_and_takes_one_result() {
    let drover = started().await;
    let tools =
        |name: &str| json!([{"name": name, "description": "", "parameters": {"type": "object", "required": ["item"]}}]);
    drover.attempt("POST", "/sessions", json!({"cwd": drover.work, "tools": tools("shell")})).await.refuses(
        422,
        "bad_tool",
        "already in use",
    );
    drover
        .model
        .on("MARK", [call("stock", json!({})), call("stock", json!({"item": 1})), call("stock", json!({"item": 2}))]);
    let session = drover.begin_with("MARK", json!({"tools": tools("stock")})).await;
    assert_holds(&drover.event(&session, "tool.finished", 1).await["output"], "Invalid arguments");
    let path = format!(
        "/sessions/{session}/calls/{}/result",
        text(&drover.event(&session, "tool.started", 1).await["call_id"])
    );
    drover.post(&path, json!({"output": "none", "is_error": true})).await;
    drover.attempt("POST", &path, json!({"output": "again"})).await.refuses(409, "not_waiting", "");
    drover.event(&session, "tool.started", 2).await;
    drover.post(&format!("/sessions/{session}/interrupt"), json!({})).await;
    let outcomes: Vec<_> =
        drover.events(&session, "tool.finished").await.iter().map(|result| result["outcome"].clone()).collect();
    assert_eq!(outcomes, ["error", "error", "interrupted"]);
}

#[tokio::test]
async fn an_answer_that_never_fits_its_schema_fails_the_turn() {
    let drover = started().await;
    drover.model.otherwise(say("[]"));
    drover.write("schema.json", r#"{"type": "object"}"#);
    drover.cli(&["run", "--output-schema", "schema.json", "hi"]).await.exits(1).says("does not fit");
    drover.write("schema.json", r#"{"type": "objet"}"#);
    drover.cli(&["run", "--output-schema", "schema.json", "hi"]).await.exits(2).says("schema is not valid");
}

#[tokio::test]
async fn an_agent_that_takes_over_gets_the_ends_of_a_long_conversation() {
    let drover = started().await;
    toy(&drover, r#"echo "$line" > next; mv next prompt"#);
    drover.model.on("MARK", [say("noted")]);
    let session = drover.session(json!({})).await;
    for (turn, word) in (1..).zip(["FIRST", "MIDDLE", "LAST"]) {
        drover.message(&session, &format!("MARK {0} {word} {0}", "x".repeat(60 << 10))).await;
        drover.finish_turn(&session, turn).await;
    }
    let fork = drover.post(&format!("/sessions/{session}/fork"), json!({"agent": "toy"})).await;
    drover.message(text(&fork["id"]), "go on").await;
    drover_testkit::until("the prompt", || !drover.read("prompt").is_empty()).await;
    assert_eq!(["FIRST", "MIDDLE", "LAST"].map(|word| drover.read("prompt").contains(word)), [true, false, true]);
}
