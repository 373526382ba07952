//! Which events make hooks fall due, and which make them needless.
//!
//! A session is *open* from the preparation of a turn until a person has left it and it has no work left.

use drover_protocol::{
    AgentSynced, ChangeSettled, ChangeStatus, CompactionReason, EventData, InteractionKind, InteractionOpened,
    LeaveReason, Message, Purpose, Role, ToolCall, ToolFinished, ToolOutcome, TurnFinished, TurnOutcome, TurnPrepared,
};

use super::{
    HookTrigger, Hooks, StartSource,
    trigger::{PROMPT_EXPANSION, PROMPT_SUBMIT, SESSION_START, TOOL_BATCH},
};
use crate::session::{Call, State};

impl Hooks {
    /// Takes in the calls of a reply, once all of them have their results.
    pub(in crate::session) fn add_batch(&mut self, calls: &[Call]) {
        if self.has(TOOL_BATCH) {
            let results = calls.iter().filter_map(|call| Some((call.call.clone(), call.result()?.clone())));
            self.add(HookTrigger::ToolBatch(results.collect()));
        }
    }

    /// Takes in a call whose hooks follow its result.
    pub(in crate::session) fn add_result(&mut self, call: ToolCall, result: &ToolFinished) {
        if matches!(result.outcome, ToolOutcome::Ok | ToolOutcome::Error) {
            self.add(HookTrigger::ToolResult(Box::new((call, result.clone()))));
        }
    }

    pub(super) fn guards_prompts(&self) -> bool {
        self.has(PROMPT_SUBMIT) || self.has(PROMPT_EXPANSION)
    }

    /// Makes the start hooks due, if the session has any and they have yet to run.
    fn add_start(&mut self, is_child: bool) {
        let Some(source) = self.next_start else { return };
        if self.due.iter().any(|due| matches!(due.trigger, HookTrigger::Start(_))) {
            return;
        }
        self.add(if is_child { HookTrigger::ChildStart } else { HookTrigger::Start(source) });
        if !is_child && !self.has(SESSION_START) {
            // A hook that is installed later finds a session that is under way.
            self.next_start = Some(StartSource::Resume);
        }
    }
}

impl State {
    /// Folds what an event means for the hooks. It reads the rest of the state from before that event.
    pub(in crate::session) fn fold_into_hooks(&mut self, event: &EventData) {
        match event {
            EventData::TurnPrepared(prepared) => self.begin_turns_hooks(prepared),
            EventData::TurnFinished(finished) if finished.only_runs.is_none() => self.end_turns_hooks(finished),
            EventData::TurnStopping(stopping) => {
                self.hooks.due.retain(|due| due.trigger.is_observed_only());
                let failure = stopping.failure.as_deref().unwrap_or_default();
                self.hooks.has_stopped_turn |= failure.starts_with(crate::STOPPED_BY_HOOK);
            }
            // A message that joins a prepared turn has been checked in the queue.
            EventData::MessageAdded(message)
                if self.turn.as_ref().is_some_and(|turn| !turn.is_prepared()) && self.is_prompt(message) =>
            {
                self.history.unchecked_prompts.push(message.id.clone());
            }
            EventData::MessageQueued(queued)
                if !queued.queue && self.has_prepared_agent() && self.is_prompt(&queued.message) =>
            {
                self.hooks.add(HookTrigger::Prompt(queued.message.id.clone()));
            }
            EventData::MessageWithdrawn(withdrawn) => {
                self.hooks.due.retain(|due| !matches!(&due.trigger, HookTrigger::Prompt(id) if *id == withdrawn.id));
            }

            EventData::StepStarted(started) => {
                self.hooks.last_fault = None;
                if started.purpose == Purpose::Summary {
                    // An interrupt cancels a summary by starting it, without waiting for its hooks.
                    self.hooks.due.retain(|due| !matches!(due.trigger, HookTrigger::BeforeCompaction { .. }));
                }
            }
            EventData::StepFailed(failed) => self.hooks.last_fault = Some((failed.cause, failed.status)),
            EventData::CompactionRequested(requested) => {
                let is_manual = requested.reason == CompactionReason::Requested;
                self.hooks.add(HookTrigger::BeforeCompaction { is_manual, focus: requested.focus.clone() });
            }
            EventData::HistoryCompacted(compacted) => {
                let request = self.steps.compaction.as_ref();
                let is_manual = request.is_some_and(|request| request.reason == CompactionReason::Requested);
                self.add_compaction_hooks(is_manual, &compacted.summary);
            }
            EventData::AgentSynced(synced) => self.add_agents_compaction(synced),
            EventData::SessionUpdated(changes) => {
                if let (Some(from), Some(to)) = (&self.settings.model, &changes.model)
                    && from != to
                {
                    self.hooks.add(HookTrigger::ModelSwitched { from: from.clone(), to: to.clone() });
                }
            }

            // A pre-review that decides opens an interaction and resolves it at once. Nobody is to be called for that.
            EventData::InteractionOpened(opened) => {
                let due_before = self.hooks.count;
                self.hooks.add(notification_of_interaction(opened));
                self.hooks.latest_question = (self.hooks.count > due_before).then(|| opened.id.clone());
            }
            EventData::InteractionResolved(resolved) if self.hooks.latest_question.as_ref() == Some(&resolved.id) => {
                if let Some(index) = self.hooks.due.iter().rposition(|due| due.trigger.is_notification()) {
                    self.hooks.due.remove(index);
                }
            }
            EventData::ChangeSettled(settled) if settled.needs_person => {
                self.hooks.add(notification_of_change(settled));
            }
            EventData::WorktreeClosed(_) => {
                if let Some(worktree) = &self.settings.worktree {
                    self.hooks.add(HookTrigger::WorktreeRemoved { path: worktree.path.clone() });
                }
            }

            EventData::SessionLeft(left) => self.hooks.left = Some(left.reason),
            EventData::SessionRewound(rewound) => self.take_back_hooks(rewound.turn),
            EventData::SessionForked(_) => self.hooks.start_over(StartSource::Fork),
            EventData::SessionImported(_) => self.hooks.start_over(StartSource::Resume),
            _ => {}
        }
        if !matches!(event, EventData::InteractionOpened(_)) {
            self.hooks.latest_question = None;
        }
    }

    /// Ends a session that has been left, once it has no work.
    pub(in crate::session) fn end_if_left(&mut self) {
        if self.turn.is_none()
            && self.messages.next_for_new_turn().is_none()
            && let Some(reason) = self.hooks.left.take()
        {
            self.hooks.add(HookTrigger::End(reason));
            self.hooks.is_open = false;
            self.hooks.next_start.get_or_insert(StartSource::Resume);
        }
    }

    fn is_child(&self) -> bool {
        !self.settings.lineage.ancestors.is_empty()
    }

    fn has_prepared_agent(&self) -> bool {
        self.active_turn().is_some_and(|turn| turn.is_prepared() && turn.driver.only_runs().is_none())
    }

    /// Whether a message is a prompt: a person's or a schedule's, and neither a parent's task nor Drover's own.
    fn is_prompt(&self, message: &Message) -> bool {
        let is_task = self.is_child() && message.from.is_some();
        let is_sent_back = self.change().is_some_and(|change| change.is_own_message(&message.id));
        message.role == Role::User && !is_task && !is_sent_back
    }

    fn begin_turns_hooks(&mut self, prepared: &TurnPrepared) {
        self.hooks.events.clone_from(&prepared.hook_events);
        // A turn is prepared a second time for a successor.
        self.hooks.due.retain(|due| !due.trigger.ends_with_turn());
        if !self.hooks.guards_prompts() {
            self.history.unchecked_prompts.clear();
        }
        if self.is_stopping() {
            return;
        }
        self.hooks.is_open = !self.is_child();
        if let Some(worktree) = &self.settings.worktree
            && self.hooks.worktree_turn.is_none()
        {
            self.hooks.add(HookTrigger::WorktreeCreated { path: worktree.path.clone() });
        }
        self.hooks.add_start(self.is_child());
        let steers = self.messages.steering().filter(|message| self.is_prompt(message)).map(|message| &message.id);
        let prompts: Vec<_> = self.history.unchecked_prompts.iter().chain(steers).cloned().collect();
        for id in prompts {
            self.hooks.add(HookTrigger::Prompt(id));
        }
    }

    fn end_turns_hooks(&mut self, finished: &TurnFinished) {
        // The end of a turn also drops its request for a summary.
        self.hooks.due.retain(|due| {
            !due.trigger.ends_with_turn() && !matches!(due.trigger, HookTrigger::BeforeCompaction { .. })
        });
        self.remove_unchecked_prompts();
        let (fault, status) = self.hooks.last_fault.take().unzip();
        let was_stopped_by_hook = std::mem::take(&mut self.hooks.has_stopped_turn);
        if self.is_child() {
            return;
        }
        match finished.outcome {
            TurnOutcome::Interrupted => self.hooks.add(HookTrigger::Interrupted),
            TurnOutcome::Failed if !was_stopped_by_hook => {
                self.hooks.add(HookTrigger::Failed { fault, status: status.flatten(), reason: finished.text.clone() });
            }
            TurnOutcome::Failed | TurnOutcome::Completed => {}
        }
        // No person leaves a schedule's run.
        if self.settings.lineage.schedule_id.is_some() && self.hooks.is_open {
            self.hooks.left = Some(LeaveReason::Other);
        }
    }

    fn add_compaction_hooks(&mut self, is_manual: bool, summary: &str) {
        if !self.is_child() {
            // A session that has been left is not started again by a summary, but by its next turn.
            self.hooks.next_start.get_or_insert(StartSource::Compact);
            if self.hooks.next_start == Some(StartSource::Compact) {
                self.hooks.add_start(false);
            }
        }
        self.hooks.add(HookTrigger::AfterCompaction { is_manual, summary: summary.to_owned() });
    }

    fn add_agents_compaction(&mut self, synced: &AgentSynced) {
        if synced.began_compaction {
            self.hooks.add(HookTrigger::AgentCompacting);
        }
        if synced.compacted {
            let is_manual = false;
            self.add_compaction_hooks(is_manual, "");
        }
    }

    /// Makes the hooks due again whose words and files a rewind to before `turn` has taken back.
    fn take_back_hooks(&mut self, turn: Option<u32>) {
        let Some(turn) = turn else { return };
        let hooks = &mut self.hooks;
        hooks.unsent_context.clear();
        if let Some((_, source)) = hooks.starts.iter().find(|(started_in, _)| *started_in >= turn) {
            hooks.next_start = Some(*source);
        }
        hooks.starts.retain(|(started_in, _)| *started_in < turn);
        hooks.worktree_turn.take_if(|created_in| *created_in >= turn);
    }
}

fn notification_of_interaction(opened: &InteractionOpened) -> HookTrigger {
    let kind = if opened.request.kind == InteractionKind::Form { "elicitation_dialog" } else { "permission_prompt" };
    let title = match opened.request.kind {
        InteractionKind::Approval => "Drover needs your permission",
        InteractionKind::Question | InteractionKind::Form => "Drover needs your answer",
    };
    HookTrigger::Notification { kind, title: title.to_owned(), message: format!("{title}: {}", opened.request.title) }
}

fn notification_of_change(settled: &ChangeSettled) -> HookTrigger {
    let (kind, title) = match settled.status {
        ChangeStatus::Ready => ("agent_completed", "A change is ready for your review"),
        _ => ("agent_needs_input", "A change needs you"),
    };
    let message = settled.attention.as_ref().map_or(title, |attention| &attention.text).to_owned();
    HookTrigger::Notification { kind, title: title.to_owned(), message }
}
