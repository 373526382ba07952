//! Where checkpoints, worktrees and guards meet. All that changes files goes through here, so that each of the three
//! knows whose work it is. It blocks.
//!
//! An *author* is whatever changes files for a time: the checkpoints attribute changes to it. An *exemption* keeps the
//! guards from reverting changes that a person has approved.
//!
//! An author's `exclusive` paths are those that nobody else changes meanwhile. An [`Authorship`] names the ancestors of
//! a session, whose changes they are too. A *loss* is a change that no rewind can take back. To *tidy* is to remove old
//! checkpoints and unused copies.
//!
//! A [`Restore`] asks for a rewind, and a [`Comparison`] lists what that takes back. A worktree's `record` is what is
//! stored about it; its `own_paths` are the paths in the user's repository that belong to it.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::{Value, to_value};

use super::guards::{Exemption, Guards};
use crate::{
    checkpoints::{Author, Checkpoints},
    files::open_no_follow,
    sandbox::{SandboxSpec, Sandboxes},
    wire::{self, Access, Authorship, Comparison, Mechanism, Outcome, Restore, TurnStart, WorktreeAction, Write},
    worktrees::{self, Lock, Worktree},
};

pub struct Undo {
    pub checkpoints: Checkpoints,
    guards: Arc<Guards>,
    sandboxes: Arc<Sandboxes>,
    home: PathBuf,
    /// The executor's name.
    name: String,
    /// The folder in which a write of several files notes its steps, in case the executor dies between them.
    write_records: PathBuf,
    /// Numbers the keys under which Drover's own work is an author.
    next_number: AtomicU64,
    /// The bound on the checkpoints' size, as the latest turn has set it.
    max_bytes: Mutex<u64>,
    wants_tidying: AtomicBool,
    tidying: Mutex<()>,
}

impl Undo {
    pub fn new(
        home: PathBuf,
        name: String,
        write_records: PathBuf,
        guards: Arc<Guards>,
        sandboxes: Arc<Sandboxes>,
    ) -> Self {
        Self {
            checkpoints: Checkpoints::new(&home, &name),
            guards,
            sandboxes,
            home,
            name,
            write_records,
            next_number: AtomicU64::new(0),
            max_bytes: Mutex::new(u64::MAX),
            wants_tidying: AtomicBool::new(false),
            tidying: Mutex::default(),
        }
    }

    pub fn begin_turn(&self, start: &TurnStart) -> io::Result<Vec<String>> {
        *self.max_bytes.lock() = start.max_bytes;
        for folder in start.folders.iter() {
            self.sync_worktree(folder);
        }
        self.checkpoints.begin_turn(start)
    }

    /// What changes from now on, until [`Self::end`] with the same key, is the session's. `sandbox` is the one that
    /// the work runs in, if the executor runs it in one.
    pub fn begin(
        &self,
        key: &str,
        session: &str,
        authorship: &Authorship,
        cwd: &Path,
        is_in_background: bool,
        sandbox: Option<&SandboxSpec>,
    ) {
        self.sync_worktree(cwd);
        let author = Author {
            is_in_background,
            path_access: sandbox.map(enforced_access).unwrap_or_default(),
            ..self.checkpoints.author(session_and_ancestors(session, authorship), cwd)
        };
        // `set_author` first saves what has changed so far, and with `may_write` also a folder that has never been
        // saved. If saving fails, the work still runs, since it may be what frees disk space. The session is told.
        if let Err(error) = self.checkpoints.set_author(key, Some(author), authorship.may_write) {
            self.checkpoints.note_loss(session, cwd, error.to_string());
        }
    }

    pub fn end(self: &Arc<Self>, key: &str, session: &str, cwd: &Path) {
        if let Err(error) = self.checkpoints.remove_author(key) {
            self.checkpoints.note_loss(session, cwd, error.to_string());
        }
        self.sync_worktree(cwd);
        if self.checkpoints.needs_tidying() {
            self.tidy_soon();
        }
    }

    /// Makes a write of the file tools. Its files are known, so it can be told apart from concurrent work.
    pub fn write(&self, key: &str, write: Write, content: &[u8]) -> Outcome {
        let session = write.session.clone();
        let paths: Vec<_> = write.files.iter().map(|file| file.path.clone()).collect();
        let Some(first) = paths.first() else { return Outcome::Written { note: write.note } };
        // For each path, the topmost file or folder that the write will create.
        let first_missing = paths.iter().filter_map(|path| path.ancestors().take_while(|above| !above.exists()).last());
        let exclusive = first_missing.map(Path::to_owned).chain(paths.iter().cloned()).collect();
        let sessions = self.checkpoints.author(session_and_ancestors(&session, &write.authorship), first).sessions;
        let begun = self.checkpoints.set_author(
            key,
            Some(Author { sessions, exclusive, ..Author::default() }),
            /* may_write */ true,
        );
        // The paths that lie where no checkpoint looks, each with the reason why a rewind could not take it back.
        let uncovered: Vec<_> =
            paths.iter().filter_map(|path| Some((path, self.checkpoints.prepare_write(&session, path)?))).collect();
        let outcome = self.guards.write(write, content, &self.write_records);
        match self.checkpoints.remove_author(key).and(begun) {
            Err(error) => {
                for path in &paths {
                    self.checkpoints.note_loss(&session, path, error.to_string());
                }
            }
            Ok(()) if matches!(outcome, Outcome::Written { .. }) => {
                for (path, why) in uncovered {
                    if !path.starts_with(self.home.join("scratch")) {
                        self.checkpoints.note_uncovered_write(&session, path, why);
                    }
                }
            }
            Ok(()) => {}
        }
        outcome
    }

    pub fn restore(&self, restore: &Restore) -> io::Result<Comparison> {
        let restored = self.checkpoints.restore(restore, |paths, work| self.with_exemption(paths, work));
        for folder in restore.selection.folders.iter() {
            self.sync_worktree(folder);
        }
        restored
    }

    /// Drops a deleted session's checkpoints, and frees their room soon after.
    pub fn forget(self: &Arc<Self>, session: &str) {
        if self.checkpoints.forget(session) {
            self.tidy_soon();
        }
    }

    pub fn tidy(&self, age: Duration, max_bytes: u64) -> io::Result<u64> {
        worktrees::tidy(&self.home, age);
        self.checkpoints.tidy(age, max_bytes)
    }

    /// Has the checkpoints tidied in the background. Callers that ask while one round runs share the next.
    fn tidy_soon(self: &Arc<Self>) {
        if !self.wants_tidying.swap(true, Relaxed) {
            let undo = self.clone();
            std::thread::spawn(move || {
                let _alone = undo.tidying.lock();
                undo.wants_tidying.store(false, Relaxed);
                let max_bytes = *undo.max_bytes.lock();
                // The next round tries again.
                let _ = undo.checkpoints.tidy(Duration::MAX, max_bytes);
            });
        }
    }

    pub fn worktrees(&self, age: Duration) -> Vec<(String, PathBuf)> {
        worktrees::list(&self.home, &self.name, age)
    }

    /// Carries out one action on a worktree, and gives its answer as JSON.
    pub fn worktree(&self, asked: &wire::Worktree, action: &WorktreeAction) -> io::Result<Value> {
        let lock = if action.only_reads() { Lock::Shared } else { Lock::Exclusive };
        let mut tree = Worktree::open(&self.home, &self.name, self.sandboxes.clone(), asked, lock)?;
        let own_paths = tree.record.own_paths();
        let git_folder = vec![tree.record.git_folder.clone()];
        // The actions that change the worktree's files need these as well.
        let checkout = vec![tree.path.clone(), tree.record.git_folder.clone()];
        let with_checkout = [&own_paths[..], &checkout].concat();
        Ok(match action {
            WorktreeAction::Create(new) => to_value(self.unguarded(own_paths, git_folder, || tree.create(new))?)?,
            WorktreeAction::Diff { trusts_own_refs } => to_value(tree.diff(*trusts_own_refs)?)?,
            WorktreeAction::HasWork => to_value(tree.has_work()?)?,
            WorktreeAction::Inspect { check_command } => to_value(tree.inspect(check_command.as_deref())?)?,
            WorktreeAction::Facts => to_value(tree.facts()?)?,
            WorktreeAction::FindInBase { texts } => to_value(tree.find_in_base(texts)?)?,
            WorktreeAction::ConflictsWith { session } => to_value(tree.conflicts_with(session)?)?,
            WorktreeAction::Commit { message, is_forced, check_command } => {
                to_value(self.as_drover(own_paths, || tree.commit(message, *is_forced, check_command.as_deref()))?)?
            }
            WorktreeAction::Update { source, is_dry_run, check_command } => {
                let update = || tree.update(source, *is_dry_run, check_command.as_deref());
                to_value(self.unguarded(with_checkout, checkout, update)?)?
            }
            WorktreeAction::NoteSetup(stage) => to_value(tree.note_setup(*stage)?)?,
            WorktreeAction::StartFrom { commit } => {
                to_value(self.unguarded(with_checkout, checkout, || tree.start_from(commit))?)?
            }
            WorktreeAction::Revert { path, hunk, tree: shown } => {
                to_value(self.unguarded(with_checkout, checkout, || tree.revert(path, hunk.as_deref(), shown))?)?
            }
            WorktreeAction::Remove(removal) => {
                to_value(self.unguarded(own_paths, git_folder, || tree.remove(removal))?)?
            }
            WorktreeAction::KnownCommits => to_value(tree.known_commits()?)?,
            WorktreeAction::HasCommit { commit } => to_value(tree.has_commit(commit)?)?,
            WorktreeAction::IsAncestor { ancestor, of } => to_value(tree.is_ancestor(ancestor, of)?)?,
            WorktreeAction::ReceivePack { transfer, tip } => to_value(tree.receive_pack(transfer, tip)?)?,
            WorktreeAction::Pack { commits, transfer } => to_value(tree.pack(commits, transfer)?)?,
            WorktreeAction::ListContents { commits, transfer } => to_value(tree.list_contents(commits, transfer)?)?,
            WorktreeAction::LfsObject { oid, transfer } => to_value(tree.lfs_object(oid, transfer)?)?,
            WorktreeAction::Merge(merge) => {
                // The merge calls this with the folder that is to change, the paths in it, and the work of changing
                // them.
                let around = |top: &Path, paths, work: &mut dyn FnMut() -> io::Result<()>| {
                    let mut author = self.checkpoints.author(merge.authors.clone(), top);
                    author.folders.push(top.to_owned());
                    self.as_author(author, || self.with_exemption(paths, work))
                };
                to_value(self.as_drover(own_paths, || tree.merge(merge, around))?)?
            }
        })
    }

    /// Brings the refs of the worktree that holds a folder in step with the user's.
    fn sync_worktree(&self, folder: &Path) {
        let Some(asked) = worktrees::needing_sync(&self.home, folder) else { return };
        // If it fails, it is tried again around the next command. A merge does not depend on it.
        if let Ok(mut tree) = Worktree::open(&self.home, &self.name, self.sandboxes.clone(), &asked, Lock::Exclusive) {
            let mut paths = tree.record.own_paths();
            paths.push(tree.record.git_folder.join("packed-refs"));
            let _ = self.as_drover(paths, || tree.sync());
        }
    }

    /// Runs work that makes Drover's own changes at these paths, which count as no session's.
    fn as_drover<T>(&self, paths: Vec<PathBuf>, work: impl FnOnce() -> T) -> T {
        self.as_author(Author { exclusive: paths.into_iter().collect(), ..Author::default() }, work)
    }

    /// Like [`Self::as_drover`], and no guard puts back what the work changes at the `exempt` paths.
    fn unguarded<T>(&self, paths: Vec<PathBuf>, exempt: Vec<PathBuf>, work: impl FnOnce() -> T) -> T {
        self.as_drover(paths, || self.with_exemption(exempt, work))
    }

    fn as_author<T>(&self, author: Author, work: impl FnOnce() -> T) -> T {
        let key = format!("drover {}", self.next_number.fetch_add(1, Relaxed));
        // A folder that cannot be saved is named in the turns that work in it.
        let _ = self.checkpoints.set_author(&key, Some(author), /* may_write */ true);
        let done = work();
        let _ = self.checkpoints.remove_author(&key);
        done
    }

    /// Runs work that makes changes which a person has asked for, so that no guard puts them back.
    fn with_exemption<T>(&self, paths: Vec<PathBuf>, work: impl FnOnce() -> T) -> T {
        let exemption = self.guards.begin_exemption(Exemption { session: None, paths });
        let done = work();
        self.guards.end_exemption(exemption);
        done
    }
}

/// A sandbox's access to paths, without the restrictions that it does not enforce. A missing path can get no mount, and
/// Landlock keeps only the `unwritable` paths read-only: those that a rule of the policy denies.
fn enforced_access(sandbox: &SandboxSpec) -> BTreeMap<PathBuf, Access> {
    let mut path_access = sandbox.path_access.clone();
    path_access.retain(|path, access| {
        let can_be_enforced = sandbox.mechanism != Mechanism::Landlock || sandbox.unwritable.contains(path);
        *access == Access::Write || (can_be_enforced && open_no_follow(path).is_ok())
    });
    path_access
}

fn session_and_ancestors(session: &str, authorship: &Authorship) -> Vec<String> {
    [session.to_owned()].into_iter().chain(authorship.ancestors.iter().cloned()).collect()
}
