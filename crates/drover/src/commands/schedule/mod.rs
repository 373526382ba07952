//! `drover schedule`.
//!
//! A schedule is stored as a log, like a session, so its id is a `SessionId`. Its `definition` says what it runs, and when.

mod add;
mod edit;
mod flags;
mod show;

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use drover_client::{
    Client, all_pages,
    protocol::{RunStatus, SchedulePatch, SessionId},
};

use crate::{
    connect,
    screen::{self, Format, short_id},
};

const EXAMPLES: &str = "\
Examples:
  drover schedule add --cron \"30 2 * * 1-5\" --worktree \"Fix one flaky test\"
  drover schedule edit 4k7q --every 6h --mode ask
  drover schedule run 4k7q";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Schedules {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum Action {
    /// List the schedules (the default)
    List,
    /// Create a schedule, and print its id
    Add(Box<add::Add>),
    /// Show a schedule's task, settings and next five times
    Show {
        /// The schedule's id, or the start of it
        id: SessionId,
    },
    /// Change a schedule. What you leave out stays as it is
    Edit(Box<edit::Edit>),
    /// List a schedule's latest runs
    History {
        /// The schedule's id, or the start of it
        id: SessionId,
    },
    /// Start a run now. Exits with 1 if the run is skipped or cannot start
    Run {
        /// The schedule's id, or the start of it
        id: SessionId,
    },
    /// Stop starting runs until the schedule is resumed
    Pause {
        /// The schedule's id, or the start of it
        id: SessionId,
    },
    /// Start runs again after a pause
    Resume {
        /// The schedule's id, or the start of it
        id: SessionId,
    },
    /// Remove a schedule. The sessions of its runs stay
    Remove {
        /// The schedule's id, or the start of it
        id: SessionId,
    },
}

impl Schedules {
    pub async fn run(self) -> Result<()> {
        let client = &connect::client().await?;
        let format = self.format;
        let pause = async |id, paused| {
            let patch = SchedulePatch { paused: Some(paused), ..SchedulePatch::default() };
            show::print(&client.update_schedule(&id, &patch).await?, format)
        };
        match self.action.unwrap_or(Action::List) {
            Action::List => list(client, format).await,
            Action::Add(add) => add.run(client, format).await,
            Action::Show { id } => show::print(&client.schedule(&id).await?, format),
            Action::Edit(edit) => edit.run(client, format).await,
            Action::History { id } => history(client, &id, format).await,
            Action::Run { id } => run_now(client, &id, format).await,
            Action::Pause { id } => pause(id, true).await,
            Action::Resume { id } => pause(id, false).await,
            Action::Remove { id } => Ok(client.delete_schedule(&id).await?),
        }
    }
}

async fn list(client: &Client, format: Format) -> Result<()> {
    let schedules = all_pages(|after| client.schedules(after)).await?;
    let if_empty = "no schedules; `drover schedule add` creates one";
    format.print_list(&schedules, if_empty, ["id", "when", "next", "name"], |schedule| {
        [
            short_id(schedule.id.as_str()),
            show::trigger_text(&schedule.definition),
            show::next_times(schedule).remove(0),
            schedule.definition.name.clone().unwrap_or_default(),
        ]
    })
}

async fn history(client: &Client, id: &SessionId, format: Format) -> Result<()> {
    let runs = client.schedule_runs(id, None).await?.items;
    format.print_list(&runs, "no runs yet", ["run", "due", "status", "session", "result"], |run| {
        let session = run.session_id.as_ref().map(|id| short_id(id.as_str())).unwrap_or_default();
        let result = run.text.clone().unwrap_or_default();
        [run.number.to_string(), run.due.to_string(), run.status.to_string(), session, result]
    })
}

async fn run_now(client: &Client, id: &SessionId, format: Format) -> Result<()> {
    let run = client.run_schedule(id).await?;
    if format.json {
        screen::print_json(&run)?;
    }
    let number = run.number;
    let reason = run.text.unwrap_or_default();
    match (run.status, &run.session_id) {
        (RunStatus::Skipped, _) => bail!("run {number} was skipped, because {reason}"),
        (RunStatus::Failed, _) => bail!("run {number} failed: {reason}"),
        (_, Some(session)) => {
            let session = short_id(session.as_str());
            screen::note(format_args!("run {number} has started; to watch it, run `drover attach {session}`"));
        }
        (_, None) => {
            screen::note(format_args!(
                "run {number} is waiting to start; to check, run `drover schedule history {id}`"
            ));
        }
    }
    Ok(())
}
