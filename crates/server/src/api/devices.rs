//! Pairing, signing in, and the devices that have.
//!
//! A browser's *proof* is a value that its page must send beside the cookie, since other ports of the host get the
//! cookie too.

use std::sync::Arc;

use axum::{
    Extension,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use drover_config::Config;
use drover_protocol::{
    Device, DevicePatch, IssuedDevice, Me, NewDevice, NewPairingCode, NewPassword, Page, PairingCode, SignInOptions,
    SignedIn, UnusedPairingCode,
};
use drover_runtime::{Devices, SignInRefusal, TokenUse};

use super::routes::{Routes, routes};
use crate::{
    access::{Peer, cookie, device_in_cookie},
    extract::{Json, Path},
    problem::{Problem, Result},
};

/// The header of a reply that holds a secret.
const NO_STORE: [(header::HeaderName, &str); 1] = [(header::CACHE_CONTROL, "no-store")];

#[derive(Clone)]
struct DeviceApi {
    devices: Devices,
    config: Arc<Config>,
    url: String,
}

/// Each line names a handler, the least role that may call it, and which node of a cluster serves it.
pub(super) fn routes(devices: Devices, config: Arc<Config>, url: String) -> Routes {
    routes! {
        state: DeviceApi { devices, config, url };
        create_pairing_code => Owner, AnyNode;
        list_pairing_codes => Owner, AnyNode;
        pair => Public, AnyNode;
        sign_in => Public, AnyNode;
        sign_in_options => Public, AnyNode;
        sign_out => Viewer, AnyNode;
        me => Viewer, AnyNode;
        list_devices => Owner, AnyNode;
        unlock_sign_in => Owner, AnyNode;
        update_device => Owner, AnyNode;
        rotate_device => Owner, AnyNode;
        revoke_device => Owner, AnyNode;
        set_password => Owner, AnyNode;
        clear_password => Owner, AnyNode;
    }
}

impl DeviceApi {
    /// Lets a device in, for a code or the password. `reply` makes the response from the new device and its token.
    async fn admit(
        &self,
        new: NewDevice,
        peer: Peer,
        headers: &HeaderMap,
        token_use: TokenUse,
        reply: impl FnOnce(IssuedDevice) -> Response,
    ) -> Result<Response> {
        let wrong = |code, detail| Err(Problem::new(StatusCode::UNAUTHORIZED, code, detail));
        // The new cookie overwrites the earlier one, whose device could then never sign out.
        let replaces = match token_use {
            TokenUse::Cookie => device_in_cookie(&self.devices, headers).await?,
            TokenUse::Bearer => None,
        };
        let from = peer.client_address(&self.config.current().server, headers);
        match self.devices.admit(new, from, token_use, replaces).await? {
            Ok(issued) => Ok((StatusCode::CREATED, NO_STORE, reply(issued)).into_response()),
            Err(SignInRefusal::WrongCode) => wrong(
                "wrong_code",
                "this code is wrong, already used, or over two minutes old; run `drover pair` to get a new one",
            ),
            Err(SignInRefusal::WrongPassword) => wrong("wrong_password", "the password is wrong"),
            Err(SignInRefusal::Throttled(wait)) => {
                let seconds = wait.as_millis().div_ceil(1000);
                let problem = Problem::new(
                    StatusCode::TOO_MANY_REQUESTS,
                    "cooldown",
                    format!(
                        "too many failed attempts; try again in {seconds} s, use a pairing link, or run `drover devices unlock`"
                    ),
                );
                Ok(([(header::RETRY_AFTER, seconds.to_string())], problem).into_response())
            }
        }
    }
}

/// Create a code that pairs one device. It expires after two minutes.
#[utoipa::path(post, path = "/pairing-codes", tag = "devices", request_body = NewPairingCode, responses((status = 201, body = PairingCode)))]
async fn create_pairing_code(
    State(api): State<DeviceApi>,
    Json(new): Json<NewPairingCode>,
) -> Result<impl IntoResponse> {
    let url = api.config.current_after_save().await.server.public_url.as_ref().map_or(api.url, |url| url.to_string());
    Ok((StatusCode::CREATED, NO_STORE, Json(api.devices.create_pairing_code(new, &url).await?)))
}

/// List the codes that have not been used and have not expired, without their digits and links.
#[utoipa::path(get, path = "/pairing-codes", tag = "devices", responses((status = 200, body = Page<UnusedPairingCode>)))]
async fn list_pairing_codes(State(api): State<DeviceApi>) -> Result<Json<Page<UnusedPairingCode>>> {
    Ok(Json(Page { items: api.devices.pairing_codes().await?, next: None }))
}

/// Forget all wrong codes and passwords, which ends the wait before the next try.
#[utoipa::path(delete, path = "/sign-in/attempts", tag = "devices", responses((status = 204)))]
async fn unlock_sign_in(State(api): State<DeviceApi>) -> Result<StatusCode> {
    api.devices.unlock().await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Exchange a pairing code or the password for a token.
#[utoipa::path(post, path = "/pair", tag = "devices", security(()), request_body = NewDevice, responses((status = 201, body = IssuedDevice)))]
async fn pair(
    State(api): State<DeviceApi>,
    Extension(peer): Extension<Peer>,
    headers: HeaderMap,
    Json(new): Json<NewDevice>,
) -> Result<Response> {
    api.admit(new, peer, &headers, TokenUse::Bearer, |issued| Json(issued).into_response()).await
}

/// Sign a browser in with a pairing code or the password, and store its token in a cookie. The browser's previous
/// device is revoked.
#[utoipa::path(post, path = "/sign-in", tag = "devices", security(()), request_body = NewDevice, responses((status = 201, body = SignedIn)))]
async fn sign_in(
    State(api): State<DeviceApi>,
    Extension(peer): Extension<Peer>,
    headers: HeaderMap,
    Json(new): Json<NewDevice>,
) -> Result<Response> {
    api.admit(new, peer, &headers, TokenUse::Cookie, |IssuedDevice { device, token }| {
        let proof = api.devices.proof(token.expose()).into();
        (cookie(&headers, token.expose()), Json(SignedIn { device, proof })).into_response()
    })
    .await
}

/// List the ways to sign in.
#[utoipa::path(get, path = "/sign-in", tag = "devices", security(()), responses((status = 200, body = SignInOptions)))]
async fn sign_in_options(State(api): State<DeviceApi>) -> Result<Json<SignInOptions>> {
    Ok(Json(SignInOptions { password: api.devices.has_password().await? }))
}

/// Sign out, by revoking the calling device.
#[utoipa::path(post, path = "/sign-out", tag = "devices", responses((status = 204)))]
async fn sign_out(
    State(api): State<DeviceApi>,
    Extension(me): Extension<Me>,
    headers: HeaderMap,
) -> Result<impl IntoResponse> {
    if let Some(device) = me.device {
        api.devices.revoke(device.id.as_str()).await?;
    }
    Ok((StatusCode::NO_CONTENT, cookie(&headers, "")))
}

/// Get the caller's identity and role.
#[utoipa::path(get, path = "/me", tag = "devices", responses((status = 200, body = Me)))]
async fn me(Extension(me): Extension<Me>) -> Json<Me> {
    Json(me)
}

/// List the devices, the oldest first.
#[utoipa::path(get, path = "/devices", tag = "devices", responses((status = 200, body = Page<Device>)))]
async fn list_devices(State(api): State<DeviceApi>) -> Result<Json<Page<Device>>> {
    Ok(Json(Page { items: api.devices.list().await?, next: None }))
}

/// Change a device's name or role. A change of role ends its streams.
#[utoipa::path(
    patch, path = "/devices/{id}", tag = "devices", params(("id" = String, Path)), request_body = DevicePatch,
    responses((status = 200, body = Device)),
)]
async fn update_device(
    State(api): State<DeviceApi>,
    Path(id): Path<String>,
    Json(patch): Json<DevicePatch>,
) -> Result<Json<Device>> {
    Ok(Json(api.devices.update(&id, patch).await?))
}

/// Give a device a new token. The old one stops working, and its streams and pushes end.
#[utoipa::path(post, path = "/devices/{id}/rotate", tag = "devices", params(("id" = String, Path)), responses((status = 200, body = IssuedDevice)))]
async fn rotate_device(State(api): State<DeviceApi>, Path(id): Path<String>) -> Result<impl IntoResponse> {
    Ok((NO_STORE, Json(api.devices.rotate(&id).await?)))
}

/// Revoke a device, and end its streams and pushes.
#[utoipa::path(delete, path = "/devices/{id}", tag = "devices", params(("id" = String, Path)), responses((status = 204)))]
async fn revoke_device(State(api): State<DeviceApi>, Path(id): Path<String>) -> Result<StatusCode> {
    api.devices.revoke(&id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Set the password, which signs a device in as an owner.
#[utoipa::path(put, path = "/password", tag = "devices", request_body = NewPassword, responses((status = 204)))]
async fn set_password(State(api): State<DeviceApi>, Json(new): Json<NewPassword>) -> Result<StatusCode> {
    api.devices.set_password(Some(new.password.expose())).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Remove the password.
#[utoipa::path(delete, path = "/password", tag = "devices", responses((status = 204)))]
async fn clear_password(State(api): State<DeviceApi>) -> Result<StatusCode> {
    api.devices.set_password(None).await?;
    Ok(StatusCode::NO_CONTENT)
}
