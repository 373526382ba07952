//! Installed plugins. The index says which there are, and replacing it is the one step that changes that: a plugin's
//! folder is whole before the index names it, and is removed only after the index has stopped naming it.
//!
//! The `Fetcher` copies a folder or a repository into a staging folder. The `Launcher` fills in a program's variables
//! and masks its log. A *service* here is a plugin's program that is kept running.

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

use self::service::RunningService;
use super::{
    launcher::Launcher,
    source::{Fetched, Fetcher, move_durably},
};

pub(super) use self::bundle::PluginContents;

const INDEX: &str = "installed.json";
const MAX_PLUGINS: usize = 100;

/// One installed plugin, as the index records it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct IndexEntry {
    name: String,
    source: String,
    revision: Option<String>,
    path: Option<String>,
    commit: Option<String>,
    hash: String,
}

impl IndexEntry {
    /// Refuses a name that a plugin from another source has. A plugin is upgraded only from its own source. One from
    /// elsewhere would take over its name and its data folder.
    fn check_name_is_free(&self, index: &[Self]) -> Result<()> {
        let clashes =
            |other: &&Self| other.name == self.name && (&other.source, &other.path) != (&self.source, &self.path);
        let Some(Self { name, source, .. }) = index.iter().find(clashes) else { return Ok(()) };
        let detail = format!("there is a plugin {name} already, from {source}; remove it first");
        Err(Error::Conflict { code: "name_in_use", detail })
    }

    fn folder_name(&self) -> String {
        format!("{}-{}", self.name, self.hash.get(..16).unwrap_or_default())
    }
}

/// An installed plugin, as it was read from its folder.
pub(super) struct LoadedPlugin {
    /// Its content, which is empty if it cannot be read.
    pub contents: PluginContents,
    folder_name: String,
    error: Option<String>,
}

/// Installs and removes plugins, and runs their services.
pub struct Plugins {
    folder: PathBuf,
    fetcher: Fetcher,
    launcher: Arc<Launcher>,
    loaded: watch::Sender<Arc<[Arc<LoadedPlugin>]>>,
    /// The running services, each paired with the name of its plugin's folder. Every change to the plugins holds this
    /// lock.
    services: Mutex<Vec<(String, RunningService)>>,
}

impl Plugins {
    pub(super) async fn start(folder: PathBuf, fetcher: Fetcher, launcher: Arc<Launcher>) -> Arc<Self> {
        let plugins =
            Arc::new(Self { folder, fetcher, launcher, loaded: watch::Sender::default(), services: Mutex::default() });
        // An edit that changes nothing still loads the plugins that the index names.
        if let Err(error) = plugins.change(|_, _| Ok(())).await {
            tracing::warn!("{error}");
            // Which plugins there are is unknown, and so are their hooks. A placeholder plugin reports that.
            let contents = PluginContents::unreadable("", &error.to_string());
            let unknown = LoadedPlugin { contents, folder_name: String::new(), error: Some(error.to_string()) };
            plugins.loaded.send_replace([Arc::new(unknown)].into());
        }
        plugins
    }

    pub(super) fn loaded(&self) -> Arc<[Arc<LoadedPlugin>]> {
        self.loaded.borrow().clone()
    }

    pub(super) fn changes(&self) -> watch::Receiver<Arc<[Arc<LoadedPlugin>]>> {
        self.loaded.subscribe()
    }

    pub fn has_services(&self) -> bool {
        self.loaded().iter().any(|plugin| !plugin.contents.services.is_empty())
    }

    pub async fn list(self: &Arc<Self>) -> Result<Vec<Plugin>> {
        self.with_lock(|plugins, services| {
            let loaded = plugins.loaded();
            let installed = |entry: IndexEntry| {
                let plugin = loaded.iter().find(|plugin| plugin.folder_name == entry.folder_name())?;
                let services = services.iter().filter(|(owner, _)| *owner == plugin.folder_name).map(|(_, running)| {
                    let (status, error) = running.supervisor.health();
                    Service { name: running.name.clone(), status, error }
                });
                Some(Plugin {
                    installed: true,
                    services: services.collect(),
                    error: plugin.error.clone(),
                    ..describe(entry, &plugin.contents)
                })
            };
            Ok(plugins.index()?.into_iter().filter_map(installed).collect())
        })
        .await
    }

    /// Installs or upgrades a plugin. Without `approve`, it only says what would be installed.
    pub async fn add(self: &Arc<Self>, NewPlugin { source, revision, path, approve, .. }: NewPlugin) -> Result<Plugin> {
        let Fetched { staging, folder, commit, hash } =
            self.fetcher.fetch(&source, revision.as_deref(), path.as_deref()).await?;
        let entry = IndexEntry { name: String::new(), source, revision, path, commit, hash };
        let from = folder.clone();
        let (entry, shown) = self.with_lock(move |plugins, _| plugins.preview(entry, &from)).await?;
        // `approve` is the hash of the plugin's files as a person was shown them.
        match approve {
            None => return Ok(shown),
            Some(hash) if hash == entry.hash => {}
            Some(_) => {
                let detail = format!("{} has changed since it was shown; look at it again", entry.source);
                return Err(Error::Conflict { code: "plugin_changed", detail });
            }
        }
        self.change(move |plugins, index| {
            let to = plugins.folder.join("installed").join(entry.folder_name());
            // Dropping `staging` deletes the fetched copy, so it must live until that has been moved.
            let _staging = staging;
            entry.check_name_is_free(index)?;
            if index.iter().filter(|other| other.name != entry.name).count() >= MAX_PLUGINS {
                return Err(Error::TooLarge(format!("{MAX_PLUGINS} plugins are installed; remove one")));
            }
            if !to.exists() {
                move_durably(&folder, &to).map_err(failed(&to))?;
            }
            // It may have been renamed since it was installed.
            index.retain(|other| {
                other.name == entry.name || (&other.source, &other.path) != (&entry.source, &entry.path)
            });
            match index.iter_mut().find(|other| other.name == entry.name) {
                Some(old) => *old = entry,
                None => index.push(entry),
            }
            Ok(())
        })
        .await?;
        Ok(self.list().await?.into_iter().find(|plugin| plugin.name == shown.name).unwrap_or(shown))
    }

    /// Reads a fetched plugin. Returns its entry with the name filled in, and its description.
    fn preview(&self, mut entry: IndexEntry, folder: &Path) -> Result<(IndexEntry, Plugin)> {
        let invalid = |why: String| Error::invalid("bad_plugin", format!("{} is no plugin: {why}", entry.source));
        let contents = PluginContents::read(
            folder,
            &folder.file_name().unwrap_or_default().to_string_lossy(),
            &self.folder.join("data"),
        )
        .map_err(invalid)?;
        if contents.describe_programs().is_empty() && contents.describe_features().is_empty() {
            // A marketplace is Claude Code's name for a repository that lists several plugins.
            let paths = bundle::marketplace(folder);
            if !paths.is_empty() {
                let paths = paths.join(", ");
                return Err(invalid(format!("it is a marketplace; give the path of one of its plugins: {paths}")));
            }
            let mut reasons = vec!["it has no skill, command, workflow, hook, MCP server or service".to_owned()];
            reasons.extend(contents.warnings);
            return Err(invalid(reasons.join("; ")));
        }
        entry.name.clone_from(&contents.name);
        let index = self.index()?;
        entry.check_name_is_free(&index)?;
        let installed = index.iter().any(|other| other.folder_name() == entry.folder_name());
        Ok((entry.clone(), Plugin { installed, ..describe(entry, &contents) }))
    }

    /// Uninstalls a plugin. Its data folder stays.
    pub async fn remove(self: &Arc<Self>, name: &str) -> Result<()> {
        let id = name.to_owned();
        self.change(|_, index| {
            let position =
                index.iter().position(|entry| entry.name == id).ok_or(Error::NotFound { what: "plugin", id })?;
            index.remove(position);
            Ok(())
        })
        .await
    }

    pub async fn logs(&self, name: &str) -> Result<Vec<LogLine>> {
        let services = self.services.lock().await;
        let loaded = self.loaded();
        let plugin = loaded.iter().find(|plugin| plugin.contents.name == name);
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

    /// Runs `work` on a blocking thread, under the lock. It runs to its end even if its caller is cancelled.
    async fn with_lock<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self, &mut Vec<(String, RunningService)>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let plugins = self.clone();
        tokio::task::spawn_blocking(move || work(&plugins, &mut plugins.services.blocking_lock()))
            .await
            .map_err(Error::internal)?
    }

    /// Edits the index, and then makes the loaded plugins, their services and their folders match it.
    async fn change(
        self: &Arc<Self>,
        edit: impl FnOnce(&Self, &mut Vec<IndexEntry>) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        self.with_lock(|plugins, services| {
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

    /// Makes the loaded plugins, their services and their folders match the index.
    fn reconcile(&self, index: &[IndexEntry], services: &mut Vec<(String, RunningService)>) {
        let is_installed = |name: &str| index.iter().any(|entry| entry.folder_name() == name);
        let before = self.loaded();
        let mut loaded = Vec::new();
        // Stop the old services first: a new version may need their ports, and their folder is about to go.
        let ending = services.extract_if(.., |(owner, _)| !is_installed(owner)).map(|(_, running)| running.stop());
        tokio::runtime::Handle::current().block_on(futures_util::future::join_all(ending));
        for entry in index {
            let kept = before.iter().find(|plugin| plugin.folder_name == entry.folder_name() && plugin.error.is_none());
            loaded.push(kept.cloned().unwrap_or_else(|| Arc::new(self.load(entry, services))));
        }
        self.loaded.send_replace(loaded.into());
        for child in fs::read_dir(self.folder.join("installed")).into_iter().flatten().flatten() {
            if !is_installed(&child.file_name().to_string_lossy()) {
                let _ = fs::remove_dir_all(child.path());
            }
        }
    }

    /// Reads an installed plugin, and starts its services.
    fn load(&self, entry: &IndexEntry, services: &mut Vec<(String, RunningService)>) -> LoadedPlugin {
        let folder_name = entry.folder_name();
        let data = self.folder.join("data");
        let folder = self.folder.join("installed").join(&folder_name);
        let is_there = fs::read_dir(&folder).and_then(|_| fs::create_dir_all(data.join(&entry.name)));
        let read = is_there
            .map_err(|error| format!("{error}; install it again"))
            .and_then(|()| PluginContents::read(&folder, &entry.name, &data));
        let error = read.as_ref().err().cloned();
        let contents = PluginContents {
            name: entry.name.clone(),
            ..read.unwrap_or_else(|why| PluginContents::unreadable(&entry.name, &why))
        };
        for (name, declared, origin) in contents.services.iter().cloned() {
            services.push((folder_name.clone(), RunningService::start(name, declared, origin, self.launcher.clone())));
        }
        LoadedPlugin { contents, folder_name, error }
    }

    /// Reads the index. A damaged one is an error, so that no plugin's folder is taken for a leftover.
    fn index(&self) -> Result<Vec<IndexEntry>> {
        let path = self.folder.join(INDEX);
        match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            read => read.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)).map_err(failed(&path)),
        }
    }

    fn write_index(&self, index: &[IndexEntry]) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(&serde_json::to_vec_pretty(index)?)?;
        file.as_file().sync_all()?;
        file.persist(self.folder.join(INDEX))?;
        fs::File::open(&self.folder)?.sync_all()
    }
}

fn describe(
    IndexEntry { name, source, revision, path, commit, hash }: IndexEntry,
    contents: &PluginContents,
) -> Plugin {
    Plugin {
        name,
        version: contents.version.clone(),
        description: contents.description.clone(),
        source,
        revision,
        path,
        commit,
        hash,
        runs: contents.describe_programs(),
        provides: contents.describe_features(),
        warnings: contents.warnings.clone(),
        ..Plugin::default()
    }
}

fn failed(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::internal(format_args!("cannot use {}: {error}", path.display()))
}
