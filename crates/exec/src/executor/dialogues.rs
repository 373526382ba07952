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

use super::{State, effects::Entry, keeper::Job, localhosts};
use crate::{
    sandbox::Network,
    wire::{ASIDE, Access, Launch, PORT, Telling},
};

const MAX_UNREAD: usize = 1024;
const MAX_WAITING: usize = 64;
const MAX_ASIDE_BYTES: u64 = 4 << 20;

#[derive(Default)]
pub struct Dialogues(Mutex<HashMap<String, Arc<Dialogue>>>);

pub struct Dialogue {
    session: String,
    entry: Entry,
    /// To its stdin, and to the pipe beside that.
    inputs: [mpsc::Sender<Vec<u8>>; 2],
    unread: Mutex<Option<[mpsc::Receiver<Vec<u8>>; 2]>>,
    told: Mutex<HashSet<String>>,
    /// The latest turn that has needed it.
    turn: watch::Sender<u32>,
    waiting: watch::Sender<VecDeque<TcpStream>>,
}

impl Dialogues {
    /// Also gives the session's other processes, which are to end before this one starts.
    pub fn add(&self, id: &str, session: &str, entry: Entry) -> (Arc<Dialogue>, Vec<String>) {
        let [(main, unread), (aside, unread_aside)] = [(); 2].map(|()| mpsc::channel(MAX_UNREAD));
        let (told, turn, waiting) = Default::default();
        let unread = Mutex::new(Some([unread, unread_aside]));
        entry.keep_whole();
        let dialogue = Arc::new(Dialogue {
            session: session.to_owned(),
            entry,
            inputs: [main, aside],
            unread,
            told,
            turn,
            waiting,
        });
        let mut all = self.0.lock();
        let others = all.iter().filter(|(_, other)| other.session == session).map(|(id, _)| id.clone()).collect();
        all.insert(id.to_owned(), dialogue.clone());
        (dialogue, others)
    }

    pub fn remove(&self, id: &str) {
        self.0.lock().remove(id);
    }

    pub fn get(&self, id: &str) -> Option<Arc<Dialogue>> {
        self.0.lock().get(id).cloned()
    }
}

impl Dialogue {
    /// Makes what the process needs, and gives its end of its stdio and ours. The tasks serve it until they are dropped.
    pub async fn furnish(
        self: &Arc<Self>,
        state: &State,
        launch: &Launch,
        job: &mut Job,
    ) -> io::Result<(OwnedFd, pipe::Receiver, JoinSet<()>)> {
        let (home, mut tasks) = (state.scratch.agent_home(&self.session), JoinSet::new());
        fs::create_dir_all(&home)?;
        let namespaces = match &mut job.cell {
            Some(cell) => {
                cell.places.insert(home.clone(), Access::Write);
                if let Network::Private(namespaces) = &cell.network { namespaces.clone() } else { Vec::new() }
            }
            None if launch.own_sandbox.is_some() => {
                state.scratch.furnish(&self.session, &job.cwd, false, &mut job.env).map(|_| Vec::new())?
            }
            None => Vec::new(),
        };
        let mut port = String::new();
        if launch.calls_back {
            let listener = localhosts::listen(state, namespaces).await?;
            port = listener.local_addr()?.port().to_string();
            tasks.spawn(self.clone().let_in(listener));
        }
        job.env.values_mut().for_each(|value| *value = value.replace(PORT, &port));
        for (name, text) in &launch.files {
            io::Write::write_all(
                &mut fs::File::create_new(cleared(&home.join(name)))?,
                text.replace(PORT, &port).as_bytes(),
            )?;
        }
        let [unread, unread_aside] = self.unread.lock().take().ok_or(io::ErrorKind::AlreadyExists)?;
        tasks.spawn(feed(unread_aside, pipe::Sender::from_file(fifo(&home.join(ASIDE[1]))?)?));
        tasks.spawn(overhear(pipe::Receiver::from_file(fifo(&home.join(ASIDE[0]))?)?, self.entry.clone()));
        // Unlike a pipe, a socket cannot be opened again through /proc, so no command can speak for its agent.
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        tasks.spawn(feed(unread, UnixStream::from_std(ours.try_clone()?)?));
        job.talks = true;
        Ok((theirs.into(), pipe::Receiver::from_owned_fd_unchecked(ours.into())?, tasks))
    }

    async fn let_in(self: Arc<Self>, listener: TcpListener) {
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

    pub fn tell(&self, Telling { key, is_aside, turn, settled }: Telling, bytes: Vec<u8>) -> io::Result<()> {
        self.turn.send_modify(|latest| *latest = turn.max(*latest));
        self.entry.settle(settled);
        let mut told = self.told.lock();
        if !bytes.is_empty() && !told.contains(&key) {
            self.inputs[usize::from(is_aside)]
                .try_send(bytes)
                .map_err(|_| io::Error::other("the agent does not read its input"))?;
            told.insert(key);
        }
        Ok(())
    }

    /// Says whether this long has passed with no later turn.
    pub async fn rests(&self, turn: u32, time: Duration) -> bool {
        tokio::time::timeout(time, self.turn.subscribe().wait_for(|latest| *latest > turn)).await.is_err()
    }

    /// Waits for a connection, and leaves it: whoever asked may have gone by then. False once the process has.
    pub async fn knocks(self: Arc<Self>) -> bool {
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

/// The agent's commands can write in its home, so whatever is there may be a link.
fn cleared(path: &Path) -> &Path {
    let _ = fs::remove_file(path);
    path
}

/// Open at both ends, so that neither the opening nor the other side's leaving blocks or ends anything.
fn fifo(path: &Path) -> io::Result<fs::File> {
    mknodat(CWD, cleared(path), FileType::Fifo, Mode::RUSR | Mode::WUSR, 0)?;
    fs::File::options().read(true).write(true).custom_flags(OFlags::NOFOLLOW.bits().cast_signed()).open(path)
}

async fn feed(mut unread: mpsc::Receiver<Vec<u8>>, mut input: impl AsyncWrite + Unpin) {
    while let Some(bytes) = unread.recv().await
        && input.write_all(&bytes).await.is_ok()
    {}
}

/// Each line joins the output as a JSON string, which no line of the agent's own is.
async fn overhear(aside: pipe::Receiver, entry: Entry) {
    let (mut aside, mut line) = (BufReader::new(aside), Vec::new());
    while (&mut aside).take(MAX_ASIDE_BYTES).read_until(b'\n', &mut line).await.is_ok_and(|count| count > 0) {
        entry.interject(
            format!("{}\n", serde_json::Value::from(String::from_utf8_lossy(&std::mem::take(&mut line)))).as_bytes(),
        );
    }
}
