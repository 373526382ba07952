//! `drover schedule edit`. It sends only the fields that its flags name.
//!
//! The flag `--env` names an environment, that is, a machine. A session's field `env` is environment variables.

use std::collections::BTreeMap;

use anyhow::Result;
use clap::{Args, ValueEnum};
use drover_client::{
    Client,
    protocol::{LOCAL, Mode, NewSchedule, SchedulePatch, SessionId},
};
use serde::Serialize;
use serde_json::{Value, json};

use super::{flags::ScheduleFlags, show};
use crate::{
    connect,
    exit::usage_error,
    flags::{
        folders::FolderFlags,
        values::{parse_choice, parse_inputs},
    },
    screen::Format,
    variables,
};

const EXAMPLES: &str = "\
Examples:
  drover schedule edit 4k7q \"Fix two flaky tests\"
  drover schedule edit 4k7q --cron \"0 9 * * 1\" --timezone Asia/Tokyo
  drover schedule edit 4k7q --unset model,verify";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Edit {
    /// The schedule's id, or the start of it
    id: SessionId,
    /// The new task. For a schedule that runs a workflow, the inputs to change, as NAME=VALUE
    #[arg(value_name = "TASK")]
    words: Vec<String>,
    /// Run this task, even if the schedule runs a workflow now
    #[arg(long, value_name = "TASK", conflicts_with_all = ["words", "workflow"])]
    prompt: Option<String>,
    #[command(flatten)]
    flags: ScheduleFlags,
    /// Send the task to this session, instead of starting a new one for each run
    #[arg(long, value_name = "ID", conflicts_with_all = ["model", "agent", "mode", "worktree", "pr", "base", "folder", "env", "workflow"])]
    session: Option<SessionId>,
    #[command(flatten)]
    folder: FolderFlags,
    /// The model, as provider/model or an alias
    #[arg(long)]
    model: Option<String>,
    /// The agent: native, codex, claude, or another that `drover agents` lists
    #[arg(long)]
    agent: Option<String>,
    /// How much a run may do without asking: read-only, plan, ask, auto or full
    #[arg(long, value_parser = parse_choice::<Mode>)]
    mode: Option<Mode>,
    /// Give each run a new branch, in a git worktree of its own
    #[arg(long)]
    worktree: bool,
    /// Work in a worktree, and open a pull request when the work is done
    #[arg(long)]
    pr: bool,
    /// The branch that each worktree starts from, and is merged into
    #[arg(long, value_name = "BRANCH")]
    base: Option<String>,
    /// Turn these settings off, or put them back to their defaults
    #[arg(long, value_name = "SETTING", value_delimiter = ',', ignore_case = true)]
    unset: Vec<Setting>,
}

/// What `--unset` takes.
#[derive(Clone, Copy, ValueEnum)]
enum Setting {
    Name,
    Times,
    Timezone,
    Webhook,
    Inputs,
    Verify,
    Timeout,
    Model,
    Agent,
    Effort,
    Tools,
    AddDir,
    Worktree,
    Pr,
    Base,
}

/// The fields to change, of the schedule or of its runs' sessions.
#[derive(Default)]
struct Changes(BTreeMap<String, Value>);

impl Changes {
    fn set(&mut self, name: &str, value: impl Serialize) {
        self.0.insert(name.to_owned(), json!(value));
    }

    fn set_if_given(&mut self, name: &str, value: Option<impl Serialize>) {
        if let Some(value) = value {
            self.set(name, value);
        }
    }

    fn reset(&mut self, names: &[&str]) {
        for name in names {
            self.set(name, Value::Null);
        }
    }
}

impl Edit {
    pub async fn run(self, client: &Client, format: Format) -> Result<()> {
        let before = client.schedule(&self.id).await?;
        let mut schedule = Changes::default();
        let mut session = Changes::default();
        for setting in &self.unset {
            setting.unset(&mut schedule, &mut session);
        }
        self.change_task(&before.definition, &mut schedule)?;
        self.change_schedule(&mut schedule);
        self.change_session(client, &before.definition, &mut session)?;

        if !session.0.is_empty() {
            if self.session.is_some() || (before.definition.session.is_none() && self.folder.folder.is_none()) {
                return Err(usage_error(
                    "this schedule sends its task to an existing session, which has its own settings; to start a new \
                     session for each run, give a folder with -C",
                ));
            }
            schedule.set("session", session.0);
        }
        if schedule.0.is_empty() {
            return Err(usage_error(
                "nothing to change; give a new task or a flag (see `drover schedule edit --help`)",
            ));
        }
        if self.model.is_some() {
            // Fails if a variable here, such as `OPENAI_BASE_URL`, gives the provider an address that the server lacks.
            connect::check_session_address(client, self.agent.as_deref(), self.model.as_deref()).await?;
        }
        let edited = client.update_schedule(&before.id, &SchedulePatch { paused: None, fields: schedule.0 }).await?;
        show::print(&edited, format)?;
        if format.json { Ok(()) } else { show::print_webhook_secret(client, &edited).await }
    }

    fn change_task(&self, before: &NewSchedule, schedule: &mut Changes) -> Result<()> {
        if let Some(prompt) = &self.prompt {
            schedule.set("prompt", prompt);
            return Ok(());
        }
        if self.words.is_empty() && self.flags.workflow.is_none() {
            return Ok(());
        }
        let Some(workflow) = self.flags.workflow.as_ref().or(before.workflow.as_ref()) else {
            schedule.set("prompt", self.words.join(" "));
            return Ok(());
        };
        // The API replaces the inputs as a whole. Those of another workflow would not fit this one.
        let keeps_inputs = before.workflow.as_ref() == Some(workflow) && !schedule.0.contains_key("inputs");
        let mut inputs = if keeps_inputs { before.inputs.clone() } else { Default::default() };
        let advise = |error| usage_error(format!("{error}; to run a task instead of the workflow, use --prompt"));
        inputs.extend(parse_inputs(&self.words).map_err(advise)?);
        schedule.set("workflow", workflow);
        schedule.set("inputs", inputs);
        Ok(())
    }

    fn change_schedule(&self, schedule: &mut Changes) {
        let flags = &self.flags;
        schedule.set_if_given("name", flags.name.as_ref());
        schedule.set_if_given("every_seconds", flags.every);
        schedule.set_if_given("cron", flags.cron.as_ref());
        schedule.set_if_given("at", flags.at.as_ref());
        schedule.set_if_given("timezone", flags.timezone.as_ref());
        schedule.set_if_given("webhook", flags.webhook.then_some(true));
        schedule.set_if_given("verify", flags.verify.as_ref());
        schedule.set_if_given("missed", flags.missed);
        schedule.set_if_given("overlap", flags.overlap);
        schedule.set_if_given("timeout_seconds", flags.timeout);
        schedule.set_if_given("session_id", self.session.as_ref());
    }

    fn change_session(&self, client: &Client, before: &NewSchedule, session: &mut Changes) -> Result<()> {
        session.set_if_given("model", self.model.as_ref());
        session.set_if_given("agent", self.agent.as_ref());
        session.set_if_given("mode", self.mode);
        session.set_if_given("effort", self.flags.effort);
        session.set_if_given("allowed_tools", self.flags.allowed_tools());
        session.set_if_given("worktree", (self.worktree || self.pr).then_some(true));
        session.set_if_given("pull_request", self.pr.then_some(true));
        session.set_if_given("base", self.base.as_ref());
        session.set_if_given("environment", self.folder.env.as_ref());

        let old_environment = before.session.as_ref().map(|old| old.environment.as_deref().unwrap_or(LOCAL));
        let environment = self.folder.env.as_deref().or(old_environment).unwrap_or(LOCAL);
        if self.folder.folder.is_some() {
            session.set("cwd", self.folder.cwd(client, Some(environment))?);
        }
        let add_dirs = self.flags.add_dirs(client, Some(environment))?;
        if !add_dirs.is_empty() {
            session.set("add_dirs", add_dirs);
        }
        // Runs in a new place get this shell's variables, as those of a new schedule would.
        if !session.0.is_empty() && old_environment != Some(environment) {
            session.set("env", variables::for_environment(client, environment));
            session.set("env_inherited", true);
        }
        Ok(())
    }
}

impl Setting {
    fn unset(self, schedule: &mut Changes, session: &mut Changes) {
        match self {
            Self::Name => schedule.reset(&["name"]),
            Self::Times => schedule.reset(&["every_seconds", "cron", "at"]),
            Self::Timezone => schedule.reset(&["timezone"]),
            Self::Webhook => schedule.reset(&["webhook"]),
            Self::Inputs => schedule.reset(&["inputs"]),
            Self::Verify => schedule.reset(&["verify"]),
            Self::Timeout => schedule.reset(&["timeout_seconds"]),
            Self::Model => session.reset(&["model"]),
            Self::Agent => session.reset(&["agent"]),
            Self::Effort => session.reset(&["effort"]),
            Self::Tools => session.reset(&["allowed_tools"]),
            Self::AddDir => session.reset(&["add_dirs"]),
            Self::Worktree => session.reset(&["worktree", "pull_request", "base"]),
            Self::Pr => session.reset(&["pull_request"]),
            Self::Base => session.reset(&["base"]),
        }
    }
}
