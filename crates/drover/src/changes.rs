//! The lines that describe a session's file changes, which the command line and the terminal app share.
//!
//! A `RefChange` is a git branch, tag or stash that a session has moved, with its value `before` and `after`.

use drover_client::protocol::{Change, ChangeKind, Diff, RefChange};

/// One verb each for a file that was added, modified or deleted.
pub type Verbs = [&'static str; 3];
pub const PAST_VERBS: Verbs = ["added", "modified", "deleted"];
/// What a rewind does to such a file.
pub const UNDO_VERBS: Verbs = ["remove", "overwrite", "restore"];
/// What a rewind has done to such a file.
pub const UNDONE_VERBS: Verbs = ["removed", "overwrote", "restored"];

/// How many ignored files are named beside a patch.
const MAX_IGNORED: usize = 20;

pub fn verb(change: &Change, [added, modified, deleted]: Verbs) -> &'static str {
    match change.kind {
        ChangeKind::Added => added,
        ChangeKind::Modified => modified,
        ChangeKind::Deleted => deleted,
    }
}

/// What a session has done to a git ref.
pub fn ref_line(RefChange { git_folder, name, before, after }: &RefChange) -> String {
    let what = match (before.as_deref().map(short_commit_id), after.as_deref().map(short_commit_id)) {
        (Some(before), Some(after)) => format!("has moved from {before} to {after}"),
        (None, _) => "was created".to_owned(),
        (_, None) => "has been deleted".to_owned(),
    };
    format!("{name} {what}, in {}", git_folder.path)
}

/// What a rewind does to a git ref.
pub fn ref_undo_line(RefChange { git_folder, name, before, after }: &RefChange) -> String {
    let what = match (before, after) {
        (Some(before), Some(_)) => format!("reset     {name} to {}", short_commit_id(before)),
        (None, _) => format!("remove    {name}"),
        (_, None) => format!("restore   {name}"),
    };
    format!("{what}, in {}", git_folder.path)
}

/// A line for each changed file that no patch shows.
pub fn ignored_lines(diff: &Diff) -> Vec<String> {
    let ignored: Vec<_> = diff.changes.iter().filter(|change| change.ignored).collect();
    let name = |change: &&Change| {
        format!("{} {}, which git ignores", verb(change, PAST_VERBS), change.path.replace('\n', "\\n"))
    };
    let mut lines: Vec<_> = ignored.iter().take(MAX_IGNORED).map(name).collect();
    if ignored.len() > MAX_IGNORED {
        lines.push(format!("and {} more files that git ignores", ignored.len() - MAX_IGNORED));
    }
    lines
}

/// A line for each folder that holds copies of the files that a rewind overwrote.
pub fn copy_lines(diff: &Diff) -> Vec<String> {
    diff.copies.iter().map(|folder| format!("copies of the overwritten files are in {}", folder.path)).collect()
}

/// Shortens a ref's value if that is a commit's id. A symbolic ref's value names another ref, and stays whole.
fn short_commit_id(value: &str) -> &str {
    if value.bytes().all(|byte| byte.is_ascii_hexdigit()) { value.get(..10).unwrap_or(value) } else { value }
}
