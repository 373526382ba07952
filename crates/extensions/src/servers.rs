//! The one registry of MCP servers that sessions have asked for. It starts none until something needs it.
//!
//! A program has one process for each folder. A server stops when it is dropped, here and by the turns that use it.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use drover_accounts::Secrets;
use drover_config::KeySource;
use drover_mcp::{Server, ServerSpec, Tokens, Transport};
use drover_protocol::{Policy, SessionId, SessionServers, Variables};
use drover_requests::Error;
use parking_lot::Mutex;

use crate::{
    launcher::{DeclaredServer, Launcher, Origin},
    logins,
    plugins::Plugins,
    server_launch::{Launch, SETTINGS},
};

/// How long a server outlives its last use, unless all sessions share it.
const IDLE_TIMEOUT: Duration = Duration::from_mins(30);
const SWEEP_INTERVAL: Duration = Duration::from_mins(1);
/// For how many folders servers are kept. Beyond that, those of the folder that has been idle longest end.
const MAX_FOLDERS: usize = 16;

pub struct Servers {
    pub(super) launcher: Arc<Launcher>,
    /// Drover's home.
    pub(super) home: PathBuf,
    plugins: Arc<Plugins>,
    entries: Mutex<HashMap<Key, Entry>>,
}

/// What must stay as it is for a server to go on.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Basis {
    /// The project that must stay trusted, and the hash that its trust must keep.
    pub trust: Option<(String, String)>,
    /// The session that a client has given it to.
    pub session: Option<SessionId>,
    /// The declaration in the settings or in a plugin, by its source and its entry's name.
    pub entry: Option<(String, String)>,
}

#[derive(PartialEq, Eq, Hash)]
struct Key {
    name: String,
    basis: Basis,
    folder: Option<PathBuf>,
}

struct Entry {
    server: Arc<Server>,
    /// Its settings, as they are written.
    declared: Result<drover_config::McpServer, String>,
    /// The variables of its plugin, which change when that is upgraded or configured.
    variables: Variables,
    last_used: Instant,
}

impl Entry {
    /// Whether a turn holds it, or a call to it is under way.
    fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.server) > 1 || self.server.is_busy()
    }
}

impl Servers {
    pub(super) fn new(launcher: Arc<Launcher>, plugins: Arc<Plugins>, home: &Path) -> Self {
        Self { launcher, home: home.to_owned(), plugins, entries: Mutex::default() }
    }

    /// The origin of the user's own servers. Their code comes from the user's home.
    pub(crate) fn users_origin(&self) -> Origin {
        // The keyring's `variables` are the environment variables of Drover's server.
        let home = self.launcher.keyring.variables.get("HOME").map(Path::new).filter(|home| home.is_dir());
        Origin { source: SETTINGS.into(), folder: home.unwrap_or(Path::new("/")).into(), variables: Variables::new() }
    }

    /// The servers of the settings and then those of the plugins, each under its entry's name.
    pub(crate) fn declared_by_user(&self) -> Vec<DeclaredServer> {
        let settings = self.launcher.secrets.settings();
        let valid = settings.mcp_servers().map(|(name, server)| (name.as_str(), Ok(server.clone())));
        // An entry that has never been valid is declared too, with its error in place of its settings.
        let broken = settings.broken_entries("mcp").map(|(name, why)| (name, Err(why.to_owned())));
        let declare =
            |(name, server): (&str, _)| DeclaredServer { name: name.to_owned(), server, origin: self.users_origin() };
        let mut declared: Vec<_> = valid.chain(broken).map(declare).collect();
        declared.extend(self.plugins.loaded().iter().flat_map(|plugin| plugin.contents.servers.clone()));
        declared
    }

    /// The server for a launch. One that is known already is kept, unless its settings have changed.
    pub(crate) fn get(&self, declared: &DeclaredServer, basis: Basis, launch: &Launch) -> Arc<Server> {
        let key = Key { name: declared.name.clone(), basis, folder: launch.folder.clone() };
        let mut entries = self.entries.lock();
        let known = entries.remove(&key).map(|entry| entry.server).filter(|server| *server.spec() == launch.spec);
        let is_new = known.is_none();
        let server = known.unwrap_or_else(|| {
            Server::new(launch.spec.clone(), Arc::new(StoredTokens::new(&launch.spec, self.launcher.secrets.clone())))
        });
        let entry = Entry {
            server: server.clone(),
            declared: declared.server.clone(),
            variables: declared.origin.variables.clone(),
            last_used: Instant::now(),
        };
        entries.insert(key, entry);
        if is_new {
            keep_recent_folders(&mut entries);
        }
        server
    }

    /// Stops the servers that need a trust which `policy` no longer has.
    pub fn keep_trusted(&self, policy: &Policy) {
        let is_trusted = |(project, hash): &(String, String)| {
            let mut entries = policy.trusted.iter().filter(|trust| trust.project == *project);
            entries.any(|trust| trust.hash == *hash || trust.servers.values().any(|known| known == hash))
        };
        self.entries.lock().retain(|key, _| key.basis.trust.as_ref().is_none_or(is_trusted));
    }

    /// Stops those of a session's own servers that are not among `servers` as they were.
    pub(crate) fn keep_of_session(&self, session: &SessionId, servers: &SessionServers) {
        self.entries.lock().retain(|key, entry| {
            let now = servers.servers.get(&key.name).map(drover_config::McpServer::read);
            key.basis.session.as_ref() != Some(session) || now.as_ref() == Some(&entry.declared)
        });
    }

    /// A background task that stops the servers whose declaration has changed, whose folder has gone, or that are idle.
    pub(super) async fn watch(&self) {
        let mut settings = self.launcher.secrets.changes();
        let mut plugins = self.plugins.changes();
        loop {
            tokio::select! {
                _ = settings.changed() => {}
                _ = plugins.changed() => {}
                () = tokio::time::sleep(SWEEP_INTERVAL) => {}
            }
            self.sweep();
        }
    }

    fn sweep(&self) {
        let declared = self.declared_by_user();
        self.entries.lock().retain(|key, entry| {
            let is_declared = key.basis.entry.as_ref().is_none_or(|(source, name)| {
                let mut named = declared.iter().filter(|now| now.origin.source == *source && now.name == *name);
                named.any(|now| now.server == entry.declared && now.origin.variables == entry.variables)
            });
            let is_shared = key.folder.is_none() && key.basis.entry.is_some();
            let is_recent = entry.last_used.elapsed() < IDLE_TIMEOUT && key.folder.as_deref().is_none_or(Path::is_dir);
            is_declared && (is_shared || is_recent || entry.is_in_use())
        });
    }
}

/// Drops the servers of the folders that have been idle longest, until at most [`MAX_FOLDERS`] have any. A folder in
/// which a server is in use is spared.
fn keep_recent_folders(entries: &mut HashMap<Key, Entry>) {
    let mut last_uses = HashMap::<PathBuf, Instant>::new();
    let mut busy = Vec::new();
    for (key, entry) in entries.iter() {
        let Some(folder) = &key.folder else { continue };
        let last_use = last_uses.entry(folder.clone()).or_insert(entry.last_used);
        *last_use = entry.last_used.max(*last_use);
        if entry.is_in_use() {
            busy.push(folder.clone());
        }
    }
    let excess = last_uses.len().saturating_sub(MAX_FOLDERS);
    let mut idle: Vec<_> = last_uses.into_iter().filter(|(folder, _)| !busy.contains(folder)).collect();
    idle.sort_by_key(|(_, last_use)| *last_use);
    idle.truncate(excess);
    entries.retain(|key, _| idle.iter().all(|(folder, _)| key.folder.as_ref() != Some(folder)));
}

/// An MCP server's OAuth tokens, kept as a stored secret.
struct StoredTokens {
    secrets: Arc<Secrets>,
    name: String,
}

impl StoredTokens {
    fn new(spec: &ServerSpec, secrets: Arc<Secrets>) -> Self {
        let url = if let Transport::Http { url, .. } = &spec.transport { url.as_str() } else { "" };
        Self { secrets, name: logins::secret_name(&spec.name, url) }
    }
}

#[async_trait]
impl Tokens for StoredTokens {
    fn load(&self) -> Option<String> {
        self.secrets.settings().key(&KeySource::Secret(self.name.clone())).map(str::to_owned)
    }

    async fn save(&self, text: Option<String>) -> Result<(), String> {
        let saved = match text {
            Some(text) => self.secrets.set(&self.name, &text.into()).await.map(drop),
            None => self.secrets.clear(&self.name).await,
        };
        match saved {
            Ok(()) | Err(Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(error.to_string()),
        }
    }
}
