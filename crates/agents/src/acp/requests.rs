//! An ACP agent's requests, as requests to the session.
//!
//! A call comes in parts, which `calls` adds up. A [`RequestedAction`] is what the policy judges, and an
//! [`AnnouncedCall`] is the call as the session shows it. [`Pending`] is saved with a request, in order to answer it
//! later. The *side channel* is a pair of named pipes between the agent and Drover.

use agent_client_protocol_schema::v1::{PermissionOptionId, PermissionOptionKind, SessionId};
use drover_protocol::{Declaration, RequestedAction};
use drover_session::{AgentEvent, AnnouncedCall};
use serde::Deserialize;
use serde_json::json;

use super::{
    calls::{Call, CallPart},
    state::{Acp, Pending},
    translate::translate,
};
use crate::{
    calls::NO_RESULT_ID,
    driver::{DriverOutput, Out},
    json::{Extensible, read},
    mcp::{self, McpHandling},
    questions,
    rpc::{Refusal, Request},
};

/// The parameters of `session/request_permission`. ACP's own type would fail on an option of an unknown kind.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PermissionParams {
    #[serde(rename = "sessionId")]
    _session_id: SessionId,
    tool_call: CallPart,
    options: Vec<PermissionOption>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PermissionOption {
    option_id: PermissionOptionId,
    kind: Extensible<PermissionOptionKind>,
}

/// What the driver does with a request.
enum Handling {
    Ask {
        call: Box<AnnouncedCall>,
        requested_action: Box<RequestedAction>,
        pending: Pending,
    },
    /// The request waits for the details of the call with this id.
    Defer(String),
}

impl Acp {
    pub(super) fn on_request(&mut self, request: Request, out: &mut Out) {
        let handling = match request.method.as_str() {
            "session/request_permission" => self.handle_permission(&request),
            "elicitation/create" => handle_elicitation(&request),
            _ => Err(Refusal::Unsupported),
        };
        match handling {
            Ok(Handling::Ask { call, requested_action, pending }) => {
                // A call with `NO_RESULT_ID` only stands for a request, and the agent will report no result for it.
                if call.id != NO_RESULT_ID {
                    // An agent may ask before it has told of the call, whose result would then belong to none.
                    out.report(DriverOutput::Call((*call).clone()));
                }
                let key = request.id.to_string();
                out.event(AgentEvent::Asked {
                    call: *call,
                    key,
                    request: json!(pending),
                    requested_action: Some(*requested_action),
                });
            }
            Ok(Handling::Defer(call_id)) => {
                self.early_requests.insert(call_id, request);
            }
            Err(refusal) => request.refuse(&refusal, out),
        }
    }

    fn handle_permission(&mut self, request: &Request) -> Result<Handling, Refusal> {
        let PermissionParams { tool_call: part, options, .. } = read(&request.params)?;
        let known = self.calls.entry(part.id.clone()).or_default();
        known.merge(&part, self.is_opencode);
        // A diff that cannot be read, in this part or an earlier one, would hide its file from the policy.
        if let Some(error) = part.diff_error {
            return Err(error.into());
        }
        if known.has_unreadable_diff {
            return Err(Refusal::Invalid("a diff of the call cannot be read"));
        }
        // opencode may ask about a read before it has said what is to be read.
        if self.is_opencode && known.is_read_without_target() {
            return Ok(Handling::Defer(part.id));
        }
        let option = |kind| {
            let found = options.iter().find(|option| option.kind == Extensible::Known(kind));
            found.map(|option| option.option_id.clone())
        };
        let allow =
            option(PermissionOptionKind::AllowOnce).ok_or(Refusal::Invalid("the request cannot be allowed once"))?;
        let reject = option(PermissionOptionKind::RejectOnce);
        let (call, requested_action) = translate(known);
        known.is_announced = true;
        // `reports_results` says that Drover's hooks must see the call's result. They need its diffs, which the result
        // will replace, so `asked` keeps the call as it is now.
        if self.reports_results {
            known.asked = Some(Box::new(Call { asked: None, ..known.clone() }));
        }
        let pending = Pending::Permission { id: request.id.clone(), allow, reject, call: Some(part.id) };
        Ok(Handling::Ask { call: call.into(), requested_action: requested_action.into(), pending })
    }
}

fn handle_elicitation(request: &Request) -> Result<Handling, Refusal> {
    let (mut call, requested_action) = questions::read_elicitation("The agent", &request.params)?;
    // ACP does not say whether an MCP server is behind the question.
    if let Some(fields) = call.input.as_object_mut() {
        fields.shift_remove("mcp_server_name");
    }
    Ok(Handling::Ask {
        call: call.into(),
        requested_action: requested_action.into(),
        pending: Pending::Elicitation { id: request.id.clone() },
    })
}

/// Takes a line from the side channel, over which the agent uses Drover's MCP server.
pub(super) fn on_mcp_line(line: &str, tools: &[Declaration], out: &mut Out) {
    let Ok(message) = serde_json::from_str(line) else { return };
    match mcp::handle_message(&message, tools) {
        McpHandling::Reply(reply) => out.send_to_side_channel(reply),
        McpHandling::Call { id, call } => {
            // With no `requested_action`, the agent asks for the result of one of Drover's tools, and not for
            // permission.
            let key = format!("aside {id}");
            out.event(AgentEvent::Asked { call, key, request: json!(Pending::Tool { id }), requested_action: None });
        }
        McpHandling::Nothing => {}
    }
}
