//! What the requests about worktrees carry.
//!
//! A worktree's *base* is the branch that it came from, and is merged into. A *transfer* is a temporary file in the
//! executor's home, by which something that is too large for one frame travels in chunks.

use std::{collections::BTreeMap, path::PathBuf};

use serde::{Deserialize, Serialize};

use super::{FileChange, SandboxChoice};

/// The most bytes that a transfer holds. GitHub takes no larger push either.
pub(crate) const MAX_TRANSFER_BYTES: u64 = 2 << 30;
/// How many of them one frame carries.
pub(crate) const CHUNK_BYTES: usize = 4 << 20;

/// A session's worktree, and whose git settings hold for it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Worktree {
    pub session: String,
    /// The folder that it is made for.
    pub origin: PathBuf,
    pub env: BTreeMap<String, String>,
    /// Whether `env` is added to the executor's own variables, or is all there is.
    #[serde(rename = "inherit")]
    pub inherits_env: bool,
    /// The sandbox in which git reads the checkout, since a filter of the user's may run code that the agent has
    /// written.
    pub confinement: Option<Confinement>,
}

/// A sandbox with no network, which can read all but `hidden`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Confinement {
    /// The sandbox mechanisms that the settings allow.
    pub choice: SandboxChoice,
    pub hidden: Vec<PathBuf>,
    /// The names of the variables that it does not get.
    pub withheld: Vec<String>,
}

/// What to do with a worktree. The methods of [`Executor`](crate::Executor) say more about each.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WorktreeAction {
    Create(NewWorktree),
    Diff { trusts_own_refs: bool },
    HasWork,
    Inspect { check_command: Option<String> },
    Facts,
    FindInBase { texts: Vec<String> },
    ConflictsWith { session: String },
    Commit { message: String, is_forced: bool, check_command: Option<String> },
    Update { source: UpdateFrom, is_dry_run: bool, check_command: Option<String> },
    StartFrom { commit: String },
    Revert { path: String, hunk: Option<String>, tree: String },
    NoteSetup(SetupStage),
    Merge(Merge),
    Remove(Removal),
    KnownCommits,
    HasCommit { commit: String },
    IsAncestor { ancestor: String, of: String },
    ReceivePack { transfer: String, tip: String },
    Pack { commits: OutgoingCommits, transfer: String },
    ListContents { commits: OutgoingCommits, transfer: String },
    LfsObject { oid: String, transfer: String },
}

impl WorktreeAction {
    /// Whether it changes neither the worktree nor the user's repository, and so may run beside others like it.
    pub(crate) fn only_reads(&self) -> bool {
        !matches!(
            self,
            Self::Create(_)
                | Self::Commit { .. }
                | Self::Update { .. }
                | Self::StartFrom { .. }
                | Self::Revert { .. }
                | Self::NoteSetup(_)
                | Self::Merge(_)
                | Self::Remove(_)
                | Self::ReceivePack { .. }
        )
    }
}

/// How far a worktree's `setup` command is.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SetupStage {
    Beginning,
    Passed,
}

/// How to make a worktree.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct NewWorktree {
    /// The local or remote-tracking branch to start from. With `None`, what is checked out.
    pub base: Option<String>,
    /// The name of its branch, after `drover/`. With `None`, or if that is taken, the session's id.
    pub name: Option<String>,
    /// The paths that the session may not read. No file in them is copied.
    pub unreadable: Vec<PathBuf>,
}

/// A worktree that has been created.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CreatedWorktree {
    pub path: PathBuf,
    /// The folder in the worktree that corresponds to [`Worktree::origin`].
    pub cwd: PathBuf,
    pub branch: String,
    /// The branch that it came from.
    pub base: Option<String>,
    /// The git folder that holds the user's refs.
    pub repository: PathBuf,
    /// What it lacks, such as changes that were not committed.
    pub notes: Vec<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct WorktreeDiff {
    /// The git tree of the worktree's files.
    pub tree: String,
    pub changes: Vec<FileChange>,
    pub patch: String,
    /// It has taken in other people's commits since it was made.
    pub has_new_base: bool,
    pub warnings: Vec<String>,
}

/// A request to merge a worktree into the branch that it came from.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Merge {
    pub title: String,
    pub is_dry_run: bool,
    pub is_forced: bool,
    /// The session that asks for it, and those above that. A person's merge has none.
    pub authors: Vec<String>,
    /// The git tree that the result must have. If it would have another, nothing is merged.
    pub tree: Option<String>,
}

/// What a merge would do, or has done.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct MergePlan {
    /// The branch that gets the work.
    pub target: String,
    /// The git tree of the worktree's files.
    pub tree: Option<String>,
    /// Paths here are within the repository.
    pub changes: Vec<FileChange>,
    pub commits: u64,
    pub conflicts: Vec<String>,
    /// Warnings that stop the merge unless it is forced, such as a huge new file.
    pub surprises: Vec<String>,
    /// The files that git does not carry, such as ignored ones. They are moved to the folder `kept_in`.
    pub kept: Vec<String>,
    pub kept_in: String,
    pub is_merged: bool,
}

/// How to remove a worktree.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Removal {
    /// The files that git ignores are moved aside, apart from those that tools make again.
    pub keeps_ignored_files: bool,
    /// The name of a new branch that keeps the work which exists nowhere else. With `None`, that work goes.
    pub keeps_work_on: Option<String>,
    /// A commit whose work is safe on a forge.
    pub published: Option<String>,
}

/// What a worktree holds, measured against its base.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WorktreeInspection {
    /// The git tree of its files, committed or not.
    pub tree: String,
    pub head: String,
    /// Whether `head` has exactly that tree, with no merge under way, and a commit by Drover has accepted it.
    pub is_committed: bool,
    pub files: u64,
    pub insertions: u64,
    pub deletions: u64,
    pub warnings: Vec<CheckWarning>,
}

/// Something in a worktree that makes a passing check worth less.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CheckWarning {
    pub kind: CheckWarningKind,
    pub path: String,
    /// A whole sentence, which names the path.
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckWarningKind {
    TestDeleted,
    TestSkipped,
    TestWeakened,
    CheckChanged,
}

/// What a repository's habits are, and where it is hosted.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct WorktreeFacts {
    pub remote_url: Option<String>,
    /// The messages of the base's latest commits, the newest first.
    pub recent_messages: Vec<String>,
    /// The subjects of the worktree's own commits, the oldest first.
    pub own_subjects: Vec<String>,
    /// What the next commit would change. Paths are within the repository.
    pub uncommitted_files: Vec<FileChange>,
    /// The commit of the remote-tracking branch of the base.
    pub tracking_commit: Option<String>,
    pub commit_template: Option<String>,
    pub pull_request_template: Option<String>,
    /// The content of the small text files that `.worktreeinclude` has had copied.
    pub included_texts: Vec<String>,
}

/// What is merged into a worktree.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UpdateFrom {
    /// The base branch in the user's repository.
    LocalBase,
    /// A commit from a forge. If it `is_base`, later diffs count from it once it has been merged.
    Commit { id: String, is_base: bool },
}

/// How a commit or an update has ended.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WorktreeOutcome {
    Done(WorktreeInspection),
    /// Nothing has changed. `commit` is what does not merge, or `None` if the worktree has conflicts already.
    Conflicted {
        paths: Vec<String>,
        commit: Option<String>,
    },
    /// Nothing has changed, because of these warnings.
    Surprises(Vec<String>),
}

/// The commits that lead to `tip`, and to none of those that the remote has.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct OutgoingCommits {
    pub tip: String,
    pub remote_has: Vec<String>,
}

/// What a pack for a push holds besides the session's work.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PackSummary {
    /// The SHA-256 and the size of each Git LFS object that it points to.
    pub lfs_objects: Vec<(String, u64)>,
    /// The subjects of its commits that the session did not make.
    pub foreign_commits: Vec<String>,
    /// The ids of the latest of those, which lead to the others.
    pub foreign_tips: Vec<String>,
}
