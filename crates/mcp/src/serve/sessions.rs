//! The MCP tools with which another agent starts sessions and follows them.
//!
//! No tool answers an interaction. Nor can one start or steer a session in a wider mode than the default, since that
//! would avoid the approvals too.
//!
//! A session's `turn_after` is the position in the feed just before its latest turn.

use std::time::Duration;

use drover_protocol::{
    EventData, InteractionQuery, InteractionStatus, Mode, NewMessage, NewSession, Role, SessionId, SessionQuery,
    Status, Update, WorktreeChange,
};

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::McpService;

const DEFAULT_WAIT_SECONDS: u64 = 30;
const MAX_WAIT_SECONDS: u64 = 600;
const MAX_ACTIVITY: usize = 100;
const MAX_LINE_CHARS: usize = 300;

type ToolResult<T = Value> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Call {
    StartSession {
        prompt: String,
        cwd: Option<String>,
        model: Option<String>,
        mode: Option<Mode>,
        environment: Option<String>,
        worktree: Option<bool>,
    },
    SendMessage {
        session: SessionId,
        text: String,
    },
    FollowSession {
        session: SessionId,
        after: Option<u64>,
        wait_seconds: Option<u64>,
    },
    ListSessions {
        query: Option<String>,
    },
    InterruptSession {
        session: SessionId,
    },
}

pub(super) fn declarations() -> Value {
    let tool = |name: &str, description: &str, required: &[&str], properties: Value| {
        let schema = json!({"type": "object", "properties": properties, "required": required});
        let annotations = json!({"readOnlyHint": matches!(name, "follow_session" | "list_sessions")});
        json!({"name": name, "description": description, "inputSchema": schema, "annotations": annotations})
    };
    let text = json!({"type": "string"});
    let number = json!({"type": "integer", "minimum": 0});
    let mode = json!({"type": "string", "enum": ["read-only", "plan", "ask", "auto"]});
    json!([
        tool(
            "start_session",
            "Give a coding agent a task in the folder `cwd`. It returns at once, with the session's id.",
            &["prompt"],
            json!({"prompt": text, "cwd": text, "model": text, "mode": mode, "environment": text, "worktree": {"type": "boolean"}})
        ),
        tool(
            "send_message",
            "Steer a session's turn, or start its next.",
            &["session", "text"],
            json!({"session": text, "text": text})
        ),
        tool(
            "follow_session",
            "Wait up to `wait_seconds` (default 30) for the turn to end or to need a person. Gives its result, its activity since the position `after`, and in a worktree its `change`, which a person merges.",
            &["session"],
            json!({"session": text, "after": number, "wait_seconds": number})
        ),
        tool(
            "list_sessions",
            "List the latest sessions, or those that hold the words of `query`.",
            &[],
            json!({"query": text})
        ),
        tool("interrupt_session", "End a session's running turn.", &["session"], json!({"session": text})),
    ])
}

impl McpService {
    pub(super) async fn run_tool(&self, name: &str, arguments: Map<String, Value>) -> ToolResult {
        let client = &self.client;
        Ok(match serde_json::from_value(json!({name: arguments}))? {
            Call::StartSession { prompt, cwd, model, mode, environment, worktree } => {
                self.ensure_mode_allowed(mode).await?;
                let cwd = cwd.or(self.cwd.clone()).ok_or("give `cwd`, the folder to work in")?;
                let new =
                    NewSession { model, mode, environment, worktree: worktree == Some(true), ..NewSession::new(cwd) };
                let session = client.create_session(&new.with_topic(&prompt)).await?;
                let sent = client.send_message(&session.id, &NewMessage::new(prompt)).await?;
                json!({"session": session.id, "after": sent.after})
            }
            Call::SendMessage { session, text } => {
                self.ensure_mode_allowed(Some(client.session(&session).await?.mode)).await?;
                json!({"after": client.send_message(&session, &NewMessage::new(text)).await?.after})
            }
            Call::FollowSession { session, after, wait_seconds } => {
                self.follow(&session, after, wait_seconds.unwrap_or(DEFAULT_WAIT_SECONDS).min(MAX_WAIT_SECONDS)).await?
            }
            Call::ListSessions { query } => {
                let sessions = client
                    .sessions(&SessionQuery { q: query, limit: Some(50), ..SessionQuery::default() })
                    .await?
                    .items;
                let mut listed = Vec::new();
                for one in sessions {
                    listed.push(json!({"session": one.id, "title": one.title, "status": one.status, "cwd": one.cwd}));
                }
                json!({"sessions": listed})
            }
            Call::InterruptSession { session } => json!({"status": client.interrupt(&session).await?.status}),
        })
    }

    async fn ensure_mode_allowed(&self, mode: Option<Mode>) -> ToolResult<()> {
        let default_mode = self.client.status().await?.mode;
        match mode {
            // Modes are ordered by how much they allow, from `read-only` up to `full`.
            Some(mode) if mode > default_mode => {
                Err(format!("{mode} mode allows more than the default, {default_mode}, so only a person may choose it")
                    .into())
            }
            _ => Ok(()),
        }
    }

    /// Waits up to `seconds` for the session to stop or to need a person, and then reports on its latest turn.
    async fn follow(&self, id: &SessionId, after: Option<u64>, seconds: u64) -> ToolResult {
        let client = &self.client;
        let session = client.session(id).await?;
        let query = InteractionQuery {
            status: Some(InteractionStatus::Pending),
            session_id: Some(id.to_string()),
            ..InteractionQuery::default()
        };
        let until_idle = async {
            let mut updates = client.follow_tree(id, session.turn_after);
            while client.session(id).await?.status != Status::Idle
                && client.interactions(&query).await?.items.is_empty()
            {
                while !may_end_the_wait(&updates.next().await?) {}
            }
            ToolResult::Ok(())
        };
        tokio::time::timeout(Duration::from_secs(seconds), until_idle).await.unwrap_or(Ok(()))?;

        let session = client.session(id).await?;
        let since = after.unwrap_or(session.turn_after);
        let mut position = session.turn_after;
        let mut activity = Vec::new();
        let mut result = Value::Null;
        while let events @ [.., last] = &client.events(id, position).await?.items[..] {
            position = last.seq;
            for event in events {
                let line = match &event.data {
                    EventData::TurnFinished(turn) if turn.only_runs.is_none() => {
                        result = json!({"outcome": turn.outcome, "text": turn.text});
                        continue;
                    }
                    EventData::MessageAdded(message) if message.role == Role::Assistant && !message.text.is_empty() => {
                        message.text.clone()
                    }
                    EventData::ToolStarted(tool) => format!("{} {}", tool.name, tool.input),
                    EventData::WarningRaised(warning) => format!("warning: {}", warning.text),
                    _ => continue,
                };
                if event.seq > since {
                    activity.push(line.chars().take(MAX_LINE_CHARS).collect::<String>());
                }
            }
        }
        let waiting: Vec<_> =
            client.interactions(&query).await?.items.into_iter().map(|asked| asked.request.title).collect();
        let activity = &activity[activity.len().saturating_sub(MAX_ACTIVITY)..];
        let mut report = json!({
            "status": session.status,
            "result": result,
            "waiting_for_a_person": waiting,
            "activity": activity,
            "after": position,
        });
        // A child's worktree is no change of its own.
        if session.worktree.is_some() && session.parent_id.is_none() {
            report["change"] = change_report(&client.change(&session.id).await?.change);
        }
        Ok(report)
    }
}

/// How the work in a session's worktree stands. It is not in the user's folder until a person has merged it.
fn change_report(change: &WorktreeChange) -> Value {
    let warnings: Vec<_> = change.warnings.iter().map(|warning| &warning.text).collect();
    json!({
        "status": change.status,
        "branch": change.branch,
        "size": change.size_text(),
        "checks": change.checks_text(),
        "blockers": change.blockers,
        "warnings": warnings,
        "pull_request": change.pull_request.as_ref().map(|pull_request| &pull_request.url),
    })
}

/// Whether an update says that a turn has ended, or that a person is asked.
fn may_end_the_wait(update: &Update) -> bool {
    let Update::Event(event) = update else { return false };
    matches!(event.data, EventData::TurnFinished(_) | EventData::InteractionOpened(_))
}
