//! Workflows. A run is a session whose agent is `workflow`, and which has one turn, and one more for each `retry`.
//!
//! A workflow is a file of steps. A step with `for_each` runs once for each *item* of a list, and any other step has a
//! single item. A *try* is one execution of a step for one item. A [`RunStatus`] says whether a run or a step is
//! pending, running or ended, and how.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::{NewSession, RunStatus, Session, Timestamp};

/// The `agent` of a run.
pub const WORKFLOW: &str = "workflow";

/// A workflow that can be run. `GET /workflows` returns a page of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Workflow {
    pub name: String,
    pub description: String,
    /// Where its file is: `project` for the repository, `drover` for Drover's home, a plugin's name, or `built-in`.
    pub source: String,
    /// Its file, as JSON. Null if it has errors.
    pub definition: Value,
    pub errors: Vec<String>,
}

/// The body of `POST /workflow-runs`, which returns 201 and the run's [`Session`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(deny_unknown_fields)]
pub struct NewWorkflowRun {
    pub workflow: String,
    #[schema(value_type = Object)]
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub inputs: Map<String, Value>,
    /// Its `agent` and `model` are for the steps that name none.
    pub session: NewSession,
}

impl NewWorkflowRun {
    pub fn new(workflow: impl Into<String>, session: NewSession) -> Self {
        Self { workflow: workflow.into(), session, ..Self::default() }
    }
}

/// A copy of a workflow and its inputs, taken when a run starts. Later changes to the files do not affect the run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct WorkflowSnapshot {
    pub name: String,
    /// Its own definition, and those of all the workflows that it may run, by name.
    pub definitions: BTreeMap<String, Value>,
    #[schema(value_type = Object)]
    pub inputs: Map<String, Value>,
    /// The agent for the steps that name none.
    pub agent: String,
}

/// `GET /workflow-runs/{id}`. `POST …/retry` resumes it at the steps that did not complete, and returns 202.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct WorkflowRun {
    pub session: Session,
    pub workflow: String,
    #[schema(value_type = Object)]
    pub inputs: Map<String, Value>,
    pub status: RunStatus,
    pub steps: Vec<RunStep>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct RunStep {
    pub id: String,
    /// `prompt`, `run`, `tool`, `approval` or `workflow`.
    pub kind: String,
    /// The ids of the steps that must complete, or be skipped, before it starts.
    pub needs: Vec<String>,
    pub status: RunStatus,
    /// `{ok, output, session}`, once it has ended.
    pub result: Value,
}

/// A step has started or ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct WorkflowStepped {
    pub step: String,
    pub status: RunStatus,
    /// When it starts, the items that it runs for: the list from `for_each`, or else a single null.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub items: Vec<Value>,
    /// `{ok, output, session}`, when it ends.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub result: Value,
}

/// A try has ended. A try is one execution of a step for one of its items.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct WorkflowTried {
    pub step: String,
    /// The item's position in the step's `items`, from 0.
    pub item: u32,
    /// `{ok, output, session}` of this try.
    pub result: Value,
    pub then: AfterTry,
}

/// What follows a try at a workflow's step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum AfterTry {
    /// The item needs no more tries: it has succeeded, or the step has `may_fail`.
    Done,
    /// The item failed and will not be retried, so the step fails.
    Failed,
    /// The try has failed, and the step has `retries` left. The next try starts at this time.
    RetryAt(Timestamp),
    /// The step's `until` condition does not hold yet, so the item runs for another round.
    Repeat,
}
