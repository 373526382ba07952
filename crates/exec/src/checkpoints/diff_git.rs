//! The part of a diff that is about git folders.
//!
//! A *transition* is one recorded change of a file or a ref. It is *certain* if nobody but the session was at work
//! then, and only those count here.
//!
//! The [`History`] has each path's transitions, the [`ObjectStore`] has Drover's copies of the files, and the
//! [`Comparison`] is the diff that is being made. A [`GitFile`] says what a file in a git folder is for; `Ordinary`
//! ones are the settings, hooks and the like. [`own_work`] gives a file without and with the session's changes.

use std::path::Path;

use super::{
    git_files::{GitFile, list_some},
    history::{History, PathHistory},
    index,
    invert::own_work,
    objects::ObjectStore,
    plan_git::ref_transitions,
};
use crate::{
    git::refs::{Head, common_folder},
    wire::{Comparison, RefChange},
};

/// Adds the refs that the session has moved, and a warning that names the other files of git's that it has changed.
pub(super) fn add_changes(comparison: &mut Comparison, history: &History, objects: &ObjectStore) {
    let mut files = Vec::new();
    for git_folder in history.git_folders() {
        comparison.refs.extend(moved_refs(history, git_folder, objects));
        if !is_made_or_deleted(history, git_folder) {
            // Each commit changes the index too, which the moved branch says already.
            let branch = Head::of(git_folder).branch;
            // A linked worktree's branch lies in the common git folder, which comes earlier.
            let common = common_folder(git_folder);
            let is_branch =
                |moved: &RefChange| Path::new(&moved.git_folder) == common && branch.as_ref() == Some(&moved.name);
            let has_branch_moved = comparison.refs.iter().any(is_branch);
            for (path, path_history, kind) in history.in_git_folder(git_folder) {
                let is_named = match kind {
                    GitFile::Ordinary => has_changed_file(path_history, objects),
                    GitFile::Index => !has_branch_moved && has_changed_index(path, path_history, objects),
                    _ => false,
                };
                if is_named {
                    files.push(path.display().to_string());
                }
            }
        }
    }
    if !files.is_empty() {
        comparison.warnings.push(format!("in git's internal files, the session changed {}", list_some(&files)));
    }
}

fn moved_refs(history: &History, git_folder: &Path, objects: &ObjectStore) -> Vec<RefChange> {
    let mut refs = Vec::new();
    for (name, mut transitions) in ref_transitions(history, git_folder, objects) {
        transitions.retain(|transition| transition.is_certain);
        if let Some((first, last)) = transitions.first().zip(transitions.last()) {
            let (before, after) = (first.before.clone(), last.after.clone());
            refs.push(RefChange { git_folder: git_folder.display().to_string(), name, before, after });
        }
    }
    refs
}

/// Whether the git folder as a whole has come or gone. Its single files are then not worth naming.
fn is_made_or_deleted(history: &History, git_folder: &Path) -> bool {
    history.paths.get(git_folder).is_some_and(|path_history| {
        path_history.transitions.iter().any(|transition| transition.before.is_none() || transition.after.is_none())
    })
}

fn has_changed_file(path_history: &PathHistory, objects: &ObjectStore) -> bool {
    own_work(path_history, objects)
        .is_some_and(|(before, after)| before != after && before.iter().chain(&after).any(|entry| !entry.is_folder()))
}

/// Whether the session has changed what the index stages. `git status` only refreshes the file times in it.
fn has_changed_index(path: &Path, path_history: &PathHistory, objects: &ObjectStore) -> bool {
    let own: Vec<_> = path_history.transitions.iter().filter(|transition| transition.is_certain).collect();
    let Some((first, last)) = own.first().zip(own.last()) else { return false };
    if !index::stages_differently(first.before.as_ref(), last.after.as_ref(), path, objects) {
        return false;
    }
    // Between two transitions, somebody else may have staged what differs.
    own.len() == 1
        || own.iter().any(|it| index::stages_differently(it.before.as_ref(), it.after.as_ref(), path, objects))
}
