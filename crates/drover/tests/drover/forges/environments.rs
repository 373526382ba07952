//! A pull request whose worktree is on another machine.

use drover_testkit::assert_holds;
use drover_testkit::forge::{ForgeKind, PullState, User};
use serde_json::json;

use super::scene::{SECRET, Scene};
use crate::machines::{Machine, by_hand};

#[tokio::test]
#[ignore = "needs the API descriptions, which scripts/test installs"]
async fn a_change_on_another_machine_is_published_updated_and_merged() {
    let mut scene = Scene::started(ForgeKind::Github).await;
    let machine = Machine::by_command(&scene.drover);
    by_hand(&scene.drover, &format!("cp ~/.gitconfig {}", machine.home.display()));
    scene.drover.post("/environments", machine.declaration.clone()).await;
    scene.drover.environment = Some("box".into());
    let Scene { drover, forge } = &scene;
    drover.cli(&["policy", "trust", "--yes", "--env", "box", "-C", &drover.work.display().to_string()]).await.exits(0);

    scene.on("Add a greeting", "echo hello > greeting", "It greets.");
    let id = drover.begin_with("Add a greeting", json!({"pull_request": true, "mode": null})).await;
    let pull = scene.published(&id, "").await;
    assert_holds(
        &drover.get(&format!("/sessions/{id}")).await["worktree"]["path"],
        &machine.home.display().to_string(),
    );
    assert!(pull.body.contains("all-is-well") && !pull.body.contains(SECRET), "{}", pull.body);

    let base = forge.push("main", &[("newer", "\n")]).await;
    drover.cli(&["merge", &id]).await.exits(0);
    scene.ended(&id, "merged").await;
    let merged = scene.pull(pull.number).await;
    assert_eq!(merged.state, PullState::Merged);
    assert_holds(&forge.look_at("main", &["rev-list", &merged.head]).await, &base);
    assert_eq!(forge.look_at("main", &["show", "FETCH_HEAD:greeting"]).await, "hello");
    let given = std::fs::read_to_string(machine.home.join("given")).unwrap();
    assert!(!given.contains(&forge.people.token(User::Bot)));
    scene.assert_checkout_is_untouched();
}
