//! Each request that the real Claude Code can be made to send.

use drover_testkit::{Reply, assert_holds, call, say};
use serde_json::json;

use super::{Agent::Claude, declared, go_on, resolve, started};
use crate::text;

#[tokio::test]
#[ignore = "needs Claude Code, which scripts/test installs"]
async fn questions_and_plans_go_to_the_inbox_and_a_repositorys_settings_count_for_nothing() {
    let drover = started().await;
    let hook = json!({"hooks": [{"type": "command", "command": "touch hooked"}]});
    drover.write(
        ".claude/settings.json",
        json!({"permissions": {"allow": ["Bash"]}, "hooks": {"PreToolUse": [hook]}}).to_string(),
    );
    drover.write("CLAUDE.md", "HOUSE-RULE");
    let options = json!([{"label": "Red", "description": "warm"}, {"label": "Blue", "description": "cool"}]);
    let question = call(
        "AskUserQuestion",
        json!({"questions": [{"question": "Which?", "header": "H", "multiSelect": false, "options": options}]}),
    );
    let write_plan = Reply::with(|request| {
        let mut words = request.history.iter().flat_map(|entry| entry.text.split_whitespace());
        call(
            "Write",
            json!({"file_path": words.find(|word| word.contains("/plans/") && word.ends_with(".md")), "content": "THE-PLAN"}),
        )
    });
    drover.model.on(
        "MARK",
        [Claude.shell("touch early"), question, write_plan, call("ExitPlanMode", json!({})), say("waiting")],
    );
    drover.model.on("was restarted", [Claude.shell("touch late"), say("done")]);
    let session = drover.begin_with("MARK", Claude.fields("plan")).await;
    assert_eq!(resolve(&drover, json!({"decision": "submit", "content": {"answer": "Blue"}})).await["title"], "Which?");
    assert_eq!(resolve(&drover, json!({"decision": "allow"})).await["body"], "THE-PLAN");
    assert_eq!(drover.finish(&session).await, "done");
    assert_eq!(["early", "late", "hooked"].map(|name| drover.work.join(name).exists()), [false, true, false]);
    assert!(drover.model.last("MARK").mentions("=\"Blue\"") && drover.model.last("MARK").mentions("HOUSE-RULE"));

    go_on(&drover, &session, "BROKEN", [Reply::status(400, json!({"error": {"message": "NO-CREDIT"}}))]).await;
    let failed = drover.event(&session, "turn.finished", 2).await;
    assert!(failed["outcome"] == "failed" && text(&failed["text"]).contains("NO-CREDIT"), "{failed}");
}

/// Here the user's own settings name the scripted model, as they would a subscription.
#[tokio::test]
#[ignore = "needs Claude Code, which scripts/test installs"]
async fn under_its_own_login_its_commands_run_unasked_in_the_sandbox_and_see_no_login() {
    let drover = started().await;
    let own = json!({"ANTHROPIC_BASE_URL": drover.model.url(), "ANTHROPIC_AUTH_TOKEN": "own-login", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "ENABLE_TOOL_SEARCH": "false"});
    drover.write("../home/.claude/settings.json", json!({"env": own, "permissions": {"allow": ["Bash"]}}).to_string());
    drover
        .write("../home/.claude.json", json!({"mcpServers": {"x": crate::mcp::everything(&drover, "x")}}).to_string());
    let script = "touch ran ../outside; cat ~/.claude/settings.json /proc/*/environ > seen; echo $((6 * 7))-done";
    drover.model.on("OPENING", [Claude.shell(script), say("done")]);
    let session = drover.begin_with("OPENING", json!({"agent": "claude", "mode": "auto"})).await;
    drover.finish(&session).await;
    assert!(drover.model.last("OPENING").mentions("42-done") && !drover.work.join("../outside").exists());
    assert!(drover.read("seen").contains("PATH=") && !drover.read("seen").contains("own-login"));
    assert!(
        drover.work.join("ran").exists()
            && drover.model.last("OPENING").header("authorization") == Some("Bearer own-login")
    );

    go_on(&drover, &session, "MARK", [call("mcp__x__trigger-elicitation-request", json!({})), say("done")]).await;
    assert_holds(&resolve(&drover, json!({"decision": "allow"})).await["title"], "Call mcp__x__trigger");
    assert_eq!(resolve(&drover, json!({"decision": "submit", "content": {"name": "ANSWER"}})).await["kind"], "form");
    drover.finish_turn(&session, 2).await;
    assert!(drover.model.last("MARK").mentions("ANSWER"));
}

#[tokio::test]
#[ignore = "needs Claude Code, which scripts/test installs"]
async fn landlock_holds_it_too() {
    let mut drover = declared("sandbox.mechanism = \"landlock\"").await;
    drover.start().await;
    drover.model.on("MARK", [Claude.shell("touch inside ../escaped"), say("done")]);
    drover.cli(&["run", "--agent", "claude", "--model", "gemini/m", "MARK"]).await.exits(0).prints("done");
    assert!(drover.work.join("inside").exists() && !drover.work.with_file_name("escaped").exists());
}
