//! The Codex driver's state. It is saved in the session's log, so the names in its JSON must not change.
//!
//! *The hook script* is Drover's own, which Codex runs before a command. A `Request` is a JSON-RPC request from Codex.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{gate::CommandGate, patch::PatchItem, thread::ThreadParams};
use crate::rpc::{Id, Request};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Codex {
    /// The folder that holds the hook script.
    pub(super) home: PathBuf,
    /// How the policy gets to see each command.
    pub(super) command_gate: CommandGate,
    /// The shell code that hands the command after it to Drover, which gives that a sandbox.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) broker_prefix: Option<String>,
    /// Whether hooks run after the agent's calls, so that each result must be reported for them.
    pub(super) reports_results: bool,
    /// Whether the calls that fail must be reported too.
    pub(super) reports_failures: bool,
    /// The latest commands that have failed. The hook's event for a result does not say so.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) failed_commands: Vec<String>,
    /// The event and the command of each hook that Drover runs, kept until the thread starts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) hook_commands: Vec<(String, String)>,
    /// The MCP servers that are Drover's to start, kept until the thread starts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) mcp_servers: Vec<String>,
    /// Whether Codex has no account although its provider asks for one.
    pub(super) lacks_login: bool,
    /// The id of Codex's conversation.
    pub(super) thread: String,
    /// A hash of Drover's tools. A thread keeps its tools for life, so other tools need another thread.
    #[serde(rename = "tools")]
    pub(super) tools_hash: String,
    #[serde(rename = "is_confined")]
    pub(super) is_sandboxed: bool,
    /// The parameters of the thread, kept while the user's settings are read.
    #[serde(rename = "start")]
    pub(super) thread_params: Option<ThreadParams>,
    /// The id of the latest turn.
    pub(super) turn: String,
    /// Whether that turn has completed.
    pub(super) has_completed: bool,
    /// How many messages Codex has not yet assigned to a turn.
    #[serde(rename = "unplaced")]
    pub(super) pending_messages: u32,
    /// The path of Codex's record of the thread. It is empty if Codex keeps none.
    #[serde(rename = "rollout")]
    pub(super) rollout_path: String,
    /// The command approvals that wait while that record is searched, to learn whether the command leaves the sandbox.
    /// The key is the request's id.
    #[serde(rename = "searching")]
    pub(super) approvals_awaiting_search: BTreeMap<String, Request>,
    /// The patches that Codex may still ask about, by their ids.
    pub(super) patches: BTreeMap<String, PatchItem>,
    /// The ids of the commands that Codex must ask about, and has not yet.
    #[serde(rename = "unasked")]
    pub(super) commands_not_yet_asked: BTreeSet<String>,
    /// When the subscription's usage limit resets, in Unix seconds, if it has been reached.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) limit_resets_at: Option<i64>,
}

/// What is saved with a request or a result, in order to answer it later.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Pending {
    /// The hook script with this process id waits.
    Hook {
        hook: u32,
        /// The command that it asks about, if it is one.
        #[serde(skip_serializing_if = "Option::is_none")]
        command: Option<String>,
    },
    /// The patch with this id has been applied, or the call with this id has failed. Nothing waits.
    Patch {
        patch: String,
    },
    Request(PendingRequest),
}

#[derive(Serialize, Deserialize)]
pub(super) struct PendingRequest {
    pub id: Id,
    #[serde(flatten)]
    pub kind: RequestKind,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "method")]
pub(super) enum RequestKind {
    #[serde(rename = "item/commandExecution/requestApproval")]
    Command,
    #[serde(rename = "item/fileChange/requestApproval")]
    Change,
    #[serde(rename = "item/permissions/requestApproval")]
    Permissions { permissions: Value },
    #[serde(rename = "item/tool/requestUserInput")]
    Questions { ids: Vec<String> },
    #[serde(rename = "mcpServer/elicitation/request")]
    Elicitation,
    #[serde(rename = "item/tool/call")]
    Tool,
}
