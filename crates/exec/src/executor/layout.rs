//! The probe of a workspace: what the policy must know of the disk, such as where links lead and which git folders
//! there are.
//!
//! A folder's *project* is the top of its main checkout, which differs for a worktree. The *scratch* folder has the
//! temp folders, caches and private homes. The sandbox's *mechanism* is what enforces it. It *closes folders* if a
//! folder can get no new file once a path below it is hidden or denied. A [`Watchlist`] collects the files that a guard
//! watches.

use std::{
    cell::RefCell,
    collections::HashMap,
    io,
    path::{Path, PathBuf},
};

use crate::{
    files::{checkout_root, globs, resolve_from, resolve_with_links, stat},
    guard::Watchlist,
    sandbox::{self, OVERLAY_UPPER, Sandboxes},
    wire::{Mechanism, ProbeRequest, WorkspaceLayout},
    worktrees::{git_folders, origin_of, project_of},
};

/// Probes a workspace. `home` is Drover's home. It blocks.
pub fn layout(probe: &ProbeRequest, home: &Path, sandboxes: &Sandboxes) -> io::Result<WorkspaceLayout> {
    let scratch = &sandboxes.scratch;
    // The caller's `HOME` comes first. The executor's own may differ, and its credentials must be hidden too.
    let own_home = std::env::home_dir().unwrap_or_else(|| "/".into());
    let mut user_homes: Vec<_> = probe
        .user_home
        .iter()
        .chain([&own_home])
        .map(|home| stat(home).map(|found| found.path))
        .collect::<io::Result<_>>()?;
    user_homes.dedup();
    let cwd = probe.workspace.first().ok_or(io::ErrorKind::InvalidInput)?;
    // Most of the paths lie in a few folders of the home, and each folder is resolved once.
    let folders = RefCell::new(HashMap::new());
    let resolve_in_home = |home: &Path, rest: &Path| {
        let Some((folder, name)) = rest.parent().zip(rest.file_name()) else { return resolve_from(home, rest).ok() };
        let mut folders = folders.borrow_mut();
        let real = folders.entry(home.join(folder)).or_insert_with(|| resolve_from(home, folder).ok());
        resolve_from(real.as_ref()?, name.as_ref()).ok()
    };
    // Pairs a path, as the request spells it, with where it leads. One that begins with `~` leads into each home.
    let resolve = |written: &String| {
        let paths = match Path::new(written).strip_prefix("~") {
            Ok(rest) => user_homes.iter().filter_map(|home| resolve_in_home(home, rest)).collect(),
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
    let mechanism = sandboxes.mechanism(&probe.choice);
    let has_private_home = mechanism == Ok(Mechanism::Namespaces);
    Ok(WorkspaceLayout {
        closes_folders: mechanism.as_ref().is_ok_and(sandbox::closes_folders),
        sandbox: mechanism,
        home: home.to_owned(),
        temp: scratch.temp(&probe.session),
        cache: scratch.cache(cwd),
        agent_home: scratch.agent_home(&probe.session),
        // A private home is an overlay on the user's. Its `OVERLAY_UPPER` folder has what commands have written there.
        private_home: has_private_home.then(|| scratch.private_home(&project, &user_homes[0]).join(OVERLAY_UPPER)),
        private_files: private_files(probe, home, &user_homes),
        resolved_paths: probe.paths.iter().map(resolve).chain(matches.paths).collect(),
        has_too_many_matches: matches.is_truncated,
        projects: projects.filter_map(|(written, paths)| Some((written, project_of(home, paths.first()?)))).collect(),
        git: roots.iter().flat_map(|root| git_folders(home, root)).collect(),
        git_files: roots.iter().map(|root| root.join(".git")).filter(|git| git.is_file()).collect(),
        guarded: guarded(probe, &roots, &root, &user_homes[0]),
        project,
        origin: origin_of(home, &root),
        user_home: user_homes[0].clone(),
        root,
    })
}

/// The paths in the home's dot-folders that only their owner may read, which probably hold logins. Those of the
/// workspace, the `PATH` and Drover's own home are left out.
fn private_files(probe: &ProbeRequest, home: &Path, user_homes: &[PathBuf]) -> Vec<PathBuf> {
    let programs: Vec<_> = std::env::split_paths(&search_path(probe)).collect();
    let mut found: Vec<_> =
        user_homes.iter().flat_map(|user_home| sandbox::private_files(user_home, &programs)).collect();
    let is_in_workspace = |path: &Path| {
        let mut folders = probe.workspace.iter().filter(|folder| user_homes.iter().all(|it| !it.starts_with(folder)));
        folders.any(|folder| path.starts_with(folder))
    };
    found.retain(|path| !path.starts_with(home) && !is_in_workspace(path));
    found.sort();
    found
}

fn search_path(probe: &ProbeRequest) -> String {
    probe.search_path.clone().or_else(|| std::env::var("PATH").ok()).unwrap_or_default()
}

/// The files that decide what git or Drover will run, which a sandboxed command must not change.
fn guarded(probe: &ProbeRequest, checkouts: &[&Path], root: &Path, user_home: &Path) -> Vec<PathBuf> {
    let mut list = Watchlist::new(user_home);
    // `git_settings` are the files of git's settings that the session's variables name.
    list.add_user_settings(&probe.git_settings);
    for top in checkouts.iter() {
        list.add_checkout(top);
    }
    list.add_user_home();
    // Drover runs these lines with no sandbox, so the scripts that they name are guarded.
    for line in probe.command_lines.iter() {
        list.add_command_line(line, root);
    }
    let is_in_workspace = |path: &Path| probe.workspace.iter().any(|folder| path.starts_with(folder));
    for folder in std::env::split_paths(&search_path(probe)).map(|folder| root.join(folder)) {
        if is_in_workspace(&folder) || is_in_workspace(&resolve_with_links(&folder).0) {
            list.add_search_folder(&folder);
        }
    }
    list.protected_paths().collect()
}
