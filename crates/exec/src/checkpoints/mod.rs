//! Checkpoints: which changes each session has made to the files, and taking back those alone.
//!
//! A [`Tracker`] keeps a saved copy of one folder, and attributes each change to whoever was at work then. The changes
//! go to the log of the session's turn. A diff reads those logs, and a rewind applies their inverse. All of it blocks.
//!
//! An [`Author`] is whatever is at work on the files, such as a command. A *loss* is a change that no rewind can take
//! back. The [`Journal`] holds the logs, and the [`ObjectStore`] the files' contents.
//!
//! A *root* is a tracked folder. The `private_paths` in it, such as credentials, are never saved.
//!
//! A tracker's `folder.tree` is the saved state of each path. `folder.is_saved` is false until the folder's files have
//! been saved for the first time.

mod apply;
mod coverage;
mod diff;
mod diff_git;
mod entry;
mod folder;
mod format1;
mod git_files;
mod history;
mod index;
mod invert;
mod journal;
mod lines;
mod objects;
mod plan;
mod plan_git;
mod rewind;
mod scan;
#[cfg(test)]
mod tests;
mod tidy;
mod tracker;
mod tree;
mod unchanged;

use std::{
    collections::{BTreeSet, HashMap},
    fs, io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;

pub(crate) use self::tracker::Author;
use self::{
    folder::SaveOptions,
    journal::{ChangeSet, Journal},
    objects::ObjectStore,
    scan::{LIMITS, Limits},
    tracker::{Stores, Tracker},
};
use crate::{
    files::{self, failed_to},
    wire::{Reason, TurnStart, UnrestorablePath, digest},
};

/// How many folders that nobody works in stay in memory, and for how long.
const MAX_IDLE: usize = 16;
const IDLE_LIFETIME: Duration = Duration::from_mins(10);
/// After this many bytes of new copies, those that nothing needs are removed.
const TIDY_AFTER_BYTES: u64 = 256 << 20;
/// How many paths that cannot be brought back are named in one turn.
const MAX_LOSSES: usize = 20;

pub(crate) struct Checkpoints {
    /// Holds a file for each folder, with its saved state.
    folders: PathBuf,
    /// Holds the git stores in which earlier releases kept their checkpoints.
    format1: PathBuf,
    objects: ObjectStore,
    journal: Journal,
    /// The bounds on a scan's entries and depth.
    limits: Limits,
    /// The trackers that are in memory, by their folders.
    trackers: Mutex<HashMap<PathBuf, Arc<Mutex<Tracker>>>>,
    /// The authors that are at work, by the key that was given to [`Self::set_author`].
    authors: Mutex<HashMap<String, Arc<Author>>>,
    losses: Mutex<HashMap<String, Losses>>,
    /// Held by a diff, a rewind and the tidying, which must not remove what the other two are using.
    rewinding: Mutex<()>,
}

/// One session's losses in its present turn.
#[derive(Default)]
struct Losses {
    /// The paths that have been reported, so that none is reported twice.
    named: BTreeSet<PathBuf>,
    /// The reports that the session has yet to fetch.
    unfetched: Vec<UnrestorablePath>,
}

impl Checkpoints {
    /// `name` is the executor's, so that no other executor writes to the same store.
    pub fn new(home: &Path, name: &str) -> Self {
        let all = home.join("checkpoints");
        let own = all.join(name);
        Self {
            folders: own.join("folders"),
            objects: ObjectStore::new(own.join("objects")),
            journal: Journal::new(own.join("sessions")),
            format1: all,
            limits: LIMITS,
            trackers: Mutex::default(),
            authors: Mutex::default(),
            losses: Mutex::default(),
            rewinding: Mutex::default(),
        }
    }

    /// Opens a turn's checkpoint. It copies nothing: that waits until something is about to write. Gives warnings.
    pub fn begin_turn(&self, start: &TurnStart) -> io::Result<Vec<String>> {
        self.losses.lock().entry(start.session.clone()).and_modify(|losses| losses.named.clear());
        self.record_changes(&start.session)?;
        let opened = self.journal.begin(start, start.folders.clone());
        let scanned = opened.and_then(|()| self.scan_first(start));
        if scanned.is_err() {
            // The turn then gets a checkpoint that covers no folder.
            let _ = self.journal.begin(start, Vec::new());
        }
        scanned
    }

    /// Checks that a turn's folders can be saved. Gives a warning for each subfolder that has too many files.
    fn scan_first(&self, TurnStart { folders, private_paths, max_bytes, .. }: &TurnStart) -> io::Result<Vec<String>> {
        // The budget is how many bytes of copies the disk has room for.
        if self.objects.budget(u64::MAX)?.is_spent() {
            return Err(io::Error::other("the disk that holds Drover's home is nearly full"));
        }
        let mut warnings = Vec::new();
        for root in folders {
            // A folder that is missing has nothing to save, so that is no error.
            if root.exists() {
                fs::read_dir(root).map_err(failed_to("read", root))?;
            }
            let private_paths = private_paths.iter().filter(|path| path.starts_with(root)).cloned().collect();
            let options = SaveOptions { root: root.clone(), private_paths, max_bytes: *max_bytes };
            let tracker = self.tracker(root, Some(options.clone())).ok_or(io::ErrorKind::NotFound)?;
            let mut tracker = tracker.lock();
            tracker.folder.options = options;
            warnings.extend(tracker.folder.scan_first()?.iter().map(|folder| too_large(folder)));
        }
        Ok(warnings)
    }

    /// An author for a session's work anywhere in its folders. `sessions` is that session and then its ancestors. The
    /// author's `exclusive` paths are those that nobody else changes meanwhile.
    pub fn author(&self, mut sessions: Vec<String>, cwd: &Path) -> Author {
        let current_turn = sessions.first().and_then(|session| self.journal.current_turn(session));
        let folders = current_turn.map_or_else(|| vec![cwd.to_owned()], |current_turn| current_turn.roots.clone());
        // A worktree's git folder lies within that of its repository.
        let exclusive: BTreeSet<_> =
            folders.iter().filter(|folder| crate::worktrees::is_private_git_folder(folder)).cloned().collect();
        // What a child does in a worktree of its own is not its parent's to take back.
        let shares_them = |session: &String| {
            self.journal
                .current_turn(session)
                .is_some_and(|current_turn| exclusive.iter().all(|it| current_turn.roots.contains(it)))
        };
        sessions.retain(|session| exclusive.is_empty() || shares_them(session));
        Author { sessions, folders, exclusive, ..Author::default() }
    }

    /// Says who is at work under `key` from now on. What has changed until now is saved first, and logged for those who
    /// were at work. `may_write` also saves a folder of the author's session that has never been saved.
    pub fn set_author(&self, key: &str, author: Option<Author>, may_write: bool) -> io::Result<()> {
        let author = author.map(Arc::new);
        let earlier = self.authors.lock().get(key).cloned();
        if author.is_none() && earlier.is_none() {
            return Ok(());
        }
        let own_roots = author
            .as_ref()
            .and_then(|author| self.journal.current_turn(author.sessions.first()?))
            .map(|current_turn| current_turn.roots.clone());
        let own_roots = own_roots.unwrap_or_default();
        for root in &own_roots {
            self.tracker(root, author.as_ref().and_then(|author| self.options_of(author.sessions.first()?, root)));
        }
        match &author {
            Some(author) => self.authors.lock().insert(key.to_owned(), author.clone()),
            None => self.authors.lock().remove(key),
        };
        let old_and_new = || earlier.iter().chain(&author);
        let paths: BTreeSet<_> = old_and_new().flat_map(|author| author.exclusive.iter().cloned()).collect();
        let loaded: Vec<_> =
            self.trackers.lock().iter().map(|(root, tracker)| (root.clone(), tracker.clone())).collect();
        let mut result = Ok(());
        for (root, tracker) in loaded.into_iter().filter(|(root, _)| old_and_new().any(|author| author.touches(root))) {
            let mut tracker = tracker.lock();
            let mut is_up_to_date = true;
            if tracker.folder.is_saved || (may_write && own_roots.contains(&root)) {
                // The first author forces a whole update, or a person's earlier changes would count as that author's.
                let is_first = author.as_ref().is_some_and(|it| !it.folders.is_empty()) && !tracker.has_unlogged_work();
                let was_saved = tracker.folder.is_saved;
                let mut updated = self.update(&mut tracker, is_first, &paths);
                // The first save of a large folder takes seconds. What a person has edited meanwhile is not the new
                // author's.
                if !was_saved && updated.is_ok() {
                    updated = self.update(&mut tracker, is_first, &paths);
                }
                is_up_to_date = matches!(updated, Ok(true));
                result = result.and(updated.map(drop));
            }
            tracker.set_author(key, author.clone().filter(|author| author.touches(&root)), is_up_to_date);
        }
        result
    }

    /// Says that the work under `key` has ended, and logs what it has changed.
    pub fn remove_author(&self, key: &str) -> io::Result<()> {
        self.set_author(key, None, /* may_write */ false)
    }

    fn options_of(&self, session: &str, root: &Path) -> Option<SaveOptions> {
        let current_turn = self.journal.current_turn(session)?;
        Some(SaveOptions {
            root: root.to_owned(),
            private_paths: current_turn.private_paths.clone(),
            max_bytes: current_turn.max_bytes,
        })
    }

    /// Says that no call waits for the work under `key` any longer, so a person may be at work beside it.
    pub fn move_to_background(&self, key: &str) -> io::Result<()> {
        let Some(author) = self.authors.lock().get(key).cloned() else { return Ok(()) };
        self.set_author(key, Some(Author { is_in_background: true, ..(*author).clone() }), /* may_write */ false)
    }

    /// Logs what a session has changed, also where that takes a slow scan.
    pub fn record_changes(&self, session: &str) -> io::Result<()> {
        for root in self.journal.current_turn(session).iter().flat_map(|current_turn| &current_turn.roots) {
            if let Some(tracker) = self.tracker(root, None) {
                let mut tracker = tracker.lock();
                if tracker.has_unlogged_work() {
                    self.update(&mut tracker, /* is_forced */ true, &BTreeSet::new())?;
                }
            }
        }
        Ok(())
    }

    /// Brings a tracker up to date, and says whether it has found all that differs. Unless `is_forced`, a folder that
    /// is slow to scan is only looked at in `paths`.
    fn update(&self, tracker: &mut Tracker, is_forced: bool, paths: &BTreeSet<PathBuf>) -> io::Result<bool> {
        let (is_complete, losses) =
            tracker.update(Stores { objects: &self.objects, journal: &self.journal }, is_forced, paths)?;
        for loss in losses {
            self.note_loss(&loss.session, &loss.path, loss.why);
        }
        Ok(is_complete)
    }

    /// Notes a change that cannot be taken back, to tell the session. Each path is named once in a turn. A session that
    /// has switched checkpoints off is not told.
    pub fn note_loss(&self, session: &str, path: &Path, mut why: String) {
        if self.journal.current_turn(session).is_some() {
            let mut all = self.losses.lock();
            let own = all.entry(session.to_owned()).or_default();
            if own.named.len() < MAX_LOSSES && own.named.insert(path.to_owned()) {
                if own.named.len() == MAX_LOSSES {
                    why += ". To see other such changes in this turn, run `drover diff`";
                }
                own.unfetched
                    .push(UnrestorablePath { path: path.display().to_string(), reason: Reason::NotSaved(why) });
            }
        }
    }

    /// Why a rewind could not take back a tool's write to this path, if it lies where no checkpoint looks.
    /// Call it before the write, since it keeps a plain copy of a file in the workspace.
    pub fn prepare_write(&self, session: &str, path: &Path) -> Option<String> {
        let current_turn = self.journal.current_turn(session)?;
        let Some(root) = current_turn.roots.iter().find(|root| path.starts_with(root)) else {
            return Some("it is outside the workspace".to_owned());
        };
        let tracker = self.tracker(root, None)?;
        // An entry is `skipped` if it is a folder whose contents are not saved, such as `node_modules`.
        let is_skipped =
            |above: &Path| tracker.lock().folder.tree.get(above).is_some_and(|it| it.record.entry.skipped().is_some());
        if !path.ancestors().any(is_skipped) {
            return None;
        }
        let copies = self.journal.log(session, &current_turn.checkpoint).with_extension(rewind::COPIES_EXTENSION);
        let copy = copies.join("earlier").join(path.strip_prefix("/").unwrap_or(path));
        let keep = || {
            let mut original = files::open(path)?;
            copy.parent().map_or(Ok(()), fs::create_dir_all)?;
            io::copy(&mut original, &mut fs::File::create_new(&copy)?)
        };
        let kept = if keep().is_ok() || copy.exists() {
            format!("; its earlier content is in {}", copy.display())
        } else {
            String::new()
        };
        Some(format!("it is in a folder that checkpoints exclude{kept}"))
    }

    /// Records a write for which [`Self::prepare_write`] has given a reason.
    pub fn note_uncovered_write(&self, session: &str, path: &Path, why: String) {
        let Some(current_turn) = self.journal.current_turn(session) else { return };
        self.note_loss(session, path, why.clone());
        let left = UnrestorablePath { path: path.display().to_string(), reason: Reason::NotSaved(why) };
        // A `ChangeSet` is one line of the turn's log. Its `uncovered` paths are writes that no tracker sees.
        let set = ChangeSet { uncovered: vec![left], ..ChangeSet::default() };
        // The session has been told in any case.
        let _ = lines::encode([set])
            .and_then(|line| lines::append(&self.journal.log(session, &current_turn.checkpoint), &line));
    }

    /// What a session has destroyed since the last call, and cannot be brought back.
    pub fn take_losses(&self, session: &str) -> Vec<UnrestorablePath> {
        self.losses.lock().get_mut(session).map(|losses| std::mem::take(&mut losses.unfetched)).unwrap_or_default()
    }

    /// Gives a fork the checkpoints of its source.
    pub fn share(&self, from: &str, to: &str, checkpoints: &[String]) -> io::Result<()> {
        self.journal.share(from, to, checkpoints)
    }

    /// Drops a session's checkpoints, and says whether it had any. [`Self::tidy`] then frees their room.
    pub fn forget(&self, session: &str) -> bool {
        self.losses.lock().remove(session);
        self.journal.forget(session)
    }

    pub fn needs_tidying(&self) -> bool {
        self.objects.added.load(Relaxed) > TIDY_AFTER_BYTES
    }

    fn state_file_of(&self, root: &Path) -> PathBuf {
        self.folders.join(&digest(root.as_os_str().as_bytes())[..32])
    }

    /// A folder's tracker, which is loaded if need be. `None` if the folder has never been saved, and there are no
    /// `options` for it.
    fn tracker(&self, root: &Path, options: Option<SaveOptions>) -> Option<Arc<Mutex<Tracker>>> {
        if let Some(tracker) = self.trackers.lock().get(root) {
            return Some(tracker.clone());
        }
        // Outside the lock, since a large one takes a while to read.
        let mut opened = Tracker::open(self.state_file_of(root), options, self.limits)?;
        let mut trackers = self.trackers.lock();
        for (key, author) in self.authors.lock().iter().filter(|(_, author)| author.touches(root)) {
            opened.add_running_author(key, author.clone());
        }
        let idle_since = |tracker: &Arc<Mutex<Tracker>>| {
            if Arc::strong_count(tracker) > 1 {
                return None;
            }
            let tracker = tracker.try_lock()?;
            (!tracker.is_in_use()).then_some(tracker.used_at)
        };
        let mut idle: Vec<_> =
            trackers.iter().filter_map(|(root, tracker)| Some((idle_since(tracker)?, root.clone()))).collect();
        idle.sort_by(|one, other| other.cmp(one));
        for (position, (used_at, root)) in idle.iter().enumerate() {
            if position >= MAX_IDLE || used_at.elapsed() > IDLE_LIFETIME {
                trackers.remove(root);
            }
        }
        Some(trackers.entry(root.to_owned()).or_insert_with(|| Arc::new(Mutex::new(opened))).clone())
    }
}

fn too_large(folder: &Path) -> String {
    format!("{} has too many files, so changes in it are not tracked and cannot be undone", folder.display())
}
