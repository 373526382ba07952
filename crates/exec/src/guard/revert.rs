//! Comparing the guarded files with their baseline, and putting them back.
//!
//! The *baseline* is those files as they were before the command. A [`FileNode`] is the content of one path, in memory.
//!
//! The [`WriteScope`] is what the command may write. Each guarded path has a [`Rule`]: `Frozen` allows no change,
//! `Config` only harmless git settings, and `RebaseSteps` no new command in a rebase's to-do list. A setting is *inert*
//! if it names no program and no file. A file with an intact `mount` is read-only in the sandbox, so only the user can
//! have changed it.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use super::{
    Guard, WriteScope,
    baseline::{Baseline, FileIdentity},
    history::UserHistory,
    node::{self, FileNode},
    watchlist::{self, REBASE_STEPS, Rule, Watchlist},
};
use crate::{
    files::resolve_with_links,
    git::config::{self, Entry},
    wire::{GuardOutcome, Reverted},
};

/// How much is checked; each depth includes those before it. A command that is still at work may need its own
/// repositories and its rebase as they are.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum CheckDepth {
    /// The files in the baseline.
    KnownFiles,
    /// Also the hooks and settings of repositories that have appeared since.
    NewRepositories,
    /// Also the commands that have been added to a stopped rebase.
    RebaseSteps,
}

/// The settings of one comparison with the baseline.
pub(crate) struct Check<'a> {
    pub depth: CheckDepth,
    /// The versions of files that are the user's own, and so may stay.
    pub history: &'a UserHistory,
    /// What is in these paths is being changed with a person's approval.
    pub exempt_paths: &'a [PathBuf],
    /// The guarded files that some running command can write.
    pub writable_by_commands: &'a [PathBuf],
    /// When the command died, if it has. What has changed later is not its work.
    pub ended: Option<SystemTime>,
    /// The folder that gets the changed versions of the reverted files.
    pub reverted_folder: &'a Path,
}

/// One check under way, and what it has reverted so far.
struct Reverting<'a> {
    check: &'a Check<'a>,
    scope: &'a WriteScope,
    reverted: Vec<Reverted>,
}

impl Guard {
    pub fn revert(&mut self, check: &Check<'_>) -> Vec<Reverted> {
        // `granted` are the guarded paths that this command has been allowed to write.
        let exempt_paths = [check.exempt_paths, &self.baseline.granted].concat();
        let check = &Check { exempt_paths: &exempt_paths, ..*check };
        let mut reverting = Reverting { check, scope: &self.scope, reverted: Vec::new() };
        reverting.check_known_files(&mut self.baseline);
        if check.depth >= CheckDepth::NewRepositories
            && let Err(error) = reverting.check_new_repositories(&self.baseline)
        {
            let path = self.scope.writable_roots().next().unwrap_or(Path::new("")).display().to_string();
            reverting.reverted.push(Reverted {
                path,
                kept: None,
                guard_outcome: GuardOutcome::Failed(error.to_string()),
            });
        }
        reverting.reverted
    }
}

impl Reverting<'_> {
    fn check_known_files(&mut self, baseline: &mut Baseline) {
        // Git's own files first, since the check of the others runs git.
        // `checkout_of` gives the git folder of a file's checkout and its path there, or `None` inside a git folder.
        let (in_checkouts, in_git): (Vec<_>, Vec<_>) =
            baseline.files.keys().cloned().partition(|path| baseline.checkout_of(path).is_some());
        for path in in_git.iter().chain(&in_checkouts) {
            let checkout = baseline.checkout_of(path).map(|(git_folder, below)| (git_folder.to_owned(), below));
            let Some(original) = baseline.files.get_mut(path) else { continue };
            let git_folder = original.watched.git_folder.as_deref();
            if git_folder.is_some_and(|folder| !is_real_folder(folder)) {
                continue;
            }
            if let Some(mount) = &original.mount {
                // Another command may have replaced the file. Its own guard judges that first.
                if !mount.is_intact() && !self.check.writable_by_commands.contains(path) {
                    original.mount = None;
                    original.node = FileNode::read(path);
                }
                continue;
            }
            let now = FileNode::read(path);
            // Git may bring another of the user's own versions of a file.
            if let Some((git_folder, below)) = checkout
                && original.watched.rule == Rule::Frozen
            {
                original.node = self.with_versions_from_history(path, &original.node, &now, &git_folder, below);
            }
            match original.watched.rule {
                Rule::Frozen => self.revert_any_change(path, &original.node, &now),
                Rule::Config if self.is_harmless_change(path, &original.node, &now) => original.node = now,
                Rule::Config => self.put_back(path, &original.node),
                Rule::RebaseSteps => self.revert_new_rebase_commands(path, &original.node, &now),
            }
        }
        // A hook's Python looks for modules in the `python_folders` first, so a file there that is named like a
        // standard module would be run. `baseline.modules` are those of that kind that the user already had.
        let modules = baseline.python_folders.iter().flat_map(|folder| watchlist::shadowing_python_modules(folder));
        for module in modules.filter(|module| !baseline.modules.contains(module)) {
            let from_history = baseline.checkout_of(&module).is_some_and(|(git_folder, below)| {
                let now = FileNode::read(&module);
                self.with_versions_from_history(&module, &FileNode::Missing, &now, git_folder, below) == now
            });
            if !from_history {
                self.put_back(&module, &FileNode::Missing);
            }
        }
    }

    /// `before`, with those changes made that only bring a version which the user's history has.
    fn with_versions_from_history(
        &self,
        path: &Path,
        before: &FileNode,
        now: &FileNode,
        git_folder: &Path,
        below: &Path,
    ) -> FileNode {
        if before == now {
            return before.clone();
        }
        if !(before.is_folder_or_missing() && now.is_folder_or_missing()) {
            let is_users_version = self.scope.may_take_from_history(path)
                && self.check.history.contains_version(path, now, git_folder, below);
            return if is_users_version { now.clone() } else { before.clone() };
        }
        let names: BTreeSet<_> = before.entries().iter().chain(now.entries()).map(|(name, _)| name).collect();
        let entry = |name: &OsString| {
            let was = before.entry(name);
            let is = now.entry(name);
            (name.clone(), self.with_versions_from_history(&path.join(name), was, is, git_folder, &below.join(name)))
        };
        FileNode::Folder(names.into_iter().map(entry).filter(|(_, node)| *node != FileNode::Missing).collect())
    }

    fn check_new_repositories(&mut self, baseline: &Baseline) -> io::Result<()> {
        let found = self.scope.repositories()?;
        let mut git_folders: BTreeSet<_> = found.git_folders.into_iter().collect();
        let is_checked = |folder: &PathBuf| self.scope.contains(folder) || baseline.git_folders.contains_key(folder);
        // The `.git` and `commondir` files that lead to a git folder which no guard checks.
        let mut stray_pointers = Vec::new();
        let mut new_checkouts = Vec::new();
        for top in found.checkouts {
            let git_folder = watchlist::git_folder_of(&top);
            if baseline.checkouts.get(&top) == git_folder.as_ref() {
                continue;
            }
            match git_folder.filter(is_checked) {
                Some(folder) => {
                    git_folders.insert(folder);
                    new_checkouts.push(top);
                }
                None => stray_pointers.push(top.join(".git")),
            }
        }
        git_folders.retain(|folder| !baseline.git_folders.contains_key(folder));
        for folder in git_folders.clone() {
            match watchlist::common_folder_of(&folder) {
                Some(common) if !is_checked(&common) => stray_pointers.push(folder.join("commondir")),
                Some(common) if !baseline.git_folders.contains_key(&common) => {
                    git_folders.insert(common);
                }
                _ => {}
            }
        }
        for pointer in stray_pointers.iter() {
            self.put_back(pointer, &FileNode::Missing);
        }
        for folder in git_folders.iter() {
            self.check_new_git_folder(folder, baseline);
        }
        for top in new_checkouts.iter() {
            self.check_new_checkout(top, baseline);
        }
        Ok(())
    }

    /// Checks a checkout that the baseline lacks. The user's own settings may name files in it, as a relative
    /// `core.hooksPath` does. Those may only be copies of what a known checkout has.
    fn check_new_checkout(&mut self, top: &Path, baseline: &Baseline) {
        let mut list = Watchlist::new(&self.scope.user_home);
        list.add_checkout(top);
        let mut checked = list.git_folders.into_iter().filter(|folder| folder.starts_with(top)).collect::<Vec<_>>();
        for path in list.paths.into_keys() {
            let Ok(below) = path.strip_prefix(top) else { continue };
            if baseline.files.contains_key(&path) || checked.iter().any(|folder| path.starts_with(folder)) {
                continue;
            }
            let now = FileNode::read(&path);
            let originals = baseline.checkouts.keys().filter_map(|known| baseline.files.get(&known.join(below)));
            let original = originals.map(|file| &file.node).find(|node| **node != FileNode::Missing);
            // `restricted_to` leaves out the original's entries that the new checkout lacks, so that none is added.
            if now != FileNode::Missing {
                self.revert_any_change(
                    &path,
                    &original.map_or(FileNode::Missing, |node| node.restricted_to(&now)),
                    &now,
                );
            }
            checked.push(path);
        }
    }

    /// Checks a git folder that the baseline lacks. It may be one of the user's that has been moved.
    fn check_new_git_folder(&mut self, folder: &Path, baseline: &Baseline) {
        let identity = FileIdentity::of(folder);
        let old_place = baseline.git_folders.iter().find(|(_, known)| **known == identity).map(|(place, _)| place);
        let before = |name: &str| {
            old_place
                .and_then(|place| baseline.files.get(&place.join(name)))
                .map_or(&FileNode::Missing, |file| &file.node)
        };
        let hooks = folder.join("hooks");
        self.revert_any_change(&hooks, before("hooks"), &FileNode::read(&hooks));
        for name in ["config", "config.worktree"] {
            let file = folder.join(name);
            let now = FileNode::read(&file);
            if matches!(now, FileNode::Folder(_)) || self.is_harmless_change(&file, before(name), &now) {
                continue;
            } else if *before(name) != FileNode::Missing {
                self.put_back(&file, before(name));
            } else {
                let entries = now.bytes().and_then(|bytes| config::parse(bytes).ok()).unwrap_or_default();
                let harmless = entries.iter().filter(|entry| self.is_harmless(entry, &file));
                let harmless = FileNode::text(config::render(harmless));
                self.put_back(&file, &harmless);
            }
        }
        let steps = folder.join(REBASE_STEPS);
        self.revert_new_rebase_commands(&steps, before(REBASE_STEPS), &FileNode::read(&steps));
    }

    fn revert_any_change(&mut self, path: &Path, before: &FileNode, now: &FileNode) {
        if before.is_folder_or_missing() && now.is_folder_or_missing() {
            let names: BTreeSet<_> = before.entries().iter().chain(now.entries()).map(|(name, _)| name).collect();
            for name in names {
                self.revert_any_change(&path.join(name), before.entry(name), now.entry(name));
            }
        } else if before != now {
            self.put_back(path, before);
        }
    }

    fn revert_new_rebase_commands(&mut self, path: &Path, before: &FileNode, now: &FileNode) {
        if before == now || *now == FileNode::Missing || self.check.depth < CheckDepth::RebaseSteps {
            return;
        }
        let Some(steps) = now.bytes().map(String::from_utf8_lossy) else { return self.put_back(path, before) };
        let known = String::from_utf8_lossy(before.bytes().unwrap_or_default());
        let is_new_command = |line: &&str| {
            matches!(line.split_whitespace().next(), Some("x" | "exec")) && !known.lines().any(|old| old == *line)
        };
        if steps.lines().any(|line| is_new_command(&line)) {
            let others = steps.lines().filter(|line| !is_new_command(line)).map(|line| format!("{line}\n"));
            self.put_back(path, &FileNode::text(others.collect()));
        }
    }

    /// Whether the entries that matter are as they were, but for new ones that are harmless.
    fn is_harmless_change(&self, file: &Path, before: &FileNode, now: &FileNode) -> bool {
        let entries = |node: &FileNode| match node {
            FileNode::Missing => Some(Vec::new()),
            _ => Some(config::parse(node.bytes()?).ok()?.iter().filter(|entry| !entry.is_inert()).cloned().collect()),
        };
        if before == now {
            return true;
        }
        let Some((mut before, mut now)): Option<(Vec<Entry>, Vec<Entry>)> = entries(before).zip(entries(now)) else {
            return false;
        };
        // `core.worktree` changes when a submodule is moved, so only its new value is judged.
        now.retain(|entry| !entry.is("core.worktree") || !(before.contains(entry) || self.is_harmless(entry, file)));
        before.retain(|entry| !entry.is("core.worktree"));
        now.retain(|entry| before.iter().any(|old| old.key == entry.key) || !self.is_harmless(entry, file));
        before == now
    }

    fn is_harmless(&self, entry: &Entry, file: &Path) -> bool {
        let git_folder = file.parent().unwrap_or(file);
        if entry.is("core.worktree") {
            // It is harmless only if it points back at its own checkout, as a submodule's does. Any other value would
            // make git write files elsewhere.
            let (top, _) = resolve_with_links(&git_folder.join(&entry.value));
            return self.scope.contains(&top)
                && !top.starts_with(git_folder)
                && watchlist::git_folder_of(&top).is_some_and(|found| found == git_folder);
        }
        if entry.is("remote.*.url") || entry.is("submodule.*.url") {
            // A push runs the hooks of a repository on this machine, and those in `$TMPDIR` are not guarded. That
            // folder lies in `scope.home`, which is Drover's home. An address with `::` makes git run a helper.
            let path = entry.value.strip_prefix("file://").unwrap_or(&entry.value);
            let (local, _) = resolve_with_links(&git_folder.parent().unwrap_or(git_folder).join(path));
            return !entry.value.contains("::")
                && (self.scope.contains(&local) || !local.starts_with(&self.scope.home));
        }
        entry.is_inert()
    }

    /// Replaces what is at `path` by `node`, keeps what was there, and records that.
    fn put_back(&mut self, path: &Path, node: &FileNode) {
        // If a folder above the path has become a link, that link is what must be removed.
        let to_remove = node::link_above(path).unwrap_or(path);
        let is_exempt = self.check.exempt_paths.iter().any(|exempt| path.starts_with(exempt));
        if is_exempt || !self.scope.contains(to_remove) || self.has_changed_since_the_end(to_remove) {
            return;
        }
        let name = to_remove.file_name().unwrap_or_default();
        let kept = self.check.reverted_folder.join(self.reverted.len().to_string()).join(name);
        let done = node::move_away(to_remove, &kept).and_then(|()| node.write(path));
        // An `Opaque` node has only a file's size and times, so its content cannot be put back.
        let was_too_large =
            matches!(node, FileNode::Opaque { .. }).then(|| "it was too large to keep a copy of".to_owned());
        self.reverted.push(Reverted {
            path: path.display().to_string(),
            kept: kept.symlink_metadata().is_ok().then(|| kept.display().to_string()),
            guard_outcome: done
                .err()
                .map(|error| error.to_string())
                .or(was_too_large)
                .map_or(GuardOutcome::PutBack, GuardOutcome::Failed),
        });
    }

    fn has_changed_since_the_end(&self, path: &Path) -> bool {
        let nearest = path.ancestors().find_map(|above| above.symlink_metadata().ok());
        let changed = nearest.map(|found| SystemTime::UNIX_EPOCH + Duration::from_secs(found.ctime().unsigned_abs()));
        self.check.ended.zip(changed).is_some_and(|(ended, changed)| changed > ended)
    }
}

fn is_real_folder(path: &Path) -> bool {
    crate::files::NoFollowPath::folder(path).is_ok()
}
