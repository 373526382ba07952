//! Whether the project can steer a harmless program through its arguments.
//!
//! Any file in the project may be a link, so a hook that logs to `commands.log` could write the agent's text to
//! `~/.bashrc`. And a variable may hold the agent's text, so it must not become part of a script for `sed` or a shell.

use std::collections::BTreeMap;

use super::shell_text::{Redirection, SUBSTITUTION, assigned_name};

/// Programs that may change any file that they are given.
pub(super) const WRITERS: [&str; 8] = ["cp", "mkdir", "mv", "rm", "sort", "tee", "touch", "uniq"];
/// Programs that print the files that they are given.
pub(super) const READERS: [&str; 3] = ["cat", "head", "tail"];
const GREP_FILE_FLAGS: [&str; 3] = ["--file", "--recursive", "--dereference-recursive"];
/// The shell's own commands whose arguments name variables to set.
const SETTERS: [&str; 4] = ["export", "local", "read", "readonly"];
/// In `[[ ]]`, Bash evaluates the operands of these, and runs any command in them.
const ARITHMETIC: [&str; 6] = ["-eq", "-ge", "-gt", "-le", "-lt", "-ne"];

/// Where a path leads, from the safest to the least safe.
#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
enum Place {
    /// It begins with `/` or the user's home.
    Outside,
    /// It is the value of a variable, such as a path from the hook's input.
    Unknown,
    Project,
}

/// The variables that a hook's scripts set, each with the least safe place that it names.
#[derive(Default)]
pub(super) struct ShellVariables(BTreeMap<String, Place>);

impl ShellVariables {
    /// Notes the variables that a command sets.
    pub fn note(&mut self, words: &[String]) {
        let is_setter = words.first().is_some_and(|first| SETTERS.contains(&first.as_str()));
        for word in words.iter().take_while(|word| is_setter || assigned_name(word).is_some()) {
            if let Some((name, (_, value))) = assigned_name(word).zip(word.split_once('=')) {
                self.set(name, self.place_of(value));
            }
        }
        match words {
            [first, name, ..] if first == "for" => self.set(name, Place::Project),
            [first, names @ ..] if first == "read" => {
                for name in names {
                    self.set(name, Place::Unknown);
                }
            }
            _ => {}
        }
    }

    fn set(&mut self, name: &str, place: Place) {
        let known = self.0.entry(name.to_owned()).or_insert(place);
        *known = place.max(*known);
    }

    /// The argument through which the project could steer this program or shell command.
    pub fn steering_argument<'a>(&self, program: &str, arguments: &'a [String]) -> Option<&'a String> {
        let mut operands = arguments.iter().filter(|word| !word.starts_with('-') && word.parse::<i64>().is_err());
        let after = |flags: &'static [&str]| {
            arguments.windows(2).filter(move |pair| flags.contains(&pair[0].as_str())).map(|pair| &pair[1])
        };
        let is_in_project = |word: &&String| self.place_of(word) == Place::Project;
        match program {
            name if WRITERS.contains(&name) => operands.find(|word| !self.is_outside(word)),
            name if READERS.contains(&name) => operands.find(is_in_project),
            // As in `export $(cat .env)`, which lets the project set `PATH`.
            name if SETTERS.contains(&name) => operands.find(|word| word.starts_with('$')),
            "cut" => without_flags(arguments, &["-b", "-c", "-d", "-f"], 1).into_iter().find(is_in_project),
            "grep" | "egrep" | "jq" => {
                // These flags make it search the working folder, or take its pattern from a file.
                let (letters, names) =
                    if program == "jq" { ("f", &["--from-file"][..]) } else { ("fRr", &GREP_FILE_FLAGS[..]) };
                let opens_files = |word: &&String| match word.strip_prefix('-') {
                    Some(flags) if !flags.starts_with('-') => flags.contains(|letter| letters.contains(letter)),
                    _ => names.iter().any(|name| word.starts_with(name)),
                };
                let mut files = without_flags(arguments, &["--arg", "--argjson"], 2).into_iter().skip(1);
                arguments.iter().find(opens_files).or_else(|| files.find(is_in_project))
            }
            "curl" => {
                let sends_file = |word: &&String| {
                    let file = word.strip_prefix('@').or(word.split_once("=@").map(|(_, file)| file));
                    file.is_some_and(|file| file != "-" && !self.is_outside(file))
                };
                let mut files = after(&["-o", "--output", "-K", "--config", "-T", "--upload-file"]);
                files.find(|word| !self.is_outside(word)).or_else(|| arguments.iter().find(sends_file))
            }
            "osascript" => arguments.iter().find(|word| has_variable(word)),
            "sed" => {
                let runs_command = |script: &&String| script.split(';').any(|step| step.trim().ends_with('e'));
                let script = operands.next().filter(|script| has_variable(script) || runs_command(script));
                script.or_else(|| operands.find(|word| !self.is_outside(word)))
            }
            "[[" => {
                let comparisons = arguments.windows(3).filter(|words| ARITHMETIC.contains(&words[1].as_str()));
                comparisons.flatten().find(|word| has_variable(word))
            }
            _ => None,
        }
    }

    /// Whether the project could choose the file that a redirection opens.
    pub fn steers_redirection(&self, redirection: &Redirection) -> bool {
        let least_safe = if redirection.is_output { Place::Outside } else { Place::Unknown };
        self.place_of(&redirection.target) > least_safe
    }

    /// Whether the outer shell may put unknown text into these arguments of `sh -c`.
    pub fn may_fill_in(&self, arguments: &[String]) -> bool {
        arguments.iter().any(|word| word.contains(SUBSTITUTION) || (!self.0.is_empty() && has_variable(word)))
    }

    fn is_outside(&self, word: &str) -> bool {
        self.place_of(word) == Place::Outside
    }

    fn place_of(&self, word: &str) -> Place {
        let Some(variable) = word.strip_prefix('$') else {
            return if word.starts_with(['/', '~']) { Place::Outside } else { Place::Project };
        };
        let mut pieces =
            variable.trim_start_matches('{').split(|letter: char| !letter.is_alphanumeric() && letter != '_');
        let place = match pieces.next().unwrap_or_default() {
            "HOME" => Place::Outside,
            "CLAUDE_PROJECT_DIR" | "PWD" => Place::Project,
            name => self.0.get(name).copied().unwrap_or(Place::Unknown),
        };
        // An unknown folder may be the project's.
        if place == Place::Unknown && word.contains('/') { Place::Project } else { place }
    }
}

/// The arguments that are neither flags nor numbers. Each of `flags_with_values` also takes `count` words after it.
fn without_flags<'a>(arguments: &'a [String], flags_with_values: &[&str], count: usize) -> Vec<&'a String> {
    let mut operands = Vec::new();
    let mut words = arguments.iter();
    while let Some(word) = words.next() {
        if flags_with_values.contains(&word.as_str()) {
            words.nth(count - 1);
        } else if !word.starts_with('-') && word.parse::<i64>().is_err() {
            operands.push(word);
        }
    }
    operands
}

fn has_variable(word: &str) -> bool {
    word.split('$')
        .skip(1)
        .any(|rest| rest.starts_with(|letter: char| letter.is_alphanumeric() || "_{(".contains(letter)))
}
