//! Agents' processes: commands that are also written to, and that reach the server through the executor.
//!
//! Their output is kept whole until the server has stored what it means. Their connections wait here while no server asks
//! for them, so a restart of the server costs an agent nothing but time.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    fs, io,
    os::{fd::OwnedFd, unix::fs::OpenOptionsExt},
    path::Path,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use rustix::fs::{CWD, FileType, Mode, OFlags, mknodat};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream, UnixStream, unix::pipe},
    sync::{mpsc, watch},
    task::JoinSet,
};

use super::{State, effects::Entry, localhosts, supervisor::Job};
use crate::{
    sandbox::Network,
    wire::{Access, AgentWrite, Launch, PORT, SIDE_CHANNEL_PIPES},
};

const MAX_UNREAD: usize = 1024;
const MAX_WAITING: usize = 64;
const MAX_SIDE_LINE_BYTES: u64 = 4 << 20;

/// The agents' processes that run, by the ids of their effects.
#[derive(Default)]
pub struct AgentProcesses(Mutex<HashMap<String, Arc<AgentProcess>>>);

pub struct AgentProcess {
    session: String,
    entry: Entry,
    /// The queues to its stdin, and to the named pipe that is its side channel.
    inputs: [mpsc::Sender<Vec<u8>>; 2],
    unread: Mutex<Option<[mpsc::Receiver<Vec<u8>>; 2]>>,
    written_keys: Mutex<HashSet<String>>,
    /// The latest turn that has needed it.
    turn: watch::Sender<u32>,
    waiting: watch::Sender<VecDeque<TcpStream>>,
}

impl AgentProcesses {
    /// Registers a process. Also gives the session's other processes, which are to end before this one starts.
    pub fn add(&self, id: &str, session: &str, entry: Entry) -> (Arc<AgentProcess>, Vec<String>) {
        let (main, unread) = mpsc::channel(MAX_UNREAD);
        let (side_channel, unread_side) = mpsc::channel(MAX_UNREAD);
        let unread = Mutex::new(Some([unread, unread_side]));
        entry.keep_whole();
        let agent_process = Arc::new(AgentProcess {
            session: session.to_owned(),
            entry,
            inputs: [main, side_channel],
            unread,
            written_keys: Mutex::default(),
            turn: watch::Sender::default(),
            waiting: watch::Sender::default(),
        });
        let mut all = self.0.lock();
        let others = all.iter().filter(|(_, other)| other.session == session).map(|(id, _)| id.clone()).collect();
        all.insert(id.to_owned(), agent_process.clone());
        (agent_process, others)
    }

    pub fn remove(&self, id: &str) {
        self.0.lock().remove(id);
    }

    pub fn get(&self, id: &str) -> Option<Arc<AgentProcess>> {
        self.0.lock().get(id).cloned()
    }
}

impl AgentProcess {
    /// Makes what the process needs, and gives its end of its stdio and ours. The tasks serve it until they are dropped.
    pub async fn prepare(
        self: &Arc<Self>,
        state: &State,
        launch: &Launch,
        job: &mut Job,
    ) -> io::Result<(OwnedFd, pipe::Receiver, JoinSet<()>)> {
        let home = state.scratch.agent_home(&self.session);
        let mut tasks = JoinSet::new();
        fs::create_dir_all(&home)?;
        let namespaces = match &mut job.sandbox {
            Some(spec) => {
                spec.places.insert(home.clone(), Access::Write);
                if let Network::Private(namespaces) = &spec.network { namespaces.clone() } else { Vec::new() }
            }
            None if launch.own_sandbox.is_some() => {
                state.scratch.prepare(&self.session, &job.cwd, false, &mut job.env).map(|_| Vec::new())?
            }
            None => Vec::new(),
        };
        let mut port = String::new();
        if launch.calls_back {
            let listener = localhosts::listen(state, namespaces).await?;
            port = listener.local_addr()?.port().to_string();
            tasks.spawn(self.clone().accept_connections(listener));
        }
        job.env.values_mut().for_each(|value| *value = value.replace(PORT, &port));
        for (name, text) in &launch.files {
            io::Write::write_all(
                &mut fs::File::create_new(cleared(&home.join(name)))?,
                text.replace(PORT, &port).as_bytes(),
            )?;
        }
        let [unread, unread_side] = self.unread.lock().take().ok_or(io::ErrorKind::AlreadyExists)?;
        tasks.spawn(feed(unread_side, pipe::Sender::from_file(fifo(&home.join(SIDE_CHANNEL_PIPES[1]))?)?));
        tasks.spawn(copy_side_channel(
            pipe::Receiver::from_file(fifo(&home.join(SIDE_CHANNEL_PIPES[0]))?)?,
            self.entry.clone(),
        ));
        // Unlike a pipe, a socket cannot be opened again through /proc, so no command can speak for its agent.
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        tasks.spawn(feed(unread, UnixStream::from_std(ours.try_clone()?)?));
        job.is_agent = true;
        Ok((theirs.into(), pipe::Receiver::from_owned_fd_unchecked(ours.into())?, tasks))
    }

    async fn accept_connections(self: Arc<Self>, listener: TcpListener) {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                // Out of descriptors, most likely, which passes.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let _ = stream.set_nodelay(true);
            self.waiting.send_modify(|waiting| {
                waiting.push_back(stream);
                // By now its maker has given up on the oldest.
                waiting.drain(..waiting.len().saturating_sub(MAX_WAITING));
            });
        }
    }

    /// Queues bytes for the process, unless their key has come before.
    pub fn tell(
        &self,
        AgentWrite { key, is_side_channel, turn, settled }: AgentWrite,
        bytes: Vec<u8>,
    ) -> io::Result<()> {
        self.turn.send_modify(|latest| *latest = turn.max(*latest));
        self.entry.release_before(settled);
        let mut written_keys = self.written_keys.lock();
        if !bytes.is_empty() && !written_keys.contains(&key) {
            self.inputs[usize::from(is_side_channel)]
                .try_send(bytes)
                .map_err(|_| io::Error::other("the agent does not read its input"))?;
            written_keys.insert(key);
        }
        Ok(())
    }

    /// Says whether this long has passed with no later turn.
    pub async fn stays_idle(&self, turn: u32, time: Duration) -> bool {
        tokio::time::timeout(time, self.turn.subscribe().wait_for(|latest| *latest > turn)).await.is_err()
    }

    /// Waits for the process to connect, and says false if it ends first. The connection stays queued, since whoever
    /// asked may have gone by then.
    pub async fn wait_for_connection(self: Arc<Self>) -> bool {
        let mut waiting = self.waiting.subscribe();
        drop(self);
        waiting.wait_for(|waiting| !waiting.is_empty()).await.is_ok()
    }

    pub fn accept(&self) -> Option<TcpStream> {
        let mut first = None;
        self.waiting.send_modify(|waiting| first = waiting.pop_front());
        first
    }
}

/// Removes whatever is at the path. The agent's commands can write in its home, so that may be a link.
fn cleared(path: &Path) -> &Path {
    let _ = fs::remove_file(path);
    path
}

/// Makes a named pipe and opens both its ends, so that opening does not block, and the other side's leaving does not
/// end it.
fn fifo(path: &Path) -> io::Result<fs::File> {
    mknodat(CWD, cleared(path), FileType::Fifo, Mode::RUSR | Mode::WUSR, 0)?;
    fs::File::options().read(true).write(true).custom_flags(OFlags::NOFOLLOW.bits().cast_signed()).open(path)
}

async fn feed(mut unread: mpsc::Receiver<Vec<u8>>, mut input: impl AsyncWrite + Unpin) {
    while let Some(bytes) = unread.recv().await
        && input.write_all(&bytes).await.is_ok()
    {}
}

/// Adds each line of the side channel to the output as a JSON string, which no line of the agent's own is.
async fn copy_side_channel(side_channel: pipe::Receiver, entry: Entry) {
    let mut side_channel = BufReader::new(side_channel);
    let mut line = Vec::new();
    while (&mut side_channel).take(MAX_SIDE_LINE_BYTES).read_until(b'\n', &mut line).await.is_ok_and(|count| count > 0)
    {
        entry.interject(
            format!("{}\n", serde_json::Value::from(String::from_utf8_lossy(&std::mem::take(&mut line)))).as_bytes(),
        );
    }
}
