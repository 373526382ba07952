//! Carries out what the session machine decides, with models and tools. That is all of the native agent, and what outside
//! agents share with it.

mod answer;
mod call;
mod children;
mod extras;
mod prepare;
mod prompt;
mod reply;
mod reviewers;
pub(crate) mod summary;
mod title;
mod tools;
mod work;

use std::{collections::HashMap, future::ready, path::PathBuf, sync::Arc};

use drover_config::{LOCAL, Settings};
use drover_models::Router;
use drover_protocol::{
    Allowance, CallId, Declaration, EventData, Folder, Purpose, Rule, SecretId, SessionCreated, SessionId, Status,
    Terms, Timestamp,
};
use drover_session::{Deadlines, Detached, Effect, Family, Input, Phase, State, World};
use drover_store::Store;
use futures_util::{FutureExt, TryFutureExt, future::BoxFuture};

use self::tools::Held;
use crate::{
    Environments, Meter, Result, Seed,
    actors::{Agent, Pen},
    environments::{Snapshot, roots},
    extensions::{Extensions, InUse, Known},
    ids::random,
    outside::{self, Cues, Door, Knock},
    sites::Sites,
    undo::Checkpoints,
};

pub(crate) fn deadlines(settings: &Settings) -> Deadlines {
    let own = &settings.deadlines;
    Deadlines { interaction: own.interaction, wait: own.wait, verify: own.verify, review: own.review }
}

/// What all sessions' agents share.
pub(crate) struct Surroundings {
    pub store: Store,
    pub router: Arc<Router>,
    pub environments: Arc<Environments>,
    pub sites: Sites,
    pub meter: Arc<Meter>,
    pub salt: Arc<drover_config::Cipher>,
    pub knocks: tokio::sync::mpsc::Sender<Knock>,
    pub extensions: Arc<Extensions>,
    /// This process, which holds the calls to MCP servers as an executor holds commands.
    pub incarnation: String,
    pub up_since: Timestamp,
    /// They need the actors, and so come later.
    pub sessions: tokio::sync::SetOnce<crate::Sessions>,
    /// A command has been left to run on.
    pub detached: tokio::sync::Notify,
    /// With symbolic links resolved.
    pub home: PathBuf,
}

pub(crate) struct Performer {
    session: SessionId,
    epoch: u64,
    around: Arc<Surroundings>,
    /// The settings and environments that the latest decision saw.
    snapshot: Arc<Snapshot>,
    prompt: prompt::Cache,
    /// The skills that this turn has found.
    known: Known,
    /// The calls whose results the executor keeps until they are in the log.
    held: HashMap<CallId, Held>,
    judged: tools::Judged,
    bench: tools::Bench,
    /// For an outside agent's model calls.
    door: Option<Door>,
}

/// The one world that an effect sees, from its start to its end.
pub(crate) struct Scene {
    pub around: Arc<Surroundings>,
    pub settings: Arc<Settings>,
    pub session: SessionId,
    pub snapshot: Arc<Snapshot>,
    /// With the mode that the turn has.
    pub own: SessionCreated,
    /// The latest turn's number.
    pub turn: u32,
    /// It should have had one, and no person has allowed it to go on without.
    lacks_checkpoint: bool,
    pub title: Option<String>,
    pub terms: Terms,
    pub family: Family,
    pub rules: Vec<Rule>,
    pub secrets: Vec<SecretId>,
    pub overspend: Vec<String>,
    /// What the turn's limits count from. Outside a turn there is none.
    pub allowance: Option<Allowance>,
    /// The models of an alias that this turn has given up on.
    skipped_models: Vec<String>,
    pub known: Known,
    judged: tools::Judged,
    bench: tools::Bench,
    /// The events that have led here are not durable yet, so no hook may run.
    is_early: bool,
    /// An outside agent's.
    pub process: Option<drover_protocol::AgentAttached>,
}

impl Performer {
    pub fn new(session: SessionId, epoch: u64, around: Arc<Surroundings>) -> Self {
        let (prompt, known, held) = Default::default();
        Self {
            snapshot: around.environments.snapshot_for(&session, epoch),
            session,
            epoch,
            around,
            prompt,
            known,
            held,
            judged: Default::default(),
            bench: Default::default(),
            door: None,
        }
    }

    fn scene(&mut self, state: &State) -> Scene {
        self.known.catalogs = state.catalogs.clone();
        self.known.in_use = Arc::new(InUse::of(state));
        Scene {
            known: self.known.clone(),
            judged: self.judged.clone(),
            bench: self.bench.clone(),
            is_early: false,
            turn: state.turns,
            lacks_checkpoint: state.lacks_checkpoint() && self.snapshot.settings.agent.checkpoints,
            process: state.outside.process.clone(),
            around: self.around.clone(),
            settings: self.snapshot.settings.clone(),
            snapshot: self.snapshot.clone(),
            rules: state.rules().cloned().collect(),
            session: self.session.clone(),
            own: SessionCreated { mode: state.mode(), ..state.settings.clone() },
            title: state.title().map(str::to_owned),
            terms: state.terms().cloned().unwrap_or_default(),
            family: state.family.clone(),
            secrets: state.secrets.clone(),
            overspend: state.overspend.clone(),
            allowance: state.allowance().cloned(),
            skipped_models: state.skipped_models().to_vec(),
        }
    }

    fn checkpoints(&self, state: &State) -> Checkpoints {
        Checkpoints::new(self.around.sites.clone(), self.snapshot.clone(), self.session.clone(), state)
    }

    /// Sees to what the executors hold for the session, now that this event is durable.
    fn tidy_after(&self, event: &EventData, state: &State) {
        match event {
            EventData::TurnFinished(finished) => self.checkpoints(state).settle(Some(finished.turn)),
            EventData::InteractionOpened(_) | EventData::TurnWaiting(_) => self.checkpoints(state).settle(None),
            EventData::ToolFinished(call) if call.name == "spawn" => {
                let child = SessionId::from_bits(Seed::of(call.call_id.as_str()).0);
                if state.family.children.iter().all(|(started, _)| *started != child) {
                    let around = self.around.clone();
                    tokio::spawn(async move { around.sessions.wait().await.remove_unused_worktree(&child).await });
                }
            }
            _ => {}
        }
    }

    /// The environments that the tools work in are captured first, and the roots take them as they are.
    fn roots(&self, state: &State) -> Vec<Folder> {
        if state.settings.roots.is_empty() || state.status() == Status::Idle {
            return Vec::new();
        }
        let captured =
            state.settings.environment_ids().into_iter().map(|id| (id.clone(), self.snapshot.ready(&id))).collect();
        roots::resolve(&state.settings.roots, captured, |id| self.snapshot.ready(id))
            .into_iter()
            .map(|(root, _)| root)
            .collect()
    }

    /// `None` if the state has no such work, which would be a bug in the machine.
    fn work(&mut self, effect: &Effect, state: &State, pen: Pen) -> Option<BoxFuture<'static, Input>> {
        if let Effect::Prepare { .. } = effect {
            self.known = Known::default();
        }
        for Detached { command, .. } in &state.family.commands {
            self.held
                .insert(command.call_id.clone(), Held::new(&command.call_id, &command.environment, &command.executor));
        }
        let (scene, own) = (self.scene(state), effect.clone());
        let or_failed = |done: Result<Input>| {
            done.unwrap_or_else(|error| match own {
                // An earlier server may already have started the call.
                Effect::Run(_) | Effect::Cancel(_) => own.failed(format!("The outcome is unknown: {error}")),
                _ => own.failed(error.to_string()),
            })
        };
        Some(match effect.clone() {
            Effect::Launch(number) => {
                let payload = state.timetable.open.iter().find(|run| run.number == number)?.payload.clone();
                scene
                    .launch(number, payload)
                    .map_ok(move |errand| Input::Launched { number, result: Ok(errand) })
                    .map(or_failed)
                    .boxed()
            }
            Effect::Collect(call) => scene
                .collect(self.held.get(&call)?.clone(), state.family.command(&call)?.clone())
                .map_ok(|result| Input::Collected { call, result })
                .map(or_failed)
                .boxed(),
            Effect::Brief { .. } => {
                let window = self.around.router.known_limits(&scene.settings, scene.model()).context_window;
                let room = drover_skills::budget(window).saturating_sub(state.history.latest.skills.len());
                let briefed =
                    scene.brief(state.skills_request()?.clone(), state.shown_roots().cloned().collect(), room);
                briefed.map_ok(|(updated, warnings)| Input::Briefed { updated, warnings }).map(or_failed).boxed()
            }
            Effect::CheckStop { attempt } => {
                let (answer, has_objected) = state.stopping_with()?;
                scene
                    .check_stop(attempt, answer.to_owned(), has_objected, state.output_schema().cloned())
                    .map(or_failed)
                    .boxed()
            }
            Effect::Attach { turn, attempt } => {
                let attached = scene.attach(state.outside.process.clone(), turn, offered(state));
                attached
                    .map_ok(move |attached| Input::Attached { turn, attempt, result: Ok(attached) })
                    .map(or_failed)
                    .boxed()
            }
            Effect::Converse { syncs, .. } => {
                let process = state.outside.process.as_ref().filter(|_| !state.outside.memo.is_null());
                if self.door.as_ref().map(|door| &door.process) != process.map(|process| &process.process) {
                    self.door = process.and_then(|process| scene.open_door(process));
                }
                scene.converse(Cues::of(state, syncs, offered(state))?, pen).boxed()
            }
            Effect::Prepare { turn } => async move {
                Input::Prepared { turn, result: scene.prepare().await.map_err(|error| error.to_string()) }
            }
            .boxed(),
            Effect::Checkpoint { turn } => self
                .checkpoints(state)
                .begin_turn(turn)
                .map(move |(checkpoints, warnings)| Input::Checkpointed { turn, checkpoints, warnings })
                .boxed(),
            Effect::Restore => self
                .checkpoints(state)
                .restore(state.restoring.clone()?)
                .map(|result| Input::Restored(result.map_err(|error| error.to_string())))
                .boxed(),
            Effect::Step { attempt } => {
                let result = match state.step.as_ref()?.purpose {
                    Purpose::Reply => scene.reply(self.prompt.catch_up(state), attempt, pen).boxed(),
                    Purpose::Summary => {
                        let focus = state.compaction.as_ref().and_then(|wanted| wanted.focus.clone());
                        scene.summarise(summary::transcript(state.history.settled()), focus).boxed()
                    }
                };
                result.map(move |result| Input::Replied { attempt, result }).boxed()
            }
            Effect::Title { attempt } => scene.title(title::excerpt(&state.history.entries), attempt).boxed(),
            Effect::Review(id) => scene.review(state.call(&id)?.clone(), state.tools().to_vec()).map(or_failed).boxed(),
            Effect::Run(id) | Effect::Cancel(id) => {
                let call = state.call(&id)?.clone();
                let Phase::Running { executor, environment, sandboxed } = call.phase.clone() else { return None };
                let held = Held::new(&id, &environment, &executor);
                self.held.extend(held.is_in_executor().then(|| (id.clone(), held.clone())));
                match effect {
                    Effect::Run(_) if call.is_reviewers() => {
                        let changes = (call.duty == Some(drover_protocol::Duty::Review)).then(|| {
                            (self.checkpoints(state), state.files_since(Some(state.turns)).unwrap_or_default())
                        });
                        let act = async move {
                            let errand = scene.reviewer(&id, &call.call.arguments, changes).await?;
                            Ok(Input::Acted {
                                call: id,
                                act: drover_session::Act::Delegate { errand, waits: true },
                                warnings: Vec::new(),
                            })
                        };
                        act.map(or_failed).boxed()
                    }
                    Effect::Run(_) => scene.run(call, held, sandboxed, pen).map(or_failed).boxed(),
                    _ => async move { scene.cancel(held, false).await }
                        .map_ok(|result| Input::Ran { call: id, result, warnings: Vec::new() })
                        .map(or_failed)
                        .boxed(),
                }
            }
        })
    }
}

impl Agent for Performer {
    fn world(&mut self, state: &State) -> World {
        self.snapshot = self.around.environments.snapshot_for(&self.session, self.epoch);
        self.bench = Default::default();
        let settings = &self.snapshot.settings;
        let model = state.settings.model.as_deref().unwrap_or_default();
        let limits = self.around.router.known_limits(settings, model);
        World {
            session: self.session.clone(),
            now: Timestamp::now(),
            up_since: self.around.up_since,
            deadlines: deadlines(settings),
            slots: settings.children.at_once.get() as usize,
            random: random(),
            context_window: limits.context_window,
            retries: limits.retries,
            max_unmetered_tokens: settings.turn_limits.unpriced_tokens,
            max_steps: settings.agent.max_steps.map(u32::from),
            // Under an agent's own login, Drover has no model to ask.
            titles: settings.titles() && !(state.is_outside() && model.is_empty()),
            roots: self.roots(state),
        }
    }

    fn reads_only(&self, tool: &str) -> bool {
        drover_tools::reads_only(tool)
    }

    fn perform(&mut self, effect: &Effect, state: &State, pen: Pen) -> BoxFuture<'static, Input> {
        let unfit = || ready(effect.clone().failed(format!("there is no work for {effect:?}"))).boxed();
        self.work(effect, state, pen).unwrap_or_else(unfit)
    }

    fn foresee(&mut self, effect: &Effect, state: &State, _: Pen) -> BoxFuture<'static, Option<Input>> {
        let (Effect::Review(id), LOCAL) = (effect, &*state.settings.environment) else { return ready(None).boxed() };
        let Some(call) = state.call(id).cloned() else { return ready(None).boxed() };
        Scene { is_early: true, ..self.scene(state) }.review(call, state.tools().to_vec()).map(Result::ok).boxed()
    }

    fn committed(&mut self, events: &[(Timestamp, EventData)], state: &State) {
        self.bench = Default::default();
        if let Some(door) = &self.door {
            door.set_allowance(state.allowance());
        }
        for (_, event) in events {
            self.tidy_after(event, state);
            if let (EventData::TurnFinished(finished), Some(process)) = (event, &state.outside.process)
                && let Ok(executor) = self.snapshot.executor(&state.settings.environment).cloned()
            {
                // If this is lost, the next start ends it.
                let (process, turn, idle) =
                    (outside::effect(process), finished.turn, self.snapshot.settings.agent.idle);
                tokio::spawn(async move { executor.rest(&process, turn, idle).await });
            }
            if let EventData::SessionRewound(_) = event {
                self.prompt = prompt::Cache::default();
            }
            if let EventData::ToolFinished(finished) = event {
                self.around.extensions.calls.end(finished.call_id.as_str());
                self.judged.lock().remove(&finished.call_id);
            }
            if let EventData::ToolFinished(drover_protocol::ToolFinished { call_id, .. })
            | EventData::CommandFinished(drover_protocol::CommandFinished { call_id, .. }) = event
                && state.family.command(call_id).is_none()
                && let Some(held) = self.held.remove(call_id)
                && let Ok(executor) = self.snapshot.executor(&held.environment).cloned()
            {
                // If this is lost, the next start releases it.
                tokio::spawn(async move { executor.acknowledge(&held.effect).await });
            }
        }
    }
}

/// Drover's tools, for an outside agent.
fn offered(state: &State) -> Vec<Declaration> {
    let own = drover_tools::declarations().iter().filter(|tool| state.tools().iter().any(|name| name == tool.name));
    let own = own.map(|tool| Declaration::new(tool.name, tool.description, tool.parameters.clone()));
    own.chain(state.declarations.iter().cloned()).collect()
}

impl Scene {
    /// The session's own model. It is set before the first step.
    fn model(&self) -> &str {
        self.own.model.as_deref().unwrap_or_default()
    }
}
