//! Running the `git` program with none of the user's settings, so that it runs nothing that they configure.

pub(crate) mod config;

use std::{
    fs::File,
    io::{self, Read, Seek, Write},
    path::Path,
    process::Command,
};

use crate::executor::wait_for;

/// Never a caller's `PATH`, which may lead into the workspace.
const PATH: &str = "/usr/local/bin:/usr/bin:/bin:/opt/homebrew/bin:/run/current-system/sw/bin";

/// The options that keep git from running a repository's programs, or going on in the background.
pub(crate) const NO_PROGRAMS: [&str; 8] =
    ["-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false", "-c", "gc.auto=0", "-c", "maintenance.auto=false"];

/// Git, with an empty environment and no system or user settings.
pub(crate) fn command() -> Command {
    let mut git = Command::new("git");
    git.env_clear().env("PATH", PATH).env("GIT_CONFIG_NOSYSTEM", "1").current_dir("/");
    git
}

/// The same in a repository that an agent may have written. It runs no hook or monitor there, and fetches nothing.
pub(crate) fn in_repository(git_folder: &Path) -> Command {
    let mut git = command();
    git.env("GIT_DIR", git_folder).env("GIT_ALLOW_PROTOCOL", "").args(NO_PROGRAMS);
    git
}

/// Runs it to its end, and gives its output. It blocks.
pub(crate) fn run(git: &mut Command, input: &[u8]) -> io::Result<Vec<u8>> {
    // Files, so that neither side can wait for the other.
    let mut stdin = buffer()?;
    let (stdout, stderr) = (buffer()?, buffer()?);
    stdin.write_all(input)?;
    stdin.rewind()?;
    git.stdin(stdin).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    if wait_for(git).map_err(|error| io::Error::other(format!("cannot run git: {error}")))? {
        return content(stdout);
    }
    let complaint = content(stderr)?;
    let complaint = String::from_utf8_lossy(&complaint);
    Err(io::Error::other(format!("git failed: {}", complaint.lines().last().unwrap_or_default())))
}

/// A file in memory, which works on a full disk too.
#[cfg(target_os = "linux")]
fn buffer() -> io::Result<File> {
    Ok(rustix::fs::memfd_create("git", rustix::fs::MemfdFlags::CLOEXEC)?.into())
}

#[cfg(not(target_os = "linux"))]
fn buffer() -> io::Result<File> {
    tempfile::tempfile()
}

fn content(mut file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}
