//! `drover acp`: Drover as an agent of the Agent Client Protocol, version 1, for editors. Each ACP session is one of
//! Drover's sessions.

mod commands;
mod editor;
mod files;
mod follow;
mod interactions;
mod methods;
mod params;
mod servers;
mod updates;

use std::sync::Arc;

use agent_client_protocol_schema::v1::{Error, ErrorCode};
use anyhow::Result;
use clap::Args;
use drover_client::protocol::Mode;
use serde::Deserialize;
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    sync::Mutex,
};

use self::{
    editor::Editor,
    methods::{Defaults, Methods, OrderGuard},
};
use crate::{exit::is_usage_error, flags::values::parse_choice, screen::warn};

const MAX_LINE_BYTES: u64 = 64 << 20;

#[derive(Args)]
pub struct Acp {
    /// The agent for new sessions [default: native]
    #[arg(long)]
    agent: Option<String>,
    /// The model for new sessions: provider/model, or an alias
    #[arg(long)]
    model: Option<String>,
    /// What new sessions may do without approval: read-only, plan, ask, auto or full
    #[arg(long, value_parser = parse_choice::<Mode>)]
    mode: Option<Mode>,
}

/// One line from the editor.
#[derive(Deserialize)]
#[serde(untagged)]
enum Message {
    Call(Call),
    Reply { id: Value, result: Option<Value> },
}

/// A request, or with no id a notification.
#[derive(Deserialize)]
struct Call {
    id: Option<Value>,
    method: String,
    #[serde(default)]
    params: Value,
}

impl Acp {
    /// Serves the editor until stdin closes. Turns that are open then go on in the server.
    pub async fn run(self) -> Result<()> {
        let editor = Arc::new(Editor::default());
        let defaults = Defaults { agent: self.agent, model: self.model, mode: self.mode };
        let methods = Arc::new(Methods::new(defaults, editor.clone()));
        let order = Arc::new(Mutex::new(()));
        let mut stdin = BufReader::new(tokio::io::stdin());
        let mut line = Vec::new();
        while (&mut stdin).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await? > 0 {
            match serde_json::from_slice(&line) {
                Ok(Message::Call(call)) => {
                    // A cancel that overtook its prompt would find nothing to interrupt.
                    let is_ordered = matches!(call.method.as_str(), "session/prompt" | "session/cancel");
                    let guard = if is_ordered { Some(order.clone().lock_owned().await) } else { None };
                    tokio::spawn(serve(methods.clone(), editor.clone(), call, guard));
                }
                Ok(Message::Reply { id, result }) => {
                    if let Some(id) = id.as_u64() {
                        editor.on_reply(id, result).await;
                    }
                }
                Err(_) if line.trim_ascii().is_empty() => {}
                Err(_) => {
                    let error = Error::new(ErrorCode::ParseError.into(), "the line is not a JSON-RPC message");
                    editor.reply(&Value::Null, Err(error));
                }
            }
            line.clear();
        }
        methods.leave_sessions().await;
        Ok(())
    }
}

/// Carries out one call, and replies unless it is a notification. `order` is held until the call has reached the
/// server. A *usage error* is one that the caller can fix by changing the arguments or the settings.
async fn serve(methods: Arc<Methods>, editor: Arc<Editor>, call: Call, order: Option<OrderGuard>) {
    let outcome = methods.call(&call.method, &call.params, order).await;
    let Some(id) = call.id else {
        if let Err(error) = outcome
            && is_usage_error(&error)
        {
            warn(format!("the editor's {} is ignored: {error:#}", call.method));
        }
        return;
    };
    let result = match outcome {
        Ok(Some(result)) => Ok(result),
        Ok(None) => Err(Error::new(ErrorCode::MethodNotFound.into(), "method not found")),
        Err(error) => {
            let code = if is_usage_error(&error) { ErrorCode::InvalidParams } else { ErrorCode::InternalError };
            Err(Error::new(code.into(), format!("{error:#}")))
        }
    };
    let answer = result.as_ref().ok().cloned();
    editor.reply(&id, result);
    if let Some(answer) = answer {
        methods.after_reply(&call.method, &call.params, &answer).await;
    }
}
