//! The start and the end of an action, and the wait after one that could not be carried out.
//!
//! An action that fails for a passing reason is not kept. After the wait, the next step is worked out afresh.

use std::time::Duration;

use drover_protocol::{
    ActionFinished, ActionOutcome, ActionStarted, Attention, AttentionKind, ChangeAction, ChangeEnded, ChangePaused,
    Inspection, MergeStopped, Timestamp, UpdateSource, Warning,
};

use super::{ChangeState, instructions::Conflict, next::Next};
use crate::{
    backoff::exponential_delay,
    session::{DecideResult, Decider, FoldResult, require},
};

const FIRST_BACKOFF: Duration = Duration::from_secs(1);
/// The longest wait that a forge's rate limit can ask for.
const MAX_REQUESTED_WAIT: Duration = Duration::from_hours(1);
/// After this many failures in a row, a person is told.
const FAILURES_BEFORE_ATTENTION: u32 = 3;
/// How many commits in a row may leave files uncommitted, as they do if a program keeps writing.
const MAX_INCOMPLETE_COMMITS: u32 = 3;

/// How the change's actions have gone.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Actions {
    /// How many have begun, which is also the number of the latest.
    count: u32,
    /// How many in a row could not be carried out.
    failures: u32,
    /// No action begins before this time.
    pub retry_at: Option<Timestamp>,
    /// Why they fail, once a person should know.
    pub error: Option<String>,
    incomplete_commits: u32,
}

impl Actions {
    pub fn forget_failures(&mut self) {
        *self = Self { count: self.count, ..Self::default() };
    }
}

impl ChangeState {
    /// The step that commits what the worktree holds.
    pub(super) fn commit_step(&self, force: bool) -> Next {
        if self.actions.incomplete_commits < MAX_INCOMPLETE_COMMITS {
            return Next::Act(ChangeAction::Commit { force });
        }
        let text = "The worktree cannot be committed because its files keep changing. Stop the program that writes them, or \
             add them to .gitignore";
        Next::pause(AttentionKind::Refused, text)
    }

    /// Whether an action is under way after which the change may be merged.
    pub(super) fn is_landing(&self) -> bool {
        let action = self.action.as_ref().map(|started| &started.action);
        matches!(action, Some(ChangeAction::Land { .. } | ChangeAction::MergePullRequest { .. }))
    }

    pub(super) fn on_action_started(&mut self, started: &ActionStarted) -> FoldResult {
        require(self.action.is_none(), "an action is under way")?;
        require(started.number == self.actions.count + 1, "its number is not the next one")?;
        self.actions.count = started.number;
        self.actions.retry_at = None;
        match &started.action {
            // Whatever it reports, it may have happened.
            ChangeAction::Push { commit, .. } => self.publishing.add_own_commit(commit),
            ChangeAction::Describe { .. } => self.begin_describing(),
            ChangeAction::Update { source: UpdateSource::ForgeBaseConflicts } => self.following.begin_conflict_test(),
            _ => {}
        }
        self.action = Some(started.clone());
        Ok(())
    }

    pub(super) fn on_action_finished(&mut self, at: Timestamp, finished: &ActionFinished) -> FoldResult {
        let action = self.action.take().ok_or("no action is under way")?.action;
        if let ActionOutcome::Unavailable { error, needs_person, .. } = &finished.outcome {
            self.actions.failures += 1;
            self.actions.retry_at = finished.retry_at;
            if *needs_person || self.actions.failures >= FAILURES_BEFORE_ATTENTION {
                self.actions.error = Some(error.clone());
            }
            return Ok(());
        }
        self.actions.failures = 0;
        self.actions.error = None;
        let is_refused = matches!(finished.outcome, ActionOutcome::Refused { .. });
        match (&action, &finished.outcome) {
            (ChangeAction::RemoveWorktree { keeps_work, .. }, outcome) => self.ending.on_removal(*keeps_work, outcome),
            (ChangeAction::ClosePullRequest | ChangeAction::DeleteBranch { .. }, _) => self.ending.on_cleanup_done(),
            (ChangeAction::Reply { .. }, outcome) => self.following.on_reply_done(outcome),
            _ if is_refused => {}
            (ChangeAction::Update { source: UpdateSource::ForgeBaseConflicts }, outcome) => {
                self.following.end_conflict_test(matches!(outcome, ActionOutcome::Conflicted { .. }));
            }
            (_, ActionOutcome::Changed { inspection }) => self.on_worktree_changed(&action, inspection),
            (ChangeAction::Push { commit, .. }, ActionOutcome::Pushed { repository }) => {
                self.on_pushed(at, commit, repository);
            }
            (_, ActionOutcome::Overtaken { head }) => self.publishing.add_other_commit(head),
            (_, ActionOutcome::Opened { number, url, draft }) => self.publishing.on_opened(at, *number, url, *draft),
            (ChangeAction::Describe { draft }, _) => self.on_described(at, *draft),
            (_, ActionOutcome::Behind) => self.on_merge_behind(),
            _ => {}
        }
        if let ActionOutcome::Conflicted { paths, commit } = &finished.outcome {
            let source = if let ChangeAction::Update { source } = action { Some(source) } else { None };
            self.conflict = Some(Conflict { paths: paths.clone(), commit: commit.clone(), source });
        }
        Ok(())
    }

    fn on_worktree_changed(&mut self, action: &ChangeAction, inspection: &Inspection) {
        self.record_inspection(inspection);
        self.actions.incomplete_commits = if inspection.is_committed { 0 } else { self.actions.incomplete_commits + 1 };
        let ChangeAction::Update { source } = action else { return };
        self.proof.allow_rechecks();
        if *source == UpdateSource::ForgeBranch {
            self.publishing.on_adopted();
        } else {
            self.on_merge_updated();
        }
    }
}

impl Decider<'_> {
    pub(super) fn start_action(&mut self, action: ChangeAction) -> DecideResult {
        let Some(change) = self.state.change() else { return Ok(()) };
        self.emit(ActionStarted { number: change.actions.count + 1, action })
    }

    pub(in crate::session) fn handle_action_outcome(&mut self, number: u32, outcome: ActionOutcome) -> DecideResult {
        let Some(change) = self.state.change() else { return Ok(()) };
        let Some(started) = change.action.as_ref().filter(|started| started.number == number) else { return Ok(()) };
        let action = started.action.clone();
        let failures = change.actions.failures;
        let outcome = match outcome {
            ActionOutcome::Unavailable { error, .. } if super::ending::is_given_up(&action, failures + 1) => {
                ActionOutcome::Refused { error }
            }
            other => other,
        };
        let mut retry_at = None;
        if let ActionOutcome::Unavailable { wait_seconds, .. } = &outcome {
            let requested = Duration::from_secs(wait_seconds.unwrap_or(0).into()).min(MAX_REQUESTED_WAIT);
            retry_at = Some(self.world.now + exponential_delay(FIRST_BACKOFF, failures).max(requested));
        }
        self.emit(ActionFinished { outcome: outcome.clone(), retry_at })?;
        match outcome {
            ActionOutcome::Landed { closed } => {
                let on_forge = matches!(action, ChangeAction::MergePullRequest { .. });
                self.emit(ChangeEnded { closed, on_forge })
            }
            ActionOutcome::Refused { error } => self.handle_refused_action(&action, error),
            _ => Ok(()),
        }
    }

    fn handle_refused_action(&mut self, action: &ChangeAction, error: String) -> DecideResult {
        let Some(change) = self.state.change() else { return Ok(()) };
        let text = match action {
            ChangeAction::Reply { .. } => format!("an answer was not posted on the pull request: {error}"),
            ChangeAction::ClosePullRequest => format!("the pull request was not closed: {error}"),
            ChangeAction::DeleteBranch { .. } => format!("the change's branch was not deleted from the forge: {error}"),
            ChangeAction::RemoveWorktree { keeps_work: false, .. } => {
                format!("the worktree was not removed (`drover gc` removes it later): {error}")
            }
            ChangeAction::RemoveWorktree { .. } => {
                let text = format!(
                    "The worktree was kept because it may contain work that its pull request does not have: {error}. \
                     To remove it anyway, run `drover discard`"
                );
                return self.pause_change(AttentionKind::Refused, text);
            }
            // The change was discarded meanwhile.
            _ if change.ended.is_some() => return Ok(()),
            _ if change.merge.is_some() => return self.emit(MergeStopped { reason: error, by_person: false }),
            _ => return self.pause_change(AttentionKind::Refused, error),
        };
        self.emit(Warning { text })
    }

    pub(super) fn pause_change(&mut self, kind: AttentionKind, text: String) -> DecideResult {
        self.emit(ChangePaused { attention: Attention { kind, text } })
    }
}
