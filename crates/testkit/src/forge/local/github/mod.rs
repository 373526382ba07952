//! GitHub's REST API, at the paths of GitHub Enterprise Server. Its description is GitHub's own, from the npm package
//! `@octokit/openapi`.

mod graphql;
mod shapes;

use std::sync::LazyLock;

use serde_json::{Value, json};

pub(super) use graphql::graphql;

use super::description::{Checked, Description};
use super::request::{Answer, Request};
use super::site::{Check, Line, NotMerged, NotOpened, NoteKind, Site, Verdict, overall_state};
use crate::forge::{CheckState, Pull, PullState, REPOSITORY, User};

/// Where a request for a job's log is sent on to. It needs no token.
pub(super) const LOGS: &str = "/job-logs/";

pub(super) static DESCRIPTION: LazyLock<Description> = LazyLock::new(|| {
    let path = std::env::var_os("DROVER_TEST_GITHUB_API").expect("DROVER_TEST_GITHUB_API, which scripts/test sets");
    Description::parse(&std::fs::read_to_string(path).expect("GitHub's API description"))
});

/// Answers a request for the operation at `template`.
pub(super) fn serve(site: &mut Site, template: &str, request: &Request) -> Checked<Answer> {
    if template == "/user" {
        let user =
            json!({"login": request.user.login(), "id": shapes::id_of(request.user), "user_view_type": "private"});
        return Ok(Answer::json(200, user));
    }
    let route = template.strip_prefix("/repos/{owner}/{repo}").ok_or_else(|| not_served(template))?;
    if format!("{}/{}", request.arguments["owner"], request.arguments["repo"]) != REPOSITORY {
        return Ok(Answer::not_found());
    }
    if let Some(route) = route.strip_prefix("/pulls/{pull_number}") {
        return match site.pull(request.number("pull_number")).cloned() {
            Some(pull) => serve_pull(site, route, request, &pull),
            None => Ok(Answer::not_found()),
        };
    }
    let issue = request.number("issue_number");
    let notes = |kind: NoteKind| site.notes_on(issue).filter(move |note| note.kind == kind);
    Ok(match (request.method.as_str(), route) {
        ("GET", "") => Answer::json(200, shapes::repository_in_full()),
        ("GET", "/collaborators/{username}/permission") => permission(request),
        ("GET", "/branches/{branch}") => {
            let name = &request.arguments["branch"];
            let show = |head| Answer::json(200, json!({"name": name, "commit": {"sha": head}}));
            site.repository.head(name).map_or_else(Answer::not_found, show)
        }
        ("GET", "/pulls") => list_pulls(site, request),
        ("POST", "/pulls") => open_pull(site, request),
        ("GET", "/issues") => list_issues(site, request)?,
        ("GET", "/issues/{issue_number}/comments") => request.page(notes(NoteKind::Comment).map(shapes::comment)),
        ("POST", "/issues/{issue_number}/comments") => {
            let note = site.add_note(issue, request.user, NoteKind::Comment, request.text("body"));
            Answer::json(201, shapes::comment(&note))
        }
        ("GET", "/issues/{issue_number}/events") => request.page(notes(NoteKind::Label).map(shapes::label_event)),
        ("GET", "/commits/{ref}/check-runs") => {
            let checks = site.checks_of(&request.arguments["ref"], request.parameter("filter") != Some("all"));
            let runs = checks.into_iter().rev().filter(|check| check.is_job()).map(shapes::check_run);
            request.page_within(runs, |page, count| json!({"total_count": count, "check_runs": page}))
        }
        ("GET", "/commits/{ref}/status") => combined_status(site, request),
        // This server plays jobs, but not the workflow runs around them.
        ("GET", "/actions/runs") => Answer::json(200, json!({"total_count": 0, "workflow_runs": []})),
        ("GET", "/actions/jobs/{job_id}/logs") => {
            let location = format!("{}{LOGS}{}", request.origin, request.arguments["job_id"]);
            Answer { status: 302, headers: vec![("location", location)], ..Answer::text(String::new()) }
        }
        _ => return Err(not_served(template)),
    })
}

fn not_served(template: &str) -> String {
    format!("{template} is described, but this server does not play it yet")
}

/// `route` is what follows the pull's own path.
fn serve_pull(site: &mut Site, route: &str, request: &Request, pull: &Pull) -> Checked<Answer> {
    let number = pull.number;
    Ok(match (request.method.as_str(), route) {
        ("GET", "") => Answer::json(200, shapes::pull_in_full(site, request, pull)),
        ("PATCH", "") => update_pull(site, request, number),
        ("PUT", "/merge") => merge(site, request, number),
        ("GET", "/reviews") => request.page(site.notes_on(number).filter_map(|note| shapes::review(note, pull))),
        ("GET", "/comments") => request.page(site.notes_on(number).filter_map(shapes::line_comment)),
        ("POST", "/comments/{comment_id}/replies") => reply(site, request, number),
        _ => return Err(not_served(route)),
    })
}

fn permission(request: &Request) -> Answer {
    let Some(user) = User::named(&request.arguments["username"]) else {
        return Answer::not_found();
    };
    // Anyone may read a public repository.
    let permission = match user {
        User::Owner => "admin",
        User::Bot => "write",
        User::Reader | User::Stranger => "read",
    };
    let user = json!({"login": user.login(), "id": shapes::id_of(user), "role_name": permission});
    Answer::json(200, json!({"permission": permission, "role_name": permission, "user": user}))
}

fn list_pulls(site: &mut Site, request: &Request) -> Answer {
    // GitHub ignores a `head` that does not name its owner.
    let branch = request.parameter("head").and_then(|head| head.split_once(':'));
    let fits = |pull: &&Pull| {
        let state = request.parameter("state").unwrap_or("open");
        (state == "all" || state == shapes::state(pull))
            && branch.is_none_or(|branch| branch == ("owner", &pull.branch))
    };
    let mut pulls: Vec<Value> = site.pulls().iter().filter(fits).map(|pull| shapes::pull(request, pull)).collect();
    if request.parameter("direction") != Some("asc") {
        pulls.reverse();
    }
    request.page(pulls)
}

fn open_pull(site: &mut Site, request: &Request) -> Answer {
    let branch = request.text("head").trim_start_matches("owner:");
    let is_empty = |site: &Site| {
        let heads = site.repository.head(branch).zip(site.repository.head(request.text("base")));
        heads.is_some_and(|(head, base)| !site.repository.is_ahead(&head, &base))
    };
    let fault = if is_empty(site) {
        "No commits between the two branches"
    } else {
        match site.open_pull(branch, request.text("base"), request.text("title")) {
            Ok(pull) => {
                pull.body = request.text("body").into();
                pull.is_draft = request.body["draft"] == true;
                let pull = pull.clone();
                return Answer::json(201, shapes::pull_in_full(site, request, &pull));
            }
            Err(NotOpened::NoSuchBranch) => "There is no such branch",
            Err(NotOpened::OpenAlready) => "A pull request already exists for this branch",
        }
    };
    let errors = json!([{"resource": "PullRequest", "code": "custom", "message": fault}]);
    Answer::json(422, json!({"message": "Validation Failed", "errors": errors}))
}

fn update_pull(site: &mut Site, request: &Request, number: u64) -> Answer {
    let pull = site.pull(number).expect("the pull that was found");
    if let Some(body) = request.body["body"].as_str() {
        pull.body = body.into();
    }
    if let Some(title) = request.body["title"].as_str() {
        pull.title = title.into();
    }
    if request.text("state") == "closed" && pull.state == PullState::Open {
        pull.state = PullState::Closed;
    }
    let pull = pull.clone();
    Answer::json(200, shapes::pull_in_full(site, request, &pull))
}

fn merge(site: &mut Site, request: &Request, number: u64) -> Answer {
    if !matches!(request.text("merge_method"), "" | "merge") {
        return Answer::refusal(405, "This repository allows only merge commits");
    }
    match site.merge(number, request.body["sha"].as_str()) {
        Ok(commit) => Answer::json(200, json!({"sha": commit, "merged": true, "message": "Merged"})),
        Err(NotMerged::NotMergeable) => Answer::refusal(405, "Pull Request is not mergeable"),
        Err(NotMerged::HeadHasMoved) => Answer::refusal(409, "Head branch was modified"),
    }
}

/// Only a thread's first comment takes replies. Each reply is a part of a new review that has no text.
fn reply(site: &mut Site, request: &Request, number: u64) -> Answer {
    let first = request.number("comment_id");
    let kind = site.notes_on(number).find(|note| note.id == first).map(|note| note.kind.clone());
    let Some(NoteKind::Line(line @ Line { answers: None, .. })) = kind else {
        return Answer::not_found();
    };
    let review = site.add_note(number, request.user, NoteKind::Review(Verdict::OnlyComments), "").id;
    let kind = NoteKind::Line(Line { review, answers: Some(first), ..line });
    let note = site.add_note(number, request.user, kind, request.text("body"));
    Answer::json(201, json!(shapes::line_comment(&note)))
}

/// GitHub lists the pulls among the issues.
fn list_issues(site: &mut Site, request: &Request) -> Checked<Answer> {
    let labels = request.parameter("labels");
    let issues = site.find_issues(labels, request.time("since")?);
    let mut listed: Vec<Value> = issues.into_iter().map(|issue| shapes::issue(site, request, issue)).collect();
    if labels.is_none() {
        let open = site.pulls().iter().filter(|pull| pull.state == PullState::Open);
        listed.extend(open.map(|pull| shapes::pull_as_issue(request, pull)));
    }
    Ok(request.page(listed))
}

/// Its state is `pending` also if the commit has no status at all.
fn combined_status(site: &Site, request: &Request) -> Answer {
    let commit = &request.arguments["ref"];
    let checks: Vec<&Check> = site.checks_of(commit, true).into_iter().filter(|check| !check.is_job()).collect();
    let state = shapes::status_state(if checks.is_empty() { CheckState::Pending } else { overall_state(&checks) });
    request.page_within(checks.into_iter().map(shapes::status), |page, count| {
        json!({"state": state, "sha": commit, "total_count": count, "statuses": page, "repository": shapes::repository()})
    })
}
