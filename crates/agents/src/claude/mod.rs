//! The driver for Claude Code, which runs as `claude -p` with stream-json both ways.
//!
//! An [`Out`] collects the lines to send to the agent, and the reports for the session. `setup.broker` is how commands
//! are handed to Drover's sandbox. With no `setup.gateway`, Claude Code runs under the user's own login. `setup.thread`
//! is the conversation to resume. `reports_results` says that Drover must see each result before the model does, and an
//! [`Amendment`] is what it then changes.

mod calls;
mod input;
mod output;
mod program;
mod requests;
mod results;
mod state;
mod tokens;
mod wrapper;

use drover_protocol::Declaration;
use serde_json::{Value, json};

pub(crate) use self::state::Claude;
use self::{
    input::{Block, ControlRequest, Hook, HookOutput, Hooks, ImageSource, Input, Response, UserMessage},
    state::{PendingRequest, PendingResult},
};
use crate::{
    driver::{Amendment, Answer, Content, Driver, Out},
    hash::hash,
    json::read,
    mcp::SERVER_NAME,
    setup::{HOOK_TIMEOUT_SECONDS, Program, Setup},
};

impl Driver for Claude {
    fn program(&self, setup: &Setup) -> Program {
        program::program(setup)
    }

    fn open(&mut self, setup: &Setup, out: &mut Out) {
        self.is_fresh = setup.thread.is_none();
        self.is_restricted = setup.is_restricted;
        self.command_wrapper = setup.broker.as_ref().map(|broker| broker.variable.to_owned());
        self.is_outside_sandbox = setup.broker.is_some() && setup.gateway.is_none();
        self.plans_folder =
            if setup.gateway.is_some() { setup.home.join("plans") } else { setup.user_home.join(".claude/plans") };
        // The policy decides at these hooks. By the time of a request for permission, the user's own rules and hooks could
        // have allowed the call; and for a command in a skill's text there is no such request.
        let hook = [Hook { matcher: None, hook_callback_ids: [SERVER_NAME], timeout: HOOK_TIMEOUT_SECONDS }];
        let hooks = Hooks {
            pre_tool_use: hook,
            pre_skill_shell_command: hook,
            post_tool_use: setup.reports_results.then_some(hook),
            post_tool_use_failure: setup.reports_failures.then_some(hook),
        };
        let request = ControlRequest::Initialize {
            sdk_mcp_servers: [SERVER_NAME],
            hooks,
            append_subagent_system_prompt: setup.subagent_instructions.clone(),
        };
        out.send(Input::ControlRequest { request_id: output::INITIALIZE_REQUEST_ID, request });
    }

    fn handle_line(&mut self, line: &Value, tools: &[Declaration], out: &mut Out) {
        self.on_line(line, tools, out);
    }

    fn send_message(&mut self, key: &str, content: Content, out: &mut Out) {
        let mut blocks = Vec::new();
        for (media_type, data) in &content.images {
            blocks.push(Block::Image { source: ImageSource { media_type, data } });
        }
        if !content.text.is_empty() {
            blocks.push(Block::Text { text: &content.text });
        }
        // In the last block, Claude Code would obey a `/command` and read each `@path` without asking. So another follows.
        if content.text.contains('@') || content.text.trim_start().starts_with('/') {
            blocks.push(Block::Text { text: "<drover/>" });
        }
        let uuid = uuid_for(key);
        out.send(Input::User { uuid: &uuid, message: UserMessage { content: blocks } });
        self.unread_messages.insert(uuid);
    }

    fn answer(&mut self, request: &Value, answer: &Answer<'_>, out: &mut Out) {
        // `request` is what this driver saved when Claude Code asked. Its `key` is the id that the reply must carry.
        let PendingRequest { key, pending } = match read(request) {
            Ok(request) => request,
            Err(error) => return out.fail_saved_request(error),
        };
        match self.response_for(pending, answer) {
            Ok(response) => out.send(Input::success(&key, response)),
            Err(error) => out.fail_saved_request(error),
        }
    }

    fn send_hook_feedback(&mut self, request: &Value, amendment: &Amendment, out: &mut Out) {
        let PendingResult { key, result, has_failed } = match read(request) {
            Ok(request) => request,
            Err(error) => return out.fail_saved_request(error),
        };
        let output = HookOutput::AfterCall {
            hook_event_name: if has_failed { requests::POST_TOOL_USE_FAILURE } else { requests::POST_TOOL_USE },
            // Claude Code takes no other text for an error.
            updated_tool_output: amendment
                .output
                .as_ref()
                .filter(|_| !has_failed)
                .map(|output| results::with_output(result, output)),
            additional_context: amendment.note.clone(),
        };
        out.send(Input::success(&key, Response::Hook { output: Some(output) }));
    }

    fn interrupt(&mut self, out: &mut Out) {
        out.send(Input::ControlRequest { request_id: "interrupt", request: ControlRequest::Interrupt });
    }

    fn saved_state(&self) -> Value {
        json!(self)
    }
}

/// A message's id: a version 4 UUID that follows from its key, so that a repeated message has the same one.
fn uuid_for(key: &str) -> String {
    let digits = hash(key);
    format!("{}-{}-4{}-8{}-{}", &digits[..8], &digits[8..12], &digits[13..16], &digits[17..20], &digits[20..])
}
