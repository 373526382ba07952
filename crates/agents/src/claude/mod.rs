//! Claude Code, as `claude -p` with stream-json both ways.

mod calls;
mod program;
mod requests;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use drover_protocol::{Declaration, Usage};
use drover_session::News;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::calls::{is_drovers, portable};
use crate::{
    Amendment, Answer, Content, Driver, HOOK_SECONDS, Out, Program, Setup, Word,
    asking::{finished, plain, plan, stopped_early},
    hash, items, maybe,
    shim::SERVER,
    text,
};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Claude {
    is_fresh: bool,
    is_ready: bool,
    /// See [`Setup::is_restricted`].
    is_restricted: bool,
    /// Where it writes a plan before it asks for that to be approved.
    plans: PathBuf,
    /// The messages that it has not taken up yet. Its results do not pair with them, so only this tells when all is done.
    unread: BTreeSet<String>,
    /// A hash of each call that the policy has allowed at its hook, by its id, until Claude Code asks about it again.
    allowed: BTreeMap<String, String>,
}

impl Driver for Claude {
    fn program(&self, setup: &Setup) -> Program {
        program::program(setup)
    }

    fn open(&mut self, setup: &Setup, out: &mut Out) {
        self.is_fresh = setup.thread.is_none();
        self.is_restricted = setup.is_restricted;
        self.plans =
            if setup.gateway.is_some() { setup.home.join("plans") } else { setup.user_home.join(".claude/plans") };
        // The policy decides at these hooks. By the time of a request for permission, the user's own rules and hooks could
        // have allowed the call; and for a command in a skill's text there is no such request.
        let hook = json!([{"matcher": null, "hookCallbackIds": [SERVER], "timeout": HOOK_SECONDS}]);
        let mut hooks = json!({"PreToolUse": hook, "PreSkillShellCommand": hook});
        if setup.reports_results {
            hooks["PostToolUse"] = hook;
        }
        out.send(control("initialize", json!({"subtype": "initialize", "sdkMcpServers": [SERVER], "hooks": hooks})));
    }

    fn hear(&mut self, line: &Value, tools: &[Declaration], out: &mut Out) {
        let (is_own, blocks) = (line["parent_tool_use_id"].is_null(), || items(&line["message"]["content"]));
        match line["type"].as_str().unwrap_or_default() {
            "control_request" => self.take_request(&line["request_id"], &line["request"], tools, out),
            "control_cancel_request" => out.news(News::Withdrawn(text(&line["request_id"]))),
            "control_response" if line["response"]["request_id"] == "initialize" => {
                self.is_ready = true;
                out.words.push(
                    maybe(&line["response"]["error"]).map_or(Word::Ready { is_fresh: self.is_fresh }, Word::Broken),
                );
            }
            "system" if line["subtype"] == "init" => out.words.push(Word::Thread(text(&line["session_id"]))),
            "stream_event" if is_own => {
                let delta = &line["event"]["delta"];
                out.words
                    .extend(maybe(&delta["text"]).map(Word::Text).or(maybe(&delta["thinking"]).map(Word::Reasoning)));
            }
            "assistant" => blocks().for_each(|block| said(block, is_own, out)),
            "command_lifecycle" if line["state"] != "queued" => drop(self.unread.remove(&text(&line["command_uuid"]))),
            "user" => {
                self.unread.remove(&text(&line["uuid"]));
                for block in blocks().filter(|block| block["type"] == "tool_result") {
                    self.allowed.remove(&text(&block["tool_use_id"]));
                    out.news(finished(&block["tool_use_id"], block["is_error"] != true, plain(&block["content"])));
                }
            }
            "result" => self.concluded(line, out),
            _ => {}
        }
    }

    fn say(&mut self, key: &str, content: Content, out: &mut Out) {
        let digits = hash(key);
        let uuid =
            format!("{}-{}-4{}-8{}-{}", &digits[..8], &digits[8..12], &digits[13..16], &digits[17..20], &digits[20..]);
        let images = content.images.iter().map(
            |(kind, data)| json!({"type": "image", "source": {"type": "base64", "media_type": kind, "data": data}}),
        );
        // In the last block it would obey a `/command`, and read each `@path` without asking.
        let guard = (content.text.contains('@') || content.text.trim_start().starts_with('/')).then_some("<drover/>");
        let texts = [&*content.text].into_iter().filter(|text| !text.is_empty()).chain(guard);
        let blocks: Value = images.chain(texts.map(|text| json!({"type": "text", "text": text}))).collect();
        out.send(json!({"type": "user", "uuid": uuid, "message": {"role": "user", "content": blocks}}));
        self.unread.insert(uuid);
    }

    fn answer(&mut self, request: &Value, answer: &Answer<'_>, out: &mut Out) {
        out.send(respond(&request["key"], self.response(request, answer)));
    }

    fn amend(&mut self, request: &Value, amendment: &Amendment, out: &mut Out) {
        let mut said = json!({"hookEventName": "PostToolUse"});
        if let Some(output) = &amendment.output {
            said["updatedToolOutput"] = calls::with_output(request["result"].clone(), output);
        }
        if let Some(note) = &amendment.note {
            said["additionalContext"] = note.as_str().into();
        }
        out.send(respond(&request["key"], json!({"hookSpecificOutput": said})));
    }

    fn interrupt(&mut self, out: &mut Out) {
        out.send(control("interrupt", json!({"subtype": "interrupt"})));
    }

    fn memo(&self) -> Value {
        json!(self)
    }
}

impl Claude {
    fn concluded(&mut self, result: &Value, out: &mut Out) {
        let count = |name: &str| result["usage"][name].as_u64().unwrap_or(0);
        let cache_read_tokens = count("cache_read_input_tokens");
        let input_tokens = count("input_tokens")
            .saturating_add(cache_read_tokens)
            .saturating_add(count("cache_creation_input_tokens"));
        out.words.push(Word::Used(Usage { input_tokens, output_tokens: count("output_tokens"), cache_read_tokens }));
        // A failure of the API has the subtype of a success.
        let why =
            || maybe(&result["result"]).or(maybe(&result["errors"][0])).unwrap_or_else(|| text(&result["subtype"]));
        let reason = |field: &str, usual: &[&str]| maybe(&result[field]).filter(|reason| !usual.contains(&&**reason));
        let early = reason("terminal_reason", &["completed"])
            .or_else(|| reason("stop_reason", &["end_turn", "stop_sequence", "tool_use"]));
        if !self.is_ready {
            out.words.push(Word::Broken(why()));
        } else if result["is_error"] == true || result["subtype"] != "success" {
            out.news(News::GaveUp(Some(why())));
        } else if let Some(reason) = early.filter(|_| self.unread.is_empty()) {
            out.news(News::GaveUp(Some(stopped_early(&reason))));
        } else if self.unread.is_empty() {
            out.words.push(Word::Stopped);
        }
    }
}

fn control(id: &str, request: Value) -> Value {
    json!({"type": "control_request", "request_id": id, "request": request})
}

fn respond(id: &Value, response: Value) -> Value {
    json!({"type": "control_response", "response": {"subtype": "success", "request_id": id, "response": response}})
}

fn said(block: &Value, is_own: bool, out: &mut Out) {
    match block["type"].as_str().unwrap_or_default() {
        "text" if is_own => out.words.push(Word::WholeText(text(&block["text"]))),
        "thinking" if is_own => out.words.push(Word::WholeReasoning(text(&block["thinking"]))),
        "tool_use" if block["name"] == "TodoWrite" => out.news(plan(&block["input"]["todos"], "content")),
        // Drover's own show when they are called.
        "tool_use" if !is_drovers(&text(&block["name"])) => {
            out.words.push(Word::Call(portable(&block["id"], &text(&block["name"]), &block["input"]).0))
        }
        _ => {}
    }
}
