//! Deciding: from an input to the events that follow from it.

mod backup;
mod calls;
mod deadlines;
mod extras;
mod family;
mod guardian;
mod letters;
mod limits;
mod outside;
mod replies;
mod schedule;
mod steps;
mod titles;
mod turns;
mod undo;
mod workflow;

use drover_protocol::{EventData, Letter, MessageWithdrawn, Mode, SessionUpdated};
pub use letters::ceiling_below;
pub use outside::MAX_DEATHS;
pub use titles::clean_title;
pub use turns::MAX_QUEUED;

use crate::{Inconsistent, Input, State, World};

/// Why an input changed nothing.
#[derive(Clone, Debug, PartialEq, thiserror::Error, serde::Serialize, serde::Deserialize)]
pub enum Refusal {
    #[error("the interaction is no longer pending")]
    NotPending,
    #[error("{MAX_QUEUED} messages are already waiting; let the turn go on, or interrupt it")]
    QueueFull,
    #[error("the message is not waiting; it may have been added already")]
    NotQueued,
    #[error("the session is busy; wait for its turn to end, or interrupt it")]
    NotIdle,
    #[error("{0}")]
    NothingToUndo(String),
    #[error("the user gave this title, so it is kept; rename the session to change it")]
    TitleGiven,
    #[error("the session has no conversation to {0} yet")]
    Empty(String),
    #[error("the agent {0} cannot {1}")]
    Unsupported(String, String),
    #[error("the call does not wait for a result; it may have one already, or its turn may have ended")]
    NotWaiting,
    #[error("a child's mode cannot be wider than its parent's, which allows {0}")]
    TooWide(Mode),
    #[error("the run has completed; start another")]
    Completed,
    /// A bug in this crate. Unlike after the others, the state is then unfit for use.
    #[serde(skip)]
    #[error(transparent)]
    Broken(#[from] Inconsistent),
}

type Decided = Result<(), Refusal>;

/// What follows from an input. The two are to be committed together.
#[derive(Debug, PartialEq)]
pub struct Decision {
    pub events: Vec<EventData>,
    pub letters: Vec<Letter>,
}

impl State {
    /// Decides what follows from the input. The events are folded in already.
    pub fn handle(&mut self, input: Input, world: &World) -> Result<Decision, Refusal> {
        let mut decider = Decider { state: self, world, events: Vec::new(), letters: Vec::new() };
        decider.take(input)?;
        while decider.advance()? {}
        Ok(Decision { events: decider.events, letters: decider.letters })
    }
}

struct Decider<'a> {
    state: &'a mut State,
    world: &'a World,
    events: Vec<EventData>,
    letters: Vec<Letter>,
}

impl Decider<'_> {
    fn take(&mut self, input: Input) -> Decided {
        match input {
            Input::Send { message, queue } => self.send(message, queue),
            Input::Withdraw(id) if self.state.queue.iter().any(|queued| queued.message.id == id) => {
                self.emit(MessageWithdrawn { id })
            }
            Input::Withdraw(_) => Err(Refusal::NotQueued),
            Input::Update { settings, .. } if settings.cwd.is_some() && self.state.turn.is_some() => {
                Err(Refusal::NotIdle)
            }
            Input::Update { settings: SessionUpdated { mode: Some(mode), .. }, .. }
                if let Some(most) = self.state.settings.lineage.ceiling
                    && mode > most =>
            {
                Err(Refusal::TooWide(most))
            }
            Input::Notice(notice) => self.read(notice),
            Input::Pause(paused) => self.pause(paused),
            Input::Launched { number, result } => self.launched(number, result),
            Input::Acted { call, act, warnings } => self.acted(&call, act, warnings),
            Input::Collected { call, result } => self.collected(call, result, false),
            Input::Interrupt { partial } => self.interrupt(partial),
            Input::Resolve { id, resolution, secret, person } => {
                self.resolve(id, resolution, secret, calls::Answerer::Person(&person))
            }
            Input::Update { title, settings } => {
                title.map_or(Ok(()), |title| self.rename(title))?;
                if settings == SessionUpdated::default() { Ok(()) } else { self.emit(settings) }
            }
            Input::Retitle => self.retitle(),
            Input::Compact { .. } if self.state.settings.workflow.is_some() => Err(Refusal::Empty("summarise".into())),
            Input::Compact { .. } if self.state.is_outside() => Err(Refusal::Unsupported(
                self.state.settings.agent.clone(),
                "compact on request, since it keeps its own context".into(),
            )),
            Input::Compact { focus } => self.request_compaction(focus),
            Input::Loaded { partial } => {
                self.restart_title()?;
                // An outside agent has gone on meanwhile.
                if self.state.is_outside() { Ok(()) } else { self.restart_step(partial) }
            }
            Input::Imported { mode } => self.close_import(mode),
            Input::Forked { from, settings } => self.close_fork(from, settings),
            Input::Rewind { asked, seen } => self.rewind(asked, seen),
            Input::WorktreeClosed { closed, seen } => self.close_worktree(closed, seen),
            Input::Checkpointed { turn, checkpoints, warnings } => self.checkpointed(turn, checkpoints, warnings),
            Input::Restored(result) => self.restored(result),
            Input::Briefed { updated, warnings } => self.briefed(updated, warnings),
            Input::StopChecked { attempt, objection, is_binding, warnings } => {
                self.stop_checked(attempt, objection, is_binding, warnings)
            }
            Input::Returned { call, result } if self.state.call(&call).is_some_and(crate::Call::is_callers) => {
                self.finish_call(&call, result)
            }
            Input::Returned { .. } => Err(Refusal::NotWaiting),
            Input::Attached { turn, attempt, result } => self.attached((turn, attempt), result),
            Input::Heard { syncs, news, synced } => self.heard(syncs, news, synced),
            Input::AgentEnded { syncs, with_executor, reason } => self.agent_ended(syncs, with_executor, reason),
            Input::Overspent { message, marks } => self.overspent(message, &marks),
            Input::Held(held) => self.hold(held),
            Input::Paused { call, request } => self.paused(call, request),
            Input::Tick => Ok(()),
            Input::Prepared { turn, result } => self.prepared(turn, result),
            Input::Replied { attempt, result } => self.replied(attempt, result),
            Input::Titled { attempt, title, usage } => self.titled(attempt, title, usage),
            Input::Reviewed { call, review, findings, remarks } => self.reviewed(&call, review, findings, remarks),
            Input::Ran { call, result, warnings } => self.ran(&call, result, warnings),
        }
    }

    /// The only way in which a decision changes the state, so that live and replayed state cannot differ.
    fn emit(&mut self, event: impl Into<EventData>) -> Decided {
        let event = event.into();
        self.post(&event);
        self.state.apply(self.world.now, &event)?;
        self.events.push(event);
        Ok(())
    }

    /// The bits of an id for the next event.
    fn fresh(&self) -> u128 {
        self.world.random.wrapping_add(self.events.len() as u128)
    }
}
