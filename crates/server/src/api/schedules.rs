//! Schedules, and the webhooks that start their runs.
//!
//! A reply names its schedule in an `Extension`, so that the copy kept for an `Idempotency-Key` is deleted with it.

use axum::{
    Router,
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header},
    response::IntoResponse,
    routing::post,
};
use drover_protocol::{NewSchedule, Page, Schedule, SchedulePatch, ScheduleRun};
use drover_runtime::{Credential, Schedules, WebhookDelivery, WebhookOutcome};
use serde::Deserialize;
use utoipa::IntoParams;

use super::routes::{Routes, routes};
use crate::{
    extract::{Json, Path, Query, read_body},
    idempotency::RequestSeed,
    problem::{Problem, Result},
};

const MAX_PAYLOAD_BYTES: usize = 1 << 20;

/// Each line names a handler, the least role that may call it, and which node of a cluster serves it.
pub(super) fn routes(schedules: Schedules) -> Routes {
    routes! {
        state: schedules;
        list_schedules => Viewer, AnyNode;
        create_schedule => Owner, AnyNode;
        get_schedule => Viewer, AnyNode;
        update_schedule => Owner, AnyNode;
        delete_schedule => Owner, AnyNode;
        list_schedule_runs => Viewer, AnyNode;
        run_schedule => Owner, AnyNode;
    }
}

/// The webhooks' route. It takes a signature instead of a token.
pub(crate) fn webhooks(schedules: Schedules) -> Router {
    Router::new().route("/hooks/{id}", post(webhook)).with_state(schedules)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Paging {
    /// The `next` value of the previous page.
    after: Option<String>,
    limit: Option<u32>,
}

/// List the schedules, the most recently active first.
#[utoipa::path(get, path = "/schedules", tag = "schedules", params(Paging), responses((status = 200, body = Page<Schedule>)))]
async fn list_schedules(
    State(schedules): State<Schedules>,
    Query(page): Query<Paging>,
) -> Result<Json<Page<Schedule>>> {
    Ok(Json(schedules.list(page.after, page.limit).await?))
}

/// Create a schedule.
#[utoipa::path(post, path = "/schedules", tag = "schedules", request_body = NewSchedule, responses((status = 201, body = Schedule)))]
async fn create_schedule(
    State(schedules): State<Schedules>,
    RequestSeed(seed): RequestSeed,
    Json(new): Json<NewSchedule>,
) -> Result<impl IntoResponse> {
    Ok((StatusCode::CREATED, reply_with_secret(schedules.create(new, seed).await?)))
}

/// Get a schedule, with the times of its next five runs.
#[utoipa::path(get, path = "/schedules/{id}", tag = "schedules", params(("id" = String, Path)), responses((status = 200, body = Schedule)))]
async fn get_schedule(State(schedules): State<Schedules>, Path(id): Path<String>) -> Result<Json<Schedule>> {
    Ok(Json(schedules.get(&id).await?))
}

/// Edit, pause or resume a schedule.
#[utoipa::path(patch, path = "/schedules/{id}", tag = "schedules", params(("id" = String, Path)), request_body = SchedulePatch, responses((status = 200, body = Schedule)))]
async fn update_schedule(
    State(schedules): State<Schedules>,
    Path(id): Path<String>,
    Json(patch): Json<SchedulePatch>,
) -> Result<impl IntoResponse> {
    Ok(reply_with_secret(schedules.update(&id, patch).await?))
}

/// A reply that may hold the webhook's secret, which no cache may keep.
fn reply_with_secret(schedule: Schedule) -> impl IntoResponse {
    let no_store = schedule.webhook_secret.as_ref().map(|_| [(header::CACHE_CONTROL, "no-store")]);
    (no_store, axum::Extension(schedule.id.clone()), Json(schedule))
}

/// Remove a schedule. The sessions of its runs are kept.
#[utoipa::path(delete, path = "/schedules/{id}", tag = "schedules", params(("id" = String, Path)), responses((status = 204)))]
async fn delete_schedule(State(schedules): State<Schedules>, Path(id): Path<String>) -> Result<StatusCode> {
    schedules.delete(&id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List a schedule's runs, newest first.
#[utoipa::path(get, path = "/schedules/{id}/runs", tag = "schedules", params(("id" = String, Path), Paging), responses((status = 200, body = Page<ScheduleRun>)))]
async fn list_schedule_runs(
    State(schedules): State<Schedules>,
    Path(id): Path<String>,
    Query(page): Query<Paging>,
) -> Result<Json<Page<ScheduleRun>>> {
    Ok(Json(schedules.runs(&id, page.after, page.limit).await?))
}

/// Run a schedule now.
#[utoipa::path(post, path = "/schedules/{id}/runs", tag = "schedules", params(("id" = String, Path)), responses((status = 202, body = ScheduleRun)))]
async fn run_schedule(
    State(schedules): State<Schedules>,
    Path(id): Path<String>,
    RequestSeed(seed): RequestSeed,
) -> Result<impl IntoResponse> {
    Ok((StatusCode::ACCEPTED, Json(schedules.run_now(&id, seed).await?)))
}

async fn webhook(State(schedules): State<Schedules>, Path(id): Path<String>, request: Request) -> Result<StatusCode> {
    let (parts, body) = request.into_parts();
    let body = read_body(body, MAX_PAYLOAD_BYTES).await?.into();
    match schedules.webhook(id.into(), delivery(&parts.headers, body)).await? {
        WebhookOutcome::Accepted => Ok(StatusCode::ACCEPTED),
        WebhookOutcome::Ignored => Ok(StatusCode::OK),
        WebhookOutcome::Unauthorized => Err(Problem::new(
            StatusCode::UNAUTHORIZED,
            "unauthorized",
            "sign the request with the schedule's secret, as GitHub or Standard Webhooks does, \
             or send that secret as X-Gitlab-Token",
        )),
    }
}

fn delivery(headers: &HeaderMap, body: Vec<u8>) -> WebhookDelivery {
    let text = |name: &str| Some(headers.get(name)?.to_str().ok()?.to_owned());
    let standard = text("webhook-signature").map(|signatures| Credential::Standard {
        id: text("webhook-id").unwrap_or_default(),
        timestamp: text("webhook-timestamp").unwrap_or_default(),
        signatures,
    });
    let github = text("x-hub-signature-256").map(Credential::GitHub);
    let gitlab = text("x-gitlab-token").map(|token| Credential::GitLab { token, id: text("idempotency-key") });
    let media_type = text("content-type").unwrap_or_default().to_ascii_lowercase();
    WebhookDelivery {
        credentials: [standard, github, gitlab].into_iter().flatten().collect(),
        // Gitea sends GitHub's header too.
        event: text("x-github-event").or_else(|| text("x-gitlab-event")),
        is_form: media_type.starts_with("application/x-www-form-urlencoded"),
        body,
    }
}
