//! Making one command's mounts. All is prepared beforehand, since nothing may be allocated between fork and exec.
//!
//! No link is followed, on either side of a mount: a command that is still running may have put one there.
//!
//! [`Mounts`] says what to mount at each path. A [`Mount::Link`] is a symbolic link to make anew in a hidden folder,
//! and a [`Replacement`] is what a command finds at a path instead of the machine's file.

use std::{
    ffi::{CStr, CString},
    io,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::Path,
};

use rustix::{
    fs::{CWD, FileType, Mode, OFlags, ResolveFlags, fstat, mkdirat, mknodat, openat, openat2, symlinkat},
    io::Errno,
    mount::{
        FsMountFlags, FsOpenFlags, MountAttrFlags, MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags,
        fsconfig_create, fsconfig_set_string, fsmount, fsopen, mount_change, mount_remount, move_mount, open_tree,
    },
    thread::UnshareFlags,
};

use crate::sandbox::system::{add_attributes_recursively, make_read_only, unshare};
use crate::sandbox::{
    mounts::{Mount, Mounts, has_mount_below},
    spec::Replacement,
};

const WITH_DEVICES: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID;
const WRITABLE: MountAttrFlags = WITH_DEVICES.union(MountAttrFlags::MOUNT_ATTR_NODEV);
const READ_ONLY: MountAttrFlags = WRITABLE.union(MountAttrFlags::MOUNT_ATTR_RDONLY);
const HANDLE_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

pub struct PreparedMounts {
    steps: Vec<Step>,
    links: Vec<Link>,
    is_disk_writable: bool,
    /// Where the overlays on the home and the workspace are mounted.
    overlays: Vec<CString>,
}

/// A link to make in a hidden folder.
struct Link {
    /// The path of its folder, part by part.
    folder_parts: Vec<CString>,
    name: CString,
    target: CString,
}

/// One mount.
struct Step {
    /// What is mounted. With `None` it is a new folder that can only be passed through.
    source: Option<CString>,
    attributes: MountAttrFlags,
    target: CString,
    /// The target's path, part by part.
    target_parts: Vec<CString>,
    /// Whether it hides its target. Such a mount is skipped if the target no longer exists.
    hides: bool,
    /// The mount, once it has been made.
    tree: Option<OwnedFd>,
}

impl PreparedMounts {
    /// `no_access_folder` is mounted over hidden folders. `terminal` is the device of the command's own terminal.
    pub fn new(mounts: &Mounts, no_access_folder: &Path, terminal: Option<&Path>) -> io::Result<Self> {
        let mut mounting = Self { steps: Vec::new(), links: Vec::new(), is_disk_writable: false, overlays: Vec::new() };
        for (path, mount) in mounts {
            if path == Path::new("/") {
                if *mount == Mount::Hidden {
                    return Err(io::Error::other("a rule hides the whole disk"));
                }
                mounting.is_disk_writable = true;
                continue;
            }
            let writable = if path.starts_with("/dev") { WITH_DEVICES } else { WRITABLE };
            let (source, attributes): (Option<&Path>, _) = match mount {
                Mount::Link(target) => {
                    let mut folder_parts = parts_of(path)?;
                    let name = folder_parts.pop().unwrap_or_default();
                    mounting.links.push(Link { folder_parts, name, target: c_string(target)? });
                    continue;
                }
                Mount::Bind { is_writable: true } => (Some(path), writable),
                Mount::Bind { is_writable: false } => (Some(path), READ_ONLY),
                Mount::Hidden if has_mount_below(mounts, path) => (None, WRITABLE),
                Mount::Hidden if path.is_dir() => (Some(no_access_folder), READ_ONLY),
                Mount::Hidden => (Some(Path::new("/dev/null")), READ_ONLY),
                Mount::Replaced(Replacement::PrivateFolder(folder) | Replacement::LogFolder(folder)) => {
                    (Some(folder), writable)
                }
                Mount::Replaced(Replacement::RedactedCopy(copy)) => (Some(copy), READ_ONLY),
                Mount::Replaced(Replacement::Overlay(merged)) => {
                    mounting.overlays.push(c_string(merged)?);
                    (Some(merged), WRITABLE)
                }
            };
            mounting.steps.push(Step::new(source, attributes, path, *mount == Mount::Hidden)?);
        }
        if let Some(terminal) = terminal {
            // The session's `/dev/pts` lacks it, and programs look for their terminal's name in `/dev`.
            mounting.steps.push(Step::new(
                Some(terminal),
                WITH_DEVICES,
                Path::new("/dev/console"),
                /* hides */ false,
            )?);
        }
        Ok(mounting)
    }

    /// Moves this process into a new mount namespace that has the mounts.
    pub fn apply(&mut self) -> io::Result<()> {
        unshare(UnshareFlags::NEWNS)?;
        // Without this, a disk that the machine mounts later would arrive here, and be writable.
        mount_change(c"/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
        for overlay in &self.overlays {
            // This drops what the overlay remembers of the real folder, which the user may have changed since.
            let _ = mount_remount(overlay.as_c_str(), MountFlags::NOSUID | MountFlags::NODEV, c"");
        }
        // All sources are opened first, since one mount may cover another's source.
        for step in &mut self.steps {
            step.tree = step.open_source()?;
        }
        add_attributes_recursively(open(c"/")?, if self.is_disk_writable { WRITABLE } else { READ_ONLY })?;
        for step in &mut self.steps {
            step.attach()?;
        }
        for link in &self.links {
            let folder = create(&link.folder_parts, /* is_folder */ true)?;
            symlinkat(link.target.as_c_str(), folder, link.name.as_c_str())?;
        }
        // The new folders can be read-only from here on, since the mount points in them have been made.
        for step in self.steps.iter().filter(|step| step.source.is_none()) {
            step.tree.as_ref().map_or(Ok(()), make_read_only)?;
        }
        Ok(())
    }
}

impl Step {
    fn new(source: Option<&Path>, attributes: MountAttrFlags, target: &Path, hides: bool) -> io::Result<Self> {
        Ok(Self {
            source: source.map(c_string).transpose()?,
            attributes,
            target: c_string(target)?,
            target_parts: parts_of(target)?,
            hides,
            tree: None,
        })
    }

    /// Makes the mount, and attaches it nowhere yet. `None` if the machine's file has gone.
    fn open_source(&self) -> io::Result<Option<OwnedFd>> {
        let Some(source) = &self.source else {
            let settings = fsopen(c"tmpfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
            fsconfig_set_string(&settings, c"mode", c"0311")?;
            fsconfig_create(&settings)?;
            return Ok(Some(fsmount(&settings, FsMountFlags::FSMOUNT_CLOEXEC, self.attributes)?));
        };
        let found = match open(source) {
            Err(Errno::NOENT | Errno::LOOP | Errno::NOTDIR) if *source == self.target => return Ok(None),
            found => found?,
        };
        let whole_copy = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::AT_RECURSIVE;
        let tree = open_tree(found, c"", whole_copy | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_EMPTY_PATH)?;
        add_attributes_recursively(&tree, self.attributes)?;
        Ok(Some(tree))
    }

    fn attach(&mut self) -> io::Result<()> {
        let Some(tree) = &self.tree else { return Ok(()) };
        let wants_folder = is_folder(tree)?;
        let target = match open(&self.target) {
            Ok(target) if !self.hides || is_folder(&target)? == wants_folder => target,
            // In the private home, a command may have removed it or put something else there.
            Ok(_) | Err(Errno::NOENT | Errno::LOOP | Errno::NOTDIR) if self.hides => return Ok(()),
            Ok(_) | Err(Errno::NOENT) => create(&self.target_parts, wants_folder)?,
            Err(error) => return Err(error.into()),
        };
        let by_descriptors = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
        match move_mount(tree, c"", target, c"", by_descriptors) {
            // It has gone just now, as the sockets of short-lived programs do.
            Err(Errno::NOENT) if self.hides => Ok(()),
            moved => Ok(moved?),
        }
    }
}

/// Makes a file or a folder, with those above it, in a folder that stands in for the machine's.
fn create(parts: &[CString], is_folder: bool) -> io::Result<OwnedFd> {
    let mut above = open(c"/")?;
    for (position, part) in parts.iter().enumerate() {
        let is_file = !is_folder && position + 1 == parts.len();
        // Most parts exist already, and opening tells of any other failure.
        let _ = match is_file {
            true => mknodat(&above, part.as_c_str(), FileType::RegularFile, Mode::RUSR, 0),
            false => mkdirat(&above, part.as_c_str(), Mode::RWXU),
        };
        let kind = if is_file { OFlags::empty() } else { OFlags::DIRECTORY };
        above = openat(&above, part.as_c_str(), HANDLE_ONLY | OFlags::NOFOLLOW | kind, Mode::empty())?;
    }
    Ok(above)
}

fn parts_of(path: &Path) -> io::Result<Vec<CString>> {
    path.iter().skip(1).map(|part| c_string(part.as_ref())).collect()
}

fn open(path: &CStr) -> Result<OwnedFd, Errno> {
    openat2(CWD, path, HANDLE_ONLY, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

fn is_folder(file: &OwnedFd) -> io::Result<bool> {
    Ok(FileType::from_raw_mode(fstat(file)?.st_mode).is_dir())
}

fn c_string(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}
