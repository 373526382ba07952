//! Puts all the routes into one router, each behind the middleware that it needs.
//!
//! The *probes* here are the health checks, `/healthz` and `/readyz`.
//!
//! [`Receipts`] are the stored replies to requests that had an `Idempotency-Key`. [`Ciphers`] are the server's keys for
//! encryption and for keyed hashes.

use std::sync::Arc;

use axum::{
    Router,
    http::StatusCode,
    middleware::{from_fn, from_fn_with_state},
    routing::get,
};
use drover_runtime::{Ciphers, NodeRequest, Runtime};
use drover_store::Store;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::{
    access::{self, Authenticator},
    api::{self, status::StatusSources},
    gateway::{self, Gateway},
    idempotency::{self, Receipts},
    nodes, request_span, web,
};

/// What the routes and their middleware use.
pub(crate) struct RouterParts<'a> {
    pub runtime: &'a Runtime,
    pub status: StatusSources,
    pub gateway: Arc<Gateway>,
    pub ciphers: Ciphers,
    pub owner_token: String,
    /// The route `/mcp`. It states no rules, so only an owner may call it.
    pub mcp: Router,
    /// The requests that other nodes forward to this one.
    pub forwarded: mpsc::Receiver<NodeRequest>,
    pub stopping: &'a CancellationToken,
}

/// Builds the router. In a cluster, it also starts to serve the other nodes.
///
/// A request meets the layer that is added last first: its span, the web app's files, the access check, forwarding to a
/// pinned session's node, idempotency, the fan-out to every node, and then its handler.
pub(crate) fn build(parts: RouterParts) -> Router {
    let RouterParts { runtime, status, gateway, ciphers, owner_token, mcp, forwarded, stopping } = parts;
    let store = status.store.clone();
    let config = status.config.clone();
    let is_cluster = store.node().is_some();
    let (mut api, rules) = api::router(runtime, &config, status, stopping);
    let rules = Arc::new(rules);

    if is_cluster {
        let state = (runtime.cluster.clone(), runtime.processes.clone(), rules.clone());
        api = api.layer(from_fn_with_state(state, nodes::fanout::middleware));
    }
    api = api.layer(from_fn_with_state(Receipts::new(store.clone(), ciphers), idempotency::middleware));
    if is_cluster {
        // A forwarded request enters here, since its first node has checked its token and chosen this node.
        let for_other_nodes = api.clone().layer(from_fn(request_span::middleware));
        tokio::spawn(stopping.clone().run_until_cancelled_owned(nodes::serve(forwarded, for_other_nodes)));
        api = api.layer(from_fn_with_state((runtime.cluster.clone(), rules.clone()), nodes::pinned::middleware));
    }
    let authenticator = Authenticator { owner_token: owner_token.into(), devices: runtime.devices.clone() };
    let checked =
        api.merge(mcp).layer(from_fn_with_state((authenticator, rules), access::check)).layer(from_fn(web::serve));

    // The webhooks and the gateway check credentials of their own, and the probes take none.
    checked
        .merge(api::schedules::webhooks(runtime.schedules.clone()))
        .merge(api::forges::webhooks(runtime.forges.clone(), config))
        .merge(gateway::router(gateway))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(async move || readiness(&store).await))
        .layer(from_fn(request_span::middleware))
}

async fn readiness(store: &Store) -> (StatusCode, &'static str) {
    match store.ping().await {
        Ok(()) => (StatusCode::OK, "ok\n"),
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "the store does not answer\n"),
    }
}
