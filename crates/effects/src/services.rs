//! The server's services. Only the runner of effects holds them all, and it hands each effect the few that it uses.

use std::{path::PathBuf, sync::Arc};

use drover_accounts::Meter;
use drover_config::Cipher;
use drover_environments::{Environments, Workspaces};
use drover_extensions::Extensions;
use drover_models::Router;
use drover_protocol::Timestamp;
use drover_store::Store;
use tokio::sync::mpsc;

use crate::{external::TunnelConnection, forge_access::ForgeAccess, session_builder::SessionBuilder};

pub struct Services {
    pub store: Store,
    pub router: Arc<Router>,
    pub meter: Arc<Meter>,
    pub environments: Arc<Environments>,
    pub workspaces: Workspaces,
    pub extensions: Arc<Extensions>,
    pub forges: ForgeAccess,
    /// The key that run tokens are derived with.
    pub hash_key: Arc<Cipher>,
    /// Takes the connections that external agents make for their model calls.
    pub gateway_connections: mpsc::Sender<TunnelConnection>,
    /// The incarnation of this server process. A call to an MCP server records it, as a command records its executor's.
    pub incarnation: String,
    /// When this server process started.
    pub up_since: Timestamp,
    /// Drover's home, with symbolic links resolved.
    pub home: PathBuf,
}

impl Services {
    pub fn session_builder(&self) -> SessionBuilder {
        SessionBuilder {
            store: self.store.clone(),
            router: self.router.clone(),
            environments: self.environments.clone(),
            workspaces: self.workspaces.clone(),
            extensions: self.extensions.clone(),
            forges: self.forges.clone(),
        }
    }
}
