//! Making a worktree.
//!
//! The *origin* is the user's folder that it is made for. Its record has three git folders: `source` is the origin's,
//! `common` holds the user's refs and objects, and `git_folder` is the worktree's own.
//!
//! The record's `base` and `start` are the branch and the commit that the worktree came from, and `seen_tip` is its own
//! branch's latest known commit. `user_git` runs git in the user's repository, and `publish_branch` sets the worktree's
//! branch there. A [`NoFollowPath`] holds a folder open, so that no link can redirect a write.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use super::{Worktree, base::Base, include::INCLUDE_FILE, name_some};
use crate::{
    files::{self, NoFollowPath, failed_to},
    wire::{Access, CreatedWorktree, NewWorktree, Removal},
};

impl Worktree {
    /// Creates the worktree. Doing it again changes nothing. If it fails, nothing of it stays.
    pub fn create(&mut self, new: &NewWorktree) -> io::Result<CreatedWorktree> {
        // The origin may be a subfolder of its repository. `cwd` is then the same subfolder of the worktree.
        let cwd: PathBuf = self.path.iter().chain(self.subfolder()).collect();
        if !self.record.is_ready
            && let Err(error) = self.build(new, &cwd)
        {
            let _ = self.remove(&Removal::default());
            return Err(error);
        }
        Ok(CreatedWorktree {
            path: self.path.clone(),
            cwd,
            branch: self.record.branch(),
            base: self.record.base.as_deref().map(|base| base.trim_start_matches("refs/heads/").to_owned()),
            repository: self.record.common.clone(),
            notes: self.record.notes.clone(),
        })
    }

    fn build(&mut self, new: &NewWorktree, cwd: &Path) -> io::Result<()> {
        let Base { branch, tracking, commit: start } = self.find_base(new.base.as_deref())?;
        // Removes whatever an earlier attempt has left after a crash.
        self.remove(&Removal::default())?;
        let is_free = |name: &String| self.user_git().resolve_commit(&format!("refs/heads/drover/{name}")).is_none();
        self.record.name = new.name.clone().filter(is_free);
        self.record.is_being_removed = false;
        self.record.copied_refs.clear();
        self.record.submodules.clear();
        self.record.forge_bases = Vec::from_iter(tracking.is_some().then(|| start.clone()));
        self.record.base = branch;
        self.record.tracking = tracking;
        self.record.start = Some(start.clone());
        self.record.save(&self.home)?;

        self.make_git_folder(&start).map_err(failed_to("create", &self.record.git_folder))?;
        fs::create_dir(&self.path).map_err(failed_to("create", &self.path))?;
        fs::write(self.path.join(".git"), format!("gitdir: {}\n", self.record.git_folder.display()))?;
        // The user's refs, such as branches and tags, are copied into the worktree's own git folder.
        self.copy_refs()?;
        self.git.in_git_folder(&self.record.git_folder).in_checkout(&self.path).run(&[
            "read-tree",
            "--reset",
            "-u",
            "HEAD",
        ])?;
        NoFollowPath::create_folder(cwd).map_err(failed_to("create", cwd))?;
        let mut notes = Vec::from_iter(self.note_uncommitted());
        notes.extend(self.fill_submodules(&start));
        notes.extend(self.copy_included(&new.unreadable)?);
        self.record.notes = notes;
        self.publish_branch(&start)?;
        self.record.seen_tip = Some(start);
        self.record.is_ready = true;
        self.record.save(&self.home)
    }

    /// A note about the changes in the user's checkout that are not committed, if that is on the base.
    fn note_uncommitted(&self) -> Option<String> {
        if self.record.base != self.user_git().branch() {
            return None;
        }
        let top = self.origin_top();
        let scratch = self.scratch_folder().ok()?;
        let git = self.user_git().in_checkout(top).with_variable("GIT_OPTIONAL_LOCKS", "0");
        let git = self.confine(&git, scratch.path(), &[(top.to_owned(), Access::Read)]).ok()?;
        let listed = git.run(&["status", "--porcelain", "-z", "--no-renames", "--ignore-submodules=dirty"]).ok()?;
        let listed = String::from_utf8_lossy(&listed);
        // Each path follows two letters and a space. Drover reads its own files from the user's checkout.
        let paths = listed.split_terminator('\0').filter_map(|line| line.get(3..));
        let paths: Vec<_> = paths.filter(|path| !path.starts_with(".drover/") && *path != INCLUDE_FILE).collect();
        (!paths.is_empty()).then(|| {
            format!("uncommitted changes in {} are not copied to the worktree: {}", top.display(), name_some(&paths))
        })
    }

    fn make_git_folder(&self, start: &str) -> io::Result<()> {
        let super::WorktreeRecord { source, common, git_folder, .. } = &self.record;
        let pinned = NoFollowPath::create_folder(git_folder)?;
        let own = pinned.path();
        for folder in ["hooks", "info", "objects/info", "objects/pack", "refs/heads/drover", "refs/tags"] {
            fs::create_dir_all(own.join(folder))?;
        }
        fs::write(own.join("objects/info/alternates"), format!("{}\n", common.join("objects").display()))?;
        fs::write(own.join("config"), self.settings()?)?;
        for (folder, name) in [
            (common, "info/exclude"),
            (common, "info/attributes"),
            (common, "shallow"),
            (source, "info/sparse-checkout"),
        ] {
            match files::read(&folder.join(name), 0, files::MAX_READ) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                read => fs::write(own.join(name), read?.bytes)?,
            }
        }
        fs::write(own.join(self.record.branch_ref()), format!("{start}\n"))?;
        fs::write(own.join("HEAD"), format!("ref: {}\n", self.record.branch_ref()))
    }

    /// The text of the worktree's git settings. They include the user's own, and then override what must differ.
    fn settings(&self) -> io::Result<String> {
        let source = self.user_git();
        let record = &self.record;
        let mut text = match source.run_for_text(&["rev-parse", "--show-object-format"])?.as_str() {
            "sha1" => "[core]\n\trepositoryformatversion = 0\n".to_owned(),
            other => format!("[core]\n\trepositoryformatversion = 1\n[extensions]\n\tobjectformat = {other}\n"),
        };
        if source.run_for_text(&["config", "--get", "core.hooksPath"]).is_err() {
            text += &format!("[core]\n\thooksPath = {}\n", quoted(&record.common.join("hooks")));
        }
        text += &format!("[include]\n\tpath = {}\n", quoted(&record.common.join("config")));
        if source.bool_setting("extensions.worktreeConfig") == Some(true) {
            text += &format!("\tpath = {}\n", quoted(&record.source.join("config.worktree")));
        }
        // The sandbox hides the signing key, so Drover signs the commits before they leave the worktree.
        text += "[core]\n\tbare = false\n\tsplitIndex = false\n[commit]\n\tgpgsign = false\n[tag]\n\tgpgsign = false\n";
        Ok(text)
    }
}

/// A path as a value in git's settings.
fn quoted(path: &Path) -> String {
    format!("\"{}\"", path.to_string_lossy().replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}
