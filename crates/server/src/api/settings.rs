//! Reading and changing `config.toml`.

use std::sync::Arc;

use axum::{extract::State, http::StatusCode};
use drover_config::Config;
use drover_protocol::{AddedEntry, NewEntry};
use drover_runtime::Secrets;
use serde_json::Value;

use super::routes::{Routes, routes};
use crate::{
    extract::{Json, Path},
    problem::{Problem, Result},
};

/// Each line names a handler, the least role that may call it, and which node of a cluster serves it. `Repeat` makes
/// the same change in each node's home. `SharedSettings` leaves out the sections that may differ between nodes.
pub(super) fn routes(config: Arc<Config>, secrets: Arc<Secrets>) -> Routes {
    let whole_file = routes! {
        state: config.clone();
        get_settings => Owner, AnyNode;
        update_settings => Owner, EveryNode(Repeat(SharedSettings));
    };
    let entries = routes! {
        state: (config, secrets);
        add_entry => Owner, EveryNode(Repeat(Whole));
    };
    whole_file.merge(entries)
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

/// Add a provider, an MCP server or another named entry, with its secrets. A name in use gets 409, and a refusal changes nothing.
#[utoipa::path(
    post, path = "/settings/{section}", tag = "server", params(("section" = String, Path)),
    request_body = NewEntry, responses((status = 201, body = AddedEntry)),
)]
async fn add_entry(
    State((config, secrets)): State<(Arc<Config>, Arc<Secrets>)>,
    Path(section): Path<String>,
    body: Result<Json<NewEntry>>,
) -> Result<(StatusCode, Json<AddedEntry>)> {
    let shape = r#"{"name": "…", "entry": {…}, "secrets": {"NAME": "…"}}"#;
    // The usual message about a bad field quotes its value, which may be a secret. This one shows `shape` instead.
    let Json(new) = body.map_err(|problem| problem.without_values(shape))?;
    Ok((StatusCode::CREATED, Json(drover_runtime::add_entry(config, secrets, section, new).await?)))
}
