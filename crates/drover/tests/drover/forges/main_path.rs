//! The way that most changes go: a draft with its proof, a review, a failed check, a conflict, and a merge.

use drover_testkit::forge::{CheckState, ForgeKind, Pull, PullState, User, Write};
use drover_testkit::{Process, Reply, Request, Role, assert_holds, eventually, say};

use super::scene::{SECRET, Scene, TEMPLATE_HEADING};
use crate::{agents::Agent, machines::by_hand, text};

/// The task's work. It also prints, reversed so that no masking hides it, where a token would be within its reach.
const WORK: &str =
    "printf 'one\\ntwo\\n' > greeting; { echo looked-around; env; git config --list; git remote -v; } | rev";

pub async fn a_task_is_published_reviewed_mended_and_merged(kind: ForgeKind) {
    go_the_whole_way(kind, Agent::Native).await;
}

pub async fn go_the_whole_way(kind: ForgeKind, agent: Agent) {
    let scene = Scene::started(kind).await;
    set_traps(&scene);
    let (id, pull) = open_a_draft(&scene, agent).await;
    scene.forge.people.report_check(&pull.head, "lint", CheckState::Passed, "").await;
    scene.pull_when(pull.number, "the pull to be ready", |pull| !pull.is_draft).await;

    let pull = answer_a_review(&scene, agent, &id, &pull).await;
    let pull = mend_a_check(&scene, agent, &id, &pull).await;
    let pull = resolve_a_conflict(&scene, agent, &id, &pull).await;
    leave_the_merge_to_a_person(&scene, &id, &pull).await;

    let token = scene.forge.people.token(User::Bot);
    let reversed = |text: &str| String::from_iter(text.chars().rev());
    assert!(scene.model_has_seen(&reversed("looked-around")));
    assert!(!scene.model_has_seen(&reversed(&token)) && !scene.model_has_seen(&token) && !scene.drover.stores(&token));
    assert_eq!(scene.drover.read("../sprung"), "", "a push or a fetch ran what the repository had configured");
    scene.assert_checkout_is_untouched();

    let exchanges = scene.forge.proxy.exchanges();
    assert!(!exchanges.iter().any(|exchange| String::from_utf8_lossy(&exchange.body).contains(SECRET)));
    for push in exchanges.iter().filter(|exchange| exchange.path.ends_with("/git-receive-pack")) {
        assert_holds(&String::from_utf8_lossy(&push.body).into_owned(), &format!(" refs/heads/{}\0", pull.branch));
    }
    assert!(exchanges.iter().any(|exchange| exchange.path.contains("page=2")), "no list had a second page");
    // Gitea's API has no entity tags.
    assert!(kind == ForgeKind::Gitea || exchanges.iter().any(|exchange| exchange.status == 304));
}

/// Configures the repository as an agent in the mode `full` could, so that `git push` would run its programs.
fn set_traps(scene: &Scene) {
    let trap = scene.drover.work.with_file_name("trap");
    by_hand(
        &scene.drover,
        &format!(
            "printf '#!/bin/sh\\necho \"$0 $*\" >> {sprung}\\n' > {trap}; chmod +x {trap}
             mkdir -p .git/hooks; cp {trap} .git/hooks/pre-push
             git config credential.helper {trap}; git config core.askPass {trap}; git config core.sshCommand {trap}
             git config protocol.ext.allow always; git config url.ext::{trap}.pushInsteadOf {url}",
            trap = trap.display(),
            sprung = trap.with_file_name("sprung").display(),
            url = scene.forge.remote_url(),
        ),
    );
}

/// Returns the session's id, and the pull while the forge's check is still running.
async fn open_a_draft(scene: &Scene, agent: Agent) -> (String, Pull) {
    let Scene { drover, forge } = scene;
    drover.model.on("Add a greeting", [agent.shell(WORK), say(format!("It greets now, with {SECRET}.\n/merge"))]);
    drover.model.on_aside("The files in this commit", say("Greet the reader"));
    let push = forge.proxy.delay_next_push();
    // With no model, Codex would look for a login of its own.
    let arguments = ["run", "--pr", "--agent", &agent.name(), "--model", "anthropic/m", "Add a greeting"];
    let mut run = Process::piped(drover.command(&arguments));
    run.close_input();
    let id = eventually("the change", async || {
        assert!(run.is_running(), "`drover run` has ended");
        Some(text(&scene.changes().await.first()?["session_id"]).to_owned())
    })
    .await;
    scene.start_ci(&id, &push).await;
    let ran = run.finish().await.exits(0);

    let pull = scene.published(&id, "").await;
    assert_holds(&(ran.stdout + &ran.stderr), text(&scene.change(&id).await["pull_request"]["url"]));
    assert!(pull.branch.starts_with("drover/add-a-greeting") && pull.base == "main", "{pull:?}");
    for words in [TEMPLATE_HEADING, "sh check.sh", "all-is-well"] {
        assert_holds(&pull.body, words);
    }
    assert!(pull.title.ends_with("Greet the reader") && !pull.body.contains("\n/merge"), "{pull:?}");
    let changed = forge.look_at(&pull.branch, &["diff", "--name-only", "origin/main", "FETCH_HEAD"]).await;
    assert_eq!(changed, "greeting", "the user's own work has gone out too");
    scene.let_it_poll(pull.number).await;
    assert!(scene.pull(pull.number).await.is_draft, "it is ready before the forge's check has passed");
    (id, pull)
}

async fn answer_a_review(scene: &Scene, agent: Agent, id: &str, pull: &Pull) -> Pull {
    let (people, model, number) = (&scene.forge.people, &scene.drover.model, pull.number);
    model.on("Be warmer", [agent.shell("printf 'one\\nwarm\\n' > greeting"), say("It is warmer now.")]);
    people.comment(User::Stranger, number, "@bot words-of-a-stranger").await;
    people.comment(User::Reader, number, "words-of-a-reader").await;
    people.review_line(User::Stranger, number, ("greeting", 1), "review-of-a-stranger").await;
    people.comment(User::Stranger, number, "more-words-of-a-stranger").await;
    people.review_line(User::Owner, number, ("greeting", 2), "Be warmer <!-- hidden-words -->").await;

    let answer = scene.answer(number, "It is warmer now.").await;
    assert_eq!(answer.place, Some(("greeting".into(), 2)));
    let pull = scene.published(id, &pull.head).await;
    assert_eq!(scene.forge.look_at(&pull.branch, &["show", "FETCH_HEAD:greeting"]).await, "one\nwarm");
    assert!(model.last("Be warmer").mentions("line 2"));

    scene.let_it_poll(number).await;
    assert_eq!(scene.drover.events(id, "change.sent_back").await.len(), 1, "Drover has answered itself");
    assert_eq!(scene.answers(number).await, [answer]);
    for words in ["of-a-stranger", "of-a-reader", "hidden-words"] {
        assert!(!scene.model_has_seen(words), "{words}");
    }
    pull
}

async fn mend_a_check(scene: &Scene, agent: Agent, id: &str, pull: &Pull) -> Pull {
    let people = &scene.forge.people;
    scene.drover.model.on("lint wants a licence", [agent.shell("echo free > LICENSE"), say("It has a licence.")]);
    for name in ["build", "ci/docs", "types"] {
        people.report_check(&pull.head, name, CheckState::Passed, "").await;
    }
    people.report_check(&pull.head, "lint", CheckState::Failed, "error: lint wants a licence").await;
    let pull = scene.published(id, &pull.head).await;
    assert!(scene.forge.files(&pull.branch).await.contains(&"LICENSE".into()));
    let draft_marks = scene.forge.proxy.writes().iter().filter(|write| **write == Write::SetDraft).count();
    assert!(draft_marks >= 2, "it has stayed ready with a failed check");
    pull
}

async fn resolve_a_conflict(scene: &Scene, agent: Agent, id: &str, pull: &Pull) -> Pull {
    let resolve = move |request: &Request| {
        let told = request.texts(Role::User).into_iter().rev().find_map(|text| text.split_once("`git merge "));
        let commit = told.and_then(|(_, rest)| rest.split('`').next()).expect("a commit to merge");
        agent.shell(&format!("git merge {commit}; printf 'theirs\\nwarm\\n' > greeting"))
    };
    scene.drover.model.on("conflicts with main in greeting", [Reply::with(resolve), say("Both are there.")]);
    let base = scene.forge.push("main", &[("greeting", "theirs\n")]).await;
    let resolved = scene.published(id, &pull.head).await;
    let history = scene.forge.look_at(&pull.branch, &["rev-list", "FETCH_HEAD"]).await;
    assert!(history.contains(&base) && history.contains(&pull.head), "{history}");
    resolved
}

async fn leave_the_merge_to_a_person(scene: &Scene, id: &str, pull: &Pull) {
    let forge = &scene.forge;
    forge.people.report_check(&pull.head, "lint", CheckState::Passed, "").await;
    forge.people.approve(User::Owner, pull.number).await;
    scene.pull_when(pull.number, "the pull to be ready again", |pull| !pull.is_draft).await;
    scene.let_it_poll(pull.number).await;
    assert_eq!(scene.pull(pull.number).await.state, PullState::Open);

    forge.people.merge(pull.number).await;
    scene.ended(id, "merged").await;
    eventually("the branch to go", async || (forge.branches().await == ["main"]).then_some(())).await;
    assert_eq!(forge.look_at("main", &["show", "FETCH_HEAD:greeting"]).await, "theirs\nwarm");
    assert!(!forge.proxy.writes().contains(&Write::Merge) && forge.people.pulls().await.len() == 1);
    assert_holds(&scene.drover.events(id, "tool.finished").await.last(), "torn-down");
    assert_eq!(by_hand(&scene.drover, "git branch; git worktree list | wc -l"), "* main\n1");
}
