//! Children: the sessions that this one has sent a task to, and their answers.
//!
//! An answer `is_repeat` if the same turn of the child has answered an earlier message, so that its text is known. Its
//! `unmetered_tokens` were used by external agents under their own login, and the gateway did not count them.
//!
//! Tasks and answers both name the model providers that have answered their sender, so that the receiver waits for
//! those when they are down. `CallOrigin::Review` marks the call that has a reviewer judge the turn's work.

use drover_protocol::{
    CallId, CallOrigin, ChildAnswered, ChildStarted, ChildStopping, MessageId, MessageSent, Mode, SessionId,
    ToolOutcome, TurnOutcome,
};

use super::{DecideResult, Decider, FoldResult, State};
use crate::{ChildTask, ToolResult, outbox::answer_without_usage};

/// How many answers a session may wait for at once.
const MAX_AWAITED: usize = 100;
/// How much of a child's answer the model is shown.
const MAX_ANSWER_BYTES: usize = 48 << 10;
const NOT_AWAITED: &str = "no answer to that message is awaited";

/// The children that a session has started, and the answers that it waits for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Children {
    /// The id and the title of each child that the session has started.
    pub started: Vec<(SessionId, String)>,
    awaited: Vec<AwaitedAnswer>,
}

/// A message to a child that has no answer yet.
#[derive(Clone, Debug, PartialEq)]
struct AwaitedAnswer {
    child: SessionId,
    message: MessageId,
    /// The call whose result the answer will be. With `None`, the answer becomes a note for the model.
    call: Option<CallId>,
    /// Whether the child has been told to stop.
    is_stopping: bool,
}

impl Children {
    pub(super) fn add(&mut self, child: &ChildStarted) {
        self.started.push((child.id.clone(), child.title.clone()));
    }

    pub(super) fn is_any_awaited(&self) -> bool {
        !self.awaited.is_empty()
    }

    pub(super) fn is_awaited(&self, child: &SessionId) -> bool {
        self.awaited.iter().any(|awaited| awaited.child == *child)
    }

    fn position(&self, message: &MessageId) -> Option<usize> {
        self.awaited.iter().position(|awaited| awaited.message == *message)
    }
}

/// The widest mode for a child of a session in this mode.
///
/// A child of a session in plan mode is read-only, or the approval of its own plan would free it before its parent.
pub fn max_child_mode(mode: Mode) -> Mode {
    if mode == Mode::Plan { Mode::ReadOnly } else { mode }
}

impl State {
    pub(super) fn on_message_sent(&mut self, sent: &MessageSent) -> FoldResult {
        self.children.awaited.push(AwaitedAnswer {
            child: sent.to.clone(),
            message: sent.message.id.clone(),
            call: sent.call_id.clone(),
            is_stopping: false,
        });
        if let Some(id) = &sent.call_id {
            let call = self.open_call_mut(id)?;
            call.child = Some(sent.to.clone());
            if call.call_origin == Some(CallOrigin::Review) && sent.message.turn_options.deadline.is_some() {
                // The reviewer keeps to the deadline from now on.
                call.deadline = None;
            }
        }
        Ok(())
    }

    pub(super) fn on_child_stopping(&mut self, stopping: &ChildStopping) -> FoldResult {
        let index = self.children.position(&stopping.message_id).ok_or(NOT_AWAITED)?;
        self.children.awaited[index].is_stopping = true;
        Ok(())
    }

    pub(super) fn on_child_answered(&mut self, answer: &ChildAnswered) -> FoldResult {
        let index = self.children.position(&answer.message_id).ok_or(NOT_AWAITED)?;
        let awaited = self.children.awaited.remove(index);
        if awaited.call.is_none() && !answer.is_repeat {
            self.pending_notes.push(describe(answer));
        }
        self.add_usage(answer.usage);
        self.steps.outages.add_answered_providers(&answer.answered_providers);
        let turn = self.turn_mut()?;
        turn.limits.add_unmetered(answer.unmetered_tokens);
        if turn.turn_options.limits.is_some() {
            turn.run.add_answer(answer);
        }
        Ok(())
    }
}

impl Decider<'_> {
    /// Sends a call's task to a child. If the call `waits`, it stays open until the child answers.
    pub(super) fn delegate(&mut self, call: &CallId, task: ChildTask, waits: bool) -> DecideResult {
        if self.state.children.awaited.len() >= MAX_AWAITED {
            let output = format!("{MAX_AWAITED} children are at work already.");
            return self.finish_call(call, ToolResult::new(ToolOutcome::Error, output));
        }
        let ChildTask { new_child, to, mut message } = task;
        if let Some(mut child) = new_child {
            // The mode may have been narrowed while the child was being made.
            let max_mode = max_child_mode(self.state.mode());
            child.settings.mode = child.settings.mode.min(max_mode);
            child.settings.lineage.max_mode = child.settings.lineage.max_mode.map(|own| own.min(max_mode));
            self.emit(child)?;
        }
        message.from = Some(self.world.session.clone());
        message.turn_options.allowance = self.state.allowance().cloned();
        message.turn_options.limits = self.state.run_limits().cloned();
        message.turn_options.used = self.state.turn.as_ref().map(|turn| turn.run_usage()).unwrap_or_default();
        message.turn_options.answered_providers = self.state.steps.outages.answered_providers();
        if let Some(review) = self.state.call(call)
            && review.call_origin == Some(CallOrigin::Review)
        {
            // The reviewer takes the deadline over, since only it knows how long it has waited for its provider.
            message.turn_options.deadline = review.deadline;
        }
        self.emit(MessageSent { to: to.clone(), message, queue: false, call_id: waits.then(|| call.clone()) })?;
        if waits {
            return Ok(());
        }
        let output = format!("The child {to} is at work. Go on, or stop: its answer will wake you.");
        self.finish_call(call, ToolResult::new(ToolOutcome::Ok, output))
    }

    pub(super) fn handle_child_answer(&mut self, answer: ChildAnswered) -> DecideResult {
        let Some(index) = self.state.children.position(&answer.message_id) else { return Ok(()) };
        let waiting_call = self.state.children.awaited[index].call.clone();
        self.emit(answer.clone())?;
        let Some(call) = waiting_call.and_then(|id| self.state.call(&id)) else { return Ok(()) };
        let outcome = match answer.outcome {
            TurnOutcome::Completed => ToolOutcome::Ok,
            TurnOutcome::Interrupted => ToolOutcome::Interrupted,
            TurnOutcome::Failed => ToolOutcome::Error,
        };
        // A call has a `call_origin` if Drover has made it, and no model. Drover parses the answer, so it gets it bare.
        let output = if call.call_origin.is_some() { answer.text } else { describe(&answer) };
        self.finish_call(&call.call.id.clone(), ToolResult::new(outcome, output))
    }

    pub(super) fn stop_child(&mut self, child: &SessionId) -> DecideResult {
        let is_at_work = |awaited: &&AwaitedAnswer| awaited.child == *child && !awaited.is_stopping;
        while let Some(awaited) = self.state.children.awaited.iter().find(is_at_work) {
            self.emit(ChildStopping { id: child.clone(), message_id: awaited.message.clone() })?;
        }
        Ok(())
    }

    pub(super) fn stop_children(&mut self) -> DecideResult {
        while let Some(awaited) = self.state.children.awaited.iter().find(|awaited| !awaited.is_stopping) {
            self.stop_child(&awaited.child.clone())?;
        }
        Ok(())
    }

    /// Stops waiting for every child, as if each had answered that it was interrupted.
    pub(super) fn abandon_children(&mut self, why: &str) -> DecideResult {
        while let Some(awaited) = self.state.children.awaited.first() {
            self.handle_child_answer(answer_without_usage(
                &awaited.child,
                &awaited.message,
                TurnOutcome::Interrupted,
                why,
            ))?;
        }
        Ok(())
    }
}

/// What the model is told of a child's answer.
fn describe(ChildAnswered { id, outcome, text, is_repeat, .. }: &ChildAnswered) -> String {
    if *is_repeat {
        return format!("The child {id} has dealt with this and your earlier message in one answer.");
    }
    let how = match outcome {
        TurnOutcome::Completed => "answers",
        TurnOutcome::Interrupted => "has been interrupted",
        TurnOutcome::Failed => "has failed",
    };
    let cut = if text.len() > MAX_ANSWER_BYTES { " […]" } else { "" };
    format!("The child {id} {how}:\n{}{cut}", &text[..text.floor_char_boundary(MAX_ANSWER_BYTES)])
}
