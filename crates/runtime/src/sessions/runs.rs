//! Starting a workflow's run, looking at it, and trying it again.

use std::time::Duration;

use drover_protocol::{
    Allowance, Budget, Message, MessageId, NewWorkflowRun, PlaceQuery, Role, RunStatus, Session, SessionCreated,
    SessionId, Terms, Timestamp, TurnOutcome, WORKFLOW, WorkflowRun, WorkflowSnapshot,
};
use drover_session::{Input, State};
use drover_workflows::Definition;

use super::Sessions;
use crate::{Error, Result, Seed};

impl Sessions {
    pub async fn start_run(
        &self,
        NewWorkflowRun { workflow, inputs, session: mut new }: NewWorkflowRun,
        seed: Seed,
    ) -> Result<Session> {
        let (id, title) =
            (SessionId::from_bits(seed.0), new.title.take().as_deref().map(super::checks::title).transpose()?);
        let place =
            PlaceQuery { cwd: Some(new.cwd.clone()), environment: new.environment.clone(), ..PlaceQuery::default() };
        let (pinned, definition) = self.extensions.kit_at(&place).await?.pin(&workflow, inputs).await?;
        let (mut created, secret) = self.settle(new, &id).await?;
        let (title, message) =
            (title.unwrap_or_else(|| pinned.name.clone()), make_run(&mut created, pinned, &definition, seed));
        self.open(id, created, Some(title), secret, Some(Input::Send { message, queue: false })).await
    }

    pub async fn run(&self, id: &str) -> Result<WorkflowRun> {
        let (state, pinned) = self.replay_run(id).await?;
        let status = match state.outcome {
            _ if state.status() != drover_protocol::Status::Idle => RunStatus::Running,
            Some(TurnOutcome::Completed) => RunStatus::Completed,
            Some(TurnOutcome::Failed) => RunStatus::Failed,
            Some(TurnOutcome::Interrupted) => RunStatus::Interrupted,
            None => RunStatus::Pending,
        };
        Ok(WorkflowRun {
            session: self.get(id).await?,
            workflow: pinned.name,
            inputs: pinned.inputs,
            status,
            steps: state.steps(),
        })
    }

    pub async fn retry_run(&self, id: &str, seed: Seed) -> Result<Session> {
        let (state, _) = self.replay_run(id).await?;
        let run = self.get(id).await?;
        let mut message = retry_order(&run, &state, seed);
        // What earlier tries have spent does not count toward this one's limits.
        let from = self.meter.counters(&run.id).await?;
        message.terms.allowance = Some(Allowance { session_id: run.id, turn: state.turns + 1, from });
        self.submit(id, Input::Send { message, queue: false }).await
    }

    async fn replay_run(&self, id: &str) -> Result<(State, WorkflowSnapshot)> {
        let state = self.replay(id).await?.1;
        state
            .settings
            .workflow
            .clone()
            .map(|pinned| (state, pinned))
            .ok_or_else(|| Error::NotFound { what: "run", id: id.to_owned() })
    }
}

/// Turns a session's settings into a run's, and gives the message that starts it.
pub(crate) fn make_run(
    created: &mut SessionCreated,
    pinned: WorkflowSnapshot,
    definition: &Definition,
    seed: Seed,
) -> Message {
    let message = order(&format!("Run the workflow {}", pinned.name), definition.timeout_seconds.map(u64::from), seed);
    created.lineage.budget = definition.budget.map(|budget| Budget { usd: budget.usd, tokens: budget.tokens });
    created.workflow =
        Some(WorkflowSnapshot { agent: std::mem::replace(&mut created.agent, WORKFLOW.to_owned()), ..pinned });
    message
}

/// The message that takes a run up again, on the terms of its first try. A schedule may have set some of those.
pub(crate) fn retry_order(run: &Session, state: &State, seed: Seed) -> Message {
    let first = state.first_try_terms().cloned().unwrap_or_default();
    // The deadline was set just before the run was stored, from a whole number of seconds.
    let seconds = first.deadline.map(|deadline| deadline.since(run.created_at).as_secs_f64().ceil().max(1.0) as u64);
    let mut message = order("Try again", seconds.or(state.workflow_timeout_seconds().map(u64::from)), seed);
    *message.terms = Terms { deadline: message.terms.deadline, allowance: None, ..first };
    message
}

fn order(text: &str, seconds: Option<u64>, seed: Seed) -> Message {
    let mut message = Message::new(MessageId::from_bits(seed.0), Role::User, text);
    message.terms.deadline = seconds.map(|seconds| Timestamp::now() + Duration::from_secs(seconds));
    message
}
