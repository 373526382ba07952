//! A local server that plays GitHub or GitLab, with real git behind it.
//!
//! Each request and response is held to the forge's API description. A *fault* is a departure from that, by the client
//! or by this server. It is printed at once, and fails the test.

mod description;
mod github;
mod gitlab;
mod people;
mod repository;
mod request;
mod site;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::{ForgeKind, REPOSITORY, User};
use description::Checked;
use repository::Repository;
use request::{Answer, Content, Request};
use site::Site;

/// How many requests the headers allow in an hour. A 304 is free.
const RATE_LIMIT: u64 = 5000;

pub(super) struct LocalForge {
    url: String,
    server: Arc<Server>,
    _task: JoinSet<std::io::Result<()>>,
}

struct Server {
    kind: ForgeKind,
    repository: Repository,
    site: Mutex<Site>,
    faults: Mutex<Vec<String>>,
    counted_requests: Mutex<u64>,
}

impl LocalForge {
    /// Starts one that keeps its empty repository in `folder`.
    pub(super) async fn start(kind: ForgeKind, folder: &Path) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
        let url = format!("http://{}", listener.local_addr().expect("the forge's address"));
        let repository = Repository::create(folder);
        let server = Arc::new(Server {
            kind,
            site: Mutex::new(Site::new(repository.clone())),
            repository,
            faults: Mutex::default(),
            counted_requests: Mutex::default(),
        });
        let routes = Router::new().fallback(answer).layer(DefaultBodyLimit::disable()).with_state(server.clone());
        let mut task = JoinSet::new();
        task.spawn(axum::serve(listener, routes).into_future());
        Self { url, server, _task: task }
    }
}

async fn answer(State(server): State<Arc<Server>>, head: Parts, body: Bytes) -> Response<Body> {
    // It waits for git.
    tokio::task::spawn_blocking(move || server.respond(&head, &body)).await.expect("a response")
}

impl Server {
    fn respond(&self, head: &Parts, body: &[u8]) -> Response<Body> {
        let user = user_of(&head.headers);
        if head.uri.path().starts_with(&format!("/{REPOSITORY}.git/")) {
            return self.serve_git(head, body, user);
        }
        let answer = self.serve_api(head, body, user).unwrap_or_else(|fault| {
            let fault = format!("{} {}: {fault}", head.method, head.uri);
            eprintln!("--- {:?}'s API description is NOT KEPT TO by {fault}", self.kind);
            self.faults.lock().push(fault.clone());
            Answer::refusal(400, &fault)
        });
        self.send(head, answer)
    }

    /// Anyone may fetch, and only a writer may push.
    fn serve_git(&self, head: &Parts, body: &[u8], user: Option<User>) -> Response<Body> {
        let is_push = head.uri.to_string().ends_with("git-receive-pack");
        let is_basic = header(&head.headers, "authorization").is_some_and(|value| value.starts_with("Basic "));
        let refusal = match user {
            _ if !is_push && !head.headers.contains_key("authorization") => None,
            Some(User::Owner | User::Bot) if is_basic => None,
            Some(_) if is_basic => is_push.then_some(403),
            _ => Some(401),
        };
        let Some(status) = refusal else {
            return self.repository.serve(head, body);
        };
        let response = Response::builder().status(status).header("www-authenticate", "Basic realm=\"git\"");
        response.body(Body::empty()).expect("a valid status")
    }

    fn serve_api(&self, head: &Parts, body: &[u8], user: Option<User>) -> Checked<Answer> {
        if let Some(id) = head.uri.path().strip_prefix(github::LOGS) {
            return Ok(self.site.lock().log(id).map_or_else(Answer::not_found, Answer::text));
        }
        let Some(user) = user else {
            return Ok(Answer::refusal(401, "Bad credentials"));
        };
        let mut request = Request::read(head, body, user)?;
        let is_github = self.kind == ForgeKind::Github;
        if is_github && !head.headers.contains_key("user-agent") {
            return Err("GitHub refuses a request with no User-Agent".into());
        }
        if is_github && head.method == Method::POST && request.path == "/api/graphql" {
            return github::graphql(&self.site, &request);
        }
        let (description, prefix) =
            if is_github { (&*github::DESCRIPTION, "/api/v3") } else { (&*gitlab::DESCRIPTION, "/api/v4") };
        let path = request.path.strip_prefix(prefix).ok_or(format!("the API is under {prefix}"))?;
        let operation = description.operation(head.method.as_str(), path)?;
        operation.check_request(&request.query, &request.body)?;
        request.arguments = operation.arguments.clone();

        let serve = if is_github { github::serve } else { gitlab::serve };
        let mut answer = serve(&mut self.site.lock(), operation.template, &request)?;
        if let Content::Json(body) = &mut answer.content {
            operation.complete_response(answer.status, body)?;
        }
        Ok(answer)
    }

    /// Adds an entity tag and the rate limit's headers, and leaves out a body that the client has.
    fn send(&self, head: &Parts, answer: Answer) -> Response<Body> {
        let (content_type, mut body) = match answer.content {
            Content::Json(json) => ("application/json; charset=utf-8", json.to_string()),
            Content::Text(text) => ("text/plain", text),
        };
        let mut response = Response::builder().status(answer.status).header("content-type", content_type);
        let mut is_counted = true;
        if head.method == Method::GET && answer.status == 200 {
            // It covers the link to the next page too, since a client cannot tell that one of these small pages is full.
            let mut hasher = DefaultHasher::new();
            (&body, &answer.headers).hash(&mut hasher);
            let tag = format!("W/\"{:x}\"", hasher.finish());
            if header(&head.headers, "if-none-match") == Some(&tag) {
                response = response.status(304);
                body.clear();
                is_counted = false;
            }
            response = response.header("etag", tag);
        }
        let mut used = self.counted_requests.lock();
        *used += u64::from(is_counted);
        let prefix = if self.kind == ForgeKind::Github { "x-ratelimit" } else { "ratelimit" };
        response = response
            .header(format!("{prefix}-limit"), RATE_LIMIT)
            .header(format!("{prefix}-remaining"), RATE_LIMIT.saturating_sub(*used))
            .header(format!("{prefix}-reset"), jiff::Timestamp::now().as_second() + 3600);
        for (name, value) in answer.headers {
            response = response.header(name, value);
        }
        response.body(body.into()).expect("a valid status and headers")
    }
}

/// It has no prefix by which it could be masked.
fn token_of(user: User) -> String {
    format!("5f1d7c90e2b34a68{}9b0e44d1", user.login())
}

/// The user whose token a request has.
fn user_of(headers: &HeaderMap) -> Option<User> {
    let token = match header(headers, "authorization").and_then(|value| value.split_once(' ')) {
        Some(("Basic", login)) => {
            String::from_utf8(BASE64_STANDARD.decode(login).ok()?).ok()?.split_once(':')?.1.to_owned()
        }
        Some((_, token)) => token.to_owned(),
        None => header(headers, "private-token")?.to_owned(),
    };
    User::ALL.into_iter().find(|user| token_of(*user) == token)
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}
