//! The gateway: a client of any dialect reaches any provider. Errors go back in the client's own dialect.

mod catalog;
mod relay;

use std::{sync::Arc, time::Duration};

use axum::{
    body::Body,
    extract::{Request, State},
    http::{Method, StatusCode, Uri, header::HeaderMap, request::Parts},
    response::{IntoResponse, Response},
    routing::{any, get, post},
};
use drover_config::{Config, Settings};
use drover_models::{Dialect, Error, Framing, Incoming, Kind, Prompt, Router, Transcript};
use drover_protocol::Timestamp;
use drover_runtime::{Caller, Keys, Meter, Pass, Sessions};
use drover_store::{Continuation, Retention, Store};
use serde_json::json;

use self::relay::Relay;
use crate::{
    extract::{Json, MAX_BODY_BYTES, discard, read},
    guard::bearer,
};

/// How often stored conversations are checked for their age, when no new one causes that.
const TRIM_EVERY: Duration = Duration::from_hours(1);

/// The routes whose bodies name the model: each with its dialect, and whether it only counts.
const CALLS: [(&str, Dialect, bool); 4] = [
    ("/v1/chat/completions", Dialect::Chat, false),
    ("/v1/responses", Dialect::Responses, false),
    ("/v1/messages", Dialect::Anthropic, false),
    ("/v1/messages/count_tokens", Dialect::Anthropic, true),
];

pub(crate) struct Gateway {
    pub config: Arc<Config>,
    pub router: Arc<Router>,
    pub keys: Arc<Keys>,
    pub meter: Arc<Meter>,
    pub store: Store,
    pub sessions: Sessions,
}

/// What a request's route says of it.
pub(crate) struct Route {
    dialect: Dialect,
    counts: bool,
    /// Gemini's URLs also hold what the other dialects put in the body.
    named: Option<(String, Framing)>,
}

impl Route {
    /// If it is a call that [`Gateway::serve`] can take with no router.
    pub fn of(request: &Request) -> Option<Self> {
        let call = CALLS.iter().find(|(path, ..)| request.method() == Method::POST && request.uri().path() == *path);
        call.map(|&(_, dialect, counts)| Self { dialect, counts, named: None })
    }
}

pub(crate) fn router(gateway: Arc<Gateway>) -> axum::Router {
    let call = |router: axum::Router<_>, &(path, dialect, counts)| {
        let serve = move |State(gateway): State<Arc<Gateway>>, request: Request| {
            gateway.serve(Route { dialect, counts, named: None }, request)
        };
        router.route(path, post(serve))
    };
    CALLS
        .iter()
        .fold(axum::Router::new(), call)
        .route("/v1/models", get(catalog::list))
        .route("/v1beta/models", get(catalog::list))
        .route("/v1/models/{*model}", get(catalog::one).post(gemini))
        .route("/v1beta/models/{*model}", get(catalog::one).post(gemini))
        .route("/v1/{*rest}", any(unknown))
        .route("/v1beta/{*rest}", any(unknown))
        .method_not_allowed_fallback(unknown)
        .with_state(gateway)
}

async fn gemini(State(gateway): State<Arc<Gateway>>, request: Request) -> Response {
    let named = model_in(request.uri());
    let is_sse = query(request.uri(), "alt").is_some_and(|alt| alt == "sse");
    let (model, framing, counts) = match named.rsplit_once(':') {
        Some((model, "generateContent")) => (model, Framing::Whole, false),
        Some((model, "streamGenerateContent")) => (model, if is_sse { Framing::Events } else { Framing::Array }, false),
        Some((model, "countTokens")) => (model, Framing::Whole, true),
        _ => return unknown(State(gateway), request).await,
    };
    gateway.serve(Route { dialect: Dialect::Gemini, counts, named: Some((model.to_owned(), framing)) }, request).await
}

async fn unknown(State(gateway): State<Arc<Gateway>>, request: Request) -> Response {
    let (parts, body) = request.into_parts();
    discard(body);
    let mut error = Error::invalid(format!("the gateway does not serve {} {}", parts.method, parts.uri.path()));
    error.status = Some(StatusCode::NOT_FOUND);
    refuse(&gateway.caller(&parts).await.err().unwrap_or(error), dialect_of(&parts))
}

impl Gateway {
    pub async fn serve(self: Arc<Self>, route: Route, request: Request) -> Response {
        let dialect = route.dialect;
        self.try_serve(route, request).await.unwrap_or_else(|error| refuse(&error, dialect))
    }

    async fn try_serve(self: Arc<Self>, route: Route, request: Request) -> Result<Response, Error> {
        let (parts, body) = request.into_parts();
        let caller = match self.caller(&parts).await {
            Ok(caller) => caller,
            Err(error) => {
                discard(body);
                return Err(error);
            }
        };
        let body = read(body, MAX_BODY_BYTES).await.map_err(|problem| match problem.status {
            StatusCode::PAYLOAD_TOO_LARGE => Error::new(Kind::TooLarge, problem.detail),
            _ => Error::invalid(problem.detail),
        })?;
        let mut incoming = match &route.named {
            Some((model, framing)) => Incoming::gemini(model, *framing, body),
            None => Incoming::parse(route.dialect, &parts.headers, body),
        }?;
        let (settings, model) = (self.config.current(), incoming.model().to_owned());
        // Counting costs nothing, so a spent budget does not stop it.
        match parts.extensions.get::<Arc<Pass>>() {
            _ if route.counts => caller.permit(&model),
            Some(pass) => Box::pin(self.sessions.admit(pass, &self.meter, &settings, &model)).await,
            None => self.meter.admit(&settings, &caller, &model).await,
        }?;
        if let Some(member) = incoming.own_fallbacks().filter(|_| !caller.allows("*")) {
            let message = format!("a key that is limited to chosen models may not name others in {member:?}");
            return Err(Error::new(Kind::Forbidden, message));
        }
        self.resume(&settings, &caller, &mut incoming).await?;
        let (mut prompt, answer) = incoming.open()?;
        if route.counts {
            return Box::pin(self.count(&settings, route.dialect, &model, &mut prompt)).await;
        }
        let input = prompt.estimate_tokens();
        let abandoned = |waited| self.router.abandoned(&settings, &model, input, waited);
        let exchange = {
            // Pinned here, or the meter's future would hold a second copy of it.
            let call = std::pin::pin!(self.router.send(&settings, &model, &mut prompt));
            self.meter.track(&caller, call, abandoned).await.map_err(|failure| failure.error)?
        };
        let needs_whole_reply = parts.extensions.get::<Arc<Pass>>().is_some_and(|pass| pass.needs_whole_replies);
        let holds_calls = parts.extensions.get::<Arc<Pass>>().is_some();
        Relay { gateway: self, caller, exchange, answer, needs_whole_reply, holds_calls }.respond().await
    }

    /// A client may send several, as when a variable that it no longer needs is still set.
    async fn caller(&self, parts: &Parts) -> Result<Arc<Caller>, Error> {
        let in_query = query(&parts.uri, "key");
        let tokens = [
            bearer(&parts.headers),
            text(&parts.headers, "x-api-key"),
            text(&parts.headers, "x-goog-api-key"),
            in_query.as_deref(),
        ];
        let mut message = "no key was sent; `drover keys create NAME` makes one";
        for token in tokens {
            let Some(token) = token else { continue };
            let caller = match parts.extensions.get::<Arc<Pass>>() {
                Some(pass) => bool::from(subtle::ConstantTimeEq::ct_eq(pass.token.as_bytes(), token.as_bytes()))
                    .then(|| pass.caller.clone()),
                None => self.keys.authenticate(token).await.map_err(own_fault)?,
            };
            if let Some(caller) = caller {
                return Ok(caller);
            }
            message = "this is not one of Drover's keys, or it has been revoked; `drover keys create NAME` makes one";
        }
        Err(Error::new(Kind::Unauthorized, message))
    }

    async fn resume(&self, settings: &Settings, caller: &Caller, incoming: &mut Incoming) -> Result<(), Error> {
        let Some(id) = incoming.previous()? else { return Ok(()) };
        let stored = self.store.continuation(caller.id(), &id, retention(settings), Timestamp::now()).await;
        let stored = stored.map_err(own_fault)?.filter(|_| incoming.could_continue(&id));
        let Continuation { setup, messages } = stored.ok_or_else(|| incoming.not_found(&id))?;
        incoming.resume(&Transcript { setup, messages }, MAX_BODY_BYTES)
    }

    /// If this fails the reply is still good: its continuation is told to replay.
    async fn remember(&self, caller: &Caller, id: String, Transcript { setup, messages }: Transcript) {
        let (continuation, keep) = (Continuation { setup, messages }, retention(&self.config.current()));
        if let Err(error) = self.store.put_continuation(caller.id(), id, continuation, keep, Timestamp::now()).await {
            tracing::warn!("cannot store a conversation: {error}");
        }
    }

    pub async fn keep_trimming(self: Arc<Self>) {
        loop {
            if let Err(error) = self.store.trim_continuations(retention(&self.config.current()), Timestamp::now()).await
            {
                tracing::warn!("cannot drop old conversations: {error}");
            }
            tokio::time::sleep(TRIM_EVERY).await;
        }
    }

    async fn count(
        &self,
        settings: &Settings,
        dialect: Dialect,
        model: &str,
        prompt: &mut Prompt,
    ) -> Result<Response, Error> {
        let counted = self.router.count(settings, model, prompt).await.map_err(|failure| failure.error)?;
        let name = if dialect == Dialect::Gemini { "totalTokens" } else { "input_tokens" };
        let estimated = counted.is_none().then_some([("x-drover-estimated", "true")]);
        Ok((estimated, Json(json!({name: counted.unwrap_or_else(|| prompt.estimate_tokens())}))).into_response())
    }
}

fn retention(settings: &Settings) -> Retention {
    Retention {
        age: settings.gateway.continuation_age,
        bytes: settings.gateway.continuation_mib.saturating_mul(1 << 20),
    }
}

fn refuse(error: &Error, dialect: Dialect) -> Response {
    error.response(dialect).map(Body::from)
}

fn own_fault(cause: impl ToString) -> Error {
    let mut error = Error::new(Kind::Transient, cause.to_string());
    error.status = Some(StatusCode::SERVICE_UNAVAILABLE);
    error
}

/// For routes that several dialects share, from the way in which each SDK introduces itself.
fn dialect_of(parts: &Parts) -> Dialect {
    let has = |name| parts.headers.contains_key(name);
    if parts.uri.path().starts_with("/v1beta") || has("x-goog-api-key") || query(&parts.uri, "key").is_some() {
        Dialect::Gemini
    } else if has("anthropic-version") || has("x-api-key") {
        Dialect::Anthropic
    } else {
        Dialect::Chat
    }
}

fn model_in(uri: &Uri) -> String {
    let encoded = uri.path().split_once("/models/").map_or("", |(_, model)| model);
    percent_encoding::percent_decode_str(encoded).decode_utf8_lossy().into_owned()
}

fn query(uri: &Uri, name: &str) -> Option<String> {
    url::form_urlencoded::parse(uri.query()?.as_bytes())
        .find(|(key, _)| key == name)
        .map(|(_, value)| value.into_owned())
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(headers.get(name)?.to_str().ok()?.trim())
}
