//! Requests about what each node has for itself: its processes, forwards and logins, and the files of its home.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::StatusCode,
    middleware::Next,
    response::{IntoResponse, Response},
};
use drover_protocol::Page;
use drover_runtime::{Cluster, Error, Processes};
use serde_json::Value;

use super::{
    Visiting,
    parcel::{Asked, Reply},
};
use crate::{
    extract::Json,
    problem::{Problem, Result},
    route_rules::{Fanout, HomeChange, RouteRules, path_segment},
};

/// The sections of the settings that may differ between nodes.
const OWN_SECTIONS: [&str; 2] = ["server", "store"];

pub(crate) async fn spread(
    State((cluster, processes, rules)): State<(Arc<Cluster>, Processes, Arc<RouteRules>)>,
    request: Request,
    next: Next,
) -> Result<Response> {
    let fanout = match (rules.fanout(&request), request.extensions().get::<Visiting>()) {
        (Some(Fanout::Repeat(_)), Some(Visiting { was_sealed: false })) => {
            return Err(Problem::new(
                StatusCode::FORBIDDEN,
                "not_sealed",
                "a node's home is changed only with the secret key",
            ));
        }
        (Some(fanout), None) => fanout,
        _ => return Ok(next.run(request).await),
    };
    let id = path_segment(&request, "{id}").map(str::to_ascii_lowercase);
    let (parts, mut asked) = Asked::read(request).await?;
    let own = next.run(Request::from_parts(parts, asked.body.clone().into()));
    // The others would find this node's receipt, and do nothing.
    asked.headers.retain(|(name, _)| name != "idempotency-key");
    match fanout {
        Fanout::JoinLists => {
            let own = Reply::read(own.await).await?;
            if !own.is_success() {
                return own.response();
            }
            let items = gather(&cluster, &asked, items(&own)?).await?;
            Ok(Json(Page { items, next: None }).into_response())
        }
        Fanout::Remove | Fanout::RemoveProcess => {
            if let (Fanout::RemoveProcess, Some(prefix)) = (fanout, id) {
                let own = processes.list().await?.iter().map(|process| serde_json::json!(process)).collect();
                let list = Asked { method: "GET".into(), uri: "/api/v1/processes".into(), ..asked.clone() };
                let is_named = |process: &&Value| process["id"].as_str().is_some_and(|id| id.starts_with(&prefix));
                if gather(&cluster, &list, own).await?.iter().filter(is_named).count() > 1 {
                    return Err(Error::Ambiguous { what: "process", prefix }.into());
                }
            }
            let own = own.await;
            let ended = answers(&cluster, &asked, false).await?.into_iter().find(Reply::is_success);
            ended.map_or(Ok(own), Reply::response)
        }
        Fanout::FinishLogin => {
            let own = own.await;
            if own.status() != StatusCode::CONFLICT {
                return Ok(own);
            }
            // It holds a code that is as good as a token.
            let finished = answers(&cluster, &asked, true).await?.into_iter().find(Reply::is_success);
            finished.map_or(Ok(own), Reply::response)
        }
        // In a task of its own, so that the nodes end up alike even if the client hangs up.
        Fanout::Repeat(change) => {
            tokio::spawn(async move { cluster.alone(repeat(&cluster, own, asked, change)).await? })
                .await
                .map_err(Problem::internal)?
        }
    }
}

/// A node that is lost while it is asked counts as away.
async fn answers(cluster: &Cluster, asked: &Asked, is_secret: bool) -> Result<Vec<Reply>> {
    let replies = cluster.visit_all(&asked.pack(), is_secret).await?;
    replies.into_iter().filter_map(|(_, reply)| Some(Reply::unpack(&reply.ok()?))).collect()
}

fn items(reply: &Reply) -> Result<Vec<Value>> {
    serde_json::from_slice::<Page<Value>>(&reply.body).map(|page| page.items).map_err(Problem::internal)
}

async fn gather(cluster: &Cluster, list: &Asked, mut all: Vec<Value>) -> Result<Vec<Value>> {
    for reply in answers(cluster, list, false).await?.iter().filter(|reply| reply.is_success()) {
        let mut more = items(reply)?;
        // Several nodes may be connected to the machine that runs a process.
        more.retain(|item| item["id"].is_null() || all.iter().all(|known| known["id"] != item["id"]));
        all.extend(more);
    }
    Ok(all)
}

/// What the other nodes are to do of a change that this one has made.
fn for_others(asked: Asked, change: HomeChange) -> Option<Asked> {
    let mut body = serde_json::from_slice::<Value>(&asked.body).unwrap_or_default();
    match change {
        HomeChange::IfApproved if body["approve"].is_null() => None,
        HomeChange::SharedSettings => {
            let sections = body.as_object_mut()?;
            sections.retain(|name, _| !OWN_SECTIONS.iter().any(|own| name.trim().eq_ignore_ascii_case(own)));
            (!sections.is_empty()).then(|| Asked { body: body.to_string().into(), ..asked })
        }
        HomeChange::Whole | HomeChange::IfApproved => Some(asked),
    }
}

async fn repeat(
    cluster: &Cluster,
    own: impl Future<Output = Response>,
    asked: Asked,
    change: HomeChange,
) -> Result<Response> {
    let (mut response, removes) = (own.await, asked.method == "DELETE");
    // Another node may still have what this one has not.
    let is_made = |status: u16| (200..300).contains(&status) || (removes && status == 404);
    let Some(asked) = for_others(asked, change).filter(|_| is_made(response.status().as_u16())) else {
        return Ok(response);
    };
    let mut faults = Vec::new();
    for (node, reply) in cluster.visit_all(&asked.pack(), true).await? {
        let why = match reply.map(|packed| Reply::unpack(&packed)) {
            Ok(Ok(reply)) if is_made(reply.status) => {
                if !response.status().is_success() {
                    response = reply.response()?;
                }
                continue;
            }
            Ok(Ok(reply)) => {
                let problem = serde_json::from_slice::<Value>(&reply.body).unwrap_or_default();
                problem["detail"].as_str().unwrap_or("it refused").to_owned()
            }
            Ok(Err(problem)) => problem.detail,
            Err(_) if !node.has_key => "it lacks the cluster's secret key".to_owned(),
            Err(Error::Unavailable { code: "node_lost", .. }) => "it went away meanwhile".to_owned(),
            Err(error) => error.to_string(),
        };
        faults.push(format!("{} ({}): {why}", node.id, node.host));
    }
    if faults.is_empty() {
        return Ok(response);
    }
    let detail = format!("this node has made the change, but not the node {}", faults.join("; nor "));
    Err(Problem::new(StatusCode::CONFLICT, "nodes_differ", detail))
}
