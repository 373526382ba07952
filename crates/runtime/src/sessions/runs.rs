//! Starting a workflow's run, looking at it, and trying it again.
//!
//! A `workflow_snapshot` is the copy of a workflow's definitions and inputs that a run keeps, so that later edits do
//! not change it.

use drover_effects::{checks, prepare_workflow_run, retry_message};
use drover_protocol::{
    Allowance, NewWorkflowRun, PlaceQuery, RunStatus, Session, SessionId, TurnOutcome, WorkflowRun, WorkflowSnapshot,
};
use drover_requests::{Error, Result, Seed};
use drover_session::{Command, State};

use super::Sessions;

impl Sessions {
    pub async fn start_run(
        &self,
        NewWorkflowRun { workflow, inputs, session: mut new }: NewWorkflowRun,
        seed: Seed,
    ) -> Result<Session> {
        let id = SessionId::from_bits(seed.0);
        let title = new.title.take().as_deref().map(checks::title).transpose()?;
        let place =
            PlaceQuery { cwd: Some(new.cwd.clone()), environment: new.environment.clone(), ..PlaceQuery::default() };
        let (workflow_snapshot, definition) =
            self.extensions.extension_set_at(&place).await?.snapshot_workflow(&workflow, inputs).await?;
        let title = title.unwrap_or_else(|| workflow_snapshot.name.clone());
        new.topic.get_or_insert_with(|| title.clone());
        // `created` is the new session's settings, and `secret` is the caller's variables, encrypted.
        let (mut created, secret) = self.builder.build(new, &id).await?;
        let message = prepare_workflow_run(&mut created, workflow_snapshot, &definition, seed);
        let has_worktree = created.worktree.is_some();
        let first = Command::Send { message, queue: false };
        let opened = self.open(id.clone(), created, Some(title), secret, Some(first)).await;
        if has_worktree && opened.is_err() {
            self.remove_unused_worktree(&id).await;
        }
        opened
    }

    /// A workflow's run, with the status of each step.
    pub async fn get_run(&self, id: &str) -> Result<WorkflowRun> {
        let (state, workflow_snapshot) = self.replay_run(id).await?;
        // A check or a `teardown` of the run's worktree is a turn too, but no try of the workflow.
        let is_under_way = state.status() != drover_protocol::Status::Idle && state.only_runs().is_none();
        let status = match state.outcome {
            _ if is_under_way => RunStatus::Running,
            Some(TurnOutcome::Completed) => RunStatus::Completed,
            Some(TurnOutcome::Failed) => RunStatus::Failed,
            Some(TurnOutcome::Interrupted) => RunStatus::Interrupted,
            None => RunStatus::Pending,
        };
        Ok(WorkflowRun {
            session: self.get(id).await?,
            workflow: workflow_snapshot.name,
            inputs: workflow_snapshot.inputs,
            status,
            steps: state.workflow_steps(),
        })
    }

    pub async fn retry_run(&self, id: &str, seed: Seed) -> Result<Session> {
        let (state, _) = self.replay_run(id).await?;
        let run = self.get(id).await?;
        let mut message = retry_message(&run, &state, seed);
        // The limits are measured `from` what the run has spent so far, so earlier tries do not count toward this
        // one's.
        let from = self.meter.counters(&run.id).await?;
        message.turn_options.allowance =
            Some(Allowance { session_id: run.id, turn: state.turns + 1, from, run_budget: None });
        self.submit(id, Command::Send { message, queue: false }).await
    }

    /// Replays a session, and fails unless it is a workflow's run.
    async fn replay_run(&self, id: &str) -> Result<(State, WorkflowSnapshot)> {
        let state = self.replay(id).await?.1;
        let Some(workflow_snapshot) = state.settings.workflow.clone() else {
            return Err(Error::NotFound { what: "run", id: id.to_owned() });
        };
        Ok((state, workflow_snapshot))
    }
}
