//! The instructions that an external agent gets in the middle of its work.
//!
//! A call is looked at as soon as the agent tells of it. The files that it brings in join the history, so the next poll
//! sends them, while the call still runs. An agent that takes messages at work then reads them with the result.

use drover_agents::{Content, DriverOutput, Out};
use drover_config::AgentKind;
use drover_protocol::RequestedAction;
use drover_requests::Result;
use drover_session::AgentEvent;
use drover_tools::CallAtWork;
use serde_json::json;

use super::{Poll, wrap_as_note};

/// How much of the latest messages Codex surely keeps beside its summary. Its own limit is 20,000 tokens of 4 bytes.
const CODEX_KEPT_BYTES: usize = 76_000;

impl Poll<'_> {
    /// Reports the files that apply where the agent is about to work, if that is what its driver has reported.
    pub(super) async fn watch_for_instructions(&mut self, output: &DriverOutput, out: &mut Out) -> Result<()> {
        let command_input;
        let call = match output {
            DriverOutput::Call(call) => CallAtWork { name: &call.name, input: &call.input, folder: None },
            DriverOutput::AgentEvent(AgentEvent::Asked { call, requested_action, .. }) => {
                let folder = match requested_action {
                    Some(RequestedAction::Command { cwd, .. }) => cwd.as_deref(),
                    _ => None,
                };
                CallAtWork { name: &call.name, input: &call.input, folder }
            }
            DriverOutput::CommandFolder { command, folder } => {
                command_input = json!({"command": command});
                CallAtWork { name: "shell", input: &command_input, folder: Some(folder) }
            }
            DriverOutput::AgentEvent(AgentEvent::Compacted) => {
                let is_codex = self.agent.agent()?.kind == AgentKind::Codex;
                self.saved.lacks_instructions = !is_codex || self.saved.bytes_from_instructions > CODEX_KEPT_BYTES;
                return Ok(());
            }
            _ => return Ok(()),
        };
        let factory = &self.agent.factory;
        let files = factory
            .instructions_for_call(&factory.session_settings.environment, call, &self.input.loaded_instructions)
            .await;
        if !files.is_empty() {
            self.agent_events.push(AgentEvent::Instructions(files));
        }
        // A message that came at any other moment could start another turn of the agent's.
        if let Some(text) = self.take_lost_instructions() {
            self.saved.bytes_from_instructions += text.len();
            let key = format!("{} instructions {}", self.process.id, self.saved.offset);
            self.driver.send_at_once(&key, Content { text, images: Vec::new() }, out);
            self.needs_sync = true;
        }
        Ok(())
    }

    /// All the instructions, if the agent has summarised its conversation since it was last sent them.
    pub(super) fn take_lost_instructions(&mut self) -> Option<String> {
        if !std::mem::take(&mut self.saved.lacks_instructions) {
            return None;
        }
        self.saved.bytes_from_instructions = 0;
        let texts = [self.input.instructions.clone(), self.input.loaded_instructions.note().unwrap_or_default()];
        let notes: Vec<_> = texts.iter().filter(|text| !text.is_empty()).map(|text| wrap_as_note(text)).collect();
        (!notes.is_empty()).then(|| notes.join("\n\n"))
    }
}
