//! The items of a Codex turn: its messages, its reasoning and its calls.
//!
//! With `CommandGate::Marker`, each command gets a prefix that makes Codex ask about it. `reports_results` says that
//! Drover's hooks must see each result.

use drover_protocol::ToolOutcome;
use drover_session::{AgentEvent, ToolResult};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    gate::CommandGate,
    patch::{Patch, PatchItem},
    state::{Codex, Pending},
};
use crate::{
    calls::{agent_call, call_finished, content_text, shell_call},
    driver::{DriverOutput, Out},
    json::{default_if_unreadable, non_empty, read},
};

const COMPLETED: &str = "completed";
const FAILED: &str = "failed";
const MAX_FAILED_COMMANDS: usize = 16;

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(super) enum Item {
    #[serde(alias = "plan")]
    AgentMessage {
        text: String,
    },
    Reasoning {
        #[serde(default)]
        summary: Vec<String>,
        #[serde(default)]
        content: Vec<String>,
    },
    CommandExecution {
        id: String,
        status: Option<String>,
        command: Option<String>,
        #[serde(default, deserialize_with = "default_if_unreadable")]
        cwd: Option<String>,
        aggregated_output: Option<String>,
        exit_code: Option<i64>,
    },
    FileChange {
        #[serde(flatten)]
        patch: PatchItem,
        status: String,
    },
    McpToolCall {
        id: String,
        status: String,
        server: String,
        tool: String,
        arguments: Value,
        result: Option<McpResult>,
        error: Option<Failure>,
    },
    WebSearch {
        id: String,
        query: String,
    },
    CollabAgentToolCall {
        id: String,
        status: String,
        tool: String,
        prompt: Option<String>,
    },
    ContextCompaction,
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct LenientUpdate {
    item: LenientItem,
}

/// A command's item, which reads whatever its fields hold.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
enum LenientItem {
    CommandExecution {
        #[serde(default, deserialize_with = "default_if_unreadable")]
        id: String,
        #[serde(default, deserialize_with = "default_if_unreadable")]
        status: String,
        #[serde(default)]
        exit_code: Value,
    },
}

#[derive(Deserialize)]
pub(super) struct McpResult {
    content: Value,
}

/// Why a call has failed.
#[derive(Deserialize)]
pub(super) struct Failure {
    pub message: String,
}

impl Codex {
    /// Fails the turn if a command that Codex had to ask about has run without that request.
    ///
    /// It reads the item by a type of its own, so that a missing or malformed field cannot switch the check off.
    pub(super) fn check_for_unasked_command(&mut self, method: &str, params: &Value, out: &mut Out) {
        let Ok(LenientUpdate { item: LenientItem::CommandExecution { id, status, exit_code } }) = read(params) else {
            return;
        };
        if method == "item/started" && self.command_gate == CommandGate::Marker {
            self.commands_not_yet_asked.insert(id);
        } else if method == "item/completed" && self.commands_not_yet_asked.remove(&id) {
            let has_failed = exit_code.is_null() || exit_code.as_i64().is_some_and(|code| code != 0);
            if !has_failed && status != "declined" {
                out.fail_turn(
                    "Codex ran a command without asking Drover's policy; remove the rule or hook in Codex's own \
                     settings that allows it, or name a model with --model",
                );
            }
        }
    }

    pub(super) fn on_item_started(&mut self, item: Item, out: &mut Out) {
        // Commands and patches may still need approval. The other calls are running already.
        let running = match item {
            Item::CommandExecution { id, command, cwd, .. } => {
                // Codex puts the system's shell before the command that the model wrote. This takes it off again.
                let command = self.unwrap_shell(&command.unwrap_or_default());
                out.report(DriverOutput::Call(shell_call(&id, &command)));
                if let Some(folder) = cwd {
                    out.report(DriverOutput::CommandFolder { command, folder });
                }
                return;
            }
            Item::FileChange { patch, .. } => {
                self.patches.insert(patch.id.clone(), patch.clone());
                return out.report(DriverOutput::Call(Patch::from(patch).call));
            }
            Item::McpToolCall { id, server, tool, arguments, .. } => {
                agent_call(&id, &format!("mcp__{server}__{tool}"), arguments)
            }
            Item::WebSearch { id, query } => agent_call(&id, "web_search", json!({"query": query})),
            Item::CollabAgentToolCall { id, tool, prompt, .. } => agent_call(&id, &tool, json!({"task": prompt})),
            Item::ContextCompaction => return out.event(AgentEvent::Compacting),
            Item::AgentMessage { .. } | Item::Reasoning { .. } | Item::Other => return,
        };
        let started = AgentEvent::Started(running.id.clone());
        out.report(DriverOutput::Call(running));
        out.event(started);
    }

    /// Reports an item's text or result. Codex's subagents have their own threads: their calls are shown, but not their
    /// text.
    pub(super) fn on_item_completed(&mut self, item: Item, is_main_thread: bool, out: &mut Out) {
        match item {
            Item::AgentMessage { text } if is_main_thread => out.report(DriverOutput::WholeText(text)),
            Item::Reasoning { summary, content } if is_main_thread => {
                out.report(DriverOutput::WholeReasoning([summary, content].concat().join("\n\n")));
            }
            Item::CommandExecution { id, status, aggregated_output, exit_code, .. } => {
                let mut output = aggregated_output.unwrap_or_default();
                if let Some(code) = exit_code.filter(|code| *code != 0) {
                    output += &format!("\n[Exit code {code}.]");
                    self.failed_commands.push(id.clone());
                    self.failed_commands.drain(..self.failed_commands.len().saturating_sub(MAX_FAILED_COMMANDS));
                }
                out.event(call_ended(id, status.as_deref().unwrap_or(COMPLETED), output));
            }
            Item::FileChange { patch, status } => {
                let id = patch.id.clone();
                self.patches.remove(&id);
                if (status == COMPLETED && self.reports_results) || (status == FAILED && self.reports_failures) {
                    // `Ran` hands the result to the hooks. The `request` comes back to the driver with their feedback.
                    let request = json!(Pending::Patch { patch: id.clone() });
                    let outcome = if status == FAILED { ToolOutcome::Error } else { ToolOutcome::Ok };
                    out.report(DriverOutput::Ran {
                        call: Patch::from(patch).call,
                        outcome,
                        output: status.clone(),
                        request,
                    });
                }
                out.event(call_ended(id, &status, status.clone()));
            }
            Item::McpToolCall { id, server, tool, arguments, status, result, error } => {
                let failure = non_empty(error.map(|error| error.message));
                let output = failure.or_else(|| result.map(|result| content_text(&result.content)));
                let output = output.unwrap_or_default();
                // Codex runs its hook only for a call that succeeds.
                if status == FAILED && self.reports_failures {
                    let call = agent_call(&id, &format!("mcp__{server}__{tool}"), arguments);
                    let request = json!(Pending::Patch { patch: id.clone() });
                    out.report(DriverOutput::Ran {
                        call,
                        outcome: ToolOutcome::Error,
                        output: output.clone(),
                        request,
                    });
                }
                out.event(call_ended(id, &status, output));
            }
            Item::WebSearch { id, .. } => out.event(call_ended(id, COMPLETED, COMPLETED.to_owned())),
            Item::CollabAgentToolCall { id, status, .. } => out.event(call_ended(id, &status, status.clone())),
            Item::ContextCompaction if is_main_thread => out.event(AgentEvent::Compacted),
            Item::AgentMessage { .. } | Item::Reasoning { .. } | Item::ContextCompaction | Item::Other => {}
        }
    }
}

fn call_ended(id: String, status: &str, output: String) -> AgentEvent {
    if status == "declined" {
        return AgentEvent::Finished { id, result: ToolResult::new(ToolOutcome::Denied, "Codex declined it.") };
    }
    call_finished(id, status == COMPLETED, output)
}
