//! A proxy before a forge. It records what passes, holds writes so that a test can kill Drover at them, and plays
//! outages.

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::body::Body;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::request::Parts;
use axum::http::{Method, Response, header};
use axum::serve::ListenerExt;
use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use crate::Gate;
use crate::http::client_builder;

/// How many exchanges a failing test prints.
const PRINTED: usize = 25;

/// A request that changes something on the forge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Write {
    Push,
    Open,
    Describe,
    /// Marks a pull ready, or makes it a draft.
    SetDraft,
    Reply,
    Merge,
    Close,
    DeleteBranch,
    Other,
}

/// What the proxy answers in the forge's place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outage {
    /// 503 to everything.
    Down,
    /// 401 to everything.
    ExpiredToken,
    /// 403 to each write of the API. Reading and git go on.
    MissingPermission,
    /// 429 to everything, with a `Retry-After` of this many seconds.
    RateLimit(u32),
}

/// One request, and the status of its response.
#[derive(Clone, Debug)]
pub struct Exchange {
    pub method: Method,
    /// With the query, if there is one.
    pub path: String,
    pub body: Bytes,
    pub write: Option<Write>,
    pub status: u16,
    pub at: Instant,
}

/// A write whose client waits. Once this is dropped, the client gets 502 if it is still there.
pub struct HeldWrite {
    pub write: Write,
    /// Whether the forge has done it. Otherwise the forge never sees it.
    pub is_done: bool,
    _release: oneshot::Sender<()>,
}

/// The proxy. It stops listening when dropped.
pub struct Proxy {
    url: String,
    shared: Arc<Shared>,
    _server: JoinSet<std::io::Result<()>>,
}

struct Shared {
    forge_url: String,
    client: reqwest::Client,
    script: Mutex<Script>,
}

#[derive(Default)]
struct Script {
    outage: Option<Outage>,
    /// Where held writes go. With none, or once the test has dropped its end, writes pass.
    holder: Option<mpsc::UnboundedSender<HeldWrite>>,
    /// Whether the latest write was held before the forge saw it, so that the next is its repetition.
    awaits_repetition: bool,
    /// What the response to the next push waits for.
    push_gate: Option<Gate>,
    exchanges: Vec<Exchange>,
}

impl Proxy {
    pub(super) async fn start(forge_url: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
        let url = format!("http://{}", listener.local_addr().expect("the proxy's address"));
        let client = client_builder().redirect(reqwest::redirect::Policy::none()).build().expect("an HTTP client");
        let shared = Arc::new(Shared { forge_url: forge_url.into(), client, script: Mutex::default() });
        let routes = Router::new().fallback(answer).layer(DefaultBodyLimit::disable()).with_state(shared.clone());
        let listener = listener.tap_io(|connection| connection.set_nodelay(true).unwrap_or_default());
        let mut server = JoinSet::new();
        server.spawn(axum::serve(listener, routes).into_future());
        Self { url, shared, _server: server }
    }

    /// `http://127.0.0.1:PORT`, with no path.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Plays an outage from now on, or ends it.
    pub fn play(&self, outage: Option<Outage>) {
        self.shared.script.lock().outage = outage;
    }

    /// Holds each write twice, until the receiver is dropped: first before the forge sees it, and then, when it is
    /// tried again, after the forge has done it.
    pub fn hold_writes(&self) -> mpsc::UnboundedReceiver<HeldWrite> {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.shared.script.lock().holder = Some(sender);
        receiver
    }

    /// Has the response to the next push wait at the gate that is returned. The forge has the commit by then.
    pub fn delay_next_push(&self) -> Gate {
        self.shared.script.lock().push_gate.insert(Gate::new()).clone()
    }

    /// Every request so far that the forge or an outage has answered, oldest first.
    pub fn exchanges(&self) -> Vec<Exchange> {
        self.shared.script.lock().exchanges.clone()
    }

    /// The writes that the forge has answered with success, oldest first.
    pub fn writes(&self) -> Vec<Write> {
        self.exchanges().iter().filter(|exchange| exchange.status < 300).filter_map(|exchange| exchange.write).collect()
    }

    pub(super) fn print_latest(&self) {
        let exchanges = self.exchanges();
        eprintln!("--- the forge's writes were {:?}, and its latest requests:", self.writes());
        for Exchange { method, path, status, .. } in &exchanges[exchanges.len().saturating_sub(PRINTED)..] {
            eprintln!("{status} {method} {path}");
        }
    }
}

async fn answer(State(shared): State<Arc<Shared>>, head: Parts, body: Bytes) -> Response<Body> {
    // In a task of its own, so that the forge finishes a write whose client is killed.
    tokio::spawn(async move { shared.relay(head, body).await }).await.expect("a response")
}

impl Shared {
    async fn relay(&self, head: Parts, body: Bytes) -> Response<Body> {
        let write = classify(&head, &body);
        let outage = self.script.lock().outage;
        if let Some(response) = outage.and_then(|outage| outage.response(write)) {
            self.record(&head, body, write, &response);
            return response;
        }
        let holder = self.script.lock().holder.clone().filter(|holder| !holder.is_closed());
        let (Some(write), Some(holder)) = (write, holder) else {
            return self.forward(&head, write, body).await;
        };
        let is_repetition = {
            let mut script = self.script.lock();
            script.awaits_repetition = !script.awaits_repetition;
            !script.awaits_repetition
        };
        if is_repetition {
            self.forward(&head, Some(write), body).await;
        }
        let (release, released) = oneshot::channel();
        holder.send(HeldWrite { write, is_done: is_repetition, _release: release }).ok();
        released.await.ok();
        refusal(502, "Bad Gateway")
    }

    /// The `Host` header is passed on, so that the forge's links lead to the proxy.
    async fn forward(&self, head: &Parts, write: Option<Write>, body: Bytes) -> Response<Body> {
        let mut headers = head.headers.clone();
        headers.remove(header::TRANSFER_ENCODING);
        headers.insert("x-forwarded-proto", header::HeaderValue::from_static("http"));
        let request = self.client.request(head.method.clone(), format!("{}{}", self.forge_url, head.uri));
        let relayed = async {
            let answer = request.headers(headers).body(body.clone()).send().await?;
            let (status, mut headers) = (answer.status(), answer.headers().clone());
            headers.remove(header::TRANSFER_ENCODING);
            let mut response = Response::new(Body::from(answer.bytes().await?));
            *response.status_mut() = status;
            *response.headers_mut() = headers;
            reqwest::Result::Ok(response)
        };
        let response = relayed.await.unwrap_or_else(|error| refusal(502, &error.to_string()));
        self.record(head, body, write, &response);
        let gate = self.script.lock().push_gate.take_if(|_| write == Some(Write::Push));
        if let Some(gate) = gate {
            gate.pass().await;
        }
        response
    }

    fn record(&self, head: &Parts, body: Bytes, write: Option<Write>, response: &Response<Body>) {
        self.script.lock().exchanges.push(Exchange {
            method: head.method.clone(),
            path: head.uri.to_string(),
            body,
            write,
            status: response.status().as_u16(),
            at: Instant::now(),
        });
    }
}

impl Outage {
    /// `None` for a request that this outage lets through.
    fn response(self, write: Option<Write>) -> Option<Response<Body>> {
        match (self, write) {
            (Self::Down, _) => Some(refusal(503, "Service Unavailable")),
            (Self::ExpiredToken, _) => Some(refusal(401, "Bad credentials")),
            (Self::MissingPermission, None | Some(Write::Push | Write::DeleteBranch)) => None,
            (Self::MissingPermission, Some(_)) => Some(refusal(403, "The token lacks a scope")),
            (Self::RateLimit(seconds), _) => {
                let mut response = refusal(429, "Too Many Requests");
                response.headers_mut().insert(header::RETRY_AFTER, seconds.into());
                Some(response)
            }
        }
    }
}

fn refusal(status: u16, message: &str) -> Response<Body> {
    let response = Response::builder().status(status).header(header::CONTENT_TYPE, "application/json");
    response.body(json!({"message": message}).to_string().into()).expect("a valid status")
}

/// Which write a request is, on any kind of forge. `None` if it only reads.
fn classify(head: &Parts, body: &[u8]) -> Option<Write> {
    if head.method == Method::GET || head.method == Method::HEAD {
        return None;
    }
    let json: Value = serde_json::from_slice(body).unwrap_or_default();
    let has = |fields: [&str; 2]| fields.iter().any(|field| json.get(field).is_some());
    Some(match head.uri.path().rsplit('/').next().unwrap_or_default() {
        "git-upload-pack" | "batch" => return None,
        // The first line is its length in four digits, the old commit, the new one, and the branch.
        "git-receive-pack" => match body.split(|byte| *byte == b' ').nth(1) {
            Some(new) if new.iter().all(|digit| *digit == b'0') => Write::DeleteBranch,
            _ => Write::Push,
        },
        "graphql" if json["query"].as_str()?.contains("mutation") => Write::SetDraft,
        "graphql" => return None,
        "pulls" | "merge_requests" => Write::Open,
        "merge" => Write::Merge,
        "comments" | "replies" | "reviews" | "notes" | "discussions" => Write::Reply,
        _ if has(["state", "state_event"]) => Write::Close,
        _ if has(["body", "description"]) => Write::Describe,
        _ if has(["title", "draft"]) => Write::SetDraft,
        _ => Write::Other,
    })
}
