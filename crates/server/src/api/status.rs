//! How the server is, and which models it can reach.

use std::sync::Arc;

use axum::{extract::State, http::StatusCode};
use drover_config::{Config, Home};
use drover_models::Router;
use drover_protocol::{Catalog, ModelsUpdate, ModelsUpdated, Node, Page, ServerStatus, Timestamp, VERSION};
use drover_store::{Counts, Store};

use super::routes::{Routes, routes};
use crate::{
    extract::Json,
    problem::{Problem, Result},
};

/// What the server's status is read from.
pub(crate) struct StatusSources {
    pub url: String,
    pub home: Home,
    pub started_at: Timestamp,
    pub config: Arc<Config>,
    pub router: Arc<Router>,
    pub store: Store,
    pub cluster: Arc<drover_runtime::Cluster>,
    pub forges: drover_runtime::ForgeMonitor,
    pub channels: Arc<drover_channels::Channels>,
}

/// Each line names a handler, the least role that may call it, and which node of a cluster serves it.
pub(super) fn routes(sources: StatusSources) -> Routes {
    routes! {
        state: Arc::new(sources);
        get_status => Viewer, AnyNode;
        list_models => Owner, AnyNode;
        update_models => Owner, AnyNode;
        list_nodes => Owner, AnyNode;
    }
}

/// List the servers that share the store.
#[utoipa::path(get, path = "/nodes", tag = "server", responses((status = 200, body = Page<Node>)))]
async fn list_nodes(State(sources): State<Arc<StatusSources>>) -> Result<Json<Page<Node>>> {
    Ok(Json(Page { items: sources.cluster.nodes().await?, next: None }))
}

/// List the aliases, and the models of each provider in use.
#[utoipa::path(get, path = "/models", tag = "models", responses((status = 200, body = Catalog)))]
async fn list_models(State(sources): State<Arc<StatusSources>>) -> Json<Catalog> {
    Json(sources.router.catalog(&*sources.config.current_after_save().await).await)
}

/// Update this server's table of models' limits, prices and profiles from a published list.
#[utoipa::path(
    post, path = "/models/update", tag = "models", request_body = ModelsUpdate,
    responses((status = 200, body = ModelsUpdated))
)]
async fn update_models(
    State(sources): State<Arc<StatusSources>>,
    Json(update): Json<ModelsUpdate>,
) -> Result<Json<ModelsUpdated>> {
    let updated = sources.router.update_model_table(&sources.home, &update.url).await;
    let models = updated.map_err(|error| Problem::new(StatusCode::BAD_GATEWAY, "update_failed", error))?;
    Ok(Json(ModelsUpdated { models: models as u64 }))
}

/// Get the server's version, model, health and load.
#[utoipa::path(get, path = "/status", tag = "server", responses((status = 200, body = ServerStatus)))]
async fn get_status(State(sources): State<Arc<StatusSources>>) -> Result<Json<ServerStatus>> {
    let settings = sources.config.current_after_save().await;
    let router = &sources.router;
    let (model, model_note) = match router.default_model(&settings).await {
        Ok(found) => (Some(found.model), found.note),
        Err(failure) => (None, Some(failure.to_string())),
    };
    let Counts { running, waiting, schedules, quarantined } = sources.store.counts().await?;
    let mut health = settings.health();
    sources.channels.add_health(&mut health).await?;
    sources.cluster.add_health(&mut health).await?;
    sources.forges.add_health(&mut health).await?;
    Ok(Json(ServerStatus {
        agent: settings
            .agent
            .default
            .as_deref()
            .map(str::trim)
            .filter(|name| *name != drover_protocol::NATIVE)
            .map(str::to_owned),
        version: VERSION.to_owned(),
        pid: std::process::id(),
        url: sources.url.clone(),
        home: sources.home.path().to_string_lossy().into_owned(),
        store_id: sources.store.id().to_owned(),
        started_at: sources.started_at,
        model,
        model_note,
        mode: settings.mode,
        providers: router.status(&settings),
        missing_keys: router.missing_keys(&settings),
        settings: health,
        running,
        waiting,
        schedules,
        quarantined,
    }))
}
