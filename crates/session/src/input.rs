//! What a decision is made from: one input, and the world at that moment.

use std::time::Duration;

use drover_protocol::{
    CallId, ChangeRequest, ConflictingChange, Folder, Inspection, InteractionId, Message, MessageId, PullRequest,
    PullRequestObserved, Resolution, RewindStarted, Rule, SecretId, SessionId, SessionLeft, SessionUpdated, StepFault,
    Timestamp, TurnHeld, WorktreeClosed,
};
use serde::{Deserialize, Serialize};

use crate::{Report, ToolResult};

/// All that a decision may know besides the log: the time, a random number and the current limits. Whatever it takes
/// from here ends up in an event, so a replay does not need it.
#[derive(Clone, Debug, Default)]
pub struct World {
    /// The id of the log that decides.
    pub session: SessionId,
    pub now: Timestamp,
    /// When this server started.
    pub up_since: Timestamp,
    pub deadlines: Deadlines,
    /// How many children may work at once.
    pub max_working_children: usize,
    /// A fresh random number for each decision: the source of ids and of jitter.
    pub random: u128,
    /// The context window of the session's model, in tokens, if known.
    pub context_window: Option<u64>,
    /// How often a step is tried again after a transient fault.
    pub retries: u32,
    /// Whether a provider that has answered before is waited for instead. It is, unless the settings give its `retries`.
    pub waits_out_outages: bool,
    /// Who takes over if the session's external agent meets its usage limit.
    pub fallback_agent: Option<FallbackAgent>,
    /// How many replies the native agent may give in one turn.
    pub max_steps: Option<u32>,
    /// How many tokens agents under their own login may use in a turn before a person is asked. Zero means no limit.
    pub max_unmetered_tokens: u64,
    /// Whether the model is asked for a title in the first turn.
    pub asks_model_for_title: bool,
    /// The session's skill roots (folders that hold skills) which a step could read now.
    pub roots: Vec<Folder>,
}

/// An agent that can take a session over.
#[derive(Clone, Debug)]
pub struct FallbackAgent {
    pub name: String,
    /// With `None`, the native agent takes the default model, and an external one runs under its own login.
    pub model: Option<String>,
}

/// How long to wait for each kind of thing. Zero means no deadline.
#[derive(Clone, Copy, Debug, Default)]
pub struct Deadlines {
    /// For a person's answer.
    pub interaction: Duration,
    /// For background jobs, once the agent has stopped.
    pub wait: Duration,
    /// For a turn's `verify` command, and a worktree's `setup` and `teardown`.
    pub verify: Duration,
    /// For a reviewer.
    pub review: Duration,
    /// For a provider that is down, or has put a limit on requests.
    pub outage: Duration,
}

/// What a state machine decides on: a caller's request, or a report of work that has ended.
#[derive(Clone, Debug)]
pub enum Input {
    Command(Command),
    Report(Report),
}

impl From<Command> for Input {
    fn from(command: Command) -> Self {
        Self::Command(command)
    }
}

impl From<Report> for Input {
    fn from(report: Report) -> Self {
        Self::Report(report)
    }
}

/// A request from a caller, who waits to hear whether it was accepted.
///
/// It is sent as JSON to the node that has the log. That node may run another release, so the JSON must not change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    /// Pause a schedule, or with `false` resume it.
    Pause(bool),
    /// Replace a schedule's `session.created`. It is refused unless its definition is still `before`.
    EditSchedule {
        before: Box<drover_protocol::NewSchedule>,
        edited: Box<drover_protocol::SessionCreated>,
    },
    /// Give the agent a message. One whose id the session has seen is ignored, so it is safe to send again.
    Send {
        message: Message,
        /// Whether it waits for the next turn. Otherwise it steers the turn that is under way.
        queue: bool,
    },
    /// Take back a message that is still queued.
    Withdraw(MessageId),
    /// Stop the turn. `partial` is the text that the step in flight has written.
    Interrupt {
        partial: String,
    },
    /// Answer an interaction. The answer has been checked against its request, and its secrets encrypted.
    Resolve {
        id: InteractionId,
        resolution: Resolution,
        secret: Option<SecretId>,
        /// Who answered: `owner`, or a device.
        person: String,
    },
    /// Rename the session, or change its settings.
    Update {
        title: Option<String>,
        settings: SessionUpdated,
    },
    /// Take note that a person is done with the session for now.
    Leave(SessionLeft),
    /// Ask the model for a new title.
    Retitle,
    /// Replace the history by a summary.
    Compact {
        focus: Option<String>,
    },
    /// Undo turns. `seen` is how many turns there were when the caller compared the files.
    Rewind {
        asked: RewindStarted,
        seen: u32,
    },
    /// End a change that is discarded, or that has been merged outside the queue. Its worktree is then removed. `seen`
    /// is how many turns there were when the caller looked at its work.
    WorktreeClosed {
        closed: WorktreeClosed,
        seen: u32,
    },
    /// Act on whatever has fallen due.
    Tick,
    /// Give the result of a call to one of the caller's own tools.
    Returned {
        call: CallId,
        result: ToolResult,
    },
    /// Ask a person whether to go on, since an external agent's model call has met a spent budget.
    Overspent {
        message: String,
        /// What an approval adds to the session's budget waivers.
        #[serde(rename = "marks")]
        waivers: Vec<String>,
    },
    /// Hold the turn, since an external agent's model call has met one of its limits.
    Held(TurnHeld),
    /// Decide whether to wait, since an external agent's model call has found its provider down or rate-limited.
    GatewayFailed {
        cause: StepFault,
        error: String,
        /// When the provider said to come back.
        retry_at: Option<Timestamp>,
    },
    /// Warn of what the gateway has left out of an external agent's model call.
    GatewayWarned(Vec<String>),
    /// Ask a person whether a command may reach a host. It opens nothing if nobody can be asked, or if it is a repeat.
    AskAboutHost(HostApproval),
    /// Take back the question about a host, since its command waits no longer.
    WithdrawHostQuestion(InteractionId),
    /// Record the hosts that commands have reached. Those that are known already are ignored.
    HostsReached(Vec<String>),
    Change(ChangeCommand),
}

/// A command about the session's change: its work in a worktree.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ChangeCommand {
    /// Take a person's request.
    Request(ChangeRequest),
    /// Begin its merge, since it is at the front of its queue. It is ignored unless the change waits there.
    StartMerge,
    /// Take a look at its files that began at this revision. It is ignored if the session has done anything since.
    Inspected { revision: u32, inspection: Inspection },
    /// The same for a look that git has refused, as when the worktree was damaged by hand.
    Unreadable { revision: u32, error: String },
    /// Take what a poll of the forge has found. `pull` is the pull request as Drover knew it when that began.
    Observed { pull: PullRequest, observed: PullRequestObserved },
    /// Record all the other open changes that it conflicts with.
    Overlaps(Vec<ConflictingChange>),
    /// A message from the change's issue. It is refused unless its turn can begin now, in the worktree.
    Mention(Message),
}

/// What a person is to approve for a command that waits to reach a host. Its secrets have been masked.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostApproval {
    /// The id to give the interaction. A repeat has the same.
    pub id: InteractionId,
    pub host: String,
    pub port: u16,
    /// Such as `PUT https://host/path`, if the command wants to do more than download from a registry.
    pub request: Option<String>,
    /// The rule that an answer with a scope adds. With `None`, it can only be allowed for the turn.
    pub rule: Option<Rule>,
}
