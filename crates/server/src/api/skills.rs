//! Skills and slash commands.
//!
//! A [`PlaceQuery`] names a session or a folder. "There" in the handlers' comments means that place.

use std::sync::Arc;

use axum::{extract::State, http::StatusCode};
use drover_protocol::{NewSkills, Page, PlaceQuery, SkillList, SkillPackage, SlashCommand};
use drover_runtime::Extensions;

use super::routes::{Routes, routes};
use crate::{
    extract::{Json, Path, Query},
    problem::Result,
};

/// Each line names a handler, the least role that may call it, and which node of a cluster serves it. `Repeat` makes
/// the same change in each node's home, and with `Whole` it does so by sending each the whole request.
pub(super) fn routes(extensions: Arc<Extensions>) -> Routes {
    routes! {
        state: extensions;
        list_skills => Owner, PinnedNode;
        add_skills => Owner, EveryNode(Repeat(Whole));
        remove_skill => Owner, EveryNode(Repeat(Whole));
        get_skill => Owner, PinnedNode;
        get_skill_file => Owner, PinnedNode;
        list_commands => Owner, PinnedNode;
    }
}

/// List the skills for the given session or folder.
#[utoipa::path(get, path = "/skills", tag = "skills", params(PlaceQuery), responses((status = 200, body = SkillList)))]
async fn list_skills(
    State(extensions): State<Arc<Extensions>>,
    Query(query): Query<PlaceQuery>,
) -> Result<Json<SkillList>> {
    Ok(Json(extensions.skills(&query).await?))
}

/// Copy the skills of a folder or a git repository into Drover's home.
#[utoipa::path(post, path = "/skills", tag = "skills", request_body = NewSkills, responses((status = 201, body = SkillList)))]
async fn add_skills(
    State(extensions): State<Arc<Extensions>>,
    Json(new): Json<NewSkills>,
) -> Result<(StatusCode, Json<SkillList>)> {
    Ok((StatusCode::CREATED, Json(extensions.add_skills(new).await?)))
}

/// Delete a skill from Drover's home.
#[utoipa::path(delete, path = "/skills/{name}", tag = "skills", params(("name" = String, Path)), responses((status = 204)))]
async fn remove_skill(State(extensions): State<Arc<Extensions>>, Path(name): Path<String>) -> Result<StatusCode> {
    extensions.remove_skill(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Get a skill, with its files.
#[utoipa::path(
    get, path = "/skills/{name}", tag = "skills", params(("name" = String, Path), PlaceQuery),
    responses((status = 200, body = SkillPackage)),
)]
async fn get_skill(
    State(extensions): State<Arc<Extensions>>,
    Path(name): Path<String>,
    Query(query): Query<PlaceQuery>,
) -> Result<Json<SkillPackage>> {
    Ok(Json(extensions.skill(&name, &query).await?))
}

/// Download one file of a skill. Write the slashes in its path as `%2F`.
#[utoipa::path(
    get, path = "/skills/{name}/files/{path}", tag = "skills", params(("name" = String, Path), ("path" = String, Path), PlaceQuery),
    responses((status = 200, content((String = "application/octet-stream")))),
)]
async fn get_skill_file(
    State(extensions): State<Arc<Extensions>>,
    Path((name, path)): Path<(String, String)>,
    Query(query): Query<PlaceQuery>,
) -> Result<Vec<u8>> {
    Ok(extensions.skill_file(&name, &path, &query).await?)
}

/// List the slash commands for the given session or folder.
#[utoipa::path(get, path = "/commands", tag = "skills", params(PlaceQuery), responses((status = 200, body = Page<SlashCommand>)))]
async fn list_commands(
    State(extensions): State<Arc<Extensions>>,
    Query(query): Query<PlaceQuery>,
) -> Result<Json<Page<SlashCommand>>> {
    Ok(Json(Page { items: extensions.commands(&query).await?, next: None }))
}
