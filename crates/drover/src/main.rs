//! The `drover` command. It talks to a server through the public client, and knows nothing of SQL or dialects.
//!
//! An executor's `role` holds the hidden arguments with which Drover starts its own executor or a helper process of
//! that.

mod acp;
mod changes;
mod commands;
mod confirm;
mod connect;
mod exit;
mod first_run;
mod flags;
mod input;
mod leave;
mod logging;
mod pager;
mod patch;
mod proof;
mod screen;
mod transcript;
mod tui;
mod variables;
mod watch;

use std::{ffi::OsString, process::ExitCode};

use clap::{CommandFactory, Parser};

use crate::commands::{Arguments, Command};

/// Finds a subcommand that was written after a flag. `None` if the arguments are valid for `drover chat`, since a word
/// that looks like a subcommand is then a flag's value.
fn misplaced_command(words: &[OsString]) -> Option<&str> {
    if Arguments::try_parse_from(["drover".into(), "chat".into()].iter().chain(&words[1..])).is_ok() {
        return None;
    }
    let all = Arguments::command();
    words[1..].iter().filter_map(|word| word.to_str()).find(|word| all.find_subcommand(word).is_some())
}

fn main() -> ExitCode {
    let mut words: Vec<_> = std::env::args_os().collect();
    match words.get(1).map(|first| first.to_string_lossy()).as_deref() {
        Some("-h" | "--help" | "-V" | "--version") => {}
        Some(first) if !first.starts_with('-') && first.contains(' ') => {
            return exit::report(exit::usage_error("unknown command; to give an agent a task, use `drover run TASK`"))
                .into();
        }
        Some(first) if !first.starts_with('-') => {}
        // `drover --json sessions` would otherwise be shown the chat's usage.
        Some(_) if let Some(command) = misplaced_command(&words) => {
            return exit::report(exit::usage_error(format!("flags go after the command: `drover {command} …`"))).into();
        }
        _ => words.insert(words.len().min(1), "chat".into()),
    }
    let command = match Arguments::from_words(words).command {
        // The executor builds its own tokio runtime, and must start with no other thread.
        Command::Executor(executor) if !executor.role.is_empty() => return drover_exec::main(executor.role),
        command => command,
    };
    let ended = command.runtime().map_err(anyhow::Error::from).and_then(|runtime| {
        let ended = runtime.block_on(command.run());
        // A thread that still waits for stdin must not keep the process.
        runtime.shutdown_background();
        ended
    });
    ended.unwrap_or_else(exit::report).into()
}
