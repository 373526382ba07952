//! Who a request is from, and whether its role allows it. No address is trusted to be anybody.
//!
//! The roles, from the least to the most: viewer, approver, owner. [`Me`] is the caller's role and device, which
//! handlers can extract.

use std::{net::IpAddr, sync::Arc};

use axum::{
    body::Body,
    extract::{Request, State},
    http::{HeaderMap, HeaderName, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use drover_protocol::{DeviceId, DeviceRole, Me};
use drover_runtime::Devices;
use futures_util::StreamExt;
use subtle::ConstantTimeEq;

use crate::{
    extract::{bearer, read_body, refuse},
    problem::{Problem, Result},
    route_rules::{Access, RouteRules, path_segment},
};

/// The largest body that a caller with no token may send.
const MAX_PUBLIC_BODY_BYTES: usize = 1 << 20;
/// The cookie's lifetime, which is the longest that browsers allow.
const COOKIE_SECONDS: u32 = 400 * 24 * 60 * 60;

/// Tells from a token who is calling.
#[derive(Clone)]
pub(crate) struct Authenticator {
    pub owner_token: Arc<str>,
    pub devices: Devices,
}

/// The other end of the connection.
#[derive(Clone, Copy)]
pub(crate) struct Peer(pub IpAddr);

impl Peer {
    /// The client's address, behind any trusted proxies.
    ///
    /// Each proxy appends the address that it heard from, so the last one that is not a trusted proxy is the client's.
    pub fn client_address(self, server: &drover_config::Server, headers: &HeaderMap) -> IpAddr {
        let lines = headers.get_all("x-forwarded-for").into_iter().map(|line| line.to_str().unwrap_or_default());
        let mut hops = lines.flat_map(|line| line.split(',')).rev();
        let mut address = self.0;
        while server.trusts(address)
            && let Some(Ok(earlier)) = hops.next().map(|hop| hop.trim().parse())
        {
            address = earlier;
        }
        address
    }
}

/// The least role that may make a request. `None` if it takes no token.
fn least_role(rules: &RouteRules, request: &Request) -> Option<DeviceRole> {
    match rules.access(request) {
        Access::Public => None,
        Access::Viewer => Some(DeviceRole::Viewer),
        Access::Approver => Some(DeviceRole::Approver),
        Access::OwnerOrMe if path_segment(request, "{name}") == Some("me") => Some(DeviceRole::Viewer),
        Access::OwnerOrMe | Access::Owner => Some(DeviceRole::Owner),
    }
}

/// Middleware that refuses a request whose token lacks its route's role, and tells the handler who calls.
pub(crate) async fn check(
    State((authenticator, rules)): State<(Authenticator, Arc<RouteRules>)>,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    let Some(least) = least_role(&rules, &request) else {
        let (parts, body) = request.into_parts();
        let body = read_body(body, MAX_PUBLIC_BODY_BYTES).await?;
        return Ok(next.run(Request::from_parts(parts, body.into())).await);
    };
    let token = authenticator.token_in(request.headers());
    let me = match &token {
        Some(token) => authenticator.identify(token).await?,
        None => None,
    };
    let Some(me) = me else {
        let detail = match token {
            Some(_) => {
                "this is neither a device's token nor the owner's token, which is in the file `token` in Drover's home"
            }
            None => "send the owner's token, from the file `token` in Drover's home, as `Authorization: Bearer TOKEN`",
        };
        let refusal = refuse(request, Problem::new(StatusCode::UNAUTHORIZED, "unauthorized", detail));
        return Ok(([(header::WWW_AUTHENTICATE, "Bearer")], refusal).into_response());
    };
    if me.role < least {
        let detail = format!("this requires the role {least}, and this device has the role {}", me.role);
        return Ok(refuse(request, Problem::new(StatusCode::FORBIDDEN, "forbidden", detail)));
    }
    let is_device = me.device.is_some();
    let role = me.role;
    request.extensions_mut().insert(me);
    let response = next.run(request).await;
    // A device's stream ends when its token is revoked, or its role changes.
    if is_device
        && is_event_stream(&response)
        && let Some(token) = token
    {
        let revoked = authenticator.devices.wait_until_revoked(token, role);
        return Ok(response.map(|body| Body::from_stream(body.into_data_stream().take_until(revoked))));
    }
    Ok(response)
}

fn is_event_stream(response: &Response) -> bool {
    header_text(response.headers(), header::CONTENT_TYPE).starts_with("text/event-stream")
}

impl Authenticator {
    async fn identify(&self, token: &str) -> Result<Option<Me>> {
        if constant_time_eq(token, &self.owner_token) {
            return Ok(Some(Me { role: DeviceRole::Owner, device: None }));
        }
        let device = self.devices.authenticate(token).await?;
        Ok(device.map(|device| Me { role: device.role, device: Some(device) }))
    }

    /// The token in a request's `Authorization` header, or else in its cookie.
    ///
    /// A browser sends a cookie to every port of a host, an agent's dev server too. So a cookie counts only with its
    /// proof, which the page keeps where no other origin can read it.
    fn token_in(&self, headers: &HeaderMap) -> Option<String> {
        let in_cookie = || {
            let proof = headers.get("drover-proof")?.to_str().ok()?;
            let ours = cookies(headers).filter(|(name, _)| name.starts_with("drover"));
            ours.map(|(_, token)| token).find(|token| constant_time_eq(&self.devices.proof(token), proof))
        };
        // A token that was issued for a cookie is refused as a bearer token, or it would need no proof.
        bearer(headers).filter(|token| !Devices::is_for_cookie(token)).or_else(in_cookie).map(str::to_owned)
    }
}

fn constant_time_eq(one: &str, other: &str) -> bool {
    one.as_bytes().ct_eq(other.as_bytes()).into()
}

/// The name and value of each cookie that a request has.
fn cookies(request: &HeaderMap) -> impl Iterator<Item = (&str, &str)> {
    let lines = request.get_all(header::COOKIE).into_iter().filter_map(|line| str::from_utf8(line.as_bytes()).ok());
    lines.flat_map(|line| line.split(';')).filter_map(|pair| pair.trim().split_once('='))
}

fn header_text(headers: &HeaderMap, name: HeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// The cookie's name. It includes the port, so that two servers on one host keep their cookies apart.
fn cookie_name(request: &HeaderMap) -> String {
    let port = header_text(request, header::HOST).rsplit_once(':').and_then(|(_, port)| port.parse::<u16>().ok());
    format!("drover-{}", port.unwrap_or_default())
}

/// The device that this browser is signed in as. It takes no proof, since a page may have lost that and kept the cookie.
pub(crate) async fn device_in_cookie(devices: &Devices, request: &HeaderMap) -> Result<Option<DeviceId>> {
    let own = cookie_name(request);
    let Some((_, token)) = cookies(request).find(|(name, _)| *name == own) else { return Ok(None) };
    Ok(devices.authenticate(token).await?.map(|device| device.id))
}

/// The header that sets the cookie. An empty `token` clears it.
pub(crate) fn cookie(request: &HeaderMap, token: &str) -> [(HeaderName, String); 1] {
    let name = cookie_name(request);
    let secure = if header_text(request, header::ORIGIN).starts_with("https://") { "; Secure" } else { "" };
    let seconds = if token.is_empty() { 0 } else { COOKIE_SECONDS };
    [(
        header::SET_COOKIE,
        format!("{name}={token}; Path=/api/v1; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}"),
    )]
}
