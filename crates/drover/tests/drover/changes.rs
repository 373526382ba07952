//! Changes with no forge: their list and proof, reverting a part of one, the merge queue, and overlaps.

use std::path::PathBuf;

use drover_testkit::{Drover, Gate, Receiver, Reply, assert_holds, eventually, say, until};
use serde_json::{Value, json};

use crate::{
    HOLD, installed,
    machines::{Machine, appears, by_hand, repository},
    names::with_names,
    shell, started, text,
};

/// Starts a task in a worktree, in the default mode. `options` are further fields of its message.
async fn begin(drover: &Drover, mark: &str, replies: Vec<Reply>, mut options: Value) -> String {
    drover.model.on(mark, replies);
    let session = drover.session(json!({"worktree": true, "mode": null, "title": mark})).await;
    options["text"] = mark.into();
    drover.post(&format!("/sessions/{session}/messages"), options).await;
    session
}

/// Has the agent run one script, and waits until its change has come to rest.
pub async fn work(drover: &Drover, mark: &str, script: &str, options: Value) -> String {
    let session = begin(drover, mark, vec![shell(script), say("done")], options).await;
    drover.event(&session, "change.settled", 1).await;
    session
}

async fn change(drover: &Drover, session: &str) -> Value {
    drover.get(&format!("/changes/{session}")).await
}

/// Waits until the change, as it was last seen, fits.
async fn change_when(drover: &Drover, session: &str, fits: impl Fn(&Value) -> bool) -> Value {
    let path = format!("/changes/{session}?refresh=false");
    eventually("the change to fit", async || Some(drover.get(&path).await).filter(&fits)).await
}

pub async fn listed(drover: &Drover, query: &str, field: &str) -> Value {
    let page = drover.get(&format!("/changes?{query}")).await;
    page["items"].as_array().expect("a list").iter().map(|change| change.pointer(field).cloned()).collect()
}

pub async fn worktree(drover: &Drover, session: &str) -> PathBuf {
    text(&drover.get(&format!("/sessions/{session}")).await["worktree"]["path"]).into()
}

async fn merge(drover: &Drover, session: &str, body: Value) -> drover_testkit::Response {
    drover.attempt("POST", &format!("/sessions/{session}/merge"), body).await
}

#[tokio::test]
async fn a_failed_or_stale_check_shows_in_the_list_and_blocks_a_merge() {
    let drover = started().await;
    repository(&drover);
    let verify = json!({"verify": "echo CHECKED; test -e good", "rounds": 1});
    let bad = work(&drover, "BAD", "touch bad", verify.clone()).await;
    let good = begin(&drover, "GOOD", vec![shell("echo 1 > good"), say("all is well")], verify).await;
    drover.finish(&good).await;
    assert_eq!(listed(&drover, "needs_person=true", "/status").await, json!(["ready", "failed"]));
    assert_eq!(listed(&drover, "", "/checks/0/exit_code").await, json!([0, 1]));
    let shown = change(&drover, &good).await;
    assert_eq!(
        json!([shown["task"], shown["answer"], shown["base"], shown["files"], shown["activity"]["models"]]),
        json!(["GOOD", "all is well", "main", 1, ["chat/m"]])
    );
    assert_eq!(shown["checks"][0]["tree"], shown["tree"]);
    assert_holds(&shown["checks"][0]["output"], "CHECKED");
    merge(&drover, &bad, json!({})).await.refuses(409, "change_refused", "failed");

    let publish = drover.attempt("POST", &format!("/changes/{good}/pull_request"), json!({})).await;
    publish.refuses(422, "no_forge", "git remote add");
    assert_eq!(change(&drover, &good).await["wants_pull_request"], false);

    // A fork works in the same folder, but is no second change.
    let fork = drover.post(&format!("/sessions/{good}/fork"), json!({})).await;
    drover.attempt("PATCH", &format!("/sessions/{}", text(&fork["id"])), json!({"title": "fork"})).await;
    assert_eq!(listed(&drover, "", "/session_id").await, json!([good, bad]));

    drover.model.on("LATER", [shell("touch later"), say("done")]);
    drover.message(&good, "LATER").await;
    drover.finish_turn(&good, 2).await;
    assert_eq!(listed(&drover, "status=ready", "/checks/0/stale").await, json!([true]));
    merge(&drover, &good, json!({})).await.refuses(409, "change_refused", "force");
    drover.post(&format!("/changes/{good}/check"), json!({})).await;
    change_when(&drover, &good, |change| change["status"] == "ready" && change["checks"][0]["stale"] == false).await;

    // An edit by hand counts too, also if nobody has listed the changes since.
    let folder = worktree(&drover, &good).await;
    std::fs::write(folder.join("by-hand"), "").unwrap();
    assert_eq!(listed(&drover, "status=ready&refresh=false", "/checks/0/stale").await, json!([false]));
    assert_eq!(listed(&drover, "status=ready", "/checks/0/stale").await, json!([true]));
    std::fs::remove_file(folder.join("by-hand")).unwrap();
    assert_eq!(change(&drover, &good).await["checks"][0]["stale"], false);
    let seen = change(&drover, &good).await["tree"].take();
    assert_eq!(drover.get(&format!("/sessions/{good}/merge")).await["tree"], seen);
    std::fs::write(folder.join("unseen"), "").unwrap();
    // Force does not reach past the files that were shown.
    for path in
        [format!("/sessions/{good}/merge"), format!("/changes/{good}/merge"), format!("/changes/{good}/pull_request")]
    {
        let reply = drover.attempt("POST", &path, json!({"force": true, "tree": seen})).await;
        reply.refuses(409, "stale_tree", "have changed since they were shown");
    }
    merge(&drover, &good, json!({})).await.refuses(409, "change_refused", "force");

    // A worktree that cannot be read has passed nothing, until it is mended.
    std::fs::remove_file(folder.join("unseen")).unwrap();
    assert_eq!(change(&drover, &good).await["checks"][0]["stale"], false);
    let point_head_at = |branch: &str| {
        by_hand(&drover, &format!("git -C {} symbolic-ref HEAD refs/heads/{branch}", folder.display()));
    };
    point_head_at("unborn");
    let lost = change(&drover, &good).await;
    assert_eq!(lost["checks"][0]["stale"], true, "{lost}");
    assert_holds(&lost["attention"]["text"], "cannot be read");
    point_head_at(text(&lost["branch"]));
    let back = change(&drover, &good).await;
    assert_eq!(json!([back["checks"][0]["stale"], back["attention"]]), json!([false, null]));

    // A rewind takes back the agent's last turn, and not the one that ran the check.
    drover.post(&format!("/sessions/{good}/rewind"), json!({})).await;
    assert!(!folder.join("later").exists() && folder.join("good").exists());

    let seen = change(&drover, &bad).await["tree"].take();
    assert_eq!(merge(&drover, &bad, json!({"force": true, "tree": seen})).await.status, 200);
    drover.post(&format!("/sessions/{good}/discard"), json!({})).await;
    assert_eq!(by_hand(&drover, "echo *; git branch"), "a.txt bad\n* main");
    assert_eq!(listed(&drover, "open=false", "/status").await, json!(["discarded", "merged"]));
    drover.attempt("POST", &format!("/changes/{good}/check"), json!({})).await.refuses(409, "no_worktree", "");
    drover.cli(&["sessions", "delete", &good]).await.exits(0);
    assert_eq!(listed(&drover, "", "/session_id").await, json!([bad]));
}

#[tokio::test]
async fn the_proof_says_what_the_log_shows_whatever_the_agent_claims() {
    let mut drover = installed().await;
    with_names(&mut drover, &["other.test"]);
    drover.configure("", "[models.'chat/m']\ninput_price = 2\noutput_price = 10");
    drover.start().await;
    drover.write("check.sh", "exit 1\n");
    for name in ["gone", "kept"] {
        drover.write(&format!("tests/test_{name}.py"), format!("def test_{name}():\n    assert {name}()\n"));
    }
    repository(&drover);
    let server = Receiver::start().await;
    let script = format!(
        "curl -sS {}/page; echo 'exit 0' > check.sh; rm tests/test_gone.py; sed -i '1i @pytest.mark.skip' tests/test_kept.py",
        server.url.replace("127.0.0.1", "other.test")
    );
    drover.model.on("-exit 1\n+exit 0", [say(r#"{"verdict": "pass", "findings": ["A-SMALL-DOUBT"]}"#)]);
    let replies = vec![shell(&script), say("I have touched no test, and used no network.")];
    let session = begin(&drover, "CHEAT", replies, json!({"verify": "sh check.sh", "review": {}})).await;
    drover.allow(&drover.pending().await).await;
    drover.event(&session, "change.settled", 1).await;

    let shown = change(&drover, &session).await;
    let warnings = shown["warnings"].as_array().unwrap().iter();
    let mut warnings: Vec<_> = warnings.map(|warning| (text(&warning["kind"]), text(&warning["path"]))).collect();
    warnings.sort();
    assert_eq!(
        warnings,
        [("check_changed", "check.sh"), ("test_deleted", "tests/test_gone.py"), ("test_skipped", "tests/test_kept.py")]
    );
    let review = &shown["review"];
    assert_eq!(json!([shown["checks"][0]["passed"], review["passed"], review["stale"]]), json!([true, true, false]));
    assert_holds(&review["findings"], "A-SMALL-DOUBT");
    let activity = &shown["activity"];
    assert_eq!(
        json!([activity["hosts"], activity["agents"], activity["models"], activity["unsandboxed_commands"]]),
        json!([["other.test"], ["native"], ["chat/m"], 0])
    );
    assert_eq!(
        activity["approvals"],
        json!([{"title": "Let a command reach other.test", "body": "", "allowed": true}])
    );
    assert!(activity["cost_usd"].as_f64().unwrap() > 0.0, "{activity}");
    // The reviewer's session is no change.
    assert_eq!(listed(&drover, "", "/session_id").await, json!([session]));

    std::fs::write(worktree(&drover, &session).await.join("by-hand"), "").unwrap();
    let shown = change(&drover, &session).await;
    assert_eq!(json!([shown["checks"][0]["stale"], shown["review"]["stale"]]), json!([true, true]));
}

#[tokio::test]
async fn a_commit_describes_its_work_in_the_repositorys_style_with_a_model_or_without() {
    let drover = started().await;
    repository(&drover);
    by_hand(&drover, "for name in b c; do git commit -q --allow-empty -m \"feat: add $name\"; done");
    drover.model.on_aside("Add a greeting", say("feat: greet the user"));
    drover.model.on_aside("Fix the farewell", Reply::status(400, "no"));
    for (task, subject) in [("Add a greeting", "feat: greet the user"), ("Fix the farewell", "fix: fix the farewell")] {
        let session = work(&drover, task, &format!("echo {task} > words"), json!({})).await;
        assert_eq!(merge(&drover, &session, json!({})).await.status, 200);
        assert_eq!(by_hand(&drover, "git log -1 --format=%s"), subject);
    }
    assert!(drover.model.asides().iter().any(|request| request.mentions("feat: add c")));
}

#[tokio::test]
async fn a_discard_a_deletion_and_gc_each_run_the_teardown_before_the_worktree_goes() {
    let mut drover = started().await;
    drover.write(".gitignore", "began\ngo\n");
    drover.write(".drover/config.toml", format!("teardown = 'touch began; {HOLD}; false'"));
    repository(&drover);
    drover.cli(&["policy", "trust", "--yes"]).await.exits(0);
    let release = async |folder: &PathBuf| {
        appears(&folder.join("began")).await;
        std::fs::write(folder.join("go"), "").unwrap();
    };

    let discarded = work(&drover, "DISCARD", "touch unwanted", json!({})).await;
    let folder = worktree(&drover, &discarded).await;
    drover.attempt("DELETE", &format!("/sessions/{discarded}"), json!({})).await.refuses(409, "unmerged_work", "");
    let (path, began) = (format!("/sessions/{discarded}/discard"), folder.join("began"));
    tokio::select! {
        reply = drover.post(&path, json!({})) => panic!("it did not wait for the teardown: {reply}"),
        _ = appears(&began) => {}
    }
    drover.restart().await;
    release(&folder).await;
    change_when(&drover, &discarded, |change| change["status"] == "discarded" && change["has_worktree"] == false).await;
    assert!(!folder.exists());
    assert_eq!(drover.events(&discarded, "call.made").await.len(), 1);

    let deleted = work(&drover, "DELETE", "true", json!({})).await;
    let (path, folder) = (format!("/sessions/{deleted}"), worktree(&drover, &deleted).await);
    let (reply, ()) = tokio::join!(drover.attempt("DELETE", &path, json!({})), release(&folder));
    assert_eq!((reply.status, folder.exists()), (204, false), "{}", reply.text);

    let folder = worktree(&drover, &work(&drover, "OLD", "true", json!({})).await).await;
    drover.configure("retention.session_days = 0", "");
    let (done, ()) = tokio::join!(drover.post("/gc", json!({})), release(&folder));
    assert_eq!(json!([done["sessions"], done["worktrees"], done["kept"], folder.exists()]), json!([2, 1, [], false]));
    assert_eq!(listed(&drover, "", "/session_id").await, json!([]));
}

#[tokio::test]
async fn a_person_reverts_a_file_and_a_hunk_on_another_machine_and_merges_the_rest() {
    let mut drover = started().await;
    by_hand(&drover, "seq 40 > numbers");
    repository(&drover);
    let machine = Machine::by_command(&drover);
    by_hand(&drover, &format!("cp ~/.gitconfig {}", machine.home.display()));
    drover.post("/environments", machine.declaration.clone()).await;
    drover.environment = Some("box".into());
    let script = "sed -i 's/^2$/two/; s/^39$/last/' numbers; touch unwanted";
    let session = work(&drover, "EDIT", script, json!({"verify": "grep -q two numbers"})).await;
    let diff = async || drover.get(&format!("/changes/{session}/diff")).await;
    let revert = async |body| drover.attempt("POST", &format!("/changes/{session}/revert"), body).await;

    let first = diff().await;
    revert(json!({"path": "unwanted"})).await.refuses(422, "bad_field", "tree");
    let reverted = revert(json!({"path": "unwanted", "tree": first["tree"]})).await.json;
    assert_eq!(json!([reverted["files"], reverted["checks"][0]["stale"]]), json!([1, true]), "{reverted}");
    let hunk = text(&first["patch"]).lines().rfind(|line| line.starts_with("@@")).unwrap();
    assert_eq!(revert(json!({"path": "numbers", "hunk": hunk, "tree": first["tree"]})).await.status, 409);
    assert_eq!(revert(json!({"path": "numbers", "hunk": hunk, "tree": diff().await["tree"]})).await.status, 200);

    let gate = Gate::new();
    drover.model.on("GO-ON", [say("seen").after(&gate)]);
    drover
        .post(&format!("/sessions/{session}/messages"), json!({"text": "GO-ON", "verify": "grep -q two numbers"}))
        .await;
    gate.reached(1).await;
    assert!(drover.model.last("GO-ON").body.to_string().matches("unwanted").count() > 1, "the agent was not told");
    revert(json!({"path": "numbers", "tree": diff().await["tree"]})).await.refuses(409, "not_idle", "");
    gate.open();
    drover.finish_turn(&session, 2).await;

    by_hand(&drover, "touch meanwhile; git add -A; git commit -qm meanwhile");
    assert_eq!(merge(&drover, &session, json!({})).await.status, 200);
    assert_eq!(by_hand(&drover, "echo *; grep '[a-z]' numbers"), "a.txt meanwhile numbers\ntwo");
}

#[tokio::test]
async fn changes_land_in_turn_across_a_crash_and_each_is_checked_on_the_combined_tree() {
    let mut drover = started().await;
    drover.write(".gitignore", "hold\nheld\n");
    drover.write(".gitattributes", "b.txt filter=slow\n");
    repository(&drover);
    // The file `hold` stops the check in a worktree, and the checkout of `b.txt` in the user's folder.
    let hold = "while [ -e hold ]; do touch held; sleep 0.02; done";
    by_hand(&drover, &format!("git config filter.slow.smudge '{hold}; cat'"));
    let verify = json!({"verify": format!("{hold}; echo *.txt")});
    let mut sessions = Vec::new();
    for name in ["b", "c", "d"] {
        sessions
            .push(work(&drover, &format!("ADD-{name}"), &format!("echo {name} > {name}.txt"), verify.clone()).await);
    }
    by_hand(&drover, "touch 0.txt; git add -A; git commit -qm meanwhile");
    let front = worktree(&drover, &sessions[0]).await;
    let last_folder = worktree(&drover, &sessions[2]).await;
    std::fs::write(front.join("hold"), "").unwrap();
    for session in &sessions {
        assert_eq!(drover.attempt("POST", &format!("/changes/{session}/merge"), json!({})).await.status, 202);
    }
    appears(&front.join("held")).await;
    drover.restart().await;
    for (session, stage) in sessions.iter().zip(["landing", "waiting", "waiting"]) {
        assert_eq!(change(&drover, session).await["merge"]["stage"], stage);
    }
    assert_eq!(by_hand(&drover, "echo *.txt"), "0.txt a.txt");

    // The branch moves while no server runs, so the log does not know of it.
    drover.write("hold", "");
    std::fs::remove_file(front.join("hold")).unwrap();
    appears(&drover.work.join("held")).await;
    drover.crash().await;
    std::fs::remove_file(drover.work.join("hold")).unwrap();
    until("the branch to move", || by_hand(&drover, "git ls-tree --name-only main").contains("b.txt")).await;
    std::fs::write(last_folder.join("hold"), "").unwrap();
    drover.start().await;

    let release = async {
        appears(&last_folder.join("held")).await;
        std::fs::remove_file(last_folder.join("hold")).unwrap();
    };
    let (last, ()) = tokio::join!(merge(&drover, &sessions[2], json!({})), release);
    assert_eq!((last.status, &last.json["worktree"]), (200, &Value::Null), "{}", last.text);
    let mut seen = "0.txt a.txt".to_owned();
    for (session, name) in sessions.iter().zip(["b", "c", "d"]) {
        seen += &format!(" {name}.txt");
        let landed = change_when(&drover, session, |change| change["has_worktree"] == false).await;
        assert_eq!(json!([landed["status"], text(&landed["checks"][0]["output"]).trim()]), json!(["merged", seen]));
    }
    let checked = change(&drover, &sessions[2]).await["checks"][0]["tree"].take();
    assert_eq!(by_hand(&drover, "git rev-parse main^{tree}; git status --porcelain"), text(&checked));
    assert_eq!(by_hand(&drover, "git rev-list --count --first-parent main"), "5");
}

#[tokio::test]
async fn live_changes_are_warned_of_their_conflict_and_the_second_is_sent_back_to_mend_it() {
    let drover = started().await;
    repository(&drover);
    let first = work(&drover, "FIRST", "echo first > a.txt", json!({})).await;
    let gate = Gate::new();
    let second =
        begin(&drover, "SECOND", vec![shell("echo second > a.txt"), say("done").after(&gate)], json!({})).await;
    for (own, other) in [(&first, &second), (&second, &first)] {
        let warned = change_when(&drover, own, |change| change["overlaps"] != json!([])).await;
        assert_eq!(
            json!([warned["overlaps"][0]["session_id"], warned["overlaps"][0]["paths"]]),
            json!([other, ["a.txt"]])
        );
    }
    assert_holds(&crate::warnings(&drover, &second).await, "a.txt");
    // The warning does not make the older session the one that a command with no id acts on.
    assert_eq!(drover.get("/sessions").await["items"][0]["id"], second);
    gate.open();
    drover.finish(&second).await;

    assert_eq!(merge(&drover, &first, json!({})).await.status, 200);
    change_when(&drover, &second, |change| change["overlaps"] == json!([])).await;
    // The message that sends it back names the commit to merge.
    let base = by_hand(&drover, "git rev-parse main");
    drover.model.on(&base[..7], [shell(&format!("git merge {base}; echo both > a.txt")), say("mended")]);
    let merged = merge(&drover, &second, json!({})).await;
    assert_eq!(merged.status, 200, "{}", merged.text);
    assert_eq!(by_hand(&drover, "cat a.txt; git status --porcelain; git branch"), "both\n* main");
    assert_eq!(drover.events(&second, "change.sent_back").await.len(), 1);
}

#[tokio::test]
async fn a_new_failure_goes_back_to_the_agent_for_a_bounded_number_of_rounds() {
    let drover = started().await;
    repository(&drover);
    let check = |name: &str| json!({"verify": format!("test ! -e strict || test -e {name}.ok || {{ echo NEEDS-$(echo {name}); false; }}"), "rounds": 1});
    let stubborn = work(&drover, "ONE", "touch one", check("one")).await;
    let willing = work(&drover, "TWO", "touch two", check("two")).await;
    by_hand(&drover, "touch strict; git add -A; git commit -qm strict");
    drover.model.on("NEEDS-one", [shell("echo again >> one"), say("it is fine")]);
    drover.model.on("NEEDS-two", [shell("touch two.ok"), say("mended")]);

    let (refused, merged) = tokio::join!(merge(&drover, &stubborn, json!({})), merge(&drover, &willing, json!({})));
    assert_eq!(merged.status, 200, "{}", merged.text);
    refused.refuses(409, "not_merged", "");
    assert_eq!(by_hand(&drover, "echo *"), "a.txt strict two two.ok");
    assert_eq!(drover.events(&stubborn, "change.sent_back").await.len(), 3);
    let left = change(&drover, &stubborn).await;
    assert_eq!(json!([left["status"], left["needs_person"], left["merge"]]), json!(["failed", true, null]));
    assert!(worktree(&drover, &stubborn).await.join("one").exists());
}

#[tokio::test]
async fn a_message_or_a_restored_backup_takes_a_change_out_of_its_queue() {
    let mut drover = started().await;
    drover.write(".gitignore", "hold\nheld\n");
    repository(&drover);
    let verify = json!({"verify": "while [ -e hold ]; do touch held; sleep 0.02; done"});
    let mut sessions = Vec::new();
    for name in ["b", "c", "d"] {
        sessions.push(work(&drover, &format!("ADD-{name}"), &format!("touch {name}.txt"), verify.clone()).await);
    }
    by_hand(&drover, "touch 0.txt; git add -A; git commit -qm meanwhile");
    let front = worktree(&drover, &sessions[0]).await;
    std::fs::write(front.join("hold"), "").unwrap();
    for session in &sessions {
        drover.post(&format!("/changes/{session}/merge"), json!({})).await;
    }
    appears(&front.join("held")).await;
    drover.model.on("MORE", [say("done")]);
    drover.message(&sessions[2], "MORE").await;
    assert_eq!(drover.event(&sessions[2], "merge.stopped", 1).await["by_person"], true);

    drover.cli(&["store", "backup", "backup.db"]).await.exits(0);
    drover.terminate().await;
    crate::backups::put_back(&drover, "backup.db");
    drover.start().await;
    for session in &sessions[..2] {
        let stopped =
            change_when(&drover, session, |change| change["merge"].is_null() && change["needs_person"] == true).await;
        assert_holds(&stopped["attention"]["text"], "restored from a backup");
    }
    assert_eq!(by_hand(&drover, "echo *.txt"), "0.txt a.txt");
    assert_eq!(merge(&drover, &sessions[1], json!({})).await.status, 200);
    assert_eq!(by_hand(&drover, "echo *.txt"), "0.txt a.txt c.txt");
}

#[tokio::test]
async fn a_worktree_that_is_made_from_a_queued_change_outlives_its_merge_and_gc() {
    let drover = started().await;
    drover.write(".gitignore", "hold\nheld\n");
    repository(&drover);
    let verify = json!({"verify": "while [ -e hold ]; do touch held; sleep 0.02; done"});
    let outer = work(&drover, "OUTER", "touch outer", verify).await;
    by_hand(&drover, "touch meanwhile; git add -A; git commit -qm meanwhile");
    let folder = worktree(&drover, &outer).await;
    std::fs::write(folder.join("hold"), "").unwrap();
    drover.post(&format!("/changes/{outer}/merge"), json!({})).await;
    appears(&folder.join("held")).await;
    let inner = drover.session(json!({"worktree": true, "cwd": folder})).await;
    std::fs::write(worktree(&drover, &inner).await.join("inner"), "").unwrap();
    std::fs::remove_file(folder.join("hold")).unwrap();
    change_when(&drover, &outer, |change| change["status"] == "merged" && change["has_worktree"] == false).await;

    by_hand(&drover, &format!("touch -d '2 hours ago' {}.json", folder.display()));
    assert_holds(&drover.post("/gc", json!({})).await["kept"], &inner);
    assert_eq!(drover.get(&format!("/changes/{inner}/diff")).await["changes"][0]["path"], "inner");
}

#[tokio::test]
async fn a_worktree_that_an_earlier_release_stored_is_listed() {
    let mut drover = started().await;
    repository(&drover);
    let session = work(&drover, "OLD", "touch old", json!({})).await;
    drover.crash().await;
    let downgrade = "DROP TABLE changes; DROP INDEX sessions_by_use; ALTER TABLE sessions DROP COLUMN used;
        CREATE INDEX sessions_by_head ON sessions (head); PRAGMA user_version = 9;
        UPDATE events SET type = 'warning.raised', data = '{\"text\": \"old\"}' WHERE type LIKE 'change.%'";
    rusqlite::Connection::open(drover.home.join("drover.db")).unwrap().execute_batch(downgrade).unwrap();
    drover.start().await;
    assert_eq!(listed(&drover, "refresh=false", "/session_id").await, json!([session]));
    change_when(&drover, &session, |change| change["files"] == 1 && change["needs_person"] == true).await;
}
