//! Slack's Web API, and Socket Mode.
//!
//! An *envelope* is Slack's name for one message on the socket. Each must be acknowledged by its id. `ts` is
//! Slack's id for a chat message.
//!
//! An `Update` is a user's message or `Press` of a button, in the form that all platforms share. A `Card` is a message
//! from the bot: styled text and buttons. A *place* is a chat, or a thread in one.

use std::{convert::Infallible, sync::Arc, time::Duration};

use async_trait::async_trait;
use drover_models::read_body;
use futures_util::{SinkExt, StreamExt};
use reqwest::{StatusCode, Upgraded};
use serde_json::{Value, json};
use tokio::time::timeout;
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{Message, handshake::client::generate_key, protocol::Role},
};

use super::{
    Bot, ChatThread, Content, Platform, REQUEST_TIMEOUT, Update,
    card::{Card, Style},
    intake::COMMANDS,
    rate_limit::RateLimiter,
    slack_text::restore,
};
use crate::{
    Channels, escape_markup, excerpt,
    send_error::{SendError, retry_after_seconds},
};

/// After this long with no frame the socket is pinged, and after as long again it is given up.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REPLY_BYTES: usize = 1 << 20;
/// The errors that time, or a mended token, may cure.
const TEMPORARY_ERRORS: [&str; 10] = [
    "ratelimited",
    "rate_limited",
    "internal_error",
    "fatal_error",
    "service_unavailable",
    "request_timeout",
    "invalid_auth",
    "token_expired",
    "token_revoked",
    "missing_scope",
];

pub(super) struct Slack {
    channels: Arc<Channels>,
    base: String,
    token: String,
    app_token: String,
    limiter: RateLimiter,
}

impl Slack {
    pub fn new(channels: Arc<Channels>, base: String, token: String, app_token: String) -> Self {
        Self { channels, base, token, app_token, limiter: RateLimiter::default() }
    }

    async fn call(&self, token: &str, method: &str, body: Value) -> Result<Value, SendError> {
        let request = self.channels.http.client(&self.base)?.post(format!("{}/{method}", self.base)).bearer_auth(token);
        let request = request.header("content-type", "application/json; charset=utf-8").body(body.to_string());
        let response = request.timeout(REQUEST_TIMEOUT).send().await?;
        let status = response.status();
        let seconds = retry_after_seconds(&response);
        let reply: Value = serde_json::from_slice(&read_body(response, MAX_REPLY_BYTES).await).unwrap_or_default();
        if reply["ok"] == true {
            return Ok(reply);
        }
        let error = reply["error"].as_str();
        let failure = SendError::new(format_args!(
            "Slack answered {method} with {}",
            excerpt(error.unwrap_or(status.as_str()), 200)
        ));
        Err(SendError {
            is_permanent: error.is_some_and(|error| !TEMPORARY_ERRORS.contains(&error)),
            ..failure.with_retry_after(seconds)
        })
    }

    /// Opens the WebSocket. It goes through the HTTP client, which has the proxy settings and the root certificates.
    async fn connect(&self) -> Result<WebSocketStream<Upgraded>, SendError> {
        let opened = self.call(&self.app_token, "apps.connections.open", json!({})).await?;
        let url = opened["url"].as_str().unwrap_or_default().replacen("ws", "http", 1);
        let headers = [
            ("connection", "Upgrade"),
            ("upgrade", "websocket"),
            ("sec-websocket-version", "13"),
            ("sec-websocket-key", &generate_key()),
        ];
        let mut request = self.channels.http.client(&url)?.get(&url);
        for (name, value) in headers {
            request = request.header(name, value);
        }
        let response = timeout(REQUEST_TIMEOUT, request.send())
            .await
            .map_err(|_| SendError::new("Slack's socket did not answer in time"))??;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Err(SendError::new(format_args!("Slack's socket answered {}", response.status())));
        }
        Ok(WebSocketStream::from_raw_socket(response.upgrade().await?, Role::Client, None).await)
    }
}

/// Passes the socket's updates to the bot. Returns `Ok` when Slack asks for a new socket.
async fn read_socket(bot: &Bot, socket: &mut WebSocketStream<Upgraded>, bot_id: &str) -> Result<(), SendError> {
    let broken = |error| SendError::new(format_args!("the connection to Slack was lost: {error}"));
    loop {
        let mut next = timeout(SILENCE_TIMEOUT, socket.next()).await;
        if next.is_err() {
            socket.send(Message::Ping(Default::default())).await.map_err(broken)?;
            next = timeout(SILENCE_TIMEOUT, socket.next()).await;
        }
        let frame =
            next.ok().flatten().ok_or_else(|| SendError::new("Slack's socket stopped responding"))?.map_err(broken)?;
        let envelope: Value = serde_json::from_slice(&frame.into_data()).unwrap_or_default();
        match envelope["type"].as_str() {
            Some("hello") => bot.mark_connected().await?,
            Some("disconnect") if envelope["reason"] == "link_disabled" => {
                return Err(SendError::new("Socket Mode is disabled for this app"));
            }
            Some("disconnect") => return Ok(()),
            _ => {}
        }
        if let Some(update) = read_update(&envelope, bot_id) {
            bot.receive(update).await?;
        }
        if let Some(id) = envelope["envelope_id"].as_str() {
            socket.send(Message::text(json!({"envelope_id": id}).to_string())).await.map_err(broken)?;
        }
    }
}

#[async_trait]
impl Platform for Slack {
    async fn listen(&self, bot: &Bot) -> Result<Infallible, SendError> {
        let own = self.call(&self.token, "auth.test", json!({})).await?;
        let bot_id = own["user_id"].as_str().unwrap_or_default();
        let mut socket = self.connect().await?;
        loop {
            read_socket(bot, &mut socket, bot_id).await?;
            // A press that finds no socket is lost, so the old one is served until there is a new one.
            let old = async {
                drop(read_socket(bot, &mut socket, bot_id).await);
                std::future::pending().await
            };
            socket = tokio::select! { new = self.connect() => new?, never = old => never };
        }
    }

    async fn show(&self, place: &ChatThread, message: Option<&str>, card: &Card) -> Result<String, SendError> {
        // The text is only for pop-ups. Unfurling would fetch whatever address a model has written.
        let mut body = json!({
            "channel": place.chat, "blocks": blocks(card), "text": escape_markup(&excerpt(&card.text(), 300)),
            "parse": "none", "link_names": false,
        });
        // Each method has a rate limit: its name, and the time between two calls.
        let (method, limit, millis) = match message {
            Some(id) => {
                body["ts"] = id.into();
                ("chat.update", "edits", 1200)
            }
            None => {
                body["unfurl_links"] = false.into();
                body["unfurl_media"] = false.into();
                if let Some(thread) = &place.thread {
                    body["thread_ts"] = json!(thread);
                }
                ("chat.postMessage", &*place.chat, 1000)
            }
        };
        self.limiter.wait(limit, millis).await;
        let sent = self.call(&self.token, method, body).await;
        let reply = sent.inspect_err(|failure| self.limiter.hold_back(limit, failure))?;
        Ok(reply["ts"].as_str().unwrap_or_default().to_owned())
    }

    async fn answer_press(&self, Update { place, user, .. }: &Update, _: &str, text: &str) -> Result<(), SendError> {
        let mut body = json!({"channel": place.chat, "user": user, "text": escape_markup(text)});
        if let Some(thread) = &place.thread {
            body["thread_ts"] = json!(thread);
        }
        self.call(&self.token, "chat.postEphemeral", body).await.map(drop)
    }
}

/// The update in an envelope, if it has one from a person. `bot_id` is the bot's own user id.
fn read_update(envelope: &Value, bot_id: &str) -> Option<Update> {
    let payload = &envelope["payload"];
    let text = |value: &Value| value.as_str().map(str::to_owned);
    match envelope["type"].as_str()? {
        "events_api" => {
            let event = &payload["event"];
            let is_from_person = event["bot_id"].is_null()
                && matches!(event["subtype"].as_str(), None | Some("file_share" | "thread_broadcast"));
            let is_message = event["type"] == "message" || event["type"] == "app_mention";
            if !is_from_person || !is_message {
                return None;
            }
            let typed = restore(event["text"].as_str()?, bot_id);
            let chat = text(&event["channel"])?;
            let ts = text(&event["ts"])?;
            let is_direct = event["channel_type"] == "im" || chat.starts_with('D');
            Some(Update {
                // Slack sends a mention twice, as `app_mention` and as `message`. Both get this id, so they count as
                // one.
                id: format!("{chat} {ts}"),
                message: Some(ts.clone()),
                reply_to: None,
                place: ChatThread { chat, thread: text(&event["thread_ts"]).or((!is_direct).then_some(ts)) },
                user: text(&event["user"])?,
                // A message that is not addressed to the bot counts only in a place that has a session.
                is_addressed: is_direct || typed.mentions_bot,
                content: Content::Text(typed.text),
            })
        }
        // Slack keeps messages that begin with a slash to itself, so an app has one command for all: `/drover stop`.
        "slash_commands" => Some(Update {
            id: text(&payload["trigger_id"])?,
            message: None,
            reply_to: None,
            place: ChatThread { chat: text(&payload["channel_id"])?, thread: None },
            user: text(&payload["user_id"])?,
            is_addressed: true,
            content: Content::Text(match restore(payload["text"].as_str()?, bot_id).text.trim().to_owned() {
                words if words.is_empty() => "/help".to_owned(),
                words if COMMANDS.contains(&words.split_whitespace().next()?) => format!("/{words}"),
                words => words,
            }),
        }),
        "interactive" if payload["type"] == "block_actions" => {
            let action = &payload["actions"][0];
            let user = text(&payload["user"]["id"])?;
            Some(Update {
                id: format!("{user} {}", action["action_ts"].as_str()?),
                message: None,
                reply_to: None,
                place: ChatThread {
                    chat: text(&payload["channel"]["id"])?,
                    thread: text(&payload["message"]["thread_ts"]),
                },
                content: Content::Press {
                    data: text(&action["value"])?,
                    message: text(&payload["container"]["message_ts"])?,
                    // Only Telegram needs a token to reply to a press.
                    token: String::new(),
                },
                user,
                is_addressed: true,
            })
        }
        _ => None,
    }
}

/// A card as Slack's blocks. It uses rich text, which has no markup, so nothing in it can mention anyone.
fn blocks(card: &Card) -> Vec<Value> {
    let element = |(style, text): &(Style, String)| match style {
        Style::Plain | Style::Block => json!({"type": "text", "text": text}),
        Style::Bold => json!({"type": "text", "text": text, "style": {"bold": true}}),
        Style::Code => json!({"type": "text", "text": text, "style": {"code": true}}),
        Style::Link => json!({"type": "link", "url": text}),
    };
    let part = |spans: &[(Style, String)]| {
        let kind = if spans[0].0 == Style::Block { "rich_text_preformatted" } else { "rich_text_section" };
        json!({"type": kind, "elements": Vec::from_iter(spans.iter().map(element))})
    };
    let parts: Vec<_> =
        card.spans.chunk_by(|one, next| one.0 != Style::Block && next.0 != Style::Block).map(part).collect();
    let mut blocks = vec![json!({"type": "rich_text", "elements": parts})];
    if !card.buttons.is_empty() {
        let buttons: Vec<_> = card.buttons.iter().map(|(label, data)| button(label, data)).collect();
        blocks.push(json!({"type": "actions", "elements": buttons}));
    }
    blocks
}

/// `data` comes back in the update when the button is pressed.
fn button(label: &str, data: &str) -> Value {
    let text = json!({"type": "plain_text", "text": label, "emoji": false});
    json!({"type": "button", "text": text, "action_id": data, "value": data})
}
