//! A commit's checks on GitHub: its *check runs*, among which are the jobs of GitHub Actions, and its *statuses*.
//!
//! A check run belongs to a *suite*. Each run of a workflow is one suite.

use std::collections::HashMap;

use drover_protocol::ForgeCheckState;
use serde::Deserialize;

use super::{GitHub, wire::Id};
use crate::api::{Paging, encoded};
use crate::check_log::{self, READ_LOG};
use crate::error::if_found;
use crate::lists::latest_of_each;
use crate::{CommitCheck, Error, Result};

const READ_CHECKS: &str = "read a commit's checks";
const MAX_DESCRIPTION_CHARS: usize = 1000;

/// A check run, or a job of GitHub Actions. A job is the check run of the same id.
#[derive(Deserialize)]
struct CheckRun {
    id: u64,
    name: String,
    status: String,
    conclusion: Option<String>,
    html_url: Option<String>,
    #[serde(default)]
    output: Output,
    check_suite: Option<Id>,
    app: Option<App>,
    /// Only a job has it.
    run_id: Option<u64>,
}

#[derive(Default, Deserialize)]
struct Output {
    title: Option<String>,
    summary: Option<String>,
    text: Option<String>,
}

#[derive(Deserialize)]
struct App {
    slug: Option<String>,
}

#[derive(Deserialize)]
struct WorkflowRun {
    id: u64,
    workflow_id: u64,
    event: String,
    check_suite_id: Option<u64>,
}

#[derive(Deserialize)]
struct Status {
    context: String,
    state: String,
    description: Option<String>,
    target_url: Option<String>,
}

impl GitHub {
    pub(super) async fn commit_checks(&self, commit: &str) -> Result<Vec<CommitCheck>> {
        let commit = encoded(commit);
        let url = self.api.url(&format!("/commits/{commit}/check-runs"));
        let runs = match self.api.list_with(READ_CHECKS, url, Paging::in_field("check_runs")).await {
            Ok(runs) => self.without_superseded(&commit, runs).await?,
            // A fine-grained token may not read the check runs of a private repository, but may read its jobs.
            Err(denied @ Error::Denied(_)) => if_found(self.jobs(&commit).await)?.ok_or(denied)?,
            Err(error) => return Err(error),
        };
        let url = self.api.url(&format!("/commits/{commit}/status"));
        let statuses: Vec<Status> = self.api.list_with(READ_CHECKS, url, Paging::in_field("statuses")).await?;
        Ok(runs.into_iter().filter_map(CheckRun::into_check).chain(statuses.into_iter().map(Into::into)).collect())
    }

    pub(super) async fn log(&self, log: &str) -> Result<String> {
        match log.split_once(':') {
            Some(("job", id)) => {
                check_log::download(&self.api, self.api.url(&format!("/actions/jobs/{}/logs", encoded(id)))).await
            }
            Some(("check", id)) => {
                let url = self.api.url(&format!("/check-runs/{}", encoded(id)));
                let run: Option<CheckRun> = if_found(self.api.get(READ_LOG, url).await)?;
                let Output { summary, text, .. } = run.map(|run| run.output).unwrap_or_default();
                Ok(check_log::end_of(&[summary, text].into_iter().flatten().collect::<Vec<_>>().join("\n\n")))
            }
            _ => Ok(String::new()),
        }
    }

    /// Leaves out the check runs that have been repeated. Two of one name may also come from two workflows, and then
    /// both count.
    async fn without_superseded(&self, commit: &str, runs: Vec<CheckRun>) -> Result<Vec<CheckRun>> {
        let runs = latest_of_each(runs, |run| run.id, |run| (run.name.clone(), run.suite()));
        if runs.windows(2).all(|pair| pair[0].name != pair[1].name) {
            return Ok(runs);
        }
        let workflow_runs = match self.workflow_runs(commit).await {
            Err(Error::Denied(_) | Error::NotFound(_)) => return Ok(runs),
            other => other?,
        };
        let origins: HashMap<_, _> =
            workflow_runs.iter().filter_map(|run| Some((run.check_suite_id?, run.origin()))).collect();
        let key = |run: &CheckRun| match run.suite().and_then(|suite| origins.get(&suite)) {
            Some(origin) => (run.name.clone(), origin.clone()),
            None => (run.name.clone(), format!("{:?}", run.suite())),
        };
        Ok(latest_of_each(runs, |run| run.id, key))
    }

    async fn workflow_runs(&self, commit: &str) -> Result<Vec<WorkflowRun>> {
        let url = self.api.url(&format!("/actions/runs?head_sha={commit}"));
        self.api.list_with(READ_CHECKS, url, Paging::in_field("workflow_runs")).await
    }

    /// The jobs of each workflow's latest run.
    async fn jobs(&self, commit: &str) -> Result<Vec<CheckRun>> {
        let mut jobs = Vec::new();
        for run in latest_of_each(self.workflow_runs(commit).await?, |run| run.id, WorkflowRun::origin) {
            let url = self.api.url(&format!("/actions/runs/{}/jobs", run.id));
            jobs.extend(self.api.list_with::<CheckRun>(READ_CHECKS, url, Paging::in_field("jobs")).await?);
        }
        Ok(jobs)
    }
}

impl WorkflowRun {
    /// Its workflow and what has started it. A later run of the same origin replaces it.
    fn origin(&self) -> String {
        format!("{} {}", self.workflow_id, self.event)
    }
}

impl CheckRun {
    fn suite(&self) -> Option<u64> {
        self.check_suite.as_ref().map(|suite| suite.id)
    }

    fn into_check(self) -> Option<CommitCheck> {
        let state = match self.conclusion.as_deref().filter(|_| self.status == "completed") {
            None => ForgeCheckState::Pending,
            Some("skipped") => return None,
            Some("success" | "neutral") => ForgeCheckState::Passed,
            Some(_) => ForgeCheckState::Failed,
        };
        let is_job = self.run_id.is_some() || self.app.and_then(|app| app.slug).as_deref() == Some("github-actions");
        let description = self.output.title.or(self.output.summary).or(self.conclusion).unwrap_or_default();
        Some(CommitCheck {
            name: self.name,
            state,
            description: description.chars().take(MAX_DESCRIPTION_CHARS).collect(),
            url: self.html_url,
            log: Some(format!("{}:{}", if is_job { "job" } else { "check" }, self.id)),
        })
    }
}

impl From<Status> for CommitCheck {
    fn from(status: Status) -> Self {
        let state = match status.state.as_str() {
            "success" => ForgeCheckState::Passed,
            "pending" => ForgeCheckState::Pending,
            _ => ForgeCheckState::Failed,
        };
        let description = status.description.unwrap_or_default();
        Self { name: status.context, state, description, url: status.target_url, log: None }
    }
}
