//! Several nodes on one store. A session stays with its node for as long as that renews its lease.
//!
//! With SQLite none of this runs, and the one server leads.
//!
//! One node at a time leads: it does the work that must be done only once, such as sending notifications.
//!
//! `forwards` are ports that are forwarded out of sessions' sandboxes, and `watchers` records who follows which session
//! live. `new_jobs` wakes the task that waits for jobs to exit.

mod lock;
mod presence;
mod rpc;
mod rpc_server;
mod submissions;

use std::{collections::HashMap, sync::Arc, time::Duration};

use drover_accounts::{Ciphers, Secrets};
use drover_config::{Cipher, Config};
use drover_environments::{Environments, Forwards};
use drover_protocol::{LOCAL, Node, NodeStatus, SectionHealth, SessionId, Timestamp, VERSION};
use drover_requests::{Result, ids::random};
use drover_store::{RpcResult, Store, Topic};
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{Instant, sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;

use crate::{actors::Actors, watchers::Watchers};

pub use rpc::NodeRequest;

/// How often a lease is renewed within its length.
const RENEWALS: u32 = 5;
/// The least time between two looks for sessions to take over.
const CLAIM_PAUSE: Duration = Duration::from_millis(20);

/// This node's membership of the cluster: its lease, and its calls to other nodes.
pub struct Cluster {
    store: Store,
    config: Arc<Config>,
    /// Encrypts the requests between nodes that hold secrets.
    cipher: Arc<Cipher>,
    /// The key for the hash of the settings.
    hash_key: Arc<Cipher>,
    /// Identifies this process among those that have run as this node.
    process_id: String,
    /// When this node's lead ends, unless it is renewed.
    leads_until: watch::Sender<Option<Instant>>,
    /// Cancelled when another process has joined as this node.
    pub replaced: CancellationToken,
    /// The callers that wait for another node's answer, by the id of their call.
    waiting: Mutex<HashMap<String, oneshot::Sender<RpcResult>>>,
    /// Hands the API requests from other nodes to the HTTP server.
    node_requests: mpsc::Sender<NodeRequest>,
    /// Held while this node has, or waits for, the cluster's lock on changes that every node applies to its own home.
    changing: tokio::sync::Mutex<()>,
}

impl Cluster {
    /// Registers this process as a node, and takes its first lease.
    pub(crate) async fn join(
        store: Store,
        config: Arc<Config>,
        ciphers: &Ciphers,
        node_requests: mpsc::Sender<NodeRequest>,
    ) -> Result<Arc<Self>> {
        let cluster = Self {
            store,
            config,
            cipher: ciphers.secret.clone(),
            hash_key: ciphers.hash_key.clone(),
            process_id: format!("{:x}", random()),
            leads_until: watch::Sender::default(),
            replaced: CancellationToken::new(),
            waiting: Mutex::default(),
            node_requests,
            changing: tokio::sync::Mutex::default(),
        };
        if cluster.store.node().is_some() {
            cluster.store.join(cluster.process_id.clone()).await?;
            cluster.renew().await?;
        }
        Ok(Arc::new(cluster))
    }

    /// Starts the cluster's background tasks.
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
            actors.spawn(environments.keep_releasing_results());
            actors.spawn(self.clone().keep_claiming(actors.clone(), new_jobs));
            actors.spawn(self.clone().serve_calls(actors.clone()));
            actors.spawn(presence::follow_feed(self.store.clone(), actors.clone(), forwards));
            actors.spawn(presence::exchange(self.store.clone(), actors.clone(), watchers));
            actors.spawn(secrets.reload_on_change());
        }
    }

    /// Gives up the lease, so that other nodes take over at once. Call it once the actors have stopped.
    pub(crate) async fn leave(&self) {
        self.waiting.lock().clear();
        if self.store.node().is_some()
            && let Err(error) = self.store.leave(self.process_id.clone()).await
        {
            tracing::warn!("the other nodes must wait for this one's lease to expire: {error}");
        }
    }

    /// Runs `work` whenever this node leads, and drops it when it no longer does.
    pub async fn lead<F: Future<Output = ()>>(&self, mut work: impl FnMut() -> F) {
        // `node` is this node's id, and is `None` if the store is not shared with other nodes.
        if self.store.node().is_none() {
            return work().await;
        }
        let mut until = self.leads_until.subscribe();
        while until.wait_for(|until| *until > Some(Instant::now())).await.map(drop).is_ok() {
            let lead_ends = async {
                while let Some(end) = { *until.borrow_and_update() } {
                    tokio::select! {
                        () = sleep_until(end) => break,
                        _ = until.changed() => {}
                    }
                }
            };
            tokio::select! { biased; () = lead_ends => {}, () = work() => return }
        }
    }

    pub async fn nodes(&self) -> Result<Vec<Node>> {
        Ok(if self.store.node().is_some() { self.store.nodes().await? } else { Vec::new() })
    }

    /// Adds the differences between nodes to the health of the section `store`.
    pub async fn add_health(&self, sections: &mut [SectionHealth]) -> Result<()> {
        let Some(store) = sections.iter_mut().find(|section| section.section == "store") else { return Ok(()) };
        let own = self.describe();
        store.errors.extend(self.cipher.ensure_enabled().err().map(|error| error.to_string()));
        for node in self.nodes().await?.iter().filter(|node| node.status == NodeStatus::Up && node.id != own.id) {
            let name = format!("the node {} ({})", node.id, node.host);
            if !node.has_key {
                store.errors.push(format!("{name} does not have the cluster's secret key"));
            }
            if node.settings_hash != own.settings_hash {
                store.errors.push(format!("{name} has different settings; give each node the same config.toml"));
            }
            if node.version != own.version {
                store.notes.push(format!("{name} runs version {}", node.version));
            }
        }
        Ok(())
    }

    /// This node's row in the list of nodes.
    fn describe(&self) -> Node {
        Node {
            id: self.store.node().unwrap_or_default().to_owned(),
            host: drover_exec::host_name(),
            version: VERSION.to_owned(),
            status: NodeStatus::Up,
            leads: false,
            has_key: self.cipher.ensure_enabled().is_ok(),
            settings_hash: self.hash_key.fingerprint(self.config.current().cluster_wide_text().as_bytes())[..12]
                .to_owned(),
            busy: 0,
            pinned: 0,
            seen_at: Timestamp::now(),
        }
    }

    /// Renews this node's lease. Returns whether it had run out.
    async fn renew(&self) -> Result<bool> {
        let asked = Instant::now();
        let length = self.config.current().store.lease;
        let lease = self.store.renew(self.process_id.clone(), self.describe(), length).await?;
        self.leads_until.send_replace(lease.filter(|lease| lease.leads).map(|_| asked + length));
        if lease.is_none() {
            tracing::error!(
                "another server has joined as this node; if its home is a copy of this one, delete its file `node`"
            );
            self.replaced.cancel();
        }
        Ok(lease.is_none_or(|lease| lease.had_lapsed))
    }

    /// A background task that renews the lease.
    async fn keep_lease(self: Arc<Self>, actors: Arc<Actors>) {
        let mut may_have_lost = false;
        loop {
            sleep(self.config.current().store.lease / RENEWALS).await;
            let renew = async {
                may_have_lost |= self.renew().await?;
                // Stop the actors of sessions that another node has taken. Their next commits would be refused, but
                // their model calls would run on until then.
                if may_have_lost {
                    for id in &actors.sessions() {
                        if self.store.session(id).await?.is_some_and(|(session, _)| self.store.is_elsewhere(&session)) {
                            actors.abort_actor(id).await;
                        }
                    }
                }
                // The lock on changes may be left over from an earlier process of this node, or from a failed release.
                self.free_stale_lock().await
            };
            match renew.await {
                Ok(()) => may_have_lost = false,
                Err(error) => tracing::warn!("cannot renew this node's lease: {error}"),
            }
        }
    }

    /// Takes over one session, or with `None` any, whose node has lost its lease. Returns whether it has taken any.
    async fn claim(&self, session: Option<SessionId>) -> Result<bool> {
        let environments = self.config.current().environments().fold(LOCAL.to_owned(), |all, (id, _)| all + " " + id);
        Ok(self.store.claim(session, environments).await?)
    }

    /// A background task that takes over the sessions of lost nodes.
    async fn keep_claiming(self: Arc<Self>, actors: Arc<Actors>, new_jobs: Arc<tokio::sync::Notify>) {
        let mut work = self.store.watch_topic(Topic::Work);
        loop {
            let has_claimed = self.claim(None).await.unwrap_or(false);
            // Look for work even if nothing was claimed here: a request may have claimed a session, or another node may
            // have sent one a message.
            actors.recheck_wakeups();
            new_jobs.notify_one();
            sleep(CLAIM_PAUSE).await;
            if !has_claimed {
                drop(work.changed().await);
            }
        }
    }
}
