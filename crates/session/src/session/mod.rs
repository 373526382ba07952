//! The state machine of a session.
//!
//! This file defines the [`State`] and the [`Decider`]. `fold` routes events and `handle` routes inputs to the other
//! modules, each of which has one feature: its part of the state, its fold and its decisions. `turn` has the main loop.

mod call;
mod calls;
mod change;
mod checks;
mod children;
mod compaction;
mod copies;
mod deadlines;
mod expansions;
mod external;
mod fold;
mod handle;
mod hooks;
mod hosts;
mod instructions;
mod interactions;
mod jobs;
mod kept;
mod limits;
mod messages;
mod native;
mod notes;
mod outages;
mod overview;
mod pre_review;
mod run_limits;
mod run_progress;
mod settings;
mod signals;
mod skills;
mod steps;
mod titles;
mod turn;
mod undo;
mod work;
mod workflow;

use std::sync::Arc;

use drover_protocol::{Declaration, EventData, SessionCreated, SessionId, TurnOutcome, Usage, Warning};

pub use self::{
    call::{Call, Phase},
    change::ChangeState,
    children::max_child_mode,
    external::{ExternalState, MAX_DEATHS, PendingRequest},
    hooks::{HookTrigger, StartSource},
    hosts::MAX_REACHED_HOSTS,
    jobs::Job,
    titles::clean_title,
    undo::{Files, MAX_REWIND, Restoring, is_format1},
};
use self::{
    children::Children, hooks::Hooks, hosts::Hosts, interactions::Grants, jobs::Jobs, messages::Messages,
    notes::PendingNotes, skills::Skills, steps::Steps, titles::Title, turn::Turn, undo::Undo, workflow::Progress,
};
use crate::{History, Inconsistent, Refusal, World, outbox::Outbox};

/// The state of a session: what its events add up to. To *fold* an event is to apply it to this state.
#[derive(Clone, Debug, PartialEq)]
pub struct State {
    /// The settings that it was created with, with every later change made.
    pub settings: SessionCreated,
    pub history: History,
    /// How many turns have begun, which is also the number of the latest.
    pub turns: u32,
    /// The turn that is under way.
    turn: Option<Turn>,
    /// How the last turn ended.
    pub outcome: Option<TurnOutcome>,
    /// The first line of that turn's answer, or of why it failed.
    outcome_line: String,
    pub usage: Usage,
    /// The messages that wait, and the ids by which a repeated one is recognised.
    messages: Messages,
    pub steps: Steps,
    /// What a person's answers have given the session beyond one turn.
    pub grants: Grants,
    /// The tools of the latest turn that are not Drover's own.
    pub declarations: Arc<[Declaration]>,
    pub skills: Skills,
    pub children: Children,
    pub jobs: Jobs,
    hosts: Hosts,
    hooks: Hooks,
    /// The notes that the model has yet to be shown.
    pending_notes: PendingNotes,
    /// The external agent's process, which outlives a turn. It stays empty in any other session.
    pub external: ExternalState,
    /// How far a workflow's run has come, over all its tries. It stays empty in any other session.
    progress: Progress,
    pub undo: Undo,
    /// The session's work in a worktree of its own, if it has or had one.
    change: Option<Box<ChangeState>>,
    pub forked_from: Option<SessionId>,
    title: Title,
}

impl State {
    pub fn new(settings: SessionCreated) -> Self {
        Self {
            history: History::default(),
            turns: 0,
            turn: None,
            outcome: None,
            outcome_line: String::new(),
            usage: Usage::default(),
            messages: Messages::default(),
            steps: Steps::default(),
            grants: Grants::default(),
            declarations: Arc::default(),
            skills: Skills::default(),
            children: Children::default(),
            jobs: Jobs::default(),
            hosts: Hosts::default(),
            hooks: Hooks::new(StartSource::Startup),
            pending_notes: PendingNotes::default(),
            external: ExternalState::default(),
            progress: Progress::new(settings.workflow.as_ref()),
            undo: Undo::new(&settings),
            change: ChangeState::new(&settings).map(Box::new),
            forked_from: None,
            title: Title::default(),
            settings,
        }
    }

    /// Begins a replay with the first event of a session's log.
    pub fn begin(first: &EventData) -> Result<Self, Inconsistent> {
        initial_settings(first).map(Self::new)
    }
}

/// The settings in a log's first event.
pub(crate) fn initial_settings(first: &EventData) -> Result<SessionCreated, Inconsistent> {
    match first {
        EventData::SessionCreated(created) => Ok(created.clone()),
        other => Err(Inconsistent::new(other, "a log begins with session.created")),
    }
}

/// The result of folding an event. The error says what did not hold.
type FoldResult<T = ()> = Result<T, &'static str>;

const NO_TURN: &str = "no turn is under way";

/// What an interrupt is given if there is no half-written reply to keep.
const NO_PARTIAL_TEXT: String = String::new();

/// Fails a fold with the reason `otherwise`, unless the condition holds.
fn require(holds: bool, otherwise: &'static str) -> FoldResult {
    if holds { Ok(()) } else { Err(otherwise) }
}

/// The result of a part of a decision.
type DecideResult<T = ()> = Result<T, Refusal>;

/// Works out the events and outbox messages that follow from one input. Each event is applied as it is emitted.
struct Decider<'a> {
    state: &'a mut State,
    world: &'a World,
    events: Vec<EventData>,
    outbox: Outbox,
}

impl Decider<'_> {
    /// Adds an event to the decision. A decision changes the state in no other way, so a replay gives the same state.
    fn emit(&mut self, event: impl Into<EventData>) -> DecideResult {
        let event = event.into();
        // This fills the outbox. It comes first, since it reads the state from before the event.
        self.send_signals_for(&event);
        self.state.apply(self.world.now, &event)?;
        self.events.push(event);
        Ok(())
    }

    fn warn(&mut self, warnings: Vec<String>) -> DecideResult {
        for text in warnings {
            self.emit(Warning { text })?;
        }
        Ok(())
    }

    /// The bits of a new id. They change with each event, so take at most one id for each.
    fn new_id_bits(&self) -> u128 {
        self.world.random.wrapping_add(self.events.len() as u128)
    }
}
