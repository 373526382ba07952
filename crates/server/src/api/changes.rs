//! Changes: sessions' work in worktrees, on its way to a merge or a pull request. A change has its session's id.

use axum::{
    Extension,
    extract::State,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use drover_protocol::{
    ChangeDetail, ChangeDiff, ChangeQuery, Merge, NewPullRequest, Page, Revert, Session, WorktreeChange,
};
use drover_runtime::Changes;
use serde::Deserialize;
use utoipa::IntoParams;

use super::routes::{Routes, routes};
use crate::{
    extract::{Json, Path, Query},
    idempotency::RequestSeed,
    problem::Result,
};

/// Each line names a handler, the least role that may call it, and which node of a cluster serves it. `PinnedNode` is
/// the node that has the session's files.
pub(super) fn routes(changes: Changes) -> Routes {
    routes! {
        state: changes;
        list_changes => Viewer, EveryNode(Refresh);
        get_change => Viewer, PinnedNode;
        change_diff => Viewer, PinnedNode;
        queue_merge => Owner, PinnedNode;
        open_pull_request => Owner, PinnedNode;
        check_change => Owner, PinnedNode;
        revert_change => Owner, PinnedNode;
        merge => Owner, PinnedNode;
    }
}

/// The query of `GET /changes/{id}`.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct DetailQuery {
    /// With `false`, the worktree is not looked at again, so an edit that was made by hand may not show yet.
    refresh: Option<bool>,
}

/// A response that shows a change. It names its session in its extensions, for the idempotency middleware.
fn reply(status: StatusCode, change: WorktreeChange) -> Response {
    (status, Extension(change.session_id.clone()), Json(change)).into_response()
}

/// List the changes, the most recently changed first.
#[utoipa::path(
    get, path = "/changes", tag = "changes", params(ChangeQuery),
    responses((status = 200, body = Page<WorktreeChange>)),
)]
async fn list_changes(
    State(changes): State<Changes>,
    Query(query): Query<ChangeQuery>,
) -> Result<Json<Page<WorktreeChange>>> {
    Ok(Json(changes.list(query).await?))
}

/// Get a change, with its checks and review.
#[utoipa::path(
    get, path = "/changes/{id}", tag = "changes", params(("id" = String, Path), DetailQuery),
    responses((status = 200, body = ChangeDetail)),
)]
async fn get_change(
    State(changes): State<Changes>,
    Path(id): Path<String>,
    Query(query): Query<DetailQuery>,
) -> Result<Json<ChangeDetail>> {
    if query.refresh == Some(false) {
        return Ok(Json(changes.detail_as_last_seen(&id).await?));
    }
    Ok(Json(changes.detail(&id).await?))
}

/// Get the diff between the change's worktree and its base.
#[utoipa::path(
    get, path = "/changes/{id}/diff", tag = "changes", params(("id" = String, Path)),
    responses((status = 200, body = ChangeDiff)),
)]
async fn change_diff(State(changes): State<Changes>, Path(id): Path<String>) -> Result<Json<ChangeDiff>> {
    Ok(Json(changes.diff(&id).await?))
}

/// Put the change in its merge queue.
#[utoipa::path(
    post, path = "/changes/{id}/merge", tag = "changes", params(("id" = String, Path)),
    request_body = Option<Merge>, responses((status = 202, body = WorktreeChange)),
)]
async fn queue_merge(
    State(changes): State<Changes>,
    Path(id): Path<String>,
    Json(body): Json<Merge>,
) -> Result<Response> {
    Ok(reply(StatusCode::ACCEPTED, changes.merge(&id, body).await?))
}

/// Open or update the change's pull request.
#[utoipa::path(
    post, path = "/changes/{id}/pull_request", tag = "changes", params(("id" = String, Path)),
    request_body = Option<NewPullRequest>, responses((status = 202, body = WorktreeChange)),
)]
async fn open_pull_request(
    State(changes): State<Changes>,
    Path(id): Path<String>,
    Json(body): Json<NewPullRequest>,
) -> Result<Response> {
    Ok(reply(StatusCode::ACCEPTED, changes.pull_request(&id, body).await?))
}

/// Run the change's check again.
#[utoipa::path(
    post, path = "/changes/{id}/check", tag = "changes", params(("id" = String, Path)),
    responses((status = 202, body = WorktreeChange)),
)]
async fn check_change(State(changes): State<Changes>, Path(id): Path<String>) -> Result<Response> {
    Ok(reply(StatusCode::ACCEPTED, changes.check(&id).await?))
}

/// Revert one of the change's files, or one hunk, to its version on the base.
#[utoipa::path(
    post, path = "/changes/{id}/revert", tag = "changes", params(("id" = String, Path)),
    request_body = Revert, responses((status = 200, body = WorktreeChange)),
)]
async fn revert_change(
    State(changes): State<Changes>,
    Path(id): Path<String>,
    Json(body): Json<Revert>,
) -> Result<Response> {
    Ok(reply(StatusCode::OK, changes.revert(&id, body).await?))
}

/// Merge the session's worktree into the branch that it came from, and remove it. It waits for the merge queue.
#[utoipa::path(
    post, path = "/sessions/{id}/merge", tag = "undo", params(("id" = String, Path)),
    request_body = Option<Merge>, responses((status = 200, body = Session)),
)]
async fn merge(
    State(changes): State<Changes>,
    Path(id): Path<String>,
    RequestSeed(seed): RequestSeed,
    Json(body): Json<Merge>,
) -> Result<Response> {
    Ok(super::sessions::reply(StatusCode::OK, changes.merge_and_wait(&id, body, seed).await?))
}
