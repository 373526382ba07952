//! Runs the hooks of a session's life, and gives each event the input that it has in Claude Code.

use std::path::Path;

use drover_config::HookEvent;
use drover_extensions::ExtensionSet;
use drover_protocol::{Message, StepFault};
use drover_requests::Result;
use drover_session::{HookOutcome, HookTrigger, StartSource, State};
use drover_tools::{HookResults, LifecycleResults, Tools};
use serde_json::{Value, json};

use crate::tool_factory::ToolFactory;

/// The events whose hooks the state machine has to ask for. Those of a call mostly run with that call, and those of a stop
/// with the turn's checks.
const EVENTS: [HookEvent; 17] = [
    HookEvent::PostToolUse,
    HookEvent::PostToolUseFailure,
    HookEvent::SessionStart,
    HookEvent::SessionEnd,
    HookEvent::SubagentStart,
    HookEvent::UserPromptSubmit,
    HookEvent::UserPromptExpansion,
    HookEvent::PostToolBatch,
    HookEvent::PreCompact,
    HookEvent::PostCompact,
    HookEvent::PostModelSwitch,
    HookEvent::Notification,
    HookEvent::Interrupt,
    HookEvent::StopFailure,
    HookEvent::WorktreeCreate,
    HookEvent::WorktreeRemove,
    HookEvent::InstructionsLoaded,
];

/// The names of those events for which a session has hooks, or could get some in mid-turn.
pub(crate) async fn events_with_hooks(extension_set: &ExtensionSet) -> Vec<String> {
    let mut names = Vec::new();
    for event in EVENTS {
        if extension_set.may_have_hook(event).await {
            names.push(event.to_string());
        }
    }
    names
}

/// One run of the hooks that are due.
pub(crate) struct HookRun {
    factory: ToolFactory,
    trigger: HookTrigger,
    /// The message, if the trigger is a prompt.
    prompt: Option<Message>,
}

impl HookRun {
    /// `None` if no hooks with this number are due.
    pub fn new(factory: ToolFactory, state: &State, number: u32) -> Option<Self> {
        let trigger = state.hook_trigger(number)?.clone();
        let prompt = if let HookTrigger::Prompt(id) = &trigger { state.prompt_to_check(id).cloned() } else { None };
        Some(Self { factory, trigger, prompt })
    }

    pub async fn run(self) -> Result<HookOutcome> {
        let tools = self.factory.tools_at(self.factory.main_workspace().await?).await?;
        let mut outcome = HookOutcome::default();
        if let HookTrigger::ToolResult(done) = &self.trigger {
            let HookResults { stop, context, warnings, .. } = tools.run_hooks_on_result(&done.0, &done.1).await;
            return Ok(HookOutcome { context: paragraphs(context.into_iter()), block: stop, warnings, ..outcome });
        }
        for (event, input) in self.events(&tools) {
            let LifecycleResults { results, title, env_files } = tools.run_lifecycle_hooks(event, input).await;
            let HookResults { blocks, stop, context, warnings, .. } = results;
            outcome.warnings.extend(warnings);
            outcome.title = title.or(outcome.title);
            outcome.context = paragraphs(outcome.context.into_iter().chain(context));
            outcome.block = paragraphs(stop.into_iter().chain(blocks));
            if !env_files.is_empty() {
                outcome.warnings.extend(self.factory.env_files().save(env_files).await?);
                // A hook may have printed a secret that it has only now put in a variable.
                let masker = self.factory.masker().await?;
                for text in outcome.context.iter_mut().chain(&mut outcome.block).chain(&mut outcome.warnings) {
                    *text = masker.mask(text);
                }
            }
            if outcome.block.is_some() {
                break;
            }
        }
        Ok(outcome)
    }

    /// The events that the trigger stands for, in their order, each with its own fields.
    fn events(&self, tools: &Tools) -> Vec<(HookEvent, Value)> {
        let settings = &self.factory.session_settings;
        let trigger_name = |is_manual: bool| if is_manual { "manual" } else { "auto" };
        let event = match &self.trigger {
            HookTrigger::Prompt(_) => return self.prompt.as_ref().map(prompt_events).unwrap_or_default(),
            HookTrigger::Start(source) => {
                let mut input = json!({"source": source_name(*source)});
                if let Some(model) = &settings.model {
                    input["model"] = model.as_str().into();
                }
                (HookEvent::SessionStart, input)
            }
            HookTrigger::ChildStart => (HookEvent::SubagentStart, json!({"agent_type": agent_type(&self.factory)})),
            HookTrigger::End(reason) => (HookEvent::SessionEnd, json!({"reason": reason})),
            HookTrigger::ToolResult(_) => return Vec::new(),
            HookTrigger::ToolBatch(calls) => {
                let calls: Vec<_> = calls.iter().map(|(call, result)| tools.call_in_batch(call, result)).collect();
                (HookEvent::PostToolBatch, json!({"tool_calls": calls}))
            }
            HookTrigger::BeforeCompaction { is_manual, focus } => {
                (HookEvent::PreCompact, json!({"trigger": trigger_name(*is_manual), "custom_instructions": focus}))
            }
            HookTrigger::AgentCompacting => {
                (HookEvent::PreCompact, json!({"trigger": "auto", "custom_instructions": null}))
            }
            HookTrigger::AfterCompaction { is_manual, summary } => {
                (HookEvent::PostCompact, json!({"trigger": trigger_name(*is_manual), "compact_summary": summary}))
            }
            HookTrigger::ModelSwitched { from, to } => (
                HookEvent::PostModelSwitch,
                json!({"from_model": from, "to_model": to, "requested_model": to, "source": "sdk"}),
            ),
            HookTrigger::Notification { kind, title, message } => {
                (HookEvent::Notification, json!({"notification_type": kind, "title": title, "message": message}))
            }
            HookTrigger::Interrupted => {
                (HookEvent::Interrupt, json!({"source": "user", "reason": "stop", "via": "client"}))
            }
            HookTrigger::Failed { fault, status, reason } => (
                HookEvent::StopFailure,
                json!({"error": error_name(*fault, *status, reason), "error_details": reason, "last_assistant_message": reason}),
            ),
            HookTrigger::WorktreeCreated { path } => {
                let name = Path::new(path).file_name().unwrap_or_default().to_string_lossy();
                (HookEvent::WorktreeCreate, json!({"name": name, "worktree_path": path}))
            }
            HookTrigger::WorktreeRemoved { path } => (HookEvent::WorktreeRemove, json!({"worktree_path": path})),
        };
        vec![event]
    }
}

/// The name of a child's role, as hooks get it.
pub(crate) fn agent_type(factory: &ToolFactory) -> &str {
    factory.session_settings.lineage.role_name.as_deref().unwrap_or("general-purpose")
}

/// The texts as one. `None` if none of them says anything.
pub(crate) fn paragraphs(texts: impl Iterator<Item = String>) -> Option<String> {
    let texts: Vec<_> = texts.filter(|text| !text.trim().is_empty()).collect();
    (!texts.is_empty()).then(|| texts.join("\n\n"))
}

/// A slash command is first put to the hooks of its expansion. Both kinds of hook get a prompt as it was typed.
fn prompt_events(message: &Message) -> Vec<(HookEvent, Value)> {
    let mut events = Vec::new();
    let mut prompt = &message.text;
    if let Some(command) = &message.expansion.command {
        prompt = &command.typed;
        let input = json!({
            "expansion_type": if command.is_mcp_prompt { "mcp_prompt" } else { "slash_command" },
            "command_name": command.name,
            "command_args": command.arguments,
            "command_source": command.source,
            "prompt": prompt,
        });
        events.push((HookEvent::UserPromptExpansion, input));
    }
    let mut input =
        json!({"prompt": prompt, "source": if message.from.is_some() { "schedule_wakeup" } else { "user" }});
    let images = message.attachments.iter().filter(|attachment| attachment.is_image());
    let images: Vec<_> = images.map(|image| json!({"type": "image", "media_type": image.media_type})).collect();
    if !images.is_empty() {
        input["attachments"] = images.into();
    }
    events.push((HookEvent::UserPromptSubmit, input));
    events
}

fn source_name(source: StartSource) -> &'static str {
    match source {
        StartSource::Startup => "startup",
        StartSource::Resume => "resume",
        StartSource::Fork => "fork",
        StartSource::Compact => "compact",
    }
}

/// Claude Code's name for why a turn has failed. An external agent tells only a text, so the HTTP status is taken from
/// that.
fn error_name(fault: Option<StepFault>, status: Option<u16>, reason: &str) -> &'static str {
    let words = reason.split(|letter: char| !letter.is_ascii_alphanumeric());
    let in_text = words.filter_map(|word| word.parse::<u16>().ok()).find(|number| (400..600).contains(number));
    // In any other failure, a number may be anything.
    let is_about_api = fault.is_some() || ["API Error", "status"].iter().any(|sign| reason.contains(sign));
    let status = status.or(in_text.filter(|_| is_about_api));
    match (fault, status) {
        (Some(StepFault::RateLimit), _) | (_, Some(429)) => "rate_limit",
        (Some(StepFault::Overflow | StepFault::Refused), _) | (_, Some(400 | 413 | 422)) => "invalid_request",
        (_, Some(401 | 403)) => "authentication_failed",
        (_, Some(402)) => "billing_error",
        (_, Some(404)) => "model_not_found",
        (_, Some(529)) => "overloaded",
        (Some(StepFault::Transient), _) | (_, Some(500..)) => "server_error",
        _ => "unknown",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_has_claude_codes_name() {
        for (fault, reason, expected) in [
            (Some(StepFault::Fatal), "main answered 401: bad key", "authentication_failed"),
            (None, "API Error: 529 Overloaded", "overloaded"),
            (Some(StepFault::Transient), "the connection was reset (tried 9 times)", "server_error"),
            (Some(StepFault::RateLimit), "wait 500 seconds", "rate_limit"),
            (None, "`make test` has not passed: 404 tests failed", "unknown"),
        ] {
            assert_eq!(error_name(fault, None, reason), expected, "{reason}");
        }
    }
}
