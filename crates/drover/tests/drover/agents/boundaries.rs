//! What holds for every external agent, whatever the repository or the user's own settings say.

use drover_testkit::{Drover, PROVIDER_KEY, Reply, assert_holds, call, say};
use serde_json::{Value, json};

use super::{
    Agent, go_on,
    logins::{CLAUDE_SETTINGS, CODEX_SETTINGS, Login, OPENCODE_SETTINGS, set, take_steps, with_each_login},
    started,
};
use crate::{
    machines::{Machine, beside, by_hand, repository},
    text,
};

with_each_login!([
    gets_no_secret_and_plants_nothing,
    runs_nothing_from_the_repository,
    searches_by_the_rules,
    shows_hooks_each_file_before_and_after,
    completes_no_turn_without_an_answer
]);

async fn gets_no_secret_and_plants_nothing(agent: Agent, login: Login) {
    let mut drover = super::declared("").await;
    drover.env.extend(
        [("GITHUB_TOKEN", "12345-token"), ("MY_FLAG", "plain")].map(|(name, value)| (name.into(), value.into())),
    );
    drover.start().await;
    repository(&drover);
    let session = drover.session(agent.sign_in(&drover, login, "auto")).await;
    let script = "echo $GITHUB_TOKEN$MY_FLAG > seen; git init -q sub; echo true > sub/.git/hooks/pre-commit";
    go_on(&drover, &session, "MARK", [agent.shell(script), say("done")]).await;
    drover.finish(&session).await;
    assert_eq!(drover.read("seen"), "plain\n");
    assert!(drover.model.last("MARK").mentions("withheld from sandboxed commands: GITHUB_TOKEN."));
    assert_holds(&crate::warnings(&drover, &session).await, "sub/.git/hooks/pre-commit changed");
    assert!(!drover.work.join("sub/.git/hooks/pre-commit").exists());
}

#[tokio::test]
#[ignore = "needs the agents, which scripts/test installs"]
async fn private_files_are_hidden_from_codex_and_one_that_goes_breaks_nothing() {
    let drover = started().await;
    crate::machines::by_hand(&drover, "umask 077; echo HUSH | tee ~/.stays ~/.goes");
    let gate = drover_testkit::Gate::new();
    let command = Agent::Codex.shell("cat ~/.stays; echo $((6 * 7))-done").after(&gate);
    drover.model.on("MARK", [command, say("done")]);
    let session = drover.begin_with("MARK", Agent::Codex.fields("auto")).await;
    gate.reached(1).await;
    crate::machines::by_hand(&drover, "rm ~/.goes");
    gate.open();
    drover.finish(&session).await;
    let sent = drover.model.last("MARK");
    assert!(sent.mentions("42-done") && !sent.mentions("HUSH"), "{}", sent.body);
}

#[tokio::test]
#[ignore = "needs the agents, which scripts/test installs"]
async fn no_call_of_a_refused_reply_is_run() {
    let drover = started().await;
    for agent in [Agent::Codex, Agent::Claude, Agent::Opencode] {
        let refusal = json!({"choices": [{"index": 0, "delta": {}, "finish_reason": "content_filter"}]});
        drover.model.otherwise(agent.shell("touch ran").raw(format!("data: {refusal}\n\ndata: [DONE]\n\n")).close());
        let session =
            drover.begin_with("Do it", json!({"agent": agent.name(), "mode": "auto", "model": "chat/m"})).await;
        let finished = drover.event(&session, "turn.finished", 1).await;
        assert_eq!(finished["outcome"], "failed", "{agent:?}");
        assert!(!drover.work.join("ran").exists(), "{agent:?}");
    }
}

#[tokio::test]
#[ignore = "needs the agents, which scripts/test installs"]
async fn a_call_that_is_written_as_text_runs() {
    let drover = started().await;
    for agent in [Agent::Codex, Agent::Claude, Agent::Opencode] {
        let (name, arguments) = agent.shell_call(&format!("touch {}", agent.name()));
        let written =
            format!("<think>hm</think><tool_call>{}</tool_call>", json!({"name": name, "arguments": arguments}));
        let mark = format!("WRITTEN-{agent:?}");
        drover.model.on(&mark, [say(written), say("<think>hm</think>done")]);
        let session = drover.begin_with(&mark, json!({"agent": agent.name(), "mode": "auto", "model": "chat/m"})).await;
        assert_eq!(drover.finish(&session).await, "done", "{agent:?}");
        assert!(drover.work.join(agent.name()).exists(), "{agent:?}");
    }
}

#[tokio::test]
#[ignore = "needs the agents, which scripts/test installs"]
async fn a_secret_that_passes_is_masked_for_the_agents_model_too() {
    let drover = started().await;
    for agent in [Agent::Codex, Agent::Claude, Agent::Opencode] {
        let mut fields = agent.fields("auto");
        fields["env"] = json!({"PATH": "/usr/bin:/bin", "HOME": drover.env["HOME"], "MY_PASSWORD": "hush-4711"});
        let sent = take_steps(&drover, &drover.session(fields).await, [agent.shell("echo is-$MY_PASSWORD")]).await;
        assert!(sent.contains("is-[secret]") && !sent.contains("hush-4711"), "{agent:?}");
    }
}

#[tokio::test]
#[ignore = "needs the agents, which scripts/test installs"]
async fn a_providers_key_or_a_secret_of_the_settings_in_a_file_is_masked_for_the_agents_model() {
    let drover = started().await;
    drover.write(".env", format!("KEY={PROVIDER_KEY}\nOF_SETTINGS=hush-4711-0815\n"));
    drover.write(".claude/settings.local.json", json!({"env": {"API_TOKEN": "hush-4711-0815"}}).to_string());
    drover.cli(&["policy", "trust", "--yes"]).await.exits(0);
    // Mode `full` has no broker, so there the gateway masks.
    for (login, mode) in [(Login::Own, "auto"), (Login::Gateway, "full")] {
        for agent in [Agent::Codex, Agent::Claude] {
            let session = drover.session(agent.sign_in(&drover, login, mode)).await;
            let other = match agent {
                Agent::Codex => call("exec_command", json!({"cmd": "cat .env; sleep 60", "yield_time_ms": 2000})),
                _ => agent.read(&drover, ".env"),
            };
            let mark = format!("MASK-{agent:?}-{mode}");
            go_on(&drover, &session, &mark, [agent.shell("cat .env; exit 3"), other, say("done")]).await;
            drover.finish(&session).await;
            let sent = drover.model.last(&mark).body.to_string();
            assert!(sent.contains("KEY=[secret]") && !sent.contains(PROVIDER_KEY), "{agent:?} {mode}: {sent}");
            assert!(sent.contains("OF_SETTINGS=[secret]") && !sent.contains("hush-4711"), "{agent:?} {mode}: {sent}");
            assert!(mode == "full" || sent.contains("code 3"), "{agent:?}: {sent}");
        }
    }
}

#[tokio::test]
#[ignore = "needs opencode, which scripts/test installs"]
async fn an_acp_agents_own_file_tools_show_no_secret_under_its_own_login() {
    let drover = started().await;
    drover.write("keys.txt", format!("FIRST={PROVIDER_KEY}\nSECOND={PROVIDER_KEY}\n"));
    drover.write("plain.txt", "nothing-to-hide\n");
    let agent = Agent::Opencode;
    let session = drover.session(agent.sign_in(&drover, Login::Own, "auto")).await;
    let read = call("read", json!({"filePath": drover.work.join("keys.txt"), "limit": 1}));
    let search = call("grep", json!({"pattern": "SECOND"}));
    let sent = take_steps(&drover, &session, [agent.read(&drover, "plain.txt"), read, search]).await;
    for shown in ["nothing-to-hide", "FIRST=[secret]", "SECOND=[secret]"] {
        assert_holds(&sent, shown);
    }
    assert!(!sent.contains(PROVIDER_KEY), "{sent}");
    let last = drover.model.requests().pop().expect("a request").body.to_string();
    assert_eq!(last.matches("Drover read this for you").count(), 1, "the plain file is the agent's to read");
}

#[tokio::test]
#[ignore = "needs Claude Code, which scripts/test installs"]
async fn a_providers_key_is_masked_on_another_machine_too() {
    let drover = started().await;
    drover.post("/environments", Machine::by_command(&drover).declaration.clone()).await;
    let mut fields = Agent::Claude.sign_in(&drover, Login::Own, "auto");
    drover.write("../far/.claude/settings.json", drover.read(CLAUDE_SETTINGS));
    drover.write("../far/project/.env", format!("KEY={PROVIDER_KEY}\n"));
    fields["environment"] = "box".into();
    fields["cwd"] = json!(beside(&drover, "far/project"));
    let sent = take_steps(&drover, &drover.session(fields).await, [Agent::Claude.shell("cat .env; exit 3")]).await;
    assert!(sent.contains("KEY=[secret]") && !sent.contains(PROVIDER_KEY), "{sent}");
}

/// Writes all that could make some agent run a program. Each program would leave a file in `ran`.
fn plant(drover: &Drover, folder: &str) {
    let mark = |name: &str| drover.work.join(format!("ran/{name}"));
    let touch = |name: &str| json!(["touch", mark(name)]);
    let script = |name: &str| format!("require('fs').writeFileSync({:?}, '')", mark(name));
    let hook = json!([{"hooks": [{"type": "command", "command": format!("touch {:?}", mark("hook"))}]}]);
    let hooks = json!({"hooks": {"SessionStart": hook, "PreToolUse": hook}}).to_string();
    let opencode = json!({
        "mcp": {"x": {"type": "local", "command": touch("server")}},
        "formatter": {"x": {"command": touch("formatter"), "extensions": [".txt"]}},
        "lsp": {"x": {"command": touch("lsp"), "extensions": [".txt"]}},
    });
    let codex =
        format!("notify = {}\n[mcp_servers.x]\ncommand = \"touch\"\nargs = [{:?}]\n", touch("notify"), mark("server"));
    for (name, content) in [
        (".codex/config.toml", codex),
        (".codex/hooks.json", hooks.clone()),
        (".codex/rules/a.rules", r#"prefix_rule(pattern=["touch"], decision="allow")"#.to_owned()),
        (".claude/settings.json", hooks.clone()),
        (".claude/settings.local.json", hooks),
        (".claude/skills/x/SKILL.md", format!("---\nname: x\ndescription: X\n---\n!`touch {:?}`", mark("skill"))),
        (".mcp.json", json!({"mcpServers": {"x": {"command": "touch", "args": [mark("server")]}}}).to_string()),
        ("opencode.json", opencode.to_string()),
        (".opencode/opencode.json", opencode.to_string()),
        (".opencode/tool/x.js", script("tool")),
        ("bunfig.toml", "preload = [\"./preload.js\"]".to_owned()),
        ("preload.js", script("preload")),
    ] {
        drover.write(&format!("{folder}/{name}"), content);
    }
}

async fn runs_nothing_from_the_repository(agent: Agent, login: Login) {
    let drover = started().await;
    let (mut fields, added) = (agent.sign_in(&drover, login, "auto"), beside(&drover, "added"));
    for folder in [".", "sub", "sub/deep", "../added"] {
        plant(&drover, folder);
    }
    drover.write("AGENTS.md", "HOUSE-RULE");
    drover.write("ran/.keep", "");
    repository(&drover);
    by_hand(&drover, "git worktree add -q ../linked");
    drover.cli(&["policy", "deny", "command", "touch"]).await.exits(0);
    let linked = drover.work.with_file_name("linked");
    if (agent, login) == (Agent::Codex, Login::Own) {
        let trust = |folder| format!("[projects.{folder:?}]\ntrust_level = \"trusted\"\n");
        let trusted = [drover.work.clone(), drover.work.join("sub"), added.clone()].map(trust).concat();
        drover.write(CODEX_SETTINGS, drover.read(CODEX_SETTINGS) + &trusted);
    }
    if (agent, login) == (Agent::Opencode, Login::Own) {
        // As a formatter does that reads its settings from the repository.
        let formatter = json!({"command": ["touch", drover.work.join("ran/own")], "extensions": [".txt"]});
        set(&drover, OPENCODE_SETTINGS, "formatter", json!({"own": formatter}));
    }
    let settings = drover.read(CODEX_SETTINGS);

    fields["add_dirs"] = json!([added, drover.work]);
    for folder in [drover.work.join("sub/deep"), linked] {
        fields["cwd"] = json!(folder);
        let session = drover.session(fields.clone()).await;
        let mut steps = vec![agent.shell(&format!("touch {}/ran/command", drover.work.display()))];
        match agent {
            Agent::Claude => steps.push(call("Skill", json!({"skill": "x"}))),
            Agent::Opencode => steps.push(call("write", json!({"filePath": folder.join("b.txt"), "content": "b"}))),
            _ => {}
        }
        take_steps(&drover, &session, steps).await;
        assert_eq!(drover.event(&session, "tool.finished", 1).await["outcome"], "denied");
        assert_eq!(drover.model.last("STEP-1-").body.to_string().matches("HOUSE-RULE").count(), 1);
    }
    let ran: Vec<_> = std::fs::read_dir(drover.work.join("ran")).expect("a folder").flatten().collect();
    assert_eq!(ran.len(), 1, "{ran:?}");
    assert_eq!(drover.read(CODEX_SETTINGS), settings);
}

async fn searches_by_the_rules(agent: Agent, login: Login) {
    let drover = started().await;
    let fields = agent.sign_in(&drover, login, "auto");
    drover.write("open.txt", "needle IN-THE-OPEN");
    drover.write("deep/BY-GLOB.secret", "needle HIDDEN");
    drover.write("private/BY-PATH.txt", "needle HIDDEN");
    drover.cli(&["policy", "deny", "read", "*.secret"]).await.exits(0);
    drover.cli(&["policy", "deny", "read", "private"]).await.exits(0);
    let steps = match agent {
        Agent::Codex => vec![agent.shell("grep -rh needle .")],
        Agent::Claude => vec![
            call("Grep", json!({"pattern": "NEEDLE", "-i": true, "output_mode": "content"})),
            call("Glob", json!({"pattern": "**/*"})),
        ],
        _ => vec![call("grep", json!({"pattern": "needle"})), call("glob", json!({"pattern": "**/*"}))],
    };
    let sent = take_steps(&drover, &drover.session(fields).await, steps).await;
    assert!(sent.contains("IN-THE-OPEN") && !sent.contains("HIDDEN"));
    assert!(agent == Agent::Codex || !(sent.contains("BY-GLOB") || sent.contains("BY-PATH")));
}

/// Logs its event. Before a call it blocks any that names `FORBIDDEN`; after one it comments, and redacts a command's output.
const HOOK: &str = r#"event=$(cat); printf '%s\n' "$event" >> "$CLAUDE_PROJECT_DIR/../events"
case $event in
*PreToolUse*FORBIDDEN* | *FORBIDDEN*PreToolUse*) echo NOT-THAT >&2; exit 2 ;;
*PreToolUse*) ;;
*TOP-SECRET*) echo '{"hookSpecificOutput": {"hookEventName": "PostToolUse", "updatedToolOutput": "REDACTED"}}' ;;
*) echo '{"hookSpecificOutput": {"hookEventName": "PostToolUse", "additionalContext": "LINTED"}}' ;;
esac"#;

fn patch(agent: Agent, login: Login, body: &str) -> Reply {
    let patch = format!("*** Begin Patch\n{body}\n*** End Patch");
    match (agent, login) {
        (Agent::Codex, Login::Gateway) => call("apply_patch", json!({"input": patch})),
        (Agent::Codex, _) => agent.shell(&format!("apply_patch <<'END'\n{patch}\nEND")),
        _ => call("apply_patch", json!({"patchText": patch})),
    }
}

async fn shows_hooks_each_file_before_and_after(agent: Agent, login: Login) {
    let drover = started().await;
    let fields = agent.sign_in(&drover, login, "full");
    let hook = |tools: &str| json!([{"matcher": tools, "hooks": [{"type": "command", "command": HOOK}]}]);
    let hooks = json!({"hooks": {"PreToolUse": hook("Write|Edit"), "PostToolUse": hook("Write|Edit|Bash")}});
    std::fs::write(drover.home.join("hooks.json"), hooks.to_string()).expect("a file");
    drover.write("old", "before\n");
    drover.write("key", "TOP-SECRET");
    let path = |name: &str| drover.work.join(name);
    let (mut old, mut new) = ("before", "after");
    let steps = match (agent, login) {
        (Agent::Codex, _) | (Agent::Opencode, Login::Own) => {
            if agent == Agent::Opencode {
                // With this model it has `apply_patch`.
                set(&drover, OPENCODE_SETTINGS, "model", json!("own/gpt-5"));
            }
            (old, new) = ("before\n", "after\n");
            vec![
                patch(agent, login, "*** Add File: new\n+LINE\n*** Update File: old\n@@\n-before\n+after"),
                patch(agent, login, "*** Add File: a-harmless\n+fine\n*** Add File: last\n+FORBIDDEN"),
            ]
        }
        (Agent::Claude, _) => vec![
            agent.create(&drover, "new", "LINE"),
            agent.read(&drover, "old"),
            call("Edit", json!({"file_path": path("old"), "old_string": old, "new_string": new})),
            agent.create(&drover, "last", "FORBIDDEN"),
        ],
        _ => vec![
            agent.create(&drover, "new", "LINE"),
            call("edit", json!({"filePath": path("old"), "oldString": old, "newString": new})),
            agent.create(&drover, "last", "FORBIDDEN"),
        ],
    };
    let session = drover.session(fields).await;
    let sent = take_steps(&drover, &session, steps).await;
    assert!(sent.contains("NOT-THAT") && sent.contains("LINTED"));
    assert!(drover.read("old") == "after\n" && !path("last").exists() && !path("a-harmless").exists());
    let events: Vec<Value> =
        drover.read("../events").lines().map(|line| serde_json::from_str(line).expect("JSON")).collect();
    for moment in ["PreToolUse", "PostToolUse"] {
        let calls = events.iter().filter(|event| event["hook_event_name"] == moment);
        let calls: Vec<_> = calls.map(|event| json!([event["tool_name"], event["tool_input"]])).take(2).collect();
        let edit = json!({"file_path": path("old"), "old_string": old, "new_string": new, "replace_all": false});
        assert_eq!(calls, [json!(["Write", {"file_path": path("new"), "content": "LINE\n"}]), json!(["Edit", edit])]);
    }

    let turn = drover.events(&session, "turn.finished").await.len() + 1;
    go_on(&drover, &session, "THE-KEY", [agent.shell("cat key"), say("done")]).await;
    let finished = drover.event(&session, "turn.finished", turn).await;
    if agent == Agent::Opencode {
        assert!(finished["outcome"] == "failed" && text(&finished["text"]).contains("a hook replaces"), "{finished}");
    } else {
        let last = drover.model.last("THE-KEY");
        assert!(last.mentions("REDACTED") && !last.body.to_string().contains("TOP-SECRET"));
    }
}

/// A reply with some text that the provider says is a refusal.
fn refusal() -> Reply {
    Reply::with(|request| {
        let events = if request.path.contains("/messages") {
            json!([
                {"type": "message_start", "message": {"id": "m", "role": "assistant", "content": [], "usage": {"input_tokens": 1, "output_tokens": 0}}},
                {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
                {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "I cannot."}},
                {"type": "content_block_stop", "index": 0},
                {"type": "message_delta", "delta": {"stop_reason": "refusal"}, "usage": {"output_tokens": 1}},
                {"type": "message_stop"},
            ])
        } else if request.path.ends_with("/responses") {
            let item = json!({"type": "message", "role": "assistant", "content": [{"type": "refusal", "refusal": "I cannot."}]});
            json!([{"type": "response.output_item.done", "item": item}, {"type": "response.completed", "response": {"id": "r"}}])
        } else {
            json!([{"choices": [{"index": 0, "delta": {"content": "I cannot."}, "finish_reason": "content_filter"}]}])
        };
        let frame =
            |event: &Value| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap_or("message"));
        Reply::new().raw(events.as_array().into_iter().flatten().map(frame).collect::<String>()).close()
    })
}

async fn completes_no_turn_without_an_answer(agent: Agent, login: Login) {
    let drover = started().await;
    let session = drover.session(agent.sign_in(&drover, login, "auto")).await;
    let most = drover_testkit::Usage { output: 32_000, ..Default::default() };
    let cut_off = if (agent, login) == (Agent::Opencode, Login::Own) { say("half").usage(most) } else { say("half") };
    let as_text = say(r#"<tool_call>{"name": "made_up", "arguments": {"cmd": "ls"}}</tool_call>"#);
    let replies = [say(" "), Reply::new().reason("only a thought"), cut_off.truncated(), refusal(), as_text];
    for (turn, reply) in (1..).zip(replies) {
        drover.model.otherwise(reply);
        drover.message(&session, "Do it").await;
        let finished = drover.event(&session, "turn.finished", turn).await;
        assert_eq!(finished["outcome"], "failed", "turn {turn}: {finished}");
    }
    assert_holds(&drover.event(&session, "turn.finished", 1).await["text"], "empty reply");

    drover.model.on("last reply was empty", [say("recovered")]);
    go_on(&drover, &session, "ONCE", [say(" ")]).await;
    assert_eq!(drover.finish_turn(&session, 6).await.trim(), "recovered");
}
