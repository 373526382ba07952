//! Listing, changing, testing and removing providers. `POST /settings/providers` adds one.

use std::sync::Arc;

use axum::{extract::State, http::StatusCode};
use drover_config::{Provider, Settings};
use drover_models::Router;
use drover_protocol::{Page, ProviderInfo, ProviderPatch, ProviderRemoval, ProviderTest};
use drover_runtime::{Error, Providers, Schedules};
use serde::Deserialize;
use utoipa::IntoParams;

use super::routes::{Routes, routes};
use crate::{
    extract::{Json, Path, Query},
    problem::Result,
};

#[derive(Clone)]
struct Services {
    providers: Providers,
    router: Arc<Router>,
    schedules: Schedules,
}

/// Each line names a handler, the least role that may call it, and which node of a cluster serves it.
pub(super) fn routes(providers: Providers, router: Arc<Router>, schedules: Schedules) -> Routes {
    routes! {
        state: Services { providers, router, schedules };
        list_providers => Owner, AnyNode;
        update_provider => Owner, EveryNode(Repeat(Whole));
        test_provider => Owner, AnyNode;
        preview_provider_removal => Owner, AnyNode;
        remove_provider => Owner, EveryNode(Repeat(Whole));
    }
}

/// List the providers that are set up or in use, and those whose entries have errors.
#[utoipa::path(get, path = "/providers", tag = "models", responses((status = 200, body = Page<ProviderInfo>)))]
async fn list_providers(State(services): State<Services>) -> Json<Page<ProviderInfo>> {
    let settings = services.providers.config.current_after_save().await;
    let usable = services.router.status(&settings).into_iter().map(|status| ProviderInfo {
        key_sources: find(&settings, &status.name).map(|provider| key_sources(&settings, provider)).unwrap_or_default(),
        name: status.name,
        api: Some(status.api),
        base_url: Some(status.base_url),
        error: status.error,
    });
    let broken = settings.broken_entries("providers").map(|(name, error)| ProviderInfo {
        name: name.to_owned(),
        error: Some(error.to_owned()),
        ..ProviderInfo::default()
    });
    Json(Page { items: usable.chain(broken).collect(), next: None })
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct UpdateQuery {
    /// Allow the change to send an existing key to another server. Otherwise that fails with `key_would_move`.
    #[serde(default)]
    pub move_key: bool,
}

/// Change a provider's settings, its key or both. A refused request changes nothing.
#[utoipa::path(
    patch, path = "/providers/{name}", tag = "models", params(("name" = String, Path), UpdateQuery),
    request_body = ProviderPatch, responses((status = 204)),
)]
async fn update_provider(
    State(services): State<Services>,
    Path(name): Path<String>,
    Query(query): Query<UpdateQuery>,
    body: Result<Json<ProviderPatch>>,
) -> Result<StatusCode> {
    // The usual message about a bad field quotes its value, which may be the key.
    let Json(patch) = body.map_err(|problem| problem.without_values(r#"{"entry": {…}, "key": "…"}"#))?;
    services.providers.update(name, patch, query.move_key).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Test a provider's address and keys now, by asking for its list of models.
#[utoipa::path(
    post, path = "/providers/{name}/test", tag = "models", params(("name" = String, Path)),
    responses((status = 200, body = ProviderTest)),
)]
async fn test_provider(State(services): State<Services>, Path(name): Path<String>) -> Result<Json<ProviderTest>> {
    let settings = services.providers.config.current_after_save().await;
    if let Some((_, error)) = settings.broken_entries("providers").find(|(broken, _)| *broken == name) {
        return Ok(Json(ProviderTest { error: Some(error.to_owned()), ..ProviderTest::default() }));
    }
    let provider = find(&settings, &name).ok_or(Error::NotFound { what: "provider", id: name })?;
    Ok(Json(services.router.test_provider(&settings, provider).await))
}

/// Preview what removing a provider would remove or change. It changes nothing.
#[utoipa::path(
    get, path = "/providers/{name}/removal", tag = "models", params(("name" = String, Path)),
    responses((status = 200, body = ProviderRemoval)),
)]
async fn preview_provider_removal(
    State(services): State<Services>,
    Path(name): Path<String>,
) -> Result<Json<ProviderRemoval>> {
    let mut removal = services.providers.removal(&name).await?;
    let settings = services.providers.config.current();
    let prefix = format!("{name}/");
    for (schedule, model) in services.schedules.named_models().await? {
        if Router::expand_alias(&settings, &model).iter().all(|model| model.starts_with(&prefix)) {
            removal.effects.push(format!("The schedule \"{schedule}\" uses {model}. Edit it, or its runs will fail."));
        }
    }
    Ok(Json(removal))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct RemovalQuery {
    /// The new default model.
    default_model: Option<String>,
}

/// Remove a provider, with its stored keys and whatever in the settings names its models.
#[utoipa::path(
    delete, path = "/providers/{name}", tag = "models", params(("name" = String, Path), RemovalQuery),
    responses((status = 204)),
)]
async fn remove_provider(
    State(services): State<Services>,
    Path(name): Path<String>,
    Query(query): Query<RemovalQuery>,
) -> Result<StatusCode> {
    services.providers.remove(name, query.default_model).await?;
    Ok(StatusCode::NO_CONTENT)
}

fn find<'a>(settings: &'a Settings, name: &str) -> Option<&'a Provider> {
    settings.providers().iter().map(|provider| &**provider).find(|provider| provider.name == name)
}

fn key_sources(settings: &Settings, provider: &Provider) -> Vec<String> {
    if provider.key_command.is_some() {
        return vec!["a command".to_owned()];
    }
    let describe = |source: &drover_config::KeySource| {
        let name = source.name();
        // A secret stands in for a variable of its name, unless the server has that variable.
        let is_stored = settings.secret(name).is_ok() && !settings.has_variable(name);
        if is_stored { format!("the stored secret {name}") } else { source.to_string() }
    };
    provider.keys.iter().map(describe).collect()
}
