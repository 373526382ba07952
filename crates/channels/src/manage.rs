//! The API's requests about channels: listing them, their preferences, their deliveries and tests.
//!
//! A *delivery* is the stored row of one notification for one channel. A `Target` is where notifications go: a channel
//! that is `Declared` in the settings, or a browser's push subscription. The rows of `HEALTH_SCOPE` hold each channel's
//! latest error; a chat has a second row, with `POSTING_SUFFIX`, for errors in posting.

use drover_config::ChatKind;
use drover_protocol::{
    Category, Channel, Delivery, DeliveryQuery, DeliveryStatus, Health, Page, Preferences, PreferencesPatch,
    QuietHours, SectionHealth, Timestamp,
};
use drover_runtime::{Error, Result, page_length};
use drover_store::KeyValue;

use crate::{
    Channels, HEALTH_SCOPE, POSTING_SUFFIX, chat,
    notify::{PREFERENCES_SCOPE, Target, quiet},
    unknown_channel,
};

impl Channels {
    pub async fn list(&self) -> Result<Vec<Channel>> {
        let settings = self.config.current_after_save().await;
        let mut channels = Vec::new();
        for (name, target) in self.targets().await? {
            let (status, error) = self.health(&name, Health::Idle).await?;
            let preferences = Some(self.preferences(&name).await?);
            let address = settings.shown_entry("notify", &name).and_then(|entry| entry.address);
            channels.push(Channel { name, kind: target.kind().to_owned(), address, status, error, preferences });
        }
        let chats: Vec<_> = settings
            .chats()
            .map(|(name, declared)| (format!("{}{name}", chat::NAME_PREFIX), declared.kind == ChatKind::Slack))
            .collect();
        for (name, is_slack) in chats {
            let kind = if is_slack { "slack" } else { "telegram" };
            let (status, error) = self.health(&name, Health::Starting).await?;
            channels.push(Channel { name, kind: kind.to_owned(), address: None, status, error, preferences: None });
        }
        Ok(channels)
    }

    /// A channel's status and its latest error. The status is `if_unused` until the channel has been tried.
    async fn health(&self, name: &str, if_unused: Health) -> Result<(Health, Option<String>)> {
        let posting_error: Option<String> =
            self.store.key_value(HEALTH_SCOPE, &format!("{name}{POSTING_SUFFIX}")).await?.flatten();
        let Some(own_error) = self.store.key_value::<Option<String>>(HEALTH_SCOPE, name).await? else {
            return Ok((if_unused, None));
        };
        let error = own_error.or(posting_error);
        let status = if error.is_some() { Health::Failed } else { Health::Ready };
        Ok((status, error))
    }

    pub async fn get(&self, name: &str) -> Result<Channel> {
        self.list().await?.into_iter().find(|channel| channel.name == name).ok_or_else(|| unknown_channel(name))
    }

    /// Adds each failing channel's error to the health of its section of the settings.
    pub async fn add_health(&self, sections: &mut [SectionHealth]) -> Result<()> {
        for Channel { name, error, preferences, .. } in self.list().await? {
            // Only a chat has no preferences.
            let own = if preferences.is_some() { "notify" } else { "chat" };
            if let Some((section, error)) = sections.iter_mut().find(|section| section.section == own).zip(error) {
                section.errors.push(format!("{name}: {error}"));
            }
        }
        Ok(())
    }

    /// Whether the channels need the server to keep running: a chat is declared, or a notification has yet to go out.
    pub async fn is_needed(&self) -> Result<bool> {
        for name in self.targets().await?.keys() {
            if !self.store.pending_deliveries(name).await?.is_empty() {
                return Ok(true);
            }
        }
        Ok(self.config.current().chats().next().is_some())
    }

    /// Replaces a channel's preferences: its muted categories and its quiet hours.
    pub async fn replace_preferences(&self, name: &str, preferences: Preferences) -> Result<Channel> {
        let device = self.target(name).await?.device();
        if let Some(hours) = &preferences.quiet {
            // Only the error matters here: it says what is wrong with the hours or the time zone.
            quiet::time_left(hours, Timestamp::now()).map_err(|detail| Error::Invalid { code: "bad_field", detail })?;
        }
        self.store.put_key_values([KeyValue::new(PREFERENCES_SCOPE, name, preferences).of_device(device)]).await?;
        self.get(name).await
    }

    /// Patches a channel's preferences in one step, so that nothing is undone that someone else has changed meanwhile.
    pub async fn update_preferences(&self, name: &str, patch: PreferencesPatch) -> Result<Channel> {
        let device = self.target(name).await?.device();
        let key = name.to_owned();
        let change = move |stored: Option<Preferences>, _| match patched(stored.unwrap_or_default(), patch) {
            Ok(preferences) => (Some(KeyValue::new(PREFERENCES_SCOPE, &key, preferences).of_device(device)), Ok(())),
            Err(detail) => (None, Err(Error::Invalid { code: "bad_field", detail })),
        };
        self.store.update_key_value(PREFERENCES_SCOPE, name, change).await??;
        self.get(name).await
    }

    pub async fn deliveries(&self, query: DeliveryQuery) -> Result<Page<Delivery>> {
        let length = page_length(query.limit);
        Ok(self.store.deliveries(query, length).await?)
    }

    /// Sends a message now, whatever the preferences, and once only.
    pub async fn test(&self, name: &str) -> Result<Delivery> {
        let target = self.target(name).await?;
        let now = Timestamp::now();
        let notification = self.notification(Category::Test, "A test from Drover", "This channel works.", "inbox", now);
        let id = format!("test-{:016x}", fastrand::u64(..));
        let mut delivery =
            Delivery { message_id: Some(id.clone()), attempts: 1, ..Self::delivery(&id, name, notification, now) };
        delivery.error = self.send(name, &target, &[delivery.clone()]).await?.err().map(|failure| failure.message);
        delivery.status = if delivery.error.is_none() { DeliveryStatus::Sent } else { DeliveryStatus::Failed };
        // The store leaves out a delivery whose second value repeats a recent one. A random id never does.
        self.store.add_deliveries(vec![(delivery.clone(), id)], None).await?;
        Ok(delivery)
    }

    /// The secret that Drover has made for signing a webhook's messages.
    pub async fn signing_secret(&self, name: &str) -> Result<String> {
        match self.target(name).await? {
            Target::Declared(declared)
                if declared.kind == drover_config::NotifyKind::Webhook && declared.signing_secret.is_none() =>
            {
                self.default_signing_secret(name)
                    .await
                    .map_err(|failure| Error::Conflict { code: "no_secret", detail: failure.message })
            }
            _ => Err(Error::Conflict {
                code: "no_secret",
                detail: format!("{name} has no signing secret that Drover created; only a webhook can have one"),
            }),
        }
    }

    async fn target(&self, name: &str) -> Result<Target> {
        self.config.current_after_save().await;
        self.targets().await?.remove(name).ok_or_else(|| unknown_channel(name))
    }
}

fn patched(Preferences { mut muted, quiet }: Preferences, patch: PreferencesPatch) -> Result<Preferences, String> {
    muted.retain(|category| !patch.unmute.contains(category));
    for category in patch.mute {
        if !muted.contains(&category) {
            muted.push(category);
        }
    }
    let stored = quiet.unwrap_or_else(|| QuietHours::new("", ""));
    let hours = QuietHours {
        from: patch.quiet_from.unwrap_or(stored.from),
        until: patch.quiet_until.unwrap_or(stored.until),
        timezone: patch.timezone.or(stored.timezone).filter(|zone| !zone.is_empty()),
    };
    match (hours.from.is_empty(), hours.until.is_empty()) {
        (true, true) => Ok(Preferences { muted, quiet: None }),
        (false, false) => quiet::time_left(&hours, Timestamp::now()).map(|_| Preferences { muted, quiet: Some(hours) }),
        _ => Err("quiet hours need both a start and an end".to_owned()),
    }
}
