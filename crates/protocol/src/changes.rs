//! Changes, as the API shows them. A *change* is a session's work in a worktree, from its base to its merge or
//! discarding.
//!
//! A *check* is a command that Drover itself ran on one git tree, or a result that the forge reported. A *forge* is
//! GitHub, GitLab or Gitea. The *proof* is what the log says about how the work was done.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{SessionId, Timestamp, Usage};

/// `GET /changes` returns a page of these, the most recently changed first. `POST /changes/{id}/merge`, `/pull_request`
/// and `/check` each return 202 and the change, and the work continues in the background.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct WorktreeChange {
    pub session_id: SessionId,
    pub status: ChangeStatus,
    /// Whether it belongs in the inbox: it has files and is `ready` or `failed`, or it has `attention`.
    pub needs_person: bool,
    pub title: Option<String>,
    /// The start of the session's first message.
    pub task: String,
    /// The start of the agent's last answer, or why its turn failed.
    pub answer: String,
    pub environment: String,
    /// The user's folder that the worktree was made for.
    pub origin: String,
    /// Names the repository within its environment.
    pub repository: String,
    /// The branch that it came from, and is merged into.
    pub base: Option<String>,
    pub branch: String,
    /// The git tree of its files, as they were last seen.
    pub tree: Option<String>,
    /// How many files differ from the base.
    pub files: u64,
    pub insertions: u64,
    pub deletions: u64,
    /// Drover's own check first, and then the forge's.
    pub checks: Vec<CheckResult>,
    pub review: Option<ReviewResult>,
    /// What weakens the checks: tests that were deleted or skipped, and changes to what the check runs.
    pub warnings: Vec<CheckWarning>,
    /// Why a merge needs `force`.
    pub blockers: Vec<String>,
    /// Why Drover cannot continue without a person.
    pub attention: Option<Attention>,
    /// The other open changes that it conflicts with.
    pub overlaps: Vec<ConflictingChange>,
    /// Its place in the merge queue.
    pub merge: Option<QueuedMerge>,
    /// Whether Drover opens a pull request for it, and keeps that up to date.
    pub wants_pull_request: bool,
    pub pull_request: Option<PullRequest>,
    pub issue: Option<IssueLink>,
    /// Whether its worktree is still there.
    pub has_worktree: bool,
    /// Grows whenever its files may have changed.
    pub revision: u32,
    pub updated_at: Timestamp,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum ChangeStatus {
    /// The agent is working, or Drover is checking, merging or publishing it.
    #[default]
    Working,
    Ready,
    /// Its check or its review has failed, or its last turn did not complete.
    Failed,
    /// It has an open pull request.
    InReview,
    Merged,
    Discarded,
    /// A value from a later release.
    #[cfg(not(feature = "internal"))]
    #[serde(other)]
    Unknown,
}

impl ChangeStatus {
    /// Whether the change has been neither merged nor discarded.
    pub fn is_open(self) -> bool {
        !matches!(self, Self::Merged | Self::Discarded)
    }
}

impl fmt::Display for ChangeStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One check, with its outcome.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct CheckResult {
    /// The command, or the name that the forge gives the check.
    pub command: String,
    /// Whether the forge reported it. Otherwise Drover ran it.
    pub from_forge: bool,
    pub passed: bool,
    /// Whether it has no outcome yet.
    pub pending: bool,
    /// Whether the files have changed since it ran.
    pub stale: bool,
    /// The git tree that it ran on.
    pub tree: Option<String>,
    pub exit_code: Option<i32>,
    /// The start and the end of its output.
    pub output: String,
    /// Its page on the forge.
    pub url: Option<String>,
}

/// A reviewer's latest verdict.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct ReviewResult {
    pub passed: bool,
    /// Whether the files have changed since.
    pub stale: bool,
    pub tree: Option<String>,
    /// What it found, even if it approved the work.
    pub findings: String,
}

/// Something in a change that makes a passing check less reliable.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct CheckWarning {
    pub kind: CheckWarningKind,
    pub path: String,
    /// A whole sentence, which names the path.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum CheckWarningKind {
    TestDeleted,
    TestSkipped,
    /// A test has lost assertions, or does nothing any more.
    TestWeakened,
    /// A script or a setting that the check runs has changed.
    CheckChanged,
    /// A value from a later release.
    #[cfg(not(feature = "internal"))]
    #[serde(other)]
    Unknown,
}

/// Why a change waits for a person.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Attention {
    pub kind: AttentionKind,
    /// What has happened, and what to do next.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum AttentionKind {
    /// The forge or the machine cannot be reached, or the token is refused. Drover keeps trying.
    Unreachable,
    /// Something was refused, such as a push. Drover does not try again until a person asks.
    Refused,
    /// A merge was abandoned.
    NotMerged,
    /// Someone else has committed to the pull request's branch.
    OtherCommit,
    /// The base branch fails the same check.
    BaseFails,
    /// The agent has not fixed a failure, or has used up its rounds.
    NotMended,
    /// A value from a later release.
    #[cfg(not(feature = "internal"))]
    #[serde(other)]
    Unknown,
}

/// Another open change, and the paths in which the two conflict.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct ConflictingChange {
    pub session_id: SessionId,
    pub branch: String,
    pub paths: Vec<String>,
}

/// A merge that has been asked for, and has not ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct QueuedMerge {
    /// The queue's name. Changes in the same queue are merged one at a time.
    pub queue: String,
    pub stage: MergeStage,
    /// When it joined the queue, or joined it again.
    pub since: Timestamp,
    /// How often it has gone back to the agent.
    pub rounds: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum MergeStage {
    /// Others are ahead of it.
    Waiting,
    /// It is being brought up to date, checked and merged.
    Landing,
    /// It was sent back to the agent, and does not block other changes.
    Mending,
    /// A value from a later release.
    #[cfg(not(feature = "internal"))]
    #[serde(other)]
    Unknown,
}

/// A repository on a forge.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct ForgeRepository {
    /// The forge's name in the settings.
    pub forge: String,
    /// Such as `owner/app`.
    pub path: String,
}

/// A change's pull request, which GitLab calls a merge request.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct PullRequest {
    pub number: u64,
    pub url: String,
    pub repository: ForgeRepository,
    pub draft: bool,
    /// The commit that Drover has last pushed.
    pub commit: String,
    /// When that was, or when the pull request was opened or marked ready if that is later. Each may start checks.
    pub pushed_at: Timestamp,
}

/// The issue that a change is for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct IssueLink {
    pub repository: ForgeRepository,
    pub number: u64,
    pub url: String,
}

/// `GET /changes/{id}`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct ChangeDetail {
    #[serde(flatten)]
    pub change: WorktreeChange,
    pub activity: Activity,
}

/// The part of the proof that is about how the session and its descendants worked.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Activity {
    /// The hosts that sandboxed commands reached.
    pub hosts: Vec<String>,
    /// How many commands ran with no sandbox. The hosts that those reached are not known.
    pub unsandboxed_commands: u64,
    pub approvals: Vec<AnsweredApproval>,
    pub agents: Vec<String>,
    pub models: Vec<String>,
    pub usage: Usage,
    /// The cost of the model calls whose price is known. Null if there is no such call.
    pub cost_usd: Option<f64>,
    /// How many model calls `cost_usd` leaves out.
    pub unpriced_calls: u64,
}

/// An approval that was asked for, and its answer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct AnsweredApproval {
    pub title: String,
    /// The start of what was asked, such as the command.
    pub body: String,
    pub allowed: bool,
}

/// The query of `GET /changes`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, IntoParams)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[into_params(parameter_in = Query)]
pub struct ChangeQuery {
    #[param(inline)]
    pub status: Option<ChangeStatus>,
    /// Only those that are neither merged nor discarded.
    pub open: Option<bool>,
    /// Only those that belong in the inbox.
    pub needs_person: Option<bool>,
    /// With `false`, the worktrees are not looked at again, so an edit that was made by hand may not show yet.
    pub refresh: Option<bool>,
    /// The `next` value of the previous page.
    pub after: Option<String>,
    pub limit: Option<u32>,
}

/// The body of `POST /changes/{id}/pull_request`. It opens or updates the pull request, and has Drover continue work on
/// a pull request that waits for a person.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(default, deny_unknown_fields)]
pub struct NewPullRequest {
    /// Publishes despite warnings, such as a huge file or commits of the base branch that are not on the forge.
    pub force: bool,
    /// The `tree` of the change or the diff that was on screen. If the files have changed since, the answer is 409.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tree: Option<String>,
}

/// The body of `POST /changes/{id}/revert`, which returns the change. It restores a file, or a part of it, to its
/// version on the base.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(default, deny_unknown_fields)]
pub struct Revert {
    /// The file, from the top of the worktree.
    pub path: String,
    /// The `@@ -a,b +c,d @@` line of one hunk of `GET /changes/{id}/diff`. If left out, the whole file.
    pub hunk: Option<String>,
    /// The `tree` of the diff that was on screen. If the files have changed since, the answer is 409.
    pub tree: String,
}
