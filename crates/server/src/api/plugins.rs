//! Plugins, and the marketplaces that list them.
//!
//! A *service* here is a long-running program that a plugin brings.

use std::sync::Arc;

use axum::{extract::State, http::StatusCode};
use drover_protocol::{BrowseMarketplace, LogLine, Marketplace, NewPlugin, Page, PlaceQuery, Plugin};
use drover_runtime::Extensions;

use super::routes::{Routes, routes};
use crate::{
    extract::{Json, Path, Query},
    problem::Result,
};

/// Each line names a handler, the least role that may call it, and which node of a cluster serves it. `Repeat` makes
/// the same change in each node's home. With `IfApproved`, only a request that has `approve` is repeated.
pub(super) fn routes(extensions: Arc<Extensions>) -> Routes {
    routes! {
        state: extensions;
        list_plugins => Owner, AnyNode;
        add_plugin => Owner, EveryNode(Repeat(IfApproved));
        remove_plugin => Owner, EveryNode(Repeat(Whole));
        get_plugin_logs => Owner, AnyNode;
        list_marketplaces => Owner, PinnedNode;
        browse_marketplace => Owner, AnyNode;
    }
}

/// List the installed plugins and the status of their services.
#[utoipa::path(get, path = "/plugins", tag = "plugins", responses((status = 200, body = Page<Plugin>)))]
async fn list_plugins(State(extensions): State<Arc<Extensions>>) -> Result<Json<Page<Plugin>>> {
    Ok(Json(Page { items: extensions.plugins.list().await?, next: None }))
}

/// Fetch a plugin and describe what it would run. To install or upgrade it, send that reply's hash as `approve`.
#[utoipa::path(post, path = "/plugins", tag = "plugins", request_body = NewPlugin, responses((status = 200, body = Plugin)))]
async fn add_plugin(State(extensions): State<Arc<Extensions>>, Json(new): Json<NewPlugin>) -> Result<Json<Plugin>> {
    Ok(Json(extensions.add_plugin(new).await?))
}

/// Remove a plugin, and stop what it runs.
#[utoipa::path(delete, path = "/plugins/{name}", tag = "plugins", params(("name" = String, Path)), responses((status = 204)))]
async fn remove_plugin(State(extensions): State<Arc<Extensions>>, Path(name): Path<String>) -> Result<StatusCode> {
    extensions.plugins.remove(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Get the recent output of a plugin's services.
#[utoipa::path(get, path = "/plugins/{name}/logs", tag = "plugins", params(("name" = String, Path)), responses((status = 200, body = Page<LogLine>)))]
async fn get_plugin_logs(
    State(extensions): State<Arc<Extensions>>,
    Path(name): Path<String>,
) -> Result<Json<Page<LogLine>>> {
    Ok(Json(Page { items: extensions.plugins.logs(&name).await?, next: None }))
}

/// List the marketplaces that are known by name: Claude Code's, a project's, and those of the installed plugins.
#[utoipa::path(get, path = "/marketplaces", tag = "plugins", params(PlaceQuery), responses((status = 200, body = Page<Marketplace>)))]
async fn list_marketplaces(
    State(extensions): State<Arc<Extensions>>,
    Query(query): Query<PlaceQuery>,
) -> Result<Json<Page<Marketplace>>> {
    Ok(Json(Page { items: extensions.marketplaces(&query).await?, next: None }))
}

/// Fetch a marketplace and list its plugins. Nothing is stored.
#[utoipa::path(post, path = "/marketplaces/browse", tag = "plugins", request_body = BrowseMarketplace, responses((status = 200, body = Marketplace)))]
async fn browse_marketplace(
    State(extensions): State<Arc<Extensions>>,
    Json(browse): Json<BrowseMarketplace>,
) -> Result<Json<Marketplace>> {
    Ok(Json(extensions.browse_marketplace(browse).await?))
}
