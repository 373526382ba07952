//! HTTP calls to one repository on one forge. Only this module adds the token, and only for the forge's own origins.
//!
//! Each call takes an `action`, such as "open a pull request", which its error names.

mod cache;
mod failure;
mod paging;
mod rate_limit;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use drover_config::{ForgeKind, ForgeSettings, Settings};
use drover_models::Http;
use drover_protocol::{ForgeRepository, Timestamp};
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, ETAG, IF_NONE_MATCH, LOCATION};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Body, Response};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use crate::{Error, Result};
use cache::{Answer, AnswerCache, Expiring};
pub(crate) use paging::Paging;
use rate_limit::RateLimits;

const API_TIMEOUT: Duration = Duration::from_mins(1);
const MAX_ANSWER_BYTES: usize = 32 << 20;
const MAX_REDIRECTS: usize = 5;
const LOGIN_MAX_AGE: Duration = Duration::from_mins(10);
const PERMISSION_MAX_AGE: Duration = Duration::from_mins(2);
/// All but the characters that never have a meaning in an address.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// What all repositories share. Whatever a forge has said is kept apart for each token.
#[derive(Default)]
pub(crate) struct Shared {
    http: OnceLock<Arc<Http>>,
    answers: AnswerCache,
    rate_limits: RateLimits,
    logins: Expiring<String>,
    permissions: Expiring<bool>,
}

pub(crate) struct Token {
    pub value: String,
    /// What a person does if the forge refuses it.
    pub renewal: String,
}

/// The two ways into a forge. Each takes the token in its own form, and has its own rate limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Service {
    Api,
    Git,
}

pub(crate) struct Request<'a> {
    pub action: &'a str,
    pub service: Service,
    pub method: Method,
    pub url: String,
    pub headers: HeaderMap,
    pub body: Option<Body>,
    /// For the whole exchange, to the end of the answer.
    pub timeout: Duration,
    /// Whether it may go to another origin, as to a store of files. It has no token there.
    pub may_leave_forge: bool,
}

pub(crate) struct Api {
    shared: Arc<Shared>,
    http: Arc<Http>,
    kind: ForgeKind,
    pub repository: ForgeRepository,
    /// The address of the forge's pages, with no slash at the end.
    pub web_address: String,
    /// The address of its REST API, likewise.
    pub api_address: String,
    token: Token,
    /// Stands for the forge and the token in the keys of what is [`Shared`].
    account: String,
    permission_max_age: Duration,
}

impl<'a> Request<'a> {
    pub fn new(action: &'a str, service: Service, method: Method, url: String) -> Self {
        let headers = HeaderMap::new();
        Self { action, service, method, url, headers, body: None, timeout: API_TIMEOUT, may_leave_forge: false }
    }

    pub fn with_body(mut self, content_type: &'static str, body: impl Into<Body>) -> Self {
        self.headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        self.body = Some(body.into());
        self
    }

    pub fn accepting(mut self, media_type: &'static str) -> Self {
        self.headers.insert(ACCEPT, HeaderValue::from_static(media_type));
        self
    }
}

/// Text as one segment of a path, or one value of a query.
pub(crate) fn encoded(text: &str) -> String {
    match text {
        // These would climb the path even if they were encoded once.
        "." | ".." => text.replace('.', "%252E"),
        _ => utf8_percent_encode(text, ESCAPED).to_string(),
    }
}

/// A time as a value of a query. It is rounded down to a whole second, which is what the forges keep.
pub(crate) fn encoded_time(time: Timestamp) -> String {
    encoded(&Timestamp::from_millis(time.as_millis() / 1000 * 1000).to_string())
}

impl Api {
    pub fn new(
        shared: Arc<Shared>,
        settings: &Settings,
        forge: &ForgeSettings,
        repository: &ForgeRepository,
        token: Token,
    ) -> Result<Self> {
        let address = Url::parse(forge.address())
            .map_err(|cause| Error::Denied(format!("url in [forges.{}] is not valid: {cause}", repository.forge)))?;
        let web_address = address.as_str().trim_end_matches('/').to_owned();
        let digest = ring::digest::digest(&ring::digest::SHA256, token.value.as_bytes());
        Ok(Self {
            http: shared.http.get_or_init(|| Arc::new(Http::new(settings.variables()))).clone(),
            shared,
            kind: forge.kind,
            repository: repository.clone(),
            api_address: api_address(forge.kind, &web_address),
            account: format!("{web_address} {}", BASE64_STANDARD.encode(digest)),
            web_address,
            token,
            permission_max_age: PERMISSION_MAX_AGE.min(forge.poll * 2),
        })
    }

    /// The API's address for the repository, with `rest` after it. Any text in `rest` must be [`encoded`].
    pub fn url(&self, rest: &str) -> String {
        let path = &self.repository.path;
        match self.kind {
            ForgeKind::GitHub | ForgeKind::Gitea => format!("{}/repos/{path}{rest}", self.api_address),
            ForgeKind::GitLab => format!("{}/projects/{}{rest}", self.api_address, encoded(path)),
        }
    }

    pub async fn get<T: DeserializeOwned>(&self, action: &str, url: String) -> Result<T> {
        self.parse(action, &self.get_answer(action, url).await?.body)
    }

    /// Sends JSON, once, and reads the JSON of the answer. An empty answer reads as null.
    pub async fn write<T: DeserializeOwned>(
        &self,
        action: &str,
        method: Method,
        url: String,
        body: Value,
    ) -> Result<T> {
        let request = Request::new(action, Service::Api, method, url).with_body("application/json", body.to_string());
        self.send_for_json(request).await
    }

    pub async fn send_for_json<T: DeserializeOwned>(&self, request: Request<'_>) -> Result<T> {
        let action = request.action;
        self.parse(action, &self.read_body(action, self.send(request).await?).await?)
    }

    /// The login of the token's user. `ask` is awaited only if the forge has not said it lately.
    pub async fn cached_login(&self, ask: impl Future<Output = Result<String>>) -> Result<String> {
        self.shared.logins.get_or_ask(self.account.clone(), LOGIN_MAX_AGE, ask).await
    }

    /// Whether a user may write to the repository. `ask` is awaited only if the forge has not said it lately.
    pub async fn cached_permission(&self, login: &str, ask: impl Future<Output = Result<bool>>) -> Result<bool> {
        // What a deleted user has written has no author.
        if login.is_empty() {
            return Ok(false);
        }
        let key = format!("{} {} {login}", self.account, self.repository.path);
        self.shared.permissions.get_or_ask(key, self.permission_max_age, ask).await
    }

    /// Reads with a conditional request: what has not changed comes from the cache.
    async fn get_answer(&self, action: &str, url: String) -> Result<Arc<Answer>> {
        let key = format!("{} {url}", self.account);
        let cached = self.shared.answers.get(&key);
        let mut request = Request::new(action, Service::Api, Method::GET, url);
        if let Some(tag) = cached.as_ref().and_then(|answer| answer.headers.get(ETAG)) {
            request.headers.insert(IF_NONE_MATCH, tag.clone());
        }
        let response = self.send(request).await?;
        if let Some(cached) = cached
            && response.status() == StatusCode::NOT_MODIFIED
        {
            // The tag is only about the body. Headers such as `Link` may have changed.
            let mut headers = cached.headers.clone();
            headers.extend(response.headers().clone());
            return Ok(Arc::new(Answer { headers, body: cached.body.clone(), is_from_cache: true }));
        }
        let headers = response.headers().clone();
        let answer = Arc::new(Answer { headers, body: self.read_body(action, response).await?, is_from_cache: false });
        if answer.headers.contains_key(ETAG) {
            self.shared.answers.put(key, answer.clone());
        }
        Ok(answer)
    }

    /// Sends a request. Any answer but a success or "not modified" is an error.
    pub async fn send(&self, request: Request<'_>) -> Result<Response> {
        let (action, service) = (request.action, request.service);
        let response = self.follow_redirects(request).await?;
        if response.status().is_success() || response.status() == StatusCode::NOT_MODIFIED {
            return Ok(response);
        }
        Err(self.failure(action, service, response).await)
    }

    async fn follow_redirects(&self, mut request: Request<'_>) -> Result<Response> {
        let action = request.action;
        let bad_address = |cause| self.refused(action, format_args!("it gave an address that is not valid: {cause}"));
        let mut url = Url::parse(&request.url).map_err(bad_address)?;
        for _ in 0..=MAX_REDIRECTS {
            let is_downgrade = self.web_address.starts_with("https:") && url.scheme() != "https";
            if !self.is_own(&url) && (is_downgrade || !request.may_leave_forge) {
                return Err(self.sent_elsewhere(action, &url));
            }
            // A body that is streamed from a file can be sent only once.
            let body = request.body.take();
            request.body = body.as_ref().and_then(Body::as_bytes).map(|bytes| Bytes::copy_from_slice(bytes).into());
            let can_be_repeated = body.is_none() || request.body.is_some();
            let response = self.send_once(&request, &url, body).await?;
            let location = response.headers().get(LOCATION).and_then(|value| value.to_str().ok());
            let is_redirect = match response.status().as_u16() {
                301 | 307 | 308 => can_be_repeated,
                302 | 303 => request.method == Method::GET,
                _ => false,
            };
            let Some(location) = location.filter(|_| is_redirect) else { return Ok(response) };
            let next = url.join(location).map_err(bad_address)?;
            if next.origin() != url.origin() {
                request.headers.remove(AUTHORIZATION);
            }
            url = next;
        }
        Err(self.unavailable(action, format_args!("it redirected more than {MAX_REDIRECTS} times")))
    }

    async fn send_once(&self, request: &Request<'_>, url: &Url, body: Option<Body>) -> Result<Response> {
        let action = request.action;
        let mut headers = request.headers.clone();
        let limit_key = self.limit_key(request.service);
        if self.is_own(url) {
            if let Some(wait) = self.shared.rate_limits.time_left(&limit_key) {
                return Err(self.rate_limited(action, wait));
            }
            self.add_own_headers(request, &mut headers)?;
        }
        let client = self.http.client(url.as_str()).map_err(|error| self.denied(action, error.message))?;
        let mut builder = client.request(request.method.clone(), url.clone()).headers(headers).timeout(request.timeout);
        if let Some(body) = body {
            builder = builder.body(body);
        }
        let response = builder.send().await.map_err(|cause| self.unreachable(action, cause))?;
        if self.is_own(url) && response.status().is_success() {
            self.shared.rate_limits.note_success(limit_key, response.headers());
        }
        Ok(response)
    }

    /// Adds the token, unless the forge has given another for this request.
    fn add_own_headers(&self, request: &Request<'_>, headers: &mut HeaderMap) -> Result<()> {
        let authorization = match request.service {
            Service::Api => format!("Bearer {}", self.token.value),
            Service::Git => format!("Basic {}", self.git_credentials()),
        };
        let mut authorization =
            HeaderValue::try_from(authorization).map_err(|_| self.denied(request.action, &self.token.renewal))?;
        authorization.set_sensitive(true);
        headers.entry(AUTHORIZATION).or_insert(authorization);
        if (self.kind, request.service) == (ForgeKind::GitHub, Service::Api) {
            headers.entry(ACCEPT).or_insert(HeaderValue::from_static("application/vnd.github+json"));
            headers.insert("x-github-api-version", HeaderValue::from_static("2022-11-28"));
        }
        Ok(())
    }

    /// The user and the password for git over HTTP, in Base64.
    fn git_credentials(&self) -> String {
        let user = if self.kind == ForgeKind::GitHub { "x-access-token" } else { "oauth2" };
        BASE64_STANDARD.encode(format!("{user}:{}", self.token.value))
    }

    /// Whether an address has the origin of the forge's pages or of its API.
    fn is_own(&self, url: &Url) -> bool {
        let has_origin = |address: &String| Url::parse(address).is_ok_and(|own| own.origin() == url.origin());
        has_origin(&self.web_address) || has_origin(&self.api_address)
    }

    fn limit_key(&self, service: Service) -> String {
        format!("{} {service:?}", self.account)
    }

    async fn read_body(&self, action: &str, mut response: Response) -> Result<Bytes> {
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|cause| self.unreachable(action, cause))? {
            if body.len() + chunk.len() > MAX_ANSWER_BYTES {
                return Err(self.refused(action, format_args!("its answer is over {} MiB", MAX_ANSWER_BYTES >> 20)));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body.into())
    }

    fn parse<T: DeserializeOwned>(&self, action: &str, body: &[u8]) -> Result<T> {
        let json = if body.is_empty() { b"null" } else { body };
        serde_json::from_slice(json).map_err(|cause| self.unexpected(action, cause))
    }
}

fn api_address(kind: ForgeKind, web_address: &str) -> String {
    match (kind, web_address.strip_prefix("https://")) {
        // GitHub's own clouds have a host for the API. A company's server has a path.
        (ForgeKind::GitHub, Some(host)) if host == "github.com" || host.ends_with(".ghe.com") => {
            format!("https://api.{host}")
        }
        (ForgeKind::GitHub, _) => format!("{web_address}/api/v3"),
        (ForgeKind::GitLab, _) => format!("{web_address}/api/v4"),
        (ForgeKind::Gitea, _) => format!("{web_address}/api/v1"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn githubs_own_clouds_have_a_host_for_the_api() {
        let of = |address| api_address(ForgeKind::GitHub, address);
        assert_eq!(of("https://github.com"), "https://api.github.com");
        assert_eq!(of("https://acme.ghe.com"), "https://api.acme.ghe.com");
        assert_eq!(of("https://git.example"), "https://git.example/api/v3");
    }

    #[test]
    fn text_stays_within_its_segment() {
        assert_eq!(encoded("a/b c?d#e&f+ä.1"), "a%2Fb%20c%3Fd%23e%26f%2B%C3%A4.1");
        let url = Url::parse(&format!("https://git.example/a/{}/b", encoded(".."))).unwrap();
        assert!(url.path().starts_with("/a/"));
    }
}
