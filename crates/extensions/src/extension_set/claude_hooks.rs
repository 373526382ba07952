//! The hooks and the `env` of the user's and an administrator's Claude Code settings, and the keys that limit hooks.
//!
//! A file of the server's machine gives hooks that run there with no sandbox, if they are known to run none of the
//! project's code. All others run like the session's commands.

use std::path::{Path, PathBuf};

use drover_config::{Hook, HookHandler, HookPlacement, HookSource, Hooks, LOCAL, field, settings_env};
use drover_environments::{ClaudeSettings, SettingsFile, WorkspaceInfo};
use drover_policy::{Action, PolicyContext, judge};
use drover_protocol::{Mode, Variables, Verdict};
use serde_json::Value;

use super::{
    TRUST_IT,
    project_code::{HookReader, runs_inline_python},
};

/// The variable that keeps Python from importing modules from the working folder.
pub(super) const SAFE_PYTHON_PATH: &str = "PYTHONSAFEPATH";

/// Whether Claude Code is the session's agent, and what it then does by itself.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ClaudeCodeUse {
    #[default]
    None,
    /// It runs an administrator's hooks, which nothing turns off.
    Agent,
    /// It also loads the user's own plugins. Their hooks are turned off in it, so Drover runs them.
    AgentWithUsersPlugins,
}

/// The user's and the administrator's files for one workspace.
pub(super) struct OwnSettings<'a> {
    workspace: &'a WorkspaceInfo,
    /// The user's first. A later one wins.
    files: Vec<&'a ClaudeSettings>,
}

impl<'a> OwnSettings<'a> {
    pub fn of(workspace: &'a WorkspaceInfo) -> Self {
        let in_effect = workspace.claude_settings.iter().filter(|settings| !settings.is_superseded);
        let mut files: Vec<_> = in_effect.filter(|settings| !settings.file.is_repositorys()).collect();
        files.sort_by_key(|settings| settings.file.is_managed);
        Self { workspace, files }
    }

    pub fn files(&self) -> &[&'a ClaudeSettings] {
        &self.files
    }

    /// Why the hooks of the user's settings are off, if they are. A repository cannot take the user's guards away.
    pub fn why_off(&self) -> Option<&'static str> {
        self.why_off_given(None)
    }

    /// Why the hooks of the project's settings are off, if they are. It has a say only while it is as it was trusted.
    pub fn why_projects_are_off(&self) -> Option<&'static str> {
        self.why_off_given(self.workspace.project.as_ref().and_then(|project| project.disables_hooks))
    }

    /// `of_project` is the project's `disableAllHooks`, which goes before the user's.
    fn why_off_given(&self, of_project: Option<bool>) -> Option<&'static str> {
        if self.is_set(true, "allowManagedHooksOnly") == Some(true)
            || self.is_set(true, "disableAllHooks") == Some(true)
        {
            return Some("an administrator's settings for Claude Code turn it off");
        }
        let is_off = self.is_set(true, "disableAllHooks").or(of_project).or(self.is_set(false, "disableAllHooks"));
        is_off.unwrap_or(false).then_some("`disableAllHooks` is set")
    }

    /// `search_path` is the `PATH` of the hooks that have no sandbox.
    pub fn hooks(&self, claude_code: ClaudeCodeUse, search_path: &str) -> Hooks {
        let mut found = Hooks::default();
        for settings in &self.files {
            let hooks = self.hooks_in(settings, search_path);
            let why_off = if !settings.file.is_managed {
                self.why_off()
            } else if self.is_set(true, "disableAllHooks") == Some(true) {
                Some("`disableAllHooks` is set")
            } else {
                let runs_it_itself = claude_code != ClaudeCodeUse::None && self.is_in_environment(settings);
                runs_it_itself.then_some("Claude Code runs it itself")
            };
            found.add(match why_off {
                Some(why) => hooks.turned_off(why),
                None => hooks,
            });
        }
        found
    }

    /// The `env` for the session's commands, given the project's.
    pub fn env_in_environment(&self, of_project: &Variables) -> Variables {
        self.env(of_project, |settings| self.is_in_environment(settings))
    }

    /// The `env` for the hooks that run on the server's machine.
    pub fn env_on_server(&self, of_project: &Variables) -> Variables {
        self.env(of_project, |settings| settings.is_on_server)
    }

    /// Applies `allowedHttpHookUrls` and `httpHookAllowedEnvVars`. The error says why the hook must not run.
    pub fn limit_http_hook(&self, hook: &mut Hook) -> Result<(), String> {
        let Ok(HookHandler::Http(request)) = &mut hook.program else { return Ok(()) };
        if let Some(names) = self.list("httpHookAllowedEnvVars") {
            request.allowed_variables.retain(|name| names.contains(&name.as_str()));
        }
        let url = request.url.as_str();
        let covers = |pattern: &&str| fits(pattern, url) || fits(pattern, url.trim_end_matches('/'));
        if self.list("allowedHttpHookUrls").is_some_and(|patterns| !patterns.iter().any(covers)) {
            return Err("its `url` is not listed in `allowedHttpHookUrls`".to_owned());
        }
        Ok(())
    }

    /// The user's file that the session's Claude Code reads, if the session works on the server's machine.
    pub fn users_local_file(&self) -> Option<&'a ClaudeSettings> {
        let is_local = self.workspace.environment == LOCAL;
        let of_agent = self.workspace.agents_settings.as_ref();
        let is_read = |file: &SettingsFile| of_agent.map_or(file.is_users, |agent| agent.file == *file);
        self.files.iter().copied().find(|settings| is_local && is_read(&settings.file))
    }

    fn hooks_in(&self, settings: &ClaudeSettings, search_path: &str) -> Hooks {
        let path = settings.file.path.display();
        let source = if settings.is_on_server {
            HookSource::new(path.to_string(), HookPlacement::Server)
        } else {
            HookSource::new(format!("{}:{path}", self.workspace.environment), HookPlacement::Session)
        };
        let mut found = match &settings.document {
            Ok(document) => Hooks::read(field(document, "hooks").unwrap_or(&Value::Null), &source),
            Err(why) => return Hooks::unreadable(&source, why),
        };
        if let Some(agent) = self.workspace.agents_settings.as_ref().filter(|agent| agent.file == settings.file) {
            for hook in &mut found.hooks {
                hook.env.extend(agent.variables.clone());
            }
        }
        if settings.is_on_server {
            self.confine(&mut found, search_path);
        }
        found
    }

    /// Moves each hook that might run the project's code into the session's sandbox. On a machine that has none, such a
    /// hook waits until the project is trusted.
    pub fn confine(&self, found: &mut Hooks, search_path: &str) {
        let context = &self.workspace.access.policy_context;
        for hook in &mut found.hooks {
            let program = hook.program.as_ref().ok().and_then(HookHandler::as_command);
            let Some(command) = program.map(ToString::to_string) else { continue };
            let user_home = self.home_of(hook);
            let mut reader = HookReader::new(&user_home, search_path);
            let unknown = reader.first_unknown(&command);
            let in_workspace = || reader.scripts.iter().find(|script| self.is_in_workspace(script));
            let Some(word) = unknown.or_else(|| Some(in_workspace()?.display().to_string())) else { continue };
            hook.source.placement = HookPlacement::Session;
            // Otherwise a `json.py` of the agent's could change what a guard decides.
            if runs_inline_python(&command, &user_home) {
                hook.env.insert(SAFE_PYTHON_PATH.to_owned(), "1".to_owned());
            }
            let in_auto = PolicyContext { mode: Mode::Auto, ..context.clone() };
            if judge(&[Action::Outside(command)], &in_auto).verdict == Verdict::Allow {
                continue;
            }
            let risk = format!("`{word}` might use the project's code or files");
            if context.has_sandbox {
                hook.remarks.push(format!(
                    "it runs in the sandbox, because {risk}; to run it without one, move it to hooks.json in Drover's home"
                ));
            } else if self.workspace.trust.is_none() && context.mode != Mode::Full {
                let why = format!("{risk}, and this machine has no sandbox");
                found
                    .warnings
                    .push(format!("{}: a hook for {} is not run: {why}; {TRUST_IT}", hook.source.name, hook.moment));
                found.unused.push(hook.hold_for_trust(&why, TRUST_IT));
            }
        }
    }

    /// Whether a script lies among the files that the session's agent can write.
    fn is_in_workspace(&self, script: &Path) -> bool {
        let real = drover_exec::files::resolve_with_links(script).0;
        let folders = &self.workspace.access.policy_context.workspace;
        folders.iter().any(|folder| real.starts_with(folder)) && !real.starts_with(self.server_home().join(".claude"))
    }

    /// The folder that `~` stands for in a hook's command.
    pub fn home_of(&self, hook: &Hook) -> PathBuf {
        hook.env.get("HOME").map_or_else(|| self.server_home(), PathBuf::from)
    }

    /// The user's home on the server's machine, as far as a script's path needs it.
    fn server_home(&self) -> PathBuf {
        let users = self.files.iter().find(|settings| settings.is_on_server && settings.file.is_users);
        let above_folder = users.and_then(|settings| settings.file.path.ancestors().nth(2));
        let elsewhere = above_folder.filter(|_| self.workspace.environment != LOCAL);
        elsewhere.unwrap_or(&self.workspace.layout.user_home).to_owned()
    }

    fn is_in_environment(&self, settings: &ClaudeSettings) -> bool {
        settings.is_on_server == (self.workspace.environment == LOCAL)
    }

    fn env(&self, of_project: &Variables, applies: impl Fn(&ClaudeSettings) -> bool) -> Variables {
        let of_files = |is_managed| {
            let files =
                self.files.iter().filter(|settings| settings.file.is_managed == is_managed && applies(settings));
            files.filter_map(|settings| settings.document.as_ref().ok()).flat_map(settings_env).collect::<Variables>()
        };
        let mut env = of_files(false);
        env.extend(of_project.clone());
        env.extend(of_files(true));
        // No process can be given these.
        env.retain(|name, value| !name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0'));
        env
    }

    /// A switch, as the last of the administrator's or the user's files has it.
    fn is_set(&self, is_managed: bool, key: &str) -> Option<bool> {
        let files = self.files.iter().rev().filter(|settings| settings.file.is_managed == is_managed);
        files.filter_map(|settings| field(settings.document.as_ref().ok()?, key)).find_map(Value::as_bool)
    }

    /// A list, joined from all the files. `None` if none has it.
    fn list(&self, key: &str) -> Option<Vec<&'a str>> {
        let documents = self.files.iter().filter_map(|settings| settings.document.as_ref().ok());
        let lists: Vec<_> = documents.filter_map(|document| field(document, key)?.as_array()).collect();
        (!lists.is_empty()).then(|| lists.into_iter().flatten().filter_map(Value::as_str).collect())
    }
}

/// Whether a text fits a pattern in which `*` stands for anything.
fn fits(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(start).and_then(|text| text.strip_suffix(end));
    let after_each = |text| middle.split('*').try_fold(text, |text: &str, piece| Some(text.split_once(piece)?.1));
    between.and_then(after_each).is_some()
}

#[cfg(test)]
mod tests {
    use super::fits;

    #[test]
    fn a_star_in_an_allowed_address_stands_for_anything() {
        assert!(fits("https://*.example.com/*", "https://a.example.com/x") && fits("*", "") && fits("a", "a"));
        assert!(!fits("https://a.example/*", "https://a.example.org/") && !fits("ab*ba", "aba"));
    }
}
