//! The kernel's notices of which folders have gained or lost an entry.

use std::path::PathBuf;

pub(super) use self::platform::Notifier;

#[derive(Default)]
pub(super) struct Changes {
    /// The folders whose entries have changed.
    pub changed: Vec<PathBuf>,
    /// The folders that were made, removed or renamed, or whose mode has changed.
    pub replaced: Vec<PathBuf>,
}

#[cfg(target_os = "linux")]
mod platform {
    use std::{
        collections::HashMap,
        ffi::OsStr,
        fs,
        mem::MaybeUninit,
        os::{fd::OwnedFd, unix::ffi::OsStrExt},
        path::{Path, PathBuf},
        sync::{
            LazyLock,
            atomic::{AtomicUsize, Ordering::Relaxed},
        },
    };

    use rustix::{
        fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags},
        io::Errno,
    };

    use super::Changes;

    /// A quarter of the user's watches, since editors and dev servers fail without theirs.
    static MAX_WATCHES: LazyLock<usize> = LazyLock::new(|| {
        let limit = fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").unwrap_or_default();
        limit.trim().parse::<usize>().unwrap_or(0) / 4
    });
    static WATCHES: AtomicUsize = AtomicUsize::new(0);

    const EVENTS: WatchFlags = WatchFlags::CREATE
        .union(WatchFlags::DELETE)
        .union(WatchFlags::MOVE)
        .union(WatchFlags::ATTRIB)
        .union(WatchFlags::ONLYDIR)
        .union(WatchFlags::DONT_FOLLOW);

    pub struct Notifier {
        inotify: OwnedFd,
        root_watch: i32,
        folders: HashMap<i32, PathBuf>,
        watches: HashMap<PathBuf, i32>,
    }

    impl Notifier {
        pub fn new(root: &Path) -> Option<Self> {
            let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
            let root_watch = inotify::add_watch(&inotify, root, EVENTS).ok()?;
            Some(Self { inotify, root_watch, folders: HashMap::new(), watches: HashMap::new() })
        }

        /// Whether the root is still the folder that it was.
        pub fn watches_the_same(&self, root: &Path) -> bool {
            inotify::add_watch(&self.inotify, root, EVENTS) == Ok(self.root_watch)
        }

        /// Says whether the folder's changes are reported from now on.
        pub fn watch(&mut self, folder: &Path) -> bool {
            if self.watches.contains_key(folder) {
                return true;
            }
            if WATCHES.load(Relaxed) >= *MAX_WATCHES {
                return false;
            }
            let Ok(watch) = inotify::add_watch(&self.inotify, folder, EVENTS) else { return false };
            // The same folder under another name, as with a bind mount.
            if self.folders.contains_key(&watch) {
                return false;
            }
            WATCHES.fetch_add(1, Relaxed);
            self.folders.insert(watch, folder.to_owned());
            self.watches.insert(folder.to_owned(), watch);
            true
        }

        pub fn unwatch(&mut self, folder: &Path) {
            if let Some(watch) = self.watches.remove(folder) {
                self.folders.remove(&watch);
                WATCHES.fetch_sub(1, Relaxed);
                // It fails if the folder has gone, and its watch with it.
                let _ = inotify::remove_watch(&self.inotify, watch);
            }
        }

        /// What has happened since the last call. `None` if notices were lost.
        pub fn changes(&mut self) -> Option<Changes> {
            let mut buffer = [MaybeUninit::uninit(); 16 << 10];
            let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
            let mut changes = Changes::default();
            loop {
                let event = match events.next() {
                    Ok(event) => event,
                    Err(Errno::AGAIN) => return Some(changes),
                    Err(_) => return None,
                };
                let flags = event.events();
                if flags.intersects(ReadFlags::QUEUE_OVERFLOW | ReadFlags::UNMOUNT) {
                    return None;
                }
                let (Some(folder), Some(name)) = (self.folders.get(&event.wd()), event.file_name()) else { continue };
                if flags.contains(ReadFlags::ISDIR) {
                    changes.replaced.push(folder.join(OsStr::from_bytes(name.to_bytes())));
                } else if flags.contains(ReadFlags::ATTRIB) {
                    continue;
                }
                if changes.changed.last() != Some(folder) {
                    changes.changed.push(folder.clone());
                }
            }
        }
    }

    impl Drop for Notifier {
        fn drop(&mut self) {
            WATCHES.fetch_sub(self.watches.len(), Relaxed);
        }
    }
}

/// Only Linux has a sandbox, and so a need for this.
#[cfg(not(target_os = "linux"))]
mod platform {
    use std::path::Path;

    use super::Changes;

    pub enum Notifier {}

    impl Notifier {
        pub fn new(_: &Path) -> Option<Self> {
            None
        }

        pub fn watches_the_same(&self, _: &Path) -> bool {
            match *self {}
        }

        pub fn watch(&mut self, _: &Path) -> bool {
            match *self {}
        }

        pub fn unwatch(&mut self, _: &Path) {}

        pub fn changes(&mut self) -> Option<Changes> {
            match *self {}
        }
    }
}
