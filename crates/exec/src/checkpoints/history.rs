//! The changes of several checkpoints, path by path.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use super::{
    entry::{Entry, Role},
    git_files::GitFile,
    journal::ChangeSet,
};

/// One change of a value: a file's entry, or a ref's object.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Step<T = Entry> {
    pub before: Option<T>,
    pub after: Option<T>,
    pub is_certain: bool,
}

/// Adds a step. One that goes on where the last has ended joins it.
pub(super) fn add_step<T: PartialEq>(steps: &mut Vec<Step<T>>, step: Step<T>) {
    match steps.last_mut() {
        Some(last) if last.after == step.before && last.is_certain == step.is_certain => last.after = step.after,
        _ => steps.push(step),
    }
    steps.pop_if(|last| last.before == last.after);
}

#[derive(Debug, Default)]
pub(super) struct PathHistory {
    /// The oldest first.
    pub steps: Vec<Step>,
    pub role: Role,
}

#[derive(Default)]
pub(super) struct History {
    pub paths: BTreeMap<PathBuf, PathHistory>,
    /// The sets themselves, the oldest first.
    pub sets: Vec<ChangeSet>,
}

impl History {
    pub fn of(sets: Vec<ChangeSet>) -> Self {
        let mut paths = BTreeMap::<PathBuf, PathHistory>::new();
        for set in &sets {
            for change in &set.changes {
                let known = paths.entry(change.path.clone()).or_default();
                known.role = Role { is_ignored: known.role.is_ignored || change.role.is_ignored, ..change.role };
                let step =
                    Step { before: change.before.clone(), after: change.after.clone(), is_certain: set.is_certain };
                add_step(&mut known.steps, step);
            }
        }
        paths.retain(|_, known| !known.steps.is_empty());
        Self { paths, sets }
    }

    /// The paths outside git folders.
    pub fn files(&self) -> impl Iterator<Item = (&PathBuf, &PathHistory)> {
        self.paths.iter().filter(|(_, known)| known.role.git_depth.is_none())
    }

    pub fn git_folders(&self) -> BTreeSet<&Path> {
        self.paths.iter().filter_map(|(path, known)| Some(known.role.split(path)?.0)).collect()
    }

    /// The paths in one git folder, without those of the git folders within it.
    pub fn in_git_folder<'a>(
        &'a self,
        git_folder: &'a Path,
    ) -> impl Iterator<Item = (&'a PathBuf, &'a PathHistory, GitFile)> {
        let below = self.paths.range(git_folder.to_owned()..).take_while(move |(path, _)| path.starts_with(git_folder));
        below.filter_map(move |(path, known)| {
            let (own, below) = known.role.split(path)?;
            (own == git_folder).then(|| (path, known, GitFile::of(below)))
        })
    }
}
