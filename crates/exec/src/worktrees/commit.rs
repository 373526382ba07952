//! Committing what a worktree holds.
//!
//! The commit is made with the user's settings, and never with the worktree's, which an agent may have written. Its
//! objects go to the user's repository, from which the worktree borrows them.
//!
//! A [`WorktreeSnapshot`] is the worktree's files as a tree of git's, with an index in the folder `scratch`. A *surprise*
//! is a warning that stops a commit unless it is forced. In the record, `git_folder` is the worktree's own, and
//! `seen_tip` is the latest known commit of its branch.

use std::{collections::BTreeSet, fs, io, path::PathBuf};

use super::{
    Worktree,
    committer::Committer,
    inspect::changes_between,
    repository::Git,
    snapshot::{WorktreeSnapshot, copy_index},
};
use crate::{
    files::{self, NoFollowPath, failed_to},
    git::refs::{self, Head},
    wire::{Access, Difference, WorktreeOutcome},
};

/// The files by which git remembers a merge, a cherry-pick or a revert that is under way. A commit ends those.
const STATE_FILES: [&str; 8] = [
    "MERGE_HEAD",
    "MERGE_MSG",
    "MERGE_MODE",
    "MERGE_RR",
    "AUTO_MERGE",
    "SQUASH_MSG",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
];
/// Finds the first and the last line of a conflict.
const MARKER_PATTERN: &str = "^(<{7}|>{7}) ";
/// Git takes a file for binary if it has a NUL within this many bytes.
const BINARY_PROBE_BYTES: usize = 8000;

impl Worktree {
    /// Commits the worktree's files, and signs its commits if the user wants that. Doing it again changes nothing.
    pub fn commit(
        &mut self,
        message: &str,
        is_forced: bool,
        check_command: Option<&str>,
    ) -> io::Result<WorktreeOutcome> {
        self.check_alternates()?;
        let mut snapshot = self.snapshot(is_forced)?;
        self.check_on_branch(&snapshot)?;
        let base = self.base_point(&snapshot, /* trusts_own_refs */ false)?;
        let paths = self.unresolved_paths(&snapshot, &base, is_forced)?;
        if !paths.is_empty() {
            return Ok(WorktreeOutcome::Conflicted { paths, commit: None });
        }
        let work = Committer::unsigned(&snapshot.git).commit_files(&snapshot, message)?;
        if !is_forced {
            let surprises = self.new_surprises(&snapshot, &base, &work)?;
            if !surprises.is_empty() {
                return Ok(WorktreeOutcome::Surprises(surprises));
            }
        }

        let work = self.sign_work(&snapshot, &Committer::new(&snapshot.git, /* may_sign */ true), work)?;
        snapshot.git.send_objects(&work, &self.user_git())?;
        self.record.accepted_tip = Some(work.clone());
        if is_forced {
            self.record.forced_tip = Some(work.clone());
        }
        if self.path.exists() && (work != snapshot.head || !snapshot.unmerged.is_empty()) {
            self.check_out(&snapshot, &work)?;
        }
        self.publish(&work)?;
        snapshot.head = work;
        snapshot.merge_heads.clear();
        snapshot.unmerged.clear();
        self.measure(&snapshot, check_command).map(WorktreeOutcome::Done)
    }

    /// Whether [`Self::commit`] has accepted this commit, or it holds no work. One that the agent has made may yet need
    /// a signature, or hold a surprise.
    pub(super) fn is_accepted(&self, commit: &str) -> bool {
        let accepted = [&self.record.accepted_tip, &self.record.start];
        // A linked worktree has no record in which to note it.
        self.record.is_linked() || accepted.iter().any(|tip| tip.as_deref() == Some(commit))
    }

    /// Refuses a worktree that has conflicts, even with force.
    pub(super) fn check_no_conflicts(&self, snapshot: &WorktreeSnapshot) -> io::Result<()> {
        if snapshot.unmerged.is_empty() {
            return Ok(());
        }
        Err(io::Error::other(format!("the worktree {} has conflicts; resolve them first", self.path.display())))
    }

    /// Refuses a worktree that is in a rebase or has left its branch's work, even with force.
    pub(super) fn check_on_branch(&self, snapshot: &WorktreeSnapshot) -> io::Result<()> {
        let tip = self.own_git().resolve_commit(&self.record.branch_ref());
        let is_rebasing =
            ["rebase-merge", "rebase-apply"].iter().any(|name| self.record.git_folder.join(name).exists());
        if is_rebasing || tip.is_some_and(|tip| !snapshot.git.is_ancestor(&tip, &snapshot.head)) {
            return Err(io::Error::other(format!(
                "the worktree {} is in a rebase, or no longer includes the work on its branch {}; finish the rebase \
                 or return to that branch first",
                self.path.display(),
                self.record.branch()
            )));
        }
        Ok(())
    }

    /// The paths whose conflicts have not been resolved. A text file needs no `git add` once its markers have gone.
    fn unresolved_paths(&self, snapshot: &WorktreeSnapshot, base: &str, is_forced: bool) -> io::Result<Vec<String>> {
        let git = &snapshot.git;
        let mut paths = BTreeSet::<PathBuf>::new();
        // Git writes no markers in a binary file, or in one that a side has deleted.
        for (path, sides) in &snapshot.unmerged {
            let Ok(start) = files::read(&self.path.join(path), 0, BINARY_PROBE_BYTES) else { continue };
            if *sides < 2 || start.bytes.contains(&0) {
                paths.insert(path.clone());
            }
        }
        // Without a merge, what looks like markers is more likely a test's data, or documentation.
        let is_merging = !snapshot.merge_heads.is_empty() || !snapshot.unmerged.is_empty();
        let accepted = self.record.forced_tip.as_deref().filter(|tip| git.is_ancestor(tip, &snapshot.head));
        let merges = ["rev-list", "--merges", "-n", "1", &snapshot.head, "--not", base];
        if is_merging || (!is_forced && !git.run(&[&merges[..], accepted.as_slice()].concat())?.is_empty()) {
            let count = |tree: &str, path: &PathBuf| {
                let words = ["grep", "-h", "-I", "-E", "-c", MARKER_PATTERN, tree, "--", &path.to_string_lossy()];
                git.run_for_text(&words).ok().and_then(|count| count.parse().ok()).unwrap_or(0_u64)
            };
            let pattern = format!("-G{MARKER_PATTERN}");
            let words = ["diff-tree", "-r", "-z", "--no-renames", "--name-only", &pattern, base, &snapshot.tree];
            let touched = git.run_for_paths(&words)?;
            paths.extend(touched.into_iter().filter(|path| count(&snapshot.tree, path) > count(base, path)));
        }
        Ok(paths.iter().map(|path| path.display().to_string()).collect())
    }

    /// The surprises in the commit `work`, apart from those that an earlier forced commit has had.
    fn new_surprises(&self, snapshot: &WorktreeSnapshot, base: &str, work: &str) -> io::Result<Vec<String>> {
        let mut changes = changes_between(&snapshot.git, base, work)?;
        let mut known = vec![base];
        if let Some(forced) = self.record.forced_tip.as_deref().filter(|tip| snapshot.git.is_ancestor(tip, work)) {
            let since = changes_between(&snapshot.git, forced, work)?;
            let added: BTreeSet<_> =
                since.into_iter().filter(|change| change.difference == Difference::Added).map(|it| it.path).collect();
            changes.retain(|change| added.contains(&change.path));
            known.push(forced);
        }
        self.find_surprises(snapshot, &changes, work, &known)
    }

    /// Signs the worktree's own commits up to `work`, if the committer signs. Gives what has become of `work`.
    pub(super) fn sign_work(
        &mut self,
        snapshot: &WorktreeSnapshot,
        committer: &Committer,
        work: String,
    ) -> io::Result<String> {
        if !committer.signs {
            return Ok(work);
        }
        let shared = self.shared_tips(snapshot)?;
        let own = snapshot.git.commits_leading_to(&[&work], shared.iter().chain(&self.record.signed_tip))?;
        let signed = committer.sign_all(&own, work)?;
        self.record.signed_tip = Some(signed.clone());
        Ok(signed)
    }

    /// Puts the worktree on a commit that the user's repository has, with the snapshot's index. It changes no file of
    /// the checkout.
    pub(super) fn check_out(&self, snapshot: &WorktreeSnapshot, commit: &str) -> io::Result<()> {
        let git_folder = &self.record.git_folder;
        self.install_index(snapshot)?;
        let git = self.writing_own_git(snapshot)?;
        git.run(&["update-ref", "-m", "drover", "HEAD", commit, &snapshot.head])?;
        // The agent may have gone on in a branch of its own. Signing would otherwise leave this one behind.
        let branch = self.record.branch_ref();
        if Head::of(git_folder).branch.as_ref() != Some(&branch) {
            git.run(&["update-ref", "-m", "drover", &branch, commit])?;
        }
        let folder = NoFollowPath::folder(git_folder)?;
        for name in STATE_FILES {
            let _ = fs::remove_file(folder.path().join(name));
        }
        Ok(())
    }

    /// Git that may write to the worktree's own git folder. It runs in the sandbox, since an agent may have put links
    /// there.
    pub(super) fn writing_own_git(&self, snapshot: &WorktreeSnapshot) -> io::Result<Git> {
        // A linked worktree's branch and objects lie in the user's git folder.
        let folder = if self.record.is_linked() { &self.record.common } else { &self.record.git_folder };
        let writable = [&self.record.git_folder, folder].map(|folder| (folder.clone(), Access::Write));
        self.confine(&self.own_git(), snapshot.scratch.path(), &writable)
    }

    /// Makes the snapshot's index the worktree's, which must have the objects in it.
    pub(super) fn install_index(&self, snapshot: &WorktreeSnapshot) -> io::Result<()> {
        let git_folder = &self.record.git_folder;
        copy_index(snapshot.scratch.path(), git_folder).map_err(failed_to("write the index in", git_folder))
    }

    /// Shows the commit that the worktree is now on in the user's repository, and saves the record.
    pub(super) fn publish(&mut self, commit: &str) -> io::Result<()> {
        self.publish_branch(commit)?;
        self.record.seen_tip = refs::value_of(&self.record.git_folder, &self.record.branch_ref());
        self.record.save(&self.home)
    }
}
