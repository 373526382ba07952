//! Working out what a rewind is to do to each path. It changes nothing.
//!
//! A [`History`] has the recorded *transitions* of each path, from one saved [`Entry`] to the next. The plan inverts
//! them, the latest first. A transition is *certain* if nobody but the session was at work then.
//!
//! A path's [`GitRole`] says whether git ignores it, and has a `git_depth` if it lies in a git folder. The
//! [`ObjectStore`] holds the files' saved contents. A path is left as `Unattributed` if somebody else may have changed
//! it.
//!
//! `MadeByTools` is said of a folder that a build tool or a package manager can make again, such as `node_modules`.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    path::{Path, PathBuf},
};

use super::{
    entry::{Change, Entry, GitRole, SkipReason},
    history::{History, PathHistory},
    invert::{Conflict, invert},
    objects::ObjectStore,
    tree::{Node, Tree},
};
use crate::wire::{Reason, RefChange, UnrestorablePath};

/// A folder that is made only to hold a file gets the mode of the one above it, and at the top this one.
const FOLDER_MODE: u32 = 0o700;

pub(super) struct Planner<'a> {
    /// The folders as they are now.
    pub trees: Vec<&'a Tree>,
    /// The git folders of the checkouts that the session works in. A linked worktree has one of its own.
    pub own_git_folders: BTreeSet<PathBuf>,
    pub objects: &'a ObjectStore,
    pub history: &'a History,
    /// Also take back what may be somebody else's, and overwrite what does not merge.
    pub is_forced: bool,
    pub plan: Plan,
}

#[derive(Default)]
pub(super) struct Plan {
    /// Each from what is there now to what is to be there.
    pub changes: BTreeMap<PathBuf, Change>,
    /// The changed paths that the rewind leaves as they are, and why.
    pub left_unchanged: BTreeMap<PathBuf, Reason>,
    pub refs: Vec<RefChange>,
    /// The git folders that go as a whole.
    pub removed_repositories: Vec<PathBuf>,
    pub warnings: Vec<String>,
}

impl Plan {
    pub fn left(&self) -> Vec<UnrestorablePath> {
        let left = |(path, reason): (&PathBuf, &Reason)| UnrestorablePath {
            path: path.display().to_string(),
            reason: reason.clone(),
        };
        self.left_unchanged.iter().map(left).collect()
    }
}

impl<'a> Planner<'a> {
    pub fn build_plan(mut self) -> Plan {
        let history = self.history;
        // `files` are the paths outside git folders. Those inside are planned by `plan_repositories`.
        for (path, path_history) in history.files() {
            self.take_back(path, path_history);
        }
        self.plan_repositories();
        self.spare_moved_content();
        self.keep_folders_that_hold_something();
        self.plan_missing_parents();
        // Warns of the planned changes in git folders that neither the list of files nor that of refs shows.
        self.name_git_files();
        self.plan
    }

    pub fn node(&self, path: &Path) -> Option<&'a Node> {
        self.trees.iter().find_map(|tree| tree.get(path))
    }

    pub fn entry_now(&self, path: &Path) -> Option<&'a Entry> {
        self.node(path).map(|node| &node.record.entry)
    }

    /// What a path is to be after the rewind, as the plan stands.
    pub fn entry_after_rewind(&self, path: &Path) -> Option<&Entry> {
        self.plan.changes.get(path).map_or_else(|| self.entry_now(path), |change| change.after.as_ref())
    }

    pub fn take_back(&mut self, path: &Path, path_history: &PathHistory) {
        match self.target_of(path, path_history) {
            Ok(target) => self.plan_change(path, target, path_history.role),
            Err(Conflict) => self.leave_unchanged(path, Reason::Conflict),
        }
    }

    /// What a path is to be once the session's changes to it have been taken back.
    pub fn target_of(&mut self, path: &Path, path_history: &PathHistory) -> Result<Option<Entry>, Conflict> {
        let mut target = self.entry_now(path).cloned();
        for transition in path_history.transitions.iter().rev() {
            // `invert` gives `target` without this transition's change, or a `Conflict` if the two do not merge.
            let inverted = invert(transition, target.as_ref(), self.objects);
            if transition.is_certain || self.is_forced {
                target = inverted
                    .or_else(|conflict| if self.is_forced { Ok(transition.before.clone()) } else { Err(conflict) })?;
            } else if transition.before.iter().chain(&transition.after).any(|entry| !entry.is_folder())
                && path_history.role.git_depth.is_none()
            {
                self.leave_unchanged(path, Reason::Unattributed);
            }
        }
        Ok(target)
    }

    pub fn leave_unchanged(&mut self, path: &Path, reason: Reason) {
        self.plan.left_unchanged.insert(path.to_owned(), reason);
    }

    /// Plans a change, unless the target has no saved copy, or what it overwrites has none and so could not be brought
    /// back.
    pub fn plan_change(&mut self, path: &Path, target: Option<Entry>, role: GitRole) {
        let now = self.entry_now(path);
        let stays_folder = now.is_some_and(Entry::is_folder) && target.as_ref().is_some_and(Entry::is_folder);
        let keeps_content = stays_folder
            || (now.and_then(Entry::content).is_some()
                && now.and_then(Entry::content) == target.as_ref().and_then(Entry::content));
        let why_unrestorable =
            |entry: Option<&Entry>| if keeps_content { None } else { self.objects.why_unrestorable(entry?) };
        let is_made_by_tools =
            |entry: Option<&Entry>| !stays_folder && entry.and_then(Entry::skipped) == Some(SkipReason::MadeByTools);
        if now == target.as_ref() {
            self.plan.changes.remove(path);
        } else if is_made_by_tools(now) || is_made_by_tools(target.as_ref()) {
            self.leave_unchanged(path, Reason::MadeByTools);
        } else if let Some(why) = why_unrestorable(target.as_ref()) {
            self.leave_unchanged(path, Reason::NotSaved(why));
        } else if let Some(why) = why_unrestorable(now) {
            self.leave_unchanged(path, Reason::NotSaved(format!("its current content has no backup copy: {why}")));
        } else {
            self.plan.changes.insert(
                path.to_owned(),
                Change { path: path.to_owned(), before: now.cloned(), after: target, before_since: None, role },
            );
        }
    }

    /// Keeps a moved file at its new path if a conflict stops it from going back to the old one. Its content would
    /// otherwise be lost.
    fn spare_moved_content(&mut self) {
        // An entry's `object` is the name and the size of its saved content, so equal objects mean equal content.
        let stuck = self.plan.left_unchanged.iter().filter(|(_, reason)| **reason == Reason::Conflict);
        let transitions = stuck
            .filter_map(|(path, _)| self.history.paths.get(path))
            .flat_map(|path_history| &path_history.transitions);
        let contents: HashSet<_> = transitions
            .filter_map(|transition| transition.before.as_ref()?.object())
            .filter(|(_, size)| *size > 0)
            .collect();
        let holds_one =
            |change: &Change| change.before.as_ref().and_then(Entry::object).is_some_and(|it| contents.contains(&it));
        let spared: Vec<_> = self
            .plan
            .changes
            .extract_if(.., |_, change| change.role.git_depth.is_none() && holds_one(change))
            .collect();
        for (path, _) in &spared {
            self.leave_unchanged(path, Reason::Conflict);
        }
    }

    /// Drops the removal of each folder that will not be empty. The deepest go first, since a folder that stays keeps
    /// those above it.
    fn keep_folders_that_hold_something(&mut self) {
        let goes = |change: &&Change| {
            change.before.as_ref().is_some_and(Entry::is_folder) && !change.after.as_ref().is_some_and(Entry::is_folder)
        };
        let folders: Vec<_> = self.plan.changes.values().rev().filter(goes).map(|change| change.path.clone()).collect();
        for folder in folders {
            let mut children = self.node(&folder).into_iter().flat_map(|node| node.children.keys());
            let below =
                self.plan.changes.range(folder.clone()..).skip(1).take_while(|(path, _)| path.starts_with(&folder));
            let gets_one = below.into_iter().any(|(_, change)| change.after.is_some());
            if (gets_one || children.any(|name| self.entry_after_rewind(&folder.join(name)).is_some()))
                && self.plan.changes.remove(&folder).is_some_and(|change| change.after.is_some())
            {
                self.leave_unchanged(&folder, Reason::Conflict);
            }
        }
    }

    /// Plans the missing folders above each path that is to be there. A path with no place for them is a conflict.
    fn plan_missing_parents(&mut self) {
        let wanted: Vec<_> = self
            .plan
            .changes
            .values()
            .filter(|change| change.after.is_some())
            .map(|change| (change.path.clone(), change.role))
            .collect();
        for (path, role) in wanted {
            let is_tracked = |above: &&Path| self.trees.iter().any(|tree| above.starts_with(&tree.root));
            let above: Vec<_> = path.ancestors().skip(1).take_while(is_tracked).collect();
            // A `skipped` folder is one whose contents are not saved.
            if above.iter().any(|folder| {
                self.entry_after_rewind(folder).is_some_and(|entry| !entry.is_folder() || entry.skipped().is_some())
            }) {
                self.plan.changes.remove(&path);
                self.leave_unchanged(&path, Reason::Conflict);
                continue;
            }
            let mut mode = FOLDER_MODE;
            for folder in above.into_iter().rev() {
                match self.entry_after_rewind(folder) {
                    Some(Entry::Folder { mode: own, .. }) => mode = *own,
                    _ => self.plan_change(folder, Some(Entry::Folder { mode, skipped: None }), role),
                }
            }
        }
    }
}
