//! What the trait `Forge` promises, on a real Gitea and on local servers that play GitHub and GitLab.
#![allow(clippy::unwrap_used)]

use drover_config::Settings;
use drover_forges::{Error, Forge, Forges, NewPull, Repository, Verdict, text};
use drover_protocol::{ForgeCheckState, PullRequestState, Timestamp, Variables};
use drover_testkit::eventually;
use drover_testkit::forge::{self as server, CheckState, ForgeKind, User};

const BRANCH: &str = "drover/a-task";

#[tokio::test]
#[ignore = "needs Gitea, which scripts/test installs"]
async fn gitea() {
    keeps_the_contract(ForgeKind::Gitea).await;
}

#[tokio::test]
#[ignore = "needs GitHub's API description, which scripts/test installs"]
async fn github() {
    keeps_the_contract(ForgeKind::Github).await;
}

#[tokio::test]
async fn gitlab() {
    keeps_the_contract(ForgeKind::Gitlab).await;
}

async fn keeps_the_contract(kind: ForgeKind) {
    let server = server::Forge::start(kind, &[("README.md", "An app\n")]).await;
    let Repository { api, git } = open(&server).await;
    assert_eq!(api.own_login().await.unwrap(), "bot");
    assert_eq!(api.default_branch().await.unwrap(), "main");
    for (login, may) in [("owner", true), ("bot", true), ("reader", false), ("stranger", false), ("nobody", false)] {
        assert_eq!(api.may_write(login).await.unwrap(), may, "{login}");
    }

    let head = server.branch_off(BRANCH, &[("greeting", "one\ntwo\n")]).await;
    assert_eq!(git.branch_head(BRANCH).await.unwrap(), Some(head.clone()));
    assert_eq!(api.branch_head(BRANCH).await.unwrap(), Some(head.clone()));
    assert_eq!(api.branch_head("drover/another").await.unwrap(), None);
    let number = opens_a_draft(&*api, &head).await;
    reads_and_answers_reviews(&*api, &server, number).await;
    reads_checks(&*api, &server, &head).await;
    merges_only_the_commit_that_it_is_given(&*api, number, &head).await;
    finds_issues(&*api, &server).await;

    let base = server.head("main").await.unwrap();
    assert!(git.push(BRANCH, Some(&base), None, None).await.is_err(), "it has deleted a branch that had moved");
    git.push(BRANCH, Some(&head), None, None).await.unwrap();
    assert_eq!(server.branches().await, ["main"]);
    assert_eq!(api.pulls_from(BRANCH).await.unwrap()[0].state, PullRequestState::Merged);
}

async fn open(server: &server::Forge) -> Repository {
    let (kind, url) = (server.kind.name(), server.proxy.url());
    let text = format!("[forges.own]\nkind = {kind:?}\nurl = {url:?}\ntoken_env = \"FORGE_KEY\"");
    let settings = Settings::parse(&text, Variables::default());
    let repository = Forges::find(&settings, &server.remote_url()).unwrap();
    Forges::default().open(&settings, Some(server.people.token(User::Bot)), &repository).await.unwrap()
}

async fn opens_a_draft(api: &dyn Forge, head: &str) -> u64 {
    assert_eq!(api.pulls_from(BRANCH).await.unwrap(), []);
    let new = NewPull { branch: BRANCH.into(), base: "main".into(), title: "Greet".into(), body: "First".into() };
    let opened = api.open_pull(&new).await.unwrap();
    assert_eq!((opened.is_draft, &*opened.head, &*opened.base), (true, head, "main"));
    assert!(matches!(api.open_pull(&new).await, Err(Error::Refused(_))));
    assert_eq!(api.pulls_from(BRANCH).await.unwrap().len(), 1);

    api.set_body(opened.number, "Second").await.unwrap();
    for is_draft in [false, true, false] {
        api.set_draft(opened.number, is_draft).await.unwrap();
        let pull = api.pull(opened.number).await.unwrap();
        assert_eq!((pull.is_draft, &*pull.body), (is_draft, "Second"));
    }
    opened.number
}

async fn reads_and_answers_reviews(api: &dyn Forge, server: &server::Forge, number: u64) {
    let people = &server.people;
    for text in ["a", "b", "c"] {
        people.comment(User::Stranger, number, text).await;
    }
    people.approve(User::Reader, number).await;
    people.review_line(User::Stranger, number, ("greeting", 1), "d").await;
    people.review_line(User::Owner, number, ("greeting", 2), "e").await;

    let comments = api.pull_comments(number).await.unwrap();
    assert_eq!(String::from_iter(comments.iter().map(|comment| text::visible(&comment.text))), "abcde");
    let on_line = comments.iter().find(|comment| comment.text == "e").unwrap();
    assert_eq!((&*on_line.author, on_line.path.as_deref(), on_line.line), ("owner", Some("greeting"), Some(2)));
    api.reply(number, on_line.thread.as_deref(), "f").await.unwrap();
    api.reply(number, None, "g").await.unwrap();
    let shown = people.comments(number).await;
    let place_of = |text: &str| shown.iter().find(|comment| comment.text == text).unwrap().place.clone();
    assert_eq!([place_of("f"), place_of("g")], [Some(("greeting".into(), 2)), None]);
    let comments = api.pull_comments(number).await.unwrap();
    assert_eq!(comments.iter().find(|comment| comment.text == "f").unwrap().thread, on_line.thread);

    people.approve(User::Owner, number).await;
    let mut verdicts = api.verdicts(number).await.unwrap();
    verdicts.sort_by(|one, other| one.author.cmp(&other.author));
    let expected = [("owner", true), ("reader", true), ("stranger", false)];
    assert_eq!(verdicts, expected.map(|(author, approves)| Verdict { author: author.into(), approves }));
}

async fn reads_checks(api: &dyn Forge, server: &server::Forge, head: &str) {
    assert_eq!(api.checks(head).await.unwrap(), []);
    for (name, state) in [
        ("build", CheckState::Failed),
        ("build", CheckState::Passed),
        ("ci/docs", CheckState::Failed),
        ("lint", CheckState::Failed),
        ("types", CheckState::Pending),
    ] {
        server.people.report_check(head, name, state, &format!("the log of {name}")).await;
    }
    let mut checks = api.checks(head).await.unwrap();
    checks.sort_by(|one, other| one.name.cmp(&other.name));
    let states = Vec::from_iter(checks.iter().map(|check| check.state));
    assert_eq!(
        states,
        [ForgeCheckState::Passed, ForgeCheckState::Failed, ForgeCheckState::Failed, ForgeCheckState::Pending]
    );
    for check in &checks[1..3] {
        let said = format!("{}{}", check.description, api.check_log(check).await.unwrap());
        assert!(said.contains(&format!("the log of {}", check.name)), "{said}");
    }
}

async fn merges_only_the_commit_that_it_is_given(api: &dyn Forge, number: u64, head: &str) {
    eventually("the pull to be mergeable", async || (!api.pull(number).await.unwrap().may_conflict).then_some(()))
        .await;
    assert!(matches!(api.merge_pull(number, &"1".repeat(40)).await, Err(Error::Refused(_))));
    api.merge_pull(number, head).await.unwrap();
    assert_eq!(api.pull(number).await.unwrap().state, PullRequestState::Merged);
}

async fn finds_issues(api: &dyn Forge, server: &server::Forge) {
    let people = &server.people;
    let mut numbers = Vec::new();
    for title in ["One", "Two", "Three"] {
        numbers.push(people.open_issue(User::Stranger, title, "").await);
    }
    assert_eq!(api.labelled_issues("drover").await.unwrap(), []);
    for (user, label) in [(User::Owner, "bug"), (User::Owner, "small"), (User::Reader, "drover")] {
        people.label(user, numbers[0], label).await;
    }
    people.comment(User::Owner, numbers[0], "Go on").await;

    let labelled = api.labelled_issues("drover").await.unwrap();
    assert_eq!(Vec::from_iter(labelled.iter().map(|issue| (&*issue.title, &*issue.author))), [("One", "stranger")]);
    assert_eq!(api.labelling(numbers[0], "drover").await.unwrap().unwrap().login, "reader");
    assert_eq!(api.issues_changed_since(Timestamp::from_millis(1_000_000)).await.unwrap().len(), 3);
    let comments = api.issue_comments(numbers[0]).await.unwrap();
    assert_eq!(Vec::from_iter(comments.iter().map(|comment| &*comment.text)), ["Go on"]);

    assert_eq!(api.issue_edited_at(numbers[0]).await.unwrap(), None);
    people.edit_issue(User::Stranger, numbers[0], "Something else").await;
    assert!(api.issue_edited_at(numbers[0]).await.unwrap().is_some());
}
