//! A commit's checks on GitHub: its *check runs*, among which are the jobs of GitHub Actions, and its *statuses*.
//!
//! A check run belongs to a *suite*. Each run of a workflow is one suite. A workflow run that waits, or whose file is
//! faulty, has no jobs and so no check runs. It is then a check itself.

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
    name: Option<String>,
    status: Option<String>,
    conclusion: Option<String>,
    html_url: Option<String>,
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
        // These come first, so that the jobs of one that has ended are known to have ended too.
        let workflow_runs = match self.workflow_runs(&commit).await {
            Err(Error::Denied(_) | Error::NotFound(_)) => None,
            other => Some(other?),
        };
        let all = workflow_runs.as_deref().unwrap_or_default();
        let latest = latest_of_each(all.iter().collect(), |run| run.id, |run| run.origin());

        let url = self.api.url(&format!("/commits/{commit}/check-runs"));
        let runs = match self.api.list_with(READ_CHECKS, url, Paging::in_field("check_runs")).await {
            Ok(runs) => without_superseded(runs, all),
            // A fine-grained token may not read the check runs of a private repository, but may read its jobs.
            Err(Error::Denied(_)) if workflow_runs.is_some() => self.jobs(&latest).await?,
            Err(error) => return Err(error),
        };
        let beyond_jobs: Vec<_> = latest.iter().filter_map(|run| run.check_beyond_jobs(&runs)).collect();

        let url = self.api.url(&format!("/commits/{commit}/status"));
        let statuses: Vec<Status> = self.api.list_with(READ_CHECKS, url, Paging::in_field("statuses")).await?;
        let checks = runs.into_iter().filter_map(CheckRun::into_check).chain(beyond_jobs);
        Ok(checks.chain(statuses.into_iter().map(Into::into)).collect())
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

    async fn workflow_runs(&self, commit: &str) -> Result<Vec<WorkflowRun>> {
        let url = self.api.url(&format!("/actions/runs?head_sha={commit}"));
        self.api.list_with(READ_CHECKS, url, Paging::in_field("workflow_runs")).await
    }

    async fn jobs(&self, workflow_runs: &[&WorkflowRun]) -> Result<Vec<CheckRun>> {
        let mut jobs = Vec::new();
        for run in workflow_runs {
            let url = self.api.url(&format!("/actions/runs/{}/jobs", run.id));
            jobs.extend(self.api.list_with::<CheckRun>(READ_CHECKS, url, Paging::in_field("jobs")).await?);
        }
        Ok(jobs)
    }
}

/// Leaves out the check runs that have been repeated, or are about to be. Two of one name may also come from two
/// workflows, and then both count.
fn without_superseded(mut runs: Vec<CheckRun>, workflow_runs: &[WorkflowRun]) -> Vec<CheckRun> {
    let by_suite: HashMap<_, _> = workflow_runs.iter().filter_map(|run| Some((run.check_suite_id?, run))).collect();
    let workflow_run_of = |run: &CheckRun| by_suite.get(&run.suite()?);
    let is_being_repeated = |earlier: &&WorkflowRun| {
        let is_pending = |run: &WorkflowRun| run.state() == Some(ForgeCheckState::Pending);
        workflow_runs.iter().any(|run| run.id > earlier.id && is_pending(run) && run.origin() == earlier.origin())
    };
    runs.retain(|run| !workflow_run_of(run).is_some_and(is_being_repeated));
    let key = |run: &CheckRun| match workflow_run_of(run) {
        Some(workflow_run) => (run.name.clone(), workflow_run.origin()),
        None => (run.name.clone(), format!("{:?}", run.suite())),
    };
    latest_of_each(runs, |run| run.id, key)
}

/// The state of a check run or a workflow run. `None` if it was skipped.
fn state_of(status: &str, conclusion: Option<&str>) -> Option<ForgeCheckState> {
    match conclusion.filter(|_| status == "completed") {
        None => Some(ForgeCheckState::Pending),
        Some("skipped") => None,
        Some("success" | "neutral") => Some(ForgeCheckState::Passed),
        Some(_) => Some(ForgeCheckState::Failed),
    }
}

impl WorkflowRun {
    fn state(&self) -> Option<ForgeCheckState> {
        match self.conclusion.as_deref() {
            // It waits for a person to approve it, which the agent cannot mend.
            Some("action_required") => Some(ForgeCheckState::Pending),
            conclusion => state_of(self.status.as_deref().unwrap_or("completed"), conclusion),
        }
    }

    /// A check for the whole run, if it is unfinished or has failed and none of its jobs shows that.
    fn check_beyond_jobs(&self, check_runs: &[CheckRun]) -> Option<CommitCheck> {
        let state = self.state().filter(|state| *state != ForgeCheckState::Passed)?;
        let is_own = |job: &&CheckRun| {
            job.run_id == Some(self.id) || (job.suite().is_some() && job.suite() == self.check_suite_id)
        };
        // A failed run has a pending job when it has just been started again.
        let mut job_states = check_runs.iter().filter(is_own).filter_map(CheckRun::state);
        if job_states.any(|of_job| of_job == state || of_job == ForgeCheckState::Pending) {
            return None;
        }
        let status = self.conclusion.as_deref().or(self.status.as_deref()).unwrap_or("unknown");
        Some(CommitCheck {
            name: self.name.clone().unwrap_or_else(|| "workflow".into()),
            state,
            description: format!("the workflow run's status is {status}"),
            url: self.html_url.clone(),
            log: None,
        })
    }

    /// Its workflow and what has started it. A later run of the same origin replaces it.
    fn origin(&self) -> String {
        format!("{} {}", self.workflow_id, self.event)
    }
}

impl CheckRun {
    fn suite(&self) -> Option<u64> {
        self.check_suite.as_ref().map(|suite| suite.id)
    }

    fn state(&self) -> Option<ForgeCheckState> {
        state_of(&self.status, self.conclusion.as_deref())
    }

    fn into_check(self) -> Option<CommitCheck> {
        let state = self.state()?;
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
