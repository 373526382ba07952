//! Room that is kept on the home's disk, so that a session which has filled it can still be stopped and deleted.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

const SIZE: u64 = 8 << 20;
/// With less than this free, a write to the store may fail.
const NEARLY_FULL: u64 = 4 << 20;

/// A file that only takes up disk space, and is shrunk to free some in an emergency.
#[derive(Clone)]
pub struct Reserve(PathBuf);

impl Reserve {
    /// The bytes to release for one small write to the store.
    pub const PART: u64 = SIZE / 4;
    /// The bytes of the whole reserve.
    pub const ALL: u64 = SIZE;

    pub fn of(home: &Path) -> Self {
        Self(home.join("reserve"))
    }

    fn free_bytes(&self) -> Option<u64> {
        rustix::fs::statvfs(self.0.parent()?).ok().map(|disk| disk.f_bavail * disk.f_frsize)
    }

    /// Whether the disk is nearly full.
    pub fn is_needed(&self) -> bool {
        self.free_bytes().is_some_and(|free| free < NEARLY_FULL)
    }

    /// Gives up so many bytes, if the disk is nearly full.
    pub fn release(&self, bytes: u64) {
        if self.is_needed() {
            let shrink = |file: File| file.set_len(file.metadata()?.len().saturating_sub(bytes));
            // With no reserve, the write is tried all the same.
            let _ = File::options().write(true).open(&self.0).and_then(shrink);
        }
    }

    /// Makes it whole again, if the disk can spare that.
    pub fn refill(&self) {
        let missing = SIZE.saturating_sub(self.0.metadata().map_or(0, |found| found.len()));
        if missing > 0 && self.free_bytes().is_some_and(|free| free > missing + 2 * NEARLY_FULL) {
            let fill = |mut file: File| {
                #[cfg(target_os = "linux")]
                if rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, SIZE).is_ok() {
                    return Ok(0);
                }
                io::copy(&mut io::repeat(0).take(missing), &mut file)
            };
            let _ = File::options().append(true).create(true).open(&self.0).and_then(fill);
        }
    }
}
