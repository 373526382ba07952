//! From events to deliveries, which are stored in one step with the position that has been reached.

use std::{convert::Infallible, sync::Arc, time::Duration};

use drover_protocol::{
    Category, Delivery, Event, EventData, Notification, RunStatus, Session, SessionId, Timestamp, TurnOutcome,
};
use drover_runtime::{Error, Result};
use drover_store::KeyValue;

use super::headline;
use crate::{Channels, MAX_UNSAVED, POSITIONS, retry_store};

const CONSUMER: &str = "notify";
const PAGE: u32 = 1000;
/// Only an event that is older than this when it is read is checked for having been imported.
const FRESH: Duration = Duration::from_secs(2);

pub(crate) async fn route(channels: Arc<Channels>, head: u64) {
    retry_store(|| channels.route_from(head)).await;
}

impl Channels {
    async fn route_from(&self, head: u64) -> Result<Infallible> {
        let mut feed = self.store.watch();
        let mut saved = self.position(CONSUMER, head).await?;
        let mut read = saved;
        loop {
            feed.wait_for(|head| *head > read).await.map(drop).map_err(|_| Error::Stopping)?;
            let mut deliveries = Vec::new();
            let mut has_decided = false;
            for event in self.store.feed(read, PAGE).await?.items {
                read = event.seq;
                if let Some((notification, watched_sessions)) = self.classify(&event).await? {
                    has_decided = true;
                    deliveries.extend(self.address(event.seq, notification, &watched_sessions).await?);
                }
            }
            // The position is saved even if nobody is notified, since after a restart nothing would say who was
            // watching.
            if has_decided || read >= saved + MAX_UNSAVED {
                self.store.add_deliveries(deliveries, Some(KeyValue::new(POSITIONS, CONSUMER, read))).await?;
                saved = read;
            }
        }
    }

    /// The notification for an event, if it calls for one, and the sessions whose watchers see the event anyway.
    async fn classify(&self, event: &Event) -> Result<Option<(Notification, Vec<SessionId>)>> {
        let own_page = format!("sessions/{}", event.session_id.clone().unwrap_or_default());
        let (category, body, page) = match &event.data {
            EventData::InteractionOpened(opened) => {
                let is_budget = opened.call_id.is_none() && opened.expected_hash.is_some();
                let category = if is_budget { Category::BudgetReached } else { Category::NeedsYou };
                (category, format!("{}\n{}", opened.request.title, opened.request.body), format!("inbox/{}", opened.id))
            }
            EventData::TurnFinished(turn) if turn.outcome == TurnOutcome::Completed => {
                (Category::Finished, turn.text.clone(), own_page)
            }
            EventData::TurnFinished(turn) if turn.outcome == TurnOutcome::Failed => {
                (Category::Failed, turn.text.clone(), own_page)
            }
            EventData::ScheduleProgressed(run) if run.status == RunStatus::Failed => {
                let page =
                    run.session_id.as_ref().map_or("schedules".to_owned(), |session| format!("sessions/{session}"));
                (Category::ScheduleFailed, run.text.clone().unwrap_or_default(), page)
            }
            EventData::BudgetReached(reached) => (Category::BudgetReached, reached.text.clone(), "usage".to_owned()),
            EventData::EnvironmentFailed(failed) => (
                Category::EnvironmentDown,
                format!("{}: {}", failed.environment, failed.error),
                "environments".to_owned(),
            ),
            _ => return Ok(None),
        };
        let Some(id) = &event.session_id else {
            return Ok(Some((self.notification(category, headline(category), &body, &page, event.at), Vec::new())));
        };
        let Some((session, _)) = self.store.session(id).await? else { return Ok(None) };
        let interaction_id =
            if let EventData::InteractionOpened(opened) = &event.data { Some(opened.id.clone()) } else { None };
        // A child's end is its parent's business, and a run's failure its schedule's.
        let is_told_above = interaction_id.is_none()
            && (session.parent_id.is_some() || (category == Category::Failed && session.schedule_id.is_some()));
        if is_told_above || self.is_copy(event, &session).await? {
            return Ok(None);
        }
        let mut name = session.title;
        let mut subject = Some(id.clone());
        if let EventData::ScheduleProgressed(run) = &event.data
            && let Some(Event { data: EventData::SessionCreated(created), .. }) =
                self.store.events(id, 0, 1).await?.items.pop()
        {
            name = created.schedule.and_then(|schedule| schedule.name);
            subject = run.session_id.clone();
        }
        let title = format!("{}: {}", headline(category), name.as_deref().unwrap_or(id.as_str()));
        let notification = self.notification(category, &title, &body, &page, event.at);
        let watched_sessions = session.ancestors.into_iter().map(|ancestor| ancestor.id).chain([id.clone()]).collect();
        Ok(Some((Notification { session_id: subject, interaction_id, ..notification }, watched_sessions)))
    }

    /// Whether the event is an old one, which a fork or an import has put in the feed again.
    async fn is_copy(&self, event: &Event, session: &Session) -> Result<bool> {
        if session.forked_from.is_some() && event.at < session.created_at {
            return Ok(true);
        }
        Ok(Timestamp::now().since(event.at) > FRESH
            && self
                .store
                .latest_events(&session.id, &["session.imported"], None, 1)
                .await?
                .items
                .iter()
                .any(|mark| mark.seq > event.seq))
    }

    /// A delivery for each channel that wants one, each with the text by which a repeat of it is known.
    async fn address(
        &self,
        seq: u64,
        notification: Notification,
        watched_sessions: &[SessionId],
    ) -> Result<Vec<(Delivery, String)>> {
        let settings = self.config.current();
        let is_watched = self.feed.is_watched(watched_sessions, notification.at);
        let Notification { category, interaction_id, body, .. } = &notification;
        let repeat_key = format!("{category} {:?} {interaction_id:?} {body}", watched_sessions.last());
        let mut deliveries = Vec::new();
        // A channel whose settings are at fault gets its deliveries once they are mended.
        let broken = settings.broken("notify").map(|(name, _)| (name.to_owned(), true));
        let all: Vec<_> =
            self.targets().await?.into_iter().map(|(name, target)| (name, target.pops_up())).chain(broken).collect();
        for (name, pops_up) in all {
            let wait = match is_watched && pops_up {
                false => settings.notifications.burst,
                true if interaction_id.is_some() => settings.notifications.remind,
                true => continue,
            };
            if !self.preferences(&name).await?.muted.contains(category) {
                let delivery = Self::delivery(&seq.to_string(), &name, notification.clone(), notification.at + wait);
                deliveries.push((delivery, repeat_key.clone()));
            }
        }
        Ok(deliveries)
    }
}
