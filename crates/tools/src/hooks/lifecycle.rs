//! Running the hooks of a session's life, such as those of its start, of a prompt and of a stop.

use drover_config::{Hook, HookEvent, OnFailure};
use drover_protocol::{ToolCall, ToolFinished, ToolOutcome};
use serde_json::{Value, json};

use super::{
    env_file::EnvFile,
    input::hook_call,
    reply::Reply,
    response::to_response,
    results::HookResults,
    runner::{HookRunner, hooks_for},
};
use crate::tools::Tools;

/// What the hooks of one event have said, together.
#[derive(Default)]
pub struct LifecycleResults {
    pub results: HookResults,
    /// The title that a hook has given the session.
    pub title: Option<String>,
    pub env_files: Vec<EnvFile>,
}

impl Tools {
    /// Runs the hooks of an event whose matchers take `input`, which has the fields that are particular to that event.
    pub async fn run_lifecycle_hooks(&self, event: HookEvent, input: Value) -> LifecycleResults {
        let subject = event.matched_field().and_then(|name| input[name].as_str());
        let hooks = hooks_for(self, event).filter(|hook| subject.is_none_or(|subject| hook.matches(subject, &[])));
        let hooks: Vec<_> = hooks.map(|hook| (hook, input.clone())).collect();
        let mut all = LifecycleResults::default();
        for (hook, mut reply) in HookRunner::new(self).run_together(hooks).await {
            if reply.context.is_none() && takes_plain_text(event) {
                reply.context = reply.plain.take();
            } else if event == HookEvent::PostCompact {
                reply.message = reply.message.or(reply.plain.take());
            } else if event == HookEvent::WorktreeCreate {
                reply.message = reply.message.take().or(other_worktree(&reply, &input));
            }
            if let Some(title) = reply.field("sessionTitle").and_then(Value::as_str)
                && matches!(event, HookEvent::SessionStart | HookEvent::UserPromptSubmit)
            {
                all.title = Some(self.mask(title));
            }
            all.env_files.extend(reply.env_file.take());
            let has_blocked = reply.block.is_some();
            if let Some(failure) = all.results.record(self, hook, reply)
                && fails_closed(hook)
                && !has_blocked
            {
                all.results.warnings.retain(|warning| *warning != failure);
                all.results.blocks.push(with_advice(failure, hook));
            }
        }
        all
    }

    /// A finished call, as a `PostToolBatch` hook gets it.
    pub fn call_in_batch(&self, call: &ToolCall, result: &ToolFinished) -> Value {
        let arguments = serde_json::from_str(&call.arguments).unwrap_or_default();
        let translated = hook_call(self, &call.name, &arguments);
        let response = match result.outcome {
            ToolOutcome::Ok => to_response(&translated, &result.output),
            _ => result.output.clone().into(),
        };
        json!({"tool_use_id": call.id, "tool_name": translated.name, "tool_input": translated.input, "tool_response": response})
    }
}

/// Whether what a hook prints at this event is for a model, even if it is no JSON.
fn takes_plain_text(event: HookEvent) -> bool {
    event.guards_prompts()
        || matches!(event, HookEvent::SessionStart | HookEvent::PreCompact | HookEvent::PostModelSwitch)
}

/// Whether a failure of the hook blocks what it was run for.
fn fails_closed(hook: &Hook) -> bool {
    let must_pass = hook.moment.guards_prompts() || hook.moment == HookEvent::WorktreeCreate;
    must_pass && hook.on_failure != OnFailure::Continue
}

fn with_advice(failure: String, hook: &Hook) -> String {
    if hook.only_lacks_trust() {
        return failure;
    }
    let source = &hook.source.name;
    format!("{failure}. Fix the hook in {source}, or give it \"onFailure\": \"continue\" if it does not have to pass")
}

/// A warning if a `WorktreeCreate` hook has printed the path of a checkout of its own, as those of Claude Code do.
fn other_worktree(reply: &Reply, input: &Value) -> Option<String> {
    let printed = reply.plain.as_deref()?.lines().last()?.trim();
    (printed.starts_with('/') && input["worktree_path"] != printed).then(|| {
        format!("a WorktreeCreate hook has printed {printed}, which is not used; it should prepare `worktree_path`")
    })
}
