//! Outside agents: starting their processes under the session's executor, and carrying words between them and the session.

mod activity;
mod answer;
mod attach;
mod converse;
mod door;
mod draft;
mod listing;
mod untrusted;

pub use door::{Knock, Pass};
use drover_agents::Kind;
use drover_config::{AgentKind, OutsideAgent, Settings};
use drover_protocol::{AgentAttached, NATIVE};

pub(crate) use self::{converse::Cues, door::Door};
use crate::{Error, Result};

/// `None` for the native one.
pub(crate) fn declared(settings: &Settings, name: &str) -> Result<Option<OutsideAgent>> {
    let mut agents = settings.agents();
    match (agents.remove(name), settings.lost(&["agents", name])) {
        _ if name == NATIVE => Ok(None),
        _ if [drover_protocol::WORKFLOW, drover_protocol::SCHEDULE].contains(&name) => {
            Err(Error::invalid("unknown_agent", format!("no agent can be called {name}")))
        }
        (_, Some(problem)) => Err(Error::invalid(
            "unknown_agent",
            format!("the agent {name:?} cannot be used until the settings are mended: {problem}"),
        )),
        (Some(agent), _) => Ok(Some(agent)),
        (None, _) => {
            let known = [NATIVE.to_owned()].into_iter().chain(agents.into_keys()).collect::<Vec<_>>().join(", ");
            Err(Error::invalid(
                "unknown_agent",
                format!("unknown agent {name:?}; use {known}, or declare it under [agents] in config.toml"),
            ))
        }
    }
}

fn kind(agent: &OutsideAgent) -> Kind {
    match agent.kind {
        AgentKind::Codex => Kind::Codex,
        AgentKind::Claude => Kind::Claude,
        AgentKind::Acp => Kind::Acp,
    }
}

pub(crate) fn effect(process: &AgentAttached) -> drover_exec::Effect {
    drover_exec::Effect { id: process.process.clone(), incarnation: process.executor.clone() }
}
