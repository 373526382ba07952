//! Session actors, recovery and timers.
//! It knows nothing of HTTP.
//!
//! This crate is internal: its API may change in any release.

pub mod actors;
mod answers;
mod blobs;
mod ciphers;
mod claude_permissions;
mod cluster;
mod devices;
mod effects;
mod entries;
mod environments;
mod error;
mod extensions;
mod feed;
mod host;
mod ids;
mod inbox;
mod keys;
mod lookout;
mod meter;
mod outside;
mod policies;
mod position;
mod processes;
mod project;
mod replay;
mod retention;
mod rule_projects;
mod schedules;
mod secrets;
mod sessions;
mod site;
mod sites;
mod transfer;
mod undo;
mod vault;
mod watchers;

use std::{ffi::OsString, sync::Arc};

pub use ciphers::Ciphers;
pub use cluster::{Cluster, Visit};
pub use devices::{Devices, TokenUse, Turned};
use drover_config::{Config, Home, LOCAL};
use drover_exec::{Executor, Local, Reserve};
use drover_models::Router;
use drover_protocol::Variables;
pub use drover_session::Refusal;
use drover_store::Store;
pub use entries::add_entry;
pub use environments::{Environments, Forwards};
pub use error::{Error, Result};
pub use extensions::{Extensions, Plugins};
pub use feed::Feed;
pub use ids::Seed;
pub use inbox::Inbox;
pub use keys::{Caller, Keys};
pub use meter::{Meter, Metered};
pub use outside::{Knock, Pass};
pub use policies::Policies;
pub use processes::Processes;
pub use schedules::{Schedules, Signature};
pub use secrets::Secrets;
pub use sessions::Sessions;
pub use transfer::Transfer;

use crate::{
    actors::Actors, effects::Surroundings, host::StoreHost, position::PositionNote, secrets::Keyring, sites::Sites,
    vault::Vault,
};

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
    /// Takes the connections that outside agents make for their model calls.
    pub knocks: tokio::sync::mpsc::Sender<Knock>,
    /// Takes the requests that other nodes pass on.
    pub visits: tokio::sync::mpsc::Sender<Visit>,
}

/// The ways in. Each is cheap to clone, and is meant to be handed out alone.
pub struct Runtime {
    pub sessions: Sessions,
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
    position: PositionNote,
}

impl Runtime {
    /// Goes on with every turn that the last server left open, unless the store is a backup.
    pub async fn start(parts: Parts) -> Result<Self> {
        let Parts { home, store, config, router, ciphers, token, variables, executor, knocks, visits } = parts;
        let position = PositionNote::check(home.path(), &store).await?;
        let cluster = Cluster::join(store.clone(), config.clone(), &ciphers, visits).await?;
        let (Ciphers { secret: cipher, salt }, watchers) = (ciphers, Arc::<watchers::Watchers>::default());
        let (program, arguments) = executor.split_first().ok_or_else(|| Error::internal("no executor was given"))?;
        let home = home.path().canonicalize().map_err(Error::internal)?;
        let reserve = Reserve::of(&home);
        reserve.refill();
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
        // Before any turn resumes, since it may need one for its key.
        let secrets = Secrets::load(store.clone(), cipher.clone(), config.clone()).await?;
        let devices = Devices::new(store.clone(), salt.clone());
        let (keys, meter) = (Keys::new(store.clone(), &token), Meter::start(store.clone()));
        let (vault, keyring) = (Vault::new(store.clone(), cipher), Arc::new(Keyring { token, variables }));
        let environments =
            Environments::new(config.clone(), secrets.clone(), keyring.clone(), store.clone(), local, running);
        let (sites, forwards) =
            (Sites { vault: vault.clone(), keyring }, Forwards::new(store.clone(), environments.clone()));
        let extensions = Extensions::start(
            home.clone(),
            store.clone(),
            environments.clone(),
            sites.clone(),
            secrets.clone(),
            &executor,
        )
        .await;
        let around = Arc::new(Surroundings {
            extensions: extensions.clone(),
            incarnation: format!("{}-{:x}", drover_protocol::SERVER, ids::random()),
            up_since: drover_protocol::Timestamp::now(),
            sessions: Default::default(),
            detached: Default::default(),
            store: store.clone(),
            router: router.clone(),
            environments: environments.clone(),
            sites: sites.clone(),
            meter: meter.clone(),
            knocks,
            home,
            salt,
        });
        let actors = Actors::start(Arc::new(StoreHost::new(around.clone(), cluster.clone())));
        let policies = Policies {
            store: store.clone(),
            environments: environments.clone(),
            sites: sites.clone(),
            extensions: extensions.clone(),
        };
        let sessions = Sessions {
            extensions: extensions.clone(),
            store: store.clone(),
            actors: actors.clone(),
            router,
            meter: meter.clone(),
            environments: environments.clone(),
            forwards: forwards.clone(),
            sites,
            reserve,
        };
        drop(around.sessions.set(sessions.clone()));
        cluster.start(&actors, around.clone(), watchers.clone(), secrets.clone(), forwards.clone());
        actors.spawn(lookout::keep(around, sessions.clone()));
        actors.spawn(position.clone().keep_writing());
        actors.spawn(environments.clone().watch());
        actors.spawn(extensions.clone().watch());
        actors.spawn(sessions.clone().keep_collecting());
        Ok(Self {
            schedules: Schedules(sessions.clone()),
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

    /// The same, and then closes all else.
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

/// How many items a page holds.
pub fn page_length(asked: Option<u32>) -> u32 {
    const USUAL: u32 = 200;
    const MOST: u32 = 1000;
    asked.unwrap_or(USUAL).clamp(1, MOST)
}
