//! Making one file of a worktree, or one hunk of it, as it is on the base.
//!
//! A [`WorktreeSnapshot`] is the worktree's files as a tree of git's. The *base point* is the commit from which the
//! worktree's diff counts.

use std::{io, ops::Range, path::Path};

use super::{
    Worktree,
    inspect::changes_between,
    repository::Git,
    snapshot::{SUBMODULE_MODE, WorktreeSnapshot, listed_entries},
};
use crate::wire::{Difference, FileChange};

/// A file in a tree.
struct TreeFile {
    mode: String,
    id: String,
}

impl TreeFile {
    fn of(git: &Git, tree: &str, path: &str) -> io::Result<Option<Self>> {
        let listed = git.run(&["ls-tree", "-z", "--full-tree", tree, "--", path])?;
        let file = listed_entries(&listed).next();
        Ok(file.map(|entry| Self { mode: entry.mode.to_owned(), id: entry.last_field.to_owned() }))
    }

    fn is_regular(&self) -> bool {
        self.mode.starts_with("100")
    }
}

impl Worktree {
    /// Reverts a file, or the hunk of it that has this `@@` line. It gives false, and changes nothing, unless the
    /// worktree's files are the tree `shown`.
    pub fn revert(&self, path: &str, hunk: Option<&str>, shown: &str) -> io::Result<bool> {
        self.check_alternates()?;
        let mut snapshot = self.snapshot(/* takes_huge */ false)?;
        if snapshot.tree != shown {
            return Ok(false);
        }
        self.check_no_conflicts(&snapshot)?;
        let base = self.base_point(&snapshot, /* trusts_own_refs */ false)?;
        let restored = reverted_file(&snapshot, &base, path, hunk)?;

        let git = snapshot.git.with_variable("GIT_INDEX_FILE", snapshot.scratch.path().join("revert-index"));
        git.run(&["read-tree", &snapshot.tree])?;
        // The mode 0 removes the path.
        let TreeFile { mode, id } =
            restored.unwrap_or_else(|| TreeFile { mode: "0".into(), id: "0".repeat(base.len()) });
        git.run_with_input(&["update-index", "-z", "--index-info"], format!("{mode} {id}\t{path}\0").as_bytes())?;
        self.replace_files(&mut snapshot, &git.run_for_text(&["write-tree"])?)?;
        self.install_index(&snapshot)?;
        Ok(true)
    }
}

/// What the path is to hold after the revert. `None` if it is to go.
fn reverted_file(
    snapshot: &WorktreeSnapshot,
    base: &str,
    path: &str,
    hunk: Option<&str>,
) -> io::Result<Option<TreeFile>> {
    let git = &snapshot.git;
    let refuse = |why: &str| Err(io::Error::other(format!("cannot revert {path:?}: {why}")));
    let changes = changes_between(git, base, &snapshot.tree)?;
    if changes.iter().all(|change| change.path != path) {
        return refuse("it is not among the changed files; name it as the diff does");
    }
    let is_nested = |other: &str| Path::new(other).starts_with(path) || Path::new(path).starts_with(other);
    let old = TreeFile::of(git, base, path)?;
    let new = TreeFile::of(git, &snapshot.tree, path)?;
    if changes.iter().any(|change| change.path != path && is_nested(&change.path)) {
        // Only removing the new one destroys nothing else.
        let is_added = |change: &FileChange| change.path == path && change.difference == Difference::Added;
        if changes.iter().any(is_added) {
            return Ok(None);
        }
        return refuse("a new file or folder has replaced it; revert that first");
    }
    if old.iter().chain(&new).any(|file| file.mode == SUBMODULE_MODE) {
        return refuse("it is a submodule; ask the agent to revert it");
    }
    let Some(hunk) = hunk else { return Ok(old) };

    let patch = git.run_for_text(&["diff-tree", "-r", "-p", "--no-renames", base, &snapshot.tree, "--", path])?;
    let is_in_patch = |wanted: &Hunk| patch.lines().any(|line| Hunk::parse(line).as_ref() == Some(wanted));
    let Some(hunk) = Hunk::parse(hunk.trim()).filter(is_in_patch) else {
        return refuse(&format!("its diff has no hunk {hunk:?}; load the diff again"));
    };
    match (old, new) {
        (Some(old), Some(new)) if old.is_regular() && new.is_regular() => {
            let content =
                hunk.revert(&git.run(&["cat-file", "blob", &old.id])?, &git.run(&["cat-file", "blob", &new.id])?);
            let id = git.run_with_input(&["hash-object", "-w", "--no-filters", "--stdin"], &content)?;
            Ok(Some(TreeFile { mode: new.mode, id: String::from_utf8_lossy(&id).trim().to_owned() }))
        }
        // The hunk of a file that was added or deleted, or of a link, is all of it.
        (old, _) => Ok(old),
    }
}

/// The lines that a hunk covers in each version of a file, counted from 0.
#[derive(Debug, PartialEq)]
struct Hunk {
    old: Range<usize>,
    new: Range<usize>,
}

impl Hunk {
    /// Reads a line such as `@@ -3,7 +3,8 @@ fn main() {`.
    fn parse(line: &str) -> Option<Self> {
        let (old, rest) = line.strip_prefix("@@ -")?.split_once(" +")?;
        let (new, _) = rest.split_once(" @@")?;
        let range = |text: &str| {
            let (start, count) = text.split_once(',').unwrap_or((text, "1"));
            let (start, count) = (start.parse::<usize>().ok()?, count.parse::<usize>().ok()?);
            // An empty range names the line before it.
            let start = if count == 0 { start } else { start.checked_sub(1)? };
            Some(start..start.checked_add(count)?)
        };
        Some(Self { old: range(old)?, new: range(new)? })
    }

    /// The new content, with this hunk's lines as they were in the old.
    fn revert(&self, old: &[u8], new: &[u8]) -> Vec<u8> {
        let lines = |content| <[u8]>::split_inclusive(content, |byte| *byte == b'\n');
        let before = lines(new).take(self.new.start);
        let restored = lines(old).skip(self.old.start).take(self.old.len());
        before.chain(restored).chain(lines(new).skip(self.new.end)).flatten().copied().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hunk_is_reverted_by_its_line_numbers() {
        for (line, old, new, expected) in [
            ("@@ -3 +4,2 @@ fn a() {", "x\nx\ny\nx\n", "0\nx\nx\n1\n2\nx\n", "0\nx\nx\ny\nx\n"),
            ("@@ -1,0 +2 @@", "a\r\nb", "a\r\nnew\r\nb", "a\r\nb"),
            ("@@ -1,2 +0,0 @@", "a\nb", "", "a\nb"),
        ] {
            assert_eq!(
                Hunk::parse(line).unwrap().revert(old.as_bytes(), new.as_bytes()),
                expected.as_bytes(),
                "{line}"
            );
        }
        for line in ["", "@@ -0 +1 @@", "@@ -1 +a @@", " @@ -1 +1 @@", "@@ -2,18446744073709551615 +1 @@"] {
            assert_eq!(Hunk::parse(line), None, "{line}");
        }
    }
}
