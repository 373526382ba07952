//! The routes for schedules and workflows.

use reqwest::Method;

use crate::protocol::{
    NewSchedule, NewWorkflowRun, Page, PlaceQuery, Schedule, SchedulePatch, ScheduleRun, Session, SessionId, Workflow,
    WorkflowRun,
};
use crate::{Client, Error};

/// Schedules.
impl Client {
    /// Makes a schedule. Only this reply has its webhook's secret.
    pub async fn create_schedule(&self, new: &NewSchedule) -> Result<Schedule, Error> {
        self.post(&["schedules"], new).await
    }

    /// One page of schedules.
    pub async fn schedules(&self, after: Option<String>) -> Result<Page<Schedule>, Error> {
        self.list(&["schedules"], &[("after", after)]).await
    }

    /// One schedule, with its next five times.
    pub async fn schedule(&self, id: &SessionId) -> Result<Schedule, Error> {
        self.get(&["schedules", id.as_str()]).await
    }

    /// Edits, pauses or resumes a schedule.
    pub async fn update_schedule(&self, id: &SessionId, patch: &SchedulePatch) -> Result<Schedule, Error> {
        self.patch(&["schedules", id.as_str()], patch).await
    }

    /// Deletes a schedule. The sessions of its runs stay.
    pub async fn delete_schedule(&self, id: &SessionId) -> Result<(), Error> {
        self.delete(&["schedules", id.as_str()]).await
    }

    /// One page of a schedule's runs, the latest first.
    pub async fn schedule_runs(&self, id: &SessionId, after: Option<String>) -> Result<Page<ScheduleRun>, Error> {
        self.list(&["schedules", id.as_str(), "runs"], &[("after", after)]).await
    }

    /// Runs a schedule now. If a run is under way, the schedule's `overlap` may skip or queue this one.
    pub async fn run_schedule(&self, id: &SessionId) -> Result<ScheduleRun, Error> {
        self.request(Method::POST, &["schedules", id.as_str(), "runs"], |request| request).await?.parse()
    }
}

/// Workflows. A run is a session, so that is how it is listed, followed, interrupted and deleted.
impl Client {
    /// The workflows that a session in that folder would have, on one page.
    pub async fn workflows(&self, query: &PlaceQuery) -> Result<Page<Workflow>, Error> {
        self.list(&["workflows"], query).await
    }

    /// Starts a run.
    pub async fn start_workflow_run(&self, new: &NewWorkflowRun) -> Result<Session, Error> {
        self.post(&["workflow-runs"], new).await
    }

    /// The status of each step of a run.
    pub async fn workflow_run(&self, id: &SessionId) -> Result<WorkflowRun, Error> {
        self.get(&["workflow-runs", id.as_str()]).await
    }

    /// Resumes a run at the steps that did not complete.
    pub async fn retry_workflow_run(&self, id: &SessionId) -> Result<Session, Error> {
        self.request(Method::POST, &["workflow-runs", id.as_str(), "retry"], |request| request).await?.parse()
    }
}
