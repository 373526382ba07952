//! Sends one channel's deliveries as they fall due, so that a dead channel delays no other.

use std::{convert::Infallible, sync::Arc, time::Duration};

use drover_protocol::{Delivery, DeliveryStatus, InteractionStatus, Timestamp};
use drover_runtime::Result;
use drover_store::Topic;

use super::quiet;
use crate::{Channels, persist, unknown_channel};

/// Together, about a day.
const MAX_ATTEMPTS: u32 = 36;
const LONGEST_PAUSE: Duration = Duration::from_hours(1);
const MAX_MERGED: usize = 20;
/// A sleep does not count the time that the machine is suspended.
const LONGEST_SLEEP: Duration = Duration::from_mins(1);

pub(crate) async fn carry(channels: Arc<Channels>, name: String) {
    persist(|| channels.carry(&name)).await;
}

impl Channels {
    async fn carry(&self, name: &str) -> Result<Infallible> {
        let (mut added, mut preferred) = (self.store.changes(Topic::Deliveries), self.store.changes(Topic::Memos));
        loop {
            let (pending, now) = (self.store.pending_deliveries(name).await?, Timestamp::now());
            let mut wait = pending.first().map(|first| first.due_at.since(now));
            if wait.is_some()
                && let Some(hours) = self.preferences(name).await?.quiet
            {
                wait = wait.max(quiet::left(&hours, now).ok());
            }
            if wait == Some(Duration::ZERO) {
                self.attempt(name, self.merge(pending, now)).await?;
                continue;
            }
            tokio::select! {
                _ = added.changed() => {}
                _ = preferred.changed(), if wait.is_some() => {}
                () = tokio::time::sleep(wait.unwrap_or_default().min(LONGEST_SLEEP)), if wait.is_some() => {}
            }
        }
    }

    /// The first, with those that go in the same message. A message that has been tried gains no more.
    fn merge(&self, mut pending: Vec<Delivery>, now: Timestamp) -> Vec<Delivery> {
        let (message, horizon) = (pending[0].message_id.clone(), now + self.config.current().notifications.burst);
        pending.retain(|delivery| delivery.message_id == message && delivery.due_at <= horizon);
        pending.truncate(MAX_MERGED);
        pending
    }

    async fn attempt(&self, name: &str, merged: Vec<Delivery>) -> Result<()> {
        let (mut wanted, mut dropped) = (Vec::new(), Vec::new());
        let (is_new, message_id) = (merged[0].message_id.is_none(), format!("msg_{:032x}", fastrand::u128(..)));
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
        // Before it is sent, so that a receiver knows it again after a crash.
        if is_new || !dropped.is_empty() {
            self.store.save_deliveries([dropped, wanted.clone()].concat()).await?;
        }
        let Some(attempts) = wanted.first().map(|first| first.attempts + 1) else { return Ok(()) };
        let target = self.targets().await?.remove(name).ok_or_else(|| unknown_channel(name))?;
        let fault = self.send(name, &target, &wanted).await?.err();
        let (status, pause) = match &fault {
            None => (DeliveryStatus::Sent, Duration::ZERO),
            Some(fault) if fault.is_final || attempts >= MAX_ATTEMPTS => (DeliveryStatus::Failed, Duration::ZERO),
            Some(fault) => (DeliveryStatus::Pending, fault.pause(attempts, LONGEST_PAUSE)),
        };
        let (due_at, error) = (Timestamp::now() + pause, fault.as_ref().map(ToString::to_string));
        let settled =
            wanted.into_iter().map(|delivery| Delivery { status, attempts, due_at, error: error.clone(), ..delivery });
        self.store.save_deliveries(settled.collect()).await?;
        if let Some(device) = target.device().filter(|_| fault.as_ref().is_some_and(|fault| fault.is_final)) {
            self.unsubscribe(device).await?;
        }
        // That holds for the channel's other messages too.
        tokio::time::sleep(fault.and_then(|fault| fault.retry_after).unwrap_or_default()).await;
        Ok(())
    }
}
