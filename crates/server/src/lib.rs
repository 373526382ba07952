//! The routes, the gateway and their authentication. Handlers are thin.
//! It knows nothing of SQL.
//!
//! This crate is internal: its API may change in any release.

mod access;
mod activity;
mod api;
mod claim;
mod connections;
mod extract;
mod front;
mod gateway;
mod guard;
mod idempotency;
mod nodes;
mod problem;
mod request_span;
mod route_rules;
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

use axum::{
    http::StatusCode,
    middleware::{from_fn, from_fn_with_state},
    routing::get,
};
use drover_channels::Channels;
use drover_config::Config;
pub use drover_config::Home;
use drover_protocol::{ServerFile, Timestamp, VERSION, Variables};
use drover_runtime::{Parts, Runtime};

use hyper_util::service::TowerToHyperService;
use tokio::{net::TcpListener, sync::mpsc};
use tokio_util::sync::CancellationToken;

use crate::{activity::Activity, claim::Claim, front::Front, gateway::Gateway, idempotency::Receipts};

/// Of agents' connections, and of other nodes' requests.
const MAX_WAITING: usize = 64;
const USUAL_PORT: u16 = 7717;
/// How long sessions stay for the requests that are under way, when the server is stopping.
const HAND_OVER: Duration = Duration::from_millis(300);
/// How long requests may take to finish once the server is stopping.
const DRAIN: Duration = Duration::from_secs(3);

pub struct Options {
    pub home: Home,
    /// Comes before `server.listen`. With neither: loopback, on the usual port or else on any that is free.
    pub listen: Option<String>,
    /// The server's own variables.
    pub environment: Variables,
    /// A command line that leads to `drover_exec::main`.
    pub executor: Vec<OsString>,
    /// Stop after `server.idle_seconds` with nothing to do and nothing to wait for.
    pub leave_when_idle: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// Another server holds the home.
    #[error("{0}")]
    Locked(String),
    /// A flag or a setting is at fault.
    #[error("{0}")]
    Settings(String),
    #[error("{0}")]
    Other(String),
}

impl StartError {
    fn settings(cause: impl ToString) -> Self {
        Self::Settings(cause.to_string())
    }

    fn other(cause: impl ToString) -> Self {
        Self::Other(cause.to_string())
    }
}

/// A server that holds its home and its port, and has resumed every open turn.
pub struct Server {
    url: String,
    listener: TcpListener,
    tls: Option<Arc<tls::Tls>>,
    front: Arc<Front>,
    runtime: Runtime,
    leave_when_idle: bool,
    stopping: CancellationToken,
    claim: Claim,
}

impl Server {
    pub async fn start(options: Options) -> Result<Self, StartError> {
        let Options { home, listen, environment, executor, leave_when_idle } = options;
        drover_exec::allow_many_open_files();
        home.create().map_err(StartError::other)?;
        let claim = Claim::take(&home).await?;
        let config = Config::load(&home, environment.clone());
        let settings = config.current();
        settings.health().into_iter().flat_map(|section| section.errors).for_each(|error| tracing::warn!("{error}"));

        config.follow().map_err(StartError::other)?;

        let listener = bind(listen, settings.server.listen).await?;
        let address = listener.local_addr().map_err(StartError::other)?;
        let url = format!("http://{}", reachable(address));
        let tls = tls::Tls::open(&config, home.path()).map_err(StartError::Settings)?;
        if tls.is_none() && !address.ip().is_loopback() {
            tracing::warn!(
                "{address} can be reached from other machines, and tokens would travel in clear; set server.certificate"
            );
        }
        let token = home.owner_token().map_err(StartError::other)?;
        let store = stores::open(&home, &settings).await?;
        let ciphers = stores::ciphers(&home, &settings, &store).await?;
        let router = Arc::new(drover_models::Router::new(&environment));
        let ((knocks, knocking), (visits, visiting)) = (mpsc::channel(MAX_WAITING), mpsc::channel(MAX_WAITING));
        let (head, variables) = (*store.watch().borrow(), environment.clone());
        let parts = Parts {
            knocks,
            home: home.clone(),
            store: store.clone(),
            config: config.clone(),
            router: router.clone(),
            ciphers: ciphers.clone(),
            visits,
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
            inbox: runtime.inbox.clone(),
            feed: runtime.feed.clone(),
            devices: runtime.devices.clone(),
            http: drover_models::Http::upgradable(&variables),
            variables,
            url: url.clone(),
        });
        tokio::spawn(stopping.clone().run_until_cancelled_owned(channels.clone().run(runtime.cluster.clone(), head)));
        let activity = Activity::new(config.clone(), store.clone(), &runtime, channels.clone());
        let status = api::status::Facts {
            url: url.clone(),
            home,
            started_at: Timestamp::now(),
            cluster: runtime.cluster.clone(),
            channels,
            config: config.clone(),
            router: router.clone(),
            store: store.clone(),
        };
        let (keys, meter) = (runtime.keys.clone(), runtime.meter.clone());
        let gateway = Arc::new(Gateway {
            config: config.clone(),
            router,
            keys,
            meter,
            store: store.clone(),
            sessions: runtime.sessions.clone(),
        });
        tokio::spawn(stopping.clone().run_until_cancelled_owned(connections::serve_agents(
            knocking,
            gateway::router(gateway.clone()).layer(from_fn(request_span::middleware)),
        )));
        tokio::spawn(stopping.clone().run_until_cancelled_owned(gateway.clone().keep_trimming()));
        let (mut api, rules) = api::router(&runtime, &config, status, &stopping);
        let rules = Arc::new(rules);
        if store.node().is_some() {
            api = api.layer(from_fn_with_state(
                (runtime.cluster.clone(), runtime.processes.clone(), rules.clone()),
                nodes::spread,
            ));
        }
        let api = api.layer(from_fn_with_state(Receipts::new(store.clone(), ciphers), idempotency::honour));
        let api = match store.node() {
            Some(_) => {
                tokio::spawn(stopping.clone().run_until_cancelled_owned(nodes::serve(
                    visiting,
                    api.clone().layer(from_fn(request_span::middleware)),
                )));
                api.layer(from_fn_with_state((runtime.cluster.clone(), rules.clone()), nodes::divert))
            }
            None => api,
        };
        let api = api
            .merge(drover_mcp::serve::http(
                drover_client::Client::remote(&url, &token).map_err(StartError::other)?,
                stopping.clone(),
            ))
            .layer(from_fn_with_state(
                (access::Tokens { owner: token.into(), devices: runtime.devices.clone() }, rules),
                access::check,
            ))
            .layer(from_fn(web::serve));
        let routes = api
            .merge(api::schedules::webhooks(runtime.schedules.clone()))
            .merge(gateway::router(gateway.clone()))
            .route("/healthz", get(async || "ok\n"))
            .route(
                "/readyz",
                get(async move || {
                    store
                        .ping()
                        .await
                        .map(|()| "ok\n")
                        .map_err(|_| (StatusCode::SERVICE_UNAVAILABLE, "the store does not answer\n"))
                }),
            )
            .layer(from_fn(request_span::middleware));
        let (names, routes) = (guard::Names { config, address }, TowerToHyperService::new(routes));
        let front = Arc::new(Front { names, activity, gateway, routes });

        let (pid, version) = (std::process::id(), VERSION.to_owned());
        claim.announce(&ServerFile { url: url.clone(), pid, version, background: leave_when_idle })?;
        Ok(Self { url, listener, tls, front, runtime, leave_when_idle, stopping, claim })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Serves until `shutdown` is ready, a client asks it to stop, or it has been idle for long enough.
    pub async fn run(self, shutdown: impl Future<Output = ()>) {
        let Self { listener, tls, front, runtime, leave_when_idle, stopping, claim, .. } = self;
        let deadline = async {
            tokio::select! {
                () = shutdown => {}
                () = stopping.cancelled() => {} () = runtime.cluster.replaced.cancelled() => {}
                () = front.activity.idle(), if leave_when_idle => tracing::info!("leaving, with nothing to do"),
            }
            stopping.cancel();
            tokio::time::sleep(HAND_OVER).await;
            runtime.hand_over().await;
            tokio::time::sleep(DRAIN).await;
        };
        tokio::select! {
            () = connections::serve(listener, tls, front.clone(), stopping.clone()) => {}
            () = deadline => {}
        }
        runtime.stop().await;
        drop(claim);
    }
}

async fn bind(flag: Option<String>, setting: Option<SocketAddr>) -> Result<TcpListener, StartError> {
    let Some(address) = flag.or(setting.map(|address| address.to_string())) else {
        let choices = [USUAL_PORT, 0].map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
        return TcpListener::bind(&choices[..])
            .await
            .map_err(|error| StartError::Other(format!("cannot listen: {error}")));
    };
    TcpListener::bind(address.trim()).await.map_err(|error| match error.kind() {
        io::ErrorKind::InvalidInput => {
            StartError::Settings(format!("{address:?} is no address to listen on; write it as 127.0.0.1:{USUAL_PORT}"))
        }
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
