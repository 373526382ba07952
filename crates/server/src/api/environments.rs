//! Environments, and ports that are forwarded out of them.
//!
//! An environment's *grace* is how long its executor runs on with no server.

use std::sync::Arc;

use axum::{extract::State, http::StatusCode};
use drover_protocol::{Environment, Forward, LogLine, NewEnvironment, NewForward, Page};
use drover_runtime::{Environments, Forwards};

use super::routes::{Routes, routes};
use crate::{
    extract::{Json, Path},
    problem::Result,
};

/// Each line names a handler, the least role that may call it, and which node of a cluster serves it. `Repeat` makes
/// the same change in each node's home. `JoinLists` joins the nodes' lists, and a removal succeeds if any node had the
/// item.
pub(super) fn routes(environments: Arc<Environments>, forwards: Arc<Forwards>) -> Routes {
    let environments = routes! {
        state: environments;
        list_environments => Owner, AnyNode;
        add_environment => Owner, EveryNode(Repeat(Whole));
        get_environment => Owner, AnyNode;
        remove_environment => Owner, EveryNode(Repeat(Whole));
        test_environment => Owner, AnyNode;
        deploy_environment => Owner, AnyNode;
        environment_logs => Owner, AnyNode;
    };
    // `PinnedNode` is the node that the session is pinned to. `PinnedOrEveryNode` is that too if it is another node,
    // and otherwise every node.
    let forwards = routes! {
        state: forwards;
        list_forwards => Viewer, PinnedOrEveryNode(JoinLists);
        open_forward => Owner, PinnedNode;
        close_forward => Owner, PinnedOrEveryNode(Remove);
    };
    environments.merge(forwards)
}

/// List the environments and their status, without connecting to them.
#[utoipa::path(get, path = "/environments", tag = "environments", responses((status = 200, body = Page<Environment>)))]
async fn list_environments(State(environments): State<Arc<Environments>>) -> Json<Page<Environment>> {
    Json(Page { items: environments.list().await, next: None })
}

/// Add an environment to the settings.
#[utoipa::path(post, path = "/environments", tag = "environments", request_body = NewEnvironment, responses((status = 201, body = Environment)))]
async fn add_environment(
    State(environments): State<Arc<Environments>>,
    Json(new): Json<NewEnvironment>,
) -> Result<(StatusCode, Json<Environment>)> {
    Ok((StatusCode::CREATED, Json(environments.add(new).await?)))
}

/// Get an environment.
#[utoipa::path(get, path = "/environments/{id}", tag = "environments", params(("id" = String, Path)), responses((status = 200, body = Environment)))]
async fn get_environment(
    State(environments): State<Arc<Environments>>,
    Path(id): Path<String>,
) -> Result<Json<Environment>> {
    Ok(Json(environments.get(&id).await?))
}

/// Remove an environment from the settings. Its commands keep running until its grace period ends.
#[utoipa::path(delete, path = "/environments/{id}", tag = "environments", params(("id" = String, Path)), responses((status = 204)))]
async fn remove_environment(
    State(environments): State<Arc<Environments>>,
    Path(id): Path<String>,
) -> Result<StatusCode> {
    environments.remove(&id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Reconnect to an environment, and detect which sandbox works there.
#[utoipa::path(post, path = "/environments/{id}/test", tag = "environments", params(("id" = String, Path)), responses((status = 200, body = Environment)))]
async fn test_environment(
    State(environments): State<Arc<Environments>>,
    Path(id): Path<String>,
) -> Result<Json<Environment>> {
    Ok(Json(environments.test(&id, false).await?))
}

/// Copy the binary to an environment again, and then test it.
#[utoipa::path(post, path = "/environments/{id}/deploy", tag = "environments", params(("id" = String, Path)), responses((status = 200, body = Environment)))]
async fn deploy_environment(
    State(environments): State<Arc<Environments>>,
    Path(id): Path<String>,
) -> Result<Json<Environment>> {
    Ok(Json(environments.test(&id, true).await?))
}

/// List the latest attempts to connect to an environment.
#[utoipa::path(get, path = "/environments/{id}/logs", tag = "environments", params(("id" = String, Path)), responses((status = 200, body = Page<LogLine>)))]
async fn environment_logs(
    State(environments): State<Arc<Environments>>,
    Path(id): Path<String>,
) -> Result<Json<Page<LogLine>>> {
    Ok(Json(Page { items: environments.logs(&id).await?, next: None }))
}

/// List the session's forwarded ports.
#[utoipa::path(get, path = "/sessions/{id}/forwards", tag = "environments", params(("id" = String, Path)), responses((status = 200, body = Page<Forward>)))]
async fn list_forwards(State(forwards): State<Arc<Forwards>>, Path(id): Path<String>) -> Result<Json<Page<Forward>>> {
    Ok(Json(Page { items: forwards.list(&id).await?, next: None }))
}

/// Forward a port of the session's private localhost to the server's localhost.
#[utoipa::path(
    post, path = "/sessions/{id}/forwards", tag = "environments", params(("id" = String, Path)),
    request_body = NewForward, responses((status = 201, body = Forward)),
)]
async fn open_forward(
    State(forwards): State<Arc<Forwards>>,
    Path(id): Path<String>,
    Json(new): Json<NewForward>,
) -> Result<(StatusCode, Json<Forward>)> {
    Ok((StatusCode::CREATED, Json(forwards.open(&id, new).await?)))
}

/// Stop forwarding a port.
#[utoipa::path(
    delete, path = "/sessions/{id}/forwards/{port}", tag = "environments",
    params(("id" = String, Path), ("port" = u16, Path)), responses((status = 204)),
)]
async fn close_forward(
    State(forwards): State<Arc<Forwards>>,
    Path((id, port)): Path<(String, u16)>,
) -> Result<StatusCode> {
    forwards.close(&id, port).await?;
    Ok(StatusCode::NO_CONTENT)
}
