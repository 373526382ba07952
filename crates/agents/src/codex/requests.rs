//! Codex's requests, as requests to the session.
//!
//! A command's approval does not say whether it leaves the sandbox. So the driver first searches the *rollout*, Codex's
//! record of the thread, for the model's own arguments.

use std::collections::BTreeSet;

use drover_protocol::{Declaration, RequestedAction, Timestamp};
use drover_session::{AgentEvent, AnnouncedCall};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    exec,
    patch::Patch,
    permissions, rollout,
    state::{Codex, PendingRequest, RequestKind},
};
use crate::{
    calls::{NO_RESULT_ID, agent_call, shell_call},
    driver::Out,
    json::{NonEmpty, non_empty, read},
    mcp,
    questions::{self, Choice, Question},
    rpc::{self, Refusal, Request},
};

/// The turn that a request belongs to. Drover only checks that it is named.
#[derive(Deserialize)]
struct TurnScope {
    #[serde(rename = "threadId")]
    _thread_id: NonEmpty,
    #[serde(rename = "turnId")]
    _turn_id: NonEmpty,
}

/// The fields of all requests about an *item*: one command, change or call in Codex's thread.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ItemParams {
    #[serde(flatten)]
    _scope: TurnScope,
    item_id: NonEmpty,
    reason: Option<String>,
    /// The decisions that Codex takes, as strings or objects. `None` means all.
    available_decisions: Option<Vec<Value>>,
}

impl ItemParams {
    fn offers(&self, decision: &str) -> bool {
        self.available_decisions.as_ref().is_none_or(|offered| offered.iter().any(|offer| offer == decision))
    }

    fn ensure_accept_is_offered(&self) -> Result<(), Refusal> {
        if self.offers("accept") { Ok(()) } else { Err(Refusal::Invalid("the request cannot be accepted once")) }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CommandParams {
    #[serde(flatten)]
    item: ItemParams,
    kind: Option<CommandKind>,
    command: Option<String>,
    cwd: Option<String>,
    network_approval_context: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum CommandKind {
    Command,
    WriteStdin,
    #[serde(other)]
    Unknown,
}

impl CommandParams {
    /// Whether nothing in the request says that the command leaves the sandbox.
    fn may_stay_in_sandbox(&self) -> bool {
        matches!(self.kind, None | Some(CommandKind::Command))
            && self.item.reason.is_none()
            && self.network_approval_context.is_none()
    }
}

#[derive(Deserialize)]
struct PermissionsParams {
    #[serde(flatten)]
    item: ItemParams,
    /// Kept as it came, since it is sent back to grant it.
    permissions: Value,
}

#[derive(Deserialize)]
struct QuestionsParams {
    #[serde(flatten)]
    _item: ItemParams,
    /// A list of [`CodexQuestion`], kept as it came for the call's input.
    questions: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CodexQuestion {
    id: String,
    question: String,
    options: Option<Vec<Choice>>,
    #[serde(default)]
    is_other: bool,
    #[serde(default)]
    is_secret: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ElicitationParams {
    #[serde(rename = "threadId")]
    _thread_id: NonEmpty,
    server_name: NonEmpty,
    /// Any JSON. Codex uses it to mark its own approvals of MCP tools, which it sends as elicitations.
    #[serde(rename = "_meta", default)]
    meta: Value,
}

#[derive(Deserialize)]
#[serde(tag = "codex_approval_kind", rename_all = "snake_case")]
enum ApprovalKind {
    McpToolCall {},
}

#[derive(Deserialize)]
struct McpApproval {
    /// Codex's schema does not promise this. Without it, only rules for the whole server apply.
    tool_name: Option<String>,
    #[serde(default)]
    tool_params: Value,
}

#[derive(Deserialize)]
struct ToolParams {
    #[serde(flatten)]
    _scope: TurnScope,
    #[serde(rename = "callId")]
    _call_id: NonEmpty,
    namespace: Option<String>,
    tool: String,
    arguments: Option<Value>,
}

/// A request, translated for the session.
struct Translated {
    kind: RequestKind,
    /// The tool call that the request stands for.
    call: AnnouncedCall,
    /// `None` for a call to one of Drover's tools.
    requested_action: Option<RequestedAction>,
}

impl Codex {
    /// `tools` are Drover's tools, as the model is told of them.
    pub(super) fn on_request(&mut self, request: Request, tools: &[Declaration], out: &mut Out) {
        let params = &request.params;
        let translated = match request.method.as_str() {
            "currentTime/read" => {
                let seconds = Timestamp::now().as_millis() / 1000;
                return out.send(rpc::reply(&request.id, json!({"currentTimeAt": seconds})));
            }
            "item/commandExecution/requestApproval" => match read::<CommandParams>(params) {
                // `is_sandboxed` says that Codex's own sandbox is on.
                Ok(command) if self.is_sandboxed && command.may_stay_in_sandbox() => {
                    let key = request.id.to_string();
                    out.send(rollout::search_request(
                        &format!("search {key}"),
                        &self.rollout_path,
                        &command.item.item_id.0,
                    ));
                    self.approvals_awaiting_search.insert(key, request);
                    return;
                }
                Ok(command) => self.translate_command(command, None),
                Err(error) => Err(error.into()),
            },
            "item/fileChange/requestApproval" => self.translate_change(params),
            "item/permissions/requestApproval" => translate_permissions(params),
            "item/tool/requestUserInput" => translate_questions(params),
            "mcpServer/elicitation/request" => translate_elicitation(params),
            "item/tool/call" => translate_tool_call(params, tools),
            "account/chatgptAuthTokens/refresh" | "attestation/generate" => {
                Err(Refusal::Failed("this client holds no login"))
            }
            _ => Err(Refusal::Unsupported),
        };
        ask_or_refuse(request, translated, out);
    }

    /// Goes on with a command's approval once Codex's rollout has been searched. If the search has failed, the command counts as
    /// leaving the sandbox.
    pub(super) fn on_search_result(&mut self, key: &str, result: Result<Value, String>, out: &mut Out) {
        let Some(request) = self.approvals_awaiting_search.remove(key) else { return };
        let found = result.ok().and_then(|result| read::<exec::Output>(&result).ok());
        let translated =
            read(&request.params).map_err(Refusal::from).and_then(|params| self.translate_command(params, found));
        ask_or_refuse(request, translated, out);
    }

    /// `found` is what a search of the rollout has printed about the command.
    fn translate_command(&mut self, params: CommandParams, found: Option<exec::Output>) -> Result<Translated, Refusal> {
        let item = params.item;
        item.ensure_accept_is_offered()?;
        let command = non_empty(params.command).ok_or(Refusal::Invalid("the request has no command"))?;
        // Whether a person may dismiss it, besides allowing or denying it. Codex is then sent `cancel`.
        let dismissible = item.offers("cancel");
        let reason = non_empty(item.reason);
        let (call, requested_action) = match params.kind {
            None | Some(CommandKind::Command) => {
                self.commands_not_yet_asked.remove(&item.item_id.0);
                // Codex puts the system's shell before the model's command. This takes it off again.
                let command = self.unwrap_shell(&command);
                let stays = found.is_some_and(|found| rollout::stays_in_sandbox(&found.stdout, &command));
                let outside = self.is_sandboxed && !stays;
                let call = shell_call(&item.item_id.0, &command);
                (call, RequestedAction::Command { command, cwd: non_empty(params.cwd), outside, reason, dismissible })
            }
            Some(CommandKind::WriteStdin) => {
                // `NO_RESULT_ID` marks a call that only stands for a request. Codex will report no result for it.
                let call = agent_call(NO_RESULT_ID, "terminal_input", json!({"command": command}));
                (call, RequestedAction::Input { text: command, reason, dismissible })
            }
            Some(CommandKind::Unknown) => return Err(Refusal::Unsupported),
        };
        Ok(Translated { kind: RequestKind::Command, call, requested_action: Some(requested_action) })
    }

    fn translate_change(&mut self, params: &Value) -> Result<Translated, Refusal> {
        let item: ItemParams = read(params)?;
        item.ensure_accept_is_offered()?;
        let patch =
            self.patches.remove(&item.item_id.0).ok_or(Refusal::Invalid("no such change has been announced"))?;
        let Patch { call, paths, diff } = patch.into();
        let requested_action = RequestedAction::Change { paths, diff, dismissible: item.offers("cancel") };
        Ok(Translated { kind: RequestKind::Change, call, requested_action: Some(requested_action) })
    }
}

fn ask_or_refuse(request: Request, translated: Result<Translated, Refusal>, out: &mut Out) {
    match translated {
        Ok(Translated { kind, call, requested_action }) => {
            let key = request.id.to_string();
            out.event(AgentEvent::Asked {
                call,
                key,
                request: json!(PendingRequest { id: request.id, kind }),
                requested_action,
            });
        }
        Err(refusal) => request.refuse(&refusal, out),
    }
}

fn translate_permissions(params: &Value) -> Result<Translated, Refusal> {
    let PermissionsParams { item, permissions } = read(params)?;
    let requested_action = permissions::requested_action(&permissions, non_empty(item.reason))?;
    let call = agent_call(NO_RESULT_ID, "permissions", permissions.clone());
    Ok(Translated { kind: RequestKind::Permissions { permissions }, call, requested_action: Some(requested_action) })
}

fn translate_questions(params: &Value) -> Result<Translated, Refusal> {
    let params: QuestionsParams = read(params)?;
    let mut ids = Vec::new();
    let mut asked = Vec::new();
    for CodexQuestion { id, question, options, is_other, is_secret } in read::<Vec<_>>(&params.questions)? {
        ids.push(id);
        asked.push(Question { text: question, choices: options, takes_any_text: is_other, is_secret });
    }
    if ids.iter().collect::<BTreeSet<_>>().len() < ids.len() {
        return Err(Refusal::Invalid("two questions have the same id"));
    }
    let is_dismissible = false;
    let call = agent_call(NO_RESULT_ID, "ask", json!({"questions": params.questions}));
    Ok(Translated {
        kind: RequestKind::Questions { ids },
        call,
        requested_action: Some(questions::as_action(&asked, is_dismissible)?),
    })
}

fn translate_elicitation(params: &Value) -> Result<Translated, Refusal> {
    let ElicitationParams { server_name: NonEmpty(server), meta, .. } = read(params)?;
    let (call, requested_action) = if matches!(read(&meta), Ok(ApprovalKind::McpToolCall {})) {
        let McpApproval { tool_name, tool_params } = read(&meta)?;
        let name = format!("mcp__{server}__{}", tool_name.unwrap_or_default());
        (agent_call(NO_RESULT_ID, &name, tool_params.clone()), RequestedAction::Tool { name, input: tool_params })
    } else {
        questions::read_elicitation(&server, params)?
    };
    Ok(Translated { kind: RequestKind::Elicitation, call, requested_action: Some(requested_action) })
}

fn translate_tool_call(params: &Value, tools: &[Declaration]) -> Result<Translated, Refusal> {
    let ToolParams { namespace, tool, arguments, .. } = read(params)?;
    if namespace.is_some() {
        return Err(Refusal::Invalid("no namespace of tools has been declared"));
    }
    Ok(Translated { kind: RequestKind::Tool, call: mcp::drover_call(tool, arguments, tools), requested_action: None })
}
