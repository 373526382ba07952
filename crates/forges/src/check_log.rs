//! The end of a check's log, without what only a terminal or the forge's page can use.

use std::sync::LazyLock;

use http::Method;
use regex::Regex;

use crate::api::{Api, Request, Service};
use crate::error::if_found;
use crate::{Result, text::without_invisible};

pub(crate) const READ_LOG: &str = "read a check's log";
const MAX_DOWNLOAD_BYTES: usize = 256 << 20;
/// How much of the end of a download is searched for the failure.
const WINDOW_BYTES: usize = 512 << 10;
const MAX_LOG_BYTES: usize = 16 << 10;
/// How GitHub marks the line at which a step fails. The clean-up that follows says nothing about it.
const ERROR_MARK: &str = "##[error]";

/// Escape sequences, the time at the start of each line, and GitLab's marks around sections.
static NOISE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern =
        r"(?m)\x1b\[[0-9;?]*[A-Za-z]|^\x{feff}?[0-9]{4}-[0-9-]{5}T[0-9:.]+Z |section_(start|end):[0-9]+:[!-~]+\r";
    Regex::new(pattern).expect("the pattern is valid")
});

/// Downloads a log, and gives its end. It is empty if the log has gone.
pub(crate) async fn download(api: &Api, url: String) -> Result<String> {
    let request = Request { may_leave_forge: true, ..Request::new(READ_LOG, Service::Api, Method::GET, url) };
    let Some(mut response) = if_found(api.send(request).await)? else { return Ok(String::new()) };
    // A forge that wants a login redirects to its page for that.
    if response.headers().get("content-type").is_some_and(|kind| kind.as_bytes().starts_with(b"text/html")) {
        return Ok(String::new());
    }
    let mut window = Vec::new();
    let mut downloaded = 0;
    while let Some(chunk) = response.chunk().await.map_err(|cause| api.unreachable(READ_LOG, cause))? {
        downloaded += chunk.len();
        if downloaded > MAX_DOWNLOAD_BYTES {
            return Ok(format!("[The log is over {} MiB, so its end was not read.]", MAX_DOWNLOAD_BYTES >> 20));
        }
        window.extend_from_slice(&chunk);
        if window.len() > 2 * WINDOW_BYTES {
            window.drain(..window.len() - WINDOW_BYTES);
        }
    }
    Ok(end_of(&api.masked(&String::from_utf8_lossy(&window))))
}

pub(crate) fn end_of(log: &str) -> String {
    let log = NOISE.replace_all(log, "");
    let failure_end = log.rfind(ERROR_MARK).and_then(|mark| Some(mark + log[mark..].find('\n')?));
    // A progress bar writes its line again and again, after a carriage return.
    let lines = log[..failure_end.unwrap_or(log.len())].lines();
    let shown: Vec<_> = lines.filter_map(|line| line.trim_end_matches('\r').rsplit('\r').next()).collect();
    let text = without_invisible(&shown.join("\n"));
    let text = text.trim();
    if text.len() <= MAX_LOG_BYTES {
        return text.to_owned();
    }
    let end = &text[text.ceil_char_boundary(text.len() - MAX_LOG_BYTES)..];
    // Half a line could be half a secret, which no masking would find.
    end.split_once('\n').map_or(end, |(_, whole_lines)| whole_lines).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_ends_at_its_failure_and_has_only_text() {
        let github = "\u{feff}2026-01-02T03:04:05.6789Z \x1b[31mFAILED\x1b[0m a\r\n\
                      2026-01-02T03:04:05.7Z ##[error]Exit code 1.\n2026-01-02T03:04:06.0Z Post job cleanup.\n";
        assert_eq!(end_of(github), "FAILED a\n##[error]Exit code 1.");
        assert_eq!(end_of("section_start:12:script\r\x1b[0Kmake\n10%\r100%\r\nfailed\x07\n"), "make\n100%\nfailed");

        let long = end_of(&format!("{}last", "größer\n".repeat(MAX_LOG_BYTES)));
        assert!(long.len() <= MAX_LOG_BYTES && long.starts_with("größer\n") && long.ends_with("last"));
    }
}
