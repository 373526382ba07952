//! What is running, and stopping it.
//!
//! [`Processes`] are the agents' commands in all environments. Cancelling the token `stopping` makes the server stop.

use std::sync::Arc;

use axum::{extract::State, http::StatusCode};
use drover_protocol::{Page, Process, Shutdown};
use drover_runtime::{Processes, actors::Actors};
use tokio_util::sync::CancellationToken;

use super::routes::{Routes, routes};
use crate::{
    extract::{Json, Path},
    problem::{Problem, Result},
};

/// Each line names a handler, the least role that may call it, and which node of a cluster serves it. `JoinLists` joins
/// the nodes' lists, and a removal succeeds if any node had the item.
pub(super) fn routes(processes: Processes, actors: Arc<Actors>, stopping: CancellationToken) -> Routes {
    let process_routes = routes! {
        state: processes.clone();
        list_processes => Owner, EveryNode(JoinLists);
        kill_process => Owner, EveryNode(RemoveProcess);
    };
    let shutdown_route = routes! {
        state: (processes, actors, stopping);
        shutdown => Owner, AnyNode;
    };
    process_routes.merge(shutdown_route)
}

/// List the running commands, and the processes that earlier commands left behind.
#[utoipa::path(get, path = "/processes", tag = "server", responses((status = 200, body = Page<Process>)))]
async fn list_processes(State(processes): State<Processes>) -> Result<Json<Page<Process>>> {
    Ok(Json(Page { items: processes.list().await?, next: None }))
}

/// End a process, with all its descendants.
#[utoipa::path(delete, path = "/processes/{id}", tag = "server", params(("id" = String, Path)), responses((status = 204)))]
async fn kill_process(State(processes): State<Processes>, Path(id): Path<String>) -> Result<StatusCode> {
    processes.kill(&id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Stop the server. The reply lists the processes that keep running, or with `all` those that were ended.
#[utoipa::path(post, path = "/shutdown", tag = "server", request_body = Shutdown, responses((status = 200, body = Page<Process>)))]
async fn shutdown(
    State((processes, actors, stopping)): State<(Processes, Arc<Actors>, CancellationToken)>,
    Json(body): Json<Shutdown>,
) -> Result<Json<Page<Process>>> {
    // A server whose actors have stopped must go too, whatever becomes of this request.
    let stop = tokio::spawn(async move {
        let _stop = stopping.drop_guard();
        // First, so that no turn starts a command that the list would miss.
        actors.stop().await;
        let items = processes.list().await?;
        if body.all {
            processes.end_all().await?;
        }
        Ok(Json(Page { items, next: None }))
    });
    stop.await.map_err(Problem::internal)?
}
