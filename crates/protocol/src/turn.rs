//! The events of a turn: its steps, its tool calls and its end.
//!
//! An [`Attachment`] is an image or a long output that is stored beside the log. [`Usage`] counts tokens, and a
//! [`Folder`] is a path in an environment. A `Stop` hook is a user's program that runs when the agent wants to end its
//! turn.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::{Allowance, Attachment, CallId, Folder, Timestamp, Usage};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct TurnStarted {
    /// From 1.
    pub turn: u32,
    /// The command that the turn runs instead of an agent, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub only_runs: Option<crate::WorktreeCommand>,
}

/// What the model is told besides the conversation, fixed for the turn.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct TurnPrepared {
    /// The names of the tools on offer.
    pub tools: Vec<String>,
    /// The folder, system, shell, date and branch. Left out if unchanged since the turn before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub facts: Option<String>,
    /// The text of `AGENTS.md` and the like. Left out if unchanged since the turn before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
    /// The catalog of skills. Left out if unchanged since the turn before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skills: Option<String>,
    /// Those of the tools that are not Drover's own. Left out if unchanged since the turn before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub declarations: Option<Vec<Declaration>>,
    /// Whether `Stop` hooks must run before the turn may end. `stop.checked` contains their result.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub checks_stop: bool,
    /// The other events of the session's life for which it has hooks. `hooks.ran` contains their results.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hook_events: Vec<String>,
    /// The counts from which the turn's limits are measured. Only a session with no parent has them here: a child gets
    /// them with its parent's message.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allowance: Option<Allowance>,
}

/// A tool, as the model is told of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Declaration {
    pub name: String,
    pub description: String,
    /// A JSON Schema.
    pub parameters: Value,
    /// Whether it changes nothing, so that its calls may run beside others.
    #[serde(default)]
    pub read_only: bool,
}

impl Declaration {
    pub fn new(name: impl Into<String>, description: impl Into<String>, parameters: Value) -> Self {
        Self { name: name.into(), description: description.into(), parameters, read_only: false }
    }
}

/// The agent has stopped, and its `Stop` hooks have run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct StopChecked {
    /// Why it must continue, if it must. The model is told.
    pub objection: Option<String>,
}

/// The turn ends as soon as its commands have. `POST /sessions/{id}/interrupt` causes it, and returns 202 and the
/// session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct TurnStopping {
    /// Why it is to end as failed, if it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct TurnFinished {
    pub turn: u32,
    pub outcome: TurnOutcome,
    /// The answer, the partial answer of an interrupted turn, or why the turn failed.
    pub text: String,
    pub usage: Usage,
    /// From the turn's start, waiting included.
    pub duration_ms: u64,
    /// In a run with limits: what was denied to the agent and to its children.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub denied: Vec<crate::Denial>,
    /// The command that the turn runs instead of an agent, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub only_runs: Option<crate::WorktreeCommand>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum TurnOutcome {
    Completed,
    Interrupted,
    Failed,
}

/// A model call starts. `message.added`, `history.compacted` or `step.failed` ends it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct StepStarted {
    /// Counts the session's model calls, from 1.
    pub attempt: u32,
    pub model: String,
    pub purpose: Purpose,
    /// The further folders that the session takes skills from, without those whose environments were not ready.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub roots: Vec<Folder>,
}

/// What a model call is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// The agent's next message.
    Reply,
    /// A summary, for compaction.
    Summary,
}

/// A model call has failed. Discard the text that was streamed for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct StepFailed {
    pub attempt: u32,
    pub cause: StepFault,
    pub error: String,
    /// What it had written by then.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub partial: String,
    /// When it is tried again, if it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_at: Option<Timestamp>,
    /// What the next try does differently.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remedy: Option<Remedy>,
    /// What it used, if a whole reply came and was discarded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    /// Set if the provider is down or has put a limit on requests, and the session waits for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outage: Option<Outage>,
    /// The HTTP status with which the provider has answered, if it has and the call is not tried again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
}

#[cfg(feature = "internal")]
impl StepFailed {
    /// A failure that is not tried again.
    pub fn new(attempt: u32, cause: StepFault, error: String) -> Self {
        Self {
            attempt,
            cause,
            error,
            partial: String::new(),
            retry_at: None,
            remedy: None,
            usage: None,
            outage: None,
            status: None,
        }
    }
}

/// A series of model calls that have failed because the provider is down, or has put a limit on requests.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Outage {
    /// When the first of them failed.
    pub since: Timestamp,
    /// How many have failed, with this one.
    pub failures: u32,
    /// No try is made later than this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gives_up_at: Option<Timestamp>,
    /// Whether people are notified now. That happens once in an outage, and only in one that lasts.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub notifies: bool,
}

/// A change that may get a reply where a plain retry would not.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Remedy {
    /// The rest of the turn skips this `provider/model`, and uses the next model of its alias.
    SkipModel { model: String },
    /// The messages and results that were refused in an earlier turn are no longer sent. The log keeps them.
    LeaveOutRefused,
    /// The external agent's process is ended, and a new one resumes the conversation.
    RestartAgent,
    /// This agent takes the session over. `session.updated` follows, once the other's process has ended.
    HandOver { agent: String, model: Option<String> },
}

/// Why a model call has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum StepFault {
    /// A temporary failure, which is retried a limited number of times, or for a limited time.
    Transient,
    /// Every key is rate-limited, or an agent is at its usage limit. The turn sleeps until the reset.
    RateLimit,
    /// The prompt does not fit the model's context.
    Overflow,
    /// A budget is spent, or the turn is at a limit. An interaction asks whether to continue.
    Budget,
    /// The model or a content filter refused. No call in the reply is run.
    Refused,
    /// The reply was empty, malformed or never finished. It is asked for again a limited number of times.
    Unusable,
    /// Trying again would not help.
    Fatal,
    /// The server stopped during the call.
    Restart,
    Interrupted,
}

/// A call is being run. One that is malformed or denied, or is a question, finishes without having started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct ToolStarted {
    pub call_id: CallId,
    pub name: String,
    pub input: Value,
    /// Identifies one run of the executor, the process that runs the call. The call is never sent to another.
    pub executor: String,
    pub environment: String,
    /// Whether it is a command that runs in the sandbox.
    pub sandboxed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct ToolFinished {
    pub call_id: CallId,
    pub name: String,
    pub outcome: ToolOutcome,
    /// What the model is told.
    pub output: String,
    /// Images, and the whole of an output that was cut.
    #[serde(default)]
    pub attachments: Vec<Attachment>,
    /// The file that the call has read or written. `write` replaces a file only while it is as it was last seen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<FileVersion>,
    /// The other files, if the call has written several. A file that it has removed has an empty digest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub more_files: Vec<FileVersion>,
}

/// A file's content at one moment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct FileVersion {
    /// With links resolved. On any machine except the server's, it starts with `ENVIRONMENT:`.
    pub path: String,
    /// SHA-256, in hexadecimal.
    pub digest: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum ToolOutcome {
    Ok,
    Error,
    Denied,
    Interrupted,
    /// The executor died, so the call may or may not have had its effect.
    Unknown,
}

impl std::fmt::Display for ToolOutcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// The body of `POST /sessions/{id}/compact`, which returns 202 and the session. `history.compacted` follows, or a
/// `step.failed` without `retry_at`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(deny_unknown_fields)]
pub struct Compaction {
    /// What the summary should focus on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub focus: Option<String>,
}

/// The history is to be summarised before the next step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct CompactionRequested {
    pub reason: CompactionReason,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub focus: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum CompactionReason {
    /// The conversation is close to filling the model's context.
    NearLimit,
    /// The conversation no longer fits the model's context.
    Overflow,
    /// A person or a program has asked for it.
    Requested,
}

/// From here on the model sees this summary in place of the conversation so far. The log keeps everything.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct HistoryCompacted {
    pub attempt: u32,
    pub summary: String,
    pub usage: Usage,
    /// What the model still sees word for word. Earlier releases did not write it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept: Option<KeptContext>,
}

/// What a compaction keeps beside its summary.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct KeptContext {
    /// The text after the summary: skills, tasks, changed files, processes, children, and what this turn asks for.
    pub note: String,
    /// The images that the user has sent in this turn, before the steps that stay.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Attachment>,
    /// How many of the model's latest replies stay, with all that follows them.
    pub steps: u32,
    /// The size that the longer outputs in those steps are cut to, if they do not all fit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_output_bytes: Option<u64>,
}

/// From here on the model sees only the first words of these calls' output. The log keeps everything.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct HistoryElided {
    pub calls: Vec<CallId>,
}

/// Something that the user should know, though the turn continues.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Warning {
    pub text: String,
}
