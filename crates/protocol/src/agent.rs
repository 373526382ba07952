//! External agents, and the tools that a client brings.
//!
//! The structs from [`AgentAttached`] on are the data of the `agent.*` events. In them, *the process* is the external
//! agent's running program. A [`Request`] is what a person is asked, and [`Usage`] counts tokens.
//!
//! A [`RequestedAction`] is `dismissible` if the agent also takes `dismiss` as an answer to it.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::{CallId, Request, Usage};

/// The agent that is Drover's own loop.
pub const NATIVE: &str = "native";
/// The `executor` of a call to one of the session's own `tools`. It waits for its [`CallResult`].
pub const CALLER: &str = "caller";

/// An agent that sessions can use. `GET /agents` returns a page of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Agent {
    pub name: String,
    /// `native`, `codex`, `claude` or `acp`.
    pub kind: String,
    pub version: Option<String>,
    /// Its model. With none, an external agent runs under the user's own login.
    pub model: Option<String>,
    /// Why it cannot run, and what to do about that.
    pub error: Option<String>,
    /// Whether Codex or Claude Code has a login of its own. It is looked up only with `?check_login=true`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signed_in: Option<bool>,
}

/// The body of `POST /sessions/{id}/calls/{call}/result`, which returns 204. The first result counts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(deny_unknown_fields)]
pub struct CallResult {
    /// What the model is told.
    pub output: String,
    #[serde(default)]
    pub is_error: bool,
}

impl From<Result<String, String>> for CallResult {
    fn from(outcome: Result<String, String>) -> Self {
        match outcome {
            Ok(output) => Self { output, is_error: false },
            Err(output) => Self { output, is_error: true },
        }
    }
}

/// The agent's complete task list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct PlanUpdated {
    pub tasks: Vec<Task>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Task {
    pub text: String,
    pub status: TaskStatus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum TaskStatus {
    Pending,
    InProgress,
    Completed,
}

/// The turn continues with this process, which is started if it is new.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct AgentAttached {
    /// Identifies one run of the agent's program. Its requests mean nothing to another run.
    pub process: String,
    /// The id of the executor process that runs it.
    pub executor: String,
    /// A hash of all that it was started with.
    pub launch_hash: String,
    /// Whether its commands run in a sandbox, either Drover's or its own.
    pub sandboxed: bool,
}

/// The process waits for an answer about this call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct AgentAsked {
    pub call_id: CallId,
    /// What its driver needs to format the answer. It has no stable shape.
    pub request: Value,
    /// What it asks to do. Null if it waits for the result of one of Drover's tools.
    #[serde(rename = "wish")]
    pub requested_action: Option<RequestedAction>,
}

/// What an external agent asks permission for, in one form for all agents.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum RequestedAction {
    /// To run a command; with `outside`, without a sandbox.
    Command { command: String, cwd: Option<String>, outside: bool, reason: Option<String>, dismissible: bool },
    /// To type into a command that runs outside the sandbox.
    Input { text: String, reason: Option<String>, dismissible: bool },
    /// To read these files.
    Read { paths: Vec<String> },
    /// To change these files.
    Change { paths: Vec<String>, diff: String, dismissible: bool },
    /// To have more access for the rest of the turn. `other` lists the permissions that are not plain paths.
    Permissions { read: Vec<String>, write: Vec<String>, network: bool, other: Vec<String>, reason: Option<String> },
    /// To fetch a URL.
    Fetch { url: String },
    /// To call a tool of which nothing more is known.
    Tool { name: String, input: Value },
    /// To carry out this plan.
    Plan { plan: String },
    /// To have a person answer a question.
    Answer { request: Request },
}

/// Everything that the process has sent up to some point is in the events before this one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(default)]
pub struct AgentSynced {
    /// The state that its driver needs to continue from there. It has no stable shape.
    #[serde(rename = "memo")]
    pub saved_state: Value,
    /// Whether the process has started up, and can take a message.
    pub ready: bool,
    /// The agent's own name for the conversation, by which another process resumes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thread: Option<String>,
    /// How many entries of the history it has been sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub told: Option<u32>,
    /// The calls whose answers it has been sent.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub answered: Vec<CallId>,
    /// The tokens that this event adds to the session's usage.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    /// Whether it has started to compact its own context.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub began_compaction: bool,
    /// Whether it has compacted its own context.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub compacted: bool,
    /// Whether it has finished its work for the turn.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub stopped: bool,
}

/// The process has ended, along with everything that it started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct AgentEnded {
    pub reason: String,
}
