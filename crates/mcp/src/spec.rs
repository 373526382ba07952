//! How one MCP server is declared.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use crate::Program;

/// The settings of one MCP server. It is restarted only when they change.
#[derive(Clone, Debug, PartialEq)]
pub struct ServerSpec {
    pub name: String,
    /// Where it is declared: `settings`, `project`, `session` or a plugin's name.
    pub source: String,
    pub transport: Transport,
    /// How long a call may go on without reporting progress.
    pub timeout: Duration,
    /// How long it may take to start, if that is set. A turn then waits for as long.
    pub startup_timeout: Option<Duration>,
    /// The folder that it is to work on, which it is offered as its one MCP root.
    pub root: Option<PathBuf>,
    /// The only tools to offer, by the server's own names.
    pub enabled_tools: Option<Vec<String>>,
    pub disabled_tools: Vec<String>,
}

impl ServerSpec {
    pub(crate) fn has_headers_helper(&self) -> bool {
        matches!(self.transport, Transport::Http { headers_helper: Some(_), .. })
    }
}

/// How a server is reached.
#[derive(Clone, Debug, PartialEq)]
pub enum Transport {
    /// A local program that speaks MCP on stdin and stdout.
    Program(Program),
    Http {
        url: String,
        headers: BTreeMap<String, String>,
        /// A program that prints further headers, which take the place of any with the same names.
        headers_helper: Option<Program>,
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
