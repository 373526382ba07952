//! What agents are given besides their own tools: skills, slash commands, hooks, MCP servers and plugins.
//! It knows nothing of session logs.
//!
//! This crate is internal: its API may change in any release.

mod add;
mod extension_set;
mod instructions;
mod inventory;
mod launcher;
mod logins;
mod manage;
mod markdown;
mod plugins;
mod programs;
mod remove_skill;
mod server_launch;
mod servers;
mod source;

use std::{ffi::OsString, path::PathBuf, sync::Arc};

use drover_accounts::Secrets;
use drover_environments::{Environments, Workspaces};
use drover_mcp::Calls;
use drover_protocol::{RootCatalog, SessionCreated, SessionId};
use drover_store::Store;

use self::{servers::Servers, source::Fetcher};

pub use extension_set::{
    BUILT_IN_SOURCE, ClaudeCodeUse, ExtensionSet, Role, RolesAndSkillsInUse, SkillCache, SkillSession,
    snapshot_workflow,
};
pub use instructions::InstructionReader;
pub use logins::delete_unused_logins;
pub use plugins::Plugins;

/// Looks up a session's settings, for the requests that name a session.
#[async_trait::async_trait]
pub trait FindSession: Send + Sync {
    /// `prefix` is the session's id, or the start of it.
    async fn find(&self, prefix: &str) -> drover_requests::Result<FoundSession>;
}

pub struct FoundSession {
    pub id: SessionId,
    pub settings: SessionCreated,
    /// The skills that it has found in its roots.
    pub catalogs: Arc<Vec<RootCatalog>>,
    /// The folders below its working folder whose skills it has come upon.
    pub nested_folders: Arc<std::collections::BTreeSet<String>>,
}

/// The server's skills, commands, MCP servers and plugins. An [`ExtensionSet`] is the part that one turn can use.
pub struct Extensions {
    /// Drover's home, with symbolic links resolved.
    home: PathBuf,
    store: Store,
    environments: Arc<Environments>,
    workspaces: Workspaces,
    sessions: Box<dyn FindSession>,
    fetcher: Fetcher,
    pub servers: Servers,
    /// The calls to MCP servers that are under way.
    pub calls: Calls,
    pub plugins: Arc<Plugins>,
}

impl Extensions {
    /// Loads the plugins and starts their services. No MCP server starts yet. `executor` is a command line that leads
    /// to `drover_exec::main`.
    pub async fn start(
        home: PathBuf,
        store: Store,
        environments: Arc<Environments>,
        workspaces: Workspaces,
        sessions: Box<dyn FindSession>,
        secrets: Arc<Secrets>,
        executor: &[OsString],
    ) -> Arc<Self> {
        // `tether` is the executor's subcommand that acts as the parent-death wrapper.
        let parent_death_wrapper = [executor, &["tether".into()]].concat();
        let launcher =
            Arc::new(launcher::Launcher { parent_death_wrapper, keyring: workspaces.keyring.clone(), secrets });
        let fetcher = Fetcher::new(&home, environments.clone(), workspaces.keyring.clone());
        let plugins = Plugins::start(home.join("plugins"), fetcher.clone(), launcher.clone()).await;
        let servers = Servers::new(launcher, plugins.clone(), &home);
        Arc::new(Self {
            home,
            store,
            environments,
            workspaces,
            sessions,
            fetcher,
            servers,
            calls: Calls::default(),
            plugins,
        })
    }

    /// A background task that stops the MCP servers that are no longer declared or used.
    pub async fn watch(self: Arc<Self>) {
        self.servers.watch().await;
    }
}
