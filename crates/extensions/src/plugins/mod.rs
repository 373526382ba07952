//! Installed plugins. The index says which there are, and replacing it is the one step that changes that: a plugin's
//! folder is whole before the index names it, and is removed only after the index has stopped naming it.

mod bundle;
mod service;

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use drover_protocol::{LogLine, NewPlugin, Plugin, Service};
use drover_requests::{Error, Result};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, watch};

use self::service::Running;
use super::{
    servers::Launcher,
    source::{Fetched, Fetcher, place},
};

pub(super) use self::bundle::Bundle;

const INDEX: &str = "installed.json";
const MAX_PLUGINS: usize = 100;

/// A line of the index.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Pin {
    name: String,
    source: String,
    revision: Option<String>,
    path: Option<String>,
    commit: Option<String>,
    hash: String,
}

impl Pin {
    /// A plugin is upgraded only from its own source. One from elsewhere would take over its name and its data folder.
    fn check_name_is_free(&self, index: &[Self]) -> Result<()> {
        let is_rival =
            |other: &&Self| other.name == self.name && (&other.source, &other.path) != (&self.source, &self.path);
        let Some(Self { name, source, .. }) = index.iter().find(is_rival) else { return Ok(()) };
        let detail = format!("there is a plugin {name} already, from {source}; remove it first");
        Err(Error::Conflict { code: "name_in_use", detail })
    }

    fn folder_name(&self) -> String {
        format!("{}-{}", self.name, self.hash.get(..16).unwrap_or_default())
    }
}

pub(super) struct Loaded {
    /// Empty if it cannot be read.
    pub bundle: Bundle,
    folder_name: String,
    error: Option<String>,
}

pub struct Plugins {
    folder: PathBuf,
    fetcher: Fetcher,
    launcher: Arc<Launcher>,
    loaded: watch::Sender<Arc<[Arc<Loaded>]>>,
    /// By the name of their plugin's folder. Its lock is the one that every change and every reconcile holds.
    services: Mutex<Vec<(String, Running)>>,
}

impl Plugins {
    pub(super) async fn start(folder: PathBuf, fetcher: Fetcher, launcher: Arc<Launcher>) -> Arc<Self> {
        let plugins =
            Arc::new(Self { folder, fetcher, launcher, loaded: watch::Sender::default(), services: Mutex::default() });
        if let Err(error) = plugins.change(|_, _| Ok(())).await {
            tracing::warn!("{error}");
            // Which plugins there are is unknown, and so are their guards.
            let bundle = Bundle::unreadable("", &error.to_string());
            let unknown = Loaded { bundle, folder_name: String::new(), error: Some(error.to_string()) };
            plugins.loaded.send_replace([Arc::new(unknown)].into());
        }
        plugins
    }

    pub(super) fn loaded(&self) -> Arc<[Arc<Loaded>]> {
        self.loaded.borrow().clone()
    }

    pub(super) fn changes(&self) -> watch::Receiver<Arc<[Arc<Loaded>]>> {
        self.loaded.subscribe()
    }

    pub fn has_services(&self) -> bool {
        self.loaded().iter().any(|plugin| !plugin.bundle.services.is_empty())
    }

    pub async fn list(self: &Arc<Self>) -> Result<Vec<Plugin>> {
        self.locked(|plugins, services| {
            let loaded = plugins.loaded();
            let installed = |pin: Pin| {
                let plugin = loaded.iter().find(|plugin| plugin.folder_name == pin.folder_name())?;
                let services = services.iter().filter(|(owner, _)| *owner == plugin.folder_name).map(|(_, running)| {
                    let (status, error) = running.supervisor.health();
                    Service { name: running.name.clone(), status, error }
                });
                Some(Plugin {
                    installed: true,
                    services: services.collect(),
                    error: plugin.error.clone(),
                    ..describe(pin, &plugin.bundle)
                })
            };
            Ok(plugins.index()?.into_iter().filter_map(installed).collect())
        })
        .await
    }

    /// Without `approve`, it only says what would be installed.
    pub async fn add(self: &Arc<Self>, NewPlugin { source, revision, path, approve }: NewPlugin) -> Result<Plugin> {
        let Fetched { staging, folder, commit, hash } =
            self.fetcher.fetch(&source, revision.as_deref(), path.as_deref()).await?;
        let (pin, from) = (Pin { name: String::new(), source, revision, path, commit, hash }, folder.clone());
        let (pin, shown) = self.locked(move |plugins, _| plugins.preview(pin, &from)).await?;
        match approve {
            None => return Ok(shown),
            Some(hash) if hash == pin.hash => {}
            Some(_) => {
                let detail = format!("{} has changed since it was shown; look at it again", pin.source);
                return Err(Error::Conflict { code: "plugin_changed", detail });
            }
        }
        self.change(move |plugins, index| {
            let (to, _staging) = (plugins.folder.join("installed").join(pin.folder_name()), staging);
            pin.check_name_is_free(index)?;
            if index.iter().filter(|other| other.name != pin.name).count() >= MAX_PLUGINS {
                return Err(Error::TooLarge(format!("{MAX_PLUGINS} plugins are installed; remove one")));
            }
            if !to.exists() {
                place(&folder, &to).map_err(failed(&to))?;
            }
            // It may have been renamed since it was installed.
            index.retain(|other| other.name == pin.name || (&other.source, &other.path) != (&pin.source, &pin.path));
            match index.iter_mut().find(|other| other.name == pin.name) {
                Some(old) => *old = pin,
                None => index.push(pin),
            }
            Ok(())
        })
        .await?;
        Ok(self.list().await?.into_iter().find(|plugin| plugin.name == shown.name).unwrap_or(shown))
    }

    fn preview(&self, mut pin: Pin, folder: &Path) -> Result<(Pin, Plugin)> {
        let unfit = |why: String| Error::invalid("bad_plugin", format!("{} is no plugin: {why}", pin.source));
        let bundle =
            Bundle::read(folder, &folder.file_name().unwrap_or_default().to_string_lossy(), &self.folder.join("data"))
                .map_err(unfit)?;
        if bundle.runs().is_empty() && bundle.provides().is_empty() {
            return Err(unfit(match bundle::marketplace(folder) {
                paths if paths.is_empty() => {
                    ["it has no skill, command, workflow, hook, MCP server or service".to_owned()]
                        .into_iter()
                        .chain(bundle.warnings)
                        .collect::<Vec<_>>()
                        .join("; ")
                }
                paths => format!("it is a marketplace; give the path of one of its plugins: {}", paths.join(", ")),
            }));
        }
        pin.name.clone_from(&bundle.name);
        let index = self.index()?;
        pin.check_name_is_free(&index)?;
        let installed = index.iter().any(|other| other.folder_name() == pin.folder_name());
        Ok((pin.clone(), Plugin { installed, ..describe(pin, &bundle) }))
    }

    /// Its data folder stays.
    pub async fn remove(self: &Arc<Self>, name: &str) -> Result<()> {
        let id = name.to_owned();
        self.change(|_, index| {
            let place = index.iter().position(|pin| pin.name == id).ok_or(Error::NotFound { what: "plugin", id })?;
            index.remove(place);
            Ok(())
        })
        .await
    }

    pub async fn logs(&self, name: &str) -> Result<Vec<LogLine>> {
        let (services, loaded) = (self.services.lock().await, self.loaded());
        let plugin = loaded.iter().find(|plugin| plugin.bundle.name == name);
        let plugin = plugin.ok_or_else(|| Error::NotFound { what: "plugin", id: name.to_owned() })?;
        let own = services.iter().filter(|(owner, _)| *owner == plugin.folder_name).map(|(_, running)| running);
        let lines = own.flat_map(|running| {
            running
                .supervisor
                .log()
                .into_iter()
                .map(|line| LogLine { text: format!("{}: {}", running.name, line.text), ..line })
        });
        let mut lines = self.launcher.masked(lines.collect());
        lines.sort_by_key(|line| line.at);
        Ok(lines)
    }

    /// It runs to its end even if its caller hangs up.
    async fn locked<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self, &mut Vec<(String, Running)>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let plugins = self.clone();
        tokio::task::spawn_blocking(move || work(&plugins, &mut plugins.services.blocking_lock()))
            .await
            .map_err(Error::internal)?
    }

    /// Edits the index, and then makes all else agree with it.
    async fn change(
        self: &Arc<Self>,
        edit: impl FnOnce(&Self, &mut Vec<Pin>) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        self.locked(|plugins, services| {
            let before = plugins.index()?;
            let mut index = before.clone();
            edit(plugins, &mut index)?;
            if index != before {
                plugins.write_index(&index).map_err(failed(&plugins.folder.join(INDEX)))?;
            }
            plugins.reconcile(&index, services);
            Ok(())
        })
        .await
    }

    fn reconcile(&self, index: &[Pin], services: &mut Vec<(String, Running)>) {
        let is_pinned = |name: &str| index.iter().any(|pin| pin.folder_name() == name);
        let (before, mut loaded) = (self.loaded(), Vec::new());
        // The new one may need the old one's port, and the old one its folder.
        let ending = services.extract_if(.., |(owner, _)| !is_pinned(owner)).map(|(_, running)| running.stop());
        tokio::runtime::Handle::current().block_on(futures_util::future::join_all(ending));
        for pin in index {
            let kept = before.iter().find(|plugin| plugin.folder_name == pin.folder_name() && plugin.error.is_none());
            loaded.push(kept.cloned().unwrap_or_else(|| Arc::new(self.load(pin, services))));
        }
        self.loaded.send_replace(loaded.into());
        for entry in fs::read_dir(self.folder.join("installed")).into_iter().flatten().flatten() {
            if !is_pinned(&entry.file_name().to_string_lossy()) {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
    }

    fn load(&self, pin: &Pin, services: &mut Vec<(String, Running)>) -> Loaded {
        let (folder_name, data) = (pin.folder_name(), self.folder.join("data"));
        let folder = self.folder.join("installed").join(&folder_name);
        let is_there = fs::read_dir(&folder).and_then(|_| fs::create_dir_all(data.join(&pin.name)));
        let read = is_there
            .map_err(|error| format!("{error}; install it again"))
            .and_then(|()| Bundle::read(&folder, &pin.name, &data));
        let error = read.as_ref().err().cloned();
        let bundle =
            Bundle { name: pin.name.clone(), ..read.unwrap_or_else(|why| Bundle::unreadable(&pin.name, &why)) };
        for (name, declared, origin) in bundle.services.iter().cloned() {
            services.push((folder_name.clone(), Running::start(name, declared, origin, self.launcher.clone())));
        }
        Loaded { bundle, folder_name, error }
    }

    /// A damaged one is an error, so that no plugin's folder is taken for a leftover.
    fn index(&self) -> Result<Vec<Pin>> {
        let path = self.folder.join(INDEX);
        match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            read => read.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)).map_err(failed(&path)),
        }
    }

    fn write_index(&self, index: &[Pin]) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(&serde_json::to_vec_pretty(index)?)?;
        file.as_file().sync_all()?;
        file.persist(self.folder.join(INDEX))?;
        fs::File::open(&self.folder)?.sync_all()
    }
}

fn describe(Pin { name, source, revision, path, commit, hash }: Pin, bundle: &Bundle) -> Plugin {
    let (version, description, warnings) =
        (bundle.version.clone(), bundle.description.clone(), bundle.warnings.clone());
    let (runs, provides) = (bundle.runs(), bundle.provides());
    Plugin {
        name,
        version,
        description,
        source,
        revision,
        path,
        commit,
        hash,
        runs,
        provides,
        warnings,
        ..Plugin::default()
    }
}

fn failed(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::internal(format_args!("cannot use {}: {error}", path.display()))
}
