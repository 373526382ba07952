//! Notifications and chat. Each reads the feed, which is all sessions' events in order, from a stored position. This
//! crate knows nothing of how turns run.
//!
//! This crate is internal: its API may change in any release.

mod change_news;
mod chat;
mod identity;
mod manage;
mod notify;
mod send_error;

use std::{sync::Arc, time::Duration};

use drover_config::{Cipher, Config};
use drover_models::Http;
use drover_protocol::Variables;
use drover_runtime::{Changes, Cluster, Devices, Error, Feed, Inbox, Result, Sessions, TaskSet};
use drover_store::{KeyValue, Store, Topic};
pub use notify::PushTokens;

/// How long to leave a failing store alone.
const STORE_RETRY_PAUSE: Duration = Duration::from_secs(1);
/// The scope of the key-value rows that hold each consumer's position in the feed.
const POSITIONS_SCOPE: &str = "positions";
/// The scope of the key-value rows that hold each channel's latest error, which is null if it works.
const HEALTH_SCOPE: &str = "health";
/// The scope of the key-value rows that hold the random part of each webhook's signing secret, if it has one.
const SALTS_SCOPE: &str = "signing salts";
/// Added to a chat's name in [`HEALTH_SCOPE`], for errors in posting as opposed to errors in connecting.
const POSTING_SUFFIX: &str = " posting";
/// How many events a reader of the feed may skip before it saves its position. After a restart it reads them again.
const MAX_UNSAVED_EVENTS: u64 = 1000;

/// The notification channels and chats of a server, with what they need to run.
pub struct Channels {
    pub store: Store,
    pub config: Arc<Config>,
    pub cipher: Arc<Cipher>,
    pub sessions: Sessions,
    pub changes: Changes,
    pub inbox: Inbox,
    pub feed: Feed,
    pub devices: Devices,
    pub http: Http,
    /// The server's environment variables.
    pub variables: Variables,
    /// The address that links point to, unless the settings have a public one.
    pub url: String,
    pub push_tokens: PushTokens,
}

impl Channels {
    /// Serves the channels whenever this node leads, until it is dropped. Those that are new begin after `head`.
    pub async fn run(self: Arc<Self>, cluster: Arc<Cluster>, head: u64) {
        cluster.lead(|| self.clone().serve(head)).await;
    }

    /// Runs the tasks of the declared channels, and starts and ends them as the settings and the devices change.
    async fn serve(self: Arc<Self>, mut head: u64) {
        let mut settings = self.config.changes();
        let mut devices = self.store.watch_topic(Topic::Devices);
        let mut router = TaskSet::default();
        let mut senders = TaskSet::default();
        let mut bots = TaskSet::default();
        loop {
            // This comes first, so that no task works with what is left of an earlier channel. With a full disk, the
            // channels are served all the same.
            if let Err(error) = self.follow_declarations().await {
                tracing::warn!("cannot save the list of channels: {error}");
            }
            // The targets are the notification channels in the settings, and the devices that take push messages.
            let names: Vec<_> = retry_store(|| self.targets()).await.into_keys().collect();
            // The router turns the feed's events into *deliveries*: a stored row for each notification and channel,
            // which that channel's sender then sends. One router serves all channels, and runs only if there is any.
            router.reconcile((!names.is_empty()).then_some(()), |()| notify::route(self.clone(), head));
            senders.reconcile(names.clone(), |name| notify::send_due(self.clone(), name));
            bots.reconcile(chat::BotSpec::all(&self.config.current()), |spec| chat::serve(self.clone(), spec, head));
            retry_store(|| self.forget_removed_channels(&names)).await;
            tokio::select! {
                _ = settings.changed() => {}
                _ = devices.changed() => {}
            }
            head = *self.store.watch_feed_head().borrow();
        }
    }

    /// Drops the deliveries and positions of channels that are no longer declared. One that is declared again must not
    /// be told of all that has happened meanwhile.
    async fn forget_removed_channels(&self, names: &[String]) -> Result<()> {
        let settings = self.config.current();
        let are_settings_unreadable = settings.load_error_at(&["notify"]).is_some();
        if !are_settings_unreadable {
            self.store.drop_deliveries_except(names.to_vec()).await?;
        }
        for (consumer, _) in self.store.key_values::<u64>(POSITIONS_SCOPE).await? {
            let is_wanted = match consumer.strip_prefix(chat::NAME_PREFIX) {
                Some(name) => {
                    settings.chats().any(|(known, _)| known == name)
                        || settings.load_error_at(&["chat", name]).is_some()
                }
                None => !names.is_empty() || are_settings_unreadable,
            };
            if !is_wanted {
                self.store.put_key_values([KeyValue::deletion(POSITIONS_SCOPE, &consumer)]).await?;
            }
        }
        Ok(())
    }

    /// Where a consumer stands in the feed. A new one begins at `head`.
    async fn feed_position(&self, consumer: &str, head: u64) -> Result<u64> {
        Ok(self
            .store
            .put_key_value_if_absent(KeyValue::new(POSITIONS_SCOPE, consumer, head), None)
            .await?
            .unwrap_or(head))
    }

    /// Records a channel's latest error, or that it works.
    async fn record_health(&self, channel: &str, error: Option<String>) -> Result<()> {
        if self.store.key_value(HEALTH_SCOPE, channel).await?.as_ref() != Some(&error) {
            if let Some(error) = &error {
                tracing::warn!("{channel}: {error}");
            }
            self.store.put_key_values([KeyValue::new(HEALTH_SCOPE, channel, error)]).await?;
        }
        Ok(())
    }

    /// A complete text with its secrets hidden, fit to leave the server.
    fn mask(&self, text: &str) -> String {
        let is_whole = true;
        self.sessions.mask(text, is_whole)
    }

    /// The address of a page of the web app.
    fn web_link(&self, page: &str) -> String {
        let settings = self.config.current();
        format!("{}/#/{page}", settings.server.public_url.as_deref().unwrap_or(&self.url).trim_end_matches('/'))
    }
}

fn unknown_channel(name: &str) -> Error {
    Error::NotFound { what: "channel", id: name.to_owned() }
}

/// Repeats `attempt` until it succeeds, with a pause after each failure, such as an outage of the store.
async fn retry_store<T, F: Future<Output = Result<T>>>(mut attempt: impl FnMut() -> F) -> T {
    loop {
        match attempt().await {
            Ok(done) => return done,
            Err(error) => tracing::warn!("a channel is blocked: {error}"),
        }
        tokio::time::sleep(STORE_RETRY_PAUSE).await;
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
fn escape_markup(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
