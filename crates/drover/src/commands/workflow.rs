//! `drover workflow`.
//!
//! A followed run `is_own` if this command has started it. Ctrl-C then interrupts the run.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand};
use drover_client::{
    Client,
    protocol::{NewWorkflowRun, PlaceQuery, Session, SessionId, SessionQuery, WORKFLOW, Workflow},
};
use serde_json::Value;

use super::prices::warn_of_unpriced_models;
use crate::{
    connect,
    exit::{Exit, usage_error},
    flags::{folders::LookupFlags, session::SessionFlags, values::parse_inputs},
    input::read_file_or_stdin,
    screen::{self, Format, ago, short_id, terminal_safe},
    watch::{self, Followed, WatchFlags},
};

const MAX_FILE_MIB: u64 = 1;

#[derive(Subcommand)]
pub enum Workflows {
    /// List the workflows that can run in this folder, with their inputs. Optional inputs are in brackets
    List {
        /// List the latest runs instead
        #[arg(long)]
        runs: bool,
        #[command(flatten)]
        lookup: LookupFlags,
        #[command(flatten)]
        format: Format,
    },
    /// Check workflows for errors
    Check {
        /// The files to check [default: all workflows that can run in this folder]
        files: Vec<PathBuf>,
        #[command(flatten)]
        lookup: LookupFlags,
    },
    /// Run a workflow, and watch it
    #[command(after_help = "Example:\n  drover workflow run fix-tests \"command=npm test\"")]
    Run {
        /// The workflow's name, as `drover workflow list` shows it
        name: String,
        /// Its inputs. One that you leave out gets its default, and NAME= gives an empty text
        #[arg(value_name = "NAME=VALUE")]
        inputs: Vec<String>,
        #[command(flatten)]
        session_flags: SessionFlags,
        #[command(flatten)]
        flags: FollowFlags,
    },
    /// Show the status and output of each step of a run
    Show {
        /// The run's id, or the start of it
        id: SessionId,
        #[command(flatten)]
        format: Format,
    },
    /// Stop a run, with the sessions and commands that it has started
    Cancel {
        /// The run's id, or the start of it
        id: SessionId,
    },
    /// Continue a failed or cancelled run. Steps that completed are not repeated
    Retry {
        /// The run's id, or the start of it
        id: SessionId,
        #[command(flatten)]
        flags: FollowFlags,
    },
    /// Print the JSON Schema of a workflow's file
    Schema,
}

#[derive(Args)]
pub struct FollowFlags {
    /// Print the run's id and leave it running
    #[arg(long, conflicts_with = "wait")]
    detach: bool,
    #[command(flatten)]
    watch: WatchFlags,
}

impl Workflows {
    pub async fn run(self) -> Result<Exit> {
        let client = connect::client;
        match self {
            Self::Schema => screen::print(format_args!("{:#}", drover_workflows::schema()))?,
            Self::Check { files, lookup } => return check(files, lookup).await,
            Self::List { runs: true, format, .. } => {
                let client = client().await?;
                let mut runs = Vec::new();
                let latest = SessionQuery { agent: Some(WORKFLOW.into()), limit: Some(50), ..SessionQuery::default() };
                for session in client.sessions(&latest).await?.items {
                    runs.push(client.workflow_run(&session.id).await?);
                }
                format.print_list(&runs, "no runs", ["id", "status", "changed", "title"], |run| {
                    [
                        short_id(run.session.id.as_str()),
                        run.status.to_string(),
                        ago(run.session.updated_at),
                        run.session.title.clone().unwrap_or_default(),
                    ]
                })?;
            }
            Self::List { lookup, format, .. } => format.print_list(
                &list_workflows(lookup).await?,
                "no workflows",
                ["name", "source", "inputs", "description"],
                |workflow| {
                    let inputs = workflow.definition["inputs"].as_object().into_iter().flatten();
                    let names = inputs.map(|(name, input)| input_text(name, input));
                    [
                        workflow.name.clone(),
                        workflow.source.clone(),
                        names.collect::<Vec<_>>().join(" "),
                        workflow.errors.first().unwrap_or(&workflow.description).clone(),
                    ]
                },
            )?,
            Self::Run { name, inputs: pairs, session_flags, flags } => {
                let client = client().await?;
                let session = session_flags.session(&client)?.with_topic(&name);
                connect::check_new_session_address(&client, &session).await?;
                let new = NewWorkflowRun { inputs: parse_inputs(&pairs)?, ..NewWorkflowRun::new(name, session) };
                let run = client.start_workflow_run(&new).await?;
                if let Err(error) = warn_if_budget_misses_models(&client, &new, &run).await {
                    screen::warn(format_args!("cannot tell whether the workflow's budget counts its models: {error}"));
                }
                return flags.follow(&client, run).await;
            }
            Self::Retry { id, flags } => {
                let client = client().await?;
                return flags.follow(&client, client.retry_workflow_run(&id).await?).await;
            }
            Self::Cancel { id } => {
                let client = client().await?;
                client.interrupt(&client.workflow_run(&id).await?.session.id).await?;
            }
            Self::Show { id, format } => {
                let run = client().await?.workflow_run(&id).await?;
                if format.json {
                    return screen::print_json(&run).map(|()| Exit::Done);
                }
                screen::print(terminal_safe(&format!("{}: {}", run.workflow, run.status)))?;
                screen::print_table(
                    ["step", "kind", "needs", "status", "output"],
                    run.steps.into_iter().map(|step| {
                        let output = Some(&step.result["output"]).filter(|output| !output.is_null());
                        let output = output.map(value_text);
                        [step.id, step.kind, step.needs.join(" "), step.status.to_string(), output.unwrap_or_default()]
                    }),
                )?;
            }
        }
        Ok(Exit::Done)
    }
}

impl FollowFlags {
    async fn follow(self, client: &Client, run: Session) -> Result<Exit> {
        if self.detach {
            return if self.watch.json { screen::print_json(&run) } else { screen::print(&run.id) }
                .map(|()| Exit::Done);
        }
        let session = client.session(&run.id).await?;
        let target = Followed { is_own: true, ..Followed::latest_turn(session) };
        self.watch.follow_turn(client, target, watch::ctrl_c_signals()?).await
    }
}

/// Warns if the workflow has a budget in dollars, and its steps use a model that has no price.
async fn warn_if_budget_misses_models(client: &Client, new: &NewWorkflowRun, run: &Session) -> Result<()> {
    let place = PlaceQuery { session_id: Some(run.id.to_string()), ..PlaceQuery::default() };
    let workflows = client.workflows(&place).await?.items;
    let workflow = workflows.iter().find(|workflow| workflow.name.eq_ignore_ascii_case(new.workflow.trim()));
    let Some(Workflow { definition, .. }) = workflow else { return Ok(()) };
    if definition["budget"]["usd"].is_null() {
        return Ok(());
    }
    let default = connect::new_session_model(client, &new.session).await.or(client.status().await?.model);
    let steps = definition["steps"].as_array().into_iter().flatten().filter(|step| step["prompt"].is_string());
    let models: Vec<_> = steps.filter_map(|step| step["model"].as_str().or(default.as_deref())).collect();
    warn_of_unpriced_models(client, &models).await;
    Ok(())
}

/// An input as `list` shows it: `name`, `name=one|other` if it has options, and in brackets if it has a default.
fn input_text(name: &str, input: &Value) -> String {
    let mut text = name.to_owned();
    if let Some(options) = input["options"].as_array() {
        let options: Vec<_> = options.iter().map(value_text).collect();
        text += &format!("={}", options.join("|"));
    }
    if input["default"].is_null() { text } else { format!("[{text}]") }
}

/// A text as it is, and any other value as JSON.
fn value_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

async fn list_workflows(lookup: LookupFlags) -> Result<Vec<Workflow>> {
    let client = connect::client().await?;
    Ok(client.workflows(&lookup.query(&client)?).await?.items)
}

/// Checks these files, or with none all the workflows here. A file that runs no other workflow is checked with no server.
async fn check(files: Vec<PathBuf>, lookup: LookupFlags) -> Result<Exit> {
    let texts =
        files.iter().map(|file| Ok((file, read_file_or_stdin(file, MAX_FILE_MIB)?))).collect::<Result<Vec<_>>>()?;
    // `called` lists the workflows that a file runs. The closure given to `read` says what is wrong with one of those.
    let calls = |(_, text): &(_, Vec<u8>)| {
        drover_workflows::read(text, |_| None).is_ok_and(|definition| definition.called().next().is_some())
    };
    let known = if files.is_empty() || texts.iter().any(calls) { Some(list_workflows(lookup).await?) } else { None };
    let mut errors = Vec::new();
    if files.is_empty() {
        errors.extend(known.iter().flatten().flat_map(|workflow| workflow.errors.clone()));
    }
    for (file, text) in &texts {
        let problem_with = |called: &str| match known.as_ref()?.iter().find(|workflow| workflow.name == called) {
            _ if file.file_stem().is_some_and(|stem| stem.eq_ignore_ascii_case(called)) => {
                Some("a workflow cannot run itself".to_owned())
            }
            Some(workflow) => workflow.errors.first().map(|error| format!("the workflow {called} has errors: {error}")),
            None => Some(format!(
                "there is no workflow {called}; to use this repository's workflows, run `drover policy trust`"
            )),
        };
        if let Err(faults) = drover_workflows::read(text, problem_with) {
            errors.extend(faults.into_iter().map(|fault| fault.at(file.display())));
        }
    }
    errors.iter().try_for_each(|error| screen::print(terminal_safe(error)))?;
    if !errors.is_empty() {
        return Err(usage_error(format!("errors found: {}", errors.len())));
    }
    screen::note(if files.is_empty() {
        "no errors found; to check an untrusted repository's workflows, name their files"
    } else {
        "no errors found"
    });
    Ok(Exit::Done)
}
