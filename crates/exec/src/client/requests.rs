//! What can be asked of an executor.
//!
//! An [`Effect`] here names one command or file write, and the incarnation of the executor that may do it. The executor
//! keeps its result until it is acknowledged.
//!
//! A [`Target`] says which incarnation a request goes to, and whether one is started for it. `default_if_gone` gives an
//! empty answer if the executor has gone. A *daemon* is what a finished command has left running.
//!
//! A *link* is one open connection to the executor, and a *connector* keeps one open. A [`SandboxChoice`] lists the
//! sandbox mechanisms that the settings allow.
//!
//! [`Error::Unknown`] says that the effect's incarnation has gone, or that its result was acknowledged. The effect may
//! or may not have happened.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use super::{Error, Executor, Target, default_if_gone};
use crate::wire::{
    Chunk, Command, Effect, FolderFacts, FoundFiles, Gather, GatheredFiles, GitStatus, LinkSearch, Lookup, Notes,
    Outcome, ProbeRequest, Request, RunningCommand, SandboxChoice, SandboxReport, Search, SearchResult, Slice, Stat,
    WorkspaceLayout, Write,
};

/// Begins the id of a command that Drover runs for itself, and that no event names.
const INTERNAL_ID_PREFIX: &str = "own-";

impl Executor {
    /// The incarnation to name in a new effect's event. Starts the executor if need be.
    pub async fn incarnation(&self) -> Result<String, Error> {
        Ok(self.link(Target::StartIfNeeded).await?.incarnation.clone())
    }

    /// Waits for a link, for as long as the effect's result would be kept.
    pub async fn wait_for_link(&self, effect: &Effect) -> Result<(), Error> {
        default_if_gone(self.link(Target::Incarnation(&effect.incarnation)).await.map(drop))
    }

    /// Starts a command unless the effect has been seen before. Either way, [`follow`](Self::follow) it next.
    pub async fn start(&self, effect: &Effect, command: Command) -> Result<(), Error> {
        let request = Request::Start { effect: effect.id.clone(), command };
        self.ok_if_result_was_saved(effect, self.send_request(Target::Incarnation(&effect.incarnation), request).await)
            .await
    }

    /// Writes to a command's input, once for each key.
    pub async fn write_stdin(&self, effect: &Effect, key: &str, bytes: &[u8], closes: bool) -> Result<(), Error> {
        let request = Request::Feed { effect: effect.id.clone(), key: key.to_owned(), closes };
        self.send_with_bytes(Target::Incarnation(&effect.incarnation), request, bytes).await.map(|((), _)| ())
    }

    /// Waits for output at or after `offset`, or for the outcome.
    pub async fn follow(&self, effect: &Effect, offset: u64) -> Result<Chunk, Error> {
        let request = Request::Follow { effect: effect.id.clone(), offset };
        match self.send_with_bytes(Target::Incarnation(&effect.incarnation), request, &[]).await {
            Err(Error::Unknown) => self.read_saved_result(effect, offset).await,
            followed => followed.map(|(chunk, bytes)| Chunk { bytes, ..chunk }),
        }
    }

    /// Asks the present incarnation for a result that the effect's own incarnation saved before it exited.
    async fn read_saved_result(&self, effect: &Effect, offset: u64) -> Result<Chunk, Error> {
        let recalled =
            self.send_with_bytes(Target::StartIfNeeded, Request::Recall { effect: effect.clone(), offset }, &[]).await;
        recalled.map(|(chunk, bytes)| Chunk { bytes, ..chunk }).map_err(|_| Error::Unknown)
    }

    /// Turns [`Error::Unknown`] into success if the effect's incarnation saved its result before it exited.
    async fn ok_if_result_was_saved(&self, effect: &Effect, answer: Result<(), Error>) -> Result<(), Error> {
        match answer {
            Err(Error::Unknown) => self.read_saved_result(effect, u64::MAX).await.map(drop),
            other => other,
        }
    }

    /// Replaces, creates or removes files, all or none, keeping their modes. If the effect has been seen before, gives
    /// the outcome of that time.
    pub async fn write(&self, effect: &Effect, write: Write, content: &[u8]) -> Result<Outcome, Error> {
        let request = Request::Write { effect: effect.id.clone(), write };
        let sent = self.send_with_bytes(Target::Incarnation(&effect.incarnation), request, content).await;
        self.ok_if_result_was_saved(effect, sent.map(|((), _)| ())).await?;
        self.outcome(effect).await
    }

    /// Waits for the end of an effect, skipping its output.
    pub async fn outcome(&self, effect: &Effect) -> Result<Outcome, Error> {
        self.follow(effect, u64::MAX).await?.outcome.ok_or(Error::Unknown)
    }

    /// Returns once the effect's processes are gone. One that has not started never will. Its output can still be read.
    pub async fn cancel(&self, effect: &Effect) -> Result<(), Error> {
        let request = Request::Cancel { effect: effect.id.clone() };
        self.ok_if_result_was_saved(
            effect,
            self.send_request(Target::IncarnationWithTimeout(&effect.incarnation), request).await,
        )
        .await
    }

    /// Says that the result is committed, so the executor may drop it. It remembers the id, and never runs it again.
    pub async fn acknowledge(&self, effect: &Effect) -> Result<(), Error> {
        match self
            .send_request(Target::Incarnation(&effect.incarnation), Request::Release { effect: effect.id.clone() })
            .await
        {
            Err(Error::Unknown) => default_if_gone(
                self.send_request(Target::IfRunning, Request::ReleaseRecalled { effect: effect.clone() }).await,
            ),
            released => released,
        }
    }

    /// Acknowledges every effect but these, and ends those of them that still run (daemons stay). Call it at start-up,
    /// before any new effect; it is also what tells a waiting executor that its server is back. Starts no executor.
    pub async fn release_except(&self, keep: Vec<String>) -> Result<(), Error> {
        default_if_gone(self.send_request(Target::IfRunning, Request::ReleaseExcept { keep }).await)
    }

    /// The effects that have yet to be acknowledged, without Drover's own commands. Starts no executor.
    pub async fn unacknowledged_effects(&self) -> Result<Vec<Effect>, Error> {
        let (incarnation, ids): (String, Vec<String>) =
            default_if_gone(self.send_request(Target::IfRunning, Request::Held).await)?;
        Ok(ids
            .into_iter()
            .filter(|id| !id.starts_with(INTERNAL_ID_PREFIX))
            .map(|id| Effect { id, incarnation: incarnation.clone() })
            .collect())
    }

    /// Commands and daemons, oldest first. Starts no executor.
    pub async fn list(&self) -> Result<Vec<RunningCommand>, Error> {
        default_if_gone(self.send_request(Target::IfRunning, Request::List).await)
    }

    /// Ends the tree of one entry of [`list`](Self::list), and says whether there was one.
    pub async fn kill(&self, id: &str) -> Result<bool, Error> {
        Ok(default_if_gone::<usize>(
            self.send_request(Target::IfRunning, Request::Kill { effect: id.to_owned() }).await,
        )? > 0)
    }

    /// Ends a session's commands and daemons, and says how many there were.
    pub async fn kill_session(&self, session: &str) -> Result<usize, Error> {
        default_if_gone(
            self.send_request(Target::IfRunning, Request::KillSession { session: session.to_owned() }).await,
        )
    }

    /// What a session's commands have had reverted or have destroyed since the last call. Starts no executor.
    pub async fn take_notes(&self, session: &str) -> Result<Notes, Error> {
        default_if_gone(self.send_request(Target::IfRunning, Request::Notes { session: session.to_owned() }).await)
    }

    /// The executor's own variables. While its link is down, those that it had last.
    pub async fn variables(&self) -> Result<BTreeMap<String, String>, Error> {
        let Some(connector) = self.remote_connector() else {
            return self.send_request(Target::StartIfNeeded, Request::Variables).await;
        };
        let present = connector.current_link().map(|link| link.incarnation.clone());
        if let Some((incarnation, known)) = &*connector.variables.lock()
            && present.is_none_or(|present| present == *incarnation)
        {
            return Ok(known.clone());
        }
        let incarnation = self.incarnation().await?;
        let variables: BTreeMap<String, String> = self.send_request(Target::StartIfNeeded, Request::Variables).await?;
        *connector.variables.lock() = Some((incarnation, variables.clone()));
        Ok(variables)
    }

    /// Up to `limit` bytes of a regular file, and at most [`MAX_READ`](crate::files::MAX_READ).
    pub async fn read(&self, path: &Path, offset: u64, limit: usize) -> Result<Slice, Error> {
        let (slice, bytes) = self
            .send_with_bytes(Target::StartIfNeeded, Request::Read { path: path.into(), offset, limit }, &[])
            .await?;
        Ok(Slice { bytes, ..slice })
    }

    pub async fn stat(&self, path: &Path) -> Result<Stat, Error> {
        self.send_request(Target::StartIfNeeded, Request::Stat { path: path.into() }).await
    }

    /// The files that each lookup finds. The owner of `workspace` counts as the user.
    pub async fn look_up(&self, lookups: Vec<Lookup>, workspace: &Path) -> Result<Vec<FoundFiles>, Error> {
        self.send_request(Target::StartIfNeeded, Request::LookUp { lookups, workspace: workspace.into() }).await
    }

    /// The entries of a folder that have one of `names` in any case: in the order of `names`, exact spellings first.
    pub async fn entries_named(&self, folder: &Path, names: &[String]) -> Result<Vec<PathBuf>, Error> {
        self.send_request(Target::StartIfNeeded, Request::Named { folder: folder.into(), names: names.into() }).await
    }

    /// The names in a folder, in order, with a slash after each folder's.
    pub async fn entries(&self, folder: &Path) -> Result<Vec<String>, Error> {
        self.send_request(Target::StartIfNeeded, Request::Entries { folder: folder.into() }).await
    }

    pub async fn search(&self, search: Search) -> Result<SearchResult, Error> {
        self.send_request(Target::StartIfNeeded, Request::Search(search)).await
    }

    /// The other hard links of a file that belong to the project: none that git ignores, or that a tool has made.
    pub async fn hard_links(&self, search: LinkSearch) -> Result<Vec<PathBuf>, Error> {
        self.send_request(Target::StartIfNeeded, Request::HardLinks(search)).await
    }

    /// What `git status` says about a folder, whose path has been resolved. It runs nothing that the repository names.
    pub async fn git_status(&self, folder: &Path) -> Result<GitStatus, Error> {
        self.send_request(Target::StartIfNeeded, Request::GitStatus { folder: folder.into() }).await
    }

    /// What the system prompt says about a folder. Refused, in words for a person, if `folder` is not one.
    pub async fn folder_facts(&self, folder: &Path) -> Result<FolderFacts, Error> {
        self.send_request(Target::StartIfNeeded, Request::Facts { folder: folder.into() }).await
    }

    /// Finds and reads many small files in one request.
    pub async fn gather(&self, gather: Gather) -> Result<GatheredFiles, Error> {
        let (mut gathered, bytes): (GatheredFiles, _) =
            self.send_with_bytes(Target::StartIfNeeded, Request::Gather(gather), &[]).await?;
        let mut rest = &bytes[..];
        for file in &mut gathered.files {
            file.bytes = rest.split_off(..file.length).unwrap_or_default().to_vec();
        }
        Ok(gathered)
    }

    /// What the sandbox lacks on the executor's machine.
    pub async fn sandbox_report(&self, choice: SandboxChoice) -> Result<SandboxReport, Error> {
        self.send_request(Target::StartIfNeeded, Request::SandboxReport(choice)).await
    }

    /// Probes a workspace.
    pub async fn layout(&self, probe: ProbeRequest) -> Result<WorkspaceLayout, Error> {
        self.send_request(Target::StartIfNeeded, Request::Layout(probe)).await
    }

    /// Runs a command of Drover's own to its end, and gives its output if it succeeds.
    pub async fn run(&self, command: Command) -> Result<String, Error> {
        match self.run_to_end(command).await? {
            (Outcome::Exited { code: 0, .. }, output) => Ok(output),
            (Outcome::Exited { .. }, output) => Err(Error::Refused(output)),
            (other, output) => Err(Error::Refused(format!("{output} ({other:?})"))),
        }
    }

    /// Runs a command that no event names, and gives its outcome and output. Unlike an effect, it is ended if nobody
    /// waits for it.
    pub async fn run_to_end(&self, command: Command) -> Result<(Outcome, String), Error> {
        let id =
            format!("{INTERNAL_ID_PREFIX}{:x}", getrandom::u64().map_err(|error| Error::Refused(error.to_string()))?);
        let effect = Effect { id, incarnation: self.incarnation().await? };
        let mut output = Vec::new();
        let executor = self.clone();
        let to_release = effect.clone();
        let mut has_ended = scopeguard::guard(false, move |has_ended| {
            let release = async move {
                if !has_ended {
                    drop(executor.cancel(&to_release).await);
                }
                executor.acknowledge(&to_release).await
            };
            drop(tokio::runtime::Handle::try_current().map(|runtime| runtime.spawn(release)));
        });
        self.start(&effect, command).await?;
        let mut offset = 0;
        let outcome = loop {
            let chunk = self.follow(&effect, offset).await?;
            offset = chunk.offset + chunk.bytes.len() as u64;
            output.extend(chunk.bytes);
            if let Some(outcome) = chunk.outcome {
                break outcome;
            }
        };
        *has_ended = true;
        Ok((outcome, String::from_utf8_lossy(&output).trim().to_owned()))
    }
}
