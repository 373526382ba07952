//! Pushing a change's branch to the forge, and deleting it there.
//!
//! Each write names the commit at which it expects the branch, so a commit that arrives meanwhile is never lost.

use drover_environments::Checkout;
use drover_protocol::{ActionOutcome, PullRequestState};

use super::{
    ChangeRunner,
    failure::{ActionResult, Failure},
    remote::Remote,
};

/// How the name of each branch that Drover makes begins.
const OWN_PREFIX: &str = "drover/";
/// How many of the user's unpushed commits a refusal names.
const MAX_NAMED_COMMITS: usize = 3;

impl ChangeRunner {
    pub(super) async fn push(&self, remote: &Remote, commit: &str, replaces: &[String], force: bool) -> ActionResult {
        self.require_own_branch(remote).await?;
        let pushed = ActionOutcome::Pushed { repository: remote.repository.clone() };
        let checkout = self.checkout().await?;
        let old_head = remote.git.branch_head(self.branch()).await?;
        if old_head.as_deref() == Some(commit) {
            return Ok(pushed);
        }
        self.require_open_pull_request(remote).await?;
        if let Some(head) = &old_head
            && !replaces.contains(head)
            && !checkout.is_ancestor(head, commit).await?
        {
            return Ok(ActionOutcome::Overtaken { head: head.clone() });
        }

        let mut remote_has = vec![self.fetch_base(remote, &checkout).await?];
        remote_has.extend(old_head.clone());
        self.require_no_secret(&checkout, commit, &remote_has).await?;
        let outgoing = checkout.outgoing(commit, &remote_has).await?;
        if !force && !outgoing.foreign_commits.is_empty() {
            return Err(self.refuse_foreign_commits(&outgoing.foreign_commits));
        }
        // A forge refuses a commit whose large files it lacks.
        if !outgoing.lfs_objects.is_empty() {
            for upload in remote.git.missing_lfs_objects(&outgoing.lfs_objects).await? {
                let content = checkout.lfs_object(&upload.oid).await?;
                remote.git.upload_lfs(upload, content).await?;
            }
        }
        self.move_branch(remote, old_head.as_deref(), Some(commit), Some(outgoing.pack)).await?;
        Ok(pushed)
    }

    pub(super) async fn delete_branch(&self, remote: &Remote, commits: &[String]) -> ActionResult {
        self.require_own_branch(remote).await?;
        if let Some(head) = remote.git.branch_head(self.branch()).await?
            && commits.contains(&head)
        {
            self.move_branch(remote, Some(&head), None, None).await?;
        }
        Ok(ActionOutcome::Done)
    }

    /// Moves the branch on the forge from `old` to `new`. `None` stands for no branch.
    async fn move_branch(
        &self,
        remote: &Remote,
        old: Option<&str>,
        new: Option<&str>,
        pack: Option<std::fs::File>,
    ) -> ActionResult<()> {
        let refusal = match remote.git.push(self.branch(), old, new, pack).await {
            Err(refusal @ drover_forges::Error::Refused(_)) => refusal,
            other => return Ok(other?),
        };
        // The forge may have finished an earlier try of this push meanwhile, or have taken somebody else's.
        let head = remote.git.branch_head(self.branch()).await?;
        if head.as_deref() == new {
            Ok(())
        } else if head.as_deref() == old {
            Err(refusal.into())
        } else {
            Err(Failure::temporary(format!("The branch {} changed on the forge during the push", self.branch())))
        }
    }

    /// Fails unless the branch is one of Drover's. An imported log could name any.
    async fn require_own_branch(&self, remote: &Remote) -> ActionResult<()> {
        let branch = self.branch();
        let is_base = self.change.worktree.base.as_deref() == Some(branch);
        if !branch.starts_with(OWN_PREFIX) || is_base || remote.api.default_branch().await? == branch {
            return Err(Failure::Refused(format!("Drover writes only to a change's own branch, not to {branch}")));
        }
        Ok(())
    }

    /// Fails if the pull request has ended. Work that was pushed then would count as published, and never be merged.
    async fn require_open_pull_request(&self, remote: &Remote) -> ActionResult<()> {
        let Some(pull) = self.change.pull_request() else { return Ok(()) };
        if remote.api.pull(pull.number).await?.state == PullRequestState::Open {
            return Ok(());
        }
        Err(Failure::Refused(format!("Nothing was pushed because {} is no longer open", pull.url)))
    }

    async fn require_no_secret(&self, checkout: &Checkout, commit: &str, remote_has: &[String]) -> ActionResult<()> {
        let masker = self.factory.masker().await?.with(&checkout.facts().await?.included_values);
        let Some(place) = checkout.find_secret(commit, remote_has, masker.secrets()).await? else { return Ok(()) };
        let outgoing = checkout.outgoing(commit, remote_has).await?;
        for tip in &outgoing.foreign_tips {
            if let Some(place) = checkout.find_secret(tip, remote_has, masker.secrets()).await? {
                let subjects: Vec<_> = outgoing.foreign_commits.iter().map(|subject| masker.mask(subject)).collect();
                return Err(Failure::Refused(format!(
                    "Nothing was pushed because a secret is in {}. It is in one of your commits that is not on the \
                     forge, and that the agent's work is based on: {}. Remove it from your commits, and start the \
                     task again",
                    masker.mask(&place),
                    name_commits(&subjects)
                )));
            }
        }
        Err(Failure::Refused(format!(
            "Nothing was pushed because a secret is in {}. Ask the agent to remove it from every commit on the \
             branch, not only from the last",
            masker.mask(&place)
        )))
    }

    fn refuse_foreign_commits(&self, subjects: &[String]) -> Failure {
        let base = self.change.worktree.base.as_deref().unwrap_or_default();
        let id = &self.factory.session;
        Failure::Refused(format!(
            "Nothing was pushed because it would publish commits of yours that are not in {base} on the forge: {}. \
             Push {base} and run `drover pr {id}`, or publish them with `drover pr {id} --force`",
            name_commits(subjects)
        ))
    }
}

/// The first few of some commits' subjects, for a message.
fn name_commits(subjects: &[String]) -> String {
    let mut named: Vec<_> = subjects.iter().take(MAX_NAMED_COMMITS).map(|subject| format!("{subject:?}")).collect();
    if subjects.len() > MAX_NAMED_COMMITS {
        named.push("and more".to_owned());
    }
    named.join(", ")
}
