//! What the policy must know of the disk before it can judge: where things really are.

use std::{
    io,
    path::{Path, PathBuf},
};

use super::{
    facts::{first_line, repository},
    globs, real, real_with_links, stat,
};
use crate::{
    guard::Watchlist,
    sandbox::{self, Scratch},
    wire::{Layout, Survey},
    worktrees::Record,
};

pub fn layout(survey: &Survey, home: &Path, scratch: &Scratch) -> io::Result<Layout> {
    let own = std::env::home_dir().unwrap_or_else(|| "/".into());
    let mut user_homes: Vec<_> = survey
        .user_home
        .iter()
        .chain([&own])
        .map(|home| stat(home).map(|found| found.path))
        .collect::<io::Result<_>>()?;
    user_homes.dedup();
    let cwd = survey.workspace.first().ok_or(io::ErrorKind::InvalidInput)?;
    let resolve = |written: &String| {
        let paths = match Path::new(written).strip_prefix("~") {
            Ok(rest) => user_homes.iter().filter_map(|home| real(home, rest).ok()).collect(),
            Err(_) => Vec::from_iter(real(Path::new(""), &cwd.join(written))),
        };
        (written.clone(), paths)
    };
    let mut roots: Vec<_> = survey.workspace.iter().filter_map(|folder| repository(folder)).collect();
    roots.dedup();
    let root = repository(cwd).unwrap_or(cwd).to_owned();
    let project = project_of(home, cwd);
    let checkouts: Vec<_> = survey.workspace.iter().chain([&root, &project]).map(PathBuf::as_path).collect();
    let matches = globs::expand(&survey.globs, &checkouts);
    let projects = survey.projects.iter().map(resolve);
    let mechanism = sandbox::find(&survey.choice);
    Ok(Layout {
        closes_folders: mechanism.as_ref().is_ok_and(sandbox::closes_folders),
        sandbox: mechanism,
        home: home.to_owned(),
        temp: scratch.temp(&survey.session),
        cache: scratch.cache(cwd),
        agent_home: scratch.agent_home(&survey.session),
        real: survey.paths.iter().map(resolve).chain(matches.paths).collect(),
        has_too_many_matches: matches.is_cut,
        projects: projects.filter_map(|(written, paths)| Some((written, project_of(home, paths.first()?)))).collect(),
        git: roots.iter().flat_map(|root| git_folders(home, root)).collect(),
        git_files: roots.iter().map(|root| root.join(".git")).filter(|git| git.is_file()).collect(),
        guarded: guarded(survey, &roots, &root, &user_homes[0]),
        project,
        user_home: user_homes[0].clone(),
        root,
    })
}

fn guarded(survey: &Survey, checkouts: &[&Path], root: &Path, user_home: &Path) -> Vec<PathBuf> {
    let mut list = Watchlist::new(user_home);
    list.add_user_settings(&survey.git_settings);
    checkouts.iter().for_each(|top| list.add_checkout(top));
    survey.command_lines.iter().for_each(|line| list.add_command_line(line, root));
    let is_in_workspace = |path: &Path| survey.workspace.iter().any(|folder| path.starts_with(folder));
    let search_path = survey.search_path.clone().or_else(|| std::env::var("PATH").ok()).unwrap_or_default();
    for folder in std::env::split_paths(&search_path).map(|folder| root.join(folder)) {
        if is_in_workspace(&folder) || is_in_workspace(&real_with_links(&folder).0) {
            list.add_search_folder(&folder);
        }
    }
    list.fixed().collect()
}

/// The top of a folder's main checkout, or else the folder itself.
pub fn project_of(home: &Path, folder: &Path) -> PathBuf {
    if let Some(record) = Record::of(home, folder) {
        return record.project;
    }
    let root = repository(folder).unwrap_or(folder);
    let main = git_folders(home, root).pop().filter(|git| git.ends_with(".git"));
    main.as_deref().and_then(Path::parent).unwrap_or(root).to_owned()
}

/// A checkout's own git folder, and for a worktree that git links then the one that it shares. They become writable, and an agent may
/// have written the `.git` file, so it is believed only as far as the other end bears it out.
pub fn git_folders(home: &Path, root: &Path) -> Vec<PathBuf> {
    if let Some(record) = Record::of(home, root).filter(|record| record.path(home) == root) {
        return vec![record.git_folder];
    }
    let entry = root.join(".git");
    if entry.symlink_metadata().is_ok_and(|found| found.is_dir()) {
        // While Codex runs a command outside a repository, it keeps an empty one there.
        let is_empty = entry.read_dir().is_ok_and(|mut entries| entries.next().is_none());
        return Vec::from_iter((!is_empty).then_some(entry));
    }
    let find = || {
        let own = root.join(first_line(&entry)?.strip_prefix("gitdir: ")?).canonicalize().ok()?;
        let mut outer = root.ancestors().skip(1).map(|outer| outer.join(".git/modules"));
        if outer.any(|modules| own.starts_with(modules)) {
            return Some(vec![own]);
        }
        let shared = own.parent().filter(|list| list.ends_with("worktrees"))?.parent()?.to_owned();
        let points_back = own.join(first_line(&own.join("gitdir"))?).canonicalize().ok()? == entry;
        (points_back && shared.join("objects").is_dir() && shared.join("HEAD").is_file()).then(|| vec![own, shared])
    };
    find().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_git_folder_is_none_but_one_without_a_head_is() {
        let root = tempfile::tempdir().unwrap();
        let git = root.path().join(".git");
        std::fs::create_dir(&git).unwrap();
        assert!(git_folders(Path::new("/none"), root.path()).is_empty());
        std::fs::create_dir(git.join("hooks")).unwrap();
        assert_eq!(git_folders(Path::new("/none"), root.path()), [git]);
    }
}
