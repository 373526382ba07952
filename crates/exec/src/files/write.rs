//! Replacing a file in one step, if it is still what the caller saw.
//!
//! A [`Write`] is the request. Its `expect` is the hash that the file must have, or says that it must be absent;
//! otherwise the outcome is `Stale`. Its `note` is the caller's own text, which is handed back. A [`NoFollowPath`]
//! holds a folder open, so that no link can redirect the write.

use std::{
    fs::{self, File, Permissions},
    io::{self, Write as _},
    os::unix::fs::{MetadataExt, PermissionsExt, fchown},
};

use parking_lot::Mutex;
use rustix::fs::Access;

use super::{MAX_READ, NoFollowPath, failed_to, read, stat};
use crate::wire::{Kind, Outcome, Write, WritePrecondition, digest};

/// Makes comparing and renaming one step as far as other sessions are concerned.
static COMMIT: Mutex<()> = Mutex::new(());

pub fn write(write: Write, content: &[u8]) -> Outcome {
    match replace(&write, content).map_err(failed_to("write", &write.path)) {
        Ok(true) => Outcome::Written { note: write.note },
        Ok(false) => Outcome::Stale,
        Err(error) => Outcome::Failed { reason: error.to_string() },
    }
}

/// Writes the file, or returns false if it is not as expected.
fn replace(write: &Write, content: &[u8]) -> io::Result<bool> {
    let target = stat(&write.path)?;
    let (Kind::File | Kind::Missing, Some(folder), Some(name)) =
        (target.kind, write.path.parent(), write.path.file_name())
    else {
        return Err(io::Error::other("it is not a regular file"));
    };
    if target.path != write.path {
        return Ok(false);
    }
    let pinned = NoFollowPath::create_folder(folder)?;
    let folder = pinned.path();
    let old = fs::metadata(&target.path).ok();
    // A new file gets what the umask leaves; a private file's content is never open to others on the way.
    let mode = Permissions::from_mode(if old.is_some() { 0o600 } else { 0o666 });
    let draft = tempfile::Builder::new().prefix(".drover-").permissions(mode).tempfile_in(folder)?;
    draft.as_file().write_all(content)?;
    if let Some(old) = old {
        // A rename would replace even a file that may not be written.
        rustix::fs::access(&target.path, Access::WRITE_OK)?;
        // Only root may give a file away; others can at most keep its group.
        let _ = fchown(&draft, Some(old.uid()), Some(old.gid())).or_else(|_| fchown(&draft, None, Some(old.gid())));
        draft.as_file().set_permissions(old.permissions())?;
    }
    draft.as_file().sync_all()?;

    let commit = COMMIT.lock();
    let found = match read(&target.path, 0, MAX_READ) {
        Ok(slice) if slice.has_more => return Ok(false),
        Ok(slice) => WritePrecondition::Digest(digest(&slice.bytes)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => WritePrecondition::Absent,
        Err(error) => return Err(error),
    };
    if found != write.expect {
        return Ok(false);
    }
    draft.persist(folder.join(name))?;
    drop(commit);
    // The file is in place, so this is a success even on a file system that cannot sync a folder.
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
    Ok(true)
}
