//! The end of a change: its `teardown`, the removal of its worktree, and the cleaning up on the forge, in that order.

use std::collections::VecDeque;

use drover_protocol::{
    ActionOutcome, Attention, AttentionKind, ChangeAction, ChangeEnded, ChangeSettled, ChangeStatus, WorktreeClosed,
    WorktreeCommand,
};

use super::{ChangeState, next::Next};

/// How often cleaning up on the forge is tried, which takes about an hour.
const MAX_CLEANUP_FAILURES: u32 = 64;

/// How far the end of a change has come.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Ending {
    pub has_begun_teardown: bool,
    /// Whether the worktree has been removed, or is left for `gc`.
    is_removed: bool,
    /// The branch that keeps the work which the pull request did not have.
    kept_on: Option<String>,
    /// What is still to be done on the forge.
    cleanup: VecDeque<ChangeAction>,
}

impl Ending {
    pub fn on_removal(&mut self, keeps_work: bool, outcome: &ActionOutcome) {
        if let ActionOutcome::Removed { kept_on } = outcome {
            self.kept_on.clone_from(kept_on);
            self.is_removed = true;
        } else {
            // `gc` removes the worktree of a session that has closed it, and would lose the work that is to be kept.
            self.is_removed = !keeps_work;
        }
    }

    pub fn on_cleanup_done(&mut self) {
        self.cleanup.pop_front();
    }
}

/// Whether an action is not tried again after this many failures in a row. Nothing is lost without those that are not.
pub(super) fn is_given_up(action: &ChangeAction, failures: u32) -> bool {
    match action {
        ChangeAction::RemoveWorktree { keeps_work, .. } => !keeps_work,
        ChangeAction::ClosePullRequest | ChangeAction::DeleteBranch { .. } => failures >= MAX_CLEANUP_FAILURES,
        _ => false,
    }
}

pub(super) fn final_status(ended: &ChangeEnded) -> ChangeStatus {
    if ended.closed.merged { ChangeStatus::Merged } else { ChangeStatus::Discarded }
}

impl ChangeState {
    /// Whether it has ended, and nothing keeps its worktree from being removed.
    pub(super) fn is_being_removed(&self) -> bool {
        self.ended.is_some() && self.paused.is_none()
    }

    /// The note that a branch keeps work which was never merged, until a person has seen it.
    pub(super) fn kept_work_attention(&self) -> Option<Attention> {
        let branch = self.ended.as_ref()?.closed.kept_on.as_ref()?;
        let text = format!(
            "Some of this change's work is not in any pull request. It is on the branch {branch} in your repository. \
             Discarding this change removes it from the inbox and keeps that branch"
        );
        Some(Attention { kind: AttentionKind::NotMerged, text })
    }

    /// Takes in the end. It comes a second time if a person discards a change that has ended and still needs them.
    pub(super) fn on_ended(&mut self, ended: &ChangeEnded) {
        if self.ended.is_none() {
            self.ending.cleanup = self.cleanup_after(ended);
        }
        self.ended = Some(ended.clone());
        self.paused = None;
        self.merge = None;
        self.overlaps.clear();
        self.actions.forget_failures();
    }

    fn cleanup_after(&self, ended: &ChangeEnded) -> VecDeque<ChangeAction> {
        let mut actions = VecDeque::new();
        let mut commits = self.own_commits().to_vec();
        if commits.is_empty() {
            return actions;
        }
        if !ended.on_forge {
            actions.push_back(ChangeAction::ClosePullRequest);
        }
        // A pull request that was closed on the forge can be opened again only while it has its branch.
        let is_unwanted = !ended.on_forge && self.publishing.adopted_commit.is_none();
        if is_unwanted || (ended.on_forge && ended.closed.merged) {
            commits.extend(self.following.merged_commit().cloned());
            actions.push_back(ChangeAction::DeleteBranch { commits });
        }
        actions
    }

    pub(super) fn on_worktree_closed(&mut self, closed: &WorktreeClosed) {
        let ended = ChangeEnded { closed: closed.clone(), on_forge: self.ended.as_ref().is_some_and(|it| it.on_forge) };
        if self.ended.is_none() {
            // Logs of earlier releases have no `change.ended`. Nobody is to be notified of such an end now.
            self.settled = Some(ChangeSettled { status: final_status(&ended), ..ChangeSettled::default() });
        }
        self.ended = Some(ended);
    }

    pub(super) fn next_ending_step(&self, has_worktree: bool, may_tear_down: bool, is_scheduled: bool) -> Option<Next> {
        let ended = self.ended.as_ref().filter(|_| self.paused.is_none())?;
        if !has_worktree {
            return self.ending.cleanup.front().cloned().map(Next::Act);
        }
        if may_tear_down && self.worktree.teardown.is_some() && !self.ending.has_begun_teardown {
            return Some(Next::Run(WorktreeCommand::Teardown));
        }
        if !self.ending.is_removed {
            // The forge may have merged an earlier commit while the latest was being pushed.
            let merged = self.following.merged_commit().filter(|commit| self.publishing.knows(commit));
            let published = merged.map(String::as_str).or(self.publishing.pushed_commit()).map(str::to_owned);
            // Nobody has looked at a schedule's run that has changed no file, and it may still have made commits.
            let is_empty_run = is_scheduled && self.inspection.as_ref().is_some_and(|inspection| inspection.files == 0);
            let keeps_work = ended.on_forge || (is_empty_run && !ended.closed.merged);
            return Some(Next::Act(ChangeAction::RemoveWorktree { keeps_work, published }));
        }
        Some(Next::CloseWorktree(WorktreeClosed { kept_on: self.ending.kept_on.clone(), ..ended.closed.clone() }))
    }
}
