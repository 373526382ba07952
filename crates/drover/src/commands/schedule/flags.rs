//! The flags that `schedule add` and `schedule edit` share.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use drover_client::{
    Client,
    protocol::{Effort, Missed, Overlap},
};

use crate::flags::{
    folders::server_path,
    values::{parse_choice, parse_interval, parse_seconds},
};

#[derive(Args)]
pub struct ScheduleFlags {
    /// Run at this interval, such as 90s, 15m, 2h or 1d
    #[arg(long, value_name = "SPAN", value_parser = parse_interval, group = "when")]
    pub every: Option<u32>,
    /// Run at the times of a cron pattern, such as "30 2 * * 1-5"
    #[arg(long, value_name = "PATTERN", group = "when")]
    pub cron: Option<String>,
    /// Run once, at a time such as 2030-01-31T18:00
    #[arg(long, value_name = "TIME", group = "when")]
    pub at: Option<String>,
    /// The time zone of --cron and --at, such as Europe/Zurich. A new schedule gets the server's
    #[arg(long)]
    pub timezone: Option<String>,
    /// Also start a run when a signed HTTP request arrives
    #[arg(long)]
    pub webhook: bool,
    /// Run this workflow instead of a task
    #[arg(long, value_name = "NAME")]
    pub workflow: Option<String>,
    /// The schedule's name. A new schedule is named after its task
    #[arg(long)]
    pub name: Option<String>,
    /// A command that must pass before a run can complete
    #[arg(long, value_name = "COMMAND")]
    pub verify: Option<String>,
    /// What to do about times that pass while the server is off: run once (the default), skip, or run all
    #[arg(long, value_name = "once|skip|all", value_parser = parse_choice::<Missed>)]
    pub missed: Option<Missed>,
    /// What to do with a new run while another is running: skip it (the default), queue it, or allow both
    #[arg(long, value_name = "skip|queue|allow", value_parser = parse_choice::<Overlap>)]
    pub overlap: Option<Overlap>,
    /// Fail a run after this long. 0 means no limit. A new schedule gets 2h
    #[arg(long, value_name = "SPAN", value_parser = parse_seconds)]
    pub timeout: Option<u32>,
    /// How much the model reasons: none, minimal, low, medium, high, xhigh or max
    #[arg(long, value_parser = parse_choice::<Effort>, conflicts_with = "session")]
    pub effort: Option<Effort>,
    /// Give the agent only these tools, separated by commas
    #[arg(long, value_name = "LIST", value_delimiter = ',', conflicts_with = "session")]
    tools: Option<Vec<String>>,
    /// Let the agent work in this folder too. Repeat the flag for each folder that the schedule should have
    #[arg(long, value_name = "DIR", conflicts_with = "session")]
    add_dir: Vec<PathBuf>,
}

impl ScheduleFlags {
    pub fn allowed_tools(&self) -> Option<Vec<String>> {
        let names = self.tools.as_ref()?.iter().map(|name| name.trim().to_owned());
        Some(names.filter(|name| !name.is_empty()).collect())
    }

    /// The folders of `--add-dir`, as paths in `environment`.
    pub fn add_dirs(&self, client: &Client, environment: Option<&str>) -> Result<Vec<String>> {
        self.add_dir.iter().map(|path| server_path(client, environment, path)).collect()
    }
}
