//! The preview of a merge, and the merge of a child's worktree. That is made at once, with no queue: its target is the
//! parent's folder, whose own change is checked in its turn.
//!
//! A merge's `surprises` are reasons to stop it unless it is forced.

use drover_environments::to_api_change;
use drover_exec::MergePlan;
use drover_protocol::{MergePreview, Session, SessionId, WorktreeClosed};
use drover_requests::{Error, Result};
use drover_session::{Refusal, State};

use super::Sessions;

/// How many paths an error names.
const MAX_NAMED: usize = 20;

impl Sessions {
    /// What a merge would bring. It changes nothing. Secrets in names are hidden, as in a diff.
    pub async fn preview_merge(&self, id: &str) -> Result<MergePreview> {
        let (id, state) = self.replay(id).await?;
        let checkout = self.checkout(&id, &state).await?;
        let plan = checkout.merge(drover_exec::Merge { is_dry_run: true, ..merge_request(&state) }).await?;
        let MergePlan { target, tree, changes, commits, conflicts, surprises, kept, kept_in, .. } = plan;
        let changes = changes.into_iter().map(|file| to_api_change(checkout.folder(), file)).collect();
        let mut preview = MergePreview { into: target, tree, commits, changes, conflicts, surprises, kept, kept_in };
        let mut names: Vec<_> = preview.changes.iter_mut().map(|change| &mut change.path).collect();
        names.extend(preview.conflicts.iter_mut().chain(&mut preview.surprises).chain(&mut preview.kept));
        self.checkpoints(&id, &state).mask_texts(names).await?;
        Ok(preview)
    }

    /// Fails unless a worktree's files are those of the tree that a person was shown, if the request names one.
    pub(crate) async fn require_tree(&self, id: &SessionId, shown: Option<&str>) -> Result<()> {
        let Some(shown) = shown else { return Ok(()) };
        let (id, state) = self.replay(id.as_str()).await?;
        if self.checkout(&id, &state).await?.inspect(None).await?.tree == shown {
            return Ok(());
        }
        let detail = "the files have changed since they were shown, so nothing was done; review the diff again";
        Err(Error::Conflict { code: "stale_tree", detail: detail.to_owned() })
    }

    /// Merges a child's worktree, and removes it. `authors` are the session that asks for it and its ancestors, whose
    /// rewind can then take the merge back.
    pub(crate) async fn merge_child(
        &self,
        id: &str,
        is_forced: bool,
        authors: Vec<String>,
    ) -> Result<(Session, WorktreeClosed)> {
        let (id, state) = self.replay(id).await?;
        if let Some(ended) = state.change().and_then(|change| change.ended.as_ref()) {
            return Ok((self.finish_merge(&id, &state).await?, ended.closed.clone()));
        }
        let checkout = self.closable_checkout(&id, &state).await?;
        let plan = checkout.merge(drover_exec::Merge { is_forced, authors, ..merge_request(&state) }).await?;
        if !plan.is_merged {
            return Err(refusal(&plan, is_forced, &state));
        }
        // `kept` are the files that git does not carry, and `kept_in` is the folder that they are moved to.
        let kept_in = (!plan.kept.is_empty()).then_some(plan.kept_in);
        let closed = WorktreeClosed { merged: true, into: Some(plan.target), kept_in, kept_on: None };
        Ok((self.close_worktree(&id, &state, closed.clone()).await?, closed))
    }

    /// Answers a request to merge a change that has ended. If it was merged and its worktree is still there, this waits
    /// for that to go.
    pub(crate) async fn finish_merge(&self, id: &SessionId, state: &State) -> Result<Session> {
        // Closing it again would remove the work that it stays for.
        if let Some(attention) = self.store.change(id).await?.and_then(|change| change.attention)
            && state.settings.worktree.is_some()
        {
            return Err(Error::Conflict { code: "change_held_up", detail: attention.text });
        }
        match state.change().and_then(|change| change.ended.as_ref()) {
            Some(ended) if ended.closed.merged && state.settings.worktree.is_some() => {
                self.close_worktree(id, state, ended.closed.clone()).await
            }
            _ => Err(Refusal::NoChange.into()),
        }
    }
}

fn branch(state: &State) -> &str {
    state.settings.worktree.as_ref().map_or("", |worktree| &worktree.branch)
}

fn merge_request(state: &State) -> drover_exec::Merge {
    drover_exec::Merge { title: state.title().unwrap_or(branch(state)).to_owned(), ..Default::default() }
}

/// The error for a merge that was not made, because of surprises or conflicts.
fn refusal(MergePlan { target, conflicts, surprises, .. }: &MergePlan, is_forced: bool, state: &State) -> Error {
    if !surprises.is_empty() && !is_forced {
        let reasons = surprises[..surprises.len().min(MAX_NAMED)].join("; ");
        let detail = format!("Nothing was merged into {target}: {reasons}. To merge it anyway, force the merge");
        return Error::Conflict { code: "merge_surprise", detail };
    }
    let paths = conflicts[..conflicts.len().min(MAX_NAMED)].join(", ");
    let branch = branch(state);
    let detail = format!(
        "Nothing was merged: the work conflicts with {target} in {paths}. It is committed on the branch {branch}. Ask \
         the session to commit, merge {target} and resolve the conflicts; or run 'git merge {branch}' yourself, and \
         then discard the worktree"
    );
    Error::Conflict { code: "git_failed", detail }
}
