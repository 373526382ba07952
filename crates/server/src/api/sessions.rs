//! Sessions, and what can be asked of one.

use axum::{
    Extension,
    extract::State,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use drover_protocol::{
    Accepted, BlobId, Compaction, Left, NewMessage, NewSession, Page, Session, SessionLeft, SessionPatch, SessionQuery,
};
use drover_runtime::Sessions;

use super::routes::{Routes, routes};
use crate::{
    extract::{Json, Path, Query},
    idempotency::RequestSeed,
    problem::Result,
};

/// Each line names a handler, the least role that may call it, and which node of a cluster serves it. A `Viewer` reads,
/// an `Approver` also answers and interrupts, and an `Owner` may do all. `PinnedNode` is the node that has the
/// session's files on its own disk, or any node if the session is not pinned.
pub(super) fn routes(sessions: Sessions) -> Routes {
    routes! {
        state: sessions;
        create_session => Owner, AnyNode;
        list_sessions => Viewer, AnyNode;
        get_session => Viewer, AnyNode;
        update_session => Owner, PinnedNode;
        delete_session => Owner, PinnedNode;
        send_message => Owner, PinnedNode;
        withdraw_message => Owner, PinnedNode;
        interrupt => Approver, AnyNode;
        leave => Owner, AnyNode;
        compact => Owner, AnyNode;
        retitle => Owner, AnyNode;
        get_blob => Viewer, AnyNode;
    }
}

/// A response that shows a session. It names that session in its extensions, for the idempotency middleware.
pub(super) fn reply(status: StatusCode, session: Session) -> Response {
    (status, Extension(session.id.clone()), Json(session)).into_response()
}

/// Create a session. Nothing runs until it is sent a message.
#[utoipa::path(post, path = "/sessions", tag = "sessions", request_body = NewSession, responses((status = 201, body = Session)))]
async fn create_session(
    State(sessions): State<Sessions>,
    RequestSeed(seed): RequestSeed,
    Json(new): Json<NewSession>,
) -> Result<Response> {
    Ok(reply(StatusCode::CREATED, sessions.create(new, seed).await?))
}

/// List or search the sessions, the most recently used first.
#[utoipa::path(get, path = "/sessions", tag = "sessions", params(SessionQuery), responses((status = 200, body = Page<Session>)))]
async fn list_sessions(
    State(sessions): State<Sessions>,
    Query(query): Query<SessionQuery>,
) -> Result<Json<Page<Session>>> {
    Ok(Json(sessions.list(query).await?))
}

/// Get a session.
#[utoipa::path(get, path = "/sessions/{id}", tag = "sessions", params(("id" = String, Path)), responses((status = 200, body = Session)))]
async fn get_session(State(sessions): State<Sessions>, Path(id): Path<String>) -> Result<Json<Session>> {
    Ok(Json(sessions.get(&id).await?))
}

/// Change a session's title or settings, from its next step.
#[utoipa::path(
    patch, path = "/sessions/{id}", tag = "sessions", params(("id" = String, Path)),
    request_body = SessionPatch, responses((status = 200, body = Session)),
)]
async fn update_session(
    State(sessions): State<Sessions>,
    Path(id): Path<String>,
    Json(patch): Json<SessionPatch>,
) -> Result<Json<Session>> {
    Ok(Json(sessions.update(&id, patch).await?))
}

/// Delete a session permanently, and end its processes.
#[utoipa::path(delete, path = "/sessions/{id}", tag = "sessions", params(("id" = String, Path)), responses((status = 204)))]
async fn delete_session(State(sessions): State<Sessions>, Path(id): Path<String>) -> Result<StatusCode> {
    sessions.delete(&id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Start a turn, steer the running one, or queue the next.
#[utoipa::path(
    post, path = "/sessions/{id}/messages", tag = "sessions", params(("id" = String, Path)),
    request_body = NewMessage, responses((status = 202, body = Accepted)),
)]
async fn send_message(
    State(sessions): State<Sessions>,
    Path(id): Path<String>,
    RequestSeed(seed): RequestSeed,
    Json(message): Json<NewMessage>,
) -> Result<(StatusCode, Json<Accepted>)> {
    Ok((StatusCode::ACCEPTED, Json(sessions.send(&id, message, seed).await?)))
}

/// Withdraw a message that is still queued.
#[utoipa::path(
    delete, path = "/sessions/{id}/messages/{message}", tag = "sessions",
    params(("id" = String, Path), ("message" = String, Path)), responses((status = 204)),
)]
async fn withdraw_message(
    State(sessions): State<Sessions>,
    Path((id, message)): Path<(String, String)>,
) -> Result<StatusCode> {
    sessions.withdraw(&id, message.into()).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// End the running turn, and its commands with all their descendants.
#[utoipa::path(
    post, path = "/sessions/{id}/interrupt", tag = "sessions", params(("id" = String, Path)),
    responses((status = 202, body = Session)),
)]
async fn interrupt(State(sessions): State<Sessions>, Path(id): Path<String>) -> Result<Response> {
    Ok(reply(StatusCode::ACCEPTED, sessions.interrupt(&id).await?))
}

/// Say that you are done with a session for now, so that its `SessionEnd` hooks run once it has no work left.
#[utoipa::path(
    post, path = "/sessions/{id}/leave", tag = "sessions", params(("id" = String, Path)),
    request_body = SessionLeft, responses((status = 200, body = Left)),
)]
async fn leave(
    State(sessions): State<Sessions>,
    Path(id): Path<String>,
    Json(left): Json<SessionLeft>,
) -> Result<Json<Left>> {
    Ok(Json(sessions.leave(&id, left).await?))
}

/// Summarise the conversation before the next step.
#[utoipa::path(
    post, path = "/sessions/{id}/compact", tag = "sessions", params(("id" = String, Path)),
    request_body = Compaction, responses((status = 202, body = Session)),
)]
async fn compact(
    State(sessions): State<Sessions>,
    Path(id): Path<String>,
    Json(body): Json<Compaction>,
) -> Result<Response> {
    Ok(reply(StatusCode::ACCEPTED, sessions.compact(&id, body.focus).await?))
}

/// Ask the model for a new title, unless the user set the current one.
#[utoipa::path(
    post, path = "/sessions/{id}/title", tag = "sessions", params(("id" = String, Path)),
    responses((status = 202, body = Session)),
)]
async fn retitle(State(sessions): State<Sessions>, Path(id): Path<String>) -> Result<Response> {
    Ok(reply(StatusCode::ACCEPTED, sessions.retitle(&id).await?))
}

/// Download an attachment.
#[utoipa::path(
    get, path = "/sessions/{id}/blobs/{blob}", tag = "sessions", params(("id" = String, Path), ("blob" = String, Path)),
    responses((status = 200, content_type = "*/*")),
)]
async fn get_blob(State(sessions): State<Sessions>, Path((id, blob)): Path<(String, BlobId)>) -> Result<Response> {
    let blob = sessions.blob(&id, &blob).await?;
    // An imported session names its own types, and nothing that it holds may run as a page of this server.
    let harmless =
        ["image/png", "image/jpeg", "image/gif", "image/webp"].into_iter().find(|known| *known == blob.media_type);
    let headers = [
        (header::CONTENT_TYPE, harmless.unwrap_or("text/plain; charset=utf-8")),
        (header::CONTENT_SECURITY_POLICY, "default-src 'none'; sandbox"),
    ];
    Ok((headers, blob.bytes).into_response())
}
