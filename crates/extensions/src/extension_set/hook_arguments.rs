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
/// The flags of `cut`, `grep` and `jq` that take values, each with the number of its values.
const CUT_FLAGS: [(&str, usize); 4] = [("-b", 1), ("-c", 1), ("-d", 1), ("-f", 1)];
const GREP_FLAGS: [(&str, usize); 5] = [("-A", 1), ("-B", 1), ("-C", 1), ("-e", 1), ("-m", 1)];
const JQ_FLAGS: [(&str, usize); 3] = [("--arg", 2), ("--argjson", 2), ("--indent", 1)];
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

/// The variables that a hook's scripts set.
#[derive(Default)]
pub(super) struct ShellVariables {
    /// Each variable with the least safe place that it names.
    places: BTreeMap<String, Place>,
    /// Whether the hook takes the transcript's path from its input. Only then may it read a path that is not known.
    pub uses_transcript: bool,
}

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
        let known = self.places.entry(name.to_owned()).or_insert(place);
        *known = place.max(*known);
    }

    /// The argument through which the project could steer this program or shell command.
    pub fn steering_argument<'a>(&self, program: &str, arguments: &'a [String]) -> Option<&'a String> {
        let mut operands = arguments.iter().filter(|word| !word.starts_with('-') && word.parse::<i64>().is_err());
        let after = |flags: &'static [&str]| {
            arguments.windows(2).filter(move |pair| flags.contains(&pair[0].as_str())).map(|pair| &pair[1])
        };
        let is_in_project = |word: &&String| !self.may_read(word);
        match program {
            name if WRITERS.contains(&name) => operands.find(|word| !self.is_outside(word)),
            name if READERS.contains(&name) => operands.find(is_in_project),
            // As in `export $(cat .env)`, which lets the project set `PATH`.
            name if SETTERS.contains(&name) => operands.find(|word| word.starts_with('$')),
            "cut" => without_flags(arguments, &CUT_FLAGS).into_iter().find(is_in_project),
            "date" => find_flag(arguments, "f", &["--file"]),
            "grep" | "egrep" => {
                // The first operand is the pattern, unless a flag gives that.
                let patterns = usize::from(find_flag(arguments, "e", &["--regexp"]).is_none());
                let mut files = without_flags(arguments, &GREP_FLAGS).into_iter().skip(patterns);
                let reads_more =
                    find_flag(arguments, "dfRr", &["--dereference", "--directories", "--file", "--recursive"]);
                reads_more.or_else(|| files.find(is_in_project))
            }
            "jq" => {
                // The first operand is the filter.
                let mut files = without_flags(arguments, &JQ_FLAGS).into_iter().skip(1);
                find_flag(arguments, "f", &["--from-file"]).or_else(|| files.find(is_in_project))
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
        let target = &redirection.target;
        if redirection.is_output { !self.is_outside(target) } else { !self.may_read(target) }
    }

    /// Whether the outer shell may put unknown text into these arguments of `sh -c`.
    pub fn may_fill_in(&self, arguments: &[String]) -> bool {
        arguments.iter().any(|word| word.contains(SUBSTITUTION) || (!self.places.is_empty() && has_variable(word)))
    }

    fn may_read(&self, word: &str) -> bool {
        self.is_outside(word) || (self.uses_transcript && self.place_of(word) == Place::Unknown)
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
            name => self.places.get(name).copied().unwrap_or(Place::Unknown),
        };
        // An unknown folder may be the project's.
        if place == Place::Unknown && word.contains('/') { Place::Project } else { place }
    }
}

/// The arguments that are neither flags nor the values of `flags_with_values`.
fn without_flags<'a>(arguments: &'a [String], flags_with_values: &[(&str, usize)]) -> Vec<&'a String> {
    let mut operands = Vec::new();
    let mut words = arguments.iter();
    while let Some(word) = words.next() {
        if let Some((_, count)) = flags_with_values.iter().find(|(flag, _)| flag == word) {
            words.nth(count - 1);
        } else if !word.starts_with('-') {
            operands.push(word);
        }
    }
    operands
}

/// The first argument that has one of these short flags, or starts with one of these long flags.
fn find_flag<'a>(arguments: &'a [String], letters: &str, long_flags: &[&str]) -> Option<&'a String> {
    arguments.iter().find(|word| match word.strip_prefix('-') {
        Some(short) if !short.starts_with('-') => short.contains(|letter| letters.contains(letter)),
        _ => long_flags.iter().any(|flag| word.starts_with(flag)),
    })
}

fn has_variable(word: &str) -> bool {
    word.split('$')
        .skip(1)
        .any(|rest| rest.starts_with(|letter: char| letter.is_alphanumeric() || "_{(".contains(letter)))
}
