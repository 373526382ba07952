//! Channels, their deliveries, and Web Push.
//!
//! A *channel* is a way to reach a person: a webhook, a chat, or a browser that takes pushes. A *delivery* is one
//! notification for one channel. [`Me`] is the caller's role and device.

use std::sync::Arc;

use axum::{
    Extension,
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
};
use drover_channels::Channels;
use drover_protocol::{
    Channel, Delivery, DeliveryQuery, DeviceId, Me, Page, Preferences, PreferencesPatch, PushSubscription,
    ServerPushKey, SigningSecret,
};

use super::routes::{Routes, routes};
use crate::{
    extract::{Json, Path, Query},
    problem::{Problem, Result},
};

/// Each line names a handler, the least role that may call it, and which node of a cluster serves it. `OwnerOrMe` also
/// admits any device to its own channel, `me`.
pub(super) fn routes(channels: Arc<Channels>) -> Routes {
    routes! {
        state: channels;
        list_channels => Owner, AnyNode;
        get_channel => OwnerOrMe, AnyNode;
        set_preferences => OwnerOrMe, AnyNode;
        update_preferences => OwnerOrMe, AnyNode;
        test_channel => OwnerOrMe, AnyNode;
        get_signing_secret => OwnerOrMe, AnyNode;
        list_deliveries => Owner, AnyNode;
        get_push_key => Viewer, AnyNode;
        subscribe => Viewer, AnyNode;
        unsubscribe => Viewer, AnyNode;
    }
}

fn device(me: Me) -> Result<DeviceId> {
    let detail = "only a paired device can have its own channel; pair one, or run `drover open`";
    me.device.map(|device| device.id).ok_or_else(|| Problem::new(StatusCode::CONFLICT, "not_a_device", detail))
}

/// The channel that a path names, where `me` stands for the calling device's own.
fn channel_name(name: String, me: Me) -> Result<String> {
    Ok(if name == "me" { Channels::of_device(&device(me)?) } else { name })
}

/// List the channels and their status.
#[utoipa::path(get, path = "/channels", tag = "channels", responses((status = 200, body = Page<Channel>)))]
async fn list_channels(State(channels): State<Arc<Channels>>) -> Result<Json<Page<Channel>>> {
    Ok(Json(Page { items: channels.list().await?, next: None }))
}

/// Get a channel. For a device, `me` is its own channel.
#[utoipa::path(get, path = "/channels/{name}", tag = "channels", params(("name" = String, Path)), responses((status = 200, body = Channel)))]
async fn get_channel(
    State(channels): State<Arc<Channels>>,
    Path(name): Path<String>,
    Extension(me): Extension<Me>,
) -> Result<Json<Channel>> {
    Ok(Json(channels.get(&channel_name(name, me)?).await?))
}

/// Set which notifications a channel sends, and when.
#[utoipa::path(
    put, path = "/channels/{name}/preferences", tag = "channels", params(("name" = String, Path)), request_body = Preferences,
    responses((status = 200, body = Channel)),
)]
async fn set_preferences(
    State(channels): State<Arc<Channels>>,
    Path(name): Path<String>,
    Extension(me): Extension<Me>,
    Json(preferences): Json<Preferences>,
) -> Result<Json<Channel>> {
    Ok(Json(channels.replace_preferences(&channel_name(name, me)?, preferences).await?))
}

/// Change some of a channel's preferences, and leave the rest.
#[utoipa::path(
    patch, path = "/channels/{name}/preferences", tag = "channels", params(("name" = String, Path)),
    request_body = PreferencesPatch, responses((status = 200, body = Channel)),
)]
async fn update_preferences(
    State(channels): State<Arc<Channels>>,
    Path(name): Path<String>,
    Extension(me): Extension<Me>,
    Json(patch): Json<PreferencesPatch>,
) -> Result<Json<Channel>> {
    Ok(Json(channels.update_preferences(&channel_name(name, me)?, patch).await?))
}

/// Send a test message now, and return the result.
#[utoipa::path(post, path = "/channels/{name}/test", tag = "channels", params(("name" = String, Path)), responses((status = 200, body = Delivery)))]
async fn test_channel(
    State(channels): State<Arc<Channels>>,
    Path(name): Path<String>,
    Extension(me): Extension<Me>,
) -> Result<Json<Delivery>> {
    Ok(Json(channels.test(&channel_name(name, me)?).await?))
}

/// Get a webhook's signing secret, if Drover created it.
#[utoipa::path(get, path = "/channels/{name}/secret", tag = "channels", params(("name" = String, Path)), responses((status = 200, body = SigningSecret)))]
async fn get_signing_secret(
    State(channels): State<Arc<Channels>>,
    Path(name): Path<String>,
    Extension(me): Extension<Me>,
) -> Result<impl IntoResponse> {
    let secret = channels.signing_secret(&channel_name(name, me)?).await?.into();
    Ok(([(header::CACHE_CONTROL, "no-store")], Json(SigningSecret { secret })))
}

/// List the deliveries of notifications, newest first.
#[utoipa::path(get, path = "/deliveries", tag = "channels", params(DeliveryQuery), responses((status = 200, body = Page<Delivery>)))]
async fn list_deliveries(
    State(channels): State<Arc<Channels>>,
    Query(query): Query<DeliveryQuery>,
) -> Result<Json<Page<Delivery>>> {
    Ok(Json(channels.deliveries(query).await?))
}

/// Get the key that a browser needs to subscribe to Web Push.
#[utoipa::path(get, path = "/push", tag = "channels", responses((status = 200, body = ServerPushKey)))]
async fn get_push_key(State(channels): State<Arc<Channels>>) -> Result<Json<ServerPushKey>> {
    Ok(Json(ServerPushKey { public_key: channels.push_key().await? }))
}

/// Subscribe this device to push notifications.
#[utoipa::path(put, path = "/push", tag = "channels", request_body = PushSubscription, responses((status = 200, body = Channel)))]
async fn subscribe(
    State(channels): State<Arc<Channels>>,
    Extension(me): Extension<Me>,
    Json(subscription): Json<PushSubscription>,
) -> Result<Json<Channel>> {
    Ok(Json(channels.subscribe(device(me)?, subscription).await?))
}

/// Unsubscribe this device from push notifications.
#[utoipa::path(delete, path = "/push", tag = "channels", responses((status = 204)))]
async fn unsubscribe(State(channels): State<Arc<Channels>>, Extension(me): Extension<Me>) -> Result<StatusCode> {
    channels.unsubscribe(device(me)?).await?;
    Ok(StatusCode::NO_CONTENT)
}
