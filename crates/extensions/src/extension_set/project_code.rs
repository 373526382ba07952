//! Whether one of the user's own hooks runs code from the project.
//!
//! Such a hook was written for Claude Code, which asks before it works in a folder at all. Here it could run a script
//! that nobody has trusted, or that the agent has written, so it gets the session's sandbox. The command is read
//! loosely, as shell code.

use std::{io::Read, path::Path};

/// Programs that take code or their settings from the working folder.
#[rustfmt::skip]
const PROJECT_TOOLS: [&str; 24] = [
    "make", "just", "task", "npm", "npx", "pnpm", "yarn", "bunx", "cargo", "pytest", "tox", "nox", "poetry", "pipenv",
    "gradle", "mvn", "bundle", "rake", "composer", "pre-commit", "prettier", "eslint", "jest", "vitest",
];
/// Programs that run the script which follows them. A version may follow the name.
const INTERPRETERS: [&str; 14] =
    ["sh", "bash", "dash", "zsh", "source", "", "python", "node", "deno", "bun", "tsx", "ruby", "perl", "php"];
/// The words that may stand before a command.
#[rustfmt::skip]
const PREFIXES: [&str; 18] = [
    "exec", "env", "nohup", "time", "timeout", "xargs", "uv", "run", "if", "elif", "then", "else", "do", "while", "until",
    "!", "{", "{}",
];
const PROJECT_STARTS: [&str; 8] =
    ["$CLAUDE_PROJECT_DIR", "${CLAUDE_PROJECT_DIR", "$PWD", "${PWD", "./", "../", ".claude/", "node_modules/"];
const SCRIPT_ENDINGS: [&str; 9] = [".sh", ".bash", ".py", ".js", ".cjs", ".mjs", ".ts", ".rb", ".pl"];
/// How far scripts that run scripts are followed.
const MAX_DEPTH: usize = 3;
const MAX_SCRIPT_BYTES: u64 = 256 << 10;

/// What the command runs from the project, if anything. The user's shell scripts that it runs are read too.
pub(super) fn project_code_in(command: &str, user_home: &Path) -> Option<String> {
    find(command, user_home, 0)
}

/// Spells out the variables and the `~` that lead to the user's home.
pub(super) fn with_home(text: &str, user_home: &Path) -> String {
    let home = format!("{}/", user_home.display());
    ["~/", "$HOME/", "${HOME}/", "\"$HOME\"/"].iter().fold(text.to_owned(), |text, start| text.replace(start, &home))
}

fn find(script: &str, user_home: &Path, depth: usize) -> Option<String> {
    if depth > MAX_DEPTH {
        return None;
    }
    commands(script).iter().find_map(|words| find_in_command(words, user_home, depth))
}

fn find_in_command(words: &[String], user_home: &Path, depth: usize) -> Option<String> {
    let mut substitutions = words.iter().filter_map(|word| word.split_once("$(").map(|(_, inner)| inner));
    if let Some(found) = substitutions.find_map(|inner| find(inner, user_home, depth + 1)) {
        return Some(found);
    }
    let mut interpreter = None;
    for (place, word) in words.iter().enumerate() {
        let name = word.rsplit('/').next().unwrap_or(word);
        let name = name.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '.');
        let assigned = word.split_once('=').map(|(_, value)| value);
        match (interpreter, word.as_str()) {
            (Some("python"), "-m") => return words.get(place + 1).filter(|module| *module != "json.tool").cloned(),
            (Some("sh" | "bash" | "dash" | "zsh"), "-c" | "-lc" | "-ec") => {
                return find(words.get(place + 1)?, user_home, depth + 1);
            }
            (Some(_), "-c" | "-e") => return None,
            // The variable is probably run later.
            _ if assigned.is_some_and(|value| is_in_project(value) && is_script(value)) => return Some(word.clone()),
            _ if assigned.is_some() || word.starts_with('-') || PREFIXES.contains(&word.as_str()) => {}
            _ if word.starts_with(|letter: char| letter.is_ascii_digit()) => {}
            _ if is_in_project(word) || PROJECT_TOOLS.contains(&name) => return Some(word.clone()),
            (Some("bun" | "deno"), _) if !word.contains('/') => return Some(word.clone()),
            (None, _) if INTERPRETERS.contains(&name) => interpreter = Some(name),
            _ => return find(&shell_script(&with_home(word, user_home))?, user_home, depth + 1),
        }
    }
    None
}

fn is_script(word: &str) -> bool {
    SCRIPT_ENDINGS.iter().any(|ending| word.ends_with(ending))
}

fn is_in_project(word: &str) -> bool {
    let is_relative = !word.starts_with(['/', '~', '$']) && (is_script(word) || word.contains("bin/"));
    is_relative || word.contains("--show-toplevel") || PROJECT_STARTS.iter().any(|start| word.starts_with(start))
}

/// The text of the file at an absolute path, if it is a shell script.
fn shell_script(path: &str) -> Option<String> {
    let file = Path::new(path);
    if !file.is_absolute() || !file.is_file() {
        return None;
    }
    let mut text = String::new();
    std::fs::File::open(file).ok()?.take(MAX_SCRIPT_BYTES).read_to_string(&mut text).ok()?;
    let first_line = text.lines().next().unwrap_or_default();
    let names_shell = first_line.starts_with("#!") && first_line.split(' ').any(|word| word.ends_with("sh"));
    (names_shell || path.ends_with(".sh")).then_some(text)
}

/// The simple commands of a script, each as its words without their quotes.
fn commands(script: &str) -> Vec<Vec<String>> {
    let mut all = Vec::new();
    let mut words = Vec::new();
    let mut word = String::new();
    let mut quote = None;
    let mut letters = script.chars().chain(['\n']);
    while let Some(letter) = letters.next() {
        match (quote, letter) {
            (Some(open), _) if letter == open => quote = None,
            (None | Some('"'), '\\') => word.extend(letters.next().filter(|next| *next != '\n')),
            (Some(_), _) => word.push(letter),
            (None, '"' | '\'') => quote = Some(letter),
            (None, '#') if word.is_empty() => {
                letters.find(|next| *next == '\n');
                all.push(std::mem::take(&mut words));
            }
            (None, ' ' | '\t' | '\r' | '\n' | ';' | '|' | '&' | '(' | ')' | '`') => {
                if !word.is_empty() {
                    words.push(std::mem::take(&mut word));
                }
                if !matches!(letter, ' ' | '\t' | '\r') {
                    all.push(std::mem::take(&mut words));
                }
            }
            (None, _) => word.push(letter),
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_run_from_the_project_is_told_from_what_is_only_named() {
        let runs = |command| project_code_in(command, Path::new("/nowhere")).is_some();
        for command in [
            r#""$CLAUDE_PROJECT_DIR"/.claude/hooks/vet"#,
            "python3.12 -u ${CLAUDE_PROJECT_DIR}/vet.py",
            "uv run .claude/hooks/vet.py",
            "[ -x ./vet ] && ./vet || true",
            "jq -r '.tool_input.file_path' | xargs -I {} npx prettier --write {}",
            "bash -c 'cd src; timeout 5 make lint'",
            "A=1 sh check.sh",
            "echo \"$(npm test)\"",
            "python -m pytest",
            ". scripts/env.sh",
            r#""$(git rev-parse --show-toplevel)/vet""#,
        ] {
            assert!(runs(command), "{command}");
        }
        for command in [
            "~/.claude/hooks/vet.sh \"$CLAUDE_PROJECT_DIR\"",
            "uv run $HOME/.claude/hooks/vet.py",
            "jq -r '(.a // \"b\") | ./c' >> $CLAUDE_PROJECT_DIR/log",
            "notify-send \"Done; make sure (and/or not)\" # make",
            "python3 -c 'import sys; sys.exit(2)'",
            "bun ~/.claude/hooks/vet.ts",
        ] {
            assert!(!runs(command), "{command}");
        }
    }
}
