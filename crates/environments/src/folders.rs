//! Checking the folders that a request names, on the machine that has them.
//!
//! A [`machine_probe`] asks an executor about its machine as a whole, here to learn where `~` is.

use std::path::Path;

use drover_config::LOCAL;
use drover_protocol::Folder;
use drover_requests::{
    Error, Result,
    limits::{MAX_NAME_BYTES, check_length, check_size},
};

use crate::{registry::Snapshot, workspace::machine_probe};

const MAX_PATH_BYTES: usize = 4096;
const MAX_FOLDERS: usize = 32;

/// Checks that a folder exists, and resolves its symbolic links, so that moving one later does not move the workspace.
pub async fn resolve_folder(snapshot: &Snapshot, environment: &str, path: &str) -> Result<String> {
    let executor = snapshot.executor(environment)?;
    let invalid = |detail| Error::invalid("no_such_folder", detail);
    let facts = match absolute(path)?.strip_prefix("~") {
        Ok(rest) => match executor.layout(machine_probe(&snapshot.settings)).await {
            Ok(layout) => executor.folder_facts(&layout.user_home.join(rest)).await,
            Err(error) => Err(error),
        },
        Err(_) => executor.folder_facts(Path::new(path)).await,
    };
    match facts {
        Ok(facts) => Ok(facts.folder.to_string_lossy().into_owned()),
        Err(drover_exec::Error::Refused(why)) if environment == LOCAL => Err(invalid(why)),
        Err(drover_exec::Error::Refused(why)) => Err(invalid(format!("in the environment {environment}: {why}"))),
        Err(other) => Err(Error::from_executor(environment, other)),
    }
}

/// The top of the main checkout of the repository that holds a folder. `None` if that is the folder itself, or if the
/// machine cannot say.
pub async fn project_above(snapshot: &Snapshot, environment: &str, folder: &str) -> Option<String> {
    let mut probe = machine_probe(&snapshot.settings);
    probe.projects.push(folder.to_owned());
    let layout = snapshot.executor(environment).ok()?.layout(probe).await.ok()?;
    let project = layout.projects.get(folder)?.to_str()?;
    (project != folder).then(|| project.to_owned())
}

/// Checks that a path is absolute, or starts at `~`.
fn absolute(path: &str) -> Result<&Path> {
    check_length("a folder's path", path, MAX_PATH_BYTES)?;
    let checked = Path::new(path);
    if !checked.is_absolute() && !checked.starts_with("~") {
        return Err(Error::invalid("no_such_folder", format!("the folder {path:?} is not an absolute path")));
    }
    Ok(checked)
}

/// Checks and resolves a session's `add_dirs`.
pub async fn resolve_add_dirs(snapshot: &Snapshot, environment: &str, paths: &[String]) -> Result<Vec<String>> {
    check_size("add_dirs", paths.len(), MAX_FOLDERS, "folders")?;
    futures_util::future::try_join_all(paths.iter().map(|path| resolve_folder(snapshot, environment, path))).await
}

/// Checks and resolves the folders in a session's other environments. `own` is its main environment.
pub async fn resolve_other_environments(
    snapshot: &Snapshot,
    own: &str,
    mut folders: Vec<Folder>,
) -> Result<Vec<Folder>> {
    check_size("environments", folders.len(), MAX_FOLDERS, "folders")?;
    for Folder { environment, path, .. } in &mut folders {
        if environment == own {
            return Err(Error::invalid(
                "bad_environment",
                format!("{own} is the session's own environment; put {path} in add_dirs"),
            ));
        }
        *path = resolve_folder(snapshot, environment, path).await?;
    }
    Ok(folders)
}

/// Checks the folders that skills come from. Neither a root nor its environment need exist yet.
pub fn check_roots(roots: Vec<Folder>) -> Result<Vec<Folder>> {
    check_size("roots", roots.len(), MAX_FOLDERS, "folders")?;
    for root in &roots {
        check_length("an environment's name", &root.environment, MAX_NAME_BYTES)?;
        absolute(&root.path)?;
    }
    let mut seen = std::collections::HashSet::new();
    Ok(roots.into_iter().filter(|root| seen.insert((root.environment.clone(), root.path.clone()))).collect())
}
