//! File changes as the screen shows them: each added or removed line has a colour from edge to edge.

use ratatui::{
    style::{Color, Style},
    text::Line,
};
use serde_json::Value;
use similar::TextDiff;

// Both colours of each are set, so that they can be read on a light terminal and on a dark one.
pub const ADDED: Style = Style::new().fg(Color::Indexed(194)).bg(Color::Indexed(22));
pub const REMOVED: Style = Style::new().fg(Color::Indexed(224)).bg(Color::Indexed(52));
/// How long to look for the shortest diff of an edit, before a longer one will do.
const TIME_LIMIT: std::time::Duration = std::time::Duration::from_millis(50);

/// Colours a patch, whose text must be safe for a terminal. It may have git's headers or none.
pub fn highlight(patch: &str) -> Vec<Line<'static>> {
    // Within a hunk, `--- a` is a removed line and no header.
    let mut is_in_header =
        patch.starts_with("--- ") && patch.lines().nth(1).is_some_and(|line| line.starts_with("+++ "));
    let mut lines = Vec::new();
    for line in patch.lines() {
        is_in_header = line.starts_with("diff --git ") || (is_in_header && !line.starts_with("@@"));
        let style = match line.chars().next() {
            _ if is_in_header && line.starts_with(['+', '-']) => Style::new().bold(),
            _ if is_in_header => Style::new().dim(),
            Some('+') => ADDED,
            Some('-') => REMOVED,
            Some('@') => Style::new().cyan(),
            _ => Style::new(),
        };
        lines.push(Line::styled(line.to_owned(), style));
    }
    lines
}

/// What a call changes in files, as the lines of a patch. It is empty for a tool that changes none.
pub fn of_call(tool: &str, input: &Value) -> String {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let mut lines = Vec::new();
    match tool {
        "write" => lines.extend(text(&input["content"]).lines().map(|line| format!("+{line}"))),
        "edit" => {
            // A call has one edit among its own arguments, or several under `edits`.
            for edit in std::iter::once(input).chain(input["edits"].as_array().into_iter().flatten()) {
                if !lines.is_empty() {
                    lines.push("@@".to_owned());
                }
                lines.extend(changed_lines(&text(&edit["old"]), &text(&edit["new"])));
            }
        }
        "apply_patch" => {
            let patch = text(&input["input"]);
            let is_frame = |line: &&str| ["*** Begin Patch", "*** End Patch"].contains(&line.trim());
            lines.extend(patch.lines().filter(|line| !is_frame(line)).map(str::to_owned));
        }
        _ => {}
    }
    lines.join("\n")
}

/// Each line of `old` and `new` after its mark. A line that both have is shown once, with no colour.
fn changed_lines(old: &str, new: &str) -> Vec<String> {
    let old: Vec<_> = old.lines().collect();
    let new: Vec<_> = new.lines().collect();
    let diff = TextDiff::configure().timeout(TIME_LIMIT).diff_slices(&old, &new);
    diff.iter_all_changes().map(|change| format!("{}{}", change.tag(), change.value())).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_kind_of_edit_shows_its_change() {
        let edits = json!({"edits": [{"old": "same\na", "new": "same\nb\nc"}, {"old": "d", "new": ""}]});
        assert_eq!(of_call("edit", &edits), " same\n-a\n+b\n+c\n@@\n-d");
        assert_eq!(of_call("write", &json!({"content": "a\r\n"})), "+a");
        let patch = "*** Begin Patch\n*** Update File: f\n same\n-a\n+b\n*** End Patch";
        assert_eq!(of_call("apply_patch", &json!({"input": patch})), "*** Update File: f\n same\n-a\n+b");
        assert_eq!(of_call("mcp__notes__add", &json!({"content": "a"})), "");
    }

    #[test]
    fn only_changed_lines_have_a_background() {
        let patch = "diff --git a/f b/f\n--- a/f\n+++ b/f\n@@ -1,2 +1,2 @@\n - a list\n--- a comment\n+++ more";
        let backgrounds: Vec<_> = highlight(patch).iter().map(|line| line.style.bg).collect();
        assert_eq!(backgrounds, [None, None, None, None, None, REMOVED.bg, ADDED.bg]);
    }
}
