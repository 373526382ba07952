//! The ACP driver's state. It is saved in the session's log, so the names in its JSON must not change.

use std::collections::BTreeMap;

use agent_client_protocol_schema::v1::{ContentBlock, NewSessionRequest, PermissionOptionId, SessionId};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{calls::Call, summary::SummaryWatch};
use crate::rpc::{Id, Request};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Acp {
    /// The parameters that the session is made or loaded with, kept until the agent is initialized.
    #[serde(rename = "place")]
    pub(super) session_params: Option<NewSessionRequest>,
    pub(super) session: Option<SessionId>,
    pub(super) takes_images: bool,
    /// Whether the agent has made or loaded its session, and so takes prompts.
    pub(super) is_ready: bool,
    /// Whether a prompt is open.
    pub(super) is_busy: bool,
    /// How many prompts have been sent.
    #[serde(rename = "prompts")]
    pub(super) prompts_sent: u32,
    /// How many further prompts have joined the open one, and have no result yet.
    pub(super) joined_prompts: u32,
    /// The next prompt. ACP cannot steer an agent, so messages wait here until it stops.
    #[serde(rename = "later")]
    pub(super) next_prompt: Vec<ContentBlock>,
    /// Why Drover refused the agent's latest request. The agent is told only if it stops because of that.
    pub(super) refusal: Option<String>,
    /// The open calls, by their ids.
    pub(super) calls: BTreeMap<String, Call>,
    pub(super) is_opencode: bool,
    pub(super) summary: SummaryWatch,
    /// Requests that wait for the details of their calls, by the calls' ids. opencode may ask before it has sent those.
    #[serde(rename = "early")]
    pub(super) early_requests: BTreeMap<String, Request>,
    /// The lines that wait for opencode to answer a listing of its sessions, the oldest first. opencode may lose a line
    /// on an idle connection to its own HTTP server, and the listing leaves it a fresh one.
    #[serde(rename = "held")]
    pub(super) held_lines: Vec<Value>,
    /// Whether hooks run after the agent's calls, so that each result must be reported for them.
    pub(super) reports_results: bool,
    /// Whether the calls that fail must be reported too.
    pub(super) reports_failures: bool,
}

/// What is saved with a request, in order to answer it later.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Pending {
    /// A call to one of Drover's tools. It came over the side channel, a pair of named pipes beside the agent's stdio.
    Tool {
        #[serde(rename = "aside")]
        id: Id,
    },
    /// A request for permission. `allow` and `reject` are the agent's options to answer it with.
    Permission {
        id: Id,
        allow: PermissionOptionId,
        reject: Option<PermissionOptionId>,
        /// The id of the call that it is about.
        call: Option<String>,
    },
    /// A form for a person to fill in.
    Elicitation { id: Id },
}
