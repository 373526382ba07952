//! The named entries of `config.toml`, such as channels, chats, forges and MCP servers, one at a time.
//!
//! `without_values` replaces an error that would quote the body, which may hold a secret, by the shape that the body
//! must have.

use std::sync::Arc;

use axum::{
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
};
use drover_channels::Channels;
use drover_config::Config;
use drover_protocol::{AddedEntry, EntryPatch, NewEntry, Page, SettingsEntry};
use drover_runtime::{Error, Secrets};

use super::{
    providers::UpdateQuery,
    routes::{Routes, routes},
};
use crate::{
    extract::{Json, Path, Query},
    problem::Result,
};

/// The header of a reply that may hold an address with a token in it.
const NO_STORE: [(header::HeaderName, &str); 1] = [(header::CACHE_CONTROL, "no-store")];

#[derive(Clone)]
struct EntryApi {
    config: Arc<Config>,
    secrets: Arc<Secrets>,
    channels: Arc<Channels>,
}

/// Each line names a handler, the least role that may call it, and which node of a cluster serves it. `Repeat` makes
/// the same change in each node's home.
pub(super) fn routes(config: Arc<Config>, secrets: Arc<Secrets>, channels: Arc<Channels>) -> Routes {
    routes! {
        state: EntryApi { config, secrets, channels };
        list_entries => Owner, AnyNode;
        add_entry => Owner, EveryNode(Repeat(Whole));
        get_entry => Owner, AnyNode;
        update_entry => Owner, EveryNode(Repeat(Whole));
        remove_entry => Owner, EveryNode(Repeat(Whole));
    }
}

/// List the entries of a section, including those that have an error. Values that may hold a credential are hidden.
#[utoipa::path(
    get, path = "/settings/{section}", tag = "server", params(("section" = String, Path)),
    responses((status = 200, body = Page<SettingsEntry>)),
)]
async fn list_entries(State(api): State<EntryApi>, Path(section): Path<String>) -> Result<Json<Page<SettingsEntry>>> {
    let listed = api.config.current_after_save().await.listed_entries(&section);
    let items = listed.ok_or(Error::NotFound { what: "section with named entries called", id: section })?;
    Ok(Json(Page { items, next: None }))
}

/// Add a provider, an MCP server or another named entry, with its secrets. A name that is in use returns 409, and a
/// refused request changes nothing.
#[utoipa::path(
    post, path = "/settings/{section}", tag = "server", params(("section" = String, Path)),
    request_body = NewEntry, responses((status = 201, body = AddedEntry)),
)]
async fn add_entry(
    State(api): State<EntryApi>,
    Path(section): Path<String>,
    body: Result<Json<NewEntry>>,
) -> Result<(StatusCode, Json<AddedEntry>)> {
    let shape = r#"{"name": "…", "entry": {…}, "secrets": {"NAME": "…"}}"#;
    let Json(new) = body.map_err(|problem| problem.without_values(shape))?;
    api.channels.forget_undeclared(&section, &new.name).await?;
    Ok((StatusCode::CREATED, Json(drover_runtime::add_entry(api.config, api.secrets, section, new).await?)))
}

/// Get one entry, with its whole address and its arguments. The values of its variables and headers stay hidden.
#[utoipa::path(
    get, path = "/settings/{section}/{name}", tag = "server", params(("section" = String, Path), ("name" = String, Path)),
    responses((status = 200, body = SettingsEntry)),
)]
async fn get_entry(
    State(api): State<EntryApi>,
    Path((section, name)): Path<(String, String)>,
) -> Result<impl IntoResponse> {
    Ok((NO_STORE, Json(drover_runtime::find_entry(&api.config, &section, &name).await?)))
}

/// Change some values of an entry, and store new secrets for it. A refused request changes nothing.
#[utoipa::path(
    patch, path = "/settings/{section}/{name}", tag = "server",
    params(("section" = String, Path), ("name" = String, Path), UpdateQuery),
    request_body = EntryPatch, responses((status = 200, body = SettingsEntry)),
)]
async fn update_entry(
    State(api): State<EntryApi>,
    Path((section, name)): Path<(String, String)>,
    Query(UpdateQuery { move_key }): Query<UpdateQuery>,
    body: Result<Json<EntryPatch>>,
) -> Result<impl IntoResponse> {
    let Json(patch) = body.map_err(|problem| problem.without_values(r#"{"entry": {…}, "secrets": {"NAME": "…"}}"#))?;
    if section == "providers" {
        let advice = "to change a provider, use PATCH /providers/{name}, which also takes care of its key";
        return Err(Error::invalid("bad_section", advice).into());
    }
    let before = api.config.current_after_save().await;
    let updated = drover_runtime::update_entry(api.config, api.secrets.clone(), section, name, patch, move_key).await?;
    drover_runtime::delete_unused_logins(&api.secrets, &before).await?;
    Ok((NO_STORE, Json(updated)))
}

/// Remove an entry, with the secrets that were stored for it alone, and an MCP server's login.
#[utoipa::path(
    delete, path = "/settings/{section}/{name}", tag = "server", params(("section" = String, Path), ("name" = String, Path)),
    responses((status = 204)),
)]
async fn remove_entry(
    State(api): State<EntryApi>,
    Path((section, name)): Path<(String, String)>,
) -> Result<StatusCode> {
    let before = api.config.current_after_save().await;
    drover_runtime::remove_entry(api.config, api.secrets.clone(), section.clone(), name.clone()).await?;
    drover_runtime::delete_unused_logins(&api.secrets, &before).await?;
    api.channels.forget_undeclared(&section, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}
