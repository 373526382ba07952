//! A forge that is down or that refuses gives a clear word in the inbox, and no work is lost.

use std::time::Duration;

use drover_testkit::forge::{ForgeKind, Outage, User};
use drover_testkit::{assert_holds, eventually, say, until};
use serde_json::json;

use super::scene::{SECRET, Scene};
use crate::machines::by_hand;

pub async fn what_the_forge_refuses_is_said_and_nothing_is_lost(kind: ForgeKind) {
    let scene = Scene::started(kind).await;
    let Scene { drover, forge } = &scene;
    let answer = scene.on_with_gate("Add a greeting", "echo hello > greeting", "It greets.");
    let id = scene.begin("Add a greeting").await;
    answer.reached(1).await;

    forge.proxy.play(Some(Outage::Down));
    forge.people.refuse_pushes(true).await;
    answer.open();
    assert_holds(&scene.attention(&id, "unreachable").await, "503");
    forge.proxy.play(None);
    assert_holds(&scene.attention(&id, "refused").await, "protected");
    drover.cli(&["inbox"]).await.exits(0).prints("protected");
    assert_eq!(forge.branches().await, ["main"]);

    forge.people.refuse_pushes(false).await;
    forge.proxy.play(Some(Outage::MissingPermission));
    drover.post(&format!("/changes/{id}/pull_request"), json!({})).await;
    assert_holds(&scene.attention(&id, "unreachable").await, "token");
    forge.proxy.play(None);
    let pull = scene.published(&id, "").await;
    scene.pull_when(pull.number, "the pull to be ready", |pull| !pull.is_draft).await;

    // What is said while the token is refused is heard afterwards.
    drover.model.on("Still there", [say("Yes, still here.")]);
    forge.proxy.play(Some(Outage::ExpiredToken));
    forge.people.comment(User::Owner, pull.number, "Still there?").await;
    assert_holds(&scene.attention(&id, "unreachable").await, "token");
    forge.proxy.play(None);
    scene.answer(pull.number, "Yes, still here.").await;
    scene.published(&id, "").await;

    // Only the poll reads the forge from here on, with one request at a time.
    scene.let_it_poll(pull.number).await;
    scene.at_rest(&id).await;
    keeps_to_a_rate_limit(&scene).await;

    // A secret from the user's ignored files is not pushed.
    scene.on("Document the settings", "cp .env settings.txt", "They are documented.");
    drover.message(&id, "Document the settings").await;
    let said = scene.attention(&id, "refused").await;
    assert!(said.contains("settings.txt") && !said.contains(SECRET), "{said}");
    assert_eq!(forge.head(&pull.branch).await, Some(pull.head));
    assert!(said.contains("Ask the agent"), "{said}");

    // Nor is one from the `env` of Claude Code's settings.
    drover.write("../home/.claude/settings.json", json!({"env": {"API_TOKEN": "hush-4711-0815"}}).to_string());
    scene.on("Add an example", "echo hush-4711-0815 > example.txt", "It has an example.");
    let id = drover.begin_with("Add an example", json!({"worktree": true, "mode": null, "title": "Example"})).await;
    scene.change_when(&id, "the change to be ready", |change| change["status"] == "ready").await;
    drover.cli(&["pr", &id, "--force"]).await;
    let said = scene.attention(&id, "refused").await;
    assert!(said.contains("example.txt") && !said.contains("hush-4711"), "{said}");

    // One in a commit of the user's own is not the agent's to take out. This one is known, since it is the token.
    let token = forge.people.token(User::Bot);
    by_hand(drover, &format!("echo {token} > leaked; git add leaked; git commit -qm 'Leak {token}'"));
    scene.on("Add a farewell", "echo bye > farewell", "It says goodbye.");
    let id = drover.begin_with("Add a farewell", json!({"worktree": true, "mode": null, "title": "Bye"})).await;
    scene.change_when(&id, "the change to be ready", |change| change["status"] == "ready").await;
    drover.cli(&["pr", &id, "--force"]).await;
    let said = scene.attention(&id, "refused").await;
    assert!(said.contains("one of your commits") && said.contains("Leak "), "{said}");
    assert_eq!(forge.people.pulls().await.len(), 1);
}

async fn keeps_to_a_rate_limit(scene: &Scene) {
    let proxy = &scene.forge.proxy;
    proxy.play(Some(Outage::RateLimit(2)));
    until("a request to be limited", || proxy.exchanges().iter().any(|exchange| exchange.status == 429)).await;
    proxy.play(None);
    let limited = proxy.exchanges().into_iter().find(|exchange| exchange.status == 429).expect("a limited request").at;
    let next = eventually("the next poll", async || proxy.exchanges().into_iter().find(|it| it.at > limited)).await;
    assert!(next.at >= limited + Duration::from_secs(2), "{} came {:?} later", next.path, next.at - limited);
}
