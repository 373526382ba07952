use drover_testkit::{Reply, assert_holds, call, say, until};
use serde_json::json;

use super::{KIB, over};
use crate::{
    HOLD,
    machines::{by_hand, repository},
    shell, started, text,
};

#[tokio::test]
async fn a_parent_awaits_so_many_children_and_hears_so_much_of_each() {
    let drover = started().await;
    drover.configure("turn_limits.children = 0", "");
    drover.model.on("TALK", [say(over(48 * KIB))]);
    let told = drover.calls(json!({}), &[("spawn", json!({"task": "TALK"}))]).await.remove(0);
    assert_holds(&told["output"], "[…]");

    drover.model.on("LINGER", [shell(&format!("touch held; {HOLD}"))]);
    let spawn = json!({"task": "LINGER", "background": true});
    drover.model.on("MANY", [(0..=100).fold(Reply::new(), |reply, _| reply.call("spawn", spawn.clone())), say("done")]);
    let session = drover.begin("MANY").await;
    drover.event(&session, "tool.finished", 101).await;
    assert_holds(&drover.events(&session, "tool.finished").await, "100 children are at work already");
    assert_eq!(drover.events(&session, "child.started").await.len(), 100);
    until("a child to be at work", || drover.work.join("held").exists()).await;
}

#[tokio::test]
async fn a_session_has_so_many_children_in_all_and_one_more_leaves_no_worktree() {
    let mut drover = started().await;
    repository(&drover);
    drover.model.on("WORK", [say("worked")]);
    drover.model.on("PARENT", [call("spawn", json!({"task": "WORK"})), say("done")]);
    let session = drover.begin("PARENT").await;
    drover.finish(&session).await;
    drover.crash().await;
    let repeat = format!(
        "WITH RECURSIVE n(i) AS (VALUES (1) UNION SELECT i + 1 FROM n WHERE i < 9999)
         INSERT INTO events SELECT head + i, session_id, at, type, data FROM n, store, events WHERE type = 'child.started';
         UPDATE store SET head = head + 9999;
         UPDATE sessions SET head = (SELECT head FROM store) WHERE id = '{session}'"
    );
    rusqlite::Connection::open(drover.home.join("drover.db")).unwrap().execute_batch(&repeat).unwrap();
    drover.start().await;
    drover.model.on("ANOTHER", [call("spawn", json!({"task": "WORK", "worktree": true})), say("done")]);
    drover.message(&session, "ANOTHER").await;
    assert_holds(&drover.event(&session, "tool.finished", 2).await["output"], "the limit is 10000");
    let leftovers = "git branch --list 'drover/*'; ls -d .git/drover ~/.drover/worktrees/* 2>/dev/null || true";
    until("the child's worktree to go", || by_hand(&drover, leftovers).is_empty()).await;
}

#[tokio::test]
async fn a_reviewer_sees_part_of_long_work_and_screens_no_long_approval() {
    let drover = started().await;
    drover.model.on("JOB", [shell("seq 100000 > made"), say("made")]);
    drover.model.on("What the agent says", [say(r#"{"verdict": "pass", "findings": []}"#)]);
    drover.cli(&["run", "--mode", "full", "--review", "JOB"]).await.exits(0);
    let review = drover.model.last("What the agent says");
    assert!(review.mentions("[…]") && review.mentions("+100000\n") && !review.mentions("+50000\n"));

    drover.model.on("TOP", [call("spawn", json!({"task": "WRITER", "mode": "ask"})), say("done")]);
    drover.model.on("WRITER", [call("write", json!({"path": "long", "content": "a line\n".repeat(30_000)}))]);
    drover.model.on("+a line\n+a line", [say(r#"{"verdict": "allow", "reason": "fine"}"#)]);
    let top = drover.session(json!({"mode": "auto"})).await;
    drover.post(&format!("/sessions/{top}/messages"), json!({"text": "TOP", "screen": {}})).await;
    assert_holds(&drover.pending().await["title"], "long");
    assert!(!drover.model.requests().iter().any(|request| request.mentions("+a line")));
}

#[tokio::test]
async fn a_schedule_has_so_many_open_runs() {
    let drover = started().await;
    drover.model.on("MARK", [shell(HOLD)]);
    let session = json!({"cwd": drover.work, "mode": "full"});
    let schedule = json!({"cron": "0 0 1 1 *", "prompt": "MARK", "overlap": "queue", "session": session});
    let path = format!("/schedules/{}/runs", text(&drover.post("/schedules", schedule).await["id"]));
    for _ in 0..=100 {
        drover.post(&path, json!({})).await;
    }
    let runs = drover.get(&path).await["items"].take();
    assert_eq!(
        [&runs[0]["status"], &runs[0]["text"], &runs[1]["status"]],
        ["skipped", "too many runs are active", "pending"]
    );
}
