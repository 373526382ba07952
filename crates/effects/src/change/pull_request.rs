//! Opening a change's pull request, keeping its proof true, answering in it, and merging or closing it.

use drover_forges::{NewPull, Pull, text::signature};
use drover_protocol::{ActionOutcome, PullRequestState, WorktreeClosed};
use drover_requests::{Error, Result};

use super::activity::activity;
use super::{
    ChangeRunner,
    failure::{ActionResult, Failure},
    remote::{Remote, is_same},
    text::{Description, Proof, Redactor, has_proof, reply_text, with_proof},
};

impl ChangeRunner {
    pub(super) async fn open(&self, remote: &Remote) -> ActionResult {
        if let Some(pull) = self.find_pull(remote).await? {
            return Ok(opened(pull));
        }
        let checkout = self.checkout().await?;
        let facts = checkout.facts().await?;
        let redactor = self.redactor(&checkout, &facts).await?;
        // The clone's remote may have been changed since the session began, and then the number is another issue's.
        let issue = self.change.worktree.issue.as_ref().filter(|issue| is_same(&issue.repository, &remote.repository));
        let description = Description {
            template: facts.pull_request_template.as_deref(),
            task: self.task_to_show(),
            answer: &self.change.answer,
            issue: issue.map(|issue| issue.number),
        };
        let new = NewPull {
            branch: self.branch().to_owned(),
            base: self.base()?.to_owned(),
            title: self.title(&facts, &redactor),
            body: description.body(&self.proof().await?, &redactor),
        };
        match remote.api.open_pull(&new).await {
            Ok(pull) => Ok(opened(pull)),
            // The forge may have finished an earlier try meanwhile.
            Err(refusal @ drover_forges::Error::Refused(_)) => {
                Ok(opened(self.find_pull(remote).await?.ok_or(refusal)?))
            }
            Err(error) => Err(error.into()),
        }
    }

    /// The pull request that an earlier try has opened, in any state, or that a person has opened for this change.
    async fn find_pull(&self, remote: &Remote) -> ActionResult<Option<Pull>> {
        let base = self.base()?;
        let mut pulls = remote.api.pulls_from(self.branch()).await?;
        pulls.retain(|pull| pull.base == base && (pull.state == PullRequestState::Open || has_proof(&pull.body)));
        Ok(pulls.into_iter().min_by_key(|pull| pull.state != PullRequestState::Open))
    }

    /// The part of the task that a pull request may show.
    fn task_to_show(&self) -> &str {
        let task = self.change.task.as_str();
        if self.change.worktree.issue.is_some() {
            // The issue is the task, and is linked.
            ""
        } else if self.factory.session_settings.lineage.schedule_id.is_some() {
            // A webhook's payload may follow the first paragraph.
            task.split("\n\n").next().unwrap_or_default()
        } else {
            task
        }
    }

    /// Writes the proof, and changes the draft mark. A pull request is never marked ready before it has its proof.
    pub(super) async fn describe(&self, remote: &Remote, draft: Option<bool>) -> ActionResult {
        let proof = self.proof().await?;
        let redactor = self.own_redactor().await?;
        // The body is read as late as can be, since no forge can replace a part of it.
        let pull = self.pull(remote).await?;
        let is_open = pull.state == PullRequestState::Open;
        if is_open && draft == Some(true) && !pull.is_draft {
            remote.api.set_draft(pull.number, true).await?;
        }
        if let Some(body) = with_proof(&pull.body, &proof, &redactor) {
            remote.api.set_body(pull.number, &body).await?;
        }
        if is_open && draft == Some(false) && pull.is_draft {
            remote.api.set_draft(pull.number, false).await?;
        }
        Ok(ActionOutcome::Done)
    }

    pub(super) async fn reply(&self, remote: &Remote, key: &str, thread: Option<&str>, text: &str) -> ActionResult {
        let number = self.pull_number()?;
        let own_login = remote.api.own_login().await?;
        let comments = remote.api.pull_comments(number).await?;
        let mut own_comments = comments.iter().filter(|comment| comment.author.eq_ignore_ascii_case(&own_login));
        if own_comments.any(|comment| signature(&comment.text) == Some(key)) {
            return Ok(ActionOutcome::Done);
        }
        let text = reply_text(text, key, &self.own_redactor().await?);
        // If the thread has been deleted, the answer goes into the main conversation.
        let thread = thread.filter(|thread| comments.iter().any(|comment| comment.thread.as_deref() == Some(*thread)));
        remote.api.reply(number, thread, &text).await?;
        Ok(ActionOutcome::Done)
    }

    pub(super) async fn merge_pull_request(&self, remote: &Remote, commit: &str) -> ActionResult {
        let pull = self.pull(remote).await?;
        match pull.state {
            PullRequestState::Open => {}
            PullRequestState::Merged => return Ok(landed(pull)),
            PullRequestState::Closed => {
                return Err(Failure::Refused(format!("Nothing was merged because {} has been closed", pull.url)));
            }
        }
        if remote.git.branch_head(self.branch()).await?.as_deref() != Some(commit) {
            return Err(Failure::Refused(format!(
                "Nothing was merged because someone else changed the branch {} on the forge",
                self.branch()
            )));
        }
        if pull.head != commit {
            return Err(Failure::temporary(format!("{} does not show the latest push yet", pull.url)));
        }
        // The base may have moved while the forge ran its checks, and the forge would then merge an unchecked tree.
        if !self.change.is_merge_forced()
            && let Some(base) = remote.git.branch_head(&pull.base).await?
            && !self.checkout().await?.is_ancestor(&base, commit).await?
        {
            // An earlier try of this merge may be what has moved it.
            let pull = self.pull(remote).await?;
            return Ok(if pull.state == PullRequestState::Merged { landed(pull) } else { ActionOutcome::Behind });
        }
        let merged = remote.api.merge_pull(pull.number, commit).await;
        // Whatever the answer was, the pull request's state says whether it has been merged.
        let after = self.pull(remote).await;
        match (merged, after) {
            (_, Ok(pull)) if pull.state == PullRequestState::Merged => Ok(landed(pull)),
            (Err(error), _) => Err(error.into()),
            (Ok(()), Err(failure)) => Err(failure),
            (Ok(()), Ok(pull)) => Err(Failure::temporary(format!("The forge is still merging {}", pull.url))),
        }
    }

    pub(super) async fn close_pull_request(&self, remote: &Remote) -> ActionResult {
        let pull = match self.change.pull_request() {
            Some(_) => Some(self.pull(remote).await?),
            // A try at opening one may have succeeded, though its answer was lost.
            None => self.find_pull(remote).await?,
        };
        if let Some(pull) = pull.filter(|pull| pull.state == PullRequestState::Open) {
            remote.api.close_pull(pull.number).await?;
        }
        Ok(ActionOutcome::Done)
    }

    fn pull_number(&self) -> Result<u64> {
        let none = || Error::Conflict { code: "no_pull_request", detail: "the change has no pull request".into() };
        Ok(self.change.pull_request().ok_or_else(none)?.number)
    }

    /// The change's pull request, as the forge has it now.
    async fn pull(&self, remote: &Remote) -> ActionResult<Pull> {
        Ok(remote.api.pull(self.pull_number()?).await?)
    }

    async fn own_redactor(&self) -> Result<Redactor> {
        let checkout = self.checkout().await?;
        self.redactor(&checkout, &checkout.facts().await?).await
    }

    /// The proof of the commit that was pushed last.
    async fn proof(&self) -> Result<Proof> {
        self.meter.flush().await?;
        let pushed = self.change.own_commits().last();
        let commit = self.change.pull_request().map(|pull| &pull.commit).or(pushed).cloned().unwrap_or_default();
        let inspection = self.change.inspection.as_ref().filter(|it| it.is_committed && it.head == commit);
        Ok(Proof {
            tree: inspection.map(|inspection| inspection.tree.clone()),
            commit,
            checks: self.summary.checks.clone(),
            review: self.summary.review.clone(),
            warnings: self.summary.warnings.clone(),
            activity: activity(&self.factory.store, &self.factory.session).await?,
        })
    }
}

fn opened(pull: Pull) -> ActionOutcome {
    ActionOutcome::Opened { number: pull.number, url: pull.url, draft: pull.is_draft }
}

fn landed(pull: Pull) -> ActionOutcome {
    let closed = WorktreeClosed { merged: true, into: Some(pull.base), kept_in: None, kept_on: None };
    ActionOutcome::Landed { closed }
}
