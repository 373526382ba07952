//! The server's handle on an executor.
//!
//! A *link* is one open connection to it. An *effect* here is one command, agent process or file write, which the
//! executor does at most once.
//!
//! [`Local`] says how to find and start this machine's executor, and [`Remote`] how to reach another machine's. A
//! *connector* keeps a link to either open.

mod agent_process;
mod hosts;
mod link;
mod local;
mod remote;
mod requests;
mod transfers;
mod tunnel;
mod undo;
mod worktrees;

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use backon::{BackoffBuilder, ExponentialBuilder};
use rustix::process::{Signal, kill_process};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout};

pub use self::{
    hosts::HostSubscription,
    remote::{Remote, Status},
};
use self::{
    link::Link,
    local::LocalConnector,
    remote::{LinkWait, RemoteConnector},
};
use crate::{
    Local,
    wire::{Reply, Request},
};

/// How long an executor may take to start, to answer a greeting, or to leave.
const TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(20);
/// How many times in a row one request may lose its connection.
const MAX_ATTEMPTS: usize = 8;
/// The pauses before a request is sent again. Together they come to about half a second.
const RESEND_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(RETRY_PAUSE)
    .with_max_delay(Duration::from_millis(100))
    .with_max_times(MAX_ATTEMPTS - 1);
/// A request that has waited this long before it lost its link begins its attempts anew.
const LONG_WAIT: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The effect's incarnation is gone, or its result was acknowledged. It may or may not have happened.
    #[error("the executor no longer has the result")]
    Unknown,
    /// Nothing was done.
    #[error("{0}")]
    Refused(String),
    /// An effect may or may not have happened.
    #[error("cannot reach the executor: {0}")]
    Unreachable(String),
}

/// A handle on an executor. It connects when first used, and again whenever the connection is lost. Clones share the
/// connection. Dropping a call only stops the waiting.
#[derive(Clone)]
pub struct Executor {
    connector: Connector,
    /// The session and the epoch in whose name requests are made.
    owner: Option<(String, u64)>,
}

#[derive(Clone)]
enum Connector {
    Local(Arc<LocalConnector>),
    Remote(Arc<RemoteConnector>),
}

/// Which executor a request is for.
#[derive(Clone, Copy)]
enum Target<'a> {
    /// Whichever incarnation runs. One is started if none does.
    StartIfNeeded,
    /// The incarnation that is reachable now. With none, the request fails with [`Error::Unknown`].
    IfRunning,
    /// This incarnation. A lost link is waited for as long as the executor keeps its results.
    Incarnation(&'a str),
    /// This incarnation, but a lost link is waited for only briefly, since a person is waiting.
    IncarnationWithTimeout(&'a str),
}

impl Executor {
    pub fn local(local: Local) -> Self {
        Self { connector: Connector::Local(LocalConnector::new(local)), owner: None }
    }

    /// A handle on another machine's executor. `keep` names the effects whose results are still wanted; the first link
    /// releases all others.
    pub fn remote(remote: Remote, keep: Option<Vec<String>>) -> Self {
        Self { connector: Connector::Remote(RemoteConnector::new(remote, keep)), owner: None }
    }

    /// The same connection, for requests that are refused once the session has a later owner.
    pub fn as_owner(&self, session: &str, epoch: u64) -> Self {
        Self { connector: self.connector.clone(), owner: Some((session.to_owned(), epoch)) }
    }

    /// Whether both handles share one connection, as clones do.
    pub fn shares_connection(&self, other: &Self) -> bool {
        match (&self.connector, &other.connector) {
            (Connector::Local(own), Connector::Local(other)) => Arc::ptr_eq(own, other),
            (Connector::Remote(own), Connector::Remote(other)) => Arc::ptr_eq(own, other),
            _ => false,
        }
    }

    fn remote_connector(&self) -> Option<&Arc<RemoteConnector>> {
        if let Connector::Remote(connector) = &self.connector { Some(connector) } else { None }
    }

    /// The state of the connection. The local executor starts in an instant, so it always counts as ready.
    pub fn status(&self) -> Status {
        self.remote_connector().map_or(Status::Ready, |connector| connector.status())
    }

    /// Waits for a remote executor to have a wanted status. `None` once it is closed, and for the local one.
    pub async fn wait_for(&self, wanted: impl Fn(&Status) -> bool) -> Option<Status> {
        self.remote_connector()?.wait_for(wanted).await
    }

    /// Begins to connect, if nothing has yet, and does not wait.
    pub fn start_connecting(&self) {
        if let Some(connector) = self.remote_connector() {
            connector.start();
        }
    }

    /// Changes how a remote executor is reached, and reconnects if that differs.
    pub fn reroute(&self, remote: Remote) {
        if let Some(connector) = self.remote_connector() {
            connector.reroute(remote);
        }
    }

    /// Stops connecting to a remote executor, for good. What runs there runs on.
    pub fn close(&self) {
        if let Some(connector) = self.remote_connector() {
            connector.close();
        }
    }

    /// Connects anew, with `deploy` after copying the binary again.
    pub async fn reconnect(&self, deploy: bool) -> Result<(), Error> {
        match self.remote_connector() {
            Some(connector) => connector.retry(deploy).await,
            None => Ok(()),
        }
    }

    /// Drops the link if it does not answer in time, as happens when the network has gone silently.
    pub async fn check_health(&self, limit: Duration) {
        if let Some((connector, link)) =
            self.remote_connector().and_then(|connector| Some((connector, connector.current_link()?)))
            && timeout(limit, link.call(&Request::Ping, &[])).await.is_err()
        {
            connector.disconnect("it does not answer");
        }
    }

    /// The latest attempts to connect, and what their programs said.
    pub fn log(&self) -> Vec<(SystemTime, String)> {
        self.remote_connector().map(|connector| connector.log()).unwrap_or_default()
    }

    /// Ends the executor and all its processes, and any executor of another version that drains beside it.
    pub async fn shutdown(&self) -> Result<(), Error> {
        default_if_gone::<()>(self.send_request(Target::IfRunning, Request::Shutdown).await)?;
        let Connector::Local(connector) = &self.connector else { return Ok(()) };
        // Each version's executor has a folder of its own, and holds a lock there for as long as it runs.
        let executor_folders: Vec<_> = connector.local.executor_folder().all_versions().collect();
        let lock_owners: Vec<_> = executor_folders
            .iter()
            .filter_map(|executor_folder| Some((executor_folder, executor_folder.lock_owner_pid()?)))
            .collect();
        for (_, pid) in &lock_owners {
            let _ = kill_process(*pid, Signal::TERM);
        }
        let gone = async {
            while lock_owners.iter().any(|(executor_folder, pid)| executor_folder.lock_owner_pid() == Some(*pid)) {
                sleep(RETRY_PAUSE).await;
            }
        };
        timeout(TIMEOUT, gone).await.map_err(|_| Error::Unreachable(format!("it is still running after {TIMEOUT:?}")))
    }

    /// Sends a request where neither it nor its reply has raw bytes.
    async fn send_request<T: DeserializeOwned>(&self, target: Target<'_>, request: Request) -> Result<T, Error> {
        Ok(self.send_with_bytes(target, request, &[]).await?.0)
    }

    /// Sends a request, and again if the link is lost. That is safe: a request either changes nothing the second time,
    /// or names its effect.
    async fn send_with_bytes<T: DeserializeOwned>(
        &self,
        target: Target<'_>,
        request: Request,
        bytes: &[u8],
    ) -> Result<(T, Vec<u8>), Error> {
        let request = match self.owner.clone() {
            Some((session, epoch)) => Request::As { session, epoch, request: request.into() },
            None => request,
        };
        let mut pauses = RESEND_BACKOFF.build();
        loop {
            let link = self.link(target).await?;
            let sent = Instant::now();
            // The answer is `None` if the link is lost before the reply comes.
            let answer = link.call(&request, bytes).await;
            match answer.map_err(|error| Error::Refused(error.to_string()))? {
                Some((Reply::Ok(json), bytes)) => {
                    let value = serde_json::from_str(json.get());
                    return Ok((value.map_err(|error| Error::Unreachable(format!("bad reply: {error}")))?, bytes));
                }
                Some((Reply::Refused(why), _)) => return Err(Error::Refused(why)),
                Some((Reply::Unknown, _)) => return Err(Error::Unknown),
                // A request that waits long may lose many links on a poor network, so its attempts start anew.
                None if sent.elapsed() > LONG_WAIT => pauses = RESEND_BACKOFF.build(),
                None => match pauses.next() {
                    Some(pause) => sleep(pause).await,
                    None => return Err(Error::Unreachable(format!("the connection was lost {MAX_ATTEMPTS} times"))),
                },
            }
        }
    }

    async fn link(&self, target: Target<'_>) -> Result<Arc<Link>, Error> {
        let link = match (&self.connector, target) {
            (Connector::Local(connector), _) => connector.link(matches!(target, Target::StartIfNeeded)).await?,
            (Connector::Remote(connector), Target::IfRunning) => connector.current_link(),
            (Connector::Remote(connector), Target::StartIfNeeded) => {
                Some(connector.link(LinkWait::ThroughShortOutage).await?)
            }
            (Connector::Remote(connector), Target::IncarnationWithTimeout(_)) => {
                Some(connector.link(LinkWait::For(TIMEOUT / 3)).await?)
            }
            (Connector::Remote(connector), Target::Incarnation(_)) => {
                Some(connector.link(LinkWait::WhileResultsAreKept).await?)
            }
        };
        let is_wanted = |link: &Arc<Link>| match target {
            Target::Incarnation(named) | Target::IncarnationWithTimeout(named) => named == link.incarnation,
            Target::StartIfNeeded | Target::IfRunning => true,
        };
        link.filter(is_wanted).ok_or(Error::Unknown)
    }
}

/// Turns [`Error::Unknown`] into an empty answer, since an executor that is gone holds nothing.
fn default_if_gone<T: Default>(result: Result<T, Error>) -> Result<T, Error> {
    result.or_else(|error| if error == Error::Unknown { Ok(T::default()) } else { Err(error) })
}
