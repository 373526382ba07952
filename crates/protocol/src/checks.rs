//! The calls that Drover makes itself, for completion checks and workflows, and the results of those checks.
//!
//! A *completion check* judges a turn's work before the turn may end, and a *round* is one try at passing it. The
//! events call it the guardian. [`InteractionOpened`] is an approval that waits to be answered.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{CallId, InteractionOpened, Timestamp, ToolCall};

/// A call that Drover made, not a model. The policy applies to it as to any other call, and it is not part of the
/// conversation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct CallMade {
    pub call: ToolCall,
    #[serde(rename = "duty")]
    pub call_origin: CallOrigin,
    /// When it is cancelled, if it has not finished.
    pub deadline: Option<Timestamp>,
}

/// Why Drover has made a call itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum CallOrigin {
    /// To run the turn's `verify` command.
    Verify,
    /// To run a new worktree's `setup` command.
    Setup,
    /// To run a worktree's `teardown` command, before it is removed.
    Teardown,
    /// To run a skill's inline command or its child, or to read a file that a text names with `@`.
    Expansion,
    /// To have the turn's work reviewed.
    Review,
    /// To have a reviewer look at a child's approval, `asked`, before a person does. The reviewer may always deny it.
    /// It may allow it only with `may_allow`, which says that the parent could have made the same call without asking.
    Screen { asked: Box<InteractionOpened>, may_allow: bool },
    /// To run one item of a workflow's step. `step` is the step's id, and `item` is the item's number in that step.
    Step { step: String, item: u32 },
}

/// A call that Drover has made itself has run past its deadline.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct CallCancelled {
    pub call_id: CallId,
}

/// The result of a completion check: the turn's `verify` command, or its review.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct GuardianJudged {
    pub check: Check,
    pub verdict: Judgement,
    /// The command's output, the reviewer's findings, or why there are none.
    pub text: String,
    /// In a worktree, the git tree that was checked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tree: Option<String>,
    /// The command's exit code.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
}

/// A check that must pass before a turn completes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    Verify,
    Review,
}

/// The verdict of a completion check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum Judgement {
    Pass,
    Fail,
    /// The check itself went wrong. It is made again, and that uses up one of the turn's tries at passing it.
    Error,
}
