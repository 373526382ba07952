//! The hooks of a session's life: a user's commands that run at its start, on a prompt, around a compaction, and so on.
//!
//! A turn's preparation names the events for which the session has hooks. From then on, folding such an event puts a
//! [`HookTrigger`] in a queue (`due.rs`). One effect runs its hooks, and `hooks.ran` takes it out again. The agent waits
//! for most of them, one after another. Those that only observe hold nothing up.
//!
//! The hooks of a tool call are mostly part of that call, and `Stop` hooks are one of a turn's checks.

mod due;
mod trigger;

use drover_protocol::{
    CompactionReason, HooksRan, InteractionId, LeaveReason, Message, MessageId, MessageWithdrawn, SessionLeft,
    StepFault, Warning,
};

pub use self::trigger::{HookTrigger, StartSource};
use self::trigger::{PROMPT_EXPANSION, SESSION_END, SESSION_START};
use super::{DecideResult, Decider, FoldResult, MAX_REWIND, State};
use crate::{Effect, HookOutcome};

/// How many triggers may wait before further ones are left out. A prompt's never is.
const MAX_DUE: usize = 100;
/// How many texts may wait for the model. A new one then pushes out the oldest that is about tool calls.
const MAX_UNSENT: usize = 20;

/// What a session knows of its hooks.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Hooks {
    /// The events for which it had hooks when its latest turn was prepared.
    events: Vec<String>,
    /// The triggers whose hooks have yet to run, the oldest first.
    due: Vec<Due>,
    /// How many have fallen due, which is also the number of the latest.
    count: u32,
    /// What hooks have said that the model has yet to be shown.
    unsent_context: Vec<UnsentContext>,
    /// The prompts that are in the log, but were taken out of the conversation before any model saw them.
    removed_prompts: Vec<MessageId>,
    /// Set while the start hooks have yet to run.
    next_start: Option<StartSource>,
    /// The latest turns that began with them, so that a rewind can make them due again.
    starts: Vec<(u32, StartSource)>,
    /// The turn in which the hooks for a new worktree have passed.
    worktree_turn: Option<u32>,
    /// Whether the session has started, and has not ended since.
    is_open: bool,
    /// Set from when a person leaves the session until it has no work left.
    left: Option<LeaveReason>,
    /// Whether a hook has stopped the turn under way.
    has_stopped_turn: bool,
    /// Why the latest model call failed, if it did, with the provider's HTTP status.
    last_fault: Option<(StepFault, Option<u16>)>,
    /// The interaction that the latest event has opened, if hooks are to be notified of it.
    latest_question: Option<InteractionId>,
}

#[derive(Clone, Debug, PartialEq)]
struct Due {
    number: u32,
    trigger: HookTrigger,
}

#[derive(Clone, Debug, PartialEq)]
struct UnsentContext {
    text: String,
    is_about_calls: bool,
}

impl Hooks {
    pub fn new(source: StartSource) -> Self {
        Self {
            events: Vec::new(),
            due: Vec::new(),
            count: 0,
            unsent_context: Vec::new(),
            removed_prompts: Vec::new(),
            next_start: Some(source),
            starts: Vec::new(),
            worktree_turn: None,
            is_open: false,
            left: None,
            has_stopped_turn: false,
            last_fault: None,
            latest_question: None,
        }
    }

    /// Forgets what belongs to the original of a copied log.
    fn start_over(&mut self, source: StartSource) {
        let Self { events, count, removed_prompts, .. } = std::mem::replace(self, Self::new(source));
        self.events = events;
        self.count = count;
        self.removed_prompts = removed_prompts;
    }

    fn has(&self, event: &str) -> bool {
        self.events.iter().any(|known| known == event)
    }

    /// Puts a trigger in the queue, if the session has hooks for it.
    fn add(&mut self, trigger: HookTrigger) {
        let is_prompt = matches!(trigger, HookTrigger::Prompt(_));
        let has_hooks = self.has(trigger.event()) || (is_prompt && self.has(PROMPT_EXPANSION));
        if has_hooks && (is_prompt || self.due.len() < MAX_DUE) {
            self.count = self.count.saturating_add(1);
            self.due.push(Due { number: self.count, trigger });
        }
    }

    /// The oldest of the triggers that the agent waits for.
    fn next_awaited(&self) -> Option<&Due> {
        self.due.iter().find(|due| !due.trigger.is_observed_only())
    }

    fn add_context(&mut self, event: &str, context: &str) {
        let unsent = &mut self.unsent_context;
        if unsent.len() >= MAX_UNSENT {
            unsent.remove(unsent.iter().position(|unsent| unsent.is_about_calls).unwrap_or(0));
        }
        let text = format!("A {event} hook says:\n{context}");
        unsent.push(UnsentContext { text, is_about_calls: event.starts_with("PostTool") });
    }
}

impl State {
    /// What the hooks with this number are to be run for, if they are still due.
    pub fn hook_trigger(&self, number: u32) -> Option<&HookTrigger> {
        self.hooks.due.iter().find(|due| due.number == number).map(|due| &due.trigger)
    }

    /// The message that a [`HookTrigger::Prompt`] is about.
    pub fn prompt_to_check(&self, id: &MessageId) -> Option<&Message> {
        self.messages.find_queued(id).or_else(|| self.history.message(id))
    }

    /// Whether the session has `SessionStart` hooks, which may have left variables for its commands.
    pub fn has_start_hooks(&self) -> bool {
        self.hooks.has(SESSION_START)
    }

    /// Whether the hooks of something that has ended have yet to run, or will as soon as the turn has stopped.
    pub fn has_last_hooks_due(&self) -> bool {
        let is_ending = self.hooks.left.is_some() && self.is_stopping();
        is_ending || self.hooks.due.iter().any(|due| due.trigger.is_about_an_end())
    }

    /// The messages in the log that no model may be shown: those that their guards have blocked, or have never passed.
    pub fn withheld_prompts(&self) -> Vec<MessageId> {
        self.hooks.removed_prompts.iter().chain(&self.history.unchecked_prompts).cloned().collect()
    }

    /// Whether the history has a prompt that guards may still block. They are known only once a turn is prepared.
    pub(super) fn has_unchecked_prompt(&self) -> bool {
        !self.history.unchecked_prompts.is_empty()
    }

    /// Whether the agent has to wait for hooks before it goes on.
    pub(super) fn waits_for_hooks(&self) -> bool {
        self.hooks.next_awaited().is_some()
    }

    pub(super) fn hook_effects(&self) -> impl Iterator<Item = Effect> {
        let is_workspace_ready =
            || self.turn.as_ref().is_some_and(|turn| turn.is_checkpointed) && self.due_setup().is_none();
        let awaited = self.hooks.next_awaited().filter(|due| !due.trigger.is_set_up() || is_workspace_ready());
        // A notification's hook may wait for a person, as a dialog does, so the session's end does not queue behind it.
        let notification = self.hooks.due.iter().find(|due| due.trigger.is_notification());
        let end = self.hooks.due.iter().find(|due| due.trigger.is_about_an_end());
        [awaited, notification, end].into_iter().flatten().map(|due| Effect::RunHooks { number: due.number })
    }

    pub(super) fn on_hooks_ran(&mut self, ran: &HooksRan) -> FoldResult {
        let index = self.hooks.due.iter().position(|due| due.number == ran.number).ok_or("no such hooks are due")?;
        let trigger = self.hooks.due.remove(index).trigger;
        let is_blocked = ran.block.is_some();
        self.hooks.has_stopped_turn |= is_blocked && self.does_block_stop_turn(&trigger);
        match &trigger {
            HookTrigger::BeforeCompaction { .. } => {
                self.apply_hooks_to_compaction(ran);
                return Ok(());
            }
            HookTrigger::Prompt(id) if is_blocked => self.remove_prompt(id),
            HookTrigger::Prompt(id) => self.history.unchecked_prompts.retain(|unchecked| unchecked != id),
            HookTrigger::WorktreeCreated { .. } if !is_blocked => self.hooks.worktree_turn = Some(self.turns),
            HookTrigger::Start(_) | HookTrigger::ChildStart => self.record_start(&trigger),
            _ => {}
        }
        if let Some(context) = &ran.context {
            self.hooks.add_context(&ran.event, context);
        }
        Ok(())
    }

    /// Whether a block ends the turn. One of a steer, or of a prompt that an earlier turn has left, only drops that.
    fn does_block_stop_turn(&self, trigger: &HookTrigger) -> bool {
        match trigger {
            HookTrigger::Prompt(id) => self.turn.as_ref().is_some_and(|turn| turn.first_message.as_ref() == Some(id)),
            HookTrigger::WorktreeCreated { .. } | HookTrigger::ToolResult(_) | HookTrigger::ToolBatch(_) => true,
            _ => false,
        }
    }

    fn record_start(&mut self, trigger: &HookTrigger) {
        let hooks = &mut self.hooks;
        if let Some(source) = hooks.next_start.take()
            && trigger.is_set_up()
        {
            hooks.starts.drain(..hooks.starts.len().saturating_sub(MAX_REWIND));
            hooks.starts.push((self.turns, source));
        }
    }

    /// Cancels the summary that hooks have blocked, or adds what they have said to its instructions.
    fn apply_hooks_to_compaction(&mut self, ran: &HooksRan) {
        if ran.block.is_some() {
            self.steps.compaction = None;
        } else if let (Some(request), Some(context)) = (&mut self.steps.compaction, &ran.context) {
            let users = request.focus.take().unwrap_or_default();
            request.focus = Some(format!("{users}\n\n{context}").trim_start().to_owned());
        }
    }

    /// Takes a prompt that no model has seen out of all that a model could be shown later.
    fn remove_prompt(&mut self, id: &MessageId) {
        self.history.unchecked_prompts.retain(|unchecked| unchecked != id);
        let Some((message, removed)) = self.history.remove_message(id) else { return };
        self.hooks.removed_prompts.push(id.clone());
        self.keep_unsent_notes(removed);
        if let Some(change) = &mut self.change {
            change.forget_task(&message);
        }
        self.title.forget_if_cut_from(&message.text);
    }

    /// Removes the prompts that their guards have not passed. If no guard is known yet, the next turn checks them.
    pub(super) fn remove_unchecked_prompts(&mut self) {
        if self.hooks.guards_prompts() {
            for id in self.history.unchecked_prompts.clone() {
                self.remove_prompt(&id);
            }
        }
    }

    /// Moves what hooks have said into the history, once the agent is about to be asked for a reply anyway.
    pub(super) fn deliver_hook_context(&mut self) {
        if self.hooks.unsent_context.is_empty() || self.waits_for_hooks() || self.hooks.has_stopped_turn {
            return;
        }
        let Some(turn) = self.active_turn().filter(|turn| turn.is_prepared() && !turn.has_answered) else { return };
        let is_external = turn.driver.external().is_some();
        if !is_external && (self.steps.current.is_some() || !turn.calls.is_empty()) {
            return;
        }
        // An external agent does not wait for the hooks of its calls, and may be writing its answer by now. A message of
        // their own would make it answer twice, so their words go with the next one.
        let holds_back = is_external && self.first_unsent().is_none();
        let is_ready = |unsent: &mut UnsentContext| !(holds_back && unsent.is_about_calls);
        for unsent in self.hooks.unsent_context.extract_if(.., is_ready) {
            self.history.add_instruction(unsent.text);
        }
    }
}

impl Decider<'_> {
    pub(super) fn handle_hook_outcome(&mut self, number: u32, result: Result<HookOutcome, String>) -> DecideResult {
        let Some(trigger) = self.state.hook_trigger(number).cloned() else { return Ok(()) };
        let message_id = if let HookTrigger::Prompt(id) = &trigger { Some(id.clone()) } else { None };
        let HookOutcome { context, mut block, title, mut warnings } = result.unwrap_or_else(|error| {
            let why = format!("the {} hooks could not be run: {error}", trigger.event());
            // A guard fails closed.
            if message_id.is_some() {
                HookOutcome { block: Some(why), ..HookOutcome::default() }
            } else {
                HookOutcome { warnings: vec![why], ..HookOutcome::default() }
            }
        });
        if !trigger.can_be_blocked() {
            warnings.extend(block.take().map(|why| format!("a {} hook says: {why}", trigger.event())));
        }
        self.warn(warnings)?;
        let stops_turn = self.state.does_block_stop_turn(&trigger);
        let compaction_reason = self.state.steps.compaction.as_ref().map(|request| request.reason);
        let is_for_model = !trigger.is_observed_only() && trigger != HookTrigger::AgentCompacting && block.is_none();
        let context = context.filter(|_| is_for_model);
        self.emit(HooksRan { number, event: trigger.event().to_owned(), context, block: block.clone(), message_id })?;
        match block {
            Some(why) => self.act_on_block(trigger, &why, stops_turn, compaction_reason),
            None => self.take_hooks_title(title),
        }
    }

    fn act_on_block(
        &mut self,
        trigger: HookTrigger,
        why: &str,
        stops_turn: bool,
        compaction_reason: Option<CompactionReason>,
    ) -> DecideResult {
        match trigger {
            HookTrigger::Prompt(_) if stops_turn => self.fail_turn(format!("a hook blocked the message: {why}")),
            HookTrigger::Prompt(id) => {
                self.emit(Warning {
                    text: format!("a hook blocked a message, so the agent did not receive it: {why}"),
                })?;
                if self.state.messages.find_queued(&id).is_some() { self.emit(MessageWithdrawn { id }) } else { Ok(()) }
            }
            HookTrigger::BeforeCompaction { .. } => {
                let why = format!("a hook blocked it: {why}");
                if compaction_reason == Some(CompactionReason::Requested) || self.state.active_turn().is_none() {
                    self.emit(Warning { text: format!("the history could not be compacted: {why}") })
                } else {
                    self.go_on_without_summary(&why)
                }
            }
            _ => self.fail_turn(format!("a {} hook has stopped the turn: {why}", trigger.event())),
        }
    }

    /// Names the session as a hook has said, or else asks the model for a title, which had to wait for the prompt's hooks.
    fn take_hooks_title(&mut self, title: Option<String>) -> DecideResult {
        match title.as_deref().and_then(super::clean_title) {
            Some(title) if self.state.title() != Some(&title) => self.rename(title),
            None if self.state.active_turn().is_some_and(|turn| turn.is_prepared()) => self.request_first_title(),
            _ => Ok(()),
        }
    }

    /// Takes note that a person is done with the session, if any hook could tell.
    pub(super) fn leave(&mut self, left: SessionLeft) -> DecideResult {
        let hooks = &self.state.hooks;
        let has_hooks = hooks.has(SESSION_START) || hooks.has(SESSION_END);
        if has_hooks && hooks.is_open && hooks.left.is_none() { self.emit(left) } else { Ok(()) }
    }
}
