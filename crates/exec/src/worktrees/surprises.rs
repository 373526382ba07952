//! Surprises: the warnings that stop a commit or a merge unless it is forced.
//!
//! A [`WorktreeSnapshot`] is the worktree's files as a tree of git's. Its `huge` files were too large to take, and its
//! `repositories` are those nested in the worktree. `commits_leading_to(tips, known)` lists the commits that `tips`
//! have and `known` lack.
//!
//! The record's `published_tip` is where Drover has last set the worktree's branch in the user's repository, in which
//! `user_git` runs.

use std::{
    collections::BTreeSet,
    io,
    path::{Path, PathBuf},
};

use super::{
    Worktree,
    snapshot::{MAX_FILE_BYTES, WorktreeSnapshot},
};
use crate::{
    files,
    wire::{Difference, FileChange},
};

/// More new files than this are a surprise.
const MAX_NEW_FILES: usize = 500;

/// A branch, a tag or a stash of the worktree's, with commits that the merge does not bring.
pub(super) struct Stranded {
    pub name: String,
    pub commit: String,
    /// The branch that keeps them in the user's repository.
    pub kept_as: String,
}

impl Worktree {
    /// The surprises in what the commit `work` adds to the `known` commits. `changes` are the files that it changes.
    pub(super) fn find_surprises(
        &self,
        snapshot: &WorktreeSnapshot,
        changes: &[FileChange],
        work: &str,
        known: &[&str],
    ) -> io::Result<Vec<String>> {
        let mut found = Vec::new();
        let added = changes.iter().filter(|change| change.difference == Difference::Added);
        let added: Vec<_> = added.map(|change| Path::new(&change.path)).collect();
        let folders: BTreeSet<_> =
            added.iter().flat_map(|path| path.ancestors().skip(1)).filter(|it| *it != Path::new("")).collect();
        let mut made_by_tools: Vec<_> =
            folders.into_iter().filter(|folder| files::is_tool_folder(&self.path.join(folder))).collect();
        made_by_tools.dedup_by(|inner, outer| inner.starts_with(outer));
        found.extend(
            made_by_tools
                .iter()
                .map(|folder| format!("it adds files in {}, a folder of generated files", folder.display())),
        );
        if added.len() > MAX_NEW_FILES {
            found.push(format!("it adds {} files", added.len()));
        }
        let is_huge =
            |path: &&Path| self.path.join(path).symlink_metadata().is_ok_and(|found| found.len() > MAX_FILE_BYTES);
        let has_huge = added.iter().any(is_huge);
        let huge = added.iter().copied().filter(is_huge).chain(snapshot.huge.iter().map(PathBuf::as_path));
        found
            .extend(huge.map(|path| format!("it adds {}, which is over {} MiB", path.display(), MAX_FILE_BYTES >> 20)));
        let limit = format!("--filter=blob:limit={MAX_FILE_BYTES}");
        let words = [
            "rev-list",
            "--objects",
            "--quiet",
            &limit,
            "--filter-print-omitted",
            "--missing=allow-promisor",
            work,
            "--not",
        ];
        let words = [&words[..], known].concat();
        // Git prints each blob that is over the limit after a `~`.
        if !has_huge && snapshot.git.run_for_text(&words)?.contains('~') {
            found.push(format!("its commits contain a file of over {} MiB", MAX_FILE_BYTES >> 20));
        }
        let lost =
            |path: &PathBuf| format!("{} is a separate repository, whose work would not be merged", path.display());
        found.extend(snapshot.repositories.iter().map(lost));
        Ok(found)
    }

    /// The worktree's refs with commits that neither `work` nor any of the `shared` commits leads to.
    pub(super) fn find_stranded(
        &self,
        snapshot: &WorktreeSnapshot,
        work: &String,
        shared: &[String],
    ) -> io::Result<Vec<Stranded>> {
        let branch = self.record.branch();
        let mut tips = Vec::new();
        for (name, commit) in self.own_refs(snapshot) {
            match name.strip_prefix("refs/heads/") {
                Some(name) => tips.push((name.to_owned(), commit.clone())),
                // A branch can keep a tag's commit, and the commit that holds the notes.
                None if name != "refs/stash" => {
                    let name = name.trim_start_matches("refs/").to_owned();
                    tips.extend(snapshot.git.resolve_commit(commit).map(|commit| (name, commit)));
                }
                None => {
                    let stashes = self.own_git().run_for_text(&["rev-list", "--walk-reflogs", name])?;
                    tips.extend(
                        stashes.lines().enumerate().map(|(position, it)| (format!("stash-{position}"), it.to_owned())),
                    );
                }
            }
        }
        // A person may have committed on the branch in their own repository.
        let published = self.user_git().resolve_commit(&self.record.branch_ref());
        tips.extend(
            published.filter(|tip| Some(tip) != self.record.published_tip.as_ref()).map(|tip| (branch.clone(), tip)),
        );
        let mut stranded = Vec::new();
        for (name, commit) in tips {
            // A merge brings no tag, so one on the work itself is lost too.
            let merged = if name.starts_with("tags/") { None } else { Some(work) };
            if !snapshot.git.commits_leading_to(&[&commit], shared.iter().chain(merged))?.is_empty() {
                stranded.push(Stranded { kept_as: format!("{branch}-{}", name.replace('/', "-")), name, commit });
            }
        }
        Ok(stranded)
    }

    /// Keeps each one's commits on a branch in the user's repository.
    pub(super) fn keep_stranded(&self, snapshot: &WorktreeSnapshot, stranded: &[Stranded]) -> io::Result<()> {
        for Stranded { commit, kept_as, .. } in stranded {
            snapshot.git.send_objects(commit, &self.user_git())?;
            self.user_git().run(&["update-ref", &format!("refs/heads/{kept_as}"), commit])?;
        }
        Ok(())
    }
}
