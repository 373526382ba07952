//! Running hooks, by Claude Code's contract: JSON on stdin; exit code 2 or a JSON verdict to block.
//!
//! Unlike Claude Code's, they fail closed. If one fails before a call, a person is asked. If one fails after it, the
//! output is withheld, since the hook may have been there to redact it.

mod condition;
mod input;
mod launch;
mod reply;
mod response;
mod scripts;
mod transcript;

use std::{collections::BTreeMap, path::PathBuf};

use async_trait::async_trait;
use drover_config::{Hook, Moment, OnFailure};
use drover_protocol::{CallId, Event, Mode, ToolOutcome, Verdict};
use serde_json::{Value, json};

pub use self::input::mcp_safe;
use self::{input::HookCall, reply::Reply};
use crate::{Call, Output, Tools, output::shorten};

const MAX_SAID: usize = 10_000;
/// How much of a command names its hook in a message.
const MAX_NAME: usize = 100;

#[async_trait]
pub trait Log: Send + Sync {
    /// The session's last `message.added` and `tool.finished` events, the latest first.
    async fn conversation(&self) -> Result<Vec<Event>, String>;

    /// The digest that a file had when one of the session's tools last read or wrote it.
    async fn last_seen(&self, path: &str) -> Result<Option<String>, String>;
}

/// A session's hooks, and what they are told of it.
#[derive(Clone, Debug, Default)]
pub struct SessionHooks {
    pub all: Vec<Hook>,
    /// If the session works in a worktree, the top of the main checkout.
    pub main_checkout: Option<PathBuf>,
    /// Claude Code's name for each MCP server of a plugin, by Drover's.
    pub scoped_servers: BTreeMap<String, String>,
    /// If the session is a child, its role.
    pub agent_type: Option<String>,
}

/// What the hooks of one moment have said, together.
#[derive(Default)]
pub struct Said {
    pub blocks: Vec<String>,
    pub asks: Vec<String>,
    /// What follows from each guard that has failed, and why.
    pub failures: Vec<Objection>,
    /// For the model.
    pub context: Vec<String>,
    /// For the user: the hooks that failed, and what others had to tell.
    pub warnings: Vec<String>,
}

/// Why a call may not simply run.
#[derive(Clone)]
pub struct Objection {
    pub verdict: Verdict,
    pub reason: String,
}

impl Said {
    pub(crate) fn objections(&self) -> Vec<Objection> {
        let objection = |verdict, why| Objection { verdict, reason: format!("a hook says: {why}") };
        let blocks = self.blocks.iter().map(|why| objection(Verdict::Deny, why));
        let asks = self.asks.iter().map(|why| objection(Verdict::Ask, why));
        blocks.chain(asks).chain(self.failures.iter().cloned()).collect()
    }
}

/// The running of the hooks of one moment.
struct Round<'a> {
    tools: &'a Tools,
    /// It is read when the first hook starts.
    transcript: Option<String>,
    said: Said,
}

impl Tools {
    pub(crate) async fn before(&self, id: &CallId, tool: &str, arguments: &Value) -> Said {
        let mut round = Round::new(self);
        if self.hooks_for(Moment::PreToolUse).next().is_none() {
            return round.said;
        }
        let spellings = self.spellings(tool, arguments).await;
        for hook in self.hooks_for(Moment::PreToolUse) {
            for call in &spellings {
                let reply = match self.is_due(hook, call) {
                    Ok(false) => continue,
                    Ok(true) => round.run(hook, call_event(id, call)).await,
                    Err(why) => Reply::failed(why),
                };
                let (blocks, has_failed) = (reply.block.is_some(), reply.failure.is_some());
                if let Some(reason) = round.take(hook, reply).filter(|_| !blocks) {
                    let verdict = if hook.on_failure == OnFailure::Block { Verdict::Deny } else { Verdict::Ask };
                    round.said.failures.push(Objection { verdict, reason });
                }
                // After a failure another spelling may still be denied, unless the hook cannot run at all.
                if blocks || (has_failed && hook.program.is_err()) {
                    break;
                }
            }
        }
        round.said.context.dedup();
        round.said
    }

    /// Gives a call's output as the hooks have left it, and their warnings. A hook cannot take back a call that has run.
    pub async fn after(&self, id: &CallId, call: &Call, output: Output) -> (Output, Vec<String>) {
        let process = self.extras.detached.iter().find(|known| Some(known.call_id.as_str()) == call.process());
        match process {
            Some(process) => self.after_background(id, &process.command, output).await,
            None => self.after_tool(id, call.name(), &call.arguments(), output).await,
        }
    }

    /// Likewise for what a command prints in the background, however that reaches the model.
    pub async fn after_background(&self, id: &CallId, command: &str, output: Output) -> (Output, Vec<String>) {
        self.after_tool(id, "shell", &json!({"command": command, "background": true}), output).await
    }

    /// `has_objected` tells a hook that it has already kept this turn going.
    pub async fn at_stop(&self, answer: &str, has_objected: bool) -> Said {
        let mut round = Round::new(self);
        for hook in self.hooks_for(Moment::Stop) {
            let event = json!({"stop_hook_active": has_objected, "last_assistant_message": answer});
            let reply = round.run(hook, event).await;
            round.take(hook, reply);
        }
        round.said
    }

    /// Each hook sees the output as the one before has left it, so that none undoes another's redaction.
    pub(crate) async fn after_tool(
        &self,
        id: &CallId,
        tool: &str,
        arguments: &Value,
        mut output: Output,
    ) -> (Output, Vec<String>) {
        if output.outcome != ToolOutcome::Ok || self.hooks_for(Moment::PostToolUse).next().is_none() {
            return (output, Vec::new());
        }
        let (mut round, spellings) = (Round::new(self), self.spellings(tool, arguments).await);
        for hook in self.hooks_for(Moment::PostToolUse) {
            let mut due = spellings.iter().map(|call| (call, self.is_due(hook, call)));
            let reply = match due.find(|(_, is_due)| *is_due != Ok(false)) {
                None => continue,
                Some((_, Err(why))) => Reply::failed(why),
                Some((call, Ok(_))) => round.show_output(hook, id, call, &mut output).await,
            };
            let reason = round.take(hook, reply);
            if let Some(reason) = reason.filter(|_| hook.on_failure != OnFailure::Continue) {
                // The hook's own complaint may quote the output, so only the user gets that.
                let name = self.mask(&describe(hook));
                output = Output::ok(format!("[The call succeeded, but its output is withheld, since {name} failed.]"));
                round.said.warnings.retain(|warning| *warning != reason);
                round.said.warnings.push(format!(
                    "{reason}. The output is withheld; if the hook redacts nothing, give it \"onFailure\": \"continue\""
                ));
            }
        }
        let Said { blocks, asks, context, warnings, .. } = round.said;
        output.text.extend(blocks.iter().chain(&asks).chain(&context).map(|text| format!("\n[A hook says: {text}]")));
        (output, warnings)
    }

    fn hooks_for(&self, moment: Moment) -> impl Iterator<Item = &Hook> {
        self.extras.hooks.all.iter().filter(move |hook| hook.moment == moment)
    }

    fn is_due(&self, hook: &Hook, call: &HookCall) -> Result<bool, String> {
        if !hook.matches(&call.name, &call.aliases) {
            return Ok(false);
        }
        hook.condition.as_ref().map_or(Ok(true), |condition| self.condition_holds(condition, call))
    }

    /// An output that was cut has its whole text attached. The model can read that, so a hook must see it.
    async fn whole_text(&self, output: &Output) -> Result<String, String> {
        let Some(whole) = output.attachments.iter().find(|attached| attached.media_type.starts_with("text/")) else {
            return Ok(output.text.clone());
        };
        let bytes = self.blobs.get(&whole.blob).await?.ok_or("the whole output is no longer kept")?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

impl<'a> Round<'a> {
    fn new(tools: &'a Tools) -> Self {
        Self { tools, transcript: None, said: Said::default() }
    }

    /// `event` has the fields that are particular to the hook's moment.
    async fn run(&mut self, hook: &Hook, mut event: Value) -> Reply {
        let tools = self.tools;
        let program = match &hook.program {
            Ok(program) => program,
            Err(why) => return Reply::failed(why.clone()),
        };
        if self.transcript.is_none() {
            // A hook that guards must run even so.
            let events = tools.log.conversation().await.unwrap_or_else(|why| {
                self.said.warnings.push(format!("the hooks' transcript is empty: {why}"));
                Vec::new()
            });
            self.transcript = Some(tools.foreign_transcript(&events));
        }
        event["hook_event_name"] = format!("{:?}", hook.moment).into();
        event["session_id"] = json!(tools.session);
        event["cwd"] = tools.cwd.display().to_string().into();
        event["permission_mode"] = match tools.ground.bounds.mode {
            Mode::ReadOnly | Mode::Plan => "plan",
            Mode::Ask => "default",
            Mode::Auto => "acceptEdits",
            Mode::Full => "bypassPermissions",
        }
        .into();
        if let Some(role) = &tools.extras.hooks.agent_type {
            event["agent_id"] = json!(tools.session);
            event["agent_type"] = json!(role);
        }
        tools.launch(hook, program, &event, self.transcript.as_deref().unwrap_or_default()).await
    }

    /// Runs a hook on a call's output, and replaces that if the hook says so.
    async fn show_output(&mut self, hook: &Hook, id: &CallId, call: &HookCall, output: &mut Output) -> Reply {
        let tools = self.tools;
        let text = match tools.whole_text(output).await {
            Ok(text) => text,
            Err(why) => return Reply::failed(why),
        };
        let (mut event, given) = (call_event(id, call), response::to_response(call, &text));
        event["tool_response"] = given.clone();
        let mut reply = self.run(hook, event).await;
        if let Some(updated) = reply.output.take().filter(|updated| *updated != given) {
            match response::from_response(call, &text, &updated) {
                Ok(text) => *output = Output::bounded(ToolOutcome::Ok, tools.mask(&text), &*tools.blobs).await,
                Err(why) => reply.failure = Some(why),
            }
        }
        reply
    }

    /// Notes what a hook has said. If it has failed, gives that as a sentence.
    fn take(&mut self, hook: &Hook, reply: Reply) -> Option<String> {
        let tools = self.tools;
        let clean = |text: String| shorten(tools.mask(&text).trim(), MAX_SAID).into_owned();
        self.said.blocks.extend(reply.block.map(clean));
        self.said.asks.extend(reply.ask.map(clean));
        self.said.context.extend(reply.context.map(clean));
        self.said.warnings.extend(reply.message.map(clean));
        let failure = reply.failure.map(|why| clean(format!("{} failed: {why}", describe(hook))));
        self.said.warnings.extend(failure.clone());
        failure
    }
}

fn call_event(id: &CallId, call: &HookCall) -> Value {
    json!({"tool_use_id": id, "tool_name": call.name, "tool_input": call.input})
}

fn describe(hook: &Hook) -> String {
    match &hook.program {
        Ok(program) => format!("the hook `{}`", shorten(&program.to_string(), MAX_NAME)),
        Err(_) => format!("a hook of {}", hook.source.name),
    }
}
