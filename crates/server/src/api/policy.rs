//! The policy's rules, and what they make of a command.

use axum::extract::State;
use drover_protocol::{Explanation, Policy, PolicyCheck, Project, ProjectQuery};
use drover_runtime::Policies;

use super::routes::{Routes, routes};
use crate::{
    extract::{Json, Query},
    problem::Result,
};

/// Each line names a handler, the least role that may call it, and which node of a cluster serves it.
pub(super) fn routes(policies: Policies) -> Routes {
    routes! {
        state: policies;
        get_policy => Owner, AnyNode;
        put_policy => Owner, AnyNode;
        check_command => Owner, AnyNode;
        get_project => Owner, AnyNode;
    }
}

/// Get the rules and the trusted projects.
#[utoipa::path(get, path = "/policy", tag = "policy", responses((status = 200, body = Policy)))]
async fn get_policy(State(policies): State<Policies>) -> Result<Json<Policy>> {
    Ok(Json(policies.get().await?))
}

/// Replace the rules and the trusted projects. This applies from every session's next call. An outdated revision
/// returns 409.
#[utoipa::path(put, path = "/policy", tag = "policy", request_body = Policy, responses((status = 200, body = Policy)))]
async fn put_policy(State(policies): State<Policies>, Json(policy): Json<Policy>) -> Result<Json<Policy>> {
    Ok(Json(policies.put(policy).await?))
}

/// Explain the verdict on a command, without running it.
#[utoipa::path(post, path = "/policy/check", tag = "policy", request_body = PolicyCheck, responses((status = 200, body = Explanation)))]
async fn check_command(State(policies): State<Policies>, Json(check): Json<PolicyCheck>) -> Result<Json<Explanation>> {
    Ok(Json(policies.check(check).await?))
}

/// Get the project that a folder belongs to, and its settings.
#[utoipa::path(get, path = "/project", tag = "policy", params(ProjectQuery), responses((status = 200, body = Project)))]
async fn get_project(State(policies): State<Policies>, Query(query): Query<ProjectQuery>) -> Result<Json<Project>> {
    Ok(Json(policies.project(query).await?))
}
