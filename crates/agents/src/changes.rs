//! Changes to files, as the calls that the native agent would have made: one `write` or `edit` for each file.

use std::time::Duration;

use drover_session::AnnouncedCall;
use serde_json::{Value, json};

use crate::calls::agent_call;

/// How long to search for the shortest diff. After that a longer one is used.
const DIFF_TIMEOUT: Duration = Duration::from_secs(1);

/// The unified diff of one file.
pub(crate) fn unified_diff(path: &str, old: &str, new: &str) -> String {
    let name = path.replace(char::is_control, "\u{fffd}");
    let changes = similar::TextDiff::configure().timeout(DIFF_TIMEOUT).diff_lines(old, new);
    changes.unified_diff().missing_newline_hint(false).header(&name, &name).to_string()
}

/// One file's part of a change.
#[derive(Debug, PartialEq)]
pub(crate) enum FileChange {
    Write { path: String, content: String },
    Edit { path: String, old: String, new: String, all: bool },
}

impl FileChange {
    /// A file that is deleted or moved away loses all its text.
    pub fn removal(path: String, old: String) -> Self {
        Self::Edit { path, old, new: String::new(), all: false }
    }

    /// The edit that a unified diff of one file describes.
    pub fn of_diff(path: String, diff: &str) -> Self {
        let DiffSides { old, new } = DiffSides::of_diff(diff);
        Self::Edit { path, old, new, all: false }
    }

    fn into_call(self) -> (&'static str, Value) {
        match self {
            Self::Write { path, content } => ("write", json!({"path": path, "content": content})),
            Self::Edit { path, old, new, all } => ("edit", json!({"path": path, "old": old, "new": new, "all": all})),
        }
    }
}

/// The lines of all the hunks of a unified diff, before and after.
#[derive(Default)]
pub(crate) struct DiffSides {
    pub old: String,
    pub new: String,
}

impl DiffSides {
    pub fn of_diff(diff: &str) -> Self {
        let mut sides = Self::default();
        for line in diff.split_inclusive('\n').skip_while(|line| !line.starts_with("@@")) {
            if let Some(kept) = line.strip_prefix(' ') {
                sides.old += kept;
                sides.new += kept;
            } else if let Some(removed) = line.strip_prefix('-') {
                sides.old += removed;
            } else if let Some(added) = line.strip_prefix('+') {
                sides.new += added;
            }
        }
        sides
    }
}

/// The call that makes these changes. With several files it is an `edit` whose `files` list a call for each.
pub(crate) fn as_call(id: &str, files: Vec<FileChange>, diff: &str) -> AnnouncedCall {
    let mut calls: Vec<_> = files.into_iter().map(FileChange::into_call).collect();
    let (name, mut input) = if calls.len() == 1 {
        calls.remove(0)
    } else {
        let first_path = calls.first().map(|(_, input)| input["path"].clone());
        let files: Value = calls.into_iter().map(|(name, input)| json!({"name": name, "input": input})).collect();
        ("edit", json!({"path": first_path, "files": files}))
    };
    input["diff"] = diff.into();
    agent_call(id, name, input)
}

#[cfg(test)]
mod tests {
    use super::DiffSides;

    #[test]
    fn a_diffs_sides_keep_lines_that_look_like_its_headers() {
        let diff = "--- a\n+++ a\n@@ -1,2 +1,2 @@\n same\r\n--- old\n+++ new\n@@ -9 +9 @@\n-x\n+@@ y\n\\ No newline\n";
        let sides = DiffSides::of_diff(diff);
        assert_eq!(sides.old, "same\r\n-- old\nx\n");
        assert_eq!(sides.new, "same\r\n++ new\n@@ y\n");
    }
}
