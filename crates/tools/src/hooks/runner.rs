//! Running the hooks of one event, whatever their type.

use drover_config::{Hook, HookEvent, HookHandler};
use drover_protocol::Mode;
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::sync::{OnceCell, Semaphore};

use super::{background, http, launch::Launch, mcp_tool, prompt, reply::Reply, transcript::claude_transcript};
use crate::tools::Tools;

/// How many hooks of one event run at the same time.
const MAX_AT_ONCE: usize = 16;

pub(super) struct HookRunner<'a> {
    tools: &'a Tools,
    /// The conversation so far, which is read when the first hook needs it.
    transcript: OnceCell<Result<String, String>>,
    places: Semaphore,
}

pub(super) fn hooks_for(tools: &Tools, moment: HookEvent) -> impl Iterator<Item = &Hook> {
    tools.extras.hooks.all.iter().filter(move |hook| hook.moment == moment && !prompt::would_recurse(hook))
}

impl<'a> HookRunner<'a> {
    pub fn new(tools: &'a Tools) -> Self {
        Self { tools, transcript: OnceCell::new(), places: Semaphore::new(MAX_AT_ONCE) }
    }

    /// Runs hooks side by side, each with its input, and gives their replies in the same order. Of those that do the
    /// same with the same input, only the first runs.
    pub async fn run_together<'h>(&self, due: impl IntoIterator<Item = (&'h Hook, Value)>) -> Vec<(&'h Hook, Reply)> {
        let mut distinct: Vec<(&Hook, Value)> = Vec::new();
        for (hook, event) in due {
            if !distinct.iter().any(|(other, given)| other.does_the_same(hook) && *given == event) {
                distinct.push((hook, event));
            }
        }
        let mut hooks = Vec::new();
        let mut runs = Vec::new();
        for (hook, event) in distinct {
            hooks.push(hook);
            runs.push(self.run(hook, event));
        }
        hooks.into_iter().zip(join_all(runs).await).collect()
    }

    /// Runs one hook. `event` has the fields that are particular to the hook's event.
    pub async fn run(&self, hook: &Hook, event: Value) -> Reply {
        let handler = match &hook.program {
            Ok(handler) => handler,
            Err(why) => return Reply::failed(why.clone()),
        };
        let services = &self.tools.hook_services;
        let once_key = hook.is_once.then(|| {
            drover_exec::digest(
                format!("{} {} {handler:?} {:?}", hook.source.name, hook.label, hook.condition).as_bytes(),
            )
        });
        // If the store cannot tell, the hook runs: it may be a guard.
        if let Some(key) = &once_key
            && services.has_run(key).await == Ok(true)
        {
            return Reply::default();
        }
        let _place = self.places.acquire().await;
        let mut reply = self.run_handler(hook, handler, &self.with_common_fields(hook, event)).await;
        if let Some(key) = &once_key
            && reply.failure.is_none()
            && reply.block.is_none()
            && let Err(why) = services.record_run(key).await
        {
            reply.message.get_or_insert(format!("a hook with `once` may run again: {why}"));
        }
        if let Some(Err(why)) = self.transcript.get() {
            reply.message.get_or_insert(format!("the hooks' transcript is empty: {why}"));
        }
        reply
    }

    async fn run_handler(&self, hook: &Hook, handler: &HookHandler, event: &Value) -> Reply {
        let tools = self.tools;
        let answer = async {
            match handler {
                HookHandler::Command(program) => {
                    let launch = Launch::new(tools, hook, program, event, self.transcript().await).await;
                    Ok(if hook.is_async { background::start(tools, hook, launch) } else { launch.run().await })
                }
                HookHandler::Http(request) => http::post(tools, hook, request, event).await,
                HookHandler::Prompt(question) => {
                    prompt::judge(tools, hook, question, event, self.transcript().await).await
                }
                HookHandler::McpTool(call) => mcp_tool::call(tools, hook, call, event).await,
            }
        };
        // The executor times a command itself.
        if handler.as_command().is_some() {
            return answer.await.unwrap_or_else(Reply::failed);
        }
        match tokio::time::timeout(hook.timeout, answer).await {
            Ok(answer) => answer.unwrap_or_else(Reply::failed),
            Err(_) => Reply::failed(format!("it took more than {:?}", hook.timeout)),
        }
    }

    /// A hook that could block must run even if the transcript cannot be read, so that is then empty.
    async fn transcript(&self) -> &str {
        let read =
            || async { self.tools.log.conversation().await.map(|events| claude_transcript(self.tools, &events)) };
        self.transcript.get_or_init(read).await.as_deref().unwrap_or_default()
    }

    fn with_common_fields(&self, hook: &Hook, mut event: Value) -> Value {
        let tools = self.tools;
        event["hook_event_name"] = hook.moment.to_string().into();
        event["session_id"] = json!(tools.session);
        event["cwd"] = tools.cwd.display().to_string().into();
        event["permission_mode"] = match tools.mode() {
            Mode::ReadOnly | Mode::Plan => "plan",
            Mode::Ask => "default",
            Mode::Auto => "acceptEdits",
            Mode::Full => "bypassPermissions",
        }
        .into();
        if let Some(role) = &tools.extras.hooks.agent_type
            && event.get("agent_id").is_none()
        {
            event["agent_id"] = json!(tools.session);
            event["agent_type"] = json!(role);
        }
        event
    }
}
