//! The events at which hooks run: all that Claude Code has, with what each is in Drover.

use std::{fmt, time::Duration};

/// The event at which a hook runs, by Claude Code's name for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HookEvent {
    PreToolUse,
    PostToolUse,
    PostToolUseFailure,
    PostToolBatch,
    Notification,
    UserPromptSubmit,
    UserPromptExpansion,
    SessionStart,
    SessionEnd,
    Stop,
    StopFailure,
    Interrupt,
    SubagentStart,
    SubagentStop,
    PreCompact,
    PostCompact,
    PreModelSwitch,
    PostModelSwitch,
    PermissionRequest,
    PermissionDenied,
    Setup,
    TeammateIdle,
    TaskCreated,
    TaskCompleted,
    Elicitation,
    ElicitationResult,
    ConfigChange,
    WorktreeCreate,
    WorktreeRemove,
    InstructionsLoaded,
    CwdChanged,
    FileChanged,
    DirectoryAdded,
    MessageDisplay,
    PreSkillShellCommand,
}

impl HookEvent {
    pub const ALL: [Self; 35] = [
        Self::PreToolUse,
        Self::PostToolUse,
        Self::PostToolUseFailure,
        Self::PostToolBatch,
        Self::Notification,
        Self::UserPromptSubmit,
        Self::UserPromptExpansion,
        Self::SessionStart,
        Self::SessionEnd,
        Self::Stop,
        Self::StopFailure,
        Self::Interrupt,
        Self::SubagentStart,
        Self::SubagentStop,
        Self::PreCompact,
        Self::PostCompact,
        Self::PreModelSwitch,
        Self::PostModelSwitch,
        Self::PermissionRequest,
        Self::PermissionDenied,
        Self::Setup,
        Self::TeammateIdle,
        Self::TaskCreated,
        Self::TaskCompleted,
        Self::Elicitation,
        Self::ElicitationResult,
        Self::ConfigChange,
        Self::WorktreeCreate,
        Self::WorktreeRemove,
        Self::InstructionsLoaded,
        Self::CwdChanged,
        Self::FileChanged,
        Self::DirectoryAdded,
        Self::MessageDisplay,
        Self::PreSkillShellCommand,
    ];

    /// The event of this name, in any case and with any separators, as in `pre_tool_use`.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.trim().replace(['_', '-', ' '], "");
        Self::ALL.into_iter().find(|event| event.to_string().eq_ignore_ascii_case(&name))
    }

    /// Why Drover does not run this event's hooks, and what to do instead. `None` if it runs them.
    pub fn why_not_run(self) -> Option<&'static str> {
        match self {
            Self::Setup => Some("it belongs to `claude --init`, which Drover does not have; use SessionStart"),
            Self::TeammateIdle => Some("Drover has child sessions but no teams; use SubagentStop"),
            Self::TaskCreated | Self::TaskCompleted => {
                Some("Drover writes the whole task list in one call; use PreToolUse with the matcher TodoWrite")
            }
            Self::PreModelSwitch => {
                Some("a model is a setting of the session, which changes at once; use PostModelSwitch")
            }
            Self::ConfigChange => {
                Some("a project's settings change only when you trust them again, with `drover policy trust`")
            }
            Self::CwdChanged => Some("a session keeps its folder, and each command starts there"),
            Self::FileChanged => Some("Drover does not watch files; use PostToolUse with the matcher Write|Edit"),
            Self::DirectoryAdded => Some("a session's folders are set when it starts; use SessionStart"),
            Self::MessageDisplay => Some("clients show each message exactly as it is stored"),
            Self::PreSkillShellCommand => {
                Some("an inline command goes through the policy; use a rule, or PreToolUse with the matcher Bash")
            }
            _ => None,
        }
    }

    /// Why a hook for this event is run only from one of Drover's own files, and what to do with one from elsewhere.
    ///
    /// In Claude Code such a hook makes or removes the worktree itself. Here it would make a second one beside Drover's.
    pub fn why_only_in_own_files(self) -> Option<&'static str> {
        matches!(self, Self::WorktreeCreate | Self::WorktreeRemove).then_some(
            "Drover creates and removes its worktrees itself; make the hook work on `worktree_path`, and declare it \
             in .drover/hooks.json or ~/.drover/hooks.json",
        )
    }

    /// The field of a hook's input that its `matcher` is compared with. `None` if the matcher is ignored.
    pub fn matched_field(self) -> Option<&'static str> {
        match self {
            Self::PreToolUse
            | Self::PostToolUse
            | Self::PostToolUseFailure
            | Self::PermissionRequest
            | Self::PermissionDenied
            | Self::PreSkillShellCommand => Some("tool_name"),
            Self::Notification => Some("notification_type"),
            Self::UserPromptExpansion => Some("command_name"),
            Self::SessionStart | Self::ConfigChange | Self::DirectoryAdded => Some("source"),
            Self::SessionEnd | Self::Interrupt => Some("reason"),
            Self::StopFailure => Some("error"),
            Self::SubagentStart | Self::SubagentStop => Some("agent_type"),
            Self::PreCompact | Self::PostCompact | Self::Setup => Some("trigger"),
            Self::PreModelSwitch | Self::PostModelSwitch => Some("to_model"),
            Self::Elicitation | Self::ElicitationResult => Some("mcp_server_name"),
            Self::InstructionsLoaded => Some("load_reason"),
            Self::FileChanged => Some("file_path"),
            Self::PostToolBatch
            | Self::UserPromptSubmit
            | Self::Stop
            | Self::TeammateIdle
            | Self::TaskCreated
            | Self::TaskCompleted
            | Self::WorktreeCreate
            | Self::WorktreeRemove
            | Self::CwdChanged
            | Self::MessageDisplay => None,
        }
    }

    /// Whether its hooks can keep a prompt from the model. Such a hook is a guard: if it fails, the prompt is blocked.
    pub fn guards_prompts(self) -> bool {
        matches!(self, Self::UserPromptSubmit | Self::UserPromptExpansion)
    }

    /// How long a command may run at this event, unless its hook has a `timeout`.
    pub fn default_timeout(self) -> Duration {
        match self {
            Self::SessionEnd => Duration::from_millis(1500),
            Self::UserPromptSubmit | Self::PreModelSwitch | Self::PostModelSwitch => Duration::from_secs(30),
            _ => Duration::from_mins(10),
        }
    }
}

impl fmt::Display for HookEvent {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}
