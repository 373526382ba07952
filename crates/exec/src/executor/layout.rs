//! The probe of a workspace: what the policy must know of the disk, such as where links lead and which git folders
//! there are.
//!
//! A folder's *project* is the top of its main checkout, which differs for a worktree. [`Scratch`] has the temp
//! folders, caches and agents' homes. The sandbox's *mechanism* is bubblewrap or Landlock. It *closes folders* if a
//! folder can get no new file once a path below it is hidden or denied. A [`Watchlist`] collects the files that a guard
//! watches.

use std::{
    io,
    path::{Path, PathBuf},
};

use crate::{
    files::{checkout_root, globs, resolve_from, resolve_with_links, stat},
    guard::Watchlist,
    sandbox::{self, Scratch},
    wire::{ProbeRequest, WorkspaceLayout},
    worktrees::{git_folders, project_of},
};

pub fn layout(probe: &ProbeRequest, home: &Path, scratch: &Scratch) -> io::Result<WorkspaceLayout> {
    let own = std::env::home_dir().unwrap_or_else(|| "/".into());
    let mut user_homes: Vec<_> = probe
        .user_home
        .iter()
        .chain([&own])
        .map(|home| stat(home).map(|found| found.path))
        .collect::<io::Result<_>>()?;
    user_homes.dedup();
    let cwd = probe.workspace.first().ok_or(io::ErrorKind::InvalidInput)?;
    let resolve = |written: &String| {
        let paths = match Path::new(written).strip_prefix("~") {
            Ok(rest) => user_homes.iter().filter_map(|home| resolve_from(home, rest).ok()).collect(),
            Err(_) => Vec::from_iter(resolve_from(Path::new(""), &cwd.join(written))),
        };
        (written.clone(), paths)
    };
    let mut roots: Vec<_> = probe.workspace.iter().filter_map(|folder| checkout_root(folder)).collect();
    roots.dedup();
    let root = checkout_root(cwd).unwrap_or(cwd).to_owned();
    let project = project_of(home, cwd);
    let checkouts: Vec<_> = probe.workspace.iter().chain([&root, &project]).map(PathBuf::as_path).collect();
    let matches = globs::expand(&probe.globs, &checkouts);
    let projects = probe.projects.iter().map(resolve);
    let mechanism = sandbox::find_mechanism(&probe.choice);
    Ok(WorkspaceLayout {
        closes_folders: mechanism.as_ref().is_ok_and(sandbox::closes_folders),
        sandbox: mechanism,
        home: home.to_owned(),
        temp: scratch.temp(&probe.session),
        cache: scratch.cache(cwd),
        agent_home: scratch.agent_home(&probe.session),
        resolved_paths: probe.paths.iter().map(resolve).chain(matches.paths).collect(),
        has_too_many_matches: matches.is_truncated,
        projects: projects.filter_map(|(written, paths)| Some((written, project_of(home, paths.first()?)))).collect(),
        git: roots.iter().flat_map(|root| git_folders(home, root)).collect(),
        git_files: roots.iter().map(|root| root.join(".git")).filter(|git| git.is_file()).collect(),
        guarded: guarded(probe, &roots, &root, &user_homes[0]),
        project,
        user_home: user_homes[0].clone(),
        root,
    })
}

/// The files that decide what git or Drover will run, which a sandboxed command must not change.
fn guarded(probe: &ProbeRequest, checkouts: &[&Path], root: &Path, user_home: &Path) -> Vec<PathBuf> {
    let mut list = Watchlist::new(user_home);
    list.add_user_settings(&probe.git_settings);
    for top in checkouts.iter() {
        list.add_checkout(top);
    }
    for line in probe.command_lines.iter() {
        list.add_command_line(line, root);
    }
    let is_in_workspace = |path: &Path| probe.workspace.iter().any(|folder| path.starts_with(folder));
    let search_path = probe.search_path.clone().or_else(|| std::env::var("PATH").ok()).unwrap_or_default();
    for folder in std::env::split_paths(&search_path).map(|folder| root.join(folder)) {
        if is_in_workspace(&folder) || is_in_workspace(&resolve_with_links(&folder).0) {
            list.add_search_folder(&folder);
        }
    }
    list.protected_paths().collect()
}
