//! GitHub's JSON, as far as Drover reads it. A user is null once their account has been deleted.

use drover_protocol::{PullRequestState, Timestamp};
use serde::Deserialize;

#[derive(Deserialize)]
pub(super) struct User {
    pub login: String,
}

pub(super) fn login(user: Option<User>) -> String {
    user.map(|user| user.login).unwrap_or_default()
}

#[derive(Deserialize)]
pub(super) struct Repository {
    pub default_branch: String,
    pub owner: User,
    /// GitHub leaves these three out for some tokens.
    pub allow_merge_commit: Option<bool>,
    pub allow_squash_merge: Option<bool>,
    pub allow_rebase_merge: Option<bool>,
}

#[derive(Deserialize)]
pub(super) struct Permission {
    pub permission: String,
}

#[derive(Deserialize)]
pub(super) struct Branch {
    pub commit: Commit,
}

#[derive(Deserialize)]
pub(super) struct Commit {
    pub sha: String,
}

#[derive(Deserialize)]
pub(super) struct Pull {
    number: u64,
    pub node_id: String,
    html_url: String,
    state: String,
    merged_at: Option<Timestamp>,
    #[serde(default)]
    pub draft: bool,
    body: Option<String>,
    head: End,
    base: End,
    /// It is null while GitHub works it out, and lists leave it out.
    pub mergeable: Option<bool>,
}

/// One of the two branches of a pull.
#[derive(Deserialize)]
struct End {
    #[serde(rename = "ref")]
    branch: String,
    sha: String,
    repo: Option<Id>,
}

#[derive(Deserialize, PartialEq)]
pub(super) struct Id {
    pub id: u64,
}

impl Pull {
    pub fn is_from(&self, branch: &str) -> bool {
        self.head.branch == branch && self.head.repo == self.base.repo
    }

    pub fn is_open(&self) -> bool {
        self.state == "open"
    }
}

impl From<Pull> for crate::Pull {
    fn from(pull: Pull) -> Self {
        let state = match pull.merged_at {
            Some(_) => PullRequestState::Merged,
            None if pull.is_open() => PullRequestState::Open,
            None => PullRequestState::Closed,
        };
        Self {
            number: pull.number,
            url: pull.html_url,
            state,
            is_draft: pull.draft,
            body: pull.body.unwrap_or_default(),
            head: pull.head.sha,
            base: pull.base.branch,
            may_conflict: pull.mergeable != Some(true),
        }
    }
}

#[derive(Deserialize)]
pub(super) struct Comment {
    id: u64,
    user: Option<User>,
    body: Option<String>,
    created_at: Timestamp,
}

impl From<Comment> for crate::Comment {
    fn from(comment: Comment) -> Self {
        let id = format!("comment-{}", comment.id);
        Self::plain(id, login(comment.user), comment.body.unwrap_or_default(), comment.created_at)
    }
}

#[derive(Deserialize)]
pub(super) struct Review {
    pub id: u64,
    pub user: Option<User>,
    body: Option<String>,
    pub state: String,
    submitted_at: Option<Timestamp>,
}

impl Review {
    /// Whether its author is still writing it. GitHub shows such a review to that user's own token.
    pub fn is_pending(&self) -> bool {
        self.state == "PENDING"
    }

    pub fn into_comment(self) -> Option<crate::Comment> {
        let id = format!("review-{}", self.id);
        let comment = crate::Comment::plain(id, login(self.user), self.body?, self.submitted_at?);
        Some(crate::Comment { is_approval: self.state == "APPROVED", ..comment })
    }
}

#[derive(Deserialize)]
pub(super) struct LineComment {
    #[serde(flatten)]
    comment: Comment,
    pub pull_request_review_id: Option<u64>,
    /// The first comment of its thread, if it is not that one itself.
    in_reply_to_id: Option<u64>,
    path: String,
    /// It is null once a later commit has changed the line.
    line: Option<u32>,
    original_line: Option<u32>,
}

impl From<LineComment> for crate::Comment {
    fn from(on_line: LineComment) -> Self {
        let id = on_line.comment.id;
        Self {
            id: format!("line-{id}"),
            thread: Some(on_line.in_reply_to_id.unwrap_or(id).to_string()),
            path: Some(on_line.path),
            line: on_line.line.or(on_line.original_line),
            ..on_line.comment.into()
        }
    }
}

#[derive(Deserialize)]
pub(super) struct Issue {
    number: u64,
    html_url: String,
    user: Option<User>,
    title: String,
    body: Option<String>,
    created_at: Timestamp,
    updated_at: Timestamp,
    /// GitHub lists pulls among the issues, with this field.
    pub pull_request: Option<serde::de::IgnoredAny>,
}

impl From<Issue> for crate::Issue {
    fn from(issue: Issue) -> Self {
        Self {
            number: issue.number,
            url: issue.html_url,
            author: login(issue.user),
            title: issue.title,
            body: issue.body.unwrap_or_default(),
            created_at: issue.created_at,
            updated_at: issue.updated_at,
        }
    }
}

#[derive(Deserialize)]
pub(super) struct IssueEvent {
    pub event: String,
    pub created_at: Timestamp,
    pub actor: Option<User>,
    pub label: Option<Label>,
}

#[derive(Deserialize)]
pub(super) struct Label {
    pub name: Option<String>,
}
