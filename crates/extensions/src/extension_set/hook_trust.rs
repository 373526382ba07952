//! Trust for a project's hooks. A person must trust the `env` that its settings give to hooks, and the hooks of its
//! skills.
//!
//! Each is trusted apart from the hash of the project's other files, so that a change to one takes nothing else's trust
//! away.
//!
//! A `Trust` is the stored record of what a person has approved of a project. A skill's `entry` is the path of its
//! `SKILL.md`. `gather` has an executor read files; a file's `fault` says why it could not be read.
//!
//! In a `Project`, `settings` is the text that a person reads, and `trust` is the record that their approval would
//! store. `workspace.trust` is the one that is stored now.

use std::path::Path;

use drover_config::{read_document, settings_env};
use drover_environments::WorkspaceInfo;
use drover_exec::{FileFilter, Gather, digest};
use drover_protocol::{Project, Trust, Variables};
use serde_json::json;

use super::{ExtensionSet, PROJECT};

/// The files that can set `env`. The later one wins.
const SETTINGS: [&str; 2] = [".claude/settings.json", ".claude/settings.local.json"];
const MAX_FILE_BYTES: usize = 256 << 10;

impl ExtensionSet {
    /// Adds the hooks' `env` and the skills' hooks to the text that a person is shown, and to the entry that would
    /// trust the project.
    pub async fn add_hook_trust(&self, workspace: &WorkspaceInfo, project: &mut Project) -> Result<(), String> {
        let mut trust =
            project.trust.clone().unwrap_or_else(|| Trust { project: project.id.clone(), ..Trust::default() });
        let mut text = String::new();
        let env = self.env_in(workspace, &workspace.layout.origin).await?;
        if !env.is_empty() {
            text += &format!("==> env of .claude's settings, for hooks <==\n{:#}\n\n", json!(env));
            trust.env_hash = Some(hash(&env));
        }
        let library = self.library().await;
        for skill in library.skills.iter().filter(|skill| skill.source == PROJECT) {
            if let Some(hooks) = library.hooks.get(&skill.entry) {
                text += &format!("==> hooks of {} <==\n{hooks:#}\n\n", skill.entry);
                trust.skill_hooks.insert(skill.name.clone(), hooks.clone());
            }
        }
        if project.trust.is_some() || !text.is_empty() {
            project.trusted = workspace.trust.as_ref().is_some_and(|known| {
                known.hash == trust.hash && known.env_hash == trust.env_hash && known.skill_hooks == trust.skill_hooks
            });
            project.settings.get_or_insert_default().push_str(&text);
            project.trust = Some(trust);
        }
        Ok(())
    }

    /// A warning, if there are hooks and the project has an `env` for them that nobody has trusted.
    pub async fn untrusted_env(&self, workspace: &WorkspaceInfo) -> Option<String> {
        if self.hooks.is_empty() || workspace.trust.as_ref().is_some_and(|trust| trust.env_hash.is_some()) {
            return None;
        }
        let env = self.env_in(workspace, &workspace.layout.origin).await.ok()?;
        let warning = "hooks do not get the `env` of .claude's settings; read and trust it with `drover policy trust`";
        (!env.is_empty()).then(|| warning.to_owned())
    }

    /// The project's `env` as it was trusted. Only its hash is stored, as it may hold keys, so a change is an error.
    pub(crate) async fn trusted_env(&self, workspace: &WorkspaceInfo) -> Result<Variables, String> {
        let Some(trusted) = workspace.trust.as_ref().and_then(|trust| trust.env_hash.as_ref()) else {
            return Ok(Variables::new());
        };
        // A worktree that git links lacks the settings that git ignores.
        for folder in [&workspace.layout.origin].into_iter().chain(&self.main_checkout) {
            if let Ok(env) = self.env_in(workspace, folder).await
                && hash(&env) == *trusted
            {
                return Ok(env);
            }
        }
        Err("the `env` of .claude's settings is not as it was trusted; read it with `drover policy trust`".to_owned())
    }

    /// Reads the `env` of Claude Code's settings in `folder`.
    async fn env_in(&self, workspace: &WorkspaceInfo, folder: &Path) -> Result<Variables, String> {
        let mut env = Variables::new();
        // In the home folder, these files are the user's own settings, and no project's.
        if folder == workspace.layout.user_home {
            return Ok(env);
        }
        let gather = Gather {
            start_paths: SETTINGS.map(|path| folder.join(path)).into(),
            wanted: FileFilter::All,
            max_file_bytes: MAX_FILE_BYTES,
            front_matter: false,
        };
        let executor = self.snapshot.executor(&workspace.environment).map_err(|error| error.to_string())?;
        for file in executor.gather(gather).await.map_err(|error| error.to_string())?.files {
            // `false` says that the file is JSON, and not TOML.
            let document = file.fault.map_or_else(|| read_document(&file.bytes, false), Err);
            env.extend(settings_env(&document.map_err(|why| format!("{}: {why}", file.resolved_path.display()))?));
        }
        Ok(env)
    }
}

fn hash(env: &Variables) -> String {
    digest(json!(env).to_string().as_bytes())
}
