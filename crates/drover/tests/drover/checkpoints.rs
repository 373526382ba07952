//! What checkpoints cover, and what is said of the rest.

use drover_testkit::{Drover, assert_holds, call, say};
use serde_json::json;

use crate::{
    machines::{by_hand, repository},
    shell, started, text,
    undo::{picture, turns},
    warnings,
};

/// A repository with history, a branch, a tag, a stash, and staged, unstaged, untracked and ignored files.
async fn used_repository() -> Drover {
    let drover = started().await;
    drover.write(".gitignore", ".env\n*.db\nnode_modules\n");
    repository(&drover);
    by_hand(
        &drover,
        "git tag v1; git switch -qc side; echo s > side; git add side; git commit -qm side; git switch -q main
        echo 2 > two; git add two; git commit -qm second; git gc -q
        echo stashed >> a.txt; git stash -q; echo staged > staged; git add staged; echo unstaged >> two
        echo untracked > notes; echo KEY=1 > .env; chmod 640 .env; head -c 11000000 /dev/urandom > local.db",
    );
    drover
}

/// All that git says of the repository, and every file outside its folder.
fn state(drover: &Drover) -> String {
    by_hand(
        drover,
        "git fsck --no-dangling --no-reflogs; git symbolic-ref HEAD; git for-each-ref; git stash list -p; git ls-files -s
        git status --porcelain --ignored; find . -name .git -prune -o -type f -printf '%m %p\\n' -exec cksum {} + | sort",
    )
}

#[tokio::test]
async fn whatever_a_command_does_to_a_repository_is_taken_back() {
    let drover = used_repository().await;
    let before = state(&drover);
    for script in [
        "rm -rf .git || true",
        "git clean -fdxq",
        "echo tiny > local.db; chmod 666 .env",
        "git add -A; git commit -qm all; git commit -q --amend -m other",
        "git reset -q --hard v1; git branch -qD side; git tag -d v1; git stash clear; git reflog expire --expire=now --all; git gc -q --prune=now",
        "git stash -qu; git switch -q side; git rebase -q main; git switch -qc new",
    ] {
        let session = turns(&drover, json!({"mode": "auto"}), &[script]).await;
        drover.cli(&["rewind", &session, "--yes"]).await.exits(0);
        assert_eq!(state(&drover), before, "{script}");
    }
}

#[tokio::test]
async fn a_diff_names_the_refs_and_ignored_files_and_shows_no_ignored_content() {
    let drover = used_repository().await;
    turns(&drover, json!({"mode": "auto"}), &["echo KEY=hidden > .env; echo tiny > local.db; git commit -qm staged"])
        .await;
    let shown = drover.cli(&["diff"]).await.exits(0).says("modified .env, which git ignores").says("local.db");
    assert_eq!(shown.says("refs/heads/main has moved").stdout.trim(), "");
}

#[tokio::test]
async fn a_diff_names_changes_to_gits_index_settings_and_excludes_but_no_refresh() {
    let drover = started().await;
    repository(&drover);
    let warnings_after = async |script: &str| {
        let session = turns(&drover, json!({"mode": "full"}), &[script]).await;
        drover.get(&format!("/sessions/{session}/diff")).await["warnings"].take()
    };
    let index = || by_hand(&drover, "cksum .git/index");

    by_hand(&drover, "touch -t 200101010000 a.txt");
    let stale = index();
    assert_eq!(warnings_after("git status").await, json!([]));
    assert_ne!(index(), stale);

    by_hand(&drover, "echo two > a.txt");
    for (script, file) in [
        ("git add a.txt", ".git/index"),
        ("git config user.name Other", ".git/config"),
        ("echo '*.log' >> .git/info/exclude", ".git/info/exclude"),
    ] {
        let warnings = warnings_after(script).await;
        assert!(text(&warnings[0]).ends_with(file) && warnings[1].is_null(), "{script}: {warnings}");
        drover.cli(&["diff"]).await.exits(0).says("in git's internal files, the session changed").says(file);
    }
    assert_eq!(warnings_after("echo three > a.txt; git commit -qam three").await, json!([]));
}

#[tokio::test]
async fn a_commit_that_the_user_has_built_on_stays() {
    let drover = started().await;
    repository(&drover);
    turns(&drover, json!({"mode": "auto"}), &["echo agent > made; git add made; git commit -qm agent"]).await;
    by_hand(&drover, "echo user > mine; git add mine; git commit -qm user");
    drover.cli(&["rewind", "--yes", "--partial"]).await.exits(0).says("main");
    assert_eq!(by_hand(&drover, "git log --format=%s; echo *"), "user\nagent\nfirst\na.txt mine");
}

#[tokio::test]
async fn a_session_in_a_subfolder_has_its_commits_taken_back() {
    let drover = started().await;
    drover.write("sub/s", "s\n");
    repository(&drover);
    let before = state(&drover);
    let fields = json!({"mode": "auto", "cwd": drover.work.join("sub")});
    let session = turns(&drover, fields, &["echo new > s; git commit -qam agent"]).await;
    drover.cli(&["rewind", &session, "--yes"]).await.exits(0);
    assert_eq!(state(&drover), before);
}

#[tokio::test]
async fn tracked_files_are_shown_and_restored_wherever_a_rule_ignores_them() {
    let drover = started().await;
    drover.write(".gitignore", "nested\nnode_modules\n");
    repository(&drover);
    by_hand(
        &drover,
        "echo a.txt >> .git/info/exclude; mkdir node_modules; echo old > node_modules/patched; git add -f node_modules
        add() { git init -q $2 $1; echo '*.lock' > $1/.gitignore; echo old > $1/x.lock; git -C $1 add -f .; git -C $1 commit -qm x; }
        add nested; add sha --object-format=sha256; add ../module; git -c protocol.file.allow=always submodule add -q ../module module",
    );
    let before = picture(&drover);
    let files = ["a.txt", "module/x.lock", "nested/x.lock", "node_modules/patched", "sha/x.lock"];
    turns(&drover, json!({}), &[&format!("echo new | tee {}", files.join(" "))]).await;
    assert_eq!(drover.cli(&["diff"]).await.exits(0).stdout.matches("+new").count(), files.len());
    drover.cli(&["rewind", "--yes"]).await.exits(0);
    assert_eq!(picture(&drover), before);
}

#[tokio::test]
async fn a_change_of_mode_shows_and_a_rewind_names_what_it_does_in_the_git_folder() {
    let drover = started().await;
    repository(&drover);
    by_hand(&drover, "chmod 600 a.txt");
    turns(&drover, json!({}), &["chmod 644 a.txt; rm .git/info/exclude"]).await;
    assert_holds(&drover.cli(&["diff"]).await.exits(0).stdout, "old mode 100600\nnew mode 100644");
    drover.cli(&["rewind", "--yes"]).await.exits(0).says(".git/info/exclude");

    by_hand(&drover, "echo staged > a.txt; git add a.txt");
    turns(&drover, json!({}), &["git reset -q"]).await;
    drover.cli(&["rewind", "--yes"]).await.exits(0).says(".git/index");

    turns(&drover, json!({}), &["git commit -qm agent"]).await;
    by_hand(&drover, "git commit -q --allow-empty -m mine");
    drover.cli(&["rewind", "--dry-run", "--partial"]).await.exits(0).says("its commits stay");
    drover.cli(&["rewind", "--dry-run", "--force"]).await.exits(0).says("also removes its later commits");
}

#[tokio::test]
async fn what_is_not_covered_is_named_in_the_turn_and_in_the_diff_and_stops_a_rewind() {
    let drover = started().await;
    by_hand(&drover, "truncate -s 101M huge; mkdir node_modules; touch node_modules/x");
    let session = turns(&drover, json!({}), &["echo small > huge; rm -r node_modules; touch made"]).await;
    assert_holds(&warnings(&drover, &session).await, "huge cannot be undone");
    assert_holds(&warnings(&drover, &session).await, "node_modules cannot be undone");
    drover
        .cli(&["diff"])
        .await
        .exits(0)
        .says("huge cannot be undone")
        .says("node_modules has changed, but checkpoints exclude it");
    drover.cli(&["rewind", "--yes"]).await.exits(1).says("huge cannot be restored");
    assert!(drover.work.join("made").exists());
    drover.cli(&["rewind", "--yes", "--partial"]).await.exits(0);
    assert_eq!(by_hand(&drover, "echo *"), "huge");
}

#[tokio::test]
async fn a_large_file_that_is_deleted_comes_back_without_a_copy() {
    let drover = started().await;
    by_hand(&drover, "truncate -s 101M huge; echo end >> huge");
    turns(&drover, json!({}), &["rm huge"]).await;
    drover.cli(&["rewind", "--yes"]).await.exits(0);
    assert_eq!(by_hand(&drover, "tail -c 4 huge; du -sm ~/.drover/checkpoints | cut -f1"), "end\n1");
}

#[tokio::test]
async fn with_no_checkpoint_auto_asks_before_the_first_change() {
    let drover = started().await;
    std::fs::write(drover.home.join("checkpoints"), "in the way").unwrap();
    let write = call("write", json!({"path": "second", "content": ""}));
    drover.model.on("MARK", [shell("ls"), shell("touch first"), write, say("done")]);
    let session = drover.begin_with("MARK", json!({"mode": "auto"})).await;
    let asked = drover.pending().await;
    assert_holds(&asked, "touch first");
    assert_holds(&asked, "there is no checkpoint");
    drover.allow(&asked).await;
    drover.finish(&session).await;
    assert_eq!(by_hand(&drover, "echo *"), "first second");
}

#[tokio::test]
async fn a_turn_that_changes_nothing_copies_nothing_and_a_deletion_frees_the_rest() {
    let drover = started().await;
    by_hand(&drover, "head -c 3000000 /dev/urandom > photo");
    let copies = || by_hand(&drover, "find ~/.drover/checkpoints -size +1M | wc -l");
    let reader = turns(&drover, json!({"mode": "auto"}), &["ls; wc -c photo"]).await;
    assert_eq!(copies(), "0");
    let writer = turns(&drover, json!({"mode": "auto"}), &["rm photo"]).await;
    assert_eq!(copies(), "1");
    drover.cli(&["sessions", "delete", &writer]).await.exits(0);
    drover_testkit::until("the copy to go", || copies() == "0").await;
    assert_eq!(text(&drover.get(&format!("/sessions/{reader}")).await["status"]), "idle");
}

#[tokio::test]
async fn what_only_changes_how_git_stores_things_is_seen_for_what_it_is() {
    let drover = used_repository().await;
    by_hand(&drover, "git branch loose");
    let before = state(&drover);
    for script in ["git pack-refs --all --no-prune", "LC_ALL=C sed -i s/PACK/KCAP/ .git/objects/pack/*.pack"] {
        let session = turns(&drover, json!({"mode": "auto"}), &[script]).await;
        drover.cli(&["rewind", &session, "--yes"]).await.exits(0);
        assert_eq!(state(&drover), before, "{script}");
    }
}

#[tokio::test]
async fn a_pack_that_is_overwritten_in_place_is_named_and_one_with_a_new_time_is_not() {
    let drover = used_repository().await;
    let touch = "touch -d 2001-01-01 .git/objects/pack/*.pack; echo 1 > made";
    let session = turns(&drover, json!({"mode": "auto"}), &[touch]).await;
    assert_eq!(drover.events(&session, "warning").await, Vec::<serde_json::Value>::new());
    drover.cli(&["rewind", &session, "--yes"]).await.exits(0);

    let damage =
        "cd .git/objects/pack; chmod u+w *.pack; printf KCAP | dd of=$(ls *.pack) conv=notrunc; chmod u-w *.pack";
    let session = turns(&drover, json!({"mode": "auto"}), &[damage]).await;
    let rewound = drover.cli(&["rewind", &session, "--yes"]).await;
    // With a reflink in place of a hard link, the pack comes back.
    if by_hand(&drover, "head -c 4 .git/objects/pack/*.pack") == "PACK" {
        rewound.exits(0);
    } else {
        rewound.exits(1).says("overwritten in place");
    }
}

#[tokio::test]
async fn a_deleted_repository_comes_back_though_another_session_was_at_work() {
    let drover = used_repository().await;
    let before = state(&drover);
    let service = call("shell", json!({"command": "sh -c 'sleep 600'", "service": true}));
    drover.model.on("SERVE", [service, say("done")]);
    drover.finish(&drover.begin("SERVE").await).await;
    let session = turns(&drover, json!({}), &["rm -rf .git"]).await;
    drover.cli(&["rewind", &session, "--yes"]).await.exits(0);
    assert_eq!(state(&drover), before);
}

#[tokio::test]
async fn a_branch_or_a_stash_that_holds_the_users_work_stays() {
    let drover = started().await;
    repository(&drover);
    drover.write("mine", "untracked\n");
    turns(&drover, json!({}), &["git switch -qc feature; git add -A; git commit -qm all"]).await;
    by_hand(&drover, "git switch -q main");
    drover.cli(&["rewind", "--yes", "--partial"]).await.exits(0).says("feature");
    assert_eq!(by_hand(&drover, "git show feature:mine"), "untracked");

    drover.write("a.txt", "first edit\n");
    turns(&drover, json!({}), &["git stash -q; touch made"]).await;
    drover.write("a.txt", "second edit\n");
    drover.cli(&["rewind", "--yes", "--partial"]).await.exits(0).says("stash");
    assert_eq!(by_hand(&drover, "git show stash:a.txt; cat a.txt"), "first edit\nsecond edit");
}

#[tokio::test]
async fn a_tools_write_in_a_folder_that_is_left_out_keeps_a_copy_and_sources_beside_a_venv_are_covered() {
    let drover = started().await;
    by_hand(&drover, "mkdir node_modules service; echo old > node_modules/x; touch service/pyvenv.cfg service/app.py");
    let calls = [
        ("write", json!({"path": "node_modules/x", "content": "new"})),
        ("shell", json!({"command": "rm service/app.py"})),
    ];
    drover.calls(json!({}), &calls).await;
    drover.cli(&["rewind", "--yes"]).await.exits(1).says("its earlier content is in");
    drover.cli(&["rewind", "--yes", "--partial"]).await.exits(0);
    assert_eq!(by_hand(&drover, "cat service/app.py $(find ~/.drover/checkpoints -name x)"), "old");
}

#[tokio::test]
async fn a_rewind_does_not_get_in_the_way_of_the_users_git() {
    let drover = started().await;
    repository(&drover);
    turns(&drover, json!({}), &["git branch feature; git commit -q --allow-empty -m agent"]).await;
    for (begin, words, end) in [
        ("touch .git/refs/heads/main.lock", "another git command is running", "rm .git/refs/heads/main.lock"),
        ("git worktree add -q ../other feature", "refs/heads/feature", "git worktree remove ../other"),
        ("git rebase -q --exec false HEAD~ || true", "refs/heads/", "git rebase --abort"),
    ] {
        by_hand(&drover, begin);
        drover.cli(&["rewind", "--yes"]).await.exits(1).says(words);
        by_hand(&drover, end);
    }
    drover.cli(&["rewind", "--yes"]).await.exits(0);
    assert_eq!(by_hand(&drover, "git branch; git log --format=%s"), "* main\nfirst");
}

#[tokio::test]
async fn in_a_linked_worktree_commits_go_back_whatever_the_user_does_in_the_main_checkout() {
    let drover = started().await;
    repository(&drover);
    by_hand(&drover, "git worktree add -q -b topic ../linked");
    let fields = json!({"cwd": drover.work.with_file_name("linked"), "mode": "auto"});
    let linked = || by_hand(&drover, "cd ../linked; git log --format=%s; git status --porcelain; git tag; cat a.txt");
    let before = linked();
    let scripts = ["echo more >> a.txt; git commit -qam agent; git tag v2", "git commit -q --allow-empty -m empty"];
    let session = turns(&drover, fields, &scripts).await;
    by_hand(&drover, "git commit -q --allow-empty -m mine");
    let diff = drover.get(&format!("/sessions/{session}/diff")).await;
    assert_eq!(diff["warnings"].as_array().map_or(0, Vec::len), 0, "{diff}");

    drover.cli(&["rewind", &session, "--yes"]).await.exits(0);
    assert_eq!(by_hand(&drover, "git log -1 --format=%s topic"), "agent");
    by_hand(&drover, "git -C ../linked commit -q --allow-empty -m 'on top'");
    drover.cli(&["rewind", &session, "--turn", "1", "--yes"]).await.exits(1).says("refs/heads/topic");
    by_hand(&drover, "git -C ../linked reset -q HEAD~");
    drover.cli(&["rewind", &session, "--turn", "1", "--yes"]).await.exits(0);
    assert_eq!(linked(), before);
    assert_eq!(by_hand(&drover, "git log --format=%s"), "mine\nfirst");
}

#[tokio::test]
async fn a_file_that_another_program_keeps_rewriting_costs_no_other_its_checkpoint() {
    let drover = used_repository().await;
    let (stop, stopped) = std::sync::mpsc::channel::<()>();
    let busy = drover.work.join("busy");
    let writer = std::thread::spawn(move || {
        let pause = std::time::Duration::from_millis(1);
        while stopped.recv_timeout(pause) == Err(std::sync::mpsc::RecvTimeoutError::Timeout) {
            let _ = std::fs::remove_file(&busy);
            std::fs::write(&busy, vec![b'x'; 50_000]).unwrap();
        }
    });
    let session = turns(&drover, json!({"mode": "auto"}), &["echo more >> own"; 6]).await;
    drop(stop);
    writer.join().unwrap();
    for turn in (2..=6).rev() {
        drover.cli(&["rewind", &session, "--turn", &turn.to_string(), "--partial", "--yes"]).await;
        assert_eq!(drover.read("own").lines().count(), turn - 1);
    }
}
