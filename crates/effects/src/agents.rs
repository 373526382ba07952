//! Which agents are declared and installed, and whether each is new enough and signed in.
//!
//! The `keyring` knows Drover's secrets, and takes them out of the variables that an agent's program is run with. A
//! workspace with no `variables` from a caller uses its executor's own.

use std::time::Duration;

use drover_agents::Kind;
use drover_config::{AgentKind, ExternalAgentSettings, KeySource, LOCAL, Settings, expand};
use drover_environments::{Snapshot, Workspace, Workspaces};
use drover_exec::{Command, Outcome};
use drover_protocol::{Agent, NATIVE, VERSION, Variables};
use drover_requests::{Error, Result};
use drover_session::FallbackAgent;
use futures_util::future::join_all;

const TIMEOUT: Duration = Duration::from_secs(60);
/// The shell's exit code for a program that is not there.
const NOT_FOUND: i32 = 127;

/// Looks an agent up by name. Returns an external agent's settings, `None` for the native agent, or an error for an
/// unknown name.
pub fn external_settings(settings: &Settings, name: &str) -> Result<Option<ExternalAgentSettings>> {
    if name == NATIVE {
        return Ok(None);
    }
    let unknown = |detail: String| Error::invalid("unknown_agent", detail);
    if [drover_protocol::WORKFLOW, drover_protocol::SCHEDULE].contains(&name) {
        return Err(unknown(format!("{name} cannot be used as an agent's name")));
    }
    if let Some(problem) = settings.load_error_at(&["agents", name]) {
        return Err(unknown(format!("the agent {name:?} cannot be used until the settings are fixed: {problem}")));
    }
    let mut agents = settings.agents();
    if let Some(agent) = agents.remove(name) {
        return Ok(Some(agent));
    }
    let known = [NATIVE.to_owned()].into_iter().chain(agents.into_keys()).collect::<Vec<_>>().join(", ");
    Err(unknown(format!("unknown agent {name:?}; use {known}, or declare it under [agents] in config.toml")))
}

/// The agent that takes over from the one called `name` at its usage limit, if the settings name one.
pub(crate) fn fallback(settings: &Settings, name: &str) -> Result<Option<FallbackAgent>> {
    let Some(fallback) = external_settings(settings, name)?.and_then(|agent| agent.fallback) else { return Ok(None) };
    let model = external_settings(settings, &fallback)?.and_then(|agent| agent.model).map(|model| model.to_string());
    Ok(Some(FallbackAgent { name: fallback, model }))
}

/// Which driver speaks this agent's protocol.
pub(crate) fn kind(agent: &ExternalAgentSettings) -> Kind {
    match agent.kind {
        AgentKind::Codex => Kind::Codex,
        AgentKind::Claude => Kind::Claude,
        AgentKind::Acp => Kind::Acp,
    }
}

/// Every agent, with its version in an environment or the reason why it cannot be used there. With
/// `checks_login`, each is also asked whether it is signed in.
pub async fn list(
    workspaces: &Workspaces,
    snapshot: &Snapshot,
    environment: Option<&str>,
    checks_login: bool,
) -> Result<Vec<Agent>> {
    let settings = &snapshot.settings;
    let workspace = &workspaces.for_folder(snapshot, environment, "/", None).await?;
    let variables = &workspaces.keyring.secrets(settings).apply(workspace.variables.clone()).variables;
    let declared =
        settings.agents().into_iter().filter(|(name, _)| matches!(external_settings(settings, name), Ok(Some(_))));
    let found = join_all(declared.map(async |(name, agent)| {
        let found = version(workspace, variables, &name, &agent).await;
        let signed_in = if checks_login && found.is_ok() {
            is_signed_in(workspace, variables, settings, &agent).await
        } else {
            None
        };
        let kind = agent.kind.name().to_owned();
        let model = agent.model.map(|model| model.to_string());
        Agent { name, kind, model, version: found.clone().ok().flatten(), error: found.err(), signed_in }
    }));
    let broken = settings.broken_entries("agents").map(|(name, why)| Agent {
        name: name.to_owned(),
        error: Some(why.to_owned()),
        ..Agent::default()
    });
    let native = Agent { name: NATIVE.into(), kind: NATIVE.into(), version: Some(VERSION.into()), ..Agent::default() };
    Ok([native].into_iter().chain(found.await).chain(broken).collect())
}

/// Runs an agent's program to learn its version. The error says what to do. An ACP agent has no known way to tell its
/// version, so for one of those this only checks that the program is installed.
pub(crate) async fn version(
    workspace: &Workspace,
    variables: &Variables,
    name: &str,
    agent: &ExternalAgentSettings,
) -> Result<Option<String>, String> {
    let words = agent.command_line();
    // The oldest version that works, and the npm package that installs it.
    let release = kind(agent).oldest_supported_release();
    let script = match release {
        Some(_) => format!("{} --version 2>/dev/null", shell_quote(&words)?),
        None => format!("command -v {} || exit {NOT_FOUND}", shell_quote(&words[..1])?),
    };

    let command = query_command(workspace, variables.clone(), script);
    let (outcome, output) =
        workspace.executor.run_to_end(command).await.map_err(|error| workspace.executor_error(error).to_string())?;
    let place = if workspace.environment == LOCAL {
        String::new()
    } else {
        format!(" in the environment {}", workspace.environment)
    };
    let install = release
        .map_or_else(|| "install it".to_owned(), |(_, package)| format!("install it with `npm install -g {package}`"));
    let advise =
        |fault: String| format!("{}{place} {fault}; {install}, or set agents.{name}.command in config.toml", words[0]);
    let Outcome::Exited { code: 0, .. } = outcome else {
        let is_missing = matches!(outcome, Outcome::Exited { code: NOT_FOUND, .. });
        return Err(advise(if is_missing { "is not installed" } else { "does not run" }.into()));
    };
    let Some((oldest, _)) = release else { return Ok(None) };
    let Some((version, numbers)) = output.split_whitespace().find_map(|word| Some((word, version_numbers(word)?)))
    else {
        return Ok(None);
    };
    if numbers < oldest {
        let [major, minor, patch] = oldest;
        return Err(advise(format!("is version {version}, and Drover needs {major}.{minor}.{patch} or later")));
    }
    Ok(Some(version.to_owned()))
}

/// Asks an agent's program whether it has a login. `None` if it cannot say, as no ACP agent can.
async fn is_signed_in(
    workspace: &Workspace,
    variables: &Variables,
    settings: &Settings,
    agent: &ExternalAgentSettings,
) -> Option<bool> {
    let question = match agent.kind {
        AgentKind::Codex => "login status",
        AgentKind::Claude => "auth status",
        AgentKind::Acp => return None,
    };
    // The agent's own variables may say where its login is, as `CODEX_HOME` does.
    let mut variables = variables.clone();
    let value_of = |name: &str| settings.key(&KeySource::Variable(name.to_owned()));
    variables.extend(agent.env.iter().filter_map(|(name, value)| Some((name.clone(), expand(value, value_of).ok()?))));
    let script = format!("{} {question} >/dev/null 2>&1", shell_quote(&agent.command_line()).ok()?);
    match workspace.executor.run_to_end(query_command(workspace, variables, script)).await.ok()? {
        (Outcome::Exited { code, .. }, _) => Some(code == 0),
        _ => None,
    }
}

/// A command that only asks an agent's program about itself, so it needs no folder and no sandbox.
fn query_command(workspace: &Workspace, env: Variables, script: String) -> Command {
    Command {
        session: workspace.session.to_string(),
        script,
        cwd: "/".into(),
        env,
        inherits_env: workspace.variables.is_none(),
        input: Default::default(),
        sandbox: None,
        is_trusted: false,
        authorship: None,
        timeout: TIMEOUT,
    }
}

/// The numbers of a word such as `2.1.7` or `0.9.0-alpha.2`. `None` if it is no version.
fn version_numbers(word: &str) -> Option<[u32; 3]> {
    let mut parts = word.trim_start_matches('v').split(['.', '-', '+']);
    let major = parts.next()?.parse().ok()?;
    let minor = parts.next()?.parse().ok()?;
    let patch = parts.next().and_then(|part| part.parse().ok()).unwrap_or(0);
    Some([major, minor, patch])
}

/// Joins words into a shell command line.
pub(crate) fn shell_quote(words: &[String]) -> Result<String, String> {
    shlex::try_join(words.iter().map(String::as_str))
        .map_err(|_| "the agent's command contains a NUL character".to_owned())
}
