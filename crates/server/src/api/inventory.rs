//! The inventory of a set-up, which `drover doctor` prints.

use std::sync::Arc;

use axum::extract::State;
use drover_protocol::{InventoryItem, Page, PlaceQuery};
use drover_runtime::Extensions;

use super::routes::{Routes, routes};
use crate::{
    extract::{Json, Query},
    problem::Result,
};

/// Each line names a handler, the least role that may call it, and which node of a cluster serves it.
pub(super) fn routes(extensions: Arc<Extensions>) -> Routes {
    routes! {
        state: extensions;
        list_inventory => Owner, PinnedNode;
    }
}

/// List each instruction file, rule, hook, skill, server and plugin that was found for a folder or a session, and
/// whether it is in use.
#[utoipa::path(get, path = "/inventory", tag = "skills", params(PlaceQuery), responses((status = 200, body = Page<InventoryItem>)))]
async fn list_inventory(
    State(extensions): State<Arc<Extensions>>,
    Query(query): Query<PlaceQuery>,
) -> Result<Json<Page<InventoryItem>>> {
    Ok(Json(Page { items: extensions.inventory(&query).await?, next: None }))
}
