//! Whether a hook's script in Python or JavaScript is *harmless*: it uses only standard modules that load no code,
//! starts no program that might, and opens no file in the project. The script is the user's own, so it is not expected to hide what it does.

#[rustfmt::skip]
const PYTHON_MODULES: [&str; 24] = [
    "__future__", "argparse", "collections", "csv", "dataclasses", "datetime", "fcntl", "fnmatch", "hashlib", "json",
    "logging", "os", "pathlib", "platform", "random", "re", "shlex", "shutil", "subprocess", "sys", "textwrap", "time",
    "typing", "urllib",
];
/// With these, the modules above can still run code.
const PYTHON_RUNNERS: [&str; 10] = [
    "__import__",
    "eval(",
    "exec(",
    "os.exec",
    "os.popen",
    "os.posix_spawn",
    "os.spawn",
    "os.system",
    "shell=True",
    "sys.path",
];
const NODE_MODULES: [&str; 10] = ["crypto", "fs", "http", "https", "os", "path", "process", "readline", "url", "util"];
/// The calls that open or change a file, in either language.
#[rustfmt::skip]
const FILE_CALLS: [&str; 15] = [
    "open(", "openSync(", "read_text(", "read_bytes(", "write_text(", "write_bytes(", "shutil.copy", "shutil.move",
    "FileHandler(", "filename=", "readFile", "createReadStream", "appendFile", "writeFile", "createWriteStream",
];
/// What shows that a script builds a path outside the project, and what shows that it builds one inside.
const OUTSIDE_PATHS: [&str; 7] = ["expanduser(", "home()", "homedir(", "HOME", "__file__", "__dirname", "/tmp/"];
const PROJECT_PATHS: [&str; 2] = ["cwd(", "CLAUDE_PROJECT_DIR"];

/// `programs` are those that the script may start.
pub(super) fn is_harmless_python(code: &str, programs: &[&str]) -> bool {
    let starts_known_program = |rest: &str| {
        let after_name = rest.trim_start_matches(|letter: char| letter.is_alphanumeric() || letter == '_');
        // A name that is not called is a constant or an exception, such as `PIPE`.
        let Some(arguments) = after_name.strip_prefix('(') else { return rest.starts_with(char::is_uppercase) };
        arguments.trim_start().strip_prefix('[').and_then(first_string).is_some_and(|name| programs.contains(&name))
    };
    code.lines()
        .filter(|line| !line.trim_start().starts_with('#'))
        .flat_map(|line| line.split([';', ':']))
        .all(imports_known)
        && !PYTHON_RUNNERS.iter().any(|runner| code.contains(runner))
        && !may_open_project_file(code)
        && code.split("subprocess.").skip(1).all(starts_known_program)
}

/// Whether a statement is no import, or one of known modules. `os` and `subprocess` must keep their names.
fn imports_known(statement: &str) -> bool {
    let is_known = |module: &str| PYTHON_MODULES.contains(&module.split('.').next().unwrap_or_default());
    let may_be_renamed = |module: &str| is_known(module) && !["os", "subprocess", "sys"].contains(&module);
    let words: Vec<_> =
        statement.split('#').next().unwrap_or_default().split([' ', '\t', ',']).filter(|it| !it.is_empty()).collect();
    match words[..] {
        ["import", module, "as", _] | ["from", module, "import", ..] => may_be_renamed(module),
        ["import", ref modules @ ..] => modules.iter().all(|module| is_known(module)),
        _ => true,
    }
}

pub(super) fn is_harmless_javascript(code: &str) -> bool {
    let is_known =
        |name: &str| NODE_MODULES.contains(&name.trim_start_matches("node:").split('/').next().unwrap_or_default());
    let after = |start| code.split(start).skip(1).map(first_string);
    // A call must name its module in a string. The two words also occur in comments, with no string after them.
    after("require(").chain(after("import(")).all(|name| name.is_some_and(is_known))
        && after("import").chain(after("from")).all(|name| name.is_none_or(is_known))
        && !may_open_project_file(code)
        && !["eval(", "Function(", "getBuiltinModule", "dlopen"].iter().any(|runner| code.contains(runner))
}

/// Whether a script opens files that are not plainly outside the project. A file in the project may be a link to any other.
fn may_open_project_file(code: &str) -> bool {
    // These open no file: the second reads the standard input.
    let code = code.replace("urlopen(", "").replace("readFileSync(0", "");
    let has_any = |texts: &[&str]| texts.iter().any(|text| code.contains(text));
    let after_calls = FILE_CALLS.iter().flat_map(|call| code.split(call).skip(1));
    // The path of each call, if it is written out. In `path.open("a")`, the string is a mode.
    let mut paths = after_calls.map(|rest| {
        let argument = rest.trim_start_matches("Sync").trim_start_matches('(');
        first_string(argument).filter(|text| !text.chars().all(|letter| "rwabt+".contains(letter)))
    });
    let builds_safe_paths = has_any(&OUTSIDE_PATHS) && !has_any(&PROJECT_PATHS);
    paths.any(|path| path.map_or(!builds_safe_paths, |path| !path.starts_with('/')))
}

/// The content of the string with which the text begins.
fn first_string(text: &str) -> Option<&str> {
    text.trim_start().strip_prefix(['"', '\''])?.split(['"', '\'']).next()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_that_can_run_other_code_is_not_harmless() {
        for (code, expected) in [
            ("import json, os.path\nfrom datetime import datetime as when  # now", true),
            ("import subprocess\nsubprocess.run(\n  ['say', text], stdout=subprocess.DEVNULL)", true),
            ("import subprocess\nsubprocess.run(['scons'])", false),
            ("import subprocess\nrun = subprocess.run", false),
            ("from subprocess import run", false),
            ("import subprocess as sp", false),
            ("import os; os.system('say')", false),
            ("try: import pylint\nexcept: pass", false),
            ("from . import helper", false),
            ("open('calls.log', 'a')", false),
            ("(Path.cwd() / 'calls.log').open('a')", false),
            ("open(os.path.join(event['cwd'], 'calls.log'), 'a')", false),
            ("(Path.home() / 'calls.log').open('a'); open('/var/log/calls')", true),
        ] {
            assert_eq!(is_harmless_python(code, &["say"]), expected, "{code}");
        }
        for (code, expected) in [
            ("import fs from 'node:fs' // from stdin\nconst os = require(\"os\"); fs.readFileSync(0, 'utf8')", true),
            ("console.log(require('fs').readFileSync('notes.txt', 'utf8'))", false),
            ("const {execSync} = require('child_process')", false),
            ("import './helper.js'", false),
            ("require('fs').appendFileSync('calls.log', text)", false),
            ("await import(process.cwd() + '/config.js')", false),
        ] {
            assert_eq!(is_harmless_javascript(code), expected, "{code}");
        }
    }
}
