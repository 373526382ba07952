//! Checkpoints, rewinds and forks.

use drover_testkit::{Drover, Gate, Role, Signal, assert_holds, call, say, signal, until};
use serde_json::json;

use crate::{
    HOLD, PNG,
    machines::{by_hand, repository},
    shell, started, text, warnings,
};

/// A session with a turn for each script. The messages are MARK, turn-2 and so on.
pub async fn turns(drover: &Drover, fields: serde_json::Value, scripts: &[&str]) -> String {
    let mark = format!("MARK-{}-", drover.model.requests().len());
    drover
        .model
        .on(&mark, scripts.iter().flat_map(|script| [shell(script), say("done")]).chain([say("more"), say("more")]));
    let session = drover.begin_with(&mark, fields).await;
    for turn in 1..=scripts.len() {
        if turn > 1 {
            drover.message(&session, &format!("turn-{turn}")).await;
        }
        drover.finish_turn(&session, turn).await;
        assert_eq!(drover.event(&session, "tool.finished", turn).await["outcome"], "ok", "{}", scripts[turn - 1]);
    }
    session
}

/// Every file's kind, mode, name and bytes.
pub fn picture(drover: &Drover) -> String {
    by_hand(
        drover,
        "find . ! -type d -printf '%y %m %p %l\\n' | sort; find . -type f -print0 | sort -z | xargs -0 -r cksum",
    )
}

#[tokio::test]
async fn a_rewind_takes_back_files_and_conversation_and_can_itself_be_undone() {
    let mut drover = started().await;
    by_hand(
        &drover,
        "mkdir dir; echo a > dir/a; printf 'x\\r\\n\\0' > 'odd \"name\n'; echo s > secret; chmod 600 secret; echo r > run; chmod +x run; ln -s run link; echo '* text=auto eol=lf' > .gitattributes; printf 'c\\r\\n' > crlf",
    );
    let before = picture(&drover);
    let session = turns(
        &drover,
        json!({}),
        &[
            "echo 1 > one",
            "rm -r dir odd* secret link crlf; echo f > dir; mkdir link; touch link/x; chmod -x run; echo 2 > one",
        ],
    )
    .await;
    let after = picture(&drover);
    drover.cli(&["diff", "--turn", "2"]).await.exits(0).prints("-1\n+2\n");
    drover.cli(&["diff", "--names"]).await.exits(0).prints("added     one").prints("deleted   dir/a");
    drover.cli(&["rewind"]).await.exits(2).prints("overwrite one").prints("restore   secret").says("--yes");
    assert_eq!(picture(&drover), after);

    drover.cli(&["rewind", "--yes"]).await.exits(0);
    assert_eq!(drover.read("one"), "1\n");
    drover.cli(&["rewind", "--yes", "--turn", "1"]).await.exits(0);
    assert_eq!(picture(&drover), before);
    drover.restart().await;
    for _ in 0..2 {
        drover.cli(&["rewind", "--undo", "--yes"]).await.exits(0);
    }
    assert_eq!(picture(&drover), after);
    drover.cli(&["rewind", "--undo"]).await.exits(1).says("no rewind to undo");

    drover.post(&format!("/sessions/{session}/rewind"), json!({"turn": 2})).await;
    drover.model.otherwise(say("done"));
    drover.message(&session, "instead").await;
    drover.event(&session, "turn.finished", 3).await;
    assert_eq!(drover.model.requests().pop().unwrap().texts(Role::User), ["MARK-0-", "instead"]);
    drover.attempt("POST", &format!("/sessions/{session}/rewind"), json!({"turn": 2})).await.refuses(
        409,
        "nothing_to_undo",
        "turn 2",
    );
    let export = drover.cli(&["sessions", "export", &session, "--format", "markdown"]).await.exits(0).stdout;
    assert_holds(&export, "Turn 2 was rewound");
    assert_eq!(export.matches("## User (rewound)").count(), 1);
}

#[tokio::test]
async fn a_checkpoint_leaves_the_repository_alone_and_runs_nothing_of_it() {
    let drover = started().await;
    drover.write(".gitignore", "*.log\n");
    repository(&drover);
    by_hand(
        &drover,
        "echo staged > b; git add b; git init -q inner; echo i > inner/i; echo old > a.log; truncate -s 11M huge",
    );
    let trap = format!("touch {}/../trapped", drover.work.display());
    by_hand(&drover, &format!(
        "echo '* filter=t diff=t' > .gitattributes
        for scope in --local --global; do for key in core.fsmonitor filter.t.clean filter.t.smudge diff.t.textconv; do git config $scope $key '{trap}'; done; done
        for hook in reference-transaction post-index-change post-checkout; do echo '{trap}' > .git/hooks/$hook; chmod +x .git/hooks/$hook; done"
    ));
    let git = || by_hand(&drover, "find .git inner/.git -type f | sort | xargs cksum");
    let before = git();
    turns(&drover, json!({}), &["echo two > a.txt; rm b inner/i; echo new > a.log; echo small > huge; rm .gitignore"])
        .await;
    drover.cli(&["diff"]).await.exits(0).prints("+two");
    drover.cli(&["rewind", "--yes"]).await.exits(0);
    assert_eq!(
        by_hand(&drover, "cat a.txt b inner/i a.log; wc -c < huge; ls .. | grep trapped || true"),
        "one\nstaged\ni\nold\n11534336"
    );
    assert_eq!(git(), before);
}

#[tokio::test]
async fn a_patch_does_not_show_a_file_that_the_user_ignores_in_every_repository() {
    let drover = started().await;
    by_hand(&drover, "git init -q; mkdir -p ~/.config/git; echo .envrc > ~/.config/git/ignore; echo HUSH > .envrc");
    turns(&drover, json!({}), &["echo more >> .envrc; echo shown > a.txt"]).await;
    let diff = drover.cli(&["diff"]).await.exits(0).prints("+shown").says(".envrc");
    assert!(!diff.stdout.contains("HUSH"), "{}", diff.stdout);
}

#[tokio::test]
async fn a_busy_session_is_not_rewound_and_one_with_no_checkpoint_says_so() {
    let drover = started().await;
    drover.configure("agent.checkpoints = false", "");
    let gate = Gate::new();
    drover.model.on("MARK", [shell("touch made"), say("done").after(&gate)]);
    let session = drover.begin("MARK").await;
    gate.reached(1).await;
    drover.attempt("POST", &format!("/sessions/{session}/rewind"), json!({})).await.refuses(409, "not_idle", "busy");
    gate.open();
    drover.finish(&session).await;
    drover.cli(&["rewind"]).await.exits(1).says("no checkpoint was taken").says("--partial");
    let refusal = drover.attempt("POST", &format!("/sessions/{session}/rewind"), json!({})).await;
    refusal.refuses(409, "incomplete_rewind", "no checkpoint was taken");
    assert_eq!(drover.events(&session, "session.rewound").await.len(), 0);
    drover.cli(&["rewind", "--partial"]).await.exits(0).says("no file was changed");
    assert!(drover.work.join("made").exists());
}

#[tokio::test]
async fn a_fork_has_the_conversation_up_to_its_turn_and_outlives_its_source() {
    let drover = started().await;
    let variables = json!({"PATH": "/usr/bin:/bin", "MINE": "kept"});
    drover.model.on("MARK", [say("one"), shell("echo $MINE > seen"), say("two")]);
    let source = drover.session(json!({"env": variables, "mode": "ask"})).await;
    drover.post(&format!("/sessions/{source}/messages"), json!({"text": "MARK", "images": [{"data": PNG}]})).await;
    drover.finish(&source).await;
    drover.message(&source, "second").await;
    let asked = drover.pending().await;

    let whole = drover.post(&format!("/sessions/{source}/fork"), json!({})).await;
    assert_eq!(
        json!([whole["status"], whole["turns"], whole["forked_from"], whole["usage"]["input_tokens"]]),
        json!(["idle", 2, source, 0])
    );
    assert_eq!(drover.get("/interactions?status=pending").await["items"], json!([asked]));
    drover.attempt("PATCH", &format!("/sessions/{source}"), json!({"mode": "auto"})).await;
    let fork =
        drover.cli(&["fork", &source, "--turn", "1", "--model", "anthropic/m"]).await.exits(0).stdout.trim().to_owned();
    drover.cli(&["fork", &source, "--turn", "3"]).await.exits(2).says("has had 2");
    drover.cli(&["sessions", "delete", &source, text(&whole["id"])]).await.exits(0);

    drover.message(&fork, "other").await;
    drover.finish_turn(&fork, 2).await;
    let request = drover.model.last("MARK");
    assert!(request.path.ends_with("/messages") && request.mentions("other") && !request.mentions("second"));
    assert_holds(&request.body, PNG);
    assert_eq!(drover.read("seen"), "kept\n");
}

#[tokio::test]
async fn a_fork_of_more_than_one_page_of_events_has_the_whole_conversation() {
    let drover = started().await;
    drover.model.otherwise(say("done"));
    let source = drover.session(json!({"title": "Long"})).await;
    let mut messages: Vec<_> = (1..=50).map(|turn| format!("turn-{turn}")).collect();
    for (index, message) in messages.iter().enumerate() {
        drover.message(&source, message).await;
        drover.finish_turn(&source, index + 1).await;
    }

    let fork = drover.post(&format!("/sessions/{source}/fork"), json!({"turn": 49})).await;
    let fork = text(&fork["id"]);
    assert!(drover.log(&format!("/sessions/{fork}/events")).await.len() > 200);
    drover.message(fork, "instead").await;
    drover.finish_turn(fork, 50).await;
    messages[49] = "instead".to_owned();
    assert_eq!(drover.model.requests().pop().unwrap().texts(Role::User), messages);
}

#[tokio::test]
async fn an_undo_spares_what_was_done_after_the_rewind() {
    let drover = started().await;
    by_hand(&drover, "echo 0 | tee a b gone");
    turns(&drover, json!({}), &["echo agent | tee a b made; rm gone"]).await;
    drover.cli(&["rewind", "--yes"]).await.exits(0);
    by_hand(&drover, "echo mine | tee b new");
    drover.cli(&["rewind", "--undo", "--yes", "--partial"]).await.exits(0).says("b has later changes");
    assert_eq!(by_hand(&drover, "grep . *"), "a:agent\nb:mine\nmade:agent\nnew:mine");
}

#[tokio::test]
async fn a_rewind_takes_back_only_the_sessions_own_changes() {
    let drover = started().await;
    by_hand(&drover, "seq 9 | tee merges clashes");
    let session = turns(&drover, json!({}), &["sed -i s/2/agent/ merges clashes; echo a > made"]).await;
    by_hand(&drover, "sed -i s/8/user/ merges; sed -i s/agent/user/ clashes; echo mine > mine");
    turns(&drover, json!({}), &["echo other > others"]).await;
    let names = drover.cli(&["diff", &session, "--names"]).await.exits(0).stdout;
    assert_eq!(names, "modified  clashes\nadded     made\nmodified  merges\n");

    let before = picture(&drover);
    drover.cli(&["rewind", &session, "--yes"]).await.exits(1).says("clashes has later changes").says("--force");
    assert_eq!(picture(&drover), before);
    drover.cli(&["rewind", &session, "--yes", "--partial"]).await.exits(0);
    assert_eq!(by_hand(&drover, "grep [a-z] *"), "clashes:user\nmerges:user\nmine:mine\nothers:other");
    drover.cli(&["rewind", &session, "--yes", "--undo"]).await.exits(0);
    drover.cli(&["rewind", &session, "--yes", "--force"]).await.exits(0).says("copies of the overwritten files");
    assert_eq!(by_hand(&drover, "grep [a-z] *"), "merges:user\nmine:mine\nothers:other");

    // What it overwrote outlives the next turn.
    drover.model.otherwise(say("done"));
    drover.message(&session, "again").await;
    drover.finish_turn(&session, 2).await;
    drover.cli(&["rewind", &session, "--yes", "--undo"]).await.exits(0).says("only its files are restored");
    assert_eq!(by_hand(&drover, "grep [a-z] clashes made"), "clashes:user\nmade:a");
    assert_eq!(drover.get(&format!("/sessions/{session}")).await["rewound"], json!(null));
}

#[tokio::test]
async fn what_changes_while_two_are_at_work_or_a_person_is_asked_is_not_taken_for_the_sessions() {
    let drover = started().await;
    let write = |path: &str| call("write", json!({"path": path, "content": "x"}));
    drover.model.on("SLOW", [shell(&format!("echo $$ > pid; {HOLD}")), say("done")]);
    drover.model.on(
        "QUICK",
        [shell("touch unclear"), write("written"), call("ask", json!({"question": "Go on?"})), say("done")],
    );
    let slow = drover.begin("SLOW").await;
    drover.pid_in("pid").await;
    let quick = drover.begin("QUICK").await;
    drover.pending().await;
    drover.write("go", "");
    drover.finish(&slow).await;
    drover.write("mine", "");
    drover.post(&format!("/sessions/{quick}/interrupt"), json!({})).await;
    drover.event(&quick, "turn.finished", 1).await;

    drover.cli(&["rewind", &quick, "--yes"]).await.exits(0).says("unclear may also have been changed by someone else");
    assert_eq!(by_hand(&drover, "echo *"), "go mine pid unclear");
}

#[tokio::test]
async fn an_edit_where_the_running_command_cannot_write_is_not_taken_for_the_sessions() {
    let drover = started().await;
    drover.write("closed/notes", "old\n");
    drover.cli(&["policy", "deny", "write", &drover.work.join("closed").display().to_string()]).await.exits(0);
    drover.model.on("MARK", [shell(&format!("echo $$ > pid; {HOLD}")), say("done")]);
    let session = drover.begin_with("MARK", json!({"mode": "auto"})).await;
    drover.pid_in("pid").await;
    drover.write("closed/notes", "mine\n");
    drover.write("go", "");
    drover.finish(&session).await;

    drover.cli(&["rewind", "--yes"]).await.exits(0).says("notes may also have been changed by someone else");
    assert_eq!(drover.read("closed/notes"), "mine\n");
    assert!(!drover.work.join("pid").exists());
}

#[tokio::test]
async fn a_rewind_that_can_restore_nothing_fails_and_leaves_the_conversation() {
    let drover = started().await;
    drover.write("a", "old\n");
    let session = turns(&drover, json!({}), &["echo agent > a"]).await;
    drover.write("a", "user\n");
    drover.cli(&["rewind", "--yes"]).await.exits(1).says("nothing was rewound");
    assert_eq!((drover.read("a"), drover.events(&session, "session.rewound").await.len()), ("user\n".into(), 0));
}

#[tokio::test]
async fn a_rewind_that_a_crash_cuts_short_is_finished() {
    let mut drover = started().await;
    by_hand(&drover, "for n in $(seq 400); do echo $n > $n; done");
    let before = picture(&drover);
    let session = turns(&drover, json!({}), &["rm -- *"]).await;
    let request = drover.api("POST", &format!("/sessions/{session}/rewind")).json(&json!({})).send();
    let request = tokio::spawn(request);
    drover.event(&session, "rewind.started", 1).await;
    let executors = drover.executor_ids();
    drover.crash().await;
    executors.iter().for_each(|id| signal(*id, Signal::KILL));
    until("the executor to end", || drover.executor_ids().is_empty()).await;
    request.abort();
    drover.start().await;
    drover.event(&session, "files.restored", 1).await;
    assert_eq!(picture(&drover), before);
    assert_eq!(warnings(&drover, &session).await, "");
}

#[tokio::test]
async fn a_diff_reaches_back_past_the_turns_that_can_be_rewound() {
    let drover = started().await;
    let session = turns(&drover, json!({}), &["touch first"]).await;
    drover.model.otherwise(say("done"));
    for turn in 2..=101 {
        drover.message(&session, "more").await;
        drover.finish_turn(&session, turn).await;
    }
    for words in [&["diff", "--names"][..], &["diff", "--names", "--turn", "1"]] {
        drover.cli(words).await.exits(0).prints("added     first");
    }
    drover.cli(&["rewind", "--turn", "1"]).await.exits(1).says("not among the last 100");
}

#[tokio::test]
async fn a_fork_can_rewind_its_sources_turns_after_that_is_deleted() {
    let drover = started().await;
    drover.write("a", "old\n");
    let source = turns(&drover, json!({}), &["echo new > a"]).await;
    let fork = drover.cli(&["fork", &source]).await.exits(0).stdout.trim().to_owned();
    drover.cli(&["sessions", "delete", &source]).await.exits(0);
    drover.cli(&["gc"]).await.exits(0);
    drover.cli(&["rewind", &fork, "--yes"]).await.exits(0);
    assert_eq!(drover.read("a"), "old\n");
}
