//! A change as people see it: its status, what it needs of them, and its entry in the list of changes.

use drover_protocol::{
    Attention, AttentionKind, ChangeAction, ChangeSettled, ChangeStatus, CheckResult, CheckWarning, SessionId,
    Timestamp, UpdateSource, WorktreeChange,
};

use super::{ChangeState, ending::final_status, next::Next};
use crate::session::State;

/// How much of the task and of the last answer a list shows.
const MAX_LISTED_BYTES: usize = 2000;

fn listed(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_LISTED_BYTES)].to_owned()
}

/// Whether an action only looks after a pull request, which stays in review meanwhile.
fn is_upkeep(action: &ChangeAction) -> bool {
    matches!(
        action,
        ChangeAction::Describe { .. }
            | ChangeAction::Reply { .. }
            | ChangeAction::Update { source: UpdateSource::ForgeBaseConflicts }
    )
}

impl ChangeState {
    pub(super) fn warnings(&self) -> &[CheckWarning] {
        self.inspection.as_ref().map_or(&[], |inspection| &inspection.warnings)
    }

    /// Drover's own check, and then the forge's.
    pub(super) fn check_results(&self) -> Vec<CheckResult> {
        self.own_check_result().into_iter().chain(self.forge_check_results()).collect()
    }

    /// Why a merge needs force.
    pub(super) fn blockers(&self) -> Vec<String> {
        [self.own_blockers(), self.forge_blockers()].concat()
    }

    /// The folder that names the user's repository.
    pub(super) fn repository_folder(&self) -> &str {
        self.worktree.repository.as_deref().unwrap_or(&self.worktree.origin)
    }
}

/// Where a change stands, and what it needs of a person.
struct Standing {
    status: ChangeStatus,
    attention: Option<Attention>,
    needs_person: bool,
    /// Whether Drover has more to do, and nothing that a person should know of holds that up.
    is_moving: bool,
}

impl State {
    /// The action that is under way, or that waits to be tried again.
    fn pending_action(&self, change: &ChangeState) -> Option<ChangeAction> {
        match (&change.action, self.next_change_step()) {
            (Some(started), _) => Some(started.action.clone()),
            (None, Some(Next::Act(action))) => Some(action),
            (None, _) => None,
        }
    }

    fn standing(&self, change: &ChangeState) -> Standing {
        let action = self.pending_action(change);
        let is_at_work = self.turn.is_some() || self.undo.restoring.is_some() || change.needs_inspection();
        let is_idle = !is_at_work && change.merge.is_none();
        let is_publishing = action.as_ref().is_some_and(|action| !is_upkeep(action));
        let attention = if let Some(paused) = &change.paused {
            Some(paused.clone())
        } else if let (Some(_), Some(error)) = (&action, &change.actions.error) {
            Some(Attention { kind: AttentionKind::Unreachable, text: error.clone() })
        } else if change.ended.is_some() {
            change.kept_work_attention()
        } else if !is_idle || is_publishing {
            None
        } else if let Some(error) = &change.inspection_error {
            let text = format!("The worktree cannot be read: {error}");
            Some(Attention { kind: AttentionKind::Unreachable, text })
        } else {
            change.following_attention()
        };

        let is_held_up = change.paused.is_some() || (action.is_some() && change.actions.error.is_some());
        let status = if let Some(ended) = &change.ended {
            final_status(ended)
        } else if is_at_work || (!is_held_up && (change.merge.is_some() || is_publishing)) {
            ChangeStatus::Working
        } else if change.pull_request().is_some() {
            ChangeStatus::InReview
        } else if change.has_unfinished_turn || change.has_failed_result() {
            ChangeStatus::Failed
        } else {
            ChangeStatus::Ready
        };
        let has_files = change.inspection.as_ref().is_some_and(|inspection| inspection.files > 0);
        let needs_person = match status {
            _ if attention.is_some() => true,
            ChangeStatus::Ready => has_files,
            // Whoever expects a pull request would otherwise wait for it in vain.
            ChangeStatus::Failed => has_files || change.publishing.is_wanted,
            _ => false,
        };
        let is_moving = !is_held_up && (action.is_some() || change.merge.is_some());
        Standing { status, attention, needs_person, is_moving }
    }

    /// The event that says where the change has come to rest, if it has and that is news.
    pub(super) fn unannounced_rest(&self) -> Option<ChangeSettled> {
        let change = self.change().filter(|change| !change.belongs_to_child)?;
        let has_begun = self.turns > 0 || change.ended.is_some();
        if !has_begun || !self.is_free_for_change() || change.needs_inspection() {
            return None;
        }
        let Standing { status, attention, needs_person, is_moving } = self.standing(change);
        let pull = change.pull_request();
        let mut settled = ChangeSettled {
            status,
            needs_person,
            attention,
            url: pull.map(|pull| pull.url.clone()),
            draft: pull.is_some_and(|pull| pull.draft),
            // Another tree alone is no news.
            tree: change.settled.as_ref().and_then(|settled| settled.tree.clone()),
        };
        if is_moving || change.settled.as_ref() == Some(&settled) {
            return None;
        }
        settled.tree = change.tree().map(str::to_owned);
        Some(settled)
    }

    /// The session's change as the API lists it. A child's is not listed.
    pub fn change_summary(&self, id: &SessionId, updated_at: Timestamp) -> Option<WorktreeChange> {
        let change = self.change().filter(|change| !change.belongs_to_child)?;
        let Standing { status, attention, needs_person, .. } = self.standing(change);
        let inspection = change.inspection.clone().unwrap_or_default();
        Some(WorktreeChange {
            session_id: id.clone(),
            status,
            needs_person,
            title: self.title().map(str::to_owned),
            task: listed(&change.task),
            answer: listed(&change.answer),
            environment: self.settings.environment.clone(),
            origin: change.worktree.origin.clone(),
            repository: change.repository_folder().to_owned(),
            base: change.worktree.base.clone(),
            branch: change.worktree.branch.clone(),
            tree: change.inspection.is_some().then_some(inspection.tree),
            files: inspection.files,
            insertions: inspection.insertions,
            deletions: inspection.deletions,
            checks: change.check_results(),
            review: change.review_result(),
            warnings: inspection.warnings,
            blockers: if status.is_open() { change.blockers() } else { Vec::new() },
            attention,
            overlaps: change.overlaps.clone(),
            merge: change.queued_merge(&self.settings.environment),
            wants_pull_request: change.publishing.is_wanted,
            pull_request: change.pull_request().cloned(),
            issue: change.worktree.issue.clone(),
            has_worktree: self.settings.worktree.is_some(),
            revision: change.revision,
            updated_at,
        })
    }
}
