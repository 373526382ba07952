//! A server that keeps what is posted to it, for webhooks and push services.

use std::{collections::HashMap, sync::Arc};

use axum::{
    Router,
    http::{HeaderMap, StatusCode, Uri},
};
use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{net::TcpListener, task::JoinSet};

use crate::eventually;

#[derive(Clone, Debug)]
pub struct Received {
    pub path: String,
    pub headers: HashMap<String, String>,
    pub body: Bytes,
    /// `null` if the body is not JSON.
    pub json: Value,
}

/// Gives the status and the body for a request.
type Reply = Box<dyn Fn(&Received) -> (u16, &'static str) + Send>;

/// Answers each request, at first with 200. A request to the path `/hang` gets no answer.
pub struct Receiver {
    pub url: String,
    received: Arc<Mutex<Vec<Received>>>,
    reply: Arc<Mutex<Reply>>,
    _task: JoinSet<()>,
}

impl Receiver {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a port");
        let url = format!("http://{}", listener.local_addr().expect("an address"));
        let (received, mut task) = (Arc::<Mutex<Vec<_>>>::default(), JoinSet::new());
        let reply = Arc::new(Mutex::new(Box::new(|_: &Received| (200_u16, "")) as Reply));
        let (kept, wanted) = (received.clone(), reply.clone());
        let take = async move |uri: Uri, headers: HeaderMap, body: Bytes| {
            let headers = headers
                .iter()
                .map(|(name, value)| (name.to_string(), value.to_str().expect("text").to_owned()))
                .collect();
            let json = serde_json::from_slice(&body).unwrap_or_default();
            let request = Received { path: uri.path().to_owned(), headers, body, json };
            let (status, text) = wanted.lock()(&request);
            kept.lock().push(request);
            if uri.path() == "/hang" {
                std::future::pending::<()>().await;
            }
            (StatusCode::from_u16(status).expect("a status"), text)
        };
        task.spawn(async { axum::serve(listener, Router::new().fallback(take)).await.expect("a server") });
        Self { url, received, reply, _task: task }
    }

    pub fn answer_with(&self, status: u16) {
        self.answer_by(move |_| (status, ""));
    }

    pub fn answer_by(&self, reply: impl Fn(&Received) -> (u16, &'static str) + Send + 'static) {
        *self.reply.lock() = Box::new(reply);
    }

    pub fn all(&self, path: &str) -> Vec<Received> {
        self.received.lock().iter().filter(|request| request.path == path).cloned().collect()
    }

    /// Waits for the `number`th request to a path, from 1.
    pub async fn nth(&self, path: &str, number: usize) -> Received {
        eventually(&format!("request {number} to {path}"), async || self.all(path).into_iter().nth(number - 1)).await
    }
}
