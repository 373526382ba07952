//! Drover as an MCP server.

use drover_testkit::{Drover, assert_holds, say};
use serde_json::{Value, json};

use crate::{installed, machines::repository, shell, skills::write_skill, started};

async fn tool(drover: &Drover, name: &str, arguments: Value) -> Value {
    let body =
        json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}});
    let request = drover.request("POST", "/mcp").header("accept", "application/json, text/event-stream").json(&body);
    let text = drover.send(request.bearer_auth(drover.token())).await.text;
    serde_json::from_str(text.lines().rev().find_map(|line| line.strip_prefix("data: ")).unwrap_or(&text))
        .expect("JSON")
}

#[tokio::test]
async fn another_agent_starts_and_follows_a_session_but_cannot_approve() {
    let drover = started().await;
    assert_eq!(drover.send(drover.request("POST", "/mcp")).await.status, 401);
    drover.model.on("TASK", [shell("touch ran"), say("ANSWER")]);
    repository(&drover);
    let start = async |mode| {
        tool(&drover, "start_session", json!({"prompt": "TASK", "cwd": drover.work, "mode": mode, "worktree": true}))
            .await
    };
    assert_holds(&start("full").await["result"], "only a person");
    let session = start("ask").await["result"]["structuredContent"]["session"].take();
    let follow = async || {
        tool(&drover, "follow_session", json!({"session": session})).await["result"]["structuredContent"].take()
    };
    assert_holds(&follow().await["waiting_for_a_person"], "Run a command");
    assert_eq!(tool(&drover, "allow", json!({})).await["error"]["code"], -32602);
    drover.allow(&drover.pending().await).await;
    let ended = follow().await;
    assert_eq!(ended["result"], json!({"outcome": "completed", "text": "ANSWER"}));
    assert_holds(&ended["activity"], "touch ran");
    assert_holds(&ended["change"]["branch"], "drover/task-");
    let unbounded = drover.session(json!({})).await;
    assert_holds(
        &tool(&drover, "send_message", json!({"session": unbounded, "text": "x"})).await["result"],
        "only a person",
    );
}

#[tokio::test]
async fn one_drover_reads_anothers_skills_and_sessions_over_stdio() {
    let (served, mut drover) = (started().await, installed().await);
    write_skill(&served.home.join("skills/release"), "Cuts a release", "BODY");
    std::fs::write(served.home.join("skills/release/two words.md"), "MORE").expect("a file");
    served.session(json!({"title": "FAR-SESSION"})).await;
    let (binary, home) = (env!("CARGO_BIN_EXE_drover"), served.home.display());
    drover.configure(
        "skills.mcp = [\"x\"]",
        &format!("[mcp.x]\ncommand = \"{binary}\"\nargs = [\"mcp\", \"serve\"]\nenv.DROVER_HOME = \"{home}\""),
    );
    drover.start().await;
    let calls = [
        ("skill", json!({"name": "release"})),
        ("skill", json!({"name": "release", "path": "two words.md"})),
        ("mcp__x__list_sessions", json!({})),
    ];
    for (result, words) in drover.calls(json!({}), &calls).await.iter().zip(["BODY", "MORE", "FAR-SESSION"]) {
        assert_holds(&result["output"], words);
    }
}
