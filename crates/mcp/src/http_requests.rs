//! The HTTP client that the SDK's transport sends its messages with.
//!
//! The SDK is `rmcp`. Its own client would drop an answer that it cannot parse. So [`Incoming`] reads the answers to
//! requests: it repairs such a message, or else puts an error in its place. The handshake, and all that gets no answer,
//! is left to the SDK's client.

use std::{
    collections::HashMap,
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use reqwest::{
    Response, StatusCode,
    header::{ACCEPT, CONTENT_TYPE, HeaderName, HeaderValue, WWW_AUTHENTICATE},
};
use rmcp::{
    model::{ClientJsonRpcMessage, JsonRpcMessage, RequestId, ServerJsonRpcMessage},
    transport::{
        common::http_header::{EVENT_STREAM_MIME_TYPE, HEADER_SESSION_ID, JSON_MIME_TYPE},
        streamable_http_client::{
            AuthRequiredError, InsufficientScopeError, SseError, StreamableHttpClient, StreamableHttpError,
            StreamableHttpPostResponse,
        },
    },
};
use sse_stream::{Sse, SseStream};

use crate::incoming::{Incoming, MAX_MESSAGE_BYTES, unreadable_answer};

const HANDSHAKE_METHODS: [&str; 2] = ["initialize", "server/discover"];

type HttpError = StreamableHttpError<reqwest::Error>;
type Headers = HashMap<HeaderName, HeaderValue>;
type Events = BoxStream<'static, Result<Sse, SseError>>;

#[derive(Clone)]
pub(crate) struct LenientClient {
    client: reqwest::Client,
    incoming: Arc<Incoming>,
}

impl LenientClient {
    pub fn new(client: reqwest::Client) -> Self {
        Self { client, incoming: Arc::default() }
    }

    /// Reads the response to the request `id`.
    async fn read_response(&self, response: Response, id: RequestId) -> Result<StreamableHttpPostResponse, HttpError> {
        let status = response.status();
        if matches!(status, StatusCode::ACCEPTED | StatusCode::NO_CONTENT) {
            return Ok(StreamableHttpPostResponse::Accepted);
        }
        let content_type = header(&response, &CONTENT_TYPE).unwrap_or_default().to_lowercase();
        if status.is_success() && content_type.starts_with(EVENT_STREAM_MIME_TYPE) {
            return Ok(StreamableHttpPostResponse::Sse(self.read_events(events(response), Some(id)), None));
        }
        let body = bounded_body(response).await?;
        let mut messages = self.incoming.read(&body, Some(&id)).into_iter();
        let answer = match messages.find(|one| matches!(one, JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_))) {
            // These two keep their status, so that the connection is made anew.
            _ if matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => None,
            Some(answer) => Some(with_id(answer, id)),
            None => status.is_success().then(|| unreadable_answer(id, "it contains no result")),
        };
        let failure = || HttpError::UnexpectedServerResponse(format!("HTTP {status}: {body:.200}").into());
        Ok(StreamableHttpPostResponse::Json(answer.ok_or_else(failure)?, None))
    }

    /// Puts, in place of each event, one for each message that can be made of it.
    fn read_events(&self, events: Events, request: Option<RequestId>) -> Events {
        let incoming = self.incoming.clone();
        let read = move |event: Result<Sse, SseError>| match event {
            Ok(mut event) if matches!(event.event.as_deref(), None | Some("" | "message")) => {
                let messages = incoming.read(&event.data.take().unwrap_or_default(), request.as_ref());
                let with_data =
                    |message: &ServerJsonRpcMessage| Sse { data: serde_json::to_string(message).ok(), ..event.clone() };
                // An event with no message still says where to resume.
                if messages.is_empty() { vec![Ok(event)] } else { messages.iter().map(with_data).map(Ok).collect() }
            }
            other => vec![other],
        };
        events.map(read).flat_map(stream::iter).boxed()
    }
}

impl StreamableHttpClient for LenientClient {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session_id: Option<Arc<str>>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse, HttpError> {
        let is_handshake =
            matches!(&message, JsonRpcMessage::Request(sent) if HANDSHAKE_METHODS.contains(&sent.request.method()));
        // `note_sent` gives an id only for a request, and records that it waits for an answer.
        let id = if is_handshake { None } else { self.incoming.note_sent(&message) };
        let Some(id) = id else { return self.client.post_message(uri, message, session_id, token, headers).await };

        let mut request = self.client.post(&*uri).header(ACCEPT, format!("{EVENT_STREAM_MIME_TYPE}, {JSON_MIME_TYPE}"));
        if let Some(token) = token {
            request = request.bearer_auth(token);
        }
        for (name, value) in headers {
            request = request.header(name, value);
        }
        if let Some(session_id) = &session_id {
            request = request.header(HEADER_SESSION_ID, &**session_id);
        }
        let response = request.json(&message).send().await?;
        match (response.status(), header(&response, &WWW_AUTHENTICATE)) {
            (StatusCode::UNAUTHORIZED, Some(challenge)) => {
                Err(HttpError::AuthRequired(AuthRequiredError::new(challenge)))
            }
            (StatusCode::FORBIDDEN, Some(challenge)) => {
                let scope =
                    challenge.split_once("scope=\"").and_then(|(_, rest)| rest.split('"').next()).map(str::to_owned);
                Err(HttpError::InsufficientScope(InsufficientScopeError::new(challenge, scope)))
            }
            (StatusCode::NOT_FOUND, _) if session_id.is_some() => Err(HttpError::SessionExpired),
            _ => self.read_response(response, id).await,
        }
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session_id: Arc<str>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<(), HttpError> {
        self.client.delete_session(uri, session_id, token, headers).await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session_id: Option<Arc<str>>,
        last_event_id: Option<String>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<Events, HttpError> {
        let events = self.client.get_stream(uri, session_id, last_event_id, token, headers).await?;
        Ok(self.read_events(events, None))
    }
}

fn header(response: &Response, name: &HeaderName) -> Option<String> {
    response.headers().get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned())
}

/// A response's body answers its own request, whichever it names. An error that names none stays so, since that is how
/// some servers say that they have forgotten the connection.
fn with_id(mut answer: ServerJsonRpcMessage, id: RequestId) -> ServerJsonRpcMessage {
    match &mut answer {
        JsonRpcMessage::Response(response) => response.id = id,
        JsonRpcMessage::Error(refusal) if refusal.id.is_some() => refusal.id = Some(id),
        _ => {}
    }
    answer
}

async fn bounded_body(mut response: Response) -> Result<String, HttpError> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_MESSAGE_BYTES {
            return Err(HttpError::ResponseBodyTooLarge { max_size: MAX_MESSAGE_BYTES });
        }
    }
    Ok(String::from_utf8_lossy(&body).into_owned())
}

/// The events of a response. Bytes that are not UTF-8 are replaced, and an event that is too long ends the stream.
fn events(response: Response) -> Events {
    let bytes_in_event = Arc::new(AtomicUsize::new(0));
    let counted = bytes_in_event.clone();
    let mut decoder = encoding_rs::UTF_8.new_decoder();
    let text = response.bytes_stream().map(move |chunk| -> io::Result<io::Cursor<String>> {
        let chunk = chunk.map_err(|error| io::Error::other(error.without_url()))?;
        if counted.fetch_add(chunk.len(), Relaxed) > MAX_MESSAGE_BYTES {
            return Err(io::Error::other("an event is too long"));
        }
        let mut text = String::with_capacity(decoder.max_utf8_buffer_length(chunk.len()).unwrap_or(0));
        let _ = decoder.decode_to_string(&chunk, &mut text, false);
        Ok(io::Cursor::new(text))
    });
    SseStream::from_bytes_stream(text).inspect(move |_| bytes_in_event.store(0, Relaxed)).boxed()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const HALF: &str = r#"{"jsonrpc":"2.0","id":1,"result":{"content":[{"type":"text","text":"42 \ud83d"}]}}"#;

    /// The first message that the SDK gets for a response to the request 1.
    async fn answer(content_type: &str, body: String) -> Value {
        let client = LenientClient::new(crate::http::http_client("http://localhost").unwrap());
        let response = axum::http::Response::builder().header(CONTENT_TYPE, content_type).body(body).unwrap();
        match client.read_response(response.into(), RequestId::Number(1)).await.unwrap() {
            StreamableHttpPostResponse::Json(message, _) => json!(message),
            StreamableHttpPostResponse::Sse(mut events, _) => {
                serde_json::from_str(&events.next().await.unwrap().unwrap().data.unwrap()).unwrap()
            }
            other => panic!("{other:?}"),
        }
    }

    #[tokio::test]
    async fn over_http_an_answer_is_repaired_or_ends_its_request() {
        for (content_type, start, end) in [(JSON_MIME_TYPE, "", ""), (EVENT_STREAM_MIME_TYPE, "data: ", "\n\n")] {
            let repaired = answer(content_type, format!("{start}{HALF}{end}")).await;
            assert_eq!(repaired["result"]["content"][0]["text"], "42 \u{fffd}", "{content_type}");
            let cut = answer(content_type, format!("{start}{}{end}", &HALF[..30])).await;
            assert!(cut["id"] == 1 && cut["error"]["code"] == crate::incoming::UNREADABLE, "{cut}");
        }
    }
}
