//! Sends one channel's deliveries as they fall due, so that a dead channel delays no other.
//!
//! A *delivery* is the stored row of one notification. Several that fall due together are merged into one message.
//!
//! The setting `burst` is how far apart they may be. A channel's *target* is where it sends. `retry_store` repeats an
//! operation until it succeeds.

use std::{convert::Infallible, sync::Arc, time::Duration};

use drover_protocol::{Delivery, DeliveryStatus, InteractionStatus, Timestamp};
use drover_runtime::Result;
use drover_store::Topic;

use super::quiet;
use crate::{Channels, retry_store, unknown_channel};

/// How often a delivery is tried. With the pauses between, that takes about a day.
const MAX_ATTEMPTS: u32 = 36;
const LONGEST_PAUSE: Duration = Duration::from_hours(1);
const MAX_MERGED: usize = 20;
/// How often the clock is looked at, since a sleep does not count the time that the machine is suspended.
const LONGEST_SLEEP: Duration = Duration::from_mins(1);

pub(crate) async fn send_due(channels: Arc<Channels>, name: String) {
    retry_store(|| channels.send_due(&name)).await;
}

impl Channels {
    async fn send_due(&self, name: &str) -> Result<Infallible> {
        let mut added = self.store.watch_topic(Topic::Deliveries);
        let mut preferences_changed = self.store.watch_topic(Topic::KeyValues);
        loop {
            let pending = self.store.pending_deliveries(name).await?;
            let now = Timestamp::now();
            let mut wait = pending.first().map(|first| first.due_at.since(now));
            // Nothing is sent during the channel's quiet hours.
            if wait.is_some()
                && let Some(hours) = self.preferences(name).await?.quiet
            {
                wait = wait.max(quiet::time_left(&hours, now).ok());
            }
            if wait == Some(Duration::ZERO) {
                self.attempt_batch(name, self.next_batch(pending, now)).await?;
                continue;
            }
            tokio::select! {
                _ = added.changed() => {}
                _ = preferences_changed.changed(), if wait.is_some() => {}
                () = tokio::time::sleep(wait.unwrap_or_default().min(LONGEST_SLEEP)), if wait.is_some() => {}
            }
        }
    }

    /// The first pending delivery, and those that go in the same message. A message that has been tried gains no more.
    fn next_batch(&self, mut pending: Vec<Delivery>, now: Timestamp) -> Vec<Delivery> {
        let message = pending[0].message_id.clone();
        let horizon = now + self.config.current().notifications.burst;
        pending.retain(|delivery| delivery.message_id == message && delivery.due_at <= horizon);
        pending.truncate(MAX_MERGED);
        pending
    }

    /// Tries once to send these deliveries as one message, and stores the outcome. Those that are muted, or whose
    /// interaction no longer waits, are dropped.
    async fn attempt_batch(&self, name: &str, merged: Vec<Delivery>) -> Result<()> {
        let mut wanted = Vec::new();
        let mut dropped = Vec::new();
        let is_new = merged[0].message_id.is_none();
        let message_id = format!("msg_{:032x}", fastrand::u128(..));
        let muted = self.preferences(name).await?.muted;
        for mut delivery in merged {
            let is_answered = match &delivery.notification.interaction_id {
                Some(id) => {
                    self.store.interaction(id).await?.is_none_or(|asked| asked.status != InteractionStatus::Pending)
                }
                None => false,
            };
            if is_answered || muted.contains(&delivery.notification.category) {
                dropped.push(Delivery { status: DeliveryStatus::Dropped, due_at: Timestamp::now(), ..delivery });
            } else {
                delivery.message_id.get_or_insert_with(|| message_id.clone());
                wanted.push(delivery);
            }
        }
        // The message's id is saved before it is sent, so that a receiver can tell a repeat after a crash.
        if is_new || !dropped.is_empty() {
            self.store.save_deliveries([dropped, wanted.clone()].concat()).await?;
        }
        let Some(attempts) = wanted.first().map(|first| first.attempts + 1) else { return Ok(()) };
        let target = self.targets().await?.remove(name).ok_or_else(|| unknown_channel(name))?;
        // The outer error is the store's, and the inner one is the channel's.
        let failure = self.send(name, &target, &wanted).await?.err();
        let (status, pause) = match &failure {
            None => (DeliveryStatus::Sent, Duration::ZERO),
            Some(failure) if failure.is_permanent || attempts >= MAX_ATTEMPTS => {
                (DeliveryStatus::Failed, Duration::ZERO)
            }
            Some(failure) => (DeliveryStatus::Pending, failure.retry_pause(attempts, LONGEST_PAUSE)),
        };
        let due_at = Timestamp::now() + pause;
        let error = failure.as_ref().map(ToString::to_string);
        let attempted =
            wanted.into_iter().map(|delivery| Delivery { status, attempts, due_at, error: error.clone(), ..delivery });
        self.store.save_deliveries(attempted.collect()).await?;
        // Only a push target has a device. After a permanent failure, its push subscription is removed.
        if failure.as_ref().is_some_and(|failure| failure.is_permanent)
            && let Some(device) = target.device()
        {
            self.unsubscribe(device).await?;
        }
        // A pause that the other end has asked for holds for the channel's other messages too.
        tokio::time::sleep(failure.and_then(|failure| failure.retry_after).unwrap_or_default()).await;
        Ok(())
    }
}
