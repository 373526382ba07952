//! Making a plan's changes on the disk: all of them, or none.
//!
//! A command may be running and may swap any part of a path for a link. So no link is ever followed.
//!
//! An [`Entry`] is the saved state of one path, and a [`Stamp`] tells whether a file has changed without reading it.
//!
//! A [`Change`] has a path's entry before and after. The [`ObjectStore`] holds the files' saved contents. A
//! [`NoFollowPath`] holds a file or folder open, and gives a path to it that no link can redirect.

use std::{
    collections::HashMap,
    fs::{self, File, Permissions},
    io::{self, ErrorKind},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, lchown, symlink},
    path::Path,
};

use super::{
    entry::{Change, Entry},
    objects::ObjectStore,
    tree::Stamp,
};
use crate::files::{NoFollowPath, failed_to};

/// The name under which a file is written, beside its place. A rewind that is done again after a crash replaces it.
const DRAFT_NAME: &str = ".drover-rewind";

/// Makes the changes, which are in order of path, and rolls them back if one fails. `stamp_of` gives what a file was
/// when it was saved.
pub(super) fn apply(
    changes: &[Change],
    objects: &ObjectStore,
    stamp_of: impl Fn(&Path) -> Option<Stamp>,
) -> io::Result<()> {
    let mut begun = vec![false; changes.len()];
    let Err(error) = make_changes(changes, objects, &stamp_of, &mut |position| begun[position] = true) else {
        return Ok(());
    };
    let back =
        |change: &Change| Change { before: change.after.clone(), after: change.before.clone(), ..change.clone() };
    let undone: Vec<_> =
        changes.iter().zip(begun).filter(|(_, is_begun)| *is_begun).map(|(change, _)| back(change)).collect();
    match make_changes(&undone, objects, &|_| None, &mut |_| {}) {
        Ok(()) => Err(io::Error::other(format!("{error}; no file was changed"))),
        Err(second) => Err(io::Error::other(format!(
            "{error}; some files were already rewound, and cannot be restored ({second})"
        ))),
    }
}

/// Makes the changes. `done` is given the index of each that has touched the disk.
fn make_changes(
    changes: &[Change],
    objects: &ObjectStore,
    stamp_of: &dyn Fn(&Path) -> Option<Stamp>,
    done: &mut dyn FnMut(usize),
) -> io::Result<()> {
    let is_folder = |entry: &Option<Entry>| entry.as_ref().is_some_and(Entry::is_folder);
    // A folder that the session has locked must be open while what it holds goes back.
    for (position, change) in changes.iter().enumerate() {
        if let Some(Entry::Folder { mode, .. }) = &change.before
            && change.path.is_dir()
            && mode & 0o700 != 0o700
        {
            set_mode(&change.path, mode | 0o700).map_err(failed_to("open", &change.path))?;
            done(position);
        }
    }
    for (position, change) in changes.iter().enumerate().rev() {
        if change.before.is_some() && (change.after.is_none() || is_folder(&change.before) != is_folder(&change.after))
        {
            let remove = |entry: &Path| {
                check_unchanged(entry, stamp_of(&change.path)).and_then(|()| remove(entry, change.after.is_none()))
            };
            match within_folder(&change.path, remove) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                removed => removed.map_err(failed_to("remove", &change.path))?,
            }
            done(position);
        }
    }
    // For each file that had several hard links, by its device and inode, the first of them that has been restored.
    let mut first_links = HashMap::<(u64, u64), &Change>::new();
    for (position, change) in changes.iter().enumerate() {
        let Some(target) = &change.after else { continue };
        let restore = |entry: &Path| -> io::Result<()> {
            check_unchanged(entry, stamp_of(&change.path))?;
            // Only a regular file has `content`. Files that are hard links to each other stay so, if they get the same
            // entry.
            if target.content().is_some()
                && let Ok(found) = fs::symlink_metadata(entry)
                && found.is_file()
            {
                let inode = (found.dev(), found.ino());
                match first_links.get(&inode).copied() {
                    Some(first) if first.after == change.after && put_link(entry, &first.path).is_ok() => return Ok(()),
                    None if found.nlink() > 1 => {
                        first_links.insert(inode, change);
                    }
                    _ => {}
                }
            }
            put(entry, change.before.as_ref(), target, objects)
        };
        within_folder(&change.path, restore).map_err(failed_to("restore", &change.path))?;
        done(position);
    }
    for change in changes.iter().rev() {
        if let Some(Entry::Folder { mode, .. }) = &change.after {
            set_mode(&change.path, *mode).map_err(failed_to("restore", &change.path))?;
        }
    }
    Ok(())
}

/// Calls `work` with a name for `path` that no link can redirect. A read-only folder is writable meanwhile.
fn within_folder(path: &Path, work: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
    let folder = NoFollowPath::folder(parent)?;
    let permissions = fs::metadata(folder.path())?.permissions();
    let is_opened = permissions.mode() & 0o300 != 0o300
        && fs::set_permissions(folder.path(), Permissions::from_mode(permissions.mode() | 0o300)).is_ok();
    let worked = work(&folder.path().join(name));
    if is_opened {
        fs::set_permissions(folder.path(), permissions)?;
    }
    worked
}

/// Fails if a file is not the one that has been saved.
fn check_unchanged(entry: &Path, saved: Option<Stamp>) -> io::Result<()> {
    let found = fs::symlink_metadata(entry).ok().filter(|found| !found.is_dir());
    // A stamp's `version` is a hash of the file's inode, its size and the time of its last write.
    match found.zip(saved) {
        Some((found, saved)) if Stamp::of(&found).version != saved.version => {
            Err(io::Error::other("another program is changing it right now"))
        }
        _ => Ok(()),
    }
}

/// Removes a file or an empty folder. A folder may hold what no checkpoint knows, such as a socket. It then stays, if
/// it `may_stay`.
fn remove(entry: &Path, may_stay: bool) -> io::Result<()> {
    if !fs::symlink_metadata(entry)?.is_dir() {
        return fs::remove_file(entry);
    }
    let _ = fs::remove_file(entry.join(DRAFT_NAME));
    match fs::remove_dir(entry) {
        Err(error) if may_stay && error.kind() == ErrorKind::DirectoryNotEmpty => Ok(()),
        removed => removed,
    }
}

/// Makes `target` at the path `entry`, which holds `now`. A file or a link is written as a draft and then renamed.
fn put(entry: &Path, now: Option<&Entry>, target: &Entry, objects: &ObjectStore) -> io::Result<()> {
    let owner = fs::symlink_metadata(entry).or_else(|_| fs::metadata(entry.parent().unwrap_or(entry)))?;
    // This matters only for root, whose new files would otherwise be root's. For other users it may fail.
    let set_owner = |path: &Path| drop(lchown(path, Some(owner.uid()), Some(owner.gid())));
    let draft = entry.with_file_name(DRAFT_NAME);
    let write = || match target {
        Entry::Link(link) => symlink(link, &draft).map(|()| set_owner(&draft)),
        Entry::File { mode, .. } => {
            objects.write_out(target, &draft)?;
            set_owner(&draft);
            let file = File::options().read(true).custom_flags(libc::O_NOFOLLOW).open(&draft)?;
            file.set_permissions(Permissions::from_mode(*mode))
        }
        Entry::Folder { .. } => Ok(()),
    };
    match target {
        Entry::Folder { .. } if fs::symlink_metadata(entry).is_ok_and(|found| found.is_dir()) => Ok(()),
        Entry::Folder { .. } => fs::DirBuilder::new().mode(0o700).create(entry).map(|()| set_owner(entry)),
        Entry::File { mode, content, .. } if now.and_then(Entry::content) == Some(content) => {
            set_mode_in_folder(entry, *mode)
        }
        _ => {
            let _ = fs::remove_file(&draft);
            let replaced = write().and_then(|()| fs::rename(&draft, entry));
            // The draft is still there after a failure, or if it is a hard link to the file that it was to replace.
            let _ = fs::remove_file(&draft);
            replaced
        }
    }
}

/// Replaces the file at `entry` by a hard link to `original`, in one step.
fn put_link(entry: &Path, original: &Path) -> io::Result<()> {
    let (parent, name) = original.parent().zip(original.file_name()).ok_or(ErrorKind::InvalidInput)?;
    let folder = NoFollowPath::folder(parent)?;
    let draft = entry.with_file_name(DRAFT_NAME);
    let _ = fs::remove_file(&draft);
    fs::hard_link(folder.path().join(name), &draft)?;
    let replaced = fs::rename(&draft, entry);
    let _ = fs::remove_file(&draft);
    replaced
}

fn set_mode(folder: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(NoFollowPath::folder(folder)?.path(), Permissions::from_mode(mode))
}

fn set_mode_in_folder(entry: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(NoFollowPath::file_in(entry)?.path(), Permissions::from_mode(mode))
}
