//! Finding the ignored files that a change seems to need. The check sees them, and no other checkout will.
//!
//! Builds and tests write ignored files all the time. So one counts only if the lines that the change adds name it, or
//! if a test runner reads it unasked.

use std::{
    collections::{HashSet, VecDeque},
    fs,
    path::{Path, PathBuf},
};

use super::{ending, file_name, runner_settings::is_runner_file, warning};
use crate::{
    files,
    wire::{CheckWarning, CheckWarningKind},
};

/// How many entries of ignored folders are looked at.
const MAX_VISITED: usize = 5000;
/// The usual names of the folders that builds and tests fill. Hidden folders count as such too.
#[rustfmt::skip]
const OUTPUT_FOLDERS: [&str; 14] = [
    "build", "_build", "dist", "out", "target", "obj", "coverage", "htmlcov", "gen", "generated", "vendor", "deps", "tmp", "logs",
];
/// The endings of files that programs write as they run. A name with none is most often a compiled program's.
const OUTPUT_ENDINGS: [&str; 12] =
    ["", "log", "tmp", "out", "pid", "lock", "db", "sqlite", "sqlite3", "o", "so", "pyc"];
/// The files that code imports by the name of their folder.
const FOLDER_MODULES: [&str; 3] = ["__init__", "index", "mod"];

/// The files at or below the `ignored` paths of the checkout `top` that a person or an agent may have written.
pub(in crate::worktrees) fn list_handwritten(top: &Path, ignored: Vec<PathBuf>) -> Vec<String> {
    let is_output_folder = |folder: &Path| {
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with('.') || OUTPUT_FOLDERS.contains(&&*name) || files::is_tool_folder(&top.join(folder))
    };
    let is_in_output = |path: &Path| path.ancestors().skip(1).any(|it| it != Path::new("") && is_output_folder(it));
    let mut waiting: VecDeque<PathBuf> = ignored.iter().map(|path| path.iter().collect()).collect();
    waiting.retain(|path| !is_in_output(path));
    let mut found = Vec::new();
    for _ in 0..MAX_VISITED {
        let Some(path) = waiting.pop_front() else { break };
        let full = top.join(&path);
        if !full.symlink_metadata().is_ok_and(|entry| entry.is_dir()) {
            found.extend(path.to_str().filter(|path| !OUTPUT_ENDINGS.contains(&ending(path))).map(str::to_owned));
        } else if !is_output_folder(&path) {
            let entries = fs::read_dir(full).into_iter().flatten().flatten().take(MAX_VISITED);
            waiting.extend(entries.map(|entry| path.join(entry.file_name())));
        }
    }
    found.sort();
    found.dedup();
    found
}

/// The warnings about those of the `ignored` files that a change needs. It has this `patch`, and the `changed` paths.
pub(super) fn find(ignored: &[String], changed: &[String], patch: &str) -> Vec<CheckWarning> {
    let words = added_words(patch);
    let changed_endings: HashSet<_> = changed.iter().map(|path| ending(path)).collect();
    let is_needed = |path: &&String| {
        let is_imported = changed_endings.contains(ending(path)) && words.contains(module_name(path));
        is_imported || words.contains(file_name(path)) || is_runner_file(path)
    };
    let describe = |path: &String| {
        let text = format!("{path} is not in the change because git ignores it, but the check may need it.");
        warning(CheckWarningKind::CheckChanged, path, text)
    };
    ignored.iter().filter(is_needed).map(describe).collect()
}

/// The names in the lines that a patch adds. A name with dots counts whole, and so does each part.
fn added_words(patch: &str) -> HashSet<&str> {
    let mut words = HashSet::new();
    let mut is_ignore_list = false;
    for line in patch.lines() {
        if let Some(path) = line.strip_prefix("+++ ") {
            is_ignore_list = file_name(path) == ".gitignore";
        } else if let Some(added) = line.strip_prefix('+').filter(|_| !is_ignore_list) {
            for word in added.split(|letter: char| !letter.is_alphanumeric() && !matches!(letter, '_' | '-' | '.')) {
                words.insert(word);
                words.extend(word.split('.'));
            }
        }
    }
    words.remove("");
    words
}

/// The name by which code imports a file.
fn module_name(path: &str) -> &str {
    let mut parts = path.rsplit('/');
    let stem = parts.next().and_then(|name| name.rsplit_once('.')).map_or("", |(stem, _)| stem);
    if FOLDER_MODULES.contains(&stem) { parts.next().unwrap_or(stem) } else { stem }
}
