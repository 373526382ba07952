//! Reading a Makefile or a justfile, as far as is needed to tell what some of its targets run.

use std::collections::{BTreeMap, BTreeSet};

/// The special targets and variables that bear on every recipe.
const GLOBAL_NAMES: [&str; 6] = [".IGNORE", ".ONESHELL", ".SHELLFLAGS", ".DEFAULT_GOAL", "SHELL", "MAKEFLAGS"];
/// The words that begin a line which bears on every recipe.
const GLOBAL_WORDS: [&str; 6] = ["include", "-include", "sinclude", "import", "set", "export"];
/// How often variables within variables are replaced.
const MAX_EXPANSIONS: usize = 4;
const MAX_COMMAND_BYTES: usize = 16 << 10;

/// What some targets come to.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Recipes {
    /// The lines that decide what they do: their rules, those of what they depend on, and the variables that those use.
    pub lines: Vec<String>,
    /// Their commands, with the variables replaced.
    pub commands: Vec<String>,
    /// The files that the text includes.
    pub includes: Vec<String>,
}

#[derive(Default)]
struct Rule<'a> {
    /// What it depends on, as it is written.
    dependencies: Vec<&'a str>,
    commands: Vec<&'a str>,
}

#[derive(Default)]
struct RecipeFile<'a> {
    rules: BTreeMap<&'a str, Rule<'a>>,
    first_target: Option<&'a str>,
    /// Each variable's values, in the order in which they are given.
    variables: BTreeMap<&'a str, Vec<&'a str>>,
    global_lines: Vec<&'a str>,
}

/// What these targets run. With none, it is the default target.
pub(super) fn recipes_of(text: &str, targets: &[String]) -> Recipes {
    let text = text.replace("\\\n", " ");
    let file = RecipeFile::parse(&text);
    let mut found =
        Recipes { lines: file.global_lines.iter().map(|line| (*line).to_owned()).collect(), ..Recipes::default() };
    for line in &file.global_lines {
        let mut words = line.split_whitespace();
        if words.next().is_some_and(|first| first.ends_with("include") || first == "import") {
            found.includes.extend(words.map(|word| word.trim_matches(['"', '\'']).to_owned()));
        }
    }
    let mut waiting = targets.to_vec();
    if waiting.is_empty() {
        let goal = file.variables.get(".DEFAULT_GOAL").and_then(|values| values.last().copied());
        waiting.extend(goal.or(file.first_target).map(str::to_owned));
    }
    let mut seen = BTreeSet::new();
    while let Some(target) = waiting.pop() {
        let Some(rule) = file.rules.get(target.as_str()).filter(|_| seen.insert(target.clone())) else { continue };
        let dependencies = file.expand(&rule.dependencies.join(" "));
        // A source file among them changes what is built, and not how it is checked.
        let dependencies = dependencies.split_whitespace().map(|word| word.trim_matches(['(', ')']));
        let dependencies: Vec<_> = dependencies.filter(|word| file.rules.contains_key(word)).collect();
        found.lines.push(format!("{target}: {}", dependencies.join(" ")));
        waiting.extend(dependencies.into_iter().map(str::to_owned));
        for command in rule.commands.iter().map(|command| file.expand(command)) {
            found.lines.push(command.split_whitespace().collect::<Vec<_>>().join(" "));
            found.commands.push(command.trim_start_matches(['@', '-', '+']).to_owned());
        }
    }
    found
}

impl<'a> RecipeFile<'a> {
    fn parse(text: &'a str) -> Self {
        let mut file = Self::default();
        let mut targets = Vec::new();
        for line in text.lines() {
            let trimmed = line.trim();
            if trimmed.is_empty() || trimmed.starts_with('#') {
                continue;
            }
            if line.starts_with([' ', '\t']) && !targets.is_empty() {
                for target in &targets {
                    file.rules.entry(*target).or_default().commands.push(trimmed);
                }
                continue;
            }
            let first_word = trimmed.split([' ', '\t', ':', '=', '+', '?']).next().unwrap_or_default();
            if GLOBAL_NAMES.contains(&first_word) || GLOBAL_WORDS.contains(&first_word) {
                file.global_lines.push(trimmed);
            }
            if let Some((name, value)) = assignment(trimmed) {
                file.variables.entry(name).or_default().push(value);
                targets.clear();
            } else if let Some((names, rest)) = trimmed.split_once(':') {
                // In a justfile, the words after the first are parameters. Taking them for targets does no harm.
                targets = names.split_whitespace().map(|name| name.trim_start_matches('@')).collect();
                let (dependencies, command) =
                    rest.split(" #").next().map_or(("", None), |rest| match rest.split_once(';') {
                        Some((dependencies, command)) => (dependencies, Some(command.trim())),
                        None => (rest, None),
                    });
                for target in &targets {
                    let rule = file.rules.entry(*target).or_default();
                    rule.dependencies.push(dependencies);
                    rule.commands.extend(command);
                }
                let ordinary = targets.iter().copied().find(|name| !name.starts_with('.') && !name.contains('%'));
                file.first_target = file.first_target.or(ordinary);
            }
        }
        file
    }

    /// Replaces `$(NAME)`, `${NAME}` and `{{NAME}}` by all the values that the variable is given.
    fn expand(&self, text: &str) -> String {
        let mut text = text.replace("$(MAKE)", "make").replace("{{ ", "{{").replace(" }}", "}}");
        for _ in 0..MAX_EXPANSIONS {
            for (name, values) in &self.variables {
                if !text.contains(name) {
                    continue;
                }
                let value = values.join(" ");
                for reference in [format!("$({name})"), format!("${{{name}}}"), format!("{{{{{name}}}}}")] {
                    if text.len() + text.matches(&reference).count() * value.len() <= MAX_COMMAND_BYTES {
                        text = text.replace(&reference, &value);
                    }
                }
            }
        }
        text
    }
}

/// The name and the value in a line such as `NAME := value`.
fn assignment(line: &str) -> Option<(&str, &str)> {
    let (left, value) = line.split_once('=')?;
    let left = left.trim_end_matches([':', '?', '+', '!']).trim_end();
    let name = left.trim_start_matches("export ").trim_start_matches("override ").trim_start();
    (!name.is_empty() && !name.contains([':', ' '])).then(|| (name, value.trim()))
}
