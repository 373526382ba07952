//! The MCP servers that a client, such as an editor, has given to one session.

use drover_config::McpServer;
use drover_protocol::{SessionId, SessionServers};
use drover_tools::secrets_among;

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
