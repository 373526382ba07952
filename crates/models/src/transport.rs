//! Pooled connections to providers.

use std::sync::OnceLock;
use std::time::Duration;

use bytes::Bytes;
use drover_config::{Provider, variable};
use drover_protocol::Variables;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, NoProxy, Proxy, Response, redirect};

use crate::{Dialect, Error, Kind};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_IDLE_CONNECTIONS: usize = 256;
const USER_AGENT: &str = concat!("drover/", env!("CARGO_PKG_VERSION"));

/// The HTTP clients for `http://` and `https://`. Each is made when first needed: loading the system's certificates
/// would slow the start and fill memory.
pub struct Http {
    is_http1_only: bool,
    plain: Scheme,
    secure: Scheme,
    /// The hosts that bypass the proxy, in the syntax of `NO_PROXY`.
    unproxied: String,
}

/// The proxy and the client for one URL scheme.
struct Scheme {
    /// The name and the value of the variable that sets the proxy.
    proxy: Option<(&'static str, String)>,
    client: OnceLock<Result<Client, Error>>,
}

impl Http {
    /// Clients without HTTP/2, so that a connection can become a WebSocket.
    pub fn upgradable(variables: &Variables) -> Self {
        Self { is_http1_only: true, ..Self::new(variables) }
    }

    pub(crate) fn new(variables: &Variables) -> Self {
        let first =
            |names: &[&'static str]| names.iter().find_map(|&name| Some((name, variable(variables, name)?.to_owned())));
        let scheme = |names| Scheme {
            proxy: first(names).or_else(|| first(&["all_proxy", "ALL_PROXY"])),
            client: OnceLock::new(),
        };
        let (_, unproxied) = first(&["no_proxy", "NO_PROXY"]).unwrap_or_default();
        Self {
            is_http1_only: false,
            plain: scheme(&["http_proxy", "HTTP_PROXY"]),
            secure: scheme(&["https_proxy", "HTTPS_PROXY"]),
            unproxied: format!("localhost,127.0.0.0/8,::1,{unproxied}"),
        }
    }

    pub fn client(&self, url: &str) -> Result<&Client, Error> {
        let secure = url.get(..6).is_some_and(|scheme| scheme.eq_ignore_ascii_case("https:"));
        let scheme = if secure { &self.secure } else { &self.plain };
        scheme.client.get_or_init(|| self.build(scheme, secure)).as_ref().map_err(Clone::clone)
    }

    pub(crate) async fn post(
        &self,
        provider: &Provider,
        url: &str,
        headers: HeaderMap,
        body: Bytes,
    ) -> Result<Response, Error> {
        let request = self.client(url)?.post(url).headers(headers).body(body);
        request.send().await.map_err(|cause| connection_error(provider, cause))
    }

    fn build(&self, scheme: &Scheme, secure: bool) -> Result<Client, Error> {
        // Installs the TLS crypto provider. It fails only if one is installed already.
        #[expect(deprecated, reason = "ring is the provider that is built")]
        rustls::crypto::ring::default_provider().install_default().ok();
        let mut builder = Client::builder()
            .user_agent(USER_AGENT)
            // A redirect would carry the key to wherever it points.
            .redirect(redirect::Policy::none())
            .no_proxy()
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_max_idle_per_host(MAX_IDLE_CONNECTIONS);
        if self.is_http1_only {
            builder = builder.http1_only();
        }
        if let Some((name, address)) = &scheme.proxy {
            // The address may hold a password, so no error repeats it.
            let proxy = Proxy::all(address).map_err(|_| Error::invalid(format!("{name} is not a proxy's address")))?;
            builder = builder.proxy(proxy.no_proxy(NoProxy::from_string(&self.unproxied)));
        }
        if !secure && !scheme.proxy.as_ref().is_some_and(|(_, address)| address.starts_with("https:")) {
            builder = builder.tls_certs_only([]);
        }
        builder.build().map_err(|error| Error::invalid(format!("cannot set up HTTPS: {}", root_cause(&error))))
    }
}

impl Dialect {
    /// The headers that this dialect wants on every request, with the key if there is one.
    pub fn headers(self, key: Option<&str>) -> Result<HeaderMap, Error> {
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if self == Self::Anthropic {
            headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
        }
        if let Some(key) = key {
            let (name, scheme) = match self {
                Self::Chat | Self::Responses => (AUTHORIZATION, "Bearer "),
                Self::Anthropic => (HeaderName::from_static("x-api-key"), ""),
                Self::Gemini => (HeaderName::from_static("x-goog-api-key"), ""),
            };
            let mut value = HeaderValue::try_from([scheme, key.trim()].concat())
                .map_err(|_| Error::new(Kind::BadKey, "the provider's key holds a control character; set it again"))?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        Ok(headers)
    }
}

/// The headers of every request to a provider.
pub(crate) fn headers(provider: &Provider, key: Option<&str>) -> Result<HeaderMap, Error> {
    let bearer = key.filter(|key| provider.bearer_token.as_ref().is_some_and(|token| token.expose() == *key));
    let mut headers = Dialect::from(provider.api).headers(if bearer.is_some() { None } else { key })?;
    let bearer = bearer.map(|token| format!("Bearer {token}"));
    let further = provider.headers.iter().map(|(name, value)| (name.as_str(), value.expose()));
    for (name, value) in bearer.iter().map(|value| ("authorization", value.as_str())).chain(further) {
        let (Ok(name), Ok(mut value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) else {
            return Err(Error::new(Kind::BadKey, format!("the header {name} holds a control character; set it again")));
        };
        value.set_sensitive(true);
        headers.insert(name, value);
    }
    Ok(headers)
}

pub(crate) fn connection_error(provider: &Provider, error: reqwest::Error) -> Error {
    let url = &provider.base_url;
    let cause = root_cause(&error);
    Error::transient(if error.is_connect() {
        format!("cannot connect to {url}: {cause}; check that it is running, and the provider's base_url")
    } else {
        format!("the connection to {url} broke: {cause}")
    })
}

pub fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// Reads as much of a response's body as comes, up to about `limit` bytes.
pub async fn read_body(mut response: Response, limit: usize) -> Bytes {
    let mut body = Vec::new();
    while body.len() < limit
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend_from_slice(&chunk);
    }
    body.into()
}
