//! An error as a client of each dialect expects it.
//!
//! Among the `Kind`s, `Overflow` is a prompt that is too long, `StaleReasoning` is earlier reasoning that the provider
//! refuses, and `UnknownThread` is a conversation to continue that is not stored. `BadKey` is about the provider's key,
//! and `Unauthorized` about the client's token. `codec!` calls a function of the given dialect's module.

use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, Response, StatusCode};

use crate::codec::codec;
use crate::json::{Emit, emit_with, obj};
use crate::{Dialect, Error, Kind, Raw};

impl Error {
    /// The whole HTTP response.
    pub fn response(&self, dialect: Dialect) -> Response<Bytes> {
        let mut response = Response::new(self.body(dialect).into());
        *response.status_mut() = self.status_for(dialect);
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if let Some(delay) = self.retry_after {
            headers.insert(RETRY_AFTER, delay.as_secs().saturating_add((delay.subsec_nanos() > 0).into()).into());
        }
        match self.kind {
            // SDKs would otherwise retry, going by the status.
            Kind::BadKey | Kind::Quota => headers.insert("x-should-retry", HeaderValue::from_static("false")),
            Kind::Unauthorized => headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")),
            _ => None,
        };
        response
    }

    /// The error's JSON. It is the provider's `original` body if that is in the client's dialect and is about the
    /// request. Otherwise it is written anew.
    pub(crate) fn body(&self, dialect: Dialect) -> Raw {
        let is_about_request =
            matches!(self.kind, Kind::Invalid | Kind::TooLarge | Kind::StaleReasoning | Kind::Transient);
        match self.original.as_deref() {
            Some((own, body)) if is_about_request && *own == dialect => body.clone(),
            _ => codec!(dialect, reply::error_body(self)),
        }
    }

    pub(crate) fn status_for(&self, dialect: Dialect) -> StatusCode {
        match self.kind {
            Kind::Invalid => self.status.filter(StatusCode::is_client_error).unwrap_or(StatusCode::BAD_REQUEST),
            Kind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Kind::UnknownModel => StatusCode::NOT_FOUND,
            Kind::UnknownThread if dialect == Dialect::Anthropic => StatusCode::NOT_FOUND,
            Kind::Overflow | Kind::StaleReasoning | Kind::UnknownThread => StatusCode::BAD_REQUEST,
            // A 401 would send the client looking for a fault in its own token.
            Kind::BadKey => StatusCode::BAD_GATEWAY,
            Kind::Quota | Kind::RateLimited => StatusCode::TOO_MANY_REQUESTS,
            Kind::Transient => self.status.filter(StatusCode::is_server_error).unwrap_or(StatusCode::BAD_GATEWAY),
            Kind::Unauthorized => StatusCode::UNAUTHORIZED,
            Kind::Forbidden => StatusCode::FORBIDDEN,
        }
    }

    /// The message, with `overflow` put first if the prompt was too long. Clients know that error by its wording.
    pub(crate) fn message_for_client(&self, overflow: &str) -> String {
        match self.kind == Kind::Overflow && !self.message.starts_with(overflow) {
            true => format!("{overflow}: {}", self.message),
            false => self.message.clone(),
        }
    }

    /// The error object of both of OpenAI's dialects.
    pub(crate) fn openai_object(&self) -> impl Emit {
        const REQUEST: &str = "invalid_request_error";
        let (kind, code) = match self.kind {
            Kind::Invalid => (REQUEST, "invalid_prompt"),
            Kind::TooLarge => (REQUEST, "request_too_large"),
            Kind::Overflow => (REQUEST, "context_length_exceeded"),
            Kind::StaleReasoning => (REQUEST, "invalid_encrypted_content"),
            Kind::UnknownModel => (REQUEST, "model_not_found"),
            Kind::UnknownThread => (REQUEST, "previous_response_not_found"),
            Kind::Unauthorized => (REQUEST, "invalid_api_key"),
            Kind::Forbidden => (REQUEST, "permission_denied"),
            Kind::Quota => ("insufficient_quota", "insufficient_quota"),
            Kind::RateLimited => ("rate_limit_error", "rate_limit_exceeded"),
            Kind::BadKey | Kind::Transient => ("server_error", "server_error"),
        };
        let param = emit_with(|out| match self.kind {
            Kind::UnknownThread => out.put("previous_response_id"),
            _ => out.put(Raw::NULL),
        });
        obj! {"message": self.message_for_client("Your input exceeds the context window"), "type": kind, "param": param, "code": code}
    }
}
