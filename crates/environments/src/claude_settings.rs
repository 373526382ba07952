//! Finds and reads Claude Code's settings files: an administrator's, the user's and the repository's.
//!
//! In the `layout`, `root` is the top of this checkout, and `project` is that of the main one. `origin` is the user's
//! checkout that one of Drover's worktrees was made from, or else `root`. A gathered file's `start_index` says which of
//! the requested paths it is, or lies in.

use std::path::{Path, PathBuf};

use drover_config::{AgentKind, KeySource, Settings, expand, read_document, variable};
use drover_exec::{Executor, FileFilter, Gather, Gathered, WorkspaceLayout};
use drover_protocol::{SessionCreated, Variables};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Claude Code adds every approval to `settings.local.json`, so that can be long.
pub(crate) const MAX_SETTINGS_BYTES: usize = 1 << 20;
pub(crate) const SHARED_SETTINGS: &str = ".claude/settings.json";
pub(crate) const LOCAL_SETTINGS: &str = ".claude/settings.local.json";
/// An administrator's file, and the folder with more of them.
const MANAGED_SETTINGS: [&str; 2] = ["/etc/claude-code/managed-settings.json", "/etc/claude-code/managed-settings.d"];

/// The path of one of Claude Code's settings files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SettingsFile {
    pub path: PathBuf,
    /// Whether it is the user's own.
    pub is_users: bool,
    /// Whether it is an administrator's. A file that is neither is the repository's.
    #[serde(default)]
    pub is_managed: bool,
}

/// A settings file that exists, with its content.
#[derive(Clone, Debug)]
pub struct ClaudeSettings {
    pub file: SettingsFile,
    /// Its path, with links resolved.
    pub resolved_path: PathBuf,
    /// A JSON object, or why the file is none.
    pub document: Result<Value, String>,
    /// Whether it is a file of the user's that Claude Code would not read, since its variables name another.
    pub is_superseded: bool,
    /// Whether it lies on the server's machine.
    pub is_on_server: bool,
}

/// The settings of a session's Claude Code, if `agents.NAME.env` gives that a folder of its own. They hold beside the
/// user's usual ones.
#[derive(Clone, Debug)]
pub struct AgentsSettings {
    pub file: SettingsFile,
    /// The variables that name the folder. The file's hooks need them too.
    pub variables: Variables,
}

impl AgentsSettings {
    /// `inherited` are the session's variables. Through the gateway, Claude Code reads no settings.
    pub(crate) fn of(settings: &Settings, session: &SessionCreated, inherited: Option<&Variables>) -> Option<Self> {
        if session.model.is_some() {
            return None;
        }
        let agent = settings.agents().remove(&session.agent).filter(|agent| agent.kind == AgentKind::Claude)?;
        let value_of = |name: &str| settings.key(&KeySource::Variable(name.to_owned()));
        let chosen = |name: &str| Some((name.to_owned(), expand(agent.env.get(name)?, value_of).ok()?));
        let variables: Variables = ["CLAUDE_CONFIG_DIR", "HOME"].into_iter().filter_map(chosen).collect();
        if variables.is_empty() {
            return None;
        }
        let mut all = inherited.cloned().unwrap_or_default();
        all.extend(variables.clone());
        Some(Self { file: SettingsFile::of_user(&all).into_iter().next()?, variables })
    }
}

impl SettingsFile {
    /// The user's settings files, found through `HOME` and `CLAUDE_CONFIG_DIR` in `variables`. Claude Code reads only the
    /// first.
    pub fn of_user(variables: &Variables) -> Vec<Self> {
        let home = variable(variables, "HOME").map(Path::new);
        let chosen = variable(variables, "CLAUDE_CONFIG_DIR")
            .map(Path::new)
            .map(|folder| home.unwrap_or(Path::new("/")).join(folder.strip_prefix("~").unwrap_or(folder)));
        let folders = chosen.into_iter().chain(home.map(|home| home.join(".claude")));
        folders.map(|folder| Self::users(folder.join("settings.json"))).collect()
    }

    pub(crate) fn users(path: PathBuf) -> Self {
        Self { path, is_users: true, is_managed: false }
    }

    pub(crate) fn managed() -> [Self; 2] {
        MANAGED_SETTINGS.map(|path| Self { path: path.into(), is_users: false, is_managed: true })
    }

    pub(crate) fn of_repository(layout: &WorkspaceLayout, cwd: &Path) -> Vec<Self> {
        // A file that is named twice is read as the first, so a link in a worktree must not come before the origin's.
        let mut folders = project_folders(layout, cwd);
        folders.sort_by_key(|folder| layout.root != layout.origin && folder.starts_with(&layout.root));
        let paths = folders.iter().flat_map(|folder| [SHARED_SETTINGS, LOCAL_SETTINGS].map(|name| folder.join(name)));
        paths.map(|path| Self { path, is_users: false, is_managed: false }).collect()
    }

    pub fn is_repositorys(&self) -> bool {
        !self.is_users && !self.is_managed
    }
}

/// The working folder and the top of its checkout. For a worktree also the same two in the checkouts that it comes from:
/// their ignored settings hold for it, and their files must not be reached from it.
pub(crate) fn project_folders(layout: &WorkspaceLayout, cwd: &Path) -> Vec<PathBuf> {
    let tops = [&layout.root, &layout.origin, &layout.project];
    let mut folders = Vec::from(tops.map(PathBuf::clone));
    let subfolder = cwd.strip_prefix(&layout.root).unwrap_or(Path::new(""));
    if !subfolder.as_os_str().is_empty() {
        folders.extend(tops.map(|top| top.join(subfolder)));
    }
    folders.sort();
    folders.dedup();
    folders
}

/// Reads those of the files that exist on the executor's machine. `in_effect` is the user's file that Claude Code would
/// read there.
pub(crate) async fn read(
    executor: &Executor,
    files: &[SettingsFile],
    in_effect: Option<&SettingsFile>,
) -> Result<Vec<ClaudeSettings>, drover_exec::Error> {
    let gather = Gather {
        start_paths: files.iter().map(|file| file.path.clone()).collect(),
        wanted: FileFilter::Ending(vec![".json".to_owned()]),
        max_file_bytes: MAX_SETTINGS_BYTES,
        front_matter: false,
    };
    let gathered = executor.gather(gather).await?;
    let mut settings = Vec::new();
    for found in &gathered.files {
        let Some(file) = files.get(found.start_index).and_then(|start| file_at(start, &found.path)) else { continue };
        let is_superseded = file.is_users && in_effect != Some(&file);
        let resolved_path = found.resolved_path.clone();
        settings.push(ClaudeSettings {
            file,
            resolved_path,
            document: parse(found),
            is_superseded,
            is_on_server: true,
        });
    }
    // The executor has stopped before the end, so the last file stands for all that it has not read.
    if gathered.is_truncated
        && let Some(file) = files.last()
    {
        let document = Err("Claude Code's settings files are too large in total".to_owned());
        settings.push(ClaudeSettings {
            file: file.clone(),
            resolved_path: file.path.clone(),
            document,
            is_superseded: false,
            is_on_server: true,
        });
    }
    Ok(settings)
}

/// The settings file at `below` in a requested path. Only an administrator has a folder of them. In any other, a link
/// may have led to a file that is then not read again, so what is found there must not be dropped.
fn file_at(start: &SettingsFile, below: &Path) -> Option<SettingsFile> {
    let name = below.to_string_lossy();
    if name.is_empty() || !start.is_managed {
        return Some(start.clone());
    }
    let is_read = !name.contains('/') && !name.starts_with('.');
    is_read.then(|| SettingsFile { path: start.path.join(below), ..start.clone() })
}

fn parse(found: &Gathered) -> Result<Value, String> {
    // A `fault` says why the executor could not read the whole file.
    if let Some(why) = &found.fault {
        return Err(why.clone());
    }
    // `false` asks for JSON, and not TOML.
    let document = read_document(&found.bytes, false)?;
    if document.is_object() { Ok(document) } else { Err("it is not a JSON object".to_owned()) }
}
