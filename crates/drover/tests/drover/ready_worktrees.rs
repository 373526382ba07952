//! What a new worktree has: its base, its branch's name, ignored files, submodules, `setup`, and the origin's trust.

use drover_testkit::{Drover, assert_holds, say};
use serde_json::{Value, json};

use crate::{
    agents::{self, Agent},
    installed,
    machines::{Machine, beside, by_hand, repository},
    shell, started, text, warnings,
};

#[tokio::test]
async fn a_worktree_has_the_included_files_and_submodules_and_says_what_it_lacks() {
    let drover = started().await;
    drover.write(".gitignore", ".env\ncerts/\nnode_modules/\nlink\nprivate.key\nother.log\n");
    drover.write(".worktreeinclude", "\u{feff}.env\r\ncerts/\r\nlink\r\n*.key\r\nuntracked\r\n");
    repository(&drover);
    by_hand(
        &drover,
        "git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add ../lib; git commit -qm lib
        mkdir -p certs/dev node_modules/x; echo PORT=1 > .env; echo x > certs/dev/run; chmod 750 certs/dev/run
        touch node_modules/x/.env other.log untracked private.key ~/outside; ln -s ~/outside link",
    );
    drover.cli(&["policy", "deny", "read", &drover.work.join("private.key").to_string_lossy()]).await.exits(0);
    let look =
        "echo $(ls -A); stat -c %a certs/dev/run; cat .env lib/a.txt; git status --short; git -C lib log --format=%s";
    drover.model.on("Größe", [shell(&format!("{look}; echo PORT=2 > .env; touch made")), say("done")]);
    drover.cli(&["run", "--worktree", "Fix the Größe of $(it)!"]).await.exits(0);

    let session = drover.get("/sessions").await["items"][0].take();
    let id = text(&session["id"]);
    assert_eq!(session["worktree"]["branch"], format!("drover/fix-the-grosse-of-it-{}", &id[..8]));
    assert_holds(
        &drover.event(id, "tool.finished", 1).await["output"],
        ".env .git .gitignore .gitmodules .worktreeinclude a.txt certs lib\n750\nPORT=1\none\nfirst",
    );
    let notes = warnings(&drover, id).await;
    for words in
        ["not copied to the worktree: untracked\n", "out of the worktree): link\n", "read them): private.key\n"]
    {
        assert!(notes.contains(words), "{notes}");
    }
    assert_eq!(drover.get(&format!("/sessions/{id}/merge")).await["kept"], json!([".env"]));
    drover.cli(&["merge"]).await.exits(0);
    let kept = format!("cat .env {}.kept/.env; git show --format= --name-only", text(&session["worktree"]["path"]));
    assert_eq!(by_hand(&drover, &kept), "PORT=1\nPORT=2\nmade");
}

#[tokio::test]
async fn a_worktree_starts_from_its_base_and_is_judged_by_the_origins_settings() {
    let drover = started().await;
    drover.write("sub/s.txt", "s\n");
    drover.write(".gitignore", "built\nnode_modules\n");
    repository(&drover);
    // The base has other settings, which nobody has trusted.
    by_hand(
        &drover,
        "git switch -qc release; mkdir .drover; echo 'setup = \"echo untrusted > built\"' > .drover/config.toml
        git add .; git commit -qm release; git switch -q main",
    );
    drover.write(
        ".drover/config.toml",
        "setup = 'echo trusted > built; mkdir -p node_modules/x'\nverify = 'test -e built'\n",
    );
    drover.cli(&["run", "--worktree", "--base", "relaese", "hi"]).await.exits(1).says("no branch \"relaese\"");
    drover.model.otherwise(say("done"));
    let run = async |task| {
        let done = drover.cli(&["run", "--worktree", "--base", "release", "-C", "sub", task]).await.exits(0);
        (done, drover.get("/sessions").await["items"][0].take())
    };
    let (done, session) = run("hi").await;
    done.says("does not run the repository's `setup` or `verify`");
    by_hand(&drover, &format!("test ! -e {}/built", text(&session["worktree"]["path"])));

    let shown = drover.cli(&["policy", "trust", "--yes"]).await.exits(0);
    assert!((shown.stdout + &shown.stderr).contains("setup = 'echo trusted > built;"));
    drover.model.on("EDIT", [shell("touch made"), say("done")]);
    let (_, session) = run("EDIT").await;
    let (id, path) = (text(&session["id"]), text(&session["worktree"]["path"]));
    assert_eq!(by_hand(&drover, &format!("cd {path}; cat built; git log -1 --format=%s")), "trusted\nrelease");
    assert_eq!(warnings(&drover, id).await, "");
    assert_eq!(drover.get(&format!("/sessions/{id}/diff")).await["warnings"], json!([]));
    let change = drover.get(&format!("/changes/{id}")).await;
    assert_eq!(json!([change["base"], change["checks"][0]["passed"]]), json!(["release", true]), "{change}");

    by_hand(&drover, &format!("echo 'rules = [\"allow network curl\"]' > {path}/.drover/config.toml"));
    let project = drover.get(&format!("/project?cwd={path}")).await;
    assert_eq!(json!([project["trusted"], project["trust"]["rules"]]), json!([true, []]), "{project}");
}

/// A repository with a `.env`, whose `setup` also tries to write outside the worktree. It fails if `broken` is there.
fn repository_with_setup(drover: &Drover) {
    let outside = beside(drover, "outside").join("escaped");
    let setup =
        format!("test ! -e broken || {{ echo FAULT-$((6 * 7)); exit 3; }}; touch {outside:?}; cat .env >> built");
    drover.write(
        ".drover/config.toml",
        format!("setup = '{setup}'\nverify = 'test -s built'\nteardown = 'echo down-$(cat built); false'\n"),
    );
    drover.write(".gitignore", ".env\nbuilt\nbroken\n");
    drover.write(".worktreeinclude", ".env\nbroken\n");
    drover.write(".env", "PORT=1\n");
    repository(drover);
}

/// Merges a change that has passed the repository's check. Its `setup` has run once, and its `teardown` fails.
async fn merge_and_tear_down(drover: &Drover, session: &str) {
    let change = drover.get(&format!("/changes/{session}")).await;
    assert_eq!(json!([change["checks"][0]["passed"], change["checks"][0]["stale"]]), json!([true, false]), "{change}");
    assert_eq!(drover.get(&format!("/sessions/{session}/merge")).await["kept"], json!([]), "`setup` has made `built`");
    drover.cli(&["merge", session]).await.exits(0);
    let calls = drover.events(session, "tool.finished").await;
    assert_holds(&calls.last().expect("a call")["output"], "down-PORT=1\n");
    assert_eq!(drover.get(&format!("/sessions/{session}")).await["worktree"], Value::Null);
    assert!(!beside(drover, "outside").join("escaped").exists());
}

#[tokio::test]
#[ignore = "needs OpenSSH, which scripts/test installs"]
async fn a_failed_setup_stops_the_task_and_runs_again_with_the_next_message_over_ssh() {
    let mut drover = installed().await;
    let machine = Machine::by_ssh(&mut drover).await;
    drover.start().await;
    drover.post("/environments", machine.declaration.clone()).await;
    repository_with_setup(&drover);
    drover.write("broken", "");
    let work = drover.work.display().to_string();
    drover.cli(&["policy", "trust", "--yes", "--env", "box", "-C", &work]).await.exits(0);
    drover.cli(&["run", "--worktree", "--env", "box", "-C", &work, "TASK"]).await.exits(1).says("FAULT-42");

    let session = drover.get("/sessions").await["items"][0].take();
    let (id, path) = (text(&session["id"]), text(&session["worktree"]["path"]));
    assert!(path.starts_with(&*machine.home.to_string_lossy()), "{path}");
    assert_eq!(drover.events(id, "step.started").await.len(), 0);
    by_hand(&drover, &format!("rm {path}/broken"));
    drover.model.on("TASK", [shell("cp built made"), say("done")]);
    drover.message(id, "again").await;
    drover.finish_turn(id, 2).await;
    merge_and_tear_down(&drover, id).await;
    assert_eq!(drover.read("made"), "PORT=1\n");
}

#[tokio::test]
#[ignore = "needs Codex, Claude Code and opencode, which scripts/test installs"]
async fn each_external_agent_begins_after_setup() {
    let mut drover = agents::declared("").await;
    drover.start().await;
    repository_with_setup(&drover);
    drover.cli(&["policy", "trust", "--yes"]).await.exits(0);
    for agent in [Agent::Codex, Agent::Claude, Agent::Opencode] {
        let (name, mut fields) = (agent.name(), agent.fields("auto"));
        let mark = format!("TASK-{name}");
        fields["worktree"] = true.into();
        drover.model.on(&mark, [agent.shell(&format!("cp built {name}")), say("done")]);
        let session = drover.begin_with(&mark, fields).await;
        drover.finish(&session).await;
        merge_and_tear_down(&drover, &session).await;
        assert_eq!(drover.read(&name), "PORT=1\n");
    }
}
