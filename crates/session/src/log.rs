//! The state of a log of either kind, for code that serves both, such as the actor.

use drover_protocol::{EventData, SessionCreated, Status, Timestamp};

use crate::{Decision, Effect, Inconsistent, Input, Refusal, State, World, schedule, session};

/// The state that a log's events add up to.
#[derive(Clone, Debug, PartialEq)]
pub enum Log {
    Session(Box<State>),
    Schedule(schedule::State),
}

impl Log {
    /// The state after `session.created`, which is the first event of both kinds.
    pub fn new(mut settings: SessionCreated) -> Self {
        match settings.schedule.take() {
            Some(definition) => Self::Schedule(schedule::State::new(settings, definition)),
            None => Self::Session(Box::new(State::new(settings))),
        }
    }

    /// Begins a replay with the first event of a log.
    pub fn begin(first: &EventData) -> Result<Self, Inconsistent> {
        session::initial_settings(first).map(Self::new)
    }

    /// Folds in the next event, which happened `at`.
    pub fn apply(&mut self, at: Timestamp, event: &EventData) -> Result<(), Inconsistent> {
        match self {
            Self::Session(session) => session.apply(at, event)?,
            Self::Schedule(schedule) => schedule.apply(event),
        }
        Ok(())
    }

    /// Decides what follows from the input. The events are folded in already.
    pub fn handle(&mut self, input: impl Into<Input>, world: &World) -> Result<Decision, Refusal> {
        match self {
            Self::Session(session) => session.handle(input, world),
            Self::Schedule(schedule) => schedule.handle(input, world),
        }
    }

    /// The work that should be under way. `reads_only` tells, by a tool's name, whether its calls may run in parallel.
    pub fn effects(&self, reads_only: impl Fn(&str) -> bool) -> Vec<Effect> {
        match self {
            Self::Session(session) => session.effects(reads_only),
            Self::Schedule(schedule) => schedule.effects(),
        }
    }

    /// When a [`Command::Tick`](crate::Command::Tick) would make it move.
    pub fn wake_at(&self) -> Option<Timestamp> {
        match self {
            Self::Session(session) => session.wake_at(),
            Self::Schedule(schedule) => schedule.wake_at(),
        }
    }

    pub fn status(&self) -> Status {
        match self {
            Self::Session(session) => session.status(),
            Self::Schedule(schedule) => schedule.status(),
        }
    }

    pub fn settings(&self) -> &SessionCreated {
        match self {
            Self::Session(session) => &session.settings,
            Self::Schedule(schedule) => &schedule.settings,
        }
    }

    pub fn as_session(&self) -> Option<&State> {
        match self {
            Self::Session(session) => Some(session),
            Self::Schedule(_) => None,
        }
    }
}
