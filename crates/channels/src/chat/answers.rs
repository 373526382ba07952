//! Which question a typed message answers. A button names its interaction, but text names none, so text is passed on
//! only where there is no doubt about what its writer had in front of them.
//!
//! A question is shown as a *card*: a message from the bot. A *place* is a chat, or a thread in one.
//!
//! An `Update` is a user's message, and a `Job` is the stored work that it asks for. A session's *binding* records
//! which place shows it, and its open cards. `key_scope` names a group of this bot's rows in the store's key-value
//! table.

use std::time::Duration;

use drover_protocol::{Interaction, InteractionId, Timestamp};
use drover_runtime::Result;
use drover_store::{KeyValue, Topic};

use super::{Bot, ChatThread, Update, asking, card::Card, intake::Job};
use crate::excerpt;

/// How long someone may still be writing an answer to a question that has been answered elsewhere.
const WRITING_TIME: Duration = Duration::from_mins(1);
/// How long it may take for a card that has been posted to be recorded.
const RECORDING_TIME: Duration = Duration::from_secs(3);
/// How much of its id picks one question out of several.
const LABEL_CHARACTERS: usize = 4;
/// The scope of the key-value rows that mark each interaction that has just been answered in this chat.
const ANSWERED_HERE: &str = "answered here";
/// The scope of the key-value rows that hold, for a place, until when its next text may be a late answer.
const LATE_UNTIL: &str = "late until";

impl Bot {
    /// What to do with text that may be an answer. `None` if it is an ordinary message.
    pub(super) async fn as_answer(&self, update: &Update, text: &str, open: &[Interaction]) -> Result<Option<Job>> {
        let questions: Vec<_> = open.iter().filter(|asked| asking::takes_text(&asked.request)).collect();
        for question in &questions {
            if update.reply_to.is_some() && self.card_message_id(question).await? == update.reply_to {
                return Ok(Some(Job::Answer(question.id.clone(), text.to_owned())));
            }
            if let Some((first_word, rest)) = text.split_once(char::is_whitespace)
                && first_word.eq_ignore_ascii_case(&question_label(question))
                && questions.iter().filter(|other| question_label(other) == question_label(question)).count() == 1
            {
                return Ok(Some(Job::Answer(question.id.clone(), rest.trim().to_owned())));
            }
        }
        if self.take_late_mark(&update.place).await? {
            let why = "The question was already answered elsewhere, so your message was not sent to the agent. Send it \
                 again if it still applies.";
            return Ok(Some(Job::Reply(why.to_owned())));
        }
        Ok(match questions[..] {
            [] => None,
            // A reply or a label that matched no open question is meant for one that has been answered.
            [only] if update.reply_to.is_none() && !begins_with_label(text) => {
                Some(Job::Answer(only.id.clone(), text.to_owned()))
            }
            _ => Some(Job::Reply(self.which_question_text(&questions))),
        })
    }

    fn which_question_text(&self, questions: &[&Interaction]) -> String {
        let mut text =
            "Your message was not sent to the agent because it is not clear which question it answers. Start your \
             answer with the question's label:"
                .to_owned();
        for question in questions.iter().take(10) {
            let title = self.channels.mask(&question.request.title);
            text += &format!("\n{}: {}", question_label(question), excerpt(&title, 200));
        }
        text
    }

    /// Answers a question with text, unless that was sent before the question's card. Gives what to tell its writer.
    pub(super) async fn answer(&self, update: &Update, id: &InteractionId, text: String) -> Result<Option<Card>> {
        let question = self.channels.inbox.get(id.as_str()).await?;
        if question.resolution.is_none() && !self.was_shown_before(&question, update).await? {
            let why = "Your message arrived before the question was shown, so it was not sent to the agent. Send it again \
                 if it is the answer.";
            return Ok(Some(Card::plain(why)));
        }
        self.mark_answered_here(id).await?;
        self.channels
            .inbox
            .resolve(id.as_str(), asking::submit_answer(text.into()), self.answerer_name(update))
            .await?;
        Ok(None)
    }

    /// Whether the question's card was posted before this message was written.
    async fn was_shown_before(&self, question: &Interaction, update: &Update) -> Result<bool> {
        let deadline = tokio::time::Instant::now() + RECORDING_TIME;
        let mut changes = self.channels.store.watch_topic(Topic::KeyValues);
        loop {
            if let Some(card) = self.card_message_id(question).await? {
                // A slash command is no message, and has no place in the chat's order.
                return Ok(update
                    .message
                    .as_deref()
                    .is_none_or(|message| message_order(&card) < message_order(message)));
            }
            if !matches!(tokio::time::timeout_at(deadline, changes.changed()).await, Ok(Ok(()))) {
                return Ok(false);
            }
        }
    }

    /// The id of the message that shows this open interaction.
    async fn card_message_id(&self, asked: &Interaction) -> Result<Option<String>> {
        let Some(root) = asked.ancestors.first().map(|root| &root.id).or(asked.session_id.as_ref()) else {
            return Ok(None);
        };
        let cards = self.load_binding(root).await?.map(|binding| binding.open_cards).unwrap_or_default();
        Ok(cards.into_iter().find(|(id, _)| *id == asked.id).map(|(_, message)| message))
    }

    pub(super) async fn mark_answered_here(&self, id: &InteractionId) -> Result<()> {
        let mark =
            KeyValue::new(&self.key_scope(ANSWERED_HERE), id.as_str(), true).until(Timestamp::now() + WRITING_TIME);
        Ok(self.channels.store.put_key_values([mark]).await?)
    }

    /// Notes that an interaction has been answered. If that was done elsewhere, someone here may still be writing an
    /// answer.
    pub(super) async fn note_answered(&self, place: &ChatThread, asked: &Interaction) -> Result<()> {
        let store = &self.channels.store;
        let was_here = store.key_value::<bool>(&self.key_scope(ANSWERED_HERE), asked.id.as_str()).await?.is_some();
        if asked.resolution.is_some() && asking::takes_text(&asked.request) && !was_here {
            let until = Timestamp::now() + WRITING_TIME;
            store
                .put_key_values([KeyValue::new(&self.key_scope(LATE_UNTIL), &place.key(), until).until(until)])
                .await?;
        }
        Ok(())
    }

    /// Whether text in this place may be a late answer. It is so for one message only.
    async fn take_late_mark(&self, place: &ChatThread) -> Result<bool> {
        let store = &self.channels.store;
        let scope = self.key_scope(LATE_UNTIL);
        let Some(until) = store.key_value::<Timestamp>(&scope, &place.key()).await? else { return Ok(false) };
        store.put_key_values([KeyValue::deletion(&scope, &place.key())]).await?;
        Ok(Timestamp::now() < until)
    }
}

/// The short name with which a user picks one of several questions, such as `q-1a2b`.
fn question_label(question: &Interaction) -> String {
    format!("q-{:.LABEL_CHARACTERS$}", question.id)
}

/// Whether a text has the form of a label followed by an answer.
fn begins_with_label(text: &str) -> bool {
    let Some((first_word, _)) = text.split_once(char::is_whitespace) else { return false };
    first_word.to_lowercase().strip_prefix("q-").is_some_and(|id| id.len() == LABEL_CHARACTERS)
}

/// A message's place in its chat. Telegram's ids count up, and Slack's are times such as `1712345678.000200`.
fn message_order(message: &str) -> Vec<u64> {
    message.split('.').map(|part| part.parse().unwrap_or_default()).collect()
}
