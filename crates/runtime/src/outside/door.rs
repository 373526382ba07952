//! The way from an agent's process to the gateway: a port of its executor, whose connections are carried here.

use std::sync::Arc;

use drover_config::{AgentKind, Settings};
use drover_exec::Executor;
use drover_models::Kind;
use drover_protocol::{AgentAttached, Allowance, SessionId};
use drover_session::Input;
use tokio::{
    io::DuplexStream,
    sync::{mpsc, watch},
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

use crate::{Caller, Meter, Sessions, effects::Scene, replay};

const BUFFER: usize = 64 << 10;

/// A connection, for the gateway and nothing else to serve.
pub type Knock = (DuplexStream, Arc<Pass>);

/// Whom a connection may be from.
pub struct Pass {
    /// The run token. It is good only here, and so only while the process has a turn.
    pub token: String,
    pub caller: Arc<Caller>,
    /// The agent may take a reply that a limit has cut off for a whole one, as opencode does. So it gets an error instead.
    pub needs_whole_replies: bool,
    session: SessionId,
    allowance: watch::Receiver<Option<Allowance>>,
}

/// It is open until this is dropped.
pub(crate) struct Door {
    pub process: String,
    allowance: watch::Sender<Option<Allowance>>,
    _task: AbortOnDropHandle<()>,
}

impl Door {
    /// A model call that waits at one of the turn's limits looks again when this changes.
    pub fn set_allowance(&self, allowance: Option<&Allowance>) {
        if self.allowance.borrow().as_ref() != allowance {
            self.allowance.send_replace(allowance.cloned());
        }
    }
}

impl Scene {
    /// Any server of this store can work it out again, so it need not be stored.
    pub(crate) fn run_token(&self, process: &str) -> String {
        format!("drr_{}", self.around.salt.fingerprint(format!("run {process}").as_bytes()))
    }

    pub(crate) fn open_door(&self, process: &AgentAttached) -> Option<Door> {
        let executor = self.snapshot.executor(&self.own.environment).ok()?.clone();
        let caller = Arc::new(Caller::session(self.session.clone(), &self.own.lineage).only(self.own.model.clone()?));
        let needs_whole_replies = self.agent().is_ok_and(|agent| agent.kind == AgentKind::Acp);
        let (token, allowance) = (self.run_token(&process.process), watch::Sender::new(self.allowance.clone()));
        let pass = Arc::new(Pass {
            token,
            caller,
            needs_whole_replies,
            session: self.session.clone(),
            allowance: allowance.subscribe(),
        });
        let task = tokio::spawn(carry(executor, super::effect(process), pass, self.around.knocks.clone()));
        Some(Door { process: process.process.clone(), allowance, _task: AbortOnDropHandle::new(task) })
    }
}

async fn carry(executor: Executor, process: drover_exec::Effect, pass: Arc<Pass>, knocks: mpsc::Sender<Knock>) {
    let mut open = JoinSet::new();
    while let Some(accepted) = executor.accept(&process).await {
        while open.try_join_next().is_some() {}
        let (Ok(tunnel), (near, far)) = (accepted, tokio::io::duplex(BUFFER)) else { continue };
        open.spawn(tunnel.join(near));
        drop(knocks.send((far, pass.clone())).await);
    }
}

impl Sessions {
    /// Holds an agent's model call for as long as a budget is spent or the turn is at a limit, and has a person asked meanwhile.
    pub async fn admit(
        &self,
        pass: &Pass,
        meter: &Meter,
        settings: &Settings,
        model: &str,
    ) -> Result<(), drover_models::Error> {
        pass.caller.permit(model)?;
        let wait = async {
            let mut feed = self.store.watch();
            // Only a spent budget is worth reading the log for.
            let mut spent = meter.check(settings, &pass.caller, &[]).await?;
            while spent.is_some() {
                spent = meter
                    .check(settings, &pass.caller, &replay::state(&self.store, &pass.session).await?.overspend)
                    .await?;
                if let Some(spent) = &spent {
                    self.actors
                        .submit(
                            &pass.session,
                            Input::Overspent { message: spent.message.clone(), marks: spent.marks.clone() },
                        )
                        .await?;
                    feed.changed().await.map_err(|_| crate::Error::Stopping)?;
                }
            }
            let mut allowance = pass.allowance.clone();
            loop {
                let current = allowance.borrow_and_update().clone();
                let Some(held) = meter.check_turn(settings, &pass.session, current.as_ref()).await? else { break };
                self.actors.submit(&pass.session, Input::Held(held)).await?;
                allowance.changed().await.map_err(|_| crate::Error::Stopping)?;
            }
            Ok::<_, crate::Error>(())
        };
        wait.await.map_err(|error| drover_models::Error::new(Kind::Transient, error.to_string()))
    }
}
