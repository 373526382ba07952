//! Chat bots. For each bot, `intake` stores what users write as jobs, `worker` carries those out, and a `publisher` for
//! each busy session tells the chat what happens.
//!
//! An *update* is a user's message or press of a button. A *card* is one message from the bot. A *place* is a chat, or
//! a thread in one.
//!
//! `Channels` holds the services that all bots share. `declared` is a bot's `[chat.NAME]` entry in the settings.
//! `retry_store` repeats an operation until it succeeds. `record_health` stores a channel's latest error, or with
//! `None` that it works. Errors in posting are kept apart from those in connecting, under the name with
//! `POSTING_SUFFIX`.

mod answers;
mod asking;
mod card;
mod changes;
mod intake;
mod publisher;
mod rate_limit;
mod slack;
mod slack_text;
mod telegram;
mod worker;

use std::{convert::Infallible, sync::Arc, time::Duration};

use async_trait::async_trait;
use drover_config::{Chat, ChatKind, Settings};
use drover_protocol::{DeviceId, DeviceRole, InteractionId, SessionId};
use drover_store::KeyValue;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};

use self::card::Card;
use crate::{Channels, POSTING_SUFFIX, retry_store, send_error::SendError};

/// What a chat's name begins with, in the list of channels.
pub(crate) const NAME_PREFIX: &str = "chat:";
/// The kind of the key-value rows that hold the jobs which the worker has yet to do.
const JOBS: &str = "chores";
const LONGEST_PAUSE: Duration = Duration::from_mins(1);
/// How many of the worker's replies may wait to be sent. Any more are dropped.
const MAX_REPLIES: usize = 64;
/// How long a platform may take to answer a request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);

/// A chat service: Slack or Telegram. Each keeps to its own rate limits.
#[async_trait]
trait Platform: Send + Sync {
    /// Connects, and acknowledges each update once the bot has stored it.
    async fn listen(&self, bot: &Bot) -> Result<Infallible, SendError>;
    /// Posts a card, or puts it in the place of a message. Gives the message's id.
    async fn show(&self, place: &ChatThread, message: Option<&str>, card: &Card) -> Result<String, SendError>;
    /// Answers the press of a button, to that user alone.
    async fn answer_press(&self, update: &Update, token: &str, text: &str) -> Result<(), SendError>;
}

/// A chat, or a thread in one.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct ChatThread {
    chat: String,
    thread: Option<String>,
}

impl ChatThread {
    fn key(&self) -> String {
        format!("{} {}", self.chat, self.thread.as_deref().unwrap_or_default())
    }
}

/// A message or the press of a button, as it comes from a platform.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Update {
    /// Stays the same if the update is delivered again.
    id: String,
    place: ChatThread,
    user: String,
    /// Whether it is addressed to the bot. If not, it counts only in a place that has a session.
    is_addressed: bool,
    #[serde(rename = "said")]
    content: Content,
    /// The id of the user's message, if this is one.
    #[serde(default)]
    message: Option<String>,
    /// The id of the bot's message that it replies to, on a platform that has replies.
    #[serde(default)]
    reply_to: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Content {
    Text(String),
    /// The press of a button, with the button's data, the id of its message, and Telegram's token for replying to the
    /// press.
    Press {
        data: String,
        message: String,
        token: String,
    },
}

/// The place in which a session is shown, and how much of it has been. Once it is made, only its publisher changes it.
#[derive(Clone, Serialize, Deserialize)]
struct SessionBinding {
    place: ChatThread,
    /// The position of the last event that has been dealt with.
    #[serde(rename = "after")]
    posted_up_to: u64,
    /// The messages of the reply that is being written.
    #[serde(rename = "draft")]
    draft_messages: Vec<String>,
    /// The open interactions, and their messages.
    #[serde(rename = "asked")]
    open_cards: Vec<(InteractionId, String)>,
}

/// The settings and tokens of one bot, which is started again when any of them changes.
#[derive(Clone, PartialEq)]
pub(crate) struct BotSpec {
    name: String,
    declared: Chat,
    /// The bot's token and Slack's app token, or why they cannot be read.
    tokens: Result<(String, String), String>,
}

impl BotSpec {
    pub fn all(settings: &Settings) -> Vec<Self> {
        let tokens = |declared: &Chat| {
            let app = declared.app_token_secret.as_deref().map_or(Ok(""), |name| settings.secret(name))?;
            Ok((settings.secret(&declared.token_secret)?.to_owned(), app.to_owned()))
        };
        let spec = |(name, declared): (_, &Chat)| Self {
            name: format!("{NAME_PREFIX}{name}"),
            declared: declared.clone(),
            tokens: tokens(declared),
        };
        settings.chats().map(spec).collect()
    }
}

/// One running chat bot.
struct Bot {
    channels: Arc<Channels>,
    name: String,
    declared: Chat,
    platform: Box<dyn Platform>,
    /// Wakes the worker.
    has_jobs: tokio::sync::Notify,
}

/// Runs one bot until it is dropped. A new bot begins at the feed's position `head`.
pub(crate) async fn serve(channels: Arc<Channels>, BotSpec { name, declared, tokens }: BotSpec, head: u64) {
    let (token, app_token) = match tokens {
        Ok(tokens) => tokens,
        Err(why) => return retry_store(|| channels.record_health(&name, Some(why.clone()))).await,
    };
    let base = |usual| declared.base_url.as_deref().unwrap_or(usual).trim_end_matches('/').to_owned();
    let platform: Box<dyn Platform> = match declared.kind {
        ChatKind::Telegram => {
            Box::new(telegram::Telegram::new(channels.clone(), &base("https://api.telegram.org"), &token))
        }
        ChatKind::Slack => {
            Box::new(slack::Slack::new(channels.clone(), base("https://slack.com/api"), token, app_token))
        }
    };
    let bot = Bot { channels, name, declared, platform, has_jobs: Default::default() };
    // A new bot's position in the feed is stored first, so that no session begins before it.
    retry_store(|| bot.channels.feed_position(&bot.name, head)).await;
    let (replies, unsent) = mpsc::channel(MAX_REPLIES);
    tokio::join!(
        bot.stay_connected(),
        retry_store(|| bot.run_jobs(&replies)),
        bot.send_replies(unsent),
        retry_store(|| bot.publish_feed(head))
    );
}

/// Revokes the users who have paired with a bot that is gone, and forgets its sessions and its jobs.
pub(crate) async fn forget(channels: &Channels, name: &str) -> drover_runtime::Result<()> {
    let users = channels.store.key_values::<(DeviceId, DeviceRole)>(&key_scope(name, "users")).await?;
    for (_, (device, _)) in users {
        channels.store.set_device_hash(device, None).await?;
    }
    for what in ["places", "sessions", JOBS, changes::CARDS] {
        channels.store.clear_key_values(&key_scope(name, what)).await?;
    }
    Ok(())
}

/// The scope of a bot's key-value rows of one kind.
fn key_scope(bot: &str, what: &str) -> String {
    format!("{bot} {what}")
}

impl Bot {
    async fn stay_connected(&self) {
        let mut failures = 0;
        loop {
            let began = Instant::now();
            let Err(failure) = self.platform.listen(self).await;
            failures = if began.elapsed() > LONGEST_PAUSE { 0 } else { failures + 1 };
            drop(self.channels.record_health(&self.name, Some(self.channels.mask(&failure.message))).await);
            sleep(failure.retry_pause(failures, LONGEST_PAUSE)).await;
        }
    }

    async fn mark_connected(&self) -> Result<(), SendError> {
        Ok(self.channels.record_health(&self.name, None).await?)
    }

    /// Posts or replaces a message, and gives its id. `None` if the platform refuses it for good, or after that many
    /// attempts.
    async fn show(&self, place: &ChatThread, message: Option<&str>, card: &Card, attempts: u32) -> Option<String> {
        for failures in 1..=attempts {
            let shown = self.platform.show(place, message, card).await;
            let error =
                shown.as_ref().err().map(|failure| format!("cannot post: {}", self.channels.mask(&failure.message)));
            drop(self.channels.record_health(&format!("{}{POSTING_SUFFIX}", self.name), error).await);
            match shown {
                Ok(id) => return Some(id),
                Err(failure) if failure.is_permanent => break,
                Err(failure) => sleep(failure.retry_pause(failures, LONGEST_PAUSE)).await,
            }
        }
        None
    }

    fn key_scope(&self, what: &str) -> String {
        key_scope(&self.name, what)
    }

    /// The session that a place's messages go to.
    async fn current_session(&self, place: &ChatThread) -> drover_store::Result<Option<SessionId>> {
        self.channels.store.key_value(&self.key_scope("places"), &place.key()).await
    }

    async fn load_binding(&self, session: &SessionId) -> drover_store::Result<Option<SessionBinding>> {
        self.channels.store.key_value(&self.key_scope("sessions"), session.as_str()).await
    }

    /// The key-value row that stores a session's binding.
    fn binding_row(&self, session: &SessionId, binding: &SessionBinding) -> KeyValue {
        KeyValue::new(&self.key_scope("sessions"), session.as_str(), binding).of_session(session)
    }
}
