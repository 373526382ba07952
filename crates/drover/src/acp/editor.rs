//! The connection to the editor: JSON-RPC on stdout.

use std::{
    collections::HashMap,
    io::Write,
    sync::atomic::{AtomicBool, AtomicU64, Ordering},
};

use agent_client_protocol_schema::v1::{self as acp, SessionNotification, SessionUpdate};
use drover_client::protocol::SessionId;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::sync::{Mutex, oneshot};

use crate::screen::warn;

#[derive(Default)]
pub struct Editor {
    /// Whether the editor can show a form.
    pub takes_forms: AtomicBool,
    next_id: AtomicU64,
    /// The requests that wait for the editor's reply, by their ids.
    waiting: Mutex<HashMap<u64, oneshot::Sender<Option<Value>>>>,
}

impl Editor {
    fn send(&self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        // If the editor has gone, stdin closes too.
        drop(writeln!(std::io::stdout().lock(), "{message}"));
    }

    /// Replies to one of the editor's requests.
    pub fn reply(&self, id: &Value, result: Result<Value, acp::Error>) {
        self.send(match result {
            Ok(result) => json!({"id": id, "result": result}),
            Err(error) => json!({"id": id, "error": error}),
        });
    }

    pub fn update(&self, session: &SessionId, update: SessionUpdate) {
        let params = SessionNotification::new(acp_id(session), update);
        self.send(json!({"method": "session/update", "params": params}));
    }

    /// Makes a request. Gives `None` if the editor replies with an error, or with a result that cannot be read.
    pub async fn request<T: DeserializeOwned>(&self, method: &str, params: impl Serialize) -> Option<T> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (sender, receiver) = oneshot::channel();
        self.waiting.lock().await.insert(id, sender);
        self.send(json!({"id": id, "method": method, "params": params}));
        match serde_json::from_value(receiver.await.ok()??) {
            Ok(result) => Some(result),
            Err(error) => {
                warn(format!("the editor's reply to {method} cannot be read, so it is ignored: {error}"));
                None
            }
        }
    }

    /// Takes the editor's reply to a [`request`](Self::request). An error has no `result`.
    pub async fn on_reply(&self, id: u64, result: Option<Value>) {
        if let Some(sender) = self.waiting.lock().await.remove(&id) {
            drop(sender.send(result));
        }
    }
}

/// A session's id, as ACP's type.
pub fn acp_id(session: &SessionId) -> acp::SessionId {
    acp::SessionId::new(session.as_str())
}
