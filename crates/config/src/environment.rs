//! `[environments.ID]`: how another machine is reached.

use std::path::PathBuf;

pub use drover_protocol::LOCAL;
use serde::Deserialize;

use crate::{
    SecretName,
    entry::Check,
    values::{Destination, SocketUrl, is_name},
};

/// The longest id of an environment, which becomes part of a secret's name.
const MAX_ID_BYTES: usize = 48;

/// One declared machine. Exactly one of `ssh`, `url` and `command` is set.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Environment {
    pub ssh: Option<Destination>,
    #[serde(default)]
    pub ssh_args: Vec<String>,
    /// The `wss://` address of an executor that is already running.
    pub url: Option<SocketUrl>,
    /// The stored secret with the token for that executor.
    pub token_secret: Option<SecretName>,
    /// The fingerprint that its TLS certificate must have.
    pub fingerprint: Option<String>,
    /// A command that leads to the machine, as `ssh` would.
    #[serde(default)]
    pub command: Vec<String>,
    /// The Drover build to copy to the machine, if the server's own would not run there.
    pub binary: Option<PathBuf>,
}

impl Check for Environment {
    fn find_problem(&self) -> Option<&'static str> {
        let has_ssh = self.ssh.is_some();
        let has_url = self.url.is_some();
        if [has_ssh, has_url, !self.command.is_empty()].into_iter().filter(|is_set| *is_set).count() != 1 {
            Some("set one of ssh, url and command")
        } else if !has_ssh && !self.ssh_args.is_empty() {
            Some("ssh_args is only used with ssh; remove it")
        } else if !has_url && (self.token_secret.is_some() || self.fingerprint.is_some()) {
            Some("a token and a fingerprint are only used with url; remove them")
        } else if has_url && self.binary.is_some() {
            Some("binary is not used with url; remove binary")
        } else {
            None
        }
    }
}

/// Fails on an id that no declared environment may have.
pub fn check_environment_id(id: &str) -> Result<(), String> {
    match id {
        LOCAL => Err(format!("{LOCAL} is the server's own machine; choose another name")),
        _ if is_name(id) && id.len() <= MAX_ID_BYTES && !id.starts_with('.') => Ok(()),
        _ => Err(format!(
            "an environment's name must have 1 to {MAX_ID_BYTES} letters, digits, dots, dashes and underscores"
        )),
    }
}
