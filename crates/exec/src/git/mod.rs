//! Running the `git` program with none of the user's settings, so that it runs nothing that they configure.
//!
//! [`run_and_wait`] and [`run_with_timeout`] run a child process of the executor, and say whether it has succeeded.

pub(crate) mod config;
pub(crate) mod refs;
pub(crate) mod status;

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, Read, Seek, Write},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use crate::reaper::{run_and_wait, run_with_timeout};

/// Where git is looked for. It is never a caller's `PATH`, which may lead into the workspace.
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

/// Like [`command`], in a repository that an agent may have written. It runs no hook or monitor there, and fetches
/// nothing.
pub(crate) fn in_repository(git_folder: &Path) -> Command {
    let mut git = command();
    git.env("GIT_DIR", git_folder).env("GIT_ALLOW_PROTOCOL", "").args(NO_PROGRAMS);
    git
}

/// How a run of git has ended.
pub(crate) struct Output {
    pub has_succeeded: bool,
    stdout: File,
    stderr: String,
}

impl Output {
    pub fn into_stdout(self) -> io::Result<Vec<u8>> {
        content(self.stdout)
    }

    pub fn failure(&self) -> io::Error {
        const MAX_LINES: usize = 20;
        let is_cause = |line: &&str| !line.starts_with("hint:") && *line != "Aborting";
        let lines: Vec<_> = self.stderr.lines().filter(is_cause).take(MAX_LINES).collect();
        io::Error::other(format!("git failed: {}", lines.join("\n").replace("fatal: ", "").replace("error: ", "")))
    }
}

/// Runs it to its end, and gives its output. It blocks.
pub(crate) fn run(git: &mut Command, input: &[u8]) -> io::Result<Vec<u8>> {
    content(run_to_file(git, input)?)
}

pub(crate) fn run_to_file(git: &mut Command, input: &[u8]) -> io::Result<File> {
    run_from_file(git, filled(input)?)
}

pub(crate) fn run_from_file(git: &mut Command, input: File) -> io::Result<File> {
    let output = execute(git, input)?;
    if output.has_succeeded { Ok(output.stdout) } else { Err(output.failure()) }
}

/// Like [`run`], for output that may be too large for memory. It is written to `output`.
pub(crate) fn run_into(git: &mut Command, input: &[u8], output: &File) -> io::Result<()> {
    let output = execute_with(git, filled(input)?, output.try_clone()?, run_and_wait)?;
    if output.has_succeeded { Ok(()) } else { Err(output.failure()) }
}

/// Runs git, and gives its output whether or not it succeeded. It is an error only if git cannot be run.
pub(crate) fn attempt(git: &mut Command, input: &[u8]) -> io::Result<Output> {
    execute(git, filled(input)?)
}

/// Runs git, and gives its output if it succeeds. It is an error if git cannot be run, or takes longer than `timeout`.
pub(crate) fn attempt_with_timeout(git: &mut Command, timeout: Duration) -> io::Result<Option<Vec<u8>>> {
    let output = execute_with(git, buffer()?, buffer()?, |git| run_with_timeout(git, timeout))?;
    if output.has_succeeded { content(output.stdout).map(Some) } else { Ok(None) }
}

fn execute(git: &mut Command, stdin: File) -> io::Result<Output> {
    execute_with(git, stdin, buffer()?, run_and_wait)
}

fn execute_with(
    git: &mut Command,
    mut stdin: File,
    stdout: File,
    run: impl FnOnce(&mut Command) -> io::Result<bool>,
) -> io::Result<Output> {
    // Files, so that neither side can wait for the other.
    let stderr = buffer()?;
    stdin.rewind()?;
    git.stdin(stdin).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    let has_succeeded = run(git).map_err(|error| io::Error::other(format!("cannot run git: {error}")))?;
    Ok(Output { has_succeeded, stdout, stderr: String::from_utf8_lossy(&content(stderr)?).into_owned() })
}

/// A temporary file that holds these bytes.
pub(crate) fn filled(bytes: &[u8]) -> io::Result<File> {
    let mut file = buffer()?;
    file.write_all(bytes).map(|()| file)
}

/// The paths in a list that git has printed with `-z`.
pub(crate) fn paths(listed: &[u8]) -> impl Iterator<Item = PathBuf> {
    listed.split(|byte| *byte == 0).filter(|name| !name.is_empty()).map(|name| OsStr::from_bytes(name).into())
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
