//! The namespaces that the executor keeps for its sessions. Each is made by a helper process, a *holder*. All of it
//! blocks.
//!
//! All lie in one user namespace, so that one overlay on the home can serve every session of a project.
//!
//! `drop_outdated` removes the overlay's copy of a file if the user's own is newer.

use std::{
    collections::HashMap,
    fs::{self, File},
    hash::Hash,
    io::{self, BufRead, BufReader, Write},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::Stdio,
    sync::{Arc, OnceLock, Weak},
};

use parking_lot::Mutex;

use super::{
    holder::{Make, READY, Request},
    outdated::drop_outdated,
    scratch::{OVERLAY_UPPER, OVERLAY_WORK},
};
use crate::{invocation::Invocation, reaper};

/// How many sessions keep their namespaces before those in which nothing runs lose them.
const MAX_IDLE: usize = 32;

pub(super) struct Holders {
    invocation: Invocation,
    /// The empty folder at which each session has its own `/dev`, `/proc` and `/run`, in its own mount namespace.
    pub session_folder: PathBuf,
    /// The empty folder at which each overlay is mounted, in a mount namespace of its own.
    pub overlay_folder: PathBuf,
    user: OnceLock<Result<File, String>>,
    localhosts: Mutex<HashMap<String, Arc<Localhost>>>,
    /// The mount namespace of each overlay, by the folder that keeps its changes.
    overlays: Mutex<HashMap<PathBuf, Weak<File>>>,
    sessions: Mutex<HashMap<SessionKey, Arc<Session>>>,
}

/// A session's id, and the folder of its overlay.
type SessionKey = (String, Option<PathBuf>);

/// A session's private localhost.
pub(crate) struct Localhost {
    /// The namespaces to join, in order. There are none where the system allows none.
    pub paths: Vec<PathBuf>,
    _files: Vec<File>,
}

/// A session's namespaces for mounts and processes.
pub(super) struct Session {
    holder: Holder,
    pub mounts: File,
    pub processes: File,
    /// The overlay on the home, or why there is none.
    pub overlay: Result<Arc<File>, String>,
    /// A user namespace for each set of rights that its commands have had.
    peers: Mutex<HashMap<String, Arc<File>>>,
}

/// Keeps the namespaces of a sandbox open, for as long as a command may use them.
#[derive(Clone, Default)]
pub(crate) struct Lease {
    pub(super) localhost: Option<Arc<Localhost>>,
    pub(super) session: Option<(Arc<Session>, Arc<File>)>,
    /// The locks that keep its scratch folders from being removed for their age.
    pub(super) folders: Arc<Vec<File>>,
}

/// The user's home, and the folder that keeps one project's changes to it.
pub(super) struct PrivateHome<'a> {
    pub real: &'a Path,
    pub folder: &'a Path,
}

/// A holder that has made its namespaces. It exits once this is dropped.
struct Holder {
    /// The process that is in the namespaces.
    pid: u32,
    socket: UnixStream,
}

impl Holders {
    /// `folder` is the executor's own.
    pub fn new(invocation: Invocation, folder: &Path) -> io::Result<Self> {
        let [session_folder, overlay_folder] = ["session", "overlay"].map(|name| folder.join(name));
        fs::create_dir_all(&session_folder)?;
        fs::create_dir_all(&overlay_folder)?;
        Ok(Self {
            invocation,
            session_folder,
            overlay_folder,
            user: OnceLock::new(),
            localhosts: Mutex::default(),
            overlays: Mutex::default(),
            sessions: Mutex::default(),
        })
    }

    /// The user namespace in which all the others lie.
    pub fn user(&self) -> io::Result<PathBuf> {
        let create = || self.start(Vec::new(), Make::User)?.open("user");
        match self.user.get_or_init(|| create().map_err(|error| error.to_string())) {
            Ok(user) => Ok(path_of(user)),
            Err(why) => Err(io::Error::other(why.clone())),
        }
    }

    pub fn localhost(&self, session: &str) -> Arc<Localhost> {
        let mut known = self.localhosts.lock();
        if let Some(localhost) = known.get(session) {
            return localhost.clone();
        }
        // Root may be allowed a network namespace where it is refused a user namespace.
        let mut paths = Vec::from_iter(self.user());
        let create = || {
            let holder = self.start(paths.clone(), Make::Localhost)?;
            io::Result::Ok(vec![holder.open("net")?, holder.open("ipc")?])
        };
        let files = match create() {
            Ok(files) => files,
            // Where user namespaces work, this failure is likely to pass.
            Err(_) if !paths.is_empty() => return Arc::new(Localhost { paths: Vec::new(), _files: Vec::new() }),
            Err(_) => Vec::new(),
        };
        paths.extend(files.iter().map(path_of));
        remember(&mut known, session.to_owned(), Localhost { paths, _files: files })
    }

    /// A session's namespaces, which are made at first need.
    pub fn session(&self, session: &str, home: Option<PrivateHome<'_>>) -> io::Result<Arc<Session>> {
        let key = (session.to_owned(), home.as_ref().map(|home| home.folder.to_owned()));
        let mut known = self.sessions.lock();
        if let Some(found) = known.get(&key).filter(|found| found.holder.is_alive()) {
            return Ok(found.clone());
        }
        let mut to_join = vec![self.user()?];
        if let Some(home) = &home {
            drop_outdated(&home.folder.join(OVERLAY_UPPER), home.real);
        }
        let overlay = match home {
            Some(home) => self.overlay(&home).map_err(|error| error.to_string()),
            None => Err("the workspace holds the home".to_owned()),
        };
        to_join.extend(overlay.as_deref().map(path_of));
        let holder = self.start(to_join, Make::Session { folder: self.session_folder.clone() })?;
        let made = Session {
            mounts: holder.open("mnt")?,
            processes: holder.open("pid")?,
            holder,
            overlay,
            peers: Mutex::default(),
        };
        Ok(remember(&mut known, key, made))
    }

    /// The user namespace for a session's commands that have these rights.
    pub fn peers(&self, session: &Session, rights: String) -> io::Result<Arc<File>> {
        let mut known = session.peers.lock();
        if let Some(found) = known.get(&rights) {
            return Ok(found.clone());
        }
        let made = self.start(vec![self.user()?], Make::User)?.open("user")?;
        Ok(remember(&mut known, rights, made))
    }

    /// The mount namespace that has the overlay. Two overlays must never share a folder, so sessions share the overlay.
    pub fn overlay(&self, home: &PrivateHome<'_>) -> io::Result<Arc<File>> {
        let mut known = self.overlays.lock();
        if let Some(found) = known.get(home.folder).and_then(Weak::upgrade) {
            return Ok(found);
        }
        let [upper, work] = [OVERLAY_UPPER, OVERLAY_WORK].map(|name| home.folder.join(name));
        fs::create_dir_all(&upper)?;
        fs::create_dir_all(&work)?;
        let make = Make::Overlay { lower: home.real.to_owned(), upper, work, merged: self.overlay_folder.clone() };
        let made = Arc::new(self.start(vec![self.user()?], make)?.open("mnt")?);
        known.retain(|_, overlay| overlay.strong_count() > 0);
        known.insert(home.folder.to_owned(), Arc::downgrade(&made));
        Ok(made)
    }

    /// Drops a session's namespaces. They end with the last command that uses them.
    pub fn forget(&self, session: &str) {
        self.localhosts.lock().remove(session);
        self.sessions.lock().retain(|(own, _), _| own != session);
    }

    /// Drops the mounts of the sessions in which nothing runs.
    pub fn drop_idle(&self) {
        self.sessions.lock().retain(|_, session| Arc::strong_count(session) > 1);
    }

    fn start(&self, to_join: Vec<PathBuf>, make: Make) -> io::Result<Holder> {
        let (mut socket, theirs) = UnixStream::pair()?;
        let theirs = OwnedFd::from(theirs);
        let mut command = self.invocation.command()?;
        // Commands can see the holder of their PID namespace, so it gets none of the executor's variables.
        command.arg("hold").env_clear().current_dir("/").process_group(0);
        reaper::spawn(command.stdin(theirs.try_clone()?).stdout(theirs).stderr(Stdio::null()))?;
        drop(command);
        writeln!(socket, "{}", serde_json::to_string(&Request { to_join, make })?)?;
        let mut line = String::new();
        BufReader::new(&socket).read_line(&mut line)?;
        match line.trim().strip_prefix(READY).and_then(|pid| pid.parse().ok()) {
            Some(pid) => socket.set_nonblocking(true).map(|()| Holder { pid, socket }),
            None if line.is_empty() => Err(io::Error::other("the helper that makes namespaces has died")),
            None => Err(io::Error::other(line.trim().to_owned())),
        }
    }
}

impl Session {
    /// The machine's id for the first process of the PID namespace.
    pub fn init(&self) -> u32 {
        self.holder.pid
    }
}

impl Holder {
    fn open(&self, kind: &str) -> io::Result<File> {
        File::open(format!("/proc/{}/ns/{kind}", self.pid))
    }

    fn is_alive(&self) -> bool {
        io::Read::read(&mut &self.socket, &mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }
}

/// The path by which another process opens a file of the executor's.
pub(super) fn path_of(file: &File) -> PathBuf {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).into()
}

/// Adds a value to a map. If that is full, those that nobody else holds go first.
fn remember<K: Eq + Hash, V>(known: &mut HashMap<K, Arc<V>>, key: K, value: V) -> Arc<V> {
    if known.len() >= MAX_IDLE {
        known.retain(|_, value| Arc::strong_count(value) > 1);
    }
    let value = Arc::new(value);
    known.insert(key, value.clone());
    value
}
