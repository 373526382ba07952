//! Plugins.
//!
//! A *service* here is a long-running program that a plugin brings.

use std::sync::Arc;

use axum::{extract::State, http::StatusCode};
use drover_protocol::{LogLine, NewPlugin, Page, Plugin};
use drover_runtime::Plugins;

use super::routes::{Routes, routes};
use crate::{
    extract::{Json, Path},
    problem::Result,
};

/// Each line names a handler, the least role that may call it, and which node of a cluster serves it. `Repeat` makes
/// the same change in each node's home. With `IfApproved`, only a request that has `approve` is repeated.
pub(super) fn routes(plugins: Arc<Plugins>) -> Routes {
    routes! {
        state: plugins;
        list_plugins => Owner, AnyNode;
        add_plugin => Owner, EveryNode(Repeat(IfApproved));
        remove_plugin => Owner, EveryNode(Repeat(Whole));
        get_plugin_logs => Owner, AnyNode;
    }
}

/// Those that are installed, and how their services stand.
#[utoipa::path(get, path = "/plugins", tag = "plugins", responses((status = 200, body = Page<Plugin>)))]
async fn list_plugins(State(plugins): State<Arc<Plugins>>) -> Result<Json<Page<Plugin>>> {
    Ok(Json(Page { items: plugins.list().await?, next: None }))
}

/// Fetch one and say what it would run. With that reply's hash as `approve`, install or upgrade it.
#[utoipa::path(post, path = "/plugins", tag = "plugins", request_body = NewPlugin, responses((status = 200, body = Plugin)))]
async fn add_plugin(State(plugins): State<Arc<Plugins>>, Json(new): Json<NewPlugin>) -> Result<Json<Plugin>> {
    Ok(Json(plugins.add(new).await?))
}

/// Remove one, and end what it runs.
#[utoipa::path(delete, path = "/plugins/{name}", tag = "plugins", params(("name" = String, Path)), responses((status = 204)))]
async fn remove_plugin(State(plugins): State<Arc<Plugins>>, Path(name): Path<String>) -> Result<StatusCode> {
    plugins.remove(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// What its services have lately said.
#[utoipa::path(get, path = "/plugins/{name}/logs", tag = "plugins", params(("name" = String, Path)), responses((status = 200, body = Page<LogLine>)))]
async fn get_plugin_logs(State(plugins): State<Arc<Plugins>>, Path(name): Path<String>) -> Result<Json<Page<LogLine>>> {
    Ok(Json(Page { items: plugins.logs(&name).await?, next: None }))
}
