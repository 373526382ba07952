//! The skills, commands, roles, workflows, MCP servers and hooks that one turn can use.
//!
//! In a workspace's `layout`, `root` is the top of its checkout and `project` is the top of the main checkout; they
//! differ only in a worktree.

mod claude_hooks;
pub(crate) mod commands;
mod expansion;
mod front_matter_hooks;
mod harmless_code;
mod hook_arguments;
mod hook_inventory;
mod hook_programs;
mod hook_trust;
mod hooks;
pub(crate) mod library;
mod local_skills;
mod plugins;
mod project_code;
mod roles;
mod server_files;
mod server_inventory;
mod servers;
mod shell_text;
mod skill_files;
mod skill_inventory;
mod skill_settings;
mod workflows;

use std::{path::PathBuf, sync::Arc};

use drover_config::{Hook, Hooks};
use drover_environments::{Project, Snapshot, WorkspaceInfo};
use drover_mcp::Server;
use drover_tools::{SessionExtensions, WorkspaceAccess};

use self::skill_settings::SkillSwitches;
use crate::{Extensions, plugins::LoadedPlugin};

pub use claude_hooks::ClaudeCodeUse;
pub use front_matter_hooks::RolesAndSkillsInUse;
pub use library::{SkillCache, SkillSession};
pub use roles::Role;
pub use workflows::{BUILT_IN_SOURCE, snapshot_workflow};

/// The `source` of a project's skills, commands and servers.
pub(crate) const PROJECT: &str = "project";
/// The `source` of what is in the user's folders of other agents, such as `~/.claude`.
pub(crate) const USER: &str = "user";
/// The remedy for whatever waits until the project is trusted.
const TRUST_IT: &str = "review and trust the project with `drover policy trust`";

/// The extensions of one workspace, under one snapshot of the settings. It is cheap to make: skills and commands are
/// looked for only when they are asked for.
pub struct ExtensionSet {
    pub(crate) extensions: Arc<Extensions>,
    pub(crate) snapshot: Arc<Snapshot>,
    pub(crate) plugins: Arc<[Arc<LoadedPlugin>]>,
    /// The workspace's environment, and what tools may do there.
    pub(crate) workspace: Option<(String, WorkspaceAccess)>,
    /// If the workspace is a worktree, the top of its main checkout.
    pub(crate) main_checkout: Option<PathBuf>,
    /// The project's configuration, if it is trusted as it stands.
    pub(crate) project: Option<Arc<Project>>,
    /// The skills that the turn has found so far, and the roles and skills that are in use.
    pub(crate) cache: SkillCache,
    skill_switches: SkillSwitches,
    pub servers: Vec<Arc<Server>>,
    /// Every server that is declared, and why it is in use or not.
    server_choice: servers::ServerChoice,
    pub hooks: Vec<Hook>,
    /// The `env` of Claude Code's settings, for commands.
    pub env: drover_protocol::Variables,
    /// Warnings about what has been declared, and is left out.
    pub warnings: Vec<String>,
}

impl Extensions {
    /// Collects the extensions of a workspace. Without one, it has only what every session has.
    pub async fn extension_set(
        self: &Arc<Self>,
        snapshot: Arc<Snapshot>,
        workspace: Option<&WorkspaceInfo>,
        cache: SkillCache,
    ) -> Arc<ExtensionSet> {
        let mut extension_set = ExtensionSet {
            extensions: self.clone(),
            snapshot,
            plugins: self.plugins.loaded(),
            workspace: workspace.map(|workspace| (workspace.environment.clone(), workspace.access.clone())),
            main_checkout: workspace
                .filter(|workspace| workspace.layout.project != workspace.layout.root)
                .map(|workspace| workspace.layout.project.clone()),
            project: workspace.and_then(|workspace| workspace.project.clone()),
            cache,
            skill_switches: SkillSwitches::new(workspace.map_or(&[], |workspace| &workspace.claude_settings)),
            servers: Vec::new(),
            server_choice: Default::default(),
            hooks: Vec::new(),
            env: workspace.map(ExtensionSet::find_env).unwrap_or_default(),
            warnings: Vec::new(),
        };
        extension_set.choose_servers(workspace).await;
        // After the servers, since looking for a skill asks them.
        let Hooks { hooks, warnings, .. } = extension_set.find_hooks(workspace).await;
        extension_set.hooks = hooks;
        extension_set.warnings.extend(warnings);
        extension_set.complete_plugins(workspace);
        Arc::new(extension_set)
    }
}

impl ExtensionSet {
    pub(crate) fn server(&self, name: &str) -> Option<&Arc<Server>> {
        self.servers.iter().find(|server| server.spec().name == name)
    }

    /// The folder `name` in Drover's home, and then in each of the other agents' folders, such as `~/.claude`. Each is
    /// paired with its source, `drover` or `user`.
    pub(crate) fn user_folders(&self, name: &str, others: &[&str]) -> Vec<(String, PathBuf)> {
        let mut folders = vec![("drover".to_owned(), self.extensions.home.join(name))];
        if let Some(user_home) = self.extensions.workspaces.keyring.variables.get("HOME").map(PathBuf::from) {
            for other in others {
                folders.push((USER.to_owned(), user_home.join(other).join(name)));
            }
        }
        folders
    }

    /// The file or folder `name` in the user's folder of Claude Code, paired with its source.
    pub(crate) fn claude_places(&self, name: &str) -> Vec<(String, PathBuf)> {
        let chosen =
            self.agent_folder("CLAUDE_CONFIG_DIR", ".claude").map(|folder| (USER.to_owned(), folder.join(name)));
        let usual = self.user_folders(name, &[".claude"]).into_iter().filter(|(source, _)| source == USER);
        chosen.into_iter().chain(usual).collect()
    }

    pub(crate) fn codex_folder(&self) -> Option<PathBuf> {
        self.agent_folder("CODEX_HOME", ".codex")
    }

    /// The folder that a variable names, or else the one called `default` in the user's home.
    fn agent_folder(&self, variable: &str, default: &str) -> Option<PathBuf> {
        let value = |name| drover_config::variable(&self.extensions.workspaces.keyring.variables, name);
        let folder = value(variable).unwrap_or(default);
        Some(PathBuf::from(value("HOME")?).join(folder.strip_prefix("~/").unwrap_or(folder)))
    }

    /// What the tools need from the extensions. `allowed` is the session's `allowed_tools`, `withheld` are the tools
    /// that its role or an ancestor's has taken away, and `jobs` are its background commands.
    pub fn extras(
        self: &Arc<Self>,
        allowed: Option<Vec<String>>,
        withheld: Vec<String>,
        jobs: Vec<drover_protocol::CommandDetached>,
    ) -> SessionExtensions {
        let servers = self.servers.clone();
        let hooks = self.session_hooks();
        SessionExtensions {
            servers,
            hooks,
            skills: self.clone(),
            allowed,
            withheld,
            jobs,
            local: self.snapshot.local.clone(),
        }
    }
}
