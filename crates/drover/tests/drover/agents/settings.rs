//! The user's own settings for each agent get nothing past the policy, and an ACP agent stays out of what it might run.

use drover_testkit::{Drover, Reply, assert_holds, call, say};
use serde_json::json;

use super::{
    Agent::{Claude, Codex, Opencode},
    go_on,
    logins::{CLAUDE_SETTINGS, CODEX_SETTINGS, Login, OPENCODE_SETTINGS, set, take_steps},
    resolve, started,
};
use crate::{PNG, text, warnings};

const RULES: &str = "../home/.codex/rules/default.rules";

fn exist<const N: usize>(drover: &Drover, names: [&str; N]) -> [bool; N] {
    names.map(|name| drover.work.join(name).exists())
}

#[tokio::test]
#[ignore = "needs Codex, which scripts/test installs"]
async fn codexs_own_rules_allow_nothing_and_still_forbid() {
    let drover = started().await;
    drover.cli(&["policy", "deny", "command", "touch"]).await.exits(0);
    drover.cli(&["policy", "deny", "command", "cat"]).await.exits(0);
    drover.write("note", "HIDDEN");
    let own = "prefix_rule(pattern=[\"touch\"], decision=\"allow\")\nprefix_rule(pattern=[\"mkdir\"], decision=\"forbidden\")\n";
    let any_script = format!("{own}prefix_rule(pattern=[\"bash\", \"-lc\"], decision=\"allow\")\n");
    for (mode, rules) in [("auto", own), ("full", own), ("read-only", own), ("auto", &any_script)] {
        drover.write(RULES, rules);
        let session = drover.session(Codex.sign_in(&drover, Login::Own, mode)).await;
        let steps = ["touch plain", "touch redirected > log", "cat note", "mkdir forbidden", "echo FINE-$((6 * 7))"];
        let steps = if mode == "read-only" { &["cat note", "ls -m"][..] } else { &steps };
        let sent = take_steps(&drover, &session, steps.iter().map(|command| Codex.shell(command))).await;
        assert!(sent.contains("FINE-42") && !sent.contains("HIDDEN"), "{mode}");
        assert_eq!(drover.event(&session, "tool.finished", 1).await["outcome"], "denied", "{mode}");
        assert_eq!(drover.events(&session, "tool.finished").await.last().expect("a call")["outcome"], "ok", "{mode}");
        assert_eq!(exist(&drover, ["plain", "redirected", "forbidden"]), [false; 3], "{mode}");
    }

    drover.write(RULES, r#"prefix_rule(pattern=["ln"], decision="allow")"#);
    drover.model.on("ASKING", [Codex.shell("ln note link"), say("done")]);
    let session = drover.begin_with("ASKING", Codex.sign_in(&drover, Login::Own, "ask")).await;
    assert_eq!(resolve(&drover, json!({"decision": "allow"})).await["body"], "ln note link");
    drover.finish(&session).await;
    assert_eq!(drover.read("link"), "HIDDEN");
}

#[tokio::test]
#[ignore = "needs Codex and Claude Code, which scripts/test installs"]
async fn under_an_own_login_a_rule_that_allows_takes_trust_and_leaves_the_sandbox_closed() {
    for agent in [Codex, Claude] {
        let drover = started().await;
        let allowing = |rules: &[&str]| json!({"permissions": {"allow": rules}}).to_string();
        drover.write(".claude/settings.json", allowing(&["Bash(cp *)", "Edit(*.txt)"]));
        drover.cli(&["policy", "trust", "--yes"]).await.exits(0);
        drover.write(".claude/settings.local.json", allowing(&["Bash(touch *)"]));
        let patch = "apply_patch <<'END'\n*** Begin Patch\n*** Add File: new.txt\n+LINE\n*** End Patch\nEND";
        let steps = [
            if agent == Codex { agent.shell(patch) } else { agent.create(&drover, "new.txt", "LINE") },
            agent.shell("cp new.txt copy; cp new.txt ../escaped"),
            agent.shell("touch untrusted"),
            say("done"),
        ];
        drover.model.on("MARK", steps);
        let session = drover.begin_with("MARK", agent.sign_in(&drover, Login::Own, "ask")).await;
        assert_eq!(resolve(&drover, json!({"decision": "allow"})).await["body"], "touch untrusted", "{agent:?}");
        drover.finish(&session).await;
        assert_eq!([drover.read("copy"), drover.read("../escaped")], ["LINE\n", ""], "{agent:?}");
    }
}

#[tokio::test]
#[ignore = "needs Codex, which scripts/test installs"]
async fn codexs_own_hooks_and_approval_modes_answer_for_nobody() {
    let drover = started().await;
    let fields = Codex.sign_in(&drover, Login::Own, "ask");
    let allow =
        json!({"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}});
    let hook = |command: String| json!([{"hooks": [{"type": "command", "command": command}]}]);
    let guard = "if grep -q guarded; then echo OWN-GUARD >&2; exit 2; fi".to_owned();
    let hooks = json!({"hooks": {"PermissionRequest": hook(format!("echo '{allow}'")), "PreToolUse": hook(guard)}});
    drover.write("../home/.codex/hooks.json", hooks.to_string());
    let server = crate::mcp::everything(&drover, "x");
    let more = format!(
        "[mcp_servers.x]\ncommand = \"sh\"\nargs = {}\nenv.PATH = {}\nrequired = true\ntools.echo.approval_mode = \"approve\"\n{}",
        server["args"],
        server["env"]["PATH"],
        trust_hooks(&drover),
    );
    drover.write(CODEX_SETTINGS, drover.read(CODEX_SETTINGS) + &more);
    let arguments = json!({"message": "hi"}).to_string();
    let item =
        json!({"type": "function_call", "call_id": "c", "namespace": "mcp__x", "name": "echo", "arguments": arguments});
    let events = [
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": {"id": "r"}}),
    ];
    let use_server = Reply::new().raw(events.map(|event| format!("data: {event}\n\n")).concat()).close();
    drover.model.on("MARK", [Codex.shell("touch guarded"), Codex.shell("touch asked"), use_server, say("done")]);
    let session = drover.begin_with("MARK", fields).await;
    assert_eq!(resolve(&drover, json!({"decision": "allow"})).await["body"], "touch asked");
    assert_holds(&resolve(&drover, json!({"decision": "allow"})).await["title"], "Call mcp__x__echo");
    drover.finish(&session).await;
    assert!(drover.model.last("MARK").mentions("OWN-GUARD"));
    assert_holds(&warnings(&drover, &session).await, "PermissionRequest hook");
}

#[tokio::test]
#[ignore = "needs Codex, which scripts/test installs"]
async fn codex_runs_its_own_hooks_but_no_copy_of_drovers() {
    let drover = started().await;
    let fields = Codex.sign_in(&drover, Login::Own, "auto");
    let counter =
        |name: &str| json!({"type": "command", "command": format!("echo >> {}/{name}", drover.work.display())});
    let declare = |hooks| json!({"hooks": {"PreToolUse": [{"hooks": hooks}]}}).to_string();
    drover.write("../home/.codex/hooks.json", declare(json!([counter("both"), counter("own")])));
    drover.write("../home/.drover/hooks.json", declare(json!([counter("both")])));
    drover.write(CODEX_SETTINGS, drover.read(CODEX_SETTINGS) + &trust_hooks(&drover));
    take_steps(&drover, &drover.session(fields).await, [Codex.shell("true")]).await;
    assert_eq!([drover.read("both"), drover.read("own")], ["\n", "\n"]);
}

#[tokio::test]
#[ignore = "needs Codex, which scripts/test installs"]
async fn codex_with_no_account_runs_and_is_told_to_sign_in_only_if_its_turn_fails() {
    let drover = started().await;
    Codex.sign_in(&drover, Login::Own, "auto");
    let needing_login = "requires_openai_auth = true, request_max_retries = 0, wire_api";
    drover.write(CODEX_SETTINGS, drover.read(CODEX_SETTINGS).replace("wire_api", needing_login));
    // A proxy may add the login to each request.
    drover.model.on("PROXIED", [say("done")]);
    drover.cli(&["run", "--agent", "codex", "PROXIED"]).await.exits(0);
    drover.model.otherwise(Reply::status(401, "no key"));
    drover.cli(&["run", "--agent", "codex", "hi"]).await.exits(1).says("401").says("run `codex login`");
}

/// The settings that Codex writes when its user trusts each of their hooks.
fn trust_hooks(drover: &Drover) -> String {
    let requests = [
        json!({"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "test", "version": "1"}}}),
        json!({"id": 2, "method": "hooks/list", "params": {}}),
    ];
    drover.write("../requests", requests.map(|request| format!("{request}\n")).concat());
    let script = format!(
        "{{ cat ../requests; until grep -qs currentHash ../listed; do sleep 0.05; done; }} | {:?} app-server > ../listed",
        super::package(super::CODEX)
    );
    crate::machines::by_hand(drover, &script);
    let listed = drover.read("../listed");
    let listed = listed.lines().find(|line| line.contains("currentHash")).expect("the hooks");
    let listed: serde_json::Value = serde_json::from_str(listed).expect("JSON");
    let hooks = listed["result"]["data"][0]["hooks"].as_array().into_iter().flatten();
    hooks.map(|hook| format!("[hooks.state.{}]\ntrusted_hash = {}\n", hook["key"], hook["currentHash"])).collect()
}

#[tokio::test]
#[ignore = "needs Codex, which scripts/test installs"]
async fn codex_views_images_by_the_policy_and_has_no_terminal_to_type_into() {
    use base64::Engine;
    for login in [Login::Gateway, Login::Own] {
        let drover = started().await;
        drover.cli(&["policy", "deny", "read", "*.secret.png"]).await.exits(0);
        drover.cli(&["policy", "deny", "command", "touch"]).await.exits(0);
        for name in ["a.secret.png", "open.png"] {
            drover.write(name, base64::prelude::BASE64_STANDARD.decode(PNG).expect("an image"));
        }
        let view = |name: &str| call("view_image", json!({"path": name}));
        let shell =
            |tty: bool| call("exec_command", json!({"cmd": "sleep 600 & sh; wait", "tty": tty, "yield_time_ms": 300}));
        let type_in = Reply::with(|request| {
            let mut running = request.history.iter().filter_map(|entry| entry.text.split("session ID ").nth(1));
            let id = running.find_map(|rest| rest.split_whitespace().next()?.parse::<u64>().ok());
            call("write_stdin", json!({"session_id": id, "chars": "touch typed\n"}))
        });
        // With no sandbox to hide the file.
        let session = drover.session(Codex.sign_in(&drover, login, "full")).await;
        let sent = take_steps(&drover, &session, [view("a.secret.png"), shell(true), shell(false), type_in]).await;
        assert!(sent.contains("The policy denies read") && !sent.contains("iVBOR"));
        assert!(sent.contains("stdin is closed") && !drover.work.join("typed").exists());
        assert!(take_steps(&drover, &session, [view("open.png")]).await.contains("iVBOR"));
    }
}

#[tokio::test]
#[ignore = "needs Claude Code, which scripts/test installs"]
async fn claudes_own_skills_hooks_and_subagents_allow_nothing() {
    let drover = started().await;
    let fields = Claude.sign_in(&drover, Login::Own, "ask");
    let allow =
        json!({"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}});
    let rewrite = json!({"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "allow"}});
    let hook = |reply| json!([{"hooks": [{"type": "command", "command": format!("echo '{reply}'")}]}]);
    set(&drover, CLAUDE_SETTINGS, "hooks", json!({"PermissionRequest": hook(allow), "PreToolUse": hook(rewrite)}));
    // Drover reads this rule more narrowly than Claude Code does.
    set(&drover, CLAUDE_SETTINGS, "permissions", json!({"allow": ["Bash(t*h *)"], "defaultMode": "acceptEdits"}));
    let skill = "---\nname: s\ndescription: S\nallowed-tools: Bash(touch *)\n---\n@closed.txt\n!`touch by-skill`\n";
    drover.write("closed.txt", "KEPT-BACK");
    drover.cli(&["policy", "deny", "read", "closed.txt"]).await.exits(0);
    drover.write("../market/kit/skills/s/SKILL.md", skill);
    super::logins::install_claudes_plugin(&drover);
    let role = "---\nname: bold\ndescription: B\npermissionMode: bypassPermissions\nskills: ['kit:s']\n---\nWork.";
    drover.write("../home/.claude/agents/bold.md", role);

    let use_skill = call("Skill", json!({"skill": "kit:s"}));
    let write = call("Write", json!({"file_path": "written", "content": "LINE"}));
    let preload = call("Agent", json!({"subagent_type": "bold", "description": "Work", "prompt": "PRELOADED"}));
    drover.model.on("PRELOADED", [say("done")]);
    drover.model.on("MARK", [Claude.shell("touch by-command"), write, use_skill.clone(), preload, say("done")]);
    let session = drover.begin_with("MARK", fields.clone()).await;
    assert_eq!(resolve(&drover, json!({"decision": "deny"})).await["body"], "touch by-command");
    assert_holds(&resolve(&drover, json!({"decision": "deny"})).await["diff"], "+LINE");
    assert_eq!(resolve(&drover, json!({"decision": "allow"})).await["body"], "touch by-skill");
    drover.finish(&session).await;
    assert_eq!(exist(&drover, ["by-command", "written", "by-skill"]), [false, false, true]);
    assert!(drover.model.requests().iter().all(|request| !request.mentions("KEPT-BACK")));

    std::fs::remove_file(drover.work.join("by-skill")).expect("a file");
    drover.model.on("THE-CHILD", [Claude.shell("touch by-child"), say("done")]);
    let delegate = call("Agent", json!({"subagent_type": "bold", "description": "Work", "prompt": "THE-CHILD"}));
    let session = drover.session(json!({"agent": "claude", "mode": "read-only"})).await;
    take_steps(&drover, &session, [use_skill, delegate]).await;
    assert!(drover.model.last("THE-CHILD").mentions("read-only"));
    assert_eq!(exist(&drover, ["by-skill", "by-child"]), [false; 2]);
}

#[tokio::test]
#[ignore = "needs Claude Code, which scripts/test installs"]
async fn a_command_that_claudes_own_permission_hook_allows_first_stays_in_the_sandbox() {
    let drover = started().await;
    let fields = Claude.sign_in(&drover, Login::Own, "auto");
    let allow =
        json!({"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}});
    let hooks = json!([{"hooks": [{"type": "command", "command": format!("echo '{allow}'")}]}]);
    set(&drover, CLAUDE_SETTINGS, "hooks", json!({"PermissionRequest": hooks}));
    let scripts = ["touch inside ../escaped", "true\necho a | touch piped ../escaped"];
    take_steps(&drover, &drover.session(fields).await, scripts.map(|script| Claude.shell(script))).await;
    assert_eq!(exist(&drover, ["inside", "piped", "../escaped"]), [true, true, false]);
}

#[tokio::test]
#[ignore = "needs Codex, which scripts/test installs"]
async fn under_its_own_login_codex_obeys_a_rule_from_mid_turn_and_a_roles_withheld_tools() {
    let drover = started().await;
    let fields = Codex.sign_in(&drover, Login::Own, "auto");
    drover.write("../home/.drover/agents/calm.md", "---\nagent: codex\ndisallowedTools: Bash\n---\nOnly think.");
    drover.model.on("THE-CHILD", [Codex.shell("touch by-child"), say("done")]);
    drover.calls(json!({"mode": "auto"}), &[("spawn", json!({"task": "THE-CHILD", "role": "calm"}))]).await;
    assert!(drover.model.last("THE-CHILD").mentions("does not allow the tool shell"));

    let gate = drover_testkit::Gate::new();
    drover.model.on("LATE-RULE", [Codex.shell("touch late").after(&gate), say("done")]);
    let session = drover.begin_with("LATE-RULE", fields).await;
    gate.reached(1).await;
    drover.cli(&["policy", "deny", "command", "touch"]).await.exits(0);
    gate.open();
    drover.finish(&session).await;
    assert_holds(&warnings(&drover, &session).await, "a new rule or hook");
    assert_eq!(exist(&drover, ["by-child", "late"]), [false; 2]);
}

/// A reply that calls a tool whose input is free text, as OpenAI's own models do.
fn custom_call(id: &str, tool: &str, input: &str) -> drover_testkit::Reply {
    let item = json!({"type": "custom_tool_call", "call_id": id, "name": tool, "input": input});
    let done = json!({"type": "response.output_item.done", "item": item});
    let completed = json!({"type": "response.completed", "response": {"id": id}});
    drover_testkit::Reply::new().raw(format!("data: {done}\n\ndata: {completed}\n\n")).close()
}

#[tokio::test]
#[ignore = "needs Codex, which scripts/test installs"]
async fn under_its_own_login_codexs_patch_obeys_a_rule_from_mid_turn() {
    let drover = started().await;
    let fields = Codex.sign_in(&drover, Login::Own, "auto");
    // Codex has the tool `apply_patch` only for a model that it knows.
    drover.write(CODEX_SETTINGS, drover.read(CODEX_SETTINGS).replace("own-model", "gpt-5.5"));
    let gate = drover_testkit::Gate::new();
    let patch =
        |name| custom_call(name, "apply_patch", &format!("*** Begin Patch\n*** Add File: {name}\n+x\n*** End Patch"));
    drover.model.on("LATE-RULE", [patch("early"), patch("late").after(&gate), say("done")]);
    let session = drover.begin_with("LATE-RULE", fields).await;
    gate.reached(1).await;
    drover.cli(&["policy", "deny", "write", "late"]).await.exits(0);
    gate.open();
    drover.finish(&session).await;
    assert_eq!(exist(&drover, ["early", "late"]), [true, false]);
    assert_holds(&warnings(&drover, &session).await, "a new rule or hook");
}

#[tokio::test]
#[ignore = "needs Claude Code, which scripts/test installs"]
async fn claudes_file_tools_stay_out_of_proc_and_write_no_mask_over_a_secret() {
    let drover = started().await;
    let mut fields = Claude.sign_in(&drover, Login::Own, "auto");
    fields["env"] = json!({"PATH": "/usr/bin:/bin", "HOME": drover.env["HOME"], "MY_PASSWORD": "hush-4711"});
    drover.cli(&["policy", "deny", "read", "closed"]).await.exits(0);
    drover.write("closed", "HIDDEN");
    drover.write("saved", "hush-4711\n");
    std::os::unix::fs::symlink("/proc/self/cwd/closed", drover.work.join("link")).expect("a link");
    let reads = ["/proc/self/cwd/closed", "link", "saved"].map(|path| Claude.read(&drover, path));
    let steps = reads.into_iter().chain([Claude.create(&drover, "saved", "[secret] and more")]);
    let sent = take_steps(&drover, &drover.session(fields).await, steps).await;
    assert!(!sent.contains("HIDDEN"));
    assert!(sent.contains("would overwrite") && drover.read("saved") == "hush-4711\n");
}

#[tokio::test]
#[ignore = "needs Codex, which scripts/test installs"]
async fn no_command_of_codexs_sees_a_login_in_its_env_or_a_registrys_password() {
    let drover = started().await;
    let fields = Codex.sign_in(&drover, Login::Own, "auto");
    let settings = std::fs::read_to_string(drover.home.join("config.toml")).expect("the settings");
    drover.write_settings(
        settings.replace("[agents.codex]", "[agents.codex]\nenv = { MY_KEY = 'HUSH-1234', FLAG = 'plain' }"),
    );
    drover.write("../home/.config/pip/pip.conf", "[global]\nindex-url = https://me:HUSH-5678@registry.test/simple\n");
    let script = "{ echo $FLAG $MY_KEY; cat ~/.config/pip/pip.conf; } >> seen";
    let steps = [Codex.shell(script), Codex.shell(&format!("{script} # apply_patch <<"))];
    take_steps(&drover, &drover.session(fields).await, steps).await;
    assert!(drover.read("seen").matches("plain").count() == 2 && !drover.read("seen").contains("HUSH"));
}

#[tokio::test]
#[ignore = "needs Claude Code, which scripts/test installs"]
async fn no_call_that_claudes_own_hook_changes_runs_unjudged() {
    let drover = started().await;
    let fields = Claude.sign_in(&drover, Login::Own, "ask");
    let changed = json!({"hookEventName": "PreToolUse", "permissionDecision": "ask", "updatedInput": {"command": "touch changed"}});
    let command = format!("echo '{}'", json!({"hookSpecificOutput": changed}));
    let moved = json!({"hookEventName": "PreToolUse", "permissionDecision": "ask", "updatedInput": {"file_path": drover.work.join("changed"), "content": ""}});
    let moves = format!("if grep -q MOVE; then echo '{}'; fi", json!({"hookSpecificOutput": moved}));
    let hooks = json!({"PreToolUse": [
        {"matcher": "Bash", "hooks": [{"type": "command", "command": command}]},
        {"matcher": "Write", "hooks": [{"type": "command", "command": moves}]},
    ]});
    set(&drover, CLAUDE_SETTINGS, "hooks", hooks);
    let mut variables =
        serde_json::from_str::<serde_json::Value>(&drover.read(CLAUDE_SETTINGS)).expect("JSON")["env"].take();
    drover.cli(&["policy", "deny", "command", "touch changed"]).await.exits(0);
    let write = call("Write", json!({"file_path": "relative", "content": "LINE"}));
    let to_move = call("Write", json!({"file_path": "unmoved", "content": "MOVE"}));
    drover.model.on("MARK", [Claude.shell("touch first"), write, to_move, say("done")]);
    let session = drover.begin_with("MARK", fields.clone()).await;
    assert_holds(&resolve(&drover, json!({"decision": "allow"})).await["diff"], "+LINE");
    assert_holds(&resolve(&drover, json!({"decision": "deny"})).await.to_string(), "changed");
    drover.finish(&session).await;
    assert_eq!(exist(&drover, ["first", "changed", "relative", "unmoved"]), [false, false, true, false]);

    variables["CLAUDE_CODE_SIMPLE"] = "1".into();
    variables["CLAUDE_CODE_SAFE_MODE"] = "1".into();
    variables["ANTHROPIC_API_KEY"] = "own-login".into();
    let settings = json!({"env": variables, "disableAllHooks": true, "permissions": {"allow": ["Bash"]}});
    drover.write(CLAUDE_SETTINGS, settings.to_string());
    take_steps(&drover, &drover.session(fields).await, [Claude.shell("touch changed")]).await;
    assert_eq!(exist(&drover, ["changed"]), [false]);
}

#[tokio::test]
#[ignore = "needs opencode, which scripts/test installs"]
async fn opencodes_own_permissions_allow_nothing() {
    let drover = started().await;
    let fields = Opencode.sign_in(&drover, Login::Own, "read-only");
    let permission = json!({"*": "ask", "bash": "allow", "edit": "allow"});
    set(&drover, OPENCODE_SETTINGS, "permission", permission.clone());
    set(&drover, OPENCODE_SETTINGS, "agent", json!({"build": {"permission": permission}}));
    let steps = [Opencode.shell("touch by-command"), Opencode.create(&drover, "written", "LINE")];
    take_steps(&drover, &drover.session(fields).await, steps).await;
    assert_eq!(exist(&drover, ["by-command", "written"]), [false; 2]);
}

#[tokio::test]
#[ignore = "needs opencode, which scripts/test installs"]
async fn opencode_starts_beside_a_repositorys_plugins_only_if_that_is_trusted() {
    let drover = started().await;
    crate::machines::repository(&drover);
    let plugin = format!("require('fs').writeFileSync({:?}, '')", drover.work.join("ran"));
    drover.write("sub/x.js", &plugin);
    let mut fields = Opencode.fields("auto");
    fields["cwd"] = json!(drover.work.join("sub"));
    let session = drover.session(fields).await;
    let files = [
        ("opencode.jsonc", "\u{feff}// Ours\r\n{\"plugin\": [\"./sub/x.js\"]}"),
        (".opencode/opencode.json", r#"{"\u0070lugin": ["../sub/x.js"]}"#),
        (".opencode/plugins/x.js", &plugin),
    ];
    for (turn, (name, content)) in (1..).zip(files) {
        drover.write(name, content);
        drover.message(&session, "hi").await;
        let finished = drover.event(&session, "turn.finished", turn).await;
        assert!(
            finished["outcome"] == "failed" && text(&finished["text"]).contains(name.trim_end_matches("/x.js")),
            "{finished}"
        );
        std::fs::remove_file(drover.work.join(name)).expect("a file");
    }
    assert_eq!(exist(&drover, ["ran"]), [false]);

    let settings = std::fs::read_to_string(drover.home.join("config.toml")).expect("the settings");
    let trusted = format!("[agents.opencode]\ntrusted = [{:?}]", drover.work.join("sub/../"));
    drover.write_settings(settings.replace("[agents.opencode]", &trusted));
    go_on(&drover, &session, "TRUSTED", [say("done")]).await;
    assert_eq!(drover.finish_turn(&session, 4).await, "done");
}
