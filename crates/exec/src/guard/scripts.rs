//! Which files a git hook's text, or a command line, runs. It is read as shell code, loosely, since a hook may be in
//! any language.

/// What runs the script that follows it. A version may follow the name, as in `python3.12`.
const INTERPRETERS: [&str; 17] = [
    "sh",
    "bash",
    "dash",
    "zsh",
    "source",
    ".",
    "python",
    "node",
    "deno",
    "bun",
    "tsx",
    "ts-node",
    "ruby",
    "perl",
    "php",
    "pwsh",
    "run-parts",
];
/// The words that may stand before a command. The last two are the keys under which hook managers' YAML has one.
#[rustfmt::skip]
const PREFIXES: [&str; 22] = [
    "exec", "env", "command", "nohup", "time", "if", "elif", "then", "else", "do", "while", "until", "-", "npx", "uv",
    "poetry", "pipenv", "bundle", "xargs", "run", "run:", "entry:",
];
const MAX_FOUND: usize = 200;

/// The modules that Python, or pre-commit, may import by itself. With `-m` it looks in the working folder first.
pub(super) const PYTHON_MODULES: &str = "__future__ abc argparse array ast atexit base64 binascii bisect bz2 calendar cfgv \
    codecs collections concurrent configparser contextlib contextvars copy copyreg csv ctypes dataclasses datetime decimal \
    difflib dis distlib email encodings enum errno fcntl filelock fnmatch functools genericpath getopt getpass gettext glob \
    grp gzip hashlib heapq hmac http identify importlib inspect io ipaddress itertools json keyword linecache locale logging \
    lzma math mmap msvcrt multiprocessing nodeenv nt ntpath numbers opcode operator optparse org os pathlib pickle pkgutil \
    platform platformdirs posixpath pprint pre_commit pty pwd queue quopri random re reprlib resource runpy secrets select \
    selectors shlex shutil signal site socket sqlite3 ssl stat string struct subprocess sysconfig tarfile tempfile termios \
    textwrap threading token tokenize traceback tty types typing typing_extensions unicodedata urllib uuid virtualenv \
    warnings weakref winreg xml yaml zipfile zlib";

/// Something that a text runs.
#[derive(Debug, PartialEq)]
pub(crate) enum Invocation {
    /// A script, or a folder of them. It is relative to the working folder or to the folder of the text itself.
    Path(String),
    /// What a variable is set to. It counts only if it is a script.
    Maybe(String),
    PythonModule(String),
}

pub(crate) fn find_invocations(text: &str) -> Vec<Invocation> {
    let mut found = Vec::new();
    for line in text.lines().filter(|line| !line.trim_start().starts_with('#')) {
        let line = without_folder_lookups(line).replace(['"', '\''], "");
        for command in line.split([';', '|', '&', '(', ')', '`', '!']) {
            read_command(&command.split_whitespace().collect::<Vec<_>>(), &mut found);
        }
    }
    found.truncate(MAX_FOUND);
    found
}

/// Adds what one command, given as its words, runs.
fn read_command(words: &[&str], found: &mut Vec<Invocation>) {
    if let ["for", _, "in", items @ ..] = words {
        found.extend(items.iter().filter_map(|item| Some(Invocation::Path(relative(item.strip_suffix("/*")?)?))));
        return;
    }
    let mut follows_interpreter = false;
    for (position, word) in words.iter().enumerate() {
        let name = word.rsplit('/').next().unwrap_or(word);
        if follows_interpreter && let Some(module) = word.strip_prefix("-m") {
            let module = if module.is_empty() { words.get(position + 1).unwrap_or(&"") } else { module };
            return found.push(Invocation::PythonModule(module.to_owned()));
        } else if word.starts_with('-') || PREFIXES.contains(word) {
            continue;
        } else if let Some((_, value)) = word.split_once('=') {
            found.extend(relative(value).map(Invocation::Maybe));
        } else if name == "."
            || INTERPRETERS.contains(&name.trim_end_matches(|it: char| it.is_ascii_digit() || it == '.'))
        {
            follows_interpreter = true;
        } else if word.starts_with('$') && !word.contains('/') && !follows_interpreter {
            // A variable such as `$PYTHON` is taken for an interpreter.
            follows_interpreter = true;
        } else {
            if word.contains('/') || (follows_interpreter && word.contains('.')) {
                found.extend(relative(word).map(Invocation::Path));
            }
            return;
        }
    }
}

/// Puts a variable in place of each `$(…)` that a slash follows, since that only gives a folder.
fn without_folder_lookups(line: &str) -> String {
    let mut line = line.to_owned();
    while let Some(end) = [")/", ")\"/"].iter().find_map(|end| line.find(end))
        && let Some(start) = line[..end].rfind("$(")
    {
        line.replace_range(start..=end, "$FOLDER");
    }
    line
}

/// A path without any variable that it begins with. `None` if it still has one, or is a pattern.
fn relative(word: &str) -> Option<String> {
    let path = match word.strip_prefix("${").map_or_else(|| word.strip_prefix('$'), |rest| rest.split('}').nth(1)) {
        Some(rest) => rest.split_once('/')?.1,
        None => word,
    };
    (!path.is_empty() && !path.contains(['$', '*', '{', '<', '>', ':', ','])).then(|| path.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_run_is_told_from_what_is_only_named() {
        let path = |path: &str| vec![Invocation::Path(path.to_owned())];
        for (text, expected) in [
            ("./lint --fix src/a.py", path("./lint")),
            ("exec python3.12 -u tools/vet.py", path("tools/vet.py")),
            (r#"sh "$(dirname "$0")/../lint.sh" || exit 1"#, path("../lint.sh")),
            (r#". "${0%/*}/h""#, path("h")),
            ("A=$B node ${ROOT}/a.js", path("a.js")),
            ("for h in hooks.d/*; do sh $h; done", path("hooks.d")),
            ("    entry: scripts/check", path("scripts/check")),
            ("LINT=tools/lint", vec![Invocation::Maybe("tools/lint".into())]),
            (
                r#"exec "$INSTALL_PYTHON" -mpre_commit "${ARGS[@]}""#,
                vec![Invocation::PythonModule("pre_commit".into())],
            ),
            ("ruff check src/a.py && npx eslint src/index.js; pytest tests/test_a.py\n# ./old", vec![]),
        ] {
            assert_eq!(find_invocations(text), expected, "{text}");
        }
    }
}
