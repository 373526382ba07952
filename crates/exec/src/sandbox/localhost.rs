//! A session's private localhost: a network namespace that all its commands join.

use std::{
    fs::{self, File},
    io::{self, Write},
    net::UdpSocket,
    os::fd::{AsFd, AsRawFd},
    path::PathBuf,
};

use rustix::{
    process::{getegid, geteuid},
    thread::{UnshareFlags, move_into_link_name_space},
};

use super::Network;

/// Makes the namespaces, prints their kinds, and waits for the executor to have opened them. Call it with one thread.
#[allow(unsafe_code)]
pub fn create_and_hold() -> io::Result<()> {
    // SAFETY: it is the table of descriptors that must not be unshared, and neither flag does that.
    let unshare = |flags| unsafe { rustix::thread::unshare_unsafe(flags) };
    let user = geteuid().as_raw();
    let group = getegid().as_raw();
    // Shared memory goes with it, which also saves each command the millisecond that a namespace of its own takes.
    let mut kinds = "net ipc";
    let flags = UnshareFlags::NEWNET | UnshareFlags::NEWIPC;
    if unshare(flags).is_err() {
        unshare(UnshareFlags::NEWUSER | flags)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
        fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
        kinds = "user net ipc";
    }
    let socket = UdpSocket::bind("0.0.0.0:0")?;
    // SAFETY: all zeros is a valid `ifreq`, and the call only reads it.
    let raised = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request)
    };
    if raised != 0 {
        return Err(io::Error::last_os_error());
    }
    writeln!(io::stdout(), "{kinds}")?;
    io::read_to_string(io::stdin()).map(drop)
}

/// Moves this process into these namespaces. Call it with one thread.
pub fn enter(namespaces: &[PathBuf]) -> io::Result<()> {
    Namespaces::of(&Network::Private(namespaces.to_vec()))?.join()
}

pub struct Namespaces(Vec<File>);

impl Namespaces {
    pub fn of(network: &Network) -> io::Result<Self> {
        let Network::Private(paths) = network else { return Ok(Self(Vec::new())) };
        paths.iter().map(File::open).collect::<io::Result<_>>().map(Self)
    }

    pub fn join(&self) -> io::Result<()> {
        Ok(self.0.iter().try_for_each(|namespace| move_into_link_name_space(namespace.as_fd(), None))?)
    }
}
