//! Diffs and rewinds: reading the checkpoints that a request names, and carrying a plan out.
//!
//! A [`Tracker`] holds one folder's saved state. A [`ChangeSet`] is one line of a checkpoint's log, and a [`History`]
//! is several logs, path by path.
//!
//! An [`Entry`] is the saved state of one path, and a [`Stamp`] tells whether a file has changed without reading it. A
//! [`Selection`] names a session's checkpoints. A [`Comparison`] is the report: the changes, and in `left` the paths
//! that a rewind leaves as they are. Its `shortfall` says why not everything would go back.
//!
//! A path's `role` is what it is to git: whether it is ignored, and a `git_depth` if it lies in a git folder. A change
//! is *certain* if nobody but the session was at work then, and otherwise `Unattributed`.
//!
//! A [`Restore`] with no `id` is a dry run, and has no log. It `is_forced` if it also takes back what may be somebody
//! else's work, and `is_partial` if it goes ahead although not everything can be taken back.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{
    Author, Checkpoints,
    apply::apply,
    diff,
    entry::{Change, Entry, any_path},
    folder::SaveOptions,
    format1,
    git_files::GitFile,
    history::History,
    journal::ChangeSet,
    lines,
    plan::{Plan, Planner},
    plan_git::own_git_folders,
    tracker::Tracker,
    tree::Stamp,
};
use crate::{
    files::{failed_to, remove_tree},
    wire::{Comparison, Reason, Restore, Selection, UnrestorablePath},
};

/// The endings of what a rewind keeps beside its log: its plan, and plain copies of the files.
pub(super) const PLAN_EXTENSION: &str = "plan";
pub(super) const COPIES_EXTENSION: &str = "files";

/// A rewind that has been decided on. It is written before the first file is touched, so a crash leads to the same one.
#[derive(Serialize, Deserialize)]
struct SavedPlan {
    report: Comparison,
    /// The git folders that the session has made, and that go as a whole.
    removed_repositories: Vec<AnyPath>,
    /// It has been carried out, so what changes from now on is no concern of it.
    #[serde(default)]
    is_done: bool,
}

/// A path that can be stored as JSON even if it is not UTF-8.
#[derive(Serialize, Deserialize)]
struct AnyPath(#[serde(with = "any_path")] PathBuf);

type Trackers = BTreeMap<PathBuf, Arc<Mutex<Tracker>>>;

/// The checkpoints of a request, and the trackers of their folders.
struct LoadedCheckpoints {
    history: History,
    trackers: Trackers,
    /// The checkpoints that are no longer kept.
    missing: Vec<String>,
    warnings: Vec<String>,
    /// The files that tools have written outside the saved folders, so that no rewind can take them back.
    uncovered: Vec<UnrestorablePath>,
}

impl Checkpoints {
    pub fn compare(&self, selection: &Selection, wants_patch: bool) -> io::Result<Comparison> {
        let _alone = self.rewinding.lock();
        let LoadedCheckpoints { history, missing, warnings, uncovered, .. } = self.load_checkpoints(selection)?;
        let compared = diff::compare(&history, &self.objects, &selection.folders, wants_patch);
        let warnings = [warnings, compared.warnings].concat();
        Ok(Comparison { missing, warnings, left: [compared.left, uncovered].concat(), ..compared })
    }

    /// Takes the changes back, wholly or not at all. Doing it again with the same id changes no more. `around` is given
    /// the paths and the work of changing them, and must run that work.
    pub fn restore(
        &self,
        Restore { selection, id, is_forced, is_partial }: &Restore,
        around: impl FnOnce(Vec<PathBuf>, &mut dyn FnMut() -> io::Result<()>) -> io::Result<()>,
    ) -> io::Result<Comparison> {
        let _alone = self.rewinding.lock();
        let LoadedCheckpoints { history, trackers, missing, warnings, uncovered } = self.load_checkpoints(selection)?;
        let log = id.as_ref().map(|id| self.journal.log(&selection.session, id));
        let earlier =
            log.as_ref().and_then(|log| lines::read::<SavedPlan>(&log.with_extension(PLAN_EXTENSION)).ok()?.pop());
        let (mut saved_plan, change_sets) = match (earlier, &log) {
            (Some(saved_plan), _) if saved_plan.is_done => return Ok(saved_plan.report),
            (Some(saved_plan), Some(log)) => (saved_plan, lines::read(log)?),
            _ => {
                let (mut saved_plan, change_sets) = self.plan_rewind(&history, &trackers, *is_forced, missing);
                saved_plan.report.warnings.extend(warnings);
                saved_plan.report.left.extend(uncovered);
                if log.is_some()
                    && !is_partial
                    && let Some(why) = saved_plan.report.shortfall()
                {
                    return Err(io::Error::other(why));
                }
                if log.is_some() && !is_forced {
                    check_git_locks(&change_sets)?;
                }
                (saved_plan, change_sets)
            }
        };
        let Some(log) = log else { return Ok(saved_plan.report) };
        lines::replace(&log, &lines::encode(&change_sets)?)?;
        lines::replace(&log.with_extension(PLAN_EXTENSION), &lines::encode([&saved_plan])?)?;
        // The log holds the only way back to what is overwritten, so it must be on the disk first.
        fs::File::open(&log)?.sync_data()?;

        let Remaining { mut changes, mut stamps, changed_since } = remaining(&change_sets, &trackers);
        // After a crash the plan may no longer fit. Whatever has been done of it is then taken back.
        let obstacle = if *is_partial { None } else { changed_since.first() };
        let failure =
            obstacle.map(|path| format!("{} changed while the rewind was interrupted; rewind again", path.display()));
        if failure.is_some() {
            Remaining { changes, stamps, .. } = remaining(&reversed(&change_sets), &trackers);
        }
        for path in changed_since.iter().map(|path| path.display().to_string()) {
            saved_plan.report.changes.retain(|change| change.path != path);
            saved_plan.report.left.push(UnrestorablePath { path, reason: Reason::Conflict });
        }
        let paths: BTreeSet<_> = changes.iter().map(|change| change.path.clone()).collect();
        // The rewind is the only author of these paths meanwhile, so its changes count as no session's work.
        let key = format!("rewind {}", log.display());
        self.set_author(
            &key,
            Some(Author { exclusive: paths.clone(), ..Author::default() }),
            /* may_write */ false,
        )?;
        let applied = around(paths.into_iter().collect(), &mut || {
            apply(&changes, &self.objects, |path| stamps.get(path).copied())
        });
        let applied = applied.and_then(|()| failure.map_or(Ok(()), |why| Err(io::Error::other(why))));
        if applied.is_ok() {
            // Only git's locks and caches are left in the removed repositories.
            for AnyPath(git_folder) in &saved_plan.removed_repositories {
                remove_tree(git_folder);
            }
        }
        let recorded = self.remove_author(&key);
        if let Err(error) = applied {
            let _ = fs::remove_file(log.with_extension(PLAN_EXTENSION));
            return Err(error);
        }
        recorded?;
        // An undo of this rewind must know where it has left each repository's `HEAD`.
        let afterwards = |set: &ChangeSet| {
            let repositories = trackers.get(&set.root)?.lock().repositories(&set.changes);
            Some(ChangeSet { repositories, changes: Vec::new(), ..set.clone() })
        };
        lines::append(&log, &lines::encode(change_sets.iter().filter_map(afterwards))?)?;
        let copies =
            self.keep_copies(&log.with_extension(COPIES_EXTENSION), &change_sets, &history, &saved_plan.report);
        saved_plan.report.copies = copies;
        saved_plan.is_done = true;
        lines::append(&log.with_extension(PLAN_EXTENSION), &lines::encode([&saved_plan])?)?;
        Ok(saved_plan.report)
    }

    /// Works out a rewind. Gives its plan, and the changes that it is to make in each folder.
    fn plan_rewind(
        &self,
        history: &History,
        trackers: &Trackers,
        is_forced: bool,
        missing: Vec<String>,
    ) -> (SavedPlan, Vec<ChangeSet>) {
        let locked: Vec<_> = trackers.values().map(|tracker| tracker.lock()).collect();
        let trees = locked.iter().map(|tracker| &tracker.folder.tree).collect();
        let own_git_folders = own_git_folders(trackers.keys());
        let plan =
            Planner { trees, own_git_folders, objects: &self.objects, history, is_forced, plan: Plan::default() }
                .build_plan();
        let left = plan.left();
        let mut changes: Vec<_> = plan.changes.into_values().collect();
        diff::unignore_tracked(&mut changes);
        let report = Comparison {
            changes: diff::to_file_changes(&changes, /* is_inverse */ true),
            refs: plan.refs,
            left,
            missing,
            warnings: plan.warnings,
            ..Comparison::default()
        };
        let mut change_sets = Vec::new();
        for tracker in &locked {
            let root = tracker.folder.options.root.clone();
            let own: Vec<_> = changes.extract_if(.., |change| change.path.starts_with(&root)).collect();
            change_sets.push(ChangeSet {
                root,
                is_certain: true,
                repositories: tracker.repositories(&own),
                changes: own,
                uncovered: Vec::new(),
            });
        }
        (
            SavedPlan {
                report,
                removed_repositories: plan.removed_repositories.into_iter().map(AnyPath).collect(),
                is_done: false,
            },
            change_sets,
        )
    }

    /// Reads the checkpoints, with their folders up to date.
    fn load_checkpoints(
        &self,
        Selection { session, checkpoints, private_paths, max_bytes, .. }: &Selection,
    ) -> io::Result<LoadedCheckpoints> {
        let mut trackers = Trackers::new();
        let mut update = |root: &Path| -> io::Result<Arc<Mutex<Tracker>>> {
            if let Some(tracker) = trackers.get(root) {
                return Ok(tracker.clone());
            }
            let options =
                SaveOptions { root: root.to_owned(), private_paths: private_paths.clone(), max_bytes: *max_bytes };
            let tracker = self.tracker(root, Some(options)).ok_or(io::ErrorKind::NotFound)?;
            self.update(&mut tracker.lock(), /* is_forced */ true, &BTreeSet::new())?;
            tracker.lock().flush()?;
            Ok(trackers.entry(root.to_owned()).or_insert(tracker).clone())
        };
        // First, since the latest turn's last changes may not be in its log yet.
        for root in self.journal.current_turn(session).iter().flat_map(|current_turn| &current_turn.roots) {
            if self.tracker(root, None).is_some_and(|tracker| tracker.lock().folder.is_saved) {
                update(root)?;
            }
        }
        let mut change_sets = Vec::new();
        let mut missing = Vec::new();
        for checkpoint in checkpoints.iter().filter(|checkpoint| checkpoint.format1.is_none()) {
            match self.journal.read(session, &checkpoint.id)? {
                Some(read) => change_sets.extend(read),
                None => missing.push(checkpoint.id.clone()),
            }
        }
        let mut uncovered = Vec::<UnrestorablePath>::new();
        for left in
            change_sets.extract_if(.., |set: &mut ChangeSet| !set.uncovered.is_empty()).flat_map(|set| set.uncovered)
        {
            if uncovered.iter().all(|known| known.path != left.path) {
                uncovered.push(left);
            }
        }
        change_sets.iter().try_for_each(|set: &ChangeSet| update(&set.root).map(drop))?;
        let mut history = History::of(change_sets);
        // The first release's checkpoints have no log, so their changes are worked out here. `pauses_ms` are the times
        // in which the session did no work.
        for (checkpoint, old) in checkpoints.iter().filter_map(|it| Some((it, it.format1.as_ref()?))) {
            fs::read_dir(&old.folder).map_err(failed_to("read", &old.folder))?;
            let tracker = update(&old.folder)?;
            let changes = format1::changes(
                &self.format1,
                &checkpoint.id,
                &old.pauses_ms,
                &tracker.lock().folder.tree,
                &history,
                &self.objects,
            )?;
            match changes {
                Some(earlier) => history = History::of([earlier, history.change_sets].concat()),
                None => missing.push(checkpoint.id.clone()),
            }
        }
        let too_large = trackers.values().flat_map(|tracker| tracker.lock().folder.tree.too_large());
        let warnings = too_large.map(|folder| super::too_large(&folder)).collect();
        Ok(LoadedCheckpoints { history, trackers, missing, warnings, uncovered })
    }

    /// Leaves what a rewind has overwritten, and the earlier versions that it could not put back, where a person can
    /// read them.
    fn keep_copies(
        &self,
        folder: &Path,
        change_sets: &[ChangeSet],
        history: &History,
        report: &Comparison,
    ) -> Option<String> {
        let overwritten =
            change_sets.iter().flat_map(|set| &set.changes).filter(|change| change.role.git_depth.is_none());
        let overwritten = overwritten.map(|change| ("overwritten", &*change.path, change.before.as_ref()));
        let stuck = report.left.iter().filter(|left| matches!(left.reason, Reason::Conflict | Reason::Unattributed));
        let earlier = stuck.filter_map(|left| history.paths.get_key_value(Path::new(&left.path)));
        let earlier = earlier.map(|(path, known)| {
            ("earlier", &**path, known.transitions.first().and_then(|transition| transition.before.as_ref()))
        });
        let mut has_any = false;
        for (kind, path, entry) in overwritten.chain(earlier) {
            let Some((name, _)) = entry.and_then(Entry::object) else { continue };
            let copy = folder.join(kind).join(path.strip_prefix("/").unwrap_or(path));
            let made = copy
                .parent()
                .map_or(Ok(()), fs::create_dir_all)
                .and_then(|()| fs::hard_link(self.objects.path(name), &copy));
            has_any |= made.is_ok() || copy.exists();
        }
        has_any.then(|| folder.display().to_string())
    }
}

/// Fails if git is changing a file that the plan changes too.
fn check_git_locks(change_sets: &[ChangeSet]) -> io::Result<()> {
    let of_git = change_sets.iter().flat_map(|set| &set.changes).filter(|change| change.role.git_depth.is_some());
    match of_git.map(|change| change.path.with_added_extension("lock")).find(|lock| lock.exists()) {
        Some(lock) => {
            Err(io::Error::other(format!("another git command is running; if none is, remove {}", lock.display())))
        }
        None => Ok(()),
    }
}

/// The changes that take a plan back.
fn reversed(change_sets: &[ChangeSet]) -> Vec<ChangeSet> {
    let mut change_sets = change_sets.to_vec();
    for change in change_sets.iter_mut().flat_map(|set| &mut set.changes) {
        std::mem::swap(&mut change.before, &mut change.after);
    }
    change_sets
}

/// What is still to be done of a plan.
struct Remaining {
    changes: Vec<Change>,
    /// What their files were when they were saved.
    stamps: BTreeMap<PathBuf, Stamp>,
    /// The files that a person has changed since the plan was made.
    changed_since: Vec<PathBuf>,
}

/// The part of a plan that is still to be done. After a crash, some changes have been made, and a path may be between
/// its old kind and its new.
fn remaining(change_sets: &[ChangeSet], trackers: &Trackers) -> Remaining {
    let mut changes = Vec::new();
    let mut stamps = BTreeMap::new();
    let mut changed_since = Vec::new();
    for set in change_sets {
        let Some(tracker) = trackers.get(&set.root).map(|tracker| tracker.lock()) else { continue };
        for change in &set.changes {
            let record = tracker.folder.tree.get(&change.path).map(|node| &node.record);
            let now = record.map(|record| &record.entry);
            let is_folder = |entry: Option<&Entry>| entry.is_some_and(Entry::is_folder);
            let has_folder = is_folder(change.before.as_ref()) || is_folder(change.after.as_ref());
            let is_under_way = has_folder && now.is_none_or(Entry::is_folder);
            // `split` gives the git folder and the path within it. Git only ever adds to a reflog, and an object is the
            // same whichever copy it is.
            let is_harmless = change
                .role
                .split(&change.path)
                .is_some_and(|(_, below)| matches!(GitFile::of(below), GitFile::Object | GitFile::Reflog));
            if now != change.after.as_ref() && (now == change.before.as_ref() || is_under_way) {
                stamps.insert(change.path.clone(), record.map(|record| record.stamp).unwrap_or_default());
                changes.push(Change { before: now.cloned(), ..change.clone() });
            } else if now != change.after.as_ref() && !is_harmless && !is_folder(now) {
                changed_since.push(change.path.clone());
            }
        }
    }
    changes.sort_by(|one, other| one.path.cmp(&other.path));
    Remaining { changes, stamps, changed_since }
}
