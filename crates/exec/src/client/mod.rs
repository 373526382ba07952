//! The server's handle on an executor.

mod dialogue;
mod link;
mod local;
mod remote;
mod requests;
mod tunnel;
mod undo;

use std::{
    io,
    sync::{Arc, Weak},
    time::{Duration, SystemTime},
};

use rustix::process::{Signal, kill_process};
use serde::de::DeserializeOwned;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use self::{
    link::Link,
    remote::{Far, Wait},
};
pub use self::{
    local::Local,
    remote::{Remote, Status},
};
use crate::wire::{Reply, Request};

/// For an executor to start, to answer a greeting, or to leave.
const PATIENCE: Duration = Duration::from_secs(30);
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

/// Connects when first used and again whenever the connection is lost. Clones share the connection. Dropping a call
/// only stops the waiting.
#[derive(Clone)]
pub struct Executor(Way, Option<(String, u64)>);

#[derive(Clone)]
enum Way {
    Near(Arc<Shared>),
    Far(Arc<Far>),
}

struct Shared {
    local: Local,
    link: Mutex<Option<Arc<Link>>>,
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
        Self(Way::Near(Arc::new(Shared { local, link: Mutex::default() })), None)
    }

    /// `keep` names the effects whose results are still wanted; the first link releases all others.
    pub fn remote(remote: Remote, keep: Option<Vec<String>>) -> Self {
        Self(Way::Far(Far::new(remote, keep)), None)
    }

    /// The same connection, for requests that are refused once the session has a later owner.
    pub fn as_owner(&self, session: &str, epoch: u64) -> Self {
        Self(self.0.clone(), Some((session.to_owned(), epoch)))
    }

    fn far(&self) -> Option<&Arc<Far>> {
        if let Way::Far(far) = &self.0 { Some(far) } else { None }
    }

    /// The local one is started in an instant, so it always counts as ready.
    pub fn status(&self) -> Status {
        self.far().map_or(Status::Ready, |far| far.status())
    }

    /// `None` once it is closed, and for the local one.
    pub async fn wait_for(&self, wanted: impl Fn(&Status) -> bool) -> Option<Status> {
        self.far()?.wait_for(wanted).await
    }

    /// Begins to connect, if nothing has yet, and does not wait.
    pub fn wake(&self) {
        self.far().into_iter().for_each(Far::start);
    }

    pub fn reroute(&self, remote: Remote) {
        self.far().into_iter().for_each(|far| far.reroute(remote.clone()));
    }

    /// For good. What runs there runs on.
    pub fn close(&self) {
        self.far().into_iter().for_each(|far| far.close());
    }

    /// Connects anew, with `deploy` after copying the binary again.
    pub async fn reconnect(&self, deploy: bool) -> Result<(), Error> {
        match self.far() {
            Some(far) => far.retry(deploy).await,
            None => Ok(()),
        }
    }

    /// Drops a link that does not answer in time, as one does not whose cable has been pulled.
    pub async fn check_health(&self, patience: Duration) {
        if let Some((far, link)) = self.far().and_then(|far| Some((far, far.present()?)))
            && timeout(patience, link.call(&Request::Ping, &[])).await.is_err()
        {
            far.cut("it does not answer");
        }
    }

    /// The latest attempts to connect, and what their programs said.
    pub fn log(&self) -> Vec<(SystemTime, String)> {
        self.far().map(|far| far.log()).unwrap_or_default()
    }

    /// Ends the executor and all its processes, and any executor of another version that drains beside it.
    pub async fn shutdown(&self) -> Result<(), Error> {
        or_nothing::<()>(self.ask(To::Present, Request::Shutdown).await)?;
        let Way::Near(near) = &self.0 else { return Ok(()) };
        let places: Vec<_> = near.local.place().versions().collect();
        let holders: Vec<_> = places.iter().filter_map(|place| Some((place, place.holder()?))).collect();
        for (_, holder) in &holders {
            let _ = kill_process(*holder, Signal::TERM);
        }
        let gone = async {
            while holders.iter().any(|(place, holder)| place.holder() == Some(*holder)) {
                sleep(RETRY_PAUSE).await;
            }
        };
        timeout(PATIENCE, gone).await.map_err(|_| Error::Unreachable(format!("it still runs after {PATIENCE:?}")))
    }

    async fn ask<T: DeserializeOwned>(&self, to: To<'_>, request: Request) -> Result<T, Error> {
        Ok(self.exchange(to, request, &[]).await?.0)
    }

    /// Sending again is safe: a request either changes nothing the second time, or names its effect.
    async fn exchange<T: DeserializeOwned>(
        &self,
        to: To<'_>,
        request: Request,
        bytes: &[u8],
    ) -> Result<(T, Vec<u8>), Error> {
        let request = match self.1.clone() {
            Some((session, epoch)) => Request::As { session, epoch, request: request.into() },
            None => request,
        };
        let mut attempt = 0;
        while attempt < MAX_ATTEMPTS {
            let (link, sent) = (self.link(to).await?, Instant::now());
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
        let link = match (&self.0, to) {
            (Way::Near(near), _) => near.link(matches!(to, To::Any)).await?,
            (Way::Far(far), To::Present) => far.present(),
            (Way::Far(far), To::Any) => Some(far.link(Wait::Briefly).await?),
            (Way::Far(far), To::Soon(_)) => Some(far.link(Wait::For(PATIENCE / 3)).await?),
            (Way::Far(far), To::Incarnation(_)) => Some(far.link(Wait::Grace).await?),
        };
        let wanted =
            |link: &Arc<Link>| !matches!(to, To::Incarnation(named) | To::Soon(named) if named != link.incarnation);
        link.filter(wanted).ok_or(Error::Unknown)
    }
}

impl Shared {
    async fn link(self: &Arc<Self>, start: bool) -> Result<Option<Arc<Link>>, Error> {
        let mut slot = self.link.lock().await;
        if slot.as_ref().is_none_or(|link| link.closed.is_cancelled()) {
            let opened = timeout(PATIENCE, self.open(start)).await;
            let opened = opened.unwrap_or_else(|_| Err(io::Error::other(format!("no answer within {PATIENCE:?}"))));
            *slot = opened.map_err(|error| Error::Unreachable(error.to_string()))?.map(Arc::new);
            if let Some(link) = &*slot {
                stay_connected(Arc::downgrade(self), link.closed.clone());
            }
        }
        Ok(slot.clone())
    }

    async fn open(&self, start: bool) -> io::Result<Option<Link>> {
        let mut link = self.local.connect().await?;
        while start && link.is_none() {
            self.local.start().await?;
            link = self.local.connect().await?;
            if link.is_none() {
                // The place is still held by one that is leaving.
                sleep(RETRY_PAUSE).await;
            }
        }
        Ok(link)
    }
}

/// Reconnects even with no call waiting, or the executor would take the server for dead and end its daemons.
fn stay_connected(shared: Weak<Shared>, closed: CancellationToken) {
    tokio::spawn(async move {
        closed.cancelled().await;
        sleep(RETRY_PAUSE).await;
        if let Some(shared) = shared.upgrade() {
            let _ = Executor(Way::Near(shared), None).link(To::Present).await;
        }
    });
}

/// An executor that is not there holds nothing.
fn or_nothing<T: Default>(result: Result<T, Error>) -> Result<T, Error> {
    result.or_else(|error| if error == Error::Unknown { Ok(T::default()) } else { Err(error) })
}
