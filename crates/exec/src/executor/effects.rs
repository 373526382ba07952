//! The executor's memory: which effects it has seen, their results, and which commands still have processes.
//!
//! An *effect* here is one command, agent process or file write. Its result is *held* until the server *releases* it.
//! Its id is then *spent*: remembered, so that it never runs again.
//!
//! A [`Spool`] stores one effect's output, and a [`Chunk`] is a piece of that. A *daemon* is what a finished command
//! has left running.

use std::{collections::HashMap, io, path::PathBuf};

use parking_lot::Mutex;
use rustix::process::Pid;
use sha2::{Digest, Sha256};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{results::FinishedEffect, spool::Spool, tree};
use crate::wire::{Chunk, Outcome, RunningCommand};

/// The most effects that are held, and also the most commands with living processes.
const MAX_HELD: usize = 1024;
/// Ids remembered in one incarnation, at 17 bytes each.
const MAX_SPENT: usize = 3_000_000;

pub struct Effects {
    /// The folder for the files of long outputs.
    output: PathBuf,
    tables: Mutex<Tables>,
}

#[derive(Default)]
struct Tables {
    held: HashMap<String, ResultSlot>,
    spent: HashMap<[u8; 16], SpentReason>,
    processes: HashMap<String, ProcessTreeHandle>,
    /// The executor is leaving, and starts nothing more.
    closed: bool,
}

/// Why an id that is not held can never start.
#[derive(Clone, Copy, PartialEq)]
enum SpentReason {
    Released,
    /// It was cancelled before it had started.
    Forestalled,
}

/// A short hash of an id, by which a spent one is remembered.
fn fingerprint(id: &str) -> [u8; 16] {
    let hash = Sha256::digest(id);
    std::array::from_fn(|index| hash[index])
}

/// An effect's output and result.
#[derive(Clone)]
pub struct ResultSlot(watch::Sender<(Spool, Option<Outcome>)>);

impl ResultSlot {
    pub fn append(&self, bytes: &[u8]) {
        self.0.send_modify(|(spool, _)| spool.append(bytes));
    }

    /// From now on no output is dropped, except by [`Self::release_before`].
    pub fn keep_until_released(&self) {
        self.0.send_modify(|(spool, _)| spool.keep_until_released());
    }

    /// Drops the output before this offset, which the server has committed.
    pub fn release_before(&self, offset: u64) {
        self.0.send_modify(|(spool, _)| spool.release_before(offset));
    }

    /// Adds a line between two of the command's own.
    pub fn insert_line(&self, line: &[u8]) {
        self.0.send_modify(|(spool, _)| spool.insert_line(line));
    }

    /// Waits for output past `offset`, or for the end.
    pub async fn follow(&self, offset: u64) -> Option<Chunk> {
        next_chunk(self.0.subscribe(), offset).await
    }

    pub fn finish(&self, outcome: Outcome) {
        self.0.send_modify(|(spool, slot)| {
            spool.finish();
            *slot = Some(outcome);
        });
    }
}

async fn next_chunk(mut progress: watch::Receiver<(Spool, Option<Outcome>)>, offset: u64) -> Option<Chunk> {
    let (spool, outcome) = &*progress.wait_for(|(spool, end)| spool.len() > offset || end.is_some()).await.ok()?;
    let (offset, bytes) = spool.read(offset);
    let last = offset + bytes.len() as u64 >= spool.len();
    Some(Chunk { offset, bytes, outcome: if last { outcome.clone() } else { None } })
}

/// A command that has living processes.
#[derive(Clone)]
pub struct ProcessTreeHandle {
    pub running: RunningCommand,
    pub supervisor: Option<Pid>,
    /// Asks for the tree to be ended.
    pub end_request: CancellationToken,
    /// Signals that the tree has ended.
    pub exited: CancellationToken,
}

impl Effects {
    pub fn new(output: PathBuf) -> Self {
        Self { output, tables: Mutex::default() }
    }

    pub fn is_empty(&self) -> bool {
        let tables = self.tables.lock();
        tables.held.is_empty() && tables.processes.is_empty()
    }

    /// Registers an effect, and gives the slot for its result. `None` if the id has been seen before.
    pub fn register_if_new(&self, id: &str) -> io::Result<Option<ResultSlot>> {
        let mut tables = self.tables.lock();
        let fingerprint = fingerprint(id);
        if tables.held.contains_key(id) || tables.spent.contains_key(&fingerprint) {
            return Ok(None);
        }
        let result_slot = self.new_slot(&tables, id)?;
        tables.held.insert(id.to_owned(), result_slot.clone());
        Ok(Some(result_slot))
    }

    /// A slot for the result of a command that no server has asked for. It is not held, so it needs no release.
    pub fn slot_for_own_command(&self, id: &str) -> io::Result<ResultSlot> {
        self.new_slot(&self.tables.lock(), id)
    }

    fn new_slot(&self, tables: &Tables, id: &str) -> io::Result<ResultSlot> {
        let refusal = if tables.closed {
            "the executor is shutting down"
        } else if tables.held.len().max(tables.processes.len()) >= MAX_HELD {
            "the executor is running too many commands; see `drover ps` and end some with `drover kill`"
        } else if tables.spent.len() >= MAX_SPENT {
            "the executor has reached its limit on commands; restart it with `drover stop --all`"
        } else {
            let spool = Spool::new(self.output.join(format!("{:032x}", u128::from_be_bytes(fingerprint(id)))));
            return Ok(ResultSlot(watch::Sender::new((spool, None))));
        };
        Err(io::Error::other(refusal))
    }

    /// Waits for output past `offset`, or for the end.
    pub async fn follow(&self, id: &str, offset: u64) -> Option<Chunk> {
        let held = self.tables.lock().held.get(id).map(|result_slot| result_slot.0.subscribe());
        let Some(progress) = held else {
            let forestalled = self.tables.lock().spent.get(&fingerprint(id)) == Some(&SpentReason::Forestalled);
            return forestalled.then(|| Chunk { offset, bytes: Vec::new(), outcome: Some(Outcome::Forestalled) });
        };
        next_chunk(progress, offset).await
    }

    /// Ends an effect's processes, or makes sure that it never has any.
    pub async fn cancel(&self, id: &str) {
        {
            let mut tables = self.tables.lock();
            if !tables.held.contains_key(id) {
                tables.spent.entry(fingerprint(id)).or_insert(SpentReason::Forestalled);
            }
        }
        self.kill(|running| running.id == id).await;
    }

    /// Drops an effect's result, and remembers only its id. A command that still runs is ended; a daemon is not.
    pub fn release(&self, id: &str) {
        let mut tables = self.tables.lock();
        tables.held.remove(id);
        tables.spent.entry(fingerprint(id)).or_insert(SpentReason::Released);
        if let Some(process) = tables.processes.get(id).filter(|process| !process.running.daemon) {
            process.end_request.cancel();
        }
    }

    /// Ends a session's processes, drops their output, and says how many there were.
    pub async fn end_session(&self, session: &str) -> usize {
        let own: Vec<_> = self.list().into_iter().filter(|running| running.session == session).collect();
        let ended = self.kill(|running| running.session == session).await;
        for running in own.iter() {
            self.release(&running.id);
        }
        ended
    }

    pub fn held(&self) -> Vec<String> {
        self.tables.lock().held.keys().cloned().collect()
    }

    /// The commands and writes that have ended by themselves, and whose results no server has stored.
    pub fn finished(&self) -> Vec<FinishedEffect> {
        let finished = |(id, result_slot): (&String, &ResultSlot)| {
            let (spool, outcome) = &*result_slot.0.borrow();
            let outcome = outcome.clone().filter(|outcome| *outcome != Outcome::Cancelled)?;
            Some(FinishedEffect { id: id.clone(), outcome, pieces: spool.pieces()? })
        };
        self.tables.lock().held.iter().filter_map(finished).collect()
    }

    pub fn release_except(&self, keep: &[String]) {
        self.held().iter().filter(|id| !keep.contains(id)).for_each(|id| self.release(id));
    }

    /// Records a command that has living processes, or updates its record.
    pub fn track(&self, process: ProcessTreeHandle) {
        self.tables.lock().processes.insert(process.running.id.clone(), process);
    }

    /// Records that a command's last process has gone.
    pub fn untrack(&self, id: &str) {
        if let Some(process) = self.tables.lock().processes.remove(id) {
            process.exited.cancel();
        }
    }

    /// The sessions that have living processes.
    pub fn sessions(&self) -> Vec<String> {
        self.tables.lock().processes.values().map(|process| process.running.session.clone()).collect()
    }

    /// The id and the supervisor of each of a session's commands.
    pub fn supervisors(&self, session: &str) -> Vec<(String, Pid)> {
        let tables = self.tables.lock();
        let own = tables.processes.values().filter(|process| process.running.session == session);
        own.filter_map(|process| Some((process.running.id.clone(), process.supervisor?))).collect()
    }

    /// The commands that have living processes, the oldest first.
    pub fn list(&self) -> Vec<RunningCommand> {
        let mut processes: Vec<_> = self.tables.lock().processes.values().cloned().collect();
        processes.sort_by_key(|process| process.running.started_ms);
        let processes_now = tree::ProcessTable::read();
        let describe = |ProcessTreeHandle { mut running, supervisor, .. }| {
            // A daemon's shell is gone, so its id would name nothing.
            if running.daemon
                && let Some(child) = supervisor.and_then(|supervisor| processes_now.first_child(supervisor))
            {
                running.pid = child.as_raw_pid().cast_unsigned();
            }
            running
        };
        processes.into_iter().map(describe).collect()
    }

    /// Ends the chosen commands, and says how many there were once their processes are gone.
    pub async fn kill(&self, chosen: impl Fn(&RunningCommand) -> bool) -> usize {
        let chosen_processes: Vec<_> =
            self.tables.lock().processes.values().filter(|it| chosen(&it.running)).cloned().collect();
        for process in chosen_processes.iter() {
            process.end_request.cancel();
        }
        for process in &chosen_processes {
            process.exited.cancelled().await;
        }
        chosen_processes.len()
    }

    /// Ends all commands, and refuses new effects.
    pub async fn close(&self) {
        self.tables.lock().closed = true;
        self.kill(|_| true).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_so_many_effects_are_held_or_remembered() {
        let folder = tempfile::tempdir().unwrap();
        let effects = Effects::new(folder.path().into());
        let refusal = |id| effects.register_if_new(id).err().map(|error| error.to_string()).unwrap_or_default();
        (0..MAX_HELD).for_each(|number| assert!(effects.register_if_new(&number.to_string()).unwrap().is_some()));
        assert!(refusal("more").contains("too many commands"));
        (0..2).for_each(|number| effects.release(&number.to_string()));
        assert_eq!(refusal("more"), "");

        effects.tables.lock().spent.extend((2..MAX_SPENT as u128).map(|id| (id.to_be_bytes(), SpentReason::Released)));
        assert!(refusal("last").contains("drover stop --all"));
        assert!(effects.register_if_new("0").unwrap().is_none());
    }
}
