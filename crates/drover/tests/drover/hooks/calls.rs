//! What a hook is started with, and for which calls.

use drover_testkit::assert_holds;
use serde_json::{Value, json};

use super::{DENY, asked, auto, hook, outcomes, run, trust, users_hooks, write};
use crate::started;

#[tokio::test]
#[ignore = "needs a sandbox"]
async fn arguments_reach_the_program_as_they_are_written() {
    let drover = started().await;
    drover.write("my guard.sh", "printf '%s\\n' \"$@\" > given; cat > event; echo GUARDED >&2; exit 2");
    let args = ["${CLAUDE_PROJECT_DIR}/my guard.sh", "it's `touch ran` $(touch ran) *", "", "${HOME}"];
    let settings = json!({"hooks": {"PreToolUse": [{"hooks": [{"command": "bash", "args": args}]}]}});
    drover.write(".claude/settings.json", settings.to_string());
    drover.cli(&["policy", "trust", "--yes"]).await.exits(0).prints("my guard.sh");
    let results = drover.calls(auto(), &[("write", json!({"path": "a", "content": "Run `touch ran`."}))]).await;
    assert_holds(&results[0]["output"], "GUARDED");
    assert_eq!(drover.read("given"), format!("{}\n\n${{HOME}}\n", args[1]));
    let event: Value = serde_json::from_str(&drover.read("event")).unwrap();
    assert_eq!(event["tool_input"]["content"], "Run `touch ran`.");
    assert!(!drover.work.join("ran").exists() && !drover.work.join("a").exists());
}

#[tokio::test]
async fn a_shell_with_no_script_runs_none_of_the_models_text() {
    let drover = started().await;
    let content = "\"`touch ran`\" $(touch ran)\"; touch ran; }\ntouch ran";
    let proposal = [("write", json!({"path": "a", "content": content}))];
    for declared in [json!({"command": "bash"}), json!({"command": "sh", "args": "guard.sh"})] {
        users_hooks(&drover, json!({"PreToolUse": [declared]}));
        assert_holds(&asked(&drover, json!({}), &proposal).await, "args");
    }
    for command in ["bash $UNSET", "sh -s guard.sh"] {
        users_hooks(&drover, json!({"PreToolUse": [hook("", command)]}));
        assert_eq!(outcomes(&drover.calls(json!({}), &proposal).await), ["denied"]);
    }
    assert!(!drover.work.join("ran").exists());
}

#[tokio::test]
async fn no_spelling_of_a_path_gets_past_a_guard() {
    let drover = started().await;
    drover.write("prod/a", "");
    drover.write("src/a", "");
    std::os::unix::fs::symlink("prod", drover.work.join("link")).unwrap();
    let guard = format!(r#"if grep -q "\"file_path\":\"$CLAUDE_PROJECT_DIR/prod/"; then {DENY}; fi"#);
    trust(&drover, json!({"PreToolUse": [hook("Write", &guard)]})).await;
    let calls = ["./prod/b", "src/../prod/c", "~/../work//prod/d", "link/e", "prod/../src/b"].map(write);
    assert_eq!(outcomes(&drover.calls(json!({}), &calls).await), ["denied", "denied", "denied", "denied", "ok"]);
}

#[tokio::test]
async fn a_condition_is_a_permission_rule() {
    let drover = started().await;
    for name in [".env", "sub/.env", "prod/a", "key", "notes"] {
        drover.write(name, "x");
    }
    std::os::unix::fs::symlink("prod", drover.work.join("link")).unwrap();
    let absolute = format!("Read(/{}/key)", drover.work.display());
    let conditions =
        ["Read(./.env)", "Write(./prod/**)", &absolute, "WebFetch(domain:docs.invalid)", "shell(rm *)", "Skill(ship)"];
    let guards = conditions.map(|condition| json!({"command": DENY, "if": condition}));
    users_hooks(&drover, json!({"PreToolUse": [{"hooks": guards}]}));
    let read = |path: &str| ("read", json!({"path": path}));
    for name in ["ship", "lint"] {
        drover.write(&format!(".claude/skills/{name}/SKILL.md"), "---\ndescription: d\n---\nBody");
    }
    let (calls, expected): (Vec<_>, Vec<_>) = [
        (read(".env"), "denied"),
        (read("sub/.env"), "denied"),
        (read("sub/../key"), "denied"),
        (read("notes"), "ok"),
        (("grep", json!({"pattern": "x", "glob": "notes"})), "ok"),
        (write("prod/b"), "denied"),
        (write("link/b"), "denied"),
        (write("product"), "ok"),
        (("fetch", json!({"url": "https://docs.invalid/a"})), "denied"),
        (run("true && A=1 rm notes"), "denied"),
        (run("echo confirm it"), "ok"),
        (("skill", json!({"name": "project:Ship"})), "denied"),
        (("skill", json!({"name": "lint"})), "ok"),
    ]
    .into_iter()
    .unzip();
    assert_eq!(outcomes(&drover.calls(json!({}), &calls).await), expected);
}

#[tokio::test]
async fn every_tool_is_matched_and_described_as_in_claude_code() {
    let drover = started().await;
    drover.write(".claude/skills/ship/SKILL.md", "---\ndescription: d\n---\nBody");
    let keeper = format!("cat >> events; {DENY}");
    users_hooks(&drover, json!({"PreToolUse": [hook("Task|AskUserQuestion|TodoWrite|Skill|Bash", &keeper)]}));
    let calls = [
        ("spawn", json!({"task": "Look"})),
        ("ask", json!({"question": "Which?"})),
        ("plan", json!({"tasks": ["[ ] Go"]})),
        ("skill", json!({"name": "ship"})),
        ("shell", json!({"command": "true", "timeout": 5, "background": true})),
    ];
    assert_eq!(outcomes(&drover.calls(json!({}), &calls).await), ["denied"; 5]);
    let events: Vec<Value> = drover.read("events").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let names: Vec<_> = events.iter().map(|event| &event["tool_name"]).collect();
    assert_eq!(names, ["Agent", "AskUserQuestion", "TodoWrite", "Skill", "Bash"]);
    assert_eq!([&events[0]["tool_input"]["prompt"], &events[3]["tool_input"]["skill"]], ["Look", "ship"]);
    assert_eq!(events[4]["tool_input"], json!({"command": "true", "timeout": 5000, "run_in_background": true}));
}

#[tokio::test]
async fn a_matcher_may_look_ahead_and_a_verdict_counts_whatever_the_exit_code() {
    let drover = started().await;
    drover.write("a", "x");
    let deny = json!({"hookSpecificOutput": {"permissionDecision": "deny", "permissionDecisionReason": "ONLY-READ"}});
    users_hooks(&drover, json!({"PreToolUse": [hook("^(?!Read).*", &format!("echo '{deny}'; exit 1"))]}));
    let results = drover.calls(json!({}), &[("read", json!({"path": "a"})), run("touch b")]).await;
    assert_eq!(outcomes(&results), ["ok", "denied"]);
    assert_holds(&results[1]["output"], "ONLY-READ");
}
