//! The inbox.
//!
//! A reply names its session in an `Extension`, so that the copy kept for an `Idempotency-Key` is deleted with it.

use axum::{Extension, extract::State, response::IntoResponse};
use drover_protocol::{Interaction, InteractionQuery, Me, Page, Resolution};
use drover_runtime::Inbox;

use super::routes::{Routes, routes};
use crate::{
    extract::{Json, Path, Query},
    problem::Result,
};

/// Each line names a handler, the least role that may call it, and which node of a cluster serves it.
pub(super) fn routes(inbox: Inbox) -> Routes {
    routes! {
        state: inbox;
        list_interactions => Viewer, AnyNode;
        get_interaction => Viewer, AnyNode;
        resolve_interaction => Approver, AnyNode;
    }
}

/// List the interactions, the oldest first.
#[utoipa::path(
    get, path = "/interactions", tag = "interactions", params(InteractionQuery),
    responses((status = 200, body = Page<Interaction>)),
)]
async fn list_interactions(
    State(inbox): State<Inbox>,
    Query(query): Query<InteractionQuery>,
) -> Result<Json<Page<Interaction>>> {
    Ok(Json(inbox.list(query).await?))
}

/// Get an interaction.
#[utoipa::path(
    get, path = "/interactions/{id}", tag = "interactions", params(("id" = String, Path)),
    responses((status = 200, body = Interaction)),
)]
async fn get_interaction(State(inbox): State<Inbox>, Path(id): Path<String>) -> Result<Json<Interaction>> {
    Ok(Json(inbox.get(&id).await?))
}

/// Answer an interaction. The first answer wins: repeating it returns 200, a different answer 409, and an invalid
/// answer 422.
#[utoipa::path(
    post, path = "/interactions/{id}/resolution", tag = "interactions", params(("id" = String, Path)),
    request_body = Resolution, responses((status = 200, body = Interaction)),
)]
async fn resolve_interaction(
    State(inbox): State<Inbox>,
    Path(id): Path<String>,
    Extension(me): Extension<Me>,
    Json(resolution): Json<Resolution>,
) -> Result<impl IntoResponse> {
    let person = me.device.map_or("owner".to_owned(), |device| format!("device {} ({})", device.id, device.name));
    let interaction = inbox.resolve(&id, resolution, person).await?;
    Ok((interaction.session_id.clone().map(Extension), Json(interaction)))
}
