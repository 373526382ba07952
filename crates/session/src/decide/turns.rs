//! How turns begin, go on and end. [`Decider::advance`] is the agent loop.

use drover_protocol::{
    CompactionReason, CompactionRequested, Message, MessageQueued, MessageWithdrawn, Mode, Purpose, SessionForked,
    SessionId, SessionImported, SessionUpdated, TurnFinished, TurnOutcome, TurnPrepared, TurnStarted, TurnStopping,
    Warning,
};

use super::{Decided, Decider, Refusal};
use crate::{Preparation, turn::Turn};

/// How many messages may wait in one session.
pub const MAX_QUEUED: usize = 100;
/// The share of the context window at which the history is compacted. The rest is room for a reply and its results.
const COMPACT_AT_PERCENT: u64 = 80;

impl Decider<'_> {
    /// Takes the next move that needs no input, and says whether there was one.
    pub(super) fn advance(&mut self) -> Result<bool, Refusal> {
        let before = self.events.len();
        self.keep_time()?;
        if self.events.len() == before {
            self.next_move()?;
        }
        Ok(self.events.len() > before)
    }

    fn next_move(&mut self) -> Decided {
        let state = &*self.state;
        let steer = state.queue.iter().find(|queued| !queued.queue);
        let may_call = state.step.is_none() && state.retry_at.is_none_or(|due| due <= self.world.now);
        let Some(turn) = &state.turn else {
            return match steer.or(state.queue.front()) {
                _ if state.settings.schedule.is_some() => self.next_schedule_move(),
                _ if state.restoring.is_some() => Ok(()),
                Some(next) => self.start_turn(next.message.clone()),
                None if may_call && state.compaction.is_some() => self.start_step(Purpose::Summary),
                None => Ok(()),
            };
        };
        if let Some((why, reason)) = self.limit_to_ask_about() {
            return self.ask_to_go_on(why, reason);
        }
        if state.is_outside() {
            return self.next_outside_move();
        }
        if turn.stopping {
            return self.end_stopping();
        }
        if state.settings.workflow.is_some() {
            return self.next_workflow_move();
        }
        if !turn.calls.is_empty() || state.is_held() {
            return Ok(());
        }
        if turn.tools.is_none() || !may_call || turn.skills.is_some() {
            return Ok(());
        }
        if let Some(steer) = steer {
            return self.emit(steer.message.clone());
        }
        // A summary would swallow the answer that the model is about to continue.
        let may_compact = state.history.can_compact() && turn.bad_replies.unfinished_text.is_empty();
        let near_limit = |window: u64| state.history.tokens >= window.saturating_mul(COMPACT_AT_PERCENT) / 100;

        if state.compaction.is_some() {
            self.start_step(Purpose::Summary)
        } else if turn.answered {
            self.conclude()
        } else if let Some(limit) = self.world.max_steps.filter(|limit| turn.steps >= *limit) {
            self.fail_turn(format!(
                "the turn took {limit} steps, the limit that agent.max_steps sets; send a message to go on"
            ))
        } else if let Some(response) = turn.repeats.response() {
            self.respond_to_repeats(response)
        } else if let Some(wanted) = self.skills_wanted() {
            self.emit(wanted)
        } else if may_compact && self.world.context_window.is_some_and(near_limit) {
            self.emit(CompactionRequested { reason: CompactionReason::NearLimit, focus: None })
        } else {
            self.start_step(Purpose::Reply)
        }
    }

    pub(super) fn send(&mut self, message: Message, queue: bool) -> Decided {
        if self.state.seen.contains(&message.id) {
            Ok(())
        } else if self.state.settings.workflow.is_some() && self.state.turn.is_some() {
            Err(Refusal::NotIdle)
        } else if self.state.settings.workflow.is_some() && self.state.outcome == Some(TurnOutcome::Completed) {
            Err(Refusal::Completed)
        } else if self.state.turn.is_none() && self.state.restoring.is_none() {
            self.start_turn(message)
        } else if self.state.queue.len() < MAX_QUEUED {
            self.emit(MessageQueued { message, queue })
        } else {
            Err(Refusal::QueueFull)
        }
    }

    fn start_turn(&mut self, message: Message) -> Decided {
        let has_left_worktree = self.state.has_left_worktree();
        self.emit(TurnStarted { turn: self.state.turns + 1 })?;
        let text = message.text.clone();
        self.emit(message)?;
        if has_left_worktree {
            let folder = &self.state.settings.cwd;
            let text = format!("the session's worktree is gone, so it now works directly in your folder {folder}");
            self.emit(Warning { text })?;
        }
        self.title_plainly(&text)
    }

    pub(super) fn prepared(&mut self, turn: u32, result: Result<Preparation, String>) -> Decided {
        if turn != self.state.turns || self.state.turn.as_ref().is_none_or(|turn| turn.tools.is_some()) {
            return Ok(());
        }
        let Preparation { model, tools, declarations, checks_stop, context, warnings, counters } = match result {
            Ok(preparation) => preparation,
            Err(error) => return self.fail_turn(error),
        };
        if self.state.settings.model.is_none() && model.is_some() {
            // Pinned, so that a later change of the default never moves a conversation to another provider.
            self.emit(SessionUpdated { model, ..SessionUpdated::default() })?;
        }
        warnings.into_iter().try_for_each(|text| self.emit(Warning { text }))?;
        let latest = &self.state.history.latest;
        let facts = (context.facts != latest.facts).then_some(context.facts);
        let instructions = (context.instructions != latest.instructions).then_some(context.instructions);
        let skills = (context.skills != latest.skills).then_some(context.skills);
        let declarations = (*declarations != *self.state.declarations).then_some(declarations);
        let allowance = self.own_allowance(counters);
        self.emit(TurnPrepared { tools, facts, instructions, skills, declarations, checks_stop, allowance })?;
        self.request_first_title()
    }

    /// Messages that are still queued are kept, and start the next turn.
    pub(super) fn interrupt(&mut self, partial: String) -> Decided {
        if self.state.turn.as_ref().is_some_and(|turn| !turn.stopping) {
            self.emit(TurnStopping { failure: None })?;
        }
        self.interrupt_step(partial)?;
        self.stop_family()?;
        self.drop_unstarted_calls("The turn was interrupted before this call ran.")
    }

    /// The turn ends once all that it started has. With a reason, it fails.
    pub(super) fn stop(&mut self, failure: Option<String>) -> Decided {
        if self.state.turn.as_ref().is_some_and(|turn| !turn.stopping) {
            self.emit(TurnStopping { failure })?;
        }
        self.interrupt(String::new())
    }

    pub(super) fn end_stopping(&mut self) -> Decided {
        match self
            .state
            .turn
            .as_ref()
            .filter(|turn| turn.calls.is_empty() && turn.gate.is_none() && !self.state.family.holds())
        {
            Some(Turn { failure: Some(why), .. }) => self.finish_turn(TurnOutcome::Failed, why.clone()),
            Some(turn) => self.finish_turn(TurnOutcome::Interrupted, turn.text.clone()),
            None => Ok(()),
        }
    }

    pub(super) fn close_import(&mut self, mode: Mode) -> Decided {
        self.close_copy()?;
        self.emit(SessionImported {})?;
        // A file grants nothing: neither a mode nor further folders.
        self.emit(SessionUpdated {
            mode: Some(mode),
            add_dirs: Some(Vec::new()),
            roots: Some(Vec::new()),
            ..SessionUpdated::default()
        })
    }

    pub(super) fn close_fork(&mut self, from: SessionId, settings: SessionUpdated) -> Decided {
        self.close_copy()?;
        self.emit(SessionForked { from })?;
        self.emit(settings)
    }

    pub(super) fn withdraw_queue(&mut self) -> Decided {
        while let Some(queued) = self.state.queue.front() {
            self.emit(MessageWithdrawn { id: queued.message.id.clone() })?;
        }
        Ok(())
    }

    /// Ends whatever a copied log shows under way.
    fn close_copy(&mut self) -> Decided {
        self.withdraw_queue()?;
        self.titled(self.state.title.attempts, Err("the session was copied".into()), None)?;
        self.interrupt(String::new())?;
        self.abandon_running_calls("The session was copied while this call ran, so its outcome is unknown.")?;
        self.restored(Err("the session was copied".into()))?;
        self.finish_turn(
            TurnOutcome::Interrupted,
            self.state.turn.as_ref().map(|turn| turn.text.clone()).unwrap_or_default(),
        )
    }

    pub(super) fn fail_turn(&mut self, reason: String) -> Decided {
        if self.state.is_outside()
            || self.state.family.holds()
            || !self.state.calls().is_empty()
            || self.state.pending().next().is_some()
        {
            return self.stop(Some(reason));
        }
        self.interrupt_step(String::new())?;
        self.finish_turn(TurnOutcome::Failed, reason)
    }

    pub(super) fn finish_turn(&mut self, outcome: TurnOutcome, text: String) -> Decided {
        // A workflow's step may have timed out while the run asked about it.
        self.withdraw(|opened| opened.call_id.is_none())?;
        let Some(turn) = &self.state.turn else { return Ok(()) };
        let duration_ms = u64::try_from(self.world.now.since(turn.started_at).as_millis()).unwrap_or(u64::MAX);
        self.emit(TurnFinished { turn: self.state.turns, outcome, text, usage: turn.usage, duration_ms })
    }
}
