//! JSON-RPC, as Codex, ACP and MCP speak it.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{driver::Out, json::read};

const VERSION: &str = "2.0";

/// The id of an agent's request: a string or a number, which is only ever sent back. Its JSON is the request's key.
pub(crate) type Id = Value;

/// One message from an agent. Its parameters or its result are read once the method is known.
pub(crate) enum Message {
    Request(Request),
    Notification {
        method: String,
        params: Value,
    },
    /// A reply to one of the driver's requests, whose ids are strings. An error is given as text.
    Reply {
        id: String,
        result: Result<Value, String>,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Request {
    pub id: Id,
    pub method: String,
    #[serde(default)]
    pub params: Value,
}

/// The fields of any JSON-RPC message. Which of them are present decides its kind.
#[derive(Deserialize)]
struct Envelope {
    id: Option<Id>,
    method: Option<String>,
    #[serde(default)]
    params: Value,
    #[serde(default)]
    result: Value,
    error: Option<Value>,
}

impl Message {
    /// Gives `None` for a line that is not JSON-RPC.
    pub fn parse(line: &Value) -> Option<Self> {
        let Envelope { id, method, params, result, error } = read(line).ok()?;
        match (method, id) {
            (Some(method), Some(id)) => Some(Self::Request(Request { id, method, params })),
            (Some(method), None) => Some(Self::Notification { method, params }),
            (None, Some(Value::String(id))) => {
                let result = match error {
                    Some(error) => Err(describe_error(&error)),
                    None => Ok(result),
                };
                Some(Self::Reply { id, result })
            }
            (None, _) => None,
        }
    }
}

fn describe_error(error: &Value) -> String {
    #[derive(Deserialize)]
    struct Error {
        message: String,
        data: Option<Value>,
    }
    match read(error) {
        Ok(Error { message, data: Some(data) }) => format!("{message} ({data})"),
        Ok(Error { message, data: None }) => message,
        Err(_) => error.to_string(),
    }
}

/// Why a request is refused. The texts are fixed or quote only the request, so they cannot leak anything to the agent.
#[derive(Debug)]
pub(crate) enum Refusal {
    /// The request does not fit its type.
    Unreadable(serde_json::Error),
    /// The request fits its type, but makes no sense.
    Invalid(&'static str),
    Unsupported,
    /// The request is understood, but Drover cannot carry it out.
    Failed(&'static str),
}

impl From<serde_json::Error> for Refusal {
    fn from(error: serde_json::Error) -> Self {
        Self::Unreadable(error)
    }
}

impl Refusal {
    fn code(&self) -> i32 {
        match self {
            Self::Unreadable(_) | Self::Invalid(_) => -32602,
            Self::Unsupported => -32601,
            Self::Failed(_) => -32603,
        }
    }

    pub fn message(&self) -> String {
        match self {
            Self::Unreadable(error) => format!("the request cannot be read: {error}"),
            Self::Invalid(why) | Self::Failed(why) => (*why).to_owned(),
            Self::Unsupported => "method not found".to_owned(),
        }
    }

    /// Warns the user if the request could not be read, since the agent and Drover then disagree about the protocol.
    pub fn warn(&self, request: &str, out: &mut Out) {
        if let Self::Unreadable(error) = self {
            out.warn_unreadable(request, error);
        }
    }
}

impl Request {
    pub fn refuse(&self, refusal: &Refusal, out: &mut Out) {
        refusal.warn(&self.method, out);
        out.send(error_reply(&self.id, refusal));
    }
}

pub(crate) fn request(id: &str, method: &str, params: impl Serialize) -> Value {
    json!({"jsonrpc": VERSION, "id": id, "method": method, "params": params})
}

pub(crate) fn notification(method: &str, params: impl Serialize) -> Value {
    json!({"jsonrpc": VERSION, "method": method, "params": params})
}

pub(crate) fn reply(id: &Id, result: impl Serialize) -> Value {
    json!({"jsonrpc": VERSION, "id": id, "result": result})
}

pub(crate) fn error_reply(id: &Id, refusal: &Refusal) -> Value {
    json!({"jsonrpc": VERSION, "id": id, "error": {"code": refusal.code(), "message": refusal.message()}})
}
