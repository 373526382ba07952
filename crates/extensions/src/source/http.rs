//! Downloading one file over HTTP, within limits.

use std::{error::Error, time::Duration};

use drover_protocol::Variables;
use reqwest::{Client, Response, header::LOCATION, redirect::Policy};
use url::Url;

use super::location::{Reach, is_loopback};

const MAX_REDIRECTS: usize = 5;

/// Downloads a file. Each redirect must stay within `reach`, and only the first URL's origin gets the headers.
pub(super) async fn get(
    url: &Url,
    headers: &Variables,
    reach: Reach,
    max_bytes: u64,
    timeout: Duration,
) -> Result<Vec<u8>, String> {
    let download = async {
        let mut response = follow_redirects(url, headers, reach).await?;
        let mut bytes = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(root_cause)? {
            if (bytes.len() + chunk.len()) as u64 > max_bytes {
                return Err(format!("it has more than {} MiB", max_bytes >> 20));
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes)
    };
    let too_late = |_| format!("the download has not finished within {} seconds", timeout.as_secs());
    tokio::time::timeout(timeout, download).await.map_err(too_late)?
}

async fn follow_redirects(first: &Url, headers: &Variables, reach: Reach) -> Result<Response, String> {
    let mut url = first.clone();
    for _ in 0..=MAX_REDIRECTS {
        let mut request = client(&url)?.get(url.clone());
        if url.origin() == first.origin() {
            for (name, value) in headers {
                request = request.header(name, value);
            }
        }
        let response = request.send().await.map_err(root_cause)?;
        let status = response.status();
        match response.headers().get(LOCATION).and_then(|target| url.join(target.to_str().ok()?).ok()) {
            _ if status.is_success() => return Ok(response),
            Some(target) if status.is_redirection() => {
                if url.scheme() == "https" && target.scheme() != "https" {
                    return Err("it redirects from HTTPS to plain HTTP".to_owned());
                }
                reach.check_download(&target).map_err(|why| format!("it redirects, and {why}"))?;
                url = target;
            }
            _ => return Err(format!("the server has answered {status}")),
        }
    }
    Err(format!("it redirects more than {MAX_REDIRECTS} times"))
}

fn client(url: &Url) -> Result<Client, String> {
    // Installs the TLS crypto provider. It fails only if one is installed already.
    #[expect(deprecated, reason = "ring is the provider that is built")]
    rustls::crypto::ring::default_provider().install_default().ok();
    // Some servers call a `.tgz` gzip-encoded. Decoding it would change its digest.
    let client = Client::builder().redirect(Policy::none()).no_gzip().user_agent("drover");
    if is_loopback(url) { client.no_proxy() } else { client }.build().map_err(root_cause)
}

fn root_cause(error: reqwest::Error) -> String {
    let mut cause: &dyn Error = &error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    cause.to_string()
}
