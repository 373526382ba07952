//! What a client and an executor say to each other, over any byte stream.
//!
//! A frame is two big-endian `u32` lengths, then that much JSON and that many raw bytes. The client numbers its
//! requests and the executor answers each once, in any order. Output is pulled, so a slow client needs no queue.

mod sandbox;
mod types;
mod undo;

use std::{io, path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::io::{AsyncRead, AsyncReadExt};

pub use self::{sandbox::*, types::*, undo::*};

/// Raised by any change that an older peer could misread. Frames and [`Request::Hello`] never change.
pub const VERSION: u32 = 2;
const MAX_FRAME: usize = 32 << 20;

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
        return Err(io::Error::other(format!("{length} bytes is more than the {MAX_FRAME} that a message may hold")));
    }
    Ok(())
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Comes first. The answer is the executor's incarnation.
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
    Start {
        effect: String,
        command: Command,
    },
    /// The frame's bytes are the new content.
    Write {
        effect: String,
        write: Write,
    },
    Follow {
        effect: String,
        offset: u64,
    },
    /// As `Follow`, for a result that an earlier incarnation has left behind.
    Recall {
        effect: Effect,
        offset: u64,
    },
    ReleaseRecalled {
        effect: Effect,
    },
    Cancel {
        effect: String,
    },
    Release {
        effect: String,
    },
    ReleaseExcept {
        keep: Vec<String>,
    },
    Held,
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
    Named {
        folder: PathBuf,
        names: Vec<String>,
    },
    Entries {
        folder: PathBuf,
    },
    Search(Search),
    Gather(Gather),
    Launch {
        effect: String,
        command: Command,
        launch: Launch,
    },
    /// The bytes are for its input.
    Tell {
        effect: String,
        #[serde(rename = "telling")]
        agent_write: AgentWrite,
    },
    /// The bytes are for a command's input, unless this key has come before.
    Feed {
        effect: String,
        key: String,
        closes: bool,
    },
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
    Localhost {
        session: String,
    },
    Layout(ProbeRequest),
    BeginTurn(TurnStart),
    Activity {
        key: String,
        activity: Option<Activity>,
    },
    Background {
        effect: String,
    },
    #[serde(rename = "settle")]
    RecordChanges {
        session: String,
        ended_turn: Option<u32>,
    },
    Compare {
        selection: Selection,
        patch: bool,
    },
    Restore(Restore),
    Share {
        from: String,
        to: String,
        checkpoints: Vec<String>,
    },
    Forget {
        session: String,
    },
    Worktree {
        worktree: Worktree,
        action: WorktreeAction,
    },
    Worktrees {
        age: Duration,
    },
    Tidy {
        age: Duration,
        bytes: u64,
    },
    Ping,
    /// The executor's own variables, which a command gets if it inherits.
    Variables,
    /// Checks what a session's commands have done, and gives all that it has not been told.
    Notes {
        session: String,
    },
    /// The answer is a tunnel's number.
    Connect {
        session: String,
        port: u16,
    },
    /// The frame's bytes go down the tunnel, and the answer's come up it. None stand for its end.
    Send {
        tunnel: u64,
    },
    Receive {
        tunnel: u64,
    },
    Close {
        tunnel: u64,
    },
    Facts {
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
