//! Finding files of known names in many folders. See [`Lookup`].

use std::{
    collections::HashSet,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use ignore::{
    Match,
    gitignore::{Gitignore, GitignoreBuilder},
};

use super::entries_named;
use crate::wire::{FoundFile, FoundFiles, Lookup};

/// The most Markdown files below one name.
const MAX_FILES: usize = 256;
/// The most entries that are looked at below one name.
const MAX_ENTRIES: usize = 5000;
const WRITABLE_BY_ALL: u32 = 0o002;

/// Carries out each lookup. The owner of `workspace` is no stranger, and nor is root or this process's user.
pub fn look_up(lookups: &[Lookup], workspace: &Path) -> Vec<FoundFiles> {
    let mut owners = vec![0, rustix::process::geteuid().as_raw()];
    owners.extend(fs::metadata(workspace).map(|found| found.uid()));
    lookups.iter().map(|lookup| look_up_one(lookup, &owners)).collect()
}

fn look_up_one(lookup: &Lookup, owners: &[u32]) -> FoundFiles {
    let mut found = FoundFiles::default();
    let mut respelled = Vec::new();
    if lookup.any_case {
        respelled = entries_named(&lookup.folder, &lookup.names).unwrap_or_default();
    }
    for (name_index, name) in lookup.names.iter().enumerate() {
        let mut paths = Vec::new();
        if let Some(name) = name.strip_suffix('/') {
            let folder = lookup.folder.join(name);
            if !list_markdown(&folder, &mut paths) {
                found.truncated.push(folder);
            }
        } else {
            let has_name = |path: &&PathBuf| path.file_name().is_some_and(|found| found.eq_ignore_ascii_case(name));
            let path = respelled.iter().find(has_name).cloned().unwrap_or_else(|| lookup.folder.join(name));
            if path.is_symlink() || path.is_file() {
                paths.push(path);
            }
        }
        // A name that is no UTF-8 cannot be sent.
        for path in paths.into_iter().filter(|path| path.to_str().is_some()) {
            if lookup.only_ignored_in.as_ref().is_some_and(|top| !is_ignored(top, &path)) {
                continue;
            }
            let resolved_path = path.canonicalize().ok().filter(|path| path.is_file() && path.to_str().is_some());
            let is_shared = path
                .ancestors()
                .take_while(|part| part.starts_with(&lookup.folder))
                .filter_map(|part| fs::metadata(part).ok())
                .any(|part| !owners.contains(&part.uid()) || part.mode() & WRITABLE_BY_ALL != 0);
            found.files.push(FoundFile { name_index, path, resolved_path, is_shared });
        }
    }
    found
}

/// Lists the Markdown files below a folder, in order, following links. False if it had to leave some out.
fn list_markdown(top: &Path, files: &mut Vec<PathBuf>) -> bool {
    let mut folders = vec![top.to_owned()];
    let mut seen = HashSet::new();
    let mut entries = 0;
    while let Some(folder) = folders.pop() {
        if !folder.canonicalize().is_ok_and(|resolved| seen.insert(resolved)) {
            continue;
        }
        for entry in fs::read_dir(folder).into_iter().flatten().flatten().take(MAX_ENTRIES + 1 - entries) {
            entries += 1;
            let path = entry.path();
            if path.is_dir() {
                folders.push(path);
            } else if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("md")) {
                files.push(path);
            }
        }
    }
    files.sort();
    let is_whole = entries <= MAX_ENTRIES && files.len() <= MAX_FILES;
    files.truncate(MAX_FILES);
    is_whole
}

/// Whether git ignores a file in the checkout at `top`. The nearest `.gitignore` that speaks of it decides.
fn is_ignored(top: &Path, file: &Path) -> bool {
    let folders = file.ancestors().skip(1).take_while(|folder| folder.starts_with(top));
    let mut lists: Vec<_> = folders.map(|folder| (folder, folder.join(".gitignore"))).collect();
    lists.push((top, top.join(".git/info/exclude")));
    lists.extend(ignore::gitignore::gitconfig_excludes_path().map(|list| (top, list)));
    // Opening a pipe would wait.
    for (folder, list) in lists.into_iter().filter(|(_, list)| list.is_file()) {
        let mut builder = GitignoreBuilder::new(folder);
        builder.add(list);
        match builder.build().unwrap_or_else(|_| Gitignore::empty()).matched_path_or_any_parents(file, false) {
            Match::None => {}
            verdict => return verdict.is_ignore(),
        }
    }
    false
}
