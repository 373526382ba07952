//! Handing work on, and waiting for it: children, commands in the background, and the calls that no model has made.

use std::time::Duration;

use drover_protocol::{
    CallId, CallMade, ChildAnswered, ChildStopping, CommandDetached, CommandEnding, CommandFinished, Duty, MessageSent,
    NoteAdded, NoteSent, PlanUpdated, SessionId, ToolCall, ToolOutcome, TurnOutcome, TurnWaiting,
};
use serde_json::Value;

use super::{Decided, Decider, Refusal};
use crate::{Act, Errand, Phase, ToolResult, ceiling_below, family::report};

/// That one session may have at work, or waiting for their turn to work.
const MAX_AWAITED: usize = 100;

impl Decider<'_> {
    pub(super) fn acted(&mut self, id: &CallId, act: Act, warnings: Vec<String>) -> Decided {
        if self.is_running(id) {
            warnings.into_iter().try_for_each(|text| self.emit(drover_protocol::Warning { text }))?;
        }
        let Some(call) = self.state.call(id).filter(|call| call.child.is_none()) else { return Ok(()) };
        let Phase::Running { executor, environment, sandboxed } = call.phase.clone() else { return Ok(()) };
        let output = match act {
            // Its cancel is under way, and gives its result.
            _ if self.state.is_stopping() || call.is_cancelled => return Ok(()),
            Act::Delegate { .. } if self.state.family.awaited.len() >= MAX_AWAITED => {
                return self.finish_call(
                    id,
                    ToolResult::new(ToolOutcome::Error, format!("{MAX_AWAITED} children are at work already.")),
                );
            }
            Act::Delegate { mut errand, waits } => {
                // The mode may have been narrowed while the child was being made.
                let most = ceiling_below(self.state.mode());
                for born in errand.birth.iter_mut().map(|birth| &mut birth.settings) {
                    (born.mode, born.lineage.ceiling) =
                        (born.mode.min(most), born.lineage.ceiling.map(|own| own.min(most)));
                }
                let child = errand.to.clone();
                self.delegate(errand, false, waits.then(|| id.clone()))?;
                if waits {
                    return Ok(());
                }
                format!("The child {child} is at work. Go on, or stop: its answer will wake you.")
            }
            Act::Cancel(child) => {
                self.stop_child(&child)?;
                "It has been told to stop.".to_owned()
            }
            Act::Tell(text) => self.emit(NoteSent { text }).map(|()| "Sent.".to_owned())?,
            Act::Plan(tasks) => self.emit(PlanUpdated { tasks }).map(|()| "Noted.".to_owned())?,
            Act::Outlive { command, .. } if self.state.family.command(&command).is_none() => {
                "It has ended. Its output follows.".to_owned()
            }
            Act::Outlive { command, result } => {
                self.collected(command, result.clone(), true)?;
                return self.finish_call(id, result);
            }
            Act::Detach { command, service, result } => {
                self.emit(CommandDetached { call_id: id.clone(), command, environment, executor, sandboxed, service })?;
                return self.finish_call(id, result);
            }
        };
        self.finish_call(id, ToolResult::new(ToolOutcome::Ok, output))
    }

    pub(super) fn delegate(&mut self, errand: Box<Errand>, queue: bool, call_id: Option<CallId>) -> Decided {
        let Errand { birth, to, mut message } = *errand;
        birth.map_or(Ok(()), |birth| self.emit(birth))?;
        message.from = Some(self.world.session.clone());
        message.terms.allowance = self.state.allowance().cloned();
        self.emit(MessageSent { to, message, queue, call_id })
    }

    pub(super) fn stop_child(&mut self, child: &SessionId) -> Decided {
        while let Some(open) = self.state.family.awaited.iter().find(|open| open.child == *child && !open.is_stopping) {
            self.emit(ChildStopping { id: child.clone(), message_id: open.message.clone() })?;
        }
        Ok(())
    }

    pub(super) fn answered(&mut self, answer: ChildAnswered) -> Decided {
        let Some(open) = self.state.family.awaited.iter().find(|open| open.message == answer.message_id) else {
            return Ok(());
        };
        let call = open
            .call
            .as_ref()
            .and_then(|id| self.state.call(id))
            .map(|call| (call.call.id.clone(), call.duty.is_some()));
        self.emit(answer.clone())?;
        let outcome = match answer.outcome {
            TurnOutcome::Completed => ToolOutcome::Ok,
            TurnOutcome::Interrupted => ToolOutcome::Interrupted,
            TurnOutcome::Failed => ToolOutcome::Error,
        };
        call.map_or(Ok(()), |(id, is_own)| {
            self.finish_call(&id, ToolResult::new(outcome, if is_own { answer.text } else { report(&answer) }))
        })
    }

    pub(super) fn collected(
        &mut self,
        call_id: CallId,
        ToolResult { outcome, output, attachments, .. }: ToolResult,
        is_told: bool,
    ) -> Decided {
        if self.state.family.command(&call_id).is_none() {
            return Ok(());
        }
        self.emit(CommandFinished { call_id, outcome, output, attachments, is_told })
    }

    /// For a turn that is stopping. It ends once they have.
    pub(super) fn stop_family(&mut self) -> Decided {
        while let Some(open) = self.state.family.awaited.iter().find(|open| !open.is_stopping) {
            self.stop_child(&open.child.clone())?;
        }
        let running: Vec<_> = self
            .state
            .family
            .holding()
            .filter(|known| !known.is_ending)
            .map(|known| known.command.call_id.clone())
            .collect();
        running.into_iter().try_for_each(|call_id| self.emit(CommandEnding { call_id, has_exited: false }))
    }

    /// The agent has stopped, and what it started has not.
    pub(super) fn wait(&mut self) -> Decided {
        let running = self
            .state
            .family
            .holding()
            .map(|known| format!("\n- {}: {:.200}", known.command.call_id, known.command.command));
        let running: String = running.collect();
        match self.state.turn.as_ref().and_then(|turn| turn.wait) {
            None => {
                self.emit(TurnWaiting { until: self.after(self.world.deadlines.wait).filter(|_| !running.is_empty()) })
            }
            Some(Some(until)) if until <= self.world.now && running.is_empty() => {
                self.emit(TurnWaiting { until: None })
            }
            Some(Some(until)) if until <= self.world.now => self.emit(NoteAdded {
                text: format!(
                    "These have not ended:{running}\nDecide: read one or end it with process, or stop again to wait on."
                ),
            }),
            Some(_) => Ok(()),
        }
    }

    pub(super) fn make_call(
        &mut self,
        name: &str,
        arguments: Value,
        duty: Duty,
        patience: Duration,
    ) -> Result<CallId, Refusal> {
        let id = CallId::from_bits(self.fresh());
        let call = ToolCall {
            id: id.clone(),
            upstream_id: String::new(),
            name: name.to_owned(),
            arguments: arguments.to_string(),
            by_agent: false,
        };
        self.emit(CallMade { call, duty, deadline: self.after(patience) }).map(|()| id)
    }
}
