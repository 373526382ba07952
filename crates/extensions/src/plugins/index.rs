//! The index: the one file that says which plugins are installed, and where each came from.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use drover_exec::digest;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(super) const INDEX: &str = "installed.json";

/// One installed plugin, as the index records it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct IndexEntry {
    pub name: String,
    pub source: String,
    pub revision: Option<String>,
    pub path: Option<String>,
    pub commit: Option<String>,
    pub hash: String,
    /// The name of its own folder, within that of its version. Without one, its files are directly in the latter.
    pub folder: Option<String>,
    pub listing: Option<Listing>,
    /// The values that have been given for its `userConfig`.
    #[serde(default)]
    pub options: BTreeMap<String, String>,
    /// The git submodules that it lacks.
    #[serde(default)]
    pub submodules: Vec<String>,
}

/// What a marketplace said of a plugin when that was installed.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Listing {
    /// The marketplace's name.
    pub marketplace: String,
    /// The name by which it was chosen. `None` if it was chosen by its folder.
    pub plugin: Option<String>,
    /// Its entry, which may add to its manifest or stand in for it.
    pub entry: Value,
    /// Whether its folder is the top of the marketplace, which other plugins may share.
    pub is_at_top: bool,
    pub fetched_from: Option<String>,
    /// Whether only a repository's settings had named the marketplace.
    pub is_projects: bool,
}

impl IndexEntry {
    /// Its name in the marketplace that `source` names.
    pub fn plugin(&self) -> Option<&str> {
        self.listing.as_ref()?.plugin.as_deref()
    }

    /// Whether it was installed before Drover kept a plugin's folder under its own name.
    pub fn has_old_layout(&self) -> bool {
        self.folder.is_none() && !self.hash.is_empty()
    }

    /// Whether Claude Code's settings or another plugin mean it by this name.
    pub fn is_called(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name) || self.plugin().is_some_and(|plugin| plugin.eq_ignore_ascii_case(name))
    }

    /// The name of the folder that holds this version, and no other.
    pub fn version_folder(&self) -> String {
        let hash = self.folder.as_ref().map(|folder| digest(format!("{}/{folder}", self.hash).as_bytes()));
        format!("{}-{}", self.name, hash.as_ref().unwrap_or(&self.hash).get(..16).unwrap_or_default())
    }

    /// Its own folder, within the folder of all installed plugins.
    pub fn root(&self, installed: &Path) -> PathBuf {
        let mut root = installed.join(self.version_folder());
        root.extend(&self.folder);
        root
    }
}

/// Reads the index in `folder`. A damaged one is an error, so that no plugin's folder is taken for a leftover.
pub(super) fn read(folder: &Path) -> io::Result<Vec<IndexEntry>> {
    match fs::read(folder.join(INDEX)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        read => Ok(serde_json::from_slice(&read?)?),
    }
}

/// Replaces the index in one step.
pub(super) fn write(folder: &Path, index: &[IndexEntry]) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(&serde_json::to_vec_pretty(index)?)?;
    file.as_file().sync_all()?;
    file.persist(folder.join(INDEX))?;
    fs::File::open(folder)?.sync_all()
}
