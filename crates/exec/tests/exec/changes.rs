//! The work in a worktree on its way to the base: commits, updates, reverts, merges and packs.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Read},
    path::PathBuf,
};

use drover_exec::{
    Confinement, Merge, NewWorktree, OutgoingCommits, Removal, SandboxChoice, SetupStage, UpdateFrom, Worktree,
    WorktreeInspection, WorktreeOutcome,
};

use crate::{Bench, worktrees::by_hand};

const REPOSITORY: &str = "git init -q -b main; git config user.name Tester; git config user.email tester@example.com
    seq 30 > a; echo 'exit 1' > check.sh; git add .; git commit -qm first";

/// One session's worktree, in which git runs in the sandbox.
struct Tree<'a> {
    bench: &'a Bench,
    request: Worktree,
    path: PathBuf,
    notes: Vec<String>,
}

impl<'a> Tree<'a> {
    async fn new(bench: &'a Bench, session: &str, base: Option<&str>) -> Self {
        let choice = SandboxChoice { namespaces: true, bubblewrap: true, landlock: true, program: None };
        let confinement = Confinement { choice, hidden: vec![bench.local.home.clone()], withheld: Vec::new() };
        let request = Worktree {
            session: session.into(),
            origin: bench.work.clone(),
            env: BTreeMap::new(),
            inherits_env: false,
            confinement: Some(confinement),
        };
        let new = NewWorktree { base: base.map(str::to_owned), ..NewWorktree::default() };
        let created = bench.executor.create_worktree(&request, new).await.unwrap();
        Self { bench, request, path: created.path, notes: created.notes }
    }

    fn run(&self, script: &str) -> String {
        by_hand(&self.path, script)
    }

    async fn inspect(&self) -> WorktreeInspection {
        self.bench.executor.inspect_worktree(&self.request, Some("sh check.sh")).await.unwrap()
    }

    async fn commit(&self, is_forced: bool) -> WorktreeOutcome {
        self.bench.executor.commit_worktree(&self.request, "Work", is_forced, None).await.unwrap()
    }

    async fn update(&self, source: UpdateFrom) -> WorktreeOutcome {
        self.bench.executor.update_worktree(&self.request, source, false, None).await.unwrap()
    }

    async fn land(&self, tree: Option<&str>) -> bool {
        let merge = Merge { title: "Title".into(), tree: tree.map(str::to_owned), ..Merge::default() };
        self.bench.executor.merge_worktree(&self.request, merge).await.unwrap().is_merged
    }
}

#[track_caller]
fn done(outcome: WorktreeOutcome) -> WorktreeInspection {
    match outcome {
        WorktreeOutcome::Done(inspection) => inspection,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn a_change_is_committed_brought_up_to_date_and_landed_once_with_no_foxtrot() {
    let bench = Bench::new();
    by_hand(
        &bench.work,
        &format!(
            "{REPOSITORY}; git remote add origin none; git config branch.main.remote origin; git config branch.main.merge refs/heads/main"
        ),
    );
    let tree = Tree::new(&bench, "s", None).await;
    // The agent's refs hide nothing.
    tree.run(
        "echo 'exit 0' > check.sh; git commit -qam own; git update-ref refs/remotes/origin/main HEAD; echo new > b",
    );
    let seen = tree.inspect().await;
    assert_eq!((seen.files, seen.insertions, seen.deletions, seen.is_committed), (2, 2, 1, false));
    assert_eq!(seen.warnings[0].text, "check.sh has changed, and the check runs it.");
    assert_eq!(tree.run("git update-ref -d refs/remotes/origin/main; git status --porcelain"), "?? b");

    let committed = done(tree.commit(false).await);
    assert_eq!(committed.tree, seen.tree);
    assert_eq!(done(tree.commit(false).await).head, committed.head);
    assert_eq!(
        tree.run("git status --porcelain; git log -1 --format='%H %an %s'"),
        format!("{} Tester Work", committed.head)
    );

    by_hand(&bench.work, "touch theirs; git add .; git commit -qm theirs");
    assert!(!tree.land(Some(&committed.tree)).await);
    let updated = done(tree.update(UpdateFrom::LocalBase).await);
    assert_eq!((updated.files, updated.is_committed), (2, true));
    assert_eq!(done(tree.update(UpdateFrom::LocalBase).await).head, updated.head);
    assert_eq!(tree.run("git status --porcelain; ls theirs"), "theirs");
    for _ in 0..2 {
        assert!(tree.land(Some(&updated.tree)).await);
        let history = by_hand(&bench.work, "git log --first-parent --format=%s; git log -1 --format=%s HEAD^2; cat b");
        assert_eq!(history, "Merge drover/s: Title\ntheirs\nfirst\nWork\nnew");
    }
    assert!(!bench.executor.worktree_has_work(&tree.request).await.unwrap());
}

#[tokio::test]
async fn commits_that_come_to_no_difference_arrive_and_only_once() {
    let bench = Bench::new();
    by_hand(&bench.work, REPOSITORY);
    let tree = Tree::new(&bench, "s", None).await;
    tree.run("touch b; git add b; git commit -qm try; git revert --no-edit HEAD");
    let other = Tree::new(&bench, "other", None).await;
    other.run("touch uncommitted");
    for _ in 0..2 {
        assert!(other.land(None).await && tree.land(None).await);
        assert_eq!(by_hand(&bench.work, "git rev-list --count HEAD; git log -1 --format=%s HEAD^2^"), "5\ntry");
    }
}

#[tokio::test]
async fn a_conflict_leaves_the_worktree_alone_and_its_markers_stop_a_commit() {
    let bench = Bench::new();
    by_hand(&bench.work, REPOSITORY);
    let tree = Tree::new(&bench, "s", None).await;
    let other = Tree::new(&bench, "other", None).await;
    tree.run("sed -i 1s/.*/ours/ a");
    other.run("sed -i 20s/.*/theirs/ a; touch theirs");
    let conflicts = async || bench.executor.worktree_conflicts(&tree.request, "other").await.unwrap();
    assert!(conflicts().await.is_empty());
    other.run("sed -i 1s/.*/theirs/ a");
    assert_eq!(conflicts().await, ["a"]);

    assert!(other.land(None).await);
    let before = done(tree.commit(false).await);
    let WorktreeOutcome::Conflicted { paths, commit: Some(commit) } = tree.update(UpdateFrom::LocalBase).await else {
        panic!("there is no conflict");
    };
    assert_eq!(paths, ["a"]);
    assert_eq!(tree.inspect().await.tree, before.tree);
    for script in [&format!("! git merge {commit}"), "git add a"] {
        tree.run(script);
        assert!(
            matches!(tree.commit(true).await, WorktreeOutcome::Conflicted { paths, commit: None } if paths == ["a"])
        );
    }
    tree.run("git checkout -m a; sed -i '/^[<=>]/d' a");
    assert_eq!(tree.inspect().await.files, 1);
    assert!(done(tree.commit(false).await).is_committed);
    assert_eq!(
        tree.run("git status --porcelain; ! git rev-parse -q --verify MERGE_HEAD; git rev-parse HEAD^2"),
        commit
    );
}

#[tokio::test]
async fn a_surprise_stops_a_commit_until_it_has_been_forced_once() {
    let bench = Bench::new();
    by_hand(&bench.work, REPOSITORY);
    let tree = Tree::new(&bench, "s", None).await;
    tree.run("mkdir node_modules; touch node_modules/x; git add .; git commit -qm own");
    assert!(!tree.inspect().await.is_committed);
    assert!(matches!(tree.commit(false).await, WorktreeOutcome::Surprises(found) if found[0].contains("node_modules")));
    done(tree.commit(true).await);
    tree.run("touch more");
    assert_eq!(done(tree.commit(false).await).files, 2);
}

#[tokio::test]
async fn a_file_or_one_hunk_is_reverted_in_the_tree_that_was_shown() {
    let bench = Bench::new();
    by_hand(&bench.work, REPOSITORY);
    let tree = Tree::new(&bench, "s", None).await;
    tree.run("sed -i '2s/.*/one/; 25s/.*/two/' a; git rm -q check.sh; git commit -qam own; echo x > '*'");
    let revert =
        async |path, hunk, shown: &str| bench.executor.revert_in_worktree(&tree.request, path, hunk, shown).await;
    let first = tree.inspect().await.tree;
    for (path, hunk, words) in [("../a", None, "not among"), ("a", Some("@@ -9,2 +9,2 @@"), "no hunk")] {
        assert!(revert(path, hunk, &first).await.unwrap_err().to_string().contains(words));
    }
    for (path, hunk) in [("a", Some("@@ -22,7 +22,7 @@")), ("*", None), ("check.sh", None)] {
        assert!(revert(path, hunk, &tree.inspect().await.tree).await.unwrap());
    }
    assert!(!revert("a", None, &first).await.unwrap());
    by_hand(&bench.work, "git prune");
    assert_eq!(
        tree.run("git fsck --no-dangling; echo *; git diff -U0 main | tail -n 2; git diff --name-only main"),
        "a check.sh\n-2\n+one\na"
    );
}

#[tokio::test]
async fn submodules_are_filled_from_the_users_and_follow_an_update() {
    let bench = Bench::new();
    by_hand(
        &bench.work,
        &format!(
            "{REPOSITORY}
            add() {{ git -c protocol.file.allow=always submodule -q add \"$@\"; }}
            for name in inner lib; do (mkdir ../$name; cd ../$name; {REPOSITORY}); done
            (cd ../lib; add ../inner; git commit -qm inner)
            add ../lib; add ../inner absent; git commit -qm submodules
            git -c protocol.file.allow=always submodule -q update --init --recursive
            git submodule -q deinit absent; rm -rf .git/modules/absent"
        ),
    );
    let tree = Tree::new(&bench, "s", None).await;
    assert!(
        matches!(&tree.notes[..], [note] if note.contains("submodule absent is not checked out")),
        "{:?}",
        tree.notes
    );
    assert_eq!(
        tree.run("git status --porcelain; git -C lib/inner log --format=%s; ls lib/inner/a"),
        "first\nlib/inner/a"
    );

    by_hand(
        &bench.work,
        "cd lib; echo later > a; git -c user.name=T -c user.email=t@example.com commit -qam later; cd ..; git commit -qam bump",
    );
    tree.run("touch own");
    let updated = done(tree.update(UpdateFrom::LocalBase).await);
    assert_eq!(tree.run("git status --porcelain; cat lib/a"), "A  own\nlater");
    assert_eq!(tree.inspect().await.tree, updated.tree);
    assert!(tree.land(Some(&updated.tree)).await);

    // No tree holds this work, so a check that passes with it says less.
    assert_eq!(tree.inspect().await.warnings, []);
    for (script, paths) in [
        ("echo edit > lib/inner/a", &["lib/inner"][..]),
        ("echo edit > lib/a", &["lib", "lib/inner"]),
        ("git init -q nested; truncate -s 101M huge", &["nested", "lib", "lib/inner", "huge"]),
    ] {
        tree.run(script);
        let seen = tree.inspect().await;
        assert_eq!(seen.tree, updated.tree);
        assert_eq!(seen.warnings.iter().map(|warning| &warning.path).collect::<Vec<_>>(), paths);
    }
}

#[tokio::test]
async fn what_setup_has_left_is_not_kept_unless_it_has_changed() {
    let bench = Bench::new();
    by_hand(&bench.work, &format!("printf 'deps\\ncache\\nout\\n' > .gitignore; {REPOSITORY}"));
    let tree = Tree::new(&bench, "s", None).await;
    tree.run("mkdir deps; touch deps/earlier");
    bench.executor.note_worktree_setup(&tree.request, SetupStage::Beginning).await.unwrap();
    tree.run("mkdir -p deps/a/node_modules cache; touch deps/a/node_modules/x deps/a/same deps/a/edited cache/x");
    bench.executor.note_worktree_setup(&tree.request, SetupStage::Passed).await.unwrap();
    tree.run("echo edit > deps/a/edited; touch -r deps/a/same deps/a/edited; mkdir out; touch out/report");

    let removal = Removal { keeps_ignored_files: true, ..Removal::default() };
    bench.executor.remove_worktree(&tree.request, removal).await.unwrap();
    let kept = by_hand(&tree.path.with_added_extension("kept"), "find . -type f | sort");
    assert_eq!(kept, "./deps/a/edited\n./deps/earlier\n./out/report");
}

#[tokio::test]
async fn the_forges_newer_commits_are_a_surprise_until_they_have_been_pulled() {
    let bench = Bench::new();
    let script = "git switch -q --detach; touch theirs; git add .; git commit -qm theirs; git rev-parse HEAD";
    let newer = by_hand(&bench.work, &format!("{REPOSITORY}; {script}; git switch -q main"));
    let tree = Tree::new(&bench, "s", None).await;
    bench.executor.start_worktree_from(&tree.request, &newer).await.unwrap();
    tree.run("touch own");
    let preview = async || {
        let merge = Merge { title: "Title".into(), is_dry_run: true, ..Merge::default() };
        bench.executor.merge_worktree(&tree.request, merge).await.unwrap()
    };
    let surprises = preview().await.surprises;
    assert!(matches!(&surprises[..], [only] if only.contains("main is behind the forge's")), "{surprises:?}");

    by_hand(&bench.work, &format!("git merge -q {newer}"));
    let plan = preview().await;
    assert_eq!((plan.surprises.len(), plan.changes.len()), (0, 1));
}

#[tokio::test]
async fn commits_travel_to_and_from_a_forge_in_packs() {
    let bench = Bench::new();
    let executor = &bench.executor;
    by_hand(&bench.work, &format!("{REPOSITORY}; git clone -q . ../forge; git commit -q --allow-empty -m unpushed"));
    let forge = bench.work.with_file_name("forge");
    let first = by_hand(&forge, "git rev-parse HEAD");
    let tree = Tree::new(&bench, "s", None).await;
    let oid = "ab".repeat(32);
    tree.run(&format!("printf 'version https://git-lfs.github.com/spec/v1\\noid sha256:{oid}\\nsize 7\\n' > big"));
    let outgoing = |tip: &str, has: &str| OutgoingCommits {
        tip: tip.to_owned(),
        remote_has: vec![has.to_owned(), "1".repeat(40)],
    };
    let (summary, _) =
        executor.pack(&tree.request, outgoing(&done(tree.commit(false).await).head, &first)).await.unwrap();
    assert_eq!(summary.foreign_commits, ["unpushed"]);
    assert_eq!(summary.foreign_tips, [by_hand(&bench.work, "git rev-parse main")]);
    assert_eq!(summary.lfs_objects, [(oid.clone(), 7)]);
    assert!(executor.lfs_object(&tree.request, &oid).await.unwrap_err().to_string().contains("git lfs fetch"));

    // More than one chunk, each way.
    let noise = "git config core.compression 0; head -c 4500000 /dev/urandom >";
    let moved = by_hand(
        &forge,
        &format!(
            "{noise} theirs; git add .; git -c user.name=T -c user.email=t@example.com commit -qm moved
        echo HEAD | git pack-objects -q --revs --stdout > ../pack; git rev-parse HEAD"
        ),
    );
    let fresh = Tree::new(&bench, "fresh", None).await;
    assert!(executor.known_commits(&fresh.request).await.unwrap().contains(&first));
    assert!(!executor.has_commit(&fresh.request, &moved).await.unwrap());
    let pack = File::open(bench.work.with_file_name("pack")).unwrap();
    executor.receive_pack(&fresh.request, pack, &moved).await.unwrap();
    executor.start_worktree_from(&fresh.request, &moved).await.unwrap();
    assert_eq!((fresh.inspect().await.files, fresh.run("git status --porcelain; ls theirs").as_str()), (0, "theirs"));
    assert_eq!(done(tree.update(UpdateFrom::Commit { id: moved.clone(), is_base: true }).await).files, 1);

    fresh.run(&format!("{noise} ours; echo MARKED >> a"));
    let head = done(fresh.commit(false).await).head;
    let (summary, mut pack) = executor.pack(&fresh.request, outgoing(&head, &moved)).await.unwrap();
    assert!(summary.foreign_commits.is_empty());
    io::copy(&mut pack, &mut File::create(forge.join("pack")).unwrap()).unwrap();
    assert_eq!(
        by_hand(&forge, &format!("git index-pack --stdin < pack >/dev/null; git show {head}:ours | wc -c")),
        "4500000"
    );
    let mut contents = Vec::new();
    executor
        .list_contents(&fresh.request, outgoing(&head, &moved))
        .await
        .unwrap()
        .1
        .read_to_end(&mut contents)
        .unwrap();
    let start = String::from_utf8_lossy(&contents[..2000]);
    assert!(start.starts_with("published ") && start.contains(" 88 a\n1\n") && start.contains("MARKED"), "{start}");

    fresh.run("touch unpublished");
    let removal = Removal { keeps_work_on: Some("kept".into()), published: Some(head), ..Removal::default() };
    for _ in 0..2 {
        assert_eq!(executor.remove_worktree(&fresh.request, removal.clone()).await.unwrap().as_deref(), Some("kept"));
    }
    assert_eq!(by_hand(&bench.work, "git diff --name-only kept^ kept"), "unpublished");
    let removal =
        Removal { keeps_work_on: Some("other".into()), published: Some(tree.inspect().await.head), ..removal };
    assert_eq!(executor.remove_worktree(&tree.request, removal).await.unwrap(), None);
    assert_eq!(fs::read_dir(bench.local.home.join("worktrees")).unwrap().count(), 0);
}

#[tokio::test]
async fn a_remote_tracking_base_gets_its_local_branch_at_the_merge() {
    let bench = Bench::new();
    by_hand(
        &bench.work,
        &format!(
            "{REPOSITORY}; git remote add origin https://me:token@git.example/a/b.git
            git switch -q --detach; mkdir .github; printf '\\357\\273\\277## Why\\r\\n' > .github/PULL_REQUEST_TEMPLATE.md
            git add .; git commit -qm 'docs: template'; git update-ref refs/remotes/origin/next HEAD; git switch -q main"
        ),
    );
    let tree = Tree::new(&bench, "s", Some("origin/next")).await;
    tree.run("echo mine > .github/PULL_REQUEST_TEMPLATE.md; git commit -qam own; touch new");
    let facts = bench.executor.worktree_facts(&tree.request).await.unwrap();
    assert_eq!(facts.remote_url.as_deref(), Some("https://git.example/a/b.git"));
    assert_eq!(facts.pull_request_template.as_deref(), Some("## Why\n"));
    assert_eq!(facts.recent_messages, ["docs: template", "first"]);
    assert_eq!(facts.own_subjects, ["own"]);
    assert_eq!(facts.uncommitted_files[0].path, "new");
    assert_eq!(
        bench.executor.find_in_base(&tree.request, vec!["exit 1".into(), "mine".into()]).await.unwrap(),
        ["exit 1"]
    );
    assert!(tree.land(None).await);
    assert_eq!(by_hand(&bench.work, "git rev-list --count next; git rev-list --count main"), "4\n1");
}

#[tokio::test]
async fn a_copied_file_is_never_committed_by_drover_and_the_agents_commit_of_it_goes_nowhere() {
    let bench = Bench::new();
    // The base has no `.gitignore`.
    by_hand(&bench.work, &format!("{REPOSITORY}; echo .env | tee .gitignore > .worktreeinclude; echo TOKEN=1 > .env"));
    let tree = Tree::new(&bench, "s", None).await;
    let start = tree.inspect().await;
    assert_eq!((start.files, tree.run("git status --porcelain; cat .env").as_str()), (0, "TOKEN=1"));
    for (script, expected) in [
        ("touch b; git add -f .env", None),
        ("cp .env c", Some("c")),
        ("echo 2 >> .env; git add -f .env; git commit -qm own", Some(".env")),
        ("git rm -q --cached .env; git commit -qm removed", Some(".env")),
    ] {
        tree.run(script);
        let commits =
            OutgoingCommits { tip: done(tree.commit(false).await).head, remote_has: vec![start.head.clone()] };
        assert_eq!(bench.executor.list_contents(&tree.request, commits).await.unwrap().0.as_deref(), expected);
    }
    let forced = Merge { is_forced: true, ..Merge::default() };
    let refusal = bench.executor.merge_worktree(&tree.request, forced).await.unwrap_err().to_string();
    assert!(refusal.contains("the agent committed .env"), "{refusal}");
    tree.run("git reset -q --soft main");
    assert!(tree.land(None).await);
    assert_eq!(by_hand(&bench.work, "git log --format= --name-only -- .env b"), "b");
}

#[tokio::test]
async fn copies_stay_ignored_on_another_start_reach_a_child_and_count_as_the_check() {
    let bench = Bench::new();
    by_hand(
        &bench.work,
        &format!(
            "{REPOSITORY}; echo '*.local.sh' | tee .gitignore > .worktreeinclude; git add .gitignore
            git commit -qm unpushed; echo 'exit 1' > check.local.sh"
        ),
    );
    let tree = Tree::new(&bench, "s", None).await;
    bench.executor.start_worktree_from(&tree.request, &tree.run("git rev-parse HEAD^")).await.unwrap();
    assert_eq!(tree.run("git status --porcelain; touch new"), "");

    let child = Worktree { session: "child".into(), origin: tree.path.clone(), ..tree.request.clone() };
    let child = bench.executor.create_worktree(&child, NewWorktree::default()).await.unwrap();
    assert_eq!(by_hand(&child.path, "cat check.local.sh"), "exit 1");

    let inspect = async || bench.executor.inspect_worktree(&tree.request, Some("sh check.local.sh")).await.unwrap();
    assert_eq!(inspect().await.warnings, []);
    tree.run("echo 'exit 0' > check.local.sh");
    assert_eq!(inspect().await.warnings[0].text, "check.local.sh has changed, and the check runs it.");
}

#[tokio::test]
async fn an_ignored_file_that_the_change_needs_is_named_and_the_output_of_tools_is_not() {
    let bench = Bench::new();
    let ignored = "lib/ data/ dist/ node_modules/ conftest.py _version.py .env '*.log'";
    by_hand(
        &bench.work,
        &format!("printf '%s\\n' {ignored} > .gitignore; echo .env | tee .env > .worktreeinclude; {REPOSITORY}"),
    );
    let tree = Tree::new(&bench, "s", None).await;
    tree.run(
        "mkdir -p src/lib data dist node_modules/util
        touch src/lib/util.py src/lib/util.js data/a.json data/b.json conftest.py src/_version.py run.log report.xml
        touch dist/util.py node_modules/util/util.py; echo report.xml >> .gitignore
        echo 'from lib.util import load; load(\"data/a.json\", \".env\", log=\"run.log\")' > src/main.py",
    );
    let named: Vec<_> = tree.inspect().await.warnings.into_iter().map(|warning| warning.path).collect();
    assert_eq!(named, ["conftest.py", "data/a.json", "src/lib/util.py"]);
}
