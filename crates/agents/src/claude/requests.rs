//! Claude Code's control requests, and the response to each.

use std::path::Path;

use drover_protocol::{Declaration, Wish};
use drover_session::{Announced, News};
use serde_json::{Map, Value, json};

use super::{
    Claude,
    calls::{self, is_drovers, portable},
    respond,
};
use crate::{
    Answer, Out, Word,
    asking::{elicitation, theirs},
    hash, items, maybe,
    rpc::Refusal,
    shim::{self, SERVER, Served},
    text,
};

/// They touch nothing but the agent's own state.
const HARMLESS: [&str; 6] = ["TaskCreate", "TaskUpdate", "TaskList", "TaskGet", "EnterPlanMode", "ReportFindings"];
/// So do these, but hooks and rules are written for them.
pub(super) const GUARDABLE: [&str; 4] = ["TodoWrite", "ToolSearch", "TaskStop", "TaskOutput"];
/// Only a request for permission can carry a person's answer to these.
const FOR_A_PERSON: [&str; 2] = ["AskUserQuestion", "ExitPlanMode"];

/// What becomes of a request.
enum Handling {
    Respond(Value),
    /// The session decides. `kept` is what the response will need.
    Ask {
        call: Announced,
        wish: Option<Box<Wish>>,
        kept: Value,
    },
    /// The hooks get a call's result.
    Report {
        call: Announced,
        result: Value,
    },
}

impl Claude {
    pub(super) fn take_request(&mut self, id: &Value, request: &Value, tools: &[Declaration], out: &mut Out) {
        let handling = match maybe(id) {
            Some(_) => self.handle(request, tools),
            None => Err(Refusal::Malformed("the request has no id")),
        };
        match handling {
            Ok(Handling::Respond(response)) => out.send(respond(id, response)),
            Ok(Handling::Ask { call, wish, mut kept }) => {
                kept["subtype"] = request["subtype"].clone();
                out.news(News::Asked { call, key: text(id), request: kept, wish: wish.map(|wish| *wish) });
            }
            Ok(Handling::Report { call, result }) => {
                let output = calls::output(&result);
                out.words.push(Word::Ran { call, output, request: json!({"key": id, "result": result}) });
            }
            Err(refusal) => {
                let response = json!({"subtype": "error", "request_id": id, "error": refusal.words().1});
                out.send(json!({"type": "control_response", "response": response}));
            }
        }
    }

    fn handle(&mut self, request: &Value, tools: &[Declaration]) -> Result<Handling, Refusal> {
        match request["subtype"].as_str().unwrap_or_default() {
            "hook_callback" => Ok(self.at_hook(&request["input"])),
            "can_use_tool" => self.at_permission(request),
            "mcp_message" if request["server_name"] == SERVER => Ok(match shim::serve(&request["message"], tools) {
                Served::Reply(reply) => Handling::Respond(json!({"mcp_response": reply})),
                Served::Call(call) => Handling::Ask { call, wish: None, kept: json!({"id": request["message"]["id"]}) },
            }),
            "elicitation" => {
                let wish = elicitation(&text(&request["mcp_server_name"]), request, &request["requested_schema"])?;
                let call = theirs(&Value::Null, "ask", json!({"question": request["message"]}));
                Ok(Handling::Ask { call, wish: Some(wish.into()), kept: json!({}) })
            }
            _ => Err(Refusal::Unsupported),
        }
    }

    fn at_hook(&self, event: &Value) -> Handling {
        let (name, tool, input) = (text(&event["hook_event_name"]), text(&event["tool_name"]), &event["tool_input"]);
        let is_exempt = self.is_exempt(&tool, input, &event["mcp_server"]);
        // A command in a skill's text is no call of the model's, and no result will come for it.
        let id = if name == "PreSkillShellCommand" { &Value::Null } else { &event["tool_use_id"] };
        let (call, wish) = portable(id, &tool, input);
        match wish {
            _ if name == "PostToolUse" && is_exempt => Handling::Respond(json!({})),
            _ if name == "PostToolUse" => Handling::Report { call, result: event["tool_response"].clone() },
            Ok(wish) if !is_exempt && !FOR_A_PERSON.contains(&&*tool) => {
                let kept = json!({"event": name, "call": id, "hash": fingerprint(&tool, input)});
                Handling::Ask { call, wish: Some(wish.into()), kept }
            }
            _ => Handling::Respond(decision(&name, "ask", "")),
        }
    }

    /// A call that the policy has allowed at its hook is judged again only if a hook of the user's has changed it since.
    fn at_permission(&mut self, request: &Value) -> Result<Handling, Refusal> {
        let tool = maybe(&request["tool_name"]).ok_or(Refusal::Malformed("the request names no tool"))?;
        let (id, input) = (&request["tool_use_id"], &request["input"]);
        let is_allowed = self.allowed.remove(&text(id)) == Some(fingerprint(&tool, input));
        if is_allowed || self.is_exempt(&tool, input, &request["mcp_server"]) {
            return Ok(Handling::Respond(json!({"behavior": "allow"})));
        }
        let (call, wish) = portable(id, &tool, input);
        let kept = if tool == "AskUserQuestion" { json!({"input": input}) } else { json!({}) };
        Ok(Handling::Ask { call, wish: Some(wish?.into()), kept })
    }

    /// Whether the policy has no say in a call. It sees Drover's own tools when they are called.
    fn is_exempt(&self, tool: &str, input: &Value, server: &Value) -> bool {
        let path = Path::new(input["file_path"].as_str().unwrap_or_default());
        let is_about_its_plan = matches!(tool, "Read" | "Write" | "Edit")
            && path.parent() == Some(&self.plans)
            && path.extension().is_some_and(|ending| ending == "md");
        is_about_its_plan
            || HARMLESS.contains(&tool)
            || (GUARDABLE.contains(&tool) && !self.is_restricted)
            || (is_drovers(tool) && server["source"] == "sdk")
    }

    pub(super) fn response(&mut self, request: &Value, answer: &Answer<'_>) -> Value {
        let event = text(&request["event"]);
        match request["subtype"].as_str() {
            Some("mcp_message") => json!({"mcp_response": shim::result(&request["id"], answer)}),
            Some("elicitation") => answer.elicited(),
            Some("hook_callback") if !answer.is_allowed => decision(&event, "deny", answer.output()),
            Some("hook_callback") if event == "PreToolUse" => {
                // With `ask`, Claude Code comes back with the input as the user's own hooks have left it.
                self.allowed.insert(text(&request["call"]), text(&request["hash"]));
                decision(&event, "ask", "")
            }
            Some("hook_callback") => decision(&event, "allow", ""),
            _ if !answer.answers().is_empty() => {
                let mut input = request["input"].clone();
                let answers = items(&input["questions"])
                    .zip(answer.answers())
                    .map(|(asked, answer)| (text(&asked["question"]), answer.clone()));
                input["answers"] = answers.collect::<Map<_, _>>().into();
                json!({"behavior": "allow", "updatedInput": input})
            }
            _ if answer.is_allowed => json!({"behavior": "allow"}),
            _ => json!({"behavior": "deny", "message": answer.output()}),
        }
    }
}

fn decision(event: &str, decision: &str, reason: &str) -> Value {
    let said = json!({"hookEventName": event, "permissionDecision": decision, "permissionDecisionReason": reason});
    json!({"hookSpecificOutput": said})
}

fn fingerprint(tool: &str, input: &Value) -> String {
    let mut input = input.clone();
    input.sort_all_objects();
    hash(&format!("{tool} {input}"))
}
