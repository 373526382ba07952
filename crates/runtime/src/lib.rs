//! The actors that drive sessions and schedules, and the requests that go through them: messages, answers, rewinds, forks.
//! It knows nothing of HTTP, nor of how a model or a tool is called.
//!
//! This crate is internal: its API may change in any release.
//!
//! The [`Reserve`] is disk space that is held back for when the disk is full. `forwards` are ports that are forwarded
//! out of sandboxes. An executor's `grace` is how long it runs on with no server, and `release_except` has it drop the
//! results of all other calls. `keep_collecting` removes old data.

pub mod actors;
mod answers;
mod changes;
mod cluster;
mod control;
mod exit_watcher;
mod feed;
mod forges;
mod host;
mod host_watcher;
mod inbox;
mod old_runs;
mod policies;
mod position;
mod schedules;
mod sessions;
mod task_set;
mod transfer;
mod watchers;

use std::{ffi::OsString, sync::Arc};

pub use changes::{Changes, next_to_land};
pub use cluster::{Cluster, NodeRequest};
use drover_accounts::Vault;
pub use drover_accounts::{
    Caller, Ciphers, Devices, Keys, Meter, MeteredReply, Providers, Secrets, SignInRefusal, TokenUse, add_entry,
    find_entry, remove_entry, update_entry,
};
use drover_config::{Config, Home, LOCAL};
pub use drover_effects::{AgentCredential, TunnelConnection};
use drover_effects::{ForgeAccess, Services, replay::SessionFinder};
pub use drover_environments::{Environments, Forwards, Processes};
use drover_environments::{Keyring, Workspaces};
use drover_exec::{Executor, Local, Reserve};
pub use drover_extensions::{Extensions, Plugins, delete_unused_logins};
use drover_models::Router;
use drover_protocol::Variables;
pub use drover_requests::{Error, Result, Seed, limits::page_length};
pub use drover_session::Refusal;
use drover_store::Store;
pub use feed::Feed;
pub use forges::ForgeMonitor;
pub use inbox::Inbox;
pub use policies::Policies;
pub use schedules::{Credential, Schedules, WebhookDelivery, WebhookOutcome};
pub use sessions::Sessions;
pub use task_set::TaskSet;
use tokio::sync::Notify;
pub use transfer::Transfer;

use crate::{actors::Actors, host::StoreHost, position::PositionNote};

/// What a runtime is made from.
pub struct Parts {
    pub home: Home,
    pub store: Store,
    pub config: Arc<Config>,
    pub router: Arc<Router>,
    pub ciphers: Ciphers,
    /// The owner's token, so that it can be kept from commands and out of their output.
    pub token: String,
    /// The server's own variables.
    pub variables: Variables,
    /// A command line that leads to `drover_exec::main`.
    pub executor: Vec<OsString>,
    /// Takes the connections that external agents make for their model calls.
    pub tunnel_connections: tokio::sync::mpsc::Sender<TunnelConnection>,
    /// Takes the requests that other nodes pass on.
    pub node_requests: tokio::sync::mpsc::Sender<NodeRequest>,
}

/// The services that the server's routes call. Each is cheap to clone, and is meant to be handed out alone.
pub struct Runtime {
    pub sessions: Sessions,
    pub changes: Changes,
    pub forges: ForgeMonitor,
    pub schedules: Schedules,
    pub inbox: Inbox,
    pub feed: Feed,
    pub transfer: Transfer,
    pub processes: Processes,
    pub policies: Policies,
    pub environments: Arc<Environments>,
    pub extensions: Arc<Extensions>,
    pub forwards: Arc<Forwards>,
    pub actors: Arc<Actors>,
    pub cluster: Arc<Cluster>,
    pub keys: Arc<Keys>,
    pub devices: Devices,
    pub meter: Arc<Meter>,
    pub secrets: Arc<Secrets>,
    /// The file that records how far the store has come, by which a restored backup is detected.
    position: PositionNote,
}

impl Runtime {
    /// Starts all services. It goes on with every turn that the last server left open, unless the store is a backup.
    pub async fn start(parts: Parts) -> Result<Self> {
        let Parts {
            home,
            store,
            config,
            router,
            ciphers,
            token,
            variables,
            executor,
            tunnel_connections,
            node_requests,
        } = parts;
        let position = PositionNote::check(home.path(), &store).await?;
        let cluster = Cluster::join(store.clone(), config.clone(), &ciphers, node_requests).await?;
        let Ciphers { secret: cipher, hash_key } = ciphers;
        let watchers = Arc::<watchers::Watchers>::default();
        let (program, arguments) = executor.split_first().ok_or_else(|| Error::internal("no executor was given"))?;
        let home = home.path().canonicalize().map_err(Error::internal)?;
        Reserve::of(&home).refill();
        let local = Executor::local(Local {
            home: home.clone(),
            store: store.id().to_owned(),
            environment: LOCAL.to_owned(),
            program: program.into(),
            arguments: arguments.to_vec(),
            variables: Vec::from_iter(variables.get("HOME").map(|home| ("HOME".into(), home.into()))),
            grace: config.current().executor.grace,
        });
        // A crash between a result's commit and its acknowledgement leaves the executor holding it.
        let mut running: Vec<_> = store.running_calls().await?.iter().map(ToString::to_string).collect();
        if position.was_restored {
            // Their turns are about to be ended.
            running.clear();
        }
        if let Err(error) = local.release_except(running.clone()).await {
            tracing::warn!("{error}");
        }
        // Load the secrets before any turn resumes, since a provider's key may be among them.
        let secrets = Secrets::load(store.clone(), cipher.clone(), config.clone()).await?;
        let devices = Devices::new(store.clone(), hash_key.clone());
        let keys = Keys::new(store.clone(), &token);
        let meter = Meter::start(store.clone());
        let vault = Vault::new(store.clone(), cipher);
        let keyring = Arc::new(Keyring { token, variables });
        let environments =
            Environments::new(config.clone(), secrets.clone(), keyring.clone(), store.clone(), local, running);
        let forges = ForgeAccess::new(keyring.clone());
        let workspaces = Workspaces { vault: vault.clone(), keyring };
        let forwards = Forwards::new(store.clone(), environments.clone());
        let extensions = Extensions::start(
            home.clone(),
            store.clone(),
            environments.clone(),
            workspaces.clone(),
            Box::new(SessionFinder(store.clone())),
            secrets.clone(),
            &executor,
        )
        .await;
        let services = Arc::new(Services {
            extensions: extensions.clone(),
            incarnation: format!("{}-{:x}", drover_protocol::SERVER, drover_requests::ids::random()),
            up_since: drover_protocol::Timestamp::now(),
            store: store.clone(),
            router,
            forges,
            environments: environments.clone(),
            workspaces: workspaces.clone(),
            meter: meter.clone(),
            gateway_connections: tunnel_connections,
            home,
            hash_key,
        });
        let new_jobs = Arc::new(Notify::new());
        let actors = Actors::start(Arc::new(StoreHost {
            store: store.clone(),
            services: services.clone(),
            cluster: cluster.clone(),
            forwards: forwards.clone(),
            new_jobs: new_jobs.clone(),
        }));
        let policies = Policies {
            store: store.clone(),
            environments: environments.clone(),
            workspaces: workspaces.clone(),
            extensions: extensions.clone(),
        };
        let sessions = Sessions::new(&services, actors.clone(), forwards.clone());
        cluster.start(
            &actors,
            environments.clone(),
            new_jobs.clone(),
            watchers.clone(),
            secrets.clone(),
            forwards.clone(),
        );
        actors.spawn(exit_watcher::watch(sessions.clone(), new_jobs));
        actors.spawn(host_watcher::watch(sessions.clone(), config.clone()));
        actors.spawn(position.clone().keep_writing());
        actors.spawn(environments.clone().watch());
        actors.spawn(extensions.clone().watch());
        actors.spawn(sessions.clone().keep_collecting());
        Ok(Self {
            changes: Changes::start(sessions.clone(), &cluster).await?,
            forges: ForgeMonitor::start(sessions.clone(), &services, config.clone(), cluster.clone()),
            schedules: Schedules { sessions: sessions.clone() },
            inbox: Inbox::new(store.clone(), actors.clone(), vault),
            feed: Feed::new(store.clone(), actors.clone(), watchers),
            cluster,
            processes: Processes::new(environments.clone(), store.node()),
            transfer: Transfer::new(store, config),
            sessions,
            policies,
            environments,
            extensions,
            forwards,
            actors,
            keys,
            devices,
            meter,
            secrets,
            position,
        })
    }

    /// Leaves every open turn for the next start or another node, and the executors' commands running.
    pub async fn hand_over(&self) {
        self.actors.stop().await;
        self.cluster.leave().await;
    }

    /// Hands over, and then closes all else.
    pub async fn stop(&self) {
        self.hand_over().await;
        self.environments.close();
        self.meter.stop().await;
        self.position.write();
    }
}

/// On a full disk, frees enough for the store to open, so that what fills it can be deleted.
pub fn make_room_to_start(home: &Home) {
    Reserve::of(home.path()).release(Reserve::PART);
}
