//! A commit's checks on GitLab: the jobs of its pipelines, and the statuses that other programs have posted.

use drover_protocol::{ForgeCheckState, PullRequestState};
use serde::Deserialize;

use super::{GitLab, wire};
use crate::api::encoded;
use crate::lists::latest_of_each;
use crate::{CommitCheck, Result};

const READ_CHECKS: &str = "read a commit's checks";

/// A job or a status. The two share their ids, and the list of statuses has the jobs too.
#[derive(Deserialize)]
struct Status {
    id: u64,
    name: String,
    #[serde(rename = "ref")]
    reference: Option<String>,
    status: String,
    allow_failure: Option<bool>,
    description: Option<String>,
    failure_reason: Option<String>,
    target_url: Option<String>,
    web_url: Option<String>,
    /// Whether it was listed as a job, and so has a log.
    #[serde(skip)]
    is_job: bool,
}

impl GitLab {
    pub(super) async fn commit_checks(&self, commit: &str) -> Result<Vec<CommitCheck>> {
        let project = self.project().await?;
        // GitLab then refuses to list even the statuses.
        if project.builds_access_level.as_deref() == Some("disabled") {
            return Ok(Vec::new());
        }
        let mut checks = self.own_checks(commit).await?;
        if project.merge_pipelines_enabled == Some(true)
            && let Some(merged) = self.merged_result(commit).await?
        {
            checks.extend(self.own_checks(&merged).await?);
        }
        Ok(checks)
    }

    /// The checks that ran on exactly this commit.
    async fn own_checks(&self, commit: &str) -> Result<Vec<CommitCheck>> {
        let commit = encoded(commit);
        let url = self.api.url(&format!("/pipelines?sha={commit}"));
        let pipelines: Vec<wire::Pipeline> = self.api.list(READ_CHECKS, url).await?;
        let pipelines = latest_of_each(pipelines, |pipeline| pipeline.id, |pipeline| pipeline.reference.clone());

        let url = self.api.url(&format!("/repository/commits/{commit}/statuses"));
        let mut statuses: Vec<Status> = self.api.list(READ_CHECKS, url).await?;
        for pipeline in &pipelines {
            let url = self.api.url(&format!("/pipelines/{}/jobs", pipeline.id));
            for job in self.api.list::<Status>(READ_CHECKS, url).await? {
                let listed = statuses.iter().position(|status| status.id == job.id && status.name == job.name);
                let description = listed.and_then(|place| statuses.swap_remove(place).description);
                statuses.push(Status { is_job: true, description, ..job });
            }
        }
        let latest =
            latest_of_each(statuses, |status| status.id, |status| (status.name.clone(), status.reference.clone()));
        let mut checks: Vec<_> = latest.into_iter().filter_map(Status::into_check).collect();

        // A pipeline may fail with no job, as on a fault in its file, or wait for a pipeline of its own.
        for pipeline in pipelines {
            if let Some(state @ (ForgeCheckState::Failed | ForgeCheckState::Pending)) = state_of(&pipeline.status)
                && checks.iter().all(|check| check.state == ForgeCheckState::Passed)
            {
                let description = format!("the pipeline's status is {}", pipeline.status);
                checks.push(CommitCheck {
                    name: "pipeline".into(),
                    state,
                    description,
                    url: pipeline.web_url,
                    log: None,
                });
            }
        }
        Ok(checks)
    }

    /// The merge of this commit with its base, if the pipeline of its merge request runs on that.
    async fn merged_result(&self, commit: &str) -> Result<Option<String>> {
        let url = self.api.url(&format!("/repository/commits/{}/merge_requests", encoded(commit)));
        let requests: Vec<wire::MergeRequest> = self.api.list(READ_CHECKS, url).await?;
        let is_its_own = |request: &&wire::MergeRequest| {
            request.state() == PullRequestState::Open && request.sha.as_deref() == Some(commit)
        };
        let Some(request) = requests.iter().find(is_its_own) else { return Ok(None) };
        let pipeline = self.merge_request(request.iid).await?.head_pipeline;
        let Some(pipeline) = pipeline.filter(|pipeline| pipeline.sha != commit) else { return Ok(None) };
        // Just after a push, the pipeline is still that of the commit before.
        let url = self.api.url(&format!("/repository/commits/{}", encoded(&pipeline.sha)));
        let merged: wire::Commit = self.api.get(READ_CHECKS, url).await?;
        Ok(merged.parent_ids.unwrap_or_default().iter().any(|parent| parent == commit).then_some(merged.id))
    }
}

/// The state of a job, a status or a pipeline. `None` if it was skipped.
fn state_of(status: &str) -> Option<ForgeCheckState> {
    match status {
        "skipped" => None,
        "success" => Some(ForgeCheckState::Passed),
        "failed" | "canceled" => Some(ForgeCheckState::Failed),
        _ => Some(ForgeCheckState::Pending),
    }
}

impl Status {
    fn into_check(self) -> Option<CommitCheck> {
        let state = state_of(&self.status)?;
        // A job that may fail holds nothing up by failing, or by waiting for a person to start it.
        if self.allow_failure == Some(true) && (state == ForgeCheckState::Failed || self.status == "manual") {
            return None;
        }
        Some(CommitCheck {
            name: self.name,
            state,
            description: self.description.or(self.failure_reason).unwrap_or_default(),
            url: self.web_url.or(self.target_url),
            log: self.is_job.then(|| self.id.to_string()),
        })
    }
}
