//! Signed requests that start a schedule's run. A *delivery* is one such request.
//!
//! The `vault` holds the server's secret key, and its `fingerprint` is a keyed hash. A delivery's body is stored as a
//! blob, which is the run's `payload`.

use base64::{Engine, prelude::BASE64_STANDARD};
use drover_effects::blob;
use drover_exec::digest;
use drover_protocol::{RunStatus, ScheduleRun, SessionId, Signal, Timestamp};
use drover_requests::{Error, Result};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use subtle::ConstantTimeEq;

use super::Schedules;

const PREFIX: &str = "whsec_";
/// How far a request's timestamp may be from now.
const TOLERANCE_SECONDS: u64 = 5 * 60;
/// How many of the signatures in one header are tried.
const MAX_SIGNATURES: usize = 8;
const MAX_EVENT_BYTES: usize = 64;

/// A webhook's request.
pub struct WebhookDelivery {
    /// One that is valid is enough.
    pub credentials: Vec<Credential>,
    /// The kind of event, as the sender names it in a header. No signature covers it.
    pub event: Option<String>,
    /// Whether the sender says that the body is a web form.
    pub is_form: bool,
    pub body: Vec<u8>,
}

/// The headers by which a sender shows that it has the schedule's secret.
pub enum Credential {
    /// `X-Hub-Signature-256`.
    GitHub(String),
    /// Those of Standard Webhooks: `webhook-id`, `webhook-timestamp` and `webhook-signature`.
    Standard { id: String, timestamp: String, signatures: String },
    /// `X-Gitlab-Token`, which is the secret itself, and the `Idempotency-Key` that names the delivery.
    GitLab { token: String, id: Option<String> },
}

/// What has become of a delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WebhookOutcome {
    /// Its run has begun, or waits for its turn.
    Accepted,
    /// It is a ping, or has a run already.
    Ignored,
    /// It is not signed for a schedule that takes webhooks.
    Unauthorized,
}

/// Formats a signing key as it is shown to the schedule's owner.
fn format_secret(key: &[u8]) -> String {
    format!("{PREFIX}{}", BASE64_STANDARD.encode(key))
}

impl Schedules {
    /// The secret that a schedule's webhooks are signed with. Any server of this home can work it out again, so it need not be stored.
    pub(super) fn secret(&self, id: &SessionId) -> Result<String> {
        self.key(id).map(|key| format_secret(&key))
    }

    /// Derives a schedule's signing key from the server's secret key.
    fn key(&self, id: &SessionId) -> Result<Vec<u8>> {
        Ok(<Sha256 as sha2::Digest>::digest(self.sessions.workspaces.vault.fingerprint(&format!("webhook {id}"))?)
            .to_vec())
    }

    /// Starts a run for a delivery, unless that has one.
    pub async fn webhook(&self, id: SessionId, delivery: WebhookDelivery) -> Result<WebhookOutcome> {
        let WebhookDelivery { credentials, event, is_form, body } = delivery;
        let key = self.key(&id)?;
        let Some(name) = credentials.into_iter().find_map(|credential| verify(&key, credential, &body)) else {
            return Ok(WebhookOutcome::Unauthorized);
        };
        let schedule = match self.get(id.as_str()).await {
            Ok(schedule) if schedule.definition.webhook => schedule,
            Ok(_) | Err(Error::NotFound { .. }) => return Ok(WebhookOutcome::Unauthorized),
            Err(error) => return Err(error),
        };
        // GitHub sends this when the webhook is made, only to see that it works.
        if event.as_deref() == Some("ping") {
            return Ok(WebhookOutcome::Ignored);
        }
        if schedule.paused {
            return Err(Error::Conflict { code: "paused", detail: "the schedule is paused".into() });
        }
        let payload = blob("application/octet-stream", if is_form { unwrap_form(body) } else { body });
        let request = format!("webhook {}", digest(name.as_bytes()));
        let signal = Signal::Trigger {
            payload: Some(payload.id.clone()),
            event: event.filter(|name| is_event_name(name)),
            request: Some(request.clone()),
        };
        self.sessions.store.put_blob(&id, payload).await?;
        self.trigger_once(&id, &request, signal).await
    }

    /// Sends a delivery's trigger. One that has come before is sent again only if its run has never begun.
    async fn trigger_once(&self, id: &SessionId, request: &str, signal: Signal) -> Result<WebhookOutcome> {
        if !self.trigger(id, request.to_owned(), signal.clone()).await? {
            let Some(lost) = self.run_of(id, request).await?.filter(has_ended_unbegun) else {
                return Ok(WebhookOutcome::Ignored);
            };
            // The key names the lost run, so that repeats which come together make one run between them.
            if !self.trigger(id, format!("{request} after {}", lost.number), signal).await? {
                return Ok(WebhookOutcome::Ignored);
            }
        }
        match self.run_of(id, request).await? {
            Some(ScheduleRun { status: RunStatus::Skipped, text, .. }) => {
                let detail =
                    format!("nothing was started because {}; deliver it again later", text.unwrap_or_default());
                Err(Error::Unavailable { code: "run_skipped", detail })
            }
            _ => Ok(WebhookOutcome::Accepted),
        }
    }
}

fn has_ended_unbegun(run: &ScheduleRun) -> bool {
    run.session_id.is_none() && matches!(run.status, RunStatus::Skipped | RunStatus::Failed)
}

/// Whether it is a name such as `pull_request` or `Merge Request Hook`. The agent is told no other text from a header.
fn is_event_name(name: &str) -> bool {
    (1..=MAX_EVENT_BYTES).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b" _-.".contains(&byte))
}

/// The JSON that GitHub and Gitea put in a form's field `payload`. Any other body stays as it is, since `curl` calls
/// every body a form.
fn unwrap_form(body: Vec<u8>) -> Vec<u8> {
    match url::form_urlencoded::parse(&body).next() {
        Some((name, value)) if name == "payload" => value.into_owned().into_bytes(),
        _ => body,
    }
}

/// Verifies a credential. Returns a value that identifies the delivery, so that a repeat can be recognised.
fn verify(key: &[u8], credential: Credential, body: &[u8]) -> Option<String> {
    // Whether `tag` is the HMAC of `head` followed by the body.
    let is_valid = |key: &[u8], head: &str, tag: &[u8]| {
        Hmac::<Sha256>::new_from_slice(key)
            .is_ok_and(|mac| mac.chain_update(head).chain_update(body).verify_slice(tag).is_ok())
    };
    match credential {
        Credential::GitHub(header) => {
            let digits = header.trim().strip_prefix("sha256=")?;
            let tag: Option<Vec<_>> =
                (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok()).collect();
            is_valid(format_secret(key).as_bytes(), "", &tag?).then(|| digest(body))
        }
        Credential::Standard { id, timestamp, signatures } => {
            let is_fresh =
                timestamp.parse::<i64>().ok()?.abs_diff(Timestamp::now().as_millis() / 1000) <= TOLERANCE_SECONDS;
            let mut tags = signatures
                .split(' ')
                .take(MAX_SIGNATURES)
                .filter_map(|one| BASE64_STANDARD.decode(one.strip_prefix("v1,")?).ok());
            (is_fresh && tags.any(|tag| is_valid(key, &format!("{id}.{timestamp}."), &tag))).then_some(id)
        }
        Credential::GitLab { token, id } => {
            let is_secret = bool::from(token.trim().as_bytes().ct_eq(format_secret(key).as_bytes()));
            is_secret.then(|| id.unwrap_or_else(|| digest(body)))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_form_with_a_payload_is_decoded() {
        assert_eq!(unwrap_form(b"payload=%7B%22a%22%3A%22b+%C3%A9%22%7D".to_vec()), r#"{"a":"b é"}"#.as_bytes());
        for body in [r#"{"url": "a?b=1&payload=2+3"}"#, "a=1&b=2", ""] {
            assert_eq!(unwrap_form(body.into()), body.as_bytes());
        }
    }

    #[test]
    fn an_event_is_a_short_plain_name() {
        assert!(is_event_name("pull_request") && is_event_name("Merge Request Hook"));
        assert!(!is_event_name("") && !is_event_name("use $deploy") && !is_event_name(&"a".repeat(65)));
    }
}
