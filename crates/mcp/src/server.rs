//! One MCP server, shared by the sessions that use it. It starts at first need, and is kept going until this is dropped.
//!
//! The `Connector` makes each connection. Its `Supervisor` is the restart loop, which keeps the server's state and log,
//! and its `challenge` is set while the server asks for a login.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use drover_protocol::{Health, LogLine};
use parking_lot::Mutex;
use rmcp::transport::auth::AuthorizationSession;
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use crate::{Connection, ProcessState, READY_TIMEOUT, ServerSpec, Supervisor, Tokens, connect::Connector};

pub struct Server {
    pub(crate) connector: Arc<Connector>,
    /// The login that a person has begun, and not yet finished.
    pub(crate) login: Mutex<Option<AuthorizationSession>>,
    task: Mutex<Option<AbortOnDropHandle<()>>>,
    started_at: OnceLock<Instant>,
}

impl Server {
    pub fn new(spec: ServerSpec, tokens: Arc<dyn Tokens>) -> Arc<Self> {
        let connector = Connector {
            spec,
            tokens,
            supervisor: Supervisor::default(),
            challenge: Arc::default(),
            printed_headers: Mutex::default(),
        };
        Arc::new(Self {
            connector: Arc::new(connector),
            login: Mutex::default(),
            task: Mutex::default(),
            started_at: OnceLock::new(),
        })
    }

    pub fn spec(&self) -> &ServerSpec {
        &self.connector.spec
    }

    pub fn health(&self) -> (Health, Option<String>) {
        match self.current_connection().and_then(|connection| connection.listing_problem()) {
            Some(problem) => (Health::Degraded, Some(problem)),
            None => self.connector.supervisor.health(),
        }
    }

    /// Whether a call to it is under way.
    pub fn is_busy(&self) -> bool {
        self.current_connection().is_some_and(|connection| connection.has_calls())
    }

    /// The headers that its helper has last printed. They hold its credentials.
    pub fn printed_headers(&self) -> BTreeMap<String, String> {
        self.connector.printed_headers.lock().clone()
    }

    fn current_connection(&self) -> Option<Arc<Connection>> {
        match &*self.connector.supervisor.process_state.borrow() {
            ProcessState::Ready(connection) => Some(connection.clone()),
            _ => None,
        }
    }

    pub fn needs_login(&self) -> bool {
        self.connector.challenge.lock().is_some()
    }

    pub fn log(&self) -> Vec<LogLine> {
        self.connector.supervisor.log()
    }

    /// The connection for a turn that is beginning. It waits only for the first start, and only briefly. The error is
    /// for a person.
    pub async fn connection_for_turn(&self) -> Result<Arc<Connection>, String> {
        let started_at = self.ensure_started();
        self.wait_for_connection(started_at + self.patience(), |process_state| {
            !matches!(process_state, ProcessState::Starting)
        })
        .await
    }

    /// The connection for a call. If the server has failed, it waits for one more attempt.
    pub async fn connection(&self) -> Result<Arc<Connection>, String> {
        self.ensure_started();
        let deadline = Instant::now() + self.patience();
        let mut process_state = self.connector.supervisor.process_state.subscribe();
        // A connection that has just been lost still shows as ready, until the restart loop notices.
        let _ = timeout_at(deadline, process_state.wait_for(|process_state| !is_dead(process_state))).await;
        if matches!(*process_state.borrow_and_update(), ProcessState::Failed(_)) {
            self.connector.supervisor.retry_now();
            let _ = timeout_at(deadline, process_state.changed()).await;
        }
        self.wait_for_connection(deadline, |process_state| !matches!(process_state, ProcessState::Starting)).await
    }

    /// How long to wait for it while it starts.
    fn patience(&self) -> std::time::Duration {
        self.spec().startup_timeout.unwrap_or_default().max(READY_TIMEOUT)
    }

    async fn wait_for_connection(
        &self,
        deadline: Instant,
        is_settled: impl Fn(&ProcessState<Arc<Connection>>) -> bool,
    ) -> Result<Arc<Connection>, String> {
        let mut process_state = self.connector.supervisor.process_state.subscribe();
        let name = &self.spec().name;
        let _ = timeout_at(deadline, process_state.wait_for(is_settled)).await;
        match process_state.borrow().clone() {
            ProcessState::Ready(connection) => Ok(connection),
            ProcessState::Failed(why) => Err(format!("the MCP server {name} failed: {why}")),
            _ => Err(format!("the MCP server {name} is still starting")),
        }
    }

    /// Starts the server unless that has been done, and gives the time of its first start.
    fn ensure_started(&self) -> Instant {
        *self.started_at.get_or_init(|| {
            self.restart();
            Instant::now()
        })
    }

    pub(crate) fn restart(&self) {
        let connector = self.connector.clone();
        let mut task = self.task.lock();
        *task = None;
        connector.supervisor.process_state.send_replace(ProcessState::Starting);
        *task = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            connector.supervisor.run(|| connector.connect_until_lost()).await
        })));
    }
}

fn is_dead(process_state: &ProcessState<Arc<Connection>>) -> bool {
    matches!(process_state, ProcessState::Ready(connection) if connection.is_lost())
}
