//! The errors of calls to a forge. Each says what failed, on which repository, and what to do next.

use std::fmt::Display;
use std::time::Duration;

use drover_config::ForgeKind;
use drover_models::{read_body, root_cause};
use http::{HeaderMap, Method, StatusCode};
use reqwest::Response;
use serde_json::Value;
use url::Url;

use super::{Api, Request, Service};
use crate::{Error, text::without_invisible};

const MAX_ERROR_BYTES: usize = 64 << 10;
/// How much of the forge's own words an error repeats.
const MAX_QUOTED_CHARS: usize = 1000;

impl Api {
    /// The error for an answer that is no success.
    pub(super) async fn failure(&self, action: &str, service: Service, response: Response) -> Error {
        let status = response.status();
        if !self.is_own(response.url()) {
            return self.failure_elsewhere(action, response.url(), status);
        }
        let headers = response.headers().clone();
        let words = self.quote(&words_in(&read_body(response, MAX_ERROR_BYTES).await));
        let answered = match words.as_str() {
            "" => format!("it answered {status}"),
            _ => format!("it answered {status} ({words})"),
        };
        if let Some(wait) = self.shared.rate_limits.note_failure(self.limit_key(service), status, &headers, &words) {
            let message = self.message(action, answered);
            let is_down = status.is_server_error();
            return if is_down {
                Error::Unavailable { message, wait: Some(wait) }
            } else {
                self.rate_limited(action, wait)
            };
        }
        match status.as_u16() {
            401 => {
                let renewal = &self.token.renewal;
                self.denied(action, format_args!("{answered}, so the token is wrong or has expired; {renewal}"))
            }
            403 => self.lacks_permission(action, &answered, &headers),
            404 | 410 => self.missing(action, &answered).await,
            300..=399 | 407 => self.denied(action, format_args!("{answered}; {}", self.check_settings())),
            408 | 500.. => self.unavailable(action, answered),
            _ => self.refused(action, answered),
        }
    }

    /// The error for a store of logs or large files, which says nothing about the token.
    fn failure_elsewhere(&self, action: &str, url: &Url, status: StatusCode) -> Error {
        let answered = format!("{} answered {status}", url.origin().ascii_serialization());
        match status.as_u16() {
            404 | 410 => Error::NotFound(self.message(action, answered)),
            413 => self.refused(action, answered),
            _ => self.unavailable(action, answered),
        }
    }

    /// The error for "not found". A forge says the same of a repository that the token may not see, so that is checked.
    async fn missing(&self, action: &str, answered: &str) -> Error {
        match self.follow_redirects(Request::new(action, Service::Api, Method::GET, self.url(""))).await {
            Ok(response) if response.status().is_success() => Error::NotFound(self.message(action, answered)),
            Ok(response) if response.status().is_server_error() || response.status() == 429 => {
                self.unavailable(action, format_args!("it answered {}", response.status()))
            }
            Ok(_) => self.denied(
                action,
                format_args!(
                    "the repository was not found; give the token's user write access to it, and {}",
                    self.check_settings()
                ),
            ),
            Err(error) => error,
        }
    }

    fn lacks_permission(&self, action: &str, answered: &str, headers: &HeaderMap) -> Error {
        let named = headers.get("x-accepted-github-permissions").and_then(|value| value.to_str().ok());
        let needed = match (named, self.kind) {
            (Some(named), _) => format!("the permission {}", self.quote(named)),
            (None, ForgeKind::GitHub) => "the scope repo, or the permissions to write contents and pull requests and \
                                          to read issues, commit statuses and actions"
                .to_owned(),
            (None, ForgeKind::GitLab) => "the scope api".to_owned(),
            (None, ForgeKind::Gitea) => {
                "the scopes write:repository, write:issue, read:user and read:organization".into()
            }
        };
        self.denied(
            action,
            format_args!("{answered}; the token needs {needed}, and its user needs permission to write"),
        )
    }

    pub(super) fn rate_limited(&self, action: &str, wait: Duration) -> Error {
        // The text leaves the time out, so that it stays the same while the limit lasts.
        let message = self.message(action, "its rate limit has been reached; Drover continues when the limit resets");
        Error::Unavailable { message, wait: Some(wait) }
    }

    /// The error for a rate limit that a successful answer reports in its body.
    pub fn rate_limited_in_body(&self, action: &str) -> Error {
        let key = self.limit_key(Service::Api);
        let limits = &self.shared.rate_limits;
        let wait = limits.time_left(&key);
        let wait = wait.or_else(|| limits.note_failure(key, StatusCode::TOO_MANY_REQUESTS, &HeaderMap::new(), ""));
        self.rate_limited(action, wait.unwrap_or_default())
    }

    pub(super) fn sent_elsewhere(&self, action: &str, url: &Url) -> Error {
        let origin = url.origin().ascii_serialization();
        self.denied(
            action,
            format_args!("it redirects to {origin}, which Drover does not follow; {}", self.check_settings()),
        )
    }

    pub fn unreachable(&self, action: &str, cause: reqwest::Error) -> Error {
        // The address may be a signed one, which is a secret.
        let cause = if cause.is_timeout() { "it took too long".to_owned() } else { root_cause(&cause.without_url()) };
        self.unavailable(action, format_args!("{} cannot be reached ({})", self.web_address, self.quote(&cause)))
    }

    /// The error for an answer that cannot be read, such as a proxy's page.
    pub fn unexpected(&self, action: &str, cause: impl Display) -> Error {
        let cause = self.quote(&cause.to_string());
        self.unavailable(
            action,
            format_args!("its answer cannot be read ({cause}); if this continues, {}", self.check_settings()),
        )
    }

    pub fn unavailable(&self, action: &str, reason: impl Display) -> Error {
        Error::Unavailable { message: self.message(action, reason), wait: None }
    }

    pub fn denied(&self, action: &str, reason: impl Display) -> Error {
        Error::Denied(self.message(action, reason))
    }

    pub fn refused(&self, action: &str, reason: impl Display) -> Error {
        Error::Refused(self.message(action, reason))
    }

    /// The forge's own words, fit for a message: on one short line, and without the token.
    pub fn quote(&self, words: &str) -> String {
        let line = self.masked(&without_invisible(words)).split_whitespace().collect::<Vec<_>>().join(" ");
        line.chars().take(MAX_QUOTED_CHARS).collect()
    }

    pub fn masked(&self, text: &str) -> String {
        text.replace(&self.git_credentials(), "[secret]").replace(&self.token.value, "[secret]")
    }

    fn message(&self, action: &str, reason: impl Display) -> String {
        format!("cannot {action} in {} on the forge {:?}: {reason}", self.repository.path, self.repository.forge)
    }

    fn check_settings(&self) -> String {
        format!("check url and kind in [forges.{}]", self.repository.forge)
    }
}

/// What the body of an error says. A page of HTML says nothing.
fn words_in(body: &[u8]) -> String {
    let Ok(json) = serde_json::from_slice::<Value>(body) else {
        let text = String::from_utf8_lossy(body);
        return if text.trim_start().starts_with('<') { String::new() } else { text.into_owned() };
    };
    let parts = ["message", "error", "error_description", "errors"].iter().filter_map(|field| json.get(field));
    joined(parts.map(describe))
}

/// A message as text. GitHub gives lists of objects, and GitLab also objects with a list for each field.
fn describe(message: &Value) -> String {
    match message {
        Value::String(text) => text.clone(),
        Value::Array(items) => joined(items.iter().map(describe)),
        Value::Object(fields) => match fields.get("message") {
            Some(message) => describe(message),
            None => joined(fields.iter().map(|(name, value)| format!("{name} {}", describe(value)))),
        },
        _ => String::new(),
    }
}

fn joined(parts: impl Iterator<Item = String>) -> String {
    parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("; ")
}
