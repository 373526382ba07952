//! When Drover stops mending a pull request, and asks.

use drover_testkit::forge::{CheckState, ForgeKind, PullState, User};
use drover_testkit::{assert_holds, say};

use super::scene::Scene;
use crate::{machines::by_hand, text};

pub async fn it_asks_when_the_base_fails_or_a_person_commits(kind: ForgeKind) {
    let scene = Scene::started(kind).await;
    let Scene { drover, forge } = &scene;
    scene.on("Add a greeting", "echo hello > greeting", "It greets.");
    let id = scene.begin("Add a greeting").await;
    let pull = scene.published(&id, "").await;

    let base = forge.head("main").await.expect("a base");
    for commit in [&base, &pull.head] {
        forge.people.report_check(commit, "ci/flaky", CheckState::Failed, "broken-everywhere").await;
    }
    assert_holds(&scene.attention(&id, "base_fails").await, "ci/flaky");
    drover.cli(&["merge", &id]).await.exits(1).says("ci/flaky");
    forge.people.report_check(&pull.head, "ci/flaky", CheckState::Passed, "").await;
    scene.published(&id, "").await;
    assert!(!scene.model_has_seen("broken-everywhere"));

    // The person commits while the agent is at work, so Drover has a commit of its own to push.
    let answer = scene.on_with_gate("Be warmer", "echo warm > greeting", "It is warmer now.");
    forge.people.comment(User::Owner, pull.number, "Be warmer").await;
    answer.reached(1).await;
    let theirs = forge.push(&pull.branch, &[("by-hand", "theirs\n")]).await;
    answer.open();
    assert_holds(&scene.attention(&id, "other_commit").await, &theirs[..10]);
    scene.let_it_poll(pull.number).await;
    assert_eq!(forge.head(&pull.branch).await, Some(theirs.clone()));

    drover.cli(&["pr", &id]).await.exits(0);
    let pull = scene.published(&id, &pull.head).await;
    assert_holds(&forge.look_at(&pull.branch, &["rev-list", "FETCH_HEAD"]).await, &theirs);
    assert_eq!(
        forge.look_at(&pull.branch, &["show", "FETCH_HEAD:greeting", "FETCH_HEAD:by-hand"]).await,
        "warm\ntheirs"
    );
    assert_eq!(scene.answer(pull.number, "It is warmer now.").await.place, None);

    // A close ends the change. Neither the forge's branch nor an edit that was never pushed is lost.
    let worktree = drover.get(&format!("/sessions/{id}")).await["worktree"]["path"].take();
    by_hand(drover, &format!("echo late > {worktree}/late"));
    forge.people.close(pull.number).await;
    let kept_on = drover.event(&id, "worktree.closed", 1).await["kept_on"].take();
    assert_holds(&scene.attention(&id, "not_merged").await, text(&kept_on));
    drover.cli(&["discard", "--yes", &id]).await.exits(0);
    scene.ended(&id, "discarded").await;
    assert_eq!(by_hand(drover, &format!("git show {kept_on}:late")), "late");
    assert_eq!(forge.head(&pull.branch).await, Some(pull.head));
    scene.assert_checkout_is_untouched();
}

pub async fn it_asks_after_five_rounds_and_merges_when_told(kind: ForgeKind) {
    let scene = Scene::started(kind).await;
    let Scene { drover, forge } = &scene;
    scene.on("Add a greeting", "echo hello > greeting", "It greets.");
    let id = scene.begin("Add a greeting").await;
    let pull = scene.published(&id, "").await;

    for round in 1..=6 {
        drover.model.on(&format!("question-{round}"), [say(format!("answer-{round}"))]);
        forge.people.comment(User::Owner, pull.number, &format!("question-{round}")).await;
        if round <= 5 {
            scene.answer(pull.number, &format!("answer-{round}")).await;
        }
    }
    assert_holds(&scene.attention(&id, "not_mended").await, "5 rounds");
    assert!(!scene.model_has_seen("question-6"));
    drover.cli(&["pr", &id]).await.exits(0);
    scene.answer(pull.number, "answer-6").await;

    // The base has moved, and the two together fail the check. That is found and mended before the merge.
    scene.on("fails on the change as it would be merged", "rm broken", "It passes again.");
    forge.push("main", &[("broken", "\n"), ("newer", "\n")]).await;
    // It moves once more after the check, so the change is brought up to date and checked again.
    let push = forge.proxy.delay_next_push();
    let move_base = async {
        push.reached(1).await;
        forge.push("main", &[("newest", "\n")]).await;
        push.open();
    };
    let arguments = ["merge", &id];
    tokio::join!(drover.cli(&arguments), move_base).0.exits(0);
    scene.ended(&id, "merged").await;
    assert_eq!(scene.pull(pull.number).await.state, PullState::Merged);
    let merged_tree = forge.look_at("main", &["rev-parse", "FETCH_HEAD^{tree}"]).await;
    assert_eq!(scene.change(&id).await["checks"][0]["tree"], merged_tree);
    let files = forge.files("main").await;
    assert_eq!(["greeting", "newer", "broken"].map(|name| files.contains(&name.into())), [true, true, false]);
    scene.assert_checkout_is_untouched();
}
