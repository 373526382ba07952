//! `child`: see and steer the session's children, and merge or discard their work.
//!
//! The tool only reads the call and puts it to the policy. `run` hands it to the session, as [`Work`].
//!
//! `Intent::setup_change` describes, for the policy, a change to Drover's own state; `None` means no change.

use drover_protocol::Mode;

use super::{spawn::Spawn, workflow::Workflow};
use crate::{
    approval::Question,
    output::Fallible,
    tool::{Intent, Run, RunResult, Target, Tool, TurnFacts},
    tools::Tools,
    work::{ChildArgs, Work},
};

pub struct Child;

impl Tool for Child {
    type Args = ChildArgs;

    const NAME: &str = "child";
    const DESCRIPTION: &str =
        "See your children, send one more text, or cancel it. diff, merge and discard are for its worktree.";
    const READ_ONLY: bool = false;
    const TARGET: Target = Target::NothingInEnvironment;

    fn is_offered(turn: &TurnFacts) -> bool {
        let may_run_workflows = turn.allows(Workflow::NAME) && turn.has_workflows;
        // `may_delegate` says that the session is shallow enough in its tree to have children.
        turn.may_delegate && (turn.allows(Spawn::NAME) || may_run_workflows)
    }

    fn check(args: &ChildArgs) -> Result<(), String> {
        let id = match args {
            ChildArgs::List {} => return Ok(()),
            ChildArgs::Message { id, .. }
            | ChildArgs::Cancel { id }
            | ChildArgs::Diff { id }
            | ChildArgs::Merge { id }
            | ChildArgs::Discard { id } => id,
        };
        if id.trim().is_empty() {
            return Err("`id` is empty; the action `list` shows your children's ids".to_owned());
        }
        Ok(())
    }

    fn runs_in_server(_args: &ChildArgs) -> bool {
        true
    }

    async fn actions(tools: &Tools, args: &ChildArgs) -> Fallible<Intent> {
        Ok(Intent::setup_change(match args {
            // Modes are ordered by what they allow: this holds for `read-only`, `plan` and `ask`.
            ChildArgs::Discard { id } if tools.mode() <= Mode::Ask => {
                Some(format!("Discard the work of the child {id}"))
            }
            ChildArgs::Merge { id } => {
                Some(format!("Commit the work of the child {id}, and merge it into this folder's branch"))
            }
            _ => None,
        }))
    }

    async fn question(_tools: &Tools, _args: &ChildArgs, intent: Intent) -> Fallible<Option<Question>> {
        Ok(intent.description().map(Question::from_description))
    }

    async fn run(_tools: &Tools, args: &ChildArgs, _run: &Run<'_>) -> Fallible<RunResult> {
        Ok(RunResult::Work(Work::Child(args.clone())))
    }
}
