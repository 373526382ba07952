//! The Claude Code driver's state. It is saved in the session's log, so the names in its JSON must not change.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::tokens::CountedTokens;
use crate::rpc::Id;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Claude {
    /// Whether the process began a new conversation.
    pub(super) is_fresh: bool,
    /// Whether the process has answered the `initialize` request.
    pub(super) is_ready: bool,
    /// Whether the mode, a rule, a hook or a list of tools may stop a call that the sandbox would allow.
    pub(super) is_restricted: bool,
    /// The name of the environment variable that holds Drover's wrapper script. A command is *wrapped* by rewriting it
    /// to go through that script, which has Drover run it in the sandbox.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) command_wrapper: Option<String>,
    /// Whether Claude Code's own process runs outside the sandbox, so that only its commands are inside.
    pub(super) is_outside_sandbox: bool,
    /// The tokens that have been counted already. Claude Code reports the same ones several times.
    pub(super) counted: CountedTokens,
    /// The folder where Claude Code writes a plan before it asks for approval.
    #[serde(rename = "plans")]
    pub(super) plans_folder: PathBuf,
    /// The ids of the messages that Claude Code has not taken up yet. It does not send one result for each message, so
    /// only this tells when all is done.
    #[serde(rename = "unread")]
    pub(super) unread_messages: BTreeSet<String>,
    /// The fingerprint (a hash of the tool and its input) of each call that the policy has allowed at Drover's
    /// `PreToolUse` hook, by the call's id. It is kept until Claude Code asks for permission for the same call.
    #[serde(rename = "allowed")]
    pub(super) allowed_calls: BTreeMap<String, String>,
    /// When the subscription's usage limit resets, in Unix seconds, if it has been reached.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) limit_resets_at: Option<i64>,
}

/// What is saved with a control request, in order to answer it later. The session adds the request's id, as `key`.
#[derive(Serialize, Deserialize)]
#[serde(tag = "subtype", rename_all = "snake_case")]
pub(super) enum Pending {
    HookCallback {
        event: String,
        /// The call's id. A command in a skill's text has none.
        call: Option<String>,
        /// The call's tool, if a hook of Drover's may change the call.
        #[serde(skip_serializing_if = "Option::is_none")]
        tool: Option<String>,
        #[serde(rename = "hash")]
        fingerprint: String,
        /// The input with its command wrapped, to go on with if the call is allowed.
        #[serde(skip_serializing_if = "Option::is_none")]
        wrapped: Option<Value>,
    },
    CanUseTool {
        /// The input of `AskUserQuestion`, to which the answers are added.
        #[serde(skip_serializing_if = "Option::is_none")]
        input: Option<Value>,
        /// The input with its command wrapped, to run in place of the one that was asked about.
        #[serde(skip_serializing_if = "Option::is_none")]
        wrapped: Option<Value>,
    },
    McpMessage {
        id: Id,
    },
    Elicitation,
}

/// A [`Pending`], as the session gives it back.
#[derive(Deserialize)]
pub(super) struct PendingRequest {
    pub key: String,
    #[serde(flatten)]
    pub pending: Pending,
}

/// A `PostToolUse` hook that waits for feedback about this result.
#[derive(Serialize, Deserialize)]
pub(super) struct PendingResult {
    pub key: String,
    pub result: Value,
    /// Whether the hook is for `PostToolUseFailure`.
    #[serde(default)]
    pub has_failed: bool,
}
