//! Every agent gets every file of instructions, and gets it once, whatever it also reads by itself.

use drover_testkit::{Drover, Request, Role, call, say};
use serde_json::json;

use super::{
    Agent, go_on,
    logins::{Login, with_each_login},
    started,
};
use crate::machines::repository;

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
    let steps = [agent.read(&drover, "src/a.ts"), agent.create(&drover, "new/file", "text"), in_folder, say("done")];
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
    // ACP has no way to speak to an agent at work.
    if agent != Agent::Opencode {
        assert_eq!(count(&steps[1], "src-claude"), 1, "the file comes with the result of the call");
    }
}
