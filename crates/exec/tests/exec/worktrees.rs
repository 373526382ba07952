//! What stops the merge of a worktree.

use std::{collections::BTreeMap, path::Path, process};

use drover_exec::{Merge, Worktree};

use crate::Bench;

/// Runs a script, and gives its output.
pub fn by_hand(folder: &Path, script: &str) -> String {
    let mut shell = process::Command::new("/bin/sh");
    shell.args(["-ec", script]).env_clear().env("PATH", "/usr/bin:/bin").current_dir(folder);
    let done = shell.output().unwrap();
    assert!(done.status.success(), "{script}: {}", String::from_utf8_lossy(&done.stderr));
    String::from_utf8_lossy(&done.stdout).trim_end().to_owned()
}

#[tokio::test]
async fn a_package_store_a_huge_file_and_another_branchs_commit_are_each_a_surprise() {
    let bench = Bench::new();
    by_hand(
        &bench.work,
        "git init -q -b main; git config user.name Tester; git config user.email tester@example.com
        git commit -q --allow-empty -m first
        git switch -qc side; git commit -q --allow-empty -m side; git switch -q main",
    );
    let worktree = Worktree {
        session: "s".into(),
        origin: bench.work.clone(),
        env: BTreeMap::new(),
        inherits_env: false,
        confinement: None,
    };
    let created = bench.executor.create_worktree(&worktree, Default::default()).await.unwrap();
    by_hand(&created.path, "git merge -q side; mkdir .pnpm-store; touch .pnpm-store/x; truncate -s 101M huge");

    let merge = Merge { title: "Work".into(), ..Merge::default() };
    let plan = bench.executor.merge_worktree(&worktree, merge).await.unwrap();
    assert_eq!(
        plan.surprises,
        [
            "it adds files in .pnpm-store, a folder of generated files",
            "it adds huge, which is over 100 MiB",
            "it includes commits from other branches that are not in main: 1",
        ]
    );
    assert!(!plan.is_merged);
    assert!(!bench.work.join(".pnpm-store").exists());
}
