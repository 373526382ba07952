//! Starts the work for each effect, and turns its result into a report for the state machine.
//!
//! A [`Log`] is the replayed state of a session or a schedule. A [`World`] is what the pure state machine may know of
//! the outside for one decision: the time, a random number and the limits.

mod workers;

use std::{collections::HashMap, future::ready, sync::Arc};

use drover_config::Settings;
use drover_environments::Snapshot;
use drover_extensions::RolesAndSkillsInUse;
use drover_protocol::{
    CallId, CallOrigin, Declaration, EventData, Purpose, SessionId, Status, Timestamp, TurnFinished,
};
use drover_requests::{Result, Seed, ids::random};
use drover_session::{Deadlines, Effect, Job, Log, Phase, Report, SessionAction, State, World, schedule};
use futures_util::{FutureExt, TryFutureExt, future::BoxFuture};
use tracing::{Instrument, Span, info_span};

use crate::{
    control::Control,
    deltas::DeltaWriter,
    external::{self, ExternalAgent, GatewayTunnel, PollInput, TurnLimits},
    model::{prompt, summary::SummaryInput, title},
    services::Services,
    session_hooks::HookRun,
    spawner::ReviewSubject,
    stop_check::check_stop,
    tool_factory::TurnCache,
    tool_runner::{RunningCall, ToolCache, ToolRunner},
    transcript::transcript,
};

/// How often a step is tried again after a failure that may pass, unless its provider's `retries` says.
const DEFAULT_RETRIES: u32 = 8;

/// Carries out one session's effects. It may keep caches, but no state that could not be made again from the log.
pub trait EffectRunner: Send {
    /// Takes a new view of the outside for the next decision. The effects that follow from that decision see the same
    /// settings.
    fn world(&mut self, log: &Log) -> World;

    /// Whether a tool's calls may run beside one another.
    fn reads_only(&self, tool: &str) -> bool;

    /// Does the work, and gives its report. The future is dropped if the effect is no longer wanted, or the server stops.
    fn perform(&mut self, effect: &Effect, log: &Log, deltas: DeltaWriter) -> BoxFuture<'static, Report>;

    /// Called once `events` are durable. `log` is the state that they have led to.
    fn committed(&mut self, events: &[(Timestamp, EventData)], log: &Log);

    /// Called when the actor retires. This runner may be cached for the next actor, and must hold nothing open
    /// meanwhile.
    fn on_retire(&mut self) {}
}

/// The server's [`EffectRunner`].
pub struct SessionRunner {
    session: SessionId,
    /// The session's epoch, which grows each time that another node takes it over.
    epoch: u64,
    services: Arc<Services>,
    control: Arc<dyn Control>,
    /// The settings and environments that the latest decision saw.
    snapshot: Arc<Snapshot>,
    prompt: prompt::Cache,
    turn_cache: TurnCache,
    tool_cache: ToolCache,
    /// The calls whose results the executor keeps until they are in the log.
    running_calls: HashMap<CallId, RunningCall>,
    /// The way to the gateway for an external agent's model calls.
    tunnel: Option<GatewayTunnel>,
}

/// Work that may fail. The failure becomes the effect's report.
type Work = BoxFuture<'static, Result<Report>>;

/// The deadlines of the settings, as the state machine takes them.
pub fn deadlines(settings: &Settings) -> Deadlines {
    let set = &settings.deadlines;
    Deadlines {
        interaction: set.interaction,
        wait: set.wait,
        verify: set.verify,
        review: set.review,
        outage: set.outage,
    }
}

impl SessionRunner {
    pub fn new(session: SessionId, epoch: u64, services: Arc<Services>, control: Arc<dyn Control>) -> Self {
        Self {
            snapshot: services.environments.snapshot_for(&session, epoch),
            session,
            epoch,
            services,
            control,
            prompt: prompt::Cache::default(),
            turn_cache: TurnCache::default(),
            tool_cache: ToolCache::default(),
            running_calls: HashMap::new(),
            tunnel: None,
        }
    }

    /// The work for an effect. `None` if the state has no such work, which would be a bug in the machine.
    fn work(&mut self, effect: Effect, state: &State, deltas: DeltaWriter) -> Option<Work> {
        if let Effect::Prepare { .. } = effect {
            self.turn_cache = TurnCache::default();
        }
        self.turn_cache.skills.catalogs = state.skills.catalogs.clone();
        self.turn_cache.skills.set_nested_folders(&state.skills.nested_folders);
        self.turn_cache.skills.in_use =
            Arc::new(RolesAndSkillsInUse::new(&state.settings.lineage, state.skills.used.iter()));
        for Job { command, .. } in state.jobs.iter() {
            let running = RunningCall::new(&command.call_id, &command.environment, &command.executor);
            self.running_calls.insert(command.call_id.clone(), running);
        }
        Some(match effect {
            Effect::Launch(_) => return None,
            Effect::Prepare { turn } => {
                let preparer = self.preparer(state);
                async move { Ok(Report::Prepared { turn, result: Ok(preparer.prepare().await?) }) }.boxed()
            }
            Effect::LoadSkills { .. } => {
                let window = self.services.router.known_limits(&self.snapshot.settings, model_of(state)).context_window;
                // The bytes that the catalog of skills may take, less those of the catalog that the model has now.
                let room = drover_skills::budget(window).saturating_sub(state.history.latest.skills.len());
                let shown = state.shown_roots().cloned().collect();
                let loaded = self.preparer(state).load_skills(state.skills_request()?.clone(), shown, room);
                loaded.map_ok(|(updated, warnings)| Report::SkillsLoaded { updated, warnings }).boxed()
            }
            Effect::Checkpoint { turn } => {
                let begun = self.checkpoints(state).begin_turn(turn);
                begun
                    .map(move |(checkpoints, warnings)| Ok(Report::Checkpointed { turn, checkpoints, warnings }))
                    .boxed()
            }
            Effect::Restore => {
                let restored = self.checkpoints(state).restore(state.undo.restoring.clone()?);
                restored.map_ok(|restored| Report::Restored(Ok(restored))).boxed()
            }
            Effect::Inspect { revision } => {
                let runner = self.change_runner(state)?;
                async move { Ok(Report::Inspected { revision, result: runner.inspect().await }) }.boxed()
            }
            Effect::Act { number } => {
                let runner = self.change_runner(state)?;
                let action = state.change()?.action.as_ref()?.action.clone();
                async move { Ok(Report::ActionEnded { number, outcome: runner.act(action).await }) }.boxed()
            }
            Effect::Step { attempt } => {
                let caller = self.model_caller(state);
                let result = match state.steps.current.as_ref()?.purpose {
                    Purpose::Reply => caller.reply(self.prompt.catch_up(state), attempt, deltas).boxed(),
                    Purpose::Summary => {
                        let input = SummaryInput {
                            transcript: transcript(state.history.answered_entries()),
                            focus: state.steps.compaction.as_ref().and_then(|wanted| wanted.focus.clone()),
                            checkpoints: self.checkpoints(state),
                            files: state.files_since(None).unwrap_or_default(),
                        };
                        caller.summarise(input).boxed()
                    }
                };
                result.map(move |result| Ok(Report::Replied { attempt, result })).boxed()
            }
            Effect::Title { attempt } => {
                self.model_caller(state).title(title::excerpt(state.history.checked_entries()), attempt).map(Ok).boxed()
            }
            // Asks the output schema and the Stop hooks whether the turn may end with this answer.
            Effect::CheckStop { attempt } => {
                let (answer, has_objected) = state.stop_check_input()?;
                let schema = state.output_schema().cloned();
                check_stop(self.factory(state), attempt, answer.to_owned(), has_objected, schema).boxed()
            }
            Effect::RunHooks { number } => {
                let outcome = HookRun::new(self.factory(state), state, number)?.run();
                outcome.map_ok(move |outcome| Report::HooksRan { number, result: Ok(outcome) }).boxed()
            }
            // Finds or names the external agent's process for this turn. It starts nothing.
            Effect::Attach { turn, attempt } => {
                let attached =
                    self.external_agent(state).attach(state.external.process.clone(), turn, offered_tools(state));
                attached.map_ok(move |attached| Report::Attached { turn, attempt, result: Ok(attached) }).boxed()
            }
            Effect::Poll { syncs, .. } => {
                let agent = self.external_agent(state);
                self.keep_tunnel_open(&agent, state);
                agent.poll(PollInput::of(state, syncs, offered_tools(state))?, deltas).map(Ok).boxed()
            }
            Effect::Review(id) => {
                let runner =
                    ToolRunner { agent_takes_changes: state.external.takes_changes(&id), ..self.tool_runner(state) };
                runner.review(state.call(&id)?.clone(), state.tools().to_vec()).boxed()
            }
            Effect::Run(id) => self.run_call(id, state, deltas)?,
            Effect::Cancel(id) => {
                let (running, _) = self.track_call(&id, state)?;
                let runner = self.tool_runner(state);
                async move {
                    let has_exited = false;
                    Ok(Report::Ran {
                        call: id,
                        result: runner.cancel(running, has_exited).await?,
                        warnings: Vec::new(),
                    })
                }
                .boxed()
            }
            // Ends a background job if it still runs, and gets its result.
            Effect::Collect(call) => {
                let job = state.jobs.get(&call)?.clone();
                let collected = self.tool_runner(state).collect_job(self.running_calls.get(&call)?.clone(), job);
                collected.map_ok(|(result, warnings)| Report::Collected { call, result, warnings }).boxed()
            }
        })
    }

    /// The work for a schedule's effect. `None` if the schedule has no such work, which would be a bug in the state
    /// machine.
    fn schedule_work(&mut self, effect: &Effect, schedule: &schedule::State) -> Option<Work> {
        // `Launch` works out the task for the schedule's run with this number.
        let Effect::Launch(number) = *effect else { return None };
        let run = schedule.saved.open.iter().find(|run| run.number == number)?.clone();
        self.turn_cache.skills.in_use =
            Arc::new(RolesAndSkillsInUse::new(&schedule.settings.lineage, std::iter::empty()));
        let spawner = self.plain_spawner(self.plain_factory((*schedule.settings).clone()));
        Some(spawner.launch((*schedule.definition).clone(), run).boxed())
    }

    /// The work for a call that may run: running its tool, or starting its reviewer.
    fn run_call(&mut self, id: CallId, state: &State, deltas: DeltaWriter) -> Option<Work> {
        let (running, sandboxed) = self.track_call(&id, state)?;
        let call = state.call(&id)?.clone();
        let spawner = self.spawner(state);
        if !call.starts_reviewer() {
            return Some(self.tool_runner(state).run(spawner, call, running, sandboxed, deltas).boxed());
        }
        // `CallOrigin::Review` is the check of a finished turn. Any other reviewer is a pre-review of an approval.
        let subject = if call.call_origin == Some(CallOrigin::Review) {
            let files = state.files_since(Some(state.turns)).unwrap_or_default();
            ReviewSubject::Turn { checkpoints: Box::new(self.checkpoints(state)), files }
        } else {
            ReviewSubject::Approval
        };
        let start_reviewer = async move {
            let task = spawner.reviewer(&id, &call.call.arguments, subject).await?;
            Ok(Report::Acted { call: id, act: SessionAction::Delegate { task, waits: true }, warnings: Vec::new() })
        };
        Some(start_reviewer.boxed())
    }

    /// Notes where a call runs, so that its result can be released later. Also says whether it runs in the sandbox.
    fn track_call(&mut self, id: &CallId, state: &State) -> Option<(RunningCall, bool)> {
        let Phase::Running { executor, environment, sandboxed } = &state.call(id)?.phase else { return None };
        let running = RunningCall::new(id, environment, executor);
        if running.is_in_executor() {
            self.running_calls.insert(id.clone(), running.clone());
        }
        Some((running, *sandboxed))
    }

    /// Opens a tunnel to the gateway for the agent's current process, and closes that of an earlier one.
    fn keep_tunnel_open(&mut self, agent: &ExternalAgent, state: &State) {
        // `driver_state` is null until the process has had its first sync.
        let started = if state.external.driver_state.is_null() { None } else { state.external.process.as_ref() };
        if self.tunnel.as_ref().map(|tunnel| &tunnel.process) != started.map(|process| &process.process) {
            self.tunnel = started.and_then(|process| {
                agent.open_tunnel(process, limits_of(state), self.services.gateway_connections.clone())
            });
        }
    }

    /// The span that an effect's log lines appear in. It holds ids and names, and no content.
    fn span(&self, effect: &Effect, log: &Log) -> Span {
        let Log::Session(state) = log else { return info_span!("schedule", id = %self.session) };
        let turn = info_span!("turn", session = %self.session, number = state.turns);
        match effect {
            Effect::Act { number } => info_span!("action", session = %self.session, number),
            Effect::Step { attempt } => info_span!(parent: &turn, "step", attempt),
            Effect::Review(id) | Effect::Run(id) | Effect::Cancel(id) | Effect::Collect(id) => {
                info_span!(parent: &turn, "call", %id)
            }
            _ => turn,
        }
    }

    /// Has the executors record the turn's file changes, and starts the idle timeout of an external agent's process.
    fn after_turn(&self, finished: &TurnFinished, state: &State) {
        self.checkpoints(state).record_changes(Some(finished.turn));
        if let Some(process) = &state.external.process
            && let Ok(executor) = self.snapshot.executor(&state.settings.environment).cloned()
        {
            let process = external::executor_effect(process);
            let turn = finished.turn;
            let idle = self.snapshot.settings.agent.idle;
            // If this is lost, the next start ends the process.
            tokio::spawn(async move { executor.end_agent_when_idle(&process, turn, idle).await });
        }
    }

    /// Lets the executor drop a result that is in the log now, unless its command runs on.
    fn release(&mut self, call: &CallId, state: &State) {
        if state.jobs.get(call).is_none()
            && let Some(running) = self.running_calls.remove(call)
            && let Ok(executor) = self.snapshot.executor(&running.environment).cloned()
        {
            // If this is lost, the next start releases it.
            tokio::spawn(async move { executor.acknowledge(&running.effect).await });
        }
    }

    /// Removes the worktree of a child that was never started. A `spawn` makes the worktree first, and the state
    /// machine may then decline the child.
    fn after_spawn(&self, call: &CallId, state: &State) {
        // A child's id follows from the id of the call that spawns it.
        let child = SessionId::from_bits(Seed::of(call.as_str()).0);
        if state.children.started.iter().all(|(started, _)| *started != child) {
            let control = self.control.clone();
            tokio::spawn(async move { control.remove_unused_worktree(&child).await });
        }
    }
}

impl EffectRunner for SessionRunner {
    fn world(&mut self, log: &Log) -> World {
        self.snapshot = self.services.environments.snapshot_for(&self.session, self.epoch);
        // Drops the tools that the previous decision's reviews shared, so that the next ones use this snapshot.
        self.tool_cache.end_decision();
        let settings = &self.snapshot.settings;
        let model = log.settings().model.as_deref().unwrap_or_default();
        let limits = self.services.router.known_limits(settings, model);
        World {
            session: self.session.clone(),
            now: Timestamp::now(),
            up_since: self.services.up_since,
            deadlines: deadlines(settings),
            max_working_children: settings.children.at_once.get() as usize,
            random: random(),
            context_window: limits.context_window,
            retries: limits.retries.unwrap_or(DEFAULT_RETRIES),
            waits_out_outages: limits.retries.is_none(),
            // A fallback that cannot be used is warned of when the agent starts.
            fallback_agent: if log.as_session().is_some_and(State::uses_own_login) {
                crate::agents::fallback(settings, &log.settings().agent).unwrap_or_default()
            } else {
                None
            },
            max_unmetered_tokens: settings.turn_limits.unpriced_tokens,
            max_steps: settings.agent.max_steps.map(u32::from),
            // Under an agent's own login, Drover has no model to ask.
            asks_model_for_title: settings.wants_titles() && !log.as_session().is_some_and(State::uses_own_login),
            roots: if log.status() == Status::Idle {
                Vec::new()
            } else {
                self.snapshot.usable_roots(&log.settings().roots)
            },
        }
    }

    fn reads_only(&self, tool: &str) -> bool {
        drover_tools::reads_only(tool)
    }

    fn perform(&mut self, effect: &Effect, log: &Log, deltas: DeltaWriter) -> BoxFuture<'static, Report> {
        let effect = effect.clone();
        let work = match log {
            Log::Session(state) => self.work(effect.clone(), state, deltas),
            Log::Schedule(schedule) => self.schedule_work(&effect, schedule),
        };
        let Some(work) = work else {
            return ready(effect.clone().failed(format!("there is no work for {effect:?}"))).boxed();
        };
        let span = self.span(&effect, log);
        let report = async move {
            let began = std::time::Instant::now();
            tracing::debug!(?effect, "begins");
            let done = work.await;
            tracing::debug!(?effect, took = ?began.elapsed(), has_failed = done.is_err(), "ends");
            done.unwrap_or_else(|error| match effect {
                // An earlier server may already have started the call.
                Effect::Run(_) | Effect::Cancel(_) => effect.failed(format!("The outcome is unknown: {error}")),
                _ => effect.failed(error.to_string()),
            })
        };
        report.instrument(span).boxed()
    }

    fn committed(&mut self, events: &[(Timestamp, EventData)], log: &Log) {
        let Log::Session(state) = log else { return };
        self.tool_cache.end_decision();
        if let Some(tunnel) = &self.tunnel {
            tunnel.update(limits_of(state));
        }
        for (_, event) in events {
            crate::instruction_hooks::announce(event, || self.factory(state));
            match event {
                EventData::TurnFinished(finished) => self.after_turn(finished, state),
                EventData::InteractionOpened(_) | EventData::TurnWaiting(_) => {
                    self.checkpoints(state).record_changes(None)
                }
                EventData::SessionRewound(_) => self.prompt = prompt::Cache::default(),
                EventData::CommandFinished(finished) => self.release(&finished.call_id, state),
                EventData::ToolFinished(finished) => {
                    // `extensions.calls` holds the calls to MCP servers that are under way.
                    self.services.extensions.calls.end(finished.call_id.as_str());
                    self.tool_cache.end_call(&finished.call_id);
                    self.release(&finished.call_id, state);
                    if finished.name == "spawn" {
                        self.after_spawn(&finished.call_id, state);
                    }
                }
                _ => {}
            }
        }
    }

    /// Only the prompt stays, which is what takes long to make again.
    fn on_retire(&mut self) {
        self.tunnel = None;
        self.turn_cache = TurnCache::default();
        self.tool_cache = ToolCache::default();
    }
}

/// The session's own model. It is empty until the first turn is prepared, and under an agent's own login.
fn model_of(state: &State) -> &str {
    state.model().unwrap_or_default()
}

fn limits_of(state: &State) -> TurnLimits {
    TurnLimits {
        allowance: state.allowance().cloned(),
        waivers: state.grants.waivers.clone(),
        waits_to_retry: state.waits_to_retry(),
    }
}

/// The tools that Drover offers to an external agent.
fn offered_tools(state: &State) -> Vec<Declaration> {
    let builtin = drover_tools::declarations().filter(|tool| state.tools().iter().any(|name| name == tool.name));
    let builtin = builtin.map(|tool| Declaration::new(tool.name, tool.description, tool.parameters.clone()));
    builtin.chain(state.declarations.iter().cloned()).collect()
}
