//! Finding the local server through Drover's data folder.
//!
//! A server locks `server.lock` there for as long as it runs, and writes its address, a `ServerFile`, to `server.json`.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::{env, io};

use crate::Error;
use crate::protocol::ServerFile;

/// Drover's folder on this machine, through which clients find the local server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Home {
    path: PathBuf,
}

impl Home {
    /// The home at `path`, which need not exist yet.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        Self { path: std::path::absolute(&path).unwrap_or(path) }
    }

    /// `DROVER_HOME`, or else `~/.drover`.
    pub fn from_env() -> Result<Self, Error> {
        let chosen = env::var_os("DROVER_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
        let path = chosen.unwrap_or_else(|| "~/.drover".into());
        // A unit file or a quoted assignment leaves the tilde as it is.
        let path = match path.strip_prefix("~") {
            Ok(rest) => env::home_dir().map(|home| home.join(rest)),
            Err(_) => Some(path),
        };
        path.map(Self::new).ok_or_else(|| Error::Invalid("cannot find Drover's home folder; set DROVER_HOME".into()))
    }

    /// The folder, as an absolute path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether a server holds this home. It may still be starting, or already stopping.
    pub fn is_held(&self) -> Result<bool, Error> {
        let path = self.path.join("server.lock");
        match File::open(&path).map_err(TryLockError::Error).and_then(|lock| lock.try_lock_shared()) {
            Ok(()) => Ok(false),
            Err(TryLockError::WouldBlock) => Ok(true),
            Err(TryLockError::Error(source)) if source.kind() == io::ErrorKind::NotFound => Ok(false),
            Err(TryLockError::Error(source)) => Err(Error::File { path, source }),
        }
    }

    /// The server that holds this home, if one does and is listening.
    ///
    /// A crashed server leaves its address behind, and another program may have taken that port since. It must not be
    /// sent the token, so the address is believed only while the lock is held.
    pub fn server(&self) -> Result<Option<ServerFile>, Error> {
        if !self.is_held()? {
            return Ok(None);
        }
        let path = self.path.join("server.json");
        match fs::read(&path).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)) {
            Err(source) if source.kind() == io::ErrorKind::NotFound => Ok(None),
            read => read.map(Some).map_err(|source| Error::File { path, source }),
        }
    }

    pub(crate) fn token(&self) -> Result<String, Error> {
        let path = self.path.join("token");
        fs::read_to_string(&path).map_err(|source| Error::File { path, source })
    }
}
