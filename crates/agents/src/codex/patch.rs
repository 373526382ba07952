//! Codex's patches: the `changes` of a `fileChange` item.

use drover_session::Announced;
use serde_json::Value;

use crate::{
    asking::diff,
    changes::{self, FileChange, Sides},
    items, maybe, text,
};

pub(super) struct Patch {
    pub call: Announced,
    pub paths: Vec<String>,
    pub diff: String,
}

impl Patch {
    pub fn of(item: &Value) -> Self {
        let (mut files, mut paths, mut whole_diff) = (Vec::new(), Vec::new(), String::new());
        for change in items(&item["changes"]) {
            let (path, body) = (text(&change["path"]), text(&change["diff"]));
            let moved_to = maybe(&change["kind"]["move_path"]);
            paths.push(path.clone());
            paths.extend(moved_to.clone());
            // For a file that comes or goes, Codex gives its text instead of a diff.
            match change["kind"]["type"].as_str() {
                Some("add") => {
                    whole_diff += &diff(&path, "", &body);
                    files.push(FileChange::Write { path, content: body });
                }
                Some("delete") => {
                    whole_diff += &diff(&path, &body, "");
                    files.push(FileChange::removal(path, body));
                }
                _ => {
                    let target = moved_to.as_ref().unwrap_or(&path);
                    whole_diff += &format!("--- {path}\n+++ {target}\n{}\n", body.trim_end_matches('\n'));
                    if let Some(target) = moved_to {
                        let Sides { old, new } = Sides::of_diff(&body);
                        files.push(FileChange::removal(path, old));
                        files.push(FileChange::Write { path: target, content: new });
                    } else {
                        files.push(FileChange::of_diff(path, &body));
                    }
                }
            }
        }
        Self { call: changes::announce(&item["id"], files, &whole_diff), paths, diff: whole_diff }
    }
}
