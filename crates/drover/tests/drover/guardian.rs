//! What a turn's work must pass, and the deadlines of turns and interactions.

use drover_testkit::{Gate, Reply, Role, assert_holds, call, is_alive, say, until};
use serde_json::json;

use crate::{HOLD, shell, started, text};

#[tokio::test]
async fn a_turn_completes_only_once_its_command_passes() {
    let drover = started().await;
    drover.model.on("MARK", [say("too early")]);
    drover.model.on("NOT-YET", [shell("touch fixed"), say("mended")]);
    drover
        .cli(&["run", "--verify", "test -e fixed || { echo NOT-YET; false; }", "MARK"])
        .await
        .exits(0)
        .prints("mended")
        .says("verify: fail");

    drover.model.on("NEVER", [say("I insist")]);
    let never = ["run", "--rounds", "2", "--verify", "echo x >> tries; echo NEVER; false", "MARK"];
    drover.cli(&never).await.exits(1).says("after round 2").says("NEVER");
    assert_eq!(drover.read("tries"), "x\nx\n");
    drover.cli(&["run", "--verify", " ", "MARK"]).await.exits(2).says("must be a command");
}

#[tokio::test]
async fn its_command_runs_once_across_a_crash_and_in_the_sandbox() {
    let mut drover = started().await;
    drover.model.on("MARK", [say("done")]);
    let session = drover.session(json!({"mode": "ask"})).await;
    drover
        .post(
            &format!("/sessions/{session}/messages"),
            json!({"text": "MARK", "verify": format!("echo x >> ran; touch ../escaped; {HOLD}")}),
        )
        .await;
    until("the command", || !drover.read("ran").is_empty()).await;
    drover.restart().await;
    drover.write("go", "");
    drover.finish(&session).await;
    assert!(drover.read("ran") == "x\n" && !drover.work.with_file_name("escaped").exists());
}

#[tokio::test]
async fn a_reviewer_sees_the_task_and_the_diff_can_only_read_and_sends_its_findings_back() {
    let drover = started().await;
    drover.model.on("THE-JOB", [shell("echo FIRST > made"), say("my claim")]);
    drover.model.on("- SAY-SECOND", [shell("echo SECOND > made"), say("mended")]);
    // The longest mark counts, and a reviewer's message has the task in it too.
    drover.model.on("@@\n+FIRST", [shell("touch meddled"), say(r#"{"verdict": "fail", "findings": ["SAY-SECOND"]}"#)]);
    drover.model.on("@@\n+SECOND", [say(r#"{"verdict": "pass", "findings": []}"#)]);
    drover
        .cli(&["run", "--mode", "full", "--review", "--review-model", "anthropic/m", "THE-JOB"])
        .await
        .exits(0)
        .prints("mended");
    let review = drover.model.last("@@\n+FIRST");
    assert!(
        review.mentions("THE-JOB")
            && review.mentions("my claim")
            && review.path.ends_with("/messages")
            && !drover.work.join("meddled").exists()
    );
    assert_eq!(review.tools, ["read", "shell", "process", "grep", "glob"]);
    drover.cli(&["run", "--review", "--review-agent", "nobody", "THE-JOB"]).await.exits(2).says("unknown agent");
}

#[tokio::test]
async fn a_reviewer_runs_tests_that_write_and_the_workspace_stays_as_it_was() {
    let drover = started().await;
    drover.write("code", "RIGHT\n");
    drover.model.on("MARK", [say("done")]);
    let build = shell("mkdir build && cp code build/out && echo meddled > code");
    let pass = say(r#"{"verdict": "pass", "findings": []}"#);
    drover.model.on("What the agent says", [build, shell("cat build/out"), pass]);
    drover.cli(&["run", "--mode", "auto", "--review", "MARK"]).await.exits(0);
    assert_eq!(drover.model.last("What the agent says").texts(Role::Tool)[1], "RIGHT\n");
    assert!(drover.read("code") == "RIGHT\n" && !drover.work.join("build").exists());
}

#[tokio::test]
async fn a_reviewer_that_errs_or_runs_late_is_no_pass() {
    let drover = started().await;
    drover.model.on("MARK", [say("done")]);
    drover.model.on("What the agent says", [Reply::status(400, json!({"error": {"message": "NO-CREDIT"}}))]);
    drover
        .cli(&["run", "--review", "MARK"])
        .await
        .exits(1)
        .says("the reviewer gave no verdict after round 3")
        .says("NO-CREDIT");
    assert_eq!(drover.model.seen("MARK").len(), 1);

    drover.configure("deadlines.review_seconds = 0.3", "");
    drover
        .model
        .on("What it has changed", [Reply::new().wait(&Gate::new()).say(r#"{"verdict": "pass", "findings": []}"#)]);
    drover.cli(&["run", "--review", "--rounds", "1", "MARK"]).await.exits(1).says("passed its deadline");
}

#[tokio::test]
async fn an_interaction_expires_even_while_no_server_runs_and_the_model_is_told() {
    let mut drover = started().await;
    drover.configure("deadlines.interaction_seconds = 1", "");
    drover.model.on("MARK", [shell("touch ran"), call("ask", json!({"question": "Well?"})), say("done")]);
    let session = drover.begin_with("MARK", json!({"mode": "ask"})).await;
    let opened = drover.event(&session, "interaction.opened", 1).await;
    drover.restart().await;
    drover.finish(&session).await;
    let asked = drover.get(&format!("/interactions/{}", text(&opened["id"]))).await;
    assert!(
        asked["expires_at"].is_string()
            && asked["resolution"]["decision"] == "deny"
            && !drover.work.join("ran").exists()
    );
    assert_eq!(drover.event(&session, "interaction.resolved", 2).await["resolution"]["decision"], "dismiss");
    assert_holds(&drover.event(&session, "tool.finished", 2).await["output"], "Nobody answered in time");
}

#[tokio::test]
async fn a_turn_fails_at_its_deadline_and_its_commands_end() {
    let drover = started().await;
    drover.model.on("MARK", [shell("echo $$ > pid; sleep 600")]);
    drover.cli(&["run", "--mode", "full", "--timeout", "2s", "MARK"]).await.exits(1).says("passed its deadline");
    assert!(drover.read("pid").trim().parse().ok().is_none_or(|id| !is_alive(id)));
}
