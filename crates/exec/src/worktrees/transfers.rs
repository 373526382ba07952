//! Transfers: temporary files in Drover's `home`, by which something that is too large for one frame travels in chunks.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use super::{old_paths_with_extension, path_of};
use crate::{
    files::{self, failed_to},
    wire::{CHUNK_BYTES, MAX_TRANSFER_BYTES},
};

const EXTENSION: &str = "transfer";
/// A transfer that has not changed for this long was left by a crash.
const MAX_AGE: Duration = Duration::from_hours(1);

fn path(home: &Path, name: &str) -> PathBuf {
    path_of(home, name).with_added_extension(EXTENSION)
}

/// Makes an empty transfer, in place of any of that name.
pub(super) fn create(home: &Path, name: &str) -> io::Result<File> {
    remove(home, name)?;
    open_to_write(home, name)
}

fn open_to_write(home: &Path, name: &str) -> io::Result<File> {
    let path = path(home, name);
    File::options().write(true).create(true).truncate(false).mode(0o600).open(&path).map_err(failed_to("write", &path))
}

pub(super) fn open(home: &Path, name: &str) -> io::Result<File> {
    let path = path(home, name);
    File::open(&path).map_err(failed_to("read", &path))
}

pub(crate) fn write(home: &Path, name: &str, offset: u64, bytes: &[u8]) -> io::Result<()> {
    if offset.saturating_add(bytes.len() as u64) > MAX_TRANSFER_BYTES {
        let limit = MAX_TRANSFER_BYTES >> 30;
        return Err(io::Error::other(format!("there are more than {limit} GiB to fetch; run `git fetch` yourself")));
    }
    open_to_write(home, name)?.write_all_at(bytes, offset).map_err(failed_to("write", &path(home, name)))
}

pub(crate) fn read(home: &Path, name: &str, offset: u64) -> io::Result<Vec<u8>> {
    Ok(files::read(&path(home, name), offset, CHUNK_BYTES)?.bytes)
}

pub(crate) fn remove(home: &Path, name: &str) -> io::Result<()> {
    match fs::remove_file(path(home, name)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

/// Removes those that crashes have left.
pub(super) fn tidy(home: &Path) {
    for file in old_paths_with_extension(home, EXTENSION, MAX_AGE) {
        let _ = fs::remove_file(file);
    }
}
