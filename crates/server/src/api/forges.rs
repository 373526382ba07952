//! The webhook by which a forge has Drover poll it at once. Drover believes nothing in its body.

use std::sync::Arc;

use axum::{
    Router,
    extract::{Request, State},
    http::StatusCode,
    routing::post,
};
use drover_config::Config;
use drover_runtime::ForgeMonitor;

use crate::{
    extract::{Path, read_body},
    problem::{Problem, Result},
};

const MAX_BODY_BYTES: usize = 4 << 20;

/// The webhook's route. It takes a signature instead of a token.
pub(crate) fn webhooks(monitor: ForgeMonitor, config: Arc<Config>) -> Router {
    Router::new().route("/api/v1/forges/{name}/webhook", post(webhook)).with_state((monitor, config))
}

async fn webhook(
    State((monitor, config)): State<(ForgeMonitor, Arc<Config>)>,
    Path(name): Path<String>,
    request: Request,
) -> Result<StatusCode> {
    let (parts, body) = request.into_parts();
    let body = read_body(body, MAX_BODY_BYTES).await?;
    let settings = config.current();
    // A forge that is not declared gets the same answer, so that no stranger learns the names of those that are.
    let secret = settings.forge_webhook_secret(&name);
    if !secret.is_some_and(|secret| drover_forges::webhook::is_genuine(&parts.headers, &body, secret)) {
        let detail = "sign the request with the secret that this forge's webhook_secret or webhook_secret_env names";
        return Err(Problem::new(StatusCode::UNAUTHORIZED, "unauthorized", detail));
    }
    monitor.hasten(&name).await?;
    Ok(StatusCode::ACCEPTED)
}
