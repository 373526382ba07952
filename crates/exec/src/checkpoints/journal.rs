//! The log of each turn's changes, and which turn each session is in.
//!
//! A session has a folder, with a log for each of its turns and rewinds. A checkpoint's id is the name of such a log.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{
    entry::{Change, Entry, any_path},
    lines,
};
use crate::{
    files,
    git::refs::Head,
    wire::{Left, TurnStart, digest},
};

const MARK: &str = "turn.json";
pub(super) const LOG: &str = "log";

/// The changes that one round has found in one folder.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct ChangeSet {
    pub root: PathBuf,
    /// Nobody but the session and its children was at work, as far as Drover can know.
    pub is_certain: bool,
    pub changes: Vec<Change>,
    /// The repositories that they concern, as they were afterwards.
    pub repositories: Vec<Repository>,
    /// The files that a tool has written where no checkpoint looks. A set that has these has nothing else.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub uncovered: Vec<Left>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Repository {
    #[serde(with = "any_path")]
    pub git_folder: PathBuf,
    pub head: Head,
    /// A ref that has no file of its own has its value there.
    pub packed_refs: Option<Entry>,
    /// If that file has changed, the refs that do have a file of their own.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub loose_refs: BTreeSet<String>,
}

/// The turn that a session is in, or was in last.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Mark {
    pub checkpoint: String,
    pub roots: Vec<PathBuf>,
    pub private: Vec<PathBuf>,
    pub max_bytes: u64,
    /// The roots of all its turns.
    pub all_roots: BTreeSet<PathBuf>,
}

pub(super) struct Journal {
    folder: PathBuf,
    marks: Mutex<HashMap<String, Option<Arc<Mark>>>>,
}

impl Journal {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, marks: Mutex::default() }
    }

    pub fn folder_of(&self, session: &str) -> PathBuf {
        self.folder.join(safe(session))
    }

    pub fn log(&self, session: &str, checkpoint: &str) -> PathBuf {
        self.folder_of(session).join(safe(checkpoint)).with_extension(LOG)
    }

    pub fn mark(&self, session: &str) -> Option<Arc<Mark>> {
        const MAX_CACHED: usize = 4096;
        let mut marks = self.marks.lock();
        if marks.len() >= MAX_CACHED {
            marks.clear();
        }
        let read = || read_mark(&self.folder_of(session)).filter(|mark| !mark.roots.is_empty()).map(Arc::new);
        marks.entry(session.to_owned()).or_insert_with(read).clone()
    }

    /// From now on the session's changes in these folders go to this checkpoint.
    pub fn begin(&self, start: &TurnStart, roots: Vec<PathBuf>) -> io::Result<()> {
        let TurnStart { session, checkpoint, max_bytes, .. } = start;
        let private =
            start.private.iter().filter(|path| roots.iter().any(|root| path.starts_with(root))).cloned().collect();
        // If this fails, the turn before must not get them.
        self.marks.lock().insert(session.to_owned(), None);
        let mut all_roots = read_mark(&self.folder_of(session)).unwrap_or_default().all_roots;
        all_roots.extend(roots.iter().cloned());
        let mark = Mark { checkpoint: checkpoint.to_owned(), roots, private, max_bytes: *max_bytes, all_roots };
        lines::replace(&self.folder_of(session).join(MARK), &lines::encode([&mark])?)?;
        if !mark.roots.is_empty() {
            lines::create(&self.log(session, checkpoint))?;
            self.marks.lock().insert(session.to_owned(), Some(Arc::new(mark)));
        }
        Ok(())
    }

    /// `None` if the checkpoint is no longer kept.
    pub fn read(&self, session: &str, checkpoint: &str) -> io::Result<Option<Vec<ChangeSet>>> {
        match read_log(&self.log(session, checkpoint)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => read.map(Some),
        }
    }

    /// Gives a fork the checkpoints of its source, which then stay until both have been deleted.
    pub fn share(&self, from: &str, to: &str, checkpoints: &[String]) -> io::Result<()> {
        let all_roots = read_mark(&self.folder_of(from)).unwrap_or_default().all_roots;
        if !self.folder_of(to).exists() {
            lines::replace(&self.folder_of(to).join(MARK), &lines::encode([Mark { all_roots, ..Mark::default() }])?)?;
        }
        for checkpoint in checkpoints {
            // It fails for one that is no longer kept, or is there already.
            let _ = fs::hard_link(self.log(from, checkpoint), self.log(to, checkpoint));
        }
        Ok(())
    }

    /// Says whether the session had anything here.
    pub fn forget(&self, session: &str) -> bool {
        self.marks.lock().remove(session);
        self.remove(&self.folder_of(session))
    }

    pub fn remove(&self, session_folder: &Path) -> bool {
        let existed = session_folder.exists();
        files::remove_tree(session_folder);
        existed
    }

    /// The folder of each session.
    pub fn sessions(&self) -> Vec<PathBuf> {
        fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
    }
}

pub(super) fn read_mark(session_folder: &Path) -> Option<Mark> {
    lines::read(&session_folder.join(MARK)).ok()?.pop()
}

/// A file that one turn has changed many times in a row is left with one change, so that the versions between can go.
pub(super) fn read_log(log: &Path) -> io::Result<Vec<ChangeSet>> {
    let mut sets: Vec<ChangeSet> = lines::read(log)?;
    let mut latest = BTreeMap::<PathBuf, (usize, usize)>::new();
    for set in 0..sets.len() {
        for place in 0..sets[set].changes.len() {
            let change = sets[set].changes[place].clone();
            // A ref's value depends on the other changes of its set.
            if change.role.git_depth.is_some() && !change.path.ends_with("index") {
                continue;
            }
            if let Some((earlier_set, earlier_place)) = latest.insert(change.path.clone(), (set, place))
                && sets[earlier_set].is_certain == sets[set].is_certain
                && sets[earlier_set].changes[earlier_place].after == change.before
            {
                let earlier = &mut sets[earlier_set].changes[earlier_place];
                earlier.after = None;
                let (before, was_ignored) = (earlier.before.take(), earlier.role.is_ignored);
                let later = &mut sets[set].changes[place];
                later.before = before;
                later.role.is_ignored |= was_ignored;
            }
        }
    }
    sets.iter_mut().for_each(|set| set.changes.retain(|change| change.before != change.after));
    Ok(sets)
}

fn safe(id: &str) -> String {
    let is_plain =
        (1..=100).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if is_plain { id.to_owned() } else { digest(id.as_bytes()) }
}
