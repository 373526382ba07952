//! The forges' rate limits. Once one is reached, no request is sent until it ends, since a forge may ban who goes on.

use std::collections::HashMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::header::{DATE, RETRY_AFTER};
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use tokio::time::Instant;

const SHORTEST_WAIT: Duration = Duration::from_secs(1);
/// GitHub's limit is for an hour, and the others' for less.
const LONGEST_WAIT: Duration = Duration::from_hours(1);
/// The wait after a limit that names no end. It doubles each time until a request succeeds.
const UNNAMED_WAIT: Duration = Duration::from_mins(1);
/// A reset below this is a number of seconds to wait, as proxies write it. Any other is a Unix time.
const EARLIEST_UNIX_TIME: u64 = 1_000_000_000;

#[derive(Default)]
pub(super) struct RateLimits(Mutex<HashMap<String, Limit>>);

struct Limit {
    ends_at: Instant,
    /// How often in a row it has been met.
    hits: u32,
}

impl RateLimits {
    pub fn time_left(&self, key: &str) -> Option<Duration> {
        let left = self.0.lock().get(key)?.ends_at.saturating_duration_since(Instant::now());
        (!left.is_zero()).then_some(left)
    }

    /// Takes note of a success, which may have used the last request that the limit allows.
    pub fn note_success(&self, key: String, headers: &HeaderMap) {
        if let Some(wait) = time_to_reset(headers) {
            self.begin(key, Some(wait));
        } else if self.time_left(&key).is_none() {
            self.0.lock().remove(&key);
        }
    }

    /// Takes note of a failure, in which the forge has said `words`. Gives the wait, if the forge asks for one.
    pub fn note_failure(&self, key: String, status: StatusCode, headers: &HeaderMap, words: &str) -> Option<Duration> {
        let named = retry_after(headers).or_else(|| time_to_reset(headers));
        let is_limit = match status {
            StatusCode::TOO_MANY_REQUESTS => true,
            StatusCode::FORBIDDEN => named.is_some() || words.to_lowercase().contains("rate limit"),
            StatusCode::SERVICE_UNAVAILABLE => named.is_some(),
            _ => false,
        };
        is_limit.then(|| self.begin(key, named))
    }

    fn begin(&self, key: String, named: Option<Duration>) -> Duration {
        let now = Instant::now();
        let mut limits = self.0.lock();
        // Those of tokens that are no longer used must not pile up.
        limits.retain(|_, limit| limit.ends_at + LONGEST_WAIT > now);
        let limit = limits.entry(key).or_insert(Limit { ends_at: now, hits: 0 });
        let wait = named.unwrap_or_else(|| UNNAMED_WAIT.saturating_mul(2_u32.saturating_pow(limit.hits)));
        // Requests that were under way together meet the same limit.
        if limit.ends_at <= now {
            limit.hits = limit.hits.saturating_add(1);
        }
        limit.ends_at = limit.ends_at.max(now + wait.clamp(SHORTEST_WAIT, LONGEST_WAIT));
        limit.ends_at - now
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = header(headers, RETRY_AFTER.as_str())?;
    match value.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => Some(time_until(headers, httpdate::parse_http_date(value).ok()?)),
    }
}

/// The time until requests are allowed again, if none is left. GitHub's headers begin with `x-`, and GitLab's do not.
fn time_to_reset(headers: &HeaderMap) -> Option<Duration> {
    let number = |name: &str| header(headers, &format!("x-{name}")).or(header(headers, name))?.parse::<u64>().ok();
    if number("ratelimit-remaining")? > 0 {
        return None;
    }
    let reset = number("ratelimit-reset")?;
    if reset < EARLIEST_UNIX_TIME {
        return Some(Duration::from_secs(reset));
    }
    Some(time_until(headers, UNIX_EPOCH.checked_add(Duration::from_secs(reset))?))
}

/// Measures by the forge's clock, since this machine's may be wrong.
fn time_until(headers: &HeaderMap, moment: SystemTime) -> Duration {
    let forges_time = header(headers, DATE.as_str()).and_then(|date| httpdate::parse_http_date(date).ok());
    moment.duration_since(forges_time.unwrap_or_else(SystemTime::now)).unwrap_or_default()
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(headers.get(name)?.to_str().ok()?.trim())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// This is the Unix time 1,600,000,000.
    const NOW: (&str, &str) = ("date", "Sun, 13 Sep 2020 12:26:40 GMT");

    fn wait(status: u16, pairs: &[(&str, &str)], words: &str) -> Option<u64> {
        let headers = pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        let wait = RateLimits::default().note_failure("key".into(), status.try_into().unwrap(), &headers, words);
        wait.map(|wait| wait.as_secs())
    }

    #[test]
    fn each_way_to_name_a_wait_is_read() {
        let github = |left| [NOW, ("x-ratelimit-remaining", left), ("x-ratelimit-reset", "1600000090")];
        assert_eq!(wait(403, &github("0"), ""), Some(90));
        assert_eq!(wait(403, &github("7"), "Resource not accessible"), None);
        assert_eq!(wait(403, &github("7"), "You have exceeded a secondary rate limit"), Some(60));
        assert_eq!(wait(429, &[NOW, ("ratelimit-remaining", "0"), ("ratelimit-reset", "1600000030")], ""), Some(30));
        assert_eq!(wait(429, &[("ratelimit-remaining", "0"), ("ratelimit-reset", "12")], ""), Some(12));
        assert_eq!(wait(403, &[("retry-after", "5")], ""), Some(5));
        assert_eq!(wait(503, &[NOW, ("retry-after", "Sun, 13 Sep 2020 12:27:00 GMT")], ""), Some(20));
        assert_eq!(wait(429, &[("retry-after", "18446744073709551615")], ""), Some(3600));
        assert_eq!(wait(429, &[("retry-after", "soon")], ""), Some(60));
        assert_eq!(wait(503, &[], ""), None);
    }

    #[test]
    fn a_wait_with_no_named_end_doubles_until_a_success() {
        let limits = RateLimits::default();
        let meet_and_outlast = || {
            let wait = limits.begin("key".into(), None);
            limits.0.lock().get_mut("key").unwrap().ends_at = Instant::now();
            wait.as_secs()
        };
        assert_eq!([meet_and_outlast(), meet_and_outlast(), meet_and_outlast()], [60, 120, 240]);
        limits.note_success("key".into(), &HeaderMap::new());
        assert_eq!(meet_and_outlast(), 60);
    }
}
