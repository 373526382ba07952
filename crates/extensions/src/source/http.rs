//! Downloading one file over HTTP, within limits.

use std::time::Duration;

use drover_models::{Http, root_cause};
use drover_protocol::Variables;
use reqwest::{Response, header::LOCATION};
use url::Url;

use super::location::Reach;

const MAX_REDIRECTS: usize = 5;

pub(super) async fn get(
    http: &Http,
    url: &Url,
    headers: &Variables,
    max_bytes: u64,
    timeout: Duration,
) -> Result<Vec<u8>, String> {
    let download = async {
        let mut response = follow_redirects(http, url.clone(), headers.clone()).await?;
        let mut bytes = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| root_cause(&error))? {
            if (bytes.len() + chunk.len()) as u64 > max_bytes {
                return Err(format!("it is larger than {} MiB", max_bytes >> 20));
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes)
    };
    let too_late = |_| format!("the download did not finish within {} seconds", timeout.as_secs());
    tokio::time::timeout(timeout, download).await.map_err(too_late)?
}

/// A server may redirect only to what a marketplace on it could name. The headers stop at the first other origin, and
/// stay away even if that one leads back.
async fn follow_redirects(http: &Http, mut url: Url, mut headers: Variables) -> Result<Response, String> {
    for _ in 0..=MAX_REDIRECTS {
        let mut request = http.client(url.as_str()).map_err(|error| error.to_string())?.get(url.clone());
        for (name, value) in &headers {
            request = request.header(name, value);
        }
        let response = request.send().await.map_err(|error| root_cause(&error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let target = response.headers().get(LOCATION).and_then(|target| url.join(target.to_str().ok()?).ok());
        let Some(target) = target.filter(|_| status.is_redirection()) else {
            return Err(format!("the server answered {status}"));
        };
        if target.origin() != url.origin() {
            Reach::of_server(&url).check_download(&target).map_err(|why| format!("it redirects, and {why}"))?;
            headers.clear();
        }
        url = target;
    }
    Err(format!("it redirects more than {MAX_REDIRECTS} times"))
}
