//! Finding changes to what a check's command runs: the files that it names, and all that those run in turn, through
//! shell scripts, the scripts of `package.json`, and the targets of a Makefile or a justfile.
//!
//! An [`Invocation`] is a script that a line of shell code runs. Both versions of each file are followed.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use serde_json::Value;

use super::{
    Check, Files, file_name,
    recipes::recipes_of,
    script_patterns,
    shell_words::{simple_commands, without_wrappers},
    warning,
};
use crate::{
    guard::scripts::{Invocation, find_invocations},
    wire::{CheckWarning, CheckWarningKind},
};

/// How many files, scripts and targets are followed.
const MAX_STEPS: usize = 200;
/// How many folders one script is taken to change to.
const MAX_FOLDERS: usize = 8;
/// The programs whose arguments are the work that is being checked, and no part of the check.
#[rustfmt::skip]
const INSPECTING: [&str; 26] = [
    "test", "[", "[[", "grep", "egrep", "rg", "cat", "head", "tail", "wc", "ls", "echo", "printf", "git", "cd", "touch", "rm",
    "cc", "gcc", "g++", "clang", "rustc", "javac", "tsc", "eslint", "shellcheck",
];
const PACKAGE_MANAGERS: [&str; 4] = ["npm", "pnpm", "yarn", "bun"];
/// The programs that run the scripts which their arguments name.
const SCRIPT_RUNNERS: [&str; 4] = ["npm-run-all", "run-s", "run-p", "concurrently"];
/// The programs and options that run a script in the packages of a workspace.
#[rustfmt::skip]
const WORKSPACE_WORDS: [&str; 12] = [
    "turbo", "lerna", "nx", "-r", "--recursive", "--filter", "-F", "-w", "--workspace", "--workspaces", "workspace", "workspaces",
];
/// The options whose value is the folder to work in.
const FOLDER_OPTIONS: [&str; 6] = ["-C", "--prefix", "--cwd", "--dir", "--directory", "--working-directory"];
/// The options whose value is a file of settings.
const SETTINGS_OPTIONS: [&str; 7] =
    ["-c", "--config", "--config-file", "--rcfile", "--require", "--setup", "--configuration"];
const MAKEFILES: [&str; 3] = ["GNUmakefile", "makefile", "Makefile"];
const JUSTFILES: [&str; 3] = ["justfile", "Justfile", ".justfile"];

/// Follows a command through the files that it runs.
struct Follower<'a> {
    files: &'a Files<'a>,
    check: &'a Check<'a>,
    /// What has been followed already.
    seen: BTreeSet<String>,
    /// The text of each warning, by its path.
    found: BTreeMap<String, String>,
}

pub(super) fn find(files: &Files, check: &Check) -> Vec<CheckWarning> {
    let Some(command) = check.command else { return Vec::new() };
    let mut follower = Follower { files, check, seen: BTreeSet::new(), found: BTreeMap::new() };
    let folders = follower.follow_code(command, vec![check.folder.to_owned()]);
    for words in simple_commands(command) {
        follower.note_named_files(&words, &folders);
    }
    follower.found.into_iter().map(|(path, text)| warning(CheckWarningKind::CheckChanged, &path, text)).collect()
}

impl Follower<'_> {
    fn has_changed(&self, path: &str) -> bool {
        self.files.changed.iter().any(|changed| changed == path) || (self.check.has_copy_changed)(path)
    }

    /// Whether this is the first time that `step` is taken, and the limit has not been reached.
    fn is_new(&mut self, step: String) -> bool {
        self.seen.len() < MAX_STEPS && self.seen.insert(step)
    }

    fn note(&mut self, path: &str, text: String) {
        self.found.entry(path.to_owned()).or_insert(text);
    }

    /// Notes the files that one of the check's own commands names, and that were there before the change.
    fn note_named_files(&mut self, words: &[String], folders: &[String]) {
        if words.first().is_some_and(|program| INSPECTING.contains(&file_name(program))) {
            return;
        }
        for word in words.iter().take_while(|word| !word.contains('>')) {
            // Such as `--config=ci.ini`, or `tests/test_a.py::test_b`.
            let word = word.split("::").next().and_then(|word| word.rsplit('=').next()).unwrap_or(word);
            for path in paths_in(folders, word) {
                if self.has_changed(&path) && (self.files.read)(&path).before.is_some() {
                    self.note(&path, format!("{path} has changed, and the check's command names it."));
                }
            }
        }
    }

    /// Follows shell code that may run in any of `folders`. Gives those, and the ones that it changes to.
    fn follow_code(&mut self, code: &str, mut folders: Vec<String>) -> Vec<String> {
        for line in code.replace("\\\n", " ").lines() {
            for words in simple_commands(line) {
                if let [program, folder] = &words[..]
                    && matches!(program.as_str(), "cd" | "pushd")
                {
                    add_folders(&mut folders, folder);
                }
                self.follow_command(&words, &folders);
            }
            // `timeout 60 sh check.sh` and `sh -c 'sh check.sh'` run the script too.
            for invocation in find_invocations(&without_wrappers(line)) {
                let names = match &invocation {
                    Invocation::Path(path) => vec![path.clone()],
                    Invocation::Maybe(path) if is_shell_script(path, "") => vec![path.clone()],
                    Invocation::Maybe(_) => Vec::new(),
                    // A file of that name takes the place of an installed module, such as `pytest`.
                    Invocation::PythonModule(module) => {
                        let path = module.replace('.', "/");
                        vec![format!("{path}.py"), format!("{path}/__main__.py")]
                    }
                };
                for path in names.iter().flat_map(|name| paths_in(&folders, name)) {
                    self.follow_script(&path, &folders);
                }
            }
        }
        for pattern in script_patterns::patterns_in(code).iter().flat_map(|pattern| paths_in(&folders, pattern)) {
            for path in script_patterns::find_altered(self.files, &pattern) {
                self.note(path, format!("{path} has changed, and the check runs it."));
            }
        }
        folders
    }

    fn follow_script(&mut self, path: &str, folders: &[String]) {
        if self.has_changed(path) {
            self.note(path, format!("{path} has changed, and the check runs it."));
        }
        if !self.is_new(format!("script {path}")) {
            return;
        }
        // A script often finds others from its own folder.
        let mut folders = folders.to_vec();
        let own_folder = path.rsplit_once('/').map_or("", |(folder, _)| folder);
        if folders.iter().all(|folder| folder != own_folder) {
            folders.push(own_folder.to_owned());
        }
        for text in BTreeSet::from((self.files.read)(path).texts()) {
            if is_shell_script(path, text) {
                self.follow_code(text, folders.clone());
            }
        }
    }

    /// Follows what one simple command runs, apart from the scripts that it names.
    fn follow_command(&mut self, words: &[String], folders: &[String]) {
        if words.first().is_some_and(|program| INSPECTING.contains(&program.as_str())) {
            return;
        }
        for path in values_of(words, &SETTINGS_OPTIONS).into_iter().flat_map(|name| paths_in(folders, name)) {
            if self.has_changed(&path) {
                self.note(&path, format!("{path} has changed, and the check reads its settings from it."));
            }
        }
        let is_runner = |word: &String| {
            let name = file_name(word);
            [&PACKAGE_MANAGERS[..], &SCRIPT_RUNNERS, &["turbo", "lerna", "nx", "make", "gmake", "just"]]
                .concat()
                .contains(&name)
        };
        let Some(start) = words.iter().position(is_runner) else { return };
        let (program, arguments) = (file_name(&words[start]), &words[start + 1..]);
        let chosen = values_of(arguments, &FOLDER_OPTIONS);
        let folders = chosen.last().map_or_else(|| folders.to_vec(), |folder| paths_in(folders, folder));
        let named_files = values_of(arguments, &["-f", "--file", "--makefile", "--justfile"]);
        let is_name = |word: &&String| {
            let is_value = chosen.contains(&word.as_str()) || named_files.contains(&word.as_str());
            !is_value
                && !word.starts_with(|first: char| first == '-' || first.is_ascii_digit())
                && !word.contains(['=', '>'])
        };
        let names: Vec<_> = arguments.iter().take_while(|word| *word != "--").filter(is_name).cloned().collect();
        let usual_files = match program {
            "make" | "gmake" => MAKEFILES,
            "just" => JUSTFILES,
            _ => return self.follow_package_manager(&words[start..], &names, &folders),
        };
        let file_names = if named_files.is_empty() { usual_files.to_vec() } else { named_files };
        for folder in &folders {
            for path in file_names.iter().filter_map(|name| join(folder, name)) {
                self.follow_targets(&path, &names, folder);
            }
        }
    }

    /// `words` are the whole command, and `names` are those of them that may name a script.
    fn follow_package_manager(&mut self, words: &[String], names: &[String], folders: &[String]) {
        let mut manifests: Vec<_> = folders.iter().filter_map(|folder| self.nearest_manifest(folder)).collect();
        if words.iter().any(|word| WORKSPACE_WORDS.contains(&word.split('=').next().unwrap_or(word))) {
            manifests.extend(self.files.changed.iter().filter(|path| file_name(path) == "package.json").cloned());
        }
        for manifest in &manifests {
            for name in names {
                let name = name.strip_prefix("npm:").unwrap_or(name);
                self.follow_package_script(manifest, if name == "t" { "test" } else { name });
            }
        }
    }

    /// The `package.json` in a folder, or else the nearest above it.
    fn nearest_manifest(&self, folder: &str) -> Option<String> {
        let mut paths = Path::new(folder).ancestors().filter_map(|above| join(above.to_str()?, "package.json"));
        paths.find(|path| (self.files.read)(path).texts() != ["", ""])
    }

    /// Follows a script with its `pre` and `post` scripts. A `*` at the end of the name stands for any ending.
    fn follow_package_script(&mut self, manifest: &str, name: &str) {
        if !self.is_new(format!("package {manifest} {name}")) {
            return;
        }
        let is_run = |key: &str| match name.strip_suffix('*') {
            Some(start) => key.starts_with(start.trim_end_matches('*')),
            None => ["", "pre", "post"].iter().any(|prefix| key.strip_prefix(prefix) == Some(name)),
        };
        let scripts_in = |text: &str| -> BTreeMap<String, String> {
            let package: Value = serde_json::from_str(text).unwrap_or_default();
            let scripts = package.get("scripts").and_then(Value::as_object).into_iter().flatten();
            scripts
                .filter(|(key, _)| is_run(key))
                .filter_map(|(key, code)| Some((key.clone(), code.as_str()?.to_owned())))
                .collect()
        };
        let [before, after] = (self.files.read)(manifest).texts().map(scripts_in);
        if let Some(key) = before.keys().chain(after.keys()).find(|key| before.get(*key) != after.get(*key)) {
            self.note(manifest, format!("The script `{key}` in {manifest} has changed, and the check runs it."));
        }
        let folder = manifest.rsplit_once('/').map_or("", |(folder, _)| folder);
        for code in before.values().chain(after.values()).collect::<BTreeSet<_>>() {
            self.follow_code(code, vec![folder.to_owned()]);
        }
    }

    /// Follows targets of a Makefile or a justfile, which runs in `folder`.
    fn follow_targets(&mut self, path: &str, targets: &[String], folder: &str) {
        if !self.is_new(format!("targets {path} {targets:?}")) {
            return;
        }
        let [before, after] = (self.files.read)(path).texts().map(|text| recipes_of(text, targets));
        if before.lines != after.lines {
            self.note(path, format!("The part of {path} that the check runs has changed."));
        }
        for command in before.commands.iter().chain(&after.commands).collect::<BTreeSet<_>>() {
            self.follow_code(command, vec![folder.to_owned()]);
        }
        for included in before.includes.iter().chain(&after.includes).filter_map(|name| join(folder, name)) {
            // Its variables may be used by the including file, so any change counts.
            if self.has_changed(&included) {
                self.note(&included, format!("{included} has changed, and {path} includes it for the check."));
            }
            self.follow_targets(&included, targets, folder);
        }
    }
}

/// The values that these options are given, as `--name VALUE` or `--name=VALUE`.
fn values_of<'a>(words: &'a [String], options: &[&str]) -> Vec<&'a str> {
    let value_at = |(position, word): (usize, &'a String)| match word.split_once('=') {
        Some((option, value)) => options.contains(&option).then_some(value),
        None => words.get(position + 1).filter(|_| options.contains(&word.as_str())).map(String::as_str),
    };
    words.iter().enumerate().filter_map(value_at).collect()
}

fn is_shell_script(path: &str, text: &str) -> bool {
    let first_line = text.lines().next().unwrap_or_default();
    let has_no_ending = !file_name(path).contains('.');
    match first_line.strip_prefix("#!") {
        Some(program) => program.split_whitespace().any(|word| word.ends_with("sh")),
        None => path.ends_with(".sh") || path.ends_with(".bash") || (has_no_ending && !text.is_empty()),
    }
}

fn add_folders(folders: &mut Vec<String>, name: &str) {
    for folder in paths_in(folders, name) {
        if folders.len() < MAX_FOLDERS && !folders.contains(&folder) {
            folders.push(folder);
        }
    }
}

/// Where a relative path leads from each of the folders.
fn paths_in(folders: &[String], name: &str) -> Vec<String> {
    folders.iter().filter_map(|folder| join(folder, name)).collect()
}

/// Joins two paths. `None` if the second is absolute, or the result is outside the repository.
pub(super) fn join(folder: &str, name: &str) -> Option<String> {
    if name.starts_with('/') {
        return None;
    }
    let mut parts = Vec::new();
    for part in folder.split('/').chain(name.split('/')) {
        match part {
            "" | "." => {}
            ".." => parts.truncate(parts.len().checked_sub(1)?),
            _ => parts.push(part),
        }
    }
    Some(parts.join("/"))
}
