//! One MCP server, shared by all sessions. It starts at first need, and is kept going until this is dropped.

use std::sync::{Arc, OnceLock};

use drover_protocol::{Health, LogLine};
use parking_lot::Mutex;
use rmcp::transport::auth::AuthorizationSession;
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use crate::{Connection, PATIENCE, Spec, Standing, Supervisor, Tokens, connect::Connector};

pub struct Server {
    pub(crate) connector: Arc<Connector>,
    /// The login that a person has begun, and not yet finished.
    pub(crate) login: Mutex<Option<AuthorizationSession>>,
    task: Mutex<Option<AbortOnDropHandle<()>>>,
    began: OnceLock<Instant>,
}

impl Server {
    pub fn new(spec: Spec, tokens: Arc<dyn Tokens>) -> Arc<Self> {
        let connector = Connector { spec, tokens, supervisor: Supervisor::default(), challenge: Arc::default() };
        Arc::new(Self {
            connector: Arc::new(connector),
            login: Mutex::default(),
            task: Mutex::default(),
            began: OnceLock::new(),
        })
    }

    pub fn spec(&self) -> &Spec {
        &self.connector.spec
    }

    pub fn health(&self) -> (Health, Option<String>) {
        self.connector.supervisor.health()
    }

    pub fn needs_login(&self) -> bool {
        self.connector.challenge.lock().is_some()
    }

    pub fn log(&self) -> Vec<LogLine> {
        self.connector.supervisor.log()
    }

    /// The connection for a turn that is beginning. It waits only for the first start, and only briefly. The error is
    /// for a person.
    pub async fn present(&self) -> Result<Arc<Connection>, String> {
        let began = self.start();
        self.wait(began + PATIENCE, |standing| !matches!(standing, Standing::Starting)).await
    }

    /// The connection for a call. If the server has failed, it waits for one more attempt.
    pub async fn connection(&self) -> Result<Arc<Connection>, String> {
        self.start();
        let deadline = Instant::now() + PATIENCE;
        let mut standing = self.connector.supervisor.standing.subscribe();
        let is_dead = |standing: &Standing<Arc<Connection>>| matches!(standing, Standing::Ready(connection) if connection.is_lost());
        let _ = timeout_at(deadline, standing.wait_for(|standing| !is_dead(standing))).await;
        if matches!(*standing.borrow_and_update(), Standing::Failed(_)) {
            self.connector.supervisor.hurry();
            let _ = timeout_at(deadline, standing.changed()).await;
        }
        self.wait(deadline, |standing| !matches!(standing, Standing::Starting)).await
    }

    async fn wait(
        &self,
        deadline: Instant,
        is_settled: impl Fn(&Standing<Arc<Connection>>) -> bool,
    ) -> Result<Arc<Connection>, String> {
        let mut standing = self.connector.supervisor.standing.subscribe();
        let name = &self.spec().name;
        let _ = timeout_at(deadline, standing.wait_for(is_settled)).await;
        match standing.borrow().clone() {
            Standing::Ready(connection) => Ok(connection),
            Standing::Failed(why) => Err(format!("the MCP server {name} has failed: {why}")),
            _ => Err(format!("the MCP server {name} is still starting")),
        }
    }

    fn start(&self) -> Instant {
        *self.began.get_or_init(|| {
            self.restart();
            Instant::now()
        })
    }

    pub(crate) fn restart(&self) {
        let connector = self.connector.clone();
        let mut task = self.task.lock();
        *task = None;
        connector.supervisor.standing.send_replace(Standing::Starting);
        *task = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            connector.supervisor.run(|| connector.connect_until_lost()).await
        })));
    }
}
