//! What is peculiar to each forge.

use drover_protocol::{ForgeCheckState, Timestamp};
use serde_json::json;

use super::{Server, TIME, Value, assert_fails, ok, reply};
use crate::{Forge, NewPull};

fn github_pull() -> Value {
    let end = |branch| json!({"ref": branch, "sha": "1", "repo": {"id": 1}});
    json!({"number": 1, "node_id": "N", "html_url": "", "state": "open", "head": end("a"), "base": end("main")})
}

/// Each check's name, state and log.
async fn checks(api: &dyn Forge) -> Vec<String> {
    let checks = api.checks("1").await.unwrap().into_iter();
    checks.map(|check| format!("{} {:?} {}", check.name, check.state, check.log.unwrap_or_default())).collect()
}

#[tokio::test]
async fn github_does_without_drafts_and_merges_in_a_way_that_is_allowed() {
    let server = Server::start().await;
    let api = server.open("github").await.api;
    let no_drafts = json!({"errors": [{"message": "Draft pull requests are not supported in this repository."}]});
    server.on("POST /pulls", [reply(422, &no_drafts), ok(github_pull())]);
    let new = NewPull { branch: "a".into(), base: "main".into(), title: "T".into(), body: "B".into() };
    assert!(!api.open_pull(&new).await.unwrap().is_draft);
    assert_eq!(server.take()[1].json()["draft"], false);

    server.on("GET /pulls/1", [ok(github_pull())]);
    server.on("POST /api/graphql", [ok(no_drafts), ok(json!({"errors": [{"type": "FORBIDDEN", "message": "No"}]}))]);
    api.set_draft(1, true).await.unwrap();
    assert_fails(api.set_draft(1, true).await, &["Denied", "write contents and pull requests"]);

    server
        .on("GET /app", [ok(json!({"default_branch": "main", "owner": {"login": "o"}, "allow_squash_merge": false}))]);
    let refusal = |words| reply(405, json!({"message": words}));
    server.on(
        "PUT /merge",
        [refusal("Merge commits are not allowed"), ok("{}"), refusal("Pull Request is not mergeable")],
    );
    api.merge_pull(1, "1").await.unwrap();
    assert_eq!(server.take().pop().unwrap().json(), json!({"sha": "1", "merge_method": "rebase"}));
    // Its `mergeable` is not known yet.
    assert_fails(api.merge_pull(1, "1").await, &["Unavailable"]);
}

#[tokio::test]
async fn on_github_only_a_run_of_the_same_workflow_replaces_a_check() {
    let server = Server::start().await;
    let api = server.open("github").await.api;
    let check = |id, conclusion| {
        json!({"id": id, "name": "test", "status": "completed", "conclusion": conclusion,
               "check_suite": {"id": id}, "app": {"slug": "github-actions"}})
    };
    let run = |id, workflow| {
        json!({"id": id, "check_suite_id": id, "workflow_id": workflow, "event": "push", "status": "completed",
               "conclusion": if id == 3 { "success" } else { "failure" }})
    };
    let listed = json!({"check_runs": [check(1, "failure"), check(2, "cancelled"), check(3, "success")]});
    server.on("GET /check-runs", [ok(listed), reply(403, "")]);
    server.on("GET /actions/runs", [ok(json!({"workflow_runs": [run(1, 10), run(2, 20), run(3, 20)]}))]);
    server.on("GET /status", [ok(json!({"statuses": [{"context": "lint", "state": "pending"}]}))]);
    assert_eq!(checks(&*api).await, ["test Failed job:1", "test Passed job:3", "lint Pending "]);

    // A token that may not read check runs still finds the jobs.
    server.on("GET /runs/1/jobs", [ok(json!({"jobs": [check(1, "failure")]}))]);
    server.on("GET /runs/3/jobs", [ok(json!({"jobs": [check(3, "skipped")]}))]);
    assert_eq!(checks(&*api).await, ["test Failed job:1", "lint Pending "]);
}

#[tokio::test]
async fn on_github_a_workflow_run_is_a_check_if_its_jobs_do_not_show_its_state() {
    let server = Server::start().await;
    let api = server.open("github").await.api;
    let run = |id: u64, status: &str, conclusion: Option<&str>| {
        json!({"id": id, "check_suite_id": id, "workflow_id": 1, "event": "push", "name": "CI", "status": status,
               "conclusion": conclusion})
    };
    let job = |conclusion: Option<&str>| {
        json!({"id": 7, "name": "test", "status": conclusion.map_or("queued", |_| "completed"),
               "conclusion": conclusion, "check_suite": {"id": 1}, "run_id": 1})
    };
    let ended = |conclusion| run(1, "completed", Some(conclusion));
    server.on("GET /app", [ok("{}")]);
    server.on("GET /status", [ok(json!({"statuses": []}))]);
    server.on("GET /runs/2/jobs", [ok(json!({"jobs": []}))]);
    for (runs, jobs, expected) in [
        (vec![run(1, "pending", None)], vec![], "CI Pending "),
        (vec![ended("action_required")], vec![], "CI Pending "),
        (vec![ended("startup_failure")], vec![], "CI Failed "),
        (vec![ended("skipped")], vec![], ""),
        (vec![run(1, "in_progress", None)], vec![job(Some("success"))], "test Passed job:7, CI Pending "),
        (vec![run(1, "in_progress", None)], vec![job(None)], "test Pending job:7"),
        (vec![ended("failure")], vec![job(Some("success"))], "test Passed job:7, CI Failed "),
        (vec![ended("failure")], vec![job(Some("failure"))], "test Failed job:7"),
        (vec![ended("cancelled"), run(2, "queued", None)], vec![job(Some("cancelled"))], "CI Pending "),
    ] {
        server.on("GET /actions/runs", [ok(json!({"workflow_runs": runs}))]);
        server.on("GET /runs/1/jobs", [ok(json!({"jobs": jobs}))]);
        server.on("GET /check-runs", [ok(json!({"check_runs": jobs})), reply(403, "")]);
        for source in ["check runs", "jobs"] {
            assert_eq!(checks(&*api).await.join(", "), expected, "{runs:?} with its {source}");
        }
    }

    // A token must be able to read one of the two.
    server.on("GET /actions/runs", [reply(403, ""), reply(404, "")]);
    server.on("GET /check-runs", [ok(json!({"check_runs": [job(Some("success"))]})), reply(403, "")]);
    assert_eq!(checks(&*api).await, ["test Passed job:7"]);
    assert_fails(api.checks("1").await, &["Denied"]);
}

#[tokio::test]
async fn on_gitlab_a_pipeline_fails_with_no_job_and_a_job_may_be_allowed_to() {
    let server = Server::start().await;
    let api = server.open("gitlab").await.api;
    let pipeline = |status| ok(json!([{"id": 5, "sha": "1", "ref": "a", "status": status}]));
    let job = |id, name, status, may_fail| json!({"id": id, "name": name, "status": status, "allow_failure": may_fail});
    let jobs =
        json!([job(2, "test", "success", false), job(3, "flaky", "failed", true), job(4, "deploy", "manual", true)]);
    server.on("GET /owner%2Fapp", [ok("{}")]);
    server.on("GET /pipelines", [pipeline("success"), pipeline("failed")]);
    server.on("GET /jobs", [ok(jobs), ok("[]")]);
    server.on(
        "GET /statuses",
        [ok(json!([job(1, "test", "failed", false), job(2, "test", "success", false)])), ok("[]")],
    );
    assert_eq!(checks(&*api).await, ["test Passed 2"]);
    assert_eq!(checks(&*api).await, ["pipeline Failed "]);
}

fn merge_request(status: &str) -> Value {
    json!({"iid": 1, "web_url": "", "state": "opened", "title": "T", "sha": "1", "source_branch": "a",
           "target_branch": "main", "target_project_id": 1, "detailed_merge_status": status,
           "head_pipeline": {"id": 5, "sha": "merged", "status": "failed"}})
}

#[tokio::test]
async fn on_gitlab_the_pipeline_of_the_merged_result_counts_for_its_own_commit() {
    let server = Server::start().await;
    let api = server.open("gitlab").await.api;
    server.on("GET /owner%2Fapp", [ok(json!({"merge_pipelines_enabled": true}))]);
    server.on("GET /pipelines", [ok("[]")]);
    server.on("GET /1/statuses", [ok("[]")]);
    server.on("GET /merged/statuses", [ok(json!([{"id": 1, "name": "test", "status": "failed"}]))]);
    server.on("GET /merge_requests", [ok(json!([merge_request("mergeable")]))]);
    server.on("GET /merge_requests/1", [ok(merge_request("mergeable"))]);
    server
        .on("GET /commits/merged", ["1", "earlier"].map(|head| ok(json!({"id": "merged", "parent_ids": ["0", head]}))));
    assert_eq!(checks(&*api).await, ["test Failed "]);
    assert_eq!(checks(&*api).await, [""; 0]);
}

#[tokio::test]
async fn on_gitlab_a_refused_merge_is_explained_and_only_public_words_are_read() {
    let server = Server::start().await;
    let api = server.open("gitlab").await.api;
    server.on("GET /owner%2Fapp", [ok("{}")]);
    server.on("PUT /merge", [reply(405, ""), reply(405, ""), reply(401, "")]);
    server.on("GET /merge_requests/1", ["checking", "not_approved"].map(|status| ok(merge_request(status))));
    assert_fails(api.merge_pull(1, "1").await, &["Unavailable", "checking"]);
    assert_fails(api.merge_pull(1, "1").await, &["Refused", "not_approved"]);
    assert_fails(api.merge_pull(1, "1").await, &["Denied", "no permission to merge"]);

    let note = |id, body, flag: &str| json!({"id": id, "body": body, "created_at": TIME, flag: true});
    let notes = [note(1, "changed the description", "system"), note(2, "hush", "internal"), note(3, "heard", "other")];
    server.on("GET /notes", [ok(json!(notes))]);
    assert_eq!(api.issue_comments(1).await.unwrap().iter().map(|note| &note.text).collect::<Vec<_>>(), ["heard"]);
    assert_eq!(api.issue_edited_at(1).await.unwrap().unwrap().to_string(), TIME);
}

#[tokio::test]
async fn on_gitea_an_assignee_in_a_team_that_only_reads_may_not_write() {
    let server = Server::start().await;
    let api = server.open("gitea").await.api;
    let users = |logins: &[&str]| ok(logins.iter().map(|login| json!({"login": login})).collect::<Value>());
    let team = |id, name, code| json!({"id": id, "name": name, "permission": "none", "units_map": {"repo.code": code}});
    server.on("GET /app", [ok("{}")]);
    server.on("GET /assignees", [users(&["writer", "reader", "unknown"])]);
    server.on("GET /app/teams", [ok(json!([team(1, "devs", "write"), team(2, "guests", "read")]))]);
    server.on("GET /teams/1/members", [users(&["writer"])]);
    server.on("GET /teams/2/members", [reply(403, "")]);
    for (login, may_write) in [("Writer", true), ("reader", false), ("stranger", false), ("", false)] {
        assert_eq!(api.may_write(login).await, Ok(may_write), "{login}");
    }
    server.on("GET /teams/1/members", [reply(403, "")]);
    assert_fails(api.may_write("unknown").await, &["Denied", "add its user to the teams devs"]);
}

#[tokio::test]
async fn on_gitea_a_jobs_log_is_found_by_its_page_and_an_unseen_edit_is_assumed() {
    let server = Server::start().await;
    let api = server.open("gitea").await.api;
    let page = "/owner/app/actions/runs/3/jobs/0";
    let status = json!({"context": "ci", "status": "failure", "description": "", "target_url": page});
    let runs = json!({"workflow_runs": [{"id": 30, "html_url": "/owner/app/actions/runs/3"}]});
    server.on("GET /app", [ok("{}")]);
    server.on("GET /status", [ok(json!({"statuses": [status]}))]);
    server.on("GET /actions/runs", [ok(runs), reply(403, "")]);
    server.on("GET /runs/30/jobs", [ok(json!({"jobs": [{"id": 77, "html_url": page}]}))]);
    server.on("GET /jobs/77/logs", [ok("for the owner")]);
    server.on("GET /runs/3/jobs/0/logs", [ok("for anyone")]);
    let check = &api.checks("1").await.unwrap()[0];
    assert_eq!((check.state, check.url.clone()), (ForgeCheckState::Failed, Some(format!("{}{page}", server.url))));
    assert_eq!(api.check_log(check).await.unwrap(), "for the owner");
    assert_eq!(api.check_log(check).await.unwrap(), "for anyone");

    let versions = json!({"results": [{"name": format!("a edited <relative-time datetime=\"{TIME}\">")}]});
    let later = "2026-02-02T00:00:01Z";
    let issue = json!({"number": 1, "html_url": "", "title": "", "body": "", "created_at": TIME, "updated_at": later});
    server.on("GET /timeline", [ok("null")]);
    server.on("GET /content-history/list", [ok(json!({"results": null})), ok(versions), reply(404, "")]);
    server.on("GET /issues/1", [ok(issue)]);
    for expected in [None, Some(TIME), Some("2026-02-02T00:00:00Z")] {
        assert_eq!(api.issue_edited_at(1).await.unwrap().as_ref().map(Timestamp::to_string).as_deref(), expected);
    }
}
