//! Reverting what a sandboxed command has *planted*: changes to files, such as hooks, that the user's next git or
//! Drover command would run.
//!
//! No sandbox can prevent all of it. Landlock cannot keep one file read-only in a folder that is writable, bubblewrap
//! can guard only what exists, and either lets a command make a repository of its own. So a [`Guard`] records those
//! files before a command starts, as its *baseline*, and reverts what has changed in them.
//!
//! A checkout, a merge or a stash changes tracked hooks too, and that is no plant. So a session keeps a [`UserHistory`]
//! of the *user's versions* of those files: what they held before its commands, and what is in the commits that were
//! there before its first one.

mod baseline;
mod folders;
mod history;
mod node;
mod revert;
pub(crate) mod scripts;
mod watchlist;

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use self::baseline::Baseline;
pub(crate) use self::{
    history::UserHistory,
    revert::{Check, CheckDepth},
    watchlist::Watchlist,
};
use crate::wire::{Access, Sandbox};

/// What one command may write.
#[derive(Clone, Serialize, Deserialize)]
struct WriteScope {
    /// The sandbox's access below each path.
    #[serde(rename = "places")]
    path_access: BTreeMap<PathBuf, Access>,
    /// What the sandbox keeps read-only under any mechanism, if it exists.
    unwritable: Vec<PathBuf>,
    /// The files that the probe has found git or Drover to run.
    guarded: Vec<PathBuf>,
    /// The settings files that decide what the policy allows.
    #[serde(default)]
    rule_files: Vec<PathBuf>,
    /// Whether the sandbox protects each read-only path that exists with a mount.
    mounts: bool,
    /// Drover's home.
    home: PathBuf,
    user_home: PathBuf,
}

impl WriteScope {
    fn writable_roots(&self) -> impl Iterator<Item = &Path> {
        self.path_access.iter().filter(|(_, access)| **access == Access::Write).map(|(path, _)| &**path)
    }

    /// The writable folders that lie in no other.
    fn outermost_roots(&self) -> impl Iterator<Item = &Path> {
        self.writable_roots()
            .filter(|root| !self.writable_roots().any(|outer| outer != *root && root.starts_with(outer)))
    }

    /// Whether a path lies in a writable folder, and is not hidden.
    fn contains(&self, path: &Path) -> bool {
        let nearest = path.ancestors().find_map(|above| self.path_access.get(above));
        nearest != Some(&Access::None) && self.writable_roots().any(|root| path.starts_with(root))
    }

    /// Whether git may bring another of the user's versions to this path. It may not where a rule of the policy denies
    /// writing, or where an older version could allow more.
    fn may_take_from_history(&self, path: &Path) -> bool {
        !self.unwritable.iter().chain(&self.rule_files).any(|denied| path.starts_with(denied))
    }

    /// Whether a person has let the command write this very path.
    fn has_grant_for(&self, path: &Path) -> bool {
        self.path_access.get(path) == Some(&Access::Write)
    }
}

/// Guards the workspace against one command, with all its processes.
#[derive(Serialize, Deserialize)]
pub(crate) struct Guard {
    scope: WriteScope,
    baseline: Baseline,
}

impl Guard {
    /// `None` if the command can write nowhere. `mounts` says whether its sandbox is made of mounts.
    pub fn new(sandbox: &Sandbox, mounts: bool, home: &Path) -> io::Result<Option<Self>> {
        let mut path_access = sandbox.path_access.clone();
        let writable: Vec<_> = sandbox.writable_paths().collect();
        // What is hidden elsewhere has no bearing on what the command can write.
        path_access
            .retain(|path, access| *access != Access::None || writable.iter().any(|root| path.starts_with(root)));
        let scope = WriteScope {
            path_access,
            unwritable: sandbox.unwritable.clone(),
            guarded: sandbox.guarded.clone(),
            rule_files: sandbox.rule_files.clone(),
            mounts,
            home: home.to_owned(),
            user_home: sandbox.user_home.clone(),
        };
        if scope.writable_roots().next().is_none() {
            return Ok(None);
        }
        Ok(Some(Self { baseline: Baseline::capture(&scope)?, scope }))
    }

    /// Takes over what a guard that is still at work knows. Its command may have planted something just now, which must
    /// not come to count as the user's own.
    pub fn inherit(&mut self, older: &Self) {
        self.baseline.inherit(&self.scope, &older.baseline, &older.scope);
    }

    /// Tells the session's history what the user has in the checkouts.
    pub fn record_in_history(&self, history: &mut UserHistory) {
        for (path, file) in &self.baseline.files {
            // Only files in a git working tree count. A `node` is a copy in memory of the file or folder at a path.
            if let Some((git_folder, _)) = self.baseline.checkout_of(path) {
                history.note_repository(git_folder);
                history.note_file(path, &file.node);
            }
        }
    }

    /// The guarded files that no mount keeps the command from writing.
    pub fn unmounted_files(&self) -> Vec<PathBuf> {
        self.baseline.files.iter().filter(|(_, file)| file.mount.is_none()).map(|(path, _)| path.clone()).collect()
    }

    /// The paths that a person has let the command write, although they are guarded.
    pub fn granted_paths(&self) -> Vec<PathBuf> {
        self.baseline.granted.clone()
    }

    /// Whether a change in one of these paths could be taken for the command's.
    pub fn is_affected_by(&self, paths: &[PathBuf]) -> bool {
        let is_guarded =
            |path: &PathBuf| self.baseline.files.keys().any(|file| file.starts_with(path) || path.starts_with(file));
        paths.iter().any(|path| {
            is_guarded(path)
                || self.scope.contains(path)
                || self.scope.writable_roots().any(|root| root.starts_with(path))
        })
    }

    /// Takes what is in these paths now for the user's own. Gives the guarded files that have changed.
    pub fn accept_changes(&mut self, paths: &[PathBuf]) -> io::Result<Vec<PathBuf>> {
        Ok(self.baseline.replace(paths, Baseline::capture(&self.scope)?))
    }
}
