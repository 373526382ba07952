//! What the requests about checkpoints carry.
//!
//! A *checkpoint* is the log of one turn's changes to the files. A *guard* is the part of the executor that reverts
//! changes to the files that git or Drover would run.

use std::{fmt, path::PathBuf};

use serde::{Deserialize, Serialize};

/// Opens a turn's checkpoint: from now on, it records what the session changes in these folders.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TurnStart {
    pub session: String,
    pub checkpoint: String,
    /// The folders to record. With none, nothing is recorded.
    pub folders: Vec<PathBuf>,
    /// Paths that are never saved, such as credentials and Drover's home.
    #[serde(rename = "private")]
    pub private_paths: Vec<PathBuf>,
    /// The most bytes that are copied at once.
    pub max_bytes: u64,
}

/// Says that the changes made during some work are its session's.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Authorship {
    /// The session's ancestors. The changes count as theirs too.
    pub ancestors: Vec<String>,
    /// Whether the work can write. If not, it is no reason to save a folder that has never been saved.
    pub may_write: bool,
}

/// Work that the executor does not run itself: an external agent's call, or one to an MCP server.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Activity {
    pub session: String,
    /// It is over when this turn is, at the latest.
    pub turn: u32,
    pub cwd: PathBuf,
    pub authorship: Authorship,
    /// No call that writes is known to be running, so a person may be at work beside it.
    pub is_in_background: bool,
    /// The files that a person has let it change, which no guard is to put back.
    pub approved_paths: Vec<PathBuf>,
    /// A person has let it run a command with no sandbox.
    pub is_trusted: bool,
}

/// Some of a session's checkpoints.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Selection {
    pub session: String,
    /// The oldest first.
    pub checkpoints: Vec<SelectedCheckpoint>,
    /// The folders whose files a patch shows.
    pub folders: Vec<PathBuf>,
    #[serde(rename = "private")]
    pub private_paths: Vec<PathBuf>,
    pub max_bytes: u64,
}

/// One checkpoint of a [`Selection`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SelectedCheckpoint {
    pub id: String,
    pub format1: Option<Format1>,
}

/// What is needed to read a checkpoint of format 1, in which earlier releases saved a whole folder as a git commit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Format1 {
    pub folder: PathBuf,
    /// The times in which the session did no work under such checkpoints, in milliseconds since the Unix epoch.
    pub pauses_ms: Vec<std::ops::Range<i64>>,
}

/// A request to rewind: to take back the changes in some checkpoints.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Restore {
    pub selection: Selection,
    /// The id of the checkpoint that saves what the rewind overwrites. `None` asks for a dry run.
    pub id: Option<String>,
    /// Also take back what may be somebody else's, and overwrite what does not merge.
    pub is_forced: bool,
    /// Go ahead even if not everything can be taken back; see [`Comparison::shortfall`].
    pub is_partial: bool,
}

/// What a session has done, or what a rewind takes back of that. Paths are absolute.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Comparison {
    pub changes: Vec<FileChange>,
    pub refs: Vec<RefChange>,
    /// The changed paths that a rewind leaves as they are.
    pub left: Vec<UnrestorablePath>,
    /// The checkpoints that are no longer kept.
    pub missing: Vec<String>,
    pub warnings: Vec<String>,
    pub patch: String,
    /// The folder with plain copies of what a rewind has overwritten.
    pub copies: Option<String>,
}

impl Comparison {
    /// Why a rewind with this plan would not take everything back, if so.
    pub fn shortfall(&self) -> Option<String> {
        let lost = self.left.iter().find(|left| matches!(left.reason, Reason::NotSaved(_)));
        let conflict = self.left.iter().find(|left| left.reason == Reason::Conflict);
        let is_stuck = self.left.iter().any(|left| left.reason == Reason::Unattributed);
        if !self.missing.is_empty() {
            Some("some of its checkpoints are no longer kept".to_owned())
        } else if let Some(UnrestorablePath { path, .. }) = lost {
            Some(format!("{path} cannot be restored"))
        } else if let Some(UnrestorablePath { path, .. }) = conflict {
            Some(format!("the session's change to {path} cannot be undone separately"))
        } else if is_stuck && self.changes.is_empty() && self.refs.is_empty() {
            Some("none of the changes can be undone safely".to_owned())
        } else {
            None
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FileChange {
    pub path: String,
    pub difference: Difference,
    /// Whether git ignores the file.
    pub is_ignored: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Difference {
    Added,
    Modified,
    Deleted,
}

/// A branch, a tag or the stash that the session has moved. `None` stands for no such ref.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RefChange {
    pub git_folder: String,
    pub name: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

/// A path that has changed, and that a rewind leaves as it is.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct UnrestorablePath {
    pub path: String,
    pub reason: Reason,
}

impl fmt::Display for UnrestorablePath {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = &self.path;
        match &self.reason {
            Reason::Conflict => {
                write!(out, "{path} has later changes that conflict, so a rewind does not change it")
            }
            Reason::Unattributed => {
                write!(out, "{path} may also have been changed by someone else, so a rewind does not change it")
            }
            Reason::MadeByTools => {
                write!(out, "{path} has changed, but checkpoints exclude it because it is generated by tools")
            }
            Reason::NotSaved(why) => write!(out, "the change to {path} cannot be undone: {why}"),
        }
    }
}

/// Why a rewind leaves a path as it is.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// It has changed since, in a way that does not merge.
    Conflict,
    /// Somebody else was at work at the same time.
    Unattributed,
    /// It is a folder that tools make again, such as `node_modules`, so it is not saved.
    MadeByTools,
    /// What was there has no copy, for this reason.
    NotSaved(String),
}
