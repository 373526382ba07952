//! Codex's requests, each as one wish, and the answer to each.

use std::collections::BTreeSet;

use drover_protocol::{Declaration, Wish};
use drover_session::{Announced, News};
use serde_json::{Map, Value, json};

use super::{Codex, hooks::MARKER, patch::Patch};
use crate::{
    Answer,
    asking::{Question, elicitation, questions, theirs},
    items, maybe,
    rpc::Refusal,
    shim, text,
};

pub(super) const COMMAND: &str = "item/commandExecution/requestApproval";
const CHANGE: &str = "item/fileChange/requestApproval";
const PERMISSIONS: &str = "item/permissions/requestApproval";
const INPUT: &str = "item/tool/requestUserInput";
const ELICITATION: &str = "mcpServer/elicitation/request";
const TOOL: &str = "item/tool/call";

impl Codex {
    pub(super) fn asked(
        &mut self,
        id: &Value,
        method: &str,
        params: &Value,
        stays: bool,
        tools: &[Declaration],
    ) -> Result<News, Refusal> {
        let scope: &[&str] = match method {
            COMMAND | CHANGE | PERMISSIONS | INPUT => &["threadId", "turnId", "itemId"],
            TOOL => &["threadId", "turnId", "callId"],
            ELICITATION => &["threadId", "serverName"],
            "account/chatgptAuthTokens/refresh" | "attestation/generate" => {
                return Err(Refusal::Failed("this client holds no login"));
            }
            _ => return Err(Refusal::Unsupported),
        };
        if scope.iter().any(|name| maybe(&params[name]).is_none()) {
            return Err(Refusal::Malformed("the request does not say what it belongs to"));
        }
        let (item, reason, mut request) =
            (&params["itemId"], maybe(&params["reason"]), json!({"id": id, "method": method}));
        let offers = |decision: &str| {
            params["availableDecisions"].as_array().is_none_or(|offered| offered.contains(&decision.into()))
        };
        let (dismissible, alone) = (offers("cancel"), |name, input| theirs(&Value::Null, name, input));
        let (call, wish): (Announced, _) = match method {
            COMMAND | CHANGE if !offers("accept") => {
                return Err(Refusal::Malformed("the request cannot be accepted once"));
            }
            COMMAND => {
                let command = maybe(&params["command"]).ok_or(Refusal::Malformed("the request has no command"))?;
                match params["kind"].as_str().unwrap_or("command") {
                    "command" => {
                        self.unasked.remove(&text(item));
                        let outside = self.is_confined && !stays;
                        let (command, cwd) = (script(&command), maybe(&params["cwd"]));
                        (
                            theirs(item, "shell", json!({"command": command})),
                            Wish::Command { command, cwd, outside, reason, dismissible },
                        )
                    }
                    "writeStdin" => (
                        alone("terminal_input", json!({"command": command})),
                        Wish::Input { text: command, reason, dismissible },
                    ),
                    _ => return Err(Refusal::Unsupported),
                }
            }
            CHANGE => {
                let announced =
                    self.patches.remove(&text(item)).ok_or(Refusal::Malformed("no such change has been announced"))?;
                let Patch { call, paths, diff } = Patch::of(&announced);
                (call, Wish::Change { paths, diff, dismissible })
            }
            PERMISSIONS => {
                request["permissions"] = params["permissions"].clone();
                (alone("permissions", params["permissions"].clone()), permissions(&params["permissions"], reason))
            }
            INPUT => {
                let ids: Vec<_> = items(&params["questions"]).map(|question| text(&question["id"])).collect();
                if ids.iter().collect::<BTreeSet<_>>().len() < ids.len() {
                    return Err(Refusal::Malformed("two questions have one id"));
                }
                request["ids"] = ids.into();
                let asked = items(&params["questions"]).map(|question| Question {
                    text: text(&question["question"]),
                    options: &question["options"],
                    takes_any_text: question["isOther"] == true,
                    is_secret: question["isSecret"] == true,
                });
                (alone("ask", json!({"questions": params["questions"]})), questions(&asked.collect::<Vec<_>>(), false)?)
            }
            ELICITATION if params["_meta"]["codex_approval_kind"] == "mcp_tool_call" => {
                let (name, input) = (
                    format!("mcp__{}__{}", text(&params["serverName"]), text(&params["_meta"]["tool_name"])),
                    params["_meta"]["tool_params"].clone(),
                );
                (alone(&name, input.clone()), Wish::Tool { name, input })
            }
            ELICITATION => (
                alone("ask", json!({"question": params["message"]})),
                elicitation(&text(&params["serverName"]), params, &params["requestedSchema"])?,
            ),
            _ if !params["namespace"].is_null() => {
                return Err(Refusal::Malformed("no namespace of tools has been declared"));
            }
            _ => {
                return Ok(News::Asked {
                    call: shim::call(&params["tool"], &params["arguments"], tools),
                    key: id.to_string(),
                    request,
                    wish: None,
                });
            }
        };
        Ok(News::Asked { call, key: id.to_string(), request, wish: Some(wish) })
    }
}

/// Whether nothing in a request about a command says that it leaves the sandbox.
pub(super) fn may_stay(params: &Value) -> bool {
    params["kind"].as_str().unwrap_or("command") == "command"
        && params["reason"].is_null()
        && params["networkApprovalContext"].is_null()
}

/// Also says whether it is a refusal whose reason Codex has no field for.
pub(super) fn result(request: &Value, answer: &Answer<'_>) -> (Value, bool) {
    let is_refused = !answer.is_allowed && !answer.is_dismissed();
    match request["method"].as_str().unwrap_or_default() {
        // Never one of the wider grants: those are Drover's rules to keep.
        COMMAND | CHANGE => (
            json!({"decision": if answer.is_allowed { "accept" } else if is_refused { "decline" } else { "cancel" }}),
            is_refused,
        ),
        PERMISSIONS => (
            json!({"permissions": if answer.is_allowed { request["permissions"].clone() } else { json!({}) }, "scope": "turn"}),
            is_refused,
        ),
        INPUT => {
            let answers = items(&request["ids"])
                .zip(answer.answers())
                .map(|(id, answer)| (text(id), json!({"answers": [answer]})));
            (json!({"answers": answers.collect::<Map<_, _>>()}), false)
        }
        ELICITATION => (answer.elicited(), answer.elicited()["action"] == "decline"),
        _ => {
            let images = answer
                .images
                .iter()
                .map(|(kind, data)| json!({"type": "inputImage", "imageUrl": format!("data:{kind};base64,{data}")}));
            let content: Value =
                [json!({"type": "inputText", "text": answer.output()})].into_iter().chain(images).collect();
            (json!({"success": answer.has_succeeded(), "contentItems": content}), false)
        }
    }
}

/// What the model wrote, without the system's shell that Codex puts before it. Any other shell stays in view.
pub(super) fn script(command: &str) -> String {
    let is_systems = |shell: &str| {
        shell
            .strip_prefix("/usr")
            .unwrap_or(shell)
            .strip_prefix("/bin/")
            .is_some_and(|name| ["bash", "sh", "zsh", "dash"].contains(&name))
    };
    match shlex::split(command).as_deref() {
        Some([shell, flag, script]) if is_systems(shell) && (flag == "-lc" || flag == "-c") => {
            script.strip_prefix(MARKER).unwrap_or(script).to_owned()
        }
        _ => command.to_owned(),
    }
}

fn permissions(asked: &Value, reason: Option<String>) -> Wish {
    let (files, mut other) = (&asked["fileSystem"], Vec::new());
    let [mut read, mut write] = ["read", "write"].map(|access| items(&files[access]).map(text).collect::<Vec<_>>());
    for entry in items(&files["entries"]) {
        let (list, path) = match (entry["access"].as_str(), maybe(&entry["path"]["path"])) {
            (Some("read"), Some(path)) => (&mut read, path),
            (Some("write"), Some(path)) => (&mut write, path),
            _ => (&mut other, entry.to_string()),
        };
        list.extend((!list.contains(&path)).then_some(path));
    }
    let unknown = asked
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(name, value)| !["fileSystem", "network"].contains(&name.as_str()) && !value.is_null());
    other.extend(unknown.map(|(name, value)| format!("{name}: {value}")));
    Wish::Permissions { read, write, network: asked["network"]["enabled"] == true, other, reason }
}
