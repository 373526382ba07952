//! A *holder*: a helper process that makes namespaces, and keeps them alive until its stdin closes. The executor cannot
//! do that itself, since a process with threads can neither make nor join a user namespace.

#[cfg(target_os = "linux")]
mod create;

use std::{
    fs::{self, File},
    io::{self, BufRead, Write},
    path::PathBuf,
};

use serde::{Deserialize, Serialize};

use super::spec::Network;

/// Begins a holder's line if it has succeeded. The id of the process that is in the namespaces follows.
pub const READY: &str = "ready ";
/// The folders in a session's [`Make::Session`] folder: those that stand in for the machine's, and one that is closed.
pub const SESSION_FOLDERS: [&str; 3] = ["dev", "proc", "run"];
pub const CLOSED_FOLDER: &str = "closed";

/// What a holder is to do, which it reads as one line of JSON.
#[derive(Serialize, Deserialize)]
pub struct Request {
    /// The namespaces to join first, in order.
    pub to_join: Vec<PathBuf>,
    pub make: Make,
}

#[derive(Serialize, Deserialize)]
pub enum Make {
    /// A user namespace, in which the user has the same ids.
    User,
    /// A network namespace with only a localhost, and one for shared memory.
    Localhost,
    /// A mount namespace with an overlay at `merged`. That shows `lower`, and keeps changes in `upper`.
    Overlay { lower: PathBuf, upper: PathBuf, work: PathBuf, merged: PathBuf },
    /// A PID namespace, and a mount namespace with the [`SESSION_FOLDERS`] in `folder`.
    Session { folder: PathBuf },
}

/// Runs a holder. It answers with one line: [`READY`], or else why it has failed.
pub fn main() -> io::Result<()> {
    let mut line = String::new();
    io::stdin().lock().read_line(&mut line)?;
    let request: Request = serde_json::from_str(&line)?;
    let made = OpenNamespaces::open(&request.to_join)?.join().and_then(|()| create::create(&request.make));
    // In a new PID namespace, only the machine's `/proc` knows this process by the id that the executor needs.
    match made.and_then(|()| fs::read_link("/proc/self")) {
        Ok(id) => writeln!(io::stdout(), "{READY}{}", id.display())?,
        Err(error) => return writeln!(io::stdout(), "{error}"),
    }
    io::read_to_string(io::stdin()).map(drop)
}

/// Namespaces that have been opened, so that they can be joined between fork and exec.
pub struct OpenNamespaces(Vec<File>);

impl OpenNamespaces {
    pub fn open(paths: &[PathBuf]) -> io::Result<Self> {
        paths.iter().map(File::open).collect::<io::Result<_>>().map(Self)
    }

    pub fn of_network(network: &Network) -> io::Result<Self> {
        Self::open(if let Network::Private(paths) = network { paths } else { &[] })
    }

    /// Moves this process into them, in order. Call it with one thread.
    pub fn join(&self) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        for namespace in &self.0 {
            rustix::thread::move_into_link_name_space(std::os::fd::AsFd::as_fd(namespace), None)?;
        }
        Ok(())
    }
}

#[cfg(not(target_os = "linux"))]
mod create {
    pub fn create(_: &super::Make) -> std::io::Result<()> {
        Err(std::io::Error::other("it needs Linux"))
    }
}
