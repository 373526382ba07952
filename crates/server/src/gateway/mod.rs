//! The gateway: a client of any dialect reaches any provider. Errors go back in the client's own dialect.
//!
//! A [`Caller`] is whoever a request's key stands for. A request from an external agent's tunnel carries an
//! [`AgentCredential`] instead. A continuation is a stored conversation, which a later request can name by its id.
//!
//! A conversation's `setup` is all of its request but the messages. `Framing` says whether a reply is sent whole or
//! streamed. `admit` checks the caller's spending limits. `provider_fallback_member` is a field of the request that
//! asks the provider to try other models.
//!
//! [`Incoming`] is the client's request as it was sent. It opens into a [`Prompt`], which is the same for all dialects,
//! and an encoder for the reply. The `exchange` is the provider's reply as it arrives, and a [`Relay`] passes that on.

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
use drover_runtime::{AgentCredential, Caller, Keys, Meter, Sessions};
use drover_store::{Continuation, Retention, Store};
use serde_json::json;

use self::relay::Relay;
use crate::extract::{Json, MAX_BODY_BYTES, bearer, discard, read_body};

/// How often old stored conversations are dropped. Storing a new one does that too.
const TRIM_EVERY: Duration = Duration::from_hours(1);

/// The routes whose bodies name the model.
const CALLS: [(&str, Dialect, Operation); 4] = [
    ("/v1/chat/completions", Dialect::Chat, Operation::Generate),
    ("/v1/responses", Dialect::Responses, Operation::Generate),
    ("/v1/messages", Dialect::Anthropic, Operation::Generate),
    ("/v1/messages/count_tokens", Dialect::Anthropic, Operation::CountTokens),
];

pub(crate) struct Gateway {
    pub config: Arc<Config>,
    pub router: Arc<Router>,
    pub keys: Arc<Keys>,
    pub meter: Arc<Meter>,
    pub store: Store,
    pub sessions: Sessions,
}

#[derive(Clone, Copy, PartialEq)]
enum Operation {
    Generate,
    CountTokens,
}

/// What the path of a model call says about it.
pub(crate) struct CallRoute {
    dialect: Dialect,
    operation: Operation,
    /// The model and the reply's framing, which Gemini puts in the URL and the other dialects in the body.
    from_url: Option<(String, Framing)>,
}

impl CallRoute {
    /// The route of a request to one of the fixed paths, which [`Gateway::serve`] can take with no router.
    pub fn of(request: &Request) -> Option<Self> {
        if request.method() != Method::POST {
            return None;
        }
        let &(_, dialect, operation) = CALLS.iter().find(|(path, ..)| request.uri().path() == *path)?;
        Some(Self { dialect, operation, from_url: None })
    }
}

pub(crate) fn router(gateway: Arc<Gateway>) -> axum::Router {
    let mut router = axum::Router::new();
    for (path, dialect, operation) in CALLS {
        let serve = move |State(gateway): State<Arc<Gateway>>, request: Request| {
            gateway.serve(CallRoute { dialect, operation, from_url: None }, request)
        };
        router = router.route(path, post(serve));
    }
    router
        .route("/v1/models", get(catalog::list))
        .route("/v1beta/models", get(catalog::list))
        .route("/v1/models/{*model}", get(catalog::get_one).post(gemini))
        .route("/v1beta/models/{*model}", get(catalog::get_one).post(gemini))
        .route("/v1/{*rest}", any(unknown))
        .route("/v1beta/{*rest}", any(unknown))
        .method_not_allowed_fallback(unknown)
        .with_state(gateway)
}

/// Serves a Gemini call, whose path ends in `MODEL:VERB`.
async fn gemini(State(gateway): State<Arc<Gateway>>, request: Request) -> Response {
    let model_and_verb = model_in(request.uri());
    let is_sse = query(request.uri(), "alt").is_some_and(|alt| alt == "sse");
    let stream_framing = if is_sse { Framing::Events } else { Framing::Array };
    let (model, framing, operation) = match model_and_verb.rsplit_once(':') {
        Some((model, "generateContent")) => (model, Framing::Whole, Operation::Generate),
        Some((model, "streamGenerateContent")) => (model, stream_framing, Operation::Generate),
        Some((model, "countTokens")) => (model, Framing::Whole, Operation::CountTokens),
        _ => return unknown(State(gateway), request).await,
    };
    let route = CallRoute { dialect: Dialect::Gemini, operation, from_url: Some((model.to_owned(), framing)) };
    gateway.serve(route, request).await
}

/// Answers any other request under the gateway's paths: with 404, or with 401 if it has no good key.
async fn unknown(State(gateway): State<Arc<Gateway>>, request: Request) -> Response {
    let (parts, body) = request.into_parts();
    discard(body);
    let mut error = Error::invalid(format!("the gateway does not support {} {}", parts.method, parts.uri.path()));
    error.status = Some(StatusCode::NOT_FOUND);
    refuse(&gateway.authenticate(&parts).await.err().unwrap_or(error), dialect_of(&parts))
}

impl Gateway {
    pub async fn serve(self: Arc<Self>, route: CallRoute, request: Request) -> Response {
        let dialect = route.dialect;
        self.try_serve(route, request).await.unwrap_or_else(|error| refuse(&error, dialect))
    }

    async fn try_serve(self: Arc<Self>, route: CallRoute, request: Request) -> Result<Response, Error> {
        let (parts, body) = request.into_parts();
        let caller = match self.authenticate(&parts).await {
            Ok(caller) => caller,
            Err(error) => {
                discard(body);
                return Err(error);
            }
        };
        let mut body = read_body(body, MAX_BODY_BYTES).await.map_err(|problem| match problem.status {
            StatusCode::PAYLOAD_TOO_LARGE => Error::new(Kind::TooLarge, problem.detail),
            _ => Error::invalid(problem.detail),
        })?;
        // Only an external agent's request has one.
        let agent_credential = parts.extensions.get::<Arc<AgentCredential>>();
        if let Some(credential) = agent_credential
            && let Some(masked) = Box::pin(credential.mask(&body)).await.map_err(unavailable)?
        {
            body = masked.into();
        }
        let mut incoming = match &route.from_url {
            Some((model, framing)) => Incoming::gemini(model, *framing, body),
            None => Incoming::parse(route.dialect, &parts.headers, body),
        }?;
        let mut settings = self.config.current();
        let model = incoming.model().to_owned();
        // Counting costs nothing, so a spent budget does not stop it.
        match agent_credential {
            _ if route.operation == Operation::CountTokens => caller.check_model(&model),
            Some(credential) => Box::pin(self.sessions.admit(credential, &self.meter, &settings, &model)).await,
            None => self.meter.admit(&settings, &caller, &model).await,
        }?;
        // Only a key that may use every model `allows("*")`.
        if let Some(member) = incoming.provider_fallback_member()
            && !caller.allows("*")
        {
            let message = format!("a key that is limited to chosen models may not name others in {member:?}");
            return Err(Error::new(Kind::Forbidden, message));
        }
        self.load_conversation(&settings, &caller, &mut incoming).await?;
        let (mut prompt, encoder) = incoming.open()?;
        if route.operation == Operation::CountTokens {
            return Box::pin(self.count(&settings, route.dialect, &model, &mut prompt)).await;
        }
        prompt.reply_options.is_for_agent = agent_credential.is_some();
        let input_tokens = prompt.estimate_tokens();
        let exchange = loop {
            let failure = {
                let usage_if_abandoned =
                    |waited| self.router.usage_of_abandoned_call(&settings, &model, input_tokens, waited);
                // Pinned here, or the meter's future would hold a second copy of it.
                let call = std::pin::pin!(self.router.send(&settings, &model, &mut prompt));
                match self.meter.track(&caller, call, usage_if_abandoned).await {
                    Ok(exchange) => break exchange,
                    Err(failure) => failure,
                }
            };
            // An agent's call is held for as long as its session waits out an outage.
            let Some(credential) = agent_credential else { return Err(failure.error) };
            Box::pin(self.sessions.wait_to_retry(credential, failure)).await?;
            settings = self.config.current();
            Box::pin(self.sessions.admit(credential, &self.meter, &settings, &model)).await?;
        };
        if !exchange.warnings().is_empty()
            && let Some(credential) = agent_credential
        {
            let warnings = credential.new_warnings(exchange.warnings());
            Box::pin(self.sessions.warn_of_model_call(credential, warnings)).await;
        }
        // If set, a reply that a token limit has cut off ends in an error. Some agents would take it for a whole one.
        let needs_whole_reply = agent_credential.is_some_and(|credential| credential.needs_whole_replies);
        // An external agent runs each tool call as it arrives, so calls are held back until the reply has ended well.
        let holds_calls = agent_credential.is_some();
        Relay { gateway: self, caller, exchange, encoder, needs_whole_reply, holds_calls }.respond().await
    }

    /// Who is calling, by the first good token. A client may send several, as when an old variable is still set.
    async fn authenticate(&self, parts: &Parts) -> Result<Arc<Caller>, Error> {
        let in_query = query(&parts.uri, "key");
        let tokens = [
            bearer(&parts.headers),
            text(&parts.headers, "x-api-key"),
            text(&parts.headers, "x-goog-api-key"),
            in_query.as_deref(),
        ];
        let mut message = "no key was sent; create one with `drover keys create NAME`";
        for token in tokens {
            let Some(token) = token else { continue };
            let caller = match parts.extensions.get::<Arc<AgentCredential>>() {
                Some(credential) => {
                    bool::from(subtle::ConstantTimeEq::ct_eq(credential.token.as_bytes(), token.as_bytes()))
                        .then(|| credential.caller.clone())
                }
                None => self.keys.authenticate(token).await.map_err(unavailable)?,
            };
            if let Some(caller) = caller {
                return Ok(caller);
            }
            message =
                "this is not one of Drover's keys, or it has been revoked; create one with `drover keys create NAME`";
        }
        Err(Error::new(Kind::Unauthorized, message))
    }

    /// If the request continues a stored conversation, puts that conversation before its messages.
    async fn load_conversation(
        &self,
        settings: &Settings,
        caller: &Caller,
        incoming: &mut Incoming,
    ) -> Result<(), Error> {
        let Some(id) = incoming.previous_reply_id()? else { return Ok(()) };
        let stored = self.store.continuation(caller.id(), &id, retention(settings), Timestamp::now()).await;
        let Continuation { setup, messages } = match stored.map_err(unavailable)? {
            Some(stored) if incoming.could_continue(&id) => stored,
            _ => return Err(incoming.not_found(&id)),
        };
        incoming.resume(&Transcript { setup, messages }, MAX_BODY_BYTES)
    }

    /// Stores a conversation, so that a later request can continue it. If this fails, that request is told to send it all.
    async fn store_conversation(&self, caller: &Caller, id: String, Transcript { setup, messages }: Transcript) {
        let continuation = Continuation { setup, messages };
        let keep = retention(&self.config.current());
        if let Err(error) = self.store.put_continuation(caller.id(), id, continuation, keep, Timestamp::now()).await {
            tracing::warn!("cannot store a conversation: {error}");
        }
    }

    /// A background task that drops the stored conversations that are too old.
    pub async fn keep_trimming(self: Arc<Self>) {
        loop {
            if let Err(error) = self.store.trim_continuations(retention(&self.config.current()), Timestamp::now()).await
            {
                tracing::warn!("cannot drop old conversations: {error}");
            }
            tokio::time::sleep(TRIM_EVERY).await;
        }
    }

    /// Counts a prompt's tokens, or estimates them if the provider cannot.
    async fn count(
        &self,
        settings: &Settings,
        dialect: Dialect,
        model: &str,
        prompt: &mut Prompt,
    ) -> Result<Response, Error> {
        let counted = self.router.count_tokens(settings, model, prompt).await.map_err(|failure| failure.error)?;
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

/// An error response in the client's dialect.
fn refuse(error: &Error, dialect: Dialect) -> Response {
    error.response(dialect).map(Body::from)
}

fn unavailable(cause: impl ToString) -> Error {
    let mut error = Error::new(Kind::Transient, cause.to_string());
    error.status = Some(StatusCode::SERVICE_UNAVAILABLE);
    error
}

/// The client's dialect, on a route that several share. It is told from the headers that each SDK sends.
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

/// The part of the path after `/models/`, decoded.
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
