//! A request that needs a session's files is served by the node that has them.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::Method,
    middleware::Next,
    response::Response,
};
use drover_runtime::Cluster;

use super::parcel::{Asked, Reply};
use crate::{
    problem::Result,
    route_rules::{RouteRules, path_segment},
};

/// The query parameter that names the session, on a route whose path does not.
const SESSION_PARAMETER: &str = "session";

/// The id of the session whose node must serve the request, or a prefix of that id.
fn session_of(rules: &RouteRules, request: &Request) -> Option<String> {
    if !rules.needs_pinned_node(request) {
        return None;
    }
    if let Some(id) = path_segment(request, "{id}") {
        return Some(id.to_owned());
    }
    let mut query = url::form_urlencoded::parse(request.uri().query()?.as_bytes());
    query.find(|(name, _)| name == SESSION_PARAMETER).map(|(_, id)| id.into_owned())
}

pub(crate) async fn divert(
    State((cluster, rules)): State<(Arc<Cluster>, Arc<RouteRules>)>,
    request: Request,
    next: Next,
) -> Result<Response> {
    let far = match session_of(&rules, &request) {
        Some(id) => cluster
            .pinned_elsewhere(&id)
            .await
            .or_else(|error| if let drover_runtime::Error::Store(_) = error { Err(error) } else { Ok(None) })?,
        None => None,
    };
    // Its node may be gone for good.
    let Some(session) = far.filter(|session| session.notice.is_none() || request.method() != Method::DELETE) else {
        return Ok(next.run(request).await);
    };
    let (_, asked) = Asked::read(request).await?;
    let has_variables =
        serde_json::from_slice::<serde_json::Value>(&asked.body).is_ok_and(|body| !body["env"].is_null());
    Reply::unpack(&cluster.visit(&session, &asked.pack(), has_variables).await?)?.response()
}
