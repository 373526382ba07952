//! What a state calls for: the effects that should be under way, and the status that people see.
//!
//! A call is `by_agent` if an external agent runs it itself, and has a `requested_action` once that agent has asked for
//! permission. One with a `call_origin` is Drover's own. `declarations` describe the tools that are not built in.
//!
//! A call is `Ready` when it is to be reviewed: for the first time, or again after its approval. A turn `is_prepared`
//! once its model, tools and context have been found. `undo.restoring` is a rewind that is putting the files back.

use drover_protocol::Status;

use super::{Call, Phase, State, turn::Turn};
use crate::Effect;

/// How many of a reply's read-only calls are under way at once.
const MAX_PARALLEL_CALLS: usize = 16;

impl State {
    /// The work that should be under way. `reads_only` tells, by a tool's name, whether its calls may run in parallel.
    pub fn effects(&self, reads_only: impl Fn(&str) -> bool) -> Vec<Effect> {
        let mut effects = Vec::new();
        effects.extend(self.title.effect());
        if self.external_turn().is_some() {
            effects.extend(self.external_effect());
        } else if let Some(step) = &self.steps.current {
            effects.push(Effect::Step { attempt: step.attempt });
        }
        if self.undo.restoring.is_some() {
            effects.push(Effect::Restore);
        }
        effects.extend(self.jobs.effects());
        effects.extend(self.change_effect());
        effects.extend(self.hook_effects());

        let Some(turn) = &self.turn else { return effects };
        if !turn.is_checkpointed {
            effects.push(Effect::Checkpoint { turn: self.turns });
        }
        if !turn.is_prepared() {
            effects.push(Effect::Prepare { turn: self.turns });
        }
        if turn.skills.is_loading() {
            effects.push(Effect::LoadSkills { turn: self.turns });
        }
        if turn.is_checkpointed && self.is_stop_check_due() {
            effects.push(Effect::CheckStop { attempt: self.steps.attempts });
        }
        let is_declared_read_only =
            |name: &str| self.declarations.iter().any(|tool| tool.read_only && tool.name == name);
        effects.extend(call_effects(turn, |name| reads_only(name) || is_declared_read_only(name)));
        effects
    }

    /// The step and the calls that an external agent is carrying out. They have deltas, though Drover does not run them.
    pub fn external_work(&self) -> Vec<Effect> {
        let mut work = Vec::new();
        if self.external_turn().is_some()
            && let Some(step) = &self.steps.current
        {
            work.push(Effect::Step { attempt: step.attempt });
        }
        let calls = self.calls().iter().filter(|call| call.call.by_agent && call.is_open());
        work.extend(calls.map(|call| Effect::Run(call.call.id.clone())));
        work
    }

    pub fn status(&self) -> Status {
        if self.turn.is_none() && self.steps.compaction.is_none() && self.undo.restoring.is_none() {
            // A message waits only while Drover is at work on the worktree.
            return if self.messages.next_for_new_turn().is_some() { Status::Running } else { Status::Idle };
        }
        // A question about a host holds up a connection, and not the turn.
        let waits = self.open_interactions().any(|opened| opened.host.is_none())
            || self.calls().iter().any(|call| self.waits_for_others(call))
            || (self.is_held() && !self.is_stopping())
            || self.waits_for_background()
            || self.next_workflow_retry().is_some();
        let is_at_work = |call: &Call| {
            let is_about_to_run = call.phase == Phase::Ready && call.approved;
            (call.is_running() || is_about_to_run) && !self.waits_for_others(call)
        };
        if self.steps.retry_at.is_some() || (waits && !self.calls().iter().any(is_at_work)) {
            Status::Waiting
        } else {
            Status::Running
        }
    }

    /// Whether a call waits for the caller's result, for a child's answer, for an expansion, or for a limit to be raised.
    fn waits_for_others(&self, call: &Call) -> bool {
        let id = &call.call.id;
        let is_held =
            self.active_turn().is_some_and(|turn| turn.limits.holds_call(id) || turn.expansions.holds_call(id));
        call.is_open() && (call.waits_for_caller() || call.child.is_some() || is_held)
    }
}

fn call_effects(turn: &Turn, reads_only: impl Fn(&str) -> bool) -> Vec<Effect> {
    let mut effects = Vec::new();
    // An external agent runs its own calls, and Drover only answers its requests for permission.
    for call in &turn.calls {
        if call.requested_action.is_some() && call.phase == Phase::Ready && !turn.is_in_pre_review(call) {
            effects.push(Effect::Review(call.call.id.clone()));
        }
    }
    let run_by_drover = turn.calls.iter().filter(|call| call.is_open() && !call.call.by_agent);
    let (internal, from_model): (Vec<_>, Vec<_>) = run_by_drover.partition(|call| call.call_origin.is_some());
    for call in internal {
        effects.extend(call_effect(turn, call, turn.is_checkpointed));
    }
    // A call that may change something waits for those before it, and holds up those after it.
    let mut follows_a_change = false;
    for (index, call) in from_model.into_iter().take(MAX_PARALLEL_CALLS).enumerate() {
        let may_begin = if call.call.name == "spawn" {
            // Children work in parallel, though they may change files.
            !follows_a_change && turn.is_checkpointed
        } else if reads_only(&call.call.name) {
            !follows_a_change
        } else {
            follows_a_change = true;
            index == 0 && turn.is_checkpointed
        };
        effects.extend(call_effect(turn, call, may_begin));
    }
    effects
}

fn call_effect(turn: &Turn, call: &Call, may_begin: bool) -> Option<Effect> {
    let id = call.call.id.clone();
    match call.phase {
        Phase::Ready if may_begin && !turn.is_in_pre_review(call) => Some(Effect::Review(id)),
        Phase::Running { .. } if call.waits_for_caller() || call.child.is_some() => None,
        Phase::Running { .. } if turn.is_stopping() || call.is_cancelled => Some(Effect::Cancel(id)),
        Phase::Running { .. } if turn.limits.holds_call(&id) || turn.expansions.holds_call(&id) => None,
        Phase::Running { .. } => Some(Effect::Run(id)),
        Phase::Ready | Phase::Asking(_) | Phase::Done(_) => None,
    }
}
