//! `drover doctor`.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use anyhow::Result;
use console::style;
use drover_client::{Client, protocol::Environment};
use serde::Serialize;

use crate::{
    connect,
    exit::Exit,
    screen::{self, Format, terminal_safe},
};

/// Below this much free space, a long turn may fill the disk.
const LOW_DISK_MIB: u64 = 200;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Level {
    Ok,
    Warning,
    Error,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    level: Level,
    detail: String,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

pub async fn doctor(format: Format) -> Result<Exit> {
    let mut findings = Findings::default();
    if let Err(error) = async { findings.check_server(&connect::client().await?).await }.await {
        findings.add("server", Level::Error, format!("{error:#}"));
    }
    if let Some(home) = Client::from_env()?.home() {
        findings.check_home(home.path());
    }
    if format.json {
        screen::print_json(&findings.0)?;
    } else {
        for Finding { check, level, detail } in &findings.0 {
            let level = match level {
                Level::Ok => style("ok").green(),
                Level::Warning => style("warning").yellow(),
                Level::Error => style("error").red().bold(),
            };
            screen::print(format_args!("{level:<8}{check:<10}{}", terminal_safe(detail)))?;
        }
    }
    Ok(if findings.0.iter().any(|finding| finding.level == Level::Error) { Exit::Failed } else { Exit::Done })
}

impl Findings {
    fn add(&mut self, check: &'static str, level: Level, detail: impl ToString) {
        self.0.push(Finding { check, level, detail: detail.to_string() });
    }

    async fn check_server(&mut self, client: &Client) -> Result<()> {
        let status = client.status().await?;
        match connect::version_mismatch(&status.version) {
            Some(mismatch) => self.add("server", Level::Warning, mismatch),
            None => self.add("server", Level::Ok, format_args!("version {} at {}", status.version, status.url)),
        }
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
        match &status.model {
            Some(model) if connect::provider_error(&status, model).is_some() => {
                self.add("model", Level::Error, format_args!("{model}, whose provider is not usable"))
            }
            Some(model) => self.add("model", Level::Ok, status.model_note.as_ref().unwrap_or(model)),
            None => self.add("model", Level::Error, status.model_note.clone().unwrap_or_default()),
        }
        for provider in &status.providers {
            match &provider.error {
                Some(error) => self.add("provider", Level::Error, error),
                None => self.add("provider", Level::Ok, format_args!("{} at {}", provider.name, provider.base_url)),
            }
        }
        // Asking for the lists is the one harmless way to try each address and key.
        let listing_errors = client.models().await?.errors;
        let is_new = |error: &&String| status.providers.iter().all(|provider| provider.error.as_ref() != Some(error));
        listing_errors.iter().filter(is_new).for_each(|error| self.add("provider", Level::Warning, error));
        let local = client.test_environment("local").await?;
        match (local.error, local.sandbox.unwrap_or_default()) {
            (Some(why), _) => self.add("executor", Level::Error, why),
            (None, sandbox) if sandbox.starts_with("none") => {
                self.add("sandbox", Level::Warning, format_args!("{sandbox}; so commands ask before they run"));
            }
            (None, sandbox) if local.sandbox_losses.is_empty() => self.add("sandbox", Level::Ok, sandbox),
            (None, sandbox) => {
                self.add("sandbox", Level::Warning, format_args!("{sandbox}: {}", local.sandbox_losses.join("; ")));
            }
        }
        if let Some(remedy) = local.sandbox_remedy {
            self.add("sandbox", Level::Warning, format_args!("for the full sandbox: {remedy}"));
        }
        for Environment { id, error, .. } in client.environments().await?.items {
            if let Some(why) = error {
                self.add("env", Level::Warning, format_args!("{id} has failed: {why}"));
            }
        }
        if let Some(keys) = connect::keys_missing_on_server(&status) {
            self.add("keys", Level::Warning, keys);
        }
        for id in &status.quarantined {
            self.add(
                "sessions",
                Level::Warning,
                format_args!("{id} is set aside; `drover sessions show {id}` says why"),
            );
        }
        Ok(())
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
