//! The leading node's tasks that read the forges. A *forge* is GitHub, GitLab or Gitea.
//!
//! The *follower* tells each change what has happened to its pull request. The *watcher* starts sessions for issues.
//! Both poll, so they need no public address, and neither writes to a forge. A webhook only hastens the next poll.

#[cfg(test)]
mod fake_forge;
mod follower;
mod pacing;
mod people;
mod watcher;

use std::{convert::Infallible, sync::Arc, time::Duration};

use drover_config::Config;
use drover_effects::{ForgeAccess, Services};
use drover_models::Router;
use drover_protocol::SectionHealth;
use drover_requests::{Result, ids::random};
use drover_store::{KeyValue, Topic};
use tokio::sync::watch;

use self::pacing::{Pacer, Webhooks};
use crate::{cluster::Cluster, sessions::Sessions};

/// The scope of the key-value rows that name each forge's latest webhook. So a webhook may come to any node.
const WEBHOOKS_SCOPE: &str = "forge webhooks";
/// How long to leave a failing store alone.
const STORE_RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Follows pull requests and watches issues.
#[derive(Clone)]
pub struct ForgeMonitor {
    sessions: Sessions,
    access: ForgeAccess,
    router: Arc<Router>,
    config: Arc<Config>,
    webhooks: watch::Sender<Webhooks>,
}

impl ForgeMonitor {
    /// Starts the tasks, which run whenever this node leads.
    pub(crate) fn start(sessions: Sessions, services: &Services, config: Arc<Config>, cluster: Arc<Cluster>) -> Self {
        let monitor = Self {
            sessions,
            access: services.forges.clone(),
            router: services.router.clone(),
            config,
            webhooks: watch::Sender::default(),
        };
        let leader = monitor.clone();
        monitor.sessions.actors.spawn(async move {
            let lead = || async {
                tokio::join!(follower::run(&leader), watcher::run(&leader), leader.relay_webhooks());
            };
            cluster.lead(lead).await;
        });
        monitor
    }

    /// Has this forge polled soon, whatever its `poll_seconds`.
    pub async fn hasten(&self, forge: &str) -> Result<()> {
        let webhook = KeyValue::new(WEBHOOKS_SCOPE, forge, format!("{:x}", random()));
        Ok(self.sessions.store.put_key_values([webhook]).await?)
    }

    /// Adds the problems of the watches to the health of the section `forges`.
    pub async fn add_health(&self, sections: &mut [SectionHealth]) -> Result<()> {
        match sections.iter_mut().find(|section| section.section == "forges") {
            Some(section) => watcher::add_health(self, section).await,
            None => Ok(()),
        }
    }

    /// Hands the stored webhooks on to the tasks that poll.
    async fn relay_webhooks(&self) -> Infallible {
        let store = &self.sessions.store;
        let mut hints = store.watch_topic(Topic::KeyValues);
        loop {
            let rows = store.key_values(WEBHOOKS_SCOPE).await;
            let has_failed = rows.is_err();
            if let Ok(rows) = rows {
                let latest = Webhooks::from_iter(rows);
                if *self.webhooks.borrow() != latest {
                    self.webhooks.send_replace(latest);
                }
            }
            wait_for_hint(&mut hints, has_failed).await;
        }
    }

    fn pacer(&self, forge: &str) -> Pacer {
        Pacer::new(forge, self.config.changes(), self.webhooks.subscribe())
    }

    /// A function that hides the known secrets in a text.
    fn masker(&self) -> impl Fn(&str) -> String + Send + Sync + use<> {
        let masker = self.sessions.workspaces.known_secrets(&self.config.current()).apply(None).masker;
        move |text| masker.mask(text)
    }
}

/// Waits until something should be read again: for its next hint, or after a failed read for a moment.
async fn wait_for_hint<T>(hints: &mut watch::Receiver<T>, has_failed: bool) {
    if has_failed {
        tokio::time::sleep(STORE_RETRY_PAUSE).await;
    } else if hints.changed().await.is_err() {
        // No more hints will come.
        std::future::pending::<()>().await;
    }
}

/// The start of a text, at most `max_bytes` long, and a mark if more followed.
fn start_of(text: &str, max_bytes: usize) -> String {
    let end = text.floor_char_boundary(max_bytes);
    if end < text.len() { format!("{}\n[The rest is left out.]", &text[..end]) } else { text.to_owned() }
}
