//! The terminal app: a chat with one session at a time, through the public client alone.
//!
//! `chat` holds the state, and `event_loop` feeds it. A *job* is a request to the server that a typed line leads to. The
//! *prompt* is the interaction that is on the screen to be answered. A *picker* is a list to choose from.

mod attachments;
mod call;
mod chat;
mod children;
mod commands;
mod completion;
mod cost;
mod diff;
mod draw;
mod editor;
mod event_loop;
mod help;
mod history;
mod input;
mod jobs;
mod keys;
mod lines;
mod markdown;
mod menu;
mod mode;
mod picker;
mod progress;
mod prompt;
mod reports;
mod shell;
mod status;
mod status_line;
mod terminal;
mod text;
mod transcript;

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use anyhow::Result;
use clap::Args;
use drover_client::protocol::LeaveReason;

use self::chat::Chat;
use crate::{
    connect,
    exit::usage_error,
    flags::{folders, session::SessionFlags},
    leave::leave,
    screen::{self, short_id},
};

/// How long to wait, on leaving, for the last jobs to reach the server.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Args)]
#[command(after_help = "Examples:
  drover chat                Start a chat in this folder, as plain `drover` does
  drover chat --continue     Continue this folder's latest session
  drover chat --agent codex  Chat with Codex")]
pub struct ChatCommand {
    #[command(flatten)]
    session_flags: SessionFlags,
    /// Continue this folder's latest session
    #[arg(long = "continue")]
    latest: bool,
    /// Continue the session with this id
    #[arg(long, value_name = "ID", conflicts_with = "latest")]
    session: Option<String>,
}

impl ChatCommand {
    pub async fn run(self) -> Result<()> {
        if !io::stdin().is_terminal() || !io::stdout().is_terminal() {
            return Err(usage_error("the chat needs a terminal; in a script, use `drover run TASK`"));
        }
        let client = connect::client().await?;
        let mut chat = Chat { new_session: self.session_flags.session(&client)?, ..Chat::default() };
        chat.open(match self.session {
            Some(id) => Some(client.session(&id.into()).await?),
            None if self.latest => {
                Some(folders::latest_session(&client, chat.new_session.cwd.clone(), |_| true).await?)
            }
            None => None,
        });
        crate::first_run::before_chat(&client, &mut chat.new_session, chat.session.as_ref()).await?;
        chat.run(client.clone()).await?;
        let has_answered = tokio::time::timeout(FLUSH_TIMEOUT, chat.flush_jobs()).await.is_ok();
        if !has_answered {
            screen::warn("the server has not answered, so what you entered last may not have reached it");
        }
        if let Some(session) = &chat.session {
            if has_answered {
                leave(&client, &session.id, LeaveReason::PromptInputExit).await;
            }
            let still_running = if chat.transcript.is_busy() { "the turn continues; " } else { "" };
            screen::note(format_args!(
                "{still_running}to return, run `drover chat --session {}`",
                short_id(session.id.as_str())
            ));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    /// The session that the events of `crate::transcript::tests` belong to.
    pub fn session() -> Value {
        json!({
            "id": "s", "status": "idle", "cwd": "/work", "agent": "native", "mode": "auto", "environment": "local",
            "ancestors": [], "turns": 0, "turn_after": 0, "rewound": false, "hosts": [], "pinned": false,
            "usage": drover_client::protocol::Usage::default(), "state": "new", "detail": "", "project": "/work",
            "created_at": "2026-01-02T03:04:05Z", "updated_at": "2026-01-02T03:04:05Z",
        })
    }
}
