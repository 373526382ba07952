//! How GitLab shows things.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::forge::local::request::Request;
use crate::forge::local::site::{Check, Issue, Line, Note, NoteKind, Site, Verdict, overall_state};
use crate::forge::{CheckState, Pull, PullState, REPOSITORY, User};

/// The project's id.
pub(super) const PROJECT: u64 = 77;
/// The ref that each check is said to have run for, since this server knows only its commit.
const REFERENCE: &str = "a-branch";

pub(super) fn id_of(user: User) -> u64 {
    user as u64 + 101
}

pub(super) fn user(user: User) -> Value {
    json!({"id": id_of(user), "username": user.login(), "name": format!("{user:?}"), "state": "active"})
}

/// In milliseconds.
fn time(time: Timestamp) -> String {
    format!("{time:.3}")
}

/// An empty description is null.
fn description(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

/// The levels are Owner, Developer and Reporter.
pub(super) fn member(member: User) -> Option<Value> {
    let mut shown = user(member);
    shown["access_level"] = match member {
        User::Owner => json!(50),
        User::Bot => json!(30),
        User::Reader => json!(20),
        User::Stranger => return None,
    };
    Some(shown)
}

pub(super) fn project() -> Value {
    json!({
        "id": PROJECT,
        "path_with_namespace": REPOSITORY,
        "default_branch": "main",
        "merge_method": "merge",
        "squash_option": "default_off",
        "builds_access_level": "enabled",
    })
}

pub(super) fn state(pull: &Pull) -> &'static str {
    match pull.state {
        PullState::Open => "opened",
        PullState::Merged => "merged",
        PullState::Closed => "closed",
    }
}

/// `has_conflicts` is false also while GitLab is still checking, and a draft's detailed status hides a conflict.
pub(super) fn merge_request(site: &mut Site, request: &Request, pull: &Pull) -> Value {
    let is_mergeable = site.is_mergeable(pull);
    let (status, detailed_status) = match is_mergeable {
        None => ("checking", "checking"),
        Some(true) => ("can_be_merged", "mergeable"),
        Some(false) => ("cannot_be_merged", "conflict"),
    };
    json!({
        "id": pull.number + 9000,
        "iid": pull.number,
        "project_id": PROJECT,
        "source_project_id": PROJECT,
        "target_project_id": PROJECT,
        "web_url": format!("{}/{REPOSITORY}/-/merge_requests/{}", request.origin, pull.number),
        "state": state(pull),
        "draft": pull.is_draft,
        "title": pull.title,
        "description": description(&pull.body),
        "author": user(User::Bot),
        "source_branch": pull.branch,
        "target_branch": pull.base,
        "sha": pull.head,
        "has_conflicts": is_mergeable == Some(false),
        "merge_status": status,
        "detailed_merge_status": if pull.is_draft { "draft_status" } else { detailed_status },
    })
}

pub(super) fn approvals(verdicts: &[(User, Verdict)]) -> Value {
    let approving = verdicts.iter().filter(|(_, verdict)| *verdict == Verdict::Approves);
    let approvers: Vec<Value> = approving.map(|(approver, _)| json!({"user": user(*approver)})).collect();
    json!({"approved": !approvers.is_empty(), "approved_by": approvers})
}

pub(super) fn reviewer((reviewer, verdict): (User, Verdict)) -> Value {
    let state = match verdict {
        Verdict::Approves => "approved",
        Verdict::WantsChanges => "requested_changes",
        Verdict::OnlyComments => "reviewed",
    };
    json!({"user": user(reviewer), "state": state})
}

/// A review or an edit is a note of the system's, under its author's name.
pub(super) fn note(note: &Note) -> Value {
    let body = match note.kind {
        NoteKind::Review(Verdict::Approves) => "approved this merge request",
        NoteKind::Review(_) => "requested changes",
        NoteKind::Edit => "changed the description",
        _ => &note.text,
    };
    let mut shown = json!({
        "id": note.id,
        "body": body,
        "author": user(note.author),
        "system": matches!(note.kind, NoteKind::Review(_) | NoteKind::Edit),
        "created_at": time(note.created_at),
        "updated_at": time(note.created_at),
    });
    if let NoteKind::Line(Line { path, number, .. }) = &note.kind {
        shown["type"] = json!("DiffNote");
        shown["resolvable"] = json!(true);
        shown["resolved"] = json!(false);
        shown["position"] = json!({"position_type": "text", "old_path": path, "new_path": path, "new_line": number});
    }
    shown
}

pub(super) fn discussion_id(first_note: u64) -> String {
    format!("{first_note:040x}")
}

/// A note that is in no thread is a discussion of its own.
pub(super) fn discussions(site: &Site, number: u64) -> Vec<Value> {
    let first_of = |note: &Note| match note.kind {
        NoteKind::Line(Line { answers: Some(first), .. }) => first,
        _ => note.id,
    };
    let show = |first: &Note| {
        let notes: Vec<Value> = site.notes_on(number).filter(|other| first_of(other) == first.id).map(note).collect();
        let is_thread = matches!(first.kind, NoteKind::Line(_));
        json!({"id": discussion_id(first.id), "individual_note": !is_thread, "notes": notes})
    };
    site.notes_on(number).filter(|note| first_of(note) == note.id).map(show).collect()
}

pub(super) fn issue(site: &Site, request: &Request, issue: &Issue) -> Value {
    json!({
        "id": issue.number + 8000,
        "iid": issue.number,
        "web_url": format!("{}/{REPOSITORY}/-/issues/{}", request.origin, issue.number),
        "state": "opened",
        "title": issue.title,
        "description": description(&issue.body),
        "author": user(issue.author),
        "labels": site.labels(issue.number),
        "created_at": time(issue.created_at),
        "updated_at": time(site.updated_at(issue)),
    })
}

pub(super) fn label_event(note: &Note) -> Value {
    json!({
        "id": note.id,
        "action": "add",
        "user": user(note.author),
        "label": {"name": note.text},
        "created_at": time(note.created_at),
    })
}

fn check_status(state: CheckState) -> &'static str {
    match state {
        CheckState::Pending => "running",
        CheckState::Passed => "success",
        CheckState::Failed => "failed",
    }
}

/// A job is a commit status too, with the same id.
pub(super) fn status(check: &Check) -> Value {
    json!({
        "id": check.id,
        "sha": check.commit,
        "ref": REFERENCE,
        "name": check.name,
        "status": check_status(check.state),
        "description": description(&check.log).filter(|_| !check.is_job()),
    })
}

pub(super) fn job(request: &Request, check: &Check) -> Value {
    json!({
        "id": check.id,
        "ref": REFERENCE,
        "name": check.name,
        "status": check_status(check.state),
        "web_url": format!("{}/{REPOSITORY}/-/jobs/{}", request.origin, check.id),
    })
}

/// A commit's one pipeline, if it has checks. It has the id of its first.
pub(super) fn pipeline(site: &Site, commit: &str) -> Option<Value> {
    let id = site.checks_of(commit, false).first()?.id;
    let status = check_status(overall_state(&site.checks_of(commit, true)));
    Some(json!({"id": id, "sha": commit, "ref": REFERENCE, "status": status}))
}
