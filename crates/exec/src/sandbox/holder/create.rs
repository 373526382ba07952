//! Making the namespaces that a holder is asked for. All of it runs in a process with one thread.
//!
//! A [`NamespaceSpec`] says which to make. A session's `folder` gets its own `dev`, `proc` and `run`, an empty folder
//! to mount over hidden ones, and the overlay on its workspace if it has one.

use std::{
    ffi::CString,
    fs::{self, DirBuilder, File, Permissions},
    io,
    net::UdpSocket,
    os::{
        fd::AsRawFd,
        unix::fs::{DirBuilderExt, PermissionsExt, symlink},
    },
    path::Path,
};

use rustix::{
    fs::{Mode, OFlags},
    mount::{MountFlags, MountPropagationFlags, mount, mount_bind, mount_change},
    process::{Pid, WaitOptions, getegid, geteuid, waitpid},
    thread::UnshareFlags,
};

use super::{NO_ACCESS_FOLDER, NamespaceSpec, OverlayLayers, PRIVATE_SYSTEM_FOLDERS, WORKSPACE_MOUNT_POINT};
use crate::sandbox::system::{fork, make_read_only, unshare};

/// The devices that a command may use. It sees no others: root could read a whole disk through one.
const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
/// The links that programs expect in `/dev`, each with where it leads.
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];
/// The parts of `/proc` through which root changes the machine with no capability.
const KERNEL_SETTINGS: [&str; 5] = ["sys", "sysrq-trigger", "irq", "bus", "fs"];
const PLAIN_FILES: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

pub fn create(to_create: &NamespaceSpec) -> io::Result<()> {
    match to_create {
        NamespaceSpec::User => user_namespace().map_err(failed_to("create a user namespace")),
        NamespaceSpec::Localhost => localhost().map_err(failed_to("create a network namespace")),
        NamespaceSpec::Overlay { layers, merged } => {
            mount_namespace()?;
            overlay(layers, merged).map_err(failed_to("mount an overlay on the home"))
        }
        NamespaceSpec::Session { folder, workspace } => {
            mount_namespace()?;
            become_init().map_err(failed_to("create a PID namespace"))?;
            session_folders(folder)?;
            let Some(layers) = workspace else { return Ok(()) };
            let merged = folder.join(WORKSPACE_MOUNT_POINT);
            fs::create_dir(&merged)?;
            overlay(layers, &merged).map_err(failed_to("mount an overlay on the workspace"))
        }
    }
}

fn failed_to(what: &str) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::other(format!("cannot {what}: {error}"))
}

fn user_namespace() -> io::Result<()> {
    let user = geteuid().as_raw();
    let group = getegid().as_raw();
    unshare(UnshareFlags::NEWUSER)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))
}

#[allow(unsafe_code)]
fn localhost() -> io::Result<()> {
    unshare(UnshareFlags::NEWNET | UnshareFlags::NEWIPC)?;
    let socket = UdpSocket::bind("0.0.0.0:0")?;
    // SAFETY: all zeros is a valid `ifreq`, and the call only reads it.
    let raised = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request)
    };
    if raised == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Makes a mount namespace that gets the machine's new mounts, and passes none of its own back.
fn mount_namespace() -> io::Result<()> {
    let one_way = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
    unshare(UnshareFlags::NEWNS)
        .and_then(|()| Ok(mount_change("/", one_way)?))
        .map_err(failed_to("create a mount namespace"))
}

fn overlay(OverlayLayers { lower, upper, work }: &OverlayLayers, merged: &Path) -> io::Result<()> {
    // By descriptor, since a comma or a colon in a path would be read as a part of the options.
    let folders = [File::open(lower)?, File::open(upper)?, File::open(work)?];
    let [lower_path, upper_path, work_path] =
        folders.each_ref().map(|folder| format!("/proc/self/fd/{}", folder.as_raw_fd()));
    let options = CString::new(format!("lowerdir={lower_path},upperdir={upper_path},workdir={work_path},userxattr"))?;
    mount("overlay", merged, "overlay", PLAIN_FILES, options.as_c_str())?;
    // The kernel makes this folder with no rights, which would keep the user from deleting Drover's home.
    let _ = fs::set_permissions(work.join("work"), Permissions::from_mode(0o700));
    Ok(())
}

/// Goes on as the first process of a new PID namespace. The process that called it only waits for that one.
#[allow(unsafe_code)]
fn become_init() -> io::Result<()> {
    unshare(UnshareFlags::NEWPID)?;
    // SAFETY: this process has one thread.
    if let Some(init) = unsafe { fork() }? {
        wait_and_exit(init);
    }
    // SAFETY: ignoring a signal runs no code. With this one ignored, the kernel reaps the orphans that come here.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
    Ok(())
}

fn wait_and_exit(child: Pid) -> ! {
    let _ = rustix::io::retry_on_intr(|| waitpid(Some(child), WaitOptions::empty()));
    std::process::exit(0)
}

fn session_folders(folder: &Path) -> io::Result<()> {
    mount("tmpfs", folder, "tmpfs", PLAIN_FILES, c"mode=755")
        .map_err(|error| failed_to("mount a tmpfs")(error.into()))?;
    let [dev, proc, run] = PRIVATE_SYSTEM_FOLDERS.map(|name| folder.join(name));
    for made in [&dev, &proc, &run] {
        fs::create_dir(made)?;
    }
    DirBuilder::new().mode(0o000).create(folder.join(NO_ACCESS_FOLDER))?;
    fill_dev(&dev).map_err(failed_to("make /dev"))?;
    mount_proc(&proc).map_err(failed_to("mount /proc"))?;
    fill_run(&run).map_err(failed_to("make /run"))
}

fn fill_dev(dev: &Path) -> io::Result<()> {
    for name in DEVICES {
        File::create(dev.join(name))?;
        mount_bind(Path::new("/dev").join(name), dev.join(name))?;
    }
    for (name, target) in DEVICE_LINKS {
        symlink(target, dev.join(name))?;
    }
    fs::create_dir(dev.join("shm"))?;
    mount("tmpfs", dev.join("shm"), "tmpfs", PLAIN_FILES, c"mode=1777")?;
    fs::create_dir(dev.join("pts"))?;
    Ok(mount("devpts", dev.join("pts"), "devpts", MountFlags::NOSUID, c"newinstance,ptmxmode=0666,mode=620")?)
}

fn mount_proc(proc: &Path) -> io::Result<()> {
    mount("proc", proc, "proc", PLAIN_FILES | MountFlags::NOEXEC, None)?;
    for path in KERNEL_SETTINGS.map(|name| proc.join(name)).iter().filter(|path| path.exists()) {
        mount_bind(path, path)?;
        make_read_only(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)?;
    }
    Ok(())
}

/// Makes the user's runtime folder, and copies the machine's links, through which NixOS finds its programs.
fn fill_run(run: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(run.join(format!("user/{}", geteuid().as_raw())))?;
    for entry in fs::read_dir("/run").into_iter().flatten().flatten() {
        if let Ok(target) = fs::read_link(entry.path()) {
            symlink(target, run.join(entry.file_name()))?;
        }
    }
    Ok(())
}
