//! Telling the files that `setup` has left from those that anybody else has written.
//!
//! It goes by a file's *ctime*, the time of its last change. Unlike the modification time, no program can set that, and
//! a move renews it.

use std::{
    fs::{self, Metadata},
    io,
    os::unix::fs::MetadataExt,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use super::{WORKTREES_FOLDER, Worktree};
use crate::wire::SetupStage;

/// How long to wait for a file system's clock to tick. Some count in whole seconds.
const MAX_TICK: Duration = Duration::from_secs(2);
const TICK_POLL_PAUSE: Duration = Duration::from_millis(2);

/// A time by the file system's clock, in seconds and nanoseconds.
pub(super) type FileTime = (i64, i64);

impl Worktree {
    /// Records that `setup` is about to begin, or has passed.
    pub fn note_setup(&mut self, stage: SetupStage) -> io::Result<()> {
        if !self.record.is_ready {
            return Ok(());
        }
        let now = Some(next_tick(&self.home.join(WORKTREES_FOLDER))?);
        match stage {
            SetupStage::Beginning => (self.record.setup_began, self.record.setup_passed) = (now, None),
            SetupStage::Passed => self.record.setup_passed = now,
        }
        self.record.save(&self.home)
    }

    /// Whether a file was last changed while `setup` ran.
    pub(super) fn is_left_by_setup(&self, file: &Metadata) -> bool {
        let times = self.record.setup_began.zip(self.record.setup_passed);
        times.is_some_and(|(began, passed)| (began..passed).contains(&ctime(file)))
    }

    /// Whether a folder holds such a file, at most `depth` folders further down.
    pub(super) fn holds_files_of_setup(&self, folder: &Path, depth: usize) -> bool {
        let counts = |entry: fs::DirEntry| match entry.metadata() {
            Ok(found) if found.is_dir() => depth > 0 && self.holds_files_of_setup(&entry.path(), depth - 1),
            found => found.is_ok_and(|found| self.is_left_by_setup(&found)),
        };
        self.record.setup_passed.is_some() && fs::read_dir(folder).into_iter().flatten().flatten().any(counts)
    }
}

fn ctime(file: &Metadata) -> FileTime {
    (file.ctime(), file.ctime_nsec())
}

/// A time that is later than that of every change so far in a folder's file system, and not later than any to come.
fn next_tick(folder: &Path) -> io::Result<FileTime> {
    let read_clock = || tempfile::tempfile_in(folder)?.metadata().map(|file| ctime(&file));
    let first = read_clock()?;
    let deadline = Instant::now() + MAX_TICK;
    loop {
        thread::sleep(TICK_POLL_PAUSE);
        let now = read_clock()?;
        if now > first || Instant::now() > deadline {
            return Ok(now);
        }
    }
}
