//! The turn of an external agent, such as Codex, and the life of its process.
//!
//! The agent runs its own loop. Its calls and requests become the same calls that the native agent's are, so the policy
//! and the inbox treat them alike. The session *attaches* a process, and then polls it. Each poll ends in a *sync*, an
//! event that records how far both sides have come, so a restarted server can go on from there.
//!
//! In a sync, `told` is how many entries of the history the agent has been sent, and `stopped` says that it waits for a
//! message. A call is `by_agent` if the agent runs it itself. `limits.repeats` watches for an agent that makes the same
//! calls again and again.
//!
//! A turn `has_answered` if the agent has stopped and has been told nothing since. It `has_nothing_open` if it has no
//! open call and no question about a limit. A call in `Phase::Ready` has not started yet.

mod events;
mod requests;
mod unavailable;

use std::ops::Range;

use drover_protocol::{
    AgentAttached, AgentEnded, AgentSynced, Purpose, RequestedAction, Role, SessionUpdated, ToolOutcome, Warning,
};
use serde_json::Value;

pub use self::requests::PendingRequest;
use super::{Call, DecideResult, Decider, FoldResult, NO_PARTIAL_TEXT, NO_TURN, Phase, State};
use crate::{Effect, Entry, PollKey, ToolResult};

/// How often the process may die in one turn.
pub const MAX_DEATHS: u32 = 3;
const RESTARTED: &str =
    "Your process was restarted, and any command that it was running has been ended. Go on with the task.";
const NOT_EXTERNAL: &str = "no external agent's turn is under way";

/// What the session knows of its external agent from one turn to the next.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ExternalState {
    pub process: Option<AgentAttached>,
    /// The state of the driver that translates for the process, as of the latest sync. Null before the first.
    pub driver_state: Value,
    /// The agent's own id for the conversation, by which a new process can resume it.
    pub thread: Option<String>,
    /// Counts syncs and lost processes, so that a report from before the latest can be dropped.
    syncs: u32,
    /// Whether the process has finished starting.
    is_ready: bool,
    /// The process's requests, until their answers have been sent.
    requests: Vec<PendingRequest>,
    /// The messages that it was sent while at work, and may not have read yet.
    unread: Vec<String>,
    /// Where the part of the history begins that the last turn did not send, since its prompt was removed.
    pub(super) unsent_from: Option<usize>,
}

impl ExternalState {
    /// Forgets the agent's own record, which is of another conversation now. The next process is given a transcript.
    pub(super) fn forget_conversation(&mut self) {
        *self = Self { syncs: self.syncs, ..Self::default() };
    }

    pub(super) fn end_turn(&mut self) {
        self.requests.clear();
    }
}

/// The part of a turn's state that only an external agent has.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct ExternalTurn {
    /// How many entries of the history the agent has been sent.
    sent_entries: usize,
    /// Whether it is at work on them.
    is_busy: bool,
    /// Whether it has a process in this turn.
    is_attached: bool,
    /// Whether the settings have changed since that process was attached.
    pub has_stale_settings: bool,
    /// Whether the process is being ended, as the only way to hold it while the turn waits for a person or a provider.
    is_pausing: bool,
    /// Whether the gateway has kept one of its model calls waiting in an outage. Restarting the agent clears this.
    has_held_call: bool,
    /// The change of agent that is to be made once the process has ended.
    pub successor: Option<SessionUpdated>,
    /// How often a process has been attached, and how often one has died.
    attachments: u32,
    deaths: u32,
    /// What a person allowed a process that had died. Each covers the same request from the next process, once.
    unused_approvals: Vec<RequestedAction>,
}

impl ExternalTurn {
    pub fn new(history_length: usize) -> Self {
        Self { sent_entries: history_length, ..Self::default() }
    }

    /// Asks for the process to be ended, if there is one. That does not count as a death.
    pub fn pause(&mut self) {
        if self.is_attached {
            self.is_pausing = true;
        }
    }
}

impl State {
    /// The index from which the history is to be sent to the external agent now. A message waits for the skills that it names.
    pub fn unsent_from(&self) -> Option<usize> {
        let is_expanding = self.turn.as_ref().is_some_and(|turn| turn.expansions.holds_message());
        if self.skills_request().is_some() || is_expanding { None } else { self.first_unsent() }
    }

    /// The index from which the history has yet to be sent to the external agent, if that part has anything for it.
    pub(super) fn first_unsent(&self) -> Option<usize> {
        let from = self.external_turn()?.sent_entries;
        let is_for_agent = |entry: &Entry| match entry {
            Entry::Message(message) => message.role != Role::Assistant,
            Entry::ContextChange(_) | Entry::Instruction(_) | Entry::Summary(_) => true,
            Entry::Result { .. } => false,
        };
        self.history.entries.get(from..)?.iter().any(|entry| is_for_agent(entry)).then_some(from)
    }

    /// Takes in that these entries have been removed from the history. If no more is sent in this turn, the next turn
    /// sends the notes that came with them.
    pub(super) fn keep_unsent_notes(&mut self, removed: Range<usize>) {
        let is_own_prompt = |external: &ExternalTurn| removed.start >= external.sent_entries;
        let Some(external) = self.external_turn_mut() else { return };
        if is_own_prompt(external) {
            self.external.unsent_from = Some(external.sent_entries);
        } else {
            external.sent_entries = external.sent_entries.saturating_sub(removed.len());
        }
    }

    /// Whether the external agent's process is to be ended: for good, or until a person has answered.
    pub fn must_end_process(&self) -> bool {
        self.is_stopping() || self.external_turn().is_some_and(|external| external.is_pausing)
    }

    /// Whether the turn is an external agent's that calls its provider under its own login, and not through the gateway.
    pub fn uses_own_login(&self) -> bool {
        self.external_turn().is_some() && self.settings.model.is_none()
    }

    pub(super) fn external_turn(&self) -> Option<&ExternalTurn> {
        self.turn.as_ref()?.driver.external()
    }

    pub(super) fn external_turn_mut(&mut self) -> Option<&mut ExternalTurn> {
        self.turn.as_mut()?.driver.external_mut()
    }

    pub(super) fn is_attached(&self) -> bool {
        self.external_turn().is_some_and(|external| external.is_attached)
    }

    pub(super) fn external_effect(&self) -> Option<Effect> {
        let turn = self.turn.as_ref().filter(|turn| turn.is_prepared() && turn.is_checkpointed)?;
        let external = turn.driver.external()?;
        let has_unsent = self.unsent_from().is_some();
        let has_work = !turn.has_answered || has_unsent;
        let needs_process = !external.is_attached || external.has_stale_settings;
        let is_at_rest = turn.has_nothing_open() && self.external.requests.is_empty() && !turn.is_stopping();
        let may_go_on = !self.waits_to_retry() && external.successor.is_none() && !self.waits_for_hooks();
        if needs_process && is_at_rest && has_work && may_go_on {
            Some(Effect::Attach { turn: self.turns, attempt: external.attachments })
        } else if external.is_attached && (has_work || external.is_pausing) {
            // Anything new to send changes the key. That makes it another effect, so the poll begins again.
            let key = PollKey {
                unsent_until: if has_unsent { self.history.entries.len() } else { 0 },
                answers_due: self.answers_due().count(),
                must_end_process: self.must_end_process(),
            };
            Some(Effect::Poll { syncs: self.external.syncs, key })
        } else {
            None
        }
    }

    pub(super) fn on_agent_attached(&mut self, attached: &AgentAttached) -> FoldResult {
        if self.external.process.as_ref().is_none_or(|old| old.process != attached.process) {
            self.forget_process()?;
        }
        let external = self.external_turn_mut().ok_or(NOT_EXTERNAL)?;
        external.is_attached = true;
        external.has_stale_settings = false;
        external.attachments += 1;
        self.external.process = Some(attached.clone());
        Ok(())
    }

    pub(super) fn on_agent_synced(&mut self, synced: &AgentSynced) -> FoldResult {
        self.external.syncs += 1;
        self.external.driver_state = synced.saved_state.clone();
        self.external.is_ready = synced.ready;
        if synced.thread.is_some() {
            self.external.thread.clone_from(&synced.thread);
        }
        self.external.requests.retain(|request| !synced.answered.contains(&request.call.id));
        if let Some(sent_entries) = synced.told {
            self.record_sent(sent_entries as usize)?;
        }
        if let Some(usage) = synced.usage {
            self.add_usage(usage);
            // With a model of Drover's, its calls go through the gateway and are metered there.
            if self.uses_own_login() {
                self.turn_mut()?.limits.add_unmetered(usage.input_tokens.saturating_add(usage.output_tokens));
            }
        }
        if synced.stopped {
            self.record_stop()?;
        }
        let has_answered = synced.stopped && self.first_unsent().is_none();
        self.turn_mut()?.has_answered = has_answered;
        Ok(())
    }

    /// Records that the agent has now been sent this many entries of the history, and is at work on them.
    fn record_sent(&mut self, sent_entries: usize) -> FoldResult {
        let external = self.turn.as_mut().and_then(|turn| turn.driver.external_mut()).ok_or(NOT_EXTERNAL)?;
        if external.is_busy {
            for entry in self.history.entries.get(external.sent_entries..sent_entries).unwrap_or_default() {
                if let Entry::Message(message) = &**entry
                    && message.role != Role::Assistant
                {
                    self.external.unread.push(message.text.clone());
                }
            }
        }
        external.sent_entries = sent_entries;
        external.is_busy = true;
        self.external.unsent_from = None;
        Ok(())
    }

    /// Records that the agent has stopped working, and waits for nothing.
    fn record_stop(&mut self) -> FoldResult {
        self.external_turn_mut().ok_or(NOT_EXTERNAL)?.is_busy = false;
        self.external.requests.clear();
        self.external.unread.clear();
        // Any call that the gateway still holds was not needed for the answer.
        self.steps.forget_failures();
        self.orphan_calls()
    }

    /// Marks the agent's calls as no longer awaited. Their results can then reach it only as notes.
    fn orphan_calls(&mut self) -> FoldResult {
        for call in &mut self.turn_mut()?.calls {
            // Only a call that Drover has made itself has a `call_origin`.
            call.is_orphan = call.call_origin.is_none();
        }
        Ok(())
    }

    pub(super) fn on_agent_ended(&mut self) -> FoldResult {
        let external = self.external_turn_mut().ok_or(NOT_EXTERNAL)?;
        if !external.is_pausing {
            external.deaths += 1;
        }
        external.is_pausing = false;
        if !self.external.is_ready && !self.is_stopping() {
            // It may have died because it could not resume its conversation, so the next process begins a new one.
            self.external.thread = None;
        }
        self.forget_process()
    }

    /// Forgets the process. What it had yet to be told goes into the history, for the next one.
    fn forget_process(&mut self) -> FoldResult {
        let lost = std::mem::take(&mut self.external);
        self.external.thread = lost.thread;
        self.external.syncs = lost.syncs + 1;
        for text in lost.unread {
            let note = format!("This was sent to you as you were stopped, and may not have reached you:\n{text}");
            self.pending_notes.push(note);
        }
        let turn = self.turn.as_mut().ok_or(NO_TURN)?;
        let is_stopping = turn.is_stopping();
        let external = turn.driver.external_mut().ok_or(NOT_EXTERNAL)?;
        external.is_attached = false;
        if external.is_busy {
            self.history.forget_new_instructions();
        }
        if is_stopping {
            return Ok(());
        }
        if external.is_busy {
            external.is_busy = false;
            self.history.add_instruction(RESTARTED.to_owned());
        }
        for request in &lost.requests {
            if let Some(result) = &request.result {
                self.history.add_instruction(requests::describe_result(&request.call, result));
            }
        }
        self.orphan_calls()
    }
}

impl Decider<'_> {
    pub(super) fn next_external_move(&mut self) -> DecideResult {
        let state = &*self.state;
        let Some(turn) = &state.turn else { return Ok(()) };
        let is_agents_work = |call: &&Call| call.call.by_agent && (call.phase == Phase::Ready || call.is_running());
        if !state.is_attached()
            && let Some(call) = turn.calls.iter().find(is_agents_work)
        {
            return self.finish_call(&call.call.id.clone(), result_without_process(call, turn.is_stopping()));
        }
        if turn.is_stopping() {
            let is_at_work = state.is_attached() && !turn.has_answered;
            return if is_at_work { Ok(()) } else { self.finish_stopping() };
        }
        if turn.is_prepared()
            && !turn.has_answered
            && let Some(reason) = state.exceeded_run_limit()
        {
            return self.reach_run_limit(reason);
        }
        let successor = turn.driver.external().and_then(|external| external.successor.as_ref());
        if self.has_passed(state.steps.retry_at) {
            // This ends the wait: the gateway makes the call that it holds again, or a new process is attached.
            self.start_step(Purpose::Reply)
        } else if !turn.is_prepared() || turn.skills.is_loading() {
            Ok(())
        } else if let Some(successor) = successor {
            let may_take_over = !state.is_attached() && turn.has_nothing_open();
            if may_take_over { self.emit(successor.clone()) } else { Ok(()) }
        } else if state.waits_for_hooks() {
            Ok(())
        } else if let Some(message) = state.messages.next_steering() {
            self.emit(message.clone())
        } else if !turn.has_answered
            && let Some(request) = self.skills_to_load()
        {
            self.emit(request)
        } else if !turn.has_nothing_open() {
            Ok(())
        } else if turn.has_answered {
            self.check_and_complete_turn()
        } else if let Some(response) = turn.limits.repeats.next_action() {
            self.respond_to_repeats(response)
        } else {
            Ok(())
        }
    }

    pub(super) fn handle_attach_result(
        &mut self,
        turn: u32,
        attempt: u32,
        result: Result<(AgentAttached, Vec<String>), String>,
    ) -> DecideResult {
        if self.state.external_effect() != Some(Effect::Attach { turn, attempt }) {
            return Ok(());
        }
        let (attached, warnings) = match result {
            Ok(found) => found,
            Err(why) => return self.fail_turn(why),
        };
        if self.state.external.process.as_ref() != Some(&attached) {
            self.interrupt_step(NO_PARTIAL_TEXT)?;
            self.warn(warnings)?;
        }
        self.emit(attached)
    }

    /// Whether a poll that began at this sync is still wanted.
    fn is_current_poll(&self, syncs: u32) -> bool {
        self.state.external.syncs == syncs && self.state.is_attached()
    }

    pub(super) fn handle_agent_exit(&mut self, syncs: u32, with_executor: bool, reason: String) -> DecideResult {
        if !self.is_current_poll(syncs) {
            return Ok(());
        }
        let was_ready = self.state.external.is_ready;
        let had_thread = self.state.external.thread.is_some();
        let was_intended = self.state.must_end_process();
        self.interrupt_step(NO_PARTIAL_TEXT)?;
        self.emit(AgentEnded { reason: reason.clone() })?;
        if was_intended {
            return Ok(());
        }
        let name = &self.state.settings.agent;
        if !was_ready && !had_thread && !with_executor {
            return self.fail_turn(format!("the agent {name} did not start: {reason}"));
        }
        let deaths = self.state.external_turn().map_or(0, |external| external.deaths);
        if deaths > MAX_DEATHS {
            return self
                .fail_turn(format!("the agent {name} stopped unexpectedly {deaths} times in this turn: {reason}"));
        }
        let what = if was_ready {
            "stopped unexpectedly, and will be resumed"
        } else if had_thread {
            "could not resume, so it is given a transcript"
        } else {
            "is being restarted"
        };
        self.emit(Warning { text: format!("the agent {name} {what}: {reason}") })
    }
}

/// The result for a call of the agent's whose process has gone.
fn result_without_process(call: &Call, is_turn_stopping: bool) -> ToolResult {
    if is_turn_stopping {
        ToolResult::new(ToolOutcome::Interrupted, "It was ended when the turn was.")
    } else if call.has_unused_approval() {
        let output = "The user has allowed it, but it has not run. Make the identical call again.";
        ToolResult::new(ToolOutcome::Interrupted, output)
    } else if call.phase == Phase::Ready && call.requested_action.is_some() {
        ToolResult::new(ToolOutcome::Interrupted, "It has not run, since the agent's process ended.")
    } else {
        let output = "The agent's process ended, so the outcome is unknown. Check before repeating it.";
        ToolResult::new(ToolOutcome::Unknown, output)
    }
}
