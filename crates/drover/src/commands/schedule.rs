//! `drover schedule`.
//!
//! A schedule is stored as a log, like a session, so its id is a `SessionId`. Its `definition` is what it was made with.

use anyhow::Result;
use clap::{Args, Subcommand};
use drover_client::{
    Client, all_pages,
    protocol::{Missed, NewSchedule, Overlap, RunStatus, Schedule, SchedulePatch, SessionId},
};

use crate::{
    connect,
    flags::{
        session::SessionFlags,
        values::{parse_choice, parse_inputs, parse_seconds},
    },
    screen::{self, Format, short_id},
};

#[derive(Args)]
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
    /// Make one, and print its id
    Add(Box<Add>),
    /// Show one, with its next five times
    Show { id: SessionId },
    /// List its latest runs
    History { id: SessionId },
    /// Run it now
    Run { id: SessionId },
    /// Let its times pass until it is resumed
    Pause { id: SessionId },
    /// End a pause
    Resume { id: SessionId },
    /// Remove it. The sessions of its runs stay
    Remove { id: SessionId },
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("trigger").args(["every", "cron", "at", "webhook"]).multiple(true).required(true))]
struct Add {
    /// The task; or with --workflow, its inputs as NAME=VALUE
    words: Vec<String>,
    /// As in 90s, 15m, 2h or 1d
    #[arg(long, value_name = "SPAN", value_parser = parse_seconds, group = "when")]
    every: Option<u32>,
    /// As in "30 2 * * 1-5"
    #[arg(long, value_name = "PATTERN", group = "when")]
    cron: Option<String>,
    /// Once, as in 2030-01-31T18:00
    #[arg(long, value_name = "TIME", group = "when")]
    at: Option<String>,
    /// As in Europe/Zurich [default: the server's]
    #[arg(long)]
    timezone: Option<String>,
    /// Let a signed request start a run too
    #[arg(long)]
    webhook: bool,
    /// Run this workflow
    #[arg(long, value_name = "NAME")]
    workflow: Option<String>,
    /// Send the task to this session, instead of making one for each run
    #[arg(long, value_name = "ID", conflicts_with_all = ["model", "agent", "mode", "worktree", "pr", "base", "folder", "env", "workflow"])]
    session: Option<SessionId>,
    /// What it is listed as
    #[arg(long)]
    name: Option<String>,
    /// A command that must pass before a run can complete
    #[arg(long, value_name = "COMMAND")]
    verify: Option<String>,
    /// For times that pass while no server runs: once, skip or all
    #[arg(long, value_parser = parse_choice::<Missed>, default_value = "once")]
    missed: Missed,
    /// For a time that comes during a run: skip, queue or allow
    #[arg(long, value_parser = parse_choice::<Overlap>, default_value = "skip")]
    overlap: Overlap,
    /// A run fails after this long; 0 for never [default: 2h]
    #[arg(long, value_name = "SPAN", value_parser = parse_seconds)]
    timeout: Option<u32>,
    #[command(flatten)]
    session_flags: SessionFlags,
}

impl Schedules {
    pub async fn run(self) -> Result<()> {
        let client = &connect::client().await?;
        let format = self.format;
        let pause = async |id, paused| {
            let patch = SchedulePatch { paused: Some(paused), ..SchedulePatch::default() };
            show(&client.update_schedule(&id, &patch).await?, format)
        };
        match self.action.unwrap_or(Action::List) {
            Action::List => format.print_list(
                &all_pages(|after| client.schedules(after)).await?,
                "no schedules",
                ["id", "when", "next", "name"],
                |schedule| {
                    [
                        short_id(schedule.id.as_str()),
                        trigger_text(&schedule.definition),
                        next_times(schedule).remove(0),
                        schedule.definition.name.clone().unwrap_or_default(),
                    ]
                },
            ),
            Action::Add(add) => add.run(client, format).await,
            Action::Show { id } => show(&client.schedule(&id).await?, format),
            Action::History { id } => format.print_list(
                &client.schedule_runs(&id, None).await?.items,
                "no runs",
                ["run", "due", "status", "session", "result"],
                |run| {
                    let session = run.session_id.as_ref().map(|id| short_id(id.as_str())).unwrap_or_default();
                    [
                        run.number.to_string(),
                        run.due.to_string(),
                        run.status.to_string(),
                        session,
                        run.text.clone().unwrap_or_default(),
                    ]
                },
            ),
            Action::Run { id } => {
                let run = client.run_schedule(&id).await?;
                anyhow::ensure!(
                    run.status != RunStatus::Skipped,
                    "it is skipped, since {}",
                    run.text.unwrap_or_default()
                );
                screen::note(format_args!("`drover schedule history {id}` shows how run {} goes", run.number));
                if format.json { screen::print_json(&run) } else { Ok(()) }
            }
            Action::Pause { id } => pause(id, true).await,
            Action::Resume { id } => pause(id, false).await,
            Action::Remove { id } => Ok(client.delete_schedule(&id).await?),
        }
    }
}

impl Add {
    async fn run(self, client: &Client, format: Format) -> Result<()> {
        let Self {
            words,
            every,
            cron,
            at,
            timezone,
            webhook,
            workflow,
            session,
            name,
            verify,
            missed,
            overlap,
            timeout,
            session_flags,
        } = self;
        let new = NewSchedule {
            prompt: workflow.is_none().then(|| words.join(" ")),
            inputs: if workflow.is_some() { parse_inputs(&words)? } else { Default::default() },
            session: session.is_none().then(|| session_flags.session(client)).transpose()?,
            session_id: session,
            every_seconds: every,
            timeout_seconds: timeout,
            name,
            cron,
            at,
            timezone,
            webhook,
            workflow,
            verify,
            missed,
            overlap,
        };
        if let Some(session) = &new.session {
            // Fails if a variable here, such as `OPENAI_BASE_URL`, gives the model's provider an address that the
            // server lacks. The prompt would then go to the public API.
            connect::check_session_address(client, session.agent.as_deref(), session.model.as_deref()).await?;
        }
        let made = client.create_schedule(&new).await?;
        if format.json {
            return screen::print_json(&made);
        }
        screen::print(&made.id)?;
        if !made.next.is_empty() {
            for time in next_times(&made) {
                screen::note(format_args!("due {time}"));
            }
        }
        if let Some(secret) = &made.webhook_secret {
            screen::note(format_args!(
                "POST to {}/hooks/{}, signed with this secret, which is shown only now:",
                client.status().await?.url,
                made.id
            ));
            screen::print(secret)?;
        }
        Ok(())
    }
}

fn trigger_text(schedule: &NewSchedule) -> String {
    let every = schedule.every_seconds.map(|seconds| {
        let (size, unit) = [(86_400, "d"), (3600, "h"), (60, "m")]
            .into_iter()
            .find(|(size, _)| seconds % size == 0)
            .unwrap_or((1, "s"));
        format!("every {}{unit}", seconds / size)
    });
    [
        every,
        schedule.cron.clone(),
        schedule.at.is_some().then(|| "once".into()),
        schedule.webhook.then(|| "webhook".into()),
    ]
    .into_iter()
    .flatten()
    .collect::<Vec<_>>()
    .join(", ")
}

/// A schedule's next times, in its own time zone. If it has none, the one line says why.
fn next_times(schedule: &Schedule) -> Vec<String> {
    let zone = schedule.definition.timezone.as_deref().unwrap_or("UTC").trim();
    let local = |at: &drover_client::protocol::Timestamp| {
        let zoned = jiff::Timestamp::from_millisecond(at.as_millis()).and_then(|moment| moment.in_tz(zone));
        zoned.map_or_else(|_| at.to_string(), |zoned| zoned.strftime("%a %F %T %Z").to_string())
    };
    if schedule.next.is_empty() {
        return vec![if schedule.paused { "paused" } else { "never" }.to_owned()];
    }
    schedule.next.iter().map(local).collect()
}

fn show(schedule: &Schedule, format: Format) -> Result<()> {
    if format.json {
        return screen::print_json(schedule);
    }
    let definition = &schedule.definition;
    let folder = definition
        .session
        .as_ref()
        .map(|session| format!("{}, in {} mode", session.cwd, session.mode.unwrap_or_default()));
    screen::print_fields([
        ("id", Some(schedule.id.to_string())),
        ("name", definition.name.clone()),
        ("when", Some(trigger_text(definition))),
        ("next", Some(next_times(schedule).join("\n          "))),
        ("task", definition.prompt.clone()),
        ("workflow", definition.workflow.clone()),
        ("folder", folder),
        ("session", definition.session_id.as_ref().map(ToString::to_string)),
        // A run is open while it is queued or under way.
        ("runs", Some(format!("{}, of which {} are open", schedule.runs, schedule.open))),
    ])
}
