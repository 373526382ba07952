//! The hooks of a call with each external agent: changes, failures and stops. Each hook runs once.

use drover_testkit::{Drover, assert_holds, call, say};
use serde_json::{Value, json};

use super::{
    Agent::{self, Claude, Codex, Opencode},
    go_on,
    logins::{CLAUDE_SETTINGS, Login, set, take_steps},
    started,
};

fn hook(matcher: &str, command: &str) -> Value {
    json!({"matcher": matcher, "hooks": [{"type": "command", "command": command}]})
}

fn when(word: &str, printed: Value) -> String {
    format!("if grep -q '{word}'; then echo '{printed}'; fi")
}

fn lines(drover: &Drover, name: &str) -> usize {
    drover.read(name).lines().count()
}

async fn a_call_is_changed_fails_and_stops_the_turn(agent: Agent, login: Login) {
    let drover = started().await;
    let fields = agent.sign_in(&drover, login, "auto");
    // The hook would change even the call that it has asked for.
    let change = when("touch", json!({"hookSpecificOutput": {"updatedInput": {"command": "touch second"}}}));
    let endless = when("touch second", json!({"hookSpecificOutput": {"updatedInput": {"command": "touch third"}}}));
    let script = format!(
        r#"given=$(cat); case $given in *second*) echo "$given" | {endless};; *) echo "$given" | {change};; esac"#
    );
    let hooks = json!({
        "PreToolUse": [hook("Bash", &script)],
        "PostToolUse": [hook("Bash", &when("mkdir", json!({"continue": false, "stopReason": "ENOUGH"})))],
        "PostToolUseFailure": [hook("Bash", r#"echo >> failures; echo '{"additionalContext": "TRY-THIS"}'"#)],
    });
    drover.write("../home/.drover/hooks.json", hooks.to_string());
    drover.write(".claude/settings.json", json!({"env": {"GIVEN": "by-settings"}}).to_string());
    drover.cli(&["policy", "trust", "--yes"]).await.exits(0);
    let session = drover.session(fields).await;
    let mut sent = take_steps(&drover, &session, [agent.shell("touch first")]).await;
    if agent != Claude {
        assert_holds(&sent, "Make it again");
        take_steps(&drover, &session, [agent.shell("touch second")]).await;
    }
    assert_eq!(["first", "second", "third"].map(|name| drover.work.join(name).exists()), [false, true, false]);
    let started = drover.events(&session, "tool.started").await;
    assert_eq!(started.iter().map(|call| &call["input"]["command"]).collect::<Vec<_>>(), ["touch second"]);

    sent = take_steps(&drover, &session, [agent.shell("ls missing-$GIVEN")]).await;
    assert!(sent.contains("TRY-THIS") && sent.contains("missing-by-settings"));
    assert_eq!(lines(&drover, "failures"), 1);

    let turn = drover.events(&session, "turn.finished").await.len() + 1;
    go_on(&drover, &session, "STOPPING", [agent.shell("mkdir made"), agent.shell("cp -r made late"), say("done")])
        .await;
    let finished = drover.event(&session, "turn.finished", turn).await;
    assert_eq!(finished["text"], "a hook has stopped the turn: ENOUGH");
    assert!(drover.work.join("made").exists() && !drover.work.join("late").exists());
}

#[tokio::test]
#[ignore = "needs Claude Code, which scripts/test installs"]
async fn claude_runs_the_changed_call() {
    a_call_is_changed_fails_and_stops_the_turn(Claude, Login::Gateway).await;
    a_call_is_changed_fails_and_stops_the_turn(Claude, Login::Own).await;
}

#[tokio::test]
#[ignore = "needs Codex, which scripts/test installs"]
async fn codex_is_told_to_make_the_changed_call() {
    a_call_is_changed_fails_and_stops_the_turn(Codex, Login::Gateway).await;
    a_call_is_changed_fails_and_stops_the_turn(Codex, Login::Own).await;
}

#[tokio::test]
#[ignore = "needs opencode, which scripts/test installs"]
async fn opencode_is_told_to_make_the_changed_call() {
    a_call_is_changed_fails_and_stops_the_turn(Opencode, Login::Gateway).await;
}

#[tokio::test]
#[ignore = "needs Claude Code, which scripts/test installs"]
async fn under_its_own_login_claude_runs_no_hook_a_second_time() {
    let drover = started().await;
    let fields = Claude.sign_in(&drover, Login::Own, "auto");
    let counter = |name: &str| json!([hook("", &format!("echo >> {}/{name}", drover.work.display()))]);
    let events = ["SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop"];
    let hooks: Value = events.iter().map(|event| (*event, counter(event))).collect();
    set(&drover, CLAUDE_SETTINGS, "hooks", hooks.clone());
    drover.write("../home/.drover/hooks.json", hooks.to_string());
    let front_matter = |name: &str| {
        format!("---\nname: {name}\ndescription: d\nhooks: {}\n---\nBody", json!({"PreToolUse": counter(name)}))
    };
    drover.write("../home/.claude/skills/skill/SKILL.md", front_matter("skill"));
    drover.write("../home/.claude/agents/role.md", front_matter("role"));

    drover.write("../market/kit/hooks/hooks.json", json!({"hooks": {"PreToolUse": counter("plugin")}}).to_string());
    super::logins::install_claudes_plugin(&drover);

    let drovers = Claude.drovers("skill", json!({"name": "skill"}));
    let delegate = call("Agent", json!({"subagent_type": "role", "description": "Work", "prompt": "Work"}));
    drover.model.on("MARK", [drovers, Claude.shell("true"), delegate, say("done")]);
    drover.finish(&drover.begin_with("MARK", fields).await).await;
    assert_eq!(events.map(|event| lines(&drover, event)), [1, 1, 2, 2, 1]);
    assert_eq!(["skill", "plugin"].map(|name| lines(&drover, name)), [1, 2]);
    assert!(drover.model.last("MARK").mentions("Start it with Drover's tool spawn"));
}
