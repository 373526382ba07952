//! `drover schedule add`.

use anyhow::Result;
use clap::Args;
use drover_client::{
    Client,
    protocol::{NewSchedule, SessionId},
};

use super::{flags::ScheduleFlags, show};
use crate::{
    connect,
    flags::{session::SessionFlags, values::parse_inputs},
    screen::{self, Format},
};

#[derive(Args)]
#[command(group = clap::ArgGroup::new("trigger").args(["every", "cron", "at", "webhook"]).multiple(true).required(true))]
pub struct Add {
    /// The task. With --workflow, the workflow's inputs as NAME=VALUE
    #[arg(value_name = "TASK")]
    words: Vec<String>,
    #[command(flatten)]
    flags: ScheduleFlags,
    /// Send the task to this session, instead of starting a new one for each run
    #[arg(long, value_name = "ID", conflicts_with_all = ["model", "agent", "mode", "worktree", "pr", "base", "folder", "env", "workflow"])]
    session: Option<SessionId>,
    #[command(flatten)]
    session_flags: SessionFlags,
}

impl Add {
    pub async fn run(self, client: &Client, format: Format) -> Result<()> {
        let Self { words, flags, session, session_flags } = self;
        let mut new_session = session.is_none().then(|| session_flags.session(client)).transpose()?;
        if let Some(new_session) = &mut new_session {
            new_session.effort = flags.effort;
            new_session.allowed_tools = flags.allowed_tools();
            new_session.add_dirs = flags.add_dirs(client, new_session.environment.as_deref())?;
        }
        let new = NewSchedule {
            prompt: flags.workflow.is_none().then(|| words.join(" ")),
            inputs: if flags.workflow.is_some() { parse_inputs(&words)? } else { Default::default() },
            session: new_session,
            session_id: session,
            every_seconds: flags.every,
            timeout_seconds: flags.timeout,
            name: flags.name,
            cron: flags.cron,
            at: flags.at,
            timezone: flags.timezone,
            webhook: flags.webhook,
            workflow: flags.workflow,
            verify: flags.verify,
            missed: flags.missed.unwrap_or_default(),
            overlap: flags.overlap.unwrap_or_default(),
        };
        if let Some(session) = &new.session {
            // Fails if a variable here, such as `OPENAI_BASE_URL`, gives the model's provider an address that the
            // server lacks. The prompt would then go to the public API.
            connect::check_new_session_address(client, session).await?;
        }
        let made = client.create_schedule(&new).await?;
        if format.json {
            return screen::print_json(&made);
        }
        screen::print(&made.id)?;
        if !made.next.is_empty() {
            for time in show::next_times(&made) {
                screen::note(format_args!("due {time}"));
            }
        }
        show::print_webhook_secret(client, &made).await
    }
}
