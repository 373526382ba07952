//! Trust for a project's hooks. A person must trust the `env` that its settings give to hooks and commands, and the
//! hooks of its skills.
//!
//! Each is trusted apart from the hash of the project's other files, so that a change to one takes nothing else's trust
//! away.
//!
//! A `Trust` is the stored record of what a person has approved of a project. A skill's `entry` is the path of its
//! `SKILL.md`.
//!
//! In a `Project`, `settings` is the text that a person reads, and `trust` is the record that their approval would
//! store. `workspace.trust` is the one that is stored now.

use std::path::Path;

use drover_config::{HookPlacement, settings_env};
use drover_environments::{ClaudeSettings, WorkspaceInfo};
use drover_exec::digest;
use drover_protocol::{Project, Trust, Variables};
use drover_skills::Document;
use serde_json::json;

use super::{ExtensionSet, PROJECT, USER, claude_hooks::OwnSettings};
use crate::markdown::{command_name, front_matter_hooks};

/// The files that can set `env`. The later one wins.
const SETTINGS: [&str; 2] = [".claude/settings.json", ".claude/settings.local.json"];

impl ExtensionSet {
    /// Adds the hooks' `env` and the skills' hooks to the text that a person is shown, and to the entry that would
    /// trust the project.
    pub async fn add_hook_trust(&self, workspace: &WorkspaceInfo, project: &mut Project) -> Result<(), String> {
        let mut trust =
            project.trust.clone().unwrap_or_else(|| Trust { project: project.id.clone(), ..Trust::default() });
        let mut text = String::new();
        // A linked worktree lacks the settings that git ignores. Trusting it must keep the main checkout's `env`.
        let env = match Self::trusted_env(workspace) {
            Ok(trusted) if !trusted.is_empty() => trusted,
            _ => Self::env_in(workspace, &workspace.layout.origin)?,
        };
        if !env.is_empty() {
            text += &format!("==> env of .claude's settings, for hooks and commands <==\n{:#}\n\n", json!(env));
            trust.env_hash = Some(hash(&env));
        }
        let library = self.library().await;
        for skill in library.skills.iter().filter(|skill| skill.source == PROJECT) {
            if let Some(hooks) = library.hooks.get(&skill.entry) {
                text += &format!("==> hooks of {} <==\n{hooks:#}\n\n", skill.entry);
                trust.skill_hooks.insert(skill.name.clone(), hooks.clone());
            }
        }
        // The project's hash covers its commands. Their hooks are stored too, so that they outlast a change to it.
        let executor = self.snapshot.executor(&workspace.environment).map_err(|error| error.to_string())?;
        let files = drover_environments::Project::read(executor, &workspace.layout, project.id.clone()).await;
        for file in files.map_err(|error| error.to_string())?.iter().flat_map(|files| &files.commands) {
            if let Some(hooks) = Document::parse(&file.bytes).ok().and_then(|document| front_matter_hooks(&document)) {
                trust.skill_hooks.insert(format!("/{}", command_name(file)), hooks);
            }
        }
        if !workspace.access.policy_context.has_sandbox {
            let labels = self.users_confined_hooks(workspace).await.join("\n");
            if !labels.is_empty() {
                text += &format!("==> your hooks that might run this project's code with no sandbox <==\n{labels}\n\n");
            }
        }
        if project.trust.is_some() || !text.is_empty() {
            project.trusted = workspace.trust.as_ref().is_some_and(|known| {
                known.hash == trust.hash && known.env_hash == trust.env_hash && of_skills(known) == of_skills(&trust)
            });
            project.settings.get_or_insert_default().push_str(&text);
            project.trust = Some(trust);
        }
        Ok(())
    }

    /// The labels of the user's own hooks that might run the project's code.
    async fn users_confined_hooks(&self, workspace: &WorkspaceInfo) -> Vec<String> {
        let mut found = OwnSettings::of(workspace).hooks(self.cache.claude_code, &self.search_path_of_hooks());
        let roles = self.roles().await.map(|(roles, _)| roles).unwrap_or_default();
        for role in roles.iter().filter_map(|role| role.role_hooks()).filter(|role| role.source == USER) {
            found.add(self.hooks_of_role(&role, workspace));
        }
        let confined = found.hooks.into_iter().filter(|hook| hook.source.placement == HookPlacement::Session);
        confined.map(|hook| hook.label).collect()
    }

    /// A warning, if the project has an `env` that nobody has trusted.
    pub fn untrusted_env(&self, workspace: &WorkspaceInfo) -> Option<String> {
        if workspace.trust.as_ref().is_some_and(|trust| trust.env_hash.is_some()) {
            return None;
        }
        let env = Self::env_in(workspace, &workspace.layout.origin).ok()?;
        let warning = "the `env` in the project's .claude settings is not trusted, so hooks and commands do not get it; \
                       review and trust it with `drover policy trust`";
        (!env.is_empty()).then(|| warning.to_owned())
    }

    /// The project's `env` as it was trusted. Only its hash is stored, as it may hold keys, so a change is an error.
    pub(super) fn trusted_env(workspace: &WorkspaceInfo) -> Result<Variables, &'static str> {
        let Some(trusted) = workspace.trust.as_ref().and_then(|trust| trust.env_hash.as_ref()) else {
            return Ok(Variables::new());
        };
        // A worktree that git links lacks the settings that git ignores.
        let folders = [&workspace.layout.origin, &workspace.layout.project];
        let mut found = folders.into_iter().filter_map(|folder| Self::env_in(workspace, folder).ok());
        found
            .find(|env| hash(env) == *trusted)
            .ok_or("the `env` in the project's .claude settings has changed since you trusted it")
    }

    /// Claude Code's settings in one of the repository's folders. In the user's home there are none.
    pub(super) fn project_settings<'a>(workspace: &'a WorkspaceInfo, folder: &Path) -> Vec<&'a ClaudeSettings> {
        let is_project = folder != workspace.layout.user_home;
        let find = |name: &&str| {
            let mut files = workspace.claude_settings.iter().filter(|settings| settings.file.is_repositorys());
            files.find(|settings| is_project && settings.file.path == folder.join(name))
        };
        SETTINGS.iter().filter_map(find).collect()
    }

    fn env_in(workspace: &WorkspaceInfo, folder: &Path) -> Result<Variables, String> {
        let mut env = Variables::new();
        for settings in Self::project_settings(workspace, folder) {
            let document = settings.document.as_ref();
            env.extend(settings_env(document.map_err(|why| format!("{}: {why}", settings.resolved_path.display()))?));
        }
        Ok(env)
    }
}

/// The trusted hooks of skills. Those of commands are stored beside them, under `/NAME`.
fn of_skills(trust: &Trust) -> Vec<(&String, &serde_json::Value)> {
    trust.skill_hooks.iter().filter(|(name, _)| !name.starts_with('/')).collect()
}

fn hash(env: &Variables) -> String {
    digest(json!(env).to_string().as_bytes())
}
