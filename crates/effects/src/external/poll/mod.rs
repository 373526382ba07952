//! One poll of an external agent's process: send what is due, or read until there is something to commit.
//!
//! Each poll ends in a sync: the event `agent.synced`, which holds all that the next poll needs. A poll may be dropped
//! anywhere, and the next begins from the same sync. Each line that is sent has a key that follows from its cause, and the
//! executor writes a key's line once, so nothing reaches the agent twice.
//!
//! The agent's [`Driver`] translates its protocol, and puts the lines to send and what it has understood into an
//! [`Out`]. [`AnswerWatch`] notices a stop with no real answer, and [`OpenCalls`] are the agent's calls that may be
//! changing files. A session with no `model` runs its agent under the user's own login.

mod instructions;
mod receive;
mod send;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use drover_agents::{Driver, DriverOutput, Kind, Out};
use drover_exec::{AgentWrite, Executor};
use drover_protocol::{AgentAttached, AgentSynced, CallId, Declaration, RequestedAction, ToolOutcome};
use drover_requests::{Error, Result};
use drover_session::{
    AgentEvent, Call, Context, Entry, ExternalState, LoadedInstructions, PendingRequest, Phase, Report, State,
    ToolResult,
};
use drover_tools::{Masker, Notes, Output};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{ExternalAgent, activity::OpenCalls, answer::AnswerWatch, confinement::AllowedCommand, draft::Draft};
use crate::{agents, deltas::DeltaWriter};

const START_TIMEOUT: Duration = Duration::from_secs(180);
/// How long an agent has to stop by itself, so that its own record of the conversation is in order.
const STOP_TIMEOUT: Duration = Duration::from_secs(3);

/// What a poll takes from the session's state.
pub(crate) struct PollInput {
    process: AgentAttached,
    external: ExternalState,
    /// How many syncs there have been.
    syncs: u32,
    turn: u32,
    /// The tools that Drover offers to the agent.
    tools: Vec<Declaration>,
    /// The agent's requests that have been decided, and not yet answered.
    answers: Vec<PendingRequest>,
    /// The commands that the agent may run, by the ids of their calls.
    commands: BTreeMap<CallId, AllowedCommand>,
    unsent: Option<Unsent>,
    is_stopping: bool,
    /// The attempt number of the step whose text the agent is writing.
    attempt: Option<u32>,
    /// Drover's id for each open call, by the agent's id.
    calls: BTreeMap<String, CallId>,
    open_calls: OpenCalls,
    /// The instructions that apply from the start, and the files that calls have brought in since.
    instructions: String,
    loaded_instructions: Arc<LoadedInstructions>,
}

/// The session's history, when the agent has not been sent all of it.
struct Unsent {
    entries: Vec<Arc<Entry>>,
    context: Context,
    /// The index of the first such entry.
    from: usize,
}

impl PollInput {
    pub fn of(state: &State, syncs: u32, tools: Vec<Declaration>) -> Option<Self> {
        Some(Self {
            process: state.external.process.clone()?,
            external: state.external.clone(),
            turn: state.turns,
            answers: state.answers_due().cloned().collect(),
            unsent: state.unsent_from().map(|from| Unsent {
                entries: state.history.entries.clone(),
                context: state.history.latest.clone(),
                from,
            }),
            commands: state.calls().iter().filter_map(allowed_command).collect(),
            is_stopping: state.must_end_process(),
            attempt: state.steps.current.as_ref().map(|step| step.attempt),
            calls: state.calls().iter().map(|call| (call.call.upstream_id.clone(), call.call.id.clone())).collect(),
            open_calls: OpenCalls::of(state),
            instructions: state.history.latest.instructions.clone(),
            loaded_instructions: state.history.instructions.clone(),
            syncs,
            tools,
        })
    }
}

fn allowed_command(call: &Call) -> Option<(CallId, AllowedCommand)> {
    let (Phase::Running { .. }, Some(RequestedAction::Command { command, outside, .. })) =
        (&call.phase, &call.requested_action)
    else {
        return None;
    };
    let allowed = AllowedCommand { script: command.clone(), leaves_sandbox: *outside, is_approved: call.approved };
    Some((call.call.id.clone(), allowed))
}

/// What one poll leaves for the next. It is stored in the sync.
#[derive(Default, Serialize, Deserialize)]
struct SavedState {
    /// How many bytes of the agent's output have been dealt with.
    offset: u64,
    /// Whether the agent has started, and can take a message.
    is_ready: bool,
    /// Whether the agent has been told nothing of the session yet.
    is_fresh: bool,
    /// The agent's own id for the conversation, until a sync has recorded it.
    thread: Option<String>,
    /// The message that the agent is writing. `finish` turns it into an event, with the call that ends it, if any.
    draft: Draft,
    #[serde(default)]
    answer: AnswerWatch,
    /// Whether the agent has summarised its conversation, and with that the instructions that it was sent.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    lacks_instructions: bool,
    /// The size of the latest message that had all the instructions, and of those that have been sent since.
    #[serde(default)]
    bytes_from_instructions: usize,
    /// The driver's own state.
    driver: Value,
}

/// One poll in progress.
struct Poll<'a> {
    agent: &'a ExternalAgent,
    input: &'a PollInput,
    executor: Executor,
    process: drover_exec::Effect,
    driver: Box<dyn Driver>,
    saved: SavedState,
    /// The offset in the output that the latest sync has.
    synced_offset: u64,
    deltas: DeltaWriter,
    /// How much of each call's output has been shown.
    shown: BTreeMap<String, u64>,
    /// The end of what it wrote to its error stream.
    error_output: String,
    /// What the session is to be told.
    agent_events: Vec<AgentEvent>,
    /// The sync that this poll will end in.
    synced: AgentSynced,
    /// Whether hooks have run or a reminder has been sent. The poll must then end in a sync, or the next would repeat
    /// that.
    needs_sync: bool,
}

impl ExternalAgent {
    /// Polls the process once. If it is of no more use, it is ended.
    pub(crate) async fn poll(self, input: PollInput, deltas: DeltaWriter) -> Report {
        let syncs = input.syncs;
        let polled = async { Poll::new(&self, &input, deltas)?.run().await };
        let reason = match polled.await {
            Ok((agent_events, synced)) => return Report::Polled { syncs, events: agent_events, synced },
            Err(error) => error.to_string(),
        };
        // Whether the executor has died too. The agent is then not to blame.
        let mut with_executor = false;
        if let Ok(executor) = self.factory.main_executor() {
            let process = super::executor_effect(&input.process);
            if executor.cancel(&process).await.is_ok() {
                drop(executor.acknowledge(&process).await);
                drop(self.remove_placeholders(&input.process).await);
                drop(executor.set_activity(&process.id, None).await);
            }
            with_executor = executor.incarnation().await.is_ok_and(|now| now != input.process.executor);
        }
        let masked = self.factory.masker().await.map(|masker| masker.mask(&reason));
        Report::AgentEnded { syncs, with_executor, reason: masked.unwrap_or_else(|error| error.to_string()) }
    }

    /// Removes the empty folders that Codex's sandbox makes for the missing ones that it guards. Codex leaves them
    /// behind if it is ended during a command.
    async fn remove_placeholders(&self, process: &AgentAttached) -> Result<()> {
        if !process.sandboxed || agents::kind(&self.agent()?) != Kind::Codex {
            return Ok(());
        }
        let workspace = self.factory.main_workspace().await?;
        for folder in &workspace.folders {
            let command = drover_exec::Command {
                session: self.factory.session.to_string(),
                script: "rmdir .git .codex .agents .aws".into(),
                cwd: folder.into(),
                env: [("PATH".into(), "/usr/bin:/bin".into())].into(),
                inherits_env: false,
                input: Default::default(),
                sandbox: None,
                is_trusted: false,
                authorship: None,
                timeout: STOP_TIMEOUT,
            };
            workspace.executor.run_to_end(command).await.map_err(process_error)?;
        }
        Ok(())
    }
}

impl<'a> Poll<'a> {
    fn new(agent: &'a ExternalAgent, input: &'a PollInput, deltas: DeltaWriter) -> Result<Self> {
        let saved = SavedState::deserialize(&input.external.driver_state).unwrap_or_default();
        Ok(Self {
            agent,
            input,
            driver: agents::kind(&agent.agent()?).driver(&saved.driver),
            executor: agent.factory.main_executor()?.clone(),
            process: super::executor_effect(&input.process),
            synced_offset: saved.offset,
            saved,
            deltas,
            shown: BTreeMap::new(),
            error_output: String::new(),
            agent_events: Vec::new(),
            synced: AgentSynced::default(),
            needs_sync: false,
        })
    }

    /// Does the next thing that is due: stop, launch, send or listen. An error says why the process is of no more use.
    async fn run(mut self) -> Result<(Vec<AgentEvent>, AgentSynced)> {
        let input = self.input;
        if input.is_stopping {
            drop(timeout(STOP_TIMEOUT, self.stop()).await);
            // Only ending its whole tree is sure to end its commands.
            return Err(Error::internal("the turn has been stopped"));
        }
        let masker = self.agent.factory.masker().await?;
        // `driver_state` is the `SavedState` of the latest sync, so it is null for a process that is new.
        if input.external.driver_state.is_null() {
            self.launch().await?;
        } else if !self.saved.is_ready {
            let late = |_| Error::internal(format!("it was not ready within {START_TIMEOUT:?}"));
            timeout(START_TIMEOUT, self.listen(&masker)).await.map_err(late)??;
        } else if !input.answers.is_empty() || input.unsent.is_some() {
            self.report_activity(Some(&input.open_calls)).await?;
            self.send_answers().await?;
            self.send_message().await?;
        } else {
            self.report_activity(Some(&input.open_calls)).await?;
            self.listen(&masker).await?;
        }
        self.check_broker_was_used().await?;
        self.report_finished_calls(&masker).await?;
        self.mask_events(&masker).await;

        self.saved.driver = self.driver.saved_state();
        let ready = self.saved.is_ready;
        // A conversation in which nothing has been said is not worth resuming.
        let thread = if ready && !self.saved.is_fresh { self.saved.thread.take() } else { None };
        Ok((self.agent_events, AgentSynced { ready, saved_state: json!(self.saved), thread, ..self.synced }))
    }

    /// Tells the executor which sandbox a command of the agent's is to have.
    async fn send_permit(&mut self, command: &AllowedCommand) -> Result<()> {
        if !self.input.process.sandboxed {
            return Ok(());
        }
        let permit = self.agent.permit(command).await?;
        self.executor.permit(&self.process, permit).await.map_err(process_error)
    }

    /// Fails the turn if the settings say that the agent uses its shell, and it has run a command without that.
    async fn check_broker_was_used(&mut self) -> Result<()> {
        let is_command = |id: &String| self.input.calls.get(id).is_some_and(|id| self.input.commands.contains_key(id));
        let has_run_command = self.agent_events.iter().any(|event| {
            matches!(event, AgentEvent::Finished { id, result } if result.outcome == ToolOutcome::Ok && is_command(id))
        });
        let settings = &self.agent.factory.session_settings;
        // Such an agent is sandboxed only through the shell that Drover gives it, which hands commands to the broker. A
        // broker is *idle* if it has never been handed one.
        let relies_on_shell = settings.model.is_none() && self.agent.agent()?.kind == drover_config::AgentKind::Acp;
        if has_run_command
            && relies_on_shell
            && self.executor.has_idle_broker(&self.process).await.map_err(process_error)?
        {
            self.agent_events.push(AgentEvent::GaveUp(Some(format!(
                "the agent {0} ran a command without its shell, and so with no sandbox; remove agents.{0}.uses_shell \
                 in config.toml, or name a model with --model",
                settings.agent
            ))));
        }
        Ok(())
    }

    /// Tells the executor what the agent is doing to the files. With `None`, it has stopped.
    async fn report_activity(&mut self, calls: Option<&OpenCalls>) -> Result<()> {
        let factory = &self.agent.factory;
        let kind = agents::kind(&self.agent.agent()?);
        let activity =
            calls.and_then(|calls| calls.activity(&factory.session, &factory.session_settings, kind, self.input.turn));
        self.executor.set_activity(&self.process.id, activity).await.map_err(process_error)
    }

    /// If a call has ended or the agent has stopped, tells the executor, and takes its warnings about the files.
    async fn report_finished_calls(&mut self, masker: &Masker) -> Result<()> {
        let mut calls = self.input.open_calls.clone();
        let mut has_finished = false;
        for agent_event in &self.agent_events {
            if let AgentEvent::Finished { id, .. } = agent_event {
                calls.finish(id);
                has_finished = true;
            }
        }
        if self.synced.stopped {
            self.report_activity(None).await?;
        } else if has_finished {
            self.report_activity(Some(&calls)).await?;
        } else {
            return Ok(());
        }
        let notes = Notes::take(&self.executor, &self.agent.factory.session, masker).await;
        self.agent_events.extend(notes.into_warnings().into_iter().map(AgentEvent::Warning));
        Ok(())
    }

    /// Takes the secrets out of what goes into the log, and bounds the calls' output.
    async fn mask_events(&mut self, masker: &Masker) {
        let blobs = self.agent.factory.blobs();
        for agent_event in &mut self.agent_events {
            match agent_event {
                AgentEvent::Finished { result, .. } => {
                    let Output { outcome, text, attachments, .. } =
                        Output::masked(result.outcome, &result.output, masker, &blobs).await;
                    *result = ToolResult { attachments, ..ToolResult::new(outcome, text) };
                }
                AgentEvent::Warning(text)
                | AgentEvent::GaveUp(Some(text))
                | AgentEvent::Errored(text)
                | AgentEvent::UsageLimit { reason: text, .. } => *text = masker.mask(text),
                _ => {}
            }
        }
    }

    /// Sends the lines that the driver has written, and notes what it has reported. `cause` begins the lines' keys.
    async fn apply_driver_output(&mut self, cause: &str, out: Out) -> Result<()> {
        // The side channel is a pair of named pipes beside the agent's stdin and stdout, for hooks and MCP calls.
        for (number, (line, is_side_channel)) in out.lines.into_iter().enumerate() {
            let agent_write = AgentWrite {
                key: format!("{cause} {number}"),
                is_side_channel,
                turn: self.input.turn,
                release_output_before: self.synced_offset,
            };
            match self.executor.write_to_agent(&self.process, agent_write, format!("{line}\n").as_bytes()).await {
                // The process has gone. That is no error for the lines that launch it (`open`) or that reply to a line
                // of its output (`line`): the next read finds out how it ended, and a new process is sent what this one
                // missed.
                Err(drover_exec::Error::Unknown) if cause == "open" || cause.starts_with("line") => {}
                written => written.map_err(process_error)?,
            }
        }
        for output in out.outputs {
            match output {
                DriverOutput::Ready { is_fresh } => {
                    self.saved.is_ready = true;
                    self.saved.is_fresh = is_fresh;
                }
                DriverOutput::Thread(thread) => self.saved.thread = Some(thread),
                DriverOutput::Call(call) => self.saved.draft.finish(Some(call), &mut self.agent_events),
                DriverOutput::Used(usage) => *self.synced.usage.get_or_insert_default() += usage,
                DriverOutput::Broken(why) => return Err(Error::Internal(why)),
                DriverOutput::Stopped => {
                    self.saved.draft.finish(None, &mut self.agent_events);
                    self.synced.stopped = true;
                }
                DriverOutput::AgentEvent(agent_event) => {
                    if matches!(agent_event, AgentEvent::Asked { .. }) || agent_event.is_early_stop() {
                        self.saved.draft.finish(None, &mut self.agent_events);
                    }
                    self.agent_events.push(agent_event);
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// Marks a text as coming from Drover, and not from the user.
fn wrap_as_note(text: &str) -> String {
    format!("<drover>\n{text}\n</drover>")
}

/// An executor's error about the agent's process, in words for the log.
fn process_error(error: drover_exec::Error) -> Error {
    match error {
        drover_exec::Error::Unknown => Error::internal("it or its executor is no longer running"),
        other => Error::internal(other),
    }
}
