//! The hooks of a call, and the settings that they come from.

use drover_testkit::say;
use serde_json::{Value, json};

use super::on_both;

fn hook(matcher: &str, command: &str) -> Value {
    json!({"matcher": matcher, "hooks": [{"type": "command", "command": command}]})
}

/// A command that prints a hook's own fields for an event.
fn prints(event: &str, mut fields: Value) -> String {
    fields["hookEventName"] = event.into();
    format!("echo '{}'", json!({"hookSpecificOutput": fields}))
}

#[tokio::test]
#[ignore = "needs Claude Code, which scripts/test installs"]
async fn hooks_change_calls_and_follow_failures() {
    let both = on_both(async |scene| {
        let replacing = |word: &str, input: Value| {
            format!("if grep -q {word}; then {}; fi", prints("PreToolUse", json!({"updatedInput": input})))
        };
        let context = |event: &str, mark: &str| prints(event, json!({"additionalContext": mark}));
        let settings = json!({
            "permissions": {"deny": ["Bash(touch closed*)"]},
            "hooks": {
                "PreToolUse": [
                    hook("Bash", &replacing("first", json!({"command": "touch second"}))),
                    hook("Bash", &replacing("to-deny", json!({"command": "touch closed"}))),
                    hook("Bash", &replacing("closed-early", json!({"command": "touch opened"}))),
                    hook("Bash", &replacing("to-guard", json!({"command": "touch guarded"}))),
                    hook("Bash", "! grep -q guarded || exit 2"),
                    hook("Read", &replacing("asked", json!({"file_path": scene.drover.work.join("given")}))),
                ],
                "PostToolUse": [hook("Bash", &format!("if grep -q missing; then {}; fi", context("PostToolUse", "MARK-passed")))],
                "PostToolUseFailure": [hook("Bash", &format!("grep -q 'error.*missing' && {}", context("PostToolUseFailure", "MARK-failed")))],
                "PermissionDenied": [hook("Bash", "touch told")],
            },
        });
        scene.write(&[(".claude/settings.json", &settings.to_string()), ("asked", "MARK-asked"), ("given", "MARK-given")]);
        let commands = ["touch first", "touch to-deny", "touch closed-early", "touch to-guard", "cat missing"];
        let mut replies = Vec::from(commands.map(|command| scene.bash(command)));
        replies.extend([scene.call("Read", json!({"file_path": "asked"})), say("done")]);
        scene.drover.model.on("GO", replies);
        scene.run("GO").await.exits(0);
        let made = scene.existing(&["first", "second", "to-deny", "closed", "opened", "to-guard"]);
        (scene.marks(), made, scene.existing(&["guarded"]), scene.existing(&["told"]))
    })
    .await;
    both.map(|seen| seen.0.clone()).agree_on(["failed", "given"]);
    both.map(|seen| seen.1.clone()).agree_on(["second", "opened"]);
    both.map(|seen| seen.2.clone()).differ("A call that a hook has changed", vec!["guarded"], vec![]);
    both.map(|seen| seen.3.clone()).differ("`PermissionDenied`", vec![], vec!["told"]);
}

#[tokio::test]
#[ignore = "needs Claude Code, which scripts/test installs"]
async fn the_users_hooks_run_once_and_the_settings_env_reaches_commands() {
    let both = on_both(async |scene| {
        let counted = "echo $A$B$C $CLAUDECODE ${CLAUDE_CODE_SESSION_ID:+id} >> \"$CLAUDE_PROJECT_DIR/runs\"";
        let users = json!({"env": {"A": "u", "B": "u", "C": "u", "MY_TOKEN": "hush"}, "hooks": {"PreToolUse": [hook("Bash", counted)]}});
        let shared = json!({"env": {"B": "p", "C": "p"}, "hooks": {"PreToolUse": [hook("Bash|Write", counted)]}});
        let once = json!({"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "echo >> once", "once": true}]}]});
        scene.write(&[
            ("~/.claude/settings.json", &users.to_string()),
            (".claude/settings.json", &shared.to_string()),
            (".claude/settings.local.json", r#"{"env": {"C": "l"}}"#),
            (".claude/commands/ship.md", &format!("---\nhooks: {once}\n---\nSHIPPING")),
        ]);
        let replies = [scene.bash("echo MARK-$A$B$C"), scene.bash("echo $MY_TOKEN > secret"), say("done")];
        scene.drover.model.on("SHIPPING", replies);
        scene.run("/ship").await.exits(0);
        let marks = scene.marks();
        let runs = ["runs", "once"].map(|name| scene.drover.read(name));

        scene.write(&[(".claude/settings.local.json", r#"{"disableAllHooks": true}"#)]);
        scene.drover.model.on("AGAIN", [scene.bash("true"), say("done")]);
        scene.run("AGAIN").await.exits(0);
        (marks, runs, scene.drover.read("secret"), scene.drover.read("runs").lines().count())
    })
    .await;
    both.map(|seen| seen.0.clone()).agree_on(["upl"]);
    both.map(|seen| seen.1.clone()).agree_on(["upl 1 id\nupl 1 id\n", "\n"]);
    both.map(|seen| seen.2.clone()).differ("A secret in the settings' `env`", "hush\n", "\n");
    both.map(|seen| seen.3).differ("A repository's `disableAllHooks`", 2, 3);
}

#[tokio::test]
#[ignore = "needs Claude Code, which scripts/test installs"]
async fn a_permission_hook_denies_and_only_in_claude_code_allows() {
    let both = on_both(async |scene| {
        let deciding = |word: &str, decision: Value| {
            let decision = prints("PermissionRequest", json!({"decision": decision}));
            hook("Bash", &format!("if grep -q {word}; then {decision}; fi"))
        };
        let hooks = [
            deciding("refused", json!({"behavior": "deny", "message": "MARK-refused"})),
            deciding("allowed", json!({"behavior": "allow"})),
        ];
        scene.write(&[("~/.claude/settings.json", &json!({"hooks": {"PermissionRequest": hooks}}).to_string())]);
        scene.asks = true;
        scene.drover.model.on("GO", [scene.bash("touch refused"), scene.bash("touch allowed"), say("done")]);
        scene.run("GO").await.exits(0);
        (scene.marks(), scene.existing(&["refused", "allowed"]))
    })
    .await;
    both.map(|seen| seen.0.clone()).agree_on(["refused"]);
    both.map(|seen| seen.1.clone()).differ("A hook that allows a call", vec!["allowed"], vec![]);
}

#[tokio::test]
#[ignore = "needs Claude Code, which scripts/test installs"]
async fn continue_false_ends_the_turn() {
    for event in ["PreToolUse", "PostToolUse"] {
        let both = on_both(async |scene| {
            let stop = hook("Bash", r#"echo '{"continue": false, "stopReason": "Enough"}'"#);
            scene.write(&[("~/.claude/settings.json", &json!({"hooks": {event: [stop]}}).to_string())]);
            scene.drover.model.on("GO", [scene.bash("touch first"), scene.bash("touch second"), say("done")]);
            scene.run("GO").await;
            (scene.steps().len(), scene.existing(&["first", "second"]))
        })
        .await;
        if event == "PreToolUse" {
            both.differ("`continue: false` before a call", (1, vec!["first"]), (1, vec![]));
        } else {
            both.agree_on((1, vec!["first"]));
        }
    }
}
