//! Whether one of the user's own hooks might run code from the project.
//!
//! Such a hook was written for Claude Code, which asks before it works in a folder at all. Here it could run a script
//! that nobody has trusted, or that the agent has written. So a hook stays out of the sandbox only if everything that it
//! runs is known to be *harmless*: to take no code from the working folder, and to write no file there. The lists here
//! name what is harmless, so a program that they lack runs in the sandbox.

use std::{
    io::Read,
    path::{Path, PathBuf},
};

use super::{
    harmless_code::{is_harmless_javascript, is_harmless_python},
    hook_arguments::{READERS, ShellVariables, WRITERS},
    shell_text::{SUBSTITUTION, Script, assigned_name},
};
use crate::programs::{SHELLS, find_on_path, is_shim, program_name};

/// The shell's own commands that run no other.
#[rustfmt::skip]
const BUILTINS: [&str; 22] = [
    ":", "[", "[[", "break", "cd", "continue", "echo", "exit", "export", "false", "for", "local", "printf", "pwd", "read",
    "readonly", "return", "set", "shift", "test", "true", "unset",
];
/// Programs that run no other and load no code: tools for text, and notifiers. Those for files are [`READERS`] and
/// [`WRITERS`].
#[rustfmt::skip]
const PROGRAMS: [&str; 31] = [
    "basename", "cut", "date", "dirname", "egrep", "grep", "hostname", "jq", "ls", "mktemp", "readlink", "realpath",
    "sleep", "stat", "tr", "uname", "wc", "whoami", "afplay", "aplay", "canberra-gtk-play", "curl", "dunstify", "espeak",
    "logger", "notify-send", "paplay", "say", "spd-say", "terminal-notifier", "tput",
];
/// Programs that run the command in their arguments.
const WRAPPERS: [&str; 6] = ["command", "env", "exec", "nice", "nohup", "timeout"];
/// Parts of the names of variables that tell a program where to find code or settings.
#[rustfmt::skip]
const LOADER_NAME_PARTS: [&str; 19] = [
    "PATH", "LIB", "HOME", "DIR", "ROOT", "FILE", "CONFIG", "OPT", "PROXY", "SHELL", "BASH", "LD_", "GIT_", "PYTHON",
    "PERL", "RUBY", "GEM", "UV_", "VIRTUAL",
];
/// How far scripts that run scripts are followed.
const MAX_DEPTH: usize = 4;
const MAX_SCRIPT_BYTES: u64 = 256 << 10;

/// Reads a hook's command, and the user's scripts that it runs.
pub(super) struct HookReader<'a> {
    user_home: &'a Path,
    /// A `PATH` with no folder of the workspace.
    search_path: &'a str,
    /// The scripts that have been read. The verdict holds only while no agent can change them.
    pub scripts: Vec<PathBuf>,
    /// The shell functions that they define.
    functions: Vec<String>,
    variables: ShellVariables,
}

/// The error is the word that is not known to be harmless.
type Verdict = Result<(), String>;

impl<'a> HookReader<'a> {
    pub fn new(user_home: &'a Path, search_path: &'a str) -> Self {
        Self {
            user_home,
            search_path,
            scripts: Vec::new(),
            functions: Vec::new(),
            variables: ShellVariables::default(),
        }
    }

    /// The first program, variable or file in the command that might run the project's code.
    pub fn first_unknown(&mut self, command: &str) -> Option<String> {
        self.check_shell(command, 0).err()
    }

    fn check_shell(&mut self, text: &str, depth: usize) -> Verdict {
        let Script { commands, redirections, functions } = Script::parse(text);
        self.functions.extend(functions);
        self.variables.uses_transcript |= text.contains("transcript_path");
        for command in &commands {
            self.variables.note(&command.words);
            self.check_command(&command.words, depth)?;
        }
        let steered = redirections.into_iter().find(|redirection| self.variables.steers_redirection(redirection));
        steered.map_or(Ok(()), |redirection| Err(redirection.target))
    }

    fn check_command(&mut self, words: &[String], depth: usize) -> Verdict {
        let Some((program, arguments)) = words.split_first() else { return Ok(()) };
        let unknown = || Err(program.clone());
        if let Some(word) = words.iter().find(|word| assigned_name(word).is_some_and(steers_programs)) {
            return Err(word.clone());
        }
        if assigned_name(program).is_some() {
            return self.check_command(arguments, depth);
        }
        if let Some(word) = self.variables.steering_argument(program_name(program), arguments) {
            return Err(format!("{program} {word}"));
        }
        if BUILTINS.contains(&program.as_str()) || self.functions.contains(program) {
            return Ok(());
        }
        let file = self.find(program);
        if depth > MAX_DEPTH {
            return unknown();
        }
        if !self.is_installed(program) {
            return file
                .filter(|file| !is_shim(file))
                .map_or_else(unknown, |file| self.check_file(&file, program, None, depth));
        }
        let first = arguments.first().map(String::as_str);
        match program_name(program) {
            name if PROGRAMS.contains(&name) || READERS.contains(&name) || WRITERS.contains(&name) => Ok(()),
            "command" if first == Some("-v") => Ok(()),
            "git" if is_git_query(arguments) => Ok(()),
            "osascript" if first == Some("-e") && !arguments.concat().contains("script") => Ok(()),
            "sed" if !arguments.iter().any(|word| word.starts_with('-') && word.contains('f')) => Ok(()),
            name if WRAPPERS.contains(&name) || name == "xargs" => {
                let mut wrapped = wrapped_command(arguments).to_vec();
                // A wrapper runs the program of that name, and not the function.
                if let Some(function) = wrapped.first().filter(|word| self.functions.contains(word)) {
                    return Err(function.clone());
                }
                if name == "xargs" && !wrapped.is_empty() {
                    wrapped.push(SUBSTITUTION.to_owned());
                }
                self.check_command(&wrapped, depth)
            }
            name if SHELLS.contains(&name) || name == "source" || program == "." => match arguments {
                [flag, ..] if flag == "-c" && self.variables.may_fill_in(arguments) => unknown(),
                [flag, script, ..] if flag == "-c" => self.check_shell(script, depth + 1),
                [script, ..] => self.check_script(script, Some("sh"), depth),
                [] => unknown(),
            },
            name @ ("python" | "node") => match arguments.iter().find(|word| *word != "-u") {
                Some(script) if !script.starts_with('-') => self.check_script(script, Some(name), depth),
                _ => unknown(),
            },
            _ => file.map_or_else(unknown, |file| self.check_file(&file, program, None, depth)),
        }
    }

    fn check_script(&mut self, word: &str, interpreter: Option<&str>, depth: usize) -> Verdict {
        let file = self.find(word).filter(|_| word.contains('/')).ok_or(word)?;
        self.check_file(&file, word, interpreter, depth)
    }

    /// Checks the script that `word` names. Without an interpreter, its first line must name one.
    fn check_file(&mut self, file: &Path, word: &str, interpreter: Option<&str>, depth: usize) -> Verdict {
        let text = read_script(file).ok_or(word)?;
        let interpreter = interpreter.or_else(|| self.interpreter_of(&text)).ok_or(word)?;
        self.scripts.push(file.to_owned());
        match interpreter {
            name if SHELLS.contains(&name) => self.check_shell(&text, depth + 1),
            "python" if is_harmless_python(&text, &PROGRAMS) => Ok(()),
            "node" if is_harmless_javascript(&text) => Ok(()),
            _ => Err(word.to_owned()),
        }
    }

    fn interpreter_of<'t>(&self, script: &'t str) -> Option<&'t str> {
        let first_line = script.strip_prefix("#!")?.lines().next()?;
        let program = first_line.split_whitespace().find(|word| program_name(word) != "env")?;
        self.is_installed(program).then(|| program_name(program))
    }

    /// Whether a program is what its name says: it is from the `PATH` or the system, and no version manager's shim.
    fn is_installed(&self, program: &str) -> bool {
        let mut folders = self.search_path.split(':').chain(["/bin", "/usr/bin"]).map(Path::new);
        match self.find(program) {
            Some(file) => !is_shim(&file) && folders.any(|folder| file.parent() == Some(folder)),
            None => !program.contains('/'),
        }
    }

    /// The file that a word names, unless that depends on the working folder or on a variable.
    fn find(&self, word: &str) -> Option<PathBuf> {
        if !word.contains('/') {
            return find_on_path(word, self.search_path, Path::new("/"));
        }
        let path = with_home(word, self.user_home);
        (path.starts_with('/') && !path.contains('$')).then(|| path.into())
    }
}

/// Whether git only names the branch, a commit or a folder. Even `git status` runs programs from the settings of the
/// repository, and a project can contain one of its own.
fn is_git_query(arguments: &[String]) -> bool {
    match arguments {
        [command, flag] if command == "branch" => flag == "--show-current",
        [command, rest @ ..] => {
            command == "rev-parse" && rest.iter().all(|word| word.starts_with("--") || word == "HEAD")
        }
        [] => false,
    }
}

/// What follows a wrapper's flags and numbers. A flag's value of another form is taken for the program, which is then
/// unknown.
fn wrapped_command(arguments: &[String]) -> &[String] {
    let is_flag = |word: &str| word.starts_with('-') && !word.contains(' ');
    let is_number = |word: &str| word.trim_end_matches(['s', 'm']).parse::<f64>().is_ok();
    match arguments {
        [flag, _, rest @ ..] if flag == "-I" => wrapped_command(rest),
        [word, rest @ ..] if is_flag(word) || is_number(word) => wrapped_command(rest),
        _ => arguments,
    }
}

/// Whether a variable that a script sets decides which code its harmless programs run.
fn steers_programs(name: &str) -> bool {
    let starts = ["LD_", "DYLD_", "PYTHON", "NODE_", "GIT_CONFIG", "GIT_DIR", "GIT_EXTERNAL"];
    ["PATH", "HOME", "ENV", "BASH_ENV"].contains(&name) || starts.iter().any(|start| name.starts_with(start))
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
    let words = Script::parse(command).commands.into_iter().flat_map(|command| command.words);
    let paths = words.map(|word| with_home(&word, user_home));
    let mut scripts =
        paths.filter_map(|path| read_script(Path::new(&path)).filter(|text| is_shell_script(&path, text)));
    command.lines().any(is_inline) || scripts.any(|text| text.lines().any(is_inline))
}

/// Spells out the variables and the `~` that lead to the user's home.
pub(super) fn with_home(text: &str, user_home: &Path) -> String {
    let home = format!("{}/", user_home.display());
    ["~/", "$HOME/", "${HOME}/", "\"$HOME\"/"].iter().fold(text.to_owned(), |text, start| text.replace(start, &home))
}

/// The whole text of the file at an absolute path.
fn read_script(file: &Path) -> Option<String> {
    let found = file.metadata().ok().filter(|_| file.is_absolute())?;
    if !found.is_file() || found.len() > MAX_SCRIPT_BYTES {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_known_to_be_harmless_stays_out_of_the_sandbox() {
        let home = tempfile::tempdir().unwrap();
        std::fs::create_dir(home.path().join("shims")).unwrap();
        for (name, text) in [
            ("notify", "#!/bin/bash\nsay() { notify-send \"$1\"; }\ncase $(jq -r .a) in\n  b) say done;;\nesac"),
            ("outer.sh", "source ~/notify"),
            ("build.sh", "cd \"$CLAUDE_PROJECT_DIR\" && scons"),
            ("log.py", "#!/usr/bin/env python3\nimport json, sys\nprint(json.load(sys.stdin))"),
            ("lint.py", "import subprocess\nsubprocess.run(tool)"),
            ("endless", "#!/bin/sh\n~/endless"),
            ("shims/node", ""),
            ("log.js", "require('fs').appendFileSync('/tmp/log', '')"),
        ] {
            std::fs::write(home.path().join(name), text).unwrap();
        }
        let search_path = home.path().display().to_string();
        let unknown = |command| HookReader::new(home.path(), &search_path).first_unknown(command);
        for (command, word) in [
            (r#""$CLAUDE_PROJECT_DIR"/.claude/hooks/cat"#, "$CLAUDE_PROJECT_DIR/.claude/hooks/cat"),
            ("a-tool-that-no-list-has --fix", "a-tool-that-no-list-has"),
            ("[ -x ./vet ] && ./vet || true", "./vet"),
            ("jq -r .tool_input.file_path | xargs -I {} npx prettier --write {}", "npx"),
            ("bash -c 'cd src; timeout 5 make lint'", "make"),
            ("A=1 sh notify", "notify"),
            ("echo \"$(tup)\" > log", "tup"),
            ("tool=make; $tool", "$tool"),
            ("$(echo make)", "$()"),
            ("jq -r .tool | xargs -I{} {}", "{}"),
            ("eval \"$1\"", "eval"),
            ("env -S 'make lint' cat", "make lint"),
            ("export PATH=bin:$PATH; jq .", "PATH=bin:$PATH"),
            ("git commit -am wip", "git"),
            ("cd sub && git status", "git"),
            ("git branch backup", "git"),
            ("jq . >> commands.log", "commands.log"),
            ("log=$CLAUDE_PROJECT_DIR/log; { date; } &> \"$log\"", "$log"),
            ("log=~/log; log=$(jq -r .cwd); date | tee -a $log", "tee $log"),
            ("cat notes.txt", "cat notes.txt"),
            ("grep -A 2 urgent notes.txt", "grep notes.txt"),
            ("grep -e. notes.txt", "grep notes.txt"),
            ("grep --regexp=. notes.txt", "grep notes.txt"),
            ("grep -v 1 notes.txt", "grep notes.txt"),
            ("ls *.txt | xargs cat", "cat $()"),
            ("file=$(ls *.txt); grep . $file", "grep $file"),
            ("ls | while read file; do tr a b < $file; done", "$file"),
            ("grep -nR urgent", "grep -nR"),
            ("date -f notes.txt", "date -f"),
            ("jq -r --arg a b .version $CLAUDE_PROJECT_DIR/package.json", "jq $CLAUDE_PROJECT_DIR/package.json"),
            ("cut -d = -f 2 .env", "cut .env"),
            ("curl -F log=@build.log localhost", "curl log=@build.log"),
            ("tr a b < $(jq -r .cwd)/notes", "$()/notes"),
            ("export $(jq -r .variables | xargs); date", "export $()"),
            ("jq -r .file | xargs sed -i s/a/b/", "sed $()"),
            ("sed \"s|$file||\"", "sed s|$file||"),
            ("jq -r .message | xargs -I % sh -c 'echo %'", "sh"),
            ("text=$(cat); sh -c \"echo $text\"", "sh"),
            ("osascript -e \"display notification $text\"", "osascript display notification $text"),
            ("[[ $(jq .count) -gt 1 ]]", "[[ $()"),
            ("make() { command make; }; make", "make"),
            ("python3 -c 'import json'", "python3"),
            ("sh ~/build.sh", "scons"),
            ("python3 ~/lint.py", "~/lint.py"),
            ("/project/.venv/bin/python ~/log.py", "/project/.venv/bin/python"),
            ("~/missing.sh", "~/missing.sh"),
            ("~/endless", "~/endless"),
            ("~/shims/node ~/log.js", "~/shims/node"),
        ] {
            assert_eq!(unknown(command).as_deref(), Some(word), "{command}");
        }
        for command in [
            "notify \"$CLAUDE_PROJECT_DIR\"",
            "bash $HOME/outer.sh",
            "~/log.py && python3.12 -u ~/log.py; node ~/log.js",
            "jq -r '(.a // \"b\") | ./c' >> ~/.claude/log.txt 2>&1",
            "notify-send \"Done; make sure (and/or not)\" $(git branch --show-current) # make",
            "osascript -e 'display notification \"Done\"'",
            "dir=$HOME/logs; mkdir -p $dir; cat | sed 's/ *$//' | tee -a $dir/$(date +%F) >/dev/null; echo >&2",
            "file=$(jq -r .transcript_path); tail -n 1 $file | xargs -0 notify-send",
            "bash -c 'text=$(jq -r .message); notify-send \"$text\" $(git rev-parse --abbrev-ref HEAD)'",
            "jq -r --arg key message '.[$key]' | cut -d ' ' -f 2 | grep -iE 'done|failed' | curl -d @- localhost",
            "grep -m 1 -e done -e failed && date +%F",
            "FILE_PATH=$(jq -r .file); [[ $FILE_PATH == *.env ]] && exit 2",
        ] {
            assert_eq!(unknown(command), None, "{command}");
        }
    }
}
