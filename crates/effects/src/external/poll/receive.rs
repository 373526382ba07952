//! Reading an external agent's output, a line at a time, through its driver.
//!
//! A sync is the event that ends a poll, and records how far the output has been read.
//!
//! `saved` is what the sync stores for the next poll: that offset, the `draft` of the message being written, and in
//! `answer` what is needed to tell whether the agent has really answered. An [`Out`] collects the driver's lines for
//! the agent and its outputs for Drover. An [`Amendment`] is what hooks change in a call's result before the model sees
//! it.

use drover_agents::{Amendment, Content, DriverOutput, Out};
use drover_exec::Outcome;
use drover_protocol::{DeltaKind, ToolOutcome};
use drover_requests::{Error, Result};
use drover_session::{AgentEvent, AnnouncedCall, Effect, STOPPED_BY_HOOK, ToolResult};
use drover_tools::{HookFeedback, Masker};

use super::{Poll, process_error, wrap_as_note};
use crate::{
    deltas::DeltaWriter,
    external::{
        answer::{Ending, REMINDER},
        confinement::AllowedCommand,
    },
};

/// How much output may be read without a sync. The executor must keep all output since the last one.
const MAX_UNSYNCED_BYTES: u64 = 4 << 20;
const MAX_ERROR_OUTPUT_BYTES: usize = 1000;

impl Poll<'_> {
    /// Reads lines until one of them is worth a commit. It stops there, since the next line may refer to that one's
    /// events.
    pub(super) async fn listen(&mut self, masker: &Masker) -> Result<()> {
        let step = self.input.attempt.map(|attempt| self.deltas.for_effect(Effect::Step { attempt }));
        if let Some(deltas) = &step {
            self.saved.draft.show(deltas);
        }
        // An agent is *ready* once it has started and can take a message.
        let was_ready = self.saved.is_ready;
        let mut unread = Vec::new();
        loop {
            let wanted = self.saved.offset + unread.len() as u64;
            let chunk = self.executor.follow(&self.process, wanted).await.map_err(process_error)?;
            if chunk.offset != wanted {
                return Err(Error::internal("its output was too large to keep"));
            }
            // Looking at the new bytes alone keeps a long line from being searched again and again.
            let is_mid_line = !chunk.bytes.contains(&b'\n');
            unread.extend(chunk.bytes);
            let mut consumed = 0;
            for line in
                unread.split_inclusive(|byte| *byte == b'\n').take_while(|line| !is_mid_line && line.ends_with(b"\n"))
            {
                consumed += line.len();
                self.read_line(line, step.as_ref(), masker).await?;
                let has_read_much = self.saved.offset - self.synced_offset > MAX_UNSYNCED_BYTES;
                // `synced` is the sync that this poll will end in. Its `stopped` says that the agent has stopped
                // working.
                let has_events =
                    !self.agent_events.is_empty() || self.synced.stopped || self.saved.is_ready != was_ready;
                if has_events || has_read_much || self.needs_sync {
                    return Ok(());
                }
            }
            unread.drain(..consumed);
            if let Some(outcome) = chunk.outcome {
                return Err(Error::internal(
                    format!("{}\n{}", ending(outcome), self.error_output.trim_start()).trim_end(),
                ));
            }
        }
    }

    /// Passes one line through the driver, and acts on what it reports. `step` shows the agent's text to readers.
    async fn read_line(&mut self, line: &[u8], step: Option<&DeltaWriter>, masker: &Masker) -> Result<()> {
        self.saved.offset += line.len() as u64;
        let Ok(message) = serde_json::from_slice(line) else {
            // The executor puts "# " before each line of the error stream.
            if let Some(text) = String::from_utf8_lossy(line).strip_prefix("# ") {
                self.error_output += &format!("\n{}", console::strip_ansi_codes(text.trim_end()));
                let excess = self.error_output.len().saturating_sub(MAX_ERROR_OUTPUT_BYTES);
                self.error_output.drain(..self.error_output.ceil_char_boundary(excess));
            }
            return Ok(());
        };
        let mut out = Out::default();
        self.driver.handle_line(&message, &self.input.tools, &mut out);
        for output in std::mem::take(&mut out.outputs) {
            self.watch_for_instructions(&output, &mut out).await?;
            match &output {
                DriverOutput::Text(text) => self.saved.answer.record_text(text, false),
                // A `Whole` text replaces the pieces in which it has streamed.
                DriverOutput::WholeText(text) => self.saved.answer.record_text(text, true),
                DriverOutput::Call(_) | DriverOutput::AgentEvent(AgentEvent::Asked { .. }) => {
                    self.saved.answer.expect_answer()
                }
                _ => {}
            }
            let draft = &mut self.saved.draft;
            let agent_events = &mut self.agent_events;
            match output {
                DriverOutput::Text(text) => draft.write(DeltaKind::Text, &text, false, step, agent_events),
                DriverOutput::Reasoning(text) => draft.write(DeltaKind::Reasoning, &text, false, step, agent_events),
                DriverOutput::WholeText(text) => draft.write(DeltaKind::Text, &text, true, step, agent_events),
                DriverOutput::WholeReasoning(text) => {
                    draft.write(DeltaKind::Reasoning, &text, true, step, agent_events)
                }
                DriverOutput::Output { id, text } => self.show_output(id, &masker.mask(&text)),
                // The agent is about to hand this script to the broker without asking. The check fails if the session
                // has been restricted since the agent's process began, and the agent runs under its own login.
                DriverOutput::UnaskedCommand(script) => {
                    self.agent.ensure_it_need_not_ask().await?;
                    self.send_permit(&AllowedCommand { script, leaves_sandbox: false, is_approved: false }).await?;
                }
                DriverOutput::UnaskedPatch => self.agent.ensure_it_need_not_ask().await?,
                DriverOutput::Ran { call, outcome, output, request } => {
                    // If a hook stops the turn, the agent gets no answer, and so does not go on to its model.
                    if let Some(amendment) = self.run_hooks(&call, outcome, &output).await? {
                        self.driver.send_hook_feedback(&request, &amendment, &mut out);
                    }
                }
                DriverOutput::Stopped if !self.input.is_stopping => self.check_answer(&mut out),
                other => out.outputs.push(other),
            }
        }
        self.apply_driver_output(&format!("line {}", self.saved.offset), out).await
    }

    /// Runs the hooks that follow one of the agent's own calls. `None` if one of them stops the turn.
    async fn run_hooks(
        &mut self,
        call: &AnnouncedCall,
        outcome: ToolOutcome,
        given: &str,
    ) -> Result<Option<Amendment>> {
        let factory = &self.agent.factory;
        let tools = factory.tools_at(factory.main_workspace().await?).await?;
        let id = self.input.calls.get(&call.id).cloned().unwrap_or_else(|| call.id.as_str().into());
        let HookFeedback { mut output, is_only_masked, note, stops_turn, warnings } =
            tools.after_external_call(&id, &call.name, &call.input, outcome, given).await;
        self.agent_events.extend(warnings.into_iter().map(AgentEvent::Warning));
        if let Some(reason) = stops_turn {
            let result = ToolResult::new(outcome, output.as_deref().unwrap_or(given));
            self.agent_events.push(AgentEvent::Finished { id: call.id.clone(), result });
            self.agent_events.push(AgentEvent::GaveUp(Some(format!("{STOPPED_BY_HOOK}{reason}"))));
            return Ok(None);
        }
        // `output` is what the model is to get in place of the call's own. An ACP agent cannot take that. If it differs
        // only by masked secrets, and the session has a `model` of Drover's, the gateway masks them instead.
        if is_only_masked
            && factory.session_settings.model.is_some()
            && self.agent.agent()?.kind == drover_config::AgentKind::Acp
        {
            output = None;
        }
        self.needs_sync = true;
        Ok(Some(Amendment { output, note }))
    }

    /// Handles the agent's stop. That ends its work if it has answered, and otherwise it is reminded or given up on.
    fn check_answer(&mut self, out: &mut Out) {
        match self.saved.answer.judge_stop() {
            Ending::Answered => out.outputs.push(DriverOutput::Stopped),
            Ending::Failed(why) => out.outputs.push(DriverOutput::AgentEvent(AgentEvent::GaveUp(Some(why)))),
            Ending::Remind => {
                self.saved.draft.finish(None, &mut self.agent_events);
                let key = format!("{} reminder {}", self.process.id, self.saved.offset);
                self.driver.send_message(&key, Content { text: wrap_as_note(REMINDER), images: Vec::new() }, out);
                self.needs_sync = true;
            }
        }
    }

    /// Shows readers more output of the call that the agent knows as `id`.
    fn show_output(&mut self, id: String, text: &str) {
        if let Some(call) = self.input.calls.get(&id) {
            // From the offset of its line, so that the pieces stay in order from one poll to the next.
            let offset = self.shown.entry(id).or_insert(self.saved.offset);
            self.deltas.for_effect(Effect::Run(call.clone())).write(DeltaKind::Output, *offset, text);
            *offset += text.len() as u64;
        }
    }
}

/// How a process has ended, in words.
fn ending(outcome: Outcome) -> String {
    match outcome {
        Outcome::Exited { code, .. } => format!("it exited with code {code}"),
        Outcome::Signalled { signal } => format!("it was ended by signal {signal}"),
        Outcome::Failed { reason } => reason,
        _ => "it was ended".to_owned(),
    }
}
