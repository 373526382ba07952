//! How a request describes an external agent's process.
//!
//! Its *broker* is the part of the executor that runs its commands, each in a sandbox of its own.
//!
//! Its *home* is a private folder for its session. A [`Command`] is a shell command for the executor to run.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{Access, Command, Sandbox};

/// In a launch's variables and files, this stands for the port on which the process reaches the server.
pub const PORT: &str = "{{port}}";
/// The side channel: two named pipes in an agent's home, from it and to it. What comes through the first joins its
/// output.
pub const SIDE_CHANNEL_PIPES: [&str; 2] = ["aside.out", "aside.in"];
/// The folder in an agent's home that has the scripts and the pipes of its broker.
pub const BROKER_FOLDER: &str = "broker/client";
/// The variable with a script that hands a command to the broker. It takes the command in hexadecimal.
pub const BROKER_VARIABLE: &str = "DROVER_SANDBOXED";

/// A program that stands in for bash, and hands its command to the broker.
pub fn broker_shell(agent_home: &Path) -> PathBuf {
    agent_home.join(BROKER_FOLDER).join("bin/bash")
}

/// Shell code which, put before a command, hands that to the broker.
pub fn broker_prefix(agent_home: &Path) -> String {
    format!(". {}; ", shell_quote(&agent_home.join(BROKER_FOLDER).join("enter")))
}

pub(crate) fn shell_quote(path: &Path) -> String {
    format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"))
}

/// What an agent's process needs besides its command. Only the end of its stderr is kept, and comes last in its output.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Launch {
    /// The name and the text of each file to write in the agent's home.
    pub files: Vec<(String, String)>,
    /// It gets a port on its localhost, whose connections the server accepts.
    #[serde(rename = "calls_back")]
    pub needs_gateway_tunnel: bool,
    /// For an agent outside Drover's sandbox: its changes to the files that git runs are reverted, as those of a command
    /// in this sandbox would be.
    pub guarded_as: Option<Box<Sandbox>>,
    /// It makes a sandbox for its commands itself, which gets the session's temp folder.
    pub has_own_sandbox: bool,
    pub broker: Option<BrokerSetup>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct BrokerSetup {
    /// How a script with no [`Permit`] runs. A *script* is the text of one of the agent's shell commands. Every script
    /// gets this command's variables, and lacks those that it withholds.
    pub default_command: Command,
    /// The variables of that command which go before those that Codex gives a script.
    #[serde(default)]
    pub overriding: Vec<String>,
    /// Further paths that every script's sandbox hides or opens.
    pub path_access: BTreeMap<PathBuf, Access>,
    /// Whether the agent is outside Drover's sandbox, with none of its own.
    pub is_agent_outside: bool,
    /// Whether the `bash` on the agent's `PATH` is to be the [`broker_shell`].
    pub replaces_bash: bool,
    /// What to mask in every script's output.
    pub secrets: Vec<SecretPattern>,
}

/// How much of a secret's start a [`SecretPattern::hashed`] gives away.
const SHOWN_SECRET_BYTES: usize = 4;
/// A shorter secret could be guessed from its hash.
const MIN_HASHED_SECRET_BYTES: usize = 24;

/// A way to recognise one secret in an output.
#[derive(Clone, Serialize, Deserialize)]
pub struct SecretPattern {
    /// Its first bytes, or all of them.
    pub(crate) start: Vec<u8>,
    pub(crate) length: usize,
    pub(crate) digest: String,
}

impl SecretPattern {
    /// A pattern that holds the secret itself.
    pub fn plain(secret: &str) -> Self {
        Self { start: secret.into(), length: secret.len(), digest: super::digest(secret.as_bytes()) }
    }

    /// A pattern for a machine that must not learn the secret. `None` if the secret is too short for that.
    pub fn hashed(secret: &str) -> Option<Self> {
        let mut pattern = Self::plain(secret);
        pattern.start.truncate(SHOWN_SECRET_BYTES);
        (secret.len() >= MIN_HASHED_SECRET_BYTES).then_some(pattern)
    }
}

/// The sandbox for the next run of one script, in this turn.
#[derive(Serialize, Deserialize)]
pub struct Permit {
    pub script: String,
    /// `None` if it may run with no sandbox.
    pub sandbox: Option<Sandbox>,
}

/// Describes one write to an agent's process.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct AgentWrite {
    /// Bytes are written only the first time that they come with this key.
    pub key: String,
    /// Whether the bytes are for the side channel, and not for stdin.
    #[serde(rename = "is_aside")]
    pub is_side_channel: bool,
    /// The turn that writes. The first write of a later turn ends the permits of the earlier ones.
    pub turn: u32,
    /// The output before this offset will not be asked for again.
    #[serde(rename = "settled")]
    pub release_output_before: u64,
}
