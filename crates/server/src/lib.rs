//! The routes, the gateway and their authentication. Handlers are thin.
//! It knows nothing of SQL.
//!
//! This crate is internal: its API may change in any release.

mod access;
mod activity;
mod api;
mod connections;
mod entry;
mod extract;
mod gateway;
mod home_lock;
mod host_check;
mod idempotency;
mod nodes;
mod problem;
mod request_span;
mod route_rules;
mod router;
mod start_error;
pub mod stores;
mod tls;
mod web;

use std::{
    ffi::OsString,
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use axum::middleware::from_fn;
use drover_channels::Channels;
use drover_config::Config;
pub use drover_config::Home;
use drover_protocol::{ServerFile, Timestamp, VERSION, Variables};
use drover_runtime::{Parts, Runtime};
use hyper_util::service::TowerToHyperService;
use tokio::{net::TcpListener, sync::mpsc};
use tokio_util::sync::CancellationToken;

pub use crate::start_error::StartError;
use crate::{
    activity::Activity, api::status::StatusSources, entry::EntryPoint, gateway::Gateway, home_lock::HomeLock,
    host_check::HostCheck, router::RouterParts,
};

/// How many connections from external agents, or requests from other nodes, may wait to be served.
const MAX_WAITING: usize = 64;
const DEFAULT_PORT: u16 = 7717;
/// How long a stopping server keeps its sessions for the requests that are under way, before it hands them over.
const HAND_OVER_DELAY: Duration = Duration::from_millis(300);
/// How long requests may take to finish after that.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Options {
    pub home: Home,
    /// The address to listen on, which overrides `server.listen`. With neither it is loopback, on the default port or else
    /// on any that is free.
    pub listen: Option<String>,
    /// The server's own variables.
    pub environment: Variables,
    /// The command line that starts an executor. It must lead to `drover_exec::main`.
    pub executor: Vec<OsString>,
    /// Stop after `server.idle_seconds` with nothing to do and nothing to wait for.
    pub leave_when_idle: bool,
}

/// A server that holds its home and its port, and has resumed every open turn.
pub struct Server {
    url: String,
    listener: TcpListener,
    tls: Option<Arc<tls::Tls>>,
    entry: Arc<EntryPoint>,
    runtime: Runtime,
    leave_when_idle: bool,
    stopping: CancellationToken,
    lock: HomeLock,
}

impl Server {
    pub async fn start(options: Options) -> Result<Self, StartError> {
        let Options { home, listen, environment, executor, leave_when_idle } = options;
        drover_exec::allow_many_open_files();
        home.create().map_err(StartError::other)?;
        let lock = HomeLock::acquire(&home).await?;
        let config = Config::load(&home, environment.clone());
        let settings = config.current();
        for error in settings.health().into_iter().flat_map(|section| section.errors) {
            tracing::warn!("{error}");
        }
        // Reloads the settings whenever their file changes.
        config.follow().map_err(StartError::other)?;

        let listener = bind(listen, settings.server.listen).await?;
        let address = listener.local_addr().map_err(StartError::other)?;
        let url = format!("http://{}", reachable(address));
        let tls = tls::Tls::open(&config, home.path()).map_err(StartError::Settings)?;
        if tls.is_none() && !address.ip().is_loopback() {
            tracing::warn!(
                "{address} can be reached from other machines, and tokens would be sent unencrypted; set \
                 server.certificate"
            );
        }
        let token = home.owner_token().map_err(StartError::other)?;
        let store = stores::open(&home, &settings).await?;
        let ciphers = stores::ciphers(&home, &settings, &store).await?;
        let router = Arc::new(drover_models::Router::new(&environment));
        router.load_model_table(&home);
        let (agent_sender, agent_connections) = mpsc::channel(MAX_WAITING);
        let (forwarded_sender, forwarded) = mpsc::channel(MAX_WAITING);
        // Channels that are new report only the events after this position.
        let head = *store.watch_feed_head().borrow();
        let variables = environment.clone();
        let parts = Parts {
            tunnel_connections: agent_sender,
            home: home.clone(),
            store: store.clone(),
            config: config.clone(),
            router: router.clone(),
            ciphers: ciphers.clone(),
            node_requests: forwarded_sender,
            token: token.clone(),
            variables: environment,
            executor,
        };
        let runtime = Runtime::start(parts).await.map_err(StartError::other)?;

        let stopping = CancellationToken::new();
        let channels = Arc::new(Channels {
            store: store.clone(),
            config: config.clone(),
            cipher: ciphers.secret.clone(),
            sessions: runtime.sessions.clone(),
            changes: runtime.changes.clone(),
            inbox: runtime.inbox.clone(),
            feed: runtime.feed.clone(),
            devices: runtime.devices.clone(),
            http: drover_models::Http::upgradable(&variables),
            variables,
            url: url.clone(),
            push_tokens: drover_channels::PushTokens::default(),
        });
        tokio::spawn(stopping.clone().run_until_cancelled_owned(channels.clone().run(runtime.cluster.clone(), head)));
        let activity = Activity::new(config.clone(), store.clone(), &runtime, channels.clone());
        let status = StatusSources {
            url: url.clone(),
            home,
            started_at: Timestamp::now(),
            cluster: runtime.cluster.clone(),
            forges: runtime.forges.clone(),
            channels,
            config: config.clone(),
            router: router.clone(),
            store: store.clone(),
        };
        let gateway = Arc::new(Gateway {
            config: config.clone(),
            router,
            keys: runtime.keys.clone(),
            meter: runtime.meter.clone(),
            store,
            sessions: runtime.sessions.clone(),
        });
        let for_agents = gateway::router(gateway.clone()).layer(from_fn(request_span::middleware));
        tokio::spawn(
            stopping.clone().run_until_cancelled_owned(connections::serve_agents(agent_connections, for_agents)),
        );
        // Drops the gateway's stored conversations once they are too old.
        tokio::spawn(stopping.clone().run_until_cancelled_owned(gateway.clone().keep_trimming()));

        let own_client = drover_client::Client::remote(&url, &token).map_err(StartError::other)?;
        let routes = router::build(RouterParts {
            runtime: &runtime,
            status,
            gateway: gateway.clone(),
            ciphers,
            owner_token: token,
            mcp: drover_mcp::serve::http(own_client, stopping.clone()),
            forwarded,
            stopping: &stopping,
        });
        let entry = Arc::new(EntryPoint {
            hosts: HostCheck { config, address },
            activity,
            gateway,
            routes: TowerToHyperService::new(routes),
        });

        lock.publish_address(&ServerFile {
            url: url.clone(),
            pid: std::process::id(),
            version: VERSION.to_owned(),
            background: leave_when_idle,
        })?;
        Ok(Self { url, listener, tls, entry, runtime, leave_when_idle, stopping, lock })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Serves until `shutdown` is ready, a client asks it to stop, or it has been idle for long enough.
    pub async fn run(self, shutdown: impl Future<Output = ()>) {
        let Self { listener, tls, entry, runtime, leave_when_idle, stopping, lock, .. } = self;
        let deadline = async {
            tokio::select! {
                () = shutdown => {}
                () = stopping.cancelled() => {}
                // Another server has started with this node's id.
                () = runtime.cluster.replaced.cancelled() => {}
                () = entry.activity.idle(), if leave_when_idle => tracing::info!("stopping because the server is idle"),
            }
            stopping.cancel();
            tokio::time::sleep(HAND_OVER_DELAY).await;
            // Stops the actors, and leaves their open turns to the next start or to another node.
            runtime.hand_over().await;
            tokio::time::sleep(DRAIN_TIMEOUT).await;
        };
        tokio::select! {
            () = connections::serve(listener, tls, entry.clone(), stopping.clone()) => {}
            () = deadline => {}
        }
        runtime.stop().await;
        drop(lock);
    }
}

async fn bind(flag: Option<String>, setting: Option<SocketAddr>) -> Result<TcpListener, StartError> {
    let Some(address) = flag.or(setting.map(|address| address.to_string())) else {
        let choices = [DEFAULT_PORT, 0].map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
        return TcpListener::bind(&choices[..])
            .await
            .map_err(|error| StartError::Other(format!("cannot listen: {error}")));
    };
    TcpListener::bind(address.trim()).await.map_err(|error| match error.kind() {
        io::ErrorKind::InvalidInput => StartError::Settings(format!(
            "{address:?} is not a valid address to listen on; write it as 127.0.0.1:{DEFAULT_PORT}"
        )),
        _ => StartError::Other(format!("cannot listen on {address}: {error}")),
    })
}

/// Where a client on this machine finds a server that listens on `address`.
fn reachable(address: SocketAddr) -> SocketAddr {
    match address {
        SocketAddr::V4(_) if address.ip().is_unspecified() => (Ipv4Addr::LOCALHOST, address.port()).into(),
        SocketAddr::V6(_) if address.ip().is_unspecified() => (std::net::Ipv6Addr::LOCALHOST, address.port()).into(),
        _ => address,
    }
}
