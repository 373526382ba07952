//! Which command lines may start in a folder that is not trusted.
//!
//! A command line is *self-contained* if it starts a server, and no tool that might look for a build file or a script in
//! the working folder. Whatever is not recognised here is taken to be such a tool. A package's name, or
//! the lack of arguments, proves nothing: `npx gulp` runs the folder's `gulpfile.js`.

use super::command_line::{is_plain_flag, is_script_name};
use crate::programs::{SHELLS, program_name};

/// The interpreters that load nothing from the working folder for a script elsewhere. PHP, Ruby and Java do.
const PLAIN_INTERPRETERS: [&str; 3] = ["python", "node", "nodejs"];
/// The shell commands that run no other.
const PLAIN_COMMANDS: [&str; 13] =
    ["[", "cd", "dirname", "echo", "exit", "export", "fi", "printf", "pwd", "set", "test", "true", "unset"];
/// The reference servers of the MCP project, on npm and on PyPI.
const NPM_SERVERS: &str = "@modelcontextprotocol/server-";
const PYPI_SERVERS: [&str; 3] = ["mcp-server-fetch", "mcp-server-git", "mcp-server-time"];
/// The words that may stand before a shell command.
const PREFIXES: [&str; 4] = ["exec", "if", "then", "else"];

/// Looks at the programs and scripts that a command line names.
pub(super) trait Files {
    /// The start of the program or script that the word at this index names. A compiled program has none.
    fn script(&self, index: usize) -> Option<String>;
    /// Whether a version manager stands in for this program. That lets a file in the working folder choose what runs.
    fn is_shim(&self, program: &str) -> bool;
}

pub(super) fn is_self_contained(words: &[String], files: &impl Files) -> bool {
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    let Some((program, arguments)) = words.split_first() else { return false };
    match (program_name(program), operands(arguments)) {
        // It is started in the folder of its code, so a shim does no harm.
        ("npx", [package, ..]) => package.starts_with(NPM_SERVERS),
        _ if files.is_shim(program) => false,
        ("uvx", [package, ..]) => PYPI_SERVERS.contains(&package.split(['@', '=']).next().unwrap_or_default()),
        ("docker" | "podman", [action, rest @ ..]) => {
            // A relative path may bring the folder's code or settings into the container.
            let is_relative = |word: &&str| word.starts_with('.') || word.contains("=.");
            ["run", "exec", "mcp"].contains(action) && !rest.iter().any(is_relative)
        }
        (name, _) if SHELLS.contains(&name) => match arguments {
            ["-c", script, ..] => is_plain_shell(script, files),
            _ => files.script(1).is_some_and(|script| is_plain_shell(&script, files)),
        },
        (name, _) if PLAIN_INTERPRETERS.contains(&name) => script_of(&words, files).is_some(),
        _ => files.script(0).is_some_and(|script| is_plain_script(&script, is_script_name(program), files)),
    }
}

/// The arguments from the first that is not a harmless flag.
fn operands<'a>(arguments: &'a [&'a str]) -> &'a [&'a str] {
    let is_harmless = |word: &str| is_plain_flag(word) || ["-y", "--yes", "-q", "--offline"].contains(&word);
    &arguments[arguments.iter().take_while(|word| is_harmless(word)).count()..]
}

/// The script, if these words have a plain interpreter run one.
fn script_of<'a>(words: &'a [&'a str], files: &impl Files) -> Option<&'a str> {
    let (program, arguments) = words.split_first()?;
    let script = operands(arguments).first()?;
    (is_plain_interpreter(program, files) && !script.starts_with('-')).then_some(*script)
}

fn is_plain_interpreter(program: &str, files: &impl Files) -> bool {
    PLAIN_INTERPRETERS.contains(&program_name(program)) && !files.is_shim(program)
}

/// Judges a program that is a script, by the interpreter in its first line. One whose name has no ending, as an
/// installed tool's has not, must be a shell script.
fn is_plain_script(script: &str, has_ending: bool, files: &impl Files) -> bool {
    let first_line = script.lines().next().unwrap_or_default().trim_start_matches("#!");
    match first_line.split_whitespace().find(|word| program_name(word) != "env") {
        Some(shell) if SHELLS.contains(&program_name(shell)) => is_plain_shell(script, files),
        Some(interpreter) => has_ending && is_plain_interpreter(interpreter, files),
        None => false,
    }
}

/// Whether each command of a shell script runs no other, or runs a script with a plain interpreter.
fn is_plain_shell(script: &str, files: &impl Files) -> bool {
    // These could have an interpreter look in the working folder.
    if ["PATH=", "NODE_OPTIONS="].iter().any(|assignment| script.contains(assignment)) {
        return false;
    }
    let lines = script.lines().filter(|line| !line.trim_start().starts_with('#'));
    lines.map(|line| line.replace(['"', '\''], "").replace(">&", ">")).all(|line| {
        line.split([';', '|', '&', '(', ')', '`']).all(|command| {
            let is_prefix = |word: &&str| PREFIXES.contains(word) || word.contains('=');
            let words: Vec<_> = command.split_whitespace().skip_while(is_prefix).collect();
            // A bare variable, such as `$@`, may stand for anything.
            words.first().is_none_or(|name| PLAIN_COMMANDS.contains(name))
                || script_of(&words, files).is_some_and(|path| path.contains('/'))
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every word names a file with this text, and programs in a folder `shims` are shims.
    struct Text(Option<String>);

    impl Files for Text {
        fn script(&self, _: usize) -> Option<String> {
            self.0.clone()
        }

        fn is_shim(&self, program: &str) -> bool {
            program.contains("shims/")
        }
    }

    fn check(words: &[&str], script: Option<&str>) -> bool {
        let words: Vec<_> = words.iter().map(ToString::to_string).collect();
        is_self_contained(&words, &Text(script.map(str::to_owned)))
    }

    #[test]
    fn only_what_is_recognised_as_a_server_is_self_contained() {
        let servers = "python3 -u /srv/s.py plan, node s.js stdio, npx -y @modelcontextprotocol/server-filesystem ., \
            uvx mcp-server-git==1.0 -r ., docker run -i image";
        let others = "mcp-launcher stdio, /opt/server, npx -y gulp, uvx some-mcp, python -m mcp_server, \
            docker run -v .:/app image, npx @modelcontextprotocol/inspector, \
            sbt run, ninja -C ., Rscript /srv/s.R, php /srv/s.php, ruby /srv/s.rb, java -jar /srv/s.jar, \
            npx -y gulp serve, npx -p mcp tool, uvx tox -e mcp, pipx run server, python -m flask run, fastmcp run, \
            docker buildx bake, /shims/node /srv/s.js, /shims/mcp-server";
        for (lines, expected) in [(servers, true), (others, false)] {
            for line in lines.split(", ") {
                assert_eq!(check(&line.split(' ').collect::<Vec<_>>(), None), expected, "{line}");
            }
        }
    }

    #[test]
    fn a_script_is_judged_by_all_that_it_runs() {
        for (script, expected) in [
            ("# sbt\nset -e; pwd >/tmp/a\nA=1 exec python3 \"$ROOT/s.py\" 2>&1", true),
            ("cd /srv && exec sbt run", false),
            ("echo $(ninja)", false),
            (". .env; node /srv/s.js", false),
            ("exec python3 \"$@\"", false),
            ("PYTHONPATH=. python3 /srv/s.py", false),
            ("exec /shims/node /srv/s.js", false),
        ] {
            assert_eq!(check(&["sh", "-c", script], None), expected, "{script}");
            assert_eq!(check(&["bash", "/srv/run"], Some(script)), expected, "{script}");
            assert_eq!(check(&["mcp-wrapper"], Some(&format!("#!/usr/bin/env bash\n{script}"))), expected, "{script}");
        }
        assert!(check(&["/srv/s.py"], Some("#!/usr/bin/env python3\n")));
        assert!(!check(&["mcp-tox"], Some("#!/usr/bin/env python3\n")));
        assert!(!check(&["mcp-server"], Some("#!/usr/bin/env ruby\n")));
    }
}
