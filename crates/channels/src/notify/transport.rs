//! One attempt to send one message, in each channel's own way.
//!
//! A `Delivery` is the stored row of one notification. A `Target` is a channel that is `Declared` in the settings, or a
//! browser's push subscription. The cipher's `fingerprint` is a keyed hash.

use std::{process::Stdio, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use drover_config::{Notify, NotifyKind};
use drover_models::read_body;
use drover_protocol::{Category, Delivery, Notification, Timestamp};
use drover_runtime::Result;
use reqwest::{RequestBuilder, Response, StatusCode};
use ring::{digest, hmac};
use serde_json::{Value, json};

use super::{MAX_BODY_BYTES, Target, category_title};
use crate::{
    Channels, SALTS_SCOPE, escape_markup, excerpt,
    send_error::{SendError, retry_after_seconds},
};

const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_REPLY_BYTES: usize = 4096;
const MAX_REASON_BYTES: usize = 160;
/// Longer than any word, and than Apple's reasons, such as `BadAuthorizationHeader`.
const MAX_WORD_LETTERS: usize = 24;
const SECRET_PREFIX: &str = "whsec_";
/// The variables that a notifier needs to find the desktop.
const DESKTOP_VARIABLES: [&str; 7] =
    ["PATH", "HOME", "LANG", "DISPLAY", "WAYLAND_DISPLAY", "DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR"];

/// One notification, or several as one.
pub(super) struct Message {
    pub id: String,
    pub title: String,
    pub body: String,
    pub link: String,
    /// Something has stopped until a person acts.
    pub is_urgent: bool,
    parts: Vec<Notification>,
}

impl Channels {
    /// Sends these deliveries as one message. The outer error is the store's. The inner one is the channel's, and is
    /// recorded as its health.
    pub(crate) async fn send(&self, name: &str, target: &Target, merged: &[Delivery]) -> Result<Result<(), SendError>> {
        let own_brief = if let Target::Declared(declared) = target { declared.brief } else { None };
        let message = self.compose_message(merged, own_brief.unwrap_or(self.config.current().notifications.brief));
        let sent = match target {
            Target::Declared(declared) => match declared.kind {
                NotifyKind::Webhook => self.send_webhook(name, declared, &message).await,
                NotifyKind::Ntfy => self.send_ntfy(declared, &message).await,
                NotifyKind::Desktop => self.send_to_desktop(&message).await,
            },
            Target::Push(_, subscription) => self.send_push(subscription, &message).await,
        };
        self.record_health(name, sent.as_ref().err().map(ToString::to_string)).await?;
        Ok(sent)
    }

    /// Merges deliveries into one message. A brief one names only their categories.
    fn compose_message(&self, merged: &[Delivery], is_brief: bool) -> Message {
        let mut parts: Vec<_> = merged.iter().map(|delivery| delivery.notification.clone()).collect();
        parts.sort_by_key(|part| part.at);
        if is_brief {
            for part in &mut parts {
                part.title = category_title(part.category).to_owned();
                part.body = String::new();
            }
        }
        let waiting = parts.iter().filter(|part| part.interaction_id.is_some()).count();
        let (title, body, link) = match &parts[..] {
            [only] => (only.title.clone(), only.body.clone(), only.link.clone()),
            several => {
                let titles: Vec<_> =
                    if is_brief { Vec::new() } else { several.iter().map(|part| &*part.title).collect() };
                let (title, page) = match waiting {
                    0 => (format!("{} updates", several.len()), "sessions"),
                    _ => (format!("{} updates, {waiting} waiting for you", several.len()), "inbox"),
                };
                (title, excerpt(&titles.join("\n"), MAX_BODY_BYTES), self.web_link(page))
            }
        };
        let id = merged.iter().find_map(|delivery| delivery.message_id.clone()).unwrap_or_default();
        let is_urgent = waiting > 0 || parts.iter().any(|part| part.category == Category::BudgetReached);
        Message { id, title, body, link, is_urgent, parts }
    }

    /// A channel's default signing secret. It follows from the secret key and the channel's salt, so it need not be stored.
    pub(crate) async fn default_signing_secret(&self, name: &str) -> Result<String, SendError> {
        self.cipher.ensure_enabled().map_err(SendError::new)?;
        let salt: Option<String> = self.store.key_value(SALTS_SCOPE, name).await.map_err(SendError::new)?;
        let fingerprint = self.cipher.fingerprint(format!("notify {name}{}", salt.unwrap_or_default()).as_bytes());
        Ok(format!(
            "{SECRET_PREFIX}{}",
            BASE64_STANDARD.encode(digest::digest(&digest::SHA256, fingerprint.as_bytes()))
        ))
    }

    /// Posts the message, signed as Standard Webhooks has it.
    async fn send_webhook(&self, name: &str, declared: &Notify, message: &Message) -> Result<(), SendError> {
        let secret = match &declared.signing_secret {
            Some(stored) => self.config.current().secret(stored).map_err(SendError::new)?.to_owned(),
            None => self.default_signing_secret(name).await?,
        };
        let key = BASE64_STANDARD.decode(secret.strip_prefix(SECRET_PREFIX).unwrap_or(&secret));
        let key =
            key.map_err(|_| SendError::new("its signing_secret must be base 64, as from `openssl rand -base64 32`"))?;
        let Message { id, title, body, link, parts, .. } = message;
        let data = json!({"title": title, "body": body, "link": link, "notifications": parts});
        let body =
            json!({"type": "notification", "timestamp": parts.last().map(|part| part.at), "data": data}).to_string();
        let seconds = Timestamp::now().as_millis() / 1000;
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), format!("{id}.{seconds}.{body}").as_bytes());
        let address = declared.url.as_deref().unwrap_or_default();
        let request = self
            .post(address)?
            .header("webhook-id", id)
            .header("webhook-timestamp", seconds)
            .header("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(tag)))
            .header("content-type", "application/json");
        outcome(request.body(body).send().await?, address, &[StatusCode::GONE]).await
    }

    /// Posts the message as JSON, which ntfy takes at its root: a header could not carry every title.
    async fn send_ntfy(&self, declared: &Notify, message: &Message) -> Result<(), SendError> {
        let address = declared.url.as_deref().unwrap_or_default();
        let mut url = url::Url::parse(address).map_err(SendError::new)?;
        let path = url.path().trim_end_matches('/').to_owned();
        let (root, topic) = path.rsplit_once('/').unwrap_or_default();
        url.set_path(&format!("{root}/"));
        // For an empty body, ntfy would show "triggered".
        let text = if message.body.is_empty() { &message.link } else { &message.body };
        let priority = if message.is_urgent { 4 } else { 3 };
        let body = json!({"topic": topic, "title": message.title, "message": text, "click": message.link, "priority": priority});
        let mut request = self.post(url.as_str())?.json(&body);
        if let Some(stored) = &declared.token_secret {
            request = request.bearer_auth(self.config.current().secret(stored).map_err(SendError::new)?);
        }
        outcome(request.send().await?, address, &[]).await
    }

    async fn send_to_desktop(&self, message: &Message) -> Result<(), SendError> {
        let body = format!("{}\n{}", message.body, message.link).trim().to_owned();
        let script = "on run words\ndisplay notification (item 2 of words) with title (item 1 of words)\nend run";
        let (program, options, body) = match cfg!(target_os = "macos") {
            true => ("osascript", ["-e", script], body),
            // notify-send reads markup, and backslashes as C does.
            false => ("notify-send", ["--app-name", "Drover"], escape_markup(&body).replace('\\', "\\\\")),
        };
        let mut command = tokio::process::Command::new(program);
        command.args(options).args(["--", &message.title, &body]).stdin(Stdio::null()).kill_on_drop(true);
        command.env_clear().envs(self.variables.iter().filter(|(name, _)| DESKTOP_VARIABLES.contains(&name.as_str())));
        let ran =
            tokio::time::timeout(TIMEOUT, command.output()).await.unwrap_or(Err(std::io::ErrorKind::TimedOut.into()));
        let ran = ran.map_err(|error| SendError::new(format_args!("cannot run {program}: {error}")))?;
        let failed = || {
            SendError::new(format_args!("{program} failed: {}", excerpt(&String::from_utf8_lossy(&ran.stderr), 200)))
        };
        if ran.status.success() { Ok(()) } else { Err(failed()) }
    }

    pub(super) fn post(&self, url: &str) -> Result<RequestBuilder, SendError> {
        Ok(self.http.client(url)?.post(url).timeout(TIMEOUT))
    }
}

/// What the reply from `address` means. Only the statuses in `gone` are permanent failures: any other may be mended at
/// the other end.
pub(super) async fn outcome(response: Response, address: &str, gone: &[StatusCode]) -> Result<(), SendError> {
    let status = response.status();
    if status.is_success() {
        return Ok(());
    }
    let seconds = retry_after_seconds(&response);
    let reason = reason_in(&read_body(response, MAX_REPLY_BYTES).await, address);
    let reason = reason.map(|reason| format!(": {reason}")).unwrap_or_default();
    let refused = SendError::new(format_args!("it answered {status}{reason}")).with_retry_after(seconds);
    Err(SendError { is_permanent: gone.contains(&status), ..refused })
}

/// The reason that a refusal gives, if that is a few plain words. Anything else may repeat the request's token, or its
/// address, which is often a secret too.
fn reason_in(body: &[u8], address: &str) -> Option<String> {
    let text = str::from_utf8(body).ok()?;
    let document: Value = serde_json::from_str(text).unwrap_or_default();
    let named = ["reason", "message", "error"].iter().find_map(|key| document[key].as_str());
    let words: Vec<_> = named.unwrap_or(text).split_whitespace().collect();
    let reason = words.join(" ");
    let is_plain = |word: &&str| {
        let word = word.trim_end_matches(['.', ',', ':', ';']);
        word.len() <= MAX_WORD_LETTERS && word.chars().all(|letter| letter.is_ascii_alphabetic())
    };
    // The path begins after the third slash. Its short parts, such as `push`, are ordinary words.
    let mut parts = address.splitn(4, '/').nth(3).unwrap_or_default().split(['/', '?', '&', '=']);
    let repeats_address = parts.any(|part| part.len() > 5 && reason.contains(part));
    let is_safe = words.iter().all(is_plain) && !repeats_address;
    (is_safe && (1..=MAX_REASON_BYTES).contains(&reason.len())).then_some(reason)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusals_reason_is_kept_unless_it_may_hold_a_secret() {
        for (body, reason) in [
            (r#"{"reason":"BadJwtToken"}"#, Some("BadJwtToken")),
            (r#"{"code":401,"error":"Unauthorized","message":"Invalid bearer token"}"#, Some("Invalid bearer token")),
            ("push subscription has expired.\n", Some("push subscription has expired.")),
            (r#"{"error":"bad token tk_a1b2"}"#, None),
            ("no topic mytopic", None),
            ("Cannot POST /push/abc", None),
            ("<html>Forbidden</html>", None),
            ("", None),
        ] {
            assert_eq!(reason_in(body.as_bytes(), "https://a.example/push/mytopic").as_deref(), reason, "{body}");
        }
    }
}
