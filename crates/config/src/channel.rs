//! `[notify.NAME]`, `[notifications]` and `[chat.NAME]`: the ways in which Drover reaches people.
//!
//! A `WebUrl` holds no secret and may be shown. A `HookUrl` may hold one.

use std::time::Duration;

use drover_protocol::Mode;
use serde::{Deserialize, Deserializer, de::Error};

use crate::{
    ModelName, SecretName, WebUrl,
    entry::Check,
    values::{HookUrl, seconds},
};

/// `[notify.NAME]`: one place that notifications are sent to.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Notify {
    pub kind: NotifyKind,
    /// The webhook's or the ntfy topic's address. It may hold a secret.
    pub url: Option<HookUrl>,
    /// The stored secret that a webhook is signed with.
    pub signing_secret: Option<SecretName>,
    /// The stored secret that ntfy is sent.
    pub token_secret: Option<SecretName>,
    /// Overrides `brief` of `[notifications]` for this channel.
    pub brief: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NotifyKind {
    Webhook,
    Ntfy,
    Desktop,
}

impl Check for Notify {
    fn find_problem(&self) -> Option<&'static str> {
        let has_topic =
            |url: &HookUrl| url::Url::parse(url).is_ok_and(|url| url.path().trim_end_matches('/').len() > 1);
        match (self.kind, &self.url) {
            (NotifyKind::Desktop, Some(_)) => Some("a desktop channel has no url; remove it"),
            (NotifyKind::Webhook | NotifyKind::Ntfy, None) => Some("url is missing; add it"),
            (NotifyKind::Ntfy, Some(url)) if !has_topic(url) => {
                Some("end the url with the topic, as in https://ntfy.sh/TOPIC")
            }
            (kind, _) if kind != NotifyKind::Webhook && self.signing_secret.is_some() => {
                Some("only a webhook is signed; remove signing_secret")
            }
            (kind, _) if kind != NotifyKind::Ntfy && self.token_secret.is_some() => {
                Some("only ntfy uses a token; remove token_secret")
            }
            _ => None,
        }
    }
}

/// `[notifications]`: the settings that all notification channels share.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Notifications {
    /// Send only a title and a link.
    pub brief: bool,
    /// How long a notification waits for others to merge with.
    #[serde(rename = "burst_seconds", deserialize_with = "seconds")]
    pub burst: Duration,
    /// How long a person who is watching a session has to answer before a notification is sent.
    #[serde(rename = "remind_seconds", deserialize_with = "seconds")]
    pub remind: Duration,
    /// Push services besides the browsers' own.
    pub push_origins: Vec<WebUrl>,
}

impl Default for Notifications {
    fn default() -> Self {
        Self { brief: false, burst: Duration::from_secs(2), remind: Duration::from_mins(2), push_origins: Vec::new() }
    }
}

/// `[chat.NAME]`: a bot on a chat platform.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Chat {
    pub kind: ChatKind,
    pub token_secret: SecretName,
    /// The stored secret with Slack's app token, which Socket Mode needs.
    pub app_token_secret: Option<SecretName>,
    pub base_url: Option<WebUrl>,
    #[serde(default, deserialize_with = "users")]
    pub users: Vec<String>,
    /// The folder of the sessions that the bot starts. The fields below also apply to those sessions.
    pub cwd: String,
    pub environment: Option<String>,
    pub agent: Option<String>,
    pub model: Option<ModelName>,
    pub mode: Option<Mode>,
    #[serde(default)]
    pub worktree: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ChatKind {
    Telegram,
    Slack,
}

impl Check for Chat {
    fn find_problem(&self) -> Option<&'static str> {
        let is_id = |user: &String| match self.kind {
            ChatKind::Telegram => user.parse::<u64>().is_ok(),
            ChatKind::Slack => user.starts_with(['U', 'W']) && user.bytes().all(|byte| byte.is_ascii_alphanumeric()),
        };
        match (self.kind, &self.app_token_secret) {
            (ChatKind::Slack, None) => Some("app_token_secret is missing; add it"),
            (ChatKind::Telegram, Some(_)) => Some("only Slack uses an app token; remove app_token_secret"),
            // A user's name, unlike the id, can be taken over by someone else.
            _ if !self.users.iter().all(is_id) => {
                Some("list users by id, not by name: 123456 on Telegram, \"U012AB3CD\" on Slack")
            }
            _ => None,
        }
    }
}

/// Reads a list of user ids. Telegram's are numbers, which people write with quotes or without.
fn users<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let read = |user| match user {
        serde_json::Value::String(id) => Ok(id.trim().to_ascii_uppercase()),
        serde_json::Value::Number(id) => Ok(id.to_string()),
        _ => Err(D::Error::custom("use a list of ids")),
    };
    Vec::deserialize(deserializer)?.into_iter().map(read).collect()
}
