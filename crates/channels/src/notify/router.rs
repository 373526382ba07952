//! Turns the feed's events into *deliveries*: one stored row for each notification and channel. They are stored in one
//! step with the position that has been reached.
//!
//! A channel's *target* is where it sends. A session is *watched* while a person has it open. The setting `burst` is
//! how long a notification waits to merge with others, and `remind` is how long a watcher has to answer before being
//! notified.

use std::{convert::Infallible, sync::Arc, time::Duration};

use drover_protocol::{
    Category, ChangeSettled, Delivery, Event, EventData, Notification, RunStatus, Session, SessionId, Timestamp,
    TurnOutcome,
};
use drover_runtime::{Error, Result};
use drover_store::KeyValue;

use super::category_title;
use crate::{
    Channels, MAX_UNSAVED_EVENTS, POSITIONS_SCOPE,
    change_news::{self, News},
    retry_store,
};

const CONSUMER: &str = "notify";
const FEED_PAGE_EVENTS: u32 = 1000;
/// Only an event that is older than this when it is read is checked for having been imported.
const MAX_LIVE_EVENT_AGE: Duration = Duration::from_secs(2);

pub(crate) async fn route(channels: Arc<Channels>, head: u64) {
    retry_store(|| channels.route_from(head)).await;
}

impl Channels {
    async fn route_from(&self, head: u64) -> Result<Infallible> {
        let mut feed = self.store.watch_feed_head();
        let mut saved = self.feed_position(CONSUMER, head).await?;
        let mut read = saved;
        loop {
            feed.wait_for(|head| *head > read).await.map(drop).map_err(|_| Error::Stopping)?;
            let mut deliveries = Vec::new();
            let mut has_notification = false;
            for event in self.store.feed(read, FEED_PAGE_EVENTS).await?.items {
                read = event.seq;
                if let Some((notification, watched_sessions)) = self.notification_for(&event).await? {
                    has_notification = true;
                    deliveries.extend(self.deliveries_for(event.seq, notification, &watched_sessions).await?);
                }
            }
            // The position is saved even if nobody is notified, since after a restart nothing would say who was
            // watching.
            if has_notification || read >= saved + MAX_UNSAVED_EVENTS {
                self.store.add_deliveries(deliveries, Some(KeyValue::new(POSITIONS_SCOPE, CONSUMER, read))).await?;
                saved = read;
            }
        }
    }

    /// The notification for an event, if it calls for one, and the sessions whose watchers see the event anyway.
    async fn notification_for(&self, event: &Event) -> Result<Option<(Notification, Vec<SessionId>)>> {
        let own_page = format!("sessions/{}", event.session_id.clone().unwrap_or_default());
        let (category, body, page) = match &event.data {
            EventData::InteractionOpened(opened) => {
                // A question with no call is about a budget or a limit, unless it names a host or the agent is
                // repeating itself.
                let is_budget = opened.call_id.is_none()
                    && opened.host.is_none()
                    && opened.approval_subject.as_deref().is_some_and(|subject| subject != "repeats");
                let category = if is_budget { Category::BudgetReached } else { Category::NeedsYou };
                (category, format!("{}\n{}", opened.request.title, opened.request.body), format!("inbox/{}", opened.id))
            }
            EventData::ChangeSettled(settled) => return self.notification_for_change(event, settled).await,
            EventData::TurnFinished(turn) if turn.only_runs.is_some() => return Ok(None),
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
            // `notifies` is set on only one failure of an outage, once the outage has lasted a while.
            EventData::StepFailed(failed) if failed.outage.as_ref().is_some_and(|outage| outage.notifies) => {
                let body = format!("The turn is waiting, and will continue automatically.\n{}", failed.error);
                (Category::ProviderDown, body, own_page)
            }
            EventData::BudgetReached(reached) => (Category::BudgetReached, reached.text.clone(), "usage".to_owned()),
            EventData::WatchFailed(failed) => (Category::NeedsYou, failed.text.clone(), "inbox".to_owned()),
            EventData::EnvironmentFailed(failed) => (
                Category::EnvironmentDown,
                format!("{}: {}", failed.environment, failed.error),
                "environments".to_owned(),
            ),
            _ => return Ok(None),
        };
        let Some(id) = &event.session_id else {
            return Ok(Some((
                self.notification(category, category_title(category), &body, &page, event.at),
                Vec::new(),
            )));
        };
        let Some((session, _)) = self.store.session(id).await? else { return Ok(None) };
        let interaction_id =
            if let EventData::InteractionOpened(opened) = &event.data { Some(opened.id.clone()) } else { None };
        // A child's end goes to its parent instead, and a scheduled run's failure is reported by its schedule.
        let is_reported_by_owner = interaction_id.is_none()
            && category != Category::ProviderDown
            && (session.parent_id.is_some() || (category == Category::Failed && session.schedule_id.is_some()));
        if is_reported_by_owner || self.is_replayed_event(event, &session).await? {
            return Ok(None);
        }
        if matches!(event.data, EventData::TurnFinished(_)) && self.is_turn_of_change(event, &session).await? {
            return Ok(None);
        }
        let mut name = session.title;
        let mut subject = Some(id.clone());
        if let EventData::ScheduleProgressed(run) = &event.data {
            name = self.schedule_name(id).await?;
            subject = run.session_id.clone();
        }
        let title = format!("{}: {}", category_title(category), name.as_deref().unwrap_or(id.as_str()));
        let notification = self.notification(category, &title, &body, &page, event.at);
        let watched_sessions = session.ancestors.into_iter().map(|ancestor| ancestor.id).chain([id.clone()]).collect();
        Ok(Some((Notification { session_id: subject, interaction_id, ..notification }, watched_sessions)))
    }

    /// The name that a schedule has been given by its latest edit, or else by its creation.
    async fn schedule_name(&self, id: &SessionId) -> Result<Option<String>> {
        let saved = self.store.latest_events(id, &["schedule.saved"], None, 1).await?.items.pop();
        let definition = match saved.map(|event| event.data) {
            Some(EventData::ScheduleSaved(drover_protocol::ScheduleSaved { edited: Some(edited), .. })) => {
                edited.schedule
            }
            _ => match self.store.events(id, 0, 1).await?.items.pop().map(|event| event.data) {
                Some(EventData::SessionCreated(created)) => created.schedule,
                _ => None,
            },
        };
        Ok(definition.and_then(|definition| definition.name))
    }

    /// The notification for a change that has settled, like [`Self::notification_for`].
    async fn notification_for_change(
        &self,
        event: &Event,
        now: &ChangeSettled,
    ) -> Result<Option<(Notification, Vec<SessionId>)>> {
        let Some(settled) = self.read_settled(event, now).await? else { return Ok(None) };
        let change = &settled.change;
        let Some((session, _)) = self.store.session(&change.session_id).await? else { return Ok(None) };
        let is_wanted = match settled.news {
            // Only a person discards, or merges in their own repository.
            None | Some(News::Discarded) => false,
            Some(News::Merged) => change.pull_request.is_some(),
            // A scheduled run's failure is reported by its schedule.
            Some(News::Finished) => !settled.has_turn_failed() || session.schedule_id.is_none(),
            Some(News::NeedsPerson | News::PullRequestOpened | News::PullRequestReady) => true,
        };
        if !is_wanted || self.is_replayed_event(event, &session).await? {
            return Ok(None);
        }
        let category = settled.category();
        let (headline, body, page) = match settled.turn_without_work() {
            Some(turn) => (category_title(category), turn.text.clone(), format!("sessions/{}", session.id)),
            None => (settled.headline(), self.describe_change(change), change_news::page(change)),
        };
        let title = format!("{headline}: {}", session.title.as_deref().unwrap_or(session.id.as_str()));
        let notification = self.notification(category, &title, &body, &page, event.at);
        Ok(Some((Notification { session_id: Some(session.id.clone()), ..notification }, vec![session.id])))
    }

    /// Whether the event is an old one, which a fork or an import has put in the feed again.
    async fn is_replayed_event(&self, event: &Event, session: &Session) -> Result<bool> {
        if session.forked_from.is_some() && event.at < session.created_at {
            return Ok(true);
        }
        Ok(Timestamp::now().since(event.at) > MAX_LIVE_EVENT_AGE
            && self
                .store
                .latest_events(&session.id, &["session.imported"], None, 1)
                .await?
                .items
                .iter()
                .any(|mark| mark.seq > event.seq))
    }

    /// A delivery for each channel that wants one, each with the text by which a repeat of it is known.
    async fn deliveries_for(
        &self,
        seq: u64,
        notification: Notification,
        watched_sessions: &[SessionId],
    ) -> Result<Vec<(Delivery, String)>> {
        let settings = self.config.current();
        let is_watched = self.feed.is_watched(watched_sessions, notification.at);
        let Notification { category, interaction_id, title, body, .. } = &notification;
        // One change may have several headlines over the same body. The rest of a title may change at any time.
        let headline = title.split(':').next().unwrap_or_default();
        let repeat_key = format!("{category} {:?} {interaction_id:?} {headline} {body}", watched_sessions.last());
        let mut deliveries = Vec::new();
        // A channel whose settings are at fault gets its deliveries once they are mended.
        let broken = settings.broken_entries("notify").map(|(name, _)| (name.to_owned(), true));
        let all: Vec<_> = self
            .targets()
            .await?
            .into_iter()
            .map(|(name, target)| (name, target.is_seen_by_person()))
            .chain(broken)
            .collect();
        for (name, is_seen_by_person) in all {
            // A person sees every target but a webhook, which is for a program and is sent even if someone watches.
            let wait = match is_watched && is_seen_by_person {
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
