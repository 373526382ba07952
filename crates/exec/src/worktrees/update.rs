//! Bringing other commits into a worktree. The merge is worked out aside, so a conflict leaves the worktree untouched.
//!
//! A [`WorktreeSnapshot`] is the worktree's files as a tree of git's. Its `git` writes objects and an index to the folder
//! `scratch`, so `send_objects` must copy the objects to the user's repository, in which `user_git` runs.
//!
//! In the record, `start` is the commit that the worktree came from, `fetched` and `forge_bases` are commits from a
//! forge, and `updates` are the merges that were made here.

use std::io;

use super::{
    Worktree,
    committer::Committer,
    merge_trees::{Merged, merge_trees},
    remember,
    repository::check_object_id,
    snapshot::WorktreeSnapshot,
};
use crate::wire::{Access, UpdateFrom, WorktreeOutcome};

impl Worktree {
    /// Merges commits into the worktree. Its uncommitted changes stay uncommitted. Doing it again changes nothing.
    pub fn update(
        &mut self,
        source: &UpdateFrom,
        is_dry_run: bool,
        check_command: Option<&str>,
    ) -> io::Result<WorktreeOutcome> {
        let (theirs, name) = self.resolve_source(source)?;
        let mut snapshot = self.snapshot(/* takes_huge */ false)?;
        if snapshot.git.is_ancestor(&theirs, &snapshot.head) {
            return self.measure(&snapshot, check_command).map(WorktreeOutcome::Done);
        }
        if !snapshot.unmerged.is_empty() || !snapshot.merge_heads.is_empty() {
            let paths = snapshot.unmerged.keys().map(|path| path.display().to_string()).collect();
            return Ok(WorktreeOutcome::Conflicted { paths, commit: None });
        }
        self.check_on_branch(&snapshot)?;

        let unsigned = Committer::unsigned(&snapshot.git);
        let with_files = unsigned.commit_files(&snapshot, "Uncommitted changes")?;
        let commit_tree = match merge_trees(&snapshot, &snapshot.head, &theirs)? {
            Merged::Tree(tree) => tree,
            Merged::Conflicts(paths) => return Ok(WorktreeOutcome::Conflicted { paths, commit: Some(theirs) }),
        };
        let files = if with_files == snapshot.head {
            Merged::Tree(commit_tree.clone())
        } else {
            merge_trees(&snapshot, &with_files, &theirs)?
        };
        let files_tree = match files {
            Merged::Tree(tree) => tree,
            Merged::Conflicts(paths) => return Ok(WorktreeOutcome::Conflicted { paths, commit: Some(theirs) }),
        };
        if is_dry_run {
            return self.measure(&snapshot, check_command).map(WorktreeOutcome::Done);
        }

        let commit = if snapshot.git.is_ancestor(&snapshot.head, &theirs) {
            theirs
        } else {
            let message = format!("Merge {name} into {}", self.record.branch());
            let committer = Committer::new(&snapshot.git, /* may_sign */ true);
            let commit = committer.commit(&commit_tree, &[&snapshot.head, &theirs], message.as_bytes())?;
            remember(&mut self.record.updates, &commit);
            commit
        };
        if self.is_accepted(&snapshot.head) {
            self.record.accepted_tip = Some(commit.clone());
        }
        self.move_to(&mut snapshot, &commit, &files_tree)?;
        self.measure(&snapshot, check_command).map(WorktreeOutcome::Done)
    }

    /// Moves a worktree that holds no work to a commit of its base on a forge. Doing it again changes nothing.
    pub fn start_from(&mut self, commit: &str) -> io::Result<()> {
        self.resolve_source(&UpdateFrom::Commit { id: commit.to_owned(), is_base: true })?;
        if self.record.start.as_deref() == Some(commit) {
            return Ok(());
        }
        let mut snapshot = self.snapshot(/* takes_huge */ false)?;
        let tree = snapshot.git.tree_of(commit)?;
        // After a crash, the files or the branch may have moved already.
        let is_at_start = self.record.start.as_ref() == Some(&snapshot.head) || snapshot.head == commit;
        if !is_at_start || !(snapshot.tree == tree || snapshot.is_committed()?) {
            let path = self.path.display();
            return Err(io::Error::other(format!(
                "the worktree {path} already contains work, so it cannot start from {commit}"
            )));
        }
        self.record.start = Some(commit.to_owned());
        self.move_to(&mut snapshot, commit, &tree)?;
        self.ignore_copies()
    }

    /// The commit to merge, and its name for a message. One from a forge is noted in the record even if it conflicts,
    /// since the agent then merges it.
    fn resolve_source(&mut self, source: &UpdateFrom) -> io::Result<(String, String)> {
        let UpdateFrom::Commit { id, is_base } = source else {
            let (target, tip) = self.require_target()?;
            return Ok((tip, target.trim_start_matches("refs/heads/").to_owned()));
        };
        check_object_id(id)?;
        if self.user_git().offline().resolve_commit(id).is_none() {
            return Err(io::Error::other(format!("{} does not have the commit {id}", self.record.origin.display())));
        }
        remember(if *is_base { &mut self.record.forge_bases } else { &mut self.record.fetched }, id);
        self.record.save(&self.home)?;
        let name = match &self.record.base {
            Some(base) if *is_base => base.trim_start_matches("refs/heads/"),
            _ => id,
        };
        Ok((id.clone(), name.to_owned()))
    }

    /// Puts the worktree on a commit, with the files of `tree`. The snapshot then describes the result.
    fn move_to(&mut self, snapshot: &mut WorktreeSnapshot, commit: &str, tree: &str) -> io::Result<()> {
        self.check_alternates()?;
        snapshot.git.send_objects(commit, &self.user_git())?;
        self.replace_files(snapshot, tree)?;
        self.check_out(snapshot, commit)?;
        commit.clone_into(&mut snapshot.head);
        // A submodule whose new commit the user lacks stays as it is, and the index has the new commit all the same.
        self.fill_submodules(commit);
        self.publish(commit)
    }

    /// Changes the worktree's files, and the snapshot's index, to those of another tree.
    pub(super) fn replace_files(&self, snapshot: &mut WorktreeSnapshot, tree: &str) -> io::Result<()> {
        if !self.path.exists() {
            return Err(io::Error::other(format!("the worktree {} no longer exists; discard it", self.path.display())));
        }
        // The index is to become the worktree's, so the objects in it must outlive the snapshot.
        let holder = Committer::unsigned(&snapshot.git).commit(tree, &[&snapshot.head], b"Files")?;
        snapshot.git.send_objects(&holder, &self.writing_own_git(snapshot)?)?;
        let git = self.confine(&snapshot.git, snapshot.scratch.path(), &[(self.path.clone(), Access::Write)])?;
        // The sandbox has no network. A Git LFS file that the user lacks is written as its pointer.
        let git = git.in_checkout(&self.path).with_setting("lfs.skipDownloadErrors=true");
        git.run(&["read-tree", "-m", "-u", &snapshot.tree, tree])?;
        tree.clone_into(&mut snapshot.tree);
        Ok(())
    }
}
