//! Hands a provider's reply on to the client. When the client hangs up this is dropped, and the request with it.
//!
//! A [`Caller`] is whoever the request's key stands for. The [`Decoder`] holds what has been read of the provider's
//! reply so far, and [`Stop`] is why that reply ended.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    body::Body,
    http::{HeaderMap, HeaderValue, header},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use drover_models::{Answer, Decoder, Error, Framing, Stop};
use drover_runtime::{Caller, MeteredReply};
use futures_util::stream;
use tokio::time::{Instant, timeout_at};

use super::Gateway;

/// The longest that a client hears nothing while the model is silent.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
/// How many of the ignored fields of a request `x-drover-ignored` names.
const MAX_IGNORED: usize = 20;
/// How many `x-drover-warning` headers a reply has at most.
const MAX_WARNINGS: usize = 8;

pub(super) struct Relay {
    pub gateway: Arc<Gateway>,
    pub caller: Arc<Caller>,
    /// The provider's reply, which is decoded as it arrives and metered when it is dropped.
    pub exchange: MeteredReply,
    /// Encodes the reply in the client's dialect. Its framing says whether that is streamed.
    pub encoder: Answer,
    /// Whether a stream that a limit on tokens cuts off must end with an error.
    pub needs_whole_reply: bool,
    /// Whether tool calls are held back until the reply has ended well. An external agent runs each call as it arrives.
    pub holds_calls: bool,
}

impl Relay {
    pub async fn respond(mut self) -> Result<Response, Error> {
        let headers = self.headers();
        if self.encoder.framing() != Framing::Whole {
            // The stream's state is the relay, or `None` once the last chunk has been sent.
            let chunks = stream::unfold(Some(self), async |relay| {
                let mut relay = relay?;
                let (chunk, is_last) = relay.next().await;
                Some((Ok::<_, Infallible>(chunk), (!is_last).then_some(relay)))
            });
            return Ok((headers, Body::from_stream(chunks)).into_response());
        }
        // `advance` reads more of the reply, and gives false at its end.
        while self.exchange.advance().await.map_err(|failure| failure.error)? {}
        let decoder = self.exchange.decoder();
        if self.holds_calls && decoder.has_call() && decoder.reply().stop == Stop::Refusal {
            return Err(refusal(decoder));
        }
        Ok((headers, Body::from(self.write().await)).into_response())
    }

    fn headers(&mut self) -> HeaderMap {
        let mut headers = HeaderMap::new();
        if self.encoder.framing() == Framing::Events {
            headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
            headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache"));
            headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
        } else {
            headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        // A provider's support asks for these ids.
        for name in ["request-id", "x-request-id"] {
            if let Some(id) = self.exchange.headers().get(name) {
                headers.insert(name, id.clone());
            }
        }
        let ignored = self.encoder.ignored_members(self.exchange.decoder()).filter(|name| name.len() <= 64);
        let ignored = ignored.take(MAX_IGNORED).collect::<Vec<_>>().join(", ");
        for (name, text) in [("x-drover-model", self.exchange.model()), ("x-drover-ignored", &ignored)] {
            if !text.is_empty()
                && let Ok(value) = HeaderValue::try_from(text)
            {
                headers.insert(name, value);
            }
        }
        for warning in self.exchange.warnings().iter().take(MAX_WARNINGS) {
            let text: String = warning.chars().map(|c| if c.is_ascii_graphic() { c } else { ' ' }).collect();
            if let Ok(value) = HeaderValue::try_from(text) {
                headers.append("x-drover-warning", value);
            }
        }
        headers
    }

    /// The next bytes of a stream, and whether they are the last.
    async fn next(&mut self) -> (Bytes, bool) {
        let keep_alive_at = Instant::now() + KEEP_ALIVE;
        loop {
            let decoder = self.exchange.decoder();
            if self.needs_whole_reply && decoder.is_done() && decoder.reply().stop == Stop::Length {
                let error = Error::invalid("the reply was cut off by a limit on tokens; send a message to continue");
                return (self.encoder.fail(decoder, &error), true);
            }
            let is_held = self.holds_calls && decoder.has_call();
            if is_held && decoder.is_done() && decoder.reply().stop == Stop::Refusal {
                let error = refusal(decoder);
                return (self.encoder.fail(decoder, &error), true);
            }
            if !is_held || decoder.is_done() {
                let chunk = self.write().await;
                let is_done = self.exchange.decoder().is_done();
                if is_done || !chunk.is_empty() {
                    return (chunk, is_done);
                }
            }
            match timeout_at(keep_alive_at, self.exchange.advance()).await {
                Ok(Ok(_)) => {}
                Ok(Err(failure)) => return (self.encoder.fail(self.exchange.decoder(), &failure.error), true),
                Err(_) => return (self.encoder.keep_alive(), false),
            }
        }
    }

    /// The bytes that are ready for the client. A finished conversation is stored first, since the client may continue at once.
    async fn write(&mut self) -> Bytes {
        // There is a transcript only once the reply is complete, and if the client wants the conversation stored.
        if let Some((id, transcript)) = self.encoder.transcript(self.exchange.decoder()) {
            self.gateway.store_conversation(&self.caller, id, transcript).await;
        }
        self.encoder.write(self.exchange.decoder())
    }
}

fn refusal(decoder: &Decoder) -> Error {
    Error::invalid(format!("the model refused to answer ({})", decoder.stop_detail().reason))
}
