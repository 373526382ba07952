//! Reading requests. Unlike axum's own extractors, these refuse with a problem document.
//!
//! A [`Problem`] is an error response in the form of RFC 9457.

use std::time::Duration;

use axum::{
    body::{Body, HttpBody},
    extract::{FromRequest, FromRequestParts, Request, rejection::JsonRejection},
    http::{HeaderMap, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use serde::{Serialize, de::DeserializeOwned};

use crate::problem::{Problem, Result};

pub(crate) const MAX_BODY_BYTES: usize = 32 << 20;
pub(crate) const MAX_IMPORT_BYTES: usize = 256 << 20;
/// How long to wait for the next piece of a body.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// How long to go on reading a body that has been refused.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(2);

/// Reads a whole body. If its declared length is over the limit, it is refused unread.
pub(crate) async fn read_body(mut body: Body, max_bytes: usize) -> Result<Bytes> {
    let mut bytes = BytesMut::new();
    loop {
        if bytes.len() as u64 + body.size_hint().lower() > max_bytes as u64 {
            discard(body);
            let detail = format!("the request's body is too large; the limit is {} MiB", max_bytes >> 20);
            return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", detail));
        }
        let stalled =
            |_| Problem::new(StatusCode::REQUEST_TIMEOUT, "bad_body", "timed out while waiting for the request's body");
        let Some(frame) = tokio::time::timeout(STALL_TIMEOUT, body.frame()).await.map_err(stalled)? else {
            return Ok(bytes.freeze());
        };
        let cut = |error| Problem::new(StatusCode::BAD_REQUEST, "bad_body", format!("the body is incomplete: {error}"));
        let data = frame.map_err(cut)?.into_data().unwrap_or_default();
        if bytes.is_empty() && body.is_end_stream() && data.len() <= max_bytes {
            return Ok(data);
        }
        // Reserve room for the declared length at once, but never for more than the limit.
        bytes.reserve(data.len() + max_bytes.min(body.size_hint().lower() as usize));
        bytes.extend_from_slice(&data);
    }
}

/// Reads and drops the rest of a body, for a short time.
///
/// Closing a connection with bytes unread resets it, and a client that is still sending would never see the refusal.
pub(crate) fn discard(mut body: Body) {
    if !body.is_end_stream() {
        tokio::spawn(tokio::time::timeout(
            DISCARD_TIMEOUT,
            async move { while let Some(Ok(_)) = body.frame().await {} },
        ));
    }
}

/// Answers a request with a problem, and discards its body.
pub(crate) fn refuse(request: Request, problem: Problem) -> Response {
    discard(request.into_body());
    problem.into_response()
}

/// The token of an `Authorization: Bearer` header.
pub(crate) fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// A JSON body, whatever its `Content-Type` says. An empty one stands for `{}`.
pub(crate) struct Json<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Json<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let bytes = read_body(request.into_body(), MAX_BODY_BYTES).await?;
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii_end();
        let parsed = axum::Json::from_bytes(if text.is_empty() { b"{}" } else { text });
        parsed.map(|parsed| Self(parsed.0)).map_err(|rejection| match rejection {
            JsonRejection::JsonDataError(_) => {
                refusal(StatusCode::UNPROCESSABLE_ENTITY, "bad_field", "the body is not valid", &rejection)
            }
            _ => refusal(StatusCode::BAD_REQUEST, "bad_json", "the body is not JSON", &rejection),
        })
    }
}

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        axum::Json(self.0).into_response()
    }
}

pub(crate) struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let invalid = |rejection| refusal(StatusCode::BAD_REQUEST, "bad_query", "the query is not valid", &rejection);
        axum::extract::Query::try_from_uri(&parts.uri).map(|query| Self(query.0)).map_err(invalid)
    }
}

pub(crate) struct Path<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let invalid = |rejection| Problem::new(StatusCode::BAD_REQUEST, "bad_path", rejection);
        axum::extract::Path::from_request_parts(parts, state).await.map(|path| Self(path.0)).map_err(invalid)
    }
}

/// Turns axum's rejection into a problem. The start of axum's message is about Rust types, and is left out.
fn refusal(status: StatusCode, code: &'static str, what: &str, rejection: &dyn std::error::Error) -> Problem {
    const MAX_CAUSE_BYTES: usize = 1024;
    let message = rejection.to_string();
    let cause = message.split_once(": ").map_or(&*message, |(_, cause)| cause);
    Problem::new(status, code, format!("{what}: {}", &cause[..cause.floor_char_boundary(MAX_CAUSE_BYTES)]))
}
