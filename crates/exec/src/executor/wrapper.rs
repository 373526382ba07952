//! The sandbox for the commands of an agent that runs outside it, since it needs its login and its provider.
//!
//! The agent starts each command through the *wrapper*, a role of this program that becomes the sandboxed command. The
//! wrapper takes its variables from the executor and none from the agent, so no login can reach a command that way. A
//! [`Job`] is a command as a supervisor gets it.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io,
    os::{fd::AsRawFd, unix::process::CommandExt},
    path::Path,
};

use super::{
    State,
    confinement::{Confined, confine},
    supervisor::{Job, shell_command},
};
use crate::{
    git,
    variables::search_path_outside,
    wire::{Sandbox, WRAPPER_VARIABLE},
};

/// Prepares the sandbox, and tells the agent's job how to reach it. Keep the results until the agent has ended. It
/// blocks.
pub fn prepare(state: &State, session: &str, sandbox: &Sandbox, agent: &mut Job) -> io::Result<(Confined, File)> {
    let mut template = agent.clone();
    let confined = confine(state, session, sandbox, &mut template)?;
    // In memory, since it may hold secrets.
    let file = git::filled(&serde_json::to_vec(&template)?)?;
    agent.wrapped_sandbox = template.sandbox;
    let executor = format!("/proc/{}", std::process::id());
    let words: Vec<_> = state.invocation.0.iter().skip(1).map(|word| word.to_string_lossy()).collect();
    let script = format!("exec {executor}/exe {} wrap {executor}/fd/{} \"$1\"", words.join(" "), file.as_raw_fd());
    agent.env.insert(WRAPPER_VARIABLE.to_owned(), script);
    // The agent itself must run no program that a command has written.
    if let Some(search_path) = agent.env.get_mut("PATH") {
        *search_path = search_path_outside(search_path, sandbox);
    }
    Ok((confined, file))
}

/// Runs the wrapper. It returns only if the command cannot be started.
pub fn main(template: &Path, script_in_hex: &OsStr) -> io::Result<()> {
    let mut job: Job = serde_json::from_slice(&fs::read(template)?)?;
    let pairs = script_in_hex.as_encoded_bytes().chunks(2);
    let script: Option<Vec<u8>> = pairs.map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok()).collect();
    job.script = String::from_utf8(script.ok_or(io::ErrorKind::InvalidInput)?).map_err(io::Error::other)?;
    Err(shell_command(&job)?.current_dir(&job.cwd).exec())
}
