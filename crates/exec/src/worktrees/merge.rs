//! Merging a worktree into the branch that it came from.
//!
//! The result is worked out aside. The user's branch and files then move to it in one fast-forward, or not at all.
//!
//! A *surprise* is a warning that stops a merge unless it is forced. A [`WorktreeSnapshot`] is the worktree's files as
//! a tree of git's. Its `git` writes objects to a temporary folder, so `send_objects` must copy them to the user's
//! repository, in which `user_git` runs.
//!
//! In the worktree's `record`, `origin` is the user's folder, `source` is its git folder, and `common` holds the user's
//! refs and objects. A worktree `is_linked` if an earlier release made it with `git worktree add`.
//!
//! A plan's `kept` files are those that git does not carry, such as ignored ones; they are moved to `kept_in`.
//! `commits_leading_to(tips, known)` lists the commits that `tips` have and `known` lack, parents first.

use std::{
    io,
    path::{Path, PathBuf},
};

use super::{
    MergeAttempt, Worktree,
    committer::Committer,
    include::INCLUDE_FILE,
    inspect::changes_between,
    merge_trees::{Merged, merge_trees},
    repository::Git,
    snapshot::WorktreeSnapshot,
    surprises::Stranded,
};
use crate::{
    files,
    wire::{Merge, MergePlan},
};

impl Worktree {
    /// Merges, or only plans to. `around` is given the folder that is to change, the paths in it and the work of
    /// changing them, and must run that work.
    pub fn merge(
        &mut self,
        asked: &Merge,
        around: impl FnOnce(&Path, Vec<PathBuf>, &mut dyn FnMut() -> io::Result<()>) -> io::Result<()>,
    ) -> io::Result<MergePlan> {
        let branch = self.record.branch();
        let (target, tip) = self.require_target()?;
        let snapshot = self.snapshot(asked.is_forced)?;
        let git = &snapshot.git;
        let mut plan = MergePlan {
            target: target.trim_start_matches("refs/heads/").to_owned(),
            tree: Some(snapshot.tree.clone()),
            kept: self.files_to_keep(&snapshot)?.iter().map(|path| path.display().to_string()).collect(),
            kept_in: self.kept_folder().display().to_string(),
            ..MergePlan::default()
        };
        // As after a crash between a merge and its event.
        if self.has_been_merged(&snapshot) {
            return Ok(MergePlan { is_merged: !asked.is_dry_run, ..plan });
        }
        self.check_no_conflicts(&snapshot)?;
        self.check_on_branch(&snapshot)?;

        let work = Committer::unsigned(git).commit_files(&snapshot, &asked.title)?;
        self.check_no_copies(git, &work, &tip)?;
        let commits = git.commits_leading_to(&[&work], [&tip])?;
        plan.commits = commits.len() as u64;
        let merged = merge_trees(&snapshot, &tip, &work)?;
        match &merged {
            Merged::Tree(tree) => plan.changes = changes_between(git, &tip, tree)?,
            Merged::Conflicts(paths) => {
                plan.changes = changes_between(git, &git.run_for_text(&["merge-base", &tip, &work])?, &work)?;
                plan.conflicts.clone_from(paths);
            }
        }
        let stranded = self.add_surprises(&mut plan, &snapshot, &work, &tip)?;
        if asked.is_dry_run || !(plan.surprises.is_empty() || asked.is_forced) {
            return Ok(plan);
        }

        self.check_alternates()?;
        let committer = Committer::new(git, /* may_sign */ true);
        let work = self.sign_work(&snapshot, &committer, work)?;
        self.keep_on_branch(&snapshot, &work)?;
        let Merged::Tree(tree) = merged else { return Ok(plan) };
        if !commits.is_empty() && asked.tree.as_ref().is_some_and(|wanted| *wanted != tree) {
            return Ok(plan);
        }
        self.keep_stranded(&snapshot, &stranded)?;
        plan.is_merged = true;
        if commits.is_empty() {
            return Ok(plan);
        }
        let result = if continues_line_of(git, &work, &tip)? && git.bool_setting("merge.ff") != Some(false) {
            work
        } else {
            let work = self.without_updates(git, work, &tip);
            committer.commit(&tree, &[&tip, &work], format!("Merge {branch}: {}", asked.title).as_bytes())?
        };
        git.send_objects(&result, &self.user_git())?;
        self.record.merging =
            Some(MergeAttempt { head: snapshot.head.clone(), tree: snapshot.tree.clone(), result: result.clone() });
        self.record.save(&self.home)?;
        let failed = |error| {
            io::Error::other(format!("{error}\nNothing was merged. The work is committed on the branch {branch}."))
        };
        let Some(top) = self.checkout_on_branch(&target)? else {
            // Unlike `update-ref`, it refuses a branch that is being rebased.
            let words = ["fetch", "-q", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules"];
            let (from, moves) = (self.record.source.to_string_lossy(), format!("{result}:{target}"));
            let git = self.user_git().with_setting("protocol.version=2");
            let mut advance = || git.run(&[&words[..], &[&from, &moves]].concat()).map(drop);
            return around(&self.record.common, Vec::new(), &mut advance).map(|()| plan).map_err(failed);
        };
        let git = self.git.in_git_folder(&files::git_folder(&top)).in_checkout(&top);
        let git =
            git.with_setting("merge.autoStash=false").with_setting(format!("branch.{}.mergeOptions=", plan.target));
        let mut advance = || {
            git.run(&["merge", "-q", "--ff-only", "--no-overwrite-ignore", "--no-verify-signatures", &result]).map(drop)
        };
        around(&top, plan.changes.iter().map(|change| top.join(&change.path)).collect(), &mut advance)
            .map_err(failed)?;
        Ok(plan)
    }

    /// The worktree's commit as it was when it was merged, if it has been. Signing may have given the base a copy.
    pub(super) fn merged_head(&self) -> Option<String> {
        let attempt = self.record.merging.as_ref()?;
        self.user_git().is_ancestor(&attempt.result, &self.target_branch()?).then(|| attempt.head.clone())
    }

    /// Whether the worktree has been merged just as it is now.
    pub(super) fn has_been_merged(&self, snapshot: &WorktreeSnapshot) -> bool {
        let has_same_files = self.record.merging.as_ref().is_some_and(|attempt| attempt.tree == snapshot.tree);
        has_same_files && self.merged_head().as_ref() == Some(&snapshot.head)
    }

    /// The commits that `work` brings to `tip`, apart from those that have come from a forge.
    fn commits_brought(&self, git: &Git, work: &str, tip: &String) -> io::Result<Vec<String>> {
        git.commits_leading_to(&[work], self.record.fetched.iter().chain(&self.record.forge_bases).chain([tip]))
    }

    /// Refuses commits that hold a copy of an ignored file, even with force. The user's next push would publish it.
    fn check_no_copies(&self, git: &Git, work: &str, tip: &String) -> io::Result<()> {
        let Some(path) = self.find_committed_copy(git, &self.commits_brought(git, work, tip)?)? else { return Ok(()) };
        Err(io::Error::other(format!(
            "Nothing was merged because the agent committed {path}, a copy of an ignored file that {INCLUDE_FILE} \
             names. Ask the agent to remove it from every commit on the branch, not only from the last"
        )))
    }

    /// Adds the surprises of merging the commit `work` into `tip` to a plan. Gives the refs that would be left behind.
    fn add_surprises(
        &self,
        plan: &mut MergePlan,
        snapshot: &WorktreeSnapshot,
        work: &String,
        tip: &String,
    ) -> io::Result<Vec<Stranded>> {
        plan.surprises = self.find_surprises(snapshot, &plan.changes, work, &[tip])?;
        let shared = self.shared_tips(snapshot)?;
        let brought = self.commits_brought(&snapshot.git, work, tip)?;
        let own = snapshot.git.commits_leading_to(&[work], shared.iter().chain([tip]))?;
        let foreign = brought.len().saturating_sub(own.len());
        if foreign > 0 {
            plan.surprises
                .push(format!("it includes commits from other branches that are not in {}: {foreign}", plan.target));
        }
        let all = snapshot.git.commits_leading_to(&[work], [tip])?;
        let beyond_forge = snapshot.git.commits_leading_to(&[work], self.record.forge_bases.iter().chain([tip]))?;
        let from_forge = all.len().saturating_sub(beyond_forge.len());
        if from_forge > 0 {
            plan.surprises.push(format!(
                "your {} is behind the forge's; unless you pull first, these newer commits and their files would be \
                 merged too: {from_forge}",
                plan.target
            ));
        }
        let stranded = self.find_stranded(snapshot, work, &shared)?;
        for Stranded { name, kept_as, .. } in &stranded {
            let loss =
                if name.starts_with("tags/") { "would not be merged" } else { "has commits that would not be merged" };
            plan.surprises.push(format!("{name} {loss}; a forced merge keeps its commits as {kept_as}"));
        }
        Ok(stranded)
    }

    /// The work without the merges at its end by which Drover has brought in what `tip` has. The merge into `tip` takes
    /// their place.
    fn without_updates(&self, git: &Git, mut work: String, tip: &str) -> String {
        while self.record.updates.contains(&work)
            && git.is_ancestor(&format!("{work}^2"), tip)
            && let Some(parent) = git.resolve_commit(&format!("{work}^1"))
        {
            work = parent;
        }
        work
    }

    /// Puts the work on the worktree's branch in the user's repository, so that a person can merge it by hand should
    /// this merge fail.
    fn keep_on_branch(&mut self, snapshot: &WorktreeSnapshot, work: &str) -> io::Result<()> {
        snapshot.git.send_objects(work, &self.user_git())?;
        if !self.record.is_linked() {
            return self.publish_branch(work).and_then(|()| self.record.save(&self.home));
        }
        self.own_git().in_checkout(&self.path).run(&["update-ref", "HEAD", work])?;
        self.own_git().run(&["read-tree", work]).map(drop)
    }
}

/// Whether `tip` is among the first parents of `work`. A fast-forward to any other descendant would turn the branch's
/// own history into a side line, which is called a *foxtrot merge*.
fn continues_line_of(git: &Git, work: &str, tip: &str) -> io::Result<bool> {
    let line = git.run_for_text(&["rev-list", "--first-parent", "--parents", work, "--not", tip])?;
    Ok(line.lines().next_back().and_then(|oldest| oldest.split(' ').nth(1)) == Some(tip))
}
