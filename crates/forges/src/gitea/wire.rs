//! Gitea's JSON, as far as Drover reads it.

use drover_protocol::{ForgeCheckState, PullRequestState, Timestamp};
use serde::Deserialize;

#[derive(Deserialize)]
pub(super) struct User {
    pub login: String,
}

/// Who has written something.
#[derive(Deserialize)]
struct Author {
    user: Option<User>,
    /// A name on another forge, if it was imported from there. `user` is then whoever has imported it.
    #[serde(default)]
    original_author: String,
}

impl Author {
    fn login(self) -> String {
        self.user.filter(|_| self.original_author.is_empty()).map(|user| user.login).unwrap_or_default()
    }
}

#[derive(Deserialize)]
pub(super) struct Repository {
    pub default_branch: String,
    default_merge_style: String,
    allow_merge_commits: bool,
    allow_squash_merge: bool,
    allow_rebase: bool,
    allow_rebase_explicit: bool,
    #[serde(default)]
    allow_fast_forward_only_merge: bool,
}

impl Repository {
    /// Its default way to merge, or else the first that it allows.
    pub fn merge_style(&self) -> Option<&'static str> {
        let styles = [
            ("merge", self.allow_merge_commits),
            ("squash", self.allow_squash_merge),
            ("rebase-merge", self.allow_rebase_explicit),
            ("rebase", self.allow_rebase),
            ("fast-forward-only", self.allow_fast_forward_only_merge),
        ];
        let allowed = styles.into_iter().filter_map(|(style, is_allowed)| is_allowed.then_some(style));
        allowed.min_by_key(|style| *style != self.default_merge_style)
    }
}

#[derive(Deserialize)]
pub(super) struct Branch {
    pub commit: Commit,
}

#[derive(Deserialize)]
pub(super) struct Commit {
    pub id: String,
}

#[derive(Deserialize)]
pub(super) struct Pull {
    pub number: u64,
    html_url: String,
    state: String,
    merged: bool,
    pub draft: bool,
    pub title: String,
    body: String,
    head: End,
    base: End,
    /// It is also false for a draft, and while Gitea works it out.
    mergeable: bool,
}

/// One of the two branches of a pull.
#[derive(Deserialize)]
struct End {
    /// The branch's name. Unlike `ref`, it stays when the branch is deleted.
    label: String,
    sha: String,
    repo_id: i64,
}

impl Pull {
    pub fn is_from(&self, branch: &str) -> bool {
        self.head.label == branch && self.head.repo_id == self.base.repo_id
    }
}

impl From<Pull> for crate::Pull {
    fn from(pull: Pull) -> Self {
        let state = match pull.state.as_str() {
            _ if pull.merged => PullRequestState::Merged,
            "open" => PullRequestState::Open,
            _ => PullRequestState::Closed,
        };
        Self {
            number: pull.number,
            url: pull.html_url,
            state,
            is_draft: pull.draft,
            body: pull.body,
            head: pull.head.sha,
            base: pull.base.label,
            may_conflict: !pull.mergeable,
        }
    }
}

#[derive(Deserialize)]
pub(super) struct Comment {
    id: u64,
    #[serde(flatten)]
    author: Author,
    body: String,
    created_at: Timestamp,
}

impl From<Comment> for crate::Comment {
    fn from(comment: Comment) -> Self {
        Self::plain(format!("comment-{}", comment.id), comment.author.login(), comment.body, comment.created_at)
    }
}

#[derive(Deserialize)]
pub(super) struct Review {
    pub id: u64,
    /// It is null if a team was asked for the review.
    pub user: Option<User>,
    body: String,
    pub state: String,
    pub dismissed: bool,
    pub comments_count: u64,
    submitted_at: Timestamp,
}

impl Review {
    /// Whether its author is still writing it. Gitea shows such a review to that user and to administrators.
    pub fn is_pending(&self) -> bool {
        self.state == "PENDING"
    }
}

impl From<Review> for crate::Comment {
    fn from(review: Review) -> Self {
        let author = review.user.map(|user| user.login).unwrap_or_default();
        let comment = Self::plain(format!("review-{}", review.id), author, review.body, review.submitted_at);
        Self { is_approval: review.state == "APPROVED", ..comment }
    }
}

#[derive(Deserialize)]
pub(super) struct LineComment {
    #[serde(flatten)]
    comment: Comment,
    path: String,
    /// Its line in the new file, or zero if it is on a removed line.
    position: u32,
    /// Its line in the old file, if it is on a removed line.
    original_position: u32,
}

impl From<LineComment> for crate::Comment {
    fn from(on_line: LineComment) -> Self {
        let (side, line) = match on_line.position {
            0 => ("old", on_line.original_position),
            line => ("new", line),
        };
        Self {
            // A thread has no id. It is all the comments on one line.
            thread: Some(format!("{side}:{line}:{}", on_line.path)),
            path: Some(on_line.path),
            line: (line > 0).then_some(line),
            ..on_line.comment.into()
        }
    }
}

#[derive(Deserialize)]
pub(super) struct Status {
    pub context: String,
    status: String,
    pub description: String,
    pub target_url: String,
}

impl Status {
    /// `None` if it was skipped.
    pub fn state(&self) -> Option<ForgeCheckState> {
        match self.status.as_str() {
            "skipped" => None,
            "success" => Some(ForgeCheckState::Passed),
            "pending" => Some(ForgeCheckState::Pending),
            // A warning too keeps Gitea from merging.
            _ => Some(ForgeCheckState::Failed),
        }
    }
}

#[derive(Deserialize)]
pub(super) struct Issue {
    number: u64,
    html_url: String,
    #[serde(flatten)]
    author: Author,
    title: String,
    body: String,
    pub labels: Option<Vec<Label>>,
    created_at: Timestamp,
    updated_at: Timestamp,
}

impl From<Issue> for crate::Issue {
    fn from(issue: Issue) -> Self {
        Self {
            number: issue.number,
            url: issue.html_url,
            author: issue.author.login(),
            title: issue.title,
            body: issue.body,
            created_at: issue.created_at,
            updated_at: issue.updated_at,
        }
    }
}

#[derive(Deserialize)]
pub(super) struct Label {
    pub name: String,
}

#[derive(Deserialize)]
pub(super) struct TimelineEvent {
    #[serde(rename = "type")]
    pub kind: String,
    pub created_at: Timestamp,
    /// For a label, it is `1` if the label was added, and empty if it was removed.
    body: String,
    pub user: Option<User>,
    label: Option<Label>,
}

impl TimelineEvent {
    pub fn added_label(&self) -> Option<&str> {
        let label = self.label.as_ref()?;
        (self.kind == "label" && self.body == "1").then_some(&label.name)
    }
}
