//! A settings file that people edit while it is in use. Half a save never counts as its content.
//!
//! Three signs tell that a save is still under way: a process has the file open for writing, the content has not stood
//! still, or it was written in place and lacks its old ending, as between the `>` and the `>>` of a script.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Read},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::Error;

pub(crate) const MAX_FILE_BYTES: usize = 1 << 20;

/// How long new content must stay unchanged before it counts as saved.
const QUIET_TIME: Duration = Duration::from_millis(50);
/// The same, if the content looks cut short.
const QUIET_TIME_IF_CUT: Duration = Duration::from_secs(1);
/// The same, if the file is empty or gone.
const QUIET_TIME_IF_EMPTY: Duration = Duration::from_secs(2);
/// The same, if a program has the file open for writing. It may never close it.
const QUIET_TIME_IF_OPEN: Duration = Duration::from_secs(60);
/// The longest that a caller waits for a save to end.
const SAVE_TIMEOUT: Duration = Duration::from_millis(2500);

/// The file's bytes, or why they cannot be had. A missing file is an empty one.
pub type Content = Result<Vec<u8>, String>;

pub struct SavedFile {
    path: PathBuf,
    state: Mutex<State>,
}

struct State {
    saved: FileReading,
    /// New content that does not count as saved yet, and when it was first seen.
    candidate: Option<(Content, Instant)>,
}

struct FileReading {
    content: Content,
    /// It stays the same if the file is written in place, and changes if another file is renamed to it.
    inode: Option<u64>,
}

impl SavedFile {
    /// Reads the file. If it is being written, waits a little for that to end.
    pub fn open(path: PathBuf) -> Self {
        let began = Instant::now();
        while is_being_written(&path) && began.elapsed() < SAVE_TIMEOUT {
            thread::sleep(QUIET_TIME);
        }
        Self { state: Mutex::new(State { saved: read_file(&path), candidate: None }), path }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The content as of the last save that has been seen to end.
    pub fn content(&self) -> Content {
        self.state.lock().saved.content.clone()
    }

    /// Whether there is no such file, and was none. It does not block, so most callers need no other thread.
    pub fn is_absent(&self) -> bool {
        let was_absent =
            self.state.try_lock().is_some_and(|state| state.saved.content.as_ref().is_ok_and(Vec::is_empty));
        was_absent && self.path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound)
    }

    /// Waits a little for a save that is under way to end, and says whether none is any more.
    pub fn wait_for_save(&self) -> bool {
        let began = Instant::now();
        while !self.poll() {
            if began.elapsed() > SAVE_TIMEOUT {
                return false;
            }
            thread::sleep(QUIET_TIME / 2);
        }
        true
    }

    /// Takes one look at the file, and says whether it is as [`SavedFile::content`] has it.
    pub(crate) fn poll(&self) -> bool {
        let mut state = self.state.lock();
        let found = read_file(&self.path);
        let earlier = state.candidate.take().filter(|(content, _)| *content == found.content);
        if found.content != state.saved.content {
            let since = earlier.map_or_else(Instant::now, |(_, since)| since);
            let quiet_for = since.elapsed();
            // The second look rules out a writer that has finished since the first.
            let is_whole = quiet_for >= quiet_time_needed(&state.saved, &found)
                && (quiet_for >= QUIET_TIME_IF_OPEN || !is_being_written(&self.path))
                && read_file(&self.path).content == found.content;
            if !is_whole {
                state.candidate = Some((found.content, since));
                return false;
            }
        }
        state.saved = found;
        true
    }

    /// Replaces the file all at once, with content that counts straight away.
    pub(crate) fn replace(&self, bytes: Vec<u8>) -> Result<(), Error> {
        let mut state = self.state.lock();
        crate::home::replace_atomically(&self.path, &bytes).map_err(Error::io("write", &self.path))?;
        *state = State { saved: FileReading { content: Ok(bytes), ..read_file(&self.path) }, candidate: None };
        Ok(())
    }
}

fn quiet_time_needed(saved: &FileReading, found: &FileReading) -> Duration {
    let (Ok(old), Ok(new)) = (&saved.content, &found.content) else { return QUIET_TIME };
    let last_line = old.split(|byte| *byte == b'\n').rfind(|line| !line.trim_ascii().is_empty());
    let has_the_ending = last_line.is_none_or(|last| new.split(|byte| *byte == b'\n').any(|line| line == last));
    if new.is_empty() {
        QUIET_TIME_IF_EMPTY
    } else if saved.inode == found.inode && (!has_the_ending || old.starts_with(new)) {
        QUIET_TIME_IF_CUT
    } else {
        QUIET_TIME
    }
}

fn read_file(path: &Path) -> FileReading {
    let mut bytes = Vec::new();
    let metadata = fs::metadata(path);
    let inode = metadata.as_ref().ok().map(MetadataExt::ino);
    // Opening a named pipe would wait for ever.
    let read = metadata.and_then(|found| match found.is_file() {
        true => File::open(path)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes),
        false => Err(io::Error::other("it is not a file")),
    });
    let content = match read {
        Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => Ok(bytes),
        Err(error) => Err(Error::io("read", path)(error).to_string()),
        Ok(size) if size > MAX_FILE_BYTES => Err(too_large(path)),
        Ok(_) => Ok(bytes),
    };
    FileReading { content, inode }
}

pub(crate) fn too_large(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().display();
    format!("{name} must be at most {MAX_FILE_BYTES} bytes; make it shorter")
}

/// Whether any process has the file open for writing, in which case Linux refuses a read lease on it. Where there are
/// no leases, as on another user's file, this says false.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn is_being_written(path: &Path) -> bool {
    use std::os::fd::AsRawFd;

    /// The `libc` crate lacks it.
    const F_SETSIG: libc::c_int = 10;
    let Some(file) = path.is_file().then(|| File::open(path).ok()).flatten() else { return false };
    // SAFETY: these calls take a descriptor that `file` keeps open, and no pointer.
    let control = |command, argument: libc::c_int| unsafe { libc::fcntl(file.as_raw_fd(), command, argument) } == 0;
    // A writer that arrives during the lease causes a signal. The usual one would end this process; this one is ignored.
    if !control(F_SETSIG, libc::SIGURG) {
        return false;
    }
    if control(libc::F_SETLEASE, libc::F_RDLCK) {
        control(libc::F_SETLEASE, libc::F_UNLCK);
        return false;
    }
    io::Error::last_os_error().kind() == ErrorKind::WouldBlock
}

#[cfg(not(target_os = "linux"))]
fn is_being_written(_: &Path) -> bool {
    false
}
