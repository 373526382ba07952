//! What can be asked of an executor about an agent's process. Its output is followed as a command's is.

use std::time::Duration;

use super::{Error, Executor, To};
use crate::wire::{AgentWrite, Command, Effect, Launch, Request};

impl Executor {
    /// Starts it unless the effect has been seen before, and ends any other of its session.
    pub async fn launch(&self, effect: &Effect, command: Command, launch: Launch) -> Result<(), Error> {
        self.ask(To::Incarnation(&effect.incarnation), Request::Launch { effect: effect.id.clone(), command, launch })
            .await
    }

    /// [`Error::Unknown`] if it has ended.
    pub async fn tell(&self, effect: &Effect, agent_write: AgentWrite, bytes: &[u8]) -> Result<(), Error> {
        let request = Request::Tell { effect: effect.id.clone(), agent_write };
        self.exchange(To::Incarnation(&effect.incarnation), request, bytes).await.map(|((), _)| ())
    }

    /// Has it ended and released after this long, unless a later turn has told it something by then.
    pub async fn rest(&self, effect: &Effect, turn: u32, after: Duration) -> Result<(), Error> {
        self.ask(To::Incarnation(&effect.incarnation), Request::Rest { effect: effect.id.clone(), turn, after }).await
    }

    /// Whether the session's sandboxed commands have a localhost.
    pub async fn has_localhost(&self, session: &str) -> Result<bool, Error> {
        self.ask(To::Any, Request::Localhost { session: session.to_owned() }).await
    }
}
