//! Checkpoints, rewinds, forks and worktrees.
//!
//! A *rewind* takes back a session's later turns, in the conversation and in the files. A turn *stands* if no rewind
//! has taken it back. A *fork* is a new session that begins with a copy of another's conversation. A [`Folder`] is a
//! path in an environment.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{Folder, SessionId};

/// The record of what one turn, or one rewind, has changed in one folder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Checkpoint {
    pub folder: Folder,
    /// Null if it could not be taken.
    pub id: Option<String>,
}

/// The turn's checkpoints are open. Nothing that may change a file runs in a turn before this. A turn that ends first
/// has none, and needs none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct TurnCheckpointed {
    pub checkpoints: Vec<Checkpoint>,
}

/// The query of `GET /sessions/{id}/diff`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct DiffQuery {
    /// Show the changes since just before this turn. If left out, all that the session has done.
    pub turn: Option<u32>,
}

/// `GET /sessions/{id}/diff`, and the reply to a rewind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Diff {
    /// What the session has done to the files. A rewind does the opposite to each.
    pub changes: Vec<Change>,
    /// The same as a unified diff, without the files that git ignores. A rewind leaves it empty.
    pub patch: String,
    /// Warnings about changes that the checkpoints do not cover, or that a rewind leaves as they are.
    pub warnings: Vec<String>,
    /// The branches, tags and stashes that the session has moved.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refs: Vec<RefChange>,
    /// Why a rewind would be incomplete. It is then refused, unless it is `partial`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shortfall: Option<String>,
    /// Whether a rewind with `force` would undo more.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub can_force: bool,
    /// The folders with plain copies of what a rewind has overwritten.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub copies: Vec<Folder>,
}

/// A git ref that has moved. Null means that it did not exist, before or after.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct RefChange {
    pub git_folder: Folder,
    /// Such as `refs/heads/main`.
    pub name: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

/// One changed file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Change {
    pub folder: Folder,
    /// Its path within the folder.
    pub path: String,
    pub kind: ChangeKind,
    /// Whether git ignores it, so that no patch shows it.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub ignored: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    Added,
    Modified,
    Deleted,
    /// A value from a later release.
    #[cfg(not(feature = "internal"))]
    #[serde(other)]
    Unknown,
}

/// The body of `POST /sessions/{id}/rewind`, which returns a [`Diff`] once the files are restored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(default, deny_unknown_fields)]
pub struct Rewind {
    /// Undoes this turn, counted from 1, and all later ones. If left out, the last turn that is not yet undone.
    pub turn: Option<u32>,
    /// Undoes the latest rewind instead. If a turn has started since then, only the files are restored.
    pub undo: bool,
    /// Only says what would be overwritten.
    pub dry_run: bool,
    /// Also undoes changes that may be someone else's, and overwrites conflicting changes.
    pub force: bool,
    /// Continues even if some or all of the files cannot be restored.
    pub partial: bool,
}

/// The files are being restored. `rewind.failed` follows, or else `session.rewound` and `files.restored`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct RewindStarted {
    /// The first turn that is undone. Null if this undoes the latest rewind instead.
    pub turn: Option<u32>,
    /// Names the request, so that it undoes nothing more if it is sent again.
    pub id: String,
    /// The id of the checkpoint that is to hold what it overwrites.
    pub checkpoint: String,
    pub force: bool,
    pub partial: bool,
}

/// The files could not be restored. The conversation stays as it is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct RewindFailed {
    pub reason: String,
}

/// The conversation is back as it was before a turn. Later turns are numbered from the highest turn so far.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct SessionRewound {
    /// The first turn that is undone. Null if this undoes the latest rewind instead.
    pub turn: Option<u32>,
    /// The checkpoints of what it has overwritten.
    pub before: Vec<Checkpoint>,
    /// Names the request, so that it undoes nothing more if it is sent again.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub id: Option<String>,
}

/// The files have been restored. This is the last event of a rewind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct FilesRestored {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// The folders with plain copies of what it has overwritten.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub copies: Vec<Folder>,
}

/// The body of `POST /sessions/{id}/fork`, which returns 201 and the new session. The two share their files.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(default, deny_unknown_fields)]
pub struct Fork {
    /// The last turn to keep. If left out, all.
    pub turn: Option<u32>,
    /// The new session's agent. If left out, the original's.
    pub agent: Option<String>,
    /// The new session's model. If left out, the original's, or with another external agent that agent's own.
    pub model: Option<String>,
}

/// The events before this one were copied from another session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct SessionForked {
    pub from: SessionId,
}

/// A session's own checkout. `POST /sessions/{id}/merge` and `/discard` end it, and return the session.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Worktree {
    pub path: String,
    pub branch: String,
    /// The folder that the session was made for, and returns to.
    pub origin: String,
    /// The branch that it came from, and is merged into.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<String>,
    /// The git folder that holds the user's refs, which names the repository. Earlier releases did not record it.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub repository: Option<String>,
    /// The trusted repository's command that runs once, before the agent starts.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub setup: Option<String>,
    /// Its command that runs before the worktree is removed.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub teardown: Option<String>,
    /// Its check, for turns that name none.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub verify: Option<String>,
    /// What the worktree lacks, such as changes that were not committed. The person and the agent are told.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub notes: Vec<String>,
    /// Whether its work is to end in a pull request.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub pull_request: bool,
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub issue: Option<crate::IssueLink>,
}

/// The body of `POST /sessions/{id}/merge`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(default, deny_unknown_fields)]
pub struct Merge {
    /// Merges despite the preview's `surprises`, and despite a failed or stale check.
    pub force: bool,
    /// The `tree` of the change, diff or preview that was on screen. If the files have changed since, the answer is 409.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tree: Option<String>,
}

/// `GET /sessions/{id}/merge`: what would be merged.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct MergePreview {
    /// The branch that gets the work.
    pub into: String,
    /// The git tree of the worktree's files.
    pub tree: Option<String>,
    pub commits: u64,
    pub changes: Vec<Change>,
    /// The paths that do not merge.
    pub conflicts: Vec<String>,
    /// Warnings that stop the merge unless it has `force`, such as a huge new file.
    pub surprises: Vec<String>,
    /// Files that git does not track, such as ignored output. They are moved to the folder `kept_in`.
    pub kept: Vec<String>,
    pub kept_in: String,
}

/// The session's worktree has been merged or discarded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct WorktreeClosed {
    pub merged: bool,
    /// The branch that received the work.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub into: Option<String>,
    /// The folder that now contains the files that git did not track.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept_in: Option<String>,
    /// The branch that keeps the work which its pull request did not have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept_on: Option<String>,
}

/// The reply to `POST /gc`: how many of each were removed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Collected {
    pub sessions: u64,
    pub blobs: u64,
    pub worktrees: u64,
    pub checkpoints: u64,
    /// What is old enough and was kept anyway, and why.
    pub kept: Vec<String>,
}

/// `GET /changes/{id}/diff`: how the worktree differs from its base.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct ChangeDiff {
    /// The git tree of the worktree's files.
    pub tree: String,
    #[serde(flatten)]
    pub diff: Diff,
}
