//! Installed plugins. The index says which there are, and replacing it is the one step that changes that: a plugin's
//! folder is whole before the index names it, and is removed only after the index has stopped naming it.
//!
//! The `Fetcher` copies a source into a staging folder. The `Launcher` fills in a program's variables
//! and masks its log. A *service* here is a plugin's program that is kept running.

mod browse;
mod bundle;
mod claude;
mod claude_hooks;
mod index;
mod install;
mod inventory;
mod json;
mod left_out;
mod manifest;
mod marketplace;
mod needs;
mod options;
mod service;

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use drover_protocol::{LogLine, Plugin, Service};
use drover_requests::{Error, Result};
use tokio::sync::{Mutex, watch};

use self::{
    claude::ClaudeHome,
    index::{INDEX, IndexEntry},
    service::RunningService,
};
use super::{launcher::Launcher, source::Fetcher};

pub(super) use self::{bundle::PluginContents, claude_hooks::hooks_of_claudes_plugins, inventory::PluginReport};

/// An installed plugin, as it was read from its folder.
#[derive(Clone)]
pub(super) struct LoadedPlugin {
    /// Its content, which is empty if it cannot be read.
    pub contents: PluginContents,
    entry: IndexEntry,
    error: Option<String>,
}

/// Installs and removes plugins, and runs their services.
pub struct Plugins {
    folder: PathBuf,
    fetcher: Fetcher,
    launcher: Arc<Launcher>,
    loaded: watch::Sender<Arc<[Arc<LoadedPlugin>]>>,
    /// The running services, each paired with the name of its plugin's version's folder. Every change to the plugins holds this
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
            let unknown = LoadedPlugin { contents, entry: IndexEntry::default(), error: Some(error.to_string()) };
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
            let index = plugins.index()?;
            let installed = |entry: &IndexEntry| {
                let version = entry.version_folder();
                let plugin = loaded.iter().find(|plugin| plugin.entry.version_folder() == version)?;
                let services = services.iter().filter(|(owner, _)| *owner == version).map(|(_, running)| {
                    let (status, error) = running.supervisor.health();
                    Service { name: running.name.clone(), status, error }
                });
                Some(Plugin {
                    installed: true,
                    services: services.collect(),
                    error: plugin.error.clone(),
                    ..plugins.describe(entry, &plugin.contents, &index)
                })
            };
            Ok(index.iter().filter_map(installed).collect())
        })
        .await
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
        let own =
            services.iter().filter(|(owner, _)| *owner == plugin.entry.version_folder()).map(|(_, running)| running);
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
                index::write(&plugins.folder, &index).map_err(failed(&plugins.folder.join(INDEX)))?;
            }
            plugins.reconcile(&index, services);
            Ok(())
        })
        .await
    }

    /// Makes the loaded plugins, their services and their folders match the index.
    fn reconcile(&self, index: &[IndexEntry], services: &mut Vec<(String, RunningService)>) {
        let is_installed = |name: &str| index.iter().any(|entry| entry.version_folder() == name);
        let before = self.loaded();
        let mut loaded = Vec::new();
        // Stop the old services first: a new version may need their ports, and their folder is about to go.
        let ending = services.extract_if(.., |(owner, _)| !is_installed(owner)).map(|(_, running)| running.stop());
        tokio::runtime::Handle::current().block_on(futures_util::future::join_all(ending));
        for entry in index {
            let is_same = |plugin: &&Arc<LoadedPlugin>| plugin.entry.version_folder() == entry.version_folder();
            loaded.push(match before.iter().filter(|plugin| plugin.error.is_none()).find(is_same) {
                Some(kept) if kept.entry == *entry => kept.clone(),
                // The same files, from another revision.
                Some(kept) => Arc::new(LoadedPlugin { entry: entry.clone(), ..LoadedPlugin::clone(kept) }),
                None => Arc::new(self.load(entry, services)),
            });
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
        let data = self.folder.join("data");
        let folder = entry.root(&self.folder.join("installed"));
        let is_there = fs::read_dir(&folder).and_then(|_| fs::create_dir_all(data.join(&entry.name)));
        let read = is_there
            .map_err(|error| format!("{error}; install it again"))
            .and_then(|()| PluginContents::read(&folder, entry, &data));
        let error = read.as_ref().err().cloned();
        let contents = read.unwrap_or_else(|why| PluginContents::unreadable(&entry.name, &why));
        for (name, declared, origin) in contents.services.iter().cloned() {
            services
                .push((entry.version_folder(), RunningService::start(name, declared, origin, self.launcher.clone())));
        }
        LoadedPlugin { contents, entry: entry.clone(), error }
    }

    fn index(&self) -> Result<Vec<IndexEntry>> {
        index::read(&self.folder).map_err(failed(&self.folder.join(INDEX)))
    }

    fn claude_home(&self) -> ClaudeHome {
        ClaudeHome::new(&self.launcher.keyring.variables)
    }

    /// A plugin as the API shows it. `index` has those that are installed.
    fn describe(&self, entry: &IndexEntry, contents: &PluginContents, index: &[IndexEntry]) -> Plugin {
        let installed: Vec<_> = index.iter().collect();
        let mut warnings = contents.warnings.clone();
        warnings.extend(contents.left_out.iter().map(ToString::to_string));
        let unmet = needs::unmet(entry, contents, &installed, &self.launcher.secrets.settings());
        warnings.extend(unmet.iter().map(ToString::to_string));
        Plugin {
            name: entry.name.clone(),
            version: contents.version.clone(),
            description: contents.description.clone(),
            source: entry.source.clone(),
            revision: entry.revision.clone(),
            path: entry.path.clone(),
            plugin: entry.plugin().map(str::to_owned),
            marketplace: entry.listing.as_ref().map(|listing| listing.marketplace.clone()),
            fetched_from: entry.listing.as_ref().and_then(|listing| listing.fetched_from.clone()),
            commit: entry.commit.clone(),
            hash: entry.hash.clone(),
            runs: contents.describe_programs(),
            provides: contents.describe_features(),
            needs: needs::from_own_marketplace(entry, contents, &installed),
            warnings,
            ..Plugin::default()
        }
    }
}

fn failed(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::internal(format_args!("cannot use {}: {error}", path.display()))
}
