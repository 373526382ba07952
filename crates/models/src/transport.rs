//! Pooled connections to providers, and the headers of each request.
//!
//! `cloud` knows where Bedrock, Vertex and Azure depart from their dialects.

use std::io;
use std::sync::OnceLock;
use std::time::Duration;

use bytes::Bytes;
use drover_config::{Provider, variable};
use drover_protocol::Variables;
use http::header::{ACCEPT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Certificate, Client, NoProxy, Proxy, Response, redirect};
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::cloud::{self, ANTHROPIC_VERSION, Post};
use crate::{Dialect, Error, Kind};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_IDLE_CONNECTIONS: usize = 256;
const USER_AGENT: &str = concat!("drover/", env!("CARGO_PKG_VERSION"));
/// The variables by which people tell other tools of a company's certificate authority. `SSL_CERT_FILE` and
/// `SSL_CERT_DIR` are read with the system's certificates.
const AUTHORITY_VARIABLES: [&str; 3] = ["NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"];

/// The HTTP clients for `http://` and `https://`. Each is made when first needed: loading the system's certificates
/// would slow the start and fill memory.
pub struct Http {
    is_http1_only: bool,
    decodes_gzip: bool,
    plain: Scheme,
    secure: Scheme,
    /// The hosts that bypass the proxy, in the syntax of `NO_PROXY`.
    unproxied: String,
    /// The PEM files of the authorities that are trusted besides the system's.
    authority_files: Vec<String>,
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

    /// Clients that give a file's bytes as they are. Some servers call a `.tgz` gzip-encoded, and decoding it would
    /// change its digest.
    pub fn for_downloads(variables: &Variables) -> Self {
        Self { decodes_gzip: false, ..Self::new(variables) }
    }

    pub fn new(variables: &Variables) -> Self {
        let first =
            |names: &[&'static str]| names.iter().find_map(|&name| Some((name, variable(variables, name)?.to_owned())));
        let scheme = |names| Scheme {
            proxy: first(names).or_else(|| first(&["all_proxy", "ALL_PROXY"])),
            client: OnceLock::new(),
        };
        let (_, unproxied) = first(&["no_proxy", "NO_PROXY"]).unwrap_or_default();
        Self {
            is_http1_only: false,
            decodes_gzip: true,
            plain: scheme(&["http_proxy", "HTTP_PROXY"]),
            secure: scheme(&["https_proxy", "HTTPS_PROXY"]),
            unproxied: format!("localhost,127.0.0.0/8,::1,{unproxied}"),
            authority_files: AUTHORITY_VARIABLES
                .iter()
                .filter_map(|name| variable(variables, name).map(str::to_owned))
                .collect(),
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
        let Post { url, headers, body } = cloud::adapt(provider, Post { url: url.to_owned(), headers, body })?;
        let request = self.client(&url)?.post(url).query(&provider.query).headers(headers).body(body);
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
            .gzip(self.decodes_gzip)
            .no_proxy()
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_max_idle_per_host(MAX_IDLE_CONNECTIONS);
        if self.is_http1_only {
            builder = builder.http1_only();
        }
        if let Some((name, address)) = &scheme.proxy {
            // Desktops write `socks://` for version 5.
            let address =
                address.strip_prefix("socks://").map_or_else(|| address.clone(), |at| format!("socks5h://{at}"));
            // The address may hold a password, so no error repeats it.
            let proxy =
                Proxy::all(address).map_err(|_| Error::invalid(format!("{name} is not a valid proxy address")))?;
            builder = builder.proxy(proxy.no_proxy(NoProxy::from_string(&self.unproxied)));
        }
        if !secure && !scheme.proxy.as_ref().is_some_and(|(_, address)| address.starts_with("https:")) {
            builder = builder.tls_certs_only([]);
        } else {
            builder = builder.tls_certs_merge(self.authority_files.iter().flat_map(|path| read_authorities(path)));
        }
        builder.build().map_err(|error| Error::invalid(format!("cannot set up HTTPS: {}", root_cause(&error))))
    }
}

/// The usable certificates in a PEM file. A variable that names a file long gone must not stop every call.
fn read_authorities(path: &str) -> Vec<Certificate> {
    let pem =
        std::fs::read(path).inspect_err(|error| tracing::warn!("cannot read the certificates in {path}: {error}"));
    let pem = pem.unwrap_or_default();
    CertificateDer::pem_slice_iter(&pem)
        .map_while(Result::ok)
        .filter(|der| RootCertStore::empty().add(der.clone()).is_ok())
        .filter_map(|der| Certificate::from_der(&der).ok())
        .collect()
}

impl Dialect {
    /// The headers that this dialect wants on every request, with the key if there is one.
    pub fn headers(self, key: Option<&str>) -> Result<HeaderMap, Error> {
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if self == Self::Anthropic {
            headers.insert("anthropic-version", HeaderValue::from_static(ANTHROPIC_VERSION));
        }
        if let Some(key) = key {
            insert_key(&mut headers, self.key_headers(), key)?;
        }
        Ok(headers)
    }

    fn key_headers(self) -> &'static [&'static str] {
        match self {
            Self::Chat | Self::Responses => &["authorization"],
            Self::Anthropic => &["x-api-key"],
            Self::Gemini => &["x-goog-api-key"],
        }
    }
}

/// The headers of every request to a provider. Those of its settings override the others.
pub(crate) fn headers(provider: &Provider, key: Option<&str>) -> Result<HeaderMap, Error> {
    let mut headers = Dialect::from(provider.api).headers(None)?;
    // A proxy that compresses a stream holds its events back. A reply that is gzipped all the same is still read.
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    if let Some(key) = key {
        insert_key(&mut headers, key_headers(provider, key), key)?;
    }
    for (name, value) in &provider.headers {
        insert_secret(&mut headers, name, value.expose())?;
    }
    Ok(headers)
}

/// The headers in which a provider takes this key.
fn key_headers(provider: &Provider, key: &str) -> &'static [&'static str] {
    let dialect = Dialect::from(provider.api);
    if let Some(cloud) = provider.cloud() {
        cloud::key_headers(cloud, provider.api, key)
    } else if provider.bearer_token.as_ref().is_some_and(|token| token.expose() == key) {
        &["authorization"]
    } else if provider.key_command.is_some() && dialect == Dialect::Anthropic {
        // A command may print an API key, or an access token for a company's gateway.
        &["x-api-key", "authorization"]
    } else {
        dialect.key_headers()
    }
}

/// Puts a key in each of these headers. In `authorization` it is a bearer token.
fn insert_key(headers: &mut HeaderMap, names: &[&str], key: &str) -> Result<(), Error> {
    for &name in names {
        let scheme = if name == "authorization" { "Bearer " } else { "" };
        insert_secret(headers, name, &[scheme, key.trim()].concat())
            .map_err(|_| Error::new(Kind::BadKey, "the provider's key contains a control character; set it again"))?;
    }
    Ok(())
}

fn insert_secret(headers: &mut HeaderMap, name: &str, value: &str) -> Result<(), Error> {
    let (Ok(header), Ok(mut value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) else {
        return Err(Error::new(Kind::BadKey, format!("the header {name} contains a control character; set it again")));
    };
    value.set_sensitive(true);
    headers.insert(header, value);
    Ok(())
}

pub(crate) fn connection_error(provider: &Provider, error: reqwest::Error) -> Error {
    let url = &provider.base_url;
    // The request's own address has the query, which may hold a secret.
    let error = error.without_url();
    let cause = root_cause(&error);
    if is_certificate_error(&error) {
        let message = format!(
            "the certificate of {url} is not trusted ({cause}); if your company has its own certificate authority, \
             name its PEM file in NODE_EXTRA_CA_CERTS and start the server again (`drover stop`)"
        );
        return Error { is_untrusted: true, ..Error::invalid(message) };
    }
    Error::transient(if error.is_connect() {
        format!("cannot connect to {url}: {cause}; check that it is running, and check the provider's base_url")
    } else {
        format!("the connection to {url} was lost: {cause}")
    })
}

fn is_certificate_error(error: &(dyn std::error::Error + 'static)) -> bool {
    // The `source` of an I/O error passes over the error that it wraps.
    match error.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
        Some(wrapped) => is_certificate_error(wrapped),
        None => {
            matches!(error.downcast_ref::<rustls::Error>(), Some(rustls::Error::InvalidCertificate(_)))
                || error.source().is_some_and(is_certificate_error)
        }
    }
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
