//! Pairing, signing in, and the devices that have.

use std::sync::Arc;

use axum::{
    Extension,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use drover_config::Config;
use drover_protocol::{
    Device, IssuedDevice, Me, NewDevice, NewPairingCode, NewPassword, Page, PairingCode, SignInOptions, SignedIn,
};
use drover_runtime::{Devices, TokenUse, Turned};

use super::routes::{Routes, routes};
use crate::{
    access::{Peer, cookie, device_in_cookie},
    extract::{Json, Path},
    problem::{Problem, Result},
};

const SECRET: [(header::HeaderName, &str); 1] = [(header::CACHE_CONTROL, "no-store")];

#[derive(Clone)]
struct Door {
    devices: Devices,
    config: Arc<Config>,
    url: String,
}

pub(super) fn routes(devices: Devices, config: Arc<Config>, url: String) -> Routes {
    routes! {
        state: Door { devices, config, url };
        create_pairing_code => Owner, AnyNode;
        pair => Public, AnyNode;
        sign_in => Public, AnyNode;
        sign_in_options => Public, AnyNode;
        sign_out => Viewer, AnyNode;
        me => Viewer, AnyNode;
        list_devices => Owner, AnyNode;
        rotate_device => Owner, AnyNode;
        revoke_device => Owner, AnyNode;
        set_password => Owner, AnyNode;
        clear_password => Owner, AnyNode;
    }
}

impl Door {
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
        let from = peer.behind(&self.config.current().server, headers);
        match self.devices.admit(new, from, token_use, replaces).await? {
            Ok(issued) => Ok((StatusCode::CREATED, SECRET, reply(issued)).into_response()),
            Err(Turned::WrongCode) => {
                wrong("wrong_code", "this code is wrong, used or over two minutes old; `drover pair` makes another")
            }
            Err(Turned::WrongPassword) => wrong("wrong_password", "this is not the password"),
            Err(Turned::Cooling(wait)) => {
                let seconds = wait.as_millis().div_ceil(1000);
                let problem = Problem::new(
                    StatusCode::TOO_MANY_REQUESTS,
                    "cooldown",
                    format!("too many tries were wrong; try again in {seconds} s, or use a link"),
                );
                Ok(([(header::RETRY_AFTER, seconds.to_string())], problem).into_response())
            }
        }
    }
}

/// Make a code that lets one device in, within two minutes.
#[utoipa::path(post, path = "/pairing-codes", tag = "devices", request_body = NewPairingCode, responses((status = 201, body = PairingCode)))]
async fn create_pairing_code(State(door): State<Door>, Json(new): Json<NewPairingCode>) -> Result<impl IntoResponse> {
    let url = door.config.fresh().await.server.public_url.as_ref().map_or(door.url, |url| url.to_string());
    Ok((StatusCode::CREATED, SECRET, Json(door.devices.invite(new, &url).await?)))
}

/// Get a token for a code or the password.
#[utoipa::path(post, path = "/pair", tag = "devices", security(()), request_body = NewDevice, responses((status = 201, body = IssuedDevice)))]
async fn pair(
    State(door): State<Door>,
    Extension(peer): Extension<Peer>,
    headers: HeaderMap,
    Json(new): Json<NewDevice>,
) -> Result<Response> {
    door.admit(new, peer, &headers, TokenUse::Bearer, |issued| Json(issued).into_response()).await
}

/// The same for a browser, whose token is put in a cookie. The device that the browser was signed in as is ended.
#[utoipa::path(post, path = "/sign-in", tag = "devices", security(()), request_body = NewDevice, responses((status = 201, body = SignedIn)))]
async fn sign_in(
    State(door): State<Door>,
    Extension(peer): Extension<Peer>,
    headers: HeaderMap,
    Json(new): Json<NewDevice>,
) -> Result<Response> {
    door.admit(new, peer, &headers, TokenUse::Cookie, |IssuedDevice { device, token }| {
        let proof = door.devices.proof(token.expose()).into();
        (cookie(&headers, token.expose()), Json(SignedIn { device, proof })).into_response()
    })
    .await
}

/// The ways to sign in.
#[utoipa::path(get, path = "/sign-in", tag = "devices", security(()), responses((status = 200, body = SignInOptions)))]
async fn sign_in_options(State(door): State<Door>) -> Result<Json<SignInOptions>> {
    Ok(Json(SignInOptions { password: door.devices.has_password().await? }))
}

/// Revoke the device that asks.
#[utoipa::path(post, path = "/sign-out", tag = "devices", responses((status = 204)))]
async fn sign_out(
    State(door): State<Door>,
    Extension(me): Extension<Me>,
    headers: HeaderMap,
) -> Result<impl IntoResponse> {
    if let Some(device) = me.device {
        door.devices.revoke(device.id.as_str()).await?;
    }
    Ok((StatusCode::NO_CONTENT, cookie(&headers, "")))
}

/// Who asks.
#[utoipa::path(get, path = "/me", tag = "devices", responses((status = 200, body = Me)))]
async fn me(Extension(me): Extension<Me>) -> Json<Me> {
    Json(me)
}

/// List the devices, the oldest first.
#[utoipa::path(get, path = "/devices", tag = "devices", responses((status = 200, body = Page<Device>)))]
async fn list_devices(State(door): State<Door>) -> Result<Json<Page<Device>>> {
    Ok(Json(Page { items: door.devices.list().await?, next: None }))
}

/// Give a device a new token. The old one stops working, and its streams and pushes end.
#[utoipa::path(post, path = "/devices/{id}/rotate", tag = "devices", params(("id" = String, Path)), responses((status = 200, body = IssuedDevice)))]
async fn rotate_device(State(door): State<Door>, Path(id): Path<String>) -> Result<impl IntoResponse> {
    Ok((SECRET, Json(door.devices.rotate(&id).await?)))
}

/// Revoke a device, and end its streams and pushes.
#[utoipa::path(delete, path = "/devices/{id}", tag = "devices", params(("id" = String, Path)), responses((status = 204)))]
async fn revoke_device(State(door): State<Door>, Path(id): Path<String>) -> Result<StatusCode> {
    door.devices.revoke(&id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Set the password, with which a device gets in as an owner.
#[utoipa::path(put, path = "/password", tag = "devices", request_body = NewPassword, responses((status = 204)))]
async fn set_password(State(door): State<Door>, Json(new): Json<NewPassword>) -> Result<StatusCode> {
    door.devices.set_password(Some(new.password.expose())).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Have no password.
#[utoipa::path(delete, path = "/password", tag = "devices", responses((status = 204)))]
async fn clear_password(State(door): State<Door>) -> Result<StatusCode> {
    door.devices.set_password(None).await?;
    Ok(StatusCode::NO_CONTENT)
}
