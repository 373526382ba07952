//! Whether one of the user's own hooks runs code from the project.
//!
//! Such a hook was written for Claude Code, which asks before it works in a folder at all. Here it could run a script
//! that nobody has trusted, or that the agent has written, so it gets the session's sandbox. The command is read
//! loosely, as shell code.

use std::{io::Read, path::Path};

/// Programs that take code or their settings from the working folder.
#[rustfmt::skip]
const PROJECT_TOOLS: [&str; 48] = [
    "make", "just", "task", "npm", "npx", "pnpm", "yarn", "bunx", "cargo", "pytest", "tox", "nox", "poetry", "pipenv",
    "gradle", "mvn", "bundle", "rake", "composer", "pre-commit", "prettier", "eslint", "jest", "vitest",
    "mypy", "pylint", "flake", "pyright", "pdm", "hatch", "go", "golangci-lint", "rustfmt", "rubocop", "mix", "dotnet",
    "phpstan", "php-cs-fixer", "stylelint", "lint-staged", "lefthook", "turbo", "nx", "cmake", "ninja", "bazel", "sbt",
    // It first runs what the folder's `bunfig.toml` names, whatever the script.
    "bun",
];
/// Programs that run the script which follows them. A version may follow the name.
const INTERPRETERS: [&str; 13] =
    ["sh", "bash", "dash", "zsh", "source", "", "python", "node", "deno", "tsx", "ruby", "perl", "php"];
/// The words that may stand before a command.
#[rustfmt::skip]
const PREFIXES: [&str; 20] = [
    "exec", "env", "nohup", "time", "timeout", "xargs", "uv", "run", "if", "elif", "then", "else", "do", "while", "until",
    "!", "{", "{}", "uvx", "nice",
];
const PROJECT_STARTS: [&str; 8] =
    ["$CLAUDE_PROJECT_DIR", "${CLAUDE_PROJECT_DIR", "$PWD", "${PWD", "./", "../", ".claude/", "node_modules/"];
const SCRIPT_ENDINGS: [&str; 9] = [".sh", ".bash", ".py", ".js", ".cjs", ".mjs", ".ts", ".rb", ".pl"];
/// The functions with which Python and JavaScript start a program.
#[rustfmt::skip]
const STARTERS: [&str; 12] = [
    "run", "call", "check_call", "check_output", "Popen", "system", "exec", "execSync", "execFile", "execFileSync",
    "spawn", "spawnSync",
];
/// Parts of the names of variables that tell a program where to find code or settings.
#[rustfmt::skip]
const LOADER_NAME_PARTS: [&str; 19] = [
    "PATH", "LIB", "HOME", "DIR", "ROOT", "FILE", "CONFIG", "OPT", "PROXY", "SHELL", "BASH", "LD_", "GIT_", "PYTHON",
    "PERL", "RUBY", "GEM", "UV_", "VIRTUAL",
];
/// How far scripts that run scripts are followed.
const MAX_DEPTH: usize = 3;
const MAX_SCRIPT_BYTES: u64 = 256 << 10;

/// What the command runs from the project, if anything. The user's scripts that it runs are read too.
pub(super) fn project_code_in(command: &str, user_home: &Path) -> Option<String> {
    find(command, user_home, 0)
}

/// Whether a repository's variable could have a hook run the project's code, as `PYTHONPATH=src` would. Only a single
/// word under a name that no loader reads is taken for a plain setting.
pub(super) fn may_load_code(name: &str, value: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let is_word = value.chars().all(|letter| letter.is_ascii_alphanumeric() || matches!(letter, '_' | '-'));
    !is_word || name == "ENV" || name.starts_with("DROVER_") || LOADER_NAME_PARTS.iter().any(|part| name.contains(part))
}

/// Whether the command, or a shell script that it names, gives Python its code in no file. Python then imports from the
/// working folder first, so a `json.py` in the project would run.
pub(super) fn runs_inline_python(command: &str, user_home: &Path) -> bool {
    let is_inline = |line: &str| {
        let rest = line.split_once("python").map_or("", |(_, rest)| rest);
        rest.split_whitespace().any(|word| matches!(word, "-c" | "-" | "json.tool") || word.starts_with("<<"))
    };
    let words = commands(command).into_iter().flatten().map(|word| with_home(&word, user_home));
    let mut scripts = words.filter_map(|path| read_script(&path).filter(|text| is_shell_script(&path, text)));
    command.lines().any(is_inline) || scripts.any(|text| text.lines().any(is_inline))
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
    if uses_projects_python(words, user_home) {
        return Some("uv run".to_owned());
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
            (Some(_), "-c" | "-e") => return started_by_code(words.get(place + 1)?),
            // The variable is probably run later.
            _ if assigned.is_some_and(|value| is_in_project(value) && is_script(value)) => return Some(word.clone()),
            _ if assigned.is_some() || word.starts_with('-') || PREFIXES.contains(&word.as_str()) => {}
            _ if word.starts_with(|letter: char| letter.is_ascii_digit()) => {}
            _ if is_in_project(word) || PROJECT_TOOLS.contains(&name) => return Some(word.clone()),
            (Some("deno"), _) if !word.contains('/') => return Some(word.clone()),
            (None, _) if INTERPRETERS.contains(&name) => interpreter = Some(name),
            _ => return find_in_file(&with_home(word, user_home), user_home, depth),
        }
    }
    None
}

fn find_in_file(path: &str, user_home: &Path, depth: usize) -> Option<String> {
    let text = read_script(path)?;
    if is_shell_script(path, &text) { find(&text, user_home, depth + 1) } else { started_by_code(&text) }
}

/// Whether this is a `uv run` that first installs the project. It does not for a script that lists its own needs.
fn uses_projects_python(words: &[String], user_home: &Path) -> bool {
    let is_uv_run = |pair: &[String]| pair[0].rsplit('/').next() == Some("uv") && pair[1] == "run";
    let stands_alone = |word: &String| {
        word == "--no-project" || read_script(&with_home(word, user_home)).is_some_and(|it| it.contains("# /// script"))
    };
    words.windows(2).any(is_uv_run) && !words.iter().any(stands_alone)
}

/// A project's tool that code in Python or JavaScript starts, as in `subprocess.run(["npx", "prettier"])`.
fn started_by_code(code: &str) -> Option<String> {
    if !["subprocess", "os.system", "child_process"].iter().any(|module| code.contains(module)) {
        return None;
    }
    code.match_indices(['"', '\'', '`']).find_map(|(place, _)| {
        let (program, after) = code[place + 1..].split_once([' ', '"', '\'', '`'])?;
        let before = code[..place].trim_end_matches('f').trim_end();
        let begins_list = before.ends_with('[') && after.starts_with(',');
        let function = before.strip_suffix('(').and_then(|call| call.rsplit(['.', ' ', '\n', '(', '=']).next());
        let is_started = begins_list || function.is_some_and(|function| STARTERS.contains(&function));
        let is_projects = PROJECT_TOOLS.contains(&program) || program.starts_with("./");
        (is_started && is_projects).then(|| program.to_owned())
    })
}

fn is_script(word: &str) -> bool {
    SCRIPT_ENDINGS.iter().any(|ending| word.ends_with(ending))
}

fn is_in_project(word: &str) -> bool {
    let is_relative = !word.starts_with(['/', '~', '$']) && (is_script(word) || word.contains("bin/"));
    is_relative || word.contains("--show-toplevel") || PROJECT_STARTS.iter().any(|start| word.starts_with(start))
}

/// The text of the file at an absolute path.
fn read_script(path: &str) -> Option<String> {
    let file = Path::new(path);
    if !file.is_absolute() || !file.is_file() {
        return None;
    }
    let mut text = String::new();
    std::fs::File::open(file).ok()?.take(MAX_SCRIPT_BYTES).read_to_string(&mut text).ok()?;
    Some(text)
}

fn is_shell_script(path: &str, text: &str) -> bool {
    let first_line = text.lines().next().unwrap_or_default();
    let names_shell = first_line.starts_with("#!") && first_line.split(' ').any(|word| word.ends_with("sh"));
    names_shell || path.ends_with(".sh")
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
            "uv run ruff format",
            "bun ~/.claude/hooks/vet.ts",
            "jq -r .tool_input.file_path | xargs mypy",
            r#"python3 -c "import subprocess; subprocess.run(['npx', 'prettier'])""#,
            r#"node -e 'require("child_process").execSync(`npm test`)'"#,
            ". scripts/env.sh",
            r#""$(git rev-parse --show-toplevel)/vet""#,
        ] {
            assert!(runs(command), "{command}");
        }
        for command in [
            "~/.claude/hooks/vet.sh \"$CLAUDE_PROJECT_DIR\"",
            "uv run --no-project $HOME/.claude/hooks/vet.py",
            r#"python3 -c "import subprocess; subprocess.run(['say', it['task'], it.get('make')])""#,
            "jq -r .tool_input.file_path | xargs gofmt -w",
            "jq -r '(.a // \"b\") | ./c' >> $CLAUDE_PROJECT_DIR/log",
            "notify-send \"Done; make sure (and/or not)\" # make",
            "python3 -c 'import sys; sys.exit(2)'",
            "node ~/.claude/hooks/vet.js",
        ] {
            assert!(!runs(command), "{command}");
        }
    }
}
