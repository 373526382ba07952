//! A session's workspace in one environment, and the probe that gathers what the policy needs to know of it.
//!
//! The executor answers a probe with a [`WorkspaceLayout`]: where the checkout, its git folders and the homes are. With
//! the rules, that makes a [`PolicyContext`]. A *guarded* file decides what git or Drover will run, so a sandboxed
//! command may not change it. A [`Trust`] records that a person has accepted a project's own files, with their hash and
//! their rules. An [`Entry`] is one rule of Claude Code's settings, as it is written there.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use drover_config::{LOCAL, Mechanism, ProjectSettings, Settings};
use drover_exec::{Executor, Kind, ProbeRequest, SandboxChoice, WorkspaceLayout};
use drover_policy::PolicyContext;
use drover_protocol::{InventoryItem, Mode, Policy, Rule, SessionId, Subject, Trust, Variables, Verdict};
use drover_requests::{Error, Result};
use drover_tools::{SandboxSettings, WorkspaceAccess};

use crate::{
    claude_allow::{AllowRules, Folders, blocks_outside},
    claude_permissions::{Entry, Permissions},
    claude_settings::{self, AgentsSettings, ClaudeSettings, SettingsFile, project_folders},
    client_servers::ClientServers,
    project::Project,
    rule_projects::{self, project_id},
};

/// A session's folders in one environment, with the executor and the variables to use there.
pub struct Workspace {
    pub environment: String,
    pub executor: Executor,
    pub session: SessionId,
    /// The workspace's folders, the working folder first.
    pub folders: Vec<String>,
    /// The variables that its commands see. With `None`, they inherit the executor's.
    pub variables: Option<Variables>,
    /// Whether a client has picked the variables on purpose, rather than sent its whole environment.
    pub are_variables_chosen: bool,
    pub sandbox_settings: SandboxSettings,
    /// The executor on the server's own machine.
    pub local: Executor,
    /// The MCP servers that a client has given to its session.
    pub session_servers: Option<Arc<ClientServers>>,
    /// The user's Claude Code settings on the server's machine. Their rules apply in every environment.
    pub user_settings: Vec<SettingsFile>,
    pub agents_settings: Option<AgentsSettings>,
}

/// The sandbox mechanisms that the settings allow.
pub fn choice(settings: &Settings) -> SandboxChoice {
    let wants = |mechanism| [Mechanism::Auto, mechanism].contains(&settings.sandbox.mechanism);
    SandboxChoice {
        namespaces: wants(Mechanism::Namespaces),
        bubblewrap: wants(Mechanism::Bubblewrap),
        landlock: wants(Mechanism::Landlock),
        program: settings.sandbox.bubblewrap.clone(),
    }
}

pub fn sandbox_settings(settings: &Settings) -> SandboxSettings {
    SandboxSettings {
        choice: choice(settings),
        allows_registries: settings.sandbox.registries,
        max_memory_bytes: settings.sandbox.memory_mib.map(|mib| u64::from(mib.get()) << 20),
    }
}

/// A probe with no workspace, for facts about a whole machine: its user's home, and which sandbox works.
pub fn machine_probe(settings: &Settings) -> ProbeRequest {
    ProbeRequest {
        session: String::new(),
        workspace: vec!["/".into()],
        user_home: None,
        paths: Vec::new(),
        globs: Vec::new(),
        projects: Vec::new(),
        search_path: Some(String::new()),
        git_settings: Vec::new(),
        command_lines: Vec::new(),
        choice: choice(settings),
    }
}

/// The files of git's settings that these variables name.
fn git_settings(variables: &Variables) -> Vec<PathBuf> {
    let named =
        ["GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM"].iter().filter_map(|name| variables.get(*name)).map(PathBuf::from);
    named.chain(variables.get("XDG_CONFIG_HOME").map(|folder| Path::new(folder).join("git/config"))).collect()
}

/// The result of probing a workspace.
pub struct WorkspaceInfo {
    pub environment: String,
    /// What tools may do there: the policy's context, and the sandbox.
    pub access: WorkspaceAccess,
    /// The executor's answer: where the repository, the home and other folders are.
    pub layout: WorkspaceLayout,
    /// The project's latest entry in the policy, even if its files have changed since.
    pub trust: Option<Trust>,
    /// The project's own files, if they are still as they were trusted.
    pub project: Option<Arc<Project>>,
    /// The MCP servers that a client has given to its session.
    pub session_servers: Option<Arc<ClientServers>>,
    /// Claude Code's settings files, trusted or not: an administrator's, then the user's, then the repository's.
    pub claude_settings: Vec<ClaudeSettings>,
    /// Which of them is that of the session's agent, if it has its own.
    pub agents_settings: Option<AgentsSettings>,
    /// The rules that deny or ask that they have at present.
    pub claude_entries: Vec<Entry>,
    /// Their rules that allow, whether or not those count.
    pub claude_allow_rules: AllowRules,
    /// The inventory of their rules that deny or ask.
    pub(crate) restricting_items: Vec<InventoryItem>,
    /// Warnings about rules that do not apply as they are written.
    pub warnings: Vec<String>,
}

impl Workspace {
    /// Asks the executor about the workspace, and collects the rules that would apply to a new session there.
    pub async fn probe(&self, policy: &Policy, mode: Mode) -> Result<WorkspaceInfo> {
        let session_rules = [];
        let remembered = [];
        self.probe_remembering(policy, mode, &session_rules, &remembered).await
    }

    /// Like [`Self::probe`], for an existing session. `session_rules` are those that a person has granted it.
    /// `remembered` are Claude Code's rules that it has seen before, which still apply if they have been removed from
    /// their file.
    pub async fn probe_remembering(
        &self,
        policy: &Policy,
        mode: Mode,
        session_rules: &[Rule],
        remembered: &[Entry],
    ) -> Result<WorkspaceInfo> {
        let mut info = self.probe_policy(policy, mode, session_rules).await?;
        info.claude_settings = self.claude_settings(&info.layout).await?;
        let lacking = self.add_claude_rules(&mut info, remembered);
        self.resolve_paths(&mut info, lacking).await?;
        let servers = info.project.as_ref().map(|project| project.server_commands()).unwrap_or_default();
        self.guard_scripts(&mut info.access, servers).await?;
        Ok(info)
    }

    /// Probes with no rule at all, for Drover's own work on the files.
    pub async fn probe_without_rules(&self) -> Result<WorkspaceInfo> {
        self.probe_policy(&Policy::default(), Mode::Auto, &[]).await
    }

    pub(crate) fn cwd(&self) -> &Path {
        Path::new(self.folders.first().map_or("/", String::as_str))
    }

    /// Builds a probe of this workspace that also resolves the symbolic links in `paths`.
    fn request(&self, paths: Vec<String>) -> ProbeRequest {
        let user_home = self.variables.as_ref().and_then(|variables| variables.get("HOME")).map(PathBuf::from);
        ProbeRequest {
            session: self.session.to_string(),
            workspace: self.folders.iter().map(PathBuf::from).collect(),
            user_home: user_home.filter(|home| home.is_absolute()),
            paths,
            globs: Vec::new(),
            projects: Vec::new(),
            search_path: self.variables.as_ref().map(|variables| variables.get("PATH").cloned().unwrap_or_default()),
            git_settings: self.variables.as_ref().map(git_settings).unwrap_or_default(),
            command_lines: Vec::new(),
            choice: self.sandbox_settings.choice.clone(),
        }
    }

    /// The user's Claude Code settings files on this workspace's machine, as far as variables name them.
    fn user_settings_here(&self) -> Vec<SettingsFile> {
        let mut files = self.variables.as_ref().map(SettingsFile::of_user).unwrap_or_default();
        if self.environment == LOCAL {
            files.extend_from_slice(&self.user_settings);
        }
        files.extend(self.agents_settings.iter().map(|agent| agent.file.clone()));
        files
    }

    /// Reads Claude Code's settings. Those of the server's machine hold in every environment.
    pub(crate) async fn claude_settings(&self, layout: &WorkspaceLayout) -> Result<Vec<ClaudeSettings>> {
        let mut settings = Vec::new();
        if self.environment != LOCAL {
            let files = [&SettingsFile::managed()[..], &self.user_settings].concat();
            let read = claude_settings::read(&self.local, &files, self.user_settings.first()).await;
            settings = read.map_err(|error| Error::from_executor(LOCAL, error))?;
        }
        // In the user's home folder the repository's file is the user's own, and a file that is named twice is read as
        // the first.
        let mut users = self.user_settings_here();
        users.push(SettingsFile::users(layout.user_home.join(".claude/settings.json")));
        let files = [&SettingsFile::managed()[..], &users, &SettingsFile::of_repository(layout, self.cwd())].concat();
        let read = claude_settings::read(&self.executor, &files, users.first()).await;
        let is_on_server = self.environment == LOCAL;
        let read = read.map_err(|error| self.executor_error(error))?;
        for found in read {
            let is_agents = self.agents_settings.as_ref().is_some_and(|agent| agent.file == found.file);
            settings.push(ClaudeSettings { is_on_server, is_superseded: found.is_superseded && !is_agents, ..found });
        }
        Ok(settings)
    }

    /// Adds the rules of Claude Code's settings, and guards each file that an agent could gain from writing. Returns the
    /// files that lack a trusted rule.
    fn add_claude_rules(&self, info: &mut WorkspaceInfo, remembered: &[Entry]) -> Vec<String> {
        let WorkspaceInfo { layout, claude_settings: settings, trust, .. } = &*info;
        let folders = Folders { cwd: self.cwd(), root: &layout.root, origin: &layout.origin, main: &layout.project };
        let mut permissions = Permissions::of(settings, remembered, &project_folders(layout, self.cwd()));
        let allow_rules = AllowRules::of(settings, folders, trust.as_ref());
        let mut guarded = allow_rules.files_to_guard(folders, trust.as_ref());
        let lacking = guarded.iter().map(|path| path.to_string_lossy().into_owned()).collect();
        for found in settings {
            if guarded.contains(&found.file.path) {
                permissions.guard(
                    &found.resolved_path,
                    "a trusted rule was removed from this file; run `drover policy trust`",
                );
            } else if blocks_outside(found) {
                permissions.guard(&found.resolved_path, "a file with Claude Code's rules");
            }
        }
        // The user's own need no trust, and may lie in the workspace, or be a link into it.
        for path in self.user_settings_paths() {
            guarded.extend(layout.resolved_paths.get(&path).into_iter().flatten().cloned());
            guarded.extend(Some(PathBuf::from(path)).filter(|path| path.is_absolute()));
        }
        guarded.sort();
        guarded.dedup();

        let policy_context = &mut info.access.policy_context;
        policy_context.rule_files = [&guarded[..], &permissions.guarded].concat();
        policy_context.guarded.extend(guarded);
        policy_context.rules.extend(permissions.rules);
        policy_context.rules.extend(allow_rules.rules());
        info.warnings.extend(permissions.warnings);
        info.warnings.extend(allow_rules.warnings(policy_context.mode));
        info.claude_entries = permissions.entries;
        info.restricting_items = permissions.inventory;
        info.claude_allow_rules = allow_rules;
        lacking
    }

    /// The paths at which the user's Claude Code settings may be on this machine.
    fn user_settings_paths(&self) -> Vec<String> {
        let named = self.user_settings_here().into_iter().map(|file| file.path.to_string_lossy().into_owned());
        named.chain(["~/.claude/settings.json".to_owned()]).collect()
    }

    /// Finds the files behind the paths and globs that were not known when the layout was asked for. `lacking` are
    /// the settings files that lack a trusted rule. One may be missing behind a link, so where it leads is guarded too.
    async fn resolve_paths(&self, info: &mut WorkspaceInfo, lacking: Vec<String>) -> Result<()> {
        let is_sandboxed = info.access.uses_sandbox();
        let policy_context = &mut info.access.policy_context;
        // The *sensitive* paths are those of credentials, and those of the rules that ask or deny.
        let mut paths = PolicyContext::sensitive_paths(policy_context.rules.iter());
        paths.retain(|path| !policy_context.resolved_paths.contains_key(path));
        paths.extend_from_slice(&lacking);
        let globs = policy_context.sensitive_globs();
        if paths.is_empty() && globs.is_empty() {
            return Ok(());
        }
        let found = self.executor.layout(ProbeRequest { globs, ..self.request(paths) }).await;
        let found = found.map_err(|error| self.executor_error(error))?;
        for resolved in lacking.iter().filter_map(|path| found.resolved_paths.get(path)) {
            policy_context.guarded.extend_from_slice(resolved);
            policy_context.rule_files.extend_from_slice(resolved);
        }
        policy_context.resolved_paths.extend(found.resolved_paths);
        if found.has_too_many_matches && is_sandboxed {
            let why = "the rules' patterns match too many files for the sandbox to protect each one";
            policy_context
                .rules
                .push(Rule { source: Some(why.to_owned()), ..Rule::new(Verdict::Ask, Subject::Tool, "shell") });
            info.warnings.push(format!("{why}, so every command needs approval; name their folders instead"));
        }
        Ok(())
    }

    /// Adds the scripts that these command lines run to the files that a sandboxed command may not change.
    pub async fn guard_scripts(&self, access: &mut WorkspaceAccess, command_lines: Vec<String>) -> Result<()> {
        if !command_lines.is_empty() && access.policy_context.mode != Mode::Full {
            let found = self.executor.layout(ProbeRequest { command_lines, ..self.request(Vec::new()) }).await;
            let guarded = &mut access.policy_context.guarded;
            guarded.extend(found.map_err(|error| self.executor_error(error))?.guarded);
            guarded.sort();
            guarded.dedup();
        }
        Ok(())
    }

    /// Probes with the rules of Drover's own policy, and without Claude Code's.
    async fn probe_policy(&self, policy: &Policy, mode: Mode, session_rules: &[Rule]) -> Result<WorkspaceInfo> {
        let trusted = policy.trusted.iter().flat_map(|trust| &trust.rules);
        let mut probe = self.request(PolicyContext::sensitive_paths(policy.rules.iter().chain(trusted)));
        probe.paths.extend(self.user_settings_paths());
        // A rule may be limited to one project's folder. The probe resolves those folders, and `select` below keeps the
        // rules that hold in this workspace.
        probe.projects = rule_projects::folders(policy.rules.iter().chain(session_rules), &self.environment);
        let workspace = probe.workspace.clone();
        let layout = self.executor.layout(probe).await.map_err(|error| self.executor_error(error))?;

        let id = self.project_id(&layout);
        let trust = policy.trusted.iter().rfind(|trust| trust.project == id).cloned();
        let project = match &trust {
            Some(trust) => Project::read_as_trusted(&self.executor, &layout, trust).await.map(Arc::new),
            None => None,
        };
        let selection = rule_projects::select(policy.rules.iter().chain(session_rules), &self.environment, &layout);
        // Once the project's files have changed, only their rules that ask or deny still apply.
        let trusted = trust
            .iter()
            .flat_map(|trust| &trust.rules)
            .filter(|rule| project.is_some() || rule.verdict != Verdict::Allow);
        let rules = selection.rules.into_iter().chain(trusted.cloned()).collect();
        let WorkspaceLayout { sandbox, home, user_home, temp, resolved_paths, git, git_files, guarded, root, .. } =
            layout.clone();
        let policy_context = PolicyContext {
            mode,
            rules,
            has_sandbox: sandbox.is_ok(),
            lacks_checkpoint: false,
            runs_tests: false,
            workspace,
            temp,
            git,
            git_files,
            guarded,
            rule_files: Vec::new(),
            drover_home: home,
            user_home,
            private_home: layout.private_home.clone(),
            private_files: layout.private_files.clone(),
            resolved_paths,
        };
        let access = WorkspaceAccess {
            policy_context,
            project: id,
            root,
            main_root: layout.project.clone(),
            settings: self.sandbox_settings.clone(),
            withheld: Vec::new(),
        };
        Ok(WorkspaceInfo {
            environment: self.environment.clone(),
            access,
            layout,
            trust,
            project,
            claude_settings: Vec::new(),
            agents_settings: self.agents_settings.clone(),
            session_servers: self.session_servers.clone(),
            claude_entries: Vec::new(),
            claude_allow_rules: AllowRules::default(),
            restricting_items: Vec::new(),
            warnings: selection.warnings,
        })
    }

    /// The project's own settings if they are trusted, and otherwise none.
    pub async fn trusted_settings(&self, policy: &Policy) -> Result<ProjectSettings> {
        if policy.trusted.is_empty() {
            return Ok(ProjectSettings::default());
        }
        let info = self.probe_policy(policy, Mode::Auto, &[]).await?;
        Ok(info.project.map(|project| project.settings.clone()).unwrap_or_default())
    }

    /// The id of the project that a folder on this machine belongs to. `None` if there is no such folder.
    pub async fn project_of(&self, folder: &str) -> Result<Option<String>> {
        let probe = ProbeRequest { projects: vec![folder.to_owned()], ..self.request(vec![folder.to_owned()]) };
        let layout = self.executor.layout(probe).await.map_err(|error| self.executor_error(error))?;
        let Some(real) = layout.resolved_paths.get(folder).and_then(|paths| paths.first()) else { return Ok(None) };
        if self.executor.stat(real).await.map_err(|error| self.executor_error(error))?.kind != Kind::Folder {
            return Ok(None);
        }
        Ok(layout.projects.get(folder).map(|project| project_id(&self.environment, project)))
    }

    fn project_id(&self, layout: &WorkspaceLayout) -> String {
        project_id(&self.environment, &layout.project)
    }

    /// The project's own files as they are now, trusted or not.
    pub async fn project(&self, layout: &WorkspaceLayout) -> Result<Option<Project>> {
        Project::read(&self.executor, layout, self.project_id(layout)).await
    }

    /// Converts an error from this workspace's executor.
    pub fn executor_error(&self, error: drover_exec::Error) -> Error {
        Error::from_executor(&self.environment, error)
    }
}
