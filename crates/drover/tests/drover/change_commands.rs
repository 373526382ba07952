//! The command line's commands for changes: `changes`, `diff`, `check`, `merge`, `pr` and `discard`.

use drover_testkit::{
    Drover, Gate, Process, Receiver, assert_holds, eventually,
    forge::{Forge, ForgeKind, User, git},
    say,
};
use rustix::process::Signal;
use serde_json::Value;

use crate::{
    installed,
    machines::{by_hand, repository},
    notify::{AT_ONCE, notifications},
    shell, started, text,
};

/// Has an agent run `script` in a new worktree, and gives its session's id.
async fn work(drover: &Drover, mark: &str, script: &str, flags: &[&str]) -> String {
    drover.model.on(mark, [shell(script), say(format!("{mark} is done"))]);
    let ran = drover.cli(&[&["run", "--worktree", "--json", mark], flags].concat()).await;
    let last: Value = serde_json::from_str(ran.stdout.lines().last().expect("an event")).expect("JSON");
    assert_eq!(last["type"], "turn.finished", "{}", ran.stderr);
    text(&last["session_id"]).to_owned()
}

#[tokio::test]
async fn finished_work_is_listed_with_its_proof_and_a_failed_check_stops_its_merge() {
    let drover = started().await;
    repository(&drover);
    drover.cli(&["run", "--base", "main", "hi"]).await.exits(2).says("--worktree");
    drover.cli(&["changes"]).await.exits(0).says("no open changes");
    drover.model.on("GOOD", [shell("echo 1 > good"), say("made it\u{1b}[2J")]);
    let ran = drover.cli(&["run", "--worktree", "--verify", "test -e good", "GOOD task"]).await.exits(0);
    ran.says("drover/good-task-").says("ready · 1 file, +1 -0 · checks: 1 passed").says("`drover merge ");
    let check = ["--rounds", "1", "--verify", "echo it-lacks-good; test -e mended"];
    let bad = work(&drover, "BAD", "echo 1 > bad", &check).await;

    let listed = drover.cli(&["changes"]).await.exits(0).prints("GOOD task").prints("failed · 1 file");
    listed.prints(r"made it\u{1b}[2J").prints("passed: test -e good");
    let inbox = drover.cli(&["inbox"]).await.exits(0).prints(&bad[..8]);
    assert!(!inbox.stderr.contains("nothing is waiting"));
    assert_eq!(drover.cli(&["inbox", "--json"]).await.exits(0).stdout, "[]\n");
    drover.cli(&["inbox", &bad]).await.exits(0).prints("│ it-lacks-good").prints("exit code 1").prints("chat/m");
    drover.cli(&["sessions"]).await.exits(0).prints(" ready ").prints(" failed ");

    drover.cli(&["merge"]).await.exits(1).says(&format!("`drover check {}`", &bad[..8])).says("--force");
    drover.cli(&["check"]).await.exits(1).prints("│ it-lacks-good");
    let path = drover.get(&format!("/sessions/{bad}")).await["worktree"]["path"].take();
    by_hand(&drover, &format!("touch {}/mended", text(&path)));
    drover.cli(&["check"]).await.exits(0).prints("passed: echo");
    drover.cli(&["attach"]).await.exits(1).says("ready · 2 files");
    drover.cli(&["pr"]).await.exits(2).says("a pull request needs a remote");
    drover.cli(&["merge"]).await.exits(0).prints("added     bad").says("into the branch main");
    drover.cli(&["merge", &bad]).await.exits(0).says("is already merged");
    drover.cli(&["check", &bad]).await.exits(2).says("its change has been merged");
    drover.cli(&["discard", "--yes"]).await.exits(0).says("discarded drover/good-task-");

    assert_eq!(by_hand(&drover, "echo *"), "a.txt bad mended");
    drover.cli(&["inbox"]).await.exits(0).says("nothing is waiting");
    assert_eq!(drover.cli(&["changes", "--json"]).await.exits(0).stdout, "[]\n");
    drover.cli(&["changes", "--all"]).await.exits(0).prints("merged · ").prints("discarded · ");
}

#[tokio::test]
async fn a_merge_goes_on_through_a_conflict_an_approval_and_ctrl_c() {
    let (drover, gate) = (started().await, Gate::new());
    repository(&drover);
    let session = work(&drover, "MARK", "echo theirs > a.txt", &[]).await;
    by_hand(&drover, "echo mine > a.txt; git commit -qam mine");
    let mend = shell("git merge -q main; echo both > a.txt; git commit -qam both").after(&gate);
    drover.model.on("MARK", [say(""), say(""), mend, say("mended")]);
    drover.cli(&["policy", "ask", "tool", "shell"]).await.exits(0);
    drover.cli(&["merge", "--dry-run"]).await.exits(1).says("conflicts with main in a.txt");

    let mut merge = Process::in_terminal(drover.command(&["merge"]));
    merge.shows("sent back to the agent").await;
    merge.signal(Signal::INT);
    merge.finish().await.exits(130).prints("it stays in the merge queue");
    gate.open();
    drover.pending().await;
    drover.cli(&["merge", &session]).await.exits(3).says("already in the merge queue").says("drover allow");

    let mut merge = Process::in_terminal(drover.command(&["merge"]));
    merge.shows("Allow?").await;
    merge.send("y\n");
    merge.finish().await.exits(0).prints("into the branch main");
    assert_eq!(drover.read("a.txt"), "both\n");
}

#[tokio::test]
async fn a_diff_takes_paths_counts_lines_and_is_paged_on_a_terminal() {
    let drover = started().await;
    drover.write("sub/s.txt", "s\n");
    repository(&drover);
    work(&drover, "MARK", "printf 'x\\ny\\n' > a.txt; printf '\\033[2J\\n' > 'sub/new one.rs'", &[]).await;
    let stat = drover.cli(&["diff", "--stat"]).await.exits(0).stdout;
    assert_eq!(stat, " a.txt          | 3 ++-\n sub/new one.rs | 1 +\n 2 files changed, +3 -1\n");
    for path in ["sub", "./sub/new one.rs", "*.rs"] {
        let patch = drover.cli(&["diff", "--", path]).await.exits(0).prints("+\u{1b}[2J").stdout;
        assert!(!patch.contains("a.txt"), "{patch}");
    }
    let mut below = drover.command(&["diff", "--names", "--", "../a.txt"]);
    below.current_dir(drover.work.join("sub"));
    assert_eq!(Process::piped(below).finish().await.exits(0).stdout, "modified  a.txt\n");
    drover.cli(&["diff", "sub/s.txt"]).await.exits(2).says("`drover diff -- sub/s.txt`");
    drover.cli(&["diff", "--", "su"]).await.exits(0).says("no file has changed in those paths");

    let paged = async |pager: &str, words: &[&str]| {
        let mut command = drover.command(words);
        command.env("DROVER_PAGER", pager).env("PAGER", "false");
        Process::in_terminal(command).finish().await.exits(0)
    };
    paged("sed s/^/paged:/", &["diff"]).await.prints("paged:").prints(r"+\u{1b}[2J");
    paged("true", &["diff", "--no-pager"]).await.prints("+y");
    paged("no-such-pager", &["diff"]).await.prints("cannot run the pager").prints("+y");
    assert!(!paged("true", &["diff"]).await.stdout.contains("a.txt"));
}

#[tokio::test]
async fn a_run_ends_in_the_address_of_its_pull_request_which_is_told_once() {
    let (mut drover, receiver) = (installed().await, Receiver::start().await);
    let forge = Forge::start(ForgeKind::Github, &[("a.txt", "one\n")]).await;
    let settings = format!(
        "[forges.own]\nkind = \"github\"\nurl = \"{}\"\ntoken_env = \"FORGE_KEY\"\npoll_seconds = 1\n\
         [notify.hook]\nkind = \"webhook\"\nurl = \"{}/hook\"",
        forge.proxy.url(),
        receiver.url
    );
    drover.configure(AT_ONCE, &settings);
    drover.env.insert("FORGE_KEY".into(), forge.people.token(User::Bot).to_string());
    by_hand(&drover, "git config --global user.name Tester; git config --global user.email tester@example.com");
    git(&drover.work, &["clone", "-q", &forge.remote_url(), "."]).await;
    drover.start().await;

    drover.model.on("MARK", [shell("echo 1 > made"), say("made it")]);
    let ran = drover.cli(&["run", "--pr", "--base", "main", "MARK"]).await.exits(0).says("opened the pull request");
    let change = drover.get("/changes").await["items"][0].take();
    let url = text(&change["pull_request"]["url"]);
    assert_eq!(ran.stdout, format!("made it\n{url}\n"));
    assert_eq!(drover.cli(&["pr"]).await.exits(0).stdout, format!("{url}\n"));
    drover.cli(&["sessions"]).await.exits(0).prints("in review");
    drover.cli(&["merge", "--force"]).await.exits(0).says("into the branch main of owner/app");
    assert_eq!(forge.files("main").await, ["a.txt", "made"]);
    let told = eventually("the merge to be told", async || {
        Some(notifications(&receiver)).filter(|all| all.iter().any(|one| text(&one["title"]).starts_with("Merged")))
    })
    .await;
    let headlines = told.iter().filter_map(|one| text(&one["title"]).split(':').next());
    // Whether it becomes ready before it is merged depends on when the forge is polled.
    assert_eq!(
        headlines.filter(|it| *it != "Pull request ready").collect::<Vec<_>>(),
        ["Pull request opened", "Merged"]
    );
    assert_holds(&told[0]["body"], url);

    drover.model.on("IDLE", [say("nothing to do")]);
    drover.cli(&["run", "--pr", "IDLE"]).await.exits(1).says("no file has changed");
    let later = work(&drover, "LATER", "echo 1 > later", &[]).await;
    drover.model.on("LATER", [say(""), say(""), say("as it is")]);
    let ran = drover.cli(&["run", "--session", &later, "--pr", "--json", "anything else?"]).await.exits(0);
    let last: Value = serde_json::from_str(ran.stdout.lines().last().unwrap()).unwrap();
    assert_eq!(last["data"]["url"], drover.get(&format!("/changes/{later}")).await["pull_request"]["url"]);
    assert!(last["data"]["url"].is_string(), "{last}");

    // Work that was never pushed outlives its pull request, and waits until it is dismissed.
    let path = drover.get(&format!("/sessions/{later}")).await["worktree"]["path"].take();
    by_hand(&drover, &format!("touch {}/unpushed", text(&path)));
    let number = drover.get(&format!("/changes/{later}")).await["pull_request"]["number"].as_u64().expect("a number");
    forge.people.close(number).await;
    drover.event(&later, "worktree.closed", 1).await;
    drover.cli(&["changes"]).await.exits(0).prints("is not in any pull request").says("`drover discard ID`");
    drover.cli(&["sessions"]).await.exits(0).prints(" needs you ");
    drover.cli(&["discard", &later]).await.exits(0).says("was removed from the inbox");
    assert!(!drover.cli(&["inbox"]).await.exits(0).stdout.contains(&later[..8]));
    assert_holds(&by_hand(&drover, "git branch"), "-kept");
}
