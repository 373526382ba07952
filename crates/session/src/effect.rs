//! The kinds of work that a state can call for.
//!
//! An `attempt` numbers the tries at one kind of work, such as a session's model calls. A *Stop hook* is a user's
//! command that may object when the agent wants to end its turn.
//!
//! In a failure's report, `is_binding` says that the turn must fail rather than end over the objection, and
//! `with_executor` that an agent has ended because its executor died. `Review::Finish` gives a call its result without
//! running it.

use drover_protocol::{ActionOutcome, CallId, StepFault, ToolOutcome};

use crate::{Failure, Report, Review, ToolResult};

/// One piece of work. It also identifies that work: the [`Report`] on it carries the same number or id, and is dropped
/// unless the effect is still wanted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Effect {
    /// Find the model, tools and context for this turn. It only reads, so it may be repeated.
    Prepare { turn: u32 },
    /// Open the turn's checkpoint, in parallel with the first step. It may be repeated.
    Checkpoint { turn: u32 },
    /// Put the files back for a rewind. It may be repeated.
    Restore,
    /// Look at the skill roots, and read the skills that the turn has asked for. It may be repeated.
    LoadSkills { turn: u32 },
    /// Ask the output schema and the Stop hooks whether the turn may end with the reply of this attempt.
    CheckStop { attempt: u32 },
    /// Run the hooks of one event in the session's life. After a crash they run again.
    RunHooks { number: u32 },
    /// Find or name the external agent's process for this turn. It starts nothing, so it may be repeated.
    Attach { turn: u32, attempt: u32 },
    /// Send that process what is due, and read until it reports something. Each line is sent once, so it may be
    /// repeated. `syncs` is the number of the sync that it begins from.
    Poll { syncs: u32, key: PollKey },
    /// Work out the task for the schedule's run with this number. It may be repeated.
    Launch(u32),
    /// End a background job, if it has not ended, and get its result.
    Collect(CallId),
    /// Call the model.
    Step { attempt: u32 },
    /// Ask the model for a title.
    Title { attempt: u32 },
    /// Parse the call and put it to the policy. It only reads, so it may be repeated.
    Review(CallId),
    /// Have the executor run the call. If it is running there already, wait for its result.
    Run(CallId),
    /// Have the call's executor end it.
    Cancel(CallId),
    /// Look at the worktree's files. It only reads, so it may be repeated.
    Inspect { revision: u32 },
    /// Carry out the change's action. It first looks whether that has happened already, so it may be repeated.
    Act { number: u32 },
}

/// A summary of what a poll has to send to an external agent.
///
/// Anything new to send changes the key. That makes it another effect, which begins again from the latest sync.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PollKey {
    /// The length of the history if the agent has yet to be sent some of it, and otherwise zero.
    pub(crate) unsent_until: usize,
    /// How many of the agent's requests can be answered now.
    pub(crate) answers_due: usize,
    pub(crate) must_end_process: bool,
}

impl Effect {
    /// The report that this effect could not be carried out.
    pub fn failed(self, error: String) -> Report {
        match self {
            Self::Prepare { turn } => Report::Prepared { turn, result: Err(error) },
            Self::Checkpoint { turn } => Report::Checkpointed { turn, checkpoints: Vec::new(), warnings: vec![error] },
            Self::Launch(number) => Report::Launched { number, result: Err(error) },
            Self::Collect(call) => {
                Report::Collected { call, result: ToolResult::new(ToolOutcome::Unknown, error), warnings: Vec::new() }
            }
            Self::Inspect { revision } => Report::Inspected { revision, result: Err(error) },
            Self::Act { number } => Report::ActionEnded { number, outcome: ActionOutcome::Refused { error } },
            Self::Restore => Report::Restored(Err(error)),
            Self::LoadSkills { .. } => Report::SkillsLoaded { updated: Default::default(), warnings: vec![error] },
            Self::CheckStop { attempt } => {
                Report::StopChecked { attempt, objection: Some(error), is_binding: true, warnings: Vec::new() }
            }
            Self::RunHooks { number } => Report::HooksRan { number, result: Err(error) },
            Self::Attach { turn, attempt } => Report::Attached { turn, attempt, result: Err(error) },
            Self::Poll { syncs, .. } => Report::AgentEnded { syncs, with_executor: false, reason: error },
            Self::Step { attempt } => Report::Replied { attempt, result: Err(Failure::new(StepFault::Fatal, error)) },
            Self::Title { attempt } => Report::Titled { attempt, title: Err(error), usage: None },
            Self::Review(call) => {
                let review = Review::Finish(ToolResult::new(ToolOutcome::Error, error));
                Report::Reviewed { call, review, findings: Vec::new(), remarks: Default::default() }
            }
            Self::Run(call) | Self::Cancel(call) => {
                Report::Ran { call, result: ToolResult::new(ToolOutcome::Unknown, error), warnings: Vec::new() }
            }
        }
    }
}
