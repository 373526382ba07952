//! Telling whose each change in a folder is.
//!
//! The folder's saved state is brought up to date whenever someone's work in it begins or ends. So all that one such
//! *round* finds was done while the same authors were at work. With none it is a person's; with one it is that
//! session's; with more, nobody knows. A change is logged as *certain* only if it is known to be the session's.
//!
//! A [`Change`] has one path's saved state ([`Entry`]) before and after. Its `role` says whether it lies in a git
//! folder, and splits its path there. A round's `budget` counts the file copies that it has written. `MadeByTools` is
//! said of a folder that build tools make again, such as `node_modules`.
//!
//! The [`Journal`] has each turn's log, whose lines are [`ChangeSet`]s, and the [`ObjectStore`] has the files'
//! contents. A [`StateLine`] is a line of the file that holds the folder's saved state. A set's `uncovered` paths are
//! writes outside the saved folders, which no round sees.
//!
//! A folder `is_saved` once its files have been saved for the first time. In a round's [`Update`], `changes` go to the
//! turns' logs, and `records` are the paths' new saved states, which go to the folder's own file.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Instant,
};

use serde::{Deserialize, Serialize};

use super::{
    entry::{Change, Entry, SkipReason},
    folder::{SaveOptions, StateLine, TrackedFolder, Update},
    git_files::GitFile,
    journal::{ChangeSet, Journal, Repository},
    lines,
    objects::ObjectStore,
    scan::Limits,
};
use crate::{
    files::{checkout_root, git_folder, resolve_with_links},
    git::refs::Head,
    wire::Access,
};

/// Something that is at work on files: a command, a write, an external agent's call, or Drover itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Author {
    /// Its session, and then those above that. Drover itself has none.
    pub sessions: Vec<String>,
    /// Where it may change anything.
    pub folders: Vec<PathBuf>,
    /// The paths that nobody else changes meanwhile, with all below them.
    #[serde(skip)]
    pub exclusive: BTreeSet<PathBuf>,
    /// What its sandbox holds it to below each of these paths. The longest match decides. With none, it may write.
    #[serde(skip)]
    pub path_access: BTreeMap<PathBuf, Access>,
    /// It runs on beside whatever a person does, as a dev server does.
    pub is_in_background: bool,
}

impl Author {
    pub(super) fn touches(&self, root: &Path) -> bool {
        self.folders.iter().chain(&self.exclusive).any(|own| own.starts_with(root) || root.starts_with(own))
    }

    fn may_write(&self, path: &Path) -> bool {
        path.ancestors().find_map(|above| self.path_access.get(above)).is_none_or(|access| *access == Access::Write)
    }

    fn is_sole_writer_of(&self, path: &Path) -> bool {
        !self.exclusive.is_empty() && path.ancestors().any(|above| self.exclusive.contains(above))
    }
}

/// A change that cannot be taken back, for the session that may have made it.
pub(super) struct Loss {
    pub session: String,
    pub path: PathBuf,
    pub why: String,
}

/// One folder's saved state, and the authors who are at work in it.
pub(super) struct Tracker {
    pub folder: TrackedFolder,
    pub used_at: Instant,
    /// The file that holds the saved state.
    file: PathBuf,
    /// How many lines that file has, and had when it was last written whole.
    lines: usize,
    lines_when_whole: usize,
    /// Who is at work now, by the caller's keys.
    active: BTreeMap<String, Arc<Author>>,
    /// All who have been at work since the last complete round.
    recent: Vec<Arc<Author>>,
    /// The lines that are yet to be appended, each with its file, in order. They pile up while the disk is full.
    unwritten: Vec<(PathBuf, Vec<u8>)>,
}

/// What a tracker works with.
#[derive(Clone, Copy)]
pub(super) struct Stores<'a> {
    pub objects: &'a ObjectStore,
    pub journal: &'a Journal,
}

impl Tracker {
    /// Loads the saved state in `file`, or else begins an empty one. `None` if there is neither that file nor
    /// `options`.
    pub fn open(file: PathBuf, options: Option<SaveOptions>, limits: Limits) -> Option<Self> {
        let loaded = TrackedFolder::load::<Vec<Author>>(&file, limits);
        let (folder, authors, lines) = loaded.or_else(|| Some((TrackedFolder::new(options?, limits), None, 0)))?;
        // They ended with an earlier executor. Nobody knows when, nor what a person has done since.
        let recent = authors.into_iter().flatten().map(|author| Arc::new(Author { is_in_background: true, ..author }));
        Some(Self {
            folder,
            used_at: Instant::now(),
            file,
            lines,
            lines_when_whole: lines,
            active: BTreeMap::new(),
            recent: recent.collect(),
            unwritten: Vec::new(),
        })
    }

    pub fn is_in_use(&self) -> bool {
        !self.active.is_empty() || !self.unwritten.is_empty()
    }

    /// Whether someone has been at work since the last complete round.
    pub fn has_unlogged_work(&self) -> bool {
        self.folder.is_saved && !self.recent.is_empty()
    }

    /// Adds an author who was at work before this tracker was opened.
    pub fn add_running_author(&mut self, key: &str, author: Arc<Author>) {
        self.recent.push(Arc::new(Author { is_in_background: true, ..(*author).clone() }));
        self.active.insert(key.to_owned(), author);
    }

    /// Changes who is at work under `key`. Call [`Self::update`] first.
    pub fn set_author(&mut self, key: &str, author: Option<Arc<Author>>, is_up_to_date: bool) {
        let earlier = match &author {
            Some(author) => self.active.insert(key.to_owned(), author.clone()),
            None => self.active.remove(key),
        };
        if is_up_to_date {
            self.recent = self.active.values().cloned().collect();
        } else {
            // An author with only exclusive paths can be dropped, since even a partial round looks at those.
            self.recent.retain(|known| !(known.folders.is_empty() && earlier.as_ref() == Some(known)));
            self.recent.extend(author.filter(|author| !self.recent.contains(author)));
        }
        if self.folder.is_saved {
            let line = lines::encode([StateLine::Authors(&self.recent)]).unwrap_or_default();
            self.lines += 1;
            self.unwritten.push((self.file.clone(), line));
            // A failed write is tried again later, and a rewind is refused until it has worked.
            let _ = self.flush();
        }
    }

    /// Runs a round and logs its changes for their authors. Gives whether it has found all that differs, and the
    /// losses. Unless `is_forced`, a folder that is slow to scan is looked at only in `paths`.
    pub fn update(
        &mut self,
        stores: Stores<'_>,
        is_forced: bool,
        paths: &BTreeSet<PathBuf>,
    ) -> io::Result<(bool, Vec<Loss>)> {
        self.used_at = Instant::now();
        let was_saved = self.folder.is_saved;
        let (Update { changes, records, is_complete }, budget) =
            self.folder.update(stores.objects, is_forced, paths)?;
        if self.recent.is_empty() || !was_saved {
            // These copies hold a person's work, which a command may be about to overwrite.
            stores.objects.make_durable(&budget);
        }
        let losses = self.log(changes, stores)?;
        if is_complete {
            self.recent = self.active.values().cloned().collect();
        }
        self.lines += records.len();
        if !was_saved || (self.unwritten.is_empty() && self.lines > 2 * self.lines_when_whole + 1000) {
            if self.write_whole().is_ok() {
                return Ok((is_complete, losses));
            }
            if !was_saved && lines::create(&self.file).is_ok() {
                self.unwritten.push((
                    self.file.clone(),
                    lines::encode([StateLine::<()>::SaveOptions(self.folder.options.clone())])?,
                ));
            }
        }
        if !records.is_empty() {
            let records = records.into_iter().map(|(path, record)| StateLine::<()>::Path(path, record));
            self.unwritten.push((self.file.clone(), lines::encode(records)?));
        }
        let _ = self.flush();
        Ok((is_complete, losses))
    }

    fn write_whole(&mut self) -> io::Result<()> {
        let mut all = vec![StateLine::SaveOptions(self.folder.options.clone()), StateLine::Authors(&self.recent)];
        self.folder.tree.visit(|path, record| all.push(StateLine::Path(path.to_owned(), Some(record.clone()))));
        lines::replace(&self.file, &lines::encode(&all)?)?;
        self.lines = all.len();
        self.lines_when_whole = all.len();
        Ok(())
    }

    /// Appends the unwritten lines. A log is written before the folder's own file, so a crash between the two loses no
    /// change.
    pub fn flush(&mut self) -> io::Result<()> {
        while let Some((file, bytes)) = self.unwritten.first() {
            match lines::append(file, bytes) {
                // Its session has been deleted, or its checkpoint dropped.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                appended => appended?,
            }
            self.unwritten.remove(0);
        }
        Ok(())
    }

    /// Queues the changes for the logs of the sessions that were at work. Gives those that cannot be taken back.
    fn log(&mut self, changes: Vec<Change>, stores: Stores<'_>) -> io::Result<Vec<Loss>> {
        let root = &self.folder.options.root;
        let mut by_session = BTreeMap::<(&str, bool), Vec<Change>>::new();
        let mut losses = Vec::new();
        for change in changes.into_iter().filter(is_worth_logging) {
            let authors = self.authors_of(&change.path);
            let sessions: BTreeSet<_> = authors.iter().flat_map(|author| &author.sessions).collect();
            let loss = if authors.is_empty() {
                None
            } else if removes_tool_folder(&change) {
                Some(format!("it has no copy because {}", SkipReason::MadeByTools))
            } else {
                why_unrecoverable(&change, stores.objects)
            };
            for session in sessions {
                // A change that the sandbox forbids is still logged, as uncertain: a command can reach such a file
                // through a hard link.
                let is_certain = authors.iter().all(|author| author.sessions.contains(session))
                    && authors.iter().any(|author| !author.is_in_background && author.may_write(&change.path));
                by_session.entry((session, is_certain)).or_default().push(change.clone());
            }
            if let Some(why) = loss {
                let own = authors.iter().filter_map(|author| author.sessions.first());
                losses.extend(own.map(|session| Loss {
                    session: session.clone(),
                    path: change.path.clone(),
                    why: why.clone(),
                }));
            }
        }
        let mut appends = Vec::new();
        for ((session, is_certain), changes) in by_session {
            // A folder within another is tracked twice, and each session takes the changes from its own.
            let Some(current_turn) =
                stores.journal.current_turn(session).filter(|current_turn| current_turn.roots.contains(root))
            else {
                continue;
            };
            let set = ChangeSet {
                root: root.clone(),
                is_certain,
                repositories: self.repositories(&changes),
                changes,
                uncovered: Vec::new(),
            };
            appends.push((stores.journal.log(session, &current_turn.checkpoint), lines::encode([set])?));
        }
        self.unwritten.extend(appends);
        Ok(losses)
    }

    fn authors_of(&self, path: &Path) -> Vec<&Author> {
        let all = self.recent.iter().map(|author| &**author);
        let alone: Vec<_> = all.clone().filter(|author| author.is_sole_writer_of(path)).collect();
        if !alone.is_empty() {
            return alone;
        }
        all.filter(|author| author.folders.iter().any(|folder| path.starts_with(folder))).collect()
    }

    /// The folder's own repository, and those whose git folders the changes lie in.
    pub fn repositories(&self, changes: &[Change]) -> Vec<Repository> {
        let own = checkout_root(&self.folder.options.root).map(|top| resolve_with_links(&git_folder(top)).0);
        let changed = changes.iter().filter_map(|change| Some(change.role.split(&change.path)?.0));
        let git_folders: BTreeSet<_> = changed.chain(own.as_deref()).collect();
        let describe = |git_folder: &Path| {
            let packed_refs = git_folder.join("packed-refs");
            let has_new_packed_refs = changes.iter().any(|change| change.path == packed_refs);
            Repository {
                git_folder: git_folder.to_owned(),
                head: Head::of(git_folder),
                packed_refs: self.folder.tree.get(&packed_refs).map(|node| node.record.entry.clone()),
                loose_refs: if has_new_packed_refs { self.loose_refs(git_folder) } else { BTreeSet::new() },
            }
        };
        git_folders.into_iter().map(describe).collect()
    }

    /// The names of the refs that have a file of their own.
    fn loose_refs(&self, git_folder: &Path) -> BTreeSet<String> {
        let mut names = BTreeSet::new();
        if let Some(refs) = self.folder.tree.get(&git_folder.join("refs")) {
            refs.visit(Path::new("refs"), &mut |name, record| {
                names.extend((!record.entry.is_folder()).then(|| name.to_string_lossy().into_owned()));
            });
        }
        names
    }
}

/// False for a new object of git's, which is never taken back.
fn is_worth_logging(change: &Change) -> bool {
    // `split` gives the git folder and the path below it, or `None` for a path in no git folder.
    let is_object = change.role.split(&change.path).is_some_and(|(_, below)| GitFile::of(below) == GitFile::Object);
    !is_object || change.before.is_some()
}

/// Whether a folder such as `node_modules` is gone. Python's caches do not count, since nobody misses them.
fn removes_tool_folder(change: &Change) -> bool {
    change.before.as_ref().and_then(Entry::skipped) == Some(SkipReason::MadeByTools)
        && change.after.is_none()
        && !change.path.ends_with("__pycache__")
}

/// Why what the change has destroyed cannot be brought back.
pub(super) fn why_unrecoverable(change: &Change, objects: &ObjectStore) -> Option<String> {
    let before = change.before.as_ref()?;
    let is_destroyed = match (before, &change.after) {
        (Entry::Folder { skipped: Some(SkipReason::MadeByTools), .. }, _) => false,
        (Entry::Folder { .. }, after) => !after.as_ref().is_some_and(Entry::is_folder),
        (_, after) => before.content() != after.as_ref().and_then(Entry::content),
    };
    is_destroyed.then(|| objects.why_unrestorable(before)).flatten()
}
