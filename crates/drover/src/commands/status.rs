//! `drover status`.
//!
//! `model_note` says how the default model was chosen, or why there is none.

use anyhow::Result;
use drover_client::{Client, Error, protocol::ServerStatus};

use crate::{
    connect,
    exit::Exit,
    screen::{self, Format, ago},
};

/// Prints the server's status. It starts no server, and fails if there is none, so that a script can ask.
pub async fn status(format: Format) -> Result<Exit> {
    let status = match Client::from_env()?.status().await {
        Err(Error::NoServer { .. }) => {
            screen::print(if format.json { "null" } else { "no server is running" })?;
            return Ok(Exit::Failed);
        }
        status => status?,
    };
    if format.json {
        screen::print_json(&status)?;
        return Ok(Exit::Done);
    }
    let ServerStatus { url, version, pid, .. } = &status;
    let quarantined: Vec<_> = status.quarantined.iter().map(ToString::to_string).collect();
    screen::print_fields([
        ("server", Some(format!("{url}, version {version}, process {pid}, started {}", ago(status.started_at)))),
        ("home", Some(status.home.clone())),
        ("agent", status.agent.clone()),
        ("model", status.model_note.clone().filter(|_| status.agent.is_none()).or(status.model.clone())),
        ("sessions", Some(format!("{} running, {} waiting", status.running, status.waiting))),
        ("schedules", Some(status.schedules).filter(|count| *count > 0).map(|count| count.to_string())),
        ("set aside", Some(quarantined.join(", ")).filter(|ids| !ids.is_empty())),
    ])?;
    connect::warn_of_version_mismatch(version);
    status.settings.iter().flat_map(|section| &section.errors).for_each(screen::warn);
    Ok(Exit::Done)
}
