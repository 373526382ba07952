//! The lock that keeps a home to one server.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::PathBuf,
    time::Duration,
};

use drover_config::Home;
use drover_protocol::ServerFile;

use crate::start_error::StartError;

/// How many times to try for the lock. A client takes it for an instant to see whether it is held, so one failure
/// proves nothing.
const ATTEMPTS: u32 = 25;
const RETRY_DELAY: Duration = Duration::from_millis(10);

/// Holds the home until it is dropped, or the process dies.
pub(crate) struct HomeLock {
    /// The file that holds the server's address.
    file: PathBuf,
    _lock: File,
}

impl HomeLock {
    pub async fn acquire(home: &Home) -> Result<Self, StartError> {
        let path = home.server_lock();
        let file = home.server_file();
        let failed = |error: io::Error| StartError::Other(format!("cannot lock {}: {error}", path.display()));
        let lock = File::options().append(true).create(true).open(&path).map_err(failed)?;
        for _ in 0..ATTEMPTS {
            match lock.try_lock() {
                Ok(()) => {
                    // Clients believe the address while the lock is held, so a crashed server's address must go.
                    drop(fs::remove_file(&file));
                    return Ok(Self { file, _lock: lock });
                }
                Err(TryLockError::WouldBlock) => tokio::time::sleep(RETRY_DELAY).await,
                Err(TryLockError::Error(error)) => return Err(failed(error)),
            }
        }
        let other = fs::read(&file).ok().and_then(|bytes| serde_json::from_slice::<ServerFile>(&bytes).ok());
        let other = other.map(|other| format!(" (process {}, at {})", other.pid, other.url)).unwrap_or_default();
        let home = home.path().display();
        Err(StartError::Locked(format!("a server{other} is already running for {home}; to stop it, run `drover stop`")))
    }

    /// Tells clients where the server is.
    pub fn publish_address(&self, server: &ServerFile) -> Result<(), StartError> {
        let draft = self.file.with_extension("new");
        let write = || fs::write(&draft, serde_json::to_vec(server)?).and_then(|()| fs::rename(&draft, &self.file));
        write().map_err(|error| StartError::Other(format!("cannot write {}: {error}", self.file.display())))
    }
}

impl Drop for HomeLock {
    fn drop(&mut self) {
        drop(fs::remove_file(&self.file));
    }
}
