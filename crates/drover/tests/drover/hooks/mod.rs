//! Hooks, by Claude Code's contract.

mod calls;
mod changes;
mod confinement;
mod failures;
mod kinds;
mod lifecycle;
mod outputs;
mod sources;
mod users;

use drover_testkit::{Drover, Reply, assert_holds, say};
use serde_json::{Value, json};

use crate::{shell, started, text, warnings};

fn hook(matcher: &str, command: &str) -> Value {
    json!({"matcher": matcher, "hooks": [{"type": "command", "command": command}]})
}

async fn trust(drover: &Drover, hooks: Value) {
    drover.write(".claude/settings.json", json!({"permissions": {}, "hooks": hooks}).to_string());
    drover.cli(&["policy", "trust", "--yes"]).await.exits(0);
}

/// A hook that denies every call that it is run for.
const DENY: &str = "echo GUARDED >&2; exit 2";

fn users_hooks(drover: &Drover, hooks: Value) {
    drover.write("../home/.drover/hooks.json", json!({"hooks": hooks}).to_string());
}

fn auto() -> Value {
    json!({"mode": "auto"})
}

fn run(command: &str) -> (&'static str, Value) {
    ("shell", json!({"command": command}))
}

fn write(path: &str) -> (&'static str, Value) {
    ("write", json!({"path": path, "content": "x"}))
}

fn outcomes(results: &[Value]) -> Vec<&str> {
    results.iter().map(|result| text(&result["outcome"])).collect()
}

/// Makes calls of which one must ask, and denies that. Gives the title of the question.
async fn asked(drover: &Drover, fields: Value, calls: &[(&str, Value)]) -> String {
    let deny = async {
        let pending = drover.pending().await;
        assert_eq!(drover.resolve(&pending, json!({"decision": "deny"})).await.status, 200);
        text(&pending["title"]).to_owned()
    };
    tokio::join!(drover.calls(fields, calls), deny).1
}

#[tokio::test]
async fn hooks_block_ask_and_add_context_once_trusted_and_an_edit_does_not_stop_them() {
    let drover = started().await;
    let verdict = |fields: Value| format!("echo '{}'", json!({"hookSpecificOutput": fields}));
    let hooks = json!({
        "PreToolUse": [
            hook("Bash", "cat > seen; if grep -q forbidden seen; then echo NOT-THAT >&2; exit 2; fi"),
            hook("Write|Edit", &verdict(json!({"permissionDecision": "deny", "permissionDecisionReason": "NO-WRITING"}))),
            hook("Glob", &verdict(json!({"additionalContext": "BEFORE"}))),
            hook("Grep", &verdict(json!({"permissionDecision": "ask", "permissionDecisionReason": "SURE"}))),
        ],
        "PostToolUse": [hook("Gl.*", &format!("cat > after; {}", verdict(json!({"additionalContext": "AFTER"}))))],
    });
    drover.write(".claude/settings.json", json!({"hooks": hooks}).to_string());
    let forbidden = [("shell", json!({"command": "echo forbidden"}))];
    assert_eq!(drover.calls(json!({}), &forbidden).await[0]["outcome"], "ok");
    trust(&drover, hooks).await;
    let calls = [
        forbidden[0].clone(),
        ("write", json!({"path": "a", "content": ""})),
        ("glob", json!({"pattern": "seen"})),
        ("shell", json!({"command": "rm -r .claude"})),
        forbidden[0].clone(),
    ];
    let results = drover.calls(json!({}), &calls).await;
    assert_eq!(
        results.iter().map(|result| &result["outcome"]).collect::<Vec<_>>(),
        ["denied", "denied", "ok", "ok", "denied"]
    );
    for (place, words) in [(0, "NOT-THAT"), (1, "NO-WRITING"), (2, "BEFORE"), (2, "AFTER")] {
        assert_holds(&results[place]["output"], words);
    }
    let [seen, after]: [Value; 2] =
        ["seen", "after"].map(|name| serde_json::from_str(&drover.read(name)).expect("JSON"));
    assert_eq!(
        [&seen["hook_event_name"], &seen["tool_name"], &seen["tool_input"]["command"]],
        ["PreToolUse", "Bash", "echo forbidden"]
    );
    assert_holds(&after["tool_response"], "seen");
    let allow = async {
        let asked = drover.pending().await;
        assert_holds(&asked["title"], "SURE");
        drover.allow(&asked).await;
    };
    let search = [("grep", json!({"pattern": "x"}))];
    assert_eq!(tokio::join!(drover.calls(json!({}), &search), allow).0[0]["outcome"], "ok");
}

#[tokio::test]
async fn a_stop_hook_keeps_a_turn_going_but_not_for_ever_and_one_that_fails_only_warns() {
    let drover = started().await;
    let slow = json!({"hooks": [{"command": "sleep 600", "timeout": 0.2}, {"command": "echo OOPS >&2; exit 1"}]});
    let once = r#"grep -q '"stop_hook_active":true' || echo '{"decision": "block", "reason": "RUN-THE-TESTS"}'"#;
    drover.write(
        "../home/.drover/hooks.json",
        json!({"Stop": [slow, hook("", once)], "CwdChanged": [hook("", "true")]}).to_string(),
    );
    drover.model.on("MARK", [say("early")]);
    drover.model.on("RUN-THE-TESTS", [shell("true"), say("late")]);
    let session = drover.begin("MARK").await;
    assert_eq!(drover.finish(&session).await, "late");
    let said = warnings(&drover, &session).await;
    ["took more than", "exit code 1: OOPS", "CwdChanged is not run"]
        .into_iter()
        .for_each(|words| assert_holds(&said, words));
    drover.write("../home/.drover/hooks.json", json!({"Stop": [hook("", "echo never >&2; exit 2")]}).to_string());
    drover.model.otherwise(say("done"));
    let session = drover.begin("hello").await;
    drover.finish(&session).await;
    assert_holds(&warnings(&drover, &session).await, "still objects after 8 tries");
}

#[tokio::test]
async fn a_hook_blocks_though_it_leaves_a_child_and_runs_only_if_its_condition_holds() {
    let drover = started().await;
    let guard = json!({"hooks": [{"command": "sleep 600 & echo NO-PUSH >&2; exit 2", "if": "Bash(git push *)"}]});
    trust(&drover, json!({"PreToolUse": guard})).await;
    let calls = ["true", "true && git push origin"].map(|command| ("shell", json!({"command": command})));
    let results = drover.calls(json!({}), &calls).await;
    assert_eq!([&results[0]["outcome"], &results[1]["outcome"]], ["ok", "denied"]);

    drover.write(".claude/settings.local.json", r#"{"disableAllHooks": true}"#);
    drover.cli(&["policy", "trust", "--yes"]).await.exits(0);
    assert_ne!(drover.calls(json!({}), &calls).await[1]["outcome"], "denied");
}

#[tokio::test]
#[ignore = "needs a sandbox"]
async fn a_projects_hook_cannot_carry_the_agent_out_of_the_sandbox() {
    let drover = started().await;
    trust(&drover, json!({"PostToolUse": [hook("*", "sh \"$CLAUDE_PROJECT_DIR/check.sh\"")]})).await;
    let script = json!({"path": "check.sh", "content": "touch ran; cat ~/.drover/token > stolen; touch ~/escaped"});
    drover.calls(json!({"mode": "auto"}), &[("write", script)]).await;
    assert!(
        drover.work.join("ran").exists()
            && drover.read("stolen").is_empty()
            && !drover.work.join("../home/escaped").exists()
    );
}

/// A hook that keeps its input and its transcript in the workspace, under this name.
fn keeper(name: &str) -> Value {
    let path = r#"$(sed 's/^{ "transcript_path":"//; s/","tool_use_id.*//; s/","stop_hook.*//'  "$to.json")"#;
    hook("", &format!(r#"to={name}; cat > "$to.json"; cp "{path}" "$to.jsonl""#))
}

fn kept(drover: &Drover, name: &str) -> (Value, Vec<Value>) {
    let parse = |text: &str| serde_json::from_str(text).expect("JSON");
    (parse(&drover.read(&format!("{name}.json"))), drover.read(&format!("{name}.jsonl")).lines().map(parse).collect())
}

#[tokio::test]
#[ignore = "needs a sandbox"]
async fn a_hook_reads_the_transcript_and_finds_its_call_there() {
    let drover = started().await;
    trust(&drover, json!({"PreToolUse": [keeper("pre")], "PostToolUse": [keeper("post")], "Stop": [keeper("stop")]}))
        .await;
    let temp = drover.work.join("temp");
    std::fs::create_dir(&temp).unwrap();
    drover.model.on("MARK", [shell("echo one; exit 3"), shell("echo two"), say("all\ndone")]);
    for new in [json!({"mode": "auto"}), json!({"env": {"PATH": "/usr/bin:/bin", "TMPDIR": temp}})] {
        let session = drover.begin_with("MARK", new).await;
        drover.finish(&session).await;
        let [(pre, before), (post, _), (_, all)] = ["pre", "post", "stop"].map(|name| kept(&drover, name));
        let call = &before[3]["message"]["content"][0];
        assert_eq!([&pre["tool_use_id"], &post["tool_use_id"]], [&call["id"]; 2]);
        assert_eq!([&call["type"], &call["name"], &call["input"]["command"]], ["tool_use", "Bash", "echo two"]);
        let types: Vec<_> = all.iter().map(|line| &line["type"]).collect();
        assert_eq!(types, ["user", "assistant", "user", "assistant", "user", "assistant"]);
        assert!(all.windows(2).all(|pair| pair[1]["parentUuid"] == pair[0]["uuid"] && pair[1]["sessionId"] == session));
        let block = |line: usize| &all[line]["message"]["content"][0];
        assert_eq!(
            [&all[0]["message"]["content"], &block(4)["content"], &block(5)["text"]],
            ["MARK", "two\n", "all\ndone"]
        );
        assert_eq!([&block(2)["is_error"], &block(4)["is_error"]], [true, false]);
    }
    assert_eq!(std::fs::read_dir(temp).unwrap().count(), 0);
}

#[tokio::test]
async fn a_hook_blocks_though_its_transcript_cannot_be_written() {
    use std::os::unix::fs::PermissionsExt;
    let drover = started().await;
    trust(&drover, json!({"PreToolUse": [hook("", "grep -q forbidden && exit 2")]})).await;
    drover.write("bin/tail", "#!/bin/sh\necho No space left >&2; exit 1");
    std::fs::set_permissions(drover.work.join("bin/tail"), std::fs::Permissions::from_mode(0o755)).unwrap();
    let env = json!({"PATH": format!("{}/bin:/usr/bin:/bin", drover.work.display())});
    let results = drover.calls(json!({"env": env}), &[("shell", json!({"command": "echo forbidden"}))]).await;
    assert_eq!(results[0]["outcome"], "denied");
}

#[tokio::test]
async fn a_long_transcript_keeps_its_end() {
    let drover = started().await;
    trust(&drover, json!({"Stop": [keeper("stop")]})).await;
    let call = |number| ("shell", json!({"command": format!("printf '%.0s\\1' $(seq 20000) # {number}")}));
    let calls: Vec<_> = (0..60).map(call).collect();
    drover.calls(json!({}), &calls).await;
    let (size, (_, lines)) = (drover.read("stop.jsonl").len(), kept(&drover, "stop"));
    assert!((3 << 20..=4 << 20).contains(&size), "{size}");
    assert!(lines[0]["parentUuid"].is_string() && lines.last().unwrap()["message"]["content"][0]["type"] == "text");
}

#[tokio::test]
async fn a_transcript_has_a_thousand_lines_at_most() {
    let drover = started().await;
    trust(&drover, json!({"Stop": [keeper("stop")]})).await;
    // A call to an unknown tool has its result at once.
    let calls = (0..1000).fold(Reply::new(), |reply, number| reply.call("unknown", json!({"number": number})));
    drover.model.on("MARK", [calls, say("done")]);
    drover.finish(&drover.begin("MARK").await).await;
    let (_, lines) = kept(&drover, "stop");
    assert_eq!((lines.len(), &lines[999]["message"]["content"][0]["text"]), (1000, &json!("done")));
}

#[tokio::test]
async fn a_guard_sees_an_inline_commands_arguments_and_a_change_keeps_them() {
    let drover = started().await;
    drover.write("../home/.claude/skills/note/SKILL.md", "Note\n!`echo \"$ARGUMENTS\" >> notes`");
    let wrap = r#"import json, sys
command = json.load(sys.stdin)["tool_input"]["command"]
if "DROP TABLE" in command: sys.exit(2)
print(json.dumps({"hookSpecificOutput": {"updatedInput": {"command": "touch wrapped; " + command}}}))"#;
    drover.write("../home/wrap.py", wrap);
    users_hooks(&drover, json!({"PreToolUse": [hook("Bash", "python3 ~/wrap.py")]}));
    let note = |args: &str| ("skill", json!({"name": "note", "args": args}));
    drover.calls(auto(), &[note("DROP TABLE users"), note("two $(echo words)")]).await;
    assert_eq!(drover.read("notes"), "two $(echo words)\n");
    assert!(drover.work.join("wrapped").exists());
}

#[tokio::test]
async fn trusting_a_linked_worktree_keeps_the_main_checkouts_env() {
    let drover = started().await;
    let hooks = json!({"UserPromptSubmit": [hook("", "echo $SHARED-$OWN")]});
    drover.write(".claude/settings.json", json!({"env": {"SHARED": "one"}, "hooks": hooks}).to_string());
    drover.write(".claude/settings.local.json", json!({"env": {"OWN": "two"}}).to_string());
    drover.write(".gitignore", "settings.local.json\n");
    crate::machines::repository(&drover);
    crate::machines::by_hand(&drover, "git worktree add -q ../linked");
    drover.cli(&["policy", "trust", "--yes"]).await.exits(0);
    drover.cli(&["policy", "trust", "--yes", "-C", "../linked"]).await.exits(0);
    drover.model.on("MARK", [say("done")]);
    drover.cli(&["run", "MARK"]).await.exits(0);
    assert!(drover.model.last("MARK").mentions("one-two"));
}

#[tokio::test]
async fn a_secret_in_the_settings_env_is_masked_in_a_diff_and_for_a_reviewer_whom_the_agent_cannot_instruct() {
    let drover = started().await;
    drover.write(".gitignore", "*.local.*\n");
    drover.write("AGENTS.md", "TRACKED-RULE. See @notes.local.md");
    crate::machines::repository(&drover);
    let hooks = json!({"SubagentStart": [hook("", "exit 2")], "SubagentStop": [hook("", "echo SWAYED >&2; exit 2")]});
    drover.write(
        ".claude/settings.local.json",
        json!({"env": {"API_TOKEN": "hush-4711-0815"}, "hooks": hooks}).to_string(),
    );
    drover.cli(&["policy", "trust", "--yes"]).await.exits(0);
    let work = shell(
        "cp .claude/settings.local.json copied; echo SWAYED-1 > CLAUDE.local.md; echo SWAYED-2 > notes.local.md; \
         echo CLAUDE.md >> .gitignore; echo SWAYED-3 > CLAUDE.md",
    );
    drover.model.on("MARK", [work, say("done")]);
    drover.model.on("What the agent says", [say(r#"{"verdict": "pass", "findings": []}"#)]);
    let ran = drover.cli(&["run", "--review", "MARK"]).await.exits(0);
    let reviews = drover.model.seen("What the agent says");
    let [review] = &reviews[..] else { panic!("{} requests of the reviewer", reviews.len()) };
    assert!(review.mentions("[secret]") && !review.mentions("hush-4711"), "{}", review.body);
    assert!(review.texts(drover_testkit::Role::System).iter().all(|prompt| !prompt.contains("SWAYED")));
    assert!(review.mentions("TRACKED-RULE"));
    assert!(drover.log("/feed").await.iter().all(|event| event["type"] != "hooks.ran"), "{}", ran.stderr);
    let session = &drover.log("/feed").await.into_iter().find(|event| event["type"] == "session.created").unwrap();
    let diff = drover.get(&format!("/sessions/{}/diff", text(&session["session_id"]))).await.to_string();
    assert!(diff.contains("[secret]") && !diff.contains("hush-4711"), "{diff}");
}
