//! The server's handle on an executor.

mod agent_process;
mod link;
mod local;
mod remote;
mod requests;
mod tunnel;
mod undo;

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use rustix::process::{Signal, kill_process};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout};

pub use self::remote::{Remote, Status};
use self::{
    link::Link,
    local::LocalConnector,
    remote::{RemoteConnector, Wait},
};
use crate::{
    Local,
    wire::{Reply, Request},
};

/// How long an executor may take to start, to answer a greeting, or to leave.
const TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(20);
/// How many times in a row one request may lose its connection.
const MAX_ATTEMPTS: u32 = 8;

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
enum To<'a> {
    /// Any, started if need be.
    Any,
    /// The one that runs now, if any does.
    Present,
    /// This one, however long its link is down.
    Incarnation(&'a str),
    /// This one, for a person who is waiting.
    Soon(&'a str),
}

impl Executor {
    pub fn local(local: Local) -> Self {
        Self { connector: Connector::Local(LocalConnector::new(local)), owner: None }
    }

    /// `keep` names the effects whose results are still wanted; the first link releases all others.
    pub fn remote(remote: Remote, keep: Option<Vec<String>>) -> Self {
        Self { connector: Connector::Remote(RemoteConnector::new(remote, keep)), owner: None }
    }

    /// The same connection, for requests that are refused once the session has a later owner.
    pub fn as_owner(&self, session: &str, epoch: u64) -> Self {
        Self { connector: self.connector.clone(), owner: Some((session.to_owned(), epoch)) }
    }

    fn remote_connector(&self) -> Option<&Arc<RemoteConnector>> {
        if let Connector::Remote(connector) = &self.connector { Some(connector) } else { None }
    }

    /// The local one is started in an instant, so it always counts as ready.
    pub fn status(&self) -> Status {
        self.remote_connector().map_or(Status::Ready, |connector| connector.status())
    }

    /// Waits for a remote executor to have a wanted status. `None` once it is closed, and for the local one.
    pub async fn wait_for(&self, wanted: impl Fn(&Status) -> bool) -> Option<Status> {
        self.remote_connector()?.wait_for(wanted).await
    }

    /// Begins to connect, if nothing has yet, and does not wait.
    pub fn wake(&self) {
        if let Some(connector) = self.remote_connector() {
            connector.start();
        }
    }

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
            self.remote_connector().and_then(|connector| Some((connector, connector.present()?)))
            && timeout(limit, link.call(&Request::Ping, &[])).await.is_err()
        {
            connector.cut("it does not answer");
        }
    }

    /// The latest attempts to connect, and what their programs said.
    pub fn log(&self) -> Vec<(SystemTime, String)> {
        self.remote_connector().map(|connector| connector.log()).unwrap_or_default()
    }

    /// Ends the executor and all its processes, and any executor of another version that drains beside it.
    pub async fn shutdown(&self) -> Result<(), Error> {
        or_nothing::<()>(self.ask(To::Present, Request::Shutdown).await)?;
        let Connector::Local(connector) = &self.connector else { return Ok(()) };
        let places: Vec<_> = connector.local.place().versions().collect();
        let holders: Vec<_> = places.iter().filter_map(|place| Some((place, place.holder()?))).collect();
        for (_, holder) in &holders {
            let _ = kill_process(*holder, Signal::TERM);
        }
        let gone = async {
            while holders.iter().any(|(place, holder)| place.holder() == Some(*holder)) {
                sleep(RETRY_PAUSE).await;
            }
        };
        timeout(TIMEOUT, gone).await.map_err(|_| Error::Unreachable(format!("it still runs after {TIMEOUT:?}")))
    }

    async fn ask<T: DeserializeOwned>(&self, to: To<'_>, request: Request) -> Result<T, Error> {
        Ok(self.exchange(to, request, &[]).await?.0)
    }

    /// Sends a request, and again if the link is lost. That is safe: a request either changes nothing the second time,
    /// or names its effect.
    async fn exchange<T: DeserializeOwned>(
        &self,
        to: To<'_>,
        request: Request,
        bytes: &[u8],
    ) -> Result<(T, Vec<u8>), Error> {
        let request = match self.owner.clone() {
            Some((session, epoch)) => Request::As { session, epoch, request: request.into() },
            None => request,
        };
        let mut attempt = 0;
        while attempt < MAX_ATTEMPTS {
            let link = self.link(to).await?;
            let sent = Instant::now();
            let answer = link.call(&request, bytes).await;
            // A long wait on a poor line may lose many links, none of them by its own fault.
            attempt = if sent.elapsed() > Duration::from_secs(1) { 0 } else { attempt + 1 };
            match answer.map_err(|error| Error::Refused(error.to_string()))? {
                Some((Reply::Ok(json), bytes)) => {
                    let value = serde_json::from_str(json.get());
                    return Ok((value.map_err(|error| Error::Unreachable(format!("bad reply: {error}")))?, bytes));
                }
                Some((Reply::Refused(why), _)) => return Err(Error::Refused(why)),
                Some((Reply::Unknown, _)) => return Err(Error::Unknown),
                None => sleep(RETRY_PAUSE * attempt).await,
            }
        }
        Err(Error::Unreachable(format!("the connection was lost {MAX_ATTEMPTS} times")))
    }

    async fn link(&self, to: To<'_>) -> Result<Arc<Link>, Error> {
        let link = match (&self.connector, to) {
            (Connector::Local(connector), _) => connector.link(matches!(to, To::Any)).await?,
            (Connector::Remote(connector), To::Present) => connector.present(),
            (Connector::Remote(connector), To::Any) => Some(connector.link(Wait::Briefly).await?),
            (Connector::Remote(connector), To::Soon(_)) => Some(connector.link(Wait::For(TIMEOUT / 3)).await?),
            (Connector::Remote(connector), To::Incarnation(_)) => Some(connector.link(Wait::Grace).await?),
        };
        let wanted =
            |link: &Arc<Link>| !matches!(to, To::Incarnation(named) | To::Soon(named) if named != link.incarnation);
        link.filter(wanted).ok_or(Error::Unknown)
    }
}

/// An executor that is not there holds nothing.
fn or_nothing<T: Default>(result: Result<T, Error>) -> Result<T, Error> {
    result.or_else(|error| if error == Error::Unknown { Ok(T::default()) } else { Err(error) })
}
