//! `drover service`: a systemd unit of the user's own.

use std::{env, fs, path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use drover_client::{Client, Home};

use crate::screen;

const NAME: &str = "drover.service";
/// The template of the unit. Installing it replaces its command line.
const UNIT: &str = include_str!("../../drover.service");

#[derive(Subcommand)]
pub enum Service {
    /// Install a systemd service that starts the server now and at each login
    Install,
    /// Stop the server, and remove its systemd service
    Uninstall,
}

impl Service {
    pub async fn run(self) -> Result<()> {
        let usual = || env::home_dir().map(|home| home.join(".config"));
        let folder = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|path| path.is_absolute()).or_else(usual);
        let folder = folder.context("HOME is not set")?.join("systemd/user");
        let path = folder.join(NAME);
        // This comes first, so that nothing is changed where there is no systemd.
        systemctl(&["daemon-reload"])?;
        if let Self::Uninstall = self {
            ensure!(path.exists(), "there is no {}", path.display());
            systemctl(&["disable", "--now", NAME])?;
            return fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()));
        }
        let program = env::current_exe()?;
        let home = Home::from_env()?;
        let command_and_variables = format!(
            "{} serve\nEnvironment={} {}",
            quoted(&program.to_string_lossy()),
            quoted(&format!("DROVER_HOME={}", home.path().display())),
            quoted(&format!("PATH={}", env::var("PATH").unwrap_or_default())),
        );
        let written = fs::create_dir_all(&folder)
            .and_then(|()| fs::write(&path, UNIT.replace("/usr/local/bin/drover serve", &command_and_variables)));
        written.with_context(|| format!("cannot write {}", path.display()))?;
        // A server that already runs in this home must make way for systemd's. The client has no `home` if it was given
        // a server's address instead.
        if Client::from_env()?.home().is_some() && home.server()?.is_some() {
            let ends_commands = false;
            super::processes::stop(ends_commands).await?;
        }
        systemctl(&["daemon-reload"])?;
        systemctl(&["enable", NAME])?;
        systemctl(&["restart", NAME])?;
        screen::print(screen::terminal_safe(&path.to_string_lossy()))?;
        screen::note(
            "the service does not get this shell's API keys, so store them with `drover secrets set`; to keep it \
             running after you log out, run `loginctl enable-linger`",
        );
        Ok(())
    }
}

/// Quotes a text as one word of a systemd unit file.
fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n").replace('%', "%%"))
}

fn systemctl(words: &[&str]) -> Result<()> {
    let ran = Command::new("systemctl").arg("--user").args(words).output();
    let ran = ran.context("cannot run systemctl; without systemd, have your own service manager run `drover serve`")?;
    ensure!(
        ran.status.success(),
        "systemctl --user {} failed: {}",
        words.join(" "),
        String::from_utf8_lossy(&ran.stderr).trim()
    );
    Ok(())
}
