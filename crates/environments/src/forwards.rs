//! Port forwards: a port on the server's localhost that leads to a port on the private localhost of a session's
//! sandbox.

use std::{collections::BTreeMap, net::Ipv4Addr, sync::Arc, time::Duration};

use drover_exec::Executor;
use drover_protocol::{Forward, NewForward, SessionId};
use drover_requests::{Error, Result, ids::find_session};
use drover_store::Store;
use parking_lot::Mutex;
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::task::AbortOnDropHandle;

use crate::registry::Environments;

const MAX_FORWARDS: usize = 64;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The open port forwards.
pub struct Forwards {
    store: Store,
    environments: Arc<Environments>,
    /// Each forward with its listening task, by its port on the server.
    open: Mutex<BTreeMap<u16, (Forward, AbortOnDropHandle<()>)>>,
}

impl Forwards {
    pub fn new(store: Store, environments: Arc<Environments>) -> Arc<Self> {
        Arc::new(Self { store, environments, open: Mutex::default() })
    }

    pub async fn list(&self, session: &str) -> Result<Vec<Forward>> {
        let id = find_session(&self.store, session).await?;
        let open = self.open.lock();
        let forwards = open.values().map(|(forward, _)| forward);
        Ok(forwards.filter(|forward| forward.session_id == id).cloned().collect())
    }

    /// Opens a forward. If the port is forwarded already, it returns that forward.
    pub async fn open(&self, session: &str, NewForward { port, local_port, .. }: NewForward) -> Result<Forward> {
        let matches =
            |known: &Forward| known.port == port && local_port.is_none_or(|wanted| wanted == known.local_port);
        if let Some(known) = self.list(session).await?.into_iter().find(matches) {
            return Ok(known);
        }
        if port == 0 {
            return Err(Error::invalid("bad_port", "give a port from 1 to 65535"));
        }
        let id = find_session(&self.store, session).await?;
        let (session, _) = self.store.session(&id).await?.ok_or_else(|| Error::no_session(&id))?;
        let executor = self.environments.snapshot().executor(&session.environment)?.clone();
        let taken = |error| Error::Conflict {
            code: "port_taken",
            detail: format!("cannot listen on that local port: {error}"),
        };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, local_port.unwrap_or(0))).await.map_err(taken)?;
        let forward = Forward {
            session_id: id.clone(),
            port,
            local_port: listener.local_addr().map_err(taken)?.port(),
            node: self.store.node().map(str::to_owned),
        };
        let mut open = self.open.lock();
        if open.len() >= MAX_FORWARDS {
            return Err(Error::invalid(
                "too_many_forwards",
                format!("{MAX_FORWARDS} ports are forwarded, which is the limit; close one first"),
            ));
        }
        let task = AbortOnDropHandle::new(tokio::spawn(serve(listener, executor, id, port)));
        open.insert(forward.local_port, (forward.clone(), task));
        Ok(forward)
    }

    pub async fn close(&self, session: &str, port: u16) -> Result<()> {
        let id = find_session(&self.store, session).await?;
        let closed =
            self.open.lock().extract_if(.., |_, (forward, _)| forward.session_id == id && forward.port == port).count();
        if closed > 0 { Ok(()) } else { Err(Error::NotFound { what: "forward of port", id: port.to_string() }) }
    }

    pub fn close_all(&self, session: &SessionId) {
        self.open.lock().retain(|_, (forward, _)| forward.session_id != *session);
    }
}

/// Accepts connections, and passes each to the executor, which limits how many it carries.
async fn serve(listener: TcpListener, executor: Executor, session: SessionId, port: u16) {
    let mut connections = JoinSet::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        let executor = executor.clone();
        let session = session.clone();
        connections.spawn(async move { executor.forward_port(session.as_str(), port, stream).await });
    }
}
