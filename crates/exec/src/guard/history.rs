//! The versions of guarded files that are the user's own, although a command has brought them into the checkout.
//!
//! A checkout, a merge or a stash changes tracked hooks as it does any file. Putting those back would leave a change
//! that undoes somebody's commit.
//!
//! A [`FileNode`] is a copy in memory of the file or folder at one path.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
    process::Command,
};

use super::node::FileNode;
use crate::{git, wire::digest};

/// What one session knows of the user's own versions of the guarded files.
#[derive(Default)]
pub(crate) struct UserHistory {
    /// What each git folder's refs named before the session's first command, so that no commit of the agent's counts.
    tips: HashMap<PathBuf, Vec<u8>>,
    /// The digests that files had before the session's commands.
    seen: HashSet<(PathBuf, String)>,
}

impl UserHistory {
    pub(super) fn note_repository(&mut self, git_folder: &Path) {
        let list = || git::run(read_only_git(git_folder).args(["rev-parse", "--all", "HEAD"]), &[]).unwrap_or_default();
        self.tips.entry(git_folder.to_owned()).or_insert_with(list);
    }

    pub(super) fn note_file(&mut self, path: &Path, node: &FileNode) {
        self.seen.extend(node.bytes().map(|bytes| (path.to_owned(), digest(bytes))));
        for (name, entry) in node.entries().iter() {
            self.note_file(&path.join(name), entry);
        }
    }

    /// Whether `node` is a version of the file that the user's own history has. `below` is its path in the checkout.
    pub(super) fn contains_version(&self, path: &Path, node: &FileNode, git_folder: &Path, below: &Path) -> bool {
        let Some(tips) = self.tips.get(git_folder).filter(|tips| !tips.is_empty()) else { return false };
        let ask = |words: &[&str], input: &[u8]| {
            git::run(read_only_git(git_folder).args(words).arg("--").arg(below), input).ok()
        };
        let in_history = |filter: &str| {
            let log = ["log", "--stdin", "--full-history", "--no-show-signature", "--format=%H", "-1", filter];
            ask(&log, tips).is_some_and(|commit| !commit.is_empty())
        };
        match node {
            // It is a tracked file, and the commit that is now checked out lacks it.
            FileNode::Missing => {
                ask(&["ls-tree", "HEAD"], &[]).is_some_and(|listed| listed.is_empty()) && in_history("--diff-filter=A")
            }
            FileNode::File { bytes, .. } if self.seen.contains(&(path.to_owned(), digest(bytes))) => true,
            FileNode::File { bytes, .. } => {
                let id = git::run(read_only_git(git_folder).args(["hash-object", "--no-filters", "--stdin"]), bytes);
                id.is_ok_and(|id| in_history(&format!("--find-object={}", String::from_utf8_lossy(&id).trim())))
            }
            _ => false,
        }
    }
}

/// Git, such that it runs nothing that the repository names and believes no rewriting of its history.
fn read_only_git(git_folder: &Path) -> Command {
    let mut command = git::in_repository(git_folder);
    command
        .env("GIT_NO_REPLACE_OBJECTS", "1")
        .env("GIT_GRAFT_FILE", "/dev/null/none")
        .env("GIT_LITERAL_PATHSPECS", "1");
    command
}
