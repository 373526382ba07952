//! What agents are given besides their own tools: skills, slash commands, hooks, MCP servers and plugins.

mod add;
mod commands;
mod hook_trust;
mod hooks;
mod kit;
mod library;
mod manage;
mod plugins;
mod roles;
mod servers;
mod source;
mod workflows;

use std::{ffi::OsString, path::PathBuf, sync::Arc};

use drover_mcp::Calls;
use drover_store::Store;
pub(crate) use hooks::InUse;
pub(crate) use kit::Kit;
pub(crate) use library::Known;
pub use plugins::Plugins;
pub(crate) use roles::Role;
pub(crate) use workflows::{SHIPPED, pin};

use self::{servers::Servers, source::Fetcher};
use crate::{Environments, Secrets, sites::Sites};

pub struct Extensions {
    /// With symbolic links resolved.
    home: PathBuf,
    store: Store,
    environments: Arc<Environments>,
    sites: Sites,
    fetcher: Fetcher,
    pub(crate) servers: Servers,
    pub(crate) calls: Calls,
    pub plugins: Arc<Plugins>,
}

impl Extensions {
    /// `executor` is a command line that leads to `drover_exec::main`. It starts the plugins' services, and nothing else.
    pub(crate) async fn start(
        home: PathBuf,
        store: Store,
        environments: Arc<Environments>,
        sites: Sites,
        secrets: Arc<Secrets>,
        executor: &[OsString],
    ) -> Arc<Self> {
        let tether = [executor, &["tether".into()]].concat();
        let launcher = Arc::new(servers::Launcher { tether, keyring: sites.keyring.clone(), secrets });
        let fetcher = Fetcher::new(&home, environments.clone(), sites.keyring.clone());
        let plugins = Plugins::start(home.join("plugins"), fetcher.clone(), launcher.clone()).await;
        let servers = Servers::new(launcher, plugins.clone());
        Arc::new(Self { home, store, environments, sites, fetcher, servers, calls: Calls::default(), plugins })
    }

    /// Ends the servers that are no longer declared or used.
    pub(crate) async fn watch(self: Arc<Self>) {
        self.servers.watch(&self.calls).await;
    }
}
