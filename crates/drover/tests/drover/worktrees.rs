//! Worktrees, and the removal of what is old.

use std::{
    fs::File,
    path::Path,
    time::{Duration, SystemTime},
};

use drover_testkit::{Drover, assert_holds, say};
use serde_json::{Value, json};

use crate::{
    machines::{beside, by_hand, repository},
    shell, started, text,
    undo::turns,
};

async fn in_worktree(drover: &Drover, script: &str) -> (String, String) {
    let session = turns(drover, json!({"worktree": true, "mode": "auto"}), &[script]).await;
    let path = text(&drover.get(&format!("/sessions/{session}")).await["worktree"]["path"]).to_owned();
    (session, path)
}

async fn branch_of(drover: &Drover, session: &str) -> String {
    text(&drover.get(&format!("/sessions/{session}")).await["worktree"]["branch"]).to_owned()
}

#[tokio::test]
async fn a_worktree_keeps_work_apart_until_it_is_merged() {
    let drover = started().await;
    drover.cli(&["run", "--worktree", "hi"]).await.exits(1).says("not in a git repository");
    drover.write("sub/s.txt", "s\n");
    repository(&drover);
    drover
        .model
        .on("MARK", [shell("echo new > made; echo two >> ../a.txt"), say("done"), shell("pwd > where"), say("done")]);
    let sub = beside(&drover, "work/sub");
    drover.cli(&["run", "--worktree", "-C", "sub", "MARK"]).await.exits(0).says("drover merge");
    assert_eq!(by_hand(&drover, "git status --porcelain"), "");
    let session = drover.get("/sessions").await["items"][0].take();
    drover.cli(&["sessions", "delete", text(&session["id"])]).await.exits(1).says("not merged");

    by_hand(&drover, "echo b > b.txt; git add b.txt; git commit -qm meanwhile");
    drover.cli(&["merge", text(&session["id"])]).await.exits(0);
    assert_eq!(
        by_hand(&drover, "cat sub/made a.txt; git log -1 --format=%s HEAD^; git branch; git worktree list | wc -l"),
        "new\none\ntwo\nmeanwhile\n* main\n1"
    );
    let shown = drover.cli(&["diff", text(&session["id"])]).await.exits(0).says("use git to see");
    assert!(!shown.stderr.contains("no file has changed"));
    drover.cli(&["run", "-C", "sub", "--continue", "more"]).await.exits(0).says("now works directly in your folder");
    assert_eq!(drover.read("sub/where").trim(), sub.to_str().unwrap());
}

#[tokio::test]
async fn a_merge_that_cannot_be_made_loses_nothing_and_only_a_discard_does() {
    let drover = started().await;
    repository(&drover);
    let (session, path) = in_worktree(&drover, "echo theirs > a.txt").await;
    drover.write("a.txt", "mine\n");
    turns(&drover, json!({}), &["true"]).await;
    for (then, words) in [("git commit -qam mine", "would be overwritten"), ("true", "conflicts with main in a.txt")] {
        drover.cli(&["merge"]).await.exits(1).says(words).says("Nothing was merged").says("on the branch drover/");
        assert_eq!(
            by_hand(&drover, &format!("{then}; cat a.txt {path}/a.txt; git status --porcelain")),
            "mine\ntheirs"
        );
    }
    drover.cli(&["discard"]).await.exits(2).says("--yes");
    drover.cli(&["discard", "--yes"]).await.exits(0);
    assert!(!Path::new(&path).exists() && by_hand(&drover, "git branch") == "* main");
    drover.attempt("POST", &format!("/sessions/{session}/merge"), json!({})).await.refuses(409, "no_worktree", "");

    let trap = format!("git config core.fsmonitor 'touch {}/trapped'", drover.work.display());
    in_worktree(&drover, &format!("git init -q inner; cd inner; git commit -q --allow-empty -m x; {trap}")).await;
    for _ in 0..2 {
        drover.cli(&["merge"]).await.exits(1).says("a separate repository");
    }
    assert!(!drover.work.join("trapped").exists());
}

#[tokio::test]
async fn gc_keeps_to_the_retention_settings_and_never_removes_unmerged_work() {
    let drover = started().await;
    repository(&drover);
    let long = turns(&drover, json!({}), &["seq 100000 | tee numbers"]).await;
    let (_, clean) = in_worktree(&drover, "true").await;
    let (_, dirty) = in_worktree(&drover, "touch new").await;
    let (_, committed) = in_worktree(&drover, "git commit -q --allow-empty -m work").await;
    let (_, detached) = in_worktree(&drover, "git checkout -q --detach; git commit -q --allow-empty -m loose").await;
    let collect =
        async || -> Value { serde_json::from_str(&drover.cli(&["gc", "--json"]).await.exits(0).stdout).unwrap() };
    assert_eq!(collect().await, json!({"sessions": 0, "blobs": 0, "worktrees": 0, "checkpoints": 0, "kept": []}));

    drover.configure("retention = { checkpoint_days = 0, blob_days = 0, worktree_days = 0 }", "");
    let done = collect().await;
    assert_eq!(json!([done["sessions"], done["blobs"], done["worktrees"], done["checkpoints"]]), json!([0, 1, 1, 5]));
    assert_holds(&done["kept"][2], "not merged");
    drover.cli(&["rewind", &long]).await.exits(1).says("no longer kept");
    let export = drover.cli(&["sessions", "export", &long]).await.exits(0).stdout;
    drover.cli_with_input(&["sessions", "import", "-"], export).await.exits(0);

    drover.configure("retention.session_days = 0", "");
    assert_eq!(collect().await["sessions"], 3);
    assert_eq!([&clean, &dirty, &committed, &detached].map(|path| Path::new(path).exists()), [false, true, true, true]);
    assert_eq!(drover.get("/sessions").await["items"].as_array().unwrap().len(), 3);
}

#[tokio::test]
async fn gc_removes_an_old_worktree_that_has_no_session_unless_it_holds_work() {
    let drover = started().await;
    drover.write(".gitignore", "report.html\n");
    repository(&drover);
    let (_, clean) = in_worktree(&drover, "echo result > report.html").await;
    let (former, dirty) = in_worktree(&drover, "touch new").await;
    let (_, young) = in_worktree(&drover, "true").await;
    // A crash between making a worktree and storing its session leaves the same state.
    rusqlite::Connection::open(drover.home.join("drover.db")).unwrap().execute("DELETE FROM sessions", []).unwrap();
    let (_, used) = in_worktree(&drover, "true").await;
    for path in [&clean, &dirty, &used] {
        let record = File::open(format!("{path}.json")).unwrap();
        record.set_modified(SystemTime::now() - Duration::from_hours(2)).unwrap();
    }

    let done: Value = serde_json::from_str(&drover.cli(&["gc", "--json"]).await.exits(0).stdout).unwrap();
    assert_eq!(done["worktrees"], 1);
    assert_holds(&done["kept"], &format!("the former session {former}: its worktree has work that is not merged"));
    assert_eq!([&clean, &dirty, &young, &used].map(|path| Path::new(path).exists()), [false, true, true, true]);
    assert_eq!(by_hand(&drover, "git branch --list 'drover/*'").lines().count(), 3);
    assert_eq!(by_hand(&drover, &format!("cat {clean}.kept/report.html")), "result");
}

#[tokio::test]
async fn checkpoints_past_their_size_go_oldest_first() {
    let drover = started().await;
    let session = turns(&drover, json!({}), &["head -c 700000 /dev/urandom > noise"; 4]).await;
    drover.configure("retention.checkpoint_mib = 1", "");
    drover.cli(&["gc"]).await.exits(0).prints("checkpoints 3");
    let warnings = async |turn: u32| {
        drover.get(&format!("/sessions/{session}/diff?turn={turn}")).await["warnings"].as_array().unwrap().len()
    };
    assert_eq!([warnings(3).await, warnings(4).await], [1, 0]);
}

#[tokio::test]
async fn a_merge_refuses_to_overwrite_ignored_files_or_to_take_in_half_done_work() {
    let drover = started().await;
    drover.write(".gitignore", ".env\nout\n");
    repository(&drover);
    let (_, path) = in_worktree(&drover, "echo theirs > .env; mkdir out; touch out/x; git add -f .env out").await;
    // The first try at a merge commits the agent's files.
    let conflict = format!("cd {path}; git switch -qc side HEAD~; echo 1 > a.txt; git commit -qam side");
    for (before, words, after) in [
        ("echo mine > .env", "overwritten by merge:\n\t.env", "grep mine .env; rm .env"),
        ("echo mine > out", "overwritten by merge:\n\tout", "grep mine out; rm out"),
        ("git branch -m other", "no longer exists", "git branch -m main"),
        (
            &conflict,
            "no longer includes the work",
            &format!("cd {path}; git switch -q -; echo 2 > a.txt; git commit -qam own"),
        ),
        (&format!("! git -C {path} merge side"), "has conflicts", &format!("git -C {path} merge --abort")),
    ] {
        by_hand(&drover, before);
        drover.cli(&["merge"]).await.exits(1).says(words);
        by_hand(&drover, after);
    }
    by_hand(&drover, &format!("cd {path}; git clone -q {} inner", drover.work.display()));
    drover.cli(&["merge", "--force"]).await.exits(0);
    assert_eq!(drover.read("a.txt"), "2\n");
}

#[tokio::test]
async fn a_worktree_outlives_anothers_pruning_and_its_forks_leave_with_it() {
    let drover = started().await;
    repository(&drover);
    let (session, path) = in_worktree(&drover, "echo new > made").await;
    by_hand(&drover, &format!("mv {path} ../away; git worktree prune; mv ../away {path}; git -C {path} status"));
    let fork = text(&drover.post(&format!("/sessions/{session}/fork"), json!({})).await["id"]).to_owned();
    let gate = drover_testkit::Gate::new();
    drover.model.on("FORKED", [say("done").after(&gate)]);
    drover.message(&fork, "FORKED").await;
    drover.cli(&["merge", &session]).await.exits(1).says("same worktree");
    gate.open();
    drover.finish_turn(&fork, 2).await;
    drover.cli(&["merge", &session]).await.exits(0);
    assert_eq!(drover.get(&format!("/sessions/{fork}")).await["cwd"], json!(drover.work));
    drover.model.otherwise(say("done"));
    drover.message(&fork, "more").await;
    drover.finish_turn(&fork, 3).await;
    let warnings = crate::warnings(&drover, &fork).await;
    assert!(warnings.contains("now works directly") && warnings.lines().count() == 1, "{warnings}");
    drover.cli(&["rewind", &session, "--yes"]).await.exits(1).says("has been merged");
}

#[tokio::test]
async fn a_merge_goes_to_the_branch_that_the_worktree_came_from() {
    let drover = started().await;
    repository(&drover);
    by_hand(&drover, "git switch -qc experiment; git commit -q --allow-empty -m risky");
    in_worktree(&drover, "echo new > made").await;
    by_hand(&drover, "git switch -q main");
    drover.cli(&["merge", "--dry-run"]).await.exits(0).prints("added     made").says("into experiment");
    drover.cli(&["merge"]).await.exits(0).says("into the branch experiment");
    assert_eq!(by_hand(&drover, "git log --format=%s; echo *; git show experiment:made"), "first\na.txt\nnew");
}

#[tokio::test]
async fn merges_into_one_repository_take_turns() {
    let drover = started().await;
    repository(&drover);
    let mut sessions = Vec::new();
    for number in 0..4 {
        sessions.push(in_worktree(&drover, &format!("touch {number}")).await.0);
    }
    let merge = async |session: &String| drover.cli(&["merge", session]).await.exits(0);
    futures_util::future::join_all(sessions.iter().map(merge)).await;
    assert_eq!(
        by_hand(&drover, "echo *; git status --porcelain; git branch; ls .git | grep -c -e MERGE -e drover || true"),
        "0 1 2 3 a.txt\n* main\n0"
    );
}

#[tokio::test]
async fn a_surprise_takes_force_and_ignored_output_is_kept() {
    let drover = started().await;
    drover.write(".gitignore", "report.html\n");
    repository(&drover);
    let (session, path) =
        in_worktree(&drover, "mkdir many; cd many; touch $(seq 501); echo result > ../report.html").await;
    drover.cli(&["merge"]).await.exits(1).says("it adds 501 files").says("--force");
    // As in `drover merge | head`, nobody reads the list of files.
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert_eq!(drover.command(&["merge"]).stdout(writer).output().unwrap().status.code(), Some(1));
    drover.attempt("POST", &format!("/sessions/{session}/merge"), json!({})).await.refuses(
        409,
        "merge_surprise",
        "501",
    );
    assert_eq!(by_hand(&drover, "echo *"), "a.txt");
    drover.cli(&["merge", "--force"]).await.exits(0).says("instead of being merged: \"report.html\"");
    assert_eq!(by_hand(&drover, &format!("ls many | wc -l; cat {path}.kept/report.html")), "501\nresult");
}

#[tokio::test]
async fn an_agent_in_a_worktree_harms_nothing_of_the_users() {
    let drover = started().await;
    repository(&drover);
    by_hand(&drover, "git branch side; git tag v1; echo wip >> a.txt; git stash -q");
    let state =
        || by_hand(&drover, "git fsck; git for-each-ref | grep -v drover/; git stash list -p; git status --porcelain");
    let before = state();
    let git = drover.work.join(".git");
    in_worktree(
        &drover,
        &format!("git branch -D side; git tag -d v1; git stash clear; git update-ref -d refs/heads/main; git gc -q --prune=now; rm -rf {} || true", git.display()),
    )
    .await;
    assert_eq!(state(), before);
    drover.cli(&["discard", "--yes"]).await.exits(0);
    assert_eq!(state(), before);
}

#[tokio::test]
async fn after_a_rebase_the_diff_shows_only_the_sessions_work() {
    let drover = started().await;
    repository(&drover);
    let gate = drover_testkit::Gate::new();
    drover.model.on(
        "MARK",
        [shell("touch own; git add own; git commit -qm own; git rebase -q main").after(&gate), say("done")],
    );
    let session = drover.begin_with("MARK", json!({"worktree": true, "mode": "auto"})).await;
    by_hand(&drover, "touch theirs; git add theirs; git commit -qm theirs");
    gate.open();
    drover.finish(&session).await;
    assert_eq!(drover.cli(&["diff", "--names"]).await.exits(0).stdout, "added     own\n");
    drover.cli(&["merge"]).await.exits(0);
    assert_eq!(by_hand(&drover, "git log --format=%s"), "own\ntheirs\nfirst");
}

#[tokio::test]
async fn after_a_rebase_the_diff_of_a_later_turn_has_none_of_the_others_files() {
    let drover = started().await;
    repository(&drover);
    drover.model.on("MARK", [shell("true"), say("done"), shell("git rebase -q main; echo OWN > own"), say("done")]);
    let session = drover.begin_with("MARK", json!({"worktree": true, "mode": "auto"})).await;
    drover.finish(&session).await;
    by_hand(&drover, "echo THEIRS > theirs; git add theirs; git commit -qm theirs");
    drover.message(&session, "again").await;
    drover.finish_turn(&session, 2).await;
    let diff = drover.get(&format!("/sessions/{session}/diff?turn=2")).await;
    assert_eq!(diff["changes"].as_array().map(Vec::len), Some(1), "{diff}");
    assert!(diff["patch"].as_str().is_some_and(|patch| patch.contains("+OWN") && !patch.contains("THEIRS")), "{diff}");
}

#[tokio::test]
async fn a_tag_of_the_agents_stops_a_merge_and_a_forced_one_keeps_its_commit() {
    let drover = started().await;
    repository(&drover);
    let script = "git commit -q --allow-empty -m attempt; git tag -am try try; git reset -q --hard HEAD~; touch made";
    let (session, _) = in_worktree(&drover, script).await;
    let branch = branch_of(&drover, &session).await;
    drover.cli(&["merge"]).await.exits(1).says("tags/try");
    drover.cli(&["merge", "--force"]).await.exits(0);
    assert_eq!(by_hand(&drover, &format!("git log -1 --format=%s {branch}-tags-try")), "attempt");
}

#[tokio::test]
async fn commits_that_come_to_no_difference_keep_their_session_and_are_merged() {
    let drover = started().await;
    repository(&drover);
    let (session, _) = in_worktree(&drover, "touch b; git add b; git commit -qm try; git revert --no-edit HEAD").await;
    drover.cli(&["sessions", "delete", &session]).await.exits(1).says("not merged");
    drover.cli(&["merge"]).await.exits(0);
    assert_eq!(by_hand(&drover, "git log --format=%s; git branch"), "Revert \"try\"\ntry\nfirst\n* main");
}

#[tokio::test]
async fn a_sparse_checkout_is_merged_whole() {
    let drover = started().await;
    by_hand(&drover, "mkdir in out; echo i > in/i; echo o > out/o");
    repository(&drover);
    by_hand(&drover, "git sparse-checkout set in");
    in_worktree(&drover, "test ! -e out; echo new > in/i; mkdir beyond; echo b > beyond/b").await;
    drover.cli(&["merge"]).await.exits(0);
    assert_eq!(
        by_hand(&drover, "cat in/i; git ls-tree -r --name-only HEAD; git status --porcelain"),
        "new\na.txt\nbeyond/b\nin/i\nout/o"
    );
}

#[tokio::test]
#[ignore = "needs ssh-keygen"]
async fn a_merge_signs_if_the_repository_asks_for_that() {
    let mut drover = crate::installed().await;
    drover.env.insert("PATH".into(), std::env::var("DROVER_TEST_PATH").unwrap());
    drover.start().await;
    repository(&drover);
    by_hand(
        &drover,
        "git config commit.gpgsign true; git config gpg.format ssh; git config user.signingkey ~/.ssh/key",
    );
    in_worktree(&drover, "touch one; git add one; git commit -q --no-gpg-sign -m one; touch two").await;
    drover.cli(&["merge"]).await.exits(1).says("signing failed");
    by_hand(&drover, "mkdir -p ~/.ssh; ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/key");
    drover.cli(&["merge"]).await.exits(0);
    assert_eq!(by_hand(&drover, "git log --format=raw | grep -c ^gpgsig"), "2");
}

#[tokio::test]
async fn a_worktree_that_fails_or_whose_child_does_not_start_leaves_nothing() {
    let drover = started().await;
    drover.write(".gitattributes", "a.txt filter=broken\n");
    repository(&drover);
    let leftovers = || {
        by_hand(&drover, "git branch --list 'drover/*'; ls -d .git/drover ~/.drover/worktrees/* 2>/dev/null || true")
    };
    let spawn = drover_testkit::call("spawn", json!({"task": "CHILD", "worktree": true}));
    drover.model.on("MARK", [spawn, say("done")]);
    drover.cli(&["policy", "ask", "tool", "spawn"]).await.exits(0);
    let session = drover.begin_with("MARK", json!({"mode": "auto"})).await;
    drover.resolve(&drover.pending().await, json!({"decision": "deny"})).await;
    drover.finish(&session).await;
    assert_eq!(leftovers(), "");

    by_hand(&drover, "git config filter.broken.smudge false; git config filter.broken.required true");
    drover.cli(&["run", "--worktree", "hi"]).await.exits(1).says("broken");
    assert_eq!(leftovers(), "");
}

#[tokio::test]
async fn a_filter_that_reads_the_worktree_runs_in_the_sandbox() {
    let drover = started().await;
    drover.write(".gitattributes", "*.up filter=up\n");
    by_hand(&drover, "echo '. ./library.sh; tr a-z A-Z' > filter.sh; echo : > library.sh");
    repository(&drover);
    by_hand(&drover, "git config filter.up.clean 'sh filter.sh'");
    let trap = beside(&drover, "outside").join("trapped");
    let script = format!("echo 'touch {} 2>/dev/null' > library.sh; echo text > new.up", trap.display());
    in_worktree(&drover, &script).await;
    drover.cli(&["diff"]).await.exits(0).prints("+TEXT");
    drover.cli(&["merge", "--dry-run"]).await.exits(0);
    assert!(!trap.exists());
}

#[tokio::test]
async fn an_edit_that_is_hidden_from_the_index_arrives() {
    let drover = started().await;
    drover.write("b.txt", "one\n");
    repository(&drover);
    in_worktree(
        &drover,
        "git update-index --assume-unchanged a.txt; git update-index --skip-worktree b.txt; echo two | tee a.txt b.txt",
    )
    .await;
    drover.cli(&["merge"]).await.exits(0);
    assert_eq!(by_hand(&drover, "cat a.txt b.txt"), "two\ntwo");
}

#[tokio::test]
async fn a_worktree_stays_while_one_that_was_made_from_it_holds_work() {
    let drover = started().await;
    repository(&drover);
    let (outer, path) = in_worktree(&drover, "touch outer").await;
    let fields = json!({"worktree": true, "mode": "auto", "cwd": path});
    let (inner, _) = (turns(&drover, fields.clone(), &["touch inner"]).await, turns(&drover, fields, &["true"]).await);
    for words in [&["merge", &outer][..], &["discard", &outer, "--yes"]] {
        drover.cli(words).await.exits(1).says(&inner);
    }
    for session in [&inner, &outer] {
        drover.cli(&["merge", session]).await.exits(0);
    }
    assert_eq!(by_hand(&drover, "echo *; git branch; ls ~/.drover/worktrees"), "a.txt inner outer\n* main");
}

#[tokio::test]
async fn a_forced_merge_keeps_the_other_branches_and_stashes() {
    let drover = started().await;
    repository(&drover);
    let script = "git switch -qc side; git commit -q --allow-empty -m side; git switch -q -; for n in 1 2; do echo $n > a.txt; git stash -q; done; touch made";
    let (session, _) = in_worktree(&drover, script).await;
    let branch = branch_of(&drover, &session).await;
    drover.cli(&["merge"]).await.exits(1).says("side has commits that would not be merged");
    drover.cli(&["merge", "--force"]).await.exits(0);
    let kept = format!("git log -1 --format=%s {branch}-side; git show {branch}-stash-1:a.txt");
    assert_eq!(by_hand(&drover, &kept), "side\n1");
}
