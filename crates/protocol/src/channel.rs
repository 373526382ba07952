//! Channels: the ways in which the inbox reaches people.
//!
//! A channel is a webhook, an ntfy topic, the desktop, a browser that takes Web Push, or a chat. [`Health`] says
//! whether it works, and [`Hidden`] is a string that is kept out of logs.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{Health, Hidden, InteractionId, SessionId, Timestamp};

/// What a notification is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum Category {
    /// An approval, a question or a form waits for a person.
    NeedsYou,
    /// A turn has completed.
    Finished,
    Failed,
    /// A session has reached a budget or a limit and asks whether to continue, or the gateway refuses calls for a
    /// budget.
    BudgetReached,
    EnvironmentDown,
    /// A turn waits for a model's provider, which is down or has put a limit on requests.
    ProviderDown,
    /// A run of a schedule has failed.
    ScheduleFailed,
    /// A test of the channel, which someone has asked for.
    Test,
    /// A value from a later release.
    #[cfg(not(feature = "internal"))]
    #[serde(other)]
    Unknown,
}

impl std::fmt::Display for Category {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Notification {
    pub category: Category,
    pub title: String,
    /// Plain text.
    pub body: String,
    /// The address of the page in the web app that the notification is about.
    pub link: String,
    pub session_id: Option<SessionId>,
    pub interaction_id: Option<InteractionId>,
    pub at: Timestamp,
}

/// One notification on its way through one channel. `GET /deliveries` returns a page of them, the latest first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Delivery {
    /// Unique within its channel.
    pub id: String,
    pub channel: String,
    pub notification: Notification,
    pub status: DeliveryStatus,
    /// The id of the message that carries it. Notifications that are merged into one message share it, and it is the
    /// same in each attempt.
    pub message_id: Option<String>,
    pub attempts: u32,
    /// Why the latest attempt failed.
    pub error: Option<String>,
    /// When it is tried next, unless quiet hours delay it; or else when it was sent, failed or was dropped.
    pub due_at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum DeliveryStatus {
    Pending,
    /// The receiver accepted it.
    Sent,
    /// It is not tried again.
    Failed,
    /// Its interaction was answered first, or its category muted.
    Dropped,
    /// A value from a later release.
    #[cfg(not(feature = "internal"))]
    #[serde(other)]
    Unknown,
}

impl std::fmt::Display for DeliveryStatus {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, IntoParams)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[into_params(parameter_in = Query)]
pub struct DeliveryQuery {
    pub channel: Option<String>,
    /// The `next` value of the previous page.
    pub after: Option<String>,
    pub limit: Option<u32>,
}

/// `GET /channels/{name}`. A signed-in device can use the name `me` for its own Web Push channel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Channel {
    /// As in `[notify.NAME]`; `chat:NAME` for a chat; `device:ID` for Web Push.
    pub name: String,
    /// `webhook`, `ntfy`, `desktop`, `push`, `telegram` or `slack`.
    pub kind: String,
    /// The server that a webhook or ntfy sends to, without the rest of the address, which may be secret.
    #[serde(default)]
    pub address: Option<String>,
    /// The health of a chat's connection, or of the latest delivery.
    pub status: Health,
    pub error: Option<String>,
    /// Null for a chat, which takes no notifications.
    pub preferences: Option<Preferences>,
}

/// The body of `PUT /channels/{name}/preferences`, which returns the [`Channel`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(default)]
#[cfg_attr(feature = "internal", serde(deny_unknown_fields))]
pub struct Preferences {
    /// The categories that this channel does not send.
    pub muted: Vec<Category>,
    pub quiet: Option<QuietHours>,
}

/// The body of `PATCH /channels/{name}/preferences`, which returns the [`Channel`]. What it does not name stays as it
/// is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(default, deny_unknown_fields)]
pub struct PreferencesPatch {
    pub mute: Vec<Category>,
    pub unmute: Vec<Category>,
    /// The start of the quiet hours, as in `22:00`. To have none, make this and `quiet_until` empty.
    pub quiet_from: Option<String>,
    pub quiet_until: Option<String>,
    /// The time zone of the quiet hours, from the IANA database.
    pub timezone: Option<String>,
}

/// Notifications are held from one time of day until another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[cfg_attr(feature = "internal", serde(deny_unknown_fields))]
pub struct QuietHours {
    /// As in `22:00`.
    pub from: String,
    pub until: String,
    /// A time zone from the IANA database. The default is the server's.
    #[serde(default)]
    pub timezone: Option<String>,
}

impl QuietHours {
    pub fn new(from: impl Into<String>, until: impl Into<String>) -> Self {
        Self { from: from.into(), until: until.into(), timezone: None }
    }
}

/// `GET /channels/{name}/secret`: what a webhook is signed with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct SigningSecret {
    pub secret: Hidden,
}

/// `GET /push`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct ServerPushKey {
    /// A browser's `applicationServerKey`, in base 64 for URLs.
    pub public_key: String,
}

/// The body of `PUT /push`, as a browser writes it. It gives the device's [`Channel`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct PushSubscription {
    pub endpoint: String,
    pub keys: PushKeys,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct PushKeys {
    pub p256dh: String,
    pub auth: String,
}

/// An environment was needed, and cannot be reached. This event is written once for each outage.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct EnvironmentFailed {
    pub environment: String,
    pub error: String,
}

/// A watch of a forge's issues cannot work, or holds an issue back. This event is written once for each problem.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct WatchFailed {
    pub repository: crate::ForgeRepository,
    /// What has happened, and what to do next.
    pub text: String,
}

/// The gateway has started to refuse calls. A session that reaches a budget asks a person instead.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct BudgetReached {
    pub text: String,
}
