//! Keeping an ACP agent out of a repository whose settings it might run.
//!
//! Codex and Claude Code can be told to load nothing from a repository. ACP has no way to say that, and opencode loads a
//! repository's plugins whatever it is told. So such an agent starts there only if the user's settings trust the folder.
//!
//! In the `layout`, `root` is the top of the checkout, and `project` is the top of the main checkout. `git` lists the
//! git folders, so it is empty outside a checkout. The `path` that `stat` gives has its links resolved.

use std::path::{Path, PathBuf};

use drover_config::ExternalAgentSettings;
use drover_environments::Workspace;
use drover_exec::{Executor, Kind, WorkspaceLayout};
use drover_requests::{Error, Result};

const MAX_SETTINGS_BYTES: usize = 1 << 20;
/// Hidden folders that are known to hold no agent's settings. Any other might.
#[rustfmt::skip]
const PLAIN_FOLDERS: [&str; 23] = [
    ".git", ".hg", ".svn", ".jj", ".drover", ".gitlab", ".circleci", ".husky", ".changeset", ".cargo", ".mvn", ".gradle",
    ".yarn", ".idea", ".devcontainer", ".venv", ".tox", ".next", ".cache", ".pytest_cache", ".mypy_cache", ".ruff_cache",
    ".github",
];
/// The paths within [`PLAIN_FOLDERS`] that an agent does read settings from.
const IN_PLAIN_FOLDERS: [&str; 3] = [".github/hooks", ".github/mcp.json", ".github/copilot"];
/// How the names of agents' settings files begin, after any dot.
const SETTINGS_FILES: [&str; 5] = ["mcp", "opencode", "kilo", "crush", "aider"];
const SETTINGS_ENDINGS: [&str; 5] = [".json", ".jsonc", ".toml", ".yaml", ".yml"];

/// Fails, saying what to do, if the agent might run something from the workspace.
pub(super) async fn check(
    workspace: &Workspace,
    layout: &WorkspaceLayout,
    name: &str,
    agent: &ExternalAgentSettings,
) -> Result<()> {
    let failure = |error| workspace.executor_error(error);
    for trusted in &agent.trusted {
        let trusted = trusted.strip_prefix("~").map_or_else(|_| trusted.clone(), |rest| layout.user_home.join(rest));
        if workspace.executor.stat(&trusted).await.map_err(failure)?.path == layout.project {
            return Ok(());
        }
    }
    let is_opencode = agent.is_opencode();
    let own_names = [name.to_lowercase(), file_name(Path::new(&agent.command_line()[0]))];
    let cwd = workspace.folders.first().map_or("/", String::as_str);
    let cwd = workspace.executor.stat(Path::new(cwd)).await.map_err(failure)?.path;
    // Outside a checkout, opencode looks all the way up.
    let top = if is_opencode && layout.git.is_empty() { Path::new("/") } else { &layout.root };
    // What is in the home folder itself is the user's own.
    for folder in
        cwd.ancestors().take_while(|folder| folder.starts_with(top)).filter(|folder| *folder != layout.user_home)
    {
        let found = if is_opencode {
            opencodes_plugins(&workspace.executor, folder).await
        } else {
            any_settings(&workspace.executor, folder, &own_names).await
        };
        if let Some(path) = found.map_err(failure)? {
            return Err(Error::internal(format!(
                "the agent {name} might run what {} declares, and Drover cannot stop it from loading that; use \
                 another agent, or review it and add `trusted = [{:?}]` to [agents.{name}] in config.toml",
                path.display(),
                layout.project,
            )));
        }
    }
    Ok(())
}

/// The first file or folder that an agent might run something from.
type Found = std::result::Result<Option<PathBuf>, drover_exec::Error>;

/// Finds a plugin of opencode in `folder`, or a settings file that may name one.
async fn opencodes_plugins(executor: &Executor, folder: &Path) -> Found {
    for path in [".opencode/plugin", ".opencode/plugins"].map(|name| folder.join(name)) {
        if executor.stat(&path).await?.kind != Kind::Missing {
            return Ok(Some(path));
        }
    }
    for name in ["opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc"] {
        let path = folder.join(name);
        let file = executor.stat(&path).await?;
        if file.kind == Kind::Missing {
            continue;
        }
        if file.kind != Kind::File || file.size > MAX_SETTINGS_BYTES as u64 {
            return Ok(Some(path));
        }
        let bytes = executor.read(&file.path, 0, MAX_SETTINGS_BYTES).await?.bytes;
        if may_name_plugins(&String::from_utf8_lossy(&bytes)) {
            return Ok(Some(path));
        }
    }
    Ok(None)
}

/// Whether opencode's settings may have a `plugin` key. Any escape counts, since a key can be spelled with escapes.
fn may_name_plugins(settings: &str) -> bool {
    settings.contains("\"plugin") || settings.contains("\\u00")
}

/// Finds anything in `folder` that may be an agent's settings. `own_names` are the names of the agent and its program,
/// which its settings file may be called after.
async fn any_settings(executor: &Executor, folder: &Path, own_names: &[String]) -> Found {
    let entries = executor.entries(folder).await?;
    for entry in entries.iter().map(|entry| entry.trim_end_matches('/')) {
        let path = folder.join(entry);
        let is_strange = entry.starts_with('.') && !PLAIN_FOLDERS.contains(&entry);
        if is_settings_file(entry, own_names) || (is_strange && executor.stat(&path).await?.kind == Kind::Folder) {
            return Ok(Some(path));
        }
    }
    for path in IN_PLAIN_FOLDERS.map(|name| folder.join(name)) {
        if executor.stat(&path).await?.kind != Kind::Missing {
            return Ok(Some(path));
        }
    }
    Ok(None)
}

fn is_settings_file(name: &str, own_names: &[String]) -> bool {
    let name = name.to_lowercase();
    let bare = name.trim_start_matches('.');
    let mut starts = SETTINGS_FILES.into_iter().chain(own_names.iter().map(String::as_str));
    let looks_like_settings = name.starts_with('.') || SETTINGS_ENDINGS.iter().any(|ending| name.ends_with(ending));
    looks_like_settings && starts.any(|start| bare.starts_with(start))
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().to_lowercase()
}
