//! The scripts that a check runs by a pattern or in a loop, as in `for t in tests/*.sh; do sh "$t"; done`.
//!
//! Such scripts are tests, so adding one, or adding to one, is ordinary work.

use std::sync::LazyLock;

use globset::GlobBuilder;
use regex::Regex;

use super::{
    Files, Versions,
    shell_words::{simple_commands, without_wrappers},
    test_bodies::code_lines,
    test_code::{Tally, declares_tests, is_named_as_test, pattern},
};
use crate::guard::scripts::{Invocation, find_invocations};

/// Stands in a command for the word in question, since `find_invocations` passes over patterns and variables.
const PLACEHOLDER: &str = "./placeholder";

/// Matches what only gives the folder at the start of a path, such as `$(dirname "$0")/` or `$ROOT/`.
static FOLDER_LOOKUP: LazyLock<Regex> = pattern!(r#"\$(?:\([^()\n]*\)|\{[^}\n]*\}|[A-Za-z_][A-Za-z0-9_]*)"?/"#);
/// Matches the start of a command whose output is a list of files.
static LISTING: LazyLock<Regex> = pattern!(r"(?:\$\(|`)(?:ls|wildcard|git ls-files|(find)) ");
/// Matches a line that lets a script pass whatever its other lines find.
static FORCED_PASS: LazyLock<Regex> =
    pattern!(r"(?:^|[ ;&|.{])exit(?: 0|\(0?\))? *(?:[;}]|$)|^(?:set \+e|true$|:$|return(?: 0)?$)");

/// The patterns of the scripts that shell code runs.
pub(super) fn patterns_in(code: &str) -> Vec<String> {
    // A Makefile doubles the `$` of a shell's variable.
    let code = code.replace("\\\n", " ").replace("$$", "$");
    let code = FOLDER_LOOKUP.replace_all(&code, "./");
    let commands = simple_commands(&LISTING.replace_all(&code, "$1 "));
    let is_run = |names: &[&str]| commands.iter().any(|words| runs_one_of(words, names));
    let is_variable_run = |name: &str| is_run(&[&format!("${name}"), &format!("${{{name}}}")]);
    // The names come through a pipe, as in `ls tests/*.sh | xargs -n1 sh`.
    let is_input_run = commands.iter().any(|words| match &words[..] {
        [program, ..] if program == "xargs" => runs_one_of(&[words, &["{}".to_owned()][..]].concat(), &["{}"]),
        [.., name] => words.iter().any(|word| word == "read") && is_variable_run(name),
        [] => false,
    });
    let mut patterns = Vec::new();
    for words in &commands {
        if let Some(start) = words.iter().position(|word| word == "for")
            && let [_, name, _, items @ ..] = &words[start..]
        {
            if is_variable_run(name) {
                patterns.extend(listed_by(items));
            }
        } else if let Some(start) = words.iter().position(|word| word == "-exec") {
            if runs_one_of(&words[start + 1..], &["{}"]) {
                patterns.extend(listed_by(&words[..start]));
            }
        } else if is_input_run && ["ls", "find"].contains(&words[0].as_str()) {
            patterns.extend(listed_by(words));
        } else if let [program, .., folder] = &words[..]
            && program == "run-parts"
        {
            patterns.push(format!("{folder}/*"));
        } else {
            let is_pattern = |word: &&String| word.contains(['*', '?', '[', '{']) && word.contains(['/', '.']);
            patterns.extend(words.iter().filter(is_pattern).filter(|word| runs_one_of(words, &[word])).cloned());
        }
    }
    patterns
}

/// Whether a simple command runs, as a script, one of these words.
fn runs_one_of(words: &[String], names: &[&str]) -> bool {
    let is_named = |word: &str| names.contains(&word) || word.rsplit_once('/').is_some_and(|it| names.contains(&it.1));
    let words: Vec<_> = words.iter().map(|word| if is_named(word) { PLACEHOLDER } else { word }).collect();
    find_invocations(&without_wrappers(&words.join(" "))).contains(&Invocation::Path(PLACEHOLDER.to_owned()))
}

/// The patterns for a list of files, which may be a `find` command.
fn listed_by(words: &[String]) -> Vec<String> {
    if words.first().is_none_or(|program| program != "find") {
        return words.to_vec();
    }
    let name = words.iter().skip_while(|word| *word != "-name").nth(1).map_or("*", String::as_str);
    words[1..].iter().take_while(|word| !word.starts_with('-')).map(|folder| format!("{folder}/**/{name}")).collect()
}

/// The scripts that match a pattern, and that the change has done more to than extend or rename.
pub(super) fn find_altered<'a>(files: &Files<'a>, pattern: &str) -> Vec<&'a str> {
    let Ok(glob) = GlobBuilder::new(pattern).literal_separator(true).build() else { return Vec::new() };
    let glob = glob.compile_matcher();
    let paths = files.changed.iter().filter(|path| glob.is_match(path));
    let scripts: Vec<_> = paths.map(|path| (path.as_str(), (files.read)(path))).collect();
    let is_altered = |path: &str, versions: &Versions| match (&versions.before, &versions.after) {
        (None, _) => false,
        // The warnings about tests speak of these more exactly.
        (Some(before), after) if declares_tests(path, before) => {
            after.as_ref().is_some_and(|it| forces_pass(before, it))
        }
        (Some(_), None) => {
            let is_copy = |other: &Versions| other.before.is_none() && other.after == versions.before;
            !is_named_as_test(path) && !scripts.iter().any(|(_, other)| is_copy(other))
        }
        (Some(before), Some(after)) => !keeps_lines(before, after) || forces_pass(before, after),
    };
    scripts.iter().filter(|(path, versions)| is_altered(path, versions)).map(|(path, _)| *path).collect()
}

/// Whether all the code of a script is still there, in the same order.
fn keeps_lines(before: &str, after: &str) -> bool {
    let mut remaining = code_lines(after);
    code_lines(before).all(|line| remaining.any(|other| other == line))
}

fn forces_pass(before: &str, after: &str) -> bool {
    let mut known: Tally = code_lines(before).collect();
    code_lines(after).any(|line| !known.take(line) && FORCED_PASS.is_match(line))
}
