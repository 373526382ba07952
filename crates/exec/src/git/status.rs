//! `git status` for a repository that nobody has trusted.
//!
//! In a repository's own git folder, the command would run the filters that its settings name. So it gets a git folder
//! that is made for the moment, and that borrows only the index and the objects. It writes to neither.

use std::{fs, io, os::unix::fs::symlink, path::Path, time::Duration};

use super::{attempt_with_timeout, config, in_repository, refs};
use crate::{
    files::{checkout_root, git_folder, resolve_with_links},
    wire::{GitStatus, GitStatusEntry},
};

const MAX_ENTRIES: usize = 100;
const TIMEOUT: Duration = Duration::from_secs(5);
/// The repository's settings that say how to compare its files. None of them names a program.
#[rustfmt::skip]
const KEPT_SETTINGS: [&str; 10] = [
    "core.repositoryformatversion", "extensions.objectformat", "core.filemode", "core.ignorecase", "core.symlinks",
    "core.precomposeunicode", "core.autocrlf", "core.eol", "core.sparsecheckout", "core.sparsecheckoutcone",
];

/// The status of the paths in a folder of a checkout. Submodules are left out, since git would run in each. It blocks.
pub(crate) fn status(folder: &Path) -> io::Result<GitStatus> {
    let root = checkout_root(folder).ok_or_else(|| io::Error::other("it is not in a git repository"))?;
    // `real` is the checkout's git folder, with links resolved. `common` holds its refs, objects and settings, and is
    // another folder only for a linked worktree.
    let real = resolve_with_links(&git_folder(root)).0;
    let common = refs::common_folder(&real);
    let stand_in = tempfile::tempdir()?;
    fill_git_folder(stand_in.path(), &real, &common)?;

    let mut git = in_repository(stand_in.path());
    git.current_dir(folder).env("GIT_WORK_TREE", root).env("GIT_OPTIONAL_LOCKS", "0");
    git.env("GIT_INDEX_FILE", real.join("index")).env("GIT_OBJECT_DIRECTORY", common.join("objects"));
    if let Some(home) = std::env::home_dir() {
        git.arg("-c").arg(format!("core.excludesFile={}", home.join(".config/git/ignore").display()));
    }
    git.args(["status", "--porcelain", "-z", "--no-renames", "--ignore-submodules=all", "--", "."]);
    let listed = attempt_with_timeout(&mut git, TIMEOUT)?.ok_or_else(|| io::Error::other("git status failed"))?;

    let listed = String::from_utf8_lossy(&listed);
    let mut lines = listed.split_terminator('\0');
    let entry = |line: &str| {
        let path = root.join(line.get(3..)?).display().to_string();
        Some(GitStatusEntry { code: line.get(..2)?.to_owned(), path })
    };
    let entries = lines.by_ref().take(MAX_ENTRIES).filter_map(entry).collect();
    Ok(GitStatus { entries, left_out: lines.count() })
}

/// Makes a git folder that is at the same commit as `real`. `common` holds the settings of that one.
fn fill_git_folder(stand_in: &Path, real: &Path, common: &Path) -> io::Result<()> {
    let commit = attempt_with_timeout(in_repository(real).args(["rev-parse", "--verify", "--quiet", "HEAD"]), TIMEOUT)?;
    fs::write(stand_in.join("HEAD"), commit.unwrap_or_else(|| b"ref: refs/heads/unborn\n".to_vec()))?;
    fs::create_dir(stand_in.join("refs"))?;
    fs::create_dir(stand_in.join("info"))?;
    fs::write(stand_in.join("info/exclude"), refs::text(&common.join("info/exclude")).unwrap_or_default())?;
    let settings = config::parse(refs::text(&common.join("config")).unwrap_or_default().as_bytes())?;
    let kept = settings.iter().filter(|entry| KEPT_SETTINGS.contains(&entry.key.as_str()));
    fs::write(stand_in.join("config"), config::render(kept))?;
    // A split index keeps most of its entries in a `sharedindex.*` file, which git looks for in the git folder.
    for entry in fs::read_dir(real)?.flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(b"sharedindex.") {
            symlink(entry.path(), stand_in.join(entry.file_name()))?;
        }
    }
    Ok(())
}
