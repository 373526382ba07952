//! `drover nodes` and `drover store`.
//!
//! A node that `leads` does the work that only one may do. `busy` and `pinned` count its sessions, and "the key" is the
//! cluster's secret key.

use std::path::PathBuf;

use anyhow::Result;
use clap::Subcommand;
use drover_client::protocol::Node;
use drover_server::{Home, stores};

use crate::{
    connect,
    exit::Exit,
    screen::{self, Format, ago, terminal_safe},
    variables,
};

pub async fn nodes(format: Format) -> Result<()> {
    let row = |node: &Node| {
        let mut status = node.status.to_string();
        if node.leads {
            status.push_str(", leads");
        }
        if !node.has_key {
            status.push_str(", does not have the secret key");
        }
        [
            node.id.clone(),
            node.host.clone(),
            node.version.clone(),
            node.settings_hash.clone(),
            node.busy.to_string(),
            node.pinned.to_string(),
            ago(node.seen_at),
            status,
        ]
    };
    let headers = ["id", "host", "version", "settings", "busy", "pinned", "seen", "status"];
    format.print_list(
        &connect::client().await?.nodes().await?.items,
        "there is only this server, on SQLite",
        headers,
        row,
    )
}

#[derive(Subcommand)]
pub enum Store {
    /// Move the data from SQLite to an empty PostgreSQL database, verify it, and switch to that database
    Migrate {
        /// The database's address, as postgres://USER@HOST:PORT/DATABASE
        #[arg(long, value_name = "URL")]
        to: String,
    },
    /// Copy the store to a new SQLite file, and verify it. The server may be running
    Backup {
        /// The file to create. It must not exist yet
        file: PathBuf,
    },
    /// Check the whole store for errors
    Check,
}

impl Store {
    pub async fn run(self) -> Result<Exit> {
        let home = Home::at(drover_client::Home::from_env()?.path());
        let (copied, advice) = match self {
            Self::Migrate { to } => (
                stores::migrate(&home, variables::all(), &to).await?,
                "config.toml now names the database, and drover.db is no longer used",
            ),
            Self::Backup { file } => (
                stores::back_up(&home, variables::all(), &file).await?,
                "the backup does not include the secret key, which is required to decrypt its secrets",
            ),
            Self::Check => {
                let (faults, events) = stores::check(&home, variables::all()).await?;
                faults.iter().try_for_each(|fault| screen::print(terminal_safe(fault)))?;
                screen::print(format_args!("{events} events read, {} faults", faults.len()))?;
                return Ok(if faults.is_empty() { Exit::Done } else { Exit::Failed });
            }
        };
        let rows = |wanted| copied.iter().find(|(table, _)| *table == wanted).map_or(0, |(_, rows)| *rows);
        let all: u64 = copied.iter().map(|(_, rows)| rows).sum();
        screen::print(format_args!(
            "copied and verified {} sessions and {} events; {all} rows in all",
            rows("sessions"),
            rows("events")
        ))?;
        screen::note(advice);
        Ok(Exit::Done)
    }
}
