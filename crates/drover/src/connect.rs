//! Finding the server, starting one if there is none, and noticing where its version or variables differ from ours.
//!
//! The *home* is Drover's data folder. A running server holds a lock on it.
//!
//! A `Preset` is Drover's built-in description of a well-known provider: its public address and its keys' variables.
//!
//! `address_variables` gives the variables that set the address to use with a key, such as `OPENAI_BASE_URL` for
//! `OPENAI_API_KEY`. A server is `background` if a command has started it, so no service manager restarts it.

use std::{
    convert::Infallible,
    env,
    io::Read,
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use drover_client::{
    Client, Home,
    protocol::{LOCAL, NATIVE, NewSession, Project, ProjectQuery, ProviderStatus, ServerStatus, VERSION},
};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::{
    exit::{Exit, usage_error},
    screen,
};

/// How long a server may take to start, or to stop. Migrating a large store is the slowest part.
const START_STOP_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_RESTARTS: u32 = 10;
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_millis(100);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// A client whose server is running. One on this machine is started in the background if need be.
pub async fn client() -> Result<Client> {
    let client = Client::from_env()?;
    if let Some(home) = client.home() {
        let deadline = Instant::now() + START_STOP_TIMEOUT;
        let server = loop {
            match home.server()? {
                Some(server) => break server,
                None if Instant::now() > deadline => bail!("{}", stuck_server_text(home)),
                // It is starting, or stopping.
                None if home.is_held()? => sleep(POLL_INTERVAL).await,
                None => start(home)?,
            }
        };
        warn_of_version_mismatch(&server.version);
    }
    Ok(client)
}

/// The errors in these sections of the settings, and those that keep the whole file from being read.
pub async fn settings_errors(client: &Client, sections: &[&str]) -> Result<Vec<String>> {
    let mut healths = client.status().await?.settings;
    healths.retain(|health| health.section == "file" || sections.contains(&health.section.as_str()));
    Ok(healths.into_iter().flat_map(|health| health.errors).collect())
}

/// Whether the server and `environment` are both on this machine, so that this process's paths and variables apply.
pub fn is_local(client: &Client, environment: Option<&str>) -> bool {
    client.home().is_some() && environment.is_none_or(|id| id == LOCAL)
}

/// Starts a server in the background. Returns once it listens, or has exited because another server locked the home
/// first.
fn start(home: &Home) -> Result<()> {
    let program = env::current_exe().context("cannot find the drover program, to start a server")?;
    let mut command = Command::new(&program);
    command.args(["serve", "--background"]).env("DROVER_HOME", home.path()).current_dir("/");
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut server = command.spawn().with_context(|| format!("cannot start {}", program.display()))?;
    let mut stderr = String::new();
    // The server closes this pipe once it listens.
    if let Some(mut pipe) = server.stderr.take() {
        pipe.read_to_string(&mut stderr)?;
    }
    if home.is_held()? && !stderr.contains("error:") {
        return Ok(());
    }
    let ended = server.wait()?;
    let cause = stderr.rsplit_once("error: ").map_or_else(|| ended.to_string(), |(_, cause)| cause.trim().to_owned());
    match ended.code() {
        Some(0) => Ok(()),
        Some(code) if code == Exit::Usage as i32 => Err(usage_error(format!("cannot start the server: {cause}"))),
        _ => bail!("cannot start the server: {cause}"),
    }
}

/// Starts another server whenever a background one dies, and returns only if it is stopped on purpose. One that was
/// started in any other way is left to whoever started it.
pub async fn keep_alive(client: &Client, warn: impl Fn(&str)) -> Result<Infallible> {
    let Some(home) = client.home() else { return std::future::pending().await };
    let mut last = None;
    let mut restarts = 0;
    loop {
        match (home.server()?, &last) {
            (Some(server), _) => last = Some(server),
            (None, Some(server)) if !home.is_held()? => {
                // A server that stops in good order removes the file with its address.
                match (server.background, home.path().join("server.json").exists()) {
                    (true, false) => bail!("the server has been stopped"),
                    (true, true) => {
                        restarts += 1;
                        anyhow::ensure!(
                            restarts <= MAX_RESTARTS,
                            "the server keeps crashing; see its log in {}",
                            home.path().display()
                        );
                        warn("the server stopped unexpectedly; starting a new one");
                        start(home)?;
                    }
                    (false, _) => {
                        warn("lost the connection to the server; waiting for it to return");
                        last = None;
                    }
                }
            }
            (None, _) => {}
        }
        sleep(KEEP_ALIVE_INTERVAL).await;
    }
}

/// Waits for the server with this process id to let go of the home.
pub async fn wait_for_exit(home: &Home, pid: u32) -> Result<()> {
    let deadline = Instant::now() + START_STOP_TIMEOUT;
    while home.is_held()? && home.server()?.is_none_or(|server| server.pid == pid) {
        anyhow::ensure!(Instant::now() < deadline, "{}", stuck_server_text(home));
        sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

fn stuck_server_text(home: &Home) -> String {
    format!("a server has locked {0} but does not accept connections; see {0}/server.log", home.path().display())
}

pub fn warn_of_version_mismatch(server: &str) {
    if let Some(mismatch) = version_mismatch(server) {
        screen::warn(mismatch);
    }
}

pub fn version_mismatch(server: &str) -> Option<String> {
    (server != VERSION).then(|| {
        format!(
            "the server is version {server} and this command is {VERSION}; run `drover stop`, and the next command \
             starts a new server that continues every turn"
        )
    })
}

/// Refuses `model` if this process has another address for its provider, as in `OPENAI_BASE_URL`, and the server lacks
/// that. A prompt for a company's gateway would go to the public API.
pub async fn check_address(client: &Client, status: &ServerStatus, model: &str) -> Result<()> {
    // A server on another machine has nothing to do with this process's variables.
    if client.home().is_none() {
        return Ok(());
    }
    for provider in &status.providers {
        let Some(mismatch) = address_mismatch(provider, |name| env::var(name).ok()) else { continue };
        let settings = client.settings().await?;
        if uses_provider(model, &provider.name, &settings["aliases"]) {
            return Err(usage_error(mismatch));
        }
    }
    Ok(())
}

/// The same for a session's agent and model. The native agent takes the server's default model if it has none.
pub async fn check_session_address(client: &Client, agent: Option<&str>, model: Option<&str>) -> Result<()> {
    let status = client.status().await?;
    let default = if agent.or(status.agent.as_deref()).is_none_or(|agent| agent == NATIVE) {
        status.model.as_deref()
    } else {
        None
    };
    match model.or(default) {
        Some(model) => check_address(client, &status, model).await,
        None => Ok(()),
    }
}

/// The same for a session that is about to be created.
pub async fn check_new_session_address(client: &Client, new: &NewSession) -> Result<()> {
    check_session_address(client, new.agent.as_deref(), new_session_model(client, new).await.as_deref()).await
}

/// The model that a new session names, or that its trusted project names for it. `None` leaves it to a default.
pub async fn new_session_model(client: &Client, new: &NewSession) -> Option<String> {
    if new.model.is_some() {
        return new.model.clone();
    }
    let model = project_of(client, new).await?.model?;
    let agent = new.agent.clone().or(client.status().await.ok()?.agent);
    // An external agent never takes a project's model.
    agent.is_none_or(|agent| agent.trim() == NATIVE).then_some(model)
}

/// The project of a new session's folder. If it cannot be read, creating the session reports why.
pub async fn project_of(client: &Client, new: &NewSession) -> Option<Project> {
    client.project(&ProjectQuery { cwd: new.cwd.clone(), environment: new.environment.clone() }).await.ok()
}

/// An error text, if the server uses the provider's public address though a `variable` of this process gives another.
fn address_mismatch(provider: &ProviderStatus, variable: impl Fn(&str) -> Option<String>) -> Option<String> {
    let preset = drover_config::Preset::named(&provider.name)?;
    let names = drover_config::address_variables(preset.key_variables.first()?);
    let (name, address) =
        names.iter().find_map(|&name| Some((name, variable(name).filter(|value| !value.trim().is_empty())?)))?;
    let is_public = drover_config::is_same_server(&provider.base_url, preset.base_url);
    (is_public && !drover_config::is_same_server(&provider.base_url, address.trim())).then(|| {
        format!(
            "{name} is set here, but the server was started without it, and would send the prompt to {}; run \
             `drover stop` and try again, or unset it",
            provider.base_url
        )
    })
}

/// Whether `model` is one of the provider's, or an alias for one. `aliases` is that section of the settings.
fn uses_provider(model: &str, provider: &str, aliases: &Value) -> bool {
    let is_from_provider = |name: &str| name.trim().split('/').next() == Some(provider);
    match &aliases[model] {
        Value::Array(names) => names.iter().filter_map(Value::as_str).any(is_from_provider),
        Value::String(name) => is_from_provider(name),
        _ => is_from_provider(model),
    }
}

/// A warning about the API keys that are set in this process but not in the server's, if there are any.
pub fn keys_missing_on_server(status: &ServerStatus) -> Option<String> {
    let is_set = |name: &&String| env::var(name).is_ok_and(|value| !value.trim().is_empty());
    let names: Vec<_> = status.missing_keys.iter().filter(is_set).map(String::as_str).collect();
    let first = names.first()?;
    // A key that is stored without the address beside it would go to the public one.
    let has_address = drover_config::address_variables(first).iter().any(|name| env::var_os(name).is_some());
    let or_store = if has_address { String::new() } else { format!(", or store it with `drover secrets set {first}`") };
    Some(format!(
        "{} is set here, but the server was started without it; run `drover stop` and try again{or_store}",
        names.join(", ")
    ))
}

/// What is wrong with the settings of `model`'s provider, if anything is.
pub fn provider_error(status: &ServerStatus, model: &str) -> Option<String> {
    let (provider, _) = model.split_once('/')?;
    status.providers.iter().find(|known| known.name == provider)?.error.clone()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_address_that_only_the_caller_has_is_noticed() {
        let provider = |base_url: &str| -> ProviderStatus {
            let fields = json!({"name": "openai", "api": "responses", "base_url": base_url, "missing_keys": []});
            serde_json::from_value(fields).unwrap()
        };
        let public = provider(drover_config::Preset::named("openai").unwrap().base_url);
        let gateway = |name: &str| (name == "OPENAI_BASE_URL").then(|| "http://127.0.0.1:9/v1".to_owned());
        assert!(address_mismatch(&public, gateway).unwrap().starts_with("OPENAI_BASE_URL is set here"));
        assert_eq!(address_mismatch(&public, |_| None), None);
        assert_eq!(address_mismatch(&provider("http://127.0.0.1:9/v1"), gateway), None);
    }

    #[test]
    fn an_alias_uses_the_providers_of_all_its_models() {
        let aliases = json!({"one": "openai/m", "several": ["local/m", "openai/m"], "other": ["local/m"]});
        let uses =
            ["openai/m", "one", "several", "other", "local/m"].map(|name| uses_provider(name, "openai", &aliases));
        assert_eq!(uses, [true, true, true, false, false]);
    }
}
