//! What model calls have used: for people, and for Prometheus.
//!
//! The [`Meter`] counts the tokens and the cost of every model call.

use std::sync::Arc;

use axum::{extract::State, http::header};
use drover_config::Config;
use drover_protocol::{UsageQuery, UsageReport};
use drover_runtime::Meter;

use super::routes::{Routes, routes};
use crate::{
    extract::{Json, Query},
    problem::{Problem, Result},
    route_rules::{Access, Placement, Rules},
};

/// Each line names a handler, the least role that may call it, and which node of a cluster serves it.
pub(super) fn routes(meter: Arc<Meter>, config: Arc<Config>) -> Routes {
    routes! {
        state: (meter, config);
        get_usage => Viewer, AnyNode;
    }
}

/// Get tokens, cache hits, cost and latency, by day, model, session or key.
#[utoipa::path(get, path = "/usage", tag = "models", params(UsageQuery), responses((status = 200, body = UsageReport)))]
async fn get_usage(
    State((meter, config)): State<(Arc<Meter>, Arc<Config>)>,
    Query(query): Query<UsageQuery>,
) -> Result<Json<UsageReport>> {
    Ok(Json(meter.report(&*config.current_after_save().await, query).await?))
}

pub(super) fn metrics(meter: Arc<Meter>) -> Routes {
    let content_type = [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")];
    let rules = Rules { access: Access::Owner, placement: Placement::AnyNode };
    Routes::undescribed("/metrics", rules, async move || Ok::<_, Problem>((content_type, meter.metrics().await?)))
}
