//! Starting from the forge, with a label or a mention, and ending there with `auto_merge`.

use drover_testkit::forge::{CheckState, ForgeKind, PullState, User};
use drover_testkit::{assert_holds, eventually, say};

use super::scene::Scene;
use crate::text;

const WATCH: &str =
    "auto_merge = true\n[[forges.own.watch]]\nrepository = \"owner/app\"\nlabel = \"drover\"\ncwd = WORK";

pub async fn a_label_or_a_mention_starts_one_session(kind: ForgeKind) {
    let mut scene = Scene::new(kind, WATCH).await;
    let people = &scene.forge.people;
    let unlabelled = people.open_issue(User::Owner, "unasked-one", "").await;
    let by_reader = people.open_issue(User::Reader, "unasked-two", "").await;
    people.label(User::Reader, by_reader, "drover").await;
    people.label(User::Owner, unlabelled, "bug").await;
    scene.start().await;
    let_it_watch(&scene).await;
    scene.forge.people.comment(User::Stranger, unlabelled, "@bot unasked-three").await;

    start_from_a_label(&mut scene).await;
    start_from_a_mention(&mut scene).await;

    // Both issues are still open, and still have their label and their mention.
    scene.drover.restart().await;
    let_it_watch(&scene).await;
    assert_eq!(scene.changes().await.len(), 2);
    assert_eq!(scene.forge.people.pulls().await.len(), 2);
    assert!(!scene.model_has_seen("unasked-") && !scene.model_has_seen("hidden-words"));
    scene.assert_checkout_is_untouched();
}

async fn let_it_watch(scene: &Scene) {
    scene.wait_for_polls(|path| path.contains("labels=drover") && !path.contains("page=2")).await;
}

/// Waits for the session that an issue has started, and returns its id.
async fn session_of(scene: &Scene, issue: u64) -> String {
    eventually("the issue's session", async || {
        scene.forge.assert_as_described();
        let change = scene.changes().await.into_iter().find(|change| change["issue"]["number"] == issue)?;
        Some(text(&change["session_id"]).to_owned())
    })
    .await
}

/// Anyone may write the issue: it is the label that needs the right to write.
async fn start_from_a_label(scene: &mut Scene) {
    let answer = scene.on_with_gate("Add a greeting", "echo hello > greeting", "It greets.");
    let people = &scene.forge.people;
    let issue = people.open_issue(User::Stranger, "Add a greeting", "Be polite. <!-- hidden-words -->").await;
    people.label(User::Owner, issue, "drover").await;
    let id = session_of(scene, issue).await;
    answer.reached(1).await;
    let log = scene.drover.log(&format!("/sessions/{id}/events")).await;
    assert_eq!(log[0]["data"]["lineage"]["budget"]["usd"], 10.0);
    let task = log.iter().find(|event| event["type"] == "message.added").expect("the task");
    assert!(task["data"]["terms"]["deadline"].is_string(), "{task}");
    scene.drover.restart().await;
    let push = scene.forge.proxy.delay_next_push();
    answer.open();
    scene.start_ci(&id, &push).await;
    let pull = scene.published(&id, "").await;
    assert_holds(&pull.body, &format!("#{issue}"));
    assert!(scene.model_has_seen("Be polite."));

    // A request for changes holds the merge back, even when it has been answered. A stranger cannot lift it.
    let people = &scene.forge.people;
    scene.drover.model.on("Is this polite", [say("It is.")]);
    people.review_line(User::Owner, pull.number, ("greeting", 1), "Is this polite?").await;
    scene.answer(pull.number, "It is.").await;
    people.approve(User::Stranger, pull.number).await;
    people.report_check(&pull.head, "lint", CheckState::Passed, "").await;
    scene.pull_when(pull.number, "the pull to be ready", |pull| !pull.is_draft).await;
    scene.let_it_poll(pull.number).await;
    assert_eq!(scene.pull(pull.number).await.state, PullState::Open);

    people.approve(User::Owner, pull.number).await;
    scene.ended(&id, "merged").await;
    assert_eq!(scene.pull(pull.number).await.state, PullState::Merged);
}

/// The mention comes while no server runs. Its check fails, so its pull stays a draft and is not merged.
async fn start_from_a_mention(scene: &mut Scene) {
    scene.on("please take this", "echo bye > farewell; touch broken", "It says goodbye.");
    scene.drover.model.on("must pass", [say("I cannot mend it.")]);
    scene.drover.crash().await;
    let issue = scene.forge.people.open_issue(User::Owner, "Add a farewell", "").await;
    scene.forge.people.comment(User::Owner, issue, "@bot please take this").await;
    scene.drover.start().await;
    let id = session_of(scene, issue).await;
    let change = scene.change_when(&id, "the change to need a person", |change| change["needs_person"] == true).await;
    assert_eq!(change["checks"][0]["passed"], false);

    scene.drover.cli(&["pr", &id]).await;
    let change = scene.change_when(&id, "a pull request", |change| change["pull_request"].is_object()).await;
    let number = change["pull_request"]["number"].as_u64().expect("a number");
    scene.let_it_poll(number).await;
    let pull = scene.pull(number).await;
    assert!(pull.is_draft && pull.state == PullState::Open, "{pull:?}");
    assert_eq!(change["task"], "Add a farewell\n\n@bot please take this");

    // A later mention reaches the same session, and the first is not sent again.
    scene.drover.model.on("please also wave", [say("It waves.")]);
    scene.forge.people.comment(User::Owner, issue, "@bot please also wave").await;
    eventually("the later mention", async || scene.model_has_seen("please also wave").then_some(())).await;
    let_it_watch(scene).await;
    let log = scene.drover.log(&format!("/sessions/{id}/events")).await;
    let messages = log.iter().filter(|event| event["type"] == "message.added").map(|event| &event["data"]);
    let asks: Vec<_> = messages.filter(|message| text(&message["text"]).contains("@bot")).collect();
    assert!(matches!(asks[..], [_, later] if later["terms"]["deadline"].is_string()), "{asks:?}");
}
