//! Export and import.
//!
//! [`Transfer`] writes a session to a file, and makes a session from one. [`RequestSeed`] extracts the request's seed.

use axum::{
    body::Body,
    extract::State,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use drover_protocol::{ExportFormat, Session};
use drover_runtime::Transfer;
use serde::Deserialize;
use utoipa::IntoParams;

use super::routes::{Routes, routes};
use crate::{
    extract::{MAX_IMPORT_BYTES, Path, Query, read_body},
    idempotency::RequestSeed,
    problem::Result,
};

/// Each line names a handler, the least role that may call it, and which node of a cluster serves it.
pub(super) fn routes(transfer: Transfer) -> Routes {
    routes! {
        state: transfer;
        export_session => Viewer, AnyNode;
        import_session => Owner, AnyNode;
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Export {
    #[param(inline)]
    format: Option<ExportFormat>,
}

/// Export a session as a file.
#[utoipa::path(
    get, path = "/sessions/{id}/export", tag = "sessions", params(("id" = String, Path), Export),
    responses((status = 200, content((String = "application/jsonl"), (String = "text/markdown")))),
)]
async fn export_session(
    State(transfer): State<Transfer>,
    Path(id): Path<String>,
    Query(export): Query<Export>,
) -> Result<Response> {
    let format = export.format.unwrap_or_default();
    let media_type = match format {
        ExportFormat::Jsonl => "application/jsonl",
        ExportFormat::Markdown => "text/markdown; charset=utf-8",
    };
    Ok(([(header::CONTENT_TYPE, media_type)], Body::from_stream(transfer.export(&id, format).await?)).into_response())
}

/// Create a session from a JSONL export. Work that was running at the time of the export is not resumed.
#[utoipa::path(
    post, path = "/sessions/import", tag = "sessions",
    request_body(content = String, content_type = "application/jsonl"), responses((status = 201, body = Session)),
)]
async fn import_session(
    State(transfer): State<Transfer>,
    RequestSeed(seed): RequestSeed,
    body: Body,
) -> Result<Response> {
    let file = read_body(body, MAX_IMPORT_BYTES).await?;
    Ok(super::sessions::reply(StatusCode::CREATED, transfer.import(file, seed).await?))
}
