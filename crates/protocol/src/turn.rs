//! The events of a turn: its steps, its tool calls and its end.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::{Allowance, Attachment, CallId, Folder, Timestamp, Usage};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct TurnStarted {
    /// From 1.
    pub turn: u32,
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
    /// The text of the `AGENTS.md` files. Left out if unchanged since the turn before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
    /// The catalog of skills. Left out if unchanged since the turn before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skills: Option<String>,
    /// Those of the tools that are not Drover's own. Left out if unchanged since the turn before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub declarations: Option<Vec<Declaration>>,
    /// Whether the turn may end only after a `stop.checked`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub checks_stop: bool,
    /// From where the turn's limits count, if it is at the top of its tree. A child's comes with its parent's message.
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
    /// Why it must go on, if it must. The model is told.
    pub objection: Option<String>,
}

/// The turn ends as soon as its commands have. `POST /sessions/{id}/interrupt` causes it, and gives 202 and the session.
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
    /// The answer; what there was of it when interrupted; or why the turn failed.
    pub text: String,
    pub usage: Usage,
    /// From the turn's start, waiting included.
    pub duration_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum TurnOutcome {
    Completed,
    Interrupted,
    Failed,
}

/// A model call begins. `message.added`, `history.compacted` or `step.failed` ends it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct StepStarted {
    /// Counts the session's model calls, from 1.
    pub attempt: u32,
    pub model: String,
    pub purpose: Purpose,
    /// Those of the session's roots whose environments were ready.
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

/// A model call has failed, and its deltas are void.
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
}

/// Why a model call has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum StepFault {
    /// A temporary failure, which is retried a limited number of times.
    Transient,
    /// Every key is rate-limited. The turn sleeps until one is free.
    RateLimit,
    /// The prompt does not fit the model's context.
    Overflow,
    /// A budget is spent, or the turn is at a limit. An interaction asks whether to go on.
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
    /// The incarnation of the executor that runs it. It is never sent to another.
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
}

/// A file's content at one moment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct FileVersion {
    /// With links resolved. Elsewhere than on the server's own machine it begins with `ENVIRONMENT:`.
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

/// The body of `POST /sessions/{id}/compact`, which gives 202 and the session. `history.compacted` follows, or a
/// `step.failed` without `retry_at`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(deny_unknown_fields)]
pub struct Compaction {
    /// What the summary should take most care over.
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
    NearLimit,
    Overflow,
    Requested,
}

/// From here on the model sees this summary in place of the conversation so far. The log keeps everything.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct HistoryCompacted {
    pub attempt: u32,
    pub summary: String,
    pub usage: Usage,
}

/// Something that the user should know, though the turn goes on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Warning {
    pub text: String,
}
