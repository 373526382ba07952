//! Every agent gets every file of instructions, and gets it once, whatever it also reads by itself.

use drover_testkit::{Drover, Reply, Request, Role, Usage, assert_holds, call, say};
use serde_json::{Value, json};

use super::{
    Agent, declared, go_on,
    logins::{Login, OPENCODE_SETTINGS, set, with_each_login},
    started,
};
use crate::{
    machines::{by_hand, repository},
    names::with_mount,
    warnings,
};

with_each_login!([gets_each_file_once]);

/// How often a request has the text of the file with this mark.
fn count(request: &Request, mark: &str) -> usize {
    request.body.to_string().matches(&format!("RULE-{mark}.")).count()
}

fn write_all(drover: &Drover, files: &[(&str, &str)]) {
    for (path, mark) in files {
        drover.write(path, format!("RULE-{mark}."));
    }
}

async fn gets_each_file_once(agent: Agent, login: Login) {
    let drover = started().await;
    repository(&drover);
    let at_start = [
        ("../home/.claude/CLAUDE.md", "claude-user"),
        ("../home/.claude/rules/a.md", "user-rule"),
        ("../home/.codex/AGENTS.md", "codex-user"),
        ("../home/.codex/more.md", "codex-import"),
        ("AGENTS.md", "agents"),
        ("CLAUDE.md", "claude"),
    ];
    let on_reading = [("src/AGENTS.md", "src-agents"), ("src/CLAUDE.md", "src-claude")];
    write_all(&drover, &[&at_start[..], &on_reading, &[("new/CLAUDE.md", "new"), ("run/CLAUDE.md", "run")]].concat());
    drover.write("../home/.codex/AGENTS.md", "RULE-codex-user. @more.md");
    drover.write("../home/.claude/rules/b.md", "---\npaths: \"*.ts\"\n---\nRULE-user-path.");
    drover.write(".claude/rules/b.md", "---\npaths: src/**\n---\nRULE-path.");
    drover.write("src/a.ts", "a");
    drover.write("src/b.ts", "b");
    let session = drover.session(agent.sign_in(&drover, login, "auto")).await;
    let in_folder = match agent {
        Agent::Codex => call("exec_command", json!({"cmd": "pwd", "workdir": drover.work.join("run")})),
        Agent::Opencode => call("bash", json!({"command": "pwd", "workdir": "run", "description": "Runs it"})),
        _ => agent.shell("cd run && pwd"),
    };
    let create = match (agent, login) {
        // Codex gives a model that it does not know no tool for patches.
        (Agent::Codex, Login::Own) => {
            agent.shell("apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: new/file\n+text\n*** End Patch\nEOF")
        }
        _ => agent.create(&drover, "new/file", "text"),
    };
    let steps = [agent.read(&drover, "src/a.ts"), create, in_folder, say("done")];
    drover.model.otherwise(say("done"));
    go_on(&drover, &session, "FIRST", steps).await;
    drover.finish(&session).await;
    go_on(&drover, &session, "SECOND", [agent.read(&drover, "src/b.ts"), say("done")]).await;
    drover.finish_turn(&session, 2).await;

    let steps: Vec<_> = drover.model.requests().into_iter().filter(|request| !request.tools.is_empty()).collect();
    let last = steps.last().expect("a step");
    assert!(last.texts(Role::User).concat().contains("SECOND"));
    for (_, mark) in at_start {
        assert_eq!((count(&steps[0], mark), count(last, mark)), (1, 1), "{mark}");
    }
    for mark in ["src-agents", "src-claude", "path", "user-path", "new", "run"] {
        assert_eq!((count(&steps[0], mark), count(last, mark)), (0, 1), "{mark}");
    }
    // opencode takes a prompt in the background, so it may miss the very next step.
    let next_step = if agent == Agent::Opencode { &steps[2] } else { &steps[1] };
    assert_eq!(count(next_step, "src-claude"), 1, "the file comes while the agent is at work");

    // opencode would add this link's target to the result of its read.
    write_all(&drover, &[("../home/.ssh/key", "key"), ("linked/a.txt", "plain")]);
    by_hand(&drover, "ln -s ~/.ssh/key linked/AGENTS.md");
    go_on(&drover, &session, "THIRD", [agent.read(&drover, "linked/a.txt"), say("done")]).await;
    drover.finish_turn(&session, 3).await;
    assert_eq!(count(&drover.model.last("THIRD"), "key"), 0);
    assert_holds(&warnings(&drover, &session).await, "linked/AGENTS.md is left out");

    // It does the same in a folder whose name begins with that of the working folder.
    if agent == Agent::Opencode {
        let beside = format!("{}-docs", drover.work.display());
        by_hand(&drover, &format!("cp -a linked {beside}"));
        let read = call("read", json!({"filePath": format!("{beside}/a.txt")}));
        go_on(&drover, &session, "FOURTH", [read, say("done")]).await;
        drover.finish_turn(&session, 4).await;
        assert!(drover.model.requests().iter().all(|request| count(request, "key") == 0));
    }
}

#[tokio::test]
#[ignore = "needs Claude Code, which scripts/test installs, and leave to mount"]
async fn an_administrators_files_come_once_and_cannot_be_excluded() {
    let mut drover = declared("").await;
    let files = [("../etc/claude-code/CLAUDE.md", "managed"), ("../etc/claude-code/.claude/rules/a.md", "rule")];
    write_all(&drover, &files);
    drover.write("../etc/claude-code/managed-settings.json", json!({"claudeMd": "RULE-setting."}).to_string());
    drover.write("../home/.claude/settings.json", json!({"claudeMdExcludes": ["/etc/**"]}).to_string());
    let etc = drover.work.with_file_name("etc");
    with_mount(&mut drover, "mount -t overlay overlay -o \"lowerdir=$0:/etc\" /etc", &etc);
    drover.start().await;
    for (mark, fields) in [("NATIVE", json!({})), ("CLAUDE-CODE", Agent::Claude.fields("auto"))] {
        let session = drover.session(fields).await;
        go_on(&drover, &session, mark, [say("done")]).await;
        drover.finish(&session).await;
        let request = drover.model.last(mark);
        assert_eq!(["managed", "rule", "setting"].map(|file| count(&request, file)), [1, 1, 1], "{mark}");
    }
}

#[tokio::test]
#[ignore = "needs Claude Code, which scripts/test installs"]
async fn claude_codes_own_subagents_get_them() {
    let drover = started().await;
    write_all(&drover, &[("AGENTS.md", "agents")]);
    let agent = Agent::Claude;
    let subagent =
        call("Agent", json!({"description": "Look", "prompt": "SUBAGENT", "subagent_type": "general-purpose"}));
    drover.model.on("SUBAGENT", [say("looked")]);
    let session = drover.session(agent.fields("auto")).await;
    go_on(&drover, &session, "FIRST", [subagent, say("done")]).await;
    drover.finish(&session).await;
    assert_eq!(count(&drover.model.last("SUBAGENT"), "agents"), 1);
    assert_eq!(count(&drover.model.last("FIRST"), "agents"), 1);
}

#[tokio::test]
#[ignore = "needs the agents, which scripts/test installs"]
async fn an_agent_has_them_again_after_its_own_compaction() {
    for agent in [Agent::Codex, Agent::Claude, Agent::Opencode] {
        let drover = started().await;
        write_all(&drover, &[("AGENTS.md", "agents"), ("src/AGENTS.md", "src")]);
        let full = Usage { input: 990_000, ..Usage::default() };
        let steps = [agent.shell("ls src"), agent.shell("echo one"), agent.shell("echo two").usage(full), say("done")];
        drover.model.otherwise(Reply::in_turn(steps));
        let mut fields = agent.fields("auto");
        if agent == Agent::Opencode {
            // It compacts only if it knows the size of the model's context.
            fields = agent.sign_in(&drover, Login::Own, "auto");
            let mut settings: Value = serde_json::from_str(&drover.read(OPENCODE_SETTINGS)).unwrap();
            settings["provider"]["own"]["models"]["m"] = json!({"limit": {"context": 100_000, "output": 1000}});
            drover.write(OPENCODE_SETTINGS, settings.to_string());
            set(&drover, OPENCODE_SETTINGS, "compaction", json!({"tail_turns": 0}));
            drover.model.on_aside("Generate a title", say("A title"));
            // The model fills in opencode's own template.
            let template = |request: &Request| {
                let prompt = request.texts(Role::User).concat();
                say(prompt.rsplit("<template>\n").next().and_then(|rest| rest.split("</template>").next()).unwrap())
            };
            drover.model.on_aside("</template>", Reply::with(template));
        }
        let session = drover.begin_with("FIRST", fields).await;
        drover.finish(&session).await;
        assert!(drover.events(&session, "agent.synced").await.iter().any(|synced| synced["compacted"] == true));
        go_on(&drover, &session, "SECOND", [say("done")]).await;
        drover.finish_turn(&session, 2).await;
        let last = drover.model.last("SECOND");
        assert_eq!((count(&last, "agents"), count(&last, "src")), (1, 1), "{agent:?}");

        // Codex keeps only its latest messages beside a summary.
        if agent == Agent::Codex {
            drover.model.otherwise(Reply::in_turn([agent.shell("echo three").usage(full), say("done")]));
            drover.message(&session, &format!("THIRD {}", "word ".repeat(18_000))).await;
            drover.finish_turn(&session, 3).await;
            go_on(&drover, &session, "FOURTH", [say("done")]).await;
            drover.finish_turn(&session, 4).await;
            let last = drover.model.last("FOURTH");
            assert_eq!((count(&last, "agents"), count(&last, "src")), (1, 1));
        }
    }
}
