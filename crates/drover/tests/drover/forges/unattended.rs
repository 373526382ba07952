//! Work that nobody starts by hand: schedules and workflows that end in a pull request, and a watch that cannot work.

use drover_testkit::forge::{ForgeKind, User};
use drover_testkit::{assert_holds, eventually, say, until};
use serde_json::{Value, json};

use super::scene::Scene;
use crate::{machines::by_hand, text};

const WATCH: &str = "[[forges.own.watch]]\nrepository = \"owner/app\"\nlabel = \"drover\"\ncwd = WORK";

/// Starts a run of a schedule, and waits for its end.
async fn run_now(scene: &Scene, schedule: &Value) -> Value {
    let path = format!("/schedules/{}/runs", text(&schedule["id"]));
    scene.drover.post(&path, json!({})).await;
    eventually("the run's end", async || {
        Some(scene.drover.get(&path).await["items"][0].take()).filter(|run| run["text"].is_string())
    })
    .await
}

#[tokio::test]
#[ignore = "needs the API descriptions, which scripts/test installs"]
async fn a_schedule_and_a_workflow_end_in_pull_requests() {
    let scene = Scene::started(ForgeKind::Github).await;
    let drover = &scene.drover;
    let session = json!({"cwd": drover.work, "pull_request": true, "base": "main"});
    let add = async |name: &str| {
        let fields = json!({"cron": "0 3 1 1 *", "name": name, "prompt": format!("{name} now"), "session": session});
        drover.post("/schedules", fields).await
    };

    scene.on("Greet them now", "echo hello > greeting", "It greets.");
    let greeting = add("Greet them").await;
    let run = run_now(&scene, &greeting).await;
    let pull = scene.published(text(&run["session_id"]), "").await;
    assert!(pull.branch.starts_with("drover/greet-them-"), "{}", pull.branch);
    // This run is skipped only as it is prepared, and the reply waits for that.
    let skipped = drover.cli(&["schedule", "run", text(&greeting["id"])]).await.exits(1).says("run 2 was skipped");
    assert_holds(&skipped.stderr, "is still open");

    drover.model.on("Look around now", [say("All is well.")]);
    let run = run_now(&scene, &add("Look around").await).await;
    scene.ended(text(&run["session_id"]), "discarded").await;

    // Its command comes after the repository's `setup`, and its agent works in the same worktree.
    let steps = "steps: [{id: a, run: 'cp installed farewell'}, {id: b, needs: [a], prompt: 'Wave to them'}]";
    drover.write("../home/.drover/workflows/part.yaml", steps);
    scene.on("Wave to them", "cp farewell wave", "It waves.");
    let run = drover.post("/workflow-runs", json!({"workflow": "part", "session": session})).await;
    let id = text(&run["id"]);
    assert!(scene.published(id, "").await.branch.starts_with("drover/part-"));
    let change = scene.change(id).await;
    assert_eq!(json!([change["files"], change["checks"][0]["passed"]]), json!([2, true]));
    let run = drover.get(&format!("/workflow-runs/{id}")).await;
    assert_eq!([&run["status"], &run["steps"][0]["status"]], ["completed"; 2]);
    assert_eq!(scene.forge.people.pulls().await.len(), 2);
}

/// Waits until the health of the settings has this many errors about forges, and gives them.
async fn watch_errors(scene: &Scene, count: usize) -> Value {
    eventually("the watch's health", async || {
        let status = scene.drover.get("/status").await;
        let section = status["settings"].as_array()?.iter().find(|section| section["section"] == "forges")?;
        (section["errors"].as_array()?.len() == count).then(|| section["errors"].clone())
    })
    .await
}

#[tokio::test]
#[ignore = "needs the API descriptions, which scripts/test installs"]
async fn a_watch_that_cannot_work_says_so_and_starts_its_issue_once_it_can() {
    let mut scene = Scene::new(ForgeKind::Gitlab, WATCH).await;
    let origin = by_hand(&scene.drover, "git remote get-url origin");
    by_hand(&scene.drover, &format!("git remote set-url origin {}", origin.replace("owner/app", "owner/other")));
    // The work begins at the default branch, whichever is checked out.
    by_hand(&scene.drover, "git checkout -qb mine");
    scene.drover.model.on("Explain the app", [say("It needs no change.")]);
    let issue = scene.forge.people.open_issue(User::Owner, "Explain the app", "").await;
    scene.forge.people.label(User::Owner, issue, "drover").await;
    scene.start().await;
    assert_holds(&watch_errors(&scene, 1).await[0], "is a clone of owner/other");
    scene.drover.cli(&["doctor"]).await.prints("is a clone of owner/other");

    by_hand(&scene.drover, &format!("git remote set-url origin {origin}"));
    watch_errors(&scene, 0).await;
    let id = text(&scene.changes().await[0]["session_id"]).to_owned();
    let change = scene.change_when(&id, "its answer", |change| change["status"] == "ready").await;
    assert_eq!([&change["base"], &change["answer"]], ["main", "It needs no change."]);
    let feed = scene.drover.log("/feed").await;
    assert_eq!(feed.iter().filter(|event| event["type"] == "watch.failed").count(), 1);

    // The issue still has its label when its session has gone.
    scene.drover.post(&format!("/sessions/{id}/discard"), json!({})).await;
    assert_eq!(scene.drover.attempt("DELETE", &format!("/sessions/{id}"), Value::Null).await.status, 204);
    scene.drover.restart().await;
    scene.wait_for_polls(|path| path.contains("labels=drover")).await;
    assert_eq!(scene.changes().await, [Value::Null; 0]);
}

#[tokio::test]
#[ignore = "needs the API descriptions, which scripts/test installs"]
async fn a_genuine_webhook_hastens_a_poll_that_is_an_hour_away() {
    let mut scene = Scene::new(ForgeKind::Gitlab, &format!("webhook_secret_env = \"HOOK_KEY\"\n{WATCH}")).await;
    let settings = scene.drover.home.join("config.toml");
    let hourly =
        std::fs::read_to_string(&settings).expect("settings").replace("poll_seconds = 0.3", "poll_seconds = 3600");
    std::fs::write(settings, hourly).expect("settings");
    scene.drover.env.insert("HOOK_KEY".into(), "Zp4nW8vKc2xQ".into());
    scene.start().await;
    let Scene { drover, forge } = &scene;
    until("the first poll", || forge.proxy.exchanges().iter().any(|it| it.path.contains("labels=drover"))).await;
    let deliver = async |forge: &str, token: &str| {
        let request = drover.request("POST", &format!("/api/v1/forges/{forge}/webhook"));
        drover.send(request.header("x-gitlab-token", token).body("{}")).await.status
    };
    assert_eq!([deliver("own", "wrong").await, deliver("other", "Zp4nW8vKc2xQ").await], [401, 401]);

    drover.model.on("Explain the app", [say("It needs no change.")]);
    forge.people.open_issue(User::Owner, "Explain the app", "@bot, please").await;
    assert_eq!(deliver("own", "Zp4nW8vKc2xQ").await, 202);
    eventually("the issue's session", async || scene.changes().await.pop()).await;
}
