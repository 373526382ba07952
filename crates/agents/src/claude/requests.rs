//! Claude Code's control requests, and the response to each.
//!
//! A call may come twice: first at Drover's `PreToolUse` hook, where the policy judges it, and then as a request for
//! permission, after an administrator's hooks have run. The user's own are off in Claude Code, since Drover runs them.
//!
//! A command is *wrapped* so that Drover runs it in the sandbox; `command_wrapper` names the variable with the script
//! for that. The session `is_restricted` if its mode, a rule, a hook or a list of tools may stop a call that the
//! sandbox would allow. [`Pending`] is saved with a request, in order to answer it later.
//!
//! The agent `is_outside_sandbox` if only its commands are sandboxed, and its own process is not. `Decision::Ask` at a
//! hook makes Claude Code send the request for permission. `NO_RESULT_ID` is the id of a call for which Claude Code
//! will report no result.

use std::path::Path;

use drover_protocol::{Declaration, RequestedAction, ToolOutcome};
use drover_session::{AgentEvent, AnnouncedCall, PendingRequest};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    calls::{self, FileInput, QuestionsInput, RESTRICTABLE_TOOLS, is_drover_tool},
    input::{ControlResponse, Decision, Input, Permission, Response},
    results,
    state::{Claude, Pending, PendingResult},
    wrapper,
};
use crate::{
    calls::NO_RESULT_ID,
    driver::{Answer, DriverOutput, Out},
    hash::hash,
    json::{NonEmpty, non_empty, read},
    mcp::{self, McpHandling, SERVER_NAME},
    questions,
    rpc::{self, Refusal},
};

/// Tools that touch only the agent's own state.
const OWN_STATE_TOOLS: [&str; 6] =
    ["TaskCreate", "TaskUpdate", "TaskList", "TaskGet", "EnterPlanMode", "ReportFindings"];
/// Tools that need a person's answer. A hook cannot carry that, so they wait for the request for permission.
const TOOLS_THAT_ASK_A_PERSON: [&str; 2] = ["AskUserQuestion", "ExitPlanMode"];

const PRE_TOOL_USE: &str = "PreToolUse";
pub(super) const POST_TOOL_USE: &str = "PostToolUse";
pub(super) const POST_TOOL_USE_FAILURE: &str = "PostToolUseFailure";

#[derive(Deserialize)]
#[serde(tag = "subtype", rename_all = "snake_case")]
enum Request {
    HookCallback {
        /// A [`HookEvent`]. It is read later, since one that is unreadable needs a special response.
        #[serde(default)]
        input: Value,
    },
    CanUseTool(PermissionRequest),
    McpMessage {
        server_name: String,
        message: Value,
    },
    Elicitation {
        mcp_server_name: String,
    },
    #[serde(other)]
    Unknown,
}

#[derive(Deserialize)]
struct HookEvent {
    hook_event_name: String,
    tool_name: NonEmpty,
    tool_input: Value,
    tool_use_id: Option<String>,
    mcp_server: Option<McpServer>,
    /// The result, which only `PostToolUse` has.
    #[serde(default)]
    tool_response: Value,
    /// Why the call has failed, which only `PostToolUseFailure` has.
    #[serde(default)]
    error: Value,
}

#[derive(Deserialize)]
struct PermissionRequest {
    tool_name: NonEmpty,
    input: Value,
    tool_use_id: Option<String>,
    mcp_server: Option<McpServer>,
}

/// The server that a tool belongs to.
#[derive(Deserialize)]
struct McpServer {
    source: Option<String>,
}

/// What the driver does with a request.
enum Handling {
    Respond(Response),
    /// The session decides.
    Ask {
        call: AnnouncedCall,
        requested_action: Option<Box<RequestedAction>>,
        pending: Pending,
    },
    /// The hooks get a call's result.
    Report {
        call: AnnouncedCall,
        result: Value,
        has_failed: bool,
    },
}

impl Claude {
    pub(super) fn on_request(&mut self, id: Option<String>, request: &Value, tools: &[Declaration], out: &mut Out) {
        let Some(key) = non_empty(id) else {
            return refuse(None, &Refusal::Invalid("the request has no id"), out);
        };
        match self.handle(request, tools, out) {
            Ok(Handling::Respond(response)) => out.send(Input::success(&key, response)),
            Ok(Handling::Ask { call, requested_action, pending }) => {
                let mut request = json!(pending);
                if matches!(pending, Pending::HookCallback { tool: Some(_), .. }) {
                    request[PendingRequest::TAKES_CHANGES] = true.into();
                }
                out.event(AgentEvent::Asked {
                    call,
                    key,
                    request,
                    requested_action: requested_action.map(|requested_action| *requested_action),
                });
            }
            Ok(Handling::Report { call, result, has_failed }) => {
                let output = results::output_text(&result);
                let outcome = if has_failed { ToolOutcome::Error } else { ToolOutcome::Ok };
                let request = json!(PendingResult { key, result, has_failed });
                out.report(DriverOutput::Ran { call, outcome, output, request });
            }
            Err(refusal) => refuse(Some(&key), &refusal, out),
        }
    }

    fn handle(&mut self, request: &Value, tools: &[Declaration], out: &mut Out) -> Result<Handling, Refusal> {
        match read(request)? {
            Request::HookCallback { input } => Ok(self.on_hook(&input).unwrap_or_else(|refusal| {
                refusal.warn("hook event", out);
                Handling::Respond(refuse_at_hook(&input, &refusal))
            })),
            Request::CanUseTool(request) => self.on_permission_request(request),
            Request::McpMessage { server_name, message } if server_name == SERVER_NAME => {
                Ok(match mcp::handle_message(&message, tools) {
                    McpHandling::Reply(mcp_response) => Handling::Respond(Response::Mcp { mcp_response }),
                    McpHandling::Call { id, call } => {
                        Handling::Ask { call, requested_action: None, pending: Pending::McpMessage { id } }
                    }
                    // Claude Code waits for a reply even to a notification.
                    McpHandling::Nothing => {
                        Handling::Respond(Response::Mcp { mcp_response: rpc::reply(&json!(0), json!({})) })
                    }
                })
            }
            Request::Elicitation { mcp_server_name } => {
                let (call, requested_action) = questions::read_elicitation(&mcp_server_name, request)?;
                Ok(Handling::Ask {
                    call,
                    requested_action: Some(requested_action.into()),
                    pending: Pending::Elicitation,
                })
            }
            Request::McpMessage { .. } | Request::Unknown => Err(Refusal::Unsupported),
        }
    }

    fn on_hook(&self, event: &Value) -> Result<Handling, Refusal> {
        let HookEvent {
            hook_event_name,
            tool_name: NonEmpty(tool),
            mut tool_input,
            tool_use_id,
            mcp_server,
            tool_response,
            error,
        } = read(event)?;
        let has_failed = hook_event_name == POST_TOOL_USE_FAILURE;
        let has_run = has_failed || hook_event_name == POST_TOOL_USE;
        if has_run
            && let Some(original) = self.command_wrapper.as_deref().and_then(|name| wrapper::unwrap(name, &tool_input))
        {
            tool_input = original;
        }
        let is_exempt = self.is_exempt(&tool, &tool_input, mcp_server);
        // A command in a skill's text is no call of the model's, and no result will come for it.
        let id = if hook_event_name == "PreSkillShellCommand" { None } else { tool_use_id };
        let call = calls::as_native_call(id.as_deref().unwrap_or(NO_RESULT_ID), &tool, &tool_input);
        if has_run {
            return Ok(if is_exempt {
                Handling::Respond(Response::Hook { output: None })
            } else {
                Handling::Report { call, result: if has_failed { error } else { tool_response }, has_failed }
            });
        }
        if is_exempt || TOOLS_THAT_ASK_A_PERSON.contains(&tool.as_str()) {
            return Ok(Handling::Respond(Response::decision(&hook_event_name, Decision::Ask, "")));
        }
        let mut requested_action = calls::requested_action(&tool, &tool_input)?;
        if let RequestedAction::Command { outside, .. } = &mut requested_action {
            // A skill's command comes with no request for permission, and so cannot be wrapped.
            *outside = self.is_outside_sandbox && hook_event_name != PRE_TOOL_USE;
        }
        let wrapped = self.wrapped_early(&tool, &tool_input)?;
        // A notebook's cell is shown as an edit, from which the call cannot be made again.
        let takes_changes = hook_event_name == PRE_TOOL_USE && tool != "NotebookEdit";
        let pending = Pending::HookCallback {
            wrapped,
            event: hook_event_name,
            call: id,
            fingerprint: fingerprint(&tool, &tool_input),
            tool: takes_changes.then_some(tool),
        };
        Ok(Handling::Ask { call, requested_action: Some(requested_action.into()), pending })
    }

    /// The input with its command wrapped, if that must be done at the hook already: an administrator's hook may answer
    /// the request for permission before Drover does. The command's text stays in it, for Claude Code's rules to match.
    fn wrapped_early(&self, tool: &str, input: &Value) -> serde_json::Result<Option<Value>> {
        let variable = self.command_wrapper.as_deref().filter(|_| self.is_outside_sandbox && tool == wrapper::BASH);
        variable.map(|variable| wrapper::wrap_readably(variable, input)).transpose()
    }

    /// Handles `can_use_tool`. A call that the policy has allowed at its hook is judged again only if an
    /// administrator's hook has changed it since.
    fn on_permission_request(&mut self, request: PermissionRequest) -> Result<Handling, Refusal> {
        let PermissionRequest { tool_name: NonEmpty(tool), input, tool_use_id, mcp_server } = request;
        let id = tool_use_id.as_deref().unwrap_or(NO_RESULT_ID);
        let command_wrapper = if tool == wrapper::BASH { self.command_wrapper.as_deref() } else { None };
        let input = command_wrapper.and_then(|variable| wrapper::unwrap(variable, &input)).unwrap_or(input);
        let is_allowed = self.allowed_calls.remove(id) == Some(fingerprint(&tool, &input));
        let wrapped = command_wrapper.map(|variable| wrapper::wrap(variable, &input)).transpose()?;
        if is_allowed || self.is_exempt(&tool, &input, mcp_server) {
            return Ok(Handling::Respond(Response::Permission(Permission::Allow { updated_input: wrapped })));
        }
        let requested_action = calls::requested_action(&tool, &input)?;
        let call = calls::as_native_call(id, &tool, &input);
        let pending = Pending::CanUseTool { input: (tool == "AskUserQuestion").then_some(input), wrapped };
        Ok(Handling::Ask { call, requested_action: Some(requested_action.into()), pending })
    }

    /// Whether the policy has no say in a call here. It sees Drover's own tools later, when they are called.
    fn is_exempt(&self, tool: &str, input: &Value, server: Option<McpServer>) -> bool {
        // `RESTRICTABLE_TOOLS` also touch only the agent's own state, but people write hooks and rules for them.
        let is_on_own_plan = matches!(tool, "Read" | "Write" | "Edit")
            && read(input).is_ok_and(|FileInput { file_path }| self.is_plan_file(Path::new(&file_path.0)));
        let is_from_drovers_server = server.is_some_and(|server| server.source.as_deref() == Some("sdk"));
        is_on_own_plan
            || OWN_STATE_TOOLS.contains(&tool)
            || (RESTRICTABLE_TOOLS.contains(&tool) && !self.is_restricted)
            || (is_drover_tool(tool) && is_from_drovers_server)
    }

    fn is_plan_file(&self, path: &Path) -> bool {
        path.parent() == Some(&self.plans_folder) && path.extension().is_some_and(|extension| extension == "md")
    }

    /// The response to a request that the session has answered.
    pub(super) fn response_for(&mut self, pending: Pending, answer: &Answer<'_>) -> serde_json::Result<Response> {
        Ok(match pending {
            Pending::McpMessage { id } => Response::Mcp { mcp_response: mcp::call_reply(&id, answer) },
            Pending::Elicitation => Response::Elicitation(answer.into()),
            Pending::HookCallback { event, .. } if !answer.is_allowed => {
                Response::decision(&event, Decision::Deny, answer.output())
            }
            Pending::HookCallback { event, call, tool, mut fingerprint, mut wrapped } if event == PRE_TOOL_USE => {
                if let Some((tool, changed)) = tool.zip(answer.changed_input) {
                    let input = calls::as_claudes_input(&tool, changed);
                    fingerprint = self::fingerprint(&tool, &input);
                    wrapped = self.wrapped_early(&tool, &input)?.or(Some(input));
                }
                if let Some(call) = call {
                    self.allowed_calls.insert(call, fingerprint);
                }
                // Claude Code then comes back with the input as all hooks have left it.
                Response::decision_with_input(&event, Decision::Ask, "", wrapped)
            }
            Pending::HookCallback { event, .. } => Response::decision(&event, Decision::Allow, ""),
            Pending::CanUseTool { wrapped: Some(wrapped), .. } if answer.is_allowed => {
                Response::Permission(Permission::Allow { updated_input: Some(wrapped) })
            }
            Pending::CanUseTool { input, .. } => Response::Permission(permission_response(input, answer)?),
        })
    }
}

/// The response to `can_use_tool`. For `AskUserQuestion`, it is the tool's input with the person's answers added.
fn permission_response(questions_input: Option<Value>, answer: &Answer<'_>) -> serde_json::Result<Permission> {
    let answers = questions::given_answers(answer);
    if let Some(mut input) = questions_input
        && !answers.is_empty()
    {
        let texts = read::<QuestionsInput>(&input)?.questions.into_iter().map(|asked| asked.question);
        input["answers"] = texts.zip(answers.into_iter().cloned()).collect::<Map<_, _>>().into();
        return Ok(Permission::Allow { updated_input: Some(input) });
    }
    Ok(if answer.is_allowed {
        Permission::Allow { updated_input: None }
    } else {
        Permission::Deny { message: answer.output().to_owned() }
    })
}

fn refuse(request_id: Option<&str>, refusal: &Refusal, out: &mut Out) {
    refusal.warn("control request", out);
    out.send(Input::ControlResponse { response: ControlResponse::Error { request_id, error: refusal.message() } });
}

/// Denies the call that a hook is about. An error response would not do, since a hook that fails need not stop its call.
fn refuse_at_hook(event: &Value, refusal: &Refusal) -> Response {
    #[derive(Deserialize)]
    struct Named {
        hook_event_name: String,
    }
    let name = read(event).map_or_else(|_| PRE_TOOL_USE.to_owned(), |Named { hook_event_name }| hook_event_name);
    match name.as_str() {
        POST_TOOL_USE | POST_TOOL_USE_FAILURE => Response::Hook { output: None },
        name => Response::decision(name, Decision::Deny, &refusal.message()),
    }
}

/// A hash of a call that does not depend on the order of its arguments.
fn fingerprint(tool: &str, input: &Value) -> String {
    let mut input = input.clone();
    input.sort_all_objects();
    hash(&format!("{tool} {input}"))
}
