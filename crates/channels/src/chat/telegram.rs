//! Telegram's Bot API, by long polling.
//!
//! An `Update` is a user's message or `Press` of a button, in the form that all platforms share. A `Card` is a message
//! from the bot: styled text and buttons. A *place* is a chat, or a thread in one.

use std::{convert::Infallible, sync::Arc, time::Duration};

use async_trait::async_trait;
use drover_models::read_body;
use serde_json::{Value, json};

use super::{
    Bot, ChatThread, Content, Platform, REQUEST_TIMEOUT, Update,
    card::{Card, Style},
    rate_limit::RateLimiter,
};
use crate::{Channels, escape_markup, excerpt, send_error::SendError};

const POLL_SECONDS: u64 = 50;
/// Telegram's rate limits, as the time between two messages: in one group, in one private chat, and in all chats.
const GROUP_INTERVAL_MILLIS: u64 = 3000;
const PRIVATE_INTERVAL_MILLIS: u64 = 1000;
const BOT_INTERVAL_MILLIS: u64 = 34;
const MAX_REPLY_BYTES: usize = 16 << 20;

pub(super) struct Telegram {
    channels: Arc<Channels>,
    /// The address of the bot's API, which holds its token.
    url: String,
    /// The bot's id. It is part of each update's id, since each bot numbers its own updates.
    bot_id: String,
    limiter: RateLimiter,
}

impl Telegram {
    pub fn new(channels: Arc<Channels>, base: &str, token: &str) -> Self {
        let bot_id = token.split_once(':').unwrap_or_default().0.to_owned();
        Self { channels, url: format!("{base}/bot{token}"), bot_id, limiter: RateLimiter::default() }
    }

    async fn call(&self, method: &str, body: Value) -> Result<Value, SendError> {
        let limit = REQUEST_TIMEOUT + Duration::from_secs(body["timeout"].as_u64().unwrap_or(0));
        let request = self.channels.http.client(&self.url)?.post(format!("{}/{method}", self.url));
        let response = request.json(&body).timeout(limit).send().await?;
        let status = response.status();
        let mut reply: Value = serde_json::from_slice(&read_body(response, MAX_REPLY_BYTES).await).unwrap_or_default();
        if reply["ok"] == true {
            return Ok(reply["result"].take());
        }
        let failure = SendError::new(format_args!(
            "Telegram answered {}: {}",
            status.as_u16(),
            excerpt(reply["description"].as_str().unwrap_or_default(), 200)
        ));
        Err(SendError {
            is_permanent: matches!(status.as_u16(), 400 | 403),
            ..failure.with_retry_after(reply["parameters"]["retry_after"].as_u64())
        })
    }

    /// Converts one of Telegram's updates, unless it is of no concern. `mention` is how a message names the bot.
    fn read_update(&self, update: &Value, mention: &str) -> Option<Update> {
        let written = update["message"]["text"].as_str().unwrap_or_default();
        // In a group, a command may end in the name of the bot that it is for.
        let words = without_mention(written, mention);
        if words.starts_with('/') && words.split_whitespace().next()?.contains('@') {
            return None;
        }
        let replied_to_user = update["message"]["reply_to_message"]["from"]["id"].as_u64();
        let is_reply_to_bot = replied_to_user.is_some_and(|user| user.to_string() == self.bot_id);
        // A message that is not addressed to the bot counts only in a place that has a session.
        let is_addressed = update["message"]["chat"]["type"].as_str().is_none_or(|kind| kind == "private")
            || written.starts_with('/')
            || words != written
            || is_reply_to_bot;
        let press = &update["callback_query"];
        let mut message = &update["message"];
        let (from, content) = match press["id"].as_str() {
            Some(token) => {
                message = &press["message"];
                (
                    &press["from"],
                    Content::Press {
                        data: press["data"].as_str()?.into(),
                        message: message["message_id"].to_string(),
                        token: token.into(),
                    },
                )
            }
            None => (&message["from"], Content::Text(words)),
        };
        // In a group, a reply has a thread too, but only a forum's topics can be written to.
        let thread = if message["is_topic_message"] == true { message["message_thread_id"].as_i64() } else { None };
        let is_group_message_without_text =
            message["chat"]["type"] != "private" && matches!(&content, Content::Text(text) if text.is_empty());
        if is_group_message_without_text {
            return None;
        }
        Some(Update {
            id: format!("{} {} {}", self.bot_id, update["update_id"], message["date"]),
            place: ChatThread {
                chat: message["chat"]["id"].as_i64()?.to_string(),
                thread: thread.map(|id| id.to_string()),
            },
            user: from["id"].as_u64()?.to_string(),
            is_addressed,
            content,
            message: update["message"]["message_id"].as_u64().map(|id| id.to_string()),
            reply_to: is_reply_to_bot.then(|| update["message"]["reply_to_message"]["message_id"].to_string()),
        })
    }
}

#[async_trait]
impl Platform for Telegram {
    async fn listen(&self, bot: &Bot) -> Result<Infallible, SendError> {
        let mention = format!("@{}", self.call("getMe", json!({})).await?["username"].as_str().unwrap_or_default());
        // The first poll does not wait, so that health soon shows whether the token works.
        let mut offset = 0;
        let mut timeout = 0;
        loop {
            let body = json!({"offset": offset, "timeout": timeout, "allowed_updates": ["message", "callback_query"]});
            let updates = self.call("getUpdates", body).await?;
            if timeout == 0 {
                timeout = POLL_SECONDS;
                bot.mark_connected().await?;
            }
            // Telegram has now dropped the updates below `offset`. It is reset, since Telegram's ids may start lower
            // after a week with no updates.
            offset = 0;
            for update in updates.as_array().into_iter().flatten() {
                if let Some(update) = self.read_update(update, &mention) {
                    bot.receive(update).await?;
                }
                offset = update["update_id"].as_i64().unwrap_or_default().saturating_add(1);
            }
        }
    }

    /// Posts a card, or puts it in the place of the bot's earlier `message`. Gives the message's id.
    async fn show(&self, place: &ChatThread, message: Option<&str>, card: &Card) -> Result<String, SendError> {
        let number = |id: Option<&str>| id.and_then(|id| id.parse::<i64>().ok());
        let rows: Vec<_> =
            card.buttons.iter().map(|(label, data)| json!([{"text": label, "callback_data": data}])).collect();
        let mut body = json!({
            "chat_id": number(Some(&place.chat)), "text": html(card), "parse_mode": "HTML",
            // A preview would fetch whatever address a model has written.
            "link_preview_options": {"is_disabled": true}, "reply_markup": {"inline_keyboard": rows},
        });
        match (number(message), number(place.thread.as_deref())) {
            (Some(id), _) => body["message_id"] = id.into(),
            (None, Some(thread)) => body["message_thread_id"] = thread.into(),
            (None, None) => {}
        }
        let is_group = place.chat.starts_with('-');
        self.limiter.wait(&place.chat, if is_group { GROUP_INTERVAL_MILLIS } else { PRIVATE_INTERVAL_MILLIS }).await;
        self.limiter.wait("all", BOT_INTERVAL_MILLIS).await;
        let method = if message.is_some() { "editMessageText" } else { "sendMessage" };
        let sent = self.call(method, body).await.inspect_err(|failure| self.limiter.hold_back(&place.chat, failure));
        match (message, sent) {
            (Some(id), Err(failure)) if failure.message.contains("message is not modified") => Ok(id.to_owned()),
            (_, sent) => Ok(sent?["message_id"].to_string()),
        }
    }

    async fn answer_press(&self, _: &Update, token: &str, text: &str) -> Result<(), SendError> {
        self.call("answerCallbackQuery", json!({"callback_query_id": token, "text": text})).await.map(drop)
    }
}

fn html(card: &Card) -> String {
    let span = |(style, text): &(Style, String)| match style {
        Style::Plain | Style::Link => escape_markup(text),
        Style::Bold => format!("<b>{}</b>", escape_markup(text)),
        Style::Code => format!("<code>{}</code>", escape_markup(text)),
        Style::Block => format!("<pre>{}</pre>", escape_markup(text)),
    };
    card.spans.iter().map(span).collect()
}

/// A text without its mentions of the bot. Telegram's names ignore case, and a longer name is another user's.
fn without_mention(text: &str, mention: &str) -> String {
    let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    let mut kept = String::new();
    let mut copied = 0;
    for (start, _) in text.to_ascii_lowercase().match_indices(&mention.to_ascii_lowercase()) {
        let end = start + mention.len();
        let before = &text[..start];
        // A command may end in the bot's name. Any other word before it makes it a part of an email address.
        let follows_command = before.strip_prefix('/').is_some_and(|command| command.chars().all(is_in_name));
        if !text[end..].starts_with(is_in_name) && (follows_command || !before.ends_with(is_in_name)) {
            kept.push_str(&text[copied..start]);
            copied = end;
        }
    }
    kept + &text[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_whole_name_in_any_case_is_a_mention() {
        for (text, words) in [
            ("@Drover_bot fix it", " fix it"),
            ("é, @drover_BOT, fix it @Drover_bot", "é, , fix it "),
            ("/stop@drover_bot", "/stop"),
            ("/stop@Drover_bot2", "/stop@Drover_bot2"),
            ("ask @Drover_bot_dev", "ask @Drover_bot_dev"),
            ("write to me@drover_bot.example", "write to me@drover_bot.example"),
        ] {
            assert_eq!(without_mention(text, "@Drover_bot"), words);
        }
    }
}
