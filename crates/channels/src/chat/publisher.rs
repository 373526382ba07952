//! Tells each chat what its sessions do. A session that is idle, or that waits, has no publisher.
//!
//! A session's *binding* is the stored record of which chat shows it, and of what has been posted there. A *card* is
//! one chat message.
//!
//! Here a `root` is the top session of a tree, and an `Update` is an event or a delta. `retry_store` repeats an
//! operation until it succeeds. `POSITIONS_SCOPE` names the stored rows that say how far each reader has come in the
//! feed.
//!
//! In a binding, `place` is the chat or thread, `draft_messages` are the ids of the messages that hold the reply being
//! written, and `open_cards` pairs each open interaction with the id of its message.

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    time::Duration,
};

use drover_protocol::{
    ChangeSettled, DeltaKind, Event, EventData, InteractionStatus, Role, SessionId, Status, TurnFinished, TurnOutcome,
    Update,
};
use drover_runtime::{Error, Result};
use drover_store::KeyValue;
use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, timeout_at};

use super::{
    Bot, SessionBinding,
    card::{Card, Style},
};
use crate::{MAX_UNSAVED_EVENTS, POSITIONS_SCOPE, excerpt, retry_store};

/// How long streamed text is collected before the chat's message is updated.
const EDIT_DELAY: Duration = Duration::from_millis(500);
/// How long a publisher waits for an update before it checks whether its session has stopped running.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
/// The position that a publisher gives when its session is gone. It is past every event.
const NOTHING_LEFT: u64 = u64::MAX;
/// The most chat messages that one reply is split into.
const MAX_MESSAGES: usize = 10;
/// How much is shown of why a turn has failed, or why a change has gone back to the agent.
const MAX_REASON_BYTES: usize = 2000;
const FEED_PAGE_EVENTS: u32 = 1000;

/// The stretch of the feed that a session's publisher has yet to post.
struct Backlog {
    /// Where the feed stood before its first event.
    after: u64,
    /// The position of its last event.
    latest: u64,
}

impl Bot {
    /// Reads the feed, and keeps a publisher for each session of this bot that has something to post.
    pub(super) async fn publish_feed(&self, head: u64) -> Result<Infallible> {
        let store = &self.channels.store;
        let mut saved = self.channels.feed_position(&self.name, head).await?;
        let mut feed = store.watch_feed_head();
        let mut read = saved;
        let mut publishers = FuturesUnordered::new();
        let mut backlogs: HashMap<SessionId, Backlog> = HashMap::new();
        let publish = |session: SessionId| async move { (retry_store(|| self.publish(&session)).await, session) };
        loop {
            tokio::select! {
                _ = async { feed.wait_for(|head| *head > read).await.map(drop) } => {
                    let events = store.feed(read, FEED_PAGE_EVENTS).await?.items;
                    for root in self.extend_backlogs(&mut backlogs, read, &events).await? {
                        publishers.push(publish(root));
                    }
                    read = events.last().map_or(read, |event| event.seq);
                }
                Some((published, session)) = publishers.next() => {
                    if backlogs.get(&session).is_some_and(|backlog| backlog.latest > published) {
                        publishers.push(publish(session));
                    } else {
                        backlogs.remove(&session);
                    }
                }
            }
            let posted_up_to = backlogs.values().map(|backlog| backlog.after).min().unwrap_or(read);
            if posted_up_to >= saved + MAX_UNSAVED_EVENTS {
                store.put_key_values([KeyValue::new(POSITIONS_SCOPE, &self.name, posted_up_to)]).await?;
                saved = posted_up_to;
            }
        }
    }

    /// Adds the events that follow the position `after`. Gives the sessions that had no backlog before.
    async fn extend_backlogs(
        &self,
        backlogs: &mut HashMap<SessionId, Backlog>,
        after: u64,
        events: &[Event],
    ) -> Result<Vec<SessionId>> {
        let mut seen = HashSet::new();
        let mut added = Vec::new();
        // The latest first, so that each session is looked up once.
        for event in events.iter().rev().filter(|event| is_shown_in_chat(event)) {
            if let Some(session) = &event.session_id
                && seen.insert(session)
                && let Some(root) = self.bound_top_session(session).await?
            {
                if let Some(backlog) = backlogs.get_mut(&root) {
                    backlog.latest = backlog.latest.max(event.seq);
                } else {
                    backlogs.insert(root.clone(), Backlog { after, latest: event.seq });
                    added.push(root);
                }
            }
        }
        Ok(added)
    }

    /// The top of the session's tree, if this bot has a binding for it.
    async fn bound_top_session(&self, session: &SessionId) -> Result<Option<SessionId>> {
        let Some((session, _)) = self.channels.store.session(session).await? else { return Ok(None) };
        let root = session.ancestors.first().map_or(session.id, |root| root.id.clone());
        Ok(self.load_binding(&root).await?.map(|_| root))
    }

    /// Posts what a session does until it stops running. Gives the position that has been reached.
    async fn publish(&self, session: &SessionId) -> Result<u64> {
        let Some(binding) = self.load_binding(session).await? else { return Ok(NOTHING_LEFT) };
        match (Publisher { bot: self, session, binding, text: String::new(), shown: Vec::new() }).run().await {
            Err(Error::NotFound { .. }) => Ok(NOTHING_LEFT),
            published => published,
        }
    }
}

fn is_shown_in_chat(event: &Event) -> bool {
    use EventData::{ChangeSettled, InteractionOpened, InteractionResolved, MessageAdded, StepStarted, TurnFinished};
    matches!(
        event.data,
        StepStarted(_)
            | MessageAdded(_)
            | TurnFinished(_)
            | InteractionOpened(_)
            | InteractionResolved(_)
            | ChangeSettled(_)
    )
}

/// Posts one session's replies and questions to its chat.
struct Publisher<'a> {
    bot: &'a Bot,
    session: &'a SessionId,
    binding: SessionBinding,
    /// The text so far of the reply that is being written.
    text: String,
    /// What its messages hold, as far as this publisher knows.
    shown: Vec<Card>,
}

impl Publisher<'_> {
    async fn run(mut self) -> Result<u64> {
        let channels = &self.bot.channels;
        let mut updates = channels.feed.relay(self.session, self.binding.posted_up_to).await?;
        // When to show the streamed text that the chat does not have yet.
        let mut edit_at = None;
        let mut saved = self.binding.posted_up_to;
        loop {
            match timeout_at(edit_at.unwrap_or(Instant::now() + IDLE_TIMEOUT), updates.next())
                .await
                .map(Option::transpose)
            {
                Ok(update) => match update? {
                    Some(Update::Delta(delta)) if delta.kind == DeltaKind::Text => {
                        self.text.truncate(self.text.floor_char_boundary(delta.offset as usize));
                        self.text.push_str(&delta.text);
                        edit_at.get_or_insert(Instant::now() + EDIT_DELAY);
                    }
                    Some(Update::Delta(_)) => {}
                    Some(Update::Event(event)) => {
                        let has_posted = self.post_event(&event).await?;
                        self.binding.posted_up_to = event.seq;
                        if has_posted {
                            saved = self.save().await?;
                        }
                    }
                    None => return Ok(NOTHING_LEFT),
                },
                Err(_)
                    if edit_at.is_none()
                        && channels.sessions.get(self.session.as_str()).await?.status != Status::Running =>
                {
                    return if saved == self.binding.posted_up_to { Ok(saved) } else { self.save().await };
                }
                Err(_) => {}
            }
            if edit_at.take_if(|time| *time <= Instant::now()).is_some() && !self.text.is_empty() {
                // The text may end in the first half of a secret, so `mask` holds back such an end.
                let is_whole = false;
                self.show_reply(&channels.sessions.mask(&self.text, is_whole)).await?;
            }
        }
    }

    /// Posts what an event calls for, and says whether the chat has changed.
    async fn post_event(&mut self, event: &Event) -> Result<bool> {
        let bot = self.bot;
        let is_own = event.session_id.as_ref() == Some(self.session);
        let words = match &event.data {
            EventData::InteractionOpened(opened) => {
                let asked = bot.channels.store.interaction(&opened.id).await?;
                let Some(asked) = asked.filter(|asked| asked.status == InteractionStatus::Pending) else {
                    return Ok(false);
                };
                let message = self.show(None, &bot.interaction_card(&asked)).await;
                self.binding.open_cards.extend(message.map(|message| (asked.id, message)));
                return Ok(true);
            }
            EventData::InteractionResolved(resolved) => {
                let Some((id, message)) = self.binding.open_cards.extract_if(.., |(id, _)| *id == resolved.id).next()
                else {
                    return Ok(false);
                };
                if let Some(asked) = bot.channels.store.interaction(&id).await? {
                    // If it was answered elsewhere, someone in this chat may still be typing an answer. Record that.
                    bot.note_answered(&self.binding.place, &asked).await?;
                    self.show(Some(&message), &bot.interaction_card(&asked)).await;
                }
                return Ok(true);
            }
            _ if !is_own => return Ok(false),
            // The step will be tried again, and its new text will overwrite the chat messages of this attempt.
            EventData::StepFailed(_) => {
                self.text.clear();
                return Ok(false);
            }
            EventData::MessageAdded(message) if message.role == Role::Assistant && !message.text.trim().is_empty() => {
                message.text.clone()
            }
            EventData::TurnFinished(turn) if turn.only_runs.is_some() => return Ok(false),
            EventData::TurnFinished(turn) => {
                let session = bot.channels.sessions.get(self.session.as_str()).await?;
                if turn.outcome != TurnOutcome::Interrupted && bot.channels.is_turn_of_change(event, &session).await? {
                    return Ok(false);
                }
                return self.post_turn_end(turn).await;
            }
            EventData::ChangeSentBack(sent) => {
                format!("Sent back to the agent: {}", excerpt(&bot.channels.mask(&sent.reason), MAX_REASON_BYTES))
            }
            EventData::ChangeSettled(settled) => return self.post_change(event, settled).await,
            _ => return Ok(false),
        };
        self.post_whole_reply(&words).await
    }

    /// Says how a turn has ended, unless its answer has said that.
    async fn post_turn_end(&mut self, turn: &TurnFinished) -> Result<bool> {
        let words = match turn.outcome {
            TurnOutcome::Failed => {
                format!("The turn failed: {}", excerpt(&self.bot.channels.mask(&turn.text), MAX_REASON_BYTES))
            }
            TurnOutcome::Interrupted => {
                self.binding.draft_messages.clear();
                "Stopped.".to_owned()
            }
            TurnOutcome::Completed if turn.text.trim().is_empty() => "Done.".to_owned(),
            TurnOutcome::Completed => return Ok(false),
        };
        self.post_whole_reply(&words).await
    }

    /// Posts the card of a change that has settled, if it has news or somebody waits for what came of a request.
    async fn post_change(&mut self, event: &Event, now: &ChangeSettled) -> Result<bool> {
        let Some(settled) = self.bot.channels.read_settled(event, now).await? else { return Ok(false) };
        if let Some(turn) = settled.turn_without_work() {
            return self.post_turn_end(turn).await;
        }
        if settled.news.is_none() && !settled.causes.has_request {
            return Ok(false);
        }
        self.end_reply();
        if let Some(message) = self.show(None, &self.bot.change_card(settled.headline(), &settled.change)).await {
            self.bot.remember_card(&self.binding.place, &message, self.session).await?;
        }
        Ok(true)
    }

    async fn post_whole_reply(&mut self, words: &str) -> Result<bool> {
        self.show_reply(&self.bot.channels.mask(words)).await?;
        self.end_reply();
        Ok(true)
    }

    /// Has the next text begin a message of its own.
    fn end_reply(&mut self) {
        self.text.clear();
        self.shown.clear();
        self.binding.draft_messages.clear();
    }

    /// Makes the reply's messages hold this text.
    async fn show_reply(&mut self, text: &str) -> Result<()> {
        let mut cards = Card::of_markdown(text).split();
        if cards.len() > MAX_MESSAGES {
            let link = self.bot.channels.web_link(&format!("sessions/{}", self.session));
            cards.splice(MAX_MESSAGES - 1.., [Card::plain("The rest is here: ").with(Style::Link, &link)]);
        }
        // An earlier attempt may have filled more messages than this text needs. Those get an ellipsis.
        cards.resize(cards.len().max(self.binding.draft_messages.len()), Card::plain("…"));
        for (number, card) in cards.iter().enumerate() {
            let message = self.binding.draft_messages.get(number).map(String::as_str);
            let is_done =
                message.is_some() && (self.shown.get(number) == Some(card) || self.show(message, card).await.is_some());
            // A new message is also posted if someone has deleted the old one.
            if !is_done && let Some(id) = self.show(None, card).await {
                if number < self.binding.draft_messages.len() {
                    self.binding.draft_messages[number] = id;
                } else {
                    self.binding.draft_messages.push(id);
                }
                self.save().await?;
            }
        }
        self.shown = cards;
        Ok(())
    }

    /// Posts a card, or puts it in the place of `message`, and gives the message's id. It tries again with no limit on
    /// the attempts, so `None` means that the platform has refused it for good.
    async fn show(&self, message: Option<&str>, card: &Card) -> Option<String> {
        self.bot.show(&self.binding.place, message, card, u32::MAX).await
    }

    async fn save(&self) -> Result<u64> {
        self.bot.channels.store.put_key_values([self.bot.binding_row(self.session, &self.binding)]).await?;
        Ok(self.binding.posted_up_to)
    }
}
