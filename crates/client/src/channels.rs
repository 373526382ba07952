//! The routes for notifications and chat.

use serde_json::json;

use crate::protocol::{Channel, Delivery, DeliveryQuery, Page, Preferences, PreferencesPatch, SigningSecret};
use crate::{Client, Error};

/// Channels.
impl Client {
    /// All channels, on one page.
    pub async fn channels(&self) -> Result<Page<Channel>, Error> {
        self.get(&["channels"]).await
    }

    /// One channel. A paired device, such as a phone, can use the name `me` for its own channel.
    pub async fn channel(&self, name: &str) -> Result<Channel, Error> {
        self.get(&["channels", name]).await
    }

    /// Sets which notifications a channel gets, and when.
    pub async fn set_preferences(&self, name: &str, preferences: &Preferences) -> Result<Channel, Error> {
        self.put(&["channels", name, "preferences"], preferences).await
    }

    /// Changes some of a channel's preferences, and leaves the rest as they are.
    pub async fn update_preferences(&self, name: &str, patch: &PreferencesPatch) -> Result<Channel, Error> {
        self.patch(&["channels", name, "preferences"], patch).await
    }

    /// Sends a test message now, and says whether it was delivered.
    pub async fn test_channel(&self, name: &str) -> Result<Delivery, Error> {
        self.with_long_timeout()?.post(&["channels", name, "test"], &json!({})).await
    }

    /// The secret that Drover has made for a webhook.
    pub async fn signing_secret(&self, name: &str) -> Result<SigningSecret, Error> {
        self.get(&["channels", name, "secret"]).await
    }

    /// One page of notifications, each with the status of its delivery, the latest first.
    pub async fn deliveries(&self, query: &DeliveryQuery) -> Result<Page<Delivery>, Error> {
        self.list(&["deliveries"], query).await
    }
}
