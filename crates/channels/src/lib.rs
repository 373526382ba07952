//! Notifications and chat, as consumers of the feed.
//! It knows nothing of how turns run.
//!
//! This crate is internal: its API may change in any release.

mod chat;
mod crew;
mod fault;
mod manage;
mod notify;

use std::{sync::Arc, time::Duration};

use drover_config::{Cipher, Config};
use drover_models::Http;
use drover_protocol::Variables;
use drover_runtime::{Cluster, Devices, Error, Feed, Inbox, Result, Sessions};
use drover_store::{Memo, Store, Topic};

use crate::crew::Crew;

/// How long to leave a failing store alone.
const STORE_PAUSE: Duration = Duration::from_secs(1);
/// The scope of the memos that hold each consumer's position in the feed.
const POSITIONS: &str = "positions";
/// The same for each channel's latest error, which is null if it works.
const HEALTH: &str = "health";
/// Follows a chat's name there, for its posting as apart from its connection.
const POSTING: &str = " posting";
/// How many events that lead to nothing a consumer may have to read again after a restart.
const MAX_UNSAVED: u64 = 1000;

pub struct Channels {
    pub store: Store,
    pub config: Arc<Config>,
    pub cipher: Arc<Cipher>,
    pub sessions: Sessions,
    pub inbox: Inbox,
    pub feed: Feed,
    pub devices: Devices,
    pub http: Http,
    /// The server's own.
    pub variables: Variables,
    /// For links, unless the settings have a public one.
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
        let (mut sorter, mut couriers, mut bots) = (Crew::default(), Crew::default(), Crew::default());
        loop {
            let names: Vec<_> = persist(|| self.targets()).await.into_keys().collect();
            sorter.keep(names.first().map(|_| ()), |()| notify::sort(self.clone(), head));
            couriers.keep(names.clone(), |name| notify::carry(self.clone(), name));
            bots.keep(chat::Plan::all(&self.config.current()), |plan| chat::serve(self.clone(), plan, head));
            persist(|| self.forget_all_but(&names)).await;
            tokio::select! {
                _ = settings.changed() => {}

                _ = devices.changed() => {}
            }
            head = *self.store.watch().borrow();
        }
    }

    /// A channel that is declared again must not be told of all that has happened meanwhile.
    async fn forget_all_but(&self, names: &[String]) -> Result<()> {
        let settings = self.config.current();
        let is_unclear = settings.lost(&["notify"]).is_some();
        if !is_unclear {
            self.store.keep_deliveries(names.to_vec()).await?;
        }
        for (consumer, _) in self.store.memos::<u64>(POSITIONS).await? {
            let is_wanted = match consumer.strip_prefix(chat::PREFIX) {
                Some(name) => {
                    settings.chats().any(|(known, _)| known == name) || settings.lost(&["chat", name]).is_some()
                }
                None => !names.is_empty() || is_unclear,
            };
            if !is_wanted {
                self.store.remember([Memo::gone(POSITIONS, &consumer)]).await?;
            }
        }
        Ok(())
    }

    async fn position(&self, consumer: &str, head: u64) -> Result<u64> {
        Ok(self.store.remember_once(Memo::new(POSITIONS, consumer, head), None).await?.unwrap_or(head))
    }

    async fn report(&self, channel: &str, error: Option<String>) -> Result<()> {
        if self.store.memo(HEALTH, channel).await?.as_ref() != Some(&error) {
            error.iter().for_each(|error| tracing::warn!("{channel}: {error}"));
            self.store.remember([Memo::new(HEALTH, channel, error)]).await?;
        }
        Ok(())
    }

    /// To a page of the web app.
    fn link(&self, page: &str) -> String {
        let settings = self.config.current();
        format!("{}/#/{page}", settings.server.public_url.as_deref().unwrap_or(&self.url).trim_end_matches('/'))
    }
}

fn unknown_channel(name: &str) -> Error {
    Error::NotFound { what: "channel", id: name.to_owned() }
}

/// Tries until the store lets it succeed.
async fn persist<T, F: Future<Output = Result<T>>>(mut attempt: impl FnMut() -> F) -> T {
    loop {
        match attempt().await {
            Ok(done) => return done,
            Err(error) => tracing::warn!("a channel is held up: {error}"),
        }
        tokio::time::sleep(STORE_PAUSE).await;
    }
}

/// At most about `bytes` of it, with no character that a screen would obey.
fn excerpt(text: &str, bytes: usize) -> String {
    let text = text.trim();
    let cut = text.floor_char_boundary(bytes);
    let shown = text[..cut]
        .chars()
        .filter(|letter| *letter != '\r')
        .map(|letter| if drover_protocol::is_unseen(letter) { '?' } else { letter });
    shown.chain((cut < text.len()).then_some('…')).collect()
}

/// For Telegram, Slack and desktops, which all read these three as markup.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
