//! Making a session's tools: with its workspace, its rules, its extensions and the secrets that they must hide.
//!
//! A *role* is a named set of instructions and tools for a child. In a lineage, `withheld` are the tools that roles
//! have taken away, and `granted` the top-level tools that a role has given. `root` here is the session at the top of
//! the tree. `working_mode` is the mode that follows an approved plan.

mod instructions;

use std::sync::Arc;

use drover_accounts::CallerEnv;
use drover_config::{AgentKind, LOCAL};
use drover_environments::{ClaudeRule, Environments, Snapshot, Workspace, WorkspaceInfo, Workspaces};
use drover_exec::Executor;
use drover_extensions::{ClaudeCodeUse, ExtensionSet, Extensions, SkillCache, SkillSession};
use drover_protocol::{CommandDetached, MessageId, Mode, Rule, SecretId, SessionCreated, SessionId};
use drover_requests::Result;
use drover_store::{KeyValue, Store};
use drover_tools::{Masker, Setup, Tools, WorkspaceAccess, allows};
use futures_util::FutureExt;

use self::instructions::InstructionCache;
use crate::{blobs::SessionBlobs, env_files::EnvFiles};

/// The scope of the key-value rows that hold the rules of Claude Code which a session has seen.
const CLAUDE_RULES_SCOPE: &str = "claude-rules";

/// The paths in a repository from which opencode loads code.
const OPENCODE_FILES: [&str; 6] = [
    ".opencode/plugin",
    ".opencode/plugins",
    ".opencode/opencode.json",
    ".opencode/opencode.jsonc",
    "opencode.json",
    "opencode.jsonc",
];

/// The tools that a child or a schedule's run has only if its role names them.
pub(crate) const TOP_LEVEL_TOOLS: [&str; 3] = ["schedule", "workflow", "cluster"];

/// What a turn has found of the user's set-up, so that each part is looked for only once.
#[derive(Clone, Default)]
pub(crate) struct TurnCache {
    pub skills: SkillCache,
    instructions: InstructionCache,
    /// The `env` of Claude Code's settings, once it has been needed for masking.
    settings_env: Arc<tokio::sync::OnceCell<drover_protocol::Variables>>,
}

/// Makes the tools of one effect. It sees one snapshot of the settings from that effect's start to its end.
#[derive(Clone)]
pub(crate) struct ToolFactory {
    pub store: Store,
    pub workspaces: Workspaces,
    pub extensions: Arc<Extensions>,
    pub environments: Arc<Environments>,
    pub snapshot: Arc<Snapshot>,
    pub session: SessionId,
    /// The session's settings, with the mode that the turn has.
    pub session_settings: SessionCreated,
    /// The rules that hold besides the policy's: those of approvals, of skills and of the run.
    pub rules: Vec<Rule>,
    /// The limits of the run that the turn belongs to. Their rules are among `rules`.
    pub run_limits: Option<drover_protocol::RunLimits>,
    /// The session's secret answers.
    pub secrets: Vec<SecretId>,
    /// The token with which its external agent calls the gateway.
    pub run_token: Option<String>,
    /// Its commands in the background.
    pub jobs: Vec<CommandDetached>,
    pub turn_cache: TurnCache,
    /// Whether the turn's checkpoint has failed, and no person has allowed it to go on without one.
    pub lacks_checkpoint: bool,
    pub hook_services: Arc<dyn drover_tools::HookServices>,
    /// Whether the session has `SessionStart` hooks, which may have left variables for its commands.
    pub has_start_hooks: bool,
    /// The messages in the log that the guards of prompts have not passed.
    pub withheld_prompts: Vec<MessageId>,
    /// The context window of the session's model, if it is known.
    pub context_window: Option<u64>,
}

impl ToolFactory {
    /// The session's workspace in one of its environments.
    pub async fn workspace(&self, environment: &str) -> Result<Workspace> {
        self.workspaces.for_session(&self.snapshot, &self.session, &self.session_settings, environment).await
    }

    /// The workspace in the environment that the session was started in.
    pub async fn main_workspace(&self) -> Result<Workspace> {
        self.workspace(&self.session_settings.environment).await
    }

    /// The extensions that the session can use in that workspace.
    pub async fn main_extensions(&self) -> Result<Arc<ExtensionSet>> {
        let info = self.probe(&self.main_workspace().await?).await?;
        Ok(self.extension_set(Some(&info)).await)
    }

    /// The executor of that workspace.
    pub fn main_executor(&self) -> Result<&Executor> {
        self.snapshot.executor(&self.session_settings.environment)
    }

    /// Looks at a workspace, and finds the rules that hold there.
    ///
    /// A rule of Claude Code's that a session has seen holds for good in it and its children. Where no sandbox guards the
    /// file, an agent could otherwise lift the rule by changing that.
    pub async fn probe(&self, workspace: &Workspace) -> Result<WorkspaceInfo> {
        let store = &self.store;
        let root = self.session_settings.lineage.ancestors.first().map_or(&self.session, |root| &root.id).clone();
        let key = format!("{root} {}", workspace.environment);
        let remembered: Vec<ClaudeRule> = store.key_value(CLAUDE_RULES_SCOPE, &key).await?.unwrap_or_default();
        let mut info = workspace
            .probe_remembering(&store.policy().await?, self.session_settings.mode, &self.rules, &remembered)
            .await?;
        info.access.policy_context.lacks_checkpoint = self.lacks_checkpoint;
        // With `runs_tests`, a read-only session may still run any command in the sandbox, as a reviewer does.
        info.access.policy_context.runs_tests = self.session_settings.lineage.runs_tests;
        // These are the rules that Claude Code's settings have now. A malformed one is not remembered, so that a
        // correction takes effect at once.
        let mut new = info.claude_entries.clone();
        new.retain(|entry| entry.is_well_formed() && !remembered.iter().any(|known| known.says_the_same(entry)));
        if !new.is_empty() {
            let row_key = key.clone();
            let extend = move |known: Option<Vec<ClaudeRule>>, _| {
                let all = [known.unwrap_or_default(), new].concat();
                (Some(KeyValue::new(CLAUDE_RULES_SCOPE, &row_key, all).of_session(&root)), ())
            };
            store.update_key_value(CLAUDE_RULES_SCOPE, &key, extend).await?;
        }
        let users_instructions = self.instructions(workspace, &info).await?.paths_to_guard();
        info.access.policy_context.guarded.extend(users_instructions);
        Ok(info)
    }

    /// The extensions of a probed workspace. Without one, only the user's own.
    pub async fn extension_set(&self, info: Option<&WorkspaceInfo>) -> Arc<ExtensionSet> {
        let mut cache = self.turn_cache.skills.clone();
        cache.claude_code = self.claude_code_use();
        cache.session = Some(SkillSession {
            id: self.session.clone(),
            effort: self.session_settings.effort,
            may_start_child: self.may_delegate() && self.allows("spawn"),
        });
        self.extensions.extension_set(self.snapshot.clone(), info, cache).await
    }

    /// Whether the session's agent is Claude Code, and whether that loads the user's own set-up.
    pub fn claude_code_use(&self) -> ClaudeCodeUse {
        let agent = crate::agents::external_settings(&self.snapshot.settings, &self.session_settings.agent);
        if !agent.ok().flatten().is_some_and(|agent| agent.kind == AgentKind::Claude) {
            ClaudeCodeUse::None
        } else if self.session_settings.model.is_some() {
            ClaudeCodeUse::Agent
        } else {
            ClaudeCodeUse::AgentWithUsersPlugins
        }
    }

    /// Probes a workspace, and makes the tools for it.
    pub async fn tools_at(&self, workspace: Workspace) -> Result<Tools> {
        let info = self.probe(&workspace).await?;
        let extension_set = self.extension_set(Some(&info)).await;
        self.tools(workspace, info.access, &extension_set).await
    }

    /// Makes the masker that hides the secrets of the session's main environment in a text.
    pub async fn masker(&self) -> Result<Masker> {
        let workspace = self.main_workspace().await?;
        Ok(self.secrets_to_mask(&workspace).await?.apply(workspace.variables).masker)
    }

    /// The secrets of the main workspace, with those in the `env` of Claude Code's settings.
    pub async fn secrets_to_mask(&self, workspace: &Workspace) -> Result<drover_tools::Secrets> {
        let mut secrets = self.secrets(workspace).await?;
        let find = async || self.main_extensions().boxed().await.map(|extension_set| extension_set.env.clone());
        // A workspace that has gone, such as a merged worktree, has no settings any more.
        if let Ok(env) = self.turn_cache.settings_env.get_or_try_init(find).await {
            secrets.from_settings.clone_from(env);
        }
        Ok(secrets)
    }

    /// What the `SessionStart` hooks of the session at the top of the tree have left for commands.
    pub fn env_files(&self) -> EnvFiles<'_> {
        let owner = self.session_settings.lineage.ancestors.first().map_or(&self.session, |root| &root.id);
        EnvFiles { store: &self.store, vault: &self.workspaces.vault, owner }
    }

    pub fn blobs(&self) -> SessionBlobs {
        let withheld_prompts = self.withheld_prompts.clone();
        SessionBlobs { store: self.store.clone(), session: self.session.clone(), withheld_prompts }
    }

    /// The secrets to withhold from a workspace's commands and to mask in their output.
    pub async fn secrets(&self, workspace: &Workspace) -> Result<drover_tools::Secrets> {
        let mut secrets = self.workspaces.secrets(&self.snapshot.settings, workspace, &self.secrets).await?;
        secrets.keys.extend(self.run_token.clone());
        if self.has_start_hooks && workspace.environment == self.session_settings.environment {
            self.env_files().add_preludes(&mut secrets).await?;
        }
        Ok(secrets)
    }

    /// Keeps commands from changing the workspace's files that run with no sandbox: the scripts of the user's own hooks,
    /// providers' key commands, and the plugins of ACP agents that trust the project.
    pub async fn guard_unsandboxed_scripts(
        &self,
        workspace: &Workspace,
        access: &mut WorkspaceAccess,
        extension_set: &ExtensionSet,
    ) -> Result<()> {
        // `workspace` lists the session's folders, and `guarded` the paths that commands must not change.
        if access.policy_context.workspace.is_empty() {
            return Ok(());
        }
        // `trusted` lists the projects in which an ACP agent may start, though it might run code from their settings.
        if self.snapshot.settings.agents().values().any(|agent| !agent.trusted.is_empty()) {
            access.policy_context.guarded.extend(OPENCODE_FILES.map(|name| access.root.join(name)));
        }
        let mut command_lines = Vec::new();
        if workspace.environment == LOCAL {
            command_lines = extension_set.unsandboxed_hook_commands(&access.policy_context.user_home, &access.root);
            command_lines.extend_from_slice(extension_set.server_command_lines());
            let hook_files = extension_set.files_of_hooks(&access.policy_context.user_home);
            access.policy_context.guarded.extend(hook_files);
            let providers = self.snapshot.settings.providers();
            for command in providers.iter().filter_map(|provider| provider.key_command.as_ref()) {
                command_lines.push(command.command_line());
                self.guard_program_name(&command.program, access);
            }
        }
        workspace.guard_scripts(access, command_lines).await
    }

    /// Keeps commands from putting a program of this name where the server's `PATH` would find it, as in `.venv/bin`.
    fn guard_program_name(&self, program: &str, access: &mut WorkspaceAccess) {
        let Some(search_path) = self.workspaces.keyring.variables.get("PATH") else { return };
        let context = &mut access.policy_context;
        for path in std::env::split_paths(search_path).map(|folder| folder.join(program)) {
            if context.workspace.iter().any(|folder| path.starts_with(folder)) {
                context.guarded.push(path);
            }
        }
    }

    /// Makes the tools for a workspace that has been probed already.
    pub async fn tools(
        &self,
        mut workspace: Workspace,
        mut access: WorkspaceAccess,
        extension_set: &Arc<ExtensionSet>,
    ) -> Result<Tools> {
        extension_set.add_plugin_programs(&mut workspace);
        self.guard_unsandboxed_scripts(&workspace, &mut access, extension_set).await?;
        let mut secrets = self.secrets(&workspace).await?;
        secrets.from_settings.clone_from(&extension_set.env);
        let blobs = Arc::new(self.blobs());
        Ok(Tools::new(Setup {
            executor: workspace.executor,
            remote_environment: Some(workspace.environment).filter(|id| id != LOCAL),
            session: self.session.clone(),
            ancestors: self.session_settings.lineage.ancestors.iter().map(|ancestor| ancestor.id.clone()).collect(),
            workspace: access,
            working_mode: if self.snapshot.settings.mode == Mode::Ask { Mode::Ask } else { Mode::Auto },
            variables: workspace.variables,
            secrets,
            blobs: blobs.clone(),
            log: blobs,
            max_output_bytes: self.max_output_bytes(),
            cluster: self.environments.clone(),
            hook_services: self.hook_services.clone(),
            extras: extension_set.extras(
                self.session_settings.allowed_tools.clone(),
                self.session_settings.lineage.withheld.clone(),
                self.jobs.clone(),
            ),
        }))
    }

    fn max_output_bytes(&self) -> usize {
        self.context_window.map_or(usize::MAX, max_output_bytes)
    }

    /// The environment variables that the session was started with.
    pub async fn callers_variables(&self) -> Result<Option<CallerEnv>> {
        match &self.session_settings.env {
            Some(id) => self.workspaces.vault.decrypt(&self.session, id).await.map(Some),
            None => Ok(None),
        }
    }

    /// Whether the session is shallow enough in its tree to have children.
    pub fn may_delegate(&self) -> bool {
        self.session_settings.lineage.ancestors.len() < usize::from(self.snapshot.settings.children.depth)
    }

    /// Whether the session is permitted to have a tool.
    pub fn allows(&self, tool: &str) -> bool {
        let lineage = &self.session_settings.lineage;
        let is_root = lineage.ancestors.is_empty() && lineage.schedule_id.is_none();
        allows(self.session_settings.allowed_tools.as_deref(), tool)
            && !allows(Some(&lineage.withheld), tool)
            && (is_root || !TOP_LEVEL_TOOLS.contains(&tool) || lineage.granted.iter().any(|granted| granted == tool))
    }
}

/// How many bytes of one tool's output a context window has room for: at four bytes a token, a fifth of the window.
/// That is what is still free when the history is about to be compacted.
fn max_output_bytes(context_window: u64) -> usize {
    const MIN_BYTES: usize = 2 << 10;
    usize::try_from(context_window / 5 * 4).unwrap_or(usize::MAX).max(MIN_BYTES)
}
