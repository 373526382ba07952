//! The MCP servers that a client, such as an editor, has given to one session.

use drover_config::McpServer;
use drover_protocol::{SessionId, SessionServers, Variables};
use drover_tools::is_secret;

/// A session's own MCP servers, which its children have too.
pub struct ClientServers {
    /// The session that they were given to.
    pub session: SessionId,
    pub declared: SessionServers,
}

impl ClientServers {
    /// The values of their variables and headers that must be masked.
    pub fn secrets(&self) -> Vec<String> {
        let servers = self.declared.servers.values().filter_map(|entry| McpServer::read(entry).ok());
        servers.flat_map(|server| [secrets_among(&server.env), secrets_among(&server.headers)].concat()).collect()
    }
}

/// The secrets among variables or headers. Of `Bearer KEY` it gives the key, which may be shown without its scheme.
pub fn secrets_among(pairs: &Variables) -> Vec<String> {
    let is_credential = |name: &str| ["authorization", "cookie"].iter().any(|end| name.to_lowercase().ends_with(end));
    let secrets = pairs.iter().filter(|(name, value)| is_credential(name) || is_secret(name, value));
    let key = |value: &String| match value.split_once(' ') {
        Some((scheme, key)) if ["bearer", "basic", "token"].contains(&&*scheme.to_lowercase()) => key.to_owned(),
        _ => value.clone(),
    };
    secrets.map(|(_, value)| key(value)).collect()
}
