//! Notifications and chat, as consumers of the feed.
//! It knows nothing of how turns run.
//!
//! This crate is internal: its API may change in any release.

mod chat;
mod fault;
mod manage;
mod notify;
mod task_set;

use std::{sync::Arc, time::Duration};

use drover_config::{Cipher, Config};
use drover_models::Http;
use drover_protocol::Variables;
use drover_runtime::{Cluster, Devices, Error, Feed, Inbox, Result, Sessions};
use drover_store::{KeyValue, Store, Topic};

use crate::task_set::TaskSet;

/// How long to leave a failing store alone.
const STORE_PAUSE: Duration = Duration::from_secs(1);
/// The scope of the memos that hold each consumer's position in the feed.
const POSITIONS: &str = "positions";
/// The scope of the memos that hold each channel's latest error, which is null if it works.
const HEALTH: &str = "health";
/// Added to a chat's name in [`HEALTH`], for errors in posting as opposed to errors in connecting.
const POSTING: &str = " posting";
/// How many events that lead to nothing a consumer may have to read again after a restart.
const MAX_UNSAVED: u64 = 1000;

/// The notification channels and chats of a server, with what they need to run.
pub struct Channels {
    pub store: Store,
    pub config: Arc<Config>,
    pub cipher: Arc<Cipher>,
    pub sessions: Sessions,
    pub inbox: Inbox,
    pub feed: Feed,
    pub devices: Devices,
    pub http: Http,
    /// The server's environment variables.
    pub variables: Variables,
    /// The address that links point to, unless the settings have a public one.
    pub url: String,
}

impl Channels {
    /// Serves the channels whenever this node leads, until it is dropped. Those that are new begin after `head`.
    pub async fn run(self: Arc<Self>, cluster: Arc<Cluster>, head: u64) {
        cluster.lead(|| self.clone().serve(head)).await;
    }

    /// Keeps a task for each channel, and none otherwise.
    async fn serve(self: Arc<Self>, mut head: u64) {
        let mut settings = self.config.changes();
        let mut devices = self.store.changes(Topic::Devices);
        let mut router = TaskSet::default();
        let mut senders = TaskSet::default();
        let mut bots = TaskSet::default();
        loop {
            let names: Vec<_> = retry_store(|| self.targets()).await.into_keys().collect();
            // One router serves all channels, and runs only if there is any.
            router.keep((!names.is_empty()).then_some(()), |()| notify::route(self.clone(), head));
            senders.keep(names.clone(), |name| notify::send_due(self.clone(), name));
            bots.keep(chat::BotSpec::all(&self.config.current()), |spec| chat::serve(self.clone(), spec, head));
            retry_store(|| self.forget_all_but(&names)).await;
            tokio::select! {
                _ = settings.changed() => {}

                _ = devices.changed() => {}
            }
            head = *self.store.watch().borrow();
        }
    }

    /// Drops the deliveries and positions of channels that are no longer declared. One that is declared again must not
    /// be told of all that has happened meanwhile.
    async fn forget_all_but(&self, names: &[String]) -> Result<()> {
        let settings = self.config.current();
        let is_unclear = settings.lost(&["notify"]).is_some();
        if !is_unclear {
            self.store.keep_deliveries(names.to_vec()).await?;
        }
        for (consumer, _) in self.store.key_values::<u64>(POSITIONS).await? {
            let is_wanted = match consumer.strip_prefix(chat::PREFIX) {
                Some(name) => {
                    settings.chats().any(|(known, _)| known == name) || settings.lost(&["chat", name]).is_some()
                }
                None => !names.is_empty() || is_unclear,
            };
            if !is_wanted {
                self.store.remember([KeyValue::gone(POSITIONS, &consumer)]).await?;
            }
        }
        Ok(())
    }

    /// Where a consumer stands in the feed. A new one begins at `head`.
    async fn position(&self, consumer: &str, head: u64) -> Result<u64> {
        Ok(self.store.remember_once(KeyValue::new(POSITIONS, consumer, head), None).await?.unwrap_or(head))
    }

    /// Records a channel's latest error, or that it works.
    async fn report(&self, channel: &str, error: Option<String>) -> Result<()> {
        if self.store.key_value(HEALTH, channel).await?.as_ref() != Some(&error) {
            if let Some(error) = &error {
                tracing::warn!("{channel}: {error}");
            }
            self.store.remember([KeyValue::new(HEALTH, channel, error)]).await?;
        }
        Ok(())
    }

    /// The address of a page of the web app.
    fn link(&self, page: &str) -> String {
        let settings = self.config.current();
        format!("{}/#/{page}", settings.server.public_url.as_deref().unwrap_or(&self.url).trim_end_matches('/'))
    }
}

fn unknown_channel(name: &str) -> Error {
    Error::NotFound { what: "channel", id: name.to_owned() }
}

/// Tries until the store lets it succeed.
async fn retry_store<T, F: Future<Output = Result<T>>>(mut attempt: impl FnMut() -> F) -> T {
    loop {
        match attempt().await {
            Ok(done) => return done,
            Err(error) => tracing::warn!("a channel is held up: {error}"),
        }
        tokio::time::sleep(STORE_PAUSE).await;
    }
}

/// At most about `bytes` of a text, with no control character that a screen would obey.
fn excerpt(text: &str, bytes: usize) -> String {
    let text = text.trim();
    let cut = text.floor_char_boundary(bytes);
    let shown = text[..cut]
        .chars()
        .filter(|letter| *letter != '\r')
        .map(|letter| if drover_protocol::is_unseen(letter) { '?' } else { letter });
    shown.chain((cut < text.len()).then_some('…')).collect()
}

/// Escapes the three characters that Telegram, Slack and desktops all read as markup.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
