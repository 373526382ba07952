//! Deleting a session whose change has had a pull request.

use drover_testkit::forge::{ForgeKind, Outage, PullState};
use serde_json::json;

use super::scene::Scene;

#[tokio::test]
#[ignore = "needs the API descriptions, which scripts/test installs"]
async fn a_deletion_that_follows_a_discard_lets_the_pull_request_be_closed_first() {
    let scene = Scene::started(ForgeKind::Gitlab).await;
    scene.on("Add a greeting", "echo hello > greeting", "It greets.");
    let id = scene.begin("Add a greeting").await;
    let number = scene.published(&id, "").await.number;
    let path = format!("/sessions/{id}");
    scene.drover.attempt("DELETE", &path, json!({})).await.refuses(409, "unmerged_work", "is open");

    scene.forge.proxy.play(Some(Outage::Down));
    scene.drover.post(&format!("{path}/discard"), json!({})).await;
    scene.forge.proxy.play(None);
    assert_eq!(scene.drover.attempt("DELETE", &path, json!({})).await.status, 204);
    assert_eq!(scene.pull(number).await.state, PullState::Closed);
    assert_eq!(scene.forge.branches().await, ["main"]);
}
