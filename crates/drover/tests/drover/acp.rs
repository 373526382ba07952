//! `drover acp`, driven as an editor would.

use drover_testkit::{Drover, Process, assert_holds, call, eventually, say};
use serde_json::{Value, json};

use crate::{
    agents::{Agent, declared},
    machines::{node_command, node_program, program},
    mcp_folders::{HttpProbe, install_probe},
    shell, started, text,
};

/// An editor made of ACP's own SDK. It allows whatever it is asked, and checks each message against ACP's schema.
struct SdkEditor {
    process: Process,
    requests: usize,
}

impl SdkEditor {
    fn start(drover: &Drover, flags: &[&str]) -> Self {
        let mut command = std::process::Command::new(program("node"));
        command.env_clear().envs(&drover.env).env("DROVER_HOME", &drover.home).current_dir(&drover.work);
        command.args([concat!(env!("CARGO_MANIFEST_DIR"), "/tests/drover/acp_editor.mjs"), &node_program("..")]);
        command.args([env!("CARGO_BIN_EXE_drover"), "acp"]).args(flags);
        Self { process: Process::piped(command), requests: 0 }
    }

    /// What it has been sent so far: replies, updates and requests for permission.
    fn received(&self) -> Vec<Value> {
        let written = self.process.written();
        assert!(!written.contains("INVALID"), "{written}");
        written.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    async fn find(&self, what: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        eventually(what, async || self.received().into_iter().find(&wanted)).await
    }

    /// `method` is the SDK's name for it.
    async fn request(&mut self, method: &str, params: Value) -> Value {
        self.requests += 1;
        self.process.send(format!("{}\n", json!({"id": self.requests, "method": method, "params": params})));
        let mut reply = self.find(method, |message| message["id"] == self.requests).await;
        assert!(reply["error"].is_null(), "{reply}");
        reply["result"].take()
    }

    async fn prompt(&mut self, session: &Value, text: &str) {
        self.request("prompt", json!({"sessionId": session, "prompt": [{"type": "text", "text": text}]})).await;
    }

    async fn command(&self, name: &str) -> Value {
        let named = |message: &Value| {
            message["update"]["availableCommands"].as_array()?.iter().find(|command| command["name"] == name).cloned()
        };
        named(&self.find(name, |message| named(message).is_some()).await).expect("a command")
    }
}

#[tokio::test]
#[ignore = "needs ACP's SDK, which scripts/test installs"]
async fn an_editor_gets_commands_and_its_servers_hold_until_it_loads_the_session_again() {
    const VARIABLE: &str = "hush-variable-4711";
    const HEADER: &str = "hush-header-4711";
    const ARGUMENT: &str = "hush-argument-4711";
    let mut drover = started().await;
    drover.write("local.py", crate::mcp_folders::PROBE);
    drover.write(
        "../home/.claude/commands/fix.md",
        "---\ndescription: Fix it\nargument-hint: ISSUE\n---\nFix $ARGUMENTS",
    );
    drover.write("../home/.claude/skills/deploy/SKILL.md", "---\nname: deploy\ndescription: Ships it\n---\nShip");
    let probe = install_probe(&drover);
    let web = HttpProbe::start(&drover).await;
    let servers = json!([
        {"name": "My Probe", "command": program("python3"), "args": [probe, "${LITERAL}", "--token", ARGUMENT], "env": [{"name": "PROBE_TOKEN", "value": VARIABLE}]},
        {"type": "http", "name": "web", "url": web.url, "headers": [{"name": "Authorization", "value": format!("Bearer {HEADER}")}]},
        {"type": "sse", "name": "older", "url": web.url, "headers": []},
        {"name": "local", "command": program("python3"), "args": ["local.py"], "env": []},
    ]);
    let mut editor = SdkEditor::start(&drover, &[]);
    let session =
        editor.request("newSession", json!({"cwd": drover.work, "mcpServers": servers})).await["sessionId"].take();
    let fix = json!({"name": "fix", "description": "Fix it", "input": {"hint": "ISSUE"}});
    assert_eq!(editor.command("fix").await, fix);
    editor.command("deploy").await;
    editor.find("a warning", |message| message["update"].to_string().contains("older")).await;

    drover.restart().await;
    let look = |server: &str| call(&format!("mcp__{server}__look"), json!({}));
    drover.model.on("CHILD", [look("My-Probe"), say("seen")]);
    drover.model.on("PARENT", [look("web"), call("spawn", json!({"task": "CHILD"})), say("done"), say("done")]);
    drover.write("../home/.claude/commands/later.md", "Later");
    editor.prompt(&session, "PARENT").await;
    let looks = async || {
        let feed = drover.log("/feed").await;
        let results = feed
            .iter()
            .filter(|event| event["type"] == "tool.finished" && text(&event["data"]["name"]).ends_with("look"));
        results.map(|event| event["data"].clone()).collect::<Vec<_>>()
    };
    let seen = looks().await;
    assert_holds(&seen[0]["output"], "Bearer [secret]");
    let of_child: Value = serde_json::from_str(text(&seen[1]["output"])).expect("JSON");
    assert_eq!(
        [&of_child["cwd"], &of_child["args"], &of_child["token"]],
        [&json!(drover.work), &json!(["${LITERAL}", "--token", "[secret]"]), &json!("[secret]")]
    );
    assert!(!drover.stores(VARIABLE) && !drover.stores(HEADER) && !drover.stores(ARGUMENT));
    let runs_local =
        async || drover.get(&format!("/mcp?session_id={}", text(&session))).await.to_string().contains("local");
    assert!(!runs_local().await, "the project's script needs its trust");
    drover.cli(&["policy", "trust", "--yes"]).await.exits(0);
    assert!(runs_local().await);
    editor.command("later").await;
    assert_eq!(drover.calls(json!({}), &[("mcp__web__look", json!({}))]).await[0]["outcome"], "error");

    let mut again = SdkEditor::start(&drover, &[]);
    again.request("loadSession", json!({"sessionId": session, "cwd": drover.work, "mcpServers": [servers[1]]})).await;
    again.command("fix").await;
    let listed = drover.get(&format!("/mcp?session_id={}", text(&session))).await;
    assert_eq!(
        listed["items"].as_array().map(|servers| servers.iter().map(|it| text(&it["name"])).collect()),
        Some(vec!["web"])
    );
}

#[tokio::test]
#[ignore = "needs ACP's SDK and the agents, which scripts/test installs"]
async fn an_editor_gets_each_agents_diffs_and_locations() {
    let mut drover = declared("").await;
    drover.start().await;
    for agent in [Agent::Native, Agent::Claude, Agent::Codex] {
        let name = agent.name();
        let (old, new) = (format!("{name}.old"), format!("{name}.new"));
        drover.write(&old, "before\n");
        let patch = format!("*** Begin Patch\n*** Update File: {old}\n@@\n-before\n+after\n*** End Patch");
        let edit = match agent {
            Agent::Native => call("edit", json!({"path": old, "old": "before", "new": "after"})),
            Agent::Claude => call(
                "Edit",
                json!({"file_path": drover.work.join(&old), "old_string": "before", "new_string": "after"}),
            ),
            _ => call("apply_patch", json!({"input": patch})),
        };
        let task = format!("TASK-{name}");
        drover.model.on(&task, [agent.read(&drover, &old), edit, agent.create(&drover, &new, "made"), say("done")]);
        let fields = agent.fields("ask");
        let mut editor =
            SdkEditor::start(&drover, &["--agent", &name, "--mode", "ask", "--model", text(&fields["model"])]);
        let session =
            editor.request("newSession", json!({"cwd": drover.work, "mcpServers": []})).await["sessionId"].take();
        editor.prompt(&session, &task).await;
        assert_eq!(drover.read(&old), "after\n", "{name}");

        let received = editor.received();
        let expected = [(drover.work.join(&old), "before", "after"), (drover.work.join(&new), "", "made")];
        let expected = expected.map(|(path, old, new)| json!([path, path, old, new]));
        for key in ["update", "toolCall"] {
            let calls =
                received.iter().map(|message| &message[key]).filter(|call| call["content"][0]["type"] == "diff");
            let shown = |call: &Value| {
                let side = |name: &str| call["content"][0][name].as_str().unwrap_or_default().trim_end().to_owned();
                json!([call["content"][0]["path"], call["locations"][0]["path"], side("oldText"), side("newText")])
            };
            assert_eq!(calls.map(shown).collect::<Vec<_>>(), expected, "{name}: {key}");
        }
        let updates = || received.iter().map(|message| &message["update"]);
        let edit_id = &updates().find(|update| update["kind"] == "edit").expect("an edit")["toolCallId"];
        let last = updates().rfind(|update| update["toolCallId"] == *edit_id).expect("its end");
        assert!(last["status"] == "completed" && last["content"].is_null(), "{name}: {last}");
        // Codex reads with commands.
        if agent != Agent::Codex {
            let read = updates().find(|update| update["kind"] == "read").expect("a read");
            assert_eq!(read["locations"][0]["path"], json!(drover.work.join(&old)), "{name}");
        }
    }
}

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
