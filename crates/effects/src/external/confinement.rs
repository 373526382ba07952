//! Which sandboxes hold an external agent and its commands.
//!
//! Wherever it can, Drover runs the agent's commands itself, through the executor's *broker*. Each then gets the sandbox
//! that the native agent's would, by a *permit*. The agent's own process is in Drover's sandbox if its model calls go
//! through the gateway. Codex is never in it, and keeps its own sandbox around the broker's client.
//!
//! A session with no `model` runs its agent under the user's own login. An agent that `uses_shell` starts its commands
//! with a shell that Drover can replace. For a process outside Drover's sandbox, the launch's `guarded_as` is the
//! sandbox whose protected files the executor watches and puts back.
//!
//! The workspace's `variables` are those that its commands see; with `None`, they inherit the executor's.
//! `BROKER_FOLDER` lies in the agent's home, and holds the broker's scripts and pipes.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use drover_config::{AgentKind, ExternalAgentSettings};
use drover_environments::{Workspace, WorkspaceInfo};
use drover_exec::{Access, BROKER_FOLDER, BrokerSetup, Command, Launch, Permit, Sandbox};
use drover_policy::{Action, REGISTRY_SETTINGS};
use drover_protocol::{Mode, Variables};
use drover_requests::Result;
use futures_util::future::join_all;

use super::ExternalAgent;

/// The timeout of an agent's process and of its commands. The agent is ended when it has been idle, not for its age.
pub(super) const LIFETIME: Duration = Duration::from_hours(24 * 365);
const PROVIDER_VARIABLE_PREFIXES: [&str; 5] = ["ANTHROPIC_", "CLAUDE_CODE_", "CODEX_", "OPENAI_", "OPENCODE_"];

/// Whether a variable may hold an agent's login, or make it call a provider directly.
pub(super) fn is_providers_variable(name: &str) -> bool {
    PROVIDER_VARIABLE_PREFIXES.iter().any(|start| name.starts_with(start))
}

/// An agent, and where it is to run.
pub(super) struct AgentSurroundings<'a> {
    pub agent: &'a ExternalAgentSettings,
    pub workspace: &'a Workspace,
    pub info: &'a WorkspaceInfo,
    /// Whether the policy or a hook may stop a call that the sandbox would allow.
    pub is_restricted: bool,
}

#[derive(Default)]
pub(super) struct Confinement {
    /// Whether the agent's commands are in some sandbox.
    pub has_sandbox: bool,
    /// Why they are not, though the mode wants one.
    pub warning: Option<String>,
    /// Drover's sandbox around the agent's own process.
    pub agents_sandbox: Option<Sandbox>,
    pub codex_sandbox: Option<drover_agents::Sandbox>,
    pub launch: Launch,
}

/// A command that the agent may run.
pub(super) struct AllowedCommand {
    pub script: String,
    pub leaves_sandbox: bool,
    /// Whether a person has allowed it, and not just the policy.
    pub is_approved: bool,
}

impl ExternalAgent {
    /// `variables` are those of the agent's commands, which do not get the `withheld` ones.
    pub(super) async fn confine(
        &self,
        surroundings: &AgentSurroundings<'_>,
        variables: Variables,
        withheld: Vec<String>,
    ) -> Result<Confinement> {
        let AgentSurroundings { agent, workspace, info, .. } = *surroundings;
        let settings = &self.factory.session_settings;
        if settings.mode == Mode::Full {
            return Ok(Confinement::default());
        }
        // No command is known yet, and this sandbox must serve for all, so it is the one that an approved command gets.
        let mut sandbox = info.access.sandbox("", &[Action::Command(String::new())]);
        // A variable in the agent's settings is there on purpose, so it is not withheld.
        sandbox.withheld = withheld.iter().filter(|name| !agent.env.contains_key(*name)).cloned().collect();
        if let Some(why) = self.why_no_sandbox(surroundings, &sandbox).await? {
            let warning = format!(
                "the agent {} runs with no sandbox because {why}; so its commands need approval",
                settings.agent
            );
            return Ok(Confinement { warning: Some(warning), ..Confinement::default() });
        }

        let mut confinement = Confinement { has_sandbox: true, ..Confinement::default() };
        let mut broker = BrokerSetup {
            default_command: Command {
                session: self.factory.session.to_string(),
                script: String::new(),
                cwd: settings.cwd.clone().into(),
                env: variables,
                inherits_env: workspace.variables.is_none(),
                input: Default::default(),
                sandbox: Some(sandbox.clone()),
                // Only a command that a person has let run with no sandbox is trusted.
                is_trusted: false,
                // No author is named for undo here. Each poll of the agent tells the executor whose work is under way.
                authorship: None,
                timeout: LIFETIME,
            },
            overriding: Vec::new(),
            path_access: BTreeMap::new(),
            is_agent_outside: false,
            replaces_bash: agent.uses_shell,
            secrets: Vec::new(),
        };
        if settings.model.is_none() {
            hide_login(surroundings, withheld, &mut broker).await?;
        }
        if agent.kind == AgentKind::Codex {
            sandbox = broker.default_command.sandbox.clone().unwrap_or(sandbox);
            sandbox.path_access.extend(broker.path_access.clone());
            if info.access.policy_context.has_sandbox {
                // Commands go to the broker, so only patches run in Codex's own sandbox. They need no network, nor the
                // package managers' settings, which may hold passwords.
                let settings = REGISTRY_SETTINGS.iter().filter_map(|name| info.layout.resolved_paths.get(*name));
                sandbox.path_access.extend(settings.flatten().map(|path| (path.clone(), Access::None)));
                sandbox.network = false;
            }
            drop_missing_paths(workspace, &mut sandbox).await;
            confinement.codex_sandbox = Some(codex_sandbox(surroundings, &sandbox));
            confinement.launch.has_own_sandbox = true;
            confinement.launch.guarded_as = Some(sandbox.into());
        } else if settings.model.is_none() {
            broker.is_agent_outside = true;
            confinement.launch.guarded_as = Some(sandbox.into());
        } else {
            // The agent keeps files in its home and names them to its model, so commands must reach them.
            broker.path_access.insert(info.layout.agent_home.clone(), Access::Write);
            broker.path_access.extend(broker_parent(&info.layout.agent_home).map(|path| (path, Access::None)));
            confinement.agents_sandbox = Some(sandbox);
        }
        if info.access.policy_context.has_sandbox && can_use_broker(agent) {
            confinement.launch.broker = Some(broker);
        }
        Ok(confinement)
    }

    /// Why the agent's commands cannot be given a sandbox, if they cannot.
    async fn why_no_sandbox(&self, surroundings: &AgentSurroundings<'_>, sandbox: &Sandbox) -> Result<Option<String>> {
        let AgentSurroundings { agent, workspace, info, .. } = *surroundings;
        let settings = &self.factory.session_settings;
        if agent.kind == AgentKind::Codex {
            return Ok(None);
        }
        if !info.access.policy_context.has_sandbox {
            return Ok(Some("there is no sandbox here".to_owned()));
        }
        if settings.model.is_none() {
            let why = format!(
                "Drover does not know how it starts a command (name a model, or see agents.{}.uses_shell in the manual)",
                settings.agent
            );
            return Ok((!can_use_broker(agent)).then_some(why));
        }
        if !sandbox.network {
            let has_localhost = workspace.executor.has_localhost(self.factory.session.as_str()).await;
            if !has_localhost.map_err(|error| workspace.executor_error(error))? {
                return Ok(Some(
                    "the sandbox here has no localhost, which the agent needs to reach its model".to_owned(),
                ));
            }
        }
        Ok(None)
    }

    /// The permit for a command, by the rules as they are now.
    pub(super) async fn permit(&self, command: &AllowedCommand) -> Result<Permit> {
        let script = command.script.clone();
        if command.leaves_sandbox {
            return Ok(Permit { script, sandbox: None });
        }
        let workspace = self.factory.main_workspace().await?;
        let mut info = self.factory.probe(&workspace).await?;
        let extension_set = self.factory.extension_set(Some(&info)).await;
        // The command must not change the workspace's files that run with no sandbox, such as hooks' scripts.
        self.factory.guard_unsandboxed_scripts(&workspace, &mut info.access, &extension_set).await?;
        let approved = Vec::from_iter(command.is_approved.then(|| Action::Command(script.clone())));
        Ok(Permit { sandbox: Some(info.access.sandbox(&script, &approved)), script })
    }
}

/// Whether it is known how to make the agent hand over every command.
fn can_use_broker(agent: &ExternalAgentSettings) -> bool {
    agent.kind != AgentKind::Acp || agent.is_opencode() || agent.uses_shell
}

/// The folder above the broker's own, which holds nothing else.
fn broker_parent(agent_home: &Path) -> Option<PathBuf> {
    agent_home.join(BROKER_FOLDER).parent().map(Path::to_owned)
}

/// The same limits, for Codex's own sandbox.
fn codex_sandbox(surroundings: &AgentSurroundings<'_>, sandbox: &Sandbox) -> drover_agents::Sandbox {
    let layout = &surroundings.info.layout;
    let policy_context = &surroundings.info.access.policy_context;
    let mut path_access = sandbox.path_access.clone();
    path_access.insert(layout.temp.clone(), Access::Write);
    if policy_context.has_sandbox {
        // Within a hidden folder, Codex shows a read-only one only if a writable one lies between them.
        path_access.extend(broker_parent(&layout.agent_home).map(|parent| (parent, Access::Write)));
        path_access.insert(layout.agent_home.join(BROKER_FOLDER), Access::Read);
    } else {
        path_access.insert(layout.cache.clone(), Access::Write);
    }
    drover_agents::Sandbox {
        path_access: path_access.into_iter().map(|(path, access)| (path, access_word(&access))).collect(),
        network: sandbox.network,
        // Codex need not ask about a command that stays in the sandbox if that can change nothing, or if the policy
        // allows all that the sandbox does.
        asks_only_to_leave: match policy_context.mode {
            Mode::ReadOnly | Mode::Plan => true,
            mode => mode == Mode::Auto && !surroundings.is_restricted,
        },
        withheld: sandbox.withheld.clone(),
    }
}

/// Keeps an agent's login from its commands: the variables that may hold one, and a folder of settings in an unusual
/// place. The usual places are among the credentials that every sandbox hides.
async fn hide_login(
    surroundings: &AgentSurroundings<'_>,
    mut withheld: Vec<String>,
    broker: &mut BrokerSetup,
) -> Result<()> {
    let AgentSurroundings { agent, workspace, info, .. } = *surroundings;
    let mut variables = match &workspace.variables {
        Some(_) => Variables::new(),
        None => workspace.executor.variables().await.map_err(|error| workspace.executor_error(error))?,
    };
    variables.extend(broker.default_command.env.clone());
    withheld.extend(variables.keys().filter(|name| is_providers_variable(name)).cloned());
    withheld.extend(agent.env.keys().filter(|name| !broker.default_command.env.contains_key(*name)).cloned());
    if let Some(sandbox) = &mut broker.default_command.sandbox {
        sandbox.withheld = withheld;
    }

    let named = |name: &str| agent.env.get(name).or(variables.get(name)).map(PathBuf::from);
    let mut places: Vec<_> = ["CLAUDE_CONFIG_DIR", "CODEX_HOME"].into_iter().filter_map(named).collect();
    if agent.is_opencode() {
        // Its settings may hold a provider's key.
        let settings = named("XDG_CONFIG_HOME").unwrap_or_else(|| info.layout.user_home.join(".config"));
        places.extend(
            ["opencode.json", "opencode.jsonc", "config.json"].map(|name| settings.join("opencode").join(name)),
        );
        places.extend(named("OPENCODE_CONFIG"));
        places.extend(named("XDG_DATA_HOME").map(|data| data.join("opencode")));
    }
    // Codex fails on a hidden path in a hidden folder.
    let hidden = info.access.policy_context.private_paths();
    for place in places {
        if let Ok(found) = workspace.executor.stat(&place).await
            && !hidden.iter().any(|above| found.path.starts_with(above))
        {
            broker.path_access.insert(found.path, Access::None);
        }
    }
    Ok(())
}

/// Takes the protected paths that do not exist out of a sandbox. Codex would make an empty placeholder for each, which
/// misleads git, and which the guard would take for a planted file. The guard still watches those paths.
async fn drop_missing_paths(workspace: &Workspace, sandbox: &mut Sandbox) {
    let paths: Vec<_> = sandbox.path_access.keys().cloned().collect();
    let found = join_all(paths.iter().map(|path| workspace.executor.stat(path))).await;
    for (path, stat) in paths.iter().zip(found) {
        let is_missing = stat.is_ok_and(|stat| stat.kind == drover_exec::Kind::Missing);
        if is_missing && sandbox.path_access.get(path) != Some(&Access::Write) {
            sandbox.path_access.remove(path);
        }
    }
}

/// An access, as Codex's settings spell it.
fn access_word(access: &Access) -> &'static str {
    match access {
        Access::None => "deny",
        Access::Read => "read",
        Access::Write => "write",
    }
}
