//! Notifications on their way, and what became of them.
//!
//! A *delivery* is one notification for one channel.
//!
//! The table `memos` holds the key-value rows. A delivery's `likeness` is the text by which a repeat of it is known.

use std::time::Duration;

use drover_protocol::{Delivery, DeliveryQuery, DeliveryStatus, DeviceId, Page, PushSubscription, Timestamp};

use crate::{KeyValue, Result, Store, Topic, key_values, sql::args};

/// The scope of the key-value rows that hold each device's push subscription.
pub(crate) const SUBSCRIPTIONS: &str = "subscriptions";
const MAX_PER_CHANNEL: u32 = 1000;
/// How long the same words count as a repeat.
const REPEAT_WINDOW: Duration = Duration::from_mins(10);

impl Store {
    /// Stores deliveries, together with the `position` in the feed. Each comes with a text by which repeats are known,
    /// and is left out if it repeats a recent one.
    pub async fn add_deliveries(&self, new: Vec<(Delivery, String)>, position: Option<KeyValue>) -> Result<()> {
        let insert = "INSERT INTO notifications (channel, id, session_id, likeness, created_at, due_at, delivery)
                      SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7 WHERE (?3 IS NULL OR EXISTS (SELECT 1 FROM sessions WHERE id = ?3))
                      AND NOT EXISTS (SELECT 1 FROM notifications WHERE channel = ?1 AND likeness = ?4 AND created_at > ?5 - ?8)
                      ON CONFLICT DO NOTHING";
        let trim = "DELETE FROM notifications WHERE channel = ?1 AND created_at <
                    (SELECT created_at FROM notifications WHERE channel = ?1 ORDER BY created_at DESC LIMIT 1 OFFSET ?2)";
        self.write_and_hint(Topic::Deliveries, move |sql| {
            for (delivery @ Delivery { channel, id, notification, .. }, likeness) in &new {
                let text = serde_json::to_string(delivery)?;
                let repeat = REPEAT_WINDOW.as_millis() as u64;
                let session = &notification.session_id;
                let at = notification.at;
                sql.execute_deferred(insert, args![channel, id, session, likeness, at, due(delivery), text, repeat])?;
                sql.execute_deferred(trim, args![channel, MAX_PER_CHANNEL - 1])?;
            }
            if let Some(position) = &position {
                key_values::put(sql, position)?;
            }
            Ok(())
        })
        .await
    }

    pub async fn subscriptions(&self) -> Result<Vec<(DeviceId, PushSubscription)>> {
        Ok(self
            .key_values(SUBSCRIPTIONS)
            .await?
            .into_iter()
            .map(|(device, subscription)| (device.into(), subscription))
            .collect())
    }

    /// Stores a device's push subscription. An endpoint stands for one browser, so any other device that has it is an
    /// earlier sign-in there, and loses it.
    pub async fn subscribe(&self, device: DeviceId, subscription: PushSubscription) -> Result<()> {
        self.write_and_hint(Topic::Devices, move |sql| {
            let query = "SELECT key, value FROM memos WHERE scope = ?1";
            let known: Vec<(String, PushSubscription)> =
                sql.query_all(query, args![SUBSCRIPTIONS.to_owned()], |row| Ok((row.get(0)?, row.json(1)?)))?;
            for (earlier, _) in known.iter().filter(|(_, other)| other.endpoint == subscription.endpoint) {
                key_values::put(sql, &KeyValue::deletion(SUBSCRIPTIONS, earlier))?;
            }
            // `of_device` ties the row to the device, so that it is removed with that.
            key_values::put(sql, &KeyValue::new(SUBSCRIPTIONS, device.as_str(), subscription).of_device(Some(device)))
        })
        .await
    }

    pub async fn unsubscribe(&self, device: DeviceId) -> Result<()> {
        self.write_and_hint(Topic::Devices, move |sql| {
            key_values::put(sql, &KeyValue::deletion(SUBSCRIPTIONS, device.as_str()))
        })
        .await
    }

    pub async fn save_deliveries(&self, changed: Vec<Delivery>) -> Result<()> {
        let update = "UPDATE notifications SET due_at = ?3, delivery = ?4 WHERE channel = ?1 AND id = ?2";
        self.write(move |sql| {
            changed.iter().try_for_each(|one| {
                sql.execute_deferred(update, args![one.channel, one.id, due(one), serde_json::to_string(one)?])
            })
        })
        .await
    }

    /// Drops the deliveries of all channels but these.
    pub async fn drop_deliveries_except(&self, channels: Vec<String>) -> Result<()> {
        let mut removed_channels: Vec<String> =
            self.read(|sql| sql.query_all("SELECT DISTINCT channel FROM notifications", &[], |row| row.get(0))).await?;
        removed_channels.retain(|channel| !channels.contains(channel));
        for channel in removed_channels {
            self.drop_deliveries(&channel).await?;
        }
        Ok(())
    }

    pub async fn drop_deliveries(&self, channel: &str) -> Result<()> {
        let channel = channel.to_owned();
        self.write(move |sql| sql.execute_deferred("DELETE FROM notifications WHERE channel = ?1", args![channel]))
            .await
    }

    /// The hundred deliveries of a channel that are due first.
    pub async fn pending_deliveries(&self, channel: &str) -> Result<Vec<Delivery>> {
        let channel = channel.to_owned();
        let query = "SELECT delivery FROM notifications WHERE channel = ?1 AND due_at IS NOT NULL ORDER BY due_at, id LIMIT 100";
        self.read(move |sql| sql.query_all(query, args![channel], |row| row.json(0))).await
    }

    pub async fn deliveries(
        &self,
        DeliveryQuery { channel, after, .. }: DeliveryQuery,
        limit: u32,
    ) -> Result<Page<Delivery>> {
        let query = "SELECT delivery FROM notifications WHERE ?1 IS NULL OR channel = ?1 ORDER BY created_at DESC, id DESC, channel";
        self.read(move |sql| sql.page_by_offset(query, args![channel], after.as_deref(), limit, |row| row.json(0)))
            .await
    }
}

fn due(delivery: &Delivery) -> Option<Timestamp> {
    (delivery.status == DeliveryStatus::Pending).then_some(delivery.due_at)
}
