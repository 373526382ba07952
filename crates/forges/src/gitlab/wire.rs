//! GitLab's JSON, as far as Drover reads it. An `iid` is the number within the project, and a *note* is a comment.

use drover_protocol::{PullRequestState, Timestamp};
use serde::Deserialize;

/// The values of `detailed_merge_status` while GitLab has not yet tried the merge.
const UNDECIDED: [&str; 3] = ["checking", "unchecked", "preparing"];

#[derive(Deserialize)]
pub(super) struct User {
    pub username: String,
}

pub(super) fn login(user: Option<User>) -> String {
    user.map(|user| user.username).unwrap_or_default()
}

#[derive(Deserialize)]
pub(super) struct Project {
    /// It is null in an empty repository.
    pub default_branch: Option<String>,
    pub squash_option: Option<String>,
    pub builds_access_level: Option<String>,
    /// Whether the pipelines of merge requests run on the merged result.
    pub merge_pipelines_enabled: Option<bool>,
}

#[derive(Deserialize)]
pub(super) struct Member {
    pub username: String,
    pub access_level: u32,
    pub state: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct Branch {
    pub commit: Commit,
}

#[derive(Deserialize)]
pub(super) struct Commit {
    pub id: String,
    pub parent_ids: Option<Vec<String>>,
}

#[derive(Deserialize)]
pub(super) struct Pipeline {
    pub id: u64,
    pub sha: String,
    #[serde(rename = "ref")]
    pub reference: Option<String>,
    pub status: String,
    pub web_url: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct MergeRequest {
    pub iid: u64,
    web_url: String,
    state: String,
    pub title: String,
    description: Option<String>,
    #[serde(default)]
    pub draft: bool,
    /// It is null for a moment after the request is made.
    pub sha: Option<String>,
    source_branch: String,
    target_branch: String,
    source_project_id: Option<u64>,
    target_project_id: u64,
    has_conflicts: Option<bool>,
    /// It is only about conflicts. `detailed_merge_status` names the first of all obstacles.
    merge_status: Option<String>,
    pub detailed_merge_status: Option<String>,
    pub head_pipeline: Option<Pipeline>,
}

impl MergeRequest {
    pub fn is_from(&self, branch: &str) -> bool {
        self.source_branch == branch && self.source_project_id == Some(self.target_project_id)
    }

    pub fn state(&self) -> PullRequestState {
        match self.state.as_str() {
            "merged" => PullRequestState::Merged,
            "closed" => PullRequestState::Closed,
            // It is also `locked` while it is being merged.
            _ => PullRequestState::Open,
        }
    }

    /// Whether what keeps it from being merged ends by itself.
    pub fn is_busy(&self) -> bool {
        let status = self.detailed_merge_status.as_deref().unwrap_or_default();
        let is_waiting = UNDECIDED.contains(&status) || matches!(status, "approvals_syncing" | "ci_still_running");
        self.state == "locked" || (self.state == "opened" && is_waiting)
    }

    fn merges_cleanly(&self) -> bool {
        let is_known = match (self.merge_status.as_deref(), self.detailed_merge_status.as_deref()) {
            (Some(status), _) => status == "can_be_merged",
            (None, detailed) => detailed == Some("mergeable"),
        };
        is_known && self.has_conflicts != Some(true)
    }
}

impl From<MergeRequest> for crate::Pull {
    fn from(request: MergeRequest) -> Self {
        Self {
            number: request.iid,
            state: request.state(),
            may_conflict: !request.merges_cleanly(),
            url: request.web_url,
            is_draft: request.draft,
            body: request.description.unwrap_or_default(),
            head: request.sha.unwrap_or_default(),
            base: request.target_branch,
        }
    }
}

#[derive(Deserialize)]
pub(super) struct Discussion {
    id: String,
    /// Whether it is a single comment, and not a thread.
    individual_note: bool,
    notes: Vec<Note>,
}

impl Discussion {
    pub fn into_comments(self) -> impl Iterator<Item = crate::Comment> {
        let thread = (!self.individual_note).then_some(self.id);
        let comments = self.notes.into_iter().filter_map(Note::into_comment);
        comments.map(move |comment| crate::Comment { thread: thread.clone(), ..comment })
    }
}

#[derive(Deserialize)]
pub(super) struct Note {
    id: u64,
    author: Option<User>,
    body: Option<String>,
    created_at: Timestamp,
    /// Whether GitLab has written it, as for a push.
    #[serde(default)]
    system: bool,
    /// Whether only members may read it.
    internal: Option<bool>,
    position: Option<Position>,
}

#[derive(Default, Deserialize)]
struct Position {
    new_path: Option<String>,
    old_path: Option<String>,
    new_line: Option<u32>,
    old_line: Option<u32>,
}

impl Note {
    /// Its time, if it is GitLab's record of an edit to the title or the description.
    pub fn edit_time(&self) -> Option<Timestamp> {
        let body = self.body.as_deref()?.trim_start_matches("<p>");
        let is_edit = body.starts_with("changed the description") || body.starts_with("changed title");
        (self.system && is_edit).then_some(self.created_at)
    }

    /// An internal note is left out, since the answer to it would be public.
    pub fn into_comment(self) -> Option<crate::Comment> {
        if self.system || self.internal == Some(true) {
            return None;
        }
        let position = self.position.unwrap_or_default();
        Some(crate::Comment {
            path: position.new_path.or(position.old_path),
            line: position.new_line.or(position.old_line),
            ..crate::Comment::plain(format!("note-{}", self.id), login(self.author), self.body?, self.created_at)
        })
    }
}

#[derive(Deserialize)]
pub(super) struct Approvals {
    #[serde(default)]
    pub approved_by: Vec<Approval>,
}

#[derive(Deserialize)]
pub(super) struct Approval {
    pub user: User,
}

#[derive(Deserialize)]
pub(super) struct Reviewer {
    pub user: User,
    pub state: String,
}

#[derive(Deserialize)]
pub(super) struct Issue {
    iid: u64,
    web_url: String,
    author: Option<User>,
    title: String,
    description: Option<String>,
    created_at: Timestamp,
    updated_at: Timestamp,
    #[serde(default)]
    pub confidential: bool,
}

impl From<Issue> for crate::Issue {
    fn from(issue: Issue) -> Self {
        Self {
            number: issue.iid,
            url: issue.web_url,
            author: login(issue.author),
            title: issue.title,
            body: issue.description.unwrap_or_default(),
            created_at: issue.created_at,
            updated_at: issue.updated_at,
        }
    }
}

#[derive(Deserialize)]
pub(super) struct LabelEvent {
    pub id: u64,
    pub action: String,
    pub created_at: Timestamp,
    pub user: Option<User>,
    /// It is null once the label has been deleted.
    pub label: Option<Label>,
}

#[derive(Deserialize)]
pub(super) struct Label {
    pub name: String,
}
