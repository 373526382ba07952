//! Notifications. One *router* turns events into deliveries, and each channel's own *sender* sends them.
//!
//! A *delivery* is the stored row of one notification for one channel.

mod push;
pub(crate) mod quiet;
mod router;
mod sender;
mod transport;
mod vapid;

use std::collections::BTreeMap;

use drover_config::{Notify, NotifyKind};
use drover_protocol::{
    Category, Delivery, DeliveryStatus, DeviceId, Notification, Preferences, PushSubscription, Timestamp,
};
use drover_runtime::Result;
pub(crate) use router::route;
pub(crate) use sender::send_due;
pub use vapid::PushTokens;

use crate::{Channels, excerpt};

pub(crate) const PREFERENCES_SCOPE: &str = "preferences";
/// The longest title and body. Together they fit the 4 KiB that ntfy and Web Push allow.
const MAX_TITLE_BYTES: usize = 200;
const MAX_BODY_BYTES: usize = 1000;

/// Where notifications go: a declared channel, or a device's browser.
pub(crate) enum Target {
    Declared(Notify),
    Push(DeviceId, PushSubscription),
}

impl Target {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Declared(Notify { kind: NotifyKind::Webhook, .. }) => "webhook",
            Self::Declared(Notify { kind: NotifyKind::Ntfy, .. }) => "ntfy",
            Self::Declared(Notify { kind: NotifyKind::Desktop, .. }) => "desktop",
            Self::Push(..) => "push",
        }
    }

    pub fn device(&self) -> Option<DeviceId> {
        if let Self::Push(device, _) = self { Some(device.clone()) } else { None }
    }

    /// Whether a person sees it. A webhook is for a program, and is sent even while someone is watching the session.
    fn is_seen_by_person(&self) -> bool {
        !matches!(self, Self::Declared(Notify { kind: NotifyKind::Webhook, .. }))
    }
}

impl Channels {
    /// All that can be notified, by the names of their channels.
    pub(crate) async fn targets(&self) -> Result<BTreeMap<String, Target>> {
        let subscriptions = self.store.subscriptions().await?.into_iter();
        let pushed =
            subscriptions.map(|(device, subscription)| (Self::of_device(&device), Target::Push(device, subscription)));
        let settings = self.config.current();
        Ok(settings
            .notify()
            .map(|(name, declared)| (name.clone(), Target::Declared(declared.clone())))
            .chain(pushed)
            .collect())
    }

    pub(crate) async fn preferences(&self, channel: &str) -> Result<Preferences> {
        Ok(self.store.key_value(PREFERENCES_SCOPE, channel).await?.unwrap_or_default())
    }

    /// Builds a notification that links to this page of the web app, with secrets masked and its texts cut to fit.
    pub(crate) fn notification(
        &self,
        category: Category,
        title: &str,
        body: &str,
        page: &str,
        at: Timestamp,
    ) -> Notification {
        // Secrets are masked before the text is cut, which could leave half of one.
        let fit = |text, bytes| excerpt(&self.mask(text), bytes);
        let title = fit(title, MAX_TITLE_BYTES).replace('\n', " ");
        let body = fit(body, MAX_BODY_BYTES);
        Notification { category, title, body, link: self.web_link(page), session_id: None, interaction_id: None, at }
    }

    pub(crate) fn delivery(id: &str, channel: &str, notification: Notification, due_at: Timestamp) -> Delivery {
        let id = id.to_owned();
        let channel = channel.to_owned();
        let status = DeliveryStatus::Pending;
        Delivery { id, channel, notification, status, message_id: None, attempts: 0, error: None, due_at }
    }
}

/// The title for a category. It reveals nothing about the session's work.
fn category_title(category: Category) -> &'static str {
    match category {
        Category::NeedsYou => "Needs you",
        Category::Finished => "Finished",
        Category::Failed => "Failed",
        Category::BudgetReached => "Budget reached",
        Category::EnvironmentDown => "Environment down",
        Category::ProviderDown => "Waiting for the provider",
        Category::ScheduleFailed => "Schedule failed",
        Category::Test => "A test from Drover",
    }
}
