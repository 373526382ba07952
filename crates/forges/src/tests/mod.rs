//! The crate against a server that gives scripted answers, for what a forge does rarely or only when it is at fault.

mod calls;
mod dialects;
mod transfers;

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::Request;
use axum::response::IntoResponse;
use bytes::Bytes;
use drover_config::Settings;
use drover_protocol::ForgeRepository;
use http::{HeaderMap, HeaderName, StatusCode};
use parking_lot::Mutex;
use serde_json::Value;

use crate::{Forges, Repository};

const TOKEN: &str = "forge-token-4711";
const TIME: &str = "2026-01-02T03:04:05Z";

#[derive(Clone)]
struct Reply {
    status: StatusCode,
    headers: HeaderMap,
    body: Bytes,
}

#[derive(Clone)]
struct Received {
    /// The method, the path and the query.
    line: String,
    headers: HeaderMap,
    body: Bytes,
}

#[derive(Default)]
struct Script {
    /// The replies still to give, by the method and the end of the path. The last one is repeated.
    replies: HashMap<(String, String), Vec<Reply>>,
    received: Vec<Received>,
}

struct Server {
    url: String,
    script: Arc<Mutex<Script>>,
    forges: Forges,
}

fn reply(status: u16, body: impl ToString) -> Reply {
    Reply { status: status.try_into().unwrap(), headers: HeaderMap::new(), body: body.to_string().into() }
}

fn ok(body: impl ToString) -> Reply {
    reply(200, body)
}

impl Reply {
    fn with(mut self, name: &'static str, value: &str) -> Self {
        self.headers.insert(HeaderName::from_static(name), value.parse().unwrap());
        self
    }
}

impl Received {
    fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

impl Script {
    fn answer(&mut self, method: &str, path: &str) -> Reply {
        let fitting = self.replies.iter_mut().filter(|((own, end), _)| own == method && path.ends_with(end));
        match fitting.max_by_key(|((_, end), _)| end.len()) {
            Some((_, replies)) if replies.len() > 1 => replies.remove(0),
            Some((_, replies)) => replies[0].clone(),
            None => reply(404, ""),
        }
    }
}

impl Server {
    async fn start() -> Self {
        let script = Arc::<Mutex<Script>>::default();
        let shared = script.clone();
        let serve = move |request: Request| async move {
            let (head, body) = request.into_parts();
            let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
            let mut script = shared.lock();
            let reply = script.answer(head.method.as_str(), head.uri.path());
            script.received.push(Received {
                line: format!("{} {}", head.method, head.uri),
                headers: head.headers,
                body,
            });
            (reply.status, reply.headers, reply.body).into_response()
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(serve)).into_future());
        Self { url, script, forges: Forges::default() }
    }

    /// Scripts the replies to a method and the end of a path, such as `GET /pulls`.
    fn on(&self, route: &str, replies: impl IntoIterator<Item = Reply>) {
        let (method, end) = route.split_once(' ').unwrap();
        self.script.lock().replies.insert((method.into(), end.into()), replies.into_iter().collect());
    }

    /// The requests since this was last called.
    fn take(&self) -> Vec<Received> {
        std::mem::take(&mut self.script.lock().received)
    }

    async fn open(&self, kind: &str) -> Repository {
        self.open_with(kind, Some(TOKEN)).await.unwrap()
    }

    async fn open_with(&self, kind: &str, token: Option<&str>) -> crate::Result<Repository> {
        let entry = format!("[forges.work]\nkind = '{kind}'\nurl = '{}'\ntoken_env = 'FORGE'", self.url);
        let repository = ForgeRepository { forge: "work".into(), path: "owner/app".into() };
        self.forges.open(&Settings::parse(&entry, Default::default()), token.map(String::from), &repository).await
    }
}

/// Asserts that a result is an error whose kind and message, as `Debug` prints them, hold all these parts.
#[track_caller]
fn assert_fails<T>(result: crate::Result<T>, parts: &[&str]) {
    let error = format!("{:?}", result.err().expect("an error"));
    assert!(parts.iter().all(|part| error.contains(part)) && !error.contains(TOKEN), "{error}");
}
