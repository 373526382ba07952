//! Telegram's Bot API, by long polling.

use std::{convert::Infallible, sync::Arc, time::Duration};

use async_trait::async_trait;
use drover_models::read_body;
use serde_json::{Value, json};

use super::{
    Bot, Content, Place, Platform, TIMEOUT, Update,
    card::{Card, Style},
    rate_limit::RateLimiter,
};
use crate::{Channels, escape, excerpt, fault::Fault};

const POLL_SECONDS: u64 = 50;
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

    async fn call(&self, method: &str, body: Value) -> Result<Value, Fault> {
        let limit = TIMEOUT + Duration::from_secs(body["timeout"].as_u64().unwrap_or(0));
        let request = self.channels.http.client(&self.url)?.post(format!("{}/{method}", self.url));
        let response = request.json(&body).timeout(limit).send().await?;
        let status = response.status();
        let mut reply: Value = serde_json::from_slice(&read_body(response, MAX_REPLY_BYTES).await).unwrap_or_default();
        if reply["ok"] == true {
            return Ok(reply["result"].take());
        }
        let fault = Fault::new(format_args!(
            "Telegram answered {}: {}",
            status.as_u16(),
            excerpt(reply["description"].as_str().unwrap_or_default(), 200)
        ));
        Err(Fault {
            is_final: matches!(status.as_u16(), 400 | 403),
            ..fault.after(reply["parameters"]["retry_after"].as_u64())
        })
    }

    fn read(&self, update: &Value, mention: &str) -> Option<Update> {
        let written = update["message"]["text"].as_str().unwrap_or_default();
        // In a group, a command may end in the name of the bot that it is for.
        let words = written.replace(mention, "");
        if words.starts_with('/') && words.split_whitespace().next()?.contains('@') {
            return None;
        }
        let is_answer =
            update["message"]["reply_to_message"]["from"]["id"].as_u64() == self.bot_id.parse().ok().or(Some(0));
        let is_addressed = update["message"]["chat"]["type"].as_str().is_none_or(|kind| kind == "private")
            || written.starts_with('/')
            || written.contains(mention)
            || is_answer;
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
        let is_remark =
            message["chat"]["type"] != "private" && matches!(&content, Content::Text(text) if text.is_empty());
        if is_remark {
            return None;
        }
        Some(Update {
            id: format!("{} {} {}", self.bot_id, update["update_id"], message["date"]),
            place: Place { chat: message["chat"]["id"].as_i64()?.to_string(), thread: thread.map(|id| id.to_string()) },
            user: from["id"].as_u64()?.to_string(),
            is_addressed,
            content,
            message: update["message"]["message_id"].as_u64().map(|id| id.to_string()),
            reply_to: is_answer.then(|| update["message"]["reply_to_message"]["message_id"].to_string()),
        })
    }
}

#[async_trait]
impl Platform for Telegram {
    async fn listen(&self, bot: &Bot) -> Result<Infallible, Fault> {
        let mention = format!("@{}", self.call("getMe", json!({})).await?["username"].as_str().unwrap_or_default());
        // The first poll does not wait, so that health soon shows whether the token works.
        let mut offset = 0;
        let mut timeout = 0;
        loop {
            let body = json!({"offset": offset, "timeout": timeout, "allowed_updates": ["message", "callback_query"]});
            let updates = self.call("getUpdates", body).await?;
            if std::mem::replace(&mut timeout, POLL_SECONDS) == 0 {
                bot.connected().await?;
            }
            // The poll has confirmed all before it, and after a quiet week the numbers may begin lower.
            offset = 0;
            for update in updates.as_array().into_iter().flatten() {
                if let Some(update) = self.read(update, &mention) {
                    bot.receive(update).await?;
                }
                offset = update["update_id"].as_i64().unwrap_or_default().saturating_add(1);
            }
        }
    }

    async fn show(&self, place: &Place, message: Option<&str>, card: &Card) -> Result<String, Fault> {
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
        self.limiter.wait(&place.chat, if place.chat.starts_with('-') { 3000 } else { 1000 }).await;
        self.limiter.wait("all", 34).await;
        match (
            message,
            self.call(if message.is_some() { "editMessageText" } else { "sendMessage" }, body)
                .await
                .inspect_err(|fault| self.limiter.hold_back(&place.chat, fault)),
        ) {
            (Some(id), Err(fault)) if fault.message.contains("message is not modified") => Ok(id.to_owned()),
            (_, sent) => Ok(sent?["message_id"].to_string()),
        }
    }

    async fn answer_press(&self, _: &Update, token: &str, text: &str) -> Result<(), Fault> {
        self.call("answerCallbackQuery", json!({"callback_query_id": token, "text": text})).await.map(drop)
    }
}

fn html(card: &Card) -> String {
    let span = |(style, text): &(Style, String)| match style {
        Style::Plain | Style::Link => escape(text),
        Style::Bold => format!("<b>{}</b>", escape(text)),
        Style::Code => format!("<code>{}</code>", escape(text)),
        Style::Block => format!("<pre>{}</pre>", escape(text)),
    };
    card.spans.iter().map(span).collect()
}
