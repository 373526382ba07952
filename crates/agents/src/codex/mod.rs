//! The driver for Codex, which runs as `codex app-server`. `codex app-server generate-json-schema` prints its protocol.
//!
//! A *thread* is Codex's conversation, and an *item* is one message or call in it.
//!
//! An [`Out`] collects the lines to send to the agent, and the reports for the session. The `command_gate` is how the
//! policy gets to see each command, and the `broker_prefix` hands a command to Drover's sandbox. *The hook* is Drover's
//! script, which Codex runs before and after a call. An [`Amendment`] is what Drover changes in a call's result.
//!
//! A [`Pending`] is saved with a request or a result, and says who waits for the answer: the hook, Codex itself, or
//! nobody, as after a patch that has been applied.

mod exec;
mod gate;
mod hooks;
mod items;
mod notifications;
mod patch;
mod permissions;
mod prefix;
mod program;
mod requests;
mod responses;
mod rollout;
mod start;
mod state;
mod thread;

use drover_protocol::Declaration;
use serde::Serialize;
use serde_json::{Value, json};

pub(crate) use self::state::Codex;
use self::{
    gate::CommandGate,
    responses::{Response, data_url},
    state::{Pending, PendingRequest},
    thread::ThreadParams,
};
use crate::{
    driver::{Amendment, Answer, Content, Driver, DriverOutput, Out, unreadable_text},
    hash::hash,
    json::read,
    rpc::{self, Message},
    setup::{Program, Setup},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct TurnStart<'a> {
    thread_id: &'a str,
    input: Vec<UserInput>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "camelCase")]
enum UserInput {
    Text { text: String },
    Image { url: String },
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct TurnInterrupt<'a> {
    thread_id: &'a str,
    turn_id: &'a str,
}

impl Driver for Codex {
    fn program(&self, setup: &Setup) -> Program {
        program::program(setup)
    }

    fn open(&mut self, setup: &Setup, out: &mut Out) {
        self.tools_hash = hash(&json!(setup.tools).to_string());
        self.is_sandboxed = setup.sandbox.is_some();
        self.home.clone_from(&setup.home);
        self.command_gate = CommandGate::of(setup);
        self.broker_prefix = setup.broker.as_ref().map(|broker| broker.prefix.clone());
        self.reports_results = setup.reports_results;
        self.reports_failures = setup.reports_failures;
        self.hook_commands.clone_from(&setup.hook_commands);
        self.mcp_servers.clone_from(&setup.mcp_servers);
        // The saved name is the thread's id and the hash of its tools. With other tools, it cannot be resumed.
        let resumed = setup.thread.as_ref().and_then(|thread| thread.strip_suffix(&format!(" {}", self.tools_hash)));
        self.thread_params = Some(ThreadParams::new(setup, resumed));
        out.send(start::initialize());
    }

    fn handle_line(&mut self, line: &Value, tools: &[Declaration], out: &mut Out) {
        if let Some(from_hook) = line.as_str() {
            return self.on_hook_line(from_hook, out);
        }
        match Message::parse(line) {
            Some(Message::Request(request)) => self.on_request(request, tools, out),
            Some(Message::Notification { method, params }) => self.on_notification(&method, &params, out),
            Some(Message::Reply { id, result }) => self.on_reply(&id, result, out),
            None => {}
        }
    }

    /// Sends the message with `turn/start`, which joins a turn that is running. Unlike `turn/steer`, it cannot come too
    /// late.
    fn send_message(&mut self, key: &str, content: Content, out: &mut Out) {
        let mut input = vec![UserInput::Text { text: content.text }];
        for (media_type, data) in &content.images {
            input.push(UserInput::Image { url: data_url(media_type, data) });
        }
        // The message is pending until Codex's reply says which turn it has joined.
        self.pending_messages += 1;
        out.send(rpc::request(&format!("say {key}"), "turn/start", TurnStart { thread_id: &self.thread, input }));
    }

    fn answer(&mut self, request: &Value, answer: &Answer<'_>, out: &mut Out) {
        match read(request) {
            Ok(Pending::Hook { hook, command }) => self.answer_hook(hook, command.as_deref(), answer, out),
            Ok(Pending::Request(PendingRequest { id, kind })) => {
                let response = Response::new(kind, answer);
                // The reason goes first, so that the model reads it together with the refusal.
                if response.omits_reason(answer) {
                    self.send_text(&format!("about {id}"), answer.output(), out);
                }
                out.send(rpc::reply(&id, response));
            }
            Ok(Pending::Patch { .. }) => {}
            Err(error) => out.fail_saved_request(error),
        }
    }

    fn send_hook_feedback(&mut self, request: &Value, amendment: &Amendment, out: &mut Out) {
        match read(request) {
            Ok(Pending::Hook { hook, .. }) => self.amend_through_hook(hook, amendment, out),
            Ok(Pending::Patch { patch }) => {
                if let Some(note) = &amendment.note {
                    self.send_text(&format!("after {}", json!(patch)), note, out);
                }
            }
            Ok(Pending::Request(_)) => {}
            Err(error) => out.fail_saved_request(error),
        }
    }

    fn interrupt(&mut self, out: &mut Out) {
        let params = TurnInterrupt { thread_id: &self.thread, turn_id: &self.turn };
        out.send(rpc::request("interrupt", "turn/interrupt", params));
    }

    fn saved_state(&self) -> Value {
        json!(self)
    }
}

impl Codex {
    fn send_text(&mut self, key: &str, text: &str, out: &mut Out) {
        self.send_message(key, Content { text: text.to_owned(), images: Vec::new() }, out);
    }

    /// Takes a reply. The id says what the request was for.
    fn on_reply(&mut self, id: &str, result: Result<Value, String>, out: &mut Out) {
        if let Some(key) = id.strip_prefix("search ") {
            // Codex's record of the thread was searched, to learn whether a command asks to leave the sandbox.
            self.on_search_result(key, result, out);
        } else if start::STARTUP_REQUEST_IDS.contains(&id) {
            // If Codex cannot tell whether it is signed in, the turn will show.
            let result = if id == start::ACCOUNT_REQUEST_ID { result.or(Ok(Value::Null)) } else { result };
            if let Err(why) = result.and_then(|result| self.continue_starting(id, &result, out)) {
                out.report(DriverOutput::Broken(why));
            }
        } else if id.starts_with("say ") {
            let explain = |error: serde_json::Error| unreadable_text("reply to turn/start", error);
            match result.and_then(|result| read(&result).map_err(explain)) {
                Ok(update) => {
                    self.pending_messages = self.pending_messages.saturating_sub(1);
                    self.on_turn_update(update, out);
                }
                Err(why) => out.fail_turn(why),
            }
        } else if id.starts_with("hook ")
            && let Err(why) = result
        {
            out.report(DriverOutput::Broken(format!("Drover could not answer its hook in Codex: {why}")));
        }
    }
}
