//! The events of a change: a session's work in a worktree, on its way to a merge or a pull request.
//!
//! An *action* is one thing that Drover does with a change, such as a commit or a push. It is committed before it is
//! done, and may be repeated after a crash, so each first looks whether it has happened already.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Attention, ChangeStatus, CheckWarning, ConflictingChange, ForgeRepository, MessageId, Timestamp, WorktreeClosed,
};

/// The result of inspecting a worktree.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Inspection {
    /// The git tree of its files, committed or not.
    pub tree: String,
    /// The commit that is checked out.
    pub head: String,
    /// Whether that commit has exactly that tree, with no merge under way.
    pub is_committed: bool,
    pub files: u64,
    pub insertions: u64,
    pub deletions: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<CheckWarning>,
}

/// The worktree was inspected. The event has either an `inspection` or an `error`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct ChangeInspected {
    pub inspection: Option<Inspection>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// An action was requested for a change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct ChangeRequested {
    pub request: ChangeRequest,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ChangeRequest {
    /// A person wants it merged.
    Merge { force: bool },
    /// The setting `auto_merge` wants its pull request merged.
    AutoMerge,
    /// Open or update its pull request, and continue work on a pull request that waits for a person.
    PullRequest { force: bool },
    /// Run its check again.
    Check,
    /// A person reverted this file, or a part of it.
    Revert { path: String },
}

/// An action has been decided on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct ActionStarted {
    /// Counts the change's actions, from 1.
    pub number: u32,
    pub action: ChangeAction,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ChangeAction {
    /// Commit the worktree's files. Without `force`, unexpected content such as a huge file is refused.
    Commit { force: bool },
    /// Merge other commits into the worktree.
    Update { source: UpdateSource },
    /// Merge into the base branch in the user's repository. If a `tree` is given, the result must be that tree.
    Land { force: bool, tree: Option<String> },
    /// Set the change's branch on the forge to `commit`. The branch must be missing there, be at an ancestor of that
    /// commit, or be at one of the commits in `replaces`, which Drover pushed.
    Push { commit: String, replaces: Vec<String>, force: bool },
    /// Open the pull request, as a draft.
    Open,
    /// Write the proof into the pull request. With `draft`, also make it a draft or mark it ready.
    Describe { draft: Option<bool> },
    /// Comment on the pull request, in a `thread` or in the main conversation. The comment carries `key`, by which it
    /// is found again.
    Reply { key: String, thread: Option<String>, text: String },
    /// Have the forge merge the pull request, if it still points to `commit`.
    MergePullRequest { commit: String },
    /// Close the open pull request of the change's branch, if there is one.
    ClosePullRequest,
    /// Delete the change's branch on the forge, if it points to one of these commits.
    DeleteBranch { commits: Vec<String> },
    /// Remove the worktree. With `keeps_work`, what is not in the commit `published` stays on a branch.
    RemoveWorktree { keeps_work: bool, published: Option<String> },
}

/// What is merged into a worktree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum UpdateSource {
    /// The base branch in the user's repository.
    LocalBase,
    /// The base branch on the forge.
    ForgeBase,
    /// Nothing is merged. It only finds out whether the base branch on the forge conflicts.
    ForgeBaseConflicts,
    /// The change's own branch on the forge, to which someone else has committed.
    ForgeBranch,
}

/// The action that was under way has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct ActionFinished {
    pub outcome: ActionOutcome,
    /// After a temporary failure: when Drover tries again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ActionOutcome {
    /// For actions that have no other result.
    Done,
    /// After a commit or an update: the worktree as it is now.
    Changed {
        inspection: Inspection,
    },
    /// A commit or an update has met conflicts. `commit` is what the agent has to merge. It is null if a merge is
    /// under way in the worktree already.
    Conflicted {
        paths: Vec<String>,
        commit: Option<String>,
    },
    /// Nothing was merged, because the base has new commits or conflicts.
    Behind,
    /// It has been merged, in the user's repository or on the forge.
    Landed {
        closed: WorktreeClosed,
    },
    /// The worktree was removed. `kept_on` is the branch that keeps its unpublished work, if it had any.
    Removed {
        kept_on: Option<String>,
    },
    Pushed {
        repository: ForgeRepository,
    },
    /// Nothing was pushed, because the branch is at someone else's commit.
    Overtaken {
        head: String,
    },
    /// `draft` is false if the forge has no drafts.
    Opened {
        number: u64,
        url: String,
        draft: bool,
    },
    /// A failure that may be temporary, or may need a new token. `wait_seconds` is the delay that a rate limit asked
    /// for.
    Unavailable {
        error: String,
        needs_person: bool,
        wait_seconds: Option<u32>,
    },
    /// Trying again would not help.
    Refused {
        error: String,
    },
}

/// The change has reached the front of the merge queue.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct MergeStarted {}

/// The change has left the merge queue unmerged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct MergeStopped {
    pub reason: String,
    /// Whether a person has caused it, and so needs no notice.
    pub by_person: bool,
}

/// Drover does nothing more with the change until a person asks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct ChangePaused {
    #[serde(flatten)]
    pub attention: Attention,
}

/// The forge shows something new about the pull request, or cannot be read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct PullRequestObserved {
    /// Null if there is an `error`.
    pub view: Option<PullRequestView>,
    /// New comments and reviews from people with write access to the repository.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub feedback: Vec<Feedback>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// A pull request as the forge shows it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct PullRequestView {
    pub state: PullRequestState,
    /// The commit that its branch points to.
    pub head: String,
    pub draft: bool,
    /// The commit of the base branch, if the forge says that the two conflict or cannot say.
    pub may_conflict_with: Option<String>,
    /// The checks of `head`.
    pub checks: Vec<ForgeCheck>,
    /// Whether the forge has had time since the push to start its checks.
    pub has_settled: bool,
    /// Whether so many hours have passed since the push that each check should have a result.
    #[serde(default)]
    pub is_overdue: bool,
    /// How many people with write access have approved it.
    pub approvals: u32,
    /// Whether one of them asks for changes.
    pub changes_requested: bool,
    /// Whether the settings tell Drover to merge it automatically once it is ready.
    pub auto_merge: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum PullRequestState {
    #[default]
    Open,
    Merged,
    Closed,
}

/// A result that the forge has reported for one commit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct ForgeCheck {
    pub name: String,
    pub state: ForgeCheckState,
    pub url: Option<String>,
    /// For one that has failed: its description, and the end of its log.
    pub log: String,
    /// Whether the base branch fails a check of the same name.
    pub fails_on_base: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum ForgeCheckState {
    #[default]
    Pending,
    Passed,
    Failed,
}

/// A review or a comment. Text that the forge's page would not show has been removed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Feedback {
    /// Unique within its pull request.
    pub id: String,
    pub author: String,
    pub text: String,
    /// The thread to answer in. Null for the pull request's main conversation.
    pub thread: Option<String>,
    /// The file and the line that it is about.
    pub path: Option<String>,
    pub line: Option<u32>,
}

/// The change goes back to the agent. The message with this id follows, and says what to fix.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct ChangeSentBack {
    pub message_id: MessageId,
    /// One line for a person.
    pub reason: String,
    /// The ids of the feedback that it is to answer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub feedback: Vec<String>,
    /// The names of the forge's checks that it is to fix.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<String>,
}

/// The new list of the other open changes that this one conflicts with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct ChangeOverlapped {
    pub overlaps: Vec<ConflictingChange>,
}

/// Work on the change has stopped, and a person may want to know. Notifications and chat follow this event.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct ChangeSettled {
    pub status: ChangeStatus,
    pub needs_person: bool,
    pub attention: Option<Attention>,
    /// The address of its pull request, and whether that is a draft.
    pub url: Option<String>,
    pub draft: bool,
    /// The git tree of its files.
    pub tree: Option<String>,
}

/// The change has been merged or discarded. Its `teardown` runs next, and then `worktree.closed` follows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct ChangeEnded {
    #[serde(flatten)]
    pub closed: WorktreeClosed,
    /// Whether its pull request was merged or closed on the forge.
    pub on_forge: bool,
}

/// A command that a turn runs instead of an agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum WorktreeCommand {
    Verify,
    Teardown,
}
