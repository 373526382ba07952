//! Showing a long text a screen at a time.

use std::{
    env,
    io::{self, IsTerminal},
    process::Stdio,
};

use anyhow::{Context, Result};
use tokio::{io::AsyncWriteExt, process::Command};

use crate::{screen, watch};

/// The variables that may name a pager. The first that is set counts.
const VARIABLES: [&str; 3] = ["DROVER_PAGER", "GIT_PAGER", "PAGER"];
/// What `sh` exits with if it cannot run, or cannot find, a command.
const NOT_RUN_CODES: [i32; 2] = [126, 127];

/// Prints a text through the user's pager if stdout is a terminal, and otherwise as it is. The caller must have made it
/// safe for a terminal.
pub async fn page(text: &str) -> Result<()> {
    let Some(pager) = chosen_pager() else { return screen::print(text) };
    // Ctrl-C is for the pager. If it ended this process, the pager and the shell would both read the keyboard.
    let _interrupts = watch::ctrl_c_signals()?;
    let mut command = Command::new("/bin/sh");
    command.args(["-c", &pager]).stdin(Stdio::piped());
    if env::var_os("LESS").is_none() {
        command.env("LESS", "FRX");
    }
    let mut child = command.spawn().with_context(|| format!("cannot start the pager {pager:?}"))?;
    if let Some(mut input) = child.stdin.take() {
        match input.write_all(format!("{text}\n").as_bytes()).await {
            // The user has left the pager before the end of the text.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
            written => written?,
        }
    }
    if child.wait().await?.code().is_some_and(|code| NOT_RUN_CODES.contains(&code)) {
        screen::warn(format_args!("cannot run the pager {pager:?}; set DROVER_PAGER, or add --no-pager"));
        return screen::print(text);
    }
    Ok(())
}

/// The pager's command line. `None` if there is no terminal or no pager, or if the user has set an empty one.
fn chosen_pager() -> Option<String> {
    if !io::stdout().is_terminal() {
        return None;
    }
    if let Some(named) = VARIABLES.iter().find_map(|name| env::var(name).ok()) {
        return Some(named).filter(|named| !named.trim().is_empty());
    }
    let can_page = env::var("TERM").is_ok_and(|terminal| terminal != "dumb");
    let has_less = env::split_paths(&env::var_os("PATH")?).any(|folder| folder.join("less").is_file());
    (can_page && has_less).then(|| "less -FRX".to_owned())
}
