//! Where a local executor is found: `executors/STORE-ENVIRONMENT/vVERSION/` in the home.

use std::{
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, FileExt, symlink},
    path::{Path, PathBuf},
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process};
use tokio::time::{Instant, sleep};

use crate::wire::{VERSION, digest};

/// The shortest limit on a socket's address among the systems we run on (macOS has 104 bytes, Linux 108).
const MAX_ADDRESS: usize = 103;
/// How long an executor may take to end its processes.
const LEAVING: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Place(pub PathBuf);

impl Place {
    pub fn new(home: &Path, store: &str, environment: &str) -> Self {
        Self(home.join(format!("executors/{}-{}/v{VERSION}", file_name(store), file_name(environment))))
    }

    /// The places of all versions of this executor.
    pub fn versions(&self) -> impl Iterator<Item = Place> {
        let entries = self.0.parent().and_then(|parent| fs::read_dir(parent).ok());
        entries.into_iter().flatten().flatten().map(|entry| Place(entry.path()))
    }

    pub fn home(&self) -> io::Result<PathBuf> {
        self.0.join("../../..").canonicalize()
    }

    /// What all versions of this executor share, and no other has.
    pub fn name(&self) -> String {
        self.0.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn socket(&self) -> PathBuf {
        self.0.join("socket")
    }

    /// Calls `open` with an address for the socket: through a short-lived link, if the home is too deep for one.
    pub async fn with_address<T>(&self, open: impl AsyncFnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
        if self.socket().as_os_str().len() <= MAX_ADDRESS {
            return open(self.socket()).await;
        }
        let short = tempfile::tempdir_in("/tmp")?;
        symlink(std::path::absolute(&self.0)?, short.path().join("to"))?;
        open(short.path().join("to/socket")).await
    }

    /// Takes the place for as long as the file is open, unless another executor has it.
    pub fn claim(&self) -> io::Result<Option<File>> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
        let lock = File::options().create(true).write(true).truncate(false).open(self.0.join("lock"))?;
        match lock.try_lock() {
            Ok(()) => lock.write_all_at(format!("{:<10}", std::process::id()).as_bytes(), 0).map(|()| Some(lock)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// The process that has claimed the place, whatever protocol it speaks.
    pub fn holder(&self) -> Option<Pid> {
        let lock = File::open(self.0.join("lock")).ok()?;
        let Err(TryLockError::WouldBlock) = lock.try_lock_shared() else { return None };
        Pid::from_raw(io::read_to_string(lock).ok()?.trim().parse::<i32>().ok()?.max(0))
    }
}

/// Ends every executor of a home, with all that it runs, and says how many there were.
pub async fn end_executors(home: &Path) -> usize {
    let folders = fs::read_dir(home.join("executors")).into_iter().flatten().flatten();
    let places: Vec<_> =
        folders.flat_map(|folder| Place(folder.path().join("any")).versions().collect::<Vec<_>>()).collect();
    let holders = places.iter().filter_map(Place::holder);
    let told = holders.filter(|holder| kill_process(*holder, Signal::TERM).is_ok()).count();
    let deadline = Instant::now() + LEAVING;
    while places.iter().any(|place| place.holder().is_some()) && Instant::now() < deadline {
        sleep(Duration::from_millis(10)).await;
    }
    told
}

pub(crate) fn file_name(id: &str) -> String {
    let plain = id.len() <= 64 && id.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    if plain { id.to_owned() } else { digest(id.as_bytes())[..32].to_owned() }
}
