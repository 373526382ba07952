//! Several nodes on one store. A session stays with its node for as long as that renews its lease.
//!
//! With SQLite none of this runs, and the one server leads.

mod bulletins;
mod lock;
mod mailbox;
mod orders;

use std::{collections::HashMap, sync::Arc, time::Duration};

use drover_accounts::{Ciphers, Secrets};
use drover_config::{Cipher, Config};
use drover_environments::{Environments, Forwards};
use drover_protocol::{LOCAL, Node, NodeStatus, SectionHealth, SessionId, Timestamp, VERSION};
use drover_requests::{Result, ids::random};
use drover_store::{Fate, Store, Topic};
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{Instant, sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;

use crate::{actors::Actors, watchers::Watchers};

pub use mailbox::Visit;

/// How often a lease is renewed within its length.
const RENEWALS: u32 = 5;
/// The least time between two looks for sessions to take over.
const CLAIM_PAUSE: Duration = Duration::from_millis(20);

pub struct Cluster {
    store: Store,
    config: Arc<Config>,
    cipher: Arc<Cipher>,
    salt: Arc<Cipher>,
    /// Names this process of the node.
    run: String,
    /// When this node's lead ends, unless it is renewed.
    leads_until: watch::Sender<Option<Instant>>,
    /// Another process has joined as this node.
    pub replaced: CancellationToken,
    /// Who waits for each errand that has been sent.
    waiting: Mutex<HashMap<String, oneshot::Sender<Fate>>>,
    visits: mpsc::Sender<Visit>,
    /// Held while this node has, or waits for, the lock on changes.
    changing: tokio::sync::Mutex<()>,
}

impl Cluster {
    pub(crate) async fn join(
        store: Store,
        config: Arc<Config>,
        ciphers: &Ciphers,
        visits: mpsc::Sender<Visit>,
    ) -> Result<Arc<Self>> {
        let (leads_until, replaced, waiting, changing) = Default::default();
        let (cipher, salt, run) = (ciphers.secret.clone(), ciphers.salt.clone(), format!("{:x}", random()));
        let cluster = Self { store, config, cipher, salt, run, leads_until, replaced, waiting, visits, changing };
        if cluster.store.node().is_some() {
            cluster.store.join(cluster.run.clone()).await?;
            cluster.renew().await?;
        }
        Ok(Arc::new(cluster))
    }

    pub(crate) fn start(
        self: &Arc<Self>,
        actors: &Arc<Actors>,
        environments: Arc<Environments>,
        new_jobs: Arc<tokio::sync::Notify>,
        watchers: Arc<Watchers>,
        secrets: Arc<Secrets>,
        forwards: Arc<Forwards>,
    ) {
        if self.store.node().is_some() {
            actors.spawn(self.clone().keep_lease(actors.clone()));
            actors.spawn(environments.keep_releasing());
            actors.spawn(self.clone().keep_claiming(actors.clone(), new_jobs));
            actors.spawn(self.clone().keep_mailbox(actors.clone()));
            actors.spawn(bulletins::follow_feed(self.store.clone(), actors.clone(), forwards));
            actors.spawn(bulletins::exchange(self.store.clone(), actors.clone(), watchers));
            actors.spawn(secrets.follow());
        }
    }

    /// Call it once the actors have stopped.
    pub(crate) async fn leave(&self) {
        self.waiting.lock().clear();
        if self.store.node().is_some()
            && let Err(error) = self.store.leave(self.run.clone()).await
        {
            tracing::warn!("the other nodes must wait for this one's lease to run out: {error}");
        }
    }

    /// Runs `work` whenever this node leads, and drops it when it no longer does.
    pub async fn lead<F: Future<Output = ()>>(&self, mut work: impl FnMut() -> F) {
        if self.store.node().is_none() {
            return work().await;
        }
        let mut until = self.leads_until.subscribe();
        while until.wait_for(|until| *until > Some(Instant::now())).await.map(drop).is_ok() {
            let lapse = async {
                while let Some(end) = { *until.borrow_and_update() } {
                    tokio::select! {
                        () = sleep_until(end) => break,
                        _ = until.changed() => {}
                    }
                }
            };
            tokio::select! { biased; () = lapse => {}, () = work() => return }
        }
    }

    pub async fn nodes(&self) -> Result<Vec<Node>> {
        Ok(if self.store.node().is_some() { self.store.nodes().await? } else { Vec::new() })
    }

    pub async fn add_health(&self, sections: &mut [SectionHealth]) -> Result<()> {
        let Some(store) = sections.iter_mut().find(|section| section.section == "store") else { return Ok(()) };
        let own = self.describe();
        store.errors.extend(self.cipher.check().err().map(|error| error.to_string()));
        for node in self.nodes().await?.iter().filter(|node| node.status == NodeStatus::Up && node.id != own.id) {
            let name = format!("the node {} ({})", node.id, node.host);
            store.errors.extend((!node.has_key).then(|| format!("{name} lacks the cluster's secret key")));
            store.errors.extend(
                (node.settings_hash != own.settings_hash)
                    .then(|| format!("{name} has other settings; give each node the same config.toml")),
            );
            store.notes.extend((node.version != own.version).then(|| format!("{name} runs version {}", node.version)));
        }
        Ok(())
    }

    fn describe(&self) -> Node {
        Node {
            id: self.store.node().unwrap_or_default().to_owned(),
            host: drover_exec::host_name(),
            version: VERSION.to_owned(),
            status: NodeStatus::Up,
            leads: false,
            has_key: self.cipher.check().is_ok(),
            settings_hash: self.salt.fingerprint(self.config.current().shared().as_bytes())[..12].to_owned(),
            busy: 0,
            pinned: 0,
            seen_at: Timestamp::now(),
        }
    }

    /// Says whether the lease had lapsed.
    async fn renew(&self) -> Result<bool> {
        let (asked, length) = (Instant::now(), self.config.current().store.lease);
        let lease = self.store.renew(self.run.clone(), self.describe(), length).await?;
        self.leads_until.send_replace(lease.filter(|lease| lease.leads).map(|_| asked + length));
        if lease.is_none() {
            tracing::error!(
                "another server has joined as this node; if its home is a copy of this one, delete its file `node`"
            );
            self.replaced.cancel();
        }
        Ok(lease.is_none_or(|lease| lease.had_lapsed))
    }

    async fn keep_lease(self: Arc<Self>, actors: Arc<Actors>) {
        let mut may_have_lost = false;
        loop {
            sleep(self.config.current().store.lease / RENEWALS).await;
            let renew = async {
                may_have_lost |= self.renew().await?;
                // Their next commits would be refused, but their model calls would run on until then.
                for id in actors.sessions().iter().filter(|_| may_have_lost) {
                    if self.store.session(id).await?.is_some_and(|(session, _)| self.store.is_elsewhere(&session)) {
                        actors.dismiss(id).await;
                    }
                }
                self.free_stale_lock().await
            };
            match renew.await {
                Ok(()) => may_have_lost = false,
                Err(error) => tracing::warn!("cannot renew this node's lease: {error}"),
            }
        }
    }

    async fn claim(&self, session: Option<SessionId>) -> Result<bool> {
        let environments = self.config.current().environments().fold(LOCAL.to_owned(), |all, (id, _)| all + " " + id);
        Ok(self.store.claim(session, environments).await?)
    }

    async fn keep_claiming(self: Arc<Self>, actors: Arc<Actors>, new_jobs: Arc<tokio::sync::Notify>) {
        let mut work = self.store.changes(Topic::Work);
        loop {
            let has_claimed = self.claim(None).await.unwrap_or(false);
            // Also for one that a request has claimed, or that another node has left a letter for.
            actors.look_again();
            new_jobs.notify_one();
            sleep(CLAIM_PAUSE).await;
            if !has_claimed {
                drop(work.changed().await);
            }
        }
    }
}
