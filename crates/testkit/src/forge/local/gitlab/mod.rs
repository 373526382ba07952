//! GitLab's REST API. It is held to `description.yaml` beside this file, which says where it comes from.

mod shapes;

use std::sync::LazyLock;

use serde_json::{Value, json};

use super::description::{Checked, Description};
use super::request::{Answer, Request};
use super::site::{Line, NotMerged, NotOpened, Note, NoteKind, Site, Verdict};
use crate::forge::{Pull, PullState, REPOSITORY, User};

/// The starts of a title that make a draft, in lower case.
const DRAFT_MARKS: [&str; 3] = ["draft:", "[draft]", "(draft)"];
/// Some of the commands that GitLab carries out when a line of a description or a note starts with one.
const QUICK_ACTIONS: [&str; 6] = ["/merge", "/close", "/approve", "/ready", "/label", "/assign"];

pub(super) static DESCRIPTION: LazyLock<Description> = LazyLock::new(|| {
    let description: Value = serde_saphyr::from_str(include_str!("description.yaml")).expect("YAML");
    Description::parse(&description.to_string())
});

/// Answers a request for the operation at `template`.
pub(super) fn serve(site: &mut Site, template: &str, request: &Request) -> Checked<Answer> {
    refuse_quick_actions(request.text("body"))?;
    refuse_quick_actions(request.text("description"))?;
    if template == "/user" {
        return Ok(Answer::json(200, shapes::user(request.user)));
    }
    if ![REPOSITORY, &shapes::PROJECT.to_string()].contains(&request.arguments["id"].as_str()) {
        return Ok(Answer::not_found());
    }
    let route = template.trim_start_matches("/projects/{id}");
    if let Some(route) = route.strip_prefix("/merge_requests/{merge_request_iid}") {
        return match site.pull(request.number("merge_request_iid")).cloned() {
            Some(pull) => serve_merge_request(site, route, request, &pull),
            None => Ok(Answer::not_found()),
        };
    }
    let issue = request.number("issue_iid");
    if issue != 0 && !site.issues.iter().any(|known| known.number == issue) {
        return Ok(Answer::not_found());
    }
    Ok(match (request.method.as_str(), route) {
        ("GET", "") => Answer::json(200, shapes::project()),
        ("GET", "/members/all") => {
            let fits = |user: &User| user.login().contains(request.parameter("query").unwrap_or_default());
            request.page(User::ALL.into_iter().filter(fits).filter_map(shapes::member))
        }
        ("GET", "/repository/branches/{branch}") => branch(site, request),
        ("GET", "/repository/commits/{sha}/statuses") => {
            let checks = site.checks_of(&request.arguments["sha"], request.parameter("all") != Some("true"));
            request.page(checks.into_iter().map(shapes::status))
        }
        ("GET", "/pipelines") => {
            request.page(request.parameter("sha").and_then(|commit| shapes::pipeline(site, commit)))
        }
        ("GET", "/pipelines/{pipeline_id}/jobs") => list_jobs(site, request),
        ("GET", "/jobs/{job_id}/trace") => {
            site.log(&request.arguments["job_id"]).map_or_else(Answer::not_found, Answer::text)
        }
        ("GET", "/merge_requests") => list_merge_requests(site, request),
        ("POST", "/merge_requests") => open(site, request),
        ("GET", "/issues") => {
            let issues = site.find_issues(request.parameter("labels"), request.time("updated_after")?);
            request.page(issues.into_iter().map(|issue| shapes::issue(site, request, issue)))
        }
        ("GET", "/issues/{issue_iid}/notes") => list_notes(site, request, issue),
        ("POST", "/issues/{issue_iid}/notes") => add_note(site, request, issue, NoteKind::Comment),
        ("GET", "/issues/{issue_iid}/resource_label_events") => {
            request.page(site.notes_on(issue).filter(|note| note.kind == NoteKind::Label).map(shapes::label_event))
        }
        _ => return Err(format!("this server does not play {template} yet")),
    })
}

/// `route` is what follows the merge request's own path.
fn serve_merge_request(site: &mut Site, route: &str, request: &Request, pull: &Pull) -> Checked<Answer> {
    let number = pull.number;
    Ok(match (request.method.as_str(), route) {
        ("GET", "") => Answer::json(200, shapes::merge_request(site, request, pull)),
        ("PUT", "") => update(site, request, number),
        ("PUT", "/merge") => match site.merge(number, request.body["sha"].as_str()) {
            Ok(_) => show(site, request, number, 200),
            Err(NotMerged::NotMergeable) => Answer::refusal(405, "405 Method Not Allowed"),
            Err(NotMerged::HeadHasMoved) => Answer::refusal(409, "SHA does not match HEAD of source branch"),
        },
        ("GET", "/approvals") => Answer::json(200, shapes::approvals(&verdicts(site, number))),
        ("GET", "/reviewers") => Answer::json(200, verdicts(site, number).into_iter().map(shapes::reviewer).collect()),
        ("GET", "/notes") => list_notes(site, request, number),
        ("POST", "/notes") => add_note(site, request, number, NoteKind::Comment),
        ("GET", "/discussions") => request.page(shapes::discussions(site, number)),
        ("POST", "/discussions/{discussion_id}/notes") => reply(site, request, number),
        _ => return Err(format!("this server does not play a merge request's {route} yet")),
    })
}

/// Drover never means to give a command, so one is a fault. GitLab leaves those in a block of code alone.
fn refuse_quick_actions(text: &str) -> Checked {
    let mut is_in_code = false;
    for line in text.lines() {
        is_in_code ^= line.starts_with("```");
        if !is_in_code && line.split(' ').next().is_some_and(|word| QUICK_ACTIONS.contains(&word)) {
            return Err(format!("GitLab would carry out the line {line:?}"));
        }
    }
    Ok(())
}

/// A slash in the name has to be encoded.
fn branch(site: &Site, request: &Request) -> Answer {
    let name = &request.arguments["branch"];
    let is_encoded = request.path.rsplit('/').nth(1) == Some("branches");
    let head = site.repository.head(name).filter(|_| is_encoded);
    head.map_or_else(Answer::not_found, |head| Answer::json(200, json!({"name": name, "commit": {"id": head}})))
}

fn list_jobs(site: &Site, request: &Request) -> Answer {
    let Some(first) = site.checks.iter().find(|check| check.id == request.number("pipeline_id")) else {
        return Answer::not_found();
    };
    let checks = site.checks_of(&first.commit, request.parameter("include_retried") != Some("true"));
    request.page(checks.into_iter().rev().filter(|check| check.is_job()).map(|check| shapes::job(request, check)))
}

fn list_merge_requests(site: &mut Site, request: &Request) -> Answer {
    let fits = |pull: &Pull| {
        request.parameter("state").is_none_or(|state| state == "all" || state == shapes::state(pull))
            && request.parameter("source_branch").is_none_or(|branch| branch == pull.branch)
    };
    let mut pulls: Vec<Pull> = site.pulls().iter().filter(|pull| fits(pull)).cloned().collect();
    if request.parameter("sort") != Some("asc") {
        pulls.reverse();
    }
    request.page(pulls.iter().map(|pull| shapes::merge_request(site, request, pull)))
}

fn show(site: &mut Site, request: &Request, number: u64, status: u16) -> Answer {
    let pull = site.pull(number).expect("the pull that was found").clone();
    Answer::json(status, shapes::merge_request(site, request, &pull))
}

fn open(site: &mut Site, request: &Request) -> Answer {
    match site.open_pull(request.text("source_branch"), request.text("target_branch"), "") {
        Ok(pull) => {
            edit(pull, request);
            let number = pull.number;
            show(site, request, number, 201)
        }
        Err(NotOpened::NoSuchBranch) => Answer::json(400, json!({"message": {"source_branch": ["does not exist"]}})),
        Err(NotOpened::OpenAlready) => {
            Answer::json(409, json!({"message": ["Another open merge request already exists for this source branch"]}))
        }
    }
}

fn update(site: &mut Site, request: &Request, number: u64) -> Answer {
    edit(site.pull(number).expect("the pull that was found"), request);
    show(site, request, number, 200)
}

fn edit(pull: &mut Pull, request: &Request) {
    if let Some(title) = request.body["title"].as_str() {
        pull.title = title.into();
        pull.is_draft = DRAFT_MARKS.iter().any(|mark| title.to_lowercase().starts_with(mark));
    }
    if let Some(description) = request.body["description"].as_str() {
        // GitLab does not keep the white space at the end.
        pull.body = description.trim_end().into();
    }
    if request.text("state_event") == "close" && pull.state == PullState::Open {
        pull.state = PullState::Closed;
    }
}

/// Each reviewer's latest review.
fn verdicts(site: &Site, number: u64) -> Vec<(User, Verdict)> {
    let latest = |user: User| {
        site.notes_on(number).rev().find_map(|note| match note.kind {
            NoteKind::Review(verdict) if note.author == user => Some((user, verdict)),
            _ => None,
        })
    };
    User::ALL.into_iter().filter_map(latest).collect()
}

/// The newest is first, unless the request says otherwise.
fn list_notes(site: &Site, request: &Request, number: u64) -> Answer {
    let mut notes: Vec<&Note> = site.notes_on(number).filter(|note| note.kind != NoteKind::Label).collect();
    if request.parameter("sort") != Some("asc") {
        notes.reverse();
    }
    request.page(notes.into_iter().map(shapes::note))
}

fn add_note(site: &mut Site, request: &Request, number: u64, kind: NoteKind) -> Answer {
    let note = site.add_note(number, request.user, kind, request.text("body").trim_end());
    Answer::json(201, shapes::note(&note))
}

/// This server has threads only on lines, so a reply to any other note joins the main conversation.
fn reply(site: &mut Site, request: &Request, number: u64) -> Answer {
    let is_first = |note: &&Note| shapes::discussion_id(note.id) == request.arguments["discussion_id"];
    let first = site.notes_on(number).find(is_first).cloned();
    match first.map(|first| (first.id, first.kind)) {
        Some((id, NoteKind::Line(line))) => {
            add_note(site, request, number, NoteKind::Line(Line { answers: Some(id), ..line }))
        }
        Some((_, NoteKind::Comment)) => add_note(site, request, number, NoteKind::Comment),
        Some(_) => Answer::refusal(400, "400 Bad request - Discussion can not be replied to."),
        None => Answer::not_found(),
    }
}
