//! How one MCP server is declared.

use std::{collections::BTreeMap, time::Duration};

use crate::Program;

/// The settings of one MCP server. It is restarted only when they change.
#[derive(Clone, Debug, PartialEq)]
pub struct ServerSpec {
    pub name: String,
    /// Where it is declared: `settings`, `project` or a plugin's name.
    pub source: String,
    pub transport: Transport,
    /// How long a call may go on without reporting progress.
    pub timeout: Duration,
    /// The only tools to offer, by the server's own names.
    pub enabled_tools: Option<Vec<String>>,
    pub disabled_tools: Vec<String>,
}

/// How a server is reached.
#[derive(Clone, Debug, PartialEq)]
pub enum Transport {
    /// A local program that speaks MCP on stdin and stdout.
    Program(Program),
    Http {
        url: String,
        headers: BTreeMap<String, String>,
        oauth: OAuth,
    },
    /// The settings are invalid, for this reason.
    Broken(String),
}

/// A client that is registered already, for an authorisation server that takes no registrations.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OAuth {
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    pub client_metadata_url: Option<String>,
}
