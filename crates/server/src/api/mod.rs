//! The routes under `/api/v1`. Each module is handed only what its own routes use.
//!
//! A route's *rules* are the least role that may call it, and which node of a cluster serves it.

mod agents;
mod changes;
mod channels;
mod devices;
mod entries;
mod environments;
mod events;
pub(crate) mod forges;
mod interactions;
mod inventory;
mod keys;
mod mcp;
mod openapi;
mod plugins;
mod policy;
mod prices;
mod processes;
mod providers;
mod routes;
pub(crate) mod schedules;
mod secrets;
mod sessions;
mod settings;
mod skills;
pub(crate) mod status;
mod transfer;
mod undo;
mod usage;
mod workflows;

use std::sync::Arc;

use axum::{
    Router,
    http::{Method, StatusCode, Uri},
};
use drover_config::Config;
use drover_runtime::{Providers, Runtime};
use tokio_util::sync::CancellationToken;

use crate::{problem::Problem, route_rules::RouteRules};

/// The routes that take a token, and their rules. The caller adds the layers that enforce those.
pub(crate) fn router(
    runtime: &Runtime,
    config: &Arc<Config>,
    status: status::StatusSources,
    stopping: &CancellationToken,
) -> (Router, RouteRules) {
    let provider_editor = Providers { config: config.clone(), secrets: runtime.secrets.clone() };
    let routes = sessions::routes(runtime.sessions.clone())
        .merge(devices::routes(runtime.devices.clone(), config.clone(), status.url.clone()))
        .merge(channels::routes(status.channels.clone()))
        .merge(agents::routes(runtime.sessions.clone()))
        .merge(schedules::routes(runtime.schedules.clone()))
        .merge(workflows::routes(runtime.extensions.clone(), runtime.sessions.clone()))
        .merge(undo::routes(runtime.sessions.clone()))
        .merge(changes::routes(runtime.changes.clone()))
        .merge(policy::routes(runtime.policies.clone()))
        .merge(environments::routes(runtime.environments.clone(), runtime.forwards.clone()))
        .merge(skills::routes(runtime.extensions.clone()))
        .merge(inventory::routes(runtime.extensions.clone()))
        .merge(mcp::routes(runtime.extensions.clone()))
        .merge(plugins::routes(runtime.extensions.clone()))
        .merge(transfer::routes(runtime.transfer.clone()))
        .merge(events::routes(runtime.feed.clone(), stopping.clone()))
        .merge(interactions::routes(runtime.inbox.clone()))
        .merge(processes::routes(runtime.processes.clone(), runtime.actors.clone(), stopping.clone()))
        .merge(settings::routes(config.clone()))
        .merge(entries::routes(config.clone(), runtime.secrets.clone(), status.channels.clone()))
        .merge(providers::routes(provider_editor, status.router.clone(), runtime.schedules.clone()))
        .merge(prices::routes(config.clone(), status.router.clone(), runtime.meter.clone(), runtime.schedules.clone()))
        .merge(secrets::routes(runtime.secrets.clone()))
        .merge(keys::routes(runtime.keys.clone(), runtime.meter.clone(), config.clone()))
        .merge(usage::routes(runtime.meter.clone(), config.clone()))
        .merge(status::routes(status));
    // This adds the route of the OpenAPI file, which describes the routes above.
    let mut routes = openapi::describe(routes);
    routes.router = routes.router.method_not_allowed_fallback(wrong_method);
    let routes = routes.merge(usage::metrics(runtime.meter.clone()));
    (routes.router.fallback(no_route), routes.rules)
}

async fn no_route(uri: Uri) -> Problem {
    let detail = format!("there is no route {}; /api/v1/openapi.json lists them", uri.path());
    Problem::new(StatusCode::NOT_FOUND, "no_such_route", detail)
}

async fn wrong_method(method: Method, uri: Uri) -> Problem {
    Problem::new(StatusCode::METHOD_NOT_ALLOWED, "wrong_method", format!("{} does not support {method}", uri.path()))
}
