//! Keeping a link, which is one open connection, to another machine's executor. It is made at first need, and made
//! again for as long as the environment is declared.
//!
//! A [`Route`] is the way there: SSH, another program or a WebSocket. To *deploy* is to copy Drover's binary there. An
//! *effect* here is a command or a file write, whose result the executor keeps until it is *released*.

use std::{
    collections::{BTreeMap, VecDeque},
    io,
    sync::Arc,
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBuilder};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{Error, TIMEOUT, link::Link};
use crate::{
    executor_folder::safe_file_name,
    reach::{Log, Route},
    wire::Request,
};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// The pauses between attempts, which double up to the longest.
const BACKOFF: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).with_max_delay(LONGEST_PAUSE).without_max_times();
/// How long new work waits for a link that was there a moment ago.
const MAX_OUTAGE_WAIT: Duration = Duration::from_secs(60);
const MAX_LOG_LINES: usize = 200;

/// Where an executor on another machine is found.
#[derive(Clone, PartialEq)]
pub struct Remote {
    /// The id of the server's store. With that of the environment, it names the executor on that machine.
    pub store: String,
    pub environment: String,
    pub route: Route,
    /// How long the executor keeps what it holds with no server.
    pub grace: Duration,
}

/// The state of the connection to an executor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Status {
    Idle,
    Starting,
    Ready,
    Failed(String),
}

#[derive(Clone)]
struct LinkState {
    status: Status,
    link: Option<Arc<Link>>,
    /// How many attempts to connect have begun.
    attempts_begun: u64,
    attempts_ended: u64,
    lost_at: Option<Instant>,
    /// The next attempt is to copy the binary there, even if it is there already.
    must_deploy: bool,
}

/// Connects to a remote executor, and again whenever the link is lost.
pub(super) struct RemoteConnector {
    remote: Mutex<Remote>,
    state: watch::Sender<LinkState>,
    /// Cuts the pause before the next attempt short.
    retry_now: Notify,
    closed: CancellationToken,
    log: Mutex<VecDeque<(std::time::SystemTime, String)>>,
    /// The effects that are still wanted, until the first link has released all others.
    keep: Mutex<Option<Vec<String>>>,
    /// The cached environment variables of the executor, with the incarnation that they came from.
    pub variables: Mutex<Option<(String, BTreeMap<String, String>)>>,
}

/// How long a call waits for a link.
#[derive(Clone, Copy)]
pub(super) enum LinkWait {
    /// For one attempt, or for an outage to pass.
    ThroughShortOutage,
    For(Duration),
    /// For as long as the executor would keep the result.
    WhileResultsAreKept,
}

impl RemoteConnector {
    pub fn new(remote: Remote, keep: Option<Vec<String>>) -> Arc<Self> {
        let state = LinkState {
            status: Status::Idle,
            link: None,
            attempts_begun: 0,
            attempts_ended: 0,
            lost_at: None,
            must_deploy: false,
        };
        Arc::new(Self {
            remote: remote.into(),
            state: watch::Sender::new(state),
            retry_now: Notify::new(),
            closed: CancellationToken::new(),
            log: Mutex::default(),
            keep: keep.into(),
            variables: Mutex::default(),
        })
    }

    pub fn status(&self) -> Status {
        self.state.borrow().status.clone()
    }

    pub async fn wait_for(&self, wanted: impl Fn(&Status) -> bool) -> Option<Status> {
        let mut state = self.state.subscribe();
        let found = async { Some(state.wait_for(|now| wanted(&now.status)).await.ok()?.status.clone()) };
        self.closed.run_until_cancelled(found).await?
    }

    pub fn current_link(&self) -> Option<Arc<Link>> {
        self.state.borrow().link.clone().filter(|link| !link.closed.is_cancelled())
    }

    /// Waits until a link is open, and does nothing to open one. `None` once the connector is closed.
    pub async fn next_open_link(&self) -> Option<Arc<Link>> {
        let mut state = self.state.subscribe();
        loop {
            if let Some(link) = self.current_link() {
                return Some(link);
            }
            self.changed(&mut state).await.ok()?;
        }
    }

    pub fn log(&self) -> Vec<(std::time::SystemTime, String)> {
        self.log.lock().iter().cloned().collect()
    }

    fn add_log_line(&self, line: &str) {
        let mut log = self.log.lock();
        if log.len() == MAX_LOG_LINES {
            log.pop_front();
        }
        log.push_back((std::time::SystemTime::now(), line.to_owned()));
    }

    /// Starts the task that connects, unless it has been started.
    pub fn start(self: &Arc<Self>) {
        let is_first = self.state.send_if_modified(|state| {
            let is_idle = state.status == Status::Idle;
            if is_idle {
                state.status = Status::Starting;
            }
            is_idle
        });
        if is_first {
            tokio::spawn(self.closed.clone().run_until_cancelled_owned(Arc::clone(self).stay_connected()));
        }
    }

    /// Replaces the settings, and reconnects if they differ. Calls that are waiting go on by the new route.
    pub fn reroute(&self, remote: Remote) {
        if std::mem::replace(&mut *self.remote.lock(), remote.clone()) != remote {
            self.disconnect("its settings have changed");
        }
    }

    /// Drops the link, so that another is made at once.
    pub fn disconnect(&self, why: &str) {
        if let Some(link) = self.current_link() {
            self.add_log_line(why);
            link.closed.cancel();
        }
        self.retry_now.notify_one();
    }

    pub fn close(&self) {
        self.closed.cancel();
        self.disconnect("it is closed");
    }

    /// Makes a new link now, and gives the outcome of that very attempt.
    pub async fn retry(self: &Arc<Self>, deploy: bool) -> Result<(), Error> {
        let mut state = self.state.subscribe();
        let mut attempts_begun = 0;
        self.state.send_modify(|state| {
            attempts_begun = state.attempts_begun;
            state.must_deploy |= deploy;
        });
        self.start();
        loop {
            let now = state.borrow_and_update().clone();
            match now.status {
                Status::Failed(why) if now.attempts_ended > attempts_begun => return Err(Error::Unreachable(why)),
                _ if now.attempts_ended > attempts_begun => return Ok(()),
                // No attempt is under way, so the connector is connected or pausing. This makes it begin one.
                _ if now.attempts_begun == attempts_begun
                    && now.attempts_ended == attempts_begun
                    && attempts_begun > 0 =>
                {
                    self.disconnect("reconnecting, as requested")
                }
                _ => {}
            }
            self.changed(&mut state).await?;
        }
    }

    pub async fn link(self: &Arc<Self>, wait: LinkWait) -> Result<Arc<Link>, Error> {
        let mut state = self.state.subscribe();
        let began = Instant::now();
        let first = state.borrow().clone();
        self.start();
        if matches!((wait, &first.status), (LinkWait::ThroughShortOutage, Status::Failed(_))) {
            self.retry_now.notify_one();
        }
        loop {
            let now = state.borrow_and_update().clone();
            if let Some(link) = now.link.filter(|link| !link.closed.is_cancelled()) {
                return Ok(link);
            }
            let deadline = match wait {
                LinkWait::ThroughShortOutage => now.lost_at.map_or(began, |lost| lost + MAX_OUTAGE_WAIT),
                LinkWait::For(span) => began + span,
                LinkWait::WhileResultsAreKept => began + self.remote.lock().grace,
            };
            match now.status {
                Status::Failed(why) if now.attempts_ended > first.attempts_ended && Instant::now() >= deadline => {
                    return Err(Error::Unreachable(why));
                }
                _ => self.changed(&mut state).await?,
            }
        }
    }

    async fn changed(&self, state: &mut watch::Receiver<LinkState>) -> Result<(), Error> {
        let changed = self.closed.run_until_cancelled(state.changed()).await;
        changed.map(drop).ok_or_else(|| Error::Unreachable("the environment has been removed".into()))
    }

    /// Connects, waits until the link is lost, pauses, and begins again.
    async fn stay_connected(self: Arc<Self>) {
        let mut pauses = BACKOFF.build();
        loop {
            let mut pause = pauses.next().unwrap_or(LONGEST_PAUSE);
            let mut deploy = false;
            self.state.send_modify(|state| {
                state.attempts_begun += 1;
                deploy = std::mem::take(&mut state.must_deploy);
            });
            let made = self.connect(deploy).await.map(Arc::new);
            let status = made.as_ref().map_or_else(|error| Status::Failed(error.to_string()), |_| Status::Ready);
            self.add_log_line(&if let Status::Failed(why) = &status {
                format!("failed: {why}")
            } else {
                "ready".to_owned()
            });
            self.state.send_modify(|state| {
                state.status = status;
                state.link = made.as_ref().ok().cloned();
                state.attempts_ended = state.attempts_begun;
            });
            if let Ok(link) = made {
                let since = Instant::now();
                link.closed.cancelled().await;
                self.add_log_line("the connection was lost");
                self.state.send_modify(|state| {
                    state.status = Status::Starting;
                    state.link = None;
                    state.lost_at = Some(Instant::now());
                });
                if since.elapsed() > pause {
                    pauses = BACKOFF.build();
                    pause = pauses.next().unwrap_or(FIRST_PAUSE);
                }
            }
            let _ = timeout(pause, self.retry_now.notified()).await;
        }
    }

    async fn connect(self: &Arc<Self>, deploy: bool) -> io::Result<Link> {
        let Remote { store, environment, route, grace } = self.remote.lock().clone();
        let connector = Arc::clone(self);
        let log: Log = Arc::new(move |line| connector.add_log_line(line));
        let stream =
            route.open(&format!("{}-{}", safe_file_name(&store), safe_file_name(&environment)), deploy, &log).await?;
        let greet = async {
            let link = Link::open(stream, grace)
                .await?
                .ok_or_else(|| io::Error::other("the executor closed the connection"))?;
            let keep = self.keep.lock().clone();
            if let Some(keep) = keep {
                link.call(&Request::ReleaseExcept { keep }, &[]).await?.ok_or(io::ErrorKind::ConnectionReset)?;
                *self.keep.lock() = None;
            }
            Ok(link)
        };
        timeout(TIMEOUT, greet).await.map_err(|_| io::Error::other(format!("no answer within {TIMEOUT:?}")))?
    }
}
