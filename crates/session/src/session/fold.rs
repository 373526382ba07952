//! Routes each event to the feature that folds it.
//!
//! The `Command…` events are about jobs, the `Agent…` events about an external agent's process, and `GuardianJudged` is
//! a check's verdict. `pending_notes` is text for the model that waits until it can join the history. `progress` is a
//! workflow's.

use drover_protocol::{EventData, Timestamp};

use super::{FoldResult, State, require};
use crate::Inconsistent;

impl State {
    /// Folds in the next event, which happened `at`.
    pub fn apply(&mut self, at: Timestamp, event: &EventData) -> Result<(), Inconsistent> {
        self.fold_into_hooks(event);
        self.fold_change(at, event).map_err(|reason| Inconsistent::new(event, reason))?;
        self.fold(at, event).map_err(|reason| Inconsistent::new(event, reason))?;
        // Notes which skills the event shows to be loaded.
        self.skills.record_use(event);
        self.record_expansion_call(at, event);
        // Only for a checkpoint of format 1: notes when work under it stops for a while, and when it goes on.
        self.undo.record_pause(at, event);
        self.deliver_instructions();
        self.deliver_pending_notes();
        self.deliver_hook_context();
        self.end_if_left();
        Ok(())
    }

    fn fold(&mut self, at: Timestamp, event: &EventData) -> FoldResult {
        match event {
            EventData::SessionUpdated(changes) => self.on_session_updated(changes),
            EventData::SessionImported(_) => self.on_session_imported(),
            EventData::SessionForked(forked) => self.on_session_forked(forked),
            // `fold_into_hooks` has taken it.
            EventData::SessionLeft(_) => {}
            EventData::TitleRequested(requested) => self.on_title_requested(requested),
            EventData::TitleSet(set) => self.on_title_set(set),

            EventData::MessageQueued(queued) => self.messages.enqueue(queued),
            EventData::MessageWithdrawn(withdrawn) => self.messages.dequeue(&withdrawn.id),
            EventData::MessageAdded(message) => self.on_message_added(message)?,
            // Only so many *droppable* notes wait. Beyond that, the oldest of them is dropped.
            EventData::NoteAdded(note) => self.pending_notes.push_droppable(note.text.clone()),

            EventData::TurnStarted(started) => self.on_turn_started(at, started)?,
            EventData::TurnPrepared(prepared) => self.on_turn_prepared(prepared)?,
            EventData::TurnWaiting(waiting) => self.turn_mut()?.waiting = Some(waiting.clone()),
            EventData::TurnHeld(held) => self.on_turn_held(held)?,
            EventData::TurnReleased(released) => self.turn_mut()?.limits.release(released),
            EventData::TurnStopping(stopping) => self.turn_mut()?.stopping = Some(stopping.clone()),
            EventData::TurnFinished(finished) => self.on_turn_finished(at, finished)?,

            EventData::SkillsRequested(requested) => self.on_skills_requested(requested)?,
            EventData::SkillsUpdated(updated) => self.on_skills_updated(updated)?,
            EventData::ExpansionStarted(started) => self.on_expansion_started(started)?,
            EventData::ExpansionFinished(finished) => self.on_expansion_finished(finished)?,
            EventData::InstructionsLoaded(loaded) => self.history.load_instructions(&loaded.files),
            EventData::StopChecked(checked) => self.on_stop_checked(checked)?,
            EventData::HooksRan(ran) => self.on_hooks_ran(ran)?,
            EventData::GuardianJudged(judged) => self.on_check_judged(judged)?,

            EventData::StepStarted(started) => self.on_step_started(started)?,
            EventData::StepFailed(failed) => self.on_step_failed(at, failed)?,
            EventData::CompactionRequested(requested) => self.on_compaction_requested(requested),
            EventData::HistoryCompacted(compacted) => self.on_history_compacted(compacted)?,
            EventData::HistoryElided(elided) => self.history.elide(&elided.calls),
            EventData::PlanUpdated(plan) => self.history.tasks = plan.tasks.as_slice().into(),

            EventData::CallMade(made) => self.on_call_made(made)?,
            EventData::CallCancelled(cancelled) => self.open_call_mut(&cancelled.call_id)?.is_cancelled = true,
            EventData::PolicyDecided(decided) => self.on_policy_decided(decided)?,
            EventData::ToolStarted(started) => self.on_tool_started(started)?,
            EventData::ToolFinished(finished) => self.on_tool_finished(finished)?,
            EventData::InteractionOpened(opened) => self.on_interaction_opened(opened)?,
            EventData::InteractionResolved(resolved) => self.on_interaction_resolved(resolved)?,
            EventData::HostReached(reached) => self.on_host_reached(reached),

            EventData::ChildStarted(child) => self.children.add(child),
            EventData::MessageSent(sent) => self.on_message_sent(sent)?,
            EventData::ChildStopping(stopping) => self.on_child_stopping(stopping)?,
            EventData::ChildAnswered(answer) => self.on_child_answered(answer)?,

            EventData::CommandDetached(command) => self.jobs.add(command),
            EventData::CommandEnding(ending) => self.on_command_ending(ending)?,
            EventData::CommandFinished(finished) => self.on_command_finished(finished)?,

            EventData::AgentAttached(attached) => self.on_agent_attached(attached)?,
            EventData::AgentAsked(asked) => self.on_agent_asked(asked)?,
            EventData::AgentSynced(synced) => self.on_agent_synced(synced)?,
            EventData::AgentEnded(_) => self.on_agent_ended()?,

            EventData::WorkflowStepped(stepped) => self.progress.on_stepped(stepped),
            EventData::WorkflowTried(tried) => self.progress.on_tried(tried)?,

            EventData::TurnCheckpointed(taken) => self.on_turn_checkpointed(taken)?,
            EventData::RewindStarted(started) => self.on_rewind_started(started)?,
            EventData::RewindFailed(_) => self.on_rewind_failed()?,
            EventData::SessionRewound(rewound) => self.on_session_rewound(rewound)?,
            EventData::FilesRestored(_) => self.on_files_restored(at)?,
            EventData::WorktreeClosed(closed) => self.on_worktree_closed(closed)?,

            // `fold_change` has taken these.
            EventData::ChangeInspected(_)
            | EventData::ChangeRequested(_)
            | EventData::ActionStarted(_)
            | EventData::ActionFinished(_)
            | EventData::PullRequestObserved(_)
            | EventData::ChangeSentBack(_)
            | EventData::ChangeOverlapped(_)
            | EventData::ChangePaused(_)
            | EventData::ChangeSettled(_)
            | EventData::ChangeEnded(_)
            | EventData::MergeStarted(_)
            | EventData::MergeStopped(_) => require(self.change.is_some(), "the session has no worktree")?,

            EventData::SessionCreated(_) => return Err("the session has been created already"),
            EventData::ScheduleProgressed(_) | EventData::ScheduleSaved(_) => return Err("the log is no schedule's"),
            EventData::EventDamaged(_) | EventData::EventRemoved(_) => return Err("the event's content is lost"),

            EventData::PolicyChanged(_)
            | EventData::NoteSent(_)
            | EventData::WarningRaised(_)
            | EventData::UsageRecorded(_)
            | EventData::BudgetReached(_)
            | EventData::EnvironmentFailed(_)
            | EventData::WatchFailed(_)
            | EventData::Unknown(_) => {}
        }
        Ok(())
    }
}
