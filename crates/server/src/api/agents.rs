//! The agents that can drive a session, and the results of the tools that its caller brings.

use axum::{extract::State, http::StatusCode};
use drover_protocol::{Agent, CallResult, Page};
use drover_runtime::Sessions;
use serde::Deserialize;
use utoipa::IntoParams;

use super::routes::{Routes, routes};
use crate::{
    extract::{Json, Path, Query},
    problem::Result,
};

/// Each line names a handler, the least role that may call it, and which node of a cluster serves it.
pub(super) fn routes(sessions: Sessions) -> Routes {
    routes! {
        state: sessions;
        list_agents => Owner, AnyNode;
        return_call => Owner, AnyNode;
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct AgentQuery {
    environment: Option<String>,
    /// Also ask Codex and Claude Code whether they are signed in.
    check_login: Option<bool>,
}

/// List the agents, and whether each is installed.
#[utoipa::path(get, path = "/agents", tag = "sessions", params(AgentQuery), responses((status = 200, body = Page<Agent>)))]
async fn list_agents(State(sessions): State<Sessions>, Query(query): Query<AgentQuery>) -> Result<Json<Page<Agent>>> {
    let items = sessions.agents(query.environment.as_deref(), query.check_login == Some(true)).await?;
    Ok(Json(Page { items, next: None }))
}

/// Submit the result of a call to one of the session's own `tools`.
#[utoipa::path(
    post, path = "/sessions/{id}/calls/{call}/result", tag = "sessions", params(("id" = String, Path), ("call" = String, Path)),
    request_body = CallResult, responses((status = 204)),
)]
async fn return_call(
    State(sessions): State<Sessions>,
    Path((id, call)): Path<(String, String)>,
    Json(result): Json<CallResult>,
) -> Result<StatusCode> {
    sessions.return_call(&id, call.into(), result).await?;
    Ok(StatusCode::NO_CONTENT)
}
