//! Listing, adding, removing and testing environments, for the API and the `cluster` tool.
//!
//! [`Cluster`] is what that tool calls; it is about the machines to work on, not a cluster of servers. A [`Hidden`] is
//! a secret text that no log prints. To *deploy* is to copy Drover's binary to a machine. A sandbox's `losses` are what
//! commands cannot do in it there, and its `remedy` is the command that mends that.

use async_trait::async_trait;
use drover_accounts::add_entry;
use drover_config::{LOCAL, check_environment_id};
use drover_exec::Status;
use drover_protocol::{Environment, Health, Hidden, LogLine, NewEntry, NewEnvironment, Timestamp};
use drover_requests::{Error, Result};
use drover_tools::{Cluster, ClusterArgs};
use serde_json::{Map, Value, json};

use super::{Environments, Snapshot};
use crate::workspace::machine_probe;

const MAX_ENVIRONMENTS: usize = 256;

impl Environments {
    /// Lists the environments, without connecting to any.
    pub async fn list(&self) -> Vec<Environment> {
        let snapshot = self.snapshot_after_save().await;
        let ids = [LOCAL].into_iter().chain(snapshot.settings.environments().map(|(id, _)| id.as_str()));
        let broken = snapshot.settings.broken_entries("environments").map(|(id, why)| Environment {
            id: id.to_owned(),
            address: String::new(),
            status: Health::Failed,
            error: Some(why.to_owned()),
            sandbox: None,
            sandbox_losses: Vec::new(),
            sandbox_remedy: None,
        });
        ids.filter_map(|id| describe(&snapshot, id).ok()).chain(broken).collect()
    }

    pub async fn get(&self, id: &str) -> Result<Environment> {
        describe(&*self.snapshot_after_save().await, id)
    }

    /// Adds an environment to the settings. Declaring the very same one again succeeds, and changes nothing. Any other
    /// under a name in use is refused.
    pub async fn add(&self, new: NewEnvironment) -> Result<Environment> {
        let id = &new.id;
        let snapshot = self.snapshot_after_save().await;
        check_environment_id(id).map_err(|why| Error::invalid("bad_environment", why))?;
        if new.url.is_some() != new.token.is_some() {
            return Err(Error::invalid(
                "bad_environment",
                "a token is required with a url, and is not used without one",
            ));
        }
        let secret = new.token.as_ref().map(|_| secret_name(id));
        let entry = json!({
            "ssh": new.ssh, "ssh_args": new.ssh_args, "url": new.url, "token_secret": secret,
            "fingerprint": new.fingerprint, "command": new.command, "binary": new.binary,
        });
        let entry: Map<_, _> = entry
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect();
        if let Some(known) = snapshot.settings.value_as_written(&["environments".into(), id.clone()]) {
            if !self.is_same_declaration(known, entry, new.token.as_ref()).await? {
                return Err(name_in_use(id));
            }
            return self.get(id).await;
        }
        // The executors include that of the server's own machine, which does not count toward the limit.
        if snapshot.executors.len() > MAX_ENVIRONMENTS {
            let detail = format!("there are {MAX_ENVIRONMENTS} environments, which is the limit; remove one first");
            return Err(Error::invalid("too_many_environments", detail));
        }
        let entry = NewEntry { name: id.clone(), entry, secrets: secret.zip(new.token).into_iter().collect() };
        match add_entry(self.config.clone(), self.secrets.clone(), "environments".into(), entry).await {
            Ok(_) => self.get(id).await,
            Err(Error::Conflict { code: "name_in_use", .. }) => Err(name_in_use(id)),
            Err(Error::Invalid { code: "bad_settings", detail }) => Err(Error::invalid("bad_environment", detail)),
            Err(error) => Err(error),
        }
    }

    /// Whether `known` has these settings and this token, under whichever name the token is stored.
    async fn is_same_declaration(
        &self,
        known: &Value,
        mut entry: Map<String, Value>,
        token: Option<&Hidden>,
    ) -> Result<bool> {
        if let Some((name, token)) = known["token_secret"].as_str().zip(token) {
            if self.secrets.has_value(name, token).await? != Some(true) {
                return Ok(false);
            }
            entry.insert("token_secret".into(), name.into());
        }
        Ok(known.as_object() == Some(&entry))
    }

    pub async fn remove(&self, id: &str) -> Result<()> {
        if self.get(id).await?.id == LOCAL {
            return Err(Error::invalid("bad_environment", "the server's own machine cannot be removed"));
        }
        let settings = self.config.current();
        let token = settings
            .value_as_written(&["environments".into(), id.to_owned()])
            .and_then(|entry| entry["token_secret"].as_str());
        self.remove_from_settings(id).await?;
        // The token is deleted only if it has a name of the kind that `add` gives, and no other setting names it.
        let is_own =
            |name: &&str| name.starts_with("environment.") && !self.config.current().mentions(&format!("\"{name}\""));
        let Some(token) = token.filter(is_own) else { return Ok(()) };
        match self.secrets.clear(token).await {
            Err(Error::NotFound { .. }) => Ok(()),
            cleared => cleared,
        }
    }

    /// Reconnects, and finds out which sandbox works there. With `deploy`, it first copies the binary again.
    pub async fn test(&self, id: &str, deploy: bool) -> Result<Environment> {
        let snapshot = self.snapshot_after_save().await;
        let known = describe(&snapshot, id)?;
        let executor = snapshot.executor(id)?;
        let probe = machine_probe(&snapshot.settings);
        let probed = async {
            executor.reconnect(deploy).await?;
            let report = executor.sandbox_report(probe.choice.clone()).await?;
            Ok((executor.layout(probe).await?, report))
        };
        match probed.await {
            Ok((layout, report)) => {
                let sandbox =
                    layout.sandbox.map_or_else(|why| format!("none: {why}"), |mechanism| mechanism.to_string());
                Ok(Environment {
                    status: Health::Ready,
                    error: None,
                    sandbox: Some(sandbox),
                    sandbox_losses: report.losses,
                    sandbox_remedy: report.remedy,
                    ..known
                })
            }
            Err(error) => {
                let why = if let drover_exec::Error::Unreachable(why) = error { why } else { error.to_string() };
                Ok(Environment { status: Health::Failed, error: Some(why), ..known })
            }
        }
    }

    pub async fn logs(&self, id: &str) -> Result<Vec<LogLine>> {
        let snapshot = self.snapshot_after_save().await;
        let log = snapshot.executor(&describe(&snapshot, id)?.id)?.log();
        let at = |time: std::time::SystemTime| {
            Timestamp::default() + time.duration_since(std::time::UNIX_EPOCH).unwrap_or_default()
        };
        Ok(log.into_iter().map(|(time, text)| LogLine { at: at(time), text }).collect())
    }

    async fn remove_from_settings(&self, id: &str) -> Result<()> {
        let config = self.config.clone();
        let patch = json!({"environments": {id: null}});
        match tokio::task::spawn_blocking(move || config.patch(&patch)).await.map_err(Error::internal)? {
            Err(drover_config::Error::Invalid(why)) => Err(Error::invalid("bad_environment", why)),
            patched => patched.map(drop).map_err(Error::internal),
        }
    }
}

fn name_in_use(id: &str) -> Error {
    let detail = format!("an environment {id} already exists; choose another name, or remove it first");
    Error::Conflict { code: "environment_exists", detail }
}

/// The name of the stored secret that holds an environment's token.
fn secret_name(id: &str) -> String {
    format!("environment.{id}")
}

fn describe(snapshot: &Snapshot, id: &str) -> Result<Environment> {
    let executor =
        snapshot.executors.get(id).ok_or_else(|| match snapshot.settings.load_error_at(&["environments", id]) {
            Some(problem) => Error::invalid("bad_environment", problem),
            None => Error::NotFound { what: "environment", id: id.to_owned() },
        })?;
    // Only a command's program is shown, since its arguments may hold a credential.
    let address = match snapshot.settings.environments().find(|(known, _)| *known == id).map(|(_, declared)| declared) {
        Some(drover_config::Environment { ssh: Some(destination), .. }) => format!("ssh {}", &**destination),
        Some(drover_config::Environment { url: Some(url), .. }) => url.to_string(),
        Some(declared) => format!("through {}", declared.command.first().map_or("", String::as_str)),
        None => "this machine".to_owned(),
    };
    let (status, error) = match executor.status() {
        Status::Idle => (Health::Idle, None),
        Status::Starting => (Health::Starting, None),
        Status::Ready => (Health::Ready, None),
        Status::Failed(why) => (Health::Failed, Some(why)),
    };
    Ok(Environment {
        id: id.to_owned(),
        address,
        status,
        error,
        sandbox: None,
        sandbox_losses: Vec::new(),
        sandbox_remedy: None,
    })
}

#[async_trait]
impl Cluster for Environments {
    async fn run(&self, args: ClusterArgs) -> Result<String, String> {
        let line = |Environment { id, address, status, error, .. }| {
            format!("{id} ({address}): {status}{}\n", error.map(|why| format!(": {why}")).unwrap_or_default())
        };
        let done = match args {
            ClusterArgs::List {} => Ok(self.list().await.into_iter().map(line).collect()),
            ClusterArgs::Test { id } => self.test(&id, false).await.map(line),
            ClusterArgs::Deploy { id } => self.test(&id, true).await.map(line),
            ClusterArgs::Logs { id } => self
                .logs(&id)
                .await
                .map(|lines| lines.iter().map(|line| format!("{} {}\n", line.at, line.text)).collect()),
            ClusterArgs::Add { id, ssh } => {
                self.add(NewEnvironment { id, ssh: Some(ssh), ..NewEnvironment::default() }).await.map(line)
            }
            ClusterArgs::Remove { id } => self.remove(&id).await.map(|()| format!("Removed {id}.")),
        };
        done.map_err(|error| error.to_string())
    }
}
