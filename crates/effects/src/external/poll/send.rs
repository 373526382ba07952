//! What is written to an external agent: its start, answers to its requests, messages, and an interrupt.
//!
//! The driver puts the lines to send into an [`Out`]. Each line has a key, and the executor writes a key only once, so
//! a poll that is repeated sends nothing twice.
//!
//! The agent `is_fresh` if it knows nothing of the session yet, and `thread` is its own id for a conversation to
//! resume. `synced` is the event that ends this poll; its `told` counts the history's entries that the agent has been
//! sent.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use drover_agents::{Answer, Content, Out};
use drover_mcp::Answer as McpAnswer;
use drover_protocol::{Attachment, Decision, Resolution, Role, ToolCall, Variables};
use drover_requests::Result;
use drover_session::{Context, Entry};
use serde_json::Value;

use super::{Poll, Unsent, process_error, wrap_as_note};
use crate::transcript::{head_and_tail, transcript};

/// For an agent whose file tools work outside the sandbox of its commands.
const ABOUT_TEMP_FILES: &str = "Your commands may have a /tmp of their own. For a temporary file that your file tools \
    must see too, use the folder that `echo $TMPDIR` prints.";
const ABOUT_COMMAND: &str = "The user has typed a command. Its text follows it, so do not load it again.";
const ABOUT_SLASH: &str = "The next message is plain text, and no command.";
const MAX_TRANSCRIPT_BYTES: usize = 200 << 10;

impl Poll<'_> {
    /// Starts the agent's process, and sends the driver's first lines.
    pub(super) async fn launch(&mut self) -> Result<()> {
        let input = self.input;
        let plan =
            self.agent.plan_launch(&input.process.process, input.external.thread.clone(), input.tools.clone()).await?;
        self.executor.launch(&self.process, plan.command, plan.launch).await.map_err(process_error)?;
        let mut out = Out::default();
        self.driver.open(&plan.setup, &mut out);
        self.apply_driver_output("open", out).await
    }

    /// Answers each of the agent's requests that has been decided.
    pub(super) async fn send_answers(&mut self) -> Result<()> {
        let factory = &self.agent.factory;
        for pending in &self.input.answers {
            // `commands` are those that the agent may run. The permit tells the executor which sandbox to use.
            if let Some(command) = self.input.commands.get(&pending.call.id) {
                self.send_permit(command).await?;
            }
            let mut resolution = pending.resolution.clone();
            // A `resolution` is a person's answer. `secret` is the id of the encrypted values taken out of it.
            if let Some(secret) = &pending.secret
                && let Some(content) = resolution.as_mut().and_then(|resolution| resolution.content.as_mut())
            {
                reveal(content, &factory.workspaces.vault.decrypt(&factory.session, secret).await?);
            }
            if let Some(resolution) = &mut resolution {
                self.show_answer_to_hooks(&pending.call, resolution).await?;
            }
            let result = pending.result.as_ref();
            let images = self.images(result.map_or(&[], |result| &result.attachments)).await?;
            let is_refused = resolution.as_ref().is_some_and(|given| given.decision == Decision::Deny);
            let is_allowed = pending.is_allowed && !is_refused;
            let changed_input = pending.changed_input.as_ref();
            let answer = Answer { is_allowed, changed_input, resolution, result, images };
            let mut out = Out::default();
            self.driver.answer(&pending.request, &answer, &mut out);
            self.apply_driver_output(&format!("answer {}", pending.call.id), out).await?;
            self.synced.answered.push(pending.call.id.clone());
        }
        Ok(())
    }

    /// Runs the `ElicitationResult` hooks, if the call stands for a question of one of the agent's own MCP servers.
    async fn show_answer_to_hooks(&mut self, call: &ToolCall, resolution: &mut Resolution) -> Result<()> {
        let input: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
        let Some(server) = input["mcp_server_name"].as_str().filter(|_| call.name == "ask") else { return Ok(()) };
        let given = match resolution.decision {
            Decision::Allow | Decision::Submit => McpAnswer::Accept(resolution.content.clone()),
            Decision::Deny => McpAnswer::Decline,
            Decision::Dismiss => McpAnswer::Cancel,
        };
        let factory = &self.agent.factory;
        let tools = factory.tools_at(factory.main_workspace().await?).await?;
        (resolution.decision, resolution.content) = match tools.answer_after_hooks(server, given).await {
            McpAnswer::Accept(content) => (resolution.decision, content),
            McpAnswer::Cancel if resolution.decision == Decision::Dismiss => (Decision::Dismiss, None),
            McpAnswer::Decline | McpAnswer::Cancel => (Decision::Deny, None),
        };
        Ok(())
    }

    /// Sends the next user message, with the notes around it. It sends only one, so that a repeat under the same key
    /// has the same text even if more messages have come.
    pub(super) async fn send_message(&mut self) -> Result<()> {
        // `entries` is the whole history, and `from` the index of the first entry that the agent has not been sent.
        let Some(Unsent { entries, context, from }) = &self.input.unsent else { return Ok(()) };
        let mut parts = Vec::from_iter(self.take_lost_instructions());
        let is_fresh = std::mem::take(&mut self.saved.is_fresh);
        let has_all_instructions = is_fresh || !parts.is_empty();
        if is_fresh {
            parts.extend(introduction(context, &entries[..*from]));
            let has_own_login = self.agent.factory.session_settings.model.is_none();
            // Whether the agent's own process, and so its file tools, run outside the sandbox.
            let is_outside = has_own_login || self.agent.agent()?.kind == drover_config::AgentKind::Codex;
            if is_outside && self.input.process.sandboxed {
                parts.push(wrap_as_note(ABOUT_TEMP_FILES));
            }
        }
        let mut content = Content::default();
        let mut has_message = false;
        let mut sent = *from;
        for entry in &entries[*from..] {
            match &**entry {
                Entry::Message(message) if message.role == Role::User => {
                    if has_message {
                        break;
                    }
                    has_message = true;
                    content.images = self.images(&message.attachments).await?;
                    // An agent that saw `/name` at the start would carry that command out once more.
                    if !message.expansion.invocations.is_empty() && message.expansion.command.is_some() {
                        parts.push(wrap_as_note(ABOUT_COMMAND));
                    } else if message.expansion.written.is_some() && message.text.trim_start().starts_with('/') {
                        parts.push(wrap_as_note(ABOUT_SLASH));
                    }
                    parts.push(message.text.clone());
                }
                Entry::Message(message) if message.role == Role::System => parts.push(wrap_as_note(&message.text)),
                entry if has_all_instructions && entry.replaces_instructions() => {}
                Entry::ContextChange(text) | Entry::Instruction(text) | Entry::Summary(text) => {
                    parts.push(wrap_as_note(text))
                }
                _ => {}
            }
            sent += 1;
        }
        content.text = parts.join("\n\n");
        self.saved.bytes_from_instructions += content.text.len();
        let key = format!("{} {} {from}", self.process.id, self.input.turn);
        let mut out = Out::default();
        let is_for_agent = |entry: &&Arc<Entry>| match &***entry {
            Entry::Message(message) => message.role != Role::Assistant,
            Entry::Result { .. } => false,
            _ => true,
        };
        if entries[*from..sent].iter().filter(is_for_agent).all(|entry| matches!(**entry, Entry::ContextChange(_))) {
            self.driver.send_at_once(&key, content, &mut out);
        } else {
            self.driver.send_message(&key, content, &mut out);
        }
        self.saved.answer.expect_answer();
        self.synced.told = Some(sent as u32);
        self.apply_driver_output(&key, out).await
    }

    /// Interrupts the agent, and waits until it has stopped.
    pub(super) async fn stop(&mut self) -> Result<()> {
        if !self.saved.is_ready {
            return Ok(());
        }
        let masker = self.agent.factory.masker().await?;
        let mut out = Out::default();
        self.driver.interrupt(&mut out);
        self.apply_driver_output(&format!("interrupt {}", self.input.turn), out).await?;
        while !self.synced.stopped && !self.agent_events.drain(..).any(|agent_event| agent_event.is_early_stop()) {
            self.listen(&masker).await?;
        }
        Ok(())
    }

    /// The images among these attachments, each as its media type and its bytes in base 64.
    async fn images(&mut self, attachments: &[Attachment]) -> Result<Vec<(String, String)>> {
        let factory = &self.agent.factory;
        let mut images = Vec::new();
        for image in attachments.iter().filter(|attachment| attachment.is_image()) {
            let blob = factory.store.blob(&factory.session, &image.blob).await?;
            images.extend(blob.map(|blob| (blob.media_type, BASE64_STANDARD.encode(blob.bytes))));
        }
        Ok(images)
    }
}

/// The notes for an agent that knows nothing of the session: the instructions, the skills and the conversation so far.
fn introduction(context: &Context, earlier: &[Arc<Entry>]) -> Vec<String> {
    // Drover sends the instructions itself: an agent that is kept from the repository's settings does not read its
    // instruction files either.
    let mut texts = vec![context.instructions.clone(), context.skills.clone()];
    let earlier: Vec<_> = earlier.iter().filter(|entry| !entry.replaces_instructions()).cloned().collect();
    if !earlier.is_empty() {
        let text = head_and_tail(&transcript(&earlier), MAX_TRANSCRIPT_BYTES);
        texts.push(format!(
            "You take over this conversation. What has been done in it has been done:\n\n{}",
            text.trim_end()
        ));
    }
    texts.iter().filter(|text| !text.is_empty()).map(|text| wrap_as_note(text)).collect()
}

/// Puts back the secret values that the log has only by the names of their variables.
fn reveal(content: &mut Value, secrets: &Variables) {
    match content {
        Value::String(text) => {
            if let Some(secret) = text.strip_prefix('$').and_then(|name| secrets.get(name)) {
                secret.clone_into(text);
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| reveal(item, secrets)),
        Value::Object(fields) => fields.values_mut().for_each(|field| reveal(field, secrets)),
        _ => {}
    }
}
