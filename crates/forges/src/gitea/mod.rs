//! Gitea. A pull is a draft while its title begins with `WIP:`.

mod access;
mod checks;
mod history;
mod wire;

use std::cmp::Reverse;
use std::sync::Arc;

use async_trait::async_trait;
use drover_protocol::Timestamp;
use http::Method;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::api::{Api, Paging, encoded, encoded_time};
use crate::error::if_found;
use crate::lists::{Judgement, in_order, is_same_label, standing_verdicts};
use crate::title::GITEA_MARKS;
use crate::{Comment, CommitCheck, Error, Forge, Issue, Labelling, NewPull, Pull, Result, Verdict};

/// How many closed pulls are searched for a branch, since Gitea has no filter for that. The latest come first.
const SEARCHED_CLOSED_PULLS: usize = 100;

pub(crate) struct Gitea {
    pub api: Arc<Api>,
}

impl Gitea {
    async fn repository(&self) -> Result<wire::Repository> {
        self.api.get("read the settings", self.api.url("")).await
    }

    fn pull_url(&self, number: u64, rest: &str) -> String {
        self.api.url(&format!("/pulls/{number}{rest}"))
    }

    async fn read_pull(&self, number: u64) -> Result<wire::Pull> {
        self.api.get(&format!("read pull request #{number}"), self.pull_url(number, "")).await
    }

    async fn edit_pull(&self, number: u64, fields: Value) -> Result<wire::Pull> {
        self.api
            .write(&format!("update pull request #{number}"), Method::PATCH, self.pull_url(number, ""), fields)
            .await
    }

    /// Takes the mark out of a pull's title if it has made no draft, as on a server that is set to other marks.
    async fn without_unknown_mark(&self, pull: wire::Pull) -> Result<wire::Pull> {
        if pull.draft {
            return Ok(pull);
        }
        self.edit_pull(pull.number, json!({"title": GITEA_MARKS.apply(&pull.title, false)})).await
    }

    async fn reviews(&self, number: u64) -> Result<Vec<wire::Review>> {
        self.api.list(&format!("read the reviews of #{number}"), self.pull_url(number, "/reviews")).await
    }

    /// The review that answers in a thread. Gitea has no call for a reply, but shows all comments on a line together.
    ///
    /// `None` if the token's user is writing a review of their own, which Gitea would publish along with this one.
    async fn reply_as_review(&self, number: u64, thread: &str, text: &str) -> Result<Option<Value>> {
        let parts: Vec<_> = thread.splitn(3, ':').collect();
        let [side @ ("old" | "new"), line, path] = parts.as_slice() else { return Ok(None) };
        let Ok(line) = line.parse::<u32>() else { return Ok(None) };
        let own_login = self.own_login().await?;
        let is_own = |review: &wire::Review| review.user.as_ref().is_some_and(|user| user.login == own_login);
        if self.reviews(number).await?.iter().any(|review| review.is_pending() && is_own(review)) {
            return Ok(None);
        }
        let comment = json!({"path": path, format!("{side}_position"): line, "body": text});
        Ok(Some(json!({"event": "COMMENT", "body": "", "comments": [comment]})))
    }

    async fn open_issues(&self, filter: &str) -> Result<Vec<wire::Issue>> {
        self.api.list("read the issues", self.api.url(&format!("/issues?state=open&type=issues&{filter}"))).await
    }
}

#[async_trait]
impl Forge for Gitea {
    async fn own_login(&self) -> Result<String> {
        let url = format!("{}/user", self.api.api_address);
        let ask = async { Ok(self.api.get::<wire::User>("read the token's user", url).await?.login) };
        self.api.cached_login(ask).await
    }

    async fn default_branch(&self) -> Result<String> {
        Ok(self.repository().await?.default_branch)
    }

    async fn may_write(&self, login: &str) -> Result<bool> {
        self.api.cached_permission(login, self.ask_may_write(login)).await
    }

    async fn pulls_from(&self, branch: &str) -> Result<Vec<Pull>> {
        let action = "read the pull requests";
        let mut pulls: Vec<wire::Pull> = self.api.list(action, self.api.url("/pulls?state=open")).await?;
        let url = self.api.url("/pulls?state=closed&sort=recentupdate");
        let paging = Paging { enough: Some(SEARCHED_CLOSED_PULLS), ..Paging::default() };
        pulls.extend(self.api.list_with::<wire::Pull>(action, url, paging).await?);
        pulls.retain(|pull| pull.is_from(branch));
        pulls.sort_by_key(|pull| Reverse(pull.number));
        pulls.dedup_by_key(|pull| pull.number);
        Ok(pulls.into_iter().map(Into::into).collect())
    }

    async fn pull(&self, number: u64) -> Result<Pull> {
        Ok(self.read_pull(number).await?.into())
    }

    async fn open_pull(&self, new: &NewPull) -> Result<Pull> {
        let title = GITEA_MARKS.apply(&new.title, true);
        let body = json!({"head": new.branch, "base": new.base, "title": title, "body": new.body});
        let pull = self.api.write("open a pull request", Method::POST, self.api.url("/pulls"), body).await?;
        Ok(self.without_unknown_mark(pull).await?.into())
    }

    async fn set_body(&self, number: u64, body: &str) -> Result<()> {
        self.edit_pull(number, json!({"body": body})).await.map(drop)
    }

    async fn set_draft(&self, number: u64, is_draft: bool) -> Result<()> {
        let pull = self.read_pull(number).await?;
        if pull.draft == is_draft {
            return Ok(());
        }
        let edited = self.edit_pull(number, json!({"title": GITEA_MARKS.apply(&pull.title, is_draft)})).await?;
        if is_draft {
            self.without_unknown_mark(edited).await?;
        }
        Ok(())
    }

    async fn merge_pull(&self, number: u64, head: &str) -> Result<()> {
        let action = format!("merge pull request #{number}");
        let Some(style) = self.repository().await?.merge_style() else {
            return Err(self
                .api
                .refused(&action, "no merge method is enabled for the repository; enable one in its settings"));
        };
        let body = json!({"Do": style, "head_commit_id": head});
        match self.api.write::<IgnoredAny>(&action, Method::POST, self.pull_url(number, "/merge"), body).await {
            // Gitea is still trying the merge, as it does after each push, or the base has moved meanwhile.
            Err(error) if error.is_refusal_with(&["try again later", "merge push out of date"]) => {
                Err(error.into_unavailable())
            }
            outcome => outcome.map(drop),
        }
    }

    async fn close_pull(&self, number: u64) -> Result<()> {
        self.edit_pull(number, json!({"state": "closed"})).await.map(drop)
    }

    async fn pull_comments(&self, number: u64) -> Result<Vec<Comment>> {
        let action = format!("read the comments of #{number}");
        let mut comments = self.issue_comments(number).await?;
        for review in self.reviews(number).await? {
            if review.is_pending() {
                continue;
            }
            let url = self.pull_url(number, &format!("/reviews/{}/comments", review.id));
            let has_comments = review.comments_count > 0;
            comments.push(review.into());
            if has_comments {
                // The review may have been deleted just now.
                let on_lines: Option<Option<Vec<wire::LineComment>>> = if_found(self.api.get(&action, url).await)?;
                comments.extend(on_lines.flatten().unwrap_or_default().into_iter().map(Into::into));
            }
        }
        Ok(in_order(comments))
    }

    async fn verdicts(&self, number: u64) -> Result<Vec<Verdict>> {
        Ok(standing_verdicts(self.reviews(number).await?.into_iter().filter_map(|review| {
            let judgement = match review.state.as_str() {
                "APPROVED" | "REQUEST_CHANGES" if review.dismissed => Judgement::Dismissed,
                "APPROVED" => Judgement::Approves,
                "REQUEST_CHANGES" => Judgement::RequestsChanges,
                _ => return None,
            };
            Some((review.user?.login, judgement))
        })))
    }

    async fn reply(&self, number: u64, thread: Option<&str>, text: &str) -> Result<()> {
        let action = format!("comment on #{number}");
        if let Some(thread) = thread
            && let Some(review) = self.reply_as_review(number, thread, text).await?
        {
            match self.api.write::<IgnoredAny>(&action, Method::POST, self.pull_url(number, "/reviews"), review).await {
                Err(Error::Refused(_)) => {}
                outcome => return outcome.map(drop),
            }
        }
        let url = self.api.url(&format!("/issues/{number}/comments"));
        self.api.write::<IgnoredAny>(&action, Method::POST, url, json!({"body": text})).await.map(drop)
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
        Ok(found.map(|branch| branch.commit.id))
    }

    async fn labelled_issues(&self, label: &str) -> Result<Vec<Issue>> {
        let mut issues = self.open_issues(&format!("labels={}", encoded(label))).await?;
        // Gitea ignores the filter if it knows no such label, and lists every issue.
        issues.retain(|issue| issue.labels.iter().flatten().any(|own| is_same_label(&own.name, label)));
        Ok(issues.into_iter().map(Into::into).collect())
    }

    async fn issues_changed_since(&self, since: Timestamp) -> Result<Vec<Issue>> {
        Ok(self.open_issues(&format!("since={}", encoded_time(since))).await?.into_iter().map(Into::into).collect())
    }

    async fn labelling(&self, issue: u64, label: &str) -> Result<Option<Labelling>> {
        let is_addition =
            |event: &wire::TimelineEvent| event.added_label().is_some_and(|name| is_same_label(name, label));
        let last = self.timeline(issue).await?.into_iter().rfind(is_addition);
        Ok(last.and_then(|event| Some(Labelling { login: event.user?.login, at: event.created_at })))
    }

    async fn issue_edited_at(&self, issue: u64) -> Result<Option<Timestamp>> {
        let renamings = self.timeline(issue).await?.into_iter().filter(|event| event.kind == "change_title");
        let renamed_at = renamings.map(|event| event.created_at).max();
        Ok(renamed_at.max(self.body_edited_at(issue).await?))
    }

    async fn issue_comments(&self, issue: u64) -> Result<Vec<Comment>> {
        let url = self.api.url(&format!("/issues/{issue}/comments"));
        let comments: Vec<wire::Comment> = self.api.list(&format!("read the comments of #{issue}"), url).await?;
        Ok(in_order(comments.into_iter().map(Into::into).collect()))
    }
}
