//! Stored secrets. No route gives a value.
//!
//! `without_values` replaces an error that would quote the body by the shape that the body must have.

use std::sync::Arc;

use axum::{extract::State, http::StatusCode};
use drover_protocol::{NamedSecret, NewSecret, Page, Secret};
use drover_runtime::Secrets;

use super::routes::{Routes, routes};
use crate::{
    extract::{Json, Path},
    problem::Result,
};

/// Each line names a handler, the least role that may call it, and which node of a cluster serves it.
pub(super) fn routes(secrets: Arc<Secrets>) -> Routes {
    routes! {
        state: secrets;
        list_secrets => Owner, AnyNode;
        add_secret => Owner, AnyNode;
        set_secret => Owner, AnyNode;
        clear_secret => Owner, AnyNode;
    }
}

/// List the stored secrets, without their values.
#[utoipa::path(get, path = "/secrets", tag = "models", responses((status = 200, body = Page<Secret>)))]
async fn list_secrets(State(secrets): State<Arc<Secrets>>) -> Result<Json<Page<Secret>>> {
    Ok(Json(Page { items: secrets.list().await?, next: None }))
}

/// Add a secret. A name that is in use returns 409.
#[utoipa::path(post, path = "/secrets", tag = "models", request_body = NamedSecret, responses((status = 201, body = Secret)))]
async fn add_secret(
    State(secrets): State<Arc<Secrets>>,
    body: Result<Json<NamedSecret>>,
) -> Result<(StatusCode, Json<Secret>)> {
    let Json(new) = body.map_err(|problem| problem.without_values(r#"{"name": "…", "value": "…"}"#))?;
    Ok((StatusCode::CREATED, Json(secrets.add(&new.name, &new.value).await?)))
}

/// Add or replace a secret.
#[utoipa::path(
    put, path = "/secrets/{name}", tag = "models", params(("name" = String, Path)),
    request_body = NewSecret, responses((status = 200, body = Secret)),
)]
async fn set_secret(
    State(secrets): State<Arc<Secrets>>,
    Path(name): Path<String>,
    body: Result<Json<NewSecret>>,
) -> Result<Json<Secret>> {
    let Json(new) = body.map_err(|problem| problem.without_values(r#"{"value": "…"}"#))?;
    Ok(Json(secrets.set(&name, &new.value).await?))
}

/// Remove a secret.
#[utoipa::path(delete, path = "/secrets/{name}", tag = "models", params(("name" = String, Path)), responses((status = 204)))]
async fn clear_secret(State(secrets): State<Arc<Secrets>>, Path(name): Path<String>) -> Result<StatusCode> {
    secrets.clear(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}
