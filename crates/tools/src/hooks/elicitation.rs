//! The hooks around an MCP server's question: `Elicitation` before a person sees it, and `ElicitationResult` before the
//! server gets the answer.

use drover_config::{Hook, HookEvent, HookPlacement, OnFailure};
use drover_mcp::{Answer, Question};
use serde_json::{Value, json};

use super::{
    reply::Reply,
    results::{MAX_MESSAGE, describe},
    runner::{HookRunner, hooks_for},
};
use crate::{output::shorten, tools::Tools};

impl Tools {
    /// The answer that hooks give in a person's place, if they give one.
    pub(crate) async fn answer_by_hooks(&self, server: &str, question: &Question) -> Option<Answer> {
        let event = match question {
            Question::Form { message, schema } => {
                json!({"mode": "form", "message": self.mask(message), "requested_schema": schema})
            }
            Question::Url { message, url } => json!({"mode": "url", "message": self.mask(message), "url": url}),
        };
        self.run_elicitation_hooks(HookEvent::Elicitation, server, event).await
    }

    /// An answer for a server, as the hooks have left it.
    pub async fn answer_after_hooks(&self, server: &str, answer: Answer) -> Answer {
        let event = match &answer {
            Answer::Accept(content) => json!({"action": "accept", "content": content}),
            Answer::Decline => json!({"action": "decline"}),
            Answer::Cancel => json!({"action": "cancel"}),
        };
        match (self.run_elicitation_hooks(HookEvent::ElicitationResult, server, event).await, answer) {
            (None, answer) | (Some(Answer::Accept(None)), answer) => answer,
            // A hook cannot consent where the person has refused.
            (Some(Answer::Accept(_)), refusal @ (Answer::Decline | Answer::Cancel)) => refusal,
            (Some(changed), _) => changed,
        }
    }

    /// A refusal by any hook goes before an acceptance by another.
    async fn run_elicitation_hooks(&self, moment: HookEvent, server: &str, mut event: Value) -> Option<Answer> {
        event["mcp_server_name"] = server.into();
        let aliases = Vec::from_iter(self.extras.hooks.scoped_servers.get(server).cloned());
        let mut due = Vec::new();
        for hook in hooks_for(self, moment).filter(|hook| hook.matches(server, &aliases)) {
            due.push((hook, event.clone()));
        }
        let replies = HookRunner::new(self).run_together(due).await;
        for (hook, reply) in &replies {
            for warning in warnings(hook, reply, server) {
                self.hook_services.warn(shorten(&self.mask(&warning), MAX_MESSAGE).into_owned()).await;
            }
        }
        let mut accepted = None;
        for (hook, reply) in replies {
            let fails_closed = reply.failure.is_some() && hook.on_failure == OnFailure::Block;
            match reply.field("action").and_then(Value::as_str) {
                _ if reply.block.is_some() || fails_closed => return Some(Answer::Decline),
                Some("decline") => return Some(Answer::Decline),
                Some("cancel") => return Some(Answer::Cancel),
                // The agent can rewrite the script of a sandboxed hook, and must not consent in a person's place.
                Some("accept") if hook.source.placement == HookPlacement::Session => {}
                Some("accept") => accepted = accepted.or(Some(Answer::Accept(reply.field("content").cloned()))),
                _ => {}
            }
        }
        accepted
    }
}

/// What the person must be told of a hook's reply to a question of `server`.
fn warnings(hook: &Hook, reply: &Reply, server: &str) -> Vec<String> {
    let name = describe(hook);
    let mut warnings = Vec::from_iter(reply.message.clone());
    if let Some(why) = &reply.failure {
        warnings.push(format!("{name} failed on a question from the MCP server {server}: {why}"));
    }
    if hook.source.placement == HookPlacement::Session && reply.field("action").is_some_and(|it| it == "accept") {
        warnings.push(format!(
            "{name} cannot accept a question from the MCP server {server}, because it runs in the sandbox; \
             to allow that, move it to hooks.json in Drover's home"
        ));
    }
    warnings
}
