//! Finding Rust tests whose file stays, but is no longer compiled, since its `mod` line has gone.

use std::{collections::BTreeSet, sync::LazyLock};

use regex::Regex;

use super::{
    Files,
    check_files::join,
    ending, file_name,
    test_code::{declares_tests, pattern, without_block_comments},
    warning,
};
use crate::{
    wire::{CheckWarning, CheckWarningKind},
    worktrees::name_some,
};

/// How many files are searched for tests, for each module that has gone.
const MAX_SEARCHED: usize = 50;

/// Matches the declaration of a module that has its own file, with the value of its `#[path]` and its name.
static MODULE: LazyLock<Regex> = pattern!(
    r#"^[ \t]*(?:(?:#\[path *= *"([^"\n]*)"\]|#\[[^\n]*?\])[ \t\r\n]*)*"#,
    r"(?:pub(?:\([^)\n]*\))? +)?mod +(?:r#)?([A-Za-z0-9_]+) *;"
);

pub(super) fn find_undeclared(files: &Files) -> Vec<CheckWarning> {
    let paths: Vec<_> = files.changed.iter().filter(|path| ending(path) == "rs").collect();
    let modules: Vec<_> =
        paths.iter().map(|path| (files.read)(path).texts().map(|text| module_files(path, text))).collect();
    // Its `mod` line may have moved to another file.
    let declared: BTreeSet<_> = modules.iter().flat_map(|[_, after]| after).collect();
    let mut warnings = Vec::new();
    for (path, [before, _]) in paths.iter().zip(&modules) {
        let is_lost = |module: &&String| !declared.contains(module) && holds_tests(files, module);
        let lost: Vec<_> = before.iter().filter(is_lost).cloned().collect();
        if !lost.is_empty() {
            let text = format!("{path} no longer has a `mod` line for the tests in {}.", name_some(&lost));
            warnings.push(warning(CheckWarningKind::TestDeleted, path, text));
        }
    }
    warnings
}

/// The paths at which the modules that a file declares may be.
fn module_files(path: &str, text: &str) -> Vec<String> {
    let folder = path.rsplit_once('/').map_or("", |(folder, _)| folder);
    let stem = file_name(path).trim_end_matches(".rs");
    let mut names = Vec::new();
    for found in MODULE.captures_iter(&without_block_comments(text)) {
        if let Some(given) = found.get(1) {
            names.push(given.as_str().to_owned());
            continue;
        }
        let name = &found[2];
        let is_root = ["main", "lib", "mod"].contains(&stem);
        // Each file in `tests` is the root of a crate, unless another declares it.
        if is_root || file_name(folder) == "tests" {
            names.extend([format!("{name}.rs"), format!("{name}/mod.rs")]);
        }
        if !is_root {
            names.extend([format!("{stem}/{name}.rs"), format!("{stem}/{name}/mod.rs")]);
        }
    }
    names.iter().filter_map(|name| join(folder, name)).collect()
}

/// Whether a module, or one below it, has tests after the change.
fn holds_tests(files: &Files, module: &str) -> bool {
    let mut waiting = vec![module.to_owned()];
    for _ in 0..MAX_SEARCHED {
        let Some(path) = waiting.pop() else { break };
        let Some(text) = (files.read)(&path).after else { continue };
        if declares_tests(&path, &text) {
            return true;
        }
        waiting.extend(module_files(&path, &text));
    }
    false
}
