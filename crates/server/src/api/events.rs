//! The feed and each session's events: as a list, or live.

use std::time::Duration;

use axum::{
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{
        IntoResponse, Response, Sse,
        sse::{self, KeepAlive},
    },
};
use drover_protocol::{Event, Page, Update};
use drover_runtime::Feed;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use tokio_util::sync::CancellationToken;
use utoipa::IntoParams;

use super::routes::{Routes, routes};
use crate::{
    extract::{Json, Path, Query},
    problem::{Problem, Result},
};

/// The time between keep-alives. It is short enough for proxies that drop a quiet connection, and for clients to notice a dead one.
const KEEP_ALIVE: Duration = Duration::from_secs(10);

#[derive(Clone)]
struct EventApi {
    feed: Feed,
    stopping: CancellationToken,
}

/// Each line names a handler, the least role that may call it, and which node of a cluster serves it.
pub(super) fn routes(feed: Feed, stopping: CancellationToken) -> Routes {
    routes! {
        state: EventApi { feed, stopping };
        read_feed => Viewer, AnyNode;
        read_events => Viewer, AnyNode;
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct EventQuery {
    /// The `seq` of the last event that the caller has. On a stream, `Last-Event-ID` overrides it.
    after: Option<u64>,
    limit: Option<u32>,
    /// For a session: with the events of all its descendants.
    #[serde(default)]
    children: bool,
}

/// List or stream the events of all sessions, in one order with no gaps.
#[utoipa::path(
    get, path = "/feed", tag = "events", params(EventQuery),
    responses((status = 200, content((Page<Event> = "application/json"), (Event = "text/event-stream")))),
)]
async fn read_feed(
    State(api): State<EventApi>,
    Query(query): Query<EventQuery>,
    headers: HeaderMap,
) -> Result<Response> {
    api.read(None, query, &headers).await
}

/// List or stream one session's events. A stream also includes its deltas.
#[utoipa::path(
    get, path = "/sessions/{id}/events", tag = "events", params(("id" = String, Path), EventQuery),
    responses((status = 200, content((Page<Event> = "application/json"), (Update = "text/event-stream")))),
)]
async fn read_events(
    State(api): State<EventApi>,
    Path(id): Path<String>,
    Query(query): Query<EventQuery>,
    headers: HeaderMap,
) -> Result<Response> {
    api.read(Some(&id), query, &headers).await
}

impl EventApi {
    async fn read(self, session: Option<&str>, query: EventQuery, headers: &HeaderMap) -> Result<Response> {
        let text = |name: &str| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).to_lowercase());
        let after = query.after.unwrap_or(0);
        if !text(header::ACCEPT.as_str()).is_some_and(|accepted| accepted.contains("text/event-stream")) {
            return Ok(Json(self.feed.page(session, query.children, after, query.limit).await?).into_response());
        }

        // A browser that reconnects sends its first URL again, so the header overrides the query.
        let invalid = |id| {
            Problem::new(
                StatusCode::BAD_REQUEST,
                "bad_query",
                format!("Last-Event-ID {id:?} is not an event's sequence number"),
            )
        };
        let after = match text("last-event-id").filter(|id| !id.is_empty()) {
            Some(id) => id.parse().map_err(|_| invalid(id))?,
            None => after,
        };
        let updates = self
            .feed
            .follow(session, query.children, after)
            .await?
            .map(|update| frame(&update.map_err(axum::Error::new)?));
        // Proxies hold the headers back until some of the body has come.
        let frames = stream::iter([Ok(sse::Event::default().comment(""))]).chain(updates);
        let frames = Sse::new(frames.take_until(self.stopping.cancelled_owned()));
        Ok(([("x-accel-buffering", "no")], frames.keep_alive(KeepAlive::new().interval(KEEP_ALIVE))).into_response())
    }
}

fn frame(update: &Update) -> Result<sse::Event, axum::Error> {
    match update {
        Update::Event(event) => sse::Event::default().id(event.seq.to_string()).json_data(update),
        Update::Delta(_) => sse::Event::default().json_data(update),
    }
}
