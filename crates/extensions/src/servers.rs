//! The one registry of MCP servers. It follows the settings, and starts none until something needs it.

use std::{
    collections::{BTreeMap, HashMap},
    ffi::OsString,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use drover_accounts::Secrets;
use drover_config::{KeySource, McpServer, Settings, expand};
use drover_environments::Keyring;
use drover_mcp::{Calls, OAuth, Program, Server, Spec, Tokens, Way};
use drover_protocol::{LogLine, Policy, Trust, Variables};
use drover_requests::Error;
use parking_lot::Mutex;

use super::Plugins;

/// How long a project's servers outlive their last use.
const IDLE: Duration = Duration::from_mins(30);

/// A server as somebody has declared it.
#[derive(Clone)]
pub(super) struct Declared {
    pub name: String,
    pub server: Result<McpServer, String>,
    pub origin: Origin,
}

/// Who has declared a program, where it starts, and the variables that tell it so.
#[derive(Clone)]
pub(super) struct Origin {
    pub source: String,
    pub folder: PathBuf,
    pub variables: Variables,
}

impl Declared {
    /// Those in a document of another agent's.
    pub fn all(document: &serde_json::Value, origin: &Origin) -> Vec<Self> {
        let declared = drover_config::foreign_servers(document).into_iter();
        declared
            .map(|(name, entry)| Self {
                name,
                server: entry.and_then(|entry| McpServer::read(&entry)),
                origin: origin.clone(),
            })
            .collect()
    }

    pub fn is_enabled(&self) -> bool {
        self.server.as_ref().map_or(true, |server| server.enabled)
    }
}

/// Turns declarations into what can be started.
pub(super) struct Launcher {
    pub tether: Vec<OsString>,
    pub keyring: Arc<Keyring>,
    pub secrets: Arc<Secrets>,
}

impl Launcher {
    fn fill(&self, text: &str, origin: &Origin, settings: &Settings) -> Result<String, String> {
        let own = |name: &str| origin.variables.get(name).map(String::as_str);
        expand(text, |name| own(name).or_else(|| settings.key(&KeySource::Variable(name.to_owned()))))
    }

    fn fill_all(&self, pairs: &Variables, origin: &Origin, settings: &Settings) -> Result<Variables, String> {
        pairs.iter().map(|(name, value)| Ok((name.clone(), self.fill(value, origin, settings)?))).collect()
    }

    /// A program may print the very key that it was given.
    pub fn masked(&self, mut lines: Vec<LogLine>) -> Vec<LogLine> {
        let masker = self.keyring.secrets(&self.secrets.settings()).apply(Some(self.keyring.variables.clone())).masker;
        lines.iter_mut().for_each(|line| line.text = masker.mask(&line.text));
        lines
    }

    pub fn mask(&self, text: &str) -> String {
        self.keyring.secrets(&self.secrets.settings()).apply(Some(self.keyring.variables.clone())).masker.mask(text)
    }

    /// It sees no key that its declaration does not name.
    pub fn program<'a>(
        &self,
        words: impl IntoIterator<Item = &'a String>,
        env: &BTreeMap<String, String>,
        origin: &Origin,
    ) -> Result<Program, String> {
        let settings = self.secrets.settings();
        let mut variables = self.keyring.keyless(&settings);
        variables.extend(origin.variables.clone().into_iter().chain(self.fill_all(env, origin, &settings)?));
        let words = words.into_iter().map(|word| self.fill(word, origin, &settings)).collect::<Result<_, _>>()?;
        Ok(Program { tether: self.tether.clone(), words, variables, cwd: origin.folder.clone() })
    }

    fn way(&self, server: &McpServer, origin: &Origin) -> Result<Way, String> {
        let settings = self.secrets.settings();
        let fill =
            |text: &Option<String>| text.as_deref().map(|text| self.fill(text.trim(), origin, &settings)).transpose();
        let Some(url) = fill(&server.url)? else {
            let program = self.program(server.command.iter().chain(&server.args), &server.env, origin)?;
            let cwd = fill(&server.cwd)?.map_or_else(|| origin.folder.clone(), |cwd| origin.folder.join(cwd));
            return Ok(Way::Program(Program { cwd, ..program }));
        };
        let oauth = OAuth {
            client_id: fill(&server.client_id)?,
            client_secret: fill(&server.client_secret)?,
            client_metadata_url: fill(&server.client_metadata_url)?,
        };
        Ok(Way::Http { url, headers: self.fill_all(&server.headers, origin, &settings)?, oauth })
    }

    /// Keeps those that have not changed. Of two with one name, the first counts.
    fn reconcile(&self, running: &mut Vec<Arc<Server>>, declared: impl IntoIterator<Item = Declared>) {
        let before = std::mem::take(running);
        for Declared { name, server, origin } in declared.into_iter().filter(Declared::is_enabled) {
            if running.iter().any(|known| known.spec().name == name) {
                continue;
            }
            let McpServer { timeout, enabled_tools, disabled_tools, .. } = server.clone().unwrap_or_default();
            let way = server.and_then(|server| self.way(&server, &origin)).unwrap_or_else(Way::Broken);
            let spec = Spec { name, source: origin.source, way, timeout, enabled_tools, disabled_tools };
            let kept = before.iter().find(|known| *known.spec() == spec).cloned();
            running.push(kept.unwrap_or_else(|| {
                let tokens = Arc::new(Stored::new(&spec, self.secrets.clone()));
                Server::new(spec, tokens)
            }));
        }
    }
}

pub struct Servers {
    pub(super) launcher: Arc<Launcher>,
    plugins: Arc<Plugins>,
    /// Those of the settings and the plugins.
    shared: Mutex<Vec<Arc<Server>>>,
    /// By project and trusted hash.
    projects: Mutex<HashMap<(String, String), Used>>,
}

/// Servers, after the moment of their last use.
type Used = (Instant, Vec<Arc<Server>>);

impl Servers {
    pub(super) fn new(launcher: Arc<Launcher>, plugins: Arc<Plugins>) -> Self {
        Self { launcher, plugins, shared: Mutex::default(), projects: Mutex::default() }
    }

    pub(super) fn shared(&self) -> Vec<Arc<Server>> {
        let mut shared = self.shared.lock();
        let (settings, plugins) = (self.launcher.secrets.settings(), self.plugins.loaded());
        let folder = self.launcher.keyring.variables.get("HOME").map(Path::new).filter(|home| home.is_dir());
        let origin = Origin {
            source: "settings".into(),
            folder: folder.unwrap_or(Path::new("/")).into(),
            variables: Variables::new(),
        };
        let good = settings.mcp_servers().map(|(name, server)| (name.as_str(), Ok(server.clone())));
        let own = good.chain(settings.broken("mcp").map(|(name, why)| (name, Err(why.to_owned()))));
        let own = own.map(|(name, server)| Declared { name: name.to_owned(), server, origin: origin.clone() });
        self.launcher
            .reconcile(&mut shared, own.chain(plugins.iter().flat_map(|plugin| plugin.bundle.servers.clone())));
        shared.clone()
    }

    pub(super) fn of_project(&self, trust: &Trust, declared: Vec<Declared>) -> Vec<Arc<Server>> {
        let mut projects = self.projects.lock();
        let key = (trust.project.clone(), trust.hash.clone());
        let (used, servers) = projects.entry(key).or_insert_with(|| (Instant::now(), Vec::new()));
        *used = Instant::now();
        self.launcher.reconcile(servers, declared);
        servers.clone()
    }

    pub fn keep_trusted(&self, policy: &Policy) {
        self.projects.lock().retain(|(project, hash), _| {
            policy.trusted.iter().any(|trust| (&trust.project, &trust.hash) == (project, hash))
        });
    }

    pub(super) async fn watch(&self, calls: &Calls) {
        let (mut settings, mut plugins) = (self.launcher.secrets.changes(), self.plugins.changes());
        loop {
            tokio::select! {
                _ = settings.changed() => {}
                _ = plugins.changed() => {}
                () = tokio::time::sleep(IDLE / 2) => {}
            }
            self.shared();
            let is_busy = |server: &Arc<Server>| calls.uses(&server.spec().name);
            self.projects.lock().retain(|_, (used, servers)| used.elapsed() < IDLE || servers.iter().any(is_busy));
        }
    }
}

/// A server's tokens in the secret store.
struct Stored {
    secrets: Arc<Secrets>,
    name: String,
}

impl Stored {
    /// The address is part of the name, so that another server of the same name never gets them.
    fn new(spec: &Spec, secrets: Arc<Secrets>) -> Self {
        let url = if let Way::Http { url, .. } = &spec.way { url.as_str() } else { "" };
        Self { secrets, name: format!("mcp.{}.{}", spec.name, &drover_exec::digest(url.as_bytes())[..11]) }
    }
}

#[async_trait]
impl Tokens for Stored {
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
