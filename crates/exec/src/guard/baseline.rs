//! The guarded files as they were before a command.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{
    Scope,
    folders::{self, Repositories},
    node::Node,
    watchlist::{self, Rule, Watched, Watchlist},
};
use crate::{files::repository, wire::Access};

#[derive(Serialize, Deserialize)]
pub(super) struct Baseline {
    pub files: BTreeMap<PathBuf, Original>,
    pub git_folders: BTreeSet<PathBuf>,
    /// Where each checkout's `.git` led.
    pub checkouts: BTreeMap<PathBuf, PathBuf>,
    /// The guarded paths that the command may write all the same.
    pub granted: Vec<PathBuf>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Original {
    pub watched: Watched,
    pub node: Node,
    /// The read-only mount that it lies in. While that holds, only the user can have changed it.
    pub mount: Option<Mount>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Mount {
    path: PathBuf,
    inode: u64,
}

impl Mount {
    /// A mount ends when the file is replaced from outside the sandbox, as `git config` does.
    pub fn holds(&self) -> bool {
        self.path.symlink_metadata().is_ok_and(|found| found.ino() == self.inode)
    }
}

impl Scope {
    pub(super) fn repositories(&self) -> io::Result<Repositories> {
        let mut all = Repositories::default();
        for root in self.outermost_roots() {
            let found = folders::repositories(root, &self.home)?;
            all.checkouts.extend(found.checkouts.into_iter().filter(|top| self.covers(top)));
            all.git_folders.extend(found.git_folders.into_iter().filter(|folder| self.covers(folder)));
        }
        Ok(all)
    }

    fn mount_of(&self, path: &Path) -> Option<Mount> {
        let (place, access) = path.ancestors().find_map(|above| self.places.get_key_value(above))?;
        let found = place.symlink_metadata().ok().filter(|found| !found.is_symlink())?;
        (self.mounts && *access == Access::Read).then(|| Mount { path: place.clone(), inode: found.ino() })
    }

    /// The read-only places that the sandbox may fail to keep so.
    fn weak_places(&self) -> impl Iterator<Item = &PathBuf> {
        let read_only = self.places.iter().filter(|(_, access)| **access == Access::Read).map(|(path, _)| path);
        // A `.drover` folder that is new grants nothing until it is trusted.
        read_only
            .filter(|path| if path.exists() { !self.unwritable.contains(path) } else { !path.ends_with(".drover") })
    }
}

impl Baseline {
    pub fn take(scope: &Scope) -> io::Result<Self> {
        let Repositories { mut checkouts, git_folders } = scope.repositories()?;
        checkouts.extend(scope.roots().filter_map(repository).map(Path::to_owned));
        let checkouts: BTreeSet<_> = checkouts.into_iter().collect();
        let mut list = Watchlist::new(&scope.user_home);
        checkouts.iter().for_each(|top| list.add_checkout(top));
        git_folders.iter().for_each(|folder| list.add_git_folder(folder));
        scope.weak_places().for_each(|path| list.freeze(path));

        let mut files = BTreeMap::<PathBuf, Original>::new();
        let mut granted = Vec::new();
        for (path, watched) in list.paths.into_iter().filter(|(path, _)| scope.covers(path)) {
            // In order of path, so a folder comes before all that is in it.
            let is_frozen = |above: &Path| files.get(above).is_some_and(|file| file.watched.rule == Rule::Frozen);
            let is_below_known =
                path.ancestors().skip(1).any(|above| is_frozen(above) || granted.iter().any(|it| it == above));
            if scope.has_grant_for(&path) {
                granted.push(path);
            } else if !is_below_known {
                granted.extend(scope.roots().filter(|root| root.starts_with(&path)).map(Path::to_owned));
                let original = Original { watched, node: Node::read(&path), mount: scope.mount_of(&path) };
                files.insert(path, original);
            }
        }
        let leads = |top: PathBuf| watchlist::git_folder_of(&top).map(|git_folder| (top, git_folder));
        Ok(Self {
            files,
            git_folders: list.git_folders,
            checkouts: checkouts.into_iter().filter_map(leads).collect(),
            granted,
        })
    }

    pub fn inherit(&mut self, scope: &Scope, older: &Self, older_scope: &Scope) {
        let is_new = |git_folder: &PathBuf| older_scope.covers(git_folder) && !older.git_folders.contains(git_folder);
        self.git_folders.retain(|git_folder| !is_new(git_folder));
        self.files.retain(|_, file| !file.watched.git_folder.as_ref().is_some_and(is_new));
        let is_new_checkout = |top: &PathBuf, git_folder: &mut PathBuf| {
            older_scope.covers(top) && older.checkouts.get(top) != Some(git_folder)
        };
        for (top, _) in self.checkouts.extract_if(.., is_new_checkout) {
            self.files.retain(|path, _| !path.starts_with(&top));
        }
        for (path, file) in &older.files {
            let is_safe = file.mount.as_ref().is_some_and(Mount::holds);
            if !is_safe && scope.covers(path) && !scope.has_grant_for(path) {
                let mount = self.files.get(path).and_then(|own| own.mount.clone());
                self.files.insert(path.clone(), Original { mount, ..file.clone() });
            }
        }
    }

    /// Takes all that is in `paths` from a later baseline.
    pub fn replace(&mut self, paths: &[PathBuf], later: Self) {
        let is_within = |known: &Path| paths.iter().any(|path| known.starts_with(path));
        self.git_folders.extend(later.git_folders.into_iter().filter(|git_folder| is_within(git_folder)));
        self.checkouts.extend(later.checkouts.into_iter().filter(|(top, _)| is_within(top)));
        for (path, file) in later.files {
            // The sandbox was made before, so no mount is new.
            if is_within(&path) && !self.files.contains_key(&path) {
                self.files.insert(path, Original { mount: None, ..file });
            }
        }
        for (known, file) in &mut self.files {
            if is_within(known) {
                file.node = Node::read(known);
                file.mount.take_if(|mount| !mount.holds());
                continue;
            }
            for path in paths {
                if let Ok(below) = path.strip_prefix(known) {
                    file.node.set(below, Node::read(path));
                }
            }
        }
    }
}
