//! Requests that every node serves, since each has its own processes, forwards and logins, and the files of its home.
//!
//! A route's [`Fanout`] says how the nodes' responses are combined. `local` is always this node's own response.
//!
//! *Forwards* are forwarded ports. A *receipt* is the stored reply to a request that had an `Idempotency-Key`.

use std::{sync::Arc, time::Duration};

use axum::{
    extract::{Request, State},
    http::StatusCode,
    middleware::Next,
    response::{IntoResponse, Response},
};
use drover_protocol::Page;
use drover_runtime::{Cluster, Error, Processes};
use serde_json::{Value, json};
use tracing::Instrument;

use super::forwarded::{ForwardedRequest, ForwardedResponse, FromOtherNode};
use crate::{
    extract::Json,
    problem::{Problem, Result},
    route_rules::{Fanout, HomeChange, RouteRules, path_segment},
};

/// The sections of the settings that may differ between nodes.
const PER_NODE_SECTIONS: [&str; 2] = ["server", "store"];
/// The values of `is_secret`, which says whether a request to another node is encrypted.
const ENCRYPTED: bool = true;
const IN_CLEAR: bool = false;
/// How long a list waits for the other nodes to bring their items up to date.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(6);

/// Middleware that serves a request on this node and on all the others, if its route says so.
pub(crate) async fn middleware(
    State((cluster, processes, rules)): State<(Arc<Cluster>, Processes, Arc<RouteRules>)>,
    request: Request,
    next: Next,
) -> Result<Response> {
    let Some(fanout) = rules.fanout(&request) else { return Ok(next.run(request).await) };
    if let Some(origin) = request.extensions().get::<FromOtherNode>().copied() {
        if matches!(fanout, Fanout::Repeat(_)) && !origin.was_encrypted {
            let detail = "changing a node's home requires the secret key";
            return Err(Problem::new(StatusCode::FORBIDDEN, "not_sealed", detail));
        }
        return Ok(next.run(request).await);
    }

    let id = path_segment(&request, "{id}").unwrap_or_default().to_ascii_lowercase();
    let skips_refresh = request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair == "refresh=false"));
    let (parts, mut forwarded) = ForwardedRequest::read(request).await?;
    // This node's own response. The handler runs only once it is awaited.
    let local = next.run(Request::from_parts(parts, forwarded.body.clone().into()));
    // With the key, the other nodes would find this node's receipt, and do nothing.
    forwarded.headers.retain(|(name, _)| name != "idempotency-key");
    match fanout {
        Fanout::JoinLists => join_lists(&cluster, local.await, &forwarded).await,
        Fanout::Refresh if skips_refresh => Ok(local.await),
        Fanout::Refresh => {
            // The items of a node that does not answer are listed as they were last seen.
            drop(tokio::time::timeout(REFRESH_TIMEOUT, ask_other_nodes(&cluster, &forwarded, IN_CLEAR)).await);
            Ok(local.await)
        }
        Fanout::Remove => remove(&cluster, local.await, &forwarded).await,
        Fanout::RemoveProcess => {
            ensure_unambiguous(&cluster, &processes, id, &forwarded).await?;
            remove(&cluster, local.await, &forwarded).await
        }
        Fanout::FinishLogin => finish_login(&cluster, local.await, &forwarded).await,
        Fanout::Repeat(change) => {
            // In a task of its own, so that the nodes end up alike even if the client hangs up.
            let task = async move { cluster.with_cluster_lock(repeat(&cluster, local, forwarded, change)).await? };
            tokio::spawn(task.in_current_span()).await.map_err(Problem::internal)?
        }
    }
}

async fn join_lists(cluster: &Cluster, local: Response, request: &ForwardedRequest) -> Result<Response> {
    let local = ForwardedResponse::read(local).await?;
    if !local.is_success() {
        return local.into_response();
    }
    let items = add_other_nodes_items(cluster, request, items_of(&local)?).await?;
    Ok(Json(Page { items, next: None }).into_response())
}

/// Asks every node to remove something. It succeeds if any node had it.
async fn remove(cluster: &Cluster, local: Response, request: &ForwardedRequest) -> Result<Response> {
    let responses = ask_other_nodes(cluster, request, IN_CLEAR).await?;
    first_success_or(responses, local)
}

/// Fails if the ids of several of the cluster's processes start with `prefix`.
async fn ensure_unambiguous(
    cluster: &Cluster,
    processes: &Processes,
    prefix: String,
    request: &ForwardedRequest,
) -> Result<()> {
    let local = processes.list().await?.iter().map(|process| json!(process)).collect();
    let list = ForwardedRequest { method: "GET".into(), uri: "/api/v1/processes".into(), ..request.clone() };
    let all = add_other_nodes_items(cluster, &list, local).await?;
    let has_prefix = |process: &&Value| process["id"].as_str().is_some_and(|id| id.starts_with(&prefix));
    if all.iter().filter(has_prefix).count() > 1 {
        return Err(Error::Ambiguous { what: "process", prefix }.into());
    }
    Ok(())
}

/// Finishes an MCP server's OAuth login on whichever node began it.
async fn finish_login(cluster: &Cluster, local: Response, request: &ForwardedRequest) -> Result<Response> {
    // A node that did not begin the login answers with a conflict.
    if local.status() != StatusCode::CONFLICT {
        return Ok(local);
    }
    // The request is secret, since it holds a code that is as good as a token.
    let responses = ask_other_nodes(cluster, request, ENCRYPTED).await?;
    first_success_or(responses, local)
}

fn first_success_or(responses: Vec<ForwardedResponse>, local: Response) -> Result<Response> {
    match responses.into_iter().find(ForwardedResponse::is_success) {
        Some(success) => success.into_response(),
        None => Ok(local),
    }
}

/// The other nodes' responses. A node that is lost while it is asked gives none, as if it had been away.
async fn ask_other_nodes(
    cluster: &Cluster,
    request: &ForwardedRequest,
    is_secret: bool,
) -> Result<Vec<ForwardedResponse>> {
    let results = cluster.forward_request_to_all(&request.encode(), is_secret).await?;
    results.into_iter().filter_map(|(_, result)| result.ok()).map(|bytes| ForwardedResponse::decode(&bytes)).collect()
}

fn items_of(response: &ForwardedResponse) -> Result<Vec<Value>> {
    let page: Page<Value> = serde_json::from_slice(&response.body).map_err(Problem::internal)?;
    Ok(page.items)
}

async fn add_other_nodes_items(cluster: &Cluster, list: &ForwardedRequest, mut all: Vec<Value>) -> Result<Vec<Value>> {
    for response in ask_other_nodes(cluster, list, IN_CLEAR).await? {
        if response.is_success() {
            let mut more = items_of(&response)?;
            // Several nodes may be connected to the machine that runs a process.
            more.retain(|item| item["id"].is_null() || all.iter().all(|known| known["id"] != item["id"]));
            all.extend(more);
        }
    }
    Ok(all)
}

/// Makes a change on this node, and if that succeeds, on all the others.
async fn repeat(
    cluster: &Cluster,
    local: impl Future<Output = Response>,
    request: ForwardedRequest,
    change: HomeChange,
) -> Result<Response> {
    let mut response = local.await;
    let is_removal = request.method == "DELETE";
    // A removal that finds nothing is no failure: another node may still have what this one has not.
    let is_done = |status: u16| (200..300).contains(&status) || (is_removal && status == 404);
    if !is_done(response.status().as_u16()) {
        return Ok(response);
    }
    let Some(request) = request_for_other_nodes(request, change) else { return Ok(response) };

    let mut failures = Vec::new();
    for (node, result) in cluster.forward_request_to_all(&request.encode(), ENCRYPTED).await? {
        let reason = match result {
            Ok(bytes) => match ForwardedResponse::decode(&bytes) {
                Ok(remote) if is_done(remote.status) => {
                    if !response.status().is_success() {
                        response = remote.into_response()?;
                    }
                    continue;
                }
                Ok(refusal) => {
                    let problem = serde_json::from_slice::<Value>(&refusal.body).unwrap_or_default();
                    problem["detail"].as_str().unwrap_or("it refused").to_owned()
                }
                Err(unreadable) => unreadable.detail,
            },
            Err(_) if !node.has_key => "it does not have the cluster's secret key".to_owned(),
            Err(Error::Unavailable { code: "node_lost", .. }) => "it went offline in the meantime".to_owned(),
            Err(error) => error.to_string(),
        };
        failures.push(format!("{} ({}): {reason}", node.id, node.host));
    }
    if failures.is_empty() {
        return Ok(response);
    }
    let detail = format!("the change was made on this node, but not on the node {}", failures.join("; nor "));
    Err(Problem::new(StatusCode::CONFLICT, "nodes_differ", detail))
}

/// The part of a change that the other nodes must repeat, if there is any.
fn request_for_other_nodes(request: ForwardedRequest, change: HomeChange) -> Option<ForwardedRequest> {
    let mut body = serde_json::from_slice::<Value>(&request.body).unwrap_or_default();
    match change {
        // `approve` is the hash of a plugin that a person has been shown. Without it, the request changes nothing.
        HomeChange::IfApproved if body["approve"].is_null() => None,
        HomeChange::IfApproved | HomeChange::Whole => Some(request),
        HomeChange::SharedSettings => {
            let sections = body.as_object_mut()?;
            sections.retain(|name, _| !PER_NODE_SECTIONS.iter().any(|own| name.trim().eq_ignore_ascii_case(own)));
            if sections.is_empty() {
                return None;
            }
            Some(ForwardedRequest { body: body.to_string().into(), ..request })
        }
    }
}
