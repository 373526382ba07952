//! What should be under way in a given state.

use drover_protocol::{CallId, StepFault, ToolOutcome};

use crate::{Call, Failure, Input, Phase, Review, State, ToolResult};

/// How many of a reply's read-only calls are under way at once.
const MAX_PARALLEL_CALLS: usize = 16;

/// One piece of work. It is also the token of that work: the input that reports on it carries the same number or id,
/// and is dropped unless the effect is still wanted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Effect {
    /// Find the model, tools and context for this turn. It only reads, so it may be repeated.
    Prepare {
        turn: u32,
    },
    /// Open the turn's checkpoint, beside the first step. It may be repeated.
    Checkpoint {
        turn: u32,
    },
    /// Put the files back for a rewind. It may be repeated.
    Restore,
    /// Look at the roots and read the skills that the turn has asked for. It may be repeated.
    Brief {
        turn: u32,
    },
    /// Ask the hooks whether the turn may end with the reply of this attempt.
    CheckStop {
        attempt: u32,
    },
    /// Find or name the outside agent's process for this turn. It starts nothing, so it may be repeated.
    Attach {
        turn: u32,
        attempt: u32,
    },
    /// Send that process what is due, and listen until it has news. Each line is sent once, so it may be repeated.
    Converse {
        syncs: u32,
        cues: (usize, usize, bool),
    },
    /// Work out what a schedule's run begins with. It may be repeated.
    Launch(u32),
    /// End a command that has run on after its call, if it has not ended, and get its result.
    Collect(CallId),
    /// Call the model.
    Step {
        attempt: u32,
    },
    Title {
        attempt: u32,
    },
    /// Parse the call and put it to the policy. It only reads, so it may be repeated.
    Review(CallId),
    /// Have the call's executor run it, or go back to waiting for it if it already does.
    Run(CallId),
    /// Have the call's executor end it.
    Cancel(CallId),
}

impl Effect {
    /// The report that this effect could not be carried out.
    pub fn failed(self, error: String) -> Input {
        match self {
            Self::Prepare { turn } => Input::Prepared { turn, result: Err(error) },
            Self::Checkpoint { turn } => Input::Checkpointed { turn, checkpoints: Vec::new(), warnings: vec![error] },
            Self::Launch(number) => Input::Launched { number, result: Err(error) },
            Self::Collect(call) => Input::Collected { call, result: ToolResult::new(ToolOutcome::Unknown, error) },
            Self::Restore => Input::Restored(Err(error)),
            Self::Brief { .. } => Input::Briefed { updated: Default::default(), warnings: vec![error] },
            Self::CheckStop { attempt } => {
                Input::StopChecked { attempt, objection: Some(error), is_binding: true, warnings: Vec::new() }
            }
            Self::Attach { turn, attempt } => Input::Attached { turn, attempt, result: Err(error) },
            Self::Converse { syncs, .. } => Input::AgentEnded { syncs, with_executor: false, reason: error },
            Self::Step { attempt } => Input::Replied { attempt, result: Err(Failure::new(StepFault::Fatal, error)) },
            Self::Title { attempt } => Input::Titled { attempt, title: Err(error), usage: None },
            Self::Review(call) => {
                let review = Review::Finish(ToolResult::new(ToolOutcome::Error, error));
                Input::Reviewed { call, review, findings: Vec::new(), remarks: Default::default() }
            }
            Self::Run(call) | Self::Cancel(call) => {
                Input::Ran { call, result: ToolResult::new(ToolOutcome::Unknown, error), warnings: Vec::new() }
            }
        }
    }
}

impl State {
    /// The step and the calls that an outside agent is at, which have deltas though they are no effects of ours.
    pub fn shown(&self) -> impl Iterator<Item = Effect> {
        let step = self.step.iter().filter(|_| self.is_outside()).map(|step| Effect::Step { attempt: step.attempt });
        let calls = self.calls().iter().filter(|call| call.call.by_agent && call.result().is_none());
        step.chain(calls.map(|call| Effect::Run(call.call.id.clone())))
    }

    /// `reads_only` tells, by a tool's name, whether its calls may run beside one another.
    pub fn effects(&self, reads_only: impl Fn(&str) -> bool) -> Vec<Effect> {
        let mut effects = Vec::new();
        effects.extend(self.title.in_flight.then_some(Effect::Title { attempt: self.title.attempts }));
        effects.extend(
            self.step.as_ref().filter(|_| !self.is_outside()).map(|step| Effect::Step { attempt: step.attempt }),
        );
        effects.extend(self.outside_effect());
        effects.extend(self.restoring.as_ref().map(|_| Effect::Restore));
        effects.extend(self.launches().map(Effect::Launch));
        effects.extend(
            self.family
                .commands
                .iter()
                .filter(|known| known.is_ending)
                .map(|known| Effect::Collect(known.command.call_id.clone())),
        );
        let Some(turn) = &self.turn else { return effects };
        effects.extend((!turn.checkpointed).then_some(Effect::Checkpoint { turn: self.turns }));
        effects.extend(turn.tools.is_none().then_some(Effect::Prepare { turn: self.turns }));

        effects.extend(turn.skills.as_ref().map(|_| Effect::Brief { turn: self.turns }));
        effects.extend(self.stop_to_check().filter(|_| turn.checkpointed).map(|attempt| Effect::CheckStop { attempt }));
        let reads_only =
            |name: &str| reads_only(name) || self.declarations.iter().any(|tool| tool.read_only && tool.name == name);
        let wishes = turn
            .calls
            .iter()
            .filter(|call| call.wish.is_some() && call.phase == Phase::Ready && !turn.is_screened(call));
        effects.extend(wishes.map(|call| Effect::Review(call.call.id.clone())));
        let effect = |call: &Call, may_begin: bool| {
            let id = call.call.id.clone();
            match call.phase {
                Phase::Ready if may_begin && !turn.is_screened(call) => Some(Effect::Review(id)),
                Phase::Running { .. } if call.is_callers() || call.child.is_some() => None,
                Phase::Running { .. } if turn.stopping || call.is_cancelled => Some(Effect::Cancel(id)),
                Phase::Running { .. } if turn.limits.holds_call(&id) => None,
                Phase::Running { .. } => Some(Effect::Run(id)),
                _ => None,
            }
        };
        let (own, models): (Vec<_>, Vec<_>) = turn
            .calls
            .iter()
            .filter(|call| call.result().is_none() && !call.call.by_agent)
            .partition(|call| call.duty.is_some());
        effects.extend(own.into_iter().filter_map(|call| effect(call, turn.checkpointed)));
        let mut alone = false;
        for (place, call) in models.into_iter().take(MAX_PARALLEL_CALLS).enumerate() {
            // A call that may change something waits for those before it, and holds up those after it. Children work together.
            let is_child = call.call.name == "spawn";
            let changes = !reads_only(&call.call.name) && !is_child;
            effects.extend(effect(
                call,
                if changes { place == 0 && turn.checkpointed } else { !alone && (turn.checkpointed || !is_child) },
            ));
            alone |= changes;
        }
        effects
    }
}
