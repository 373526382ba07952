//! GitLab. A repository is a *project*, a pull is a *merge request*, and a thread is a *discussion*.

mod checks;
mod wire;

use std::sync::Arc;

use async_trait::async_trait;
use drover_protocol::{PullRequestState, Timestamp};
use http::Method;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::api::{Api, encoded, encoded_time};
use crate::error::if_found;
use crate::lists::{Judgement, in_order, is_same_label, standing_verdicts};
use crate::title::GITLAB_MARKS;
use crate::{Comment, CommitCheck, Error, Forge, Issue, Labelling, NewPull, Pull, Result, Verdict, check_log};

/// The access level of the role Developer, which is the lowest that may push.
const DEVELOPER: u32 = 30;

pub(crate) struct GitLab {
    pub api: Arc<Api>,
}

impl GitLab {
    async fn project(&self) -> Result<wire::Project> {
        self.api.get("read the settings", self.api.url("")).await
    }

    fn request_url(&self, number: u64, rest: &str) -> String {
        self.api.url(&format!("/merge_requests/{number}{rest}"))
    }

    async fn merge_request(&self, number: u64) -> Result<wire::MergeRequest> {
        self.api.get(&format!("read merge request !{number}"), self.request_url(number, "")).await
    }

    async fn edit(&self, number: u64, fields: Value) -> Result<()> {
        let action = format!("update merge request !{number}");
        self.api.write::<IgnoredAny>(&action, Method::PUT, self.request_url(number, ""), fields).await.map(drop)
    }

    /// A confidential issue is left out, since its merge request would show it to all.
    async fn open_issues(&self, filter: &str) -> Result<Vec<Issue>> {
        let url = self.api.url(&format!("/issues?state=opened&{filter}"));
        let issues: Vec<wire::Issue> = self.api.list("read the issues", url).await?;
        Ok(issues.into_iter().filter(|issue| !issue.confidential).map(Into::into).collect())
    }

    async fn issue_notes(&self, issue: u64) -> Result<Vec<wire::Note>> {
        let url = self.api.url(&format!("/issues/{issue}/notes?order_by=created_at&sort=asc"));
        self.api.list(&format!("read the comments of #{issue}"), url).await
    }

    /// Says why a merge has failed. GitLab's own answer does not, but the merge request does.
    async fn explain_merge(&self, action: &str, number: u64, head: &str, error: Error) -> Result<Error> {
        let request = self.merge_request(number).await?;
        let status = self.api.quote(request.detailed_merge_status.as_deref().unwrap_or("unknown"));
        Ok(match error {
            // GitLab answers a missing right to merge as it does a bad token, but the token has just worked.
            Error::Denied(message) if message.contains("401 Unauthorized") => self.api.denied(
                action,
                "the token's user has no permission to merge into that branch; give it a role that has this \
                 permission, or merge by hand",
            ),
            Error::Refused(_) if request.is_busy() && request.sha.as_deref() == Some(head) => {
                self.api.unavailable(action, format_args!("it is not ready yet ({status})"))
            }
            Error::Refused(message) => Error::Refused(format!("{message}; its merge status is {status}")),
            other => other,
        })
    }
}

#[async_trait]
impl Forge for GitLab {
    async fn own_login(&self) -> Result<String> {
        let url = format!("{}/user", self.api.api_address);
        let ask = async { Ok(self.api.get::<wire::User>("read the token's user", url).await?.username) };
        self.api.cached_login(ask).await
    }

    async fn default_branch(&self) -> Result<String> {
        let branch = self.project().await?.default_branch;
        branch
            .ok_or_else(|| self.api.refused("read the default branch", "the repository is empty; push a branch first"))
    }

    async fn may_write(&self, login: &str) -> Result<bool> {
        // This has the members of its groups too. The query also finds names that are only alike.
        let url = self.api.url(&format!("/members/all?query={}", encoded(login)));
        let ask = async {
            let members: Vec<wire::Member> = self.api.list("read who may write", url).await?;
            Ok(members.iter().any(|member| {
                let is_active = member.state.as_deref().is_none_or(|state| state == "active");
                member.username.eq_ignore_ascii_case(login) && member.access_level >= DEVELOPER && is_active
            }))
        };
        self.api.cached_permission(login, ask).await
    }

    async fn pulls_from(&self, branch: &str) -> Result<Vec<Pull>> {
        let query = format!("state=all&source_branch={}&order_by=created_at&sort=desc", encoded(branch));
        let url = self.api.url(&format!("/merge_requests?{query}"));
        let requests: Vec<wire::MergeRequest> = self.api.list("read the merge requests", url).await?;
        Ok(requests.into_iter().filter(|request| request.is_from(branch)).map(Into::into).collect())
    }

    async fn pull(&self, number: u64) -> Result<Pull> {
        Ok(self.merge_request(number).await?.into())
    }

    async fn open_pull(&self, new: &NewPull) -> Result<Pull> {
        let title = GITLAB_MARKS.apply(&new.title, true);
        let body =
            json!({"source_branch": new.branch, "target_branch": new.base, "title": title, "description": new.body});
        let url = self.api.url("/merge_requests");
        self.api.write::<wire::MergeRequest>("open a merge request", Method::POST, url, body).await.map(Into::into)
    }

    async fn set_body(&self, number: u64, body: &str) -> Result<()> {
        self.edit(number, json!({"description": body})).await
    }

    async fn set_draft(&self, number: u64, is_draft: bool) -> Result<()> {
        let request = self.merge_request(number).await?;
        if request.draft == is_draft {
            return Ok(());
        }
        self.edit(number, json!({"title": GITLAB_MARKS.apply(&request.title, is_draft)})).await
    }

    async fn merge_pull(&self, number: u64, head: &str) -> Result<()> {
        let action = format!("merge !{number}");
        let mut body = json!({"sha": head});
        // The project decides between a merge commit and a fast-forward by itself.
        if matches!(self.project().await?.squash_option.as_deref(), Some("always" | "default_on")) {
            body["squash"] = true.into();
        }
        match self.api.write::<wire::MergeRequest>(&action, Method::PUT, self.request_url(number, "/merge"), body).await
        {
            Ok(request) if request.state() == PullRequestState::Merged => Ok(()),
            Ok(_) => Err(self.api.unavailable(&action, "the merge has not finished yet")),
            Err(error @ (Error::Refused(_) | Error::Denied(_))) => {
                Err(self.explain_merge(&action, number, head, error).await?)
            }
            Err(error) => Err(error),
        }
    }

    async fn close_pull(&self, number: u64) -> Result<()> {
        self.edit(number, json!({"state_event": "close"})).await
    }

    async fn pull_comments(&self, number: u64) -> Result<Vec<Comment>> {
        let action = format!("read the comments of !{number}");
        let discussions: Vec<wire::Discussion> =
            self.api.list(&action, self.request_url(number, "/discussions")).await?;
        Ok(in_order(discussions.into_iter().flat_map(wire::Discussion::into_comments).collect()))
    }

    async fn verdicts(&self, number: u64) -> Result<Vec<Verdict>> {
        let action = format!("read the reviews of !{number}");
        let approvals: wire::Approvals = self.api.get(&action, self.request_url(number, "/approvals")).await?;
        let reviewers: Vec<wire::Reviewer> = self.api.get(&action, self.request_url(number, "/reviewers")).await?;
        let approving = approvals.approved_by.into_iter().map(|approval| (approval.user.username, Judgement::Approves));
        let objecting = reviewers
            .into_iter()
            .filter(|reviewer| reviewer.state == "requested_changes")
            .map(|reviewer| (reviewer.user.username, Judgement::RequestsChanges));
        Ok(standing_verdicts(approving.chain(objecting)))
    }

    async fn reply(&self, number: u64, thread: Option<&str>, text: &str) -> Result<()> {
        let action = format!("comment on !{number}");
        let post = |rest: &str| {
            self.api.write::<IgnoredAny>(&action, Method::POST, self.request_url(number, rest), json!({"body": text}))
        };
        if let Some(thread) = thread {
            match post(&format!("/discussions/{}/notes", encoded(thread))).await {
                // The thread has been deleted.
                Err(Error::NotFound(_)) => {}
                outcome => return outcome.map(drop),
            }
        }
        post("/notes").await.map(drop)
    }

    async fn checks(&self, commit: &str) -> Result<Vec<CommitCheck>> {
        self.commit_checks(commit).await
    }

    async fn check_log(&self, check: &CommitCheck) -> Result<String> {
        let Some(job) = &check.log else { return Ok(String::new()) };
        check_log::download(&self.api, self.api.url(&format!("/jobs/{}/trace", encoded(job)))).await
    }

    async fn branch_head(&self, branch: &str) -> Result<Option<String>> {
        let url = self.api.url(&format!("/repository/branches/{}", encoded(branch)));
        let found: Option<wire::Branch> = if_found(self.api.get("read a branch", url).await)?;
        Ok(found.map(|branch| branch.commit.id))
    }

    async fn labelled_issues(&self, label: &str) -> Result<Vec<Issue>> {
        self.open_issues(&format!("labels={}", encoded(label))).await
    }

    async fn issues_changed_since(&self, since: Timestamp) -> Result<Vec<Issue>> {
        self.open_issues(&format!("updated_after={}", encoded_time(since))).await
    }

    async fn labelling(&self, issue: u64, label: &str) -> Result<Option<Labelling>> {
        let url = self.api.url(&format!("/issues/{issue}/resource_label_events"));
        let events: Vec<wire::LabelEvent> = self.api.list(&format!("read the history of #{issue}"), url).await?;
        let additions = events.into_iter().filter(|event| {
            event.action == "add" && event.label.as_ref().is_some_and(|added| is_same_label(&added.name, label))
        });
        let last = additions.max_by_key(|event| event.id);
        Ok(last.and_then(|event| Some(Labelling { login: event.user?.username, at: event.created_at })))
    }

    async fn issue_edited_at(&self, issue: u64) -> Result<Option<Timestamp>> {
        Ok(self.issue_notes(issue).await?.iter().filter_map(wire::Note::edit_time).max())
    }

    async fn issue_comments(&self, issue: u64) -> Result<Vec<Comment>> {
        Ok(in_order(self.issue_notes(issue).await?.into_iter().filter_map(wire::Note::into_comment).collect()))
    }
}
