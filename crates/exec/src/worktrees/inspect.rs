//! What a worktree holds, measured against its base. It changes neither the worktree nor the user's repository.
//!
//! A [`WorktreeSnapshot`] is the worktree's files as a tree of git's; `takes_huge` would include very large files. The
//! *base point* is the latest commit of the base branch that the worktree has.
//!
//! In the record, `start` is the commit that the worktree came from, and `copied_refs` are the user's refs as last
//! copied in. `user_git` runs git in the user's repository.

use std::{
    collections::BTreeSet,
    io,
    path::{Path, PathBuf},
};

use super::{
    Worktree, WorktreeRecord,
    committer::Committer,
    merge_trees::{Merged, merge_trees},
    path_of,
    repository::Git,
    snapshot::WorktreeSnapshot,
    warnings,
};
use crate::{
    patch::{MAX_PATCH_BYTES, truncate_patch},
    wire::{CheckWarning, CheckWarningKind, Difference, FileChange, WorktreeDiff, WorktreeInspection},
};

/// How many nested repositories and very large files get a warning.
const MAX_LEFT_OUT: usize = 30;

impl Worktree {
    pub fn inspect(&self, check_command: Option<&str>) -> io::Result<WorktreeInspection> {
        self.measure(&self.snapshot(/* takes_huge */ false)?, check_command)
    }

    /// The size of a snapshot's changes, and what in them weakens the check.
    pub(super) fn measure(
        &self,
        snapshot: &WorktreeSnapshot,
        check_command: Option<&str>,
    ) -> io::Result<WorktreeInspection> {
        let WorktreeSnapshot { git, head, tree, .. } = snapshot;
        let base = self.base_point(snapshot, /* trusts_own_refs */ false)?;
        let mut insertions = 0;
        let mut deletions = 0;
        let mut paths = Vec::new();
        let counts = git.run(&["diff-tree", "-r", "-z", "--no-renames", "--numstat", &base, tree])?;
        for line in String::from_utf8_lossy(&counts).split_terminator('\0') {
            let [added, removed, path] = line.splitn(3, '\t').collect::<Vec<_>>()[..] else { continue };
            // A binary file has dashes for its counts.
            insertions += added.parse().unwrap_or(0);
            deletions += removed.parse().unwrap_or(0);
            paths.push(path.to_owned());
        }
        let included = self.included_files();
        let mut ignored_files = warnings::list_handwritten(&self.path, self.ignored_paths(snapshot)?);
        ignored_files.retain(|path| !included.contains_key(Path::new(path)));
        let check = warnings::Check {
            ignored_files: &ignored_files,
            command: check_command,
            folder: &self.subfolder().to_string_lossy(),
            has_copy_changed: &|path| self.has_copy_changed(&included, Path::new(path)),
        };
        let mut warnings = warn_of_left_out(snapshot);
        warnings.extend(warnings::between_trees(git, &base, tree, &paths, &check)?);
        Ok(WorktreeInspection {
            tree: tree.clone(),
            head: head.clone(),
            is_committed: snapshot.is_committed()? && self.is_accepted(head),
            files: (paths.len() + snapshot.huge.len()) as u64,
            insertions,
            deletions,
            warnings,
        })
    }

    /// How the worktree differs from its base point. With `trusts_own_refs`, what the agent has fetched counts as base.
    pub fn diff(&self, trusts_own_refs: bool) -> io::Result<WorktreeDiff> {
        let snapshot = self.snapshot(/* takes_huge */ false)?;
        let WorktreeSnapshot { git, tree, .. } = &snapshot;
        let base = self.base_point(&snapshot, trusts_own_refs)?;
        let mut changes = changes_between(git, &base, tree)?;
        let mut patch =
            String::from_utf8_lossy(&git.run(&["diff-tree", "-r", "-p", "--no-renames", &base, tree])?).into_owned();
        if patch.len() > MAX_PATCH_BYTES {
            truncate_patch(&mut patch);
        }
        let unread = snapshot.huge.iter().chain(&snapshot.repositories).map(|path| path.display().to_string());
        let unread: Vec<_> = unread.filter(|path| changes.iter().all(|change| change.path != *path)).collect();
        let warnings =
            unread.iter().map(|path| format!("{path} is too large for a diff, or is a separate repository")).collect();
        changes.extend(unread.into_iter().map(|path| FileChange {
            path,
            difference: Difference::Added,
            is_ignored: false,
        }));
        for change in &mut changes {
            change.path = self.path.join(&change.path).display().to_string();
        }
        let has_new_base = self.record.start.as_ref().is_some_and(|start| *start != base);
        Ok(WorktreeDiff { tree: tree.clone(), changes, patch, has_new_base, warnings })
    }

    /// The paths that both this worktree and another session's have changed, in ways that do not merge.
    pub fn conflicts_with(&self, session: &str) -> io::Result<Vec<String>> {
        let path = path_of(&self.home, session);
        let record = WorktreeRecord::of(&self.home, &path);
        let Some(record) = record.filter(|other| other.is_ready && other.common == self.record.common) else {
            return Ok(Vec::new());
        };
        // This worktree's lock is on the whole repository, so it covers the other too.
        let other = Self {
            home: self.home.clone(),
            path,
            record,
            git: self.git.clone(),
            confinement: self.confinement.clone(),
            sandboxes: self.sandboxes.clone(),
            _lock: None,
        };
        let ours = self.snapshot(/* takes_huge */ false)?;
        let theirs = other.snapshot(/* takes_huge */ false)?;
        let their_paths = other.changed_paths(&theirs)?;
        let mut shared = self.changed_paths(&ours)?;
        shared.retain(|path| their_paths.contains(path));
        if shared.is_empty() {
            return Ok(Vec::new());
        }
        let their_work = Committer::unsigned(&theirs.git).commit_files(&theirs, "Compare")?;
        theirs.git.send_objects(&their_work, &ours.git)?;
        let our_work = Committer::unsigned(&ours.git).commit_files(&ours, "Compare")?;
        Ok(match merge_trees(&ours, &our_work, &their_work)? {
            Merged::Tree(_) => Vec::new(),
            // Any other conflict is with commits of the base that only one of the two has.
            Merged::Conflicts(paths) => paths.into_iter().filter(|path| shared.contains(path)).collect(),
        })
    }

    fn changed_paths(&self, snapshot: &WorktreeSnapshot) -> io::Result<BTreeSet<String>> {
        let base = self.base_point(snapshot, /* trusts_own_refs */ false)?;
        Ok(changes_between(&snapshot.git, &base, &snapshot.tree)?.into_iter().map(|change| change.path).collect())
    }

    /// Whether removing it would lose a change, or a commit that no other branch has.
    pub fn has_work(&self) -> io::Result<bool> {
        let branch = self.user_git().resolve_commit(&self.record.branch_ref());
        if !self.path.exists() && branch.is_none() {
            return Ok(false);
        }
        let snapshot = self.snapshot(/* takes_huge */ false)?;
        let WorktreeSnapshot { git, head, tree, huge, repositories, .. } = &snapshot;
        if *tree != git.tree_of(head)? || !huge.is_empty() || !repositories.is_empty() {
            return Ok(true);
        }
        let own = self.own_refs(&snapshot).map(|(_, id)| id);
        let tips: Vec<_> = own.chain([head]).chain(&branch).map(String::as_str).collect();
        // A branch that has been pushed is safe too.
        let pushed = snapshot
            .refs
            .clone()
            .into_iter()
            .chain(self.user_git().refs()?)
            .filter(|(name, _)| name.starts_with("refs/remotes/"));
        let known: Vec<_> = self
            .shared_tips(&snapshot)?
            .into_iter()
            .chain(pushed.map(|(_, id)| id))
            .chain(self.merged_head())
            .collect();
        Ok(!git.commits_leading_to(&tips, &known)?.is_empty())
    }

    /// The branches, the tags, the notes and the stash that the agent has made or moved.
    pub(super) fn own_refs<'a>(
        &'a self,
        snapshot: &'a WorktreeSnapshot,
    ) -> impl Iterator<Item = (&'a String, &'a String)> {
        let is_work = |name: &str| {
            ["refs/heads/", "refs/tags/", "refs/notes/"].iter().any(|kind| name.starts_with(kind))
                || name == "refs/stash"
        };
        snapshot.refs.iter().filter(move |(name, id)| is_work(name) && self.record.copied_refs.get(*name) != Some(*id))
    }
}

/// The warnings about the work that a check sees, and that the snapshot's tree lacks.
fn warn_of_left_out(snapshot: &WorktreeSnapshot) -> Vec<CheckWarning> {
    let repositories = snapshot.repositories.iter().map(|path| (path, "is a separate repository, whose work"));
    let huge = snapshot.huge.iter().map(|path| (path, "is very large, so it"));
    let warn = |(path, reason): (&PathBuf, &str)| {
        let path = path.display().to_string();
        let text = format!("{path} {reason} is not in the change, but the check may need it.");
        CheckWarning { kind: CheckWarningKind::CheckChanged, path, text }
    };
    repositories.chain(huge).take(MAX_LEFT_OUT).map(warn).collect()
}

/// The files that differ between two trees or commits. Paths are within the repository.
pub(super) fn changes_between(git: &Git, one: &str, other: &str) -> io::Result<Vec<FileChange>> {
    let fields = git.run_for_paths(&["diff-tree", "-r", "-z", "--no-renames", "--name-status", one, other])?;
    let change = |[status, path]: &[PathBuf; 2]| {
        let difference = match status.to_str() {
            Some("A") => Difference::Added,
            Some("D") => Difference::Deleted,
            _ => Difference::Modified,
        };
        FileChange { path: path.display().to_string(), difference, is_ignored: false }
    };
    Ok(fields.as_chunks().0.iter().map(change).collect())
}
