//! A small file or folder, whole and in memory, and the writing of it back.
//!
//! A command may still be running and may swap any part of a path for a link. So no link is ever followed.
//!
//! A [`NoFollowPath`] holds a folder open, and gives a path to it that no link can redirect.

use std::{
    ffi::{OsStr, OsString},
    fs::{self, File, Permissions},
    io::{self, ErrorKind, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::files::{self, NoFollowPath};

const MAX_FILE_BYTES: u64 = 4 << 20;
/// The most that is held of one node, with all below it.
const MAX_BYTES: u64 = 16 << 20;
const MAX_ENTRIES: usize = 10_000;
const MAX_DEPTH: usize = 32;

/// What is at a path, with all below it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum FileNode {
    Missing,
    File {
        is_executable: bool,
        mode: Mode,
        bytes: Vec<u8>,
    },
    Link(OsString),
    /// In order of name.
    Folder(Vec<(OsString, FileNode)>),
    /// It is too large to hold, cannot be read, or is a pipe or the like. Its size and times stand for it.
    Opaque {
        inode: u64,
        size: u64,
        changed: (i64, i64),
    },
    /// A folder above it has become a link.
    BehindLink,
}

/// A file's permissions, which are restored with it. All modes compare equal, so a change of mode is no change to a
/// [`FileNode`] unless `is_executable` changes too.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Mode(u32);

impl PartialEq for Mode {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// How much more one read may hold in memory.
struct ReadBudget {
    bytes: u64,
    entries: usize,
}

impl FileNode {
    pub fn text(text: String) -> Self {
        Self::File { is_executable: false, mode: Mode(0o644), bytes: text.into_bytes() }
    }

    /// Reads what is at `path`, which has been resolved apart from its last part.
    pub fn read(path: &Path) -> Self {
        if link_above(path).is_some() {
            return Self::BehindLink;
        }
        Self::read_within(path, &mut ReadBudget { bytes: MAX_BYTES, entries: MAX_ENTRIES }, 0)
    }

    fn read_within(path: &Path, left: &mut ReadBudget, depth: usize) -> Self {
        let Ok(found) = fs::symlink_metadata(path) else { return Self::Missing };
        let opaque =
            Self::Opaque { inode: found.ino(), size: found.size(), changed: (found.ctime(), found.ctime_nsec()) };
        if found.is_symlink() {
            return fs::read_link(path).map_or(opaque, |target| Self::Link(target.into()));
        }
        if found.is_file() && found.size() <= MAX_FILE_BYTES.min(left.bytes) {
            left.bytes -= found.size();
            let Ok(slice) = files::read(path, 0, MAX_FILE_BYTES as usize) else { return opaque };
            let mode = Mode(found.mode() & 0o777);
            return Self::File { is_executable: found.mode() & 0o111 != 0, mode, bytes: slice.bytes };
        }
        if !found.is_dir() || depth >= MAX_DEPTH {
            return opaque;
        }
        let Ok(listed) = fs::read_dir(path) else { return opaque };
        let mut names: Vec<_> =
            listed.flatten().map(|entry| entry.file_name()).filter(|name| !is_inert(name)).collect();
        let Some(entries) = left.entries.checked_sub(names.len()) else { return opaque };
        left.entries = entries;
        names.sort();
        let read = |name: OsString| {
            let node = Self::read_within(&path.join(&name), left, depth + 1);
            (name, node)
        };
        Self::Folder(names.into_iter().map(read).collect())
    }

    pub fn bytes(&self) -> Option<&[u8]> {
        if let Self::File { bytes, .. } = self { Some(bytes) } else { None }
    }

    pub fn is_folder_or_missing(&self) -> bool {
        matches!(self, Self::Folder(_) | Self::Missing)
    }

    /// The entries of a folder. Anything else has none.
    pub fn entries(&self) -> &[(OsString, FileNode)] {
        if let Self::Folder(entries) = self { entries } else { &[] }
    }

    pub fn entry(&self, name: &OsStr) -> &FileNode {
        self.entries().iter().find(|(known, _)| known == name).map_or(&FileNode::Missing, |(_, node)| node)
    }

    /// This node, without the entries that `other` lacks.
    pub fn restricted_to(&self, other: &FileNode) -> FileNode {
        let Self::Folder(entries) = self else { return self.clone() };
        let shared = entries.iter().filter(|(name, _)| *other.entry(name) != FileNode::Missing);
        Self::Folder(shared.map(|(name, node)| (name.clone(), node.restricted_to(other.entry(name)))).collect())
    }

    /// Replaces what is at a path below it.
    pub fn set(&mut self, below: &Path, node: FileNode) {
        let mut parts = below.iter();
        let Some(name) = parts.next() else {
            *self = node;
            return;
        };
        let mut child = self.entry(name).clone();
        child.set(parts.as_path(), node);
        let mut entries: Vec<_> = self.entries().iter().filter(|(known, _)| known != name).cloned().collect();
        entries.push((name.to_owned(), child));
        entries.sort_by(|(one, _), (other, _)| one.cmp(other));
        *self = Self::Folder(entries);
    }

    /// Makes it at `path`, where nothing is. What could not be held is left out.
    pub fn write(&self, path: &Path) -> io::Result<()> {
        if matches!(self, Self::Missing | Self::Opaque { .. } | Self::BehindLink) {
            return Ok(());
        }
        let (_folder, pinned) = writable_entry(path)?;
        match self {
            Self::File { mode, bytes, .. } => {
                let mut file = File::options().write(true).create_new(true).mode(0o600).open(pinned)?;
                file.write_all(bytes)?;
                file.set_permissions(Permissions::from_mode(mode.0))
            }
            Self::Link(target) => symlink(target, pinned),
            _ => {
                fs::create_dir(pinned)?;
                self.entries().iter().try_for_each(|(name, node)| node.write(&path.join(name)))
            }
        }
    }
}

/// Whether it is a name that git never runs: a sample hook, or a draft or a backup that the executor keeps beside a file
/// while it replaces that.
fn is_inert(name: &OsStr) -> bool {
    let name = name.as_encoded_bytes();
    let is_draft = name.strip_prefix(files::DRAFT_PREFIX.as_bytes()).is_some_and(|id| !id.contains(&b'.'));
    is_draft || name.ends_with(b".sample")
}

/// The topmost folder above `path` that is a link.
pub(super) fn link_above(path: &Path) -> Option<&Path> {
    let parent = path.parent()?;
    if NoFollowPath::folder(parent).is_ok() {
        return None;
    }
    parent.ancestors().filter(|above| above.is_symlink()).last()
}

/// Removes whatever is at `path`, and keeps it at `kept` if that can be done.
pub(super) fn move_away(path: &Path, kept: &Path) -> io::Result<()> {
    let (_folder, pinned) = writable_entry(path)?;
    let found = match fs::symlink_metadata(&pinned) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        found => found?,
    };
    let has_place = kept.parent().is_some_and(|folder| fs::create_dir_all(folder).is_ok());
    if has_place && fs::rename(&pinned, kept).is_ok() {
        return Ok(());
    }
    // It is on another file system, or the disk is full. Then its removal matters more than its copy.
    let _ = FileNode::read(path).write(kept);
    if !found.is_dir() {
        return fs::remove_file(pinned);
    }
    // Unlike a removal, this needs no right to what is inside.
    let aside = pinned.with_file_name(format!("drover-reverted-{}", found.ino()));
    fs::rename(&pinned, &aside)?;
    let _ = fs::remove_dir_all(aside);
    Ok(())
}

/// A name for `path` that no later link can lead astray, for as long as its folder is held. The folder is made if it is
/// missing, and made writable if a command has locked it.
fn writable_entry(path: &Path) -> io::Result<(NoFollowPath, PathBuf)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
    let folder = NoFollowPath::create_folder(parent)?;
    let mode = fs::metadata(folder.path())?.mode();
    if mode & 0o300 != 0o300 {
        fs::set_permissions(folder.path(), Permissions::from_mode(mode | 0o300))?;
    }
    let entry = folder.path().join(name);
    Ok((folder, entry))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::{FileWrite, NewContent, WritePrecondition, digest};

    #[test]
    fn a_folder_is_read_without_the_files_that_a_write_keeps_there_while_it_runs() {
        let top = tempfile::tempdir().unwrap();
        let folder = top.path().canonicalize().unwrap().join("hooks");
        fs::create_dir(&folder).unwrap();
        let names = [".drover-module.py", "one"];
        let writes = names.map(|name| {
            fs::write(folder.join(name), "old").unwrap();
            let content = NewContent::Bytes { range: 0..3, moved_from: None };
            FileWrite { path: folder.join(name), expect: WritePrecondition::Digest(digest(b"old")), content }
        });
        let _pending = files::write(&writes, b"new", &top.path().join("records")).unwrap();
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 4);
        assert_eq!(Vec::from_iter(FileNode::read(&folder).entries().iter().map(|(name, _)| name)), names);
    }
}
