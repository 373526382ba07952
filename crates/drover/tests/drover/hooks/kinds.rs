//! Hooks that are no plain command: in the background, over HTTP, judged by a model, or through an MCP server.

use drover_testkit::{Gate, Reply, assert_holds, call, say};
use serde_json::{Value, json};

use super::{asked, auto, hook, outcomes, run, trust, users_hooks, write};
use crate::{shell, started};

#[tokio::test]
async fn hooks_run_side_by_side_and_one_in_the_background_holds_nothing_up() {
    let drover = started().await;
    let waiting = |made: &str, awaited: &str| format!("touch {made}; until [ -e {awaited} ]; do sleep 0.02; done");
    let late = format!(r#"{}; echo '{{"additionalContext": "LATE"}}'; exit 2"#, waiting("begun", "ran"));
    let background = json!({"matcher": "Bash", "command": late, "async": true});
    users_hooks(
        &drover,
        json!({"PreToolUse": [hook("Bash", &waiting("a", "b")), hook("Bash", &waiting("b", "a")), background]}),
    );
    let gate = Gate::new();
    drover.model.on("MARK", [shell("touch ran"), call("glob", json!({"pattern": "x"})).after(&gate), say("done")]);
    let session = drover.begin("MARK").await;
    assert_holds(&drover.event(&session, "note.added", 1).await["text"], "LATE");
    gate.open();
    drover.finish(&session).await;
    assert!(drover.model.last("MARK").mentions("LATE"));
}

#[tokio::test]
async fn an_http_hook_decides_and_a_repositorys_needs_its_host_allowed() {
    let drover = started().await;
    drover.model.on_path("/vet", Reply::status(200, json!({"decision": "block", "reason": "BY-SERVER"})));
    let headers = json!({"X-Given": "$PLAIN.${MY_TOKEN}.$HOME"});
    let url = format!("{}/vet", drover.model.url());
    let guard = json!({"type": "http", "url": url, "headers": headers, "allowedEnvVars": ["PLAIN", "MY_TOKEN"]});
    let env = json!({"PLAIN": "plain", "MY_TOKEN": "hush-4711"});
    let posted = || drover.model.requests().into_iter().filter(|request| request.path == "/vet").collect::<Vec<_>>();
    drover.write("../home/.claude/settings.json", json!({"env": env, "hooks": {"PreToolUse": [&guard]}}).to_string());
    assert_holds(&drover.calls(auto(), &[write("a")]).await[0]["output"], "BY-SERVER");
    assert_eq!(posted()[0].header("x-given"), Some("plain.hush-4711."));
    assert_eq!(posted()[0].body["tool_name"], "Write");

    drover.write("../home/.claude/settings.json", json!({"env": env}).to_string());
    trust(&drover, json!({"PreToolUse": [guard]})).await;
    assert_holds(&asked(&drover, auto(), &[write("a")]).await, "drover policy allow host 127.0.0.1");
    assert_eq!(posted().len(), 1);
    drover.cli(&["policy", "allow", "host", "127.0.0.1"]).await.exits(0);
    assert_holds(&drover.calls(auto(), &[write("a")]).await[0]["output"], "BY-SERVER");
    assert_eq!(posted()[1].header("x-given"), Some("plain.."));
}

#[tokio::test]
async fn a_model_judges_a_call_at_the_sessions_cost_and_reads_only_what_the_policy_allows() {
    let drover = started().await;
    drover.cli(&["policy", "deny", "read", "closed"]).await.exits(0);
    drover.write("closed", "HIDDEN");
    drover.write("open", "SHOWN");
    let objection = || say(json!({"ok": false, "reason": "UNWISE"}).to_string());
    drover.model.on_aside("JUDGE", say(r#"{"ok": true}"#));
    drover.model.on_aside("touch risky", objection());
    let read = |path: &str| call("read", json!({"path": path}));
    drover.model.on("INSPECT", [read("closed"), read("open"), objection()]);
    let hooks = json!([
        {"matcher": "Bash", "type": "prompt", "prompt": "JUDGE $ARGUMENTS", "continueOnBlock": true},
        {"matcher": "Write|Read", "type": "agent", "prompt": "INSPECT"},
    ]);
    users_hooks(&drover, json!({"PreToolUse": hooks}));
    let results = drover.calls(auto(), &[run("touch fine"), run("touch risky"), write("a")]).await;
    assert_eq!(outcomes(&results), ["ok", "denied", "denied"]);
    assert_holds(&results[2]["output"], "UNWISE");
    let inspection = drover.model.last("INSPECT");
    assert!(inspection.mentions("SHOWN") && !inspection.mentions("HIDDEN"));
    let made = drover.model.requests().iter().filter(|request| !request.history.is_empty()).count();
    let usage = drover.get("/usage").await;
    assert_eq!(usage["total"]["calls"], made, "{usage}");
}

#[tokio::test]
#[ignore = "needs the reference server"]
async fn an_mcp_tool_gives_a_verdict_and_hooks_answer_a_servers_question() {
    let drover = started().await;
    let server = json!({"mcp": {"x": crate::mcp::everything(&drover, "x")}});
    assert_eq!(drover.attempt("PATCH", "/settings", server).await.status, 200);
    let answering = |name: &str| {
        let fields: Value = json!({"action": "accept", "content": {"name": name}});
        hook("x", &format!("echo '{}'", json!({"hookSpecificOutput": fields})))
    };
    let question = [("mcp__x__trigger-elicitation-request", json!({}))];
    users_hooks(&drover, json!({"Elicitation": [answering("BY-HOOK"), hook("x", "echo BROKEN >&2; exit 1")]}));
    let results = drover.calls(json!({}), &question).await;
    assert_holds(&results[0]["output"], "BY-HOOK");
    let session = drover.get("/sessions").await["items"][0]["id"].clone();
    let warning =
        async || Some(crate::warnings(&drover, crate::text(&session)).await).filter(|it| it.contains("BROKEN"));
    assert_holds(&drover_testkit::eventually("the warning", warning).await, "question from the MCP server x");

    users_hooks(&drover, json!({"ElicitationResult": [answering("CORRECTED")]}));
    let answer = async {
        drover.resolve(&drover.pending().await, json!({"decision": "submit", "content": {"name": "TYPED"}})).await
    };
    assert_holds(&tokio::join!(drover.calls(json!({}), &question), answer).0[0]["output"], "CORRECTED");

    // The tool puts a word in front of its message, so a verdict in that cannot be read.
    let input = json!({"message": "${tool_input.command}"});
    users_hooks(&drover, json!({"PreToolUse": [{"type": "mcp_tool", "server": "x", "tool": "echo", "input": input}]}));
    assert_eq!(outcomes(&drover.calls(json!({}), &[run("true")]).await), ["ok"]);
    assert_holds(&asked(&drover, json!({}), &[run(r#"echo "decision""#)]).await, "not one JSON object");
}
