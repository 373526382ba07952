//! Removing a worktree, its git folder and its branch.
//!
//! In its `record`, `git_folder` is the worktree's own, and `common` holds the user's refs and objects. `start` is the
//! commit that it came from, and `published_tip` is where Drover has last set its branch in the user's repository, in
//! which `user_git` runs. It `is_linked` if an earlier release made it with `git worktree add`. A [`NoFollowPath`]
//! holds a folder open, so that no link can redirect a removal.
//!
//! `snapshot` reads the worktree's files into a git tree; `takes_huge` would include very large files.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use super::{
    INCLUDED_EXTENSION, PRIVATE_GIT_FOLDERS, RECORD_EXTENSION, Worktree, committer::Committer, include::IncludedFiles,
    snapshot::WorktreeSnapshot, surprises::Stranded,
};
use crate::{
    files::{self, NoFollowPath, failed_to, remove_tree},
    wire::Removal,
};

/// How deep ignored folders are searched. One that lies deeper is kept.
const MAX_DEPTH: usize = 20;

impl Worktree {
    /// Removes the worktree, after keeping what `removal` asks for. Gives the branch that keeps its work, if it had any
    /// to keep. Doing it again changes nothing.
    pub fn remove(&mut self, removal: &Removal) -> io::Result<Option<String>> {
        let keeps_anything = removal.keeps_ignored_files || removal.keeps_work_on.is_some();
        if keeps_anything && self.path.exists() && !self.record.is_being_removed {
            let snapshot = self.snapshot(/* takes_huge */ false)?;
            if let Some(branch) = &removal.keeps_work_on {
                self.keep_work(&snapshot, branch, removal.published.as_ref())?;
            }
            if removal.keeps_ignored_files {
                self.keep_output(&snapshot).map_err(failed_to("keep the ignored files of", &self.path))?;
            }
            // After a crash from here on, the files that are missing must not be taken for work.
            self.record.is_being_removed = true;
            self.record.save(&self.home)?;
        }
        remove_tree(&self.path);
        if self.path.exists() {
            return Err(io::Error::other(format!("cannot remove all of {}", self.path.display())));
        }
        if let Some((above, name)) = self.record.git_folder.parent().zip(self.record.git_folder.file_name())
            && let Ok(above) = NoFollowPath::folder(above)
        {
            remove_tree(&above.path().join(name));
        }
        let _ = fs::remove_dir(self.record.common.join(PRIVATE_GIT_FOLDERS));
        let name = self.record.branch_ref();
        if let Some(tip) = self.user_git().resolve_commit(&name) {
            // The user may have checked it out, and gone on with it.
            let is_ours = self.record.is_linked()
                || [&self.record.published_tip, &self.record.start].contains(&&Some(tip.clone()));
            // The branch also stays while one of the user's checkouts is on it.
            if is_ours && self.checkout_on_branch(&name)?.is_none() {
                self.user_git().run(&["update-ref", "-d", &name, &tip])?;
            }
        }
        let _ = fs::remove_file(self.path.with_added_extension(INCLUDED_EXTENSION));
        let _ = fs::remove_file(self.path.with_added_extension(RECORD_EXTENSION));
        let exists = |branch: &String| self.user_git().resolve_commit(&format!("refs/heads/{branch}")).is_some();
        Ok(removal.keeps_work_on.clone().filter(exists))
    }

    /// Keeps the work that exists nowhere else in the user's repository: that of the checkout on `branch`, and that of
    /// other branches and stashes on branches of their own.
    fn keep_work(&self, snapshot: &WorktreeSnapshot, branch: &str, published: Option<&String>) -> io::Result<()> {
        let mut safe = self.shared_tips(snapshot)?;
        safe.extend(published.cloned());
        safe.extend(self.merged_head());
        let work = if self.has_been_merged(snapshot) {
            snapshot.head.clone()
        } else {
            Committer::unsigned(&snapshot.git).commit_files(snapshot, "Keep work that was not published")?
        };
        let mut stranded = self.find_stranded(snapshot, &work, &safe)?;
        if !snapshot.git.commits_leading_to(&[&work], &safe)?.is_empty() {
            stranded.push(Stranded { name: self.record.branch(), commit: work, kept_as: branch.to_owned() });
        }
        self.keep_stranded(snapshot, &stranded)?;
        self.copy_lfs_objects()
    }

    /// The files to keep when the worktree goes: those that git does not carry, neither a tool nor `setup` makes
    /// again, and the user does not have already.
    pub(super) fn files_to_keep(&self, snapshot: &WorktreeSnapshot) -> io::Result<Vec<PathBuf>> {
        if !self.path.exists() {
            return Ok(Vec::new());
        }
        let ignored = self.ignored_paths(snapshot)?;
        let included = self.included_files();
        let paths = ignored.iter().chain(&snapshot.included).map(|path| path.iter().collect());
        let mut output: Vec<_> = paths.flat_map(|path| self.parts_to_keep(path, &included, 0)).collect();
        output.extend(snapshot.huge.iter().chain(&snapshot.repositories).cloned());
        output.sort();
        output.dedup_by(|inner, outer| inner.starts_with(outer));
        Ok(output)
    }

    /// What to keep of a path. A folder is kept whole, unless some of it is as `setup` has left it.
    fn parts_to_keep(&self, path: PathBuf, included: &IncludedFiles, depth: usize) -> Vec<PathBuf> {
        if !self.holds_files_to_keep(&path, included, depth) {
            return Vec::new();
        }
        let full = self.path.join(&path);
        let is_folder = full.symlink_metadata().is_ok_and(|found| found.is_dir());
        // A part of a repository is of no use.
        let may_split = is_folder && depth < MAX_DEPTH && !path.ends_with(".git");
        if !may_split || !self.holds_files_of_setup(&full, MAX_DEPTH - depth) {
            return vec![path];
        }
        let entries = fs::read_dir(&full).into_iter().flatten().flatten();
        entries.flat_map(|entry| self.parts_to_keep(path.join(entry.file_name()), included, depth + 1)).collect()
    }

    /// `path` is from the top of the worktree.
    fn holds_files_to_keep(&self, path: &Path, included: &IncludedFiles, depth: usize) -> bool {
        let full = self.path.join(path);
        let found = full.symlink_metadata();
        if found.as_ref().is_ok_and(|found| !found.is_dir() && self.is_left_by_setup(found)) {
            return false;
        }
        if depth > MAX_DEPTH || !found.is_ok_and(|found| found.is_dir()) {
            return !included.contains_key(path) || self.has_copy_changed(included, path);
        }
        let mut entries = fs::read_dir(&full).into_iter().flatten().flatten();
        // A tool folder is one that a build tool or a package manager makes again, such as `node_modules`.
        !files::is_tool_folder(&full)
            && entries.any(|entry| self.holds_files_to_keep(&path.join(entry.file_name()), included, depth + 1))
    }

    /// Moves aside what git does not carry and no tool makes again: ignored files, very large files and nested
    /// repositories.
    fn keep_output(&self, snapshot: &WorktreeSnapshot) -> io::Result<()> {
        for path in self.files_to_keep(snapshot)? {
            let (from, to) = (self.path.join(&path), self.kept_folder().join(&path));
            let Some(((from, to), name)) = from.parent().zip(to.parent()).zip(path.file_name()) else { continue };
            fs::rename(
                NoFollowPath::folder(from)?.path().join(name),
                NoFollowPath::create_folder(to)?.path().join(name),
            )?;
        }
        Ok(())
    }
}
