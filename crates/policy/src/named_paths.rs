//! The paths that a script plainly names, which show where an agent works. No verdict depends on them.

use std::path::{Path, PathBuf};

use crate::{
    PolicyContext,
    policy_context::normalize,
    shell::{analyse, program_name},
};

const MAX_PATHS: usize = 64;
const MAX_WORD_BYTES: usize = 1024;

/// A word of a script that may be a path.
#[derive(Debug, PartialEq)]
pub struct NamedPath {
    /// Absolute. Its links are not resolved.
    pub path: PathBuf,
    /// Whether it is surely a folder, as one that the script goes into is.
    pub is_folder: bool,
}

impl PolicyContext {
    /// The arguments and redirections of a script that starts in `folder`, as paths. It follows `cd`.
    pub fn named_paths(&self, script: &str, folder: &Path) -> Vec<NamedPath> {
        let analysis = analyse(script);
        let locate = |folder: &Path, word: &str| match Path::new(word).strip_prefix("~") {
            Ok(rest) => normalize(&self.user_home.join(rest)),
            Err(_) => normalize(&folder.join(word)),
        };
        let mut folder = folder.to_owned();
        let mut found = Vec::new();
        let mut add = |path: NamedPath| {
            if found.len() < MAX_PATHS && !found.contains(&path) {
                found.push(path);
            }
        };
        for words in &analysis.commands {
            let Some((program, arguments)) = words.split_first() else { continue };
            if program.contains('/') {
                add(NamedPath { path: locate(&folder, program), is_folder: false });
            }
            let mut operands = arguments.iter().filter_map(|word| operand(word));
            match program_name(program) {
                "echo" | "printf" => {}
                "cd" | "pushd" => {
                    folder = locate(&folder, operands.next().unwrap_or("~"));
                    add(NamedPath { path: folder.clone(), is_folder: true });
                }
                _ => {
                    for word in operands {
                        add(NamedPath { path: locate(&folder, word), is_folder: word.ends_with('/') });
                    }
                }
            }
        }
        for word in analysis.reads.iter().chain(&analysis.writes) {
            add(NamedPath { path: locate(&folder, word), is_folder: false });
        }
        found
    }
}

/// The part of an argument that may be a path: all of it, or the value of `--option=value`.
fn operand(word: &str) -> Option<&str> {
    let word = if word.starts_with('-') { word.split_once('=')?.1 } else { word };
    let is_prose = word.contains(' ') && !word.contains('/');
    let is_path = !word.is_empty() && word.len() <= MAX_WORD_BYTES && !word.contains(['\n', '\0']) && !is_prose;
    (is_path && !word.contains("://")).then_some(word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scripts_paths_are_found_from_the_folder_that_it_has_gone_to() {
        let context = PolicyContext { user_home: "/home".into(), ..PolicyContext::default() };
        for (script, expected) in [
            ("cat -n src/a.ts", "/w/src/a.ts"),
            ("cd web && ./build --out=../dist/ > log", "/w/web/ /w/web/build /w/dist/ /w/web/log"),
            ("bash -c 'cat a/b'", "/w/a/b"),
            ("echo src/a; curl https://example.test/a ~/x 'two words'", "/home/x"),
        ] {
            let found = context.named_paths(script, Path::new("/w"));
            let show =
                |named: &NamedPath| format!("{}{}", named.path.display(), if named.is_folder { "/" } else { "" });
            let shown: Vec<_> = found.iter().map(show).filter(|path| !path.contains(' ')).collect();
            assert_eq!(shown.join(" "), expected, "{script}");
        }
    }
}
