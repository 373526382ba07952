//! What hooks are run for, and what the state machine needs to know of each such occasion.

use drover_protocol::{LeaveReason, MessageId, StepFault, ToolCall, ToolFinished, ToolOutcome};

/// Something in a session's life that its hooks are to hear of.
#[derive(Clone, Debug, PartialEq)]
pub enum HookTrigger {
    /// The session's first turn in a worktree of its own is about to begin.
    WorktreeCreated {
        path: String,
    },
    /// The session starts, or starts again.
    Start(StartSource),
    /// A child starts.
    ChildStart,
    /// A message is about to reach the model.
    Prompt(MessageId),
    /// A call has its result from the session, a child, a person or the caller.
    ToolResult(Box<(ToolCall, ToolFinished)>),
    /// All the calls of one reply have their results.
    ToolBatch(Vec<(ToolCall, ToolFinished)>),
    /// A summary is about to be written. `focus` is what the user has asked it to keep.
    BeforeCompaction {
        is_manual: bool,
        focus: Option<String>,
    },
    /// A summary has replaced the history. That of an external agent is empty.
    AfterCompaction {
        is_manual: bool,
        summary: String,
    },
    ModelSwitched {
        from: String,
        to: String,
    },
    /// An external agent has begun to compact its own context, and cannot be kept from it.
    AgentCompacting,
    /// Something waits in the inbox. `kind` is Claude Code's `notification_type`.
    Notification {
        kind: &'static str,
        title: String,
        message: String,
    },
    Interrupted,
    /// A turn has failed. `fault` and the HTTP `status` are those of its last model call, if that failed.
    Failed {
        fault: Option<StepFault>,
        status: Option<u16>,
        reason: String,
    },
    WorktreeRemoved {
        path: String,
    },
    End(LeaveReason),
}

/// Why a session starts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StartSource {
    Startup,
    Resume,
    Fork,
    Compact,
}

pub(super) const SESSION_START: &str = "SessionStart";
pub(super) const SESSION_END: &str = "SessionEnd";
pub(super) const PROMPT_SUBMIT: &str = "UserPromptSubmit";
pub(super) const PROMPT_EXPANSION: &str = "UserPromptExpansion";
pub(super) const TOOL_BATCH: &str = "PostToolBatch";

impl HookTrigger {
    /// Claude Code's name for the event.
    pub fn event(&self) -> &'static str {
        match self {
            Self::WorktreeCreated { .. } => "WorktreeCreate",
            Self::Start(_) => SESSION_START,
            Self::ChildStart => "SubagentStart",
            Self::Prompt(_) => PROMPT_SUBMIT,
            Self::ToolResult(done) if done.1.outcome == ToolOutcome::Ok => "PostToolUse",
            Self::ToolResult(_) => "PostToolUseFailure",
            Self::ToolBatch(_) => TOOL_BATCH,
            Self::BeforeCompaction { .. } | Self::AgentCompacting => "PreCompact",
            Self::AfterCompaction { .. } => "PostCompact",
            Self::ModelSwitched { .. } => "PostModelSwitch",
            Self::Notification { .. } => "Notification",
            Self::Interrupted => "Interrupt",
            Self::Failed { .. } => "StopFailure",
            Self::WorktreeRemoved { .. } => "WorktreeRemove",
            Self::End(_) => SESSION_END,
        }
    }

    /// Whether its hooks only observe, so that nothing waits for them and no interrupt ends them.
    pub(super) fn is_observed_only(&self) -> bool {
        self.is_notification() || self.is_about_an_end()
    }

    pub(super) fn is_notification(&self) -> bool {
        matches!(self, Self::Notification { .. })
    }

    /// Whether it tells that a turn, the worktree or the session has ended.
    pub(super) fn is_about_an_end(&self) -> bool {
        matches!(self, Self::Interrupted | Self::Failed { .. } | Self::WorktreeRemoved { .. } | Self::End(_))
    }

    /// Whether its hooks prepare the session for work. They may write files, so they follow the checkpoint.
    pub(super) fn is_set_up(&self) -> bool {
        matches!(self, Self::WorktreeCreated { .. } | Self::ChildStart)
            || matches!(self, Self::Start(source) if *source != StartSource::Compact)
    }

    /// Whether it means nothing once the turn has ended.
    pub(super) fn ends_with_turn(&self) -> bool {
        self.is_set_up() || matches!(self, Self::Prompt(_) | Self::ToolResult(_) | Self::ToolBatch(_))
    }

    /// Whether its hooks can block anything.
    pub(super) fn can_be_blocked(&self) -> bool {
        matches!(
            self,
            Self::WorktreeCreated { .. }
                | Self::Prompt(_)
                | Self::ToolResult(_)
                | Self::ToolBatch(_)
                | Self::BeforeCompaction { .. }
        )
    }
}
