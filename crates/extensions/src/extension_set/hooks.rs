//! Which hooks a session has: the user's, the plugins', the project's, and those of the roles, skills and commands in
//! use.
//!
//! A hook's `HookEvent` is when it runs, such as `PreToolUse`. Its `HookPlacement` is where: `Session` means in the
//! session's workspace and sandbox, and `Server` means on the server's machine with no sandbox.

use std::{
    collections::BTreeMap,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use drover_config::{Hook, HookEvent, HookPlacement, HookSource, Hooks, field, read_document};
use drover_environments::WorkspaceInfo;
use drover_protocol::Variables;
use drover_tools::{SessionHooks, sanitize_mcp_name, search_path_without_workspace};

use super::{
    ExtensionSet, TRUST_IT,
    claude_hooks::{ClaudeCodeUse, OwnSettings, SAFE_PYTHON_PATH},
    front_matter_hooks::ignore_once,
    project_code::{HookReader, may_load_code, runs_inline_python, with_home},
};
use crate::plugins::hooks_of_claudes_plugins;

impl ExtensionSet {
    /// Collects all the hooks. Of two that are the same, the earlier runs.
    pub(crate) async fn find_hooks(&self, workspace: Option<&WorkspaceInfo>) -> Hooks {
        let mut found = self.hooks_of_settings_and_plugins(workspace).await;
        // Without a workspace, no tool runs.
        let Some(workspace) = workspace else { return found };
        let own = OwnSettings::of(workspace);
        let mut in_use = self.hooks_in_use(workspace).await;
        limit_http_hooks(&own, &mut in_use);
        found.add(in_use);
        found.drop_copies();
        Self::add_settings_env(&mut found, workspace);
        found
    }

    /// Gives each hook the part of the settings' `env` that it may have.
    pub(super) fn add_settings_env(found: &mut Hooks, workspace: &WorkspaceInfo) {
        let own = OwnSettings::of(workspace);
        let of_project = Self::trusted_env(workspace).unwrap_or_default();
        let mut harmless = of_project.clone();
        harmless.retain(|name, value| !may_load_code(name, value));
        let on_server = own.env_on_server(&harmless);
        // A sandboxed hook gets the user's `env` only as commands do, without its secrets.
        let mut in_sandbox = own.env_in_environment(&of_project);
        in_sandbox.retain(|name, value| of_project.get(name) == Some(value));
        for hook in &mut found.hooks {
            let is_unsandboxed = hook.source.placement == HookPlacement::Server;
            let (env, of_project) = if is_unsandboxed { (&on_server, &harmless) } else { (&in_sandbox, &of_project) };
            // The `env` of a hook's own file goes before the user's settings, and after the project's.
            for (name, value) in env {
                if of_project.contains_key(name) || !hook.env.contains_key(name) {
                    hook.env.insert(name.clone(), value.clone());
                }
            }
            if is_unsandboxed
                && let Some(command) = hook.program.as_ref().ok().and_then(|handler| handler.as_command())
                && runs_inline_python(&command.to_string(), &own.home_of(hook))
            {
                hook.env.insert(SAFE_PYTHON_PATH.to_owned(), "1".to_owned());
            }
        }
    }

    /// The `env` of Claude Code's settings, which the session's commands get.
    pub(crate) fn find_env(workspace: &WorkspaceInfo) -> Variables {
        OwnSettings::of(workspace).env_in_environment(&Self::trusted_env(workspace).unwrap_or_default())
    }

    /// The hooks that hold for the whole session, in this order: those of `hooks.json`, of the user's and the
    /// administrator's Claude Code settings, of the plugins and of the project.
    pub(super) async fn hooks_of_settings_and_plugins(&self, workspace: Option<&WorkspaceInfo>) -> Hooks {
        let mut found = self.user_hooks().await;
        let own = workspace.map(OwnSettings::of);
        if let Some(own) = &own {
            found.add(own.hooks(self.cache.claude_code, &self.search_path_of_hooks()));
        }
        for plugin in self.plugins.iter() {
            found.hooks.extend(plugin.contents.hooks.iter().cloned());
            found.unused.extend(plugin.contents.unused_hooks.iter().cloned());
        }
        if let Some((own, workspace)) = own.as_ref().zip(workspace) {
            found.add(self.hooks_of_claudes_plugins(own));
            found.add(Self::project_hooks(own, workspace));
            limit_http_hooks(own, &mut found);
        }
        ignore_once(&mut found);
        found.drop_copies();
        found
    }

    /// The project's hooks run as they were trusted: an agent must not be rid of one by editing its file.
    fn project_hooks(own: &OwnSettings, workspace: &WorkspaceInfo) -> Hooks {
        let mut found = Hooks::default();
        for (path, document) in workspace.trust.iter().flat_map(|trust| &trust.hooks) {
            let hooks = Hooks::read(document, &HookSource::new(path, HookPlacement::Session));
            found.add(match own.why_projects_are_off() {
                Some(why) if path.starts_with(".claude/") => hooks.turned_off(why),
                _ => hooks,
            });
        }
        if let Err(why) = Self::trusted_env(workspace) {
            for hook in found.hooks.iter_mut().filter(|hook| hook.program.is_ok()) {
                found.unused.push(hook.hold_for_trust(why, TRUST_IT));
            }
            found.warnings.push(format!("the project's `env` and its hooks are not used: {why}; {TRUST_IT}"));
        }
        found
    }

    fn hooks_of_claudes_plugins(&self, own: &OwnSettings) -> Hooks {
        if self.cache.claude_code != ClaudeCodeUse::AgentWithUsersPlugins || own.why_off().is_some() {
            return Hooks::default();
        }
        if let Some(settings) = own.users_local_file()
            && let (Some(folder), Ok(document)) = (settings.file.path.parent(), &settings.document)
        {
            return hooks_of_claudes_plugins(folder, document, |name| self.plugin_folders(name).is_some());
        }
        let elsewhere = own.files().iter().filter(|settings| !settings.is_on_server);
        let mut plugins = elsewhere.filter_map(|settings| field(settings.document.as_ref().ok()?, "enabledPlugins"));
        let warning = "the hooks of Claude Code's plugins on that machine do not run; add the plugins with `drover \
                 plugins add`";
        let has_plugins = plugins.any(|enabled| enabled.as_object().is_some_and(|enabled| !enabled.is_empty()));
        Hooks { warnings: Vec::from_iter(has_plugins.then(|| warning.to_owned())), ..Hooks::default() }
    }

    /// Whether the session has such a hook, or could get one in mid-turn by using a skill or a command.
    pub async fn may_have_hook(&self, moment: HookEvent) -> bool {
        self.hooks.iter().any(|hook| hook.moment == moment) || self.has_hook_in_front_matter(moment).await
    }

    /// The commands of the hooks that run with no sandbox, with the folders that they name spelled out. No command of
    /// the session may change the scripts among them. `root` is the top of its checkout.
    pub fn unsandboxed_hook_commands(&self, user_home: &Path, root: &Path) -> Vec<String> {
        let mut lines = Vec::new();
        for hook in self.hooks.iter().filter(|hook| hook.source.placement == HookPlacement::Server) {
            let Some(command) = hook.program.as_ref().ok().and_then(|handler| handler.as_command()) else { continue };
            let written = command.to_string();
            let root = root.display().to_string();
            let mut whole = with_home(&written, user_home);
            let folders =
                hook.source.folders.iter().filter(|(name, _)| name.ends_with("_ROOT") || name.ends_with("_DIR"));
            for (name, folder) in
                folders.map(|(name, folder)| (name.as_str(), folder)).chain([("CLAUDE_PROJECT_DIR", &root)])
            {
                whole = whole.replace(&format!("${{{name}}}"), folder).replace(&format!("${name}"), folder);
            }
            // Python before 3.11 ignores that variable, and looks for its own modules in the working folder first.
            if hook.env.contains_key(SAFE_PYTHON_PATH) {
                lines.push("python -m json".to_owned());
            }
            lines.push(whole);
            // A path with a space in it is read only as it is written. One from `~` would be taken for a relative one.
            lines.extend(Some(written).filter(|written| !written.contains("~/")));
        }
        lines.sort();
        lines.dedup();
        lines
    }

    /// The `PATH` of the hooks that have no sandbox, as far as the server knows it.
    pub(super) fn search_path_of_hooks(&self) -> String {
        let whole = self.extensions.workspaces.keyring.variables.get("PATH").map_or("", String::as_str);
        let folders = self.workspace.as_ref().map_or(&[][..], |(_, access)| &access.policy_context.workspace);
        search_path_without_workspace(whole, folders)
    }

    /// The files that no command may change: the user's `hooks.json` if it is a link, and the user's scripts that hooks
    /// run. Each comes with the links on the way to it.
    pub fn files_of_hooks(&self, user_home: &Path) -> Vec<PathBuf> {
        let mut files = Vec::from_iter(Some(self.extensions.home.join("hooks.json")).filter(|path| path.is_symlink()));
        let search_path = self.search_path_of_hooks();
        for hook in &self.hooks {
            let Some(command) = hook.program.as_ref().ok().and_then(|handler| handler.as_command()) else { continue };
            let mut reader = HookReader::new(hook.env.get("HOME").map_or(user_home, Path::new), &search_path);
            reader.first_unknown(&command.to_string());
            files.extend(reader.scripts);
        }
        let with_links = |path: &PathBuf| {
            let (real, links) = drover_exec::files::resolve_with_links(path);
            links.into_iter().chain([real])
        };
        files.iter().flat_map(with_links).collect()
    }

    pub(crate) fn session_hooks(&self) -> SessionHooks {
        SessionHooks {
            all: self.hooks.clone(),
            main_checkout: self.main_checkout.clone(),
            scoped_servers: self.scoped_servers(),
            agent_type: self.cache.in_use.own_role.clone(),
        }
    }

    /// Claude Code's name for each MCP server that a plugin provides, by Drover's.
    pub(crate) fn scoped_servers(&self) -> BTreeMap<String, String> {
        let specs = self.servers.iter().map(|server| server.spec());
        let of_plugins = specs.filter(|spec| self.plugin_folders(&spec.source).is_some());
        of_plugins
            .map(|spec| (spec.name.clone(), sanitize_mcp_name(&format!("plugin_{}_{}", spec.source, spec.name))))
            .collect()
    }

    /// The variables that name a plugin's folders. `None` unless `source` is a plugin.
    pub(crate) fn plugin_folders(&self, source: &str) -> Option<&Variables> {
        self.plugins.iter().find(|plugin| plugin.contents.name == source).map(|plugin| &plugin.contents.variables)
    }

    async fn user_hooks(&self) -> Hooks {
        let path = self.extensions.home.join("hooks.json");
        // This runs for each tool call, and mostly there is no such file. Finding that out needs no blocking thread.
        if path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            return Hooks::default();
        }
        let source = HookSource::new(path.display().to_string(), HookPlacement::Server);
        let bytes = tokio::fs::read(&path).await.map_err(|error| error.to_string());
        match bytes.and_then(|bytes| read_document(&bytes, false)) {
            Ok(document) => Hooks::read(&document, &source),
            Err(why) => Hooks::unreadable(&source, &why),
        }
    }
}

/// An `http` hook that the settings do not allow is kept if it is a guard, and then fails.
fn limit_http_hooks(own: &OwnSettings, found: &mut Hooks) {
    let Hooks { hooks, warnings, unused } = found;
    hooks.retain_mut(|hook: &mut Hook| {
        let Err(why) = own.limit_http_hook(hook) else { return true };
        warnings.push(format!("{}: a hook for {} is not run: {why}", hook.source.name, hook.moment));
        unused.push(hook.unused(&why).with_remedy("add it to that list in Claude Code's settings"));
        hook.program = Err(why);
        hook.consequence_of_failure().is_some()
    });
}
