//! One command's dealings with the guards and the checkpoints, from its start to its end.

use std::{io, path::PathBuf, sync::Arc};

use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    State,
    guards::{Active, Excuse, Guards},
    supervisor::Job,
    undo::Undo,
};
use crate::{
    guard::Depth,
    wire::{Command, Launch, Mechanism, Stdin},
};

pub struct Guarding {
    guards: Arc<Guards>,
    undo: Arc<Undo>,
    /// The id of its effect.
    id: String,
    /// Its session and its folder, while the changes to the files count as its own.
    author: Option<(String, PathBuf)>,
    guard: Option<Arc<Active>>,
    /// The number of the excuse for what a person has let it change.
    excuse: Option<u64>,
    /// How far its guard goes while it runs.
    depth: Arc<Mutex<Depth>>,
}

impl Guarding {
    pub fn new(state: &State, id: &str) -> Self {
        Self {
            guards: state.guards.clone(),
            undo: state.undo.clone(),
            id: id.to_owned(),
            author: None,
            guard: None,
            excuse: None,
            depth: Arc::new(Mutex::new(Depth::KnownFiles)),
        }
    }

    pub async fn begin(&mut self, command: &Command, launch: Option<&Launch>, job: &Job) -> io::Result<()> {
        let is_detached = launch.is_some() || !matches!(command.input, Stdin::Text(_));
        if is_detached {
            // An agent may be in the middle of a rebase. That is checked after each of its calls.
            *self.depth.lock() = if launch.is_some() { Depth::NewRepositories } else { Depth::RebaseSteps };
        }
        if let Some(authorship) = command.authorship.clone() {
            let undo = self.undo.clone();
            let id = self.id.clone();
            let (session, cwd) = self.author.insert((command.session.clone(), command.cwd.clone())).clone();
            spawn_blocking(move || undo.begin(&id, &session, &authorship, &cwd, is_detached)).await?;
        }
        let mut excused = None;
        if let Some(sandbox) = command.sandbox.clone().or_else(|| launch?.own_sandbox.clone()) {
            // An agent's own sandbox is bubblewrap.
            let mounts = job.sandbox.as_ref().is_none_or(|spec| spec.mechanism != Mechanism::Landlock);
            let guards = self.guards.clone();
            let session = command.session.clone();
            self.guard = spawn_blocking(move || guards.begin(&session, &sandbox, mounts)).await??;
            excused = self.guard.as_ref().map(|guard| Excuse { session: None, paths: guard.granted() });
        } else if command.is_trusted && !self.guards.is_idle() {
            excused = Some(Excuse { session: Some(command.session.clone()), paths: vec!["/".into()] });
        }
        // An excuse that lasted as long as a service would switch the guards off.
        if let Some(excuse) = excused.filter(|excuse| !is_detached && !excuse.paths.is_empty()) {
            let guards = self.guards.clone();
            self.excuse = Some(spawn_blocking(move || guards.excuse(excuse)).await?);
        }
        Ok(())
    }

    /// Checks while the command runs, until the handle is dropped. `end` ends a command that goes on planting.
    pub fn patrol(&self, end: CancellationToken) -> Option<AbortOnDropHandle<()>> {
        let depth = self.depth.clone();
        let patrol = self.guards.clone().patrol(self.guard.clone()?, move || *depth.lock(), end);
        Some(AbortOnDropHandle::new(tokio::spawn(patrol)))
    }

    /// The command has finished, and left processes behind.
    pub async fn detach(&mut self) {
        *self.depth.lock() = Depth::RebaseSteps;
        self.run_check(self.guard.clone(), |guards, guard| guards.check(guard, Depth::RebaseSteps, None)).await;
        let undo = self.undo.clone();
        let id = self.id.clone();
        // If it fails, the next round finds the changes.
        let _ = spawn_blocking(move || undo.checkpoints.move_to_background(&id)).await;
    }

    /// Finishes guarding a command whose last process has gone.
    pub async fn end(&mut self) {
        let guard = self.guard.take();
        self.run_check(guard, Guards::end).await;
        // After the guard, so that what it has put back is no change.
        if let Some((session, cwd)) = self.author.take() {
            let undo = self.undo.clone();
            let id = self.id.clone();
            let _ = spawn_blocking(move || undo.end(&id, &session, &cwd)).await;
        }
    }

    async fn run_check(&mut self, guard: Option<Arc<Active>>, check: fn(&Guards, &Arc<Active>) -> bool) {
        let guards = self.guards.clone();
        let excuse = self.excuse.take();
        if guard.is_none() && excuse.is_none() {
            return;
        }
        let run_check = move || {
            if let Some(excuse) = excuse {
                guards.accept(excuse);
            }
            if let Some(guard) = guard {
                check(&guards, &guard);
            }
        };
        // It fails only if the executor is leaving, and then the next one makes the check.
        let _ = spawn_blocking(run_check).await;
    }
}
