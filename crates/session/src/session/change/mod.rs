//! A *change*: a session's work in a worktree, from its base to its merge or discarding.
//!
//! Between turns, `next` works out the change's next step from its state alone, so a crash loses nothing. Most steps
//! are *actions*, such as a commit or a push, of which one is under way at a time. An *inspection* is a look at the
//! worktree's files. It is *current* until something happens that may have changed them.
//!
//! A child's change only has its `setup` and its end, since its parent reviews and merges it.

mod actions;
mod commands;
mod ending;
mod following;
mod instructions;
mod merging;
mod next;
mod proof;
mod publishing;
mod summary;
mod turns;

use drover_protocol::{
    ActionStarted, Attention, AttentionKind, ChangeEnded, ChangeInspected, ChangeSentBack, ChangeSettled,
    ConflictingChange, EventData, Inspection, Mode, SessionCreated, Timestamp, Worktree,
};

use self::{
    actions::Actions, ending::Ending, following::Following, instructions::Conflict, merging::Merging, proof::Proof,
    publishing::Publishing, turns::MendingOptions,
};
use super::{DecideResult, Decider, FoldResult, State};
use crate::Effect;

/// The part of a session's state that is about its change.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ChangeState {
    /// The session's worktree. It stays here after it has been closed.
    pub worktree: Worktree,
    /// Grows whenever the files may have changed.
    pub revision: u32,
    /// The latest inspection that has succeeded.
    pub inspection: Option<Inspection>,
    /// The action that is under way.
    pub action: Option<ActionStarted>,
    /// The start of the session's first message.
    pub task: String,
    /// The start of the agent's last answer, or why its turn did not complete.
    pub answer: String,
    /// Set once it has been merged or discarded.
    pub ended: Option<ChangeEnded>,
    belongs_to_child: bool,
    /// The revision of the latest inspection, and why that failed, if it did.
    inspected_revision: u32,
    inspection_error: Option<String>,
    /// The turn in which `setup` has succeeded.
    setup_turn: Option<u32>,
    /// Whether the agent's last turn was interrupted, or failed for another reason than its checks.
    has_unfinished_turn: bool,
    /// Why nothing more is done until a person asks.
    paused: Option<Attention>,
    /// A conflict that is to go back to the agent.
    conflict: Option<Conflict>,
    /// What the agent is mending now.
    mending: Option<ChangeSentBack>,
    mending_options: MendingOptions,
    proof: Proof,
    actions: Actions,
    merge: Option<Merging>,
    publishing: Publishing,
    following: Following,
    ending: Ending,
    overlaps: Vec<ConflictingChange>,
    /// What the latest `change.settled` has said, unless more work has been asked for since.
    settled: Option<ChangeSettled>,
}

impl ChangeState {
    /// The change of a new session, if that has a worktree.
    pub(super) fn new(settings: &SessionCreated) -> Option<Self> {
        let worktree = settings.worktree.clone()?;
        Some(Self {
            belongs_to_child: !settings.lineage.ancestors.is_empty(),
            proof: Proof::new(worktree.verify.clone()),
            publishing: Publishing::new(worktree.pull_request),
            worktree,
            ..Self::default()
        })
    }

    /// Whether it is one that people review, and has been neither merged nor discarded.
    fn is_open(&self) -> bool {
        !self.belongs_to_child && self.ended.is_none()
    }

    fn needs_inspection(&self) -> bool {
        self.is_open() && self.inspected_revision != self.revision
    }

    fn current_inspection(&self) -> Option<&Inspection> {
        if self.needs_inspection() || self.inspection_error.is_some() { None } else { self.inspection.as_ref() }
    }

    /// The git tree of the files as they are now, if that is known.
    fn tree(&self) -> Option<&str> {
        self.current_inspection().map(|inspection| inspection.tree.as_str())
    }

    /// The tree that a check which has just ended began on. No inspection is made while a check runs.
    pub(super) fn checked_tree(&self) -> Option<&str> {
        self.inspection.as_ref().filter(|_| self.inspection_error.is_none()).map(|inspection| inspection.tree.as_str())
    }

    /// The current inspection, if it shows that all has been committed.
    fn committed(&self) -> Option<&Inspection> {
        self.current_inspection().filter(|inspection| inspection.is_committed)
    }

    fn base_name(&self) -> &str {
        self.worktree.base.as_deref().unwrap_or("its base")
    }

    fn record_inspection(&mut self, inspection: &Inspection) {
        // A new revision drops any other look that began before this one ended.
        self.revision += 1;
        self.inspected_revision = self.revision;
        self.inspection = Some(inspection.clone());
        self.inspection_error = None;
    }

    fn on_inspected(&mut self, inspected: &ChangeInspected) {
        if let Some(inspection) = &inspected.inspection {
            self.record_inspection(inspection);
        } else {
            self.inspected_revision = self.revision;
            self.inspection_error = Some(inspected.error.clone().unwrap_or_default());
        }
    }

    /// Records that a person has asked for more, which lifts a pause and gives all limits a new start.
    fn resume(&mut self) {
        self.paused = None;
        self.conflict = None;
        self.settled = None;
        self.actions.forget_failures();
        self.proof.allow_rechecks();
        self.publishing.allow_adopting();
        self.following.start_over();
    }

    /// Folds an event that needs nothing of the session's other state.
    fn fold(&mut self, at: Timestamp, event: &EventData) -> FoldResult {
        match event {
            EventData::ChangeInspected(inspected) => self.on_inspected(inspected),
            EventData::ChangeRequested(requested) => self.on_requested(at, &requested.request),
            EventData::ActionStarted(started) => self.on_action_started(started)?,
            EventData::ActionFinished(finished) => self.on_action_finished(at, finished)?,
            EventData::PullRequestObserved(observed) => self.on_observed(observed),
            EventData::ChangeSentBack(sent) => self.on_sent_back(sent),
            EventData::ChangeOverlapped(overlapped) => self.overlaps.clone_from(&overlapped.overlaps),
            EventData::ChangePaused(paused) => self.on_paused(&paused.attention),
            EventData::ChangeSettled(settled) => self.settled = Some(settled.clone()),
            EventData::ChangeEnded(ended) => self.on_ended(ended),
            EventData::WorktreeClosed(closed) => self.on_worktree_closed(closed),
            EventData::MergeStarted(_) => self.on_merge_started(at)?,
            EventData::MergeStopped(stopped) => self.on_merge_stopped(stopped)?,
            EventData::SessionRewound(rewound) => self.on_rewound(rewound.turn),
            _ => {}
        }
        if self.is_open() && may_change_files(event) {
            self.revision += 1;
        }
        self.forget_published_work();
        Ok(())
    }

    fn on_paused(&mut self, attention: &Attention) {
        if attention.kind == AttentionKind::BaseFails {
            self.following.excuse_failures_of_base();
        }
        self.paused = Some(attention.clone());
    }
}

/// Whether a session in this mode runs the repository's own commands, which write to the worktree.
fn runs_project_commands(mode: Mode) -> bool {
    mode >= Mode::Ask
}

/// Whether the worktree's files may be others after this event than at the last inspection.
fn may_change_files(event: &EventData) -> bool {
    matches!(
        event,
        EventData::TurnStarted(_)
            | EventData::MessageAdded(_)
            | EventData::ToolFinished(_)
            | EventData::CommandFinished(_)
            | EventData::ChildAnswered(_)
            | EventData::StopChecked(_)
            | EventData::AgentEnded(_)
            | EventData::FilesRestored(_)
            | EventData::ChangeRequested(_)
    )
}

impl State {
    /// The session's change, if it has or had a worktree of its own.
    pub fn change(&self) -> Option<&ChangeState> {
        self.change.as_deref()
    }

    /// Whether the session's change has been merged or discarded. Its worktree may still be there.
    pub fn has_change_ended(&self) -> bool {
        self.change().is_some_and(|change| change.ended.is_some())
    }

    /// Folds what an event means for the change. It reads the rest of the state from before that event.
    pub(super) fn fold_change(&mut self, at: Timestamp, event: &EventData) -> FoldResult {
        self.fold_turn_into_change(at, event);
        self.change.as_mut().map_or(Ok(()), |change| change.fold(at, event))
    }

    /// Whether Drover is at work on the worktree, so that no turn or rewind may begin.
    pub(super) fn is_worktree_busy(&self) -> bool {
        let is_busy = |change: &ChangeState| change.action.is_some() || change.is_being_removed();
        self.settings.worktree.is_some() && self.change().is_some_and(is_busy)
    }

    pub(super) fn change_effect(&self) -> Option<Effect> {
        let change = self.change()?;
        if let Some(started) = &change.action {
            return Some(Effect::Act { number: started.number });
        }
        let is_between_turns = self.turn.is_none() && self.undo.restoring.is_none();
        let is_due = (is_between_turns && change.needs_inspection()) || self.do_checks_await_inspection();
        is_due.then_some(Effect::Inspect { revision: change.revision })
    }
}

impl Decider<'_> {
    pub(super) fn handle_inspection(&mut self, revision: u32, result: Result<Inspection, String>) -> DecideResult {
        if self.state.change_effect() != Some(Effect::Inspect { revision }) {
            return Ok(());
        }
        match result {
            Ok(inspection) => self.emit(ChangeInspected { inspection: Some(inspection), error: None }),
            Err(error) => self.emit(ChangeInspected { inspection: None, error: Some(error) }),
        }
    }
}
