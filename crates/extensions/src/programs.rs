//! Names and finds the programs that hooks and MCP servers run, on the machine of Drover's server.

use std::path::{Path, PathBuf};

pub(crate) const SHELLS: [&str; 5] = ["sh", "bash", "dash", "zsh", "ksh"];

/// A program's name without its folder and its version, as in `python3.12` and `tsx@4`.
pub(crate) fn program_name(word: &str) -> &str {
    let name = word.rsplit('/').next().unwrap_or(word);
    name.split('@').next().unwrap_or(name).trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '.')
}

/// The file that a `PATH` gives for a name. Its relative entries start from `cwd`.
pub(crate) fn find_on_path(name: &str, search_path: &str, cwd: &Path) -> Option<PathBuf> {
    std::env::split_paths(search_path).map(|folder| cwd.join(folder).join(name)).find(|path| path.is_file())
}

/// Whether a version manager stands in for this program. That lets a file in the working folder choose what runs.
pub(crate) fn is_shim(program: &Path) -> bool {
    // asdf, mise, pyenv and their like have a folder `shims`. Volta has links to its `volta-shim`.
    program.parent().is_some_and(|folder| folder.ends_with("shims"))
        || program.canonicalize().is_ok_and(|target| target.to_string_lossy().ends_with("-shim"))
}
