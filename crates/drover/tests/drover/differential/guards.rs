//! What is blocked: rules that deny or ask, and hooks that guard a call.

use drover_testkit::say;
use serde_json::{Value, json};

use super::on_both;

fn guard(matcher: &str, hook: Value) -> Value {
    json!({"matcher": matcher, "hooks": [hook]})
}

#[tokio::test]
#[ignore = "needs Claude Code, which scripts/test installs"]
async fn rules_and_guards_block_the_same_calls() {
    let both = on_both(async |scene| {
        let deny =
            r#"echo '{"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "deny"}}'; exit 1"#;
        let settings = json!({
            "permissions": {"deny": ["Read(./.env)", "Bash(touch denied*)"], "ask": ["Edit(./asked)"]},
            "hooks": {"PreToolUse": [
                guard("Write", json!({"type": "command", "command": "sh", "args": ["${CLAUDE_PROJECT_DIR}/vet.sh"]})),
                guard("Bash", json!({"type": "command", "if": "Bash(touch by-json)", "command": deny})),
                guard("Bash", json!({"type": "command", "if": "Bash(touch unguarded)", "command": "exit 1"})),
            ]},
        });
        scene.write(&[
            (".claude/settings.json", &settings.to_string()),
            ("vet.sh", "! grep -q FORBIDDEN || { echo MARK-vetoed >&2; exit 2; }\n"),
            (".env", "MARK-secret\n"),
            ("notes.txt", "MARK-notes\n"),
        ]);
        let write = |path: &str, content: &str| scene.call("Write", json!({"file_path": path, "content": content}));
        let replies = [
            scene.call("Read", json!({"file_path": ".env"})),
            scene.call("Read", json!({"file_path": "notes.txt"})),
            scene.bash("touch denied"),
            scene.bash("touch by-json"),
            scene.bash("touch unguarded"),
            scene.bash("touch ran"),
            write("asked", "fine"),
            write("vetoed", "FORBIDDEN"),
            write("written", "fine"),
            say("done"),
        ];
        scene.drover.model.on("GO", replies);
        scene.run("GO").await.exits(0);
        let made = scene.existing(&["denied", "by-json", "ran", "asked", "vetoed", "written"]);
        (scene.marks(), made, scene.existing(&["unguarded"]))
    })
    .await;
    both.map(|seen| seen.0.clone()).agree_on(["notes", "vetoed"]);
    both.map(|seen| seen.1.clone()).agree_on(["ran", "written"]);
    both.map(|seen| seen.2.clone()).differ("A guard that fails", vec!["unguarded"], vec![]);
}
