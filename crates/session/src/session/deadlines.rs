//! What happens because time has passed, and when the session must be woken for it.
//!
//! A turn is *prepared* once its model and tools are known, and `active_turn` is the turn unless it is stopping.
//! `steps.retry_at` is about model calls, and `next_workflow_retry` about a workflow's steps.

use std::time::Duration;

use drover_protocol::{
    CallCancelled, CallId, Decision, InteractionId, InteractionKind, MessageWithdrawn, Resolution, Timestamp,
    ToolOutcome,
};

use super::{Call, DecideResult, Decider, Phase, State, interactions::Answerer};
use crate::ToolResult;

impl State {
    /// When a [`Command::Tick`](crate::Command::Tick) would make the session move.
    pub fn wake_at(&self) -> Option<Timestamp> {
        let mut times = vec![self.step_retry_time(), self.change_wake_time()];
        if let Some(turn) = self.active_turn() {
            times.push(turn.turn_options.deadline);
            times.push(self.next_workflow_retry());
            times.extend(turn.calls.iter().filter(|call| !call.is_cancelled).map(|call| call.deadline));
            // The agent has answered, and the turn waits only for its children and jobs.
            if self.waits_for_background() {
                times.push(turn.waiting.as_ref().and_then(|waiting| waiting.until));
            }
        }
        times.extend(self.open_interactions().map(|opened| opened.expires_at));
        times.extend(self.messages.queued().map(|message| message.turn_options.deadline));
        times.into_iter().flatten().min()
    }

    /// When a failed step is tried again. `None` while something else holds it up: a tick would then change nothing, and
    /// would come again at once.
    fn step_retry_time(&self) -> Option<Timestamp> {
        let is_held_up = self.turn.as_ref().is_some_and(|turn| {
            // An external agent may call its model while its calls are open.
            if turn.driver.external().is_some() {
                return turn.is_stopping();
            }
            // The *stop check* follows the agent's answer: it runs the stop hooks and checks the output schema.
            !turn.is_prepared()
                || turn.skills.is_loading()
                || turn.is_stopping()
                || !turn.calls.is_empty()
                || self.is_stop_check_due()
                || self.is_held()
        });
        let waits_for_hooks = self.waits_for_hooks() && self.external_turn().is_none();
        if is_held_up || waits_for_hooks { None } else { self.steps.retry_at }
    }
}

impl Decider<'_> {
    /// The deadline for a timeout that starts now. A timeout of zero means none.
    pub(super) fn deadline_in(&self, timeout: Duration) -> Option<Timestamp> {
        if timeout.is_zero() { None } else { Some(self.world.now + timeout) }
    }

    pub(super) fn has_passed(&self, deadline: Option<Timestamp>) -> bool {
        deadline.is_some_and(|at| at <= self.world.now)
    }

    /// Acts on one deadline that has passed, if any has.
    pub(super) fn enforce_one_deadline(&mut self) -> DecideResult {
        let turn = self.state.active_turn();
        if turn.is_some_and(|turn| self.has_passed(turn.turn_options.deadline)) {
            let who = if self.state.settings.lineage.is_reviewer { "the reviewer" } else { "the turn" };
            return self.fail_turn(format!("{who} passed its deadline"));
        }
        let late_message = self.state.messages.queued().find(|message| self.has_passed(message.turn_options.deadline));
        if let Some(message) = late_message {
            return self.emit(MessageWithdrawn { id: message.id.clone() });
        }
        let late_interaction = self.state.open_interactions().find(|opened| self.has_passed(opened.expires_at));
        if let Some(opened) = late_interaction {
            return self.expire_interaction(opened.id.clone(), opened.request.kind);
        }
        let is_late = |call: &&Call| !call.is_cancelled && self.has_passed(call.deadline);
        if let Some(call) = turn.and_then(|turn| turn.calls.iter().find(is_late)) {
            return self.cancel_call(&call.call.id.clone());
        }
        Ok(())
    }

    fn expire_interaction(&mut self, id: InteractionId, kind: InteractionKind) -> DecideResult {
        let decision = if kind == InteractionKind::Approval { Decision::Deny } else { Decision::Dismiss };
        let reason = Some("Nobody answered in time.".to_owned());
        self.resolve_interaction(id, Resolution { reason, ..Resolution::new(decision) }, None, Answerer::Deadline)
    }

    /// Cancels a call. One that is running gets its result later, from its executor or its child.
    fn cancel_call(&mut self, id: &CallId) -> DecideResult {
        self.emit(CallCancelled { call_id: id.clone() })?;
        self.withdraw_interactions(|opened| opened.call_id.as_ref() == Some(id))?;
        if let Some(child) = self.state.call(id).and_then(|call| call.child.clone()) {
            self.stop_child(&child)?;
        }
        // A `Ready` call is still to be reviewed, so nothing runs that could give it a result.
        let has_not_begun = |call: &Call| call.call.id == *id && call.phase == Phase::Ready;
        self.finish_calls(has_not_begun, &ToolResult::new(ToolOutcome::Interrupted, ""))
    }
}
