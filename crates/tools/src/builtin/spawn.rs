//! `spawn`: give a task to a new child.
//!
//! The tool only reads the call and puts it to the policy. `run` hands it to the session, as [`Work`].
//!
//! `Intent::setup_change` describes, for the policy, a change to Drover's own state; `None` means no change.

use drover_protocol::Mode;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    approval::Question,
    output::Fallible,
    tool::{Intent, Run, RunResult, Target, Tool, TurnFacts},
    tools::Tools,
    work::{SpawnArgs, Work},
};

pub struct Spawn;

impl Tool for Spawn {
    type Args = SpawnArgs;

    const NAME: &str = "spawn";
    const DESCRIPTION: &str = "Give a task to a child agent, which sees none of this conversation, and get its answer. \
        Several calls run together. With background, go on and be woken by the answer. \
        With worktree, it works on a branch of its own, from the last commit.";
    const READ_ONLY: bool = true;
    const TARGET: Target = Target::NothingInEnvironment;

    fn is_offered(turn: &TurnFacts) -> bool {
        turn.allows(Self::NAME) && turn.may_delegate
    }

    fn check(args: &SpawnArgs) -> Result<(), String> {
        if args.task.trim().is_empty() {
            return Err("`task` is empty; say what the child is to do".to_owned());
        }
        Ok(())
    }

    /// Reads a call that Drover makes itself, such as a workflow's step. It may have arguments that no model is
    /// offered.
    fn parse_internal(input: &Value) -> Option<serde_json::Result<SpawnArgs>> {
        Some(SpawnArgs::deserialize(input))
    }

    /// The call belongs to the server's process, and not to an executor.
    fn runs_in_server(_args: &SpawnArgs) -> bool {
        true
    }

    /// Lists only what goes beyond the session's own workspace and mode. The child's calls are judged as it makes them.
    async fn actions(tools: &Tools, args: &SpawnArgs) -> Fallible<Intent> {
        // The modes up to `Plan` may only read.
        if args.worktree && tools.mode() <= Mode::Plan {
            return Ok(Intent::setup_change(Some("Create a branch and a worktree".to_owned())));
        }
        let Some(cwd) = &args.cwd else { return Ok(Intent::default()) };
        let environment = args.environment.as_ref().map(|id| format!("{id}:")).unwrap_or_default();
        Ok(Intent::setup_change(Some(format!("Start a child in {environment}{cwd}, for this:\n{}", args.task))))
    }

    async fn question(_tools: &Tools, _args: &SpawnArgs, intent: Intent) -> Fallible<Option<Question>> {
        Ok(intent.description().map(Question::from_description))
    }

    async fn run(_tools: &Tools, args: &SpawnArgs, _run: &Run<'_>) -> Fallible<RunResult> {
        Ok(RunResult::Work(Work::Spawn(Box::new(args.clone()))))
    }
}
