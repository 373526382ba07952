//! What people and the server ask of a change, and what cancels a merge.

use drover_protocol::{
    ActionFinished, ActionOutcome, AttentionKind, ChangeEnded, ChangeInspected, ChangeOverlapped, ChangeRequest,
    ChangeRequested, ConflictingChange, Inspection, MergeStage, MergeStarted, MergeStopped, Message, MessageId,
    NoteAdded, Timestamp, WorktreeClosed,
};

use super::ChangeState;
use crate::{
    ChangeCommand, Refusal,
    session::{DecideResult, Decider},
};

impl ChangeState {
    pub(super) fn on_requested(&mut self, at: Timestamp, request: &ChangeRequest) {
        match request {
            ChangeRequest::AutoMerge => self.join_merge_queue(at, false, true),
            ChangeRequest::Merge { force } => {
                self.resume();
                self.join_merge_queue(at, *force, false);
            }
            ChangeRequest::PullRequest { force } => {
                self.resume();
                self.publishing.request(*force);
                self.following.give_up_overdue_checks();
            }
            ChangeRequest::Check => {
                // Asking for a check is no leave to take in somebody else's commit, or for more rounds.
                self.paused = None;
                self.settled = None;
                self.proof.is_check_wanted = true;
            }
            ChangeRequest::Revert { .. } => {
                self.resume();
                self.publishing.add_work();
            }
        }
    }

    /// Why a person's request cannot be taken, if it cannot.
    fn objection(&self, request: &ChangeRequest) -> Option<String> {
        match request {
            ChangeRequest::Merge { force: false } if self.merge.is_none() && !self.blockers().is_empty() => {
                Some(format!(
                    "Nothing was merged: {}. To check it again, run `drover check`. To merge it anyway, add --force",
                    self.blockers().join("; ")
                ))
            }
            ChangeRequest::PullRequest { .. } if self.worktree.base.is_none() => {
                Some("The change has no base branch because its worktree was created from a detached HEAD".to_owned())
            }
            ChangeRequest::Check if self.check_command().is_none() => Some(
                "The change has no check. Send it a message with --verify, or set `verify` in .drover/config.toml"
                    .into(),
            ),
            ChangeRequest::AutoMerge => Some("Only the auto_merge setting can request an automatic merge".to_owned()),
            _ => None,
        }
    }
}

impl Decider<'_> {
    pub(in crate::session) fn handle_change_command(&mut self, command: ChangeCommand) -> DecideResult {
        match command {
            ChangeCommand::Request(request) => self.request_for_change(request),
            ChangeCommand::StartMerge => {
                let merge = self.state.open_change().and_then(|change| change.merge.as_ref());
                let is_waiting = merge.is_some_and(|merge| merge.stage == MergeStage::Waiting);
                if is_waiting { self.emit(MergeStarted {}) } else { Ok(()) }
            }
            ChangeCommand::Inspected { revision, inspection } => self.take_outside_inspection(revision, inspection),
            ChangeCommand::Unreadable { revision, error } => self.take_failed_inspection(revision, error),
            ChangeCommand::Observed { pull, observed } => self.observe(&pull, observed),
            ChangeCommand::Mention(message) => self.accept_mention(message),
            ChangeCommand::Overlaps(overlaps) => self.record_overlaps(overlaps),
        }
    }

    /// Starts a turn at once, or refuses. A queued message could outlast the worktree, and run in the user's folder.
    fn accept_mention(&mut self, message: Message) -> DecideResult {
        if self.state.has_seen(&message.id) {
            return Ok(());
        }
        let change = self.state.open_change().ok_or(Refusal::NoChange)?;
        // A message would end the pause, which is for the change's owner to do.
        if change.paused.is_some() {
            return Err(Refusal::ChangeRefused("The change is waiting for your decision".to_owned()));
        }
        if self.state.turn.is_some() || self.state.undo.restoring.is_some() || self.state.is_worktree_busy() {
            return Err(Refusal::NotIdle);
        }
        self.accept_message(message, /* queue */ false)
    }

    fn request_for_change(&mut self, request: ChangeRequest) -> DecideResult {
        let change = self.state.open_change().ok_or(Refusal::NoChange)?;
        let is_agent_at_work = self.state.turn.as_ref().is_some_and(|turn| turn.driver.only_runs().is_none());
        let may_wait = match request {
            // It is opened when the turn has ended.
            ChangeRequest::PullRequest { .. } => true,
            ChangeRequest::Merge { .. } => change.merge.is_some(),
            _ => false,
        };
        if (is_agent_at_work && !may_wait) || self.state.undo.restoring.is_some() {
            return Err(Refusal::NotIdle);
        }
        if let Some(objection) = change.objection(&request) {
            return Err(Refusal::ChangeRefused(objection));
        }
        if let ChangeRequest::Revert { path } = &request {
            self.cancel_merge("a file was reverted")?;
            let text = format!("A person has taken back your changes to {path:?}, or some of them. Leave that so.");
            self.emit(NoteAdded { text })?;
        }
        self.emit(ChangeRequested { request })
    }

    /// Takes an inspection that the server has made by itself, which may show an edit by hand.
    fn take_outside_inspection(&mut self, revision: u32, inspection: Inspection) -> DecideResult {
        let Some(change) = self.state.open_change() else { return Ok(()) };
        let is_new = change.current_inspection() != Some(&inspection);
        if is_new && revision == change.revision && self.state.is_free_for_change() {
            self.emit(ChangeInspected { inspection: Some(inspection), error: None })?;
        }
        Ok(())
    }

    /// Takes the failure of such an inspection. Its files are no longer known, so its checks are stale.
    fn take_failed_inspection(&mut self, revision: u32, error: String) -> DecideResult {
        let Some(change) = self.state.open_change() else { return Ok(()) };
        if change.inspection_error.is_none() && revision == change.revision && self.state.is_free_for_change() {
            self.emit(ChangeInspected { inspection: None, error: Some(error) })?;
        }
        Ok(())
    }

    fn record_overlaps(&mut self, overlaps: Vec<ConflictingChange>) -> DecideResult {
        let Some(change) = self.state.open_change().filter(|change| change.overlaps != overlaps) else { return Ok(()) };
        let is_new = |other: &&ConflictingChange| change.overlaps.iter().all(|old| old.session_id != other.session_id);
        let describe = |other: &ConflictingChange| {
            let paths = other.paths.join(", ");
            format!("this change conflicts with that of the session {} in {paths}", other.session_id)
        };
        let warnings = overlaps.iter().filter(is_new).map(describe).collect();
        self.emit(ChangeOverlapped { overlaps })?;
        self.warn(warnings)
    }

    /// Takes the change out of the merge queue, unless it is too late for that.
    pub(in crate::session) fn cancel_merge(&mut self, why: &str) -> DecideResult {
        if self.state.change().is_some_and(|change| change.merge.is_some() && !change.is_landing()) {
            self.emit(MergeStopped { reason: format!("The merge was cancelled because {why}"), by_person: true })?;
        }
        Ok(())
    }

    /// Cancels a merge for a message that is not Drover's own. The merge was asked for the work as it was before.
    pub(in crate::session) fn cancel_merge_for(&mut self, message: &MessageId) -> DecideResult {
        if self.state.change().is_some_and(|change| change.is_own_message(message)) {
            return Ok(());
        }
        self.cancel_merge("the session received a new message")
    }

    /// Ends a change that is discarded, or that has been merged outside the queue. `seen_turns` is how many turns there
    /// were when the caller looked at its work.
    pub(in crate::session) fn end_change(&mut self, closed: WorktreeClosed, seen_turns: u32) -> DecideResult {
        let Some(change) = self.state.change() else { return Ok(()) };
        if let Some(ended) = change.ended.as_ref().filter(|ended| ended.closed.kept_on.is_some()) {
            // The person has now seen where the work is kept.
            let closed = WorktreeClosed { kept_on: None, ..ended.closed.clone() };
            return self.emit(ChangeEnded { closed, on_forge: ended.on_forge });
        }
        if self.state.settings.worktree.is_none() || change.is_being_removed() {
            return Ok(());
        }
        self.require_still_idle(seen_turns)?;
        if change.is_landing() {
            return Err(Refusal::NotIdle);
        }
        let closed = change.ended.as_ref().map_or(closed, |ended| ended.closed.clone());
        self.emit(ChangeEnded { closed, on_forge: false })
    }

    /// Stops all that a copy of a log shows under way for its change, since the original may have gone on.
    pub(in crate::session) fn abandon_change(&mut self, why: &str) -> DecideResult {
        let Some(change) = self.state.change() else { return Ok(()) };
        let has_open_work = change.merge.is_some() || (change.ended.is_none() && change.publishing.is_wanted);
        if change.action.is_some() {
            self.emit(ActionFinished { outcome: ActionOutcome::Refused { error: why.to_owned() }, retry_at: None })?;
        } else if !has_open_work {
            return Ok(());
        }
        if self.state.open_change().is_none() {
            return Ok(());
        }
        let text = format!("Drover stopped because {why}. Review the change, then merge it or run `drover pr`");
        self.pause_change(AttentionKind::Refused, text)
    }
}
