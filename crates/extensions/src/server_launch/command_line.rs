//! How a command line finds its code.
//!
//! An MCP server's program has no sandbox, and works in a folder that a stranger or an agent may have written. So Drover
//! must know whether starting it there would run that folder's code, as `python -m` and `npx` do. No list has every
//! such program, so this is not enough for a folder that is not trusted. See `self_contained` for those.

use std::path::Path;

use super::runners::{command_of_uv_run, script_of_tsx};
use crate::programs::{SHELLS, program_name};

/// Programs that read a project's files to decide what to run, or that load code from the working folder.
const PROJECT_RUNNERS: [&str; 43] = [
    "babel-node",
    "bun",
    "bundle",
    "bunx",
    "cargo",
    "composer",
    "conda",
    "corepack",
    "deno",
    "devbox",
    "direnv",
    "docker-compose",
    "dotenv",
    "dotenvx",
    "dotnet",
    "go",
    "gradle",
    "hatch",
    "jiti",
    "just",
    "make",
    "mise",
    "mix",
    "mvn",
    "nix",
    "nix-shell",
    "nodemon",
    "npm",
    "npx",
    "pdm",
    "pipenv",
    "pixi",
    "pnpm",
    "pnpx",
    "poetry",
    "rake",
    "rye",
    "task",
    "ts-node",
    "tsx",
    "uv",
    "vite-node",
    "yarn",
];
/// Programs that run the script which their first argument names.
const INTERPRETERS: [&str; 8] = ["python", "node", "nodejs", "ruby", "perl", "php", "java", "source"];
/// Interpreters' flags that take no value and load nothing.
const PLAIN_FLAGS: [&str; 12] = [
    "-u",
    "-B",
    "-O",
    "-OO",
    "-s",
    "-E",
    "-I",
    "-P",
    "-jar",
    "--no-warnings",
    "--no-deprecation",
    "--enable-source-maps",
];
const SCRIPT_ENDINGS: [&str; 11] = ["js", "mjs", "cjs", "ts", "mts", "py", "rb", "pl", "php", "sh", "jar"];
/// The flags after which `npx`, `uvx` and `pipx` take a package, which may be a folder.
const PACKAGE_FLAGS: [&str; 7] =
    ["-p", "--package", "--from", "--with", "--with-editable", "--with-requirements", "--spec"];

/// What decides which code a command line runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Lookup {
    /// Only the program and its scripts.
    Direct,
    /// `npx`, which looks for its package and its settings in the working folder.
    Npx,
    /// `python -m`, which imports from the working folder. The flag is the word at this index.
    PythonModule(usize),
    /// `uv run`, which reads its project in the working folder. The word at this index begins the command that it runs.
    UvRun(usize),
    /// `tsx`, which reads its settings in the working folder. The word at this index is its script.
    Tsx(usize),
    /// The working folder, in a way that Drover cannot separate from where the program works.
    WorkingFolder,
}

#[derive(Debug, PartialEq)]
pub(super) struct Analysis {
    pub lookup: Lookup,
    /// The indexes of the words that are paths of code.
    pub scripts: Vec<usize>,
    /// How many words at the start belong to a runner such as `uv run`, and not to the server.
    pub runner_words: usize,
}

/// Analyses a command line. `read_script` gives the start of a program or a script, by the word that names it.
pub(super) fn analyse(words: &[String], read_script: impl Fn(usize) -> Option<String>) -> Analysis {
    let mut whole = analyse_program(words, &read_script);
    if let Some(script) = script_of_tsx(words).filter(|script| whole.scripts.contains(script)) {
        whole.lookup = Lookup::Tsx(script);
        whole.runner_words = script;
    } else if let Some(start) = command_of_uv_run(words) {
        // With a list of its own dependencies, a script works only if `uv` itself starts it.
        let lists_dependencies = read_script(start).is_some_and(|text| text.contains("# /// script"));
        let inner = analyse_program(&words[start..], &|index| read_script(start + index));
        whole.lookup = match inner.lookup {
            Lookup::Direct if !lists_dependencies => Lookup::UvRun(start),
            Lookup::PythonModule(flag) => Lookup::PythonModule(start + flag),
            _ => return whole,
        };
        whole.scripts.extend(inner.scripts.iter().map(|index| start + index));
        whole.scripts.sort_unstable();
        whole.scripts.dedup();
        whole.runner_words = start;
    }
    whole
}

fn analyse_program(words: &[String], read_script: &impl Fn(usize) -> Option<String>) -> Analysis {
    let Some(program) = words.first() else {
        return Analysis { lookup: Lookup::Direct, scripts: Vec::new(), runner_words: 0 };
    };
    let mut scripts = Vec::new();
    if program.contains('/') {
        scripts.push(0);
    }
    let name = program_name(program);
    let is_shell = SHELLS.contains(&name);
    let lookup = if is_shell || INTERPRETERS.contains(&name) {
        let is_plain =
            |word: &str| if is_shell { matches!(word, "-e" | "-u" | "-eu" | "-l") } else { is_plain_flag(word) };
        match words.iter().enumerate().skip(1).find(|(_, word)| !is_plain(word)) {
            Some((index, word)) if !word.starts_with('-') => {
                scripts.push(index);
                let is_safe = !is_shell || read_script(index).is_some_and(|text| !shell_uses_folder(&text));
                direct_if(is_safe && !names_runner(&words[index + 1..]))
            }
            Some((index, flag)) if name == "python" && flag == "-m" && index + 1 < words.len() => {
                Lookup::PythonModule(index)
            }
            Some((index, flag)) if is_shell && matches!(flag.as_str(), "-c" | "-lc" | "-ec") => {
                direct_if(!shell_uses_folder(&words[index + 1..].join(" ")))
            }
            _ => Lookup::WorkingFolder,
        }
    } else if matches!(name, "npx" | "uvx" | "pipx") {
        match name {
            _ if names_runner(&words[1..]) || names_local_package(&words[1..]) => Lookup::WorkingFolder,
            "npx" => Lookup::Npx,
            _ => Lookup::Direct,
        }
    } else if matches!(name, "docker" | "podman") {
        // What follows `run` is run in the container.
        direct_if(!words.iter().any(|word| word == "compose" || word == "build"))
    } else {
        // It may be a wrapper: a script, or a program such as `env` that runs its arguments.
        direct_if(!names_runner(words) && !read_script(0).is_some_and(|text| script_uses_folder(&text)))
    };
    // A further argument may be a script too, as in `fastmcp run server.py`.
    let has_inline_script = is_shell && scripts.iter().all(|index| *index == 0);
    if !has_inline_script && !matches!(name, "docker" | "podman") {
        let further = (1..words.len()).filter(|index| is_script_name(&words[*index]) && !scripts.contains(index));
        scripts.extend(further.collect::<Vec<_>>());
    }
    Analysis { lookup, scripts, runner_words: 0 }
}

fn direct_if(is_direct: bool) -> Lookup {
    if is_direct { Lookup::Direct } else { Lookup::WorkingFolder }
}

pub(super) fn is_plain_flag(word: &str) -> bool {
    PLAIN_FLAGS.contains(&word) || ["--max-old-space-size=", "-Xm"].iter().any(|start| word.starts_with(start))
}

pub(super) fn is_script_name(word: &str) -> bool {
    let has_ending = Path::new(word).extension().is_some_and(|ending| SCRIPT_ENDINGS.iter().any(|it| ending == *it));
    has_ending && !word.starts_with(['-', '@']) && !word.contains("://")
}

/// Whether these words start a program that takes its code from the working folder.
fn names_runner(words: &[impl AsRef<str>]) -> bool {
    let words: Vec<_> = words.iter().map(AsRef::as_ref).collect();
    words.iter().enumerate().any(|(index, word)| {
        let name = program_name(word);
        let script = words[index + 1..].iter().find(|word| !is_plain_flag(word));
        let is_interpreter = INTERPRETERS.contains(&name) || SHELLS.contains(&name);
        PROJECT_RUNNERS.contains(&name) || (is_interpreter && script.is_some_and(|it| !it.starts_with(['/', '$', '~'])))
    })
}

/// Whether the package that these arguments name is a relative path, or a shell command.
fn names_local_package(arguments: &[String]) -> bool {
    let is_local = |word: &str| word.starts_with('.') || word.starts_with("file:");
    let is_flag = |word: &str| PACKAGE_FLAGS.contains(&word);
    let first = arguments.iter().find(|word| !word.starts_with('-') && *word != "run");
    first.is_some_and(|word| is_local(word))
        || arguments.first().is_some_and(|word| word == "-c" || word == "--call")
        || arguments
            .windows(2)
            .any(|pair| pair[0] == "--with-requirements" || (is_flag(&pair[0]) && is_local(&pair[1])))
        || arguments
            .iter()
            .filter_map(|word| word.split_once('='))
            .any(|(flag, value)| is_flag(flag) && is_local(value))
}

/// Whether a file that is run as a program takes code from the working folder, as far as its text shows.
fn script_uses_folder(text: &str) -> bool {
    let Some(first_line) = text.strip_prefix("#!").and_then(|rest| rest.lines().next()) else { return false };
    let words: Vec<_> = first_line.split_whitespace().collect();
    if words.iter().any(|word| SHELLS.contains(&program_name(word))) {
        shell_uses_folder(text)
    } else {
        names_runner(&words)
    }
}

/// Whether a shell script may take code from the working folder: it starts such a program, or has a relative path.
fn shell_uses_folder(text: &str) -> bool {
    let is_relative = |word: &&str| {
        let starts_elsewhere = word.starts_with(['/', '$', '~', '-', '@']) || word.contains(['=', ':']);
        let is_below_variable = ["PWD/", "PWD}/", "PROJECT_DIR/", "PROJECT_DIR}/"].iter().any(|it| word.contains(it));
        is_below_variable || (!starts_elsewhere && (word.contains('/') || is_script_name(word)))
    };
    text.lines().filter(|line| !line.trim_start().starts_with('#')).any(|line| {
        let line = line.replace(['"', '\''], "");
        let is_separator = |letter: char| letter.is_whitespace() || ";|&()<>`".contains(letter);
        let words: Vec<_> = line.split(is_separator).filter(|word| !word.is_empty()).collect();
        names_runner(&words) || words.iter().any(is_relative)
    })
}

#[cfg(test)]
mod tests {
    use super::{Lookup::*, *};

    fn check(words: &[&str], script: &str) -> (Lookup, Vec<usize>) {
        let words: Vec<_> = words.iter().map(ToString::to_string).collect();
        let Analysis { lookup, scripts, .. } = analyse(&words, |_| Some(script.to_owned()));
        (lookup, scripts)
    }

    #[test]
    fn a_command_line_shows_where_its_code_comes_from() {
        for (line, lookup, scripts) in [
            ("python3 /srv/s.py plan.json", Direct, vec![1]),
            ("/usr/bin/python3.12 -u tools/s.py", Direct, vec![0, 2]),
            ("php artisan boost:mcp", Direct, vec![1]),
            ("./bin/server --root .", Direct, vec![0]),
            ("uvx mcp-server-git --repository .", Direct, vec![]),
            ("uvx fastmcp run server.py", Direct, vec![3]),
            ("docker run -i image npx server", Direct, vec![]),
            ("npx -y @scope/server-filesystem .", Npx, vec![]),
            ("python -u -m server", PythonModule(2), vec![]),
            ("python -c import(x)", WorkingFolder, vec![]),
            ("node --import tsx /srv/s.ts", WorkingFolder, vec![3]),
            ("npx -y tsx@4 /srv/s.ts", Tsx(3), vec![3]),
            ("tsx watch s.ts", WorkingFolder, vec![2]),
            ("npx ./local", WorkingFolder, vec![]),
            ("uvx --from . server", WorkingFolder, vec![]),
            ("uvx python -m server", WorkingFolder, vec![]),
            ("uv run server", UvRun(2), vec![]),
            ("uv --project /srv run --with=mcp mcp run s.py", UvRun(5), vec![7]),
            ("uv run --frozen python -m server", PythonModule(4), vec![]),
            ("uv run --directory /srv s.py", WorkingFolder, vec![4]),
            ("uv run make server", WorkingFolder, vec![]),
            ("env A=b npx server", WorkingFolder, vec![]),
            ("docker compose run server", WorkingFolder, vec![]),
        ] {
            assert_eq!(check(&line.split(' ').collect::<Vec<_>>(), ""), (lookup, scripts), "{line}");
        }
    }

    #[test]
    fn a_shell_script_is_judged_by_what_it_runs() {
        for (script, lookup) in [
            ("# not npx\npwd >/tmp/a; exec python3 \"$ROOT/s.py\" 2>/dev/null", Direct),
            ("exec npx server", WorkingFolder),
            ("true && python3 -m server", WorkingFolder),
            ("bin/server", WorkingFolder),
            ("node \"$CLAUDE_PROJECT_DIR\"/s.js", WorkingFolder),
        ] {
            assert_eq!(check(&["sh", "-c", script], "").0, lookup, "{script}");
            assert_eq!(check(&["bash", "/srv/run"], script).0, lookup, "{script}");
            assert_eq!(check(&["wrapper"], &format!("#!/usr/bin/env bash\n{script}")).0, lookup, "{script}");
        }
        assert_eq!(check(&["tool"], "#!/usr/bin/env -S uv run\n").0, WorkingFolder);
        assert_eq!(check(&["tool"], "#!/usr/bin/env node\nnpx").0, Direct);
    }
}
