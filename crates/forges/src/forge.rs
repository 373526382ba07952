//! The trait that each forge implements, and what it gives.
//!
//! A *pull* is a pull request, which GitLab calls a merge request. No method repeats a write by itself: the caller
//! looks for it first.

use async_trait::async_trait;
use drover_protocol::{ForgeCheckState, PullRequestState, Timestamp};

use crate::Result;

/// One repository on one forge. Lists are read through all their pages. Texts are as their authors wrote them.
#[async_trait]
pub trait Forge: Send + Sync {
    /// The login of the user whose token this is.
    async fn own_login(&self) -> Result<String>;
    async fn default_branch(&self) -> Result<String>;
    /// Whether this user may push to the repository.
    async fn may_write(&self, login: &str) -> Result<bool>;

    /// The pulls from this branch of the repository itself, in any state, the newest first.
    async fn pulls_from(&self, branch: &str) -> Result<Vec<Pull>>;
    async fn pull(&self, number: u64) -> Result<Pull>;
    /// Opens a pull as a draft, or as an ordinary one if the repository can have no drafts.
    async fn open_pull(&self, new: &NewPull) -> Result<Pull>;
    async fn set_body(&self, number: u64, body: &str) -> Result<()>;
    /// Makes it a draft or marks it ready. It does nothing if the repository can have no drafts.
    async fn set_draft(&self, number: u64, is_draft: bool) -> Result<()>;
    /// Merges it in a way that the repository allows. It is refused unless its branch stands at `head`.
    async fn merge_pull(&self, number: u64, head: &str) -> Result<()>;
    async fn close_pull(&self, number: u64) -> Result<()>;

    /// All comments on a pull, the oldest first: its conversation, its submitted reviews, and those on lines.
    async fn pull_comments(&self, number: u64) -> Result<Vec<Comment>>;
    /// Each reviewer's latest standing verdict.
    async fn verdicts(&self, number: u64) -> Result<Vec<Verdict>>;
    /// Comments in a [`Comment::thread`], or with `None` in the pull's conversation.
    async fn reply(&self, number: u64, thread: Option<&str>, text: &str) -> Result<()>;

    /// The latest result of each check of a commit. Those that were skipped are left out.
    async fn checks(&self, commit: &str) -> Result<Vec<CommitCheck>>;
    /// The end of a check's log. It is empty if the forge keeps none.
    async fn check_log(&self, check: &CommitCheck) -> Result<String>;
    /// The commit at which a branch stands. `None` if there is no such branch.
    async fn branch_head(&self, branch: &str) -> Result<Option<String>>;

    /// The open issues that have this label.
    async fn labelled_issues(&self, label: &str) -> Result<Vec<Issue>>;
    /// The open issues that have changed since then, as they do with a new comment.
    async fn issues_changed_since(&self, since: Timestamp) -> Result<Vec<Issue>>;
    /// The login of whoever has last put this label on the issue.
    async fn labeller(&self, issue: u64, label: &str) -> Result<Option<String>> {
        Ok(self.labelling(issue, label).await?.map(|labelling| labelling.login))
    }
    /// Who has last put this label on the issue, and when.
    async fn labelling(&self, issue: u64, label: &str) -> Result<Option<Labelling>>;
    /// When an issue's title or body was last edited. If the forge does not show that, the latest time it can have been.
    async fn issue_edited_at(&self, issue: u64) -> Result<Option<Timestamp>>;
    /// An issue's comments, the oldest first.
    async fn issue_comments(&self, issue: u64) -> Result<Vec<Comment>>;
}

#[derive(Clone, Debug, PartialEq)]
pub struct NewPull {
    pub branch: String,
    pub base: String,
    /// Without any mark of a draft.
    pub title: String,
    pub body: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pull {
    pub number: u64,
    /// Its page.
    pub url: String,
    pub state: PullRequestState,
    pub is_draft: bool,
    pub body: String,
    /// The commit at which its branch stands.
    pub head: String,
    /// The branch that it is to be merged into.
    pub base: String,
    /// False only if the forge says that it merges cleanly.
    pub may_conflict: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Comment {
    /// Unique within its pull or issue, over all kinds of comment.
    pub id: String,
    pub author: String,
    pub text: String,
    pub created_at: Timestamp,
    /// Names the thread, in a form that only its forge reads. `None` in the main conversation.
    pub thread: Option<String>,
    pub path: Option<String>,
    pub line: Option<u32>,
    /// Whether it is the text of a review that approves.
    pub is_approval: bool,
}

/// What one reviewer says of a pull.
#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub author: String,
    /// If not, they ask for changes.
    pub approves: bool,
}

/// A status, a check run or a job.
#[derive(Clone, Debug, PartialEq)]
pub struct CommitCheck {
    pub name: String,
    pub state: ForgeCheckState,
    pub description: String,
    pub url: Option<String>,
    /// Names its log, in a form that only its forge reads.
    pub log: Option<String>,
}

/// The putting of a label on an issue.
#[derive(Clone, Debug, PartialEq)]
pub struct Labelling {
    pub login: String,
    pub at: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Issue {
    pub number: u64,
    /// Its page.
    pub url: String,
    pub author: String,
    pub title: String,
    pub body: String,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}
