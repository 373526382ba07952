//! What a client and an executor say to each other, over any byte stream.
//!
//! A frame is two big-endian `u32` lengths, then that much JSON and that many raw bytes. The client numbers its
//! requests and the executor answers each once, in any order. Output is pulled, so a slow client needs no queue.
//!
//! An `effect` in a request is the id of one command, agent process or file write; see [`Effect`]. Its result is *held*
//! until the client *releases* it. The methods of [`Executor`](crate::Executor) say more about each request.
//!
//! An external agent's *broker* runs its commands, each in a sandbox of its own. A [`SandboxChoice`] lists the sandbox
//! mechanisms that the settings allow, and a [`Selection`] names some of a session's checkpoints.

mod agent;
mod lookup;
mod sandbox;
mod types;
mod undo;
mod worktrees;

use std::{io, path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::io::{AsyncRead, AsyncReadExt};

pub use self::{agent::*, lookup::*, sandbox::*, types::*, undo::*, worktrees::*};

/// Raised by any change that an older peer could misread. Frames and [`Request::Hello`] never change.
pub const VERSION: u32 = 4;
const MAX_FRAME: usize = 32 << 20;

/// The JSON part of a message. A reply has the `id` of its request.
#[derive(Serialize, Deserialize)]
pub struct Frame<T> {
    pub id: u64,
    pub body: T,
}

impl<T: Serialize> Frame<T> {
    pub fn encode(&self, bytes: &[u8]) -> io::Result<Vec<u8>> {
        let json = serde_json::to_vec(self)?;
        check_length(json.len() + bytes.len())?;
        Ok([&(json.len() as u32).to_be_bytes()[..], &(bytes.len() as u32).to_be_bytes(), &json, bytes].concat())
    }
}

impl<T: DeserializeOwned> Frame<T> {
    pub async fn read(from: &mut (impl AsyncRead + Unpin)) -> io::Result<(Self, Vec<u8>)> {
        let lengths = (from.read_u32().await? as usize, from.read_u32().await? as usize);
        check_length(lengths.0.saturating_add(lengths.1))?;
        let mut json = vec![0; lengths.0];
        let mut bytes = vec![0; lengths.1];
        from.read_exact(&mut json).await?;
        from.read_exact(&mut bytes).await?;
        Ok((serde_json::from_slice(&json)?, bytes))
    }
}

fn check_length(length: usize) -> io::Result<()> {
    if length > MAX_FRAME {
        return Err(io::Error::other(format!("{length} bytes is more than the {MAX_FRAME} allowed in one message")));
    }
    Ok(())
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Comes first. `grace` is how long to keep commands and results while no server is connected. The answer is the
    /// executor's incarnation.
    Hello {
        version: u32,
        grace: Duration,
    },
    /// A request in the name of a session's owner. It is refused once a later epoch has been seen.
    As {
        session: String,
        epoch: u64,
        request: Box<Request>,
    },
    /// Starts a command, unless its id has been seen before.
    Start {
        effect: String,
        command: Command,
    },
    /// Replaces, creates or removes files. The frame's bytes are their new contents.
    Write {
        effect: String,
        write: Write,
    },
    /// Waits for output at or after `offset`, or for the outcome.
    Follow {
        effect: String,
        offset: u64,
    },
    /// As `Follow`, for a result that an earlier incarnation has left behind.
    Recall {
        effect: Effect,
        offset: u64,
    },
    /// Deletes a result that an earlier incarnation has left behind.
    ReleaseRecalled {
        effect: Effect,
    },
    /// Ends an effect's processes, or makes sure that it never starts.
    Cancel {
        effect: String,
    },
    /// Drops a result that the server has committed.
    Release {
        effect: String,
    },
    /// Releases every effect but these.
    ReleaseExcept {
        keep: Vec<String>,
    },
    /// Asks for the incarnation, and the ids of the effects that have not been released.
    Held,
    /// Asks for the commands that have living processes.
    List,
    Kill {
        effect: String,
    },
    KillSession {
        session: String,
    },
    Shutdown,
    Read {
        path: PathBuf,
        offset: u64,
        limit: usize,
    },
    Stat {
        path: PathBuf,
    },
    /// Asks for the files of known names in many folders. The owner of `workspace` counts as the user.
    LookUp {
        lookups: Vec<Lookup>,
        workspace: PathBuf,
    },
    /// Asks for the entries of a folder that have one of these names, in any case.
    Named {
        folder: PathBuf,
        names: Vec<String>,
    },
    Entries {
        folder: PathBuf,
    },
    Search(Search),
    /// Asks for the other hard links of a file.
    HardLinks(LinkSearch),
    /// Finds and reads many small files at once.
    Gather(Gather),
    /// Starts an external agent's process.
    Launch {
        effect: String,
        command: Command,
        launch: Box<Launch>,
    },
    /// Writes the frame's bytes to an agent's process.
    Tell {
        effect: String,
        #[serde(rename = "telling")]
        agent_write: AgentWrite,
    },
    /// Tells an agent's broker which sandbox a script is to have.
    Permit {
        effect: String,
        permit: Permit,
    },
    /// Asks whether an agent has a broker that has run no command yet.
    HasIdleBroker {
        effect: String,
    },
    /// Writes the frame's bytes to a command's input, unless this key has come before. `closes` then ends that input.
    Feed {
        effect: String,
        key: String,
        closes: bool,
    },
    /// Ends an agent's process after this long, unless a later turn has written to it by then.
    Rest {
        effect: String,
        turn: u32,
        after: Duration,
    },
    /// Waits until the process has connected to its port. `Accept` then makes a tunnel of that.
    #[serde(rename = "knock")]
    AwaitConnection {
        effect: String,
    },
    Accept {
        effect: String,
    },
    /// Asks whether the session's sandboxed commands have a private localhost.
    Localhost {
        session: String,
    },
    /// Waits until the update about hosts has a later version than `seen`.
    WatchHosts {
        seen: u64,
    },
    /// Answers a question about a host. `None` says that nobody could be asked.
    AnswerHost {
        session: String,
        id: u64,
        answer: Option<bool>,
    },
    /// Asks what the sandbox lacks on this machine.
    SandboxReport(SandboxChoice),
    /// Probes a workspace.
    Layout(ProbeRequest),
    /// Opens a turn's checkpoint.
    BeginTurn(TurnStart),
    /// Reports work on the files that the executor does not run itself. `None` says that it has ended.
    Activity {
        key: String,
        activity: Option<Activity>,
    },
    /// Says that nobody waits for a command any longer.
    Background {
        effect: String,
    },
    /// Writes a session's latest file changes to its checkpoint. With `ended_turn`, the executor also drops what lasts
    /// only for that turn: answers about hosts, activities, and a reviewer's overlay.
    #[serde(rename = "settle")]
    RecordChanges {
        session: String,
        ended_turn: Option<u32>,
    },
    /// Asks what a session has changed, with `patch` also as a diff.
    Compare {
        selection: Selection,
        patch: bool,
    },
    /// Rewinds the files.
    Restore(Restore),
    /// Gives a fork the checkpoints of its source. `from` and `to` are sessions.
    Share {
        from: String,
        to: String,
        checkpoints: Vec<String>,
    },
    /// Removes all that is kept for a deleted session.
    Forget {
        session: String,
    },
    Worktree {
        worktree: Worktree,
        action: WorktreeAction,
    },
    /// Writes the frame's bytes into a transfer.
    WriteTransfer {
        name: String,
        offset: u64,
    },
    /// Reads a chunk of a transfer. A short one is the last.
    ReadTransfer {
        name: String,
        offset: u64,
    },
    RemoveTransfer {
        name: String,
    },
    /// Asks for the worktrees that have not changed for `age`.
    Worktrees {
        age: Duration,
    },
    /// Removes what is older than `age`, and the oldest checkpoints of each folder that has more than `bytes` of them.
    Tidy {
        age: Duration,
        bytes: u64,
    },
    Ping,
    /// The executor's own variables, which a command gets if it inherits.
    Variables,
    /// Asks what a session's commands have had reverted or have destroyed, since it last asked.
    Notes {
        session: String,
    },
    /// Connects to a port of the session's localhost. The answer is a tunnel's number.
    Connect {
        session: String,
        port: u16,
    },
    /// Writes the frame's bytes to a tunnel. An empty frame says that no more will come.
    Send {
        tunnel: u64,
    },
    /// Waits for bytes from a tunnel. An empty answer says that it has ended.
    Receive {
        tunnel: u64,
    },
    Close {
        tunnel: u64,
    },
    /// Asks what the system prompt says about a folder: its system, shell, checkout and branch.
    Facts {
        folder: PathBuf,
    },
    GitStatus {
        folder: PathBuf,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply<T> {
    Ok(T),
    /// Nothing was done, for this reason.
    Refused(String),
    /// The executor holds no record of the effect's result.
    Unknown,
}
