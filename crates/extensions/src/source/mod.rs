//! Fetching files into a staging folder, from which they can be moved into place in one step.
//!
//! It takes two steps. A [`Download`] is a whole source, such as a checkout. A [`Fetched`] is a checked copy of one
//! folder in it. The `Keyring` holds the server's environment variables, and knows which of them are secret.

mod archive;
mod copy;
mod git;
mod http;
mod location;
mod npm;
mod shell;

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use drover_environments::{Environments, Keyring};
use drover_exec::digest;
use drover_models::Http;
use drover_requests::{Error, Result};
use tempfile::TempDir;

use self::shell::Shell;
pub(crate) use self::{
    copy::move_durably,
    location::{Reach, Source, github_url},
    shell::shell_quote,
};

const TIMEOUT: Duration = Duration::from_mins(5);
/// The most that a marketplace's file may hold.
pub(crate) const MAX_DOCUMENT_BYTES: u64 = 16 << 20;
/// The variables that would point git at another repository.
const REPOSITORY_VARIABLES: [&str; 3] = ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"];

/// Fetches plugins, marketplaces and skills.
#[derive(Clone)]
pub(super) struct Fetcher {
    staging: PathBuf,
    environments: Arc<Environments>,
    keyring: Arc<Keyring>,
    http: Arc<Http>,
}

/// A whole source on this machine's disk. What has been downloaded is deleted when this is dropped.
pub(super) struct Download {
    staging: TempDir,
    /// Its top folder, or its only file.
    pub top: PathBuf,
    /// The name of the top folder where its authors work, if that is known.
    name: Option<String>,
    commit: Option<String>,
}

/// A fetched copy. Whatever has not been moved away is deleted when this is dropped.
pub(super) struct Fetched {
    pub staging: TempDir,
    /// The copy, alone in its parent. It holds only folders and regular files, and has the name of what was fetched.
    pub folder: PathBuf,
    pub commit: Option<String>,
    /// A hash of all its files.
    pub hash: String,
    /// The paths of the git submodules in it, which are empty folders.
    pub submodules: Vec<String>,
}

impl Fetcher {
    /// Also deletes what a crash has left in the staging folder.
    pub fn new(home: &Path, environments: Arc<Environments>, keyring: Arc<Keyring>) -> Self {
        let staging = home.join("staging");
        let _ = fs::remove_dir_all(&staging);
        let http = Arc::new(Http::for_downloads(&keyring.variables));
        Self { staging, environments, keyring, http }
    }

    /// Copies a source that a person has named into a new staging folder. `path` picks a folder within it.
    pub async fn fetch(&self, source: &str, revision: Option<&str>, path: Option<&str>) -> Result<Fetched> {
        let parsed = Source::parse(source, revision).map_err(bad_source(source))?;
        let download = self.download(&parsed, Reach::Anywhere).await.map_err(bad_source(source))?;
        download.copy(Path::new(path.unwrap_or_default().trim()), "unnamed").await.map_err(bad_source(source))
    }

    /// Brings a source to this machine, and runs nothing of it. Only a [`Source::Command`] is itself a program, so the
    /// caller must have a person's approval for that.
    pub async fn download(&self, source: &Source, reach: Reach) -> Result<Download, String> {
        source.check(reach)?;
        let staging = fs::create_dir_all(&self.staging).and_then(|()| TempDir::new_in(&self.staging));
        let staging = staging.map_err(|error| format!("cannot write in {}: {error}", self.staging.display()))?;
        let scratch = staging.path().join("download");
        fs::create_dir(&scratch).map_err(|error| error.to_string())?;
        let mut commit = None;
        let top = match source {
            Source::Path(path) => path.clone(),
            Source::Git { url, revision, is_pinned } => {
                let found = git::check_out(&self.shell(&scratch, TIMEOUT), url, revision.as_deref(), reach).await?;
                if *is_pinned && revision.as_ref() != Some(&found) {
                    return Err(format!("it returned the commit {found}, not the one that is pinned"));
                }
                commit = Some(found);
                scratch
            }
            Source::Document { url, headers } => {
                let bytes = http::get(&self.http, url, headers, MAX_DOCUMENT_BYTES, TIMEOUT).await?;
                let file = scratch.join("marketplace.json");
                tokio::fs::write(&file, bytes).await.map_err(|error| error.to_string())?;
                file
            }
            Source::Archive { url, sha256, headers } => {
                let bytes = http::get(&self.http, url, headers, copy::MAX_BYTES, TIMEOUT).await?;
                unpack(bytes, sha256.clone(), scratch).await?
            }
            Source::Npm(package) => {
                let bytes = npm::pack(&self.shell(&scratch, TIMEOUT), package).await?;
                unpack(bytes, None, scratch.join("unpacked")).await?
            }
            Source::Command { script, timeout } => self.shell(&scratch, *timeout).printed_folder(script).await?,
        };
        Ok(Download { staging, top, name: source.folder_name(), commit })
    }

    fn shell(&self, folder: &Path, timeout: Duration) -> Shell {
        let snapshot = self.environments.snapshot();
        let mut env = self.keyring.variables_without_keys(&snapshot.settings);
        env.retain(|name, _| !REPOSITORY_VARIABLES.contains(&name.as_str()));
        Shell::new(snapshot.local.clone(), folder.to_owned(), env, timeout)
    }
}

impl Download {
    /// Makes a folder of this machine its top, in place of a file in that folder.
    pub fn widen_to(&mut self, folder: &Path) {
        self.name = folder.file_name().map(|name| name.to_string_lossy().into_owned());
        self.top = folder.to_owned();
    }

    /// Copies the folder at `path` within it. The copy keeps that folder's name, since code may import itself by it.
    /// `fallback` names a folder that has none, such as the top of an archive.
    pub async fn copy(self, path: &Path, fallback: &str) -> Result<Fetched, String> {
        let Self { staging, top, name, commit } = self;
        let whole_name = Path::new(name.as_deref().unwrap_or(fallback)).join(path);
        let folder = staging.path().join("new").join(whole_name.file_name().unwrap_or("unnamed".as_ref()));
        let from = top.join(path);
        let copied = tokio::task::spawn_blocking(move || {
            let hash = copy::copy_tree(&top, &from, &folder).map_err(|error| error.to_string())?;
            let submodules = if commit.is_some() { git::submodules(&top, &from) } else { Vec::new() };
            Ok(Fetched { staging, folder, commit, hash, submodules })
        });
        copied.await.map_err(|error| error.to_string())?
    }
}

/// Unpacks an archive whose digest is `sha256`, if that is given. Returns the top of its content.
async fn unpack(bytes: Vec<u8>, sha256: Option<String>, folder: PathBuf) -> Result<PathBuf, String> {
    let unpacked = tokio::task::spawn_blocking(move || {
        let found = digest(&bytes);
        if let Some(pinned) = sha256.filter(|pinned| !pinned.eq_ignore_ascii_case(&found)) {
            return Err(format!("its SHA-256 digest is {found}, and not {pinned} as the marketplace says"));
        }
        archive::unpack(&bytes, &folder).map_err(|error| format!("the archive cannot be unpacked: {error}"))
    });
    unpacked.await.map_err(|error| error.to_string())?
}

/// Makes the error for a source that cannot be fetched.
pub(crate) fn bad_source(source: &str) -> impl Fn(String) -> Error {
    move |why| Error::invalid("bad_source", format!("cannot use {}: {why}", location::without_login(source.trim())))
}
