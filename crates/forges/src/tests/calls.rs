//! Paging, conditional requests, rate limits, redirects and errors.

use serde_json::json;

use super::{Server, TIME, TOKEN, Value, assert_fails, ok, reply};
use crate::CommitCheck;

fn comments(ids: std::ops::Range<u64>) -> Value {
    ids.map(|id| json!({"id": id, "user": {"login": "a"}, "body": "b", "created_at": TIME})).collect()
}

#[tokio::test]
async fn pages_are_followed_within_the_forge_and_within_a_bound() {
    let (server, other) = (Server::start().await, Server::start().await);
    let api = server.open("github").await.api;
    let next = |url: &str| format!("<{url}/comments?a=1,2>; rel=\"next\", <{url}/last>; rel=\"last\"");
    let pages =
        [ok(comments(0..2)).with("link", &next(&server.url)), ok(comments(2..4)).with("link", &next(&other.url))];
    server.on("GET /comments", pages.clone().into_iter().chain([ok(comments(4..5))]));
    assert_eq!(api.issue_comments(1).await.unwrap().len(), 5);
    let asked = server.take();
    assert_eq!(asked[1].line, "GET /comments?a=1,2");
    assert_eq!(asked[2].line, "GET /api/v3/repos/owner/app/issues/1/comments?per_page=100&page=3");
    assert!(other.take().is_empty());

    server.on("GET /comments", pages);
    assert_fails(api.issue_comments(1).await, &["Refused", "more than 100 pages"]);
}

#[tokio::test]
async fn what_has_not_changed_is_not_sent_again_and_hides_no_new_page() {
    let server = Server::start().await;
    let api = server.open("github").await.api;
    server.on("GET /comments", [ok(comments(0..100)).with("etag", "W/\"1\""), reply(304, ""), ok(comments(100..101))]);
    assert_eq!(api.issue_comments(1).await.unwrap().len(), 100);
    assert_eq!(api.issue_comments(1).await.unwrap().len(), 101);
    assert_eq!(server.take()[1].headers["if-none-match"], "W/\"1\"");

    // Another token may see other things.
    server.open_with("github", Some("other")).await.unwrap().api.issue_comments(1).await.unwrap();
    assert!(!server.take()[0].headers.contains_key("if-none-match"));
}

#[tokio::test]
async fn nothing_is_sent_while_a_rate_limit_lasts() {
    let last = ok("[]").with("x-ratelimit-remaining", "0").with("x-ratelimit-reset", "600");
    let refusal = reply(429, "").with("retry-after", "600");
    for (first, succeeds) in [(last, true), (refusal, false)] {
        let server = Server::start().await;
        server.on("GET /comments", [first]);
        assert_eq!(server.open("github").await.api.issue_comments(1).await.is_ok(), succeeds);
        assert_fails(server.open("github").await.api.pull(1).await, &["Unavailable", "rate limit", "wait: Some(5"]);
        assert_eq!(server.take().len(), 1);
    }
}

#[tokio::test]
async fn the_token_follows_a_redirect_only_within_the_forge() {
    let (server, other) = (Server::start().await, Server::start().await);
    let api = server.open("github").await.api;
    server.on("PATCH /pulls/1", [reply(307, "").with("location", "/moved")]);
    server.on("PATCH /moved", [ok("{}")]);
    api.set_body(1, "text").await.unwrap();
    let moved = server.take().pop().unwrap();
    assert_eq!(moved.headers["authorization"], format!("Bearer {TOKEN}"));
    assert_eq!(moved.json(), json!({"body": "text"}));

    let away = reply(302, "").with("location", &format!("{}/stored?signature=1", other.url));
    server.on("GET /pulls/1", [away.clone()]);
    assert_fails(api.pull(1).await, &["Denied", &other.url, "check url and kind in [forges.work]"]);
    assert!(other.take().is_empty());

    server.on("GET /actions/jobs/7/logs", [away]);
    other.on("GET /stored", [ok(format!("failed with {TOKEN}")), reply(404, "")]);
    let log = Some("job:7".into());
    let check = CommitCheck { name: "a".into(), state: Default::default(), description: "".into(), url: None, log };
    assert_eq!(api.check_log(&check).await.unwrap(), "failed with [secret]");
    assert_eq!(api.check_log(&check).await.unwrap(), "");
    assert!(other.take().iter().all(|request| !request.headers.contains_key("authorization")));
}

#[tokio::test]
async fn an_error_says_who_can_mend_it_and_how() {
    let server = Server::start().await;
    let api = server.open("github").await.api;
    let lacking = reply(403, "").with("x-accepted-github-permissions", "pull_requests=read");
    let invalid = json!({"message": "Validation Failed", "errors": [{"message": "No\u{1b}\ncommits"}]});
    let cases = [
        (reply(401, json!({"message": format!("bad {TOKEN}")})), ["Denied", "set the variable FORGE"]),
        (lacking, ["Denied", "the permission pull_requests=read"]),
        (reply(404, ""), ["Denied", "the repository was not found"]),
        (reply(422, invalid), ["Refused", "(Validation Failed; No commits)"]),
        (reply(502, "<html>"), ["Unavailable", "502 Bad Gateway\""]),
        (ok("<html>"), ["Unavailable", "its answer cannot be read"]),
    ];
    for (answer, [kind, advice]) in cases {
        server.on("GET /pulls/1", [answer]);
        assert_fails(api.pull(1).await, &[kind, advice, "cannot read pull request #1 in owner/app on the forge"]);
    }
    // A branch is missing only if the repository is there.
    assert_fails(api.branch_head("main").await, &["Denied"]);
    server.on("GET /owner/app", [ok("{}")]);
    assert_eq!(api.branch_head("main").await, Ok(None));

    assert_fails(server.open_with("gitea", None).await, &["Denied", "its token is not set; set the variable FORGE"]);
    assert_fails(server.open_with("gitea", Some("a\nb")).await, &["Denied", "unusual character"]);
    assert_fails(server.open_with("svn", Some(TOKEN)).await, &["Denied", "config.toml:2: unknown kind"]);
}
