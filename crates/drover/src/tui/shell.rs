//! Runs a `!COMMAND`. It is the user's own, so neither the policy nor the sandbox applies.

use std::process::Stdio;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncReadExt;

const MAX_OUTPUT_BYTES: u64 = 64 << 10;

/// Kills a process group when it is dropped, unless it has been set to `None`.
struct KillOnDrop(Option<Pid>);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        if let Some(group) = self.0 {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

/// Returns its output and any failure, as one text. Dropping the future ends the command.
pub async fn run(command: &str, folder: &str) -> Result<String> {
    let mut child = tokio::process::Command::new("/bin/sh")
        .args(["-c", &format!("exec 2>&1\n{command}")])
        .current_dir(folder)
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .context("cannot start a shell")?;
    let mut group = KillOnDrop(child.id().and_then(|id| Pid::from_raw(id.cast_signed())));
    let mut pipe = child.stdout.take().context("the shell has no output")?;
    let mut output = Vec::new();
    (&mut pipe).take(MAX_OUTPUT_BYTES).read_to_end(&mut output).await?;
    let dropped_bytes = tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await?;
    let status = child.wait().await?;
    group.0 = None;

    let output = String::from_utf8_lossy(&output);
    let mut text = console::strip_ansi_codes(output.trim_end()).into_owned();
    if dropped_bytes > 0 {
        text.push_str("\n[The rest is left out.]");
    }
    if !status.success() {
        text.push_str(&format!("\n[{status}]"));
    }
    Ok(text.trim_start_matches('\n').to_owned())
}
