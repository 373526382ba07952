//! A commit's checks on Gitea, which are all statuses. That of a job of Gitea Actions links to the job's page.
//!
//! Gitea gives each job its status as soon as it makes the workflow run, so the runs themselves need not be read.

use serde::Deserialize;

use super::{Gitea, wire};
use crate::api::{Paging, encoded};
use crate::check_log::{self, READ_LOG};
use crate::{CommitCheck, Error, Result};

/// A run of a workflow, or one of its jobs.
#[derive(Deserialize)]
struct Listed {
    id: u64,
    html_url: String,
}

impl Gitea {
    pub(super) async fn commit_checks(&self, commit: &str) -> Result<Vec<CommitCheck>> {
        let url = self.api.url(&format!("/commits/{}/status", encoded(commit)));
        let statuses: Vec<wire::Status> =
            self.api.list_with("read a commit's checks", url, Paging::in_field("statuses")).await?;
        let into_check = |status: wire::Status| {
            // Gitea Actions leaves the forge's origin out of its links.
            let url = match status.target_url.as_str() {
                "" => None,
                link => url::Url::parse(&self.api.web_address).and_then(|base| base.join(link)).ok(),
            };
            Some(CommitCheck {
                state: status.state()?,
                log: self.job_numbers(&status.target_url).map(|(run, job)| format!("{commit}:{run}:{job}")),
                name: status.context,
                description: status.description,
                url: url.map(String::from),
            })
        };
        Ok(statuses.into_iter().filter_map(into_check).collect())
    }

    /// The numbers of the run and the job, if this is the page of one of the repository's jobs.
    fn job_numbers(&self, link: &str) -> Option<(u64, u64)> {
        let runs = format!("/{}/actions/runs/", self.api.repository.path.to_lowercase());
        let link = link.to_lowercase();
        let (run, job) = link.split_once(&runs)?.1.split_once("/jobs/")?;
        Some((run.parse().ok()?, job.parse().ok()?))
    }

    pub(super) async fn log(&self, log: &str) -> Result<String> {
        let parts: Vec<_> = log.split(':').map(encoded).collect();
        let [commit, run, job] = parts.as_slice() else { return Ok(String::new()) };
        let run_page = format!("/actions/runs/{run}");
        let job_page = format!("{run_page}/jobs/{job}");
        let url = match self.job_id(commit, &run_page, &job_page).await {
            Ok(Some(id)) => self.api.url(&format!("/actions/jobs/{id}/logs")),
            // Only a repository's owners may list its jobs. The page of a public one shows the log to anyone.
            Ok(None) | Err(Error::Denied(_) | Error::NotFound(_)) => {
                format!("{}/{}{job_page}/logs", self.api.web_address, self.api.repository.path)
            }
            Err(error) => return Err(error),
        };
        // Gitea answers with a server error for a job that has never started, and would do so for ever.
        Ok(check_log::download(&self.api, url).await.unwrap_or_default())
    }

    /// The id by which the API knows the job of this page.
    async fn job_id(&self, commit: &str, run_page: &str, job_page: &str) -> Result<Option<u64>> {
        let url = self.api.url(&format!("/actions/runs?head_sha={commit}"));
        let runs: Vec<Listed> = self.api.list_with(READ_LOG, url, Paging::in_field("workflow_runs")).await?;
        let Some(run) = runs.iter().find(|run| run.html_url.ends_with(run_page)) else { return Ok(None) };
        let url = self.api.url(&format!("/actions/runs/{}/jobs", run.id));
        let jobs: Vec<Listed> = self.api.list_with(READ_LOG, url, Paging::in_field("jobs")).await?;
        Ok(jobs.iter().find(|job| job.html_url.ends_with(job_page)).map(|job| job.id))
    }
}
