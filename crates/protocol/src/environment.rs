//! Environments: places with files and processes.
//!
//! [`Health`] says whether the connection to one works. [`Hidden`] is a string that is kept out of logs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Health, Hidden, SessionId, Timestamp};

/// The id of the server's own machine.
pub const LOCAL: &str = "local";

/// `GET /environments/{id}`. `POST …/test` and `…/deploy` return it too, when they have finished.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Environment {
    /// Its name in the settings. `local` is the server's own machine.
    pub id: String,
    /// How it is reached, in words.
    pub address: String,
    pub status: Health,
    /// Why it has failed.
    pub error: Option<String>,
    /// `namespaces`, `bubblewrap` or `landlock`, or else why there is none. Only a test finds out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<String>,
    /// What commands cannot do in that sandbox, and could in the full one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sandbox_losses: Vec<String>,
    /// The command that gives that machine the full sandbox.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sandbox_remedy: Option<String>,
}

/// The body of `POST /environments`, which writes it into the settings. It takes one of `ssh`, `url` and `command`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(deny_unknown_fields)]
pub struct NewEnvironment {
    pub id: String,
    /// An SSH destination, such as `me@host`.
    pub ssh: Option<String>,
    /// Further arguments for `ssh`.
    pub ssh_args: Option<Vec<String>>,
    /// `wss://HOST:PORT`.
    pub url: Option<String>,
    /// For a `url`. It becomes a stored secret.
    pub token: Option<Hidden>,
    /// For a `url`: the SHA-256 of the one certificate to accept.
    pub fingerprint: Option<String>,
    /// A command line that runs the arguments that follow it in that environment, such as `docker exec -i box`.
    pub command: Option<Vec<String>>,
    /// The build of Drover to copy to that machine, if the server's own would not run there.
    pub binary: Option<String>,
}

/// `GET /environments/{id}/logs` returns a page of these: the latest attempts to connect, and what their programs said.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct LogLine {
    pub at: Timestamp,
    pub text: String,
}

/// A folder in an environment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[cfg_attr(feature = "internal", serde(deny_unknown_fields))]
pub struct Folder {
    pub environment: String,
    pub path: String,
}

impl Folder {
    pub fn new(environment: impl Into<String>, path: impl Into<String>) -> Self {
        Self { environment: environment.into(), path: path.into() }
    }
}

/// The body of `POST /sessions/{id}/forwards`, which returns 201 and a [`Forward`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(deny_unknown_fields)]
pub struct NewForward {
    /// The port to forward, on the session's own localhost.
    pub port: u16,
    /// The port to listen on, on the server's localhost. If left out, any that is free.
    pub local_port: Option<u16>,
}

/// A port of a session's private localhost, offered on the server's. It lasts until it is deleted, its session is, or
/// the server stops.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Forward {
    pub session_id: SessionId,
    pub port: u16,
    pub local_port: u16,
    /// In a cluster, the node that listens.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
}

/// Environment variables, by name.
pub type Variables = BTreeMap<String, String>;
