//! What a change does next between turns. It follows from the state alone, so it is the same after a crash.

use drover_protocol::{
    Attention, AttentionKind, ChangeAction, ChangeEnded, ChangeRequest, ChangeRequested, MergeStopped, Timestamp,
    TurnStarted, WorktreeClosed, WorktreeCommand,
};

use super::{ChangeState, instructions::Repair, runs_project_commands};
use crate::session::{DecideResult, Decider, State};

/// A change's next step.
#[derive(Clone, Debug)]
pub(super) enum Next {
    Act(ChangeAction),
    /// Begin a turn that only runs this command.
    Run(WorktreeCommand),
    SendBack(Repair),
    Pause(Attention),
    AutoMerge,
    StopMerge(MergeStopped),
    /// Wait for the forge's checks, and stop the merge if they have not ended by this time.
    AwaitChecks(Timestamp),
    End(ChangeEnded),
    CloseWorktree(WorktreeClosed),
}

impl Next {
    pub fn pause(kind: AttentionKind, text: impl Into<String>) -> Self {
        Self::Pause(Attention { kind, text: text.into() })
    }

    pub fn stop_merge(reason: impl Into<String>) -> Self {
        Self::StopMerge(MergeStopped { reason: reason.into(), by_person: false })
    }
}

impl ChangeState {
    fn next_step(&self, is_scheduled: bool) -> Option<Next> {
        if let Some(ended) = self.end_on_forge() {
            return Some(Next::End(ended));
        }
        if let Some(paused) = &self.paused {
            return self.merge.as_ref().map(|_| Next::stop_merge(&paused.text));
        }
        if self.needs_inspection() {
            return None;
        }
        if let Some(conflict) = &self.conflict {
            return Some(self.send_back_step(Repair::of_conflict(conflict, self.base_name())));
        }
        if self.proof.is_check_wanted {
            return Some(Next::Run(WorktreeCommand::Verify));
        }
        if self.merge.is_some() {
            return self.next_merge_step();
        }
        self.next_publishing_step(is_scheduled)
            .or_else(|| self.next_following_step())
            .or_else(|| self.may_auto_merge().then_some(Next::AutoMerge))
    }

    /// The step that gives the agent something to mend, or that gives up if its rounds are used up.
    pub(super) fn send_back_step(&self, repair: Repair) -> Next {
        let used_up = match &self.merge {
            Some(merge) => merge.used_up_rounds(),
            None => self.following.used_up_rounds(),
        };
        let Some(rounds) = used_up else { return Next::SendBack(repair) };
        let text = format!(
            "{}, and the agent has used all {rounds} rounds. Send it a message that says what to do",
            repair.reason
        );
        if self.merge.is_some() { Next::stop_merge(text) } else { Next::pause(AttentionKind::NotMended, text) }
    }

    /// When a step may be taken. `None` means at once.
    fn due_time(&self, next: &Next) -> Option<Timestamp> {
        match next {
            Next::Act(_) => self.actions.retry_at,
            Next::AwaitChecks(until) => Some(*until),
            _ => None,
        }
    }
}

impl State {
    /// Whether the session has nothing under way, and no message that would begin a turn.
    pub(super) fn is_free_for_change(&self) -> bool {
        let has_message = self.messages.next_for_new_turn().is_some() && !self.is_worktree_busy();
        self.turn.is_none()
            && !has_message
            && self.undo.restoring.is_none()
            && self.steps.compaction.is_none()
            && self.change().is_some_and(|change| change.action.is_none())
    }

    pub(super) fn next_change_step(&self) -> Option<Next> {
        let change = self.change().filter(|_| self.is_free_for_change())?;
        let is_scheduled = self.settings.lineage.schedule_id.is_some();
        if change.ended.is_some() {
            let may_tear_down = self.turns > 0 && runs_project_commands(self.settings.mode);
            return change.next_ending_step(self.settings.worktree.is_some(), may_tear_down, is_scheduled);
        }
        if change.belongs_to_child {
            return None;
        }
        match change.next_step(is_scheduled)? {
            Next::SendBack(repair) if self.is_workflow_run() => {
                let text = format!("{}, and a workflow run has no agent that could fix it", repair.reason);
                Some(Next::pause(AttentionKind::NotMended, text))
            }
            next => Some(next),
        }
    }

    /// When time alone would make the change move.
    pub(in crate::session) fn change_wake_time(&self) -> Option<Timestamp> {
        self.change()?.due_time(&self.next_change_step()?)
    }
}

impl Decider<'_> {
    /// Takes the change's next step if it is due, and otherwise says where the change has come to rest.
    pub(in crate::session) fn next_change_move(&mut self) -> DecideResult {
        let is_waiting = self.state.change_wake_time().is_some_and(|due| due > self.world.now);
        match self.state.next_change_step() {
            Some(next) if !is_waiting => self.take_step(next),
            _ => self.state.unannounced_rest().map_or(Ok(()), |settled| self.emit(settled)),
        }
    }

    fn take_step(&mut self, next: Next) -> DecideResult {
        match next {
            Next::Act(action) => self.start_action(action),
            Next::Run(command) => self.emit(TurnStarted { turn: self.state.turns + 1, only_runs: Some(command) }),
            Next::SendBack(repair) => self.send_back(repair),
            Next::Pause(Attention { kind, text }) => self.pause_change(kind, text),
            Next::AutoMerge => self.emit(ChangeRequested { request: ChangeRequest::AutoMerge }),
            Next::StopMerge(stopped) => self.emit(stopped),
            Next::AwaitChecks(_) => {
                let reason = "The pull request was not merged because its checks did not end in time".to_owned();
                self.emit(MergeStopped { reason, by_person: false })
            }
            Next::End(ended) => self.emit(ended),
            Next::CloseWorktree(closed) => self.emit(closed),
        }
    }
}
