//! The hooks that follow a call: `PostToolUse` if it has succeeded, and `PostToolUseFailure` if it has failed.

use drover_config::{Hook, HookEvent, OnFailure};
use drover_protocol::{CallId, ToolCall, ToolFinished, ToolOutcome};
use serde_json::{Value, json};

use super::{
    calls::{call_event, hook_applies, run_once_on_variants},
    input::{HookCall, call_variants},
    reply::Reply,
    response,
    results::{HookResults, describe},
    runner::{HookRunner, hooks_for},
};
use crate::{output::Output, tools::Tools};

impl Tools {
    /// Runs the hooks on a background command's output. Gives the output as they have left it, and their warnings.
    pub async fn after_job(&self, id: &CallId, command: &str, output: Output) -> (Output, Vec<String>) {
        self.run_post_tool_hooks(id, "shell", &json!({"command": command, "background": true}), output).await
    }

    /// Runs the hooks on a result that is in the log already, such as a child's answer. They cannot replace it.
    pub async fn run_hooks_on_result(&self, call: &ToolCall, result: &ToolFinished) -> HookResults {
        let variants =
            call_variants(self, &call.name, &serde_json::from_str(&call.arguments).unwrap_or_default()).await;
        let text = self.mask(&result.output);
        let (moment, more) = match variants.first() {
            Some(seen) if result.outcome == ToolOutcome::Ok => {
                (HookEvent::PostToolUse, json!({"tool_response": response::to_response(seen, &text)}))
            }
            _ => (HookEvent::PostToolUseFailure, json!({"error": text, "is_interrupt": false})),
        };
        let hooks = hooks_for(self, moment).collect();
        let mut results = HookResults::default();
        for (hook, mut reply) in run_once_on_variants(self, hooks, &call.id, &variants, &more).await {
            if reply.output.take().is_some_and(|updated| updated != more["tool_response"]) {
                reply.failure = Some(format!("the result of {} cannot be replaced", call.name));
            }
            results.record(self, hook, reply);
        }
        // Nothing is left to block, so the model is told why.
        results.context.append(&mut results.blocks);
        results
    }

    /// Gives the output as the hooks have left it, with their notes at its end, and their warnings.
    pub(crate) async fn run_post_tool_hooks(
        &self,
        id: &CallId,
        tool: &str,
        arguments: &Value,
        mut output: Output,
    ) -> (Output, Vec<String>) {
        let moment = match output.outcome {
            ToolOutcome::Ok => HookEvent::PostToolUse,
            ToolOutcome::Error => HookEvent::PostToolUseFailure,
            _ => return (output, Vec::new()),
        };
        let hooks: Vec<_> = hooks_for(self, moment).collect();
        if hooks.is_empty() {
            return (output, Vec::new());
        }
        let earlier_stop = output.stops_turn.take();
        let variants = call_variants(self, tool, arguments).await;
        let mut results = HookResults::default();
        if moment == HookEvent::PostToolUse {
            run_in_turn(self, &hooks, id, &variants, &mut output, &mut results).await;
        } else {
            let more = json!({"error": self.mask(&output.text), "is_interrupt": false});
            for (hook, reply) in run_once_on_variants(self, hooks, id, &variants, &more).await {
                results.record(self, hook, reply);
            }
        }
        output.stops_turn = earlier_stop.or(results.stop.take());
        let HookResults { blocks, asks, context, warnings, .. } = results;
        output.text.extend(blocks.iter().chain(&asks).chain(&context).map(|text| format!("\n[A hook says: {text}]")));
        (output, warnings)
    }
}

/// Runs `PostToolUse` hooks one after another. Each sees the output as the one before has left it, so that none undoes
/// another's redaction.
async fn run_in_turn(
    tools: &Tools,
    hooks: &[&Hook],
    id: &CallId,
    variants: &[HookCall],
    output: &mut Output,
    results: &mut HookResults,
) {
    let runner = HookRunner::new(tools);
    let mut done: Vec<&Hook> = Vec::new();
    for &hook in hooks {
        if done.iter().any(|earlier| earlier.does_the_same(hook)) {
            continue;
        }
        let mut checked = variants.iter().map(|call| (call, hook_applies(tools, hook, call)));
        let reply = match checked.find(|(_, applies)| *applies != Ok(false)) {
            None => continue,
            Some((_, Err(why))) => Reply::failed(why),
            Some((call, Ok(_))) => run_on_output(tools, &runner, hook, id, call, output).await,
        };
        done.push(hook);
        if let Some(reason) = results.record(tools, hook, reply)
            && hook.on_failure != OnFailure::Continue
            && !hook.is_async
        {
            // The hook's own complaint may quote the output, so only the user gets that.
            let name = tools.mask(&describe(hook));
            *output = Output::ok(format!("[The call succeeded, but its output is withheld because {name} failed.]"));
            results.warnings.retain(|warning| *warning != reason);
            let advice = "; if the hook does not redact anything, give it \"onFailure\": \"continue\"";
            let advice = if hook.only_lacks_trust() { "" } else { advice };
            results.warnings.push(format!("{reason}. The output is withheld{advice}"));
        }
    }
}

/// Runs a hook on a call's output, and replaces that if the hook says so.
async fn run_on_output(
    tools: &Tools,
    runner: &HookRunner<'_>,
    hook: &Hook,
    id: &CallId,
    call: &HookCall,
    output: &mut Output,
) -> Reply {
    let text = match whole_text(tools, output).await {
        Ok(text) => text,
        Err(why) => return Reply::failed(why),
    };
    let given = response::to_response(call, &text);
    let mut event = call_event(id, call);
    event["tool_response"] = given.clone();
    let mut reply = runner.run(hook, event).await;
    if let Some(updated) = reply.output.take().filter(|updated| *updated != given) {
        match response::from_response(call, &text, &updated) {
            Ok(text) => *output = tools.masked_output(ToolOutcome::Ok, &text).await,
            Err(why) => reply.failure = Some(why),
        }
    }
    reply
}

/// An output's whole text, even if it was cut. The model can read the rest, so a hook must see it too.
async fn whole_text(tools: &Tools, output: &Output) -> Result<String, String> {
    let Some(whole) = output.attachments.iter().find(|attached| attached.media_type.starts_with("text/")) else {
        return Ok(output.text.clone());
    };
    let bytes = tools.blobs.get(&whole.blob).await?.ok_or("the whole output is no longer kept")?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
