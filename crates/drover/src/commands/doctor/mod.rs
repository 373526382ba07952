//! `drover doctor`: checks the server, the settings, the providers, the sandbox and the home. It then lists the
//! current folder's set-up.
//!
//! A status's `model_note` says how the default model was chosen, or why there is none. An environment's
//! `sandbox_losses` are what its sandbox lacks, and its `sandbox_remedy` is the command that mends that.

mod finding;

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use anyhow::Result;
use clap::Args;
use console::style;
use drover_client::{
    Client,
    protocol::{Environment, ProviderStatus, ServerStatus},
};

use self::finding::{Finding, KnownFolders, Level, summary};
use crate::{
    connect,
    exit::Exit,
    flags::folders::LookupFlags,
    screen::{self, Format},
};

/// Below this much free space, a long turn may fill the disk.
const LOW_DISK_MIB: u64 = 200;

#[derive(Args)]
pub struct Doctor {
    #[command(flatten)]
    lookup: LookupFlags,
    #[command(flatten)]
    format: Format,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Doctor {
    pub async fn run(self) -> Result<Exit> {
        let mut findings = Findings::default();
        let client = findings.check_server().await;
        if let Err(error) = &client {
            findings.add("server", Level::Error, format!("{error:#}"));
        }
        if let Some(home) = Client::from_env()?.home() {
            findings.check_home(home.path());
        }
        if let Ok(client) = client
            && let Err(error) = findings.list_inventory(&client, self.lookup).await
        {
            findings.add("project", Level::Error, format!("its configuration cannot be listed: {error:#}"));
        }
        if self.format.json {
            screen::print_json(&findings.0)?;
        } else {
            findings.print()?;
        }
        let has_failed = findings.0.iter().any(|finding| finding.level == Level::Error);
        Ok(if has_failed { Exit::Failed } else { Exit::Done })
    }
}

impl Findings {
    fn add(&mut self, check: &'static str, level: Level, detail: impl ToString) {
        self.0.push(Finding::new(check, level, detail));
    }

    fn print(&self) -> Result<()> {
        let (items, checks): (Vec<_>, Vec<_>) = self.0.iter().partition(|finding| finding.is_item());
        for finding in checks {
            screen::print(finding.text())?;
        }
        if items.is_empty() {
            return Ok(());
        }
        screen::print(format_args!("\n{}", style("The configuration that a session in this folder uses:").bold()))?;
        for finding in &items {
            screen::print(finding.text())?;
        }
        screen::print(format_args!("\n{}", summary(&items)))
    }

    async fn list_inventory(&mut self, client: &Client, lookup: LookupFlags) -> Result<()> {
        let place = lookup.query(client)?;
        // Another machine's server has no folder to look at, unless one was named.
        if place.cwd.is_none() && place.session_id.is_none() {
            return Ok(());
        }
        let mut folders = KnownFolders::default();
        if client.home().is_some() && place.environment.is_none() && place.session_id.is_none() {
            folders = KnownFolders { working: place.cwd.clone(), user_home: std::env::var("HOME").ok() };
        }
        let items = client.inventory(&place).await?.items;
        self.0.extend(items.into_iter().map(|item| Finding::of_item(item, &folders)));
        Ok(())
    }

    /// Makes the checks that need a server, which it starts if there is none.
    async fn check_server(&mut self) -> Result<Client> {
        let client = connect::client().await?;
        let mut status = client.status().await?;
        match connect::version_mismatch(&status.version) {
            Some(mismatch) => self.add("server", Level::Warning, mismatch),
            None => self.add("server", Level::Ok, format_args!("version {} at {}", status.version, status.url)),
        }
        self.check_settings(&status);

        // Asking for the lists of models is the one harmless way to try each address and key.
        let listing_errors = client.models().await?.errors;
        add_key_errors(&mut status.providers, &listing_errors);
        self.check_default_model(&status);
        self.check_providers(&status.providers, &listing_errors);

        self.check_sandbox(client.test_environment("local").await?);
        for Environment { id, error, .. } in client.environments().await?.items {
            if let Some(why) = error {
                self.add("env", Level::Warning, format_args!("{id} failed: {why}"));
            }
        }
        if let Some(keys) = connect::keys_missing_on_server(&status) {
            self.add("keys", Level::Warning, keys);
        }
        for id in &status.quarantined {
            let detail =
                format!("{id} is set aside because its log cannot be replayed; `drover sessions show {id}` says why");
            self.add("sessions", Level::Warning, detail);
        }
        Ok(client)
    }

    fn check_settings(&mut self, status: &ServerStatus) {
        for section in &status.settings {
            for error in &section.errors {
                self.add("settings", Level::Error, error);
            }
            for note in &section.notes {
                self.add("settings", Level::Warning, note);
            }
        }
        if status.settings.iter().all(|section| section.errors.is_empty()) {
            self.add("settings", Level::Ok, "no errors");
        }
    }

    fn check_default_model(&mut self, status: &ServerStatus) {
        match &status.model {
            Some(model) if connect::provider_error(status, model).is_some() => {
                self.add("model", Level::Error, format_args!("{model}, whose provider is not usable"))
            }
            Some(model) => self.add("model", Level::Ok, status.model_note.as_ref().unwrap_or(model)),
            None if let Some(agent) = &status.agent => {
                self.add("model", Level::Ok, format_args!("none is needed, since sessions use the agent {agent}"))
            }
            None => self.add("model", Level::Error, status.model_note.clone().unwrap_or_default()),
        }
    }

    fn check_providers(&mut self, providers: &[ProviderStatus], listing_errors: &[String]) {
        for provider in providers {
            match &provider.error {
                Some(error) => self.add("provider", Level::Error, error),
                None => self.add("provider", Level::Ok, format_args!("{} at {}", provider.name, provider.base_url)),
            }
        }
        // A provider that gives no list of models may still answer calls.
        for error in listing_errors {
            if providers.iter().all(|provider| provider.error.as_ref() != Some(error)) {
                self.add("provider", Level::Warning, error);
            }
        }
    }

    /// `local` is the server's own machine, just after it has been tested.
    fn check_sandbox(&mut self, local: Environment) {
        match (local.error, local.sandbox.unwrap_or_default()) {
            (Some(why), _) => self.add("executor", Level::Error, why),
            (None, sandbox) if sandbox.starts_with("none") => {
                self.add(
                    "sandbox",
                    Level::Warning,
                    format_args!("{sandbox}; so commands need approval before they run"),
                );
            }
            (None, sandbox) if local.sandbox_losses.is_empty() => self.add("sandbox", Level::Ok, sandbox),
            (None, sandbox) => {
                self.add("sandbox", Level::Warning, format_args!("{sandbox}: {}", local.sandbox_losses.join("; ")));
            }
        }
        if let Some(remedy) = local.sandbox_remedy {
            self.add("sandbox", Level::Warning, format_args!("for the full sandbox: {remedy}"));
        }
    }

    fn check_home(&mut self, home: &Path) {
        for path in [home.to_owned(), home.join("token"), home.join("secret.key")] {
            if fs::metadata(&path).is_ok_and(|file| file.permissions().mode() & 0o077 != 0) {
                self.add("home", Level::Error, format_args!("others can read {0}; run chmod go= {0}", path.display()));
            }
        }
        if let Ok(disk) = rustix::fs::statvfs(home) {
            let free = disk.f_bavail.saturating_mul(disk.f_frsize) >> 20;
            let level = if free < LOW_DISK_MIB { Level::Warning } else { Level::Ok };
            self.add("home", level, format_args!("{}, with {free} MiB free", home.display()));
        }
    }
}

/// Marks each provider whose `api_key_command` gave no key as unusable. The status cannot say so, since it runs no
/// command. Listing the models does.
fn add_key_errors(providers: &mut [ProviderStatus], listing_errors: &[String]) {
    for provider in providers.iter_mut().filter(|provider| provider.error.is_none()) {
        let start = format!("the provider {:?} has no key", provider.name);
        provider.error = listing_errors.iter().find(|error| error.starts_with(&start)).cloned();
    }
}
