//! The hooks of a session's life, where Drover has no counterpart in Claude Code to be compared with.

use drover_testkit::{Drover, Reply, Usage, assert_holds, call, eventually, say};
use serde_json::{Value, json};

use super::{auto, hook, run, trust, users_hooks};
use crate::{
    agents::{Agent, declared},
    machines::repository,
    started, text, warnings,
};

/// A hook that notes its input beside the workspace, and then runs `rest`.
fn noting(drover: &Drover, rest: &str) -> Value {
    let command = format!("cat >> {}/../seen; {rest}", drover.work.display());
    json!([{"hooks": [{"type": "command", "command": command, "timeout": 30}]}])
}

/// The inputs that noting hooks have had at this event.
fn seen(drover: &Drover, event: &str) -> Vec<Value> {
    let noted = std::fs::read_to_string(drover.work.join("../seen")).unwrap_or_default();
    let inputs = serde_json::Deserializer::from_str(&noted).into_iter::<Value>().flatten();
    inputs.filter(|input| input["hook_event_name"] == event).collect()
}

async fn first_seen(drover: &Drover, event: &str) -> Value {
    eventually(event, async || seen(drover, event).into_iter().next()).await
}

#[tokio::test]
async fn a_start_hooks_variables_reach_commands_but_not_the_log_and_stay_in_their_sandbox() {
    let mut drover = started().await;
    let own = r#"echo 'export OWN=own A_TOKEN=hush-hush-4711' >> "$CLAUDE_ENV_FILE"; echo hush-hush-4711"#;
    drover.write("../own.sh", own);
    users_hooks(&drover, json!({"SessionStart": [hook("", &format!("sh {}/../own.sh", drover.work.display()))]}));
    trust(&drover, json!({"SessionStart": [hook("", r#"echo 'export THEIRS=theirs' >> "$CLAUDE_ENV_FILE""#)]})).await;
    let show = "echo $OWN,$THEIRS,$A_TOKEN,";
    let outside = json!({"command": show, "outside": true});
    drover.model.on("GO", [call("shell", json!({"command": show})), call("shell", outside), say("done")]);
    let session = drover.begin_with("GO", auto()).await;
    let asked = drover.pending().await;
    drover.restart().await;
    drover.allow(&asked).await;
    drover.finish(&session).await;
    let results = drover.events(&session, "tool.finished").await;
    assert_holds(&results[0], "own,theirs,[secret],");
    assert_holds(&results[1], "own,,[secret],");
    assert_eq!(drover.events(&session, "hooks.ran").await.len(), 1);
    assert!(!drover.stores("hush-hush-4711"));
}

#[tokio::test]
async fn what_a_start_hook_prints_is_never_taken_for_its_variables() {
    let drover = started().await;
    drover.write("notes", "\u{1d}export FORGED=yes\n");
    let killed = json!({"type": "command", "command": "cat notes; kill -KILL $$"});
    users_hooks(&drover, json!({"SessionStart": [{"hooks": [killed]}]}));
    drover.model.on("GO", [call("shell", json!({"command": "echo forged=$FORGED."})), say("done")]);
    let session = drover.begin_with("GO", auto()).await;
    drover.finish(&session).await;
    assert_holds(&drover.event(&session, "tool.finished", 1).await, "forged=.");
}

#[tokio::test]
async fn no_branch_is_named_after_a_prompt_that_a_hook_may_block() {
    let drover = started().await;
    repository(&drover);
    users_hooks(&drover, json!({"UserPromptSubmit": [hook("", "exit 2")]}));
    let branch_of = async |title: Value| {
        let new = json!({"cwd": drover.work, "worktree": true, "topic": "Use password hunter", "title": title});
        text(&drover.post("/sessions", new).await["worktree"]["branch"]).to_owned()
    };
    let untitled = branch_of(Value::Null).await;
    assert!(untitled.starts_with("drover/") && !untitled.contains("hunter"), "{untitled}");
    assert!(branch_of(json!("Sign in")).await.starts_with("drover/sign-in-"));
}

#[tokio::test]
async fn a_hooks_transcript_lacks_a_prompt_that_its_guard_has_not_passed() {
    let drover = started().await;
    let copy = r#"cat "$(sed 's/.*"transcript_path":"\([^"]*\)".*/\1/')" > transcript"#;
    let guard = "! grep -q UNCHECKED || { touch checking; sleep 60; }";
    users_hooks(&drover, json!({"UserPromptSubmit": [hook("", guard)], "Stop": [hook("", copy)]}));
    let session = drover.begin_with("UNCHECKED", auto()).await;
    eventually("the guard", async || drover.work.join("checking").exists().then_some(())).await;
    drover.post(&format!("/sessions/{session}/interrupt"), json!({})).await;
    drover.model.on("PASSED", [say("done")]);
    drover.message(&session, "PASSED").await;
    drover.finish_turn(&session, 2).await;
    let transcript = std::fs::read_to_string(drover.work.join("transcript")).unwrap();
    assert!(transcript.contains("PASSED") && !transcript.contains("UNCHECKED"), "{transcript}");
}

#[tokio::test]
async fn hooks_hear_of_the_inbox_an_interrupt_a_compaction_a_new_model_and_a_deletion() {
    let drover = started().await;
    let mut hooks = json!({"PreCompact": noting(&drover, "echo KEEP-THE-TICKET")});
    // This one waits as a dialog would, and holds up no other.
    hooks["Notification"] = json!([hook("", &format!("cat >> {}/../seen; sleep 300", drover.work.display()))]);
    for event in ["Interrupt", "PostCompact", "PostModelSwitch", "SessionEnd"] {
        hooks[event] = noting(&drover, "true");
    }
    hooks["UserPromptSubmit"] = json!([hook("", "! grep -q FORBIDDEN || { echo not that >&2; exit 2; }")]);
    users_hooks(&drover, hooks);
    let (tool, arguments) = run("touch a");
    drover.model.on("GO", [call(tool, arguments)]);
    let session = drover.begin_with("GO", json!({"mode": "ask"})).await;
    assert_eq!(first_seen(&drover, "Notification").await["notification_type"], "permission_prompt");

    // The steer is all that fails, and its sender does not wait for the turn.
    let steer = drover.cli(&["run", "--wait", "--session", &session, "FORBIDDEN"]).await;
    assert_holds(&steer.exits(1).stderr, "not that");
    drover.post(&format!("/sessions/{session}/interrupt"), json!({})).await;
    assert_eq!(first_seen(&drover, "Interrupt").await["reason"], "stop");
    // The command has left the session, which ends now that it has no work.
    first_seen(&drover, "SessionEnd").await;

    drover.model.on_aside("KEEP-THE-TICKET", say("THE-SUMMARY"));
    drover.post(&format!("/sessions/{session}/compact"), json!({})).await;
    let compacted = first_seen(&drover, "PostCompact").await;
    assert_eq!([&compacted["trigger"], &compacted["compact_summary"]], ["manual", "THE-SUMMARY"]);
    drover.attempt("PATCH", &format!("/sessions/{session}"), json!({"model": "anthropic/other"})).await;
    assert_eq!(first_seen(&drover, "PostModelSwitch").await["to_model"], "anthropic/other");

    drover.model.on("AGAIN", [say("never").stall()]);
    drover.message(&session, "AGAIN").await;
    drover.model.asked("AGAIN", 1).await;
    drover.post(&format!("/sessions/{session}/messages"), json!({"text": "LATER", "queue": true})).await;
    assert_eq!(drover.attempt("DELETE", &format!("/sessions/{session}"), Value::Null).await.status, 204);
    assert_eq!(seen(&drover, "SessionEnd").len(), 2);
    assert!(drover.model.requests().iter().all(|request| !request.mentions("FORBIDDEN")));
}

#[tokio::test]
async fn worktree_hooks_prepare_drovers_worktree_and_those_of_claude_code_make_no_second_one() {
    let drover = started().await;
    repository(&drover);
    users_hooks(
        &drover,
        json!({"WorktreeCreate": noting(&drover, "touch prepared"), "WorktreeRemove": noting(&drover, "true")}),
    );
    trust(&drover, json!({"WorktreeCreate": [hook("", "touch stray")]})).await;
    let (tool, arguments) = run("ls");
    drover.model.on("GO", [call(tool, arguments), say("done")]);
    let session = drover.begin_with("GO", json!({"mode": "auto", "worktree": true})).await;
    drover.finish(&session).await;
    let listed = drover.event(&session, "tool.finished", 1).await;
    assert!(text(&listed["output"]).contains("prepared") && !text(&listed["output"]).contains("stray"), "{listed}");
    assert_holds(&warnings(&drover, &session).await, "a hook for WorktreeCreate is not run");
    let path = drover.get(&format!("/sessions/{session}")).await["worktree"]["path"].clone();
    assert_eq!(first_seen(&drover, "WorktreeCreate").await["worktree_path"], path);
    drover.cli(&["discard", &session, "--yes"]).await.exits(0);
    assert_eq!(first_seen(&drover, "WorktreeRemove").await["worktree_path"], path);
}

/// The agent gets the words and the variables of the start, and no prompt that is blocked.
async fn start_and_prompt(agent: Agent, mode: &str) {
    let mut drover = declared("").await;
    drover.start().await;
    let start = r#"echo 'export WORD=from-the-"file"' >> "$CLAUDE_ENV_FILE"; echo from-the-start"#;
    let guard = "! grep -q FORBIDDEN || exit 2; echo from-the-prompt";
    users_hooks(&drover, json!({"SessionStart": [hook("", start)], "UserPromptSubmit": [hook("", guard)]}));
    let session = drover.begin_with("FORBIDDEN", agent.fields(mode)).await;
    assert_eq!(drover.event(&session, "turn.finished", 1).await["outcome"], "failed");
    drover.model.on("GO", [agent.shell("echo $WORD"), say("done")]);
    drover.message(&session, "GO").await;
    assert_eq!(drover.finish_turn(&session, 2).await, "done");
    let last = drover.model.last("GO");
    for words in ["from-the-start", "from-the-prompt", "from-the-file"] {
        assert!(last.mentions(words), "{agent:?} in {mode} lacks {words}");
    }
    assert!(drover.model.requests().iter().all(|request| !request.mentions("FORBIDDEN")));
}

#[tokio::test]
#[ignore = "needs Codex and Claude Code, which scripts/test installs"]
async fn external_agents_get_the_start_and_no_blocked_prompt() {
    for agent in [Agent::Codex, Agent::Claude] {
        tokio::join!(start_and_prompt(agent, "auto"), start_and_prompt(agent, "full"));
    }
}

#[tokio::test]
#[ignore = "needs Codex and Claude Code, which scripts/test installs"]
async fn hooks_hear_of_an_external_agents_own_compaction() {
    for agent in [Agent::Codex, Agent::Claude] {
        let mut drover = declared("").await;
        drover.start().await;
        let start = json!([hook("compact", "echo after-the-summary")]);
        users_hooks(
            &drover,
            json!({"PreCompact": noting(&drover, "true"), "PostCompact": noting(&drover, "true"), "SessionStart": start}),
        );
        let full = Usage { input: 990_000, ..Usage::default() };
        let replies = [agent.shell("echo one"), agent.shell("echo two").usage(full), say("done")];
        drover.model.otherwise(Reply::in_turn(replies));
        let session = drover.begin_with("GO", agent.fields("auto")).await;
        drover.finish(&session).await;
        for event in ["PreCompact", "PostCompact"] {
            assert_eq!(seen(&drover, event).first().map(|input| text(&input["trigger"])), Some("auto"), "{agent:?}");
        }
        // If the agent has answered before the hook, the words come with the next message.
        drover.message(&session, "MORE").await;
        drover.finish_turn(&session, 2).await;
        assert!(drover.model.requests().iter().any(|request| request.mentions("after-the-summary")), "{agent:?}");
    }
}
