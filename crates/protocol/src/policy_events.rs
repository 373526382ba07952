//! The event that records what the policy and the hooks have made of a call.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{CallId, Finding, RequestedAction, Verdict};

/// The verdict on a tool call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct PolicyDecided {
    pub call_id: CallId,
    pub verdict: Verdict,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
    /// What a hook has added for the model, which gets it with the call's result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context: Option<String>,
    /// The call as a hook has changed it. The verdict is about this, and this is what runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changed: Option<ChangedCall>,
    /// Who decided, if the policy asked. The holder of the owner's token is `owner`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub person: Option<String>,
}

/// What a hook has put in place of a call's arguments.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct ChangedCall {
    pub input: serde_json::Value,
    /// For an external agent's own call, what it now needs permission for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requested_action: Option<RequestedAction>,
}
