//! Any agent that speaks the Agent Client Protocol, version 1.

mod calls;
mod program;

use std::collections::BTreeMap;

use drover_protocol::{Declaration, Usage, VERSION};
use drover_session::News;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::calls::{is_change, is_vague, portable};
use crate::{
    Amendment, Answer, Content, Driver, Out, Program, Setup, Word,
    asking::{elicitation, finished, plan, stopped_early, theirs},
    items, maybe,
    rpc::{self, Refusal},
    shim::{self, SERVER, Served},
    text,
};

/// An MCP server on stdio that is nothing but the two named pipes. It ends with its input.
const BRIDGE: &str = r#"cat "$2" & cat > "$1"; kill $!"#;

/// What opencode lets a model write in one reply. It reports a reply that this has cut off as a whole one.
const OPENCODE_OUTPUT_TOKENS: u64 = 32_000;

const WAKE: &str = "wake";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Acp {
    /// The parameters that a session is made or loaded with.
    place: Value,
    session: Option<String>,
    takes_images: bool,
    is_ready: bool,
    is_busy: bool,
    prompts: u32,
    /// What it is to be told once it stops, since it cannot be steered.
    later: Vec<Value>,
    /// A refusal that is told only if the agent stops at it.
    refusal: Option<String>,
    /// All that is known of each open call, which comes in parts.
    calls: BTreeMap<String, Value>,
    /// opencode may ask about a call before it has said what the call is. Such requests wait here, by their calls.
    is_opencode: bool,
    early: BTreeMap<String, Value>,
    /// The lines that wait for opencode to answer a `WAKE`, the oldest first.
    held: Vec<Value>,
    reports_results: bool,
}

impl Driver for Acp {
    fn program(&self, setup: &Setup) -> Program {
        program::program(setup)
    }

    fn open(&mut self, setup: &Setup, out: &mut Out) {
        let bridge = json!({"name": SERVER, "command": "/bin/sh", "args": ["-c", BRIDGE, "-", setup.aside[0], setup.aside[1]], "env": []});
        self.place =
            json!({"cwd": setup.cwd, "mcpServers": Vec::from_iter((!setup.tools.is_empty()).then_some(bridge))});
        self.session.clone_from(&setup.thread);
        self.reports_results = setup.reports_results;
        let capabilities = json!({"elicitation": {"form": {}, "url": {}}});
        out.send(rpc::request("initialize", "initialize", json!({"protocolVersion": 1, "clientCapabilities": capabilities, "clientInfo": {"name": SERVER, "version": VERSION}})));
    }

    fn hear(&mut self, line: &Value, tools: &[Declaration], out: &mut Out) {
        if let Some(aside) = line.as_str() {
            let message: Value = serde_json::from_str(aside).unwrap_or_default();
            return match shim::serve(&message, tools) {
                Served::Reply(reply) => out.lines.extend((!message["id"].is_null()).then_some((reply, true))),
                Served::Call(call) => out.news(News::Asked {
                    call,
                    key: format!("aside {}", message["id"]),
                    request: json!({"aside": message["id"]}),
                    wish: None,
                }),
            };
        }
        let params = &line["params"];
        match (line["method"].as_str(), line.get("id")) {
            (Some("session/request_permission"), Some(_))
                if self.is_opencode && is_vague(&self.merge(&params["toolCall"])) =>
            {
                self.early.insert(text(&params["toolCall"]["toolCallId"]), line.clone());
            }
            (Some(method), Some(id)) => match self.asked(id, method, params) {
                Ok(news) => out.news(news),
                Err(refusal) => out.send(rpc::reply(id, Err(refusal))),
            },
            // Until it is ready, it replays what the session's log has already.
            (Some("session/update"), None) if self.is_ready => {
                self.updated(&params["update"], tools, out);
                if let Some(request) = self.early.remove(&text(&params["update"]["toolCallId"])) {
                    self.hear(&request, tools, out);
                }
            }
            (Some("$/cancel_request"), None) => out.news(News::Withdrawn(params["requestId"].to_string())),
            (None, Some(id)) => self.replied(&text(id), line, out),
            _ => {}
        }
    }

    fn say(&mut self, _: &str, content: Content, out: &mut Out) {
        if !content.images.is_empty() && !self.takes_images {
            out.news(News::Warning("the agent cannot take images, so they are left out".into()));
        }
        self.later.push(json!({"type": "text", "text": content.text}));
        self.later.extend(
            content
                .images
                .iter()
                .filter(|_| self.takes_images)
                .map(|(kind, data)| json!({"type": "image", "mimeType": kind, "data": data})),
        );
        if !self.is_busy {
            self.prompt(out);
        }
    }

    fn answer(&mut self, request: &Value, answer: &Answer<'_>, out: &mut Out) {
        if let Some(id) = request.get("aside") {
            return out.lines.push((shim::result(id, answer), true));
        }
        let Some(allow) = request.get("allow") else {
            return out.send(rpc::reply(&request["id"], Ok(answer.elicited())));
        };
        // A refusal that has succeeded is a search that Drover has run in the agent's place.
        let must_be_told =
            answer.has_succeeded() || answer.resolution.as_ref().is_some_and(|said| said.reason.is_some());
        if must_be_told && !answer.is_allowed {
            self.later.push(json!({"type": "text", "text": answer.output()}));
        } else if !answer.is_allowed {
            self.refusal = Some(format!("{} Go on without it.", answer.output()));
        }
        let outcome = match if answer.is_allowed { allow } else { &request["reject"] } {
            Value::Null => json!({"outcome": "cancelled"}),
            option => json!({"outcome": "selected", "optionId": option}),
        };
        self.send_awake(rpc::reply(&request["id"], Ok(json!({"outcome": outcome}))), out);
    }

    /// The model has had the result already, so all that can be done is to tell it more once it stops.
    fn amend(&mut self, _: &Value, amendment: &Amendment, out: &mut Out) {
        if amendment.output.is_some() {
            let why = "a hook replaces a call's output, but an ACP agent gives that to its model first, so the turn \
                           is ended; use another agent with this hook";
            out.news(News::GaveUp(Some(why.into())));
        }
        self.later.extend(amendment.note.iter().map(|note| json!({"type": "text", "text": note})));
    }

    fn interrupt(&mut self, out: &mut Out) {
        (self.later, self.refusal, self.held) = Default::default();
        out.send(json!({"jsonrpc": "2.0", "method": "session/cancel", "params": {"sessionId": self.session}}));
    }

    fn memo(&self) -> Value {
        json!(self)
    }
}

impl Acp {
    fn prompt(&mut self, out: &mut Out) {
        (self.is_busy, self.prompts) = (true, self.prompts + 1);
        let params = json!({"sessionId": self.session, "prompt": std::mem::take(&mut self.later)});
        self.send_awake(rpc::request(&format!("prompt {}", self.prompts), "session/prompt", params), out);
    }

    /// opencode passes a line on to its own HTTP server, and loses it if that closes the idle connection just then. A
    /// listing is tried again in that case, and so leaves a connection that is fresh.
    fn send_awake(&mut self, line: Value, out: &mut Out) {
        if !self.is_opencode {
            return out.send(line);
        }
        self.held.push(line);
        if self.held.len() == 1 {
            out.send(rpc::request(WAKE, "session/list", json!({})));
        }
    }

    fn replied(&mut self, id: &str, line: &Value, out: &mut Out) {
        let result = &line["result"];
        match (id, rpc::failure(line)) {
            (WAKE, _) => self.held.drain(..).for_each(|line| out.send(line)),
            ("initialize" | "session/new" | "session/load", Some(why)) => out.words.push(Word::Broken(why)),
            ("initialize", _) if result["protocolVersion"] != 1 => out
                .words
                .push(Word::Broken(format!("it speaks version {} of ACP, and Drover 1", result["protocolVersion"]))),
            ("initialize", _) => {
                let (offered, mut params) = (&result["agentCapabilities"], self.place.take());
                self.is_opencode = text(&result["agentInfo"]["name"]).eq_ignore_ascii_case("opencode");
                self.takes_images = offered["promptCapabilities"]["image"] == true;
                self.session.take_if(|_| offered["loadSession"] != true);
                self.session.iter().for_each(|session| params["sessionId"] = json!(session));
                let method = if self.session.is_some() { "session/load" } else { "session/new" };
                out.send(rpc::request(method, method, params));
            }
            ("session/new" | "session/load", _) => {
                self.is_ready = true;
                let thread = self.session.get_or_insert_with(|| text(&result["sessionId"])).clone();
                out.words.extend([Word::Thread(thread), Word::Ready { is_fresh: id == "session/new" }]);
            }
            (_, Some(why)) if id.starts_with("prompt ") => out.news(News::GaveUp(Some(why))),
            _ if id.starts_with("prompt ") => {
                let count = |name: &str| result["usage"][name].as_u64().unwrap_or(0);
                let (cache_read_tokens, output_tokens) = (count("cachedReadTokens"), count("outputTokens"));
                out.words.push(Word::Used(Usage {
                    input_tokens: count("inputTokens").saturating_add(cache_read_tokens),
                    output_tokens,
                    cache_read_tokens,
                }));
                (self.is_busy, self.calls, self.early) = Default::default();
                self.later.extend(self.refusal.take().map(|text| json!({"type": "text", "text": text})));
                let is_cut_off =
                    self.is_opencode && output_tokens.saturating_add(count("thoughtTokens")) == OPENCODE_OUTPUT_TOKENS;
                match result["stopReason"].as_str().unwrap_or("end_turn") {
                    "end_turn" if is_cut_off => out.news(News::GaveUp(Some(stopped_early("max_tokens")))),
                    "end_turn" | "cancelled" if !self.later.is_empty() => self.prompt(out),
                    "end_turn" => out.words.push(Word::Stopped),
                    "cancelled" => out.news(News::GaveUp(None)),
                    other => out.news(News::GaveUp(Some(stopped_early(other)))),
                }
            }
            _ => {}
        }
    }

    /// All that is known of a call, with this part.
    fn merge(&mut self, part: &Value) -> Value {
        let known = self.calls.entry(text(&part["toolCallId"])).or_insert_with(|| json!({}));
        for name in ["toolCallId", "title", "kind", "rawInput", "locations", "content"]
            .into_iter()
            .filter(|name| ![Value::Null, json!({}), json!([])].contains(&part[name]))
        {
            match (known[name].as_object_mut(), part[name].as_object()) {
                // opencode's request has other arguments than its call has.
                (Some(earlier), Some(more)) if self.is_opencode => earlier.extend(more.clone()),
                _ => known[name] = part[name].clone(),
            }
        }
        if self.is_opencode && part["sessionUpdate"] == "tool_call" {
            // Only its first title is the tool's name.
            known["tool"] = part["title"].clone();
        }
        known.clone()
    }

    fn updated(&mut self, update: &Value, tools: &[Declaration], out: &mut Out) {
        let kind = update["sessionUpdate"].as_str().unwrap_or_default();
        self.refusal.take_if(|_| matches!(kind, "agent_message_chunk" | "tool_call"));
        match kind {
            "agent_message_chunk" => out.words.push(Word::Text(text(&update["content"]["text"]))),
            "agent_thought_chunk" => out.words.push(Word::Reasoning(text(&update["content"]["text"]))),
            "plan" => out.news(plan(&update["entries"], "content")),
            "tool_call" | "tool_call_update" => {
                let (id, first) = (&update["toolCallId"], self.calls.get(&text(&update["toolCallId"])).cloned());
                let known = self.merge(update);
                // Drover's own show when they are called.
                let is_drovers = |call: &Value| {
                    tools.iter().any(|tool| {
                        text(&call["title"]).contains(SERVER)
                            && text(&call["title"]).ends_with(&shim::alias(&tool.name))
                    })
                };
                if known["kind"] != "execute" && (is_drovers(&known) || first.as_ref().is_some_and(is_drovers)) {
                    return drop(self.calls.insert(text(id), first.unwrap_or(known)));
                }
                let has_ended = matches!(update["status"].as_str(), Some("completed" | "failed"));
                let has_input = known["rawInput"].as_object().is_some_and(|input| !input.is_empty());
                // What a change does to each file is known only from its request.
                let is_known = has_input && update["status"] == "in_progress" && !is_change(&known);
                if first.is_none_or(|first| first["is_announced"] != true) && (has_ended || is_known) {
                    out.words.push(Word::Call(portable(&known).0));
                    self.calls.entry(text(id)).or_default()["is_announced"] = true.into();
                }
                if has_ended {
                    self.calls.remove(&text(id));
                    let texts = items(&known["content"]).filter_map(|part| maybe(&part["content"]["text"]));
                    let output = texts.collect::<Vec<_>>().join("\n");
                    let has_succeeded = update["status"] == "completed";
                    if has_succeeded && self.reports_results {
                        let call = portable(known.get("asked").unwrap_or(&known)).0;
                        out.words.push(Word::Ran { call, output: output.clone(), request: Value::Null });
                    }
                    out.news(finished(id, has_succeeded, output));
                }
            }
            _ => {}
        }
    }

    fn asked(&mut self, id: &Value, method: &str, params: &Value) -> Result<News, Refusal> {
        let (call, wish, request) = match method {
            "session/request_permission"
                if params["sessionId"].is_string() && params["toolCall"]["toolCallId"].is_string() =>
            {
                let option = |kind: &str| {
                    items(&params["options"]).find(|option| option["kind"] == kind).map(|option| &option["optionId"])
                };
                let allow = option("allow_once").ok_or(Refusal::Malformed("the request cannot be allowed once"))?;
                let asked = self.merge(&params["toolCall"]);
                let (call, wish) = portable(&asked);
                let known = self.calls.entry(call.id.clone()).or_default();
                known["is_announced"] = true.into();
                if self.reports_results {
                    // The result will take the place of the diffs.
                    known["asked"] = asked;
                }
                (call, wish, json!({"id": id, "allow": allow, "reject": option("reject_once")}))
            }
            "session/request_permission" => {
                return Err(Refusal::Malformed("the request does not say what it belongs to"));
            }
            "elicitation/create" => (
                theirs(&Value::Null, "ask", json!({"question": params["message"]})),
                elicitation("The agent", params, &params["requestedSchema"])?,
                json!({"id": id}),
            ),
            _ => return Err(Refusal::Unsupported),
        };
        Ok(News::Asked { call, key: id.to_string(), request, wish: Some(wish) })
    }
}
