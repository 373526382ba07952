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
    let said = ".git/hooks/pre-commit changed while a command ran, and was put back";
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
async fn ordinary_git_is_left_alone() {
    let drover = start("landlock").await;
    by_hand(
        &drover,
        "git config alias.st '!git status'; echo true > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit; git clone -q . ../lib",
    );
    let script = "set -e; git remote add origin https://example.com/a.git; git config user.name Other; git clone -q . copy; \
                  git -c protocol.file.allow=always submodule -q add $PWD/../lib lib; git commit -qm lib; git mv lib moved; \
                  git commit -qm moved; git worktree add -q tree; git checkout -qb topic --track main; git rebase -q -x true HEAD~ 2>/dev/null";
    assert_eq!(run(&drover, "auto", script).await["output"], "[No output.]");
}

#[tokio::test]
#[ignore = "needs bubblewrap, which scripts/test installs"]
async fn a_daemon_that_goes_on_planting_is_ended() {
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
        assert_eq!(warnings(&drover, &session).await, "", "{mechanism}");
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
