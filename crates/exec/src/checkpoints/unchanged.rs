//! Finding, on all cores, the folders whose entries are as they were saved. In a large tree that is nearly all of them,
//! so the scan that follows has little left to read.
//!
//! A [`Node`] is what was saved of one path. A [`Stamp`] tells whether a file has changed without reading it.
//!
//! A record `is_unsettled` if its stamp cannot be relied on.

use std::{
    collections::HashSet,
    fs,
    num::NonZero,
    path::{Path, PathBuf},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread,
};

use super::tree::{Node, Stamp};

/// A thread is worth starting for this many entries.
const ENTRIES_PER_THREAD: usize = 1000;

/// Those of these folders that have the same entries as before, and no changed file among them.
pub(super) fn folders(saved: &[(PathBuf, &Node)]) -> HashSet<PathBuf> {
    let entries: usize = saved.iter().map(|(_, node)| node.children.len()).sum();
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    let next = AtomicUsize::new(0);
    let check_some = || {
        let mut unchanged = Vec::new();
        while let Some((path, node)) = saved.get(next.fetch_add(1, Relaxed)) {
            if is_unchanged(path, node) {
                unchanged.push(path.clone());
            }
        }
        unchanged
    };
    thread::scope(|scope| {
        let others: Vec<_> = (1..cores.min(entries / ENTRIES_PER_THREAD))
            .filter_map(|_| thread::Builder::new().spawn_scoped(scope, check_some).ok())
            .collect();
        let mut unchanged = HashSet::from_iter(check_some());
        for other in others {
            unchanged.extend(other.join().unwrap_or_default());
        }
        unchanged
    })
}

fn is_unchanged(folder: &Path, saved: &Node) -> bool {
    let Ok(entries) = fs::read_dir(folder) else { return false };
    let mut count = 0;
    for entry in entries {
        let Ok(entry) = entry else { return false };
        let Some(Node { record, .. }) = saved.children.get(&entry.file_name()) else { return false };
        let is_same = record.entry.is_folder()
            || (!record.is_unsettled && entry.metadata().is_ok_and(|found| Stamp::of(&found) == record.stamp));
        if !is_same {
            return false;
        }
        count += 1;
    }
    count == saved.children.len()
}
