//! Reading and changing `config.toml`.

use std::sync::Arc;

use axum::extract::State;
use drover_config::Config;
use serde_json::Value;

use super::routes::{Routes, routes};
use crate::{
    extract::Json,
    problem::{Problem, Result},
};

/// Each line names a handler, the least role that may call it, and which node of a cluster serves it. `Repeat` makes
/// the same change in each node's home. `SharedSettings` leaves out the sections that may differ between nodes.
pub(super) fn routes(config: Arc<Config>) -> Routes {
    routes! {
        state: config;
        get_settings => Owner, AnyNode;
        update_settings => Owner, EveryNode(Repeat(SharedSettings));
    }
}

/// Get the current settings, with the same names as in `config.toml`.
#[utoipa::path(get, path = "/settings", tag = "server", responses((status = 200, body = Object)))]
async fn get_settings(State(config): State<Arc<Config>>) -> Json<Value> {
    Json(config.current_after_save().await.values())
}

/// Apply a JSON merge patch to the file, keeping its comments. A patch that would add an error is refused.
#[utoipa::path(patch, path = "/settings", tag = "server", request_body = Object, responses((status = 200, body = Object)))]
async fn update_settings(State(config): State<Arc<Config>>, Json(patch): Json<Value>) -> Result<Json<Value>> {
    let settings = tokio::task::spawn_blocking(move || config.patch(&patch)).await.map_err(Problem::internal)??;
    Ok(Json(settings.values()))
}
