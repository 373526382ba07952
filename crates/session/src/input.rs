//! Everything that can make a session move: what people ask for, and what effects report.

use std::time::Duration;

use drover_protocol::{
    AgentAttached, AgentSynced, Attachment, CallId, Checkpoint, ChildStarted, Declaration, FilesRestored, Finding,
    Folder, InteractionId, Message, MessageId, Mode, Notice, Part, Request, Resolution, RewindStarted, Rule, SecretId,
    SessionId, SessionUpdated, SkillsUpdated, StepFault, Task, Timestamp, ToolOutcome, TurnCounters, TurnHeld, Usage,
    Wish, WorktreeClosed,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Context;

/// What a decision may know besides the log. Whatever it takes from here ends up in an event.
#[derive(Clone, Debug, Default)]
pub struct World {
    pub session: SessionId,
    pub now: Timestamp,
    /// When this server started.
    pub up_since: Timestamp,
    pub deadlines: Deadlines,
    /// How many children may work at once.
    pub slots: usize,
    /// Fresh for each decision: the source of ids and of jitter.
    pub random: u128,
    /// Of the session's model, in tokens, if known.
    pub context_window: Option<u64>,
    /// How often a step is tried again after a transient fault.
    pub retries: u32,
    pub max_steps: Option<u32>,
    /// How many tokens agents under their own login may use in a turn unasked. Zero means no limit.
    pub max_unmetered_tokens: u64,
    /// Whether the model is asked for a title unbidden.
    pub titles: bool,
    /// Those of the session's roots that a step could use now.
    pub roots: Vec<Folder>,
}

/// With zero there is none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Deadlines {
    pub interaction: Duration,
    /// For a turn that waits for commands in the background.
    pub wait: Duration,
    pub verify: Duration,
    pub review: Duration,
}

/// Those that come from outside can be sent to another node, which may run an earlier or a later release.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Input {
    /// What a letter says.
    #[serde(skip)]
    Notice(Notice),
    /// For a schedule.
    Pause(bool),
    #[serde(skip)]
    Launched {
        number: u32,
        result: Result<Box<Errand>, String>,
    },
    /// A running call has come to something that only the session can do.
    #[serde(skip)]
    Acted {
        call: CallId,
        act: Act,
        warnings: Vec<String>,
    },
    /// The result of a command that ran on after its call.
    #[serde(skip)]
    Collected {
        call: CallId,
        result: ToolResult,
    },
    /// A message whose id the session has seen is ignored, so it is safe to send again.
    Send {
        message: Message,
        queue: bool,
    },
    Withdraw(MessageId),
    /// `partial` is the text that the step in flight has written.
    Interrupt {
        partial: String,
    },
    /// The answer has been checked against its request, and its secrets sealed.
    Resolve {
        id: InteractionId,
        resolution: Resolution,
        secret: Option<SecretId>,
        /// `owner`, or which device.
        person: String,
    },
    Update {
        title: Option<String>,
        settings: SessionUpdated,
    },
    Retitle,
    Compact {
        focus: Option<String>,
    },

    /// The log has just been loaded, so any model call that it shows in flight has died. `partial` is its saved text.
    #[serde(skip)]
    Loaded {
        partial: String,
    },
    /// The log has come from an export, and nothing that it shows in flight may go on.
    #[serde(skip)]
    Imported {
        mode: Mode,
    },
    /// The same for a log that has been copied from another session, except that it keeps what it was granted.
    #[serde(skip)]
    Forked {
        from: SessionId,
        settings: SessionUpdated,
    },
    /// `seen` is how many turns there were when the files were compared.
    Rewind {
        asked: RewindStarted,
        seen: u32,
    },
    /// `seen` is how many turns there were when its work was looked at.
    WorktreeClosed {
        closed: WorktreeClosed,
        seen: u32,
    },
    /// Time has passed.
    Tick,

    #[serde(skip)]
    Prepared {
        turn: u32,
        result: Result<Preparation, String>,
    },
    #[serde(skip)]
    Checkpointed {
        turn: u32,
        checkpoints: Vec<Checkpoint>,
        warnings: Vec<String>,
    },
    #[serde(skip)]
    Restored(Result<FilesRestored, String>),
    #[serde(skip)]
    Replied {
        attempt: u32,
        result: Result<Reply, Failure>,
    },
    #[serde(skip)]
    Titled {
        attempt: u32,
        title: Result<String, String>,
        usage: Option<Usage>,
    },
    #[serde(skip)]
    Reviewed {
        call: CallId,
        review: Review,
        /// What the policy found, if the call got as far as that.
        findings: Vec<Finding>,
        remarks: Remarks,
    },
    /// A running call has a question for a person, and goes on once that is answered.
    #[serde(skip)]
    Paused {
        call: CallId,
        request: Request,
    },
    #[serde(skip)]
    Ran {
        call: CallId,
        result: ToolResult,
        warnings: Vec<String>,
    },
    #[serde(skip)]
    Briefed {
        updated: SkillsUpdated,
        warnings: Vec<String>,
    },
    #[serde(skip)]
    StopChecked {
        attempt: u32,
        objection: Option<String>,
        /// Whether the turn must fail rather than end with this objection standing.
        is_binding: bool,
        warnings: Vec<String>,
    },
    /// The result of a call to one of the caller's own tools.
    Returned {
        call: CallId,
        result: ToolResult,
    },
    /// With the warnings that hold for a new process.
    #[serde(skip)]
    Attached {
        turn: u32,
        attempt: u32,
        result: Result<(AgentAttached, Vec<String>), String>,
    },
    /// `syncs` says from which sync the process was heard.
    #[serde(skip)]
    Heard {
        syncs: u32,
        news: Vec<News>,
        synced: AgentSynced,
    },
    #[serde(skip)]
    AgentEnded {
        /// Its executor has died, so the agent is not to blame.
        with_executor: bool,
        syncs: u32,
        reason: String,
    },
    /// An outside agent's model call has met a spent budget.
    Overspent {
        message: String,
        marks: Vec<String>,
    },
    /// A call that would start a child, or an outside agent's model call, has met one of the turn's limits.
    Held(TurnHeld),
}

#[derive(Clone, Debug)]
pub enum Act {
    /// Unless the call `waits` for the answer, that wakes the model later.
    Delegate {
        errand: Box<Errand>,
        waits: bool,
    },
    Cancel(SessionId),
    /// To its parent.
    Tell(String),
    Plan(Vec<Task>),
    /// It has seen an earlier call's command end.
    Outlive {
        command: CallId,
        result: ToolResult,
    },
    /// Its command runs on.
    Detach {
        command: String,
        service: bool,
        result: ToolResult,
    },
}

/// A message for another session, which may have to be made first.
#[derive(Clone, Debug)]
pub struct Errand {
    pub birth: Option<ChildStarted>,
    pub to: SessionId,
    pub message: Message,
}

/// What the hooks before a call have said, besides their verdict.
#[derive(Clone, Debug, Default)]
pub struct Remarks {
    /// For the model, which gets it with the call's result.
    pub context: Option<String>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Preparation {
    pub model: Option<String>,
    pub tools: Vec<String>,
    pub declarations: Vec<Declaration>,
    pub checks_stop: bool,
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
    /// The session's alias has another model that could be asked.
    pub has_fallback: bool,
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
    Refused(String),
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub cause: StepFault,
    pub error: String,
    pub partial: String,
    /// When the provider said to come back.
    pub retry_at: Option<Timestamp>,
    /// For a spent budget: the marks that allowing adds to [`State::overspend`](crate::State::overspend).
    pub marks: Vec<String>,
    /// Set in place of `marks` if it is one of the turn's limits that has been reached.
    pub held: Option<Box<TurnHeld>>,
}

impl Failure {
    pub fn new(cause: StepFault, error: impl Into<String>) -> Self {
        Self { cause, error: error.into(), partial: String::new(), retry_at: None, marks: Vec::new(), held: None }
    }
}

/// What is to become of a call, found out without any effect.
#[derive(Clone, Debug)]
pub enum Review {
    Run {
        input: Value,
        executor: String,
        environment: String,
        sandboxed: bool,
    },
    Ask {
        request: Request,
        basis: Option<String>,
        grants: Vec<Rule>,
        mode: Option<Mode>,
        /// The session's parent could have done it unasked.
        parent_could: bool,
    },
    /// It is malformed, denied or bound to fail.
    Finish(ToolResult),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolResult {
    pub outcome: ToolOutcome,
    pub output: String,
    pub attachments: Vec<Attachment>,
    pub file: Option<drover_protocol::FileVersion>,
}

impl ToolResult {
    pub fn new(outcome: ToolOutcome, output: impl Into<String>) -> Self {
        Self { outcome, output: output.into(), attachments: Vec::new(), file: None }
    }
}

/// What an outside agent has said, in words that all share. Calls go by the agent's own ids.
#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "each lives for one commit")]
pub enum News {
    /// It has begun a message.
    Writing,
    Said {
        parts: Vec<Part>,
        call: Option<Announced>,
    },
    /// It waits: with a wish for the policy, or with none for the result of one of Drover's tools. `call` need not have
    /// been announced. `key` names the request within its process, and `request` is an object.
    Asked {
        call: Announced,
        key: String,
        request: Value,
        wish: Option<Wish>,
    },
    Started(String),
    Finished {
        id: String,
        result: ToolResult,
    },
    /// By its key.
    Withdrawn(String),
    Plan(Vec<Task>),
    Warning(String),
    /// Its turn has failed for this reason, or with none has been cancelled.
    GaveUp(Option<String>),
}

#[derive(Clone, Debug)]
pub struct Announced {
    pub id: String,
    pub name: String,
    pub input: Value,
    pub by_agent: bool,
}
