//! The server is killed at each of its writes to the forge: just before the forge sees it, and just after.

use drover_testkit::forge::{ForgeKind, HeldWrite, PullState, User, Write};
use drover_testkit::within;
use serde_json::json;
use tokio::sync::mpsc::UnboundedReceiver;

use super::scene::Scene;

/// Each write at which the server was killed, and whether the forge had done it.
type Kills = Vec<(Write, bool)>;

/// Kills and restarts the server at each write that is held, until the forge has done `last` and the change rests.
async fn kill_until(scene: &mut Scene, held: &mut UnboundedReceiver<HeldWrite>, id: &str, last: Write) -> Kills {
    let mut kills = Kills::new();
    loop {
        let may_end = kills.contains(&(last, true));
        let write = tokio::select! {
            biased;
            write = within("a write", held.recv()) => write.expect("the proxy"),
            () = scene.at_rest(id), if may_end => return kills,
        };
        eprintln!("killing it at {:?}, which is done: {}", write.write, write.is_done);
        scene.drover.restart().await;
        kills.push((write.write, write.is_done));
    }
}

pub async fn each_write_happens_once_whenever_the_server_is_killed(kind: ForgeKind) {
    let mut scene = Scene::started(kind).await;
    scene.on("Add a greeting", "echo hello > greeting", "It greets.");
    scene.on("Be warmer", "echo warm > greeting", "It is warmer now.");
    scene.on("Add a farewell", "echo bye > farewell", "It says goodbye.");

    let mut held = scene.forge.proxy.hold_writes();
    let id = scene.begin("Add a greeting").await;
    let mut kills = kill_until(&mut scene, &mut held, &id, Write::SetDraft).await;
    scene.forge.people.review_line(User::Owner, 1, ("greeting", 1), "Be warmer").await;
    kills.extend(kill_until(&mut scene, &mut held, &id, Write::Reply).await);
    scene.drover.post(&format!("/changes/{id}/merge"), json!({})).await;
    kills.extend(kill_until(&mut scene, &mut held, &id, Write::DeleteBranch).await);
    scene.ended(&id, "merged").await;
    drop(held);

    let id = scene.begin("Add a farewell").await;
    scene.change_when(&id, "a ready pull", |change| change["pull_request"]["draft"] == false).await;
    let mut held = scene.forge.proxy.hold_writes();
    scene.drover.post(&format!("/sessions/{id}/discard"), json!({})).await;
    kills.extend(kill_until(&mut scene, &mut held, &id, Write::DeleteBranch).await);
    scene.ended(&id, "discarded").await;

    assert_eq!(scene.forge.branches().await, ["main"]);
    let states = Vec::from_iter(scene.forge.people.pulls().await.into_iter().map(|pull| pull.state));
    assert_eq!(states, [PullState::Merged, PullState::Closed]);
    assert_eq!(scene.answers(1).await.len(), 1);
    assert_eq!(scene.forge.look_at("main", &["show", "FETCH_HEAD:greeting"]).await, "warm");
    assert_eq!(
        scene.drover.events(&id, "warning.raised").await.iter().find(|it| it.to_string().contains("forge")),
        None
    );
    scene.assert_checkout_is_untouched();
    assert_each_write_was_made_once(&scene, &kills);
}

fn assert_each_write_was_made_once(scene: &Scene, kills: &[(Write, bool)]) {
    let writes = Vec::from_iter(scene.forge.proxy.exchanges().into_iter().filter(|exchange| exchange.write.is_some()));
    // A forge may refuse a merge while it is still checking the pull, and that is tried again.
    let done =
        Vec::from_iter(writes.iter().filter(|exchange| exchange.status < 300 || exchange.write != Some(Write::Merge)));
    for (index, write) in done.iter().enumerate() {
        let is_repeated = done[..index].iter().any(|earlier| earlier.path == write.path && earlier.body == write.body);
        assert!(!is_repeated && write.status < 300, "{:?} was repeated or refused", write.write);
    }
    for (write, times) in [
        (Write::Push, 3),
        (Write::Open, 2),
        (Write::SetDraft, 2),
        (Write::Reply, 1),
        (Write::Merge, 1),
        (Write::Close, 1),
        (Write::DeleteBranch, 2),
    ] {
        assert_eq!(done.iter().filter(|exchange| exchange.write == Some(write)).count(), times, "{write:?}");
        assert!(kills.contains(&(write, false)) && kills.contains(&(write, true)), "{write:?} in {kills:?}");
    }
    assert!(kills.contains(&(Write::Describe, false)) && kills.contains(&(Write::Describe, true)), "{kills:?}");
}
