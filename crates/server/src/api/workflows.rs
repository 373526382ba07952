//! Workflows and their runs.
//!
//! A [`PlaceQuery`] names a session or a folder.
//!
//! A reply names its session in an `Extension`, so that the copy kept for an `Idempotency-Key` is deleted with it.

use std::sync::Arc;

use axum::{Extension, extract::State, http::StatusCode, response::IntoResponse};
use drover_protocol::{NewWorkflowRun, Page, PlaceQuery, Session, Workflow, WorkflowRun};
use drover_runtime::{Extensions, Sessions};

use super::routes::{Routes, routes};
use crate::{
    extract::{Json, Path, Query},
    idempotency::RequestSeed,
    problem::Result,
};

/// Each line names a handler, the least role that may call it, and which node of a cluster serves it.
pub(super) fn routes(extensions: Arc<Extensions>, sessions: Sessions) -> Routes {
    let workflows = routes! {
        state: extensions;
        list_workflows => Viewer, PinnedNode;
    };
    let runs = routes! {
        state: sessions;
        start_run => Owner, AnyNode;
        get_run => Viewer, AnyNode;
        retry_run => Owner, AnyNode;
    };
    workflows.merge(runs)
}

/// List the workflows for the given session or folder, each with its errors.
#[utoipa::path(get, path = "/workflows", tag = "workflows", params(PlaceQuery), responses((status = 200, body = Page<Workflow>)))]
async fn list_workflows(
    State(extensions): State<Arc<Extensions>>,
    Query(query): Query<PlaceQuery>,
) -> Result<Json<Page<Workflow>>> {
    Ok(Json(Page { items: extensions.workflows(&query).await?, next: None }))
}

/// Start a workflow run. A run is a session: use the session routes to list, follow, interrupt and delete it.
#[utoipa::path(post, path = "/workflow-runs", tag = "workflows", request_body = NewWorkflowRun, responses((status = 201, body = Session)))]
async fn start_run(
    State(sessions): State<Sessions>,
    RequestSeed(seed): RequestSeed,
    Json(new): Json<NewWorkflowRun>,
) -> Result<impl IntoResponse> {
    let session = sessions.start_run(new, seed).await?;
    Ok((StatusCode::CREATED, Extension(session.id.clone()), Json(session)))
}

/// Get the status of each step of a run.
#[utoipa::path(get, path = "/workflow-runs/{id}", tag = "workflows", params(("id" = String, Path)), responses((status = 200, body = WorkflowRun)))]
async fn get_run(State(sessions): State<Sessions>, Path(id): Path<String>) -> Result<Json<WorkflowRun>> {
    Ok(Json(sessions.get_run(&id).await?))
}

/// Resume a run at the steps that did not complete.
#[utoipa::path(post, path = "/workflow-runs/{id}/retry", tag = "workflows", params(("id" = String, Path)), responses((status = 202, body = Session)))]
async fn retry_run(
    State(sessions): State<Sessions>,
    Path(id): Path<String>,
    RequestSeed(seed): RequestSeed,
) -> Result<impl IntoResponse> {
    let session = sessions.retry_run(&id, seed).await?;
    Ok((StatusCode::ACCEPTED, Extension(session.id.clone()), Json(session)))
}
