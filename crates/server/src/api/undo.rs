//! Diffs, rewinds, forks and worktrees, and removing what is old.
//!
//! [`RequestSeed`] extracts the request's seed. `reply` makes a response that shows a session.

use axum::{extract::State, http::StatusCode, response::Response};
use drover_protocol::{Collected, Diff, DiffQuery, Fork, MergePreview, Rewind, Session};
use drover_runtime::Sessions;

use super::routes::{Routes, routes};
use super::sessions::reply;
use crate::{
    extract::{Json, Path, Query},
    idempotency::RequestSeed,
    problem::Result,
};

/// Each line names a handler, the least role that may call it, and which node of a cluster serves it. `PinnedNode` is
/// the node that has the session's files.
pub(super) fn routes(sessions: Sessions) -> Routes {
    routes! {
        state: sessions;
        diff => Viewer, PinnedNode;
        rewind => Owner, PinnedNode;
        fork => Owner, PinnedNode;
        preview_merge => Viewer, PinnedNode;
        discard => Owner, PinnedNode;
        collect => Owner, AnyNode;
    }
}

/// Get a session's file changes.
#[utoipa::path(
    get, path = "/sessions/{id}/diff", tag = "undo", params(("id" = String, Path), DiffQuery),
    responses((status = 200, body = Diff)),
)]
async fn diff(
    State(sessions): State<Sessions>,
    Path(id): Path<String>,
    Query(query): Query<DiffQuery>,
) -> Result<Json<Diff>> {
    Ok(Json(sessions.diff(&id, query.turn).await?))
}

/// Undo a turn and all later turns, in the conversation and in the files.
#[utoipa::path(
    post, path = "/sessions/{id}/rewind", tag = "undo", params(("id" = String, Path)),
    request_body = Rewind, responses((status = 200, body = Diff)),
)]
async fn rewind(
    State(sessions): State<Sessions>,
    Path(id): Path<String>,
    RequestSeed(seed): RequestSeed,
    Json(body): Json<Rewind>,
) -> Result<Json<Diff>> {
    Ok(Json(sessions.rewind(&id, body, seed).await?))
}

/// Create a session that starts with a copy of this one's conversation.
#[utoipa::path(
    post, path = "/sessions/{id}/fork", tag = "undo", params(("id" = String, Path)),
    request_body = Fork, responses((status = 201, body = Session)),
)]
async fn fork(
    State(sessions): State<Sessions>,
    Path(id): Path<String>,
    RequestSeed(seed): RequestSeed,
    Json(body): Json<Fork>,
) -> Result<Response> {
    Ok(reply(StatusCode::CREATED, sessions.fork(&id, body, seed).await?))
}

/// Preview the merge of the session's worktree.
#[utoipa::path(get, path = "/sessions/{id}/merge", tag = "undo", params(("id" = String, Path)), responses((status = 200, body = MergePreview)))]
async fn preview_merge(State(sessions): State<Sessions>, Path(id): Path<String>) -> Result<Json<MergePreview>> {
    Ok(Json(sessions.preview_merge(&id).await?))
}

/// Remove the session's worktree and its branch, with all the work in them.
#[utoipa::path(post, path = "/sessions/{id}/discard", tag = "undo", params(("id" = String, Path)), responses((status = 200, body = Session)))]
async fn discard(State(sessions): State<Sessions>, Path(id): Path<String>) -> Result<Response> {
    Ok(reply(StatusCode::OK, sessions.discard(&id).await?))
}

/// Remove the data that is older than its retention setting.
#[utoipa::path(post, path = "/gc", tag = "undo", responses((status = 200, body = Collected)))]
async fn collect(State(sessions): State<Sessions>) -> Result<Json<Collected>> {
    Ok(Json(sessions.collect_garbage().await?))
}
