//! The way from an agent's process to the gateway: a port of its executor, whose connections are carried here.

use std::sync::Arc;

use drover_accounts::Caller;
use drover_config::AgentKind;
use drover_exec::Executor;
use drover_protocol::{AgentAttached, Allowance, SessionId};
use drover_requests::Result;
use parking_lot::Mutex;
use tokio::{
    io::DuplexStream,
    sync::{mpsc, watch},
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

use super::{ExternalAgent, masking::mask_request};
use crate::tool_factory::ToolFactory;

const BUFFER: usize = 64 << 10;

/// A connection from an agent's process, which only the gateway may serve.
pub type TunnelConnection = (DuplexStream, Arc<AgentCredential>);

/// The token that requests on a tunnel must carry, and the session that their model calls are charged to.
pub struct AgentCredential {
    /// The run token. It is good only here, and so only while the process has a turn.
    pub token: String,
    pub caller: Arc<Caller>,
    /// Whether a reply that a token limit has cut off must end in an error. Some agents, such as opencode, would take
    /// it for a whole one.
    pub needs_whole_replies: bool,
    pub session: SessionId,
    pub limits: watch::Receiver<TurnLimits>,
    /// Knows the session's secrets.
    secrets_source: ToolFactory,
    /// Whether secret answers may reach the model. Codex asks questions of its own whose answers are meant for it.
    passes_answers: bool,
    /// The warnings of the latest model call that had any.
    last_warnings: Mutex<Vec<String>>,
}

impl AgentCredential {
    /// Those of a model call's warnings that are no repeat.
    pub fn new_warnings(&self, warnings: &[String]) -> Vec<String> {
        if warnings.is_empty() {
            return Vec::new();
        }
        let known = std::mem::replace(&mut *self.last_warnings.lock(), warnings.to_vec());
        warnings.iter().filter(|warning| !known.contains(warning)).cloned().collect()
    }

    /// A model call's body with the session's secrets masked, or `None` if it needs no change.
    pub async fn mask(&self, body: &[u8]) -> Result<Option<Vec<u8>>> {
        let workspace = self.secrets_source.main_workspace().await?;
        let mut secrets = self.secrets_source.secrets_to_mask(&workspace).await?;
        if self.passes_answers {
            secrets.answers.clear();
            secrets.others_answers = Default::default();
        }
        let masker = secrets.apply(workspace.variables).masker;
        Ok(mask_request(body, &|text| masker.mask(text)))
    }
}

/// What a session's log says about how far its model calls may go.
#[derive(Clone)]
pub struct TurnLimits {
    /// What the turn's limits count from.
    pub allowance: Option<Allowance>,
    /// The spent budgets that a person has let the session go past.
    pub waivers: Vec<String>,
    /// Whether a call has failed in an outage, and the time to try again has not come.
    pub waits_to_retry: bool,
}

/// Carries the connections of one agent's process, until this is dropped.
pub(crate) struct GatewayTunnel {
    pub process: String,
    limits: watch::Sender<TurnLimits>,
    _task: AbortOnDropHandle<()>,
}

impl GatewayTunnel {
    /// To be called after each commit of the session. A model call that waits at a limit then looks again.
    pub fn update(&self, limits: TurnLimits) {
        self.limits.send_replace(limits);
    }
}

impl ExternalAgent {
    /// Opens the tunnel for a process. `None` if its executor is unknown, or it runs under its own login and needs no
    /// gateway.
    pub(crate) fn open_tunnel(
        &self,
        process: &AgentAttached,
        limits: TurnLimits,
        gateway: mpsc::Sender<TunnelConnection>,
    ) -> Option<GatewayTunnel> {
        // `factory` holds the session's id and settings. Its main executor is that of the session's own environment.
        let executor = self.factory.main_executor().ok()?.clone();
        let caller = Arc::new(
            Caller::session(self.factory.session.clone(), &self.factory.session_settings.lineage)
                .restricted_to_model(self.factory.session_settings.model.clone()?),
        );
        let kind = self.agent().ok().map(|agent| agent.kind);
        // `process.process` is the id of this run of the agent's program.
        let token = super::run_token(&self.hash_key, &process.process);
        let limits = watch::Sender::new(limits);
        let credential = Arc::new(AgentCredential {
            token,
            caller,
            needs_whole_replies: kind == Some(AgentKind::Acp),
            session: self.factory.session.clone(),
            limits: limits.subscribe(),
            secrets_source: self.factory.clone(),
            passes_answers: kind == Some(AgentKind::Codex),
            last_warnings: Mutex::default(),
        });
        let task = tokio::spawn(carry(executor, super::executor_effect(process), credential, gateway));
        Some(GatewayTunnel { process: process.process.clone(), limits, _task: AbortOnDropHandle::new(task) })
    }
}

/// Accepts the process's connections from its executor, and hands each to the gateway.
async fn carry(
    executor: Executor,
    process: drover_exec::Effect,
    credential: Arc<AgentCredential>,
    gateway: mpsc::Sender<TunnelConnection>,
) {
    let mut open = JoinSet::new();
    while let Some(accepted) = executor.accept(&process).await {
        while open.try_join_next().is_some() {}
        let Ok(tunnel) = accepted else { continue };
        let (agent_end, gateway_end) = tokio::io::duplex(BUFFER);
        open.spawn(tunnel.join(agent_end));
        drop(gateway.send((gateway_end, credential.clone())).await);
    }
}
