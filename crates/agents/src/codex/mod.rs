//! Codex, as `codex app-server`.

mod hooks;
mod patch;
mod program;
mod requests;
mod rollout;
mod start;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use drover_protocol::{Declaration, Timestamp, ToolOutcome, Usage, VERSION};
use drover_session::{News, ToolResult};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::{hooks::CommandGate, patch::Patch};
use crate::{
    Amendment, Answer, Content, Driver, Out, Program, Setup, Word,
    asking::{finished, plain, plan, theirs},
    hash, items, maybe, rpc, text,
};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Codex {
    /// Where the hook script is.
    home: PathBuf,
    command_gate: CommandGate,
    reports_results: bool,
    thread: String,
    /// Of its dynamic tools, which a thread keeps for life.
    tools: String,
    is_confined: bool,
    /// The parameters of its thread, until its settings have been read.
    start: Value,
    /// The latest turn that we know of, and whether it has completed.
    turn: String,
    has_completed: bool,
    /// How many messages have yet to be given a turn.
    unplaced: u32,
    /// The path of its record of the thread.
    rollout: String,
    /// The requests about commands that wait for a search of that, by their ids.
    searching: BTreeMap<String, Value>,
    /// The item of each patch that may yet be asked about.
    patches: BTreeMap<String, Value>,
    /// The commands that Codex must ask about, and has not yet.
    unasked: BTreeSet<String>,
}

impl Driver for Codex {
    fn program(&self, setup: &Setup) -> Program {
        program::program(setup)
    }

    fn open(&mut self, setup: &Setup, out: &mut Out) {
        (self.tools, self.is_confined) = (hash(&json!(setup.tools).to_string()), setup.sandbox.is_some());
        let resumed = setup.thread.as_ref().and_then(|thread| thread.strip_suffix(&format!(" {}", self.tools)));
        self.home.clone_from(&setup.home);
        self.command_gate = CommandGate::of(setup);
        self.reports_results = setup.reports_results;
        self.start = program::thread(setup, resumed);
        let client =
            json!({"clientInfo": {"name": "drover", "version": VERSION}, "capabilities": {"experimentalApi": true}});
        out.send(rpc::request("initialize", "initialize", client));
    }

    fn hear(&mut self, line: &Value, tools: &[Declaration], out: &mut Out) {
        if let Some(from_hook) = line.as_str() {
            return self.hear_hook(from_hook, out);
        }
        match (line["method"].as_str(), line.get("id")) {
            (Some("currentTime/read"), Some(id)) => {
                out.send(rpc::reply(id, Ok(json!({"currentTimeAt": Timestamp::now().as_millis() / 1000}))))
            }
            (Some(requests::COMMAND), Some(id)) if self.is_confined && requests::may_stay(&line["params"]) => {
                self.searching.insert(id.to_string(), line.clone());
                out.send(rpc::request(
                    &format!("search {id}"),
                    "command/exec",
                    rollout::search(&self.rollout, &line["params"]["itemId"]),
                ));
            }
            (Some(_), Some(_)) => self.take_request(line, false, tools, out),
            (Some(method), None) => self.notified(method, &line["params"], out),
            (None, Some(id)) => self.replied(&text(id), line, out),
            (None, None) => {}
        }
    }

    /// During a turn this joins it, and unlike `turn/steer` it cannot come too late.
    fn say(&mut self, key: &str, content: Content, out: &mut Out) {
        let images = content
            .images
            .iter()
            .map(|(kind, data)| json!({"type": "image", "url": format!("data:{kind};base64,{data}")}));
        let input: Value = [json!({"type": "text", "text": content.text})].into_iter().chain(images).collect();
        self.unplaced += 1;
        out.send(rpc::request(&format!("say {key}"), "turn/start", json!({"threadId": self.thread, "input": input})));
    }

    fn answer(&mut self, request: &Value, answer: &Answer<'_>, out: &mut Out) {
        if request.get("hook").is_some() {
            return self.answer_hook(request, answer, out);
        }
        let (result, lacks_reason) = requests::result(request, answer);
        // First, so that the model reads it with the refusal.
        if lacks_reason {
            self.say(
                &format!("about {}", request["id"]),
                Content { text: answer.output().to_owned(), images: Vec::new() },
                out,
            );
        }
        out.send(rpc::reply(&request["id"], Ok(result)));
    }

    fn amend(&mut self, request: &Value, amendment: &Amendment, out: &mut Out) {
        if request.get("hook").is_some() {
            self.amend_through_hook(request, amendment, out);
        } else if let Some(note) = &amendment.note {
            self.say(&format!("after {}", request["patch"]), Content { text: note.clone(), images: Vec::new() }, out);
        }
    }

    fn interrupt(&mut self, out: &mut Out) {
        out.send(rpc::request("interrupt", "turn/interrupt", json!({"threadId": self.thread, "turnId": self.turn})));
    }

    fn memo(&self) -> Value {
        json!(self)
    }
}

impl Codex {
    /// `stays` says that a command is known to stay in the sandbox.
    fn take_request(&mut self, line: &Value, stays: bool, tools: &[Declaration], out: &mut Out) {
        match self.asked(&line["id"], &text(&line["method"]), &line["params"], stays, tools) {
            Ok(news) => out.news(news),
            Err(refusal) => out.send(rpc::reply(&line["id"], Err(refusal))),
        }
    }

    fn replied(&mut self, id: &str, line: &Value, out: &mut Out) {
        if let Some(request) = id.strip_prefix("search ").and_then(|id| self.searching.remove(id)) {
            let command = requests::script(&text(&request["params"]["command"]));
            return self.take_request(&request, rollout::stays(&text(&line["result"]["stdout"]), &command), &[], out);
        }
        match (id, rpc::failure(line)) {
            (_, Some(why)) if start::STEPS.contains(&id) => out.words.push(Word::Broken(why)),
            (_, None) if start::STEPS.contains(&id) => self.go_on_starting(id, &line["result"], out),
            (_, Some(why)) if id.starts_with("hook ") => {
                out.words.push(Word::Broken(format!("Drover could not answer its hook in Codex: {why}")))
            }
            (_, Some(why)) if id.starts_with("say ") => out.news(News::GaveUp(Some(why))),
            _ if id.starts_with("say ") => {
                self.unplaced = self.unplaced.saturating_sub(1);
                self.enter(&line["result"]["turn"], out);
            }
            _ => {}
        }
    }

    /// Notes the turn, and whether all is done.
    fn enter(&mut self, turn: &Value, out: &mut Out) {
        if turn["id"] != *self.turn {
            (self.turn, self.has_completed) = (text(&turn["id"]), false);
        }
        match turn["status"].as_str() {
            Some("failed") => out.news(News::GaveUp(Some(
                maybe(&turn["error"]["message"]).unwrap_or_else(|| "Codex gave no reason".into()),
            ))),
            Some("interrupted") if self.unplaced == 0 => out.news(News::GaveUp(None)),
            Some("completed") => self.has_completed = true,
            _ => {}
        }
        if self.has_completed && self.unplaced == 0 {
            self.searching.clear();
            self.patches.clear();
            self.unasked.clear();
            out.words.push(Word::Stopped);
        }
    }

    fn notified(&mut self, method: &str, params: &Value, out: &mut Out) {
        // Its own children have threads of their own. Their calls are shown, and their words are not.
        let (item, is_own) = (&params["item"], params["threadId"] == *self.thread);
        match method {
            "turn/started" | "turn/completed" if is_own => self.enter(&params["turn"], out),
            "item/agentMessage/delta" if is_own => out.words.push(Word::Text(text(&params["delta"]))),
            "item/reasoning/summaryTextDelta" | "item/reasoning/textDelta" if is_own => {
                out.words.push(Word::Reasoning(text(&params["delta"])))
            }
            "item/commandExecution/outputDelta" => {
                out.words.push(Word::Output { id: text(&params["itemId"]), text: text(&params["delta"]) })
            }
            "item/started" => self.started(item, out),
            "item/completed"
                if is_own || !matches!(item["type"].as_str(), Some("agentMessage" | "plan" | "reasoning")) =>
            {
                self.completed(item, out)
            }
            "turn/plan/updated" if is_own => out.news(plan(&params["plan"], "step")),
            "serverRequest/resolved" => {
                self.searching.remove(&params["requestId"].to_string());
                out.news(News::Withdrawn(params["requestId"].to_string()));
            }
            "thread/tokenUsage/updated" => {
                let count = |name: &str| params["tokenUsage"]["last"][name].as_u64().unwrap_or(0);
                out.words.push(Word::Used(Usage {
                    input_tokens: count("inputTokens"),
                    output_tokens: count("outputTokens"),
                    cache_read_tokens: count("cachedInputTokens"),
                }));
            }
            _ => {}
        }
    }

    fn started(&mut self, item: &Value, out: &mut Out) {
        let id = &item["id"];
        let (name, input) = match item["type"].as_str().unwrap_or_default() {
            "commandExecution" => {
                if self.command_gate == CommandGate::Marker {
                    self.unasked.insert(text(id));
                }
                return out.words.push(Word::Call(theirs(
                    id,
                    "shell",
                    json!({"command": requests::script(&text(&item["command"]))}),
                )));
            }
            "fileChange" => {
                self.patches.insert(text(id), item.clone());
                return out.words.push(Word::Call(Patch::of(item).call));
            }
            "mcpToolCall" => {
                (format!("mcp__{}__{}", text(&item["server"]), text(&item["tool"])), item["arguments"].clone())
            }
            "webSearch" => ("web_search".to_owned(), json!({"query": item["query"]})),
            "collabAgentToolCall" => (text(&item["tool"]), json!({"task": item["prompt"]})),
            _ => return,
        };
        out.words.extend([Word::Call(theirs(id, &name, input)), Word::News(News::Started(text(id)))]);
    }

    fn completed(&mut self, item: &Value, out: &mut Out) {
        let (id, status) = (&item["id"], item["status"].as_str().unwrap_or("completed"));
        self.patches.remove(&text(id));
        let has_run_unasked = self.unasked.remove(&text(id)) && item["exitCode"] == 0;
        let output = match item["type"].as_str().unwrap_or_default() {
            "agentMessage" | "plan" => return out.words.push(Word::WholeText(text(&item["text"]))),
            "reasoning" => {
                let parts = items(&item["summary"]).chain(items(&item["content"])).map(text);
                return out.words.push(Word::WholeReasoning(parts.collect::<Vec<_>>().join("\n\n")));
            }
            _ if status == "declined" => {
                return out.news(News::Finished {
                    id: text(id),
                    result: ToolResult::new(ToolOutcome::Denied, "Codex declined it."),
                });
            }
            "commandExecution" => {
                let code =
                    item["exitCode"].as_i64().filter(|code| *code != 0).map(|code| format!("\n[Exit code {code}.]"));
                text(&item["aggregatedOutput"]) + &code.unwrap_or_default()
            }
            "mcpToolCall" => maybe(&item["error"]["message"]).unwrap_or_else(|| plain(&item["result"]["content"])),
            "fileChange" | "webSearch" | "collabAgentToolCall" => status.to_owned(),
            _ => return,
        };
        if item["type"] == "fileChange" && status == "completed" && self.reports_results {
            out.words.push(Word::Ran {
                call: Patch::of(item).call,
                output: output.clone(),
                request: json!({"patch": id}),
            });
        }
        out.news(finished(id, status == "completed", output));
        if has_run_unasked {
            out.news(News::GaveUp(Some(
                "Codex ran a command without asking Drover's policy; remove the rule or hook in Codex's own settings \
                 that allows it, or name a model with --model"
                    .into(),
            )));
        }
    }
}
