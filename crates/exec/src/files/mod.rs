//! Blocking file operations on this machine's disk. An executor serves them; errors name the path.
//!
//! A path is *resolved* if it has no symbolic link in it. `pin` opens such paths without following a link that has
//! appeared since, and a [`NoFollowPath`] holds one open. A [`Slice`] is a part of a file's bytes.

mod encoding;
mod facts;
mod gather;
pub(crate) mod globs;
mod hard_links;
mod lookup;
mod notify;
mod pin;
mod search;
mod tool_folders;
mod write;
mod write_step;

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Read, Seek, SeekFrom},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Component, Path, PathBuf},
};

pub use encoding::guess_encoding;
pub(crate) use facts::{checkout_root, facts, first_line, git_folder, shell};
pub use gather::gather;
pub(crate) use hard_links::hard_links;
pub(crate) use lookup::look_up;
pub(crate) use notify::{Notifier, Watch};
pub(crate) use pin::{NoFollowPath, open_no_follow};
use rustix::fs::OFlags;
pub(crate) use search::search;
use sha2::{Digest, Sha256};
pub(crate) use tool_folders::{TOOL_MARKERS, is_named_as_tool_folder, is_tool_folder};
pub(crate) use write::{PendingWrite, take_back_unfinished_writes, write};
pub(crate) use write_step::DRAFT_PREFIX;

use crate::wire::{Kind, Slice, Stat, hex};

/// The most that one read returns, and the largest file that a write replaces.
pub const MAX_READ: usize = 16 << 20;
/// Enough for most files of settings to take one read.
const FIRST_READ_BYTES: usize = 8 << 10;
const MAX_ENTRIES: usize = 100_000;
const MAX_LINKS: usize = 40;

pub fn stat(path: &Path) -> io::Result<Stat> {
    let inspect = || {
        let resolved = resolve_from(Path::new(""), &std::path::absolute(path)?)?;
        let (kind, size, other_links) = match fs::metadata(&resolved) {
            Ok(found) if found.is_file() => (Kind::File, found.len(), found.nlink().saturating_sub(1)),
            Ok(found) if found.is_dir() => (Kind::Folder, 0, 0),
            Ok(_) => (Kind::Special, 0, 0),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                (Kind::Missing, 0, 0)
            }
            Err(error) => return Err(error),
        };
        // Without a slash at its end, which would make the system follow the link.
        let is_symlink = resolved != path && path.components().as_path().is_symlink();
        Ok(Stat { path: resolved, kind, size, is_symlink, other_links })
    };
    inspect().map_err(failed_to("look at", path))
}

/// Where `path` leads from `folder`, which has been resolved already.
pub(crate) fn resolve_from(folder: &Path, path: &Path) -> io::Result<PathBuf> {
    let mut resolved = folder.to_owned();
    resolve(path, &mut resolved, &mut Vec::new()).map(|()| resolved)
}

/// Where an absolute path leads, and the links on the way. In a loop of links, it is as far as it got.
pub fn resolve_with_links(path: &Path) -> (PathBuf, Vec<PathBuf>) {
    let mut resolved = PathBuf::new();
    let mut links = Vec::new();
    let _ = resolve(path, &mut resolved, &mut links);
    (resolved, links)
}

/// Follows `path` from `resolved`, and notes the links on the way. Unlike `canonicalize`, it goes on past what is
/// missing, so that a new file's real place is known before it is made.
fn resolve(path: &Path, resolved: &mut PathBuf, links: &mut Vec<PathBuf>) -> io::Result<()> {
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => drop(resolved.pop()),
            _ => {
                resolved.push(part);
                let Ok(target) = fs::read_link(&resolved) else { continue };
                links.push(resolved.clone());
                if links.len() > MAX_LINKS {
                    return Err(io::Error::other("its symbolic links form a loop"));
                }
                resolved.pop();
                resolve(&target, resolved, links)?;
            }
        }
    }
    Ok(())
}

/// Up to `limit` bytes of a regular file, whose path has been resolved.
pub fn read(path: &Path, offset: u64, limit: usize) -> io::Result<Slice> {
    let limit = limit.min(MAX_READ);
    let fill = || {
        let mut file = open(path)?;
        let mut bytes = Vec::with_capacity(limit.min(FIRST_READ_BYTES));
        file.seek(SeekFrom::Start(offset))?;
        file.take(limit as u64 + 1).read_to_end(&mut bytes)?;
        let has_more = bytes.len() > limit;
        bytes.truncate(limit);
        Ok(Slice { bytes, has_more })
    };
    fill().map_err(failed_to("read", path))
}

/// Opens a regular file for reading, following no link. Opening a pipe would wait, and opening a device may act on it.
/// The flags cover one swapped in after the check.
pub(crate) fn open(path: &Path) -> io::Result<File> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    pin::open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY).map(File::from)
}

/// The [`digest`](crate::digest) of a file of any size.
pub(crate) fn digest_of(path: &Path) -> io::Result<String> {
    let mut file = File::open(path).map_err(failed_to("read", path))?;
    let mut hash = Sha256::new();
    let mut piece = vec![0; 1 << 18];
    while let count @ 1.. = file.read(&mut piece).map_err(failed_to("read", path))? {
        hash.update(&piece[..count]);
    }
    Ok(hex(&hash.finalize()))
}

/// The entries of a folder that have one of `names` in any case: in the order of `names`, exact spellings first.
pub fn entries_named(folder: &Path, names: &[String]) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).map_err(failed_to("list", folder))?;
    let mut found: Vec<_> = entries
        .filter_map(|entry| {
            let name = entry.ok()?.file_name();
            let rank = names.iter().position(|wanted| name.eq_ignore_ascii_case(wanted))?;
            Some((rank, name != *names[rank], folder.join(name)))
        })
        .collect();
    found.sort();
    Ok(found.into_iter().map(|(.., path)| path).collect())
}

pub(crate) fn entries(folder: &Path) -> io::Result<Vec<String>> {
    let describe = |entry: fs::DirEntry| {
        let slash = if entry.file_type().is_ok_and(|kind| kind.is_dir()) { "/" } else { "" };
        format!("{}{slash}", entry.file_name().display())
    };
    let entries = fs::read_dir(folder).map_err(failed_to("list", folder))?;
    let mut names: Vec<_> = entries.flatten().take(MAX_ENTRIES + 1).map(describe).collect();
    if names.len() > MAX_ENTRIES {
        return Err(failed_to("list", folder)(io::Error::other(format!("it has more than {MAX_ENTRIES} entries"))));
    }
    names.sort();
    Ok(names)
}

/// Removes a folder with all that it holds, as far as it can. A command may have made any folder in it read-only.
pub(crate) fn remove_tree(folder: &Path) {
    if fs::remove_dir_all(folder).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied) {
        let mut folders = vec![folder.to_owned()];
        while let Some(below) = folders.pop() {
            // `file_in` opens a file or a folder, and fails on a link. The mode is then set on what was opened.
            let _ = NoFollowPath::file_in(&below)
                .and_then(|held| fs::set_permissions(held.path(), PermissionsExt::from_mode(0o700)));
            let entries = fs::read_dir(below).into_iter().flatten().flatten();
            folders.extend(
                entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()),
            );
        }
        let _ = fs::remove_dir_all(folder);
    }
}

/// For `map_err`: makes an error read "cannot VERB PATH: CAUSE".
pub(crate) fn failed_to(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("cannot {verb} {}: {error}", path.display()))
}
