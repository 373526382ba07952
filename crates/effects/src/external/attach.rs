//! Attaching: choosing the process of an external agent that will serve a turn. This works out its command, variables
//! and sandbox, and whether the process that already runs can be reused.
//!
//! A session with no `model` runs its agent under the user's own login. A sandbox's `withheld` are the secret variables
//! that its commands do not get. With `reports_results`, the agent shows Drover each call's result before its model.

use std::time::Duration;

use drover_agents::{Gateway, Kind, Sandbox, Setup};
use drover_config::{ExternalAgentSettings, HookEvent, KeySource, expand};
use drover_environments::Workspace;
use drover_exec::{Access, AgentWrite, Command, Launch, PORT, SIDE_CHANNEL_PIPES, WRAPPER_VARIABLE, digest};
use drover_policy::Action;
use drover_protocol::{AgentAttached, Declaration, Mode, Subject, Variables, Verdict};
use drover_requests::{Error, Result, ids::random};
use drover_tools::{CommandEnv, WorkspaceAccess};
use futures_util::future::join_all;

use super::ExternalAgent;
use crate::agents::{self, shell_quote, version};

/// With these, Claude Code signs in to a company's gateway.
const CLAUDE_LOGIN: [&str; 2] = ["ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_CUSTOM_HEADERS"];
/// The timeout of an agent's process. It is ended when it has been idle, and not for its age.
const LIFETIME: Duration = Duration::from_hours(24 * 365);
/// Prefixes of the variables that could make an agent call a provider directly, and not through the gateway.
const PROVIDER_VARIABLE_PREFIXES: [&str; 5] = ["ANTHROPIC_", "CLAUDE_CODE_", "CODEX_", "OPENAI_", "OPENCODE_"];

/// Everything that is needed to start an agent's process.
pub(super) struct LaunchPlan {
    pub workspace: Workspace,
    pub setup: Setup,
    pub command: Command,
    pub launch: Launch,
    agent: ExternalAgentSettings,
    sandboxed: bool,
    warning: Option<String>,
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
        let LaunchPlan { workspace, setup, command, launch, agent, sandboxed, warning, .. } =
            self.plan_launch("", None, tools).await?;
        // The hash leaves out the caller's variables, which differ from one terminal to the next.
        let launch_hash = digest(
            format!("{setup:?} {} {:?} {:?} {:?}", command.script, command.sandbox, launch.own_sandbox, agent.env)
                .as_bytes(),
        );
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
        Ok((
            AgentAttached { process: format!("agent-{:x}", random()), executor, launch_hash, sandboxed },
            Vec::from_iter(warning),
        ))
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
        let workspace = self.factory.main_workspace().await?;
        let kind = agents::kind(&agent);
        let mode = self.factory.session_settings.mode;
        let mut info = self.factory.probe(&workspace).await?;
        let extension_set = self.factory.extension_set(Some(&info)).await;
        self.factory.guard_unsandboxed_scripts(&workspace, &mut info.access, &extension_set).await?;
        let secrets = self.factory.secrets(&workspace).await?;
        let output_may_hold_secrets = secrets.may_reach_commands();
        let CommandEnv { mut variables, withheld, .. } = secrets.apply(workspace.variables.clone());
        if kind == Kind::Claude && self.factory.session_settings.model.is_none() {
            let login = workspace.variables.iter().flatten().filter(|(name, _)| CLAUDE_LOGIN.contains(&name.as_str()));
            variables.extend(login.map(|(name, value)| (name.clone(), value.clone())));
        }
        let access = &info.access;
        let layout = &info.layout;
        if kind == Kind::Acp {
            super::untrusted::check(&workspace, layout, &self.factory.session_settings.agent, &agent).await?;
        }
        // Whether the policy or a hook may stop a call that the sandbox would allow. The agent must then ask about
        // calls inside the sandbox too.
        let is_restricted = mode == Mode::Ask
            || extension_set.may_have_hook(HookEvent::PreToolUse).await
            || access.policy_context.lacks_checkpoint
            || self.factory.session_settings.allowed_tools.is_some()
            || access
                .policy_context
                .rules
                .iter()
                .any(|rule| rule.verdict != Verdict::Allow && rule.subject != Subject::Host);
        let gateway = self.factory.session_settings.model.clone().map(|model| Gateway {
            url: format!("http://127.0.0.1:{PORT}"),
            token: super::run_token(&self.hash_key, process),
            context_window: self.router.known_limits(&self.factory.snapshot.settings, &model).context_window,
            model,
        });
        // One sandbox serves all its commands, so it is that of a command which a person has approved.
        let mut sandbox = access.sandbox("", &[Action::Command(String::new())]);
        // What the agent's settings give it is given on purpose.
        sandbox.withheld = withheld.into_iter().filter(|name| !agent.env.contains_key(name)).collect();
        let mut sandboxed = mode != Mode::Full;
        let mut warning = None;
        if let Some(why) = self.why_no_sandbox(kind, &workspace, access, &sandbox).await?
            && sandboxed
        {
            sandboxed = false;
            let name = &self.factory.session_settings.agent;
            warning = Some(format!("the agent {name} runs with no sandbox, since {why}; so its commands ask"));
        }
        // Codex puts its commands in a sandbox itself. Claude Code under its own login stays outside Drover's, and only
        // its commands go in. Any other agent runs wholly inside.
        let wraps_commands = sandboxed && kind == Kind::Claude && gateway.is_none();
        let uses_own_sandbox = sandboxed && kind == Kind::Codex;
        // The executor's guard, which reverts changes to the files that git runs, needs to know what Codex may write.
        let mut sandbox_for_guard = None;
        let mut codex_sandbox = None;
        if wraps_commands {
            let inherited = match &workspace.variables {
                Some(_) => Variables::new(),
                None => workspace.executor.variables().await.map_err(|error| workspace.executor_error(error))?,
            };
            hide_login(&workspace, &mut sandbox, variables.iter().chain(&agent.env).chain(&inherited)).await;
            sandbox_for_guard = Some(sandbox.clone());
        }
        if uses_own_sandbox {
            drop_missing_paths(&workspace, &mut sandbox).await;
            sandbox_for_guard = Some(sandbox.clone());
            sandbox.path_access.extend([&layout.temp, &layout.cache].map(|path| (path.clone(), Access::Write)));
            codex_sandbox = Some(Sandbox {
                path_access: sandbox
                    .path_access
                    .iter()
                    .map(|(path, access)| (path.clone(), access_word(access)))
                    .collect(),
                network: sandbox.network,
                asks_only_to_leave: matches!(mode, Mode::ReadOnly | Mode::Plan)
                    || (mode == Mode::Auto && !is_restricted),
                withheld: sandbox.withheld.clone(),
            });
        }
        let mut folders =
            vec![layout.root.clone(), layout.project.clone(), self.factory.session_settings.cwd.clone().into()];
        folders.extend_from_slice(&access.policy_context.workspace);
        let setup = Setup {
            cwd: self.factory.session_settings.cwd.clone(),
            side_channel_pipes: SIDE_CHANNEL_PIPES.map(|name| layout.agent_home.join(name)),
            home: layout.agent_home.clone(),
            user_home: layout.user_home.clone(),
            effort: self.factory.session_settings.effort,
            sandbox: codex_sandbox,
            command_wrapper: wraps_commands.then_some(WRAPPER_VARIABLE),
            is_plan_mode: mode == Mode::Plan,
            reports_results: output_may_hold_secrets || extension_set.may_have_hook(HookEvent::PostToolUse).await,
            folders,
            is_restricted,
            thread,
            gateway,
            tools,
        };
        let program = kind.driver(&serde_json::Value::Null).program(&setup);
        sandbox.withheld.retain(|name| !program.variables.contains_key(name));
        let command = Command {
            session: self.factory.session.to_string(),
            script: format!(
                "exec {}",
                shell_quote(&[agent.command_line(), program.arguments].concat()).map_err(Error::Internal)?
            ),
            cwd: self.factory.session_settings.cwd.clone().into(),
            env: self.variables(variables, &agent, program.variables)?,
            inherits_env: workspace.variables.is_none(),
            input: Default::default(),
            sandbox: (sandboxed && !uses_own_sandbox && !wraps_commands).then_some(sandbox),
            is_trusted: false,
            authorship: None,
            timeout: LIFETIME,
        };
        let launch = Launch {
            files: program.files,
            needs_gateway_tunnel: setup.gateway.is_some(),
            own_sandbox: sandbox_for_guard.map(Box::new),
            wraps_commands,
        };
        Ok(LaunchPlan { workspace, setup, command, launch, agent, sandboxed, warning })
    }

    /// Why the agent's commands cannot be given a sandbox, if they cannot.
    async fn why_no_sandbox(
        &self,
        kind: Kind,
        workspace: &Workspace,
        access: &WorkspaceAccess,
        sandbox: &drover_exec::Sandbox,
    ) -> Result<Option<&'static str>> {
        if kind == Kind::Codex {
            return Ok(None);
        }
        if !access.policy_context.has_sandbox {
            return Ok(Some("there is no sandbox here"));
        }
        if self.factory.session_settings.model.is_none() {
            return Ok((kind != Kind::Claude).then_some("under its own login it needs the network and its credentials"));
        }
        if !sandbox.network {
            let has_localhost = workspace.executor.has_localhost(self.factory.session.as_str()).await;
            if !has_localhost.map_err(|error| workspace.executor_error(error))? {
                return Ok(Some("a sandbox here can have no localhost, on which it would reach its model"));
            }
        }
        Ok(None)
    }

    /// The variables of the process: the session's, with no provider's key; then the driver's; then those of the agent's settings.
    fn variables(
        &self,
        mut variables: Variables,
        agent: &ExternalAgentSettings,
        driver_variables: Variables,
    ) -> Result<Variables> {
        if self.factory.session_settings.model.is_some() {
            variables.retain(|name, _| !PROVIDER_VARIABLE_PREFIXES.iter().any(|start| name.starts_with(start)));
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
        let own =
            agent.env.iter().map(|(name, value)| Ok((name.clone(), expand(value, value_of).map_err(Error::Internal)?)));
        let own: Variables = own.collect::<Result<_>>()?;
        variables.extend(driver_variables.into_iter().chain(own));
        Ok(variables)
    }
}

/// Keeps Claude Code's login from its commands: the variables that may hold one, and a folder of settings in an unusual
/// place.
async fn hide_login<'a>(
    workspace: &Workspace,
    sandbox: &mut drover_exec::Sandbox,
    variables: impl Iterator<Item = (&'a String, &'a String)>,
) {
    for (name, value) in variables {
        if name == "CLAUDE_CONFIG_DIR"
            && let Ok(found) = workspace.executor.stat(value.as_ref()).await
        {
            sandbox.path_access.insert(found.path, Access::None);
        }
        if PROVIDER_VARIABLE_PREFIXES.iter().any(|start| name.starts_with(start)) {
            sandbox.withheld.push(name.clone());
        }
    }
}

/// Codex would make a placeholder for a guarded path that is missing, which fails in a race and misleads git.
async fn drop_missing_paths(workspace: &Workspace, sandbox: &mut drover_exec::Sandbox) {
    let paths: Vec<_> = sandbox.path_access.keys().cloned().collect();
    let found = join_all(paths.iter().map(|path| workspace.executor.stat(path))).await;
    for (path, stat) in paths.iter().zip(found) {
        let is_missing = stat.is_ok_and(|stat| stat.kind == drover_exec::Kind::Missing);
        if is_missing && !path.ends_with("hooks") && sandbox.path_access.get(path) != Some(&Access::Write) {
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
