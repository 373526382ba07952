//! What the server tells a state machine: the results of its effects, and what has happened to its log.
//!
//! An `attempt` is the number that the effect carried. A *Stop hook* is a user's command that may object when the agent
//! wants to end its turn.

use drover_protocol::{
    ActionOutcome, AgentAttached, AgentSynced, Attachment, CallId, Change, Checkpoint, ChildStarted, Declaration,
    Expansion, FileVersion, FilesRestored, Finding, Inspection, InstructionFile, Message, Mode, Part, Request,
    RequestedAction, Rule, SessionId, SessionUpdated, Signal, SkillsUpdated, StepFault, Task, Timestamp, ToolOutcome,
    TurnCounters, TurnHeld, Usage,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Context;

/// Begins the text of a turn that a hook of a call has stopped. The hook's reason follows.
pub const STOPPED_BY_HOOK: &str = "a hook has stopped the turn: ";

/// An input that arises on the node that has the log, so it is never serialised.
///
/// An effect's report carries that effect's number or id, and is dropped if the effect is no longer wanted.
#[derive(Clone, Debug)]
pub enum Report {
    /// A message has come from another log's outbox, or from the server.
    Signal(Signal),
    /// The log has just been loaded, so any model call that it shows in flight has died. `partial` is its saved text.
    Loaded { partial: String },
    /// The log has come from an export, and nothing that it shows in flight may go on.
    Imported { mode: Mode },
    /// The log is a copy of another session's. As for an import, the work in flight is ended, but what a person has
    /// granted is kept.
    Forked { from: SessionId, settings: SessionUpdated },

    /// The result of `Effect::Prepare`.
    Prepared { turn: u32, result: Result<Preparation, String> },
    /// The result of `Effect::Checkpoint`.
    Checkpointed { turn: u32, checkpoints: Vec<Checkpoint>, warnings: Vec<String> },
    /// The result of `Effect::Restore`.
    Restored(Result<FilesRestored, String>),
    /// The result of `Effect::LoadSkills`.
    SkillsLoaded { updated: SkillsUpdated, warnings: Vec<String> },
    /// The result of `Effect::CheckStop`.
    StopChecked {
        attempt: u32,
        /// Why the turn may not end yet.
        objection: Option<String>,
        /// Whether the turn must fail rather than end with this objection standing.
        is_binding: bool,
        warnings: Vec<String>,
    },
    /// The result of `Effect::RunHooks`.
    HooksRan { number: u32, result: Result<HookOutcome, String> },
    /// The result of `Effect::Step`.
    Replied { attempt: u32, result: Result<Reply, Failure> },
    /// The result of `Effect::Title`.
    Titled { attempt: u32, title: Result<String, String>, usage: Option<Usage> },
    /// The result of `Effect::Inspect`.
    Inspected { revision: u32, result: Result<Inspection, String> },
    /// The result of `Effect::Act`.
    ActionEnded { number: u32, outcome: ActionOutcome },
    /// The result of `Effect::Launch`.
    Launched { number: u32, result: Result<Box<ChildTask>, String> },
    /// The other result of `Effect::Launch`: the run is not to begin.
    LaunchSkipped { number: u32, reason: String },

    /// The result of `Effect::Review`.
    Reviewed {
        call: CallId,
        review: Review,
        /// What the policy found, if the call got as far as that.
        findings: Vec<Finding>,
        remarks: HookRemarks,
    },
    /// A call has ended.
    Ran { call: CallId, result: ToolResult, warnings: Vec<String> },
    /// A running call has a question for a person, and goes on once that is answered.
    Paused { call: CallId, request: Request },
    /// A running call needs something that only the session can do.
    Acted { call: CallId, act: SessionAction, warnings: Vec<String> },
    /// A call that would start a child has met one of the turn's limits.
    Held(TurnHeld),
    /// The result of `Effect::Collect`: a background job has ended.
    Collected { call: CallId, result: ToolResult, warnings: Vec<String> },

    /// The result of `Effect::Attach`. The strings are warnings, which are shown only if the process is a new one.
    Attached { turn: u32, attempt: u32, result: Result<(AgentAttached, Vec<String>), String> },
    /// The result of `Effect::Poll`: what the external agent has reported since the sync with the number `syncs`.
    Polled { syncs: u32, events: Vec<AgentEvent>, synced: AgentSynced },
    /// The external agent's process has ended.
    AgentEnded {
        /// Whether its executor has died, in which case the agent is not to blame.
        with_executor: bool,
        syncs: u32,
        reason: String,
    },
}

/// Something that a running call asks its session to do.
#[derive(Clone, Debug)]
pub enum SessionAction {
    /// Send a task to a child. If the call `waits`, the child's answer is its result. Otherwise that wakes the model later.
    Delegate { task: Box<ChildTask>, waits: bool },
    /// Make the calls that a skill needs, and give its text as the call's result.
    Expand(Box<Expansion>),
    /// Stop a child.
    Cancel(SessionId),
    /// Send a note to the parent.
    Tell(String),
    /// Replace the plan.
    Plan(Vec<Task>),
    /// Record that a background job has ended, which this call has seen. `job` is the call that started it.
    JobEnded { job: CallId, result: ToolResult },
    /// Finish the call, and let its command run on as a background job.
    Detach { command: String, service: bool, result: ToolResult },
}

/// A message for another session, which may have to be created first.
#[derive(Clone, Debug)]
pub struct ChildTask {
    /// The session to create, unless it exists.
    pub new_child: Option<ChildStarted>,
    pub to: SessionId,
    pub message: Message,
}

/// What the hooks before a call have said, besides their verdict.
#[derive(Clone, Debug, Default)]
pub struct HookRemarks {
    /// Text for the model, which gets it with the call's result.
    pub context: Option<String>,
    /// The call as they have changed it.
    pub changed: Option<Box<drover_protocol::ChangedCall>>,
    pub warnings: Vec<String>,
}

/// What the hooks of one event in the session's life have said, together.
#[derive(Clone, Debug, Default)]
pub struct HookOutcome {
    /// Text for the model.
    pub context: Option<String>,
    /// Why they block what they were run for.
    pub block: Option<String>,
    /// A title for the session.
    pub title: Option<String>,
    pub warnings: Vec<String>,
}

/// What a turn works with.
#[derive(Clone, Debug)]
pub struct Preparation {
    pub model: Option<String>,
    /// The names of all the tools on offer.
    pub tools: Vec<String>,
    /// The tools that are not Drover's own.
    pub declarations: Vec<Declaration>,
    /// Whether there are Stop hooks to ask before the turn ends.
    pub checks_stop: bool,
    /// The other events of the session's life for which it has hooks, by Claude Code's names.
    pub hook_events: Vec<String>,
    pub context: Context,
    pub warnings: Vec<String>,
    /// What the session and its descendants have spent before this turn.
    pub counters: TurnCounters,
}

/// A model's whole answer, whether a message or a summary.
#[derive(Clone, Debug, Default)]
pub struct Reply {
    /// Which model wrote it: an alias may have fallen back.
    pub model: String,
    pub parts: Vec<Part>,
    pub usage: Usage,
    pub ending: Ending,
    /// Whether the session's alias has another model that could be asked.
    pub has_fallback: bool,
    /// What the user should know of the call, such as what was left out of the request.
    pub warnings: Vec<String>,
    /// With a summary: the files that the session has changed, as its checkpoints have them.
    pub changed_files: Vec<Change>,
}

/// How a reply ended. Each text is the provider's reason.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Ending {
    #[default]
    Finished,
    /// The model had more to write, and can be asked for it.
    CutOff(String),
    /// The model had more to write, and its context had no room.
    ContextFull(String),
    /// The server left out part of the prompt without saying so. The text is the whole message for the user.
    PromptCut(String),
    Refused(String),
}

/// A model call that gave no reply.
#[derive(Clone, Debug)]
pub struct Failure {
    pub cause: StepFault,
    pub error: String,
    /// The text that had come before the failure.
    pub partial: String,
    /// The HTTP status with which the provider has answered, if it has.
    pub status: Option<u16>,
    /// When the provider said to come back.
    pub retry_at: Option<Timestamp>,
    /// Whether the provider was down or rate-limited, so that no reply began.
    pub is_provider_unavailable: bool,
    /// Whether the provider has found fault with the request itself.
    pub is_request_refused: bool,
    /// For a spent budget: what an approval adds to the session's budget waivers.
    pub waivers: Vec<String>,
    /// Set in place of `waivers` if it is one of the turn's limits that has been reached.
    pub held: Option<Box<TurnHeld>>,
}

impl Failure {
    pub fn new(cause: StepFault, error: impl Into<String>) -> Self {
        Self {
            cause,
            error: error.into(),
            partial: String::new(),
            status: None,
            retry_at: None,
            is_provider_unavailable: false,
            is_request_refused: false,
            waivers: Vec::new(),
            held: None,
        }
    }
}

/// What is to become of a call, found out without running it.
#[derive(Clone, Debug)]
pub enum Review {
    /// It may run.
    Run { input: Value, executor: String, environment: String, sandboxed: bool },
    /// It needs a person's approval or answer.
    Ask {
        request: Request,
        /// What exactly is to be approved, such as the hash of the file whose diff the person is shown.
        approval_subject: Option<String>,
        /// What an approval allows for the rest of the turn.
        grants: Vec<Rule>,
        /// The mode that an approval switches the session to.
        mode: Option<Mode>,
        /// Whether the session's parent could have made the call without asking.
        parent_could: bool,
    },
    /// It is malformed, denied or bound to fail, and this is its result.
    Finish(ToolResult),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolResult {
    pub outcome: ToolOutcome,
    pub output: String,
    pub attachments: Vec<Attachment>,
    /// The path and digest of the file that the call has read or written. `more_files` has any others.
    pub file: Option<FileVersion>,
    #[serde(default)]
    pub more_files: Vec<FileVersion>,
    /// The exit code, if the call has run a command to its end.
    #[serde(default)]
    pub exit_code: Option<i32>,
    /// The files of instructions that apply where the call has worked, and that the model lacks.
    #[serde(default)]
    pub instructions: Vec<InstructionFile>,
    /// Why the turn must end once the call has this result. A hook says so with `continue: false`.
    #[serde(skip)]
    pub stops_turn: Option<String>,
}

impl ToolResult {
    pub fn new(outcome: ToolOutcome, output: impl Into<String>) -> Self {
        Self {
            outcome,
            output: output.into(),
            attachments: Vec::new(),
            file: None,
            more_files: Vec::new(),
            exit_code: None,
            instructions: Vec::new(),
            stops_turn: None,
        }
    }
}

/// What an external agent has reported, in a form that all such agents share. Calls go by the agent's own ids.
#[derive(Clone, Debug)]
pub enum AgentEvent {
    /// It has begun a message.
    Writing,
    /// It has finished a message, which may end in a call.
    Said {
        parts: Vec<Part>,
        call: Option<AnnouncedCall>,
    },
    /// It has sent a request, and waits for the answer.
    Asked {
        /// The call that the request is about. It need not have been announced before.
        call: AnnouncedCall,
        /// The request's name within its process.
        key: String,
        /// A JSON object with what the driver needs in order to answer.
        request: Value,
        /// What it asks permission for. With `None`, it asks for the result of one of Drover's tools.
        requested_action: Option<RequestedAction>,
    },
    /// The call with this id has begun to run.
    Started(String),
    /// A call has ended.
    Finished {
        id: String,
        result: ToolResult,
    },
    /// It has withdrawn the request with this key.
    Withdrawn(String),
    Plan(Vec<Task>),
    /// It has begun to work where these files of instructions apply.
    Instructions(Vec<InstructionFile>),
    /// It has begun to compact its own context.
    Compacting,
    /// It has compacted its own context.
    Compacted,
    Warning(String),
    /// Its turn has failed for this reason or, with `None`, has been cancelled.
    GaveUp(Option<String>),
    /// Its own loop has ended in this error, which a failed model call may have caused.
    Errored(String),
    /// It has stopped, since its subscription's usage limit is reached.
    UsageLimit {
        reason: String,
        resets_at: Option<Timestamp>,
    },
}

impl AgentEvent {
    /// Whether the agent has stopped without finishing.
    pub fn is_early_stop(&self) -> bool {
        matches!(self, Self::GaveUp(_) | Self::Errored(_) | Self::UsageLimit { .. })
    }
}

/// A tool call, as an external agent has announced it.
#[derive(Clone, Debug)]
pub struct AnnouncedCall {
    pub id: String,
    pub name: String,
    pub input: Value,
    /// Whether the agent runs it. Otherwise Drover does.
    pub by_agent: bool,
}

/// All the text of a message's parts.
pub(crate) fn joined_text(parts: &[Part]) -> String {
    parts.iter().filter_map(|part| if let Part::Text { text } = part { Some(text.as_str()) } else { None }).collect()
}
