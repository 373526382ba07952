//! Comparing the guarded files with their baseline, and putting them back.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use super::{
    Guard, Scope,
    baseline::{Baseline, Identity},
    history::History,
    node::{self, Node},
    watchlist::{self, REBASE_STEPS, Rule, Watchlist},
};
use crate::{
    files::real_with_links,
    git::config::{self, Entry},
    wire::{GuardOutcome, Reverted},
};

/// How much is checked. A command that is still at work may need its own repositories and its rebase as they are.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Depth {
    KnownFiles,
    NewRepositories,
    RebaseSteps,
}

/// One comparison.
pub(crate) struct Check<'a> {
    pub depth: Depth,
    pub history: &'a History,
    /// What is in these paths is being changed with a person's approval.
    pub excused: &'a [PathBuf],
    /// If the command has been dead since then, what has changed later is not its work.
    pub ended: Option<SystemTime>,
    /// Where what is taken away is kept.
    pub keep_in: &'a Path,
}

struct Reverting<'a> {
    check: &'a Check<'a>,
    scope: &'a Scope,
    reverted: Vec<Reverted>,
}

impl Guard {
    pub fn revert(&mut self, check: &Check<'_>) -> Vec<Reverted> {
        let excused = [check.excused, &self.baseline.granted].concat();
        let check = &Check { excused: &excused, ..*check };
        let mut reverting = Reverting { check, scope: &self.scope, reverted: Vec::new() };
        reverting.known_files(&mut self.baseline);
        if check.depth >= Depth::NewRepositories
            && let Err(error) = reverting.new_repositories(&self.baseline)
        {
            let path = self.scope.roots().next().unwrap_or(Path::new("")).display().to_string();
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
    fn known_files(&mut self, baseline: &mut Baseline) {
        // Git's own files first, since the check of the others runs git.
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
                if !mount.holds() {
                    original.mount = None;
                    original.node = Node::read(path);
                }
                continue;
            }
            let now = Node::read(path);
            if let Some((git_folder, below)) =
                checkout.filter(|_| original.watched.rule == Rule::Frozen && self.scope.may_take_from_history(path))
            {
                original.node = self.with_history(path, &original.node, &now, &git_folder, below);
            }
            match original.watched.rule {
                Rule::Frozen => self.frozen(path, &original.node, &now),
                Rule::Config if self.is_harmless_change(path, &original.node, &now) => original.node = now,
                Rule::Config => self.put_back(path, &original.node),
                Rule::RebaseSteps => self.rebase_steps(path, &original.node, &now),
            }
        }
        let modules = baseline.python_folders.iter().flat_map(|folder| watchlist::python_impostors(folder));
        for module in modules.filter(|module| !baseline.modules.contains(module)) {
            let from_history = baseline.checkout_of(&module).is_some_and(|(git_folder, below)| {
                let now = Node::read(&module);
                self.with_history(&module, &Node::Missing, &now, git_folder, below) == now
            });
            if !from_history {
                self.put_back(&module, &Node::Missing);
            }
        }
    }

    /// `before`, with those changes made that only bring a version which the user's history has.
    fn with_history(&self, path: &Path, before: &Node, now: &Node, git_folder: &Path, below: &Path) -> Node {
        if before == now {
            return before.clone();
        }
        if !(before.is_folder_or_missing() && now.is_folder_or_missing()) {
            return if self.check.history.has(path, now, git_folder, below) { now } else { before }.clone();
        }
        let names: BTreeSet<_> = before.entries().iter().chain(now.entries()).map(|(name, _)| name).collect();
        let entry = |name: &OsString| {
            let was = before.entry(name);
            let is = now.entry(name);
            (name.clone(), self.with_history(&path.join(name), was, is, git_folder, &below.join(name)))
        };
        Node::Folder(names.into_iter().map(entry).filter(|(_, node)| *node != Node::Missing).collect())
    }

    fn new_repositories(&mut self, baseline: &Baseline) -> io::Result<()> {
        let found = self.scope.repositories()?;
        let mut git_folders: BTreeSet<_> = found.git_folders.into_iter().collect();
        let is_checked = |folder: &PathBuf| self.scope.covers(folder) || baseline.git_folders.contains_key(folder);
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
                Some(common) if !baseline.git_folders.contains_key(&common) => drop(git_folders.insert(common)),
                _ => {}
            }
        }
        for pointer in stray_pointers.iter() {
            self.put_back(pointer, &Node::Missing);
        }
        for folder in git_folders.iter() {
            self.new_git_folder(folder, baseline);
        }
        for top in new_checkouts.iter() {
            self.new_checkout(top, baseline);
        }
        Ok(())
    }

    /// Settings that are the user's own may name files in it, as a relative `core.hooksPath` does. Those may only be copies
    /// of what a known checkout has.
    fn new_checkout(&mut self, top: &Path, baseline: &Baseline) {
        let mut list = Watchlist::new(&self.scope.user_home);
        list.add_checkout(top);
        let mut checked = list.git_folders.into_iter().filter(|folder| folder.starts_with(top)).collect::<Vec<_>>();
        for path in list.paths.into_keys() {
            let Ok(below) = path.strip_prefix(top) else { continue };
            if baseline.files.contains_key(&path) || checked.iter().any(|folder| path.starts_with(folder)) {
                continue;
            }
            let now = Node::read(&path);
            let originals = baseline.checkouts.keys().filter_map(|known| baseline.files.get(&known.join(below)));
            let original = originals.map(|file| &file.node).find(|node| **node != Node::Missing);
            if now != Node::Missing {
                self.frozen(&path, &original.map_or(Node::Missing, |node| node.shared_with(&now)), &now);
            }
            checked.push(path);
        }
    }

    /// Checks a git folder that the baseline lacks. It may be one of the user's that has been moved.
    fn new_git_folder(&mut self, folder: &Path, baseline: &Baseline) {
        let identity = Identity::of(folder);
        let old_place = baseline.git_folders.iter().find(|(_, known)| **known == identity).map(|(place, _)| place);
        let before = |name: &str| {
            old_place.and_then(|place| baseline.files.get(&place.join(name))).map_or(&Node::Missing, |file| &file.node)
        };
        let hooks = folder.join("hooks");
        self.frozen(&hooks, before("hooks"), &Node::read(&hooks));
        for name in ["config", "config.worktree"] {
            let file = folder.join(name);
            let now = Node::read(&file);
            if matches!(now, Node::Folder(_)) || self.is_harmless_change(&file, before(name), &now) {
                continue;
            } else if *before(name) != Node::Missing {
                self.put_back(&file, before(name));
            } else {
                let entries = now.bytes().and_then(|bytes| config::parse(bytes).ok()).unwrap_or_default();
                let harmless = entries.iter().filter(|entry| self.is_harmless(entry, &file));
                let harmless = Node::text(config::render(harmless));
                self.put_back(&file, &harmless);
            }
        }
        let steps = folder.join(REBASE_STEPS);
        self.rebase_steps(&steps, before(REBASE_STEPS), &Node::read(&steps));
    }

    fn frozen(&mut self, path: &Path, before: &Node, now: &Node) {
        if before.is_folder_or_missing() && now.is_folder_or_missing() {
            let names: BTreeSet<_> = before.entries().iter().chain(now.entries()).map(|(name, _)| name).collect();
            for name in names {
                self.frozen(&path.join(name), before.entry(name), now.entry(name));
            }
        } else if before != now {
            self.put_back(path, before);
        }
    }

    fn rebase_steps(&mut self, path: &Path, before: &Node, now: &Node) {
        if before == now || *now == Node::Missing || self.check.depth < Depth::RebaseSteps {
            return;
        }
        let Some(steps) = now.bytes().map(String::from_utf8_lossy) else { return self.put_back(path, before) };
        let known = String::from_utf8_lossy(before.bytes().unwrap_or_default());
        let is_new_command = |line: &&str| {
            matches!(line.split_whitespace().next(), Some("x" | "exec")) && !known.lines().any(|old| old == *line)
        };
        if steps.lines().any(|line| is_new_command(&line)) {
            let others = steps.lines().filter(|line| !is_new_command(line)).map(|line| format!("{line}\n"));
            self.put_back(path, &Node::text(others.collect()));
        }
    }

    /// Whether the entries that matter are as they were, but for new ones that are harmless.
    fn is_harmless_change(&self, file: &Path, before: &Node, now: &Node) -> bool {
        let entries = |node: &Node| match node {
            Node::Missing => Some(Vec::new()),
            _ => Some(config::parse(node.bytes()?).ok()?.iter().filter(|entry| !entry.is_inert()).cloned().collect()),
        };
        if before == now {
            return true;
        }
        let Some((mut before, mut now)): Option<(Vec<Entry>, Vec<Entry>)> = entries(before).zip(entries(now)) else {
            return false;
        };
        // A submodule may be moved.
        now.retain(|entry| !entry.is("core.worktree") || !(before.contains(entry) || self.is_harmless(entry, file)));
        before.retain(|entry| !entry.is("core.worktree"));
        now.retain(|entry| before.iter().any(|old| old.key == entry.key) || !self.is_harmless(entry, file));
        before == now
    }

    fn is_harmless(&self, entry: &Entry, file: &Path) -> bool {
        let git_folder = file.parent().unwrap_or(file);
        if entry.is("core.worktree") {
            // As a submodule has it. Any other would have a checkout write its files there.
            let (top, _) = real_with_links(&git_folder.join(&entry.value));
            return self.scope.covers(&top)
                && !top.starts_with(git_folder)
                && watchlist::git_folder_of(&top).is_some_and(|found| found == git_folder);
        }
        if entry.is("remote.*.url") || entry.is("submodule.*.url") {
            // A push runs the hooks of a repository on this machine, and those in `$TMPDIR` are not guarded.
            let path = entry.value.strip_prefix("file://").unwrap_or(&entry.value);
            let (local, _) = real_with_links(&git_folder.parent().unwrap_or(git_folder).join(path));
            return !entry.value.contains("::") && (self.scope.covers(&local) || !local.starts_with(&self.scope.home));
        }
        entry.is_inert()
    }

    fn put_back(&mut self, path: &Path, node: &Node) {
        // What has to go is then the link.
        let intruder = node::link_above(path).unwrap_or(path);
        let is_excused = self.check.excused.iter().any(|excused| path.starts_with(excused));
        if is_excused || !self.scope.covers(intruder) || self.has_changed_since_the_end(intruder) {
            return;
        }
        let name = intruder.file_name().unwrap_or_default();
        let kept = self.check.keep_in.join(self.reverted.len().to_string()).join(name);
        let done = node::set_aside(intruder, &kept).and_then(|()| node.write(path));
        let was_too_large =
            matches!(node, Node::Opaque { .. }).then(|| "it was too large to keep a copy of".to_owned());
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
    crate::files::Pinned::folder(path).is_ok()
}
