//! The hooks of a session's life: which run, with what input, and what of their output reaches the model.

use drover_testkit::{Reply, say};
use serde_json::{Value, json};

use super::{Scene, on_both};

fn hook(matcher: &str, command: &str) -> Value {
    json!({"matcher": matcher, "hooks": [{"type": "command", "command": command, "timeout": 30}]})
}

/// A hook that notes its input in the file `seen`, and then runs `rest`.
fn noting(rest: &str) -> Value {
    hook("", &format!("{{ cat; echo; }} >> \"$CLAUDE_PROJECT_DIR/seen\"; {rest}"))
}

fn context(event: &str, text: &str) -> String {
    format!("echo '{}'", json!({"hookSpecificOutput": {"hookEventName": event, "additionalContext": text}}))
}

fn declare(scene: &Scene, hooks: Value) {
    scene.write(&[(".claude/settings.json", &json!({"hooks": hooks}).to_string())]);
}

/// Each event that a noting hook has seen, with the field that says most about it.
fn seen(scene: &Scene) -> Vec<String> {
    let describe = |input: Value| {
        let fields = ["prompt", "command_name", "stop_hook_active", "error", "reason", "source", "agent_type"];
        let first_call = &input["tool_calls"][0]["tool_name"];
        let detail = fields.iter().map(|name| &input[name]).find(|value| !value.is_null()).unwrap_or(first_call);
        format!("{} {detail}", input["hook_event_name"]).replace('"', "")
    };
    let noted = scene.drover.read("seen");
    serde_json::Deserializer::from_str(&noted).into_iter().map(|input| describe(input.expect("JSON"))).collect()
}

#[tokio::test]
#[ignore = "needs Claude Code, which scripts/test installs"]
async fn the_same_events_run_in_the_same_order_and_tell_the_model_the_same() {
    let both = on_both(async |scene| {
        let once = format!("[ -e objected ] || {{ touch objected; {}; }}", context("Stop", "MARK-stop"));
        declare(
            scene,
            json!({
                "SessionStart": [
                    noting(r#"echo 'export WORD="MARK-"env' >> "$CLAUDE_ENV_FILE""#),
                    hook("startup|clear|compact", &context("SessionStart", "MARK-startup")),
                    hook("resume", "echo MARK-resume"),
                    hook("startup", "echo MARK-complaint >&2; exit 2"),
                ],
                "UserPromptSubmit": [noting("echo MARK-prompt")],
                "PostToolBatch": [noting(&context("PostToolBatch", "MARK-batch")), hook("", "echo MARK-unseen")],
                "Stop": [noting(&once)],
                "SessionEnd": [noting("echo MARK-end")],
            }),
        );
        scene.drover.model.on("GO", [scene.bash("echo $WORD"), say("done"), say("done again"), say("resumed")]);
        scene.run("GO").await.exits(0);
        let first = scene.marks();
        scene.run("more").await.exits(0);
        (first, scene.marks(), seen(scene))
    })
    .await;
    both.map(|seen| seen.2.clone()).agree_on([
        "SessionStart startup",
        "UserPromptSubmit GO",
        "PostToolBatch Bash",
        "Stop false",
        "Stop true",
        "SessionEnd other",
        "SessionStart resume",
        "UserPromptSubmit more",
        "Stop false",
        "SessionEnd other",
    ]);
    both.map(|seen| seen.0.clone()).agree_on(["batch", "env", "prompt", "startup", "stop"]);
    both.map(|seen| seen.1.clone()).agree_on(["batch", "env", "prompt", "prompt", "resume", "startup", "stop"]);
}

#[tokio::test]
#[ignore = "needs Claude Code, which scripts/test installs"]
async fn the_same_prompts_are_blocked_and_never_reach_the_model() {
    let both = on_both(async |scene| {
        let guard = r#"case $(cat) in
            *MARK-code*) echo refused >&2; exit 2;;
            *MARK-json*) echo '{"decision": "block", "reason": "refused"}';;
            *MARK-broken*) exit 1;;
        esac"#;
        declare(scene, json!({"UserPromptSubmit": [hook("", guard)], "UserPromptExpansion": [hook("ship", "exit 2")]}));
        for name in ["ship", "look"] {
            let command = format!("---\ndescription: A command\n---\nMARK-{name}");
            scene.write(&[(&format!(".claude/commands/{name}.md"), &command)]);
        }
        scene.drover.model.otherwise(say("done"));
        scene.run("MARK-first").await.exits(0);
        let blocked_code = scene.run("MARK-code").await.code;
        for prompt in ["MARK-json", "/ship"] {
            scene.run(prompt).await;
        }
        scene.run("/look").await.exits(0);
        let before = scene.marks();
        scene.run("MARK-broken").await;
        (before, scene.marks().contains(&"broken".to_owned()), blocked_code)
    })
    .await;
    both.map(|seen| seen.0.clone()).agree_on(["first", "look"]);
    both.map(|seen| seen.1).differ("A prompt's hook that fails", true, false);
    both.map(|seen| seen.2).differ("A blocked prompt, or a turn that a hook stops", 0, 1);
}

#[tokio::test]
#[ignore = "needs Claude Code, which scripts/test installs"]
async fn a_child_has_events_of_its_own_and_a_stop_can_overrule_an_objection() {
    let both = on_both(async |scene| {
        let once = "[ -e objected ] || { touch objected; echo MA$(echo RK)-objection >&2; exit 2; }";
        declare(
            scene,
            json!({
                "SessionStart": [noting("true")],
                "UserPromptSubmit": [noting("true")],
                "SubagentStart": [noting(&context("SubagentStart", "MARK-child")), hook("other", "touch other")],
                "SubagentStop": [noting(once)],
                "Stop": [noting("exit 2"), hook("", r#"echo '{"continue": false}'"#)],
            }),
        );
        let spawn = match scene.side {
            super::Side::Claude => {
                let task = json!({"prompt": "TASK", "description": "A task", "run_in_background": false});
                scene.call("Agent", task)
            }
            super::Side::Drover => scene.call("spawn", json!({"task": "TASK"})),
        };
        scene.drover.model.on("GO", [spawn, say("done")]);
        scene.drover.model.on("TASK", [say("tried"), say("finished")]);
        scene.run("GO").await.exits(0);
        (super::scene::marks_in(&scene.drover.model.last("TASK")), seen(scene), scene.existing(&["other"]))
    })
    .await;
    both.map(|seen| seen.1.clone()).agree_on([
        "SessionStart startup",
        "UserPromptSubmit GO",
        "SubagentStart general-purpose",
        "SubagentStop false",
        "SubagentStop true",
        "Stop false",
    ]);
    both.map(|seen| seen.0.clone()).agree_on(["child", "objection"]);
    both.map(|seen| seen.2.len()).agree_on(0);
}

#[tokio::test]
#[ignore = "needs Claude Code, which scripts/test installs"]
async fn a_providers_refusal_is_a_stop_failure_and_no_stop() {
    let both = on_both(async |scene| {
        declare(scene, json!({"Stop": [noting("true")], "StopFailure": [noting("true")]}));
        let missing = json!({"type": "error", "error": {"type": "not_found_error", "message": "no such model"}});
        scene.drover.model.otherwise(Reply::status(404, missing));
        scene.run("GO").await.exits(1);
        seen(scene)
    })
    .await;
    both.agree_on(["StopFailure model_not_found"]);
}
