//! The one registry of environments. It follows the settings, and connects to none until something needs it.
//!
//! `grace` is how long a remote executor keeps its commands running with no server connected. A [`Route`] is the way to
//! one: SSH, another program or a WebSocket. [`Secrets`] holds the stored secrets, such as an environment's token, and
//! the [`Keyring`] has the server's own variables. An executor keeps each call's result until it is *acknowledged*.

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

/// Drover's options for `ssh`. They go after the user's own, since `ssh` takes the first value of an option.
#[rustfmt::skip]
const SSH_OPTIONS: [&str; 12] = [
    "-T", "-o", "BatchMode=yes", "-o", "StrictHostKeyChecking=yes", "-o", "ConnectTimeout=20",
    "-o", "ServerAliveInterval=15", "-o", "ForwardAgent=no", "--",
];
/// The longest that a connection may take to answer a health check.
const HEALTH_TIMEOUT: Duration = Duration::from_secs(10);

/// How often a cluster's node tells executors to drop the results that have been committed.
const RELEASE_INTERVAL: Duration = Duration::from_mins(10);

/// Holds a handle on the executor of each environment in the settings.
pub struct Environments {
    config: Arc<Config>,
    secrets: Arc<Secrets>,
    keyring: Arc<Keyring>,
    store: Store,
    /// The ids of the calls that were running when the server started. On its first connection, an executor drops the
    /// results of all others.
    running: Vec<String>,
    latest: Mutex<Arc<Snapshot>>,
}

/// The settings at one moment, and a handle on the executor of each environment that they declare.
pub struct Snapshot {
    pub settings: Arc<Settings>,
    pub executors: BTreeMap<String, Executor>,
    /// The executor on the server's own machine. It is in `executors` too.
    pub local: Executor,
}

impl Snapshot {
    pub fn executor(&self, id: &str) -> Result<&Executor> {
        self.executors.get(id).ok_or_else(|| {
            let detail = match self.settings.load_error_at(&["environments", id]) {
                Some(problem) => {
                    format!("the environment {id:?} cannot be used until the settings are fixed: {problem}")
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

    /// A snapshot that includes an edit to the settings that was saved just now.
    pub async fn snapshot_after_save(&self) -> Arc<Snapshot> {
        self.config.current_after_save().await;
        self.snapshot()
    }

    /// The current settings and executors. An environment keeps its handle for as long as it is declared, so a change
    /// of address loses no call.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        let mut latest = self.latest.lock();
        let settings = self.config.current();
        if !Arc::ptr_eq(&settings, &latest.settings) {
            let mut executors = BTreeMap::from([(LOCAL.to_owned(), latest.local.clone())]);
            for (id, declared) in settings.environments() {
                let route = self.route(declared, &settings);
                let grace = settings.executor.remote_grace;
                let remote = Remote { store: self.store.id().to_owned(), environment: id.clone(), route, grace };
                let known = latest.executors.get(id).inspect(|known| known.reroute(remote.clone())).cloned();
                executors.insert(id.clone(), known.unwrap_or_else(|| self.open(remote)));
            }
            for (id, executor) in &latest.executors {
                if !executors.contains_key(id) {
                    executor.close();
                }
            }
            *latest = Arc::new(Snapshot { settings, executors, local: latest.local.clone() });
        }
        latest.clone()
    }

    /// A snapshot for the node that owns a session. Its requests carry `epoch`, so that executors refuse them once
    /// another node has taken the session over.
    pub fn snapshot_for(&self, session: &SessionId, epoch: u64) -> Arc<Snapshot> {
        let shared = self.snapshot();
        // The store has a `node` id only in a cluster.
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

    /// Makes a handle on a remote executor. Each outage is announced in the feed, until the handle is closed.
    fn open(&self, remote: Remote) -> Executor {
        let store = self.store.clone();
        let environment = remote.environment.clone();
        // The executor drops its results for all calls but those listed. In a cluster it gets no list and drops none,
        // since an unknown call may be another node's.
        let executor = Executor::remote(remote, self.store.node().is_none().then(|| self.running.clone()));
        let watched = executor.clone();
        tokio::spawn(async move {
            while let Some(Status::Failed(error)) = watched.wait_for(|status| matches!(status, Status::Failed(_))).await
            {
                let failed = EnvironmentFailed { environment: environment.clone(), error };
                if let Err(error) = store.append_global_event(Timestamp::now(), failed.into()).await {
                    tracing::warn!("cannot record that {environment} failed: {error}");
                }
                watched.wait_for(|status| *status == Status::Ready).await;
            }
        });
        executor
    }

    /// How to reach an environment: by WebSocket, by SSH or through a command.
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
        let variables = self.keyring.variables_without_keys(settings);
        Route::Program(Program {
            words,
            // `ssh` hands its further arguments to a shell as one line.
            joins_arguments: declared.ssh.is_some(),
            variables,
            // The build of Drover to copy to the other machine, if not the one that is running.
            binary: declared.binary.clone(),
        })
    }

    /// A background task that follows the settings, and checks that each connection still answers.
    pub async fn watch(self: Arc<Self>) {
        let mut changes = self.config.changes();
        loop {
            let snapshot = self.snapshot();
            let interval = snapshot.settings.executor.health;
            tokio::select! {
                _ = changes.changed() => {}
                () = tokio::time::sleep(interval), if !interval.is_zero() => {
                    let timeout = HEALTH_TIMEOUT.min(interval.max(HEALTH_TIMEOUT / 5));
                    join_all(snapshot.executors.values().map(|executor| executor.check_health(timeout))).await;
                }
            }
        }
    }

    /// Whether other nodes use these environments too.
    pub fn are_shared(&self) -> bool {
        self.store.node().is_some()
    }

    /// A background task for a cluster. It has executors drop the results whose acknowledgements were lost. A single
    /// server does that when it starts.
    pub async fn keep_releasing_results(self: Arc<Self>) {
        loop {
            tokio::time::sleep(RELEASE_INTERVAL).await;
            for executor in self.snapshot().executors.values() {
                // The executor is asked first. A call is in the log before it starts, so one that the executor has and
                // the log no longer shows as running has ended.
                let (Ok(held), Ok(running)) =
                    (executor.unacknowledged_effects().await, self.store.running_calls().await)
                else {
                    continue;
                };
                for effect in held.iter().filter(|effect| running.iter().all(|call| call.as_str() != effect.id)) {
                    drop(executor.acknowledge(effect).await);
                }
            }
        }
    }

    /// Closes all connections. The commands in the environments keep running.
    pub fn close(&self) {
        self.snapshot().executors.values().for_each(Executor::close);
    }
}
