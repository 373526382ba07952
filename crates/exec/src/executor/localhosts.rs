//! The sessions' private localhosts, and connections into them.
//!
//! A private localhost is a network namespace that a session's sandboxed commands share. A *role* is a subcommand of
//! `drover executor`, which runs here as a helper process.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, Write},
    net::{Shutdown, TcpListener, TcpStream},
    os::fd::{AsFd, AsRawFd, OwnedFd},
    path::PathBuf,
    process::Stdio,
};

use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::UnixStream,
    sync::Mutex,
};

use super::{State, descriptors};
use crate::sandbox::localhost;

/// How many localhosts there may be before those in which nothing runs are dropped.
const MAX_IDLE: usize = 32;

/// Each session's localhost: the open files of its namespaces, or none where the system allows none.
#[derive(Default)]
pub struct Localhosts(Mutex<HashMap<String, Vec<File>>>);

impl Localhosts {
    /// The paths of the namespaces of a session's localhost, which are made at first need.
    pub async fn namespaces_of(&self, state: &State, session: &str) -> Vec<PathBuf> {
        let mut known = self.0.lock().await;
        if !known.contains_key(session) {
            if known.len() >= MAX_IDLE {
                let running = state.effects.list();
                known.retain(|session, _| running.iter().any(|running| running.session == *session));
            }
            known.insert(session.to_owned(), create_namespaces(state).await.unwrap_or_default());
        }
        let path = |file: &File| format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).into();
        known.get(session).into_iter().flatten().map(path).collect()
    }

    /// Connects to a port of the session's localhost, or else of the machine's, where commands with the network listen.
    pub async fn connect(&self, state: &State, session: &str, port: u16) -> io::Result<BufReader<UnixStream>> {
        let mut fault = String::new();
        for namespaces in [self.namespaces_of(state, session).await, Vec::new()] {
            let role = ["connect".into(), port.to_string().into()].into_iter().chain(namespaces);
            let (_, first_line, stream) = spawn_helper(state, role.collect()).await?;
            if first_line == "connected" {
                return Ok(stream);
            }
            fault = first_line;
        }
        Err(io::Error::other(format!("nothing answers on port {port}: {fault}")))
    }
}

/// Listens on a free port of the localhost in these namespaces. With no namespaces, it is the machine's localhost.
pub async fn listen(state: &State, namespaces: Vec<PathBuf>) -> io::Result<tokio::net::TcpListener> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    state
        .supervisors
        .command_for_self()?
        .arg("listen")
        .args(namespaces)
        .stdin(Stdio::null())
        .stdout(OwnedFd::from(theirs))
        .spawn()?;
    let listener = TcpListener::from(tokio::task::spawn_blocking(move || descriptors::receive(ours)).await??);
    listener.set_nonblocking(true)?;
    tokio::net::TcpListener::from_std(listener)
}

/// The role that opens such a port, and passes it back.
pub fn open_port(namespaces: &[PathBuf]) -> io::Result<()> {
    localhost::enter(namespaces)?;
    descriptors::send(io::stdout(), TcpListener::bind(("127.0.0.1", 0))?)
}

async fn create_namespaces(state: &State) -> io::Result<Vec<File>> {
    let (pid, kinds, _until_they_are_open) = spawn_helper(state, vec!["localhost".into()]).await?;
    kinds.split_whitespace().map(|kind| File::open(format!("/proc/{pid}/ns/{kind}"))).collect()
}

/// Starts this program in another role, on a socket, and reads its first line. A process with threads can neither make
/// nor join a user namespace.
async fn spawn_helper(state: &State, role: Vec<PathBuf>) -> io::Result<(u32, String, BufReader<UnixStream>)> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    let theirs = OwnedFd::from(theirs);
    let pid = state
        .supervisors
        .command_for_self()?
        .args(role)
        .stdin(theirs.try_clone()?)
        .stdout(theirs)
        .stderr(Stdio::null())
        .spawn()?
        .id();
    let mut stream = BufReader::new(UnixStream::from_std(ours)?);
    let mut line = String::new();
    stream.read_line(&mut line).await?;
    Ok((pid, line.trim().to_owned(), stream))
}

/// The role that carries one connection between its stdio and a port.
pub fn relay(port: u16, namespaces: &[PathBuf]) -> io::Result<()> {
    localhost::enter(namespaces)?;
    let mut ours = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let mut theirs = match TcpStream::connect(("127.0.0.1", port)).or_else(|_| TcpStream::connect(("::1", port))) {
        Ok(stream) => stream,
        Err(error) => return ours.write_all(format!("{error}\n").as_bytes()),
    };
    ours.write_all(b"connected\n")?;
    let mut inward = theirs.try_clone()?;
    std::thread::spawn(move || (io::copy(&mut io::stdin(), &mut inward), inward.shutdown(Shutdown::Write)));
    io::copy(&mut theirs, &mut ours).map(drop)
}
