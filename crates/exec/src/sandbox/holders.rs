//! The namespaces that the executor keeps for its sessions. Each is made by a helper process, a *holder*. All of it
//! blocks.
//!
//! All lie in one user namespace, so that one overlay on the home can serve every session of a project.
//!
//! A command's *rights* are a hash of what its sandbox allows. Only commands with the same rights share an inner user
//! namespace, so that none can act through a process that may do more.
//!
//! `remove_outdated_copies` removes the overlay's copy of a file if the user's own is newer. `reaper::spawn` starts a
//! child that the executor knows as its own helper.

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
    holder::{HolderRequest, NamespaceSpec, OverlayLayers, READY_PREFIX},
    outdated::remove_outdated_copies,
    scratch::{OVERLAY_UPPER, OVERLAY_WORK},
};
use crate::{invocation::OwnProgram, reaper};

/// How many sessions keep their namespaces before those in which nothing runs lose them.
const MAX_IDLE: usize = 32;

pub(super) struct Holders {
    own_program: OwnProgram,
    /// The empty folder at which each session has its own `/dev`, `/proc` and `/run`, in its own mount namespace.
    pub session_folder: PathBuf,
    /// The empty folder at which each overlay is mounted, in a mount namespace of its own.
    pub overlay_folder: PathBuf,
    user: OnceLock<Result<File, String>>,
    localhosts: Mutex<HashMap<String, Arc<PrivateLocalhost>>>,
    /// The mount namespace of each overlay, by the folder that keeps its changes.
    overlays: Mutex<HashMap<PathBuf, Weak<File>>>,
    sessions: Mutex<HashMap<SessionKey, Arc<Session>>>,
}

#[derive(PartialEq, Eq, Hash)]
struct SessionKey {
    session: String,
    /// The folder of its overlay on the home.
    home: Option<PathBuf>,
    wants_private_workspace: bool,
}

/// A session's private localhost.
pub(crate) struct PrivateLocalhost {
    /// The paths of the namespaces to join, in order. There are none where the system allows none.
    pub namespaces: Vec<PathBuf>,
    _files: Vec<File>,
}

/// A session's namespaces for mounts and processes.
pub(super) struct Session {
    holder: Holder,
    pub mounts: File,
    pub processes: File,
    /// The overlay on the home, or why there is none.
    pub overlay: Result<Arc<File>, String>,
    /// Whether its mounts have an overlay on the workspace.
    pub has_private_workspace: bool,
    /// A user namespace for each set of rights that its commands have had.
    user_namespaces_by_rights: Mutex<HashMap<String, Arc<File>>>,
}

/// Keeps the namespaces of a sandbox open, for as long as a command may use them.
#[derive(Clone, Default)]
pub(crate) struct SandboxKeepAlive {
    pub(super) localhost: Option<Arc<PrivateLocalhost>>,
    /// The session's namespaces, and the user namespace for the command's rights.
    pub(super) session: Option<(Arc<Session>, Arc<File>)>,
    /// The locks that keep its scratch folders from being removed for their age.
    pub(super) folders: Arc<Vec<File>>,
}

/// A folder of the machine, such as the user's home, and the folder that keeps the commands' changes to it.
pub(super) struct PrivateCopy<'a> {
    pub real: &'a Path,
    pub folder: &'a Path,
}

impl PrivateCopy<'_> {
    fn create_layers(&self) -> io::Result<OverlayLayers> {
        let [upper, work] = [OVERLAY_UPPER, OVERLAY_WORK].map(|name| self.folder.join(name));
        fs::create_dir_all(&upper)?;
        fs::create_dir_all(&work)?;
        Ok(OverlayLayers { lower: self.real.to_owned(), upper, work })
    }
}

/// A holder that has made its namespaces. It exits once this is dropped.
struct Holder {
    /// The process that is in the namespaces.
    pid: u32,
    socket: UnixStream,
}

impl Holders {
    /// `folder` is the executor's own.
    pub fn new(own_program: OwnProgram, folder: &Path) -> io::Result<Self> {
        let [session_folder, overlay_folder] = ["session", "overlay"].map(|name| folder.join(name));
        fs::create_dir_all(&session_folder)?;
        fs::create_dir_all(&overlay_folder)?;
        Ok(Self {
            own_program,
            session_folder,
            overlay_folder,
            user: OnceLock::new(),
            localhosts: Mutex::default(),
            overlays: Mutex::default(),
            sessions: Mutex::default(),
        })
    }

    /// The user namespace in which all the others lie.
    pub fn user_namespace(&self) -> io::Result<PathBuf> {
        let create = || self.start(Vec::new(), NamespaceSpec::User)?.open("user");
        match self.user.get_or_init(|| create().map_err(|error| error.to_string())) {
            Ok(user) => Ok(proc_fd_path(user)),
            Err(why) => Err(io::Error::other(why.clone())),
        }
    }

    pub fn localhost(&self, session: &str) -> Arc<PrivateLocalhost> {
        let mut known = self.localhosts.lock();
        if let Some(localhost) = known.get(session) {
            return localhost.clone();
        }
        // Root may be allowed a network namespace where it is refused a user namespace.
        let mut paths = Vec::from_iter(self.user_namespace());
        let create = || {
            let holder = self.start(paths.clone(), NamespaceSpec::Localhost)?;
            io::Result::Ok(vec![holder.open("net")?, holder.open("ipc")?])
        };
        let files = match create() {
            Ok(files) => files,
            // Where user namespaces work, this failure is probably temporary, so it is not remembered.
            Err(_) if !paths.is_empty() => {
                return Arc::new(PrivateLocalhost { namespaces: Vec::new(), _files: Vec::new() });
            }
            Err(_) => Vec::new(),
        };
        paths.extend(files.iter().map(proc_fd_path));
        remember(&mut known, session.to_owned(), PrivateLocalhost { namespaces: paths, _files: files })
    }

    /// A session's namespaces, which are made at first need.
    pub fn session(
        &self,
        session: &str,
        home: Option<PrivateCopy<'_>>,
        workspace: Option<&PrivateCopy<'_>>,
    ) -> io::Result<Arc<Session>> {
        let key = SessionKey {
            session: session.to_owned(),
            home: home.as_ref().map(|home| home.folder.to_owned()),
            wants_private_workspace: workspace.is_some(),
        };
        let mut known = self.sessions.lock();
        if let Some(found) = known.get(&key).filter(|found| found.holder.is_alive()) {
            return Ok(found.clone());
        }
        let mut to_join = vec![self.user_namespace()?];
        if let Some(home) = &home {
            remove_outdated_copies(&home.folder.join(OVERLAY_UPPER), home.real);
        }
        let overlay = match home {
            Some(home) => self.overlay(&home).map_err(|error| error.to_string()),
            None => Err("the workspace contains the home folder".to_owned()),
        };
        to_join.extend(overlay.as_deref().map(proc_fd_path));
        let start = |workspace: Option<OverlayLayers>| {
            self.start(to_join.clone(), NamespaceSpec::Session { folder: self.session_folder.clone(), workspace })
        };
        // Not every file system can carry an overlay. The workspace then stays read-only.
        let with_workspace = workspace.and_then(|workspace| start(Some(workspace.create_layers().ok()?)).ok());
        let has_private_workspace = with_workspace.is_some();
        let holder = with_workspace.map_or_else(|| start(None), Ok)?;
        let made = Session {
            mounts: holder.open("mnt")?,
            processes: holder.open("pid")?,
            holder,
            overlay,
            has_private_workspace,
            user_namespaces_by_rights: Mutex::default(),
        };
        Ok(remember(&mut known, key, made))
    }

    /// The user namespace for a session's commands that have these rights.
    pub fn user_namespace_for_rights(&self, session: &Session, rights: String) -> io::Result<Arc<File>> {
        let mut known = session.user_namespaces_by_rights.lock();
        if let Some(found) = known.get(&rights) {
            return Ok(found.clone());
        }
        let made = self.start(vec![self.user_namespace()?], NamespaceSpec::User)?.open("user")?;
        Ok(remember(&mut known, rights, made))
    }

    /// The mount namespace that has the overlay. Two overlays must never share a folder, so sessions share the overlay.
    pub fn overlay(&self, home: &PrivateCopy<'_>) -> io::Result<Arc<File>> {
        let mut known = self.overlays.lock();
        if let Some(found) = known.get(home.folder).and_then(Weak::upgrade) {
            return Ok(found);
        }
        let to_create = NamespaceSpec::Overlay { layers: home.create_layers()?, merged: self.overlay_folder.clone() };
        let made = Arc::new(self.start(vec![self.user_namespace()?], to_create)?.open("mnt")?);
        known.retain(|_, overlay| overlay.strong_count() > 0);
        known.insert(home.folder.to_owned(), Arc::downgrade(&made));
        Ok(made)
    }

    /// Drops a session's namespaces. They end with the last command that uses them.
    pub fn forget(&self, session: &str) {
        self.localhosts.lock().remove(session);
        self.drop_mounts(session);
    }

    /// Drops a session's namespaces for mounts and processes, and keeps its localhost.
    pub fn drop_mounts(&self, session: &str) {
        self.sessions.lock().retain(|key, _| key.session != session);
    }

    /// Drops the mounts of the sessions in which nothing runs.
    pub fn drop_idle(&self) {
        self.sessions.lock().retain(|_, session| Arc::strong_count(session) > 1);
    }

    fn start(&self, to_join: Vec<PathBuf>, to_create: NamespaceSpec) -> io::Result<Holder> {
        let (mut socket, theirs) = UnixStream::pair()?;
        let theirs = OwnedFd::from(theirs);
        let mut command = self.own_program.command()?;
        // Commands can see the holder of their PID namespace, so it gets none of the executor's variables.
        command.arg("hold").env_clear().current_dir("/").process_group(0);
        reaper::spawn(command.stdin(theirs.try_clone()?).stdout(theirs).stderr(Stdio::null()))?;
        drop(command);
        writeln!(socket, "{}", serde_json::to_string(&HolderRequest { to_join, to_create })?)?;
        let mut line = String::new();
        BufReader::new(&socket).read_line(&mut line)?;
        match line.trim().strip_prefix(READY_PREFIX).and_then(|pid| pid.parse().ok()) {
            Some(pid) => socket.set_nonblocking(true).map(|()| Holder { pid, socket }),
            None if line.is_empty() => Err(io::Error::other("the helper process that creates namespaces has stopped")),
            None => Err(io::Error::other(line.trim().to_owned())),
        }
    }
}

impl Session {
    /// The machine's id for the first process of the PID namespace.
    pub fn init_pid(&self) -> u32 {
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
pub(super) fn proc_fd_path(file: &File) -> PathBuf {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).into()
}

/// Adds a value to a map. If the map is full, the values that are not in use are removed first.
fn remember<K: Eq + Hash, V>(known: &mut HashMap<K, Arc<V>>, key: K, value: V) -> Arc<V> {
    if known.len() >= MAX_IDLE {
        known.retain(|_, value| Arc::strong_count(value) > 1);
    }
    let value = Arc::new(value);
    known.insert(key, value.clone());
    value
}
