//! Keeping a link, which is one open connection, to the executor of this machine.
//!
//! [`Local`] says where that executor's socket is and how to start it. Its `grace` is how long the executor keeps
//! commands and results while no server is connected.

use std::{
    io,
    sync::{Arc, Weak},
};

use tokio::{
    sync::{Mutex, watch},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{Error, RETRY_PAUSE, TIMEOUT, link::Link};
use crate::Local;

/// Connects to the local executor, and again whenever the link is lost.
pub(super) struct LocalConnector {
    pub local: Local,
    link: Mutex<Option<Arc<Link>>>,
    /// The link that was opened last, for those who wait for one and open none.
    latest: watch::Sender<Weak<Link>>,
}

impl LocalConnector {
    pub fn new(local: Local) -> Arc<Self> {
        Arc::new(Self { local, link: Mutex::default(), latest: watch::Sender::new(Weak::new()) })
    }

    /// The open link, or a new one. With `start`, an executor is started if none is there.
    pub async fn link(self: &Arc<Self>, start: bool) -> Result<Option<Arc<Link>>, Error> {
        let mut slot = self.link.lock().await;
        if slot.as_ref().is_none_or(|link| link.closed.is_cancelled()) {
            let opened = timeout(TIMEOUT, self.open(start)).await;
            let opened = opened.unwrap_or_else(|_| Err(io::Error::other(format!("no answer within {TIMEOUT:?}"))));
            *slot = opened.map_err(|error| Error::Unreachable(error.to_string()))?.map(Arc::new);
            if let Some(link) = &*slot {
                self.latest.send_replace(Arc::downgrade(link));
                stay_connected(Arc::downgrade(self), link.closed.clone());
            }
        }
        Ok(slot.clone())
    }

    /// Waits until a link is open, and does nothing to open one.
    pub async fn next_open_link(&self) -> Option<Arc<Link>> {
        let mut latest = self.latest.subscribe();
        loop {
            let link = latest.borrow_and_update().upgrade();
            if let Some(link) = link.filter(|link| !link.closed.is_cancelled()) {
                return Some(link);
            }
            latest.changed().await.ok()?;
        }
    }

    async fn open(&self, start: bool) -> io::Result<Option<Link>> {
        let mut link = connect(&self.local).await?;
        while start && link.is_none() {
            self.local.start().await?;
            link = connect(&self.local).await?;
            if link.is_none() {
                // An executor that is exiting still holds the folder's lock.
                sleep(RETRY_PAUSE).await;
            }
        }
        Ok(link)
    }
}

/// Reconnects after `closed`, even with no call waiting. Otherwise the executor would take the server for dead, and end
/// the processes that commands have left running.
fn stay_connected(shared: Weak<LocalConnector>, closed: CancellationToken) {
    tokio::spawn(async move {
        closed.cancelled().await;
        sleep(RETRY_PAUSE).await;
        if let Some(shared) = shared.upgrade() {
            let _ = shared.link(/* start */ false).await;
        }
    });
}

/// `None` if no executor is there, or if it is just leaving.
async fn connect(local: &Local) -> io::Result<Option<Link>> {
    match local.stream().await? {
        Some(stream) => Link::open(stream, local.grace).await,
        None => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_executor_that_dies_with_a_connection_waiting_is_absent() {
        let home = tempfile::tempdir().unwrap();
        let local = Local {
            home: home.path().into(),
            store: "s".into(),
            environment: "e".into(),
            program: Default::default(),
            arguments: Vec::new(),
            variables: Vec::new(),
            grace: Default::default(),
        };
        std::fs::create_dir_all(local.executor_folder().0).unwrap();
        let listener = std::os::unix::net::UnixListener::bind(local.executor_folder().socket()).unwrap();
        let (link, ()) = tokio::join!(biased; connect(&local), async { drop(listener) });
        assert!(link.unwrap().is_none());
    }
}
