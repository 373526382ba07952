//! The messages that start a workflow's run, and that try it again.
//!
//! A [`WorkflowSnapshot`] is the copy of a workflow's definitions and inputs that a run keeps. A `budget` is the most
//! dollars and tokens that the run may spend.
//!
//! A *try* is one turn of the run's session: the first starts the workflow, and each later one takes it up again.

use std::time::Duration;

use drover_protocol::{
    Budget, Message, MessageId, Role, Session, SessionCreated, Timestamp, TurnOptions, WORKFLOW, WorkflowSnapshot,
};
use drover_requests::Seed;
use drover_session::State;
use drover_workflows::Definition;

/// Turns a session's settings into a run's, and gives the message that starts it.
pub fn prepare_workflow_run(
    created: &mut SessionCreated,
    workflow_snapshot: WorkflowSnapshot,
    definition: &Definition,
    seed: Seed,
) -> Message {
    let message = message_with_timeout(
        &format!("Run the workflow {}", workflow_snapshot.name),
        definition.timeout_seconds.map(u64::from),
        seed,
    );
    created.lineage.budget = definition.budget.map(|budget| Budget { usd: budget.usd, tokens: budget.tokens });
    // The workflow takes the agent's place as the session's driver. The agent is saved for the steps that name none.
    created.workflow = Some(WorkflowSnapshot {
        agent: std::mem::replace(&mut created.agent, WORKFLOW.to_owned()),
        ..workflow_snapshot
    });
    message
}

/// The message that takes a run up again, with the turn options of its first try. A schedule may have set some of
/// those.
pub fn retry_message(run: &Session, state: &State, seed: Seed) -> Message {
    let first = state.first_try_options().cloned().unwrap_or_default();
    // The first try's timeout is worked out from its deadline. That was set just before the run was stored, from a
    // whole number of seconds, so rounding up gives the timeout back.
    let seconds = first.deadline.map(|deadline| deadline.since(run.created_at).as_secs_f64().ceil().max(1.0) as u64);
    let mut message =
        message_with_timeout("Try again", seconds.or(state.workflow_timeout_seconds().map(u64::from)), seed);
    // The first try's deadline and allowance are not carried over, so the limits count anew. Its `limits` were those of
    // its parent's run, which may be over.
    *message.turn_options = TurnOptions {
        deadline: message.turn_options.deadline,
        allowance: None,
        limits: None,
        used: Default::default(),
        ..first
    };
    message
}

fn message_with_timeout(text: &str, seconds: Option<u64>, seed: Seed) -> Message {
    let mut message = Message::new(MessageId::from_bits(seed.0), Role::User, text);
    message.turn_options.deadline = seconds.map(|seconds| Timestamp::now() + Duration::from_secs(seconds));
    message
}
