//! The saved contents of files. All folders share them, so a worktree costs no second copy of its repository.
//!
//! Each saved content is an *object*. A small file is copied. A large one is *shared*: the store gets a reflink or a
//! hard link to it. A *round* is one update of a folder's saved state.
//!
//! An [`Entry`] is the saved state of one path. A file's entry has a [`Content`], which names its object or says why it
//! has none.
//!
//! `Content::Copy` is named by its SHA-256. `Content::Shared` may be a hard link, which a write in place changes too.
//! So it keeps the file's `modified` time, to show such a write. Git renews the times of its objects, so those have no
//! `modified`, and are checked by the SHA-256 that begins their name.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, File},
    io::{self, ErrorKind, Read, Seek, Write},
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use tempfile::NamedTempFile;

use super::{
    entry::{Content, Entry, Unsaved},
    tree::Stamp,
};
use crate::{
    files::{self, NoFollowPath, digest_of},
    wire::digest,
};

/// A larger file is not copied, but shared with the store.
const MAX_COPY_BYTES: u64 = 100 << 20;
/// Up to this size a file is hashed in memory, and written only if the store lacks it.
const SMALL_BYTES: u64 = 1 << 20;
/// What copies leave free on the disk, unless that is over a tenth of it.
const MIN_FREE_BYTES: u64 = 256 << 20;
const BLOCK_BYTES: u64 = 4096;

pub(super) struct ObjectStore {
    folder: PathBuf,
    /// While unused objects are being removed, those that have come into use meanwhile.
    newly_used: Mutex<Option<HashSet<String>>>,
    /// How many bytes have been copied since unused objects were last removed.
    pub added: AtomicU64,
    /// The hashes of git's large objects, by the version in their stamps, so that a pack is not read at every look.
    digests: Mutex<HashMap<u64, String>>,
}

/// What one round of saving may still copy, and has copied.
pub(super) struct CopyBudget {
    bytes: u64,
    pub written: Vec<PathBuf>,
}

impl CopyBudget {
    pub fn none() -> Self {
        Self { bytes: 0, written: Vec::new() }
    }

    /// A budget with no limit, for what a rewind must write anyway.
    pub fn unlimited() -> Self {
        Self { bytes: u64::MAX, written: Vec::new() }
    }

    pub fn is_spent(&self) -> bool {
        self.bytes < SMALL_BYTES
    }
}

impl ObjectStore {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, newly_used: Mutex::default(), added: AtomicU64::new(0), digests: Mutex::default() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        let (shard, rest) = name.split_at_checked(2).unwrap_or(("", name));
        self.folder.join(shard).join(rest)
    }

    /// A folder that is removed when it is dropped.
    pub fn scratch(&self) -> io::Result<tempfile::TempDir> {
        fs::create_dir_all(&self.folder)?;
        tempfile::tempdir_in(self.folder.parent().unwrap_or(&self.folder))
    }

    /// A budget of at most `max_bytes`, and at most half of the room that the disk can spare.
    pub fn budget(&self, max_bytes: u64) -> io::Result<CopyBudget> {
        fs::create_dir_all(&self.folder)?;
        let disk = rustix::fs::statvfs(&self.folder)?;
        let free = disk.f_bavail * disk.f_frsize;
        let total = disk.f_blocks * disk.f_frsize;
        let spare = free.saturating_sub(MIN_FREE_BYTES.min(total / 10));
        Ok(CopyBudget { bytes: max_bytes.min(spare / 2), written: Vec::new() })
    }

    /// Copies or shares a file, and gives its size and content. If neither works, the content is `Unsaved` and carries
    /// `version`, a hash of the file's metadata. `is_immutable` is for git's objects.
    pub fn save(
        &self,
        path: &Path,
        version: u64,
        is_immutable: bool,
        budget: &mut CopyBudget,
    ) -> (Option<u64>, Content) {
        let opened = files::open(path).and_then(|file| Ok((file.metadata()?, file)));
        let Ok((found, mut file)) = opened else {
            return (None, Content::Unsaved { why: Unsaved::Unreadable, version });
        };
        let fits = found.size() + BLOCK_BYTES <= budget.bytes;
        let shares_first = is_immutable || found.size() > MAX_COPY_BYTES;
        let share =
            |file: &File| self.share(path, file, &found, is_immutable).map(|content| (found.size(), content)).ok();
        let mut saved = shares_first.then(|| share(&file)).flatten();
        if saved.is_none() && (fits || found.size() <= SMALL_BYTES) {
            saved = self.copy(&mut file, found.size(), budget).ok();
        }
        match saved.or_else(|| share(&file)) {
            Some((size, content)) => (Some(size), content),
            None => (None, Content::Unsaved { why: Unsaved::NoRoom, version }),
        }
    }

    /// Copies a file into the store. It may be changing meanwhile, so the copy is named by what was read.
    fn copy(&self, file: &mut File, size: u64, budget: &mut CopyBudget) -> io::Result<(u64, Content)> {
        file.rewind()?;
        if size <= SMALL_BYTES {
            let mut bytes = Vec::with_capacity(size as usize);
            file.take(2 * SMALL_BYTES).read_to_end(&mut bytes)?;
            return Ok((bytes.len() as u64, self.save_bytes(&bytes, budget)?));
        }
        let mut draft = NamedTempFile::new_in(&self.folder)?;
        let size = io::copy(&mut file.take(size), draft.as_file_mut())?;
        let name = digest_of(draft.path())?;
        if !self.has(&name, size) {
            self.keep(draft, &name, size, budget)?;
        }
        Ok((size, Content::Copy(name)))
    }

    pub fn save_bytes(&self, bytes: &[u8], budget: &mut CopyBudget) -> io::Result<Content> {
        let name = digest(bytes);
        let size = bytes.len() as u64;
        if !self.has(&name, size) {
            if size + BLOCK_BYTES > budget.bytes {
                return Err(ErrorKind::StorageFull.into());
            }
            let mut draft = NamedTempFile::new_in(&self.folder)?;
            draft.write_all(bytes)?;
            self.keep(draft, &name, size, budget)?;
        }
        Ok(Content::Copy(name))
    }

    /// Whether the store has this object, which then counts as in use. The size tells one that a power cut has left
    /// empty.
    fn has(&self, name: &str, size: u64) -> bool {
        if let Some(used) = &mut *self.newly_used.lock() {
            used.insert(name.to_owned());
        }
        fs::metadata(self.path(name)).is_ok_and(|found| found.size() == size)
    }

    fn keep(&self, draft: NamedTempFile, name: &str, size: u64, budget: &mut CopyBudget) -> io::Result<()> {
        let object_path = self.prepare_path(name)?;
        draft.persist(&object_path)?;
        budget.bytes = budget.bytes.saturating_sub(size + BLOCK_BYTES);
        budget.written.push(object_path);
        self.added.fetch_add(size, Relaxed);
        Ok(())
    }

    fn prepare_path(&self, name: &str) -> io::Result<PathBuf> {
        let object_path = self.path(name);
        object_path.parent().filter(|shard| !shard.exists()).map_or(Ok(()), fs::create_dir_all).map(|()| object_path)
    }

    fn share(&self, path: &Path, file: &File, found: &fs::Metadata, is_immutable: bool) -> io::Result<Content> {
        let modified = (!is_immutable).then(|| modified_ns(found));
        let name = match modified {
            Some(time) => {
                digest(&[path.as_os_str().as_bytes(), format!("\0{} {time}", found.size()).as_bytes()].concat())
            }
            // With its inode, so that damage to one repository's object never reaches another's.
            None => format!("{}-{}", self.digest_of(path)?, found.ino()),
        };
        if !(self.has(&name, found.size()) && self.is_intact(&name, found.size(), modified)) {
            let object_path = self.prepare_path(&name)?;
            let _ = fs::remove_file(&object_path);
            let draft = NamedTempFile::new_in(&self.folder)?;
            if reflink(file, draft.as_file()) {
                draft.as_file().set_modified(found.modified()?)?;
                draft.persist(object_path)?;
            } else {
                let (folder, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
                fs::hard_link(NoFollowPath::folder(folder)?.path().join(name), object_path)?;
            }
        }
        Ok(Content::Shared { name, modified })
    }

    /// Whether a shared object still has the content that it was saved with.
    fn is_intact(&self, name: &str, size: u64, modified: Option<i64>) -> bool {
        let has_its_digest = || self.digest_of(&self.path(name)).is_ok_and(|digest| name.starts_with(&digest));
        self.is_unchanged(name, size, modified) && (modified.is_some() || has_its_digest())
    }

    fn digest_of(&self, path: &Path) -> io::Result<String> {
        let found = fs::symlink_metadata(path)?;
        // A hash of the file's inode, its size and the time of its last write.
        let version = Stamp::of(&found).version;
        if let Some(known) = self.digests.lock().get(&version) {
            return Ok(known.clone());
        }
        let digest = digest_of(path)?;
        if found.size() > SMALL_BYTES {
            self.digests.lock().insert(version, digest.clone());
        }
        Ok(digest)
    }

    fn is_unchanged(&self, name: &str, size: u64, modified: Option<i64>) -> bool {
        let found = fs::symlink_metadata(self.path(name)).ok().filter(fs::Metadata::is_file);
        found.is_some_and(|found| found.size() == size && modified.is_none_or(|then| then == modified_ns(&found)))
    }

    /// Why an entry could not be brought back.
    pub fn why_unrestorable(&self, entry: &Entry) -> Option<String> {
        let why = match entry {
            Entry::Link(_) => return None,
            Entry::Folder { skipped, .. } => return skipped.map(|why| why.to_string()),
            Entry::File { content: Content::Unsaved { why: Unsaved::NoRoom, .. }, .. } => {
                "there was no disk space for a copy"
            }
            Entry::File { content: Content::Unsaved { why: Unsaved::Unreadable, .. }, .. } => "it could not be read",
            Entry::File { content: Content::Copy(name), size, .. } if self.is_unchanged(name, *size, None) => {
                return None;
            }
            Entry::File { content: Content::Copy(_), .. } => "its copy is missing",
            Entry::File { content: Content::Shared { name, modified }, size, .. } => {
                if self.is_intact(name, *size, *modified) {
                    return None;
                }
                match modified {
                    Some(_) => "it was overwritten in place, and was too large to copy",
                    None => "it was overwritten in place, which git never does to its objects",
                }
            }
        };
        Some(why.to_owned())
    }

    /// The bytes of a file or the target of a link, unless it has more than `max_bytes`.
    pub fn read(&self, entry: &Entry, max_bytes: u64) -> Option<Vec<u8>> {
        if let Entry::Link(target) = entry {
            return Some(target.as_os_str().as_bytes().to_vec());
        }
        let (name, _) =
            entry.object().filter(|(_, size)| *size <= max_bytes && self.why_unrestorable(entry).is_none())?;
        fs::read(self.path(name)).ok()
    }

    /// Makes a new file at `path` with an entry's content, which only its owner can read.
    pub fn write_out(&self, entry: &Entry, path: &Path) -> io::Result<()> {
        use std::os::unix::fs::OpenOptionsExt;
        if let Some(why) = self.why_unrestorable(entry) {
            return Err(io::Error::other(why));
        }
        let (name, _) = entry.object().ok_or(ErrorKind::InvalidInput)?;
        let object = self.path(name);
        let create = || File::options().write(true).create_new(true).mode(0o600).open(path);
        let Some(Content::Shared { modified, .. }) = entry.content() else {
            if digest_of(&object)? != name {
                return Err(io::Error::other("its copy is damaged"));
            }
            return io::copy(&mut File::open(object)?, &mut create()?).map(drop);
        };
        let mut from = File::open(&object)?;
        let mut to = create()?;
        if !reflink(&from, &to) {
            fs::remove_file(path)?;
            if fs::hard_link(&object, path).is_ok() {
                return Ok(());
            }
            to = create()?;
            io::copy(&mut from, &mut to)?;
        }
        // Its time is a part of its name in the store.
        let time = |nanoseconds: i64| SystemTime::UNIX_EPOCH + Duration::from_nanos(nanoseconds.unsigned_abs());
        modified.map_or(Ok(()), |modified| to.set_modified(time(modified)))
    }

    /// Makes what a round has written survive a power cut.
    pub fn make_durable(&self, budget: &CopyBudget) {
        const MAX_SINGLY: usize = 64;
        #[cfg(target_os = "linux")]
        if budget.written.len() > MAX_SINGLY {
            let _ = File::open(&self.folder).map(rustix::fs::syncfs);
            return;
        }
        for object in &budget.written {
            let _ = File::open(object).and_then(|file| file.sync_data());
        }
    }

    /// Removes every object but those that `used` gives, and those that come into use meanwhile.
    pub fn remove_unused(&self, used: impl FnOnce() -> io::Result<HashSet<String>>) -> io::Result<()> {
        *self.newly_used.lock() = Some(HashSet::new());
        let _end = scopeguard::guard((), |()| *self.newly_used.lock() = None);
        self.added.store(0, Relaxed);
        self.digests.lock().clear();
        let used = used()?;
        for shard in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            // A draft that a crash has left.
            let age =
                shard.metadata().ok().filter(fs::Metadata::is_file).and_then(|it| it.modified().ok()?.elapsed().ok());
            if age.is_some_and(|age| age > Duration::from_hours(1)) {
                fs::remove_file(shard.path())?;
            }
            for object in fs::read_dir(shard.path()).into_iter().flatten().flatten() {
                let name = format!("{}{}", shard.file_name().display(), object.file_name().display());
                let newly_used = self.newly_used.lock();
                if !used.contains(&name) && !newly_used.as_ref().is_some_and(|new| new.contains(&name)) {
                    fs::remove_file(object.path())?;
                }
            }
        }
        Ok(())
    }
}

fn modified_ns(found: &fs::Metadata) -> i64 {
    found.mtime().saturating_mul(1_000_000_000).saturating_add(found.mtime_nsec())
}

#[cfg(target_os = "linux")]
fn reflink(from: &File, to: &File) -> bool {
    rustix::fs::ioctl_ficlone(to, from).is_ok()
}

#[cfg(not(target_os = "linux"))]
fn reflink(_: &File, _: &File) -> bool {
    false
}
