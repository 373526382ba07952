//! A change's way through the merge queue: it is brought up to date, checked on the combined tree, and merged.
//!
//! The server says when a change is at the front. One that has a pull request is merged by the forge.

use std::time::Duration;

use drover_protocol::{
    Attention, AttentionKind, ChangeAction, CheckWarning, MergeStage, MergeStopped, QueuedMerge, Timestamp,
    UpdateSource, WorktreeCommand,
};

use super::{ChangeState, instructions::Repair, next::Next, proof::CheckState};
use crate::session::FoldResult;

/// How often one merge may go back to the agent.
const MAX_ROUNDS: u32 = 3;
/// How often one merge may find that its base has moved on.
const MAX_UPDATES: u32 = 10;
/// How long a change may stay at the front of the queue for the forge's checks.
const MAX_WAIT_FOR_CHECKS: Duration = Duration::from_hours(3);
const NO_MERGE: &str = "no merge has been asked for";

/// A merge that has been asked for, and has not ended.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Merging {
    pub is_forced: bool,
    /// Whether the setting `auto_merge` has asked for it, and no person.
    is_automatic: bool,
    pub stage: MergeStage,
    /// When it joined the queue, or joined it again.
    since: Timestamp,
    /// When it last reached the front.
    started_at: Timestamp,
    rounds: u32,
    updates: u32,
    /// Whether the base has commits that it must take in first.
    is_behind: bool,
    /// The warnings that the change had when the merge was asked for. Any other stops it.
    accepted_warnings: Vec<CheckWarning>,
}

impl Merging {
    /// The number of rounds, if no more may follow.
    pub fn used_up_rounds(&self) -> Option<u32> {
        (self.rounds >= MAX_ROUNDS).then_some(self.rounds)
    }
}

impl ChangeState {
    /// Whether a person has asked for a merge that skips the checks.
    pub fn is_merge_forced(&self) -> bool {
        self.merge.as_ref().is_some_and(|merge| merge.is_forced)
    }

    pub(super) fn join_merge_queue(&mut self, at: Timestamp, is_forced: bool, is_automatic: bool) {
        if let Some(merge) = &mut self.merge {
            merge.is_forced |= is_forced;
            merge.is_automatic &= is_automatic;
            return;
        }
        self.merge = Some(Merging {
            is_forced,
            is_automatic,
            stage: MergeStage::Waiting,
            since: at,
            started_at: at,
            rounds: 0,
            updates: 0,
            is_behind: false,
            accepted_warnings: self.warnings().to_vec(),
        });
    }

    pub(super) fn on_merge_started(&mut self, at: Timestamp) -> FoldResult {
        let merge = self.merge.as_mut().ok_or(NO_MERGE)?;
        merge.stage = MergeStage::Landing;
        merge.started_at = at;
        // A forge merges whatever it is given, so the change is brought up to date first. A local merge finds out.
        merge.is_behind |= self.publishing.pull_request.is_some() && !merge.is_forced;
        Ok(())
    }

    pub(super) fn on_merge_stopped(&mut self, stopped: &MergeStopped) -> FoldResult {
        let merge = self.merge.take().ok_or(NO_MERGE)?;
        self.conflict = None;
        if merge.is_automatic {
            self.following.auto_merge_refusal = Some(stopped.reason.clone());
        } else if !stopped.by_person && self.paused.is_none() {
            // A pause would keep the agent from answering reviewers, whose approval may be just what is missing.
            if self.pull_request().is_some() {
                self.following.dropped_merge = Some(stopped.reason.clone());
            } else {
                self.paused = Some(Attention { kind: AttentionKind::NotMerged, text: stopped.reason.clone() });
            }
        }
        Ok(())
    }

    pub(super) fn on_merge_behind(&mut self) {
        if let Some(merge) = &mut self.merge {
            merge.is_behind = true;
        }
    }

    pub(super) fn on_merge_updated(&mut self) {
        if let Some(merge) = &mut self.merge {
            merge.is_behind = false;
            merge.updates += 1;
        }
    }

    pub(super) fn leave_merge_queue_to_mend(&mut self) {
        if let Some(merge) = &mut self.merge {
            merge.stage = MergeStage::Mending;
            merge.rounds += 1;
        }
    }

    pub(super) fn rejoin_merge_queue(&mut self, at: Timestamp) {
        if let Some(merge) = &mut self.merge {
            merge.stage = MergeStage::Waiting;
            merge.since = at;
        }
    }

    pub(super) fn next_merge_step(&self) -> Option<Next> {
        let merge = self.merge.as_ref().filter(|merge| merge.stage == MergeStage::Landing)?;
        let force = merge.is_forced;
        let is_on_forge = self.pull_request().is_some();
        let Some(inspection) = self.committed() else { return Some(self.commit_step(force)) };
        if let Some(next) = self.next_adopting_step() {
            return Some(next);
        }
        if merge.is_behind && merge.updates >= MAX_UPDATES {
            let base = self.base_name();
            return Some(Next::stop_merge(format!(
                "Nothing was merged because {base} keeps getting new commits. Merge again"
            )));
        }
        if merge.is_behind {
            let source = if is_on_forge { UpdateSource::ForgeBase } else { UpdateSource::LocalBase };
            return Some(Next::Act(ChangeAction::Update { source }));
        }
        if !force && let Some(next) = self.next_proving_step(merge) {
            return Some(next);
        }
        if is_on_forge {
            return Some(self.next_forge_merge_step(merge, &inspection.head));
        }
        let is_checked = !force && self.check_command().is_some();
        Some(Next::Act(ChangeAction::Land { force, tree: is_checked.then(|| inspection.tree.clone()) }))
    }

    /// The next step towards a passing check on the present tree. `None` once nothing speaks against the merge.
    fn next_proving_step(&self, merge: &Merging) -> Option<Next> {
        if let Some(new) = self.warnings().iter().find(|warning| !merge.accepted_warnings.contains(warning)) {
            let reason = format!("Nothing was merged because the change weakens the check: {}", new.text);
            return Some(Next::stop_merge(reason));
        }
        if self.may_recheck() {
            return Some(Next::Run(WorktreeCommand::Verify));
        }
        if self.check_state() == CheckState::Failed {
            let command = self.check_command().unwrap_or_default();
            return Some(self.send_back_step(Repair::of_check(command, self.base_name(), self.proof.check_output())));
        }
        let blockers = self.own_blockers();
        (!blockers.is_empty()).then(|| Next::stop_merge(format!("Nothing was merged: {}", blockers.join("; "))))
    }

    /// The next step once the worktree is as it should be merged, at the commit `head`.
    fn next_forge_merge_step(&self, merge: &Merging, head: &str) -> Next {
        if let Some(next) = self.next_outward_step(head, merge.is_forced) {
            return next;
        }
        let merge_now = Next::Act(ChangeAction::MergePullRequest { commit: head.to_owned() });
        if merge.is_forced {
            return merge_now;
        }
        if self.following.has_feedback() {
            return Next::stop_merge(
                "The pull request was not merged because it had new comments. Read them, and merge again",
            );
        }
        if let Some(next) = self.next_following_step() {
            return next;
        }
        let blockers = self.forge_blockers();
        if !blockers.is_empty() {
            Next::stop_merge(format!("The pull request was not merged: {}", blockers.join("; ")))
        } else if self.have_forge_checks_ended() {
            merge_now
        } else {
            Next::AwaitChecks(merge.started_at + MAX_WAIT_FOR_CHECKS)
        }
    }

    /// The change's place in its queue. A branch on a forge has another queue than the user's own branch.
    pub(super) fn queued_merge(&self, environment: &str) -> Option<QueuedMerge> {
        let merge = self.merge.as_ref()?;
        let place = match self.pull_request() {
            Some(pull) => format!("{}/{}", pull.repository.forge, pull.repository.path),
            None => format!("{environment}:{}", self.repository_folder()),
        };
        let queue = format!("{place} {}", self.worktree.base.as_deref().unwrap_or_default());
        Some(QueuedMerge { queue, stage: merge.stage, since: merge.since, rounds: merge.rounds })
    }
}
