//! The one registry of environments. It follows the settings, and connects to none until something needs it.

mod manage;
mod roots;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use drover_accounts::Secrets;
use drover_config::{Config, KeySource, LOCAL, Settings};
use drover_exec::{Executor, Program, Remote, Route, Status};
use drover_protocol::{EnvironmentFailed, SessionId, Timestamp};
use drover_requests::{Error, Result};
use drover_store::Store;
use futures_util::future::join_all;
use parking_lot::Mutex;

use crate::keyring::Keyring;

/// After the user's own arguments, since `ssh` takes the first value that it is given for an option.
#[rustfmt::skip]
const SSH_OPTIONS: [&str; 12] = [
    "-T", "-o", "BatchMode=yes", "-o", "StrictHostKeyChecking=yes", "-o", "ConnectTimeout=20",
    "-o", "ServerAliveInterval=15", "-o", "ForwardAgent=no", "--",
];
/// For a link to answer the health sweep.
const TIMEOUT: Duration = Duration::from_secs(10);

const RELEASE_INTERVAL: Duration = Duration::from_mins(10);

pub struct Environments {
    config: Arc<Config>,
    secrets: Arc<Secrets>,
    keyring: Arc<Keyring>,
    store: Store,
    /// The calls that were running when the server started. An executor's first link releases all others.
    running: Vec<String>,
    latest: Mutex<Arc<Snapshot>>,
}

/// The settings at one moment, and a handle for each environment that they declare.
pub struct Snapshot {
    pub settings: Arc<Settings>,
    pub executors: BTreeMap<String, Executor>,
    pub local: Executor,
}

impl Snapshot {
    pub fn executor(&self, id: &str) -> Result<&Executor> {
        self.executors.get(id).ok_or_else(|| {
            let detail = match self.settings.lost(&["environments", id]) {
                Some(problem) => {
                    format!("the environment {id:?} cannot be used until the settings are mended: {problem}")
                }
                None => format!(
                    "unknown environment {id:?}; use {}",
                    self.executors.keys().cloned().collect::<Vec<_>>().join(", ")
                ),
            };
            Error::invalid("unknown_environment", detail)
        })
    }
}

impl Environments {
    pub fn new(
        config: Arc<Config>,
        secrets: Arc<Secrets>,
        keyring: Arc<Keyring>,
        store: Store,
        local: Executor,
        running: Vec<String>,
    ) -> Arc<Self> {
        let latest = Arc::new(Snapshot { settings: Arc::default(), executors: BTreeMap::new(), local }).into();
        Arc::new(Self { config, secrets, keyring, store, running, latest })
    }

    /// With an edit to the settings that was saved just now.
    pub async fn fresh(&self) -> Arc<Snapshot> {
        self.config.fresh().await;
        self.snapshot()
    }

    /// An environment keeps its handle for as long as it is declared, so a change of address loses no call.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        let mut latest = self.latest.lock();
        let settings = self.config.current();
        if !Arc::ptr_eq(&settings, &latest.settings) {
            let mut executors = BTreeMap::from([(LOCAL.to_owned(), latest.local.clone())]);
            for (id, declared) in settings.environments() {
                let (route, grace) = (self.route(declared, &settings), settings.executor.remote_grace);
                let remote = Remote { store: self.store.id().to_owned(), environment: id.clone(), route, grace };
                let known = latest.executors.get(id).inspect(|known| known.reroute(remote.clone())).cloned();
                executors.insert(id.clone(), known.unwrap_or_else(|| self.open(remote)));
            }
            latest.executors.iter().filter(|(id, _)| !executors.contains_key(*id)).for_each(|(_, gone)| gone.close());
            *latest = Arc::new(Snapshot { settings, executors, local: latest.local.clone() });
        }
        latest.clone()
    }

    /// For a session's owner, whom executors stop obeying once it has a later one.
    pub fn snapshot_for(&self, session: &SessionId, epoch: u64) -> Arc<Snapshot> {
        let shared = self.snapshot();
        if self.store.node().is_none() {
            return shared;
        }
        let executors =
            shared.executors.iter().map(|(id, executor)| (id.clone(), executor.as_owner(session.as_str(), epoch)));
        Arc::new(Snapshot {
            settings: shared.settings.clone(),
            executors: executors.collect(),
            local: shared.local.clone(),
        })
    }

    /// A new handle, whose outages are told to the feed until it is closed.
    fn open(&self, remote: Remote) -> Executor {
        let (store, environment) = (self.store.clone(), remote.environment.clone());
        // In a cluster, the others may be another node's.
        let executor = Executor::remote(remote, self.store.node().is_none().then(|| self.running.clone()));
        let watched = executor.clone();
        tokio::spawn(async move {
            while let Some(Status::Failed(error)) = watched.wait_for(|status| matches!(status, Status::Failed(_))).await
            {
                let failed = EnvironmentFailed { environment: environment.clone(), error };
                if let Err(error) = store.announce(Timestamp::now(), failed.into()).await {
                    tracing::warn!("cannot record that {environment} has failed: {error}");
                }
                watched.wait_for(|status| *status == Status::Ready).await;
            }
        });
        executor
    }

    fn route(&self, declared: &drover_config::Environment, settings: &Settings) -> Route {
        if let Some(url) = &declared.url {
            let token =
                declared.token_secret.as_deref().and_then(|name| settings.key(&KeySource::Secret(name.to_owned())));
            let Some(token) = token else {
                return Route::Broken(
                    "it has no token; store it with `drover secrets set`, and name it in token_secret".into(),
                );
            };
            return Route::WebSocket {
                url: url.to_string(),
                token: token.to_owned(),
                fingerprint: declared.fingerprint.clone(),
            };
        }
        let words = match &declared.ssh {
            Some(destination) => {
                let own = declared.ssh_args.iter().map(String::as_str);
                ["ssh"].into_iter().chain(own).chain(SSH_OPTIONS).chain([&**destination]).map(str::to_owned).collect()
            }
            None => declared.command.clone(),
        };
        let variables = self.keyring.keyless(settings);
        Route::Program(Program { words, joins: declared.ssh.is_some(), variables, binary: declared.binary.clone() })
    }

    /// Follows the settings, and sweeps the links for any that has stopped answering.
    pub async fn watch(self: Arc<Self>) {
        let mut changes = self.config.changes();
        loop {
            let snapshot = self.snapshot();
            let interval = snapshot.settings.executor.health;
            tokio::select! {
                _ = changes.changed() => {}
                () = tokio::time::sleep(interval), if !interval.is_zero() => {
                    let timeout = TIMEOUT.min(interval.max(TIMEOUT / 5));
                    join_all(snapshot.executors.values().map(|executor| executor.check_health(timeout))).await;
                }
            }
        }
    }

    pub fn are_shared(&self) -> bool {
        self.store.node().is_some()
    }

    /// For a cluster, where no node's start can release the results whose acknowledgements were lost.
    pub async fn keep_releasing(self: Arc<Self>) {
        loop {
            tokio::time::sleep(RELEASE_INTERVAL).await;
            for executor in self.snapshot().executors.values() {
                // In this order, since a call is in the log before it starts.
                let (Ok(held), Ok(running)) = (executor.held().await, self.store.running_calls().await) else {
                    continue;
                };
                for effect in held.iter().filter(|effect| running.iter().all(|call| call.as_str() != effect.id)) {
                    drop(executor.acknowledge(effect).await);
                }
            }
        }
    }

    /// What runs in them runs on.
    pub fn close(&self) {
        self.snapshot().executors.values().for_each(Executor::close);
    }
}
