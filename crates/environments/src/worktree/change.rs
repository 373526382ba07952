//! What Drover does with the work in a worktree: it looks at it, commits it, brings it up to date and merges it.
//!
//! Each action may be run again after a crash. A refusal by git is an [`Error::Conflict`], and any other error may pass.
//! A *surprise* is a warning that stops a commit or a merge unless it is forced. A `check_command` is what the warnings
//! about the check are about.

use drover_exec::{Merge, UpdateFrom, WorktreeInspection, WorktreeOutcome};
use drover_protocol::{
    ActionOutcome, ChangeDiff, CheckWarning, CheckWarningKind, Inspection, Revert, SessionId, WorktreeClosed,
};
use drover_requests::{Error, Result};

use super::Checkout;

/// How many surprises, or paths that conflict, an outcome names.
const MAX_NAMED: usize = 20;
const MAX_CONFLICTS: usize = 200;

impl Checkout {
    /// Looks at the worktree, and changes nothing that the agent sees. The tree holds what a commit would.
    pub async fn inspect(&self, check_command: Option<&str>) -> Result<Inspection> {
        let found = self.workspace.executor.inspect_worktree(&self.request, check_command).await;
        found.map(to_api_inspection).map_err(|error| self.executor_error(error))
    }

    /// How the worktree differs from its base, as the inspection counts it. Secrets are not masked.
    pub async fn change_diff(&self) -> Result<ChangeDiff> {
        let found = self.workspace.executor.diff_worktree(&self.request, /* trusts_own_refs */ false).await;
        let found = found.map_err(|error| self.executor_error(error))?;
        Ok(ChangeDiff { tree: found.tree.clone(), diff: self.to_api_diff(found) })
    }

    /// Makes a file, or one hunk of it, as it is on the base.
    pub async fn revert(&self, revert: &Revert) -> Result<()> {
        let Revert { path, hunk, tree } = revert;
        let done = self.workspace.executor.revert_in_worktree(&self.request, path, hunk.as_deref(), tree).await;
        if done.map_err(|error| self.executor_error(error))? {
            return Ok(());
        }
        let detail = "the files have changed since that diff, so nothing was reverted; load the diff again".to_owned();
        Err(Error::Conflict { code: "stale_tree", detail })
    }

    /// The paths in which this worktree's files conflict with those of another session's.
    pub async fn conflicts_with(&self, other: &SessionId) -> Result<Vec<String>> {
        let found = self.workspace.executor.worktree_conflicts(&self.request, other.as_str()).await;
        let mut paths = found.map_err(|error| self.executor_error(error))?;
        paths.truncate(MAX_CONFLICTS);
        Ok(paths)
    }

    /// Commits what the worktree holds, which ends a merge that is under way. If the user wants commits signed, the
    /// agent's own are made again with a signature.
    ///
    /// It gives `Changed`, `Conflicted` while conflicts are left, or `Refused` for surprises.
    pub async fn commit(&self, message: &str, force: bool, check_command: Option<&str>) -> Result<ActionOutcome> {
        let done = self.workspace.executor.commit_worktree(&self.request, message, force, check_command).await;
        done.map(to_action_outcome).map_err(|error| self.executor_error(error))
    }

    /// Merges other commits into the worktree. It gives `Changed`, or `Conflicted` with the worktree untouched.
    pub async fn update(
        &self,
        source: UpdateFrom,
        is_dry_run: bool,
        check_command: Option<&str>,
    ) -> Result<ActionOutcome> {
        let done = self.workspace.executor.update_worktree(&self.request, source, is_dry_run, check_command).await;
        done.map(to_action_outcome).map_err(|error| self.executor_error(error))
    }

    /// Moves a worktree that holds no work, and its base point, to a commit that has been fetched.
    pub async fn start_from(&self, commit: &str) -> Result<()> {
        let done = self.workspace.executor.start_worktree_from(&self.request, commit).await;
        done.map_err(|error| self.executor_error(error))
    }

    /// Merges the work into the base branch in the user's repository. If a `tree` is given, the result must be that.
    ///
    /// It gives `Landed`, also if it has landed already, `Behind` for a conflict or another result, or `Refused`.
    pub async fn land(&self, title: &str, force: bool, tree: Option<&str>) -> Result<ActionOutcome> {
        let asked =
            Merge { title: title.to_owned(), is_forced: force, tree: tree.map(str::to_owned), ..Merge::default() };
        let plan = match self.merge(asked).await {
            Err(Error::Conflict { detail, .. }) => return Ok(ActionOutcome::Refused { error: detail }),
            other => other?,
        };
        Ok(if plan.is_merged {
            // `kept` are the files that git does not carry, and `kept_in` is the folder that they are moved to.
            let kept_in = (!plan.kept.is_empty()).then_some(plan.kept_in);
            ActionOutcome::Landed {
                closed: WorktreeClosed { merged: true, into: Some(plan.target), kept_in, kept_on: None },
            }
        } else if force || plan.surprises.is_empty() {
            ActionOutcome::Behind
        } else {
            refuse_surprises(&format!("Nothing was merged into {}", plan.target), &plan.surprises)
        })
    }
}

fn refuse_surprises(result: &str, surprises: &[String]) -> ActionOutcome {
    let reasons = surprises[..surprises.len().min(MAX_NAMED)].join("; ");
    ActionOutcome::Refused { error: format!("{result}: {reasons}. To continue anyway, use --force") }
}

fn to_action_outcome(outcome: WorktreeOutcome) -> ActionOutcome {
    match outcome {
        WorktreeOutcome::Done(inspection) => ActionOutcome::Changed { inspection: to_api_inspection(inspection) },
        WorktreeOutcome::Conflicted { mut paths, commit } => {
            paths.truncate(MAX_CONFLICTS);
            ActionOutcome::Conflicted { paths, commit }
        }
        WorktreeOutcome::Surprises(surprises) => refuse_surprises("Nothing was committed", &surprises),
    }
}

fn to_api_inspection(found: WorktreeInspection) -> Inspection {
    let WorktreeInspection { tree, head, is_committed, files, insertions, deletions, warnings } = found;
    let to_api_warning = |drover_exec::CheckWarning { kind, path, text }| {
        let kind = match kind {
            drover_exec::CheckWarningKind::TestDeleted => CheckWarningKind::TestDeleted,
            drover_exec::CheckWarningKind::TestSkipped => CheckWarningKind::TestSkipped,
            drover_exec::CheckWarningKind::TestWeakened => CheckWarningKind::TestWeakened,
            drover_exec::CheckWarningKind::CheckChanged => CheckWarningKind::CheckChanged,
        };
        CheckWarning { kind, path, text }
    };
    let warnings = warnings.into_iter().map(to_api_warning).collect();
    Inspection { tree, head, is_committed, files, insertions, deletions, warnings }
}
