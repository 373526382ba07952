//! Starting a workflow's run, looking at it, and trying it again.

use drover_effects::{checks, make_run, retry_message};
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
        let (pinned, definition) = self.extensions.extension_set_at(&place).await?.pin(&workflow, inputs).await?;
        let (mut created, secret) = self.builder.build(new, &id).await?;
        let title = title.unwrap_or_else(|| pinned.name.clone());
        let message = make_run(&mut created, pinned, &definition, seed);
        self.open(id, created, Some(title), secret, Some(Command::Send { message, queue: false })).await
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
            steps: state.workflow_steps(),
        })
    }

    pub async fn retry_run(&self, id: &str, seed: Seed) -> Result<Session> {
        let (state, _) = self.replay_run(id).await?;
        let run = self.get(id).await?;
        let mut message = retry_message(&run, &state, seed);
        // What earlier tries have spent does not count toward this one's limits.
        let from = self.meter.counters(&run.id).await?;
        message.turn_options.allowance = Some(Allowance { session_id: run.id, turn: state.turns + 1, from });
        self.submit(id, Command::Send { message, queue: false }).await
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
