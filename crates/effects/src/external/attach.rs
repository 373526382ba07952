//! Attaching: choosing the process of an external agent that will serve a turn. This works out its command, variables
//! and sandbox, and whether the process that already runs can be reused.
//!
//! A session with no `model` runs its agent under the user's own login. A sandbox's `withheld` are the secret variables
//! that its commands do not get. With `reports_results`, the agent shows Drover each call's result before its model.
//!
//! A [`Setup`] is what the agent's driver is told, a [`Command`] is the process itself, and a [`Launch`] is what the
//! executor prepares around it. `confine` chooses the sandboxes. Side-channel pipes carry lines beside the agent's
//! standard input and output.

use drover_agents::{Broker, Gateway, Kind, Setup};
use drover_config::{ExternalAgentSettings, HookEvent, KeySource, expand};
use drover_environments::{Workspace, WorkspaceInfo};
use drover_exec::{
    AgentWrite, BROKER_VARIABLE, Command, Launch, PORT, SIDE_CHANNEL_PIPES, SecretPattern, broker_prefix, broker_shell,
    digest,
};
use drover_extensions::{ClaudeCodeUse, ExtensionSet};
use drover_protocol::{AgentAttached, Declaration, Mode, Subject, Variables, Verdict};
use drover_requests::{Error, Result, ids::random};
use drover_tools::{CommandEnv, Secrets, is_secret};

use super::{
    ExternalAgent,
    confinement::{AgentSurroundings, LIFETIME, is_providers_variable},
};
use crate::agents::{self, shell_quote, version};
use crate::env_files;

/// With these, Claude Code signs in to a company's gateway.
const CLAUDE_LOGIN: [&str; 2] = ["ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_CUSTOM_HEADERS"];

/// Everything that is needed to start an agent's process.
pub(super) struct LaunchPlan {
    pub workspace: Workspace,
    pub setup: Setup,
    pub command: Command,
    pub launch: Launch,
    agent: ExternalAgentSettings,
    sandboxed: bool,
    warning: Option<String>,
    /// What `SessionStart` hooks have left for the agent's commands.
    preludes: Variables,
}

/// The event and the command of each of the session's hooks that is one.
fn hook_commands(extension_set: &ExtensionSet) -> Vec<(String, String)> {
    let hooks = extension_set.hooks.iter();
    hooks
        .filter_map(|hook| Some((hook.moment.to_string(), hook.program.as_ref().ok()?.as_command()?.to_string())))
        .collect()
}

impl ExternalAgent {
    /// The settings of the session's external agent.
    pub(super) fn agent(&self) -> Result<ExternalAgentSettings> {
        agents::external_settings(&self.factory.snapshot.settings, &self.factory.session_settings.agent)?
            .ok_or_else(|| Error::internal("the agent is the native one"))
    }

    /// Chooses the process for a turn, and returns it with any warnings. `old` is reused if it is alive and was started
    /// with the same settings. Otherwise this only picks a new id, and the first poll starts the process.
    pub(crate) async fn attach(
        self,
        old: Option<AgentAttached>,
        turn: u32,
        tools: Vec<Declaration>,
    ) -> Result<(AgentAttached, Vec<String>)> {
        // The plan is only compared here, so it needs no process id and no thread.
        let LaunchPlan { workspace, setup, command, launch, agent, sandboxed, warning, preludes, .. } =
            self.plan_launch("", None, tools).await?;
        // The hash leaves out the caller's variables, which differ from one terminal to the next.
        // `guarded_as` is for an agent outside the sandbox: it is guarded as a command in that sandbox would be.
        let launch_hash = digest(
            format!("{setup:?} {} {:?} {:?} {:?}", command.script, command.sandbox, launch.guarded_as, agent.env)
                .as_bytes(),
        );
        // A process has the preludes that it was started with.
        let launch_hash = preludes.values().fold(launch_hash, |hash, script| digest((hash + script).as_bytes()));
        // An empty write tests whether the old process is alive.
        if let Some(old) = old.filter(|old| old.launch_hash == launch_hash)
            && workspace
                .executor
                .write_to_agent(&super::executor_effect(&old), AgentWrite { turn, ..AgentWrite::default() }, &[])
                .await
                .is_ok()
        {
            return Ok((old, Vec::new()));
        }
        let incarnation =
            async || workspace.executor.incarnation().await.map_err(|error| workspace.executor_error(error));
        let mut executor = incarnation().await?;
        let mut deaths = 0;
        while let Err(why) = version(&workspace, &command.env, &self.factory.session_settings.agent, &agent).await {
            // The agent is not to blame if its executor has died meanwhile.
            let before = std::mem::replace(&mut executor, incarnation().await?);
            deaths += 1;
            if before == executor || deaths > drover_session::MAX_DEATHS {
                return Err(Error::Internal(why));
            }
        }
        let mut warnings = Vec::from_iter(warning);
        let name = &self.factory.session_settings.agent;
        if let Err(error) = agents::fallback(&self.factory.snapshot.settings, name) {
            warnings.push(format!("agents.{name}.fallback is ignored: {error}"));
        }
        Ok((AgentAttached { process: format!("agent-{:x}", random()), executor, launch_hash, sandboxed }, warnings))
    }

    /// Works out how to start the process with the id `process`. `thread` is the agent's own id of a conversation to
    /// resume.
    pub(super) async fn plan_launch(
        &self,
        process: &str,
        thread: Option<String>,
        tools: Vec<Declaration>,
    ) -> Result<LaunchPlan> {
        let agent = self.agent()?;
        let mut workspace = self.factory.main_workspace().await?;
        let kind = agents::kind(&agent);
        let mode = self.factory.session_settings.mode;
        let mut info = self.factory.probe(&workspace).await?;
        let extension_set = self.factory.extension_set(Some(&info)).await;
        extension_set.add_plugin_programs(&mut workspace);
        // Keeps commands from changing files that run with no sandbox, such as the scripts of the user's own hooks.
        self.factory.guard_unsandboxed_scripts(&workspace, &mut info.access, &extension_set).await?;
        let secrets = self.factory.secrets(&workspace).await?;
        // Results are checked for secrets, since any file may hold one, as a project's `.env` does. Drover cannot
        // change an ACP agent's results, so the gateway masks its model calls instead. Its results are checked only if
        // Drover has put a secret within a command's reach, in a variable or in a saved answer.
        let checks_for_secrets = kind != Kind::Acp || secrets.may_reach_commands();
        // `inherited` are the variables of an executor on another machine, which its commands get unless the session
        // has its own.
        let inherited = secrets.inherited.clone();
        let preludes = secrets.preludes.clone();
        // The `env` of Claude Code's settings is for commands, and not for the agent's process, which may have no sandbox.
        let mut variables = secrets.clone().apply(workspace.variables.clone()).variables;
        let with_settings = Secrets { from_settings: extension_set.env.clone(), ..secrets };
        let CommandEnv { variables: of_commands, withheld, masker } = with_settings.apply(workspace.variables.clone());
        let access = &info.access;
        let layout = &info.layout;
        if kind == Kind::Acp {
            // Fails if the agent might run something from a folder that the user's settings do not trust.
            super::untrusted::check(&workspace, layout, &self.factory.session_settings.agent, &agent).await?;
        }
        let is_restricted = self.is_restricted(&info, &extension_set).await;
        let gateway = self.factory.session_settings.model.clone().map(|model| Gateway {
            // `PORT` is a placeholder for the port of the tunnel, which the executor fills in.
            url: format!("http://127.0.0.1:{PORT}"),
            token: super::run_token(&self.hash_key, process),
            context_window: self.router.known_limits(&self.factory.snapshot.settings, &model).context_window,
            model,
        });
        let commands_variables = self.commands_variables(&of_commands, &agent);
        let surroundings = AgentSurroundings { agent: &agent, workspace: &workspace, info: &info, is_restricted };
        let mut confinement = self.confine(&surroundings, commands_variables, withheld).await?;
        if let Some(broker) = &mut confinement.launch.broker {
            broker.default_command.env.extend(preludes.clone());
            broker.overriding = extension_set.env.keys().cloned().collect();
            // No agent lets Drover change every result, such as that of a command which fails or is still running. So
            // the broker masks too. Another machine is told only the secrets that are in its variables anyway.
            let known = if workspace.environment == drover_protocol::LOCAL {
                masker.secrets().to_vec()
            } else {
                masker.secrets_in(of_commands.values().chain(inherited.values()))
            };
            let pattern = |secret: &String| {
                if known.contains(secret) { Some(SecretPattern::plain(secret)) } else { SecretPattern::hashed(secret) }
            };
            broker.secrets = masker.secrets().iter().filter_map(pattern).collect();
        }
        if !confinement.has_sandbox {
            // The agent's commands then inherit its own variables.
            let is_for_commands = |name: &String| extension_set.env.contains_key(name) && !is_providers_variable(name);
            variables.extend(of_commands.into_iter().filter(|(name, _)| is_for_commands(name)));
        }
        if kind == Kind::Claude && gateway.is_none() {
            let login = workspace.variables.iter().flatten().filter(|(name, _)| CLAUDE_LOGIN.contains(&name.as_str()));
            variables.extend(login.map(|(name, value)| (name.clone(), value.clone())));
        }
        let mut folders =
            vec![layout.root.clone(), layout.project.clone(), self.factory.session_settings.cwd.clone().into()];
        folders.extend_from_slice(&access.policy_context.workspace);
        let mut skills = extension_set.skills().await;
        skills.retain(|skill| skill.environment.as_ref() == Some(&workspace.environment));
        let instructions = self.factory.instructions(&workspace, &info).await?.masked_for_prompt(&masker).text;
        let setup = Setup {
            subagent_instructions: (kind == Kind::Claude && !instructions.is_empty()).then_some(instructions),
            skills: skills.into_iter().map(|skill| skill.entry).collect(),
            cwd: self.factory.session_settings.cwd.clone(),
            side_channel_pipes: SIDE_CHANNEL_PIPES.map(|name| layout.agent_home.join(name)),
            home: layout.agent_home.clone(),
            user_home: layout.user_home.clone(),
            effort: self.factory.session_settings.effort,
            sandbox: confinement.codex_sandbox,
            broker: confinement.launch.broker.is_some().then(|| Broker {
                variable: BROKER_VARIABLE,
                prefix: broker_prefix(&layout.agent_home),
                shell: broker_shell(&layout.agent_home),
            }),
            is_plan_mode: mode == Mode::Plan,
            reports_results: checks_for_secrets || extension_set.may_have_hook(HookEvent::PostToolUse).await,
            leaves_hooks_to_drover: self.factory.claude_code_use() == ClaudeCodeUse::AgentWithUsersPlugins,
            settings_env_hash: digest(format!("{:?}", extension_set.env).as_bytes()),
            reports_failures: extension_set.may_have_hook(HookEvent::PostToolUseFailure).await,
            hook_commands: if kind == Kind::Codex && gateway.is_none() {
                hook_commands(&extension_set)
            } else {
                Vec::new()
            },
            mcp_servers: if gateway.is_none() { extension_set.servers_in_agents_terms() } else { Vec::new() },
            folders,
            is_restricted,
            thread,
            gateway,
            tools,
        };
        let program = kind.driver(&serde_json::Value::Null).program(&setup);
        if let Some(sandbox) = &mut confinement.agents_sandbox {
            sandbox.withheld.retain(|name| !program.variables.contains_key(name));
        }
        let mut protected: Vec<_> = program.variables.keys().chain(agent.env.keys()).cloned().collect();
        protected.retain(|name| name != "PATH");
        let mut env = self.variables(variables, &agent, program.variables)?;
        if confinement.launch.broker.is_none() {
            let is_protected = |name: &str| is_providers_variable(name) || protected.iter().any(|it| it == name);
            env.extend(env_files::for_agents_process(&preludes, &env, is_protected));
        }
        let command = Command {
            session: self.factory.session.to_string(),
            script: format!(
                "exec {}",
                shell_quote(&[agent.command_line(), program.arguments].concat()).map_err(Error::Internal)?
            ),
            cwd: self.factory.session_settings.cwd.clone().into(),
            env,
            inherits_env: workspace.variables.is_none(),
            input: Default::default(),
            sandbox: confinement.agents_sandbox,
            is_trusted: false,
            authorship: None,
            timeout: LIFETIME,
        };
        let launch =
            Launch { files: program.files, needs_gateway_tunnel: setup.gateway.is_some(), ..confinement.launch };
        Ok(LaunchPlan {
            workspace,
            setup,
            command,
            launch,
            agent,
            sandboxed: confinement.has_sandbox,
            warning: confinement.warning,
            preludes,
        })
    }

    /// Whether the policy or a hook may stop a call that the sandbox would allow. The agent must then ask about calls
    /// inside the sandbox too.
    async fn is_restricted(&self, info: &WorkspaceInfo, extension_set: &ExtensionSet) -> bool {
        let settings = &self.factory.session_settings;
        let policy_context = &info.access.policy_context;
        settings.mode == Mode::Ask
            // With no checkpoint, what the turn changes cannot be undone.
            || policy_context.lacks_checkpoint
            || settings.allowed_tools.is_some()
            // A call in a step past the limit must not run.
            || self.factory.run_limits.as_ref().is_some_and(|limits| limits.max_steps.is_some())
            // `parent` is a tool of Drover's, whose calls are judged in any case.
            || settings.lineage.withheld.iter().any(|tool| tool != "parent")
            || policy_context.rules.iter().any(|rule| rule.verdict != Verdict::Allow && rule.subject != Subject::Host)
            || extension_set.may_have_hook(HookEvent::PreToolUse).await
    }

    /// Checks that the agent may still make a call without asking. Under its own login it does that only if nothing
    /// restricted the session when its process began. An error ends that process, and the next one asks.
    pub(super) async fn ensure_it_need_not_ask(&self) -> Result<()> {
        // With a model of Drover's, the agent goes on to ask about the call.
        if self.factory.session_settings.model.is_some() {
            return Ok(());
        }
        let workspace = self.factory.main_workspace().await?;
        let info = self.factory.probe(&workspace).await?;
        let extension_set = self.factory.extension_set(Some(&info)).await;
        if self.is_restricted(&info, &extension_set).await {
            return Err(Error::internal("it was stopped before a call because a new rule or hook applies"));
        }
        Ok(())
    }

    /// The variables of the commands that Drover runs for the agent. They hold nothing that may be its login.
    fn commands_variables(&self, session_variables: &Variables, agent: &ExternalAgentSettings) -> Variables {
        // This knows none of the driver's variables. An entry that uses one fails to expand, and commands do not get
        // it.
        let value_of = |name: &str| self.factory.snapshot.settings.key(&KeySource::Variable(name.to_owned()));
        let has_own_login = self.factory.session_settings.model.is_none();
        let mut variables = session_variables.clone();
        for (name, template) in &agent.env {
            variables.remove(name);
            if let Ok(value) = expand(template, value_of) {
                let may_be_login = has_own_login && (value != *template || is_secret(name, &value));
                if !may_be_login {
                    variables.insert(name.clone(), value);
                }
            }
        }
        variables
    }

    /// The variables of the process: the session's, with no provider's key; then the driver's; then those of the agent's settings.
    fn variables(
        &self,
        mut variables: Variables,
        agent: &ExternalAgentSettings,
        driver_variables: Variables,
    ) -> Result<Variables> {
        if self.factory.session_settings.model.is_some() {
            variables.retain(|name, _| !is_providers_variable(name));
            let no_proxy = variables
                .get("no_proxy")
                .or(variables.get("NO_PROXY"))
                .map_or("127.0.0.1".to_owned(), |hosts| format!("{hosts},127.0.0.1"));
            variables.extend(["no_proxy", "NO_PROXY"].map(|name| (name.to_owned(), no_proxy.clone())));
        }
        let value_of = |name: &str| {
            driver_variables
                .get(name)
                .map(String::as_str)
                .or_else(|| self.factory.snapshot.settings.key(&KeySource::Variable(name.to_owned())))
        };
        let expanded =
            agent.env.iter().map(|(name, value)| Ok((name.clone(), expand(value, value_of).map_err(Error::Internal)?)));
        let from_settings: Variables = expanded.collect::<Result<_>>()?;
        variables.extend(driver_variables.into_iter().chain(from_settings));
        Ok(variables)
    }
}
