//! `drover ps`, `kill` and `stop`.
//!
//! A process is `left_behind` if it is a daemon whose command has returned. A home `is_held` while a server has its
//! lock.

use anyhow::Result;
use drover_client::{
    Client,
    protocol::{Process, Shutdown},
};

use crate::{
    connect,
    screen::{self, Format, ago, short_id},
};

pub async fn list(format: Format) -> Result<()> {
    show(&connect::client().await?.processes().await?.items, format)
}

fn show(processes: &[Process], format: Format) -> Result<()> {
    format.print_list(
        processes,
        "nothing is running",
        ["id", "session", "env", "pid", "started", "command"],
        |process| {
            let Process { id, session_id, environment, node, command, pid, started_at, left_behind } = process;
            let location = node.as_ref().map_or_else(|| environment.clone(), |node| format!("node {}", short_id(node)));
            let command = if *left_behind { format!("(left behind by) {command}") } else { command.clone() };
            [short_id(id), short_id(session_id.as_str()), location, pid.to_string(), ago(*started_at), command]
        },
    )
}

pub async fn kill(id: &str) -> Result<()> {
    Ok(connect::client().await?.kill_process(id).await?)
}

/// Stops the server. With `all`, it also ends the agents' commands.
pub async fn stop(all: bool) -> Result<()> {
    let client = Client::from_env()?;
    let mut pid = None;
    if let Some(home) = client.home() {
        if !home.is_held()? {
            // Starting a server only to stop it would resume every turn for a moment.
            let ended = if all { drover_exec::end_executors(home.path()).await } else { 0 };
            screen::note(if ended > 0 {
                "no server was running; the commands that it left running have been stopped"
            } else {
                "no server is running"
            });
            return Ok(());
        }
        connect::client().await?;
        pid = home.server()?.map(|server| server.pid);
    }
    let processes = client.shutdown(&Shutdown { all }).await?.items;
    if let Some((home, pid)) = client.home().zip(pid) {
        connect::wait_for_exit(home, pid).await?;
    }
    screen::note(match (processes.is_empty(), all) {
        (true, _) => "the server has stopped",
        (false, true) => "the server has stopped, and these commands were stopped too:",
        (false, false) => {
            "the server has stopped; these commands keep running for executor.grace_seconds, or until `drover stop \
             --all`:"
        }
    });
    if processes.is_empty() { Ok(()) } else { show(&processes, Format { json: false }) }
}
