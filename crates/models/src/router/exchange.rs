//! One request to one provider, and its reply as it arrives.
//!
//! A `Route` is the provider and model to ask, `Outgoing` is the encoded request, and `Rates` are the model's prices. A
//! `Failure` is an `Error` with advice on when to retry.

use std::sync::Arc;
use std::time::Duration;

use drover_config::Provider;
use futures_util::FutureExt;
use http::{HeaderMap, HeaderValue};
use reqwest::Response;
use tokio::time::{Instant, timeout, timeout_at};

use super::{Failure, Route};
use crate::catalog::{Rates, cost_of_call};
use crate::redaction::without_secrets_of;
use crate::transport::{Http, connection_error, read_body};
use crate::{Decoder, Dialect, Error, Outgoing, Reply, ReplyDelta, StopDetail, Usage};

const MAX_ERROR_BYTES: usize = 64 << 10;

/// How long the rest of a body may take once its meaning is known.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

const BYTES_PER_TOKEN: u64 = 4;

/// A reply that has begun. Dropping it cancels the request.
pub struct Exchange {
    provider: Arc<Provider>,
    model: String,
    /// The provider's key, held only to keep it out of errors.
    key: String,
    rates: Option<Rates>,
    headers: HeaderMap,
    /// The body that is being read, until the reply has ended.
    response: Option<Response>,
    decoder: Decoder,
    deadline: Instant,
    began: Instant,
    first_output: Option<Duration>,
    bytes_sent: u64,
    pub(super) warnings: Vec<String>,
}

/// What a call has used so far.
#[derive(Clone, Debug)]
pub struct CallUsage {
    /// The `provider/model` that answered.
    pub model: String,
    pub usage: Usage,
    /// In US dollars, if the price is known.
    pub cost: Option<f64>,
    pub first_output: Duration,
    pub latency: Duration,
}

impl Exchange {
    /// Sends a request, and reads until the model's first output. Until then, the caller can still fail over to another
    /// key or model.
    pub(super) async fn begin(
        http: &Http,
        route: &Route<'_>,
        key: Option<&str>,
        outgoing: Outgoing,
        rates: Option<Rates>,
    ) -> Result<Self, Error> {
        let Outgoing { url, headers, body, decoder } = outgoing;
        let provider = route.provider;
        let began = Instant::now();
        let bytes_sent = body.len() as u64;
        let dialect = Dialect::from(provider.api);
        let deadline = began + provider.first_token_timeout;
        let mut all = crate::transport::headers(provider, key)?;
        add_headers(&mut all, headers);
        let response = timeout_at(deadline, http.post(provider, &url, all, body)).await;
        let mut response = response.map_err(|_| timeout_error(provider, false))??;
        let status = response.status();
        let headers = std::mem::take(response.headers_mut());
        if status.is_redirection() {
            let place = headers.get("location").and_then(|place| place.to_str().ok()).unwrap_or("another address");
            return Err(Error::invalid(format!("it redirects to {place}; if that is right, change its base_url")));
        }
        if !status.is_success() {
            let body = timeout(DRAIN_TIMEOUT, read_body(response, MAX_ERROR_BYTES)).await.unwrap_or_default();
            return Err(Error::from_response(dialect, status, &headers, body));
        }

        let mut exchange = Self {
            provider: provider.clone(),
            model: route.name.to_owned(),
            key: key.unwrap_or_default().to_owned(),
            rates,
            headers,
            response: Some(response),
            decoder,
            deadline,
            began,
            first_output: None,
            bytes_sent,
            warnings: Vec::new(),
        };
        while !exchange.decoder.has_output() && exchange.read().await? {}
        Ok(exchange)
    }

    /// The next piece of text, reasoning or call, until the reply has ended.
    pub async fn next(&mut self) -> Result<Option<ReplyDelta>, Failure> {
        loop {
            if let Some(piece) = self.decoder.next_piece() {
                return Ok(Some(piece));
            }
            if !self.advance().await? {
                return Ok(None);
            }
        }
    }

    /// Gives the decoder more of the reply. False if there was no more. It is safe to cancel.
    pub async fn advance(&mut self) -> Result<bool, Failure> {
        self.read().await.map_err(|error| {
            Failure::from_error(&self.model, without_secrets_of(&self.provider, Some(self.key.as_str()), error))
        })
    }

    async fn read(&mut self) -> Result<bool, Error> {
        let Some(response) = &mut self.response else { return Ok(false) };
        let chunk = timeout_at(self.deadline, response.chunk()).await;
        let chunk = chunk.map_err(|_| self.stall_error())?;
        match chunk.map_err(|cause| connection_error(&self.provider, cause))? {
            None => {
                self.response = None;
                self.decoder.end()?;
            }
            Some(chunk) => {
                // `feed` says whether the bytes show that the model is at work. A proxy's keep-alive does not.
                if self.decoder.feed(chunk)? {
                    self.extend_deadline();
                } else if Instant::now() >= self.deadline {
                    // A timeout never fires while keep-alives are ready to be read.
                    return Err(self.stall_error());
                }
                if self.decoder.is_done()
                    && let Some(response) = self.response.take()
                {
                    drain_body(response);
                }
            }
        }
        Ok(true)
    }

    fn stall_error(&self) -> Error {
        Error { is_stalled: true, ..timeout_error(&self.provider, self.first_output.is_some()) }
    }

    fn extend_deadline(&mut self) {
        let now = Instant::now();

        if self.decoder.has_output() {
            self.first_output.get_or_insert(now - self.began);
            self.deadline = now + self.provider.stall_timeout;
        } else {
            self.deadline = now + self.provider.first_token_timeout;
        }
    }

    /// The `provider/model` that is answering.
    pub fn model(&self) -> &str {
        &self.model
    }

    /// What was left out of the request, or changed in it, so that the provider would take it.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The provider's response headers.
    pub fn headers(&self) -> &HeaderMap {
        &self.headers
    }

    pub fn decoder(&mut self) -> &mut Decoder {
        &mut self.decoder
    }

    pub fn reply(&self) -> Reply {
        self.decoder.reply()
    }

    pub fn stop_detail(&self) -> StopDetail {
        self.decoder.stop_detail()
    }

    /// What the call has used so far. Counts that the provider has not given are estimated, so that a reply cut short
    /// does not slip past a budget.
    pub fn call_usage(&self) -> CallUsage {
        let mut usage = self.decoder.usage();
        if usage.input == 0 {
            usage.input = self.bytes_sent / BYTES_PER_TOKEN;
        }
        if usage.output == 0 || !self.decoder.is_done() {
            // `draft.size()` is how many bytes the model has written so far.
            usage.output = usage.output.max((self.decoder.draft.size() as u64).div_ceil(BYTES_PER_TOKEN));
        }
        let latency = self.began.elapsed();
        CallUsage {
            model: self.model.clone(),
            cost: cost_of_call(&self.provider, self.rates, &usage),
            usage,
            first_output: self.first_output.unwrap_or(latency),
            latency,
        }
    }
}

/// Adds a request's own headers to its provider's. They override those, except that two lists of betas are joined.
fn add_headers(all: &mut HeaderMap, mut own: HeaderMap) {
    const BETAS: &str = "anthropic-beta";
    if let (Some(configured), Some(asked)) = (all.get(BETAS), own.get_mut(BETAS))
        && let Ok(both) = HeaderValue::from_bytes(&[configured.as_bytes(), asked.as_bytes()].join(&b','))
    {
        *asked = both;
    }
    all.extend(own);
}

/// Reads the rest of a body in the background. A connection returns to the pool only once its body has been read to the
/// end.
fn drain_body(mut response: Response) {
    if !matches!(response.chunk().now_or_never(), Some(Ok(None))) {
        tokio::spawn(timeout(DRAIN_TIMEOUT, read_body(response, MAX_ERROR_BYTES)));
    }
}

fn timeout_error(provider: &Provider, begun: bool) -> Error {
    let (what, span, setting) = match begun {
        true => ("the reply stalled for", provider.stall_timeout, "stall_seconds"),
        false => ("no reply started within", provider.first_token_timeout, "first_token_seconds"),
    };
    Error::transient(format!("{what} {span:?}; if the model is just slow, raise {setting} for the provider"))
}
