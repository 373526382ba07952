//! What happens because time has passed. [`State::wake_at`] names the same moments.

use std::time::Duration;

use drover_protocol::{
    CallCancelled, Decision, InteractionKind, InteractionOpened, MessageWithdrawn, Resolution, Timestamp, ToolOutcome,
};

use super::{Decided, Decider, calls::Answerer};
use crate::{Phase, State, ToolResult};

impl State {
    /// When an [`Input::Tick`](crate::Input::Tick) would make the session move.
    pub fn wake_at(&self) -> Option<Timestamp> {
        // While the turn waits for one of these, a tick would not begin a step, and would come again at once.
        let is_held = self.skills_request().is_some()
            || self.stop_to_check().is_some()
            || self.is_stopping()
            || self.is_held()
            || !self.calls().is_empty();
        let retry = self.retry_at.filter(|_| !is_held && self.turn.as_ref().is_none_or(|turn| turn.tools.is_some()));
        let turn = self.turn.as_ref().filter(|turn| !turn.stopping);
        let calls =
            turn.iter().flat_map(|turn| &turn.calls).filter(|call| !call.is_cancelled).map(|call| call.deadline);
        let wait = turn.filter(|_| self.is_waiting()).and_then(|turn| turn.wait?);
        [
            retry,
            wait,
            turn.and_then(|turn| turn.terms.deadline),
            turn.and_then(|_| self.next_try()),
            self.timetable.next,
        ]
        .into_iter()
        .chain(calls)
        .chain(self.pending().map(|opened| opened.expires_at))
        .chain(self.queue.iter().map(|queued| queued.message.terms.deadline))
        .flatten()
        .min()
    }
}

impl Decider<'_> {
    /// With zero there is no deadline.
    pub(super) fn after(&self, span: Duration) -> Option<Timestamp> {
        (!span.is_zero()).then(|| self.world.now + span)
    }

    pub(super) fn open(&mut self, opened: InteractionOpened) -> Decided {
        self.emit(InteractionOpened { expires_at: self.after(self.world.deadlines.interaction), ..opened })
    }

    /// Acts on one deadline that has passed, if any has.
    pub(super) fn keep_time(&mut self) -> Decided {
        let (state, has_passed) =
            (&*self.state, |deadline: Option<Timestamp>| deadline.is_some_and(|at| at <= self.world.now));
        let turn = state.turn.as_ref().filter(|turn| !turn.stopping);
        let expired = state
            .pending()
            .find(|opened| has_passed(opened.expires_at))
            .map(|opened| (opened.id.clone(), opened.request.kind));
        if turn.is_some_and(|turn| has_passed(turn.terms.deadline)) {
            self.fail_turn("the turn has passed its deadline".into())
        } else if let Some(queued) = state.queue.iter().find(|queued| has_passed(queued.message.terms.deadline)) {
            self.emit(MessageWithdrawn { id: queued.message.id.clone() })
        } else if let Some((id, kind)) = expired {
            let decision = if kind == InteractionKind::Approval { Decision::Deny } else { Decision::Dismiss };
            let reason = Some("Nobody answered in time.".to_owned());
            self.resolve(id, Resolution { reason, ..Resolution::new(decision) }, None, Answerer::Deadline)
        } else if let Some(call) =
            turn.iter().flat_map(|turn| &turn.calls).find(|call| !call.is_cancelled && has_passed(call.deadline))
        {
            let (id, child) = (call.call.id.clone(), call.child.clone());
            self.emit(CallCancelled { call_id: id.clone() })?;
            self.withdraw(|opened| opened.call_id.as_ref() == Some(&id))?;
            child.map_or(Ok(()), |child| self.stop_child(&child))?;
            self.finish_calls(
                |call| call.call.id == id && call.phase == Phase::Ready,
                &ToolResult::new(ToolOutcome::Interrupted, ""),
            )
        } else {
            Ok(())
        }
    }
}
