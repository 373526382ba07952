//! The files that a call reads or changes, as an editor shows them: diffs, and locations to follow.
//!
//! Every agent's calls are logged as those of Drover's own tools, so one reading serves them all. A diff has the changed
//! part of a file, and not its whole text.

use std::path::{Path, PathBuf};

use agent_client_protocol_schema::v1::{Diff, ToolCallContent, ToolCallLocation, ToolCallUpdateFields};
use drover_client::{Client, protocol::Session};
use serde_json::Value;

use crate::connect;

/// The name in a unified diff for the side on which a file does not exist.
const NO_FILE: &str = "/dev/null";

/// Where a session's paths lead.
#[derive(Clone, Default)]
pub struct Folder {
    cwd: PathBuf,
    /// The files are on another machine, so the editor cannot open them.
    is_remote: bool,
}

/// What an editor is told of one call's files.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Files {
    pub diffs: Vec<Diff>,
    pub locations: Vec<ToolCallLocation>,
}

/// Whether a tool changes files, so that its diffs say more than its output.
pub fn is_change(tool: &str) -> bool {
    matches!(tool, "write" | "edit" | "apply_patch")
}

impl Files {
    pub fn content(&self) -> Vec<ToolCallContent> {
        self.diffs.iter().cloned().map(ToolCallContent::Diff).collect()
    }

    /// The fields that replace what the editor has of the call. What this has none of stays as it is.
    pub fn fields(&self) -> ToolCallUpdateFields {
        ToolCallUpdateFields::new()
            .content(Some(self.content()).filter(|content| !content.is_empty()))
            .locations(Some(self.locations.clone()).filter(|locations| !locations.is_empty()))
    }

    fn add_diff(&mut self, path: PathBuf, old: Option<String>, new: String, line: Option<u32>) {
        if self.locations.iter().all(|known| known.path != path) {
            self.locations.push(ToolCallLocation::new(&path).line(line));
        }
        self.diffs.push(Diff::new(path, new).old_text(old));
    }
}

/// The lines of a part of a file, before and after a change.
#[derive(Default)]
struct Sides {
    old: String,
    new: String,
}

impl Sides {
    /// Adds a line of a diff or a patch, which begins with its sign.
    fn push(&mut self, line: &str) {
        let text = format!("{}\n", line.get(1..).unwrap_or_default());
        if !line.starts_with('+') {
            self.old += &text;
        }
        if !line.starts_with('-') {
            self.new += &text;
        }
    }
}

impl Folder {
    pub fn of(client: &Client, session: &Session) -> Self {
        Self { cwd: session.cwd.clone().into(), is_remote: !connect::is_local(client, Some(&session.environment)) }
    }

    /// ACP takes only absolute paths.
    fn absolute(&self, path: &str) -> PathBuf {
        let in_home = Path::new(path).strip_prefix("~").ok().filter(|_| !self.is_remote).zip(std::env::home_dir());
        in_home.map_or_else(|| self.cwd.join(path), |(rest, home)| home.join(rest)).components().collect()
    }

    /// The files that a call's arguments name.
    pub fn files_of_call(&self, tool: &str, input: &Value) -> Files {
        let mut files = Files::default();
        self.add_call(&mut files, tool, input);
        if self.is_remote || input["environment"].as_str().is_some_and(|id| id != drover_config::LOCAL) {
            files.locations.clear();
        }
        files
    }

    fn add_call(&self, files: &mut Files, tool: &str, input: &Value) {
        // Models also use the names that Claude Code's tools have for these arguments.
        let text = |of: &Value, names: [&str; 2]| names.iter().find_map(|name| of[name].as_str()).map(str::to_owned);
        if tool == "apply_patch" {
            return self.add_patch(files, &text(input, ["input", "patch"]).unwrap_or_default());
        }
        // An external agent's change to several files lists a call for each.
        if let Some(calls) = input["files"].as_array().filter(|_| tool == "edit") {
            for call in calls {
                self.add_call(files, call["name"].as_str().unwrap_or_default(), &call["input"]);
            }
            return;
        }
        let Some(path) = text(input, ["path", "file_path"]).map(|path| self.absolute(&path)) else { return };
        match tool {
            "write" => files.add_diff(path, None, input["content"].as_str().unwrap_or_default().to_owned(), None),
            "edit" => {
                for edit in [input].into_iter().chain(input["edits"].as_array().into_iter().flatten()) {
                    if let Some((old, new)) = text(edit, ["old", "old_string"]).zip(text(edit, ["new", "new_string"])) {
                        files.add_diff(path.clone(), Some(old), new, None);
                    }
                }
                if files.locations.iter().all(|known| known.path != path) {
                    files.locations.push(ToolCallLocation::new(path));
                }
            }
            "read" => {
                let line = input["offset"].as_u64().and_then(|line| u32::try_from(line).ok());
                files.locations.push(ToolCallLocation::new(path).line(line));
            }
            _ => {}
        }
    }

    /// Reads a patch of `apply_patch`. It only shows the patch, so what it cannot read is left out.
    fn add_patch(&self, files: &mut Files, patch: &str) {
        let mut parts: Vec<(&str, bool, Sides)> = Vec::new();
        for line in patch.lines() {
            let header = line.trim().strip_prefix("*** ").and_then(|header| header.split_once(": "));
            match (header, parts.last_mut()) {
                (Some(("Move to", target)), Some((path, ..))) => *path = target,
                (Some((action, path)), _) => parts.push((path, action == "Add File", Sides::default())),
                (None, Some((.., sides))) if line.is_empty() || line.starts_with([' ', '+', '-']) => sides.push(line),
                _ => {}
            }
        }
        for (path, is_new, Sides { old, new }) in parts {
            files.add_diff(self.absolute(path.trim()), (!is_new).then_some(old), new, None);
        }
    }

    /// The files of an approval's unified diff, with a diff for each hunk. `None` unless that shows all of the text, since
    /// a person must see everything that they approve.
    pub fn files_of_diff(&self, diff: &str) -> Option<Files> {
        let mut files = Files::default();
        let mut lines = diff.lines().filter(|line| !line.starts_with('\\')).peekable();
        while let Some(first) = lines.next() {
            let source = first.strip_prefix("--- ")?;
            let target = lines.next()?.strip_prefix("+++ ")?;
            let is_moved = source != target && source != NO_FILE && target != NO_FILE;
            if is_moved || !lines.peek()?.starts_with("@@ ") {
                return None;
            }
            let path = self.absolute(if target == NO_FILE { source } else { target });
            while let Some(header) = lines.next_if(|line| line.starts_with("@@ ")) {
                let mut ranges = header.split(' ').skip(1).map(hunk_range);
                let (_, mut old_left) = ranges.next()??;
                let (start, mut new_left) = ranges.next()??;
                let mut sides = Sides::default();
                while old_left > 0 || new_left > 0 {
                    let line = lines.next().filter(|line| line.starts_with([' ', '+', '-']))?;
                    old_left = old_left.checked_sub(u32::from(!line.starts_with('+')))?;
                    new_left = new_left.checked_sub(u32::from(!line.starts_with('-')))?;
                    sides.push(line);
                }
                files.add_diff(path.clone(), (source != NO_FILE).then_some(sides.old), sides.new, Some(start.max(1)));
            }
        }
        if self.is_remote {
            files.locations.clear();
        }
        Some(files)
    }
}

/// The first line and the count of lines in a hunk's `-3,4` or `+3`.
fn hunk_range(range: &str) -> Option<(u32, u32)> {
    let range = range.get(1..)?;
    let (start, count) = range.split_once(',').unwrap_or((range, "1"));
    Some((start.parse().ok()?, count.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn folder() -> Folder {
        Folder { cwd: "/w".into(), is_remote: false }
    }

    fn sides(files: &Files) -> Value {
        files.diffs.iter().map(|diff| json!([diff.path, diff.old_text, diff.new_text])).collect()
    }

    #[test]
    fn each_kind_of_call_gives_its_files() {
        let of = |tool, input| folder().files_of_call(tool, &input);
        assert_eq!(
            json!(of("read", json!({"path": "./a", "offset": 7})).locations),
            json!([{"path": "/w/a", "line": 7}])
        );
        let edits = of("edit", json!({"file_path": "a", "edits": [{"old": "1", "new": "2"}, {"old": "3", "new": ""}]}));
        assert_eq!(sides(&edits), json!([["/w/a", "1", "2"], ["/w/a", "3", ""]]));
        assert_eq!(edits.locations.len(), 1);
        let calls = json!([
            {"name": "write", "input": {"path": "/b", "content": "B"}},
            {"name": "edit", "input": {"path": "c", "old": "x", "new": "y"}},
        ]);
        assert_eq!(
            sides(&of("edit", json!({"path": "/b", "files": calls}))),
            json!([["/b", null, "B"], ["/w/c", "x", "y"]])
        );
        let patch =
            "*** Begin Patch\n*** Add File: n\n+N\n*** Update File: u\n*** Move to: v\n@@\n k\n-o\n+p\n*** End Patch";
        let patched = of("apply_patch", json!({"input": patch}));
        assert_eq!(sides(&patched), json!([["/w/n", null, "N\n"], ["/w/v", "k\no\n", "k\np\n"]]));
        assert!(of("write", json!({"path": "a", "content": "", "environment": "box"})).locations.is_empty());
    }

    #[test]
    fn an_approvals_diff_is_read_whole_or_not_at_all() {
        let diff =
            "--- a\n+++ a\n@@ -4,2 +4,2 @@\n k\n--- o\n+++ p\n--- /dev/null\n+++ b\n@@ -0,0 +1 @@\n+B\n\\ No newline\n";
        let files = folder().files_of_diff(diff).unwrap();
        assert_eq!(sides(&files), json!([["/w/a", "k\n-- o\n", "k\n++ p\n"], ["/w/b", null, "B\n"]]));
        assert_eq!(files.locations[0].line, Some(4));
        assert_eq!(folder().files_of_diff(&format!("{diff}[The change goes on.]\n")), None);
        assert_eq!(folder().files_of_diff("--- a\n+++ a\n@@ -1,9 +1,9 @@\n k\n"), None);
    }
}
