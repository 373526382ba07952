//! Hooks of the type `http`: the input is posted from the server's machine, and the response is the verdict.
//!
//! A hook that would run in the sandbox as a command, such as a repository's, reaches only the hosts that the policy
//! allows, and gets none of the secrets that the sandbox withholds.

use std::{net::SocketAddr, sync::LazyLock};

use drover_config::{Hook, HookPlacement, HttpHook};
use drover_policy::{Action, judge};
use drover_protocol::{Variables, Verdict};
use regex::{Captures, Regex};
use reqwest::{
    Client,
    header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, TRANSFER_ENCODING},
    redirect,
};
use serde_json::Value;
use url::Url;

use super::reply::Reply;
use crate::{builtin::fetch::url_actions, tools::Tools};

const MAX_RESPONSE_BYTES: usize = 2 << 20;

pub(super) async fn post(tools: &Tools, hook: &Hook, request: &HttpHook, event: &Value) -> Result<Reply, String> {
    let url = &request.url;
    // Installing the TLS provider fails only if one is installed already.
    #[expect(deprecated, reason = "ring is the provider that is built")]
    rustls::crypto::ring::default_provider().install_default().ok();
    let mut client = Client::builder().redirect(redirect::Policy::none());
    let mut variables = tools.variables_of_hook(hook);
    if hook.source.placement == HookPlacement::Session {
        // A proxy would look the name up again.
        let addresses = allowed_addresses(tools, url).await?;
        client = client.no_proxy().resolve_to_addrs(url.host_str().unwrap_or_default(), &addresses);
        variables.retain(|name, _| hook.env.contains_key(name) || !tools.workspace.withheld.contains(name));
    }
    if url.scheme() == "http" {
        // So that a machine with no root certificates can still do this much.
        client = client.tls_certs_only([]);
    }
    variables.retain(|name, _| request.allowed_variables.contains(name));
    let sent = client.build().map_err(cause)?.post(url.clone()).headers(headers(request, &variables)?);
    let mut response = sent.body(event.to_string()).send().await.map_err(cause)?;
    if !response.status().is_success() {
        return Err(format!("the server answered {}", response.status()));
    }
    let mut body = Vec::new();
    while let Some(piece) = response.chunk().await.map_err(cause)? {
        body.extend(piece);
        if body.len() > MAX_RESPONSE_BYTES {
            return Err(format!("the response has more than {MAX_RESPONSE_BYTES} bytes"));
        }
    }
    Ok(Reply::of_text(&String::from_utf8_lossy(&body)))
}

/// The host's addresses, if the policy allows it. The name is judged before it is looked up.
async fn allowed_addresses(tools: &Tools, url: &Url) -> Result<Vec<SocketAddr>, String> {
    let host = url.host_str().unwrap_or_default();
    let refusal = || format!("the policy does not allow its host; see `drover policy allow host {host}`");
    let policy_context = &tools.workspace.policy_context;
    if judge(&url_actions(url), policy_context).verdict != Verdict::Allow {
        return Err(refusal());
    }
    let port = url.port_or_known_default().unwrap_or_default();
    let found = tokio::net::lookup_host((host.trim_matches(['[', ']']), port)).await;
    let addresses: Vec<_> = found.map_err(|error| format!("{host} cannot be found: {error}"))?.collect();
    let actions: Vec<_> = addresses.iter().map(|address| Action::Address(host.to_owned(), address.ip())).collect();
    if judge(&actions, policy_context).verdict == Verdict::Deny {
        return Err(refusal());
    }
    Ok(addresses)
}

fn headers(request: &HttpHook, variables: &Variables) -> Result<HeaderMap, String> {
    let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
    for (name, template) in &request.headers {
        let invalid = || format!("its header {name:?} cannot be sent");
        let key = HeaderName::try_from(name).map_err(|_| invalid())?;
        if key != CONTENT_LENGTH && key != TRANSFER_ENCODING {
            headers.insert(key, HeaderValue::try_from(fill_in(template, variables)).map_err(|_| invalid())?);
        }
    }
    Ok(headers)
}

/// Replaces each `$NAME` and `${NAME}`. One that is not among the variables gives nothing.
fn fill_in(template: &str, variables: &Variables) -> String {
    static NAME: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"\$\{(\w+)\}|\$([A-Za-z_]\w*)").ok());
    let value = |found: &Captures| {
        let name = found.get(1).or(found.get(2)).map_or("", |name| name.as_str());
        variables.get(name).cloned().unwrap_or_default()
    };
    NAME.as_ref().map(|name| name.replace_all(template, value).into_owned()).unwrap_or_default()
}

/// The innermost error. The outer ones quote the address, which may hold a secret.
fn cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let outermost: &dyn std::error::Error = &error;
    std::iter::successors(Some(outermost), |error| error.source()).last().unwrap_or(outermost).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_gets_only_the_given_variables() {
        let variables = Variables::from([("A".to_owned(), "$B".to_owned())]);
        assert_eq!(fill_in("Bearer $A.${A}.$HOME.$5", &variables), "Bearer $B.$B..$5");
    }
}
