//! The driver for any agent that speaks the Agent Client Protocol, version 1.
//!
//! opencode is one such agent, and needs several workarounds. The *side channel* is a pair of named pipes, over which
//! the agent reaches Drover's MCP server.
//!
//! An [`Out`] collects the lines to send to the agent, and the reports for the session. An [`Amendment`] is what
//! Drover's hooks make of a call's result. `held_lines` wait until opencode's connection has been refreshed. `refusal`
//! is why Drover refused the latest request, kept in case the agent stops there.

mod arguments;
mod calls;
mod program;
mod prompts;
mod requests;
mod start;
mod state;
mod summary;
mod translate;
mod updates;

use agent_client_protocol_schema::v1::{
    CancelNotification, ContentBlock, ImageContent, RequestPermissionOutcome, RequestPermissionResponse,
    SelectedPermissionOutcome, SessionId,
};
use drover_protocol::Declaration;
use drover_session::AgentEvent;
use serde_json::{Value, json};

pub(crate) use self::state::Acp;
use self::state::Pending;
use crate::{
    driver::{Amendment, Answer, Content, Driver, DriverOutput, Out, unreadable_text},
    json::read,
    mcp,
    questions::ElicitationResult,
    rpc::{self, Message},
    setup::{Program, Setup},
};

impl Driver for Acp {
    fn program(&self, setup: &Setup) -> Program {
        program::program(setup)
    }

    fn open(&mut self, setup: &Setup, out: &mut Out) {
        self.session_params = Some(start::session_params(setup));
        // `thread` is the agent's id for a conversation to resume, if there is one.
        self.session = setup.thread.as_deref().map(SessionId::new);
        self.reports_results = setup.reports_results;
        self.reports_failures = setup.reports_failures;
        out.send(start::initialize());
    }

    fn handle_line(&mut self, line: &Value, tools: &[Declaration], out: &mut Out) {
        // A line from the side channel comes as a JSON string, and a message of ACP as an object.
        if let Some(from_side_channel) = line.as_str() {
            return requests::on_mcp_line(from_side_channel, tools, out);
        }
        match Message::parse(line) {
            Some(Message::Request(request)) => self.on_request(request, out),
            Some(Message::Notification { method, params }) => self.on_notification(&method, &params, tools, out),
            Some(Message::Reply { id, result }) => self.on_reply(&id, result, out),
            None => {}
        }
    }

    fn send_message(&mut self, _: &str, content: Content, out: &mut Out) {
        self.queue_text(content.text);
        if self.takes_images {
            for (media_type, data) in content.images {
                self.next_prompt.push(ContentBlock::Image(ImageContent::new(data, media_type)));
            }
        } else if !content.images.is_empty() {
            out.event(AgentEvent::Warning("the agent does not accept images, so they were not sent".into()));
        }
        if !self.is_busy {
            self.send_prompt(out);
        }
    }

    /// ACP has no message for an agent at work, but opencode joins a second prompt to the one under way.
    fn send_at_once(&mut self, key: &str, content: Content, out: &mut Out) {
        if self.is_opencode && self.is_busy {
            self.join_prompt(content.text, out);
        } else {
            self.send_message(key, content, out);
        }
    }

    fn answer(&mut self, request: &Value, answer: &Answer<'_>, out: &mut Out) {
        // `request` is the `Pending` that was saved when the agent asked. `allow` and `reject` are the ids of the
        // options that the agent offered.
        match read(request) {
            Ok(Pending::Tool { id }) => out.send_to_side_channel(mcp::call_reply(&id, answer)),
            Ok(Pending::Elicitation { id }) => out.send(rpc::reply(&id, ElicitationResult::from(answer))),
            Ok(Pending::Permission { id, allow, reject, call }) => {
                if !answer.is_allowed {
                    if let Some(call) = call.and_then(|call| self.calls.get_mut(&call)) {
                        call.is_refused = true;
                    }
                    self.explain_refusal(answer);
                }
                let option = if answer.is_allowed { Some(allow) } else { reject };
                let outcome = match option {
                    Some(option) => RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(option)),
                    None => RequestPermissionOutcome::Cancelled,
                };
                self.send_reliably(rpc::reply(&id, RequestPermissionResponse::new(outcome)), out);
            }
            Err(error) => out.fail_saved_request(error),
        }
    }

    /// Queues the hooks' note for the next prompt. The output cannot be replaced, since the model has had it already.
    fn send_hook_feedback(&mut self, _: &Value, amendment: &Amendment, out: &mut Out) {
        if amendment.output.is_some() {
            out.fail_turn(
                "the turn was ended because a call's output holds a secret or a hook replaces it, and an ACP \
                     agent gives output to its model before Drover can change it; use another agent",
            );
        }
        if let Some(note) = &amendment.note {
            self.queue_text(note);
        }
    }

    fn interrupt(&mut self, out: &mut Out) {
        self.next_prompt.clear();
        self.refusal = None;
        // A prompt that is never sent gets no reply.
        let unsent = self.held_lines.drain(..).filter(|line| line["method"] == "session/prompt").count();
        self.joined_prompts = self.joined_prompts.saturating_sub(unsent as u32);
        if let Some(session) = &self.session {
            out.send(rpc::notification("session/cancel", CancelNotification::new(session.clone())));
        }
    }

    fn saved_state(&self) -> Value {
        json!(self)
    }
}

impl Acp {
    /// Keeps the reason for a refusal for the next prompt, since ACP's response has no field for it.
    fn explain_refusal(&mut self, answer: &Answer<'_>) {
        // The `resolution` is how the interaction was answered, if there was one. `output` is the text for the model.
        let has_persons_reason = answer.resolution.as_ref().is_some_and(|resolution| resolution.reason.is_some());
        // A refusal with a successful result is a search that Drover has run in the agent's place.
        if has_persons_reason || answer.has_succeeded() {
            self.queue_text(answer.output());
        } else {
            self.refusal = Some(format!("{} Go on without it.", answer.output()));
        }
    }

    /// Takes a reply. The id says what the request was for.
    fn on_reply(&mut self, id: &str, result: Result<Value, String>, out: &mut Out) {
        if id == prompts::REFRESH_REQUEST_ID {
            for line in self.held_lines.drain(..) {
                out.send(line);
            }
        } else if start::STARTUP_REQUEST_IDS.contains(&id) {
            if let Err(why) = result.and_then(|result| self.continue_starting(id, &result, out)) {
                out.report(DriverOutput::Broken(why));
            }
        } else if id.starts_with("prompt ") {
            // The last reply stands for all the prompts that have been joined.
            if self.joined_prompts > 0 {
                self.joined_prompts -= 1;
                return;
            }
            match result.map(|result| read(&result)) {
                Ok(Ok(result)) => self.on_prompt_result(result, out),
                Ok(Err(error)) => out.fail_turn(unreadable_text("reply to a prompt", error)),
                Err(why) => out.event(AgentEvent::Errored(why)),
            }
        }
    }
}
