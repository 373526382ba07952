//! A project's own configuration: the files that grant or run something, and so apply only once a person has trusted
//! them.
//!
//! A *role* is a named set of instructions and tools for a child. A [`drover_exec::Gathered`] is one file that the
//! executor has read; its `start_index` says under which of the requested paths.
//!
//! In a [`WorkspaceLayout`], `origin` is the top of the checkout, or else the working folder. For one of Drover's
//! worktrees it is the user's checkout, so an agent's edit in the worktree grants nothing, and takes no trust away.
//! `home` is Drover's home. `field` looks a key up whatever its case.

use std::{collections::BTreeMap, path::Path};

use drover_config::{ProjectSettings, field, plain_text, read_document};
use drover_exec::{Executor, FileFilter, Gather, WorkspaceLayout, digest};
use drover_protocol::Trust;
use drover_requests::{Error, Result};
use serde_json::{Map, Value, json};

use crate::claude_settings::{LOCAL_SETTINGS, MAX_SETTINGS_BYTES};

const MAX_FILE_BYTES: usize = 256 << 10;
/// The keys of Claude Code's settings that need trust.
const CLAUDE_KEYS: [&str; 3] = ["hooks", "disableAllHooks", "disabledMcpjsonServers"];

#[derive(Clone, Copy)]
enum FileKind {
    Settings,
    Servers,
    Hooks,
    /// Claude Code's settings, of which only [`CLAUDE_KEYS`] are read. It rewrites the rest often.
    ClaudeSettings,
    Commands,
    Roles,
    Workflows,
}

/// The files and folders that make up a project's configuration, relative to the top of its checkout.
const PATHS: [(&str, FileKind); 10] = [
    (".drover/config.toml", FileKind::Settings),
    (".mcp.json", FileKind::Servers),
    (".drover/hooks.json", FileKind::Hooks),
    (".claude/settings.json", FileKind::ClaudeSettings),
    (".claude/settings.local.json", FileKind::ClaudeSettings),
    (".drover/commands", FileKind::Commands),
    (".claude/commands", FileKind::Commands),
    (".drover/agents", FileKind::Roles),
    (".claude/agents", FileKind::Roles),
    (".drover/workflows", FileKind::Workflows),
];

/// The content of a project's configuration files.
#[derive(Default)]
pub struct Project {
    pub settings: ProjectSettings,
    /// Its `.mcp.json`.
    pub servers: Value,
    /// The servers of any `.mcp.json` that its Claude Code settings turn off.
    pub disabled_servers: Vec<String>,
    pub commands: Vec<drover_exec::Gathered>,
    pub roles: Vec<drover_exec::Gathered>,
    pub workflows: Vec<drover_exec::Gathered>,
    /// The `disableAllHooks` of its Claude Code settings, if they have one.
    pub disables_hooks: Option<bool>,
    /// The text of all the files, for a person to read before trusting them.
    pub text: String,
    /// The entry to add to the policy in order to trust these files.
    pub trust: Trust,
}

impl Project {
    /// Reads the files of the project `id`. `None` if it has none.
    pub async fn read(executor: &Executor, layout: &WorkspaceLayout, id: String) -> Result<Option<Self>> {
        Self::read_with(executor, layout, id, &layout.origin).await
    }

    /// Reads the files, if they are as they were trusted. A worktree that git links lacks the local settings, which git
    /// ignores, so those of the main checkout are tried in their place.
    pub async fn read_as_trusted(executor: &Executor, layout: &WorkspaceLayout, trust: &Trust) -> Option<Self> {
        let mut checkouts = vec![&layout.origin, &layout.project];
        checkouts.dedup();
        for checkout in checkouts {
            if let Ok(Some(project)) = Self::read_with(executor, layout, trust.project.clone(), checkout).await
                && project.trust.hash == trust.hash
            {
                return Some(project);
            }
        }
        None
    }

    /// `local_checkout` is the checkout that Claude Code's local settings are read from.
    async fn read_with(
        executor: &Executor,
        layout: &WorkspaceLayout,
        id: String,
        local_checkout: &Path,
    ) -> Result<Option<Self>> {
        let full_path = |path: &str| if path == LOCAL_SETTINGS { local_checkout } else { &layout.origin }.join(path);
        // In the user's home folder, `.drover` and `.claude` are the user's own, and no project's.
        let is_home = layout.origin == layout.user_home || layout.origin.join(".drover") == layout.home;
        let places: Vec<_> = PATHS.iter().filter(|(path, _)| !is_home || !path.contains('/')).collect();
        let gather = Gather {
            start_paths: places.iter().map(|(path, _)| full_path(path)).collect(),
            wanted: FileFilter::Ending([".md", ".yaml", ".yml"].map(Into::into).into()),
            max_file_bytes: MAX_SETTINGS_BYTES,
            front_matter: false,
        };
        let gathered = executor.gather(gather).await.map_err(Error::internal)?;
        let invalid =
            |why: String| Error::invalid("bad_project_settings", format!("{}/{why}", layout.origin.display()));
        if gathered.is_truncated {
            return Err(invalid(".claude and .drover are too large".into()));
        }
        let mut project = Self::default();
        let mut texts = BTreeMap::new();
        for file in gathered.files {
            let (place, kind) = *places[file.start_index];
            let path = format!("{place}/{}", file.path.display()).trim_end_matches('/').to_owned();
            if let Some(text) = project.add_file(&path, kind, file).map_err(invalid)? {
                texts.insert(path, text);
            }
        }
        project.text = texts.iter().map(|(path, text)| format!("==> {path} <==\n{}\n\n", text.trim_end())).collect();
        if project.disables_hooks == Some(true) {
            project.trust.hooks.retain(|path, _| !path.starts_with(".claude/"));
        }
        project.trust.project = id;
        project.trust.hash = digest(json!(texts).to_string().as_bytes());
        Ok((!texts.is_empty()).then_some(project))
    }

    /// The command line of each of its MCP servers. They run with no sandbox, so an agent must not rewrite their scripts.
    pub fn server_commands(&self) -> Vec<String> {
        let servers = field(&self.servers, "mcpServers").unwrap_or(&self.servers);
        let line = |server: &Value| {
            let arguments = field(server, "args").and_then(Value::as_array).into_iter().flatten();
            let words: Vec<_> =
                field(server, "command").into_iter().chain(arguments).filter_map(Value::as_str).collect();
            (!words.is_empty()).then(|| words.join(" "))
        };
        servers.as_object().into_iter().flat_map(Map::values).filter_map(line).collect()
    }

    /// Parses one file into the project. Returns the text that a person is to trust, if there is any.
    fn add_file(&mut self, path: &str, kind: FileKind, file: drover_exec::Gathered) -> Result<Option<String>, String> {
        if let Some(why) = &file.fault {
            return Err(format!("{path}: {why}"));
        }
        if file.bytes.len() > MAX_FILE_BYTES && !matches!(kind, FileKind::ClaudeSettings) {
            return Err(format!("{path}: it has more than {MAX_FILE_BYTES} bytes"));
        }
        let mut text = plain_text(&file.bytes);
        // `false` has the file read as JSON, and not as TOML.
        let document = || read_document(&file.bytes, false).map_err(|why| format!("{path}: {why}"));
        let is_markdown = path.to_lowercase().ends_with(".md");
        match kind {
            FileKind::Settings => {
                self.settings = ProjectSettings::parse(&file.bytes).map_err(|why| format!(".drover/{why}"))?;
                self.trust.rules.clone_from(&self.settings.rules);
                self.trust.rules.iter().try_for_each(drover_policy::check).map_err(|why| format!("{path}: {why}"))?;
            }
            FileKind::Servers => self.servers = document()?,
            FileKind::Hooks => {
                self.trust.hooks.insert(path.to_owned(), document()?);
            }
            FileKind::ClaudeSettings => {
                let document = document()?;
                let read: Map<_, _> = CLAUDE_KEYS
                    .iter()
                    .filter_map(|key| Some(((*key).to_owned(), field(&document, key)?.clone())))
                    .collect();
                if read.is_empty() {
                    return Ok(None);
                }
                let read = Value::from(read);
                text = format!("{read:#}");
                if let Some(hooks) = read.get("hooks") {
                    self.trust.hooks.insert(path.to_owned(), hooks.clone());
                }
                self.disables_hooks = read["disableAllHooks"].as_bool().or(self.disables_hooks);
                let disabled = read["disabledMcpjsonServers"].as_array().into_iter().flatten();
                self.disabled_servers.extend(disabled.filter_map(Value::as_str).map(str::to_owned));
            }
            FileKind::Commands | FileKind::Roles if !is_markdown => return Ok(None),
            FileKind::Workflows if is_markdown => return Ok(None),
            FileKind::Commands => self.commands.push(file),
            FileKind::Roles => self.roles.push(file),
            FileKind::Workflows => self.workflows.push(file),
        }
        Ok(Some(text))
    }
}
