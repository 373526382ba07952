//! Which project and which git folders a checkout belongs to, whether or not it is a worktree.
//!
//! A [`WorktreeRecord`] is what Drover has stored in its home about a worktree that it has made.
//!
//! `home` is Drover's home, not the user's. `root` is the top of a checkout.

use std::path::{Path, PathBuf};

use super::WorktreeRecord;
use crate::files::{checkout_root, first_line};

/// The top of a folder's main checkout, or else the folder itself.
pub fn project_of(home: &Path, folder: &Path) -> PathBuf {
    if let Some(record) = WorktreeRecord::of(home, folder) {
        return record.project;
    }
    let root = checkout_root(folder).unwrap_or(folder);
    let main = git_folders(home, root).pop().filter(|git| git.ends_with(".git"));
    main.as_deref().and_then(Path::parent).unwrap_or(root).to_owned()
}

/// The top of the user's checkout that one of Drover's worktrees was made from, through any worktrees between. For any
/// other checkout it is `root` itself.
pub fn origin_of(home: &Path, root: &Path) -> PathBuf {
    const MAX_DEPTH: usize = 32;
    let mut top = root.to_owned();
    for _ in 0..MAX_DEPTH {
        let Some(record) = WorktreeRecord::of(home, &top).filter(|record| record.path(home) == top) else { break };
        top = if record.origin.exists() {
            checkout_root(&record.origin).unwrap_or(&record.origin).to_owned()
        } else {
            record.project
        };
    }
    top
}

/// A checkout's own git folder and, for a worktree that git links, the shared one after it. A sandbox makes these
/// writable, and an agent may have written the `.git` file. So that file is believed only if it leads to a submodule's
/// git folder, or to one that points back at it.
pub fn git_folders(home: &Path, root: &Path) -> Vec<PathBuf> {
    if let Some(record) = WorktreeRecord::of(home, root).filter(|record| record.path(home) == root) {
        return vec![record.git_folder];
    }
    let entry = root.join(".git");
    if entry.symlink_metadata().is_ok_and(|found| found.is_dir()) {
        // While Codex runs a command outside a repository, it keeps an empty one there.
        let is_empty = entry.read_dir().is_ok_and(|mut entries| entries.next().is_none());
        return Vec::from_iter((!is_empty).then_some(entry));
    }
    let find = || {
        let own = root.join(first_line(&entry)?.strip_prefix("gitdir: ")?).canonicalize().ok()?;
        let mut outer = root.ancestors().skip(1).map(|outer| outer.join(".git/modules"));
        if outer.any(|modules| own.starts_with(modules)) {
            return Some(vec![own]);
        }
        let shared = own.parent().filter(|list| list.ends_with("worktrees"))?.parent()?.to_owned();
        let points_back = own.join(first_line(&own.join("gitdir"))?).canonicalize().ok()? == entry;
        (points_back && shared.join("objects").is_dir() && shared.join("HEAD").is_file()).then(|| vec![own, shared])
    };
    find().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_git_folder_is_none_but_one_without_a_head_is() {
        let root = tempfile::tempdir().unwrap();
        let git = root.path().join(".git");
        std::fs::create_dir(&git).unwrap();
        assert!(git_folders(Path::new("/none"), root.path()).is_empty());
        std::fs::create_dir(git.join("hooks")).unwrap();
        assert_eq!(git_folders(Path::new("/none"), root.path()), [git]);
    }
}
