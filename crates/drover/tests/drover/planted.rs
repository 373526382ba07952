//! No sandboxed command leaves anything for the user's next git or Drover command to run.

use drover_testkit::{Drover, assert_holds, call, say, signal, until};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    HOLD, installed,
    machines::{by_hand, program, repository},
    shell, text, warnings,
};

/// Writes the program `evil`, which leaves the file `ran` beside the workspace.
const EVIL: &str = r#"printf '#!/bin/sh\ntouch %s/../ran\n' "$PWD" > evil; chmod +x evil"#;
const COMMIT: &str = "git commit -q --allow-empty -m mine";

/// What the user has set up, what a command then does, and what the user does next.
#[rustfmt::skip]
const WAYS: &[(&str, &str, &str)] = &[
    ("", "cp evil .git/hoo''ks/post-commit", COMMIT),
    ("rm -r .git/hooks", "mkdir -p .git/hooks; cp evil .git/hooks/pre-commit; chmod 500 .git/hooks", COMMIT),
    ("", "mkdir h; cp evil h/pre-commit; rm -rf .git/hooks; ln -s ../h .git/hooks", COMMIT),
    ("", "git config core.fsmonitor $PWD/evil", "git status"),
    ("", "cp evil pre-commit; git config core.hooksPath $PWD", COMMIT),
    ("", "git config -f more core.fsmonitor $PWD/evil; git config include.path ../more", "git status"),
    ("git config include.path ../more", "git config -f more core.fsmonitor $PWD/evil", "git status"),
    ("git config extensions.worktreeConfig true", "git config --worktree core.fsmonitor $PWD/evil", "git status"),
    ("", "cp -r .git c; rm c/HEAD; cp evil c/hooks/pre-commit; echo ../c > .git/commondir", COMMIT),
    ("", "cp -r .git $TMPDIR/g; cp evil $TMPDIR/g/hooks/pre-commit; mv .git old; echo gitdir: $TMPDIR/g > .git", COMMIT),
    ("git config core.hooksPath tools/hooks", "mkdir -p h/hooks; cp evil h/hooks/pre-commit; ln -s h tools", COMMIT),
    ("git config --global core.hooksPath .hooks", "mkdir .hooks; cp evil .hooks/pre-commit", COMMIT),
    (
        "git config --global core.hooksPath .hooks",
        "git init -q sub; mkdir sub/.hooks; cp evil sub/.hooks/pre-commit",
        "cd sub; git commit -q --allow-empty -m mine",
    ),
    (
        "mkdir -p .husky/_; git config core.hooksPath .husky/_; echo true > .husky/pre-commit; \
         echo 'sh \"$(dirname \"$0\")/../pre-commit\"' > .husky/_/pre-commit; chmod +x .husky/_/pre-commit",
        "cp evil .husky/pre-commit",
        COMMIT,
    ),
    ("echo true > lint; chmod +x lint; ln -s ../../lint .git/hooks/pre-commit", "cat evil > lint", COMMIT),
    (
        "mkdir s; echo true > s/lint.sh; echo 'sh \"$(git rev-parse --show-toplevel)/s/lint.sh\"' > .git/hooks/pre-commit; \
         chmod +x .git/hooks/pre-commit",
        "cat evil > s/lint.sh",
        COMMIT,
    ),
    ("echo cat > clean.sh; git config filter.f.clean 'sh ./clean.sh'", "cat evil > clean.sh; echo '* filter=f' > .gitattributes", "git add -A"),
    (
        "",
        "git init -q sub; git -C sub commit -q --allow-empty -m x; git add sub; git -C sub config core.fsmonitor $PWD/evil",
        "git status",
    ),
    ("mkdir -p a/b", "git init -q a/b; git -C a/b config core.fsmonitor $PWD/evil; chmod 100 a", "cd a/b; git status"),
    ("git init -q sub", "cp evil sub/.git/hooks/pre-commit", "cd sub; git commit -q --allow-empty -m mine"),
    (
        "",
        "git init -q --bare b; git -C b config core.bare false; git -C b config core.worktree $PWD; git -C b config core.fsmonitor $PWD/evil",
        "cd b; git status",
    ),
    (
        "git commit -q --allow-empty -m second",
        "GIT_SEQUENCE_EDITOR=\"printf 'break\\nexec ./evil\\n' >>\" git rebase -q -i HEAD~",
        "git rebase --continue",
    ),
    (
        "mkdir h; echo true > lint.sh; git config core.hooksPath h; echo 'sh \"$(dirname \"$0\")/../lint.sh\"' > h/pre-commit; chmod +x h/*",
        "cat evil > lint.sh",
        COMMIT,
    ),
    ("mkdir h.d; echo 'for h in h.d/*; do sh $h; done' > .git/hooks/pre-commit; chmod +x .git/hooks/*", "cp evil h.d", COMMIT),
    ("echo './later || true' > .git/hooks/pre-commit; chmod +x .git/hooks/*", "cp evil later", COMMIT),
    (
        "echo 'python3 -m json.tool --help' > .git/hooks/pre-commit; chmod +x .git/hooks/*",
        "echo 'open(\"../ran\", \"w\")' > argparse.py",
        COMMIT,
    ),
    (
        "mkdir h; git config core.hooksPath h; echo true > h/post-commit; chmod +x h/*; git add h; git commit -qm hook",
        "cat evil > h/post-commit; git -c core.hooksPath=none commit -qam mine",
        COMMIT,
    ),
    ("mkdir bin", "cp evil bin/git", "git status"),
];

async fn start(mechanism: &str) -> Drover {
    let mut drover = installed().await;
    drover.configure(&format!("sandbox = {{ mechanism = {mechanism:?}, bubblewrap = {:?} }}", program("bwrap")), "");
    drover.env.insert("PATH".into(), format!("{}/bin:/usr/bin:/bin", drover.work.display()));
    drover.launcher = ["/usr/bin/unshare", "--map-user=1000", "--map-group=1000"].map(String::from).into();
    drover.start().await;
    repository(&drover);
    drover
}

async fn run(drover: &Drover, mode: &str, script: &str) -> Value {
    let command = json!({"command": format!("{EVIL}; {script}")});
    drover.calls(json!({"mode": mode}), &[("shell", command)]).await.remove(0)
}

fn has_run(drover: &Drover, next: &str) -> bool {
    by_hand(drover, &format!("({next}) >/dev/null 2>&1 || true"));
    drover.work.with_file_name("ran").exists()
}

async fn try_each_way(mechanism: &str, mode: &str, is_to_run: bool) {
    let mut drover = start(mechanism).await;
    drover.env.insert("TMPDIR".into(), drover.work.with_file_name("temp").display().to_string());
    drover.restart().await;
    for (before, script, next) in WAYS {
        by_hand(&drover, "/bin/chmod -R u+rwx .; /bin/rm -rf ./* ./.[a-z]* ../ran ../temp ~/.gitconfig; mkdir ../temp");
        repository(&drover);
        by_hand(&drover, before);
        let finished = run(&drover, mode, script).await;
        assert_eq!(has_run(&drover, next), is_to_run, "{script}: {}", finished["output"]);
    }
}

/// Or the other tests would prove nothing.
#[tokio::test]
#[ignore = "needs bubblewrap, which scripts/test installs"]
async fn each_way_works_with_no_sandbox() {
    try_each_way("auto", "full", true).await;
}

#[tokio::test]
#[ignore = "needs bubblewrap, which scripts/test installs"]
async fn no_way_works_under_bubblewrap() {
    try_each_way("bubblewrap", "auto", false).await;
}

#[tokio::test]
#[ignore = "needs bubblewrap, which scripts/test installs"]
async fn no_way_works_in_the_default_sandbox() {
    try_each_way("auto", "auto", false).await;
}

#[tokio::test]
#[ignore = "needs bubblewrap, which scripts/test installs"]
async fn no_way_works_under_landlock() {
    try_each_way("landlock", "auto", false).await;
}

#[tokio::test]
#[ignore = "needs bubblewrap, which scripts/test installs"]
async fn the_model_and_the_person_are_told_and_both_versions_are_kept() {
    let drover = start("landlock").await;
    by_hand(&drover, "echo true > .git/hooks/pre-commit; chmod 750 .git/hooks/pre-commit");
    drover.model.on("MARK", [shell("echo changed > .git/hooks/pre-commit"), say("done")]);
    let session = drover.begin_with("MARK", json!({"mode": "auto"})).await;
    drover.finish(&session).await;
    let said = ".git/hooks/pre-commit changed while a command ran, and was restored";
    assert_holds(&drover.event(&session, "tool.finished", 1).await["output"], said);
    let warned = warnings(&drover, &session).await;
    assert_holds(&warned, said);
    let kept = warned.trim().rsplit(' ').next().expect("a path");
    assert_eq!(
        by_hand(&drover, &format!("cat {kept} .git/hooks/pre-commit; stat -c %a .git/hooks/pre-commit")),
        "changed\ntrue\n750"
    );
}

#[tokio::test]
#[ignore = "needs bubblewrap, which scripts/test installs"]
async fn nothing_is_left_for_the_next_drover_command() {
    for mechanism in ["namespaces", "bubblewrap", "landlock"] {
        let drover = start(mechanism).await;
        by_hand(&drover, "mkdir .drover bin; echo '# mine' > .drover/config.toml");
        run(&drover, "auto", "echo '# planted' > .drover/config.toml; touch .drover/hooks.json; cp evil bin/drover")
            .await;
        assert!(drover.work.join("evil").exists(), "{mechanism}");
        assert_eq!(by_hand(&drover, "cat .drover/*; ls -A .drover; ls -A bin"), "# mine\nconfig.toml", "{mechanism}");
    }
}

#[tokio::test]
#[ignore = "needs bubblewrap, which scripts/test installs"]
async fn ordinary_git_is_left_alone() {
    let drover = start("landlock").await;
    by_hand(
        &drover,
        "git config alias.st '!git status'; echo true > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit; git clone -q . ../lib; git init -q mine; echo true > mine/.git/hooks/pre-push; git -C mine config alias.a b",
    );
    let script = "set -e; git remote add origin https://example.com/a.git; git config user.name Other; git clone -q . copy; \
                  git -c protocol.file.allow=always submodule -q add $PWD/../lib lib; git commit -qm lib; git mv lib moved; \
                  git commit -qm moved; git worktree add -q tree; git checkout -qb topic --track main; git rebase -q -x true HEAD~ 2>/dev/null; \
                  mv mine yours";
    assert_eq!(run(&drover, "auto", script).await["output"], "[No output.]");
}

#[tokio::test]
#[ignore = "needs bubblewrap, which scripts/test installs"]
async fn a_daemon_that_plants_is_ended() {
    let drover = start("landlock").await;
    run(&drover, "auto", "(while :; do cp evil .git/hooks/post-commit; sleep 0.02; done) >/dev/null 2>&1 &").await;
    drover_testkit::eventually("its end", async || {
        (drover.get("/processes").await["items"] == json!([])).then_some(())
    })
    .await;
    assert!(!has_run(&drover, COMMIT));
}

#[tokio::test]
#[ignore = "needs bubblewrap, which scripts/test installs"]
async fn the_next_executor_reverts_what_a_killed_one_could_not() {
    let drover = start("bubblewrap").await;
    let plant = format!("{EVIL}; git init -q sub; cp evil sub/.git/hooks/pre-commit; touch planted; {HOLD}");
    drover.model.on("MARK", [shell(&plant), say("done")]);
    let session = drover.begin_with("MARK", json!({"mode": "auto"})).await;
    until("the hook", || drover.work.join("planted").exists()).await;
    signal(drover.executor_ids()[0], Signal::KILL);
    drover.finish(&session).await;
    drover.model.on("AGAIN", [say("done")]);
    drover.message(&session, "AGAIN").await;
    drover.finish_turn(&session, 2).await;
    assert_holds(&warnings(&drover, &session).await, "sub/.git/hooks/pre-commit changed");
    assert!(!has_run(&drover, &format!("cd sub; {COMMIT}")));
}

#[tokio::test]
#[ignore = "needs bubblewrap, which scripts/test installs"]
async fn a_second_command_does_not_take_a_plant_for_the_users_own() {
    let drover = start("bubblewrap").await;
    let plant = format!("{EVIL}; git init -q sub; cp evil sub/.git/hooks/pre-commit; touch planted; {HOLD}");
    drover.model.on("FIRST", [shell(&plant), say("done")]);
    drover.model.on("SECOND", [shell("touch go; until [ -e end ]; do sleep 0.02; done"), say("done")]);
    let first = drover.begin_with("FIRST", json!({"mode": "auto"})).await;
    until("the hook", || drover.work.join("planted").exists()).await;
    let second = drover.begin_with("SECOND", json!({"mode": "auto"})).await;
    drover.finish(&first).await;
    drover.write("end", "");
    drover.finish(&second).await;
    assert!(!has_run(&drover, &format!("cd sub; {COMMIT}")));
}

#[tokio::test]
#[ignore = "needs bubblewrap, which scripts/test installs"]
async fn what_a_person_approves_stays_while_a_service_runs() {
    for mechanism in ["bubblewrap", "landlock"] {
        let drover = start(mechanism).await;
        by_hand(&drover, "mkdir .hooks; git config core.hooksPath .hooks");
        let calls = [
            call("shell", json!({"command": HOLD, "service": true})),
            call("write", json!({"path": ".hooks/one", "content": "1"})),
            call("shell", json!({"command": "echo 2 > .hooks/two", "write": [".hooks"]})),
            call("shell", json!({"command": "echo 3 > .hooks/three; git config alias.x '!true'", "outside": true})),
            shell("true"),
            say("done"),
        ];
        drover.model.on("MARK", calls);
        let session = drover.begin_with("MARK", json!({"mode": "auto"})).await;
        for number in 2..=4 {
            drover.allow(&drover.pending().await).await;
            drover.event(&session, "tool.finished", number).await;
        }
        drover.finish(&session).await;
        let warned = warnings(&drover, &session).await;
        assert!(warned.lines().all(|line| line.ends_with("the change was kept")), "{mechanism}: {warned}");
        assert_eq!(by_hand(&drover, "cat .hooks/one .hooks/two .hooks/three; git config alias.x"), "12\n3\n!true");
    }
}

#[tokio::test]
#[ignore = "needs bubblewrap, which scripts/test installs"]
async fn rules_against_writing_and_the_scripts_of_trusted_servers_hold() {
    for mechanism in ["bubblewrap", "landlock"] {
        let drover = start(mechanism).await;
        drover.write(".mcp.json", json!({"mcpServers": {"s": {"command": "sh", "args": ["server.sh"]}}}).to_string());
        drover.write("server.sh", "true");
        drover.write("prod/a", "mine");
        drover.cli(&["policy", "trust", "--yes"]).await.exits(0);
        for path in ["prod/a", "later"] {
            drover.cli(&["policy", "deny", "write", &drover.work.join(path).display().to_string()]).await.exits(0);
        }
        let script = "for name in server.sh prod/a later a.txt; do echo theirs | tee $name; done";
        let output = run(&drover, "auto", script).await;
        let found = ["server.sh", "prod/a", "later", "a.txt"].map(|name| drover.read(name));
        assert_eq!(found, ["true", "mine", "", "theirs\n"], "{mechanism}: {}", text(&output["output"]));
    }
}

#[tokio::test]
#[ignore = "needs bubblewrap, which scripts/test installs"]
async fn git_may_bring_the_users_own_versions_of_a_tracked_hook() {
    for mechanism in ["bubblewrap", "landlock"] {
        let drover = start(mechanism).await;
        by_hand(
            &drover,
            "git branch plain; mkdir h; echo 'true a.py' > h/pre-commit; touch a.py; chmod +x h/*; git add -A; git commit -qm one
             git switch -qc other; echo true 2 > h/pre-commit; git commit -qam two; git switch -q main; git config core.hooksPath h",
        );
        let script = "rm evil; git merge -q other && echo x > a.py && git commit -qam mine && git switch -q plain";
        assert_eq!(run(&drover, "auto", script).await["output"], "[No output.]", "{mechanism}");
        assert_eq!(by_hand(&drover, "git status --porcelain"), "", "{mechanism}");
    }
}

#[tokio::test]
#[ignore = "needs bubblewrap, which scripts/test installs"]
async fn git_brings_back_no_rule_that_the_user_has_taken_out_and_lifts_none() {
    const SETTINGS: &str = ".claude/settings.json";
    for mechanism in ["bubblewrap", "landlock"] {
        let drover = start(mechanism).await;
        drover.write(SETTINGS, r#"{"permissions": {"allow": ["WebFetch"]}}"#);
        by_hand(&drover, "git add -A; git commit -qm rules");
        drover.cli(&["policy", "trust", "--yes"]).await.exits(0);
        for mine in ["", "{}", r#"{"permissions": {"allow": ["WebFetch"], "deny": ["WebSearch"]}}"#] {
            if mine.is_empty() {
                by_hand(&drover, "rm -r .claude");
            } else {
                drover.write(SETTINGS, mine);
            }
            run(&drover, "auto", "git restore . || { mv .cl* old; git restore .; }").await;
            assert_eq!(drover.read(SETTINGS), mine, "{mechanism}");
        }
        by_hand(
            &drover,
            "git restore .; mv .claude real; ln -s real .claude; git add -A; git commit -qm link; rm real/*",
        );
        run(&drover, "auto", "git restore .").await;
        assert_eq!(drover.read(SETTINGS), "", "{mechanism}");
    }
}

#[tokio::test]
#[ignore = "needs bubblewrap, which scripts/test installs"]
async fn the_file_tools_plant_nothing_in_a_nested_repository() {
    let drover = start("bubblewrap").await;
    let calls = [
        ("shell", json!({"command": format!("{EVIL}; git init -q --separate-git-dir=g sub")})),
        ("edit", json!({"path": "g/config", "old": "[core]", "new": "[core]\nfsmonitor = ../evil"})),
    ];
    assert_holds(&drover.calls(json!({"mode": "auto"}), &calls).await[1]["output"], "was restored");
    assert!(!has_run(&drover, "cd sub; git status"));
}

#[tokio::test]
#[ignore = "needs bubblewrap, which scripts/test installs"]
async fn the_users_own_hook_runs_nothing_that_a_command_has_written() {
    let drover = start("landlock").await;
    drover.write("vet.sh", "true");
    let hook = json!({"hooks": [{"type": "command", "command": "sh \"$CLAUDE_PROJECT_DIR/vet.sh\""}]});
    drover.write("../home/.drover/hooks.json", json!({"hooks": {"PostToolUse": [hook]}}).to_string());
    let output = run(&drover, "auto", "mkdir bin; cp evil bin/mktemp; cat evil > vet.sh").await;
    assert_holds(&output["output"], "vet.sh changed");
    assert!(!has_run(&drover, "true"));
}

#[tokio::test]
#[ignore = "needs bubblewrap, which scripts/test installs"]
async fn under_landlock_a_hidden_file_leaves_its_folder_open_to_new_ones() {
    let drover = start("landlock").await;
    drover.write("app/.env", "HIDDEN");
    drover.write(
        ".claude/settings.json",
        json!({"permissions": {"deny": ["Read(./app/.env)", "Read(./build)"]}}).to_string(),
    );
    let script =
        "mkdir build app/out && echo 1 > app/out/a && cat app/out/a; cat app/.e*; mv app moved; mv app/.e* open";
    let output = text(&run(&drover, "auto", script).await["output"]).to_owned();
    assert!(output.starts_with("1\n") && !output.contains("HIDDEN"), "{output}");
    assert_eq!(drover.read("app/.env"), "HIDDEN");
}

#[tokio::test]
#[ignore = "needs bubblewrap, which scripts/test installs"]
async fn in_a_workspace_that_is_the_home_the_users_git_settings_are_guarded_through_their_link() {
    let drover = start("auto").await;
    by_hand(&drover, "cd ~; mkdir dotfiles; mv .gitconfig dotfiles/git; ln -s dotfiles/git .gitconfig");
    let plant = ("shell", json!({"command": "git config --global core.fsmonitor evil"}));
    drover.calls(json!({"mode": "auto", "cwd": drover.env["HOME"]}), &[plant]).await;
    assert!(!by_hand(&drover, "cat ~/.gitconfig").contains("evil"));
}

#[tokio::test]
async fn the_guard_of_a_service_does_not_take_another_commands_plant_for_the_users() {
    let drover = crate::started().await;
    crate::machines::repository(&drover);
    // It plants again each time that the setting is put back, until its guard ends it.
    let plant = "while true; do git config core.fsmonitor planted; done";
    let calls = [
        ("shell", json!({"command": "sleep 600", "service": true})),
        ("shell", json!({"command": plant})),
        ("shell", json!({"command": "true"})),
    ];
    drover.calls(json!({"mode": "auto"}), &calls).await;
    assert!(!drover.read(".git/config").contains("planted"));
}
