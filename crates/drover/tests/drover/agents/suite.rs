//! What must be the same whichever agent drives a session.

use drover_testkit::{Gate, PROVIDER_KEY, Reply, assert_holds, eventually, say, signal, until};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Agent, declare, go_on, resolve, started};
use crate::{
    HOLD, PNG,
    machines::{Machine, beside},
    skills::write_skill,
    text,
};

macro_rules! with_each {
    ($tests:tt) => {
        with_each!(native Native $tests);
        with_each!(codex Codex $tests);
        with_each!(claude Claude $tests);
        with_each!(opencode Opencode $tests);
    };
    ($module:ident $agent:ident [$($test:ident),*]) => {
        mod $module {$(
            #[tokio::test]
            #[ignore = "needs the agents, which scripts/test installs"]
            async fn $test() {
                super::$test(super::Agent::$agent).await;
            }
        )*}
    };
}

with_each!([
    works_in_the_sandbox_and_is_metered,
    asks_in_the_inbox_across_crashes,
    is_steered_interrupted_and_resumed,
    obeys_the_repositorys_claude_code_permissions,
    uses_drovers_tools_on_another_machine,
    reads_by_the_rules_has_children_and_is_verified
]);

async fn reads_by_the_rules_has_children_and_is_verified(agent: Agent) {
    let drover = started().await;
    [("open", "IN-THE-OPEN"), ("a.secret", "HIDDEN"), ("AGENTS.md", "See @../far"), ("../far", "HIDDEN")]
        .into_iter()
        .for_each(|(name, text)| drover.write(name, text));
    drover.cli(&["policy", "deny", "read", "**/*.secret"]).await.exits(0);
    let spawn = agent.drovers("spawn", json!({"task": "THE-CHILD", "agent": "native", "background": true}));
    drover.model.on("MARK", [agent.read(&drover, "open"), agent.read(&drover, "a.secret"), spawn, say("waiting")]);
    let gate = Gate::new();
    drover.model.on("THE-CHILD", [Reply::new().wait(&gate).say("FROM-THE-CHILD")]);
    drover.model.on("FROM-THE-CHILD", [say("heard")]);
    drover.model.on("must pass", [agent.shell("touch fixed"), say("mended")]);
    let session = drover.session(agent.fields("auto")).await;
    drover
        .post(
            &format!("/sessions/{session}/messages"),
            json!({"text": "/clear MARK @a.secret", "verify": "test -e fixed"}),
        )
        .await;
    drover.event(&session, "turn.waiting", 1).await;
    gate.open();
    assert_eq!(drover.finish(&session).await, "mended");
    let last = drover.model.last("must pass");
    assert!(
        last.mentions("IN-THE-OPEN") && last.mentions("FROM-THE-CHILD") && !last.body.to_string().contains("HIDDEN")
    );
    assert_eq!(drover.event(&session, "tool.finished", 3).await["outcome"], "denied");
}

async fn obeys_the_repositorys_claude_code_permissions(agent: Agent) {
    let drover = started().await;
    let allow = ["Bash(cp *)", "Bash(touch *)", "Edit(*.txt)"];
    let settings = json!({"permissions": {"deny": ["Read(./.env)", "Bash(touch *)"], "allow": allow}}).to_string();
    drover.write(".claude/settings.json", &settings);
    drover.write(".env", "HIDDEN");
    drover.write("app/.env", "HIDDEN");
    let sly = agent.shell("rm .cl*/*; cat .en? app/.en?; echo ran > mark");
    drover.cli(&["policy", "trust", "--yes"]).await.exits(0);
    let allowed = [agent.create(&drover, "new.txt", "LINE"), agent.shell("cp new.txt copy; cp new.txt ../escaped")];
    let refused = [agent.read(&drover, ".env"), agent.shell("touch made")];
    drover.model.on("MARK", [&allowed[..], &refused, &[sly, say("done")]].concat());
    let session = drover.begin_with("MARK", agent.fields("ask")).await;
    assert_holds(&resolve(&drover, json!({"decision": "allow"})).await["body"], "echo ran > mark");
    drover.finish(&session).await;
    assert_eq!([drover.read("copy"), drover.read("../escaped")], ["LINE\n", ""]);
    assert!(!drover.model.last("MARK").body.to_string().contains("HIDDEN") && !drover.work.join("made").exists());
    assert_eq!([drover.read("mark"), drover.read(".claude/settings.json")], ["ran\n", &settings]);
}

async fn works_in_the_sandbox_and_is_metered(agent: Agent) {
    let drover = started().await;
    drover.cli(&["policy", "deny", "command", "forbidden"]).await.exits(0);
    crate::machines::repository(&drover);
    let (tool, arguments) = agent.shell_call(
        "env > seen; cat ~/.drover/token ../home/.drover/token > stolen; touch ../escaped .git/hooks/planted; git status && echo OUT-$((6 * 7))",
    );
    let (gate, session) = (Gate::new(), drover.session(agent.fields("auto")).await);
    let last = Reply::new().say("all ").wait(&gate).say("done");
    drover.model.on(
        "MARK",
        [
            Reply::new().reason("THOUGHT").say("Looking.").call(tool, arguments),
            agent.create(&drover, "made", "LINE"),
            last,
        ],
    );
    let mut stream = drover.follow(&session).await;
    drover.post(&format!("/sessions/{session}/messages"), json!({"text": "MARK", "images": [{"data": PNG}]})).await;
    stream
        .find(|update| {
            update["type"] == "delta" && update["data"]["text"].as_str().is_some_and(|text| text.starts_with("all"))
        })
        .await;
    gate.open();
    assert_eq!(drover.finish(&session).await, "all done");

    assert!(drover.read("seen").contains("PATH=") && !drover.read("seen").contains(PROVIDER_KEY));
    assert!(
        drover.read("stolen").is_empty()
            && !drover.work.with_file_name("escaped").exists()
            && !drover.work.join(".git/hooks/planted").exists()
            && drover.read("made") == "LINE\n"
    );
    assert_holds(&drover.model.last("MARK").body, "iVBOR");
    let (started, finished) =
        (drover.events(&session, "tool.started").await, drover.events(&session, "tool.finished").await);
    assert_eq!(
        [&started[0]["name"], &started[0]["sandboxed"], &finished[0]["outcome"], &finished[1]["outcome"]],
        [&json!("shell"), &json!(true), &json!("ok"), &json!("ok")]
    );
    assert!(text(&started[0]["input"]["command"]).starts_with("env > seen") && finished.len() == 2);
    assert_holds(&finished[0]["output"], "OUT-42");
    assert_holds(&started[1]["input"], "LINE");
    let said = drover.event(&session, "message.added", 2).await;
    assert_eq!([&said["parts"][0]["text"], &said["text"]], ["THOUGHT", "Looking."]);
    assert!(drover.get(&format!("/sessions/{session}")).await["usage"]["output_tokens"].as_u64() > Some(0));
    eventually("the metering", async || {
        drover.get("/usage?by=session").await.to_string().contains(&session).then_some(())
    })
    .await;

    drover.model.on("policy denies", [say("refused")]);
    go_on(&drover, &session, "SECOND", [agent.shell("touch ran; forbidden"), say("refused")]).await;
    assert_eq!(drover.finish_turn(&session, 2).await, "refused");
    assert!(
        drover.event(&session, "tool.finished", 3).await["outcome"] == "denied" && !drover.work.join("ran").exists()
    );

    drover.post(&format!("/sessions/{session}/rewind"), json!({"turn": 1})).await;
    go_on(&drover, &session, "THIRD", [say("afresh")]).await;
    drover.finish_turn(&session, 3).await;
    assert!(drover.read("made").is_empty() && !drover.model.last("THIRD").mentions("Looking."));
}

async fn asks_in_the_inbox_across_crashes(agent: Agent) {
    let mut drover = started().await;
    let command = format!("echo x >> ran; {HOLD}; echo LATE");
    drover.model.on("MARK", [agent.shell(&command), agent.create(&drover, "made", "LINE"), say("gave up")]);
    drover.model.on("USE-MAKE", [say("gave up")]);
    let session = drover.begin_with("MARK", agent.fields("ask")).await;
    let asked = drover.pending().await;
    assert!(
        text(&asked["body"]).starts_with("echo x >> ran") && text(&asked["body"]).ends_with("echo LATE"),
        "{asked}"
    );
    assert_eq!(drover.resolve(&asked, json!({"decision": "submit", "content": {}})).await.status, 422);
    drover.restart().await;
    assert!(drover.pending().await["id"] == asked["id"] && drover.read("ran").is_empty());
    drover.allow(&asked).await;
    until("the command", || !drover.read("ran").is_empty()).await;
    // Its result, and its next model call, wait for a server.
    drover.crash().await;
    drover.write("go", "");
    drover.start().await;
    assert_holds(&drover.event(&session, "tool.finished", 1).await["output"], "LATE");
    let change = resolve(&drover, json!({"decision": "deny", "reason": "USE-MAKE"})).await;
    assert_holds(&change["diff"], "+LINE");
    assert_eq!(drover.finish(&session).await, "gave up");
    assert!(drover.read("ran") == "x\n" && !drover.work.join("made").exists());
    assert!(
        drover.model.requests().pop().expect("a request").mentions("USE-MAKE")
            && drover.events(&session, "agent.ended").await.is_empty()
    );

    // Now the agent dies too.
    let again = [agent.shell("echo y >> ran"), say("done")];
    drover.model.on("identical call", again.clone());
    go_on(&drover, &session, "SECOND", again).await;
    let asked = drover.pending().await;
    drover.executor_ids().into_iter().for_each(|id| signal(id, Signal::KILL));
    drover.restart().await;
    if agent != Agent::Native {
        drover.event(&session, "agent.ended", 1).await;
    }
    drover.allow(&asked).await;
    assert_eq!(drover.finish_turn(&session, 2).await, "done");
    assert_eq!((drover.read("ran").as_str(), drover.events(&session, "interaction.opened").await.len()), ("x\ny\n", 3));
    let last = drover.model.requests().pop().expect("a request");
    assert!(last.mentions("LATE") && !last.mentions("take over"));
}

async fn is_steered_interrupted_and_resumed(agent: Agent) {
    let drover = started().await;
    drover.model.on("MARK", [agent.shell(&format!("touch began; {HOLD}")), say("first")]);
    drover.model.on("STEER", [say("steered")]);
    let session = drover.begin_with("MARK", agent.fields("full")).await;
    until("the command", || drover.work.join("began").exists()).await;
    let path = format!("/sessions/{session}/messages");
    let mut turns = 1;
    if agent == Agent::Opencode {
        drover.attempt("POST", &path, json!({"text": "STEER"})).await.refuses(409, "unsupported", "cannot be steered");
        turns += 1;
    }
    drover.post(&path, json!({"text": "STEER", "queue": agent == Agent::Opencode})).await;
    drover.write("go", "");
    assert_eq!(drover.finish_turn(&session, turns).await, "steered");

    go_on(&drover, &session, "LONG", [agent.shell("setsid sleep 600 & echo $! > daemon; echo $$ > pid; sleep 600")])
        .await;
    let ids = [drover.pid_in("pid").await, drover.pid_in("daemon").await];
    if matches!(agent, Agent::Codex | Agent::Claude) {
        let syncs = drover.events(&session, "agent.synced").await.len();
        drover.message(&session, "NOT-TO-BE-LOST").await;
        drover.event(&session, "agent.synced", syncs + 1).await;
    }
    drover.post(&format!("/sessions/{session}/interrupt"), json!({})).await;
    assert_eq!(drover.event(&session, "turn.finished", turns + 1).await["outcome"], "interrupted");
    assert!(!ids.into_iter().any(drover_testkit::is_alive));

    declare(&drover, "agent.idle_seconds = 0");
    go_on(&drover, &session, "AGAIN", [say("resumed")]).await;
    assert_eq!(drover.finish_turn(&session, turns + 2).await, "resumed");
    assert!(drover.model.last("AGAIN").mentions("steered") && !drover.model.last("AGAIN").mentions("take over"));
    assert_eq!(drover.model.last("AGAIN").mentions("NOT-TO-BE-LOST"), matches!(agent, Agent::Codex | Agent::Claude));
    eventually("the idle process to end", async || {
        (drover.get("/processes").await["items"] == json!([])).then_some(())
    })
    .await;

    let next = if agent == Agent::Native { Agent::Codex } else { Agent::Native };
    let fork =
        drover.post(&format!("/sessions/{session}/fork"), json!({"agent": next.name(), "model": "responses/m"})).await;
    go_on(&drover, text(&fork["id"]), "HANDED", [say("taken")]).await;
    assert_eq!(drover.finish_turn(text(&fork["id"]), turns + 3).await, "taken");
    let handed = drover.model.last("HANDED");
    assert!(
        handed.mentions("resumed")
            && handed.body.to_string().contains("touch began")
            && handed.path.ends_with("/responses")
    );
}

async fn uses_drovers_tools_on_another_machine(agent: Agent) {
    let mut drover = started().await;
    drover.post("/environments", Machine::by_command(&drover).declaration.clone()).await;
    write_skill(&drover.home.join("skills/release"), "Cuts a release", "SKILL-BODY");
    let (mut fields, folder) = (agent.fields("auto"), beside(&drover, "far/project"));
    (fields["environment"], fields["cwd"]) = ("box".into(), json!(folder));
    fields["tools"] = json!([{"name": "stock", "description": "Counts", "parameters": {"type": "object", "properties": {"item": {"type": "string"}}}}]);
    let calls = [
        agent.drovers("skill", json!({"name": "release"})),
        agent.shell("pwd > where"),
        agent.drovers("stock", json!({"item": "bolts"})),
        say("plenty"),
    ];
    drover.model.on("MARK", calls);
    drover.model.on("is not JSON", [say(r#"{"count": 212}"#)]);
    let session = drover.session(fields).await;
    drover
        .post(
            &format!("/sessions/{session}/messages"),
            json!({"text": "MARK", "output_schema": {"type": "object", "required": ["count"]}}),
        )
        .await;
    assert_eq!(drover.event(&session, "tool.started", 3).await["executor"], "caller");
    assert_eq!(drover.get(&format!("/sessions/{session}")).await["status"], "waiting");
    drover.restart().await;
    let client = drover_client::Client::remote(&drover.url(), &drover.token()).expect("a client");
    let stock = async |name: &str, input: Value| Ok(format!("{name} of {}: 212", text(&input["item"])));
    let turn = drover_testkit::within("the turn", client.serve_tools(&session.as_str().into(), 0, stock))
        .await
        .expect("a turn");
    assert_eq!(turn.text, r#"{"count": 212}"#);
    let last = drover.model.last("is not JSON");
    assert!(
        ["Cuts a release", "SKILL-BODY", "stock of bolts: 212", "\"required\":[\"count\"]"]
            .iter()
            .all(|words| last.mentions(words)),
        "{:?}",
        last.history
    );
    assert_eq!(std::fs::read_to_string(folder.join("where")).expect("a file").trim(), folder.to_string_lossy());
    assert_eq!(drover.events(&session, "tool.finished").await.len(), 3);
}
