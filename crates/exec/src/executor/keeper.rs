//! A keeper: the small process between the executor and one command at a time.
//!
//! Everything below a keeper belongs to its command, however it forks. When its socket to the executor closes, it ends
//! them all, so a cancel, a timeout and the executor's own death are one and the same path.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, BufRead, BufReader, Read, Write},
    os::{
        fd::{AsFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    path::PathBuf,
    process::{self, Stdio},
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use rustix::{
    io::{Errno, retry_on_intr},
    process::{Pid, WaitOptions, wait},
};
use serde::{Deserialize, Serialize};

use super::{descriptors, tree};
use crate::{
    files::shell,
    sandbox::Cell,
    wire::{Outcome, Stdin},
};

const MAX_LAST_WORDS: usize = 2000;
/// For the stderr of a process that has ended to close.
const LAST_WORDS: Duration = Duration::from_millis(200);

/// A command's own ends of its stdin and its output.
pub struct Ends {
    pub input: Option<OwnedFd>,
    pub output: OwnedFd,
}

/// The executor sends two bytes that carry its ends, then this as a line.
#[derive(Serialize, Deserialize)]
pub struct Job {
    pub script: String,
    pub cwd: PathBuf,
    pub env: BTreeMap<String, String>,
    pub input: Stdin,
    /// Its output is a socket, which is its input too.
    pub talks: bool,
    pub cell: Option<Cell>,
}

/// One a line.
#[derive(Serialize, Deserialize)]
pub enum Report {
    Started {
        pid: u32,
    },
    /// The shell is gone. If it was `alone`, the keeper is free; otherwise `Free` follows.
    Finished {
        outcome: Outcome,
        alone: bool,
    },
    Free,
}

pub fn main() -> io::Result<()> {
    // Started through /proc/self/exe, it would be listed as "exe".
    #[cfg(target_os = "linux")]
    rustix::thread::set_name(c"drover-keeper")?;
    tree::adopt_orphans()?;
    let socket = Arc::new(UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?));
    let mut latest = None;
    while let Ok((command, input, output)) = receive(&socket) {
        match spawn(&command, input, output) {
            Ok((child, complaints)) => {
                report(&socket, Report::Started { pid: child.id() });
                let (socket, shell) = (socket.clone(), Pid::from_child(&child));
                latest = Some((shell, thread::Builder::new().spawn(move || watch(&socket, shell, complaints))?));
            }
            Err(error) => {
                let outcome = Outcome::Failed { reason: explain(&command, &error) };
                report(&socket, Report::Finished { outcome, alone: true });
            }
        }
    }
    if let Some((shell, watcher)) = latest.filter(|(_, watcher)| !watcher.is_finished()) {
        tree::end(Some(shell), |_| false);
        let _ = watcher.join();
    }
    Ok(())
}

fn receive(socket: &UnixStream) -> io::Result<(Job, OwnedFd, OwnedFd)> {
    let (input, output) = (descriptors::take(socket)?, descriptors::take(socket)?);
    let mut line = String::new();
    BufReader::new(socket).read_line(&mut line)?;
    Ok((serde_json::from_str(&line)?, input, output))
}

/// The receiver hangs up once the end of a talking command's stderr has been passed on.
fn spawn(job: &Job, input: OwnedFd, output: OwnedFd) -> io::Result<(process::Child, mpsc::Receiver<()>)> {
    let mut command = in_shell(job, &input)?;
    lead(&mut command, matches!(job.input, Stdin::Terminal));
    let stdin = match &job.input {
        Stdin::Text(text) if !job.talks && text.is_empty() => Stdio::null(),
        Stdin::Text(_) if !job.talks => Stdio::piped(),
        _ => input.into(),
    };
    let stderr = if job.talks { Stdio::piped() } else { output.try_clone()?.into() };
    let mut child = command.current_dir(&job.cwd).stdin(stdin).stdout(output.try_clone()?).stderr(stderr).spawn()?;
    if let (Some(mut pipe), Stdin::Text(input)) = (child.stdin.take(), job.input.clone()) {
        thread::spawn(move || pipe.write_all(input.as_bytes()));
    }
    let (passed_on, complaints) = mpsc::channel();
    if let Some(stderr) = child.stderr.take() {
        thread::spawn(move || (fs::File::from(output).write_all(&last_words(stderr)).ok(), drop(passed_on)));
    }
    Ok((child, complaints))
}

fn in_shell(job: &Job, input: &OwnedFd) -> io::Result<process::Command> {
    // Bash reads ~/.bashrc even for `-c` if the environment looks like sshd's.
    let flags = shell().ends_with("bash").then_some("--norc").into_iter().chain(["-c", "--", &job.script]);
    let words: Vec<_> = [shell()].into_iter().chain(flags).collect();
    let mut command = process::Command::new(words[0]);
    command.args(&words[1..]).env_clear().envs(&job.env);
    let mut cell = job.cell.clone();
    if let (Some(cell), Stdin::Terminal) = (&mut cell, &job.input) {
        cell.admit_terminal(&rustix::termios::ttyname(input, Vec::new())?.to_string_lossy());
    }
    cell.map_or(Ok(command), |cell| cell.command(&words, &job.env))
}

/// Gives it a group of its own, so that its `kill 0` spares the keeper and the executor.
#[allow(unsafe_code)]
fn lead(command: &mut process::Command, has_terminal: bool) {
    let take_terminal =
        || Ok(rustix::process::setsid().and_then(|_| rustix::process::ioctl_tiocsctty(rustix::stdio::stdin()))?);
    match has_terminal {
        // SAFETY: between fork and exec it makes two plain system calls, which neither allocate nor take locks.
        true => unsafe { command.pre_exec(take_terminal) },
        false => command.process_group(0),
    };
}

fn last_words(mut stderr: impl Read) -> Vec<u8> {
    let (mut kept, mut piece) = (Vec::new(), [0; MAX_LAST_WORDS]);
    while let Ok(count @ 1..) = stderr.read(&mut piece) {
        kept.extend(&piece[..count]);
        kept.drain(..kept.len().saturating_sub(MAX_LAST_WORDS));
    }
    // Marked, so that none is taken for a line of its protocol.
    String::from_utf8_lossy(&kept).lines().flat_map(|line| format!("\n# {line}\n").into_bytes()).collect()
}

fn explain(command: &Job, error: &io::Error) -> String {
    match fs::metadata(command.cwd.join(".")) {
        Err(error) => format!("cannot enter the folder {}: {error}", command.cwd.display()),
        Ok(_) if error.kind() == io::ErrorKind::ArgumentListTooLong => {
            "the command is too long for the system; write it to a file and run that".to_owned()
        }
        Ok(_) => format!("cannot start {}: {error}", shell()),
    }
}

fn watch(socket: &UnixStream, shell: Pid, complaints: mpsc::Receiver<()>) {
    let status = loop {
        match retry_on_intr(|| wait(WaitOptions::empty())) {
            Ok(Some((pid, status))) if pid == shell => break Some(status),
            Ok(_) => {}
            Err(_) => break None,
        }
    };
    let _ = complaints.recv_timeout(LAST_WORDS);
    let alone = reap(WaitOptions::NOHANG) && !tree::group_lives(shell);
    let outcome = match status.map(|status| (status.exit_status(), status.terminating_signal())) {
        Some((Some(code), _)) => Outcome::Exited { code, daemon: false },
        Some((_, Some(signal))) => Outcome::Signalled { signal },
        _ => Outcome::Lost,
    };
    report(socket, Report::Finished { outcome, alone });
    if !alone {
        reap(WaitOptions::empty());
        while tree::group_lives(shell) {
            thread::sleep(Duration::from_millis(50));
        }
        report(socket, Report::Free);
    }
}

/// Collects the dead, and says whether no child is left.
fn reap(options: WaitOptions) -> bool {
    loop {
        match wait(options) {
            Ok(Some(_)) | Err(Errno::INTR) => {}
            Ok(None) => return false,
            Err(_) => return true,
        }
    }
}

fn report(mut socket: &UnixStream, report: Report) {
    // If the executor is gone, the main thread sees that too.
    let _ = serde_json::to_string(&report).map(|line| socket.write_all((line + "\n").as_bytes()));
}
