//! Finding the server, and sending it a request, with retries if it restarts meanwhile.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, net::IpAddr};

use reqwest::header::{AUTHORIZATION, HeaderValue};
use reqwest::{Method, RequestBuilder, Response, Url, redirect};
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use crate::error::Cause;
use crate::{Error, Home};

const DEFAULT_OUTAGE_TIMEOUT: Duration = Duration::from_secs(30);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the server may send nothing. A live stream carries several keep-alives within this time.
const READ_TIMEOUT: Duration = Duration::from_secs(60);
const LONG_READ_TIMEOUT: Duration = Duration::from_mins(30);
const MIN_RETRY_DELAY: Duration = Duration::from_millis(20);
const MAX_RETRY_DELAY: Duration = Duration::from_millis(500);

/// A client of one server. It is cheap to clone, and clones share their connections.
///
/// Wherever a method takes the id of a session, an interaction or a process, a unique prefix will do.
#[derive(Clone, Debug)]
pub struct Client {
    http: reqwest::Client,
    location: ServerLocation,
    /// How long to wait for a server that has gone away.
    outage_timeout: Duration,
    /// Whether this client or a clone has ever reached the server.
    has_connected: Arc<AtomicBool>,
}

#[derive(Clone, Debug)]
enum ServerLocation {
    /// The server that holds this home. It is looked up for each request, since the next server may listen elsewhere.
    Local {
        home: Home,
        /// The token to send. With `None`, the owner's is read from the home.
        bearer: Option<HeaderValue>,
    },
    Remote {
        url: Url,
        bearer: HeaderValue,
    },
}

impl Client {
    /// The server at `DROVER_URL` with `DROVER_TOKEN`, or else the one in [`Home::from_env`].
    pub fn from_env() -> Result<Self, Error> {
        let variable = |name| env::var(name).ok().filter(|value| !value.trim().is_empty());
        match (variable("DROVER_URL"), variable("DROVER_TOKEN")) {
            (Some(url), Some(token)) => Self::remote(&url, &token),
            (Some(_), None) => {
                Err(Error::Invalid("DROVER_URL is set but DROVER_TOKEN is not; set it to that server's token".into()))
            }
            (None, token) => Self::new(ServerLocation::Local {
                home: Home::from_env()?,
                bearer: token.as_deref().map(bearer).transpose()?,
            }),
        }
    }

    /// Whichever server holds `home` when a request is made, with the owner's token.
    pub fn local(home: Home) -> Result<Self, Error> {
        Self::new(ServerLocation::Local { home, bearer: None })
    }

    /// The server at `url`, such as `https://drover.example`.
    pub fn remote(url: &str, token: &str) -> Result<Self, Error> {
        Self::new(ServerLocation::Remote { url: address(url)?, bearer: bearer(token)? })
    }

    fn new(location: ServerLocation) -> Result<Self, Error> {
        Ok(Self {
            http: Self::http(&location, READ_TIMEOUT)?,
            location,
            outage_timeout: DEFAULT_OUTAGE_TIMEOUT,
            has_connected: Arc::default(),
        })
    }

    /// A client that waits longer for a reply, for a request that may have to wait for another machine or for git.
    pub(crate) fn with_long_timeout(&self) -> Result<Self, Error> {
        Ok(Self { http: Self::http(&self.location, LONG_READ_TIMEOUT)?, ..self.clone() })
    }

    fn http(location: &ServerLocation, read_timeout: Duration) -> Result<reqwest::Client, Error> {
        // This does nothing if the program has chosen a provider of its own.
        #[allow(deprecated, reason = "ring needs no C toolchain beyond cc; a program may install another provider")]
        rustls::crypto::ring::default_provider().install_default().ok();
        let mut http = reqwest::Client::builder()
            .user_agent(concat!("drover-client/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(read_timeout);
        let remote = if let ServerLocation::Remote { url, .. } = location { Some(url) } else { None };
        if remote.is_none_or(is_loopback) {
            http = http.no_proxy();
        }
        if remote.is_none_or(|url| url.scheme() == "http") {
            // Loading the system's roots takes longer than a whole local request.
            http = http.tls_certs_only([]);
        }
        http.build().map_err(|error| Error::Invalid(format!("cannot set up HTTP: {}", root_cause(&error))))
    }

    /// Sets how long requests and streams wait for a server that has gone away; 30 seconds by default. A server that
    /// this client has never reached is not waited for.
    #[must_use]
    pub fn with_patience(self, outage_timeout: Duration) -> Self {
        Self { outage_timeout, ..self }
    }

    /// The home through which the server is found, unless it was given by its address.
    pub fn home(&self) -> Option<&Home> {
        if let ServerLocation::Local { home, .. } = &self.location { Some(home) } else { None }
    }

    fn locate(&self) -> Result<(Url, HeaderValue), Error> {
        match &self.location {
            ServerLocation::Remote { url, bearer } => Ok((url.clone(), bearer.clone())),
            ServerLocation::Local { home, bearer: given } => {
                let server = home.server()?.ok_or_else(|| Error::NoServer { home: home.path().into() })?;
                Ok((address(&server.url)?, given.clone().map_or_else(|| bearer(&home.token()?), Ok)?))
            }
        }
    }

    /// Makes one attempt, and returns a successful response whose body is still to be read. `fill` adds the query and
    /// the body to the request.
    pub(crate) async fn attempt(
        &self,
        method: Method,
        path: &[&str],
        fill: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response, Error> {
        // A URL cannot hold these as segments, so the request would go to some other route.
        if let Some(id) = path.iter().find(|segment| matches!(segment.trim(), "" | "." | "..")) {
            return Err(Error::Invalid(format!("{id:?} is not a valid id")));
        }
        let (mut url, bearer) = self.locate()?;
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(["api", "v1"]).extend(path);
        }
        let sent = fill(self.http.request(method, url.clone()).header(AUTHORIZATION, bearer)).send().await;
        if !sent.as_ref().is_err_and(reqwest::Error::is_connect) {
            self.has_connected.store(true, Ordering::Relaxed);
        }
        let response = sent.map_err(|error| unreachable(&url, root_cause(&error)))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        Err(match Body::read(response).await?.parse() {
            Ok(problem) => Error::Refused(problem),
            // A reverse proxy says this while the server behind it restarts.
            Err(_) if matches!(status.as_u16(), 502..=504) => unreachable(&url, status.to_string()),
            Err(_) => unexpected(&url, format!("it answered {status}")),
        })
    }

    /// Repeats a request until it is answered. A POST carries the same `Idempotency-Key` each time.
    pub(crate) async fn request(
        &self,
        method: Method,
        path: &[&str],
        fill: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Body, Error> {
        let key = (method == Method::POST).then(random_key).transpose()?;
        let fill = |request: RequestBuilder| match &key {
            Some(key) => fill(request.header("idempotency-key", key)),
            None => fill(request),
        };
        let mut outage = Outage::default();
        loop {
            match async { Body::read(self.attempt(method.clone(), path, fill).await?).await }.await {
                Ok(body) => return Ok(body),
                Err(error) if method == Method::DELETE && outage.has_begun() && error.code() == Some("not_found") => {
                    // The attempt whose reply was lost did the deleting.
                    return Ok(Body::default());
                }
                Err(error) => outage.wait(self, error).await?,
            }
        }
    }
}

/// A whole reply.
#[derive(Default)]
pub(crate) struct Body {
    origin: String,
    pub(crate) bytes: Vec<u8>,
}

impl Body {
    pub(crate) async fn read(response: Response) -> Result<Self, Error> {
        let url = response.url().clone();
        let bytes = response.bytes().await.map_err(|error| unreachable(&url, root_cause(&error)))?;
        Ok(Self { origin: origin(&url), bytes: bytes.into() })
    }

    pub(crate) fn parse<T: DeserializeOwned>(self) -> Result<T, Error> {
        serde_json::from_slice(&self.bytes)
            .map_err(|error| Error::Unexpected { url: self.origin, source: error.into() })
    }
}

/// The time during which attempts have been failing, one after another.
#[derive(Default)]
pub(crate) struct Outage {
    began: Option<Instant>,
}

impl Outage {
    fn has_begun(&self) -> bool {
        self.began.is_some()
    }

    /// Pauses before the next attempt, or hands `error` back if there should be none.
    pub(crate) async fn wait(&mut self, client: &Client, error: Error) -> Result<(), Error> {
        let lasted = self.began.get_or_insert_with(Instant::now).elapsed();
        if !error.is_unavailable() || !client.has_connected.load(Ordering::Relaxed) || lasted >= client.outage_timeout {
            return Err(error);
        }
        tokio::time::sleep(lasted.clamp(MIN_RETRY_DELAY, MAX_RETRY_DELAY)).await;
        Ok(())
    }
}

pub(crate) fn unreachable(url: &Url, cause: impl Into<Cause>) -> Error {
    Error::Unreachable { url: origin(url), source: cause.into() }
}

pub(crate) fn unexpected(url: &Url, cause: impl Into<Cause>) -> Error {
    Error::Unexpected { url: origin(url), source: cause.into() }
}

/// The innermost error's message. The outer ones only repeat that a request failed.
pub(crate) fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

fn origin(url: &Url) -> String {
    url.origin().ascii_serialization()
}

fn address(text: &str) -> Result<Url, Error> {
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| Error::Invalid(format!("{text:?} is not a server's address; write it as http://127.0.0.1:7717")))
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

fn bearer(token: &str) -> Result<HeaderValue, Error> {
    let token = token.trim_start_matches('\u{feff}').trim();
    let mut value = HeaderValue::try_from(format!("Bearer {token}"))
        .map_err(|_| Error::Invalid("the token contains an invalid character; copy it again".into()))?;
    value.set_sensitive(true);
    Ok(value)
}

fn random_key() -> Result<String, Error> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes)
        .map_err(|error| Error::Invalid(format!("cannot get random bytes from the system: {error}")))?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}
