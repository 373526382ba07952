//! The lines that Claude Code is sent.
//!
//! A *control request* is a call between the two programs, in either direction, which the model does not see. The
//! hooks here are Drover's own: Claude Code sends a control request for each, and waits for the response.

use serde::Serialize;
use serde_json::Value;

use crate::questions::ElicitationResult;

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Input<'a> {
    User { uuid: &'a str, message: UserMessage<'a> },
    ControlRequest { request_id: &'a str, request: ControlRequest },
    ControlResponse { response: ControlResponse<'a> },
}

impl<'a> Input<'a> {
    pub fn success(request_id: &'a str, response: Response) -> Self {
        Self::ControlResponse { response: ControlResponse::Success { request_id, response } }
    }
}

#[derive(Serialize)]
#[serde(tag = "role", rename = "user")]
pub(super) struct UserMessage<'a> {
    pub content: Vec<Block<'a>>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Block<'a> {
    Text { text: &'a str },
    Image { source: ImageSource<'a> },
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "base64")]
pub(super) struct ImageSource<'a> {
    pub media_type: &'a str,
    pub data: &'a str,
}

#[derive(Serialize)]
#[serde(tag = "subtype", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub(super) enum ControlRequest {
    Initialize {
        sdk_mcp_servers: [&'static str; 1],
        hooks: Hooks,
        #[serde(skip_serializing_if = "Option::is_none")]
        append_subagent_system_prompt: Option<String>,
    },
    Interrupt,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Hooks {
    pub pre_tool_use: [Hook; 1],
    pub pre_skill_shell_command: [Hook; 1],
    #[serde(skip_serializing_if = "Option::is_none")]
    pub post_tool_use: Option<[Hook; 1]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub post_tool_use_failure: Option<[Hook; 1]>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Hook {
    /// A pattern for the names of tools. `None` matches all.
    pub matcher: Option<&'static str>,
    pub hook_callback_ids: [&'static str; 1],
    /// In seconds.
    pub timeout: u32,
}

#[derive(Serialize)]
#[serde(tag = "subtype", rename_all = "snake_case")]
pub(super) enum ControlResponse<'a> {
    Success { request_id: &'a str, response: Response },
    Error { request_id: Option<&'a str>, error: String },
}

/// The body of a successful response to a control request.
#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Response {
    Hook {
        #[serde(rename = "hookSpecificOutput", skip_serializing_if = "Option::is_none")]
        output: Option<HookOutput>,
    },
    Permission(Permission),
    Mcp {
        mcp_response: Value,
    },
    Elicitation(ElicitationResult),
}

impl Response {
    /// The response to a hook that runs before a call.
    pub fn decision(event: &str, decision: Decision, reason: &str) -> Self {
        Self::decision_with_input(event, decision, reason, None)
    }

    pub fn decision_with_input(event: &str, decision: Decision, reason: &str, updated_input: Option<Value>) -> Self {
        let output = HookOutput::BeforeCall {
            hook_event_name: event.to_owned(),
            permission_decision: decision,
            permission_decision_reason: reason.to_owned(),
            updated_input,
        };
        Self::Hook { output: Some(output) }
    }
}

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub(super) enum HookOutput {
    BeforeCall {
        hook_event_name: String,
        permission_decision: Decision,
        permission_decision_reason: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        updated_input: Option<Value>,
    },
    AfterCall {
        hook_event_name: &'static str,
        #[serde(skip_serializing_if = "Option::is_none")]
        updated_tool_output: Option<Value>,
        #[serde(skip_serializing_if = "Option::is_none")]
        additional_context: Option<String>,
    },
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Decision {
    Allow,
    Deny,
    /// Claude Code follows with a request for permission.
    Ask,
}

#[derive(Serialize)]
#[serde(tag = "behavior", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub(super) enum Permission {
    Allow {
        #[serde(skip_serializing_if = "Option::is_none")]
        updated_input: Option<Value>,
    },
    Deny {
        message: String,
    },
}
