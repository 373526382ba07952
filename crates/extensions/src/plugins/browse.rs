//! Finding a marketplace by its name or its address, and listing its plugins.

use std::{path::Path, sync::Arc};

use drover_config::is_name;
use drover_environments::WorkspaceInfo;
use drover_protocol::{BrowseMarketplace, Marketplace, MarketplacePlugin, PlaceQuery};
use drover_requests::{Error, Result};
use url::Url;

use super::{
    Plugins,
    claude::{KnownMarketplace, Location, official_marketplace, settings_documents},
    json::text,
    marketplace::{Catalog, root_of},
};
use crate::{
    Extensions,
    source::{Download, Reach, Source, bad_source},
};

/// A marketplace that has been fetched.
pub(super) struct OpenMarketplace {
    pub download: Download,
    pub catalog: Catalog,
    /// What it has come from.
    pub source: Source,
    pub warnings: Vec<String>,
}

impl Extensions {
    /// The marketplaces that can be given by name, in a folder or a session. Nothing is fetched.
    pub async fn marketplaces(self: &Arc<Self>, place: &PlaceQuery) -> Result<Vec<Marketplace>> {
        let info = self.resolve_place(place).await?.1.map(|(_, info)| info);
        let mut listed = Vec::<Marketplace>::new();
        for KnownMarketplace { name, location } in self.plugins.known_marketplaces(info.as_ref()) {
            if !listed.iter().any(|other| other.name.eq_ignore_ascii_case(&name)) {
                let warnings = Vec::from_iter(location.as_ref().err().cloned());
                let source = location.map(|location| location.source).unwrap_or_default();
                listed.push(Marketplace { name, source, warnings, ..Marketplace::default() });
            }
        }
        Ok(listed)
    }

    /// Fetches a marketplace, and lists its plugins.
    pub async fn browse_marketplace(self: &Arc<Self>, browse: BrowseMarketplace) -> Result<Marketplace> {
        let BrowseMarketplace { source, revision, path, cwd } = browse;
        let location = self.locate(Location { source, revision, path, ..Location::default() }, cwd).await?;
        let OpenMarketplace { catalog, mut warnings, .. } = self.plugins.open_marketplace(&location).await?;
        let loaded = self.plugins.loaded();
        let from_here = || loaded.iter().map(|plugin| &plugin.entry).filter(|entry| entry.source == location.source);
        let plugins = catalog.entries().map(|(name, entry)| MarketplacePlugin {
            name: name.to_owned(),
            version: text(entry, "version").map(str::to_owned),
            description: text(entry, "description").unwrap_or_default().to_owned(),
            installed: from_here().any(|entry| entry.is_called(name)),
            error: catalog.source_of(entry).err(),
        });
        if let count @ 1.. = catalog.nameless_entries() {
            warnings.push(format!("entries with no name are left out: {count}"));
        }
        Ok(Marketplace {
            name: catalog.name().to_owned(),
            description: catalog.description().to_owned(),
            plugins: plugins.collect(),
            source: location.source.clone(),
            warnings,
        })
    }

    /// Completes what a request says with what is known of that marketplace. `cwd` is a folder whose project may name it.
    pub(super) async fn locate(self: &Arc<Self>, asked: Location, cwd: Option<String>) -> Result<Location> {
        let written = asked.source.trim();
        if !is_name(written) {
            // An upgrade gives the address. It must get the same headers and the same limits as the name did.
            let parsed = Source::parse(written, asked.revision.as_deref());
            let known = self.plugins.known_marketplaces(None).into_iter().filter_map(|known| known.location.ok());
            let same: Vec<_> = known.filter(|known| known.source == written).collect();
            let has_same_files = |known: &&Location| (&known.revision, &known.path) == (&asked.revision, &asked.path);
            let (source, revision) = match parsed {
                Ok(Source::Git { url, revision, .. }) => (url, revision),
                _ => (written.to_owned(), asked.revision.clone()),
            };
            return Ok(Location {
                source,
                revision,
                path: asked.path.clone(),
                headers: same.iter().find_map(|known| known.headers.clone()),
                is_projects: same.first().is_some_and(|known| known.is_projects),
                copy: same.iter().filter(has_same_files).find_map(|known| known.copy.clone()),
            });
        }
        let place = PlaceQuery { cwd, ..PlaceQuery::default() };
        let info = self.resolve_place(&place).await?.1.map(|(_, info)| info);
        let known = self.plugins.known_marketplaces(info.as_ref());
        let Some(found) = known.iter().find(|known| known.name.eq_ignore_ascii_case(written)) else {
            let detail = format!(
                "there is no marketplace named {written}; give its folder, its git URL, its owner/repo or the URL of \
                 its marketplace.json"
            );
            return Err(Error::invalid("bad_source", detail));
        };
        let mut location = found.location.clone().map_err(bad_source(written))?;
        let mut all = known.iter().filter_map(|known| known.location.as_ref().ok());
        let has_copy = |other: &&Location| {
            other.copy.is_some() && (&other.source, &other.revision) == (&location.source, &location.revision)
        };
        location.copy = all.find(has_copy).filter(|_| asked.revision.is_none()).and_then(|other| other.copy.clone());
        location.revision = asked.revision.or(location.revision);
        location.path = asked.path.or(location.path);
        Ok(location)
    }
}

impl Plugins {
    /// The marketplaces that have a name. Of two with one name the first counts, so a repository's come last.
    pub(super) fn known_marketplaces(&self, info: Option<&WorkspaceInfo>) -> Vec<KnownMarketplace> {
        let loaded = self.loaded();
        let of_installed = loaded.iter().filter_map(|plugin| {
            let entry = &plugin.entry;
            let listing = entry.listing.as_ref().filter(|listing| listing.plugin.is_some())?;
            let location = Location {
                source: entry.source.clone(),
                revision: entry.revision.clone(),
                path: entry.path.clone(),
                is_projects: listing.is_projects,
                ..Location::default()
            };
            Some(KnownMarketplace { name: listing.marketplace.clone(), location: Ok(location) })
        });
        let claude = self.claude_home();
        let files = info.map(settings_documents).unwrap_or_default();
        let declared = |is_projects: bool| {
            let files = files.iter().rev().filter(move |file| file.is_projects == is_projects);
            files.flat_map(|file| claude.declared_in(file))
        };
        let mut known = claude.marketplaces();
        known.extend(declared(false));
        // Before the installed ones, since any marketplace can give itself this name.
        known.push(official_marketplace());
        known.extend(of_installed.filter(|known| is_name(&known.name)));
        known.extend(declared(true));
        known
    }

    /// Fetches a marketplace and reads its file.
    pub(super) async fn open_marketplace(&self, location: &Location) -> Result<OpenMarketplace> {
        let failed = bad_source(&location.source);
        let mut source = location.parse().map_err(&failed)?;
        // A repository may name a marketplace in a folder, where only a marketplace's own file can be read.
        let is_on_disk = source.reach() == Reach::Anywhere;
        let reach = if location.is_projects && !is_on_disk { Reach::Loopback } else { Reach::Anywhere };
        let mut path = location.path.clone().unwrap_or_default();
        let mut warnings = Vec::new();
        let mut fetched = self.fetcher.download(&source, reach).await;
        if fetched.is_err()
            && !location.is_projects
            && let Some(document) = as_document(&source)
            && let Ok(download) = self.fetcher.download(&document, reach).await
            && Catalog::read(&download.top, "", reach).is_ok()
        {
            source = document;
            fetched = Ok(download);
        }
        if let (Err(why), Some(copy)) = (&fetched, location.copy.as_ref().filter(|copy| copy.exists())) {
            let why = why.trim();
            warnings
                .push(format!("Claude Code's copy in {} is used because the download failed: {why}", copy.display()));
            fetched = self.fetcher.download(&Source::Path(copy.clone()), Reach::Anywhere).await;
        }
        let mut download = fetched.map_err(&failed)?;
        if let Source::Path(file) = &source
            && file.is_file()
            && path.is_empty()
        {
            // The folders that its entries name are beside it.
            let root = root_of(file).or(file.parent()).unwrap_or(Path::new("/"));
            path = file.strip_prefix(root).unwrap_or(file).display().to_string();
            download.widen_to(root);
        }
        let catalog = Catalog::read(&download.top, &path, location.reach_of_entries(&source)).map_err(&failed)?;
        Ok(OpenMarketplace { download, catalog, source, warnings })
    }
}

impl Location {
    pub(super) fn parse(&self) -> Result<Source, String> {
        let Some(headers) = self.headers.clone() else { return Source::parse(&self.source, self.revision.as_deref()) };
        Ok(Source::Document { url: Url::parse(&self.source).map_err(|error| error.to_string())?, headers })
    }

    /// What the entries of the marketplace that is here may name.
    pub(super) fn reach_of_entries(&self, source: &Source) -> Reach {
        if self.is_projects { Reach::Network } else { source.reach() }
    }
}

/// An HTTP address that was taken for a git repository's, as that of a file. Nothing in its form tells the two apart.
fn as_document(source: &Source) -> Option<Source> {
    let Source::Git { url, revision: None, .. } = source else { return None };
    let url = Url::parse(url).ok().filter(|url| url.scheme().starts_with("http") && !url.path().ends_with(".git"))?;
    Some(Source::Document { url, headers: Default::default() })
}
