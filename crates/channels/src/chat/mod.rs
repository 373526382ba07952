//! Chat. For each bot, a platform's *listener* stores what is said, a *clerk* acts on it, and a *speaker* for each busy
//! session tells the chat what happens.

mod answers;
mod asking;
mod card;
mod clerk;
mod ear;
mod pace;
mod slack;
mod speaker;
mod telegram;

use std::{convert::Infallible, sync::Arc, time::Duration};

use async_trait::async_trait;
use drover_config::{Chat, ChatKind, Settings};
use drover_protocol::{InteractionId, SessionId};
use drover_store::Memo;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};

use self::card::Card;
use crate::{Channels, POSTING, fault::Fault, persist};

/// Begins a chat's name among the channels.
pub(crate) const PREFIX: &str = "chat:";
const LONGEST_PAUSE: Duration = Duration::from_mins(1);
/// Of the clerk's that wait to be sent. Any more are left out.
const MAX_REPLIES: usize = 64;
const PATIENCE: Duration = Duration::from_secs(20);

/// All that differs between platforms. Each keeps to its own rate limits.
#[async_trait]
trait Platform: Send + Sync {
    /// Connects, and acknowledges each update once the bot has heard it.
    async fn listen(&self, bot: &Bot) -> Result<Infallible, Fault>;
    /// Posts a card, or puts it in the place of a message. Gives the message's id.
    async fn show(&self, place: &Place, message: Option<&str>, card: &Card) -> Result<String, Fault>;
    /// Answers a press, to that user alone.
    async fn whisper(&self, update: &Update, token: &str, text: &str) -> Result<(), Fault>;
}

/// A chat, or a thread in one.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Place {
    chat: String,
    thread: Option<String>,
}

impl Place {
    fn key(&self) -> String {
        format!("{} {}", self.chat, self.thread.as_deref().unwrap_or_default())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Update {
    /// The same if it is delivered again.
    id: String,
    place: Place,
    user: String,
    /// Otherwise it counts only where there is a session.
    is_addressed: bool,
    said: Said,
    /// The id of the user's message, if this is one.
    #[serde(default)]
    message: Option<String>,
    /// The id of the bot's message that it replies to, on a platform that has replies.
    #[serde(default)]
    reply_to: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Said {
    Text(String),
    Press { data: String, message: String, token: String },
}

/// Where a session is told of, and how far. Once it is made, only its speaker changes it.
#[derive(Clone, Serialize, Deserialize)]
struct Binding {
    place: Place,
    after: u64,
    /// The messages of the reply that is being written.
    draft: Vec<String>,
    /// The open interactions, and their messages.
    asked: Vec<(InteractionId, String)>,
}

/// A bot is started again when any of this changes.
#[derive(Clone, PartialEq)]
pub(crate) struct Plan {
    name: String,
    declared: Chat,
    tokens: Result<(String, String), String>,
}

impl Plan {
    pub fn all(settings: &Settings) -> Vec<Self> {
        let tokens = |declared: &Chat| {
            let app = declared.app_token_secret.as_deref().map_or(Ok(""), |name| settings.secret(name))?;
            Ok((settings.secret(&declared.token_secret)?.to_owned(), app.to_owned()))
        };
        let plan = |(name, declared): (_, &Chat)| Self {
            name: format!("{PREFIX}{name}"),
            declared: declared.clone(),
            tokens: tokens(declared),
        };
        settings.chats().map(plan).collect()
    }
}

struct Bot {
    channels: Arc<Channels>,
    name: String,
    declared: Chat,
    platform: Box<dyn Platform>,
    /// The clerk has work.
    heard: tokio::sync::Notify,
}

pub(crate) async fn serve(channels: Arc<Channels>, Plan { name, declared, tokens }: Plan, head: u64) {
    let (token, app_token) = match tokens {
        Ok(tokens) => tokens,
        Err(why) => return persist(|| channels.report(&name, Some(why.clone()))).await,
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
    let bot = Bot { channels, name, declared, platform, heard: Default::default() };
    // First, so that no session begins before it.
    persist(|| bot.channels.position(&bot.name, head)).await;
    let (replies, unsent) = mpsc::channel(MAX_REPLIES);
    tokio::join!(bot.stay_connected(), persist(|| bot.work(&replies)), bot.reply(unsent), persist(|| bot.follow(head)));
}

impl Bot {
    async fn stay_connected(&self) {
        let mut failures = 0;
        loop {
            let began = Instant::now();
            let Err(fault) = self.platform.listen(self).await;
            failures = if began.elapsed() > LONGEST_PAUSE { 0 } else { failures + 1 };
            drop(self.channels.report(&self.name, Some(self.channels.sessions.mask(&fault.message, true))).await);
            sleep(fault.pause(failures, LONGEST_PAUSE)).await;
        }
    }

    async fn connected(&self) -> Result<(), Fault> {
        Ok(self.channels.report(&self.name, None).await?)
    }

    /// `None` if the platform refuses it for good, or after that many attempts.
    async fn show(&self, place: &Place, message: Option<&str>, card: &Card, attempts: u32) -> Option<String> {
        for failures in 1..=attempts {
            let shown = self.platform.show(place, message, card).await;
            let error = shown
                .as_ref()
                .err()
                .map(|fault| format!("cannot post: {}", self.channels.sessions.mask(&fault.message, true)));
            drop(self.channels.report(&format!("{}{POSTING}", self.name), error).await);
            match shown {
                Ok(id) => return Some(id),
                Err(fault) if fault.is_final => break,
                Err(fault) => sleep(fault.pause(failures, LONGEST_PAUSE)).await,
            }
        }
        None
    }

    fn scope(&self, what: &str) -> String {
        format!("{} {what}", self.name)
    }

    /// The session that a place's messages go to.
    async fn current(&self, place: &Place) -> drover_store::Result<Option<SessionId>> {
        self.channels.store.memo(&self.scope("places"), &place.key()).await
    }

    async fn binding(&self, session: &SessionId) -> drover_store::Result<Option<Binding>> {
        self.channels.store.memo(&self.scope("sessions"), session.as_str()).await
    }

    fn bind(&self, session: &SessionId, binding: &Binding) -> Memo {
        Memo::new(&self.scope("sessions"), session.as_str(), binding).of_session(session)
    }
}
