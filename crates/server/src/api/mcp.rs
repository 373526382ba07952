//! The MCP servers that Drover connects to. They are added and removed in the settings.
//!
//! A [`PlaceQuery`] names a session or a folder.

use std::sync::Arc;

use axum::{extract::State, http::StatusCode};
use drover_protocol::{LogLine, Login, LoginCallback, LoginPage, McpServer, Page, PlaceQuery, SessionServers};
use drover_runtime::Extensions;

use super::routes::{Routes, routes};
use crate::{
    extract::{Json, Path, Query},
    problem::Result,
};

/// Each line names a handler, the least role that may call it, and which node of a cluster serves it.
pub(super) fn routes(extensions: Arc<Extensions>) -> Routes {
    routes! {
        state: extensions;
        list_mcp_servers => Owner, PinnedNode;
        get_mcp_logs => Owner, PinnedNode;
        begin_mcp_login => Owner, PinnedNode;
        end_mcp_login => Owner, PinnedNode;
        set_session_servers => Owner, AnyNode;
        // Unless the session is pinned to another node, each node is tried, to find the one that began the login.
        finish_mcp_login => Owner, PinnedOrEveryNode(FinishLogin);
    }
}

/// List the MCP servers for the given session or folder. Drover tries to connect to those that are not connected.
#[utoipa::path(get, path = "/mcp", tag = "mcp", params(PlaceQuery), responses((status = 200, body = Page<McpServer>)))]
async fn list_mcp_servers(
    State(extensions): State<Arc<Extensions>>,
    Query(query): Query<PlaceQuery>,
) -> Result<Json<Page<McpServer>>> {
    Ok(Json(Page { items: extensions.mcp_servers(&query).await?, next: None }))
}

/// Replace the MCP servers that only this session and its children have, as an editor gives them.
#[utoipa::path(
    put, path = "/sessions/{id}/mcp", tag = "mcp", params(("id" = String, Path)), request_body = SessionServers,
    responses((status = 204)),
)]
async fn set_session_servers(
    State(extensions): State<Arc<Extensions>>,
    Path(id): Path<String>,
    Json(servers): Json<SessionServers>,
) -> Result<StatusCode> {
    extensions.set_session_servers(&id, &servers).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Get an MCP server's recent stderr output, and why it failed.
#[utoipa::path(
    get, path = "/mcp/{name}/logs", tag = "mcp", params(("name" = String, Path), PlaceQuery),
    responses((status = 200, body = Page<LogLine>)),
)]
async fn get_mcp_logs(
    State(extensions): State<Arc<Extensions>>,
    Path(name): Path<String>,
    Query(query): Query<PlaceQuery>,
) -> Result<Json<Page<LogLine>>> {
    Ok(Json(Page { items: extensions.mcp_logs(&name, &query).await?, next: None }))
}

/// Start signing in to an MCP server with OAuth.
#[utoipa::path(
    post, path = "/mcp/{name}/login", tag = "mcp", params(("name" = String, Path), PlaceQuery),
    request_body = Login, responses((status = 200, body = LoginPage)),
)]
async fn begin_mcp_login(
    State(extensions): State<Arc<Extensions>>,
    Path(name): Path<String>,
    Query(query): Query<PlaceQuery>,
    Json(login): Json<Login>,
) -> Result<Json<LoginPage>> {
    Ok(Json(LoginPage { url: extensions.mcp_login(&name, &query, &login.redirect_uri).await? }))
}

/// Finish signing in, and store the tokens.
#[utoipa::path(
    post, path = "/mcp/{name}/callback", tag = "mcp", params(("name" = String, Path), PlaceQuery),
    request_body = LoginCallback, responses((status = 200, body = McpServer)),
)]
async fn finish_mcp_login(
    State(extensions): State<Arc<Extensions>>,
    Path(name): Path<String>,
    Query(query): Query<PlaceQuery>,
    Json(callback): Json<LoginCallback>,
) -> Result<Json<McpServer>> {
    Ok(Json(extensions.mcp_callback(&name, &query, callback.url.expose()).await?))
}

/// Sign out of an MCP server, by forgetting its tokens.
#[utoipa::path(delete, path = "/mcp/{name}/login", tag = "mcp", params(("name" = String, Path), PlaceQuery), responses((status = 204)))]
async fn end_mcp_login(
    State(extensions): State<Arc<Extensions>>,
    Path(name): Path<String>,
    Query(query): Query<PlaceQuery>,
) -> Result<StatusCode> {
    extensions.mcp_logout(&name, &query).await?;
    Ok(StatusCode::NO_CONTENT)
}
