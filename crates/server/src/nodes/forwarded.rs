//! A request and its reply, as they travel between nodes: a line of JSON, and then the body.

use axum::{
    extract::Request,
    http::{HeaderMap, request},
    response::Response,
};
use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    extract::{MAX_BODY_BYTES, read_body},
    problem::{Problem, Result},
};

/// The only headers that are forwarded. The caller's token has been checked, and stays behind.
const FORWARDED_HEADERS: [&str; 3] = ["idempotency-key", "idempotent-replayed", "content-type"];

type Headers = Vec<(String, Vec<u8>)>;

/// Marks a request that another node has forwarded, so that it goes no further.
#[derive(Clone, Copy)]
pub(super) struct FromOtherNode {
    /// It was encrypted with the cluster's secret key, which shows that the sender has that key.
    pub was_encrypted: bool,
}

#[derive(Clone)]
pub(super) struct ForwardedRequest {
    pub method: String,
    pub uri: String,
    pub headers: Headers,
    pub body: Bytes,
}

pub(super) struct ForwardedResponse {
    pub status: u16,
    headers: Headers,
    pub body: Bytes,
}

impl ForwardedRequest {
    /// Reads the whole body. It also returns the head, with which this node can serve the request too.
    pub async fn read(request: Request) -> Result<(request::Parts, Self)> {
        let (parts, body) = request.into_parts();
        let forwarded = Self {
            method: parts.method.to_string(),
            uri: parts.uri.to_string(),
            headers: forwarded_headers(&parts.headers),
            body: read_body(body, MAX_BODY_BYTES).await?,
        };
        Ok((parts, forwarded))
    }

    pub fn encode(&self) -> Vec<u8> {
        encode((&self.method, &self.uri, &self.headers), &self.body)
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        decode(bytes).map(|((method, uri, headers), body)| Self { method, uri, headers, body })
    }

    pub fn into_request(self) -> Result<Request> {
        let mut builder = Request::builder().method(&*self.method).uri(self.uri);
        for (name, value) in self.headers {
            builder = builder.header(name, value);
        }
        builder.body(self.body.into()).map_err(Problem::internal)
    }
}

impl ForwardedResponse {
    pub async fn read(response: Response) -> Result<Self> {
        let (parts, body) = response.into_parts();
        Ok(Self {
            status: parts.status.as_u16(),
            headers: forwarded_headers(&parts.headers),
            body: read_body(body, usize::MAX).await?,
        })
    }

    pub fn encode(&self) -> Vec<u8> {
        encode((self.status, &self.headers), &self.body)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let reply = decode(bytes).map(|((status, headers), body)| Self { status, headers, body });
        reply.ok_or_else(|| Problem::internal("another node's reply cannot be read"))
    }

    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    pub fn into_response(self) -> Result<Response> {
        let mut builder = Response::builder().status(self.status);
        for (name, value) in self.headers {
            builder = builder.header(name, value);
        }
        builder.body(self.body.into()).map_err(Problem::internal)
    }
}

fn forwarded_headers(all: &HeaderMap) -> Headers {
    FORWARDED_HEADERS
        .into_iter()
        .filter_map(|name| Some((name.to_owned(), all.get(name)?.as_bytes().to_vec())))
        .collect()
}

fn encode(head: impl Serialize, body: &[u8]) -> Vec<u8> {
    [serde_json::json!(head).to_string().as_bytes(), b"\n", body].concat()
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<(T, Bytes)> {
    let (head, body) = bytes.split_at(bytes.iter().position(|byte| *byte == b'\n')?);
    Some((serde_json::from_slice(head).ok()?, Bytes::copy_from_slice(&body[1..])))
}
