//! Which hooks are due for a call, and what each is given.
//!
//! A [`HookCall`] is a call under Claude Code's names. Its *variants* are that call under each name of its file or
//! skill, such as a link and its target.

use drover_config::Hook;
use drover_protocol::CallId;
use serde_json::{Value, json};

use super::{condition::condition_holds, input::HookCall, reply::Reply, runner::HookRunner};
use crate::tools::Tools;

/// Whether the hook's matcher and its `if` cover the call. The error says why the `if` cannot be understood.
pub(super) fn hook_applies(tools: &Tools, hook: &Hook, call: &HookCall) -> Result<bool, String> {
    if !hook.matches(&call.name, &call.aliases) {
        return Ok(false);
    }
    hook.condition.as_ref().map_or(Ok(true), |condition| condition_holds(tools, condition, call))
}

pub(super) fn call_event(id: &CallId, call: &HookCall) -> Value {
    json!({"tool_use_id": id, "tool_name": call.name, "tool_input": call.input})
}

/// Runs those of `hooks` that cover a call, side by side. `more` has the further fields of their input.
pub(super) async fn run_on_call<'h>(
    tools: &Tools,
    runner: &HookRunner<'_>,
    hooks: &[&'h Hook],
    id: &CallId,
    call: &HookCall,
    more: &Value,
) -> Vec<(&'h Hook, Reply)> {
    let mut event = call_event(id, call);
    for (key, value) in more.as_object().into_iter().flatten() {
        event[key] = value.clone();
    }
    let mut due = Vec::new();
    let mut replies = Vec::new();
    for &hook in hooks {
        match hook_applies(tools, hook, call) {
            Ok(false) => {}
            Ok(true) => due.push((hook, event.clone())),
            Err(why) => replies.push((hook, Reply::failed(why))),
        }
    }
    replies.extend(runner.run_together(due).await);
    replies
}

/// As [`run_on_call`], but each hook runs only for the first of the call's variants that it covers.
pub(super) async fn run_once_on_variants<'h>(
    tools: &Tools,
    mut hooks: Vec<&'h Hook>,
    id: &CallId,
    variants: &[HookCall],
    more: &Value,
) -> Vec<(&'h Hook, Reply)> {
    let runner = HookRunner::new(tools);
    let mut replies = Vec::new();
    for call in variants {
        replies.extend(run_on_call(tools, &runner, &hooks, id, call, more).await);
        hooks.retain(|hook| hook_applies(tools, hook, call) == Ok(false));
    }
    replies
}
