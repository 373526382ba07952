//! Reads the command lines of *runners*: programs such as `uv run` and `npm`, which read a project's files where they
//! start, and then start the server.

use std::path::Path;

use crate::programs::program_name;

/// The flags of `uv run` that take no value, and those that take one.
#[rustfmt::skip]
const UV_SWITCHES: [&str; 12] = [
    "-q", "--quiet", "--frozen", "--locked", "--no-sync", "--offline", "--no-project", "--no-dev", "--isolated",
    "--all-extras", "--active", "--",
];
#[rustfmt::skip]
const UV_OPTIONS: [&str; 11] = [
    "--project", "--with", "--with-editable", "--with-requirements", "-p", "--python", "--extra", "--group", "--package",
    "--env-file", "--index",
];

/// The index of the command that `uv run` is to run. `None` for any other command line, and if a flag is not known.
pub(super) fn command_of_uv_run(words: &[String]) -> Option<usize> {
    if program_name(words.first()?) != "uv" {
        return None;
    }
    let mut has_run = false;
    let mut index = 1;
    loop {
        let word = words.get(index)?.as_str();
        match word.split_once('=') {
            _ if has_run && !word.starts_with('-') => return Some(index),
            None if word == "run" => has_run = true,
            None if UV_SWITCHES.contains(&word) => {}
            None if UV_OPTIONS.contains(&word) => index += 1,
            Some((flag, _)) if UV_OPTIONS.contains(&flag) => {}
            _ => return None,
        }
        index += 1;
    }
}

/// The index of the script that `tsx` is to run, by itself or through `npx`.
pub(super) fn script_of_tsx(words: &[String]) -> Option<usize> {
    let names: Vec<_> = words.iter().map(|word| program_name(word)).collect();
    let index = match names[..] {
        ["tsx", _, ..] => 1,
        ["npx", "tsx", _, ..] => 2,
        ["npx", "-y" | "--yes", "tsx", _, ..] => 3,
        _ => return None,
    };
    Path::new(&words[index]).extension().filter(|_| !words[index].starts_with('-')).map(|_| index)
}

/// The folder that a runner is told to move to, as by `uv run --directory` or `make -C`.
pub(super) fn own_directory(words: &[String]) -> Option<&str> {
    let flags: &[_] = match program_name(words.first()?) {
        "uv" if command_of_uv_run(words).is_none() => &["--directory"],
        "make" => &["-C", "--directory"],
        "npm" => &["--prefix"],
        "pnpm" => &["-C", "--dir"],
        "bun" | "yarn" => &["--cwd"],
        _ => return None,
    };
    words.iter().enumerate().find_map(|(index, word)| match word.split_once('=') {
        Some((flag, folder)) => flags.contains(&flag).then_some(folder),
        None => words.get(index + 1).filter(|_| flags.contains(&word.as_str())).map(String::as_str),
    })
}

/// The file in the working folder that says what this command line runs, as for `npm start` or `make server`.
pub(super) fn build_file(words: &[String]) -> Option<&'static str> {
    let words: Vec<_> = words.iter().map(String::as_str).filter(|word| !["-s", "--silent"].contains(word)).collect();
    let (program, arguments) = words.split_first()?;
    if arguments.iter().any(|word| word.starts_with('-') || word.contains('/')) {
        return None;
    }
    match (program_name(program), arguments) {
        ("npm" | "pnpm" | "yarn" | "bun", ["run" | "start", ..]) => Some("package.json"),
        ("uv", ["run", ..]) => Some("pyproject.toml"),
        ("make", _) => Some("Makefile"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_runner_shows_its_folder_or_its_build_file() {
        for (line, directory, file) in [
            ("uv --directory /srv run s.py", Some("/srv"), None),
            ("bun run --cwd=/srv start", Some("/srv"), None),
            ("uv run server --directory /data", None, None),
            ("npm run --silent mcp", None, Some("package.json")),
            ("npm exec server", None, None),
            ("make server", None, Some("Makefile")),
        ] {
            let words: Vec<_> = line.split(' ').map(str::to_owned).collect();
            assert_eq!((own_directory(&words), build_file(&words)), (directory, file), "{line}");
        }
    }
}
