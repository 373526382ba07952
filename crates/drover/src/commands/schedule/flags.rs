//! The flags that `schedule add` and `schedule edit` share.

use clap::Args;
use drover_client::protocol::{Missed, Overlap};

use crate::flags::values::{parse_choice, parse_seconds};

#[derive(Args)]
pub struct ScheduleFlags {
    /// Run at this interval, such as 90s, 15m, 2h or 1d
    #[arg(long, value_name = "SPAN", value_parser = parse_seconds, group = "when")]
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
    /// What to do with a new run while another is going: skip it (the default), queue it, or allow both
    #[arg(long, value_name = "skip|queue|allow", value_parser = parse_choice::<Overlap>)]
    pub overlap: Option<Overlap>,
    /// Fail a run after this long, or with 0 never. A new schedule gets 2h
    #[arg(long, value_name = "SPAN", value_parser = parse_seconds)]
    pub timeout: Option<u32>,
}
