//! What a skill or a command leads to besides its text: inline commands, files, a child, and its front matter.

use drover_testkit::{Drover, assert_holds, call, say};
use serde_json::{Value, json};

use crate::{
    machines::{Machine, beside, repository},
    shell, started, text, warnings,
};

fn write_own_skill(drover: &Drover, name: &str, content: &str) {
    drover.write(&format!("../home/.claude/skills/{name}/SKILL.md"), content);
}

#[tokio::test]
async fn an_inline_command_asks_and_runs_once_across_crashes() {
    let mut drover = started().await;
    let script = "echo run >> runs; until test -e go; do sleep 0.02; done; echo OUT-$0";
    write_own_skill(&drover, "report", &format!("Report\nBefore !`{script}` after"));
    drover.model.on("MARK", [say("done")]);
    let session = drover.begin_with("/report 'a; touch b' MARK", json!({"mode": "ask"})).await;
    let asked = drover.pending().await;
    assert_holds(&asked["body"], "SKILL_VALUE_0=");
    drover.restart().await;
    drover.allow(&asked).await;
    drover_testkit::until("the command to begin", || drover.work.join("runs").exists()).await;
    drover.restart().await;
    assert!(drover.model.seen("MARK").is_empty());
    drover.write("go", "");
    assert_eq!(drover.finish(&session).await, "done");
    assert!(drover.model.last("MARK").mentions("Before OUT-a; touch b after"));
    assert_eq!((drover.read("runs").as_str(), drover.work.join("b").exists()), ("run\n", false));

    // A denial leaves the model nothing to answer. So does an interrupt.
    drover.message(&session, "/report again").await;
    drover.resolve(&drover.pending().await, json!({"decision": "deny"})).await;
    let finished = drover.event(&session, "turn.finished", 2).await;
    assert!(finished["outcome"] == "failed" && text(&finished["text"]).contains("was denied"), "{finished}");
    assert_eq!(drover.model.seen("MARK").len(), 1);
    drover.model.on("LATER", [call("skill", json!({"name": "report", "args": "x"}))]);
    drover.message(&session, "LATER").await;
    drover.pending().await;
    assert_eq!(drover.get(&format!("/sessions/{session}")).await["status"], "waiting");
    drover.post(&format!("/sessions/{session}/interrupt"), json!({})).await;
    assert_eq!(drover.event(&session, "turn.finished", 3).await["outcome"], "interrupted");
    assert_eq!(drover.read("runs"), "run\n");
}

#[tokio::test]
async fn a_file_comes_in_under_the_policy() {
    let drover = started().await;
    drover.write("open.txt", "OPEN-TEXT $other");
    drover.write("key.pem", "SECRET");
    drover.write("shot.png", crate::png());
    write_own_skill(&drover, "other", "Other\nOTHER-BODY");
    drover.cli(&["policy", "deny", "read", "**/*.pem"]).await.exits(0);
    drover.model.on("MARK", [say("done")]);
    let session = drover.begin("MARK @open.txt @key.pem @shot.png @nobody").await;
    drover.finish(&session).await;
    let request = drover.model.last("MARK");
    assert!(request.mentions("OPEN-TEXT") && !request.mentions("SECRET") && !request.mentions("OTHER-BODY"));
    assert!(request.body.to_string().contains("image/png"));
    assert_holds(&warnings(&drover, &session).await, "@key.pem is left out");
    assert_eq!(drover.events(&session, "call.made").await.len(), 3);
}

#[tokio::test]
async fn no_model_brings_in_a_manual_skill_and_no_root_runs_a_command() {
    let drover = started().await;
    write_own_skill(&drover, "ship", "---\ndisable-model-invocation: yes\n---\nShip\n\nSHIP-BODY");
    write_own_skill(&drover, "quiet", "Quiet\n\nSHIP-BODY");
    drover.write("../home/.claude/skills/quiet/agents/openai.yaml", "policy:\n  allow_implicit_invocation: false\n");
    let root = beside(&drover, "far");
    crate::skills::write_skill(&root.join("far"), "Far", "FAR !`touch ran`");
    drover.model.on("CHILD", [say("nothing")]);
    let calls = [
        ("skill", json!({"name": "ship", "offset": 2})),
        ("skill", json!({"name": "ship", "path": "./skill.md"})),
        ("skill", json!({"name": "quiet"})),
        ("spawn", json!({"task": "CHILD $ship"})),
        ("skill", json!({"name": "far"})),
    ];
    let results =
        drover.calls(json!({"mode": "full", "roots": [{"environment": "local", "path": root}]}), &calls).await;
    for (result, words) in results.iter().zip(["Only the user", "Only the user", "Only the user", "nothing", "FAR"]) {
        assert_holds(&result["output"], words);
    }
    assert!(drover.model.requests().iter().all(|request| !request.mentions("SHIP-BODY")));
    assert!(!drover.work.join("ran").exists());
}

#[tokio::test]
async fn only_what_a_person_wrote_names_a_skill_or_a_file() {
    let drover = started().await;
    write_own_skill(&drover, "meant", "---\ndisable-model-invocation: true\n---\nMEANT-BODY $0");
    write_own_skill(&drover, "stray", "Stray\n\nSTRAY-BODY");
    drover.write("meant.txt", "MEANT-TEXT");
    drover.write("stray.txt", "STRAY-TEXT");
    let stray = "$stray @stray.txt";
    drover.model.otherwise(say("done"));
    for mark in ["STEP", "BY-MODEL", "BY-PERSON"] {
        drover.model.on(mark, [say("done")]);
    }

    let workflow = "inputs: {data: {}, file: {}}\nsteps:\n\
        - {id: a, prompt: \"STEP {{ inputs.data }} @{{ inputs.file }}\\n$meant {{ inputs.file }}\"}\n\
        - {id: b, prompt: '{{ inputs.data }}'}";
    drover.write("../home/.drover/workflows/w.yaml", workflow);
    drover.cli(&["workflow", "run", "w", &format!("data={stray}"), "file=meant.txt"]).await.exits(0);
    let step = drover.model.last("STEP");
    assert!([stray, "MEANT-TEXT", "MEANT-BODY meant.txt"].iter().all(|words| step.mentions(words)));

    let add = json!({"action": "add", "prompt": format!("/stray BY-MODEL {stray}"), "every_seconds": 3600});
    drover.calls(json!({"mode": "full"}), &[("spawn", json!({"task": stray})), ("schedule", add)]).await;
    drover.write("../home/.claude/commands/nightly.md", "Text\nNIGHTLY $0 in ${CLAUDE_SESSION_ID}");
    let prompt = "/nightly BY-PERSON @meant.txt";
    drover.post("/schedules", json!({"every_seconds": 3600, "prompt": prompt, "session": {"cwd": drover.work}})).await;
    for schedule in drover.get("/schedules").await["items"].as_array().expect("a list") {
        drover.cli(&["schedule", "run", text(&schedule["id"])]).await.exits(0);
    }
    let has_run = |words: &str| drover.model.requests().iter().any(|request| request.mentions(words));
    drover_testkit::until("the person's run", || has_run("NIGHTLY BY-PERSON in ")).await;
    drover_testkit::until("the model's run", || !drover.model.seen("BY-MODEL").is_empty()).await;
    let nightly = drover.model.last("BY-PERSON");
    assert!(nightly.mentions("MEANT-TEXT") && !nightly.mentions("CLAUDE_SESSION_ID"));
    assert!(!has_run("STRAY-BODY") && !has_run("STRAY-TEXT"));
}

#[tokio::test]
async fn commands_and_files_are_those_of_the_sessions_machine() {
    let drover = started().await;
    drover.post("/environments", Machine::by_command(&drover).declaration.clone()).await;
    write_own_skill(&drover, "own", "Own\n\nOWN !`cat here.txt; printf %s $0`");
    drover
        .write("../far/project/.claude/skills/theirs/SKILL.md", "Theirs\n\nTHEIRS !`ls ${CLAUDE_SKILL_DIR}` @more.txt");
    drover.write("../far/project/here.txt", "FAR-");
    drover.write("../far/project/more.txt", "FAR-FILE");
    drover.model.on("MARK", [call("skill", json!({"name": "theirs"})), say("done")]);
    let fields = json!({"mode": "full", "environment": "box", "cwd": beside(&drover, "far/project")});
    drover.finish(&drover.begin_with("/own 'a b' MARK", fields).await).await;
    for words in ["OWN FAR-a b", "THEIRS SKILL.md", "FAR-FILE"] {
        assert_holds(&drover.model.last("MARK").body.to_string(), words);
    }
}

#[tokio::test]
async fn front_matter_holds_for_its_turn_and_for_children() {
    let drover = started().await;
    let front = "model: chat/chosen\neffort: high\ndisallowed-tools: Bash(touch *)";
    write_own_skill(
        &drover,
        "careful",
        &format!("---\n{front}\n---\nAt ${{CLAUDE_EFFORT}} in ${{CLAUDE_SESSION_ID}}: $0"),
    );
    drover.write("../home/.claude/agents/brief.md", "---\nname: brief\nmaxTurns: 1\n---\nBe brief.");
    drover.model.on("CHILD", [shell("touch by-child")]);
    drover.model.on("MARK", [call("spawn", json!({"task": "CHILD", "role": "brief"})), say("done")]);
    let session = drover.begin_with("$careful word MARK", json!({"mode": "full"})).await;
    drover.finish(&session).await;
    let request = drover.model.last("MARK");
    assert!(request.mentions(&format!("At high in {session}: word")) && request.mentions("`maxTurns`"));
    assert_eq!(request.body["model"], "chosen");
    assert!(!drover.work.join("by-child").exists());
    drover.model.on("LATER", [shell("touch later"), say("done")]);
    write_own_skill(&drover, "first", "---\ndisable-model-invocation: true\n---\nFIRST $ARGUMENTS.");
    drover.write("../home/.claude/commands/second.md", "Text\nSECOND $ARGUMENTS.");
    drover.message(&session, "/first /second LATER").await;
    drover.finish_turn(&session, 2).await;
    assert!(["FIRST LATER.", "SECOND LATER."].iter().all(|words| drover.model.last("LATER").mentions(words)));
    assert!(drover.work.join("later").exists() && drover.model.last("LATER").body["model"] != "chosen");
}

#[tokio::test]
#[ignore = "needs a sandbox"]
async fn a_worktree_has_the_trusted_commands_and_roles_of_its_checkout() {
    let drover = started().await;
    drover.write(".claude/commands/look.md", "---\ncontext: fork\nagent: looker\n---\nCHILD in !`pwd` with $0");
    drover.write(".claude/agents/looker.md", "---\nname: looker\n---\nROLE-TEXT");
    drover.write(".gitignore", "settings.local.json\n");
    repository(&drover);
    let hooks = json!({"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "true"}]}]}});
    drover.write(".claude/settings.local.json", hooks.to_string());
    drover.cli(&["policy", "trust", "--yes"]).await.exits(0);
    drover.model.on("CHILD", [say("LOOKED")]);
    drover.model.on("LOOKED", [say("done")]);
    let session = drover.begin_with("/look care", json!({"mode": "auto", "worktree": true})).await;
    assert_eq!(drover.finish(&session).await, "done");
    let cwd = drover.get(&format!("/sessions/{session}")).await["cwd"].take();
    let childs = drover.model.last("CHILD");
    assert!(childs.mentions(&format!("in {} with care", text(&cwd))) && childs.mentions("ROLE-TEXT"));
}

#[tokio::test]
async fn the_inventory_says_what_is_not_in_use_and_why() {
    let drover = started().await;
    write_own_skill(&drover, "bold", "---\nallowed-tools: Bash\nmodel: opus\n---\nBold");
    write_own_skill(&drover, "off", "Off");
    for (path, content) in [
        (".claude/settings.json", r#"{"skillOverrides": {"off": "on"}}"#),
        ("../home/.claude/settings.json", r#"{"skillOverrides": {"off": "off"}}"#),
        (".codex/skills/bold/SKILL.md", "Bold"),
        (".agents/skills/broken/SKILL.md", "---\nname: a"),
        (".agents/skills/retired/SKILL.md", "Text"),
        ("../home/.codex/config.toml", "[[skills.config]]\nname = 'retired'\nenabled = false"),
        ("apps/web/.claude/skills/deploy/SKILL.md", "Text"),
        (".claude/commands/theirs.md", "Text"),
        ("../home/.claude/commands/empty.md", ""),
        ("../home/.codex/prompts/old.md", "Text"),
        ("../home/.claude/agents/wide.md", "---\npermissionMode: bypassPermissions\ntools: Read, WebSearch\n---\nText"),
        ("../home/.drover/workflows/bad.yaml", "steps: 3"),
    ] {
        drover.write(path, content);
    }
    let found = drover.get(&format!("/inventory?cwd={}", drover.work.display())).await;
    let items = found["items"].as_array().expect("items");
    for (name, in_use, words) in [
        ("bold", true, "`allowed-tools` grants nothing"),
        ("bold", true, "`model: opus` is ignored"),
        ("project:bold", true, "another one is already named bold"),
        ("off", false, "skillOverrides"),
        ("retired", false, "turns it off"),
        ("apps/web:deploy", true, "works in apps/web"),
        ("broken", false, "never ends"),
        ("/theirs", false, "not trusted"),
        ("/empty", false, "no text"),
        ("/prompts:old", false, "replaced its prompts"),
        ("wide", true, "`permissionMode: bypassPermissions` is ignored"),
        ("wide", true, "WebSearch is ignored"),
        ("bad", false, "bad.yaml"),
    ] {
        let item: &Value = items.iter().find(|item| item["name"] == name).unwrap_or_else(|| panic!("{name}: {found}"));
        assert_eq!(item["in_use"], in_use, "{item}");
        assert_holds(&item["reason"], words);
    }
    assert_holds(&drover.cli(&["run", "/off"]).await.stderr, "turned off");
}
