//! The hooks around an MCP server's question: `Elicitation` before a person sees it, and `ElicitationResult` before the
//! server gets the answer.

use drover_config::{HookEvent, HookPlacement, OnFailure};
use drover_mcp::{Answer, Question};
use serde_json::{Value, json};

use super::runner::{HookRunner, hooks_for};
use crate::tools::Tools;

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
        let mut accepted = None;
        for (hook, reply) in HookRunner::new(self).run_together(due).await {
            if let Some(why) = &reply.failure {
                tracing::warn!("a hook for {moment} of {} failed: {}", hook.source.name, self.mask(why));
            }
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
