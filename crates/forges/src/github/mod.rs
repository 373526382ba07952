//! GitHub and GitHub Enterprise. Its REST API is used for all that it can do.

mod checks;
mod graphql;
mod wire;

use std::sync::Arc;

use async_trait::async_trait;
use drover_protocol::Timestamp;
use http::Method;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::api::{Api, encoded, encoded_time};
use crate::error::if_found;
use crate::lists::{Judgement, in_order, is_same_label, standing_verdicts};
use crate::{Comment, CommitCheck, Error, Forge, Issue, Labelling, NewPull, Pull, Result, Verdict, title};

/// What GitHub says in a repository whose plan has no drafts.
const NO_DRAFTS: &[&str] = &["draft pull requests are not supported", "draft pull requests are not available"];
/// What it says if a rule of the base branch forbids one way to merge.
const OTHER_METHOD: &[&str] = &["not allowed", "merge commits", "merge method"];
/// What it says if a merge has met another.
const MERGE_RACE: &[&str] = &["base branch was modified", "merge already in progress"];

pub(crate) struct GitHub {
    pub api: Arc<Api>,
}

impl GitHub {
    async fn repository(&self) -> Result<wire::Repository> {
        self.api.get("read the settings", self.api.url("")).await
    }

    async fn read_pull(&self, number: u64) -> Result<wire::Pull> {
        self.api.get(&format!("read pull request #{number}"), self.api.url(&format!("/pulls/{number}"))).await
    }

    async fn edit_pull(&self, number: u64, fields: Value) -> Result<()> {
        let action = format!("update pull request #{number}");
        let url = self.api.url(&format!("/pulls/{number}"));
        self.api.write::<IgnoredAny>(&action, Method::PATCH, url, fields).await.map(drop)
    }

    async fn reviews(&self, number: u64) -> Result<Vec<wire::Review>> {
        let url = self.api.url(&format!("/pulls/{number}/reviews"));
        self.api.list(&format!("read the reviews of #{number}"), url).await
    }

    async fn open_issues(&self, filter: &str) -> Result<Vec<Issue>> {
        let url = self.api.url(&format!("/issues?state=open&{filter}"));
        let issues: Vec<wire::Issue> = self.api.list("read the issues", url).await?;
        Ok(issues.into_iter().filter(|issue| issue.pull_request.is_none()).map(Into::into).collect())
    }

    async fn issue_events(&self, issue: u64) -> Result<Vec<wire::IssueEvent>> {
        let url = self.api.url(&format!("/issues/{issue}/events"));
        self.api.list(&format!("read the history of #{issue}"), url).await
    }

    /// Tries each way to merge that the repository allows, since the rules of a branch may allow fewer.
    async fn merge_in_allowed_way(&self, number: u64, head: &str) -> Result<()> {
        let action = format!("merge pull request #{number}");
        let repository = self.repository().await?;
        let methods = [
            ("merge", repository.allow_merge_commit),
            ("squash", repository.allow_squash_merge),
            ("rebase", repository.allow_rebase_merge),
        ];
        let mut refusal =
            self.api.refused(&action, "no merge method is enabled for the repository; enable one in its settings");
        for (method, is_allowed) in methods {
            if is_allowed == Some(false) {
                continue;
            }
            let url = self.api.url(&format!("/pulls/{number}/merge"));
            let body = json!({"sha": head, "merge_method": method});
            match self.api.write::<IgnoredAny>(&action, Method::PUT, url, body).await {
                Err(error) if error.is_refusal_with(OTHER_METHOD) => refusal = error,
                outcome => return outcome.map(drop),
            }
        }
        Err(refusal)
    }
}

#[async_trait]
impl Forge for GitHub {
    async fn own_login(&self) -> Result<String> {
        let url = format!("{}/user", self.api.api_address);
        let ask = async { Ok(self.api.get::<wire::User>("read the token's user", url).await?.login) };
        self.api.cached_login(ask).await
    }

    async fn default_branch(&self) -> Result<String> {
        Ok(self.repository().await?.default_branch)
    }

    async fn may_write(&self, login: &str) -> Result<bool> {
        let url = self.api.url(&format!("/collaborators/{}/permission", encoded(login)));
        let ask = async {
            let found: Option<wire::Permission> = if_found(self.api.get("read who may write", url).await)?;
            Ok(found.is_some_and(|found| matches!(found.permission.as_str(), "admin" | "write")))
        };
        self.api.cached_permission(login, ask).await
    }

    async fn pulls_from(&self, branch: &str) -> Result<Vec<Pull>> {
        // The remote may still have the name of an earlier owner, which this filter does not know.
        let head = encoded(&format!("{}:{branch}", self.repository().await?.owner.login));
        let url = self.api.url(&format!("/pulls?state=all&head={head}&sort=created&direction=desc"));
        let pulls: Vec<wire::Pull> = self.api.list("read the pull requests", url).await?;
        Ok(pulls.into_iter().filter(|pull| pull.is_from(branch)).map(Into::into).collect())
    }

    async fn pull(&self, number: u64) -> Result<Pull> {
        Ok(self.read_pull(number).await?.into())
    }

    async fn open_pull(&self, new: &NewPull) -> Result<Pull> {
        let open = |is_draft: bool| {
            let title = title::shortened(&new.title);
            let body =
                json!({"head": new.branch, "base": new.base, "title": title, "body": new.body, "draft": is_draft});
            self.api.write::<wire::Pull>("open a pull request", Method::POST, self.api.url("/pulls"), body)
        };
        match open(true).await {
            Err(error) if error.is_refusal_with(NO_DRAFTS) => open(false).await.map(Into::into),
            outcome => outcome.map(Into::into),
        }
    }

    async fn set_body(&self, number: u64, body: &str) -> Result<()> {
        self.edit_pull(number, json!({"body": body})).await
    }

    async fn set_draft(&self, number: u64, is_draft: bool) -> Result<()> {
        let pull = self.read_pull(number).await?;
        if pull.draft == is_draft {
            return Ok(());
        }
        let (action, mutation) = if is_draft {
            (format!("make pull request #{number} a draft"), "convertPullRequestToDraft")
        } else {
            (format!("mark pull request #{number} ready"), "markPullRequestReadyForReview")
        };
        match self.mutate_pull(&action, mutation, &pull.node_id).await {
            Err(error) if is_draft && error.is_refusal_with(NO_DRAFTS) => Ok(()),
            outcome => outcome,
        }
    }

    async fn merge_pull(&self, number: u64, head: &str) -> Result<()> {
        let Err(error) = self.merge_in_allowed_way(number, head).await else { return Ok(()) };
        let mut will_pass = error.is_refusal_with(MERGE_RACE);
        if error.is_refusal_with(&["not mergeable"]) {
            // For a moment after each push, GitHub does not know yet.
            let pull = self.read_pull(number).await?;
            will_pass = pull.is_open() && pull.mergeable.is_none();
        }
        Err(if will_pass { error.into_unavailable() } else { error })
    }

    async fn close_pull(&self, number: u64) -> Result<()> {
        self.edit_pull(number, json!({"state": "closed"})).await
    }

    async fn pull_comments(&self, number: u64) -> Result<Vec<Comment>> {
        let mut comments = self.issue_comments(number).await?;
        let reviews = self.reviews(number).await?;
        let url = self.api.url(&format!("/pulls/{number}/comments"));
        let mut on_lines: Vec<wire::LineComment> =
            self.api.list(&format!("read the comments of #{number}"), url).await?;
        let (pending, submitted): (Vec<_>, Vec<_>) = reviews.into_iter().partition(wire::Review::is_pending);
        on_lines.retain(|comment| pending.iter().all(|review| comment.pull_request_review_id != Some(review.id)));
        comments.extend(submitted.into_iter().filter_map(wire::Review::into_comment));
        comments.extend(on_lines.into_iter().map(Into::into));
        Ok(in_order(comments))
    }

    async fn verdicts(&self, number: u64) -> Result<Vec<Verdict>> {
        Ok(standing_verdicts(self.reviews(number).await?.into_iter().filter_map(|review| {
            let judgement = match review.state.as_str() {
                "APPROVED" => Judgement::Approves,
                "CHANGES_REQUESTED" => Judgement::RequestsChanges,
                "DISMISSED" => Judgement::Dismissed,
                _ => return None,
            };
            Some((review.user?.login, judgement))
        })))
    }

    async fn reply(&self, number: u64, thread: Option<&str>, text: &str) -> Result<()> {
        let action = format!("comment on #{number}");
        let post = |path: String| {
            self.api.write::<IgnoredAny>(&action, Method::POST, self.api.url(&path), json!({"body": text}))
        };
        if let Some(thread) = thread {
            match post(format!("/pulls/{number}/comments/{}/replies", encoded(thread))).await {
                // The thread has been deleted, or the token's user is writing a review, which bars replies.
                Err(Error::NotFound(_) | Error::Refused(_)) => {}
                outcome => return outcome.map(drop),
            }
        }
        post(format!("/issues/{number}/comments")).await.map(drop)
    }

    async fn checks(&self, commit: &str) -> Result<Vec<CommitCheck>> {
        self.commit_checks(commit).await
    }

    async fn check_log(&self, check: &CommitCheck) -> Result<String> {
        self.log(check.log.as_deref().unwrap_or_default()).await
    }

    async fn branch_head(&self, branch: &str) -> Result<Option<String>> {
        let url = self.api.url(&format!("/branches/{}", encoded(branch)));
        let found: Option<wire::Branch> = if_found(self.api.get("read a branch", url).await)?;
        Ok(found.map(|branch| branch.commit.sha))
    }

    async fn labelled_issues(&self, label: &str) -> Result<Vec<Issue>> {
        self.open_issues(&format!("labels={}", encoded(label))).await
    }

    async fn issues_changed_since(&self, since: Timestamp) -> Result<Vec<Issue>> {
        self.open_issues(&format!("since={}", encoded_time(since))).await
    }

    async fn labelling(&self, issue: u64, label: &str) -> Result<Option<Labelling>> {
        let last = self.issue_events(issue).await?.into_iter().rfind(|event| {
            let name = event.label.as_ref().and_then(|label| label.name.as_deref());
            event.event == "labeled" && name.is_some_and(|name| is_same_label(name, label))
        });
        Ok(last.and_then(|event| Some(Labelling { login: event.actor?.login, at: event.created_at })))
    }

    async fn issue_edited_at(&self, issue: u64) -> Result<Option<Timestamp>> {
        let renamings = self.issue_events(issue).await?.into_iter().filter(|event| event.event == "renamed");
        let renamed_at = renamings.map(|event| event.created_at).max();
        Ok(renamed_at.max(self.body_edited_at(issue).await?))
    }

    async fn issue_comments(&self, issue: u64) -> Result<Vec<Comment>> {
        let url = self.api.url(&format!("/issues/{issue}/comments"));
        let comments: Vec<wire::Comment> = self.api.list(&format!("read the comments of #{issue}"), url).await?;
        Ok(in_order(comments.into_iter().map(Into::into).collect()))
    }
}
