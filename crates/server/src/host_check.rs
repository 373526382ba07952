//! Refuses requests whose `Host` or `Origin` is not this server's.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use axum::http::{HeaderMap, HeaderValue, StatusCode, header, uri::Authority};
use drover_config::Config;
use url::Url;

use crate::problem::Problem;

pub(crate) struct HostCheck {
    pub config: Arc<Config>,
    /// Where the server listens.
    pub address: SocketAddr,
}

impl HostCheck {
    /// Keeps out web pages: those on a name that has been pointed at this machine, and those that post across sites.
    pub fn check(&self, headers: &HeaderMap) -> Result<(), Problem> {
        let text = |name| headers.get(name).map(|value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()));
        let foreign = |code, what: &str, value: &str| {
            let detail = format!("the {what} {value:?} is not this server's; if it is, add it to server.allowed_hosts");
            Problem::new(StatusCode::FORBIDDEN, code, detail)
        };
        let host = text(header::HOST).unwrap_or_default();
        let ours = |host: Authority| self.is_own(host.host()) || self.is_declared(host.host(), host.port_u16());
        if host.contains('@') || !host.parse().is_ok_and(ours) {
            return Err(foreign("foreign_host", "host", &host));
        }
        let Some(origin) = text(header::ORIGIN) else { return Ok(()) };
        // Another port of this machine is another site: an agent's dev server, say.
        let same = origin.split_once("://").is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(&host));
        let declared = |url: Url| self.is_declared(url.host_str().unwrap_or_default(), url.port());
        if same || Url::parse(&origin).is_ok_and(declared) {
            Ok(())
        } else {
            Err(foreign("foreign_origin", "origin", &origin))
        }
    }

    /// Whether `host` is `localhost` or an address of this server. No web page can make those lead anywhere else.
    fn is_own(&self, host: &str) -> bool {
        let listening = self.address.ip();
        match host.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(address) => address.is_loopback() || address == listening || listening.is_unspecified(),
            Err(_) => host.eq_ignore_ascii_case("localhost"),
        }
    }

    /// Whether `server.allowed_hosts` or `server.public_url` names it. An allowed host with no port stands for every port.
    fn is_declared(&self, host: &str, port: Option<u16>) -> bool {
        let server = &self.config.current().server;
        let mut public = server.public_url.iter().filter_map(|url| Url::parse(url).ok());
        let named = |url: &Url| url.host_str().is_some_and(|name| name.eq_ignore_ascii_case(host));
        let mut allowed = server.allowed_hosts.iter().filter_map(|entry| {
            let entry = entry.trim();
            Url::parse(&format!("any://{}", entry.split_once("://").map_or(entry, |(_, rest)| rest))).ok()
        });
        allowed.any(|url| named(&url) && (url.port().is_none() || url.port() == port))
            || public.any(|url| named(&url) && (url.port() == port || url.port_or_known_default() == port))
    }
}
