//! Working out the merge of two commits, without touching any checkout.
//!
//! A [`WorktreeSnapshot`]'s `git` writes objects to the temporary folder `scratch`. Its `confined_git` is the same in
//! the sandbox, for all that may run a filter or a merge driver.

use std::{collections::BTreeSet, io};

use super::snapshot::WorktreeSnapshot;

pub(super) enum Merged {
    Tree(String),
    Conflicts(Vec<String>),
}

/// Merges two commits in an empty folder with an index of its own, which works with every version of git.
pub(super) fn merge_trees(snapshot: &WorktreeSnapshot, ours: &str, theirs: &str) -> io::Result<Merged> {
    let tree_of = |commit: &str| snapshot.git.tree_of(commit).map(Merged::Tree);
    if snapshot.git.is_ancestor(ours, theirs) {
        return tree_of(theirs);
    } else if snapshot.git.is_ancestor(theirs, ours) {
        return tree_of(ours);
    }
    let bases = snapshot.git.run_for_text(&["merge-base", "--all", ours, theirs]);
    let bases =
        bases.map_err(|_| io::Error::other("the worktree shares no history with the branch that it came from"))?;
    let folder = tempfile::tempdir_in(snapshot.scratch.path())?;
    let git = snapshot
        .confined_git
        .in_checkout(folder.path())
        .with_variable("GIT_INDEX_FILE", folder.path().with_added_extension("index"));
    let git = git.with_variable("GIT_LFS_SKIP_SMUDGE", "1").with_setting("core.sparseCheckout=false");
    git.run(&["read-tree", ours])?;
    let words: Vec<_> = ["merge-recursive"].into_iter().chain(bases.lines()).chain(["--", ours, theirs]).collect();
    let attempt = git.attempt(&words)?;
    if attempt.has_succeeded {
        return git.run_for_text(&["write-tree"]).map(Merged::Tree);
    }
    let unmerged = git.run_for_paths(&["ls-files", "-z", "--unmerged"])?;
    let paths: BTreeSet<_> =
        unmerged.iter().filter_map(|line| Some(line.to_string_lossy().split_once('\t')?.1.to_owned())).collect();
    if paths.is_empty() { Err(attempt.failure()) } else { Ok(Merged::Conflicts(paths.into_iter().collect())) }
}
