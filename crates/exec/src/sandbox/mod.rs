//! The sandbox. Its *mechanism* is Drover's own namespaces where those can be made, or else bubblewrap, or else
//! Landlock. Each drops every capability and adds a seccomp filter.
//!
//! The executor's [`Sandboxes`] turns a request into a [`SandboxSpec`], with which any process can start a command.

mod blocked;
#[cfg(target_os = "linux")]
mod bubblewrap;
#[cfg(target_os = "linux")]
mod covers;
#[cfg(target_os = "linux")]
mod filter;
pub(crate) mod git_settings;
pub(crate) mod holder;
mod holders;
#[cfg(target_os = "linux")]
mod landlock;
mod log_folder;
mod losses;
#[cfg(target_os = "linux")]
mod mounts;
#[cfg(target_os = "linux")]
mod namespaces;
mod outdated;
mod private_files;
mod private_folders;
mod proof;
mod sandboxes;
mod scratch;
mod spec;
#[cfg(target_os = "linux")]
mod system;

use std::{collections::BTreeMap, io, path::Path, process::Command};

pub use self::{
    blocked::{Blocked, CommandContext, find_blocked},
    log_folder::is_log,
};
pub(crate) use self::{
    holders::{PrivateLocalhost, SandboxKeepAlive},
    log_folder::LogFolder,
    private_files::private_files,
    sandboxes::{Sandboxes, closes_folders},
    scratch::{OVERLAY_UPPER, ScratchFolders},
    spec::{Network, Replacement, SandboxSpec},
};

/// What is to run in a sandbox.
pub(crate) struct ProgramToRun<'a> {
    pub argv: &'a [&'a str],
    /// All the variables that it gets.
    pub variables: &'a BTreeMap<String, String>,
    pub cwd: &'a Path,
}

/// One mechanism of confining a program.
#[cfg(target_os = "linux")]
trait SandboxBackend {
    /// A command that runs the program in the sandbox. Its stdio is left to the caller.
    fn command(&self, spec: &SandboxSpec, program: &ProgramToRun<'_>) -> io::Result<Command>;
}

/// A command that runs the program in the sandbox, by the spec's mechanism.
#[cfg(target_os = "linux")]
pub(crate) fn command(spec: &SandboxSpec, program: &ProgramToRun<'_>) -> io::Result<Command> {
    use crate::wire::Mechanism;

    let mechanism: &dyn SandboxBackend = match &spec.mechanism {
        Mechanism::Namespaces => &namespaces::Namespaces,
        Mechanism::Bubblewrap(path) => &bubblewrap::Bubblewrap(path),
        Mechanism::Landlock => &landlock::Landlock,
    };
    let mut command = mechanism.command(spec, program)?;
    command.current_dir(program.cwd);
    Ok(command)
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn command(_: &SandboxSpec, _: &ProgramToRun<'_>) -> io::Result<Command> {
    Err(io::Error::other("it needs Linux"))
}
