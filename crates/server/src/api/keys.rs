//! Gateway keys and run tokens.
//!
//! The [`Meter`] counts what each key spends. Its `flush` writes the latest sums to the store, so that a reply has
//! them.

use std::sync::Arc;

use axum::{
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
};
use drover_config::Config;
use drover_protocol::{IssuedKey, Key, KeyPatch, NewKey, Page};
use drover_runtime::{Keys, Meter};
use serde::Deserialize;
use utoipa::IntoParams;

use super::routes::{Routes, routes};
use crate::{
    extract::{Json, Path, Query},
    problem::Result,
};

#[derive(Clone)]
struct KeyApi {
    keys: Arc<Keys>,
    meter: Arc<Meter>,
    config: Arc<Config>,
}

/// Each line names a handler, the least role that may call it, and which node of a cluster serves it.
pub(super) fn routes(keys: Arc<Keys>, meter: Arc<Meter>, config: Arc<Config>) -> Routes {
    routes! {
        state: KeyApi { keys, meter, config };
        create_key => Owner, AnyNode;
        list_keys => Owner, AnyNode;
        get_key => Owner, AnyNode;
        update_key => Owner, AnyNode;
        revoke_key => Owner, AnyNode;
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Paging {
    /// The `next` value of the previous page.
    after: Option<String>,
    limit: Option<u32>,
}

/// Create a key. The reply holds the only copy of its token.
#[utoipa::path(post, path = "/keys", tag = "models", request_body = NewKey, responses((status = 201, body = IssuedKey)))]
async fn create_key(State(api): State<KeyApi>, Json(new): Json<NewKey>) -> Result<impl IntoResponse> {
    let issued = api.keys.issue(&*api.config.current_after_save().await, new).await?;
    Ok((StatusCode::CREATED, [(header::CACHE_CONTROL, "no-store")], Json(issued)))
}

/// List the keys with what they have spent, the oldest first.
#[utoipa::path(get, path = "/keys", tag = "models", params(Paging), responses((status = 200, body = Page<Key>)))]
async fn list_keys(State(api): State<KeyApi>, Query(paging): Query<Paging>) -> Result<Json<Page<Key>>> {
    // With a full disk, what has been saved is still worth showing.
    drop(api.meter.flush().await);
    Ok(Json(api.keys.list(paging.after, paging.limit).await?))
}

/// Get a key by its name, its id or a prefix of its id.
#[utoipa::path(get, path = "/keys/{id}", tag = "models", params(("id" = String, Path)), responses((status = 200, body = Key)))]
async fn get_key(State(api): State<KeyApi>, Path(id): Path<String>) -> Result<Json<Key>> {
    drop(api.meter.flush().await);
    Ok(Json(api.keys.get(&id).await?))
}

/// Change a key's models or budget, from its next call.
#[utoipa::path(
    patch, path = "/keys/{id}", tag = "models", params(("id" = String, Path)),
    request_body = KeyPatch, responses((status = 200, body = Key)),
)]
async fn update_key(
    State(api): State<KeyApi>,
    Path(id): Path<String>,
    Json(patch): Json<KeyPatch>,
) -> Result<Json<Key>> {
    Ok(Json(api.keys.update(&*api.config.current_after_save().await, &id, patch).await?))
}

/// Revoke a key. It stays in the list.
#[utoipa::path(delete, path = "/keys/{id}", tag = "models", params(("id" = String, Path)), responses((status = 204)))]
async fn revoke_key(State(api): State<KeyApi>, Path(id): Path<String>) -> Result<StatusCode> {
    api.keys.revoke(&id).await?;
    Ok(StatusCode::NO_CONTENT)
}
