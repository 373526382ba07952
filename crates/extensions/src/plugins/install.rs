//! Adding a plugin: fetching it, showing it, and installing exactly what was shown.
//!
//! A *catalog* is the content of a marketplace's file, and an *entry* is what that says of one plugin.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use drover_config::field;
use drover_exec::digest;
use drover_protocol::{NewPlugin, Plugin};
use drover_requests::{Error, Result};
use serde_json::{Value, json};

use super::{
    Plugins,
    browse::OpenMarketplace,
    bundle::PluginContents,
    claude::Location,
    failed,
    index::{IndexEntry, Listing},
    json::text,
    manifest::{self, Manifest},
    marketplace::{Catalog, EntrySource, relative_path},
    options,
};
use crate::{
    Extensions,
    source::{Fetched, Reach, Source, bad_source, move_durably, shell_quote},
};

const MAX_PLUGINS: usize = 100;
/// How many of a marketplace's plugins an error names.
const MAX_NAMED: usize = 20;

/// A plugin that has been fetched, and not yet read.
struct Candidate {
    fetched: Fetched,
    listing: Option<Listing>,
    /// What to say if it holds nothing, since its folder is a marketplace.
    if_empty: Option<Error>,
    warnings: Vec<String>,
}

enum Fetching {
    Done(Box<Candidate>),
    /// Fetching it means running a command, which a person has not agreed to yet.
    NeedsApproval(Box<Plugin>),
}

/// A plugin that has been read, and can be installed.
struct Preview {
    entry: IndexEntry,
    /// The name in its marketplace that was asked for. The marketplace may have renamed it since.
    asked_name: Option<String>,
}

impl Extensions {
    /// Installs or upgrades a plugin. Without `approve`, it only says what would be installed.
    pub async fn add_plugin(self: &Arc<Self>, new: NewPlugin) -> Result<Plugin> {
        let NewPlugin { source, revision, path, plugin, cwd, options, allow_command, approve } = new;
        let location = self.locate(Location { source, revision, path, ..Location::default() }, cwd).await?;
        let candidate = match &plugin {
            None => self.plugins.fetch_folder(&location).await?,
            Some(name) => match self.plugins.fetch_listed(&location, name, allow_command.as_deref()).await? {
                Fetching::Done(candidate) => *candidate,
                Fetching::NeedsApproval(shown) if approve.is_none() => return Ok(*shown),
                Fetching::NeedsApproval(_) => return Err(changed(name)),
            },
        };
        let (preview, fetched, shown) =
            self.plugins.with_lock(move |plugins, _| plugins.preview(location, plugin, candidate, options)).await?;
        // `approve` is the hash of the plugin as a person was shown it.
        match approve {
            None => return Ok(shown),
            Some(hash) if hash == preview.entry.hash => {}
            Some(_) => return Err(changed(&preview.entry.source)),
        }
        self.plugins.change(move |plugins, index| plugins.install(preview, fetched, index)).await?;
        Ok(self.plugins.list().await?.into_iter().find(|plugin| plugin.name == shown.name).unwrap_or(shown))
    }
}

impl Plugins {
    /// Fetches the plugin that a marketplace lists under a name.
    async fn fetch_listed(&self, location: &Location, name: &str, allowed_command: Option<&str>) -> Result<Fetching> {
        let OpenMarketplace { download, catalog, source: own_source, warnings } =
            self.open_marketplace(location).await?;
        let Some((name, entry)) = catalog.find(name) else {
            let detail = format!("{} has no plugin {name}; {}", location.source, how_to_choose(location, &catalog));
            return Err(Error::invalid("bad_plugin", detail));
        };
        let refused = |why: String| Error::invalid("bad_source", format!("cannot fetch the plugin {name}: {why}"));
        let mut listing = Listing { plugin: Some(name.to_owned()), ..listing(location, &catalog, entry) };
        let (download, path) = match catalog.source_of(entry).map_err(refused)? {
            EntrySource::Within(path) => (download, path),
            EntrySource::Elsewhere { source: Source::Command { script, .. }, .. }
                if allowed_command != Some(&script) =>
            {
                return Ok(Fetching::NeedsApproval(Box::new(Plugin {
                    name: name.to_owned(),
                    description: text(entry, "description").unwrap_or_default().to_owned(),
                    source: location.source.clone(),
                    plugin: listing.plugin,
                    marketplace: Some(listing.marketplace),
                    runs: vec![format!("command that fetches it: {script}")],
                    fetch_command: Some(script),
                    ..Plugin::default()
                })));
            }
            EntrySource::Elsewhere { mut source, path } => {
                inherit_headers(&mut source, &own_source);
                listing.fetched_from = Some(source.to_string());
                let hint = field(entry, "headersHelper").map_or("", |_| "; Drover does not run its `headersHelper`");
                let downloaded = self.fetcher.download(&source, catalog.reach()).await;
                (downloaded.map_err(|why| refused(format!("{source}: {}{hint}", why.trim())))?, path)
            }
        };
        let fallback = if manifest::is_plugin_name(name) { name } else { "plugin" };
        let fetched = download.copy(&path, fallback).await.map_err(refused)?;
        Ok(Fetching::Done(Box::new(Candidate { fetched, listing: Some(listing), if_empty: None, warnings })))
    }

    /// Fetches the plugin that is a source's folder. If it has no manifest, a marketplace around it may define it.
    async fn fetch_folder(&self, location: &Location) -> Result<Candidate> {
        let failed = bad_source(&location.source);
        let source = location.parse().map_err(&failed)?;
        let download = self.fetcher.download(&source, Reach::Anywhere).await.map_err(&failed)?;
        let written = location.path.as_deref().unwrap_or_default().trim();
        let read = |path: &str| Catalog::read(&download.top, path, location.reach_of_entries(&source)).ok();
        let is_marketplace = |catalog: &Catalog| {
            let detail = format!("{} is a marketplace; {}", location.source, how_to_choose(location, catalog));
            Error::invalid("bad_plugin", detail)
        };
        let here = read(written);
        let if_empty = here.as_ref().map(is_marketplace);
        let has_manifest = manifest::is_in(&download.top.join(written));
        let mut own_listing = None;
        if let Some(catalog) = here.or_else(|| read(""))
            && !has_manifest
        {
            let path = relative_path(written).map(EntrySource::Within);
            let entries: Vec<_> = catalog.entries().filter(|(_, entry)| catalog.source_of(entry) == path).collect();
            // One that was installed as a whole can still be upgraded as a whole.
            let is_installed = self.loaded().iter().map(|plugin| &plugin.entry).any(|entry| {
                (&entry.source, &entry.path) == (&location.source, &location.path) && entry.listing.is_none()
            });
            match entries[..] {
                _ if !download.top.join(written).is_dir() && if_empty.is_some() => {
                    return Err(is_marketplace(&catalog));
                }
                [(_, entry)] => own_listing = Some(listing(location, &catalog, entry)),
                [_, _, ..] if !is_installed => return Err(is_marketplace(&catalog)),
                _ => {}
            }
        }
        // An archive's top has no name, so the file's stands in for it.
        let file_name = location.source.split(['?', '#']).next().and_then(|address| address.rsplit('/').next());
        let stem = file_name.and_then(|name| name.split('.').next()).filter(|stem| manifest::is_plugin_name(stem));
        match download.copy(Path::new(written), stem.unwrap_or("unnamed")).await {
            Ok(fetched) => Ok(Candidate { fetched, listing: own_listing, if_empty, warnings: Vec::new() }),
            // A whole marketplace may be past the limits, though each of its plugins is within them.
            Err(why) => Err(if_empty.filter(|_| !has_manifest && own_listing.is_none()).unwrap_or_else(|| failed(why))),
        }
    }

    /// Reads a fetched plugin, and describes it. `given` are the options that the request sets.
    fn preview(
        &self,
        location: Location,
        asked_name: Option<String>,
        Candidate { fetched, listing, if_empty, warnings }: Candidate,
        given: BTreeMap<String, String>,
    ) -> Result<(Preview, Fetched, Plugin)> {
        let Location { source, revision, path, .. } = location;
        let label = asked_name.as_ref().map_or_else(|| source.clone(), |name| format!("{name} in {source}"));
        let invalid = |why: String| Error::invalid("bad_plugin", format!("{label} is not a plugin: {why}"));
        let folder_name = fetched.folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let manifest = Manifest::read(&fetched.folder, listing.as_ref()).map_err(invalid)?;
        manifest.write_named_commands().map_err(invalid)?;
        let entry = IndexEntry {
            name: manifest.name(&folder_name).map_err(invalid)?,
            source,
            revision,
            path,
            commit: fetched.commit.clone(),
            hash: fetched.hash.clone(),
            folder: Some(folder_name),
            listing: listing.clone(),
            options: BTreeMap::new(),
            submodules: fetched.submodules.clone(),
        };
        let mut preview = Preview { entry, asked_name };
        let index = self.index()?;
        let kept = index.iter().find(|old| preview.has_origin_of(old)).map(|old| old.options.clone());
        let id = listing
            .as_ref()
            .map(|listing| format!("{}@{}", text(&listing.entry, "name").unwrap_or_default(), listing.marketplace));
        let of_claude = id.map(|id| self.claude_home().options(&id)).unwrap_or_default();
        let entry = &mut preview.entry;
        entry.options = options::choose(&manifest, &entry.name, given, &kept.unwrap_or_default(), &of_claude)
            .map_err(|why| Error::invalid("bad_option", why))?;
        if listing.is_some() || !entry.options.is_empty() {
            // An entry can declare hooks and servers, and options are filled into them.
            let declared = listing.as_ref().map(|listing| (&listing.entry, listing.is_at_top));
            entry.hash = digest(json!([entry.hash, declared, entry.options]).to_string().as_bytes());
        }
        let contents = PluginContents::read(&fetched.folder, entry, &self.folder.join("data")).map_err(invalid)?;
        let mut shown = self.describe(entry, &contents, &index);
        if shown.runs.is_empty() && shown.provides.is_empty() && !contents.has_other_parts {
            let mut reasons = vec!["it has no skill, command, workflow, hook, MCP server or service".to_owned()];
            reasons.extend(shown.warnings);
            return Err(if_empty.unwrap_or_else(|| invalid(reasons.join("; "))));
        }
        preview.check_name_is_free(&index)?;
        shown.installed = index.iter().any(|old| old.version_folder() == preview.entry.version_folder());
        let replaced = index.iter().filter(|old| !shown.installed && preview.has_origin_of(old));
        shown.replaces = replaced.map(|old| old.name.clone()).collect();
        shown.warnings.extend(warnings);
        Ok((preview, fetched, shown))
    }

    /// Moves a plugin's files into place, and puts it into the index.
    fn install(&self, preview: Preview, fetched: Fetched, index: &mut Vec<IndexEntry>) -> Result<()> {
        preview.check_name_is_free(index)?;
        if index.iter().filter(|other| !preview.has_origin_of(other)).count() >= MAX_PLUGINS {
            return Err(Error::TooLarge(format!(
                "{MAX_PLUGINS} plugins are installed, which is the limit; remove one first"
            )));
        }
        let to = self.folder.join("installed").join(preview.entry.version_folder());
        if !to.exists() {
            move_durably(fetched.folder.parent().unwrap_or(&fetched.folder), &to).map_err(failed(&to))?;
        }
        // It keeps its place, even if it has been renamed since it was installed.
        let position = index.iter().position(|other| preview.has_origin_of(other)).unwrap_or(index.len());
        index.retain(|other| !preview.has_origin_of(other));
        index.insert(position, preview.entry);
        Ok(())
    }
}

impl Preview {
    /// Whether it is a version of an installed plugin.
    fn has_origin_of(&self, old: &IndexEntry) -> bool {
        let is_same_entry = old.plugin() == self.entry.plugin() || old.plugin() == self.asked_name.as_deref();
        (&old.source, &old.path) == (&self.entry.source, &self.entry.path) && is_same_entry
    }

    /// Refuses a name that a plugin from another source has. A plugin is upgraded only from its own source. One from
    /// elsewhere would take over its name and its data folder.
    fn check_name_is_free(&self, index: &[IndexEntry]) -> Result<()> {
        let clashes = |other: &&IndexEntry| other.name == self.entry.name && !self.has_origin_of(other);
        let Some(IndexEntry { name, source, .. }) = index.iter().find(clashes) else { return Ok(()) };
        let detail = format!("a plugin named {name} is already installed, from {source}; remove it first");
        Err(Error::Conflict { code: "name_in_use", detail })
    }
}

/// What to record of a marketplace's entry.
fn listing(location: &Location, catalog: &Catalog, entry: &Value) -> Listing {
    let is_at_top = catalog.source_of(entry).ok() == catalog.root.clone().map(EntrySource::Within);
    let mut entry = entry.clone();
    if let Some(fields) = entry.as_object_mut() {
        // These matter only for fetching, and headers may hold a secret.
        fields.retain(|key, _| !["source", "headers"].contains(&&*key.trim().to_lowercase()));
    }
    let marketplace = catalog.name().to_owned();
    Listing { marketplace, plugin: None, entry, is_at_top, fetched_from: None, is_projects: location.is_projects }
}

/// Gives an archive the headers of its marketplace, if the two have one origin. The entry's own headers win.
fn inherit_headers(source: &mut Source, marketplace: &Source) {
    if let (Source::Archive { url, headers, .. }, Source::Document { url: own_url, headers: own_headers }) =
        (source, marketplace)
        && url.origin() == own_url.origin()
    {
        for (name, value) in own_headers {
            headers.entry(name.clone()).or_insert_with(|| value.clone());
        }
    }
}

/// Says how to add one of a marketplace's plugins, and which there are.
fn how_to_choose(location: &Location, catalog: &Catalog) -> String {
    let with_path = |(name, entry): (&str, &Value)| match text(entry, "source") {
        Some(path) => format!("{name} ({path})"),
        None => name.to_owned(),
    };
    let mut names: Vec<_> = catalog.entries().take(MAX_NAMED).map(with_path).collect();
    if let more @ 1.. = catalog.entries().count() - names.len() {
        names.push(format!("and {more} more, which `drover plugins browse` lists"));
    }
    let argument = shell_quote(&format!("NAME@{}", location.source));
    format!("add one of its plugins with `drover plugins add {argument}`: {}", names.join(", "))
}

fn changed(what: &str) -> Error {
    Error::Conflict {
        code: "plugin_changed",
        detail: format!("{what} has changed since it was shown; review it again"),
    }
}
