//! How GitHub shows things. Only the fields that this server models are here: the description adds the required rest.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::forge::local::request::Request;
use crate::forge::local::site::{Check, Issue, Note, NoteKind, Site, Verdict};
use crate::forge::{CheckState, Pull, PullState, REPOSITORY, User};

/// What a pull's number follows in its id for GraphQL.
pub(super) const PULL_NODE: &str = "PR_kwDO";

pub(super) fn id_of(user: User) -> u64 {
    user as u64 + 101
}

fn user(user: User) -> Value {
    json!({"login": user.login(), "id": id_of(user), "type": "User"})
}

/// In whole seconds.
pub(super) fn time(time: Timestamp) -> String {
    format!("{time:.0}")
}

/// It does not say who may write: a collaborator may be one who only reads.
fn association(user: User) -> &'static str {
    match user {
        User::Owner => "OWNER",
        User::Bot | User::Reader => "COLLABORATOR",
        User::Stranger => "NONE",
    }
}

/// An empty text is null.
fn body(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

pub(super) fn repository() -> Value {
    json!({"id": 77, "name": "app", "full_name": REPOSITORY, "owner": user(User::Owner)})
}

pub(super) fn repository_in_full() -> Value {
    let mut shown = repository();
    shown["default_branch"] = json!("main");
    shown["allow_merge_commit"] = json!(true);
    shown["allow_squash_merge"] = json!(false);
    shown["allow_rebase_merge"] = json!(false);
    shown
}

/// A merged pull is `closed` too.
pub(super) fn state(pull: &Pull) -> &'static str {
    if pull.state == PullState::Open { "open" } else { "closed" }
}

/// As a list has it, with neither `merged` nor `mergeable`.
pub(super) fn pull(request: &Request, pull: &Pull) -> Value {
    let side = |branch: &str, commit: &str| {
        let label = format!("owner:{branch}");
        json!({"label": label, "ref": branch, "sha": commit, "repo": repository(), "user": user(User::Owner)})
    };
    json!({
        "id": pull.number + 9000,
        "node_id": format!("{PULL_NODE}{}", pull.number),
        "number": pull.number,
        "html_url": format!("{}/{REPOSITORY}/pull/{}", request.origin, pull.number),
        "state": state(pull),
        "merged_at": (pull.state == PullState::Merged).then(|| time(Timestamp::UNIX_EPOCH)),
        "draft": pull.is_draft,
        "title": pull.title,
        "body": body(&pull.body),
        "user": user(User::Bot),
        "head": side(&pull.branch, &pull.head),
        // GitHub's is not kept up to date, so a client has to ask for the branch.
        "base": side(&pull.base, &"0".repeat(40)),
    })
}

pub(super) fn pull_in_full(site: &mut Site, request: &Request, shown: &Pull) -> Value {
    let is_mergeable = site.is_mergeable(shown);
    let mut full = pull(request, shown);
    full["merged"] = json!(shown.state == PullState::Merged);
    full["mergeable"] = json!(is_mergeable);
    full["mergeable_state"] =
        json!(is_mergeable.map_or("unknown", |is_clean| if is_clean { "clean" } else { "dirty" }));
    full
}

pub(super) fn comment(note: &Note) -> Value {
    json!({
        "id": note.id,
        "user": user(note.author),
        "author_association": association(note.author),
        "body": note.text,
        "created_at": time(note.created_at),
        "updated_at": time(note.created_at),
    })
}

pub(super) fn line_comment(note: &Note) -> Option<Value> {
    let NoteKind::Line(line) = &note.kind else {
        return None;
    };
    let mut shown = comment(note);
    shown["path"] = json!(line.path);
    shown["line"] = json!(line.number);
    shown["original_line"] = json!(line.number);
    shown["pull_request_review_id"] = json!(line.review);
    if let Some(first) = line.answers {
        shown["in_reply_to_id"] = json!(first);
    }
    Some(shown)
}

pub(super) fn review(note: &Note, pull: &Pull) -> Option<Value> {
    let state = match note.kind {
        NoteKind::Review(Verdict::Approves) => "APPROVED",
        NoteKind::Review(Verdict::WantsChanges) => "CHANGES_REQUESTED",
        NoteKind::Review(Verdict::OnlyComments) => "COMMENTED",
        _ => return None,
    };
    Some(json!({
        "id": note.id,
        "user": user(note.author),
        "author_association": association(note.author),
        "body": note.text,
        "state": state,
        "commit_id": pull.head,
        "submitted_at": time(note.created_at),
    }))
}

pub(super) fn issue(site: &Site, request: &Request, issue: &Issue) -> Value {
    json!({
        "number": issue.number,
        "html_url": format!("{}/{REPOSITORY}/issues/{}", request.origin, issue.number),
        "state": "open",
        "title": issue.title,
        "body": body(&issue.body),
        "user": user(issue.author),
        "labels": Vec::from_iter(site.labels(issue.number).into_iter().map(|name| json!({"name": name}))),
        "created_at": time(issue.created_at),
        "updated_at": time(site.updated_at(issue)),
    })
}

pub(super) fn pull_as_issue(request: &Request, pull: &Pull) -> Value {
    let url = format!("{}/{REPOSITORY}/pull/{}", request.origin, pull.number);
    json!({
        "number": pull.number,
        "html_url": url,
        "state": "open",
        "title": pull.title,
        "body": body(&pull.body),
        "user": user(User::Bot),
        "pull_request": {"html_url": url},
    })
}

pub(super) fn label_event(note: &Note) -> Value {
    json!({
        "id": note.id,
        "event": "labeled",
        "actor": user(note.author),
        "label": {"name": note.text},
        "created_at": time(note.created_at),
    })
}

/// A job's check run says nothing of its log, which has to be asked for.
pub(super) fn check_run(check: &Check) -> Value {
    let (status, conclusion) = match check.state {
        CheckState::Pending => ("in_progress", None),
        CheckState::Passed => ("completed", Some("success")),
        CheckState::Failed => ("completed", Some("failure")),
    };
    json!({
        "id": check.id,
        "name": check.name,
        "head_sha": check.commit,
        "status": status,
        "conclusion": conclusion,
        "app": {"id": 15368, "slug": "github-actions"},
    })
}

pub(super) fn status_state(state: CheckState) -> &'static str {
    match state {
        CheckState::Pending => "pending",
        CheckState::Passed => "success",
        CheckState::Failed => "failure",
    }
}

pub(super) fn status(check: &Check) -> Value {
    json!({"id": check.id, "context": check.name, "state": status_state(check.state), "description": body(&check.log)})
}
