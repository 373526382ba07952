//! Each request that the real Codex can be made to send.

use drover_testkit::{assert_holds, call, eventually, say};
use serde_json::json;

use super::{Agent::Codex, declare, go_on, resolve, started};
use crate::{
    machines::{beside, by_hand, repository},
    text, warnings,
};

#[tokio::test]
#[ignore = "needs Codex, which scripts/test installs"]
async fn leaving_the_sandbox_asks_even_with_no_reason_and_so_does_typing_there() {
    let drover = started().await;
    let escalate = |command: &str| {
        call(
            "exec_command",
            json!({"cmd": command, "sandbox_permissions": "require_escalated", "tty": true, "yield_time_ms": 300}),
        )
    };
    let type_in = drover_testkit::Reply::with(|request| {
        let running = request
            .history
            .iter()
            .find_map(|entry| entry.text.split("session ID ").nth(1)?.split_whitespace().next()?.parse::<u64>().ok());
        call("write_stdin", json!({"session_id": running, "chars": "TYPED\n", "yield_time_ms": 5000}))
    });
    drover.model.on("MARK", [escalate("head -n 1 > ../typed"), type_in, escalate("touch ../never"), say("done")]);
    let session = drover.begin_with("MARK", Codex.fields("auto")).await;
    assert_holds(&resolve(&drover, json!({"decision": "allow"})).await["title"], "with no sandbox");
    assert_holds(&resolve(&drover, json!({"decision": "allow"})).await["body"], "TYPED");
    assert_eq!(resolve(&drover, json!({"decision": "dismiss"})).await["body"], "touch ../never");
    assert_eq!(drover.event(&session, "turn.finished", 1).await["outcome"], "interrupted");
    assert!(drover.read("../typed") == "TYPED\n" && !drover.work.with_file_name("never").exists());

    // Likewise in a thread that has been resumed.
    go_on(&drover, &session, "SECOND", [Codex.shell("touch inside"), escalate("touch ../never"), say("done")]).await;
    drover.model.on("denied this", [say("done")]);
    assert_eq!(resolve(&drover, json!({"decision": "deny"})).await["body"], "touch ../never");
    drover.finish_turn(&session, 2).await;
    assert!(drover.work.join("inside").exists() && !drover.work.with_file_name("never").exists());

    go_on(&drover, &session, "THIRD", [Codex.shell("touch began; sleep 600")]).await;
    drover_testkit::until("the command", || drover.work.join("began").exists()).await;
    drover.post(&format!("/sessions/{session}/interrupt"), json!({})).await;
    drover.event(&session, "turn.finished", 3).await;
    assert_eq!(std::fs::read_dir(&drover.work).expect("a folder").count(), 2);
}

#[tokio::test]
#[ignore = "needs Codex, which scripts/test installs"]
async fn permissions_last_a_turn_and_questions_go_back_by_their_ids() {
    let drover = started().await;
    let extra = beside(&drover, "extra");
    let question = |id: &str| json!({"id": id, "header": "H", "question": format!("Which {id}?"), "options": [{"label": "Red", "description": "warm"}, {"label": "Blue", "description": "cool"}]});
    let script = [
        call("request_permissions", json!({"reason": "WHY", "permissions": {"file_system": {"write": [extra]}}})),
        Codex.shell("touch ../extra/first"),
        call("request_user_input", json!({"questions": [question("wall"), question("door")]})),
        say("done"),
    ];
    drover.model.on("MARK", script);
    let session = drover.begin_with("MARK", Codex.fields("auto")).await;
    let asked = resolve(&drover, json!({"decision": "allow"})).await;
    assert!(text(&asked["title"]).contains("WHY") && asked["body"] == format!("write {}", extra.display()), "{asked}");
    let asked = drover.pending().await;
    assert_eq!([&asked["kind"], &asked["dismissible"]], [&json!("question"), &json!(false)]);
    drover.cli(&["answer", text(&asked["id"]), "Red"]).await.exits(2);
    drover.cli(&["answer", text(&asked["id"]), "2", "green"]).await.exits(0);
    drover.finish(&session).await;
    let last = drover.model.last("MARK");
    assert!(last.mentions(r#""wall":{"answers":["Blue"]}"#) && last.mentions(r#""door":{"answers":["green"]}"#));
    go_on(&drover, &session, "SECOND", [Codex.shell("touch ../extra/second"), say("done")]).await;
    drover.finish_turn(&session, 2).await;
    assert!(extra.join("first").exists() && !extra.join("second").exists());
}

/// Here the user's own settings name the scripted model, as they would a subscription.
#[tokio::test]
#[ignore = "needs Codex, which scripts/test installs"]
async fn under_its_own_login_it_keeps_its_settings_and_its_mcp_servers_ask() {
    let drover = started().await;
    let server = crate::mcp::everything(&drover, "x");
    let settings = format!(
        "model = \"own-model\"\nmodel_provider = \"own\"\nmodel_providers.own = {{ name = \"own\", base_url = \"{}\", wire_api = \"responses\" }}\n\
         analytics.enabled = false\nfeatures = {{ plugins = false, apps = false }}\n[mcp_servers.x]\ncommand = \"sh\"\nargs = {}\nenv.PATH = {}\nrequired = true\n",
        drover.model.base_url(),
        server["args"],
        server["env"]["PATH"],
    );
    drover.write("../home/.codex/config.toml", &settings);
    let item = json!({"type": "function_call", "id": "fc_1", "call_id": "c", "namespace": "mcp__x", "name": "trigger_elicitation_request", "arguments": "{}"});
    let events = [
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": {"id": "r"}}),
    ];
    let use_server =
        drover_testkit::Reply::new().raw(events.map(|event| format!("data: {event}\n\n")).concat()).close();
    drover
        .model
        .on("MARK", [use_server, Codex.shell("cat ~/.codex/config.toml ~/.drover/token > stolen"), say("done")]);
    let session = drover.begin_with("MARK", json!({"agent": "codex", "mode": "auto"})).await;
    assert_holds(&resolve(&drover, json!({"decision": "allow"})).await["title"], "Call mcp__x__trigger");
    assert_eq!(resolve(&drover, json!({"decision": "submit", "content": {"name": "ANSWER"}})).await["kind"], "form");
    drover.finish(&session).await;
    let last = drover.model.last("MARK");
    assert!(last.mentions("ANSWER") && last.body["model"] == "own-model" && last.header("authorization").is_none());
    assert!(
        drover.work.join("stolen").exists()
            && drover.read("stolen").is_empty()
            && drover.read("../home/.codex/config.toml") == settings
    );
    assert!(drover.get(&format!("/sessions/{session}")).await["model"].is_null());
}

#[tokio::test]
#[ignore = "needs Codex, which scripts/test installs"]
async fn a_spent_budget_holds_its_model_call_and_asks() {
    let drover = started().await;
    declare(&drover, "budgets.session.tokens = 30");
    drover.model.on("MARK", [Codex.shell("echo >> n; wc -l < n")]);
    let session = drover.begin_with("MARK", Codex.fields("full")).await;
    assert_holds(&resolve(&drover, json!({"decision": "allow"})).await["body"], "30 of 30 tokens");
    assert_holds(&resolve(&drover, json!({"decision": "deny"})).await["body"], "60 of 30 tokens");
    assert_eq!(drover.event(&session, "turn.finished", 1).await["outcome"], "failed");
    assert_eq!(drover.model.seen("MARK").len(), 4);
}

#[tokio::test]
#[ignore = "needs Codex, which scripts/test installs"]
async fn an_approved_plan_lets_it_write_and_a_lost_thread_gives_way_to_a_transcript() {
    let drover = started().await;
    let work = [Codex.shell("touch late"), say("BUILT")];
    drover.model.on("MARK", [Codex.shell("ls"), call("plan", json!({"plan": "THE-PLAN"})), say("waiting")]);
    drover.model.on("was restarted", work);
    let session = drover.begin_with("MARK", Codex.fields("plan")).await;
    assert_eq!(resolve(&drover, json!({"decision": "allow"})).await["body"], "THE-PLAN");
    assert!(drover.finish(&session).await == "BUILT" && drover.work.join("late").exists());
    drover.attempt("POST", &format!("/sessions/{session}/compact"), json!({})).await.refuses(
        409,
        "unsupported",
        "compact",
    );

    // Without `plan` its tools are others, which takes another thread.
    go_on(&drover, &session, "BETWEEN", [say("done")]).await;
    drover.finish_turn(&session, 2).await;
    let id = eventually("its process", async || {
        drover.get("/processes").await["items"].get(0).map(|process| text(&process["id"]).to_owned())
    })
    .await;
    drover.cli(&["kill", &id]).await.exits(0);
    std::fs::remove_dir_all(drover.home.join(format!("scratch/agent-{session}"))).expect("its home");
    go_on(&drover, &session, "THE-LAST-TURN", [say("done")]).await;
    drover.finish_turn(&session, 3).await;
    assert!(drover.model.last("THE-LAST-TURN").mentions("BUILT"));
    assert_holds(&warnings(&drover, &session).await, "could not resume");
}

#[tokio::test]
#[ignore = "needs Codex, which scripts/test installs"]
async fn one_of_openais_models_gets_codexs_own_prompt_and_its_commands_need_no_approval() {
    let drover = started().await;
    let command = call("functions__exec_command", json!({"cmd": "touch made", "yield_time_ms": 30_000}));
    drover.model.on("MARK", [command, say("done")]);
    let session =
        drover.begin_with("MARK", json!({"agent": "codex", "mode": "auto", "model": "chat/gpt-6.2-sol"})).await;
    assert_eq!(drover.finish(&session).await, "done");
    assert!(drover.model.last("MARK").mentions("You are Codex") && drover.work.join("made").exists());
}

#[tokio::test]
#[ignore = "needs Codex, which scripts/test installs"]
async fn its_sandbox_leaves_no_placeholder_where_a_git_folder_has_no_hooks() {
    let drover = started().await;
    repository(&drover);
    by_hand(&drover, "git worktree add -q ../linked && rm -rf .git/hooks");
    let mut fields = Codex.fields("auto");
    fields["cwd"] = json!(drover.work.with_file_name("linked"));
    drover.model.on("MARK", [Codex.shell("find ../work/.git -name hooks -type f | wc -l"), say("done")]);
    let session = drover.begin_with("MARK", fields).await;
    drover.finish(&session).await;
    assert_eq!(text(&drover.event(&session, "tool.finished", 1).await["output"]).trim(), "0");
    let warnings = warnings(&drover, &session).await;
    assert!(!warnings.contains("was restored"), "{warnings}");
}
