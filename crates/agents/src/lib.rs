//! Drivers for external agents: Codex, Claude Code and ACP agents. A driver translates the agent's lines into events for
//! the session, and the session's answers into lines.
//!
//! A driver does no I/O, and all of its state can be saved, so a restarted server continues in the middle of a
//! conversation. It knows nothing of screens or the store.
//!
//! The types for an agent's messages name only the fields that Drover uses. Unknown methods, fields and variants are
//! tolerated. A known message that lacks a required field is reported, and if it is a request, it is refused.
//!
//! This crate is internal: its API may change in any release.

mod acp;
mod calls;
mod changes;
mod claude;
mod codex;
mod driver;
mod hash;
mod json;
mod mcp;
mod questions;
mod rpc;
mod setup;
#[cfg(test)]
mod tests;

use serde::Deserialize;
use serde_json::Value;

pub use self::{
    driver::{Amendment, Answer, Content, Driver, DriverOutput, Out},
    setup::{Broker, Gateway, Program, Sandbox, Setup},
};

/// The protocol that an external agent speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Codex,
    Claude,
    Acp,
}

impl Kind {
    /// Restores a driver from its saved state. Null gives a driver for a new process.
    pub fn driver(self, state: &Value) -> Box<dyn Driver> {
        match self {
            Self::Codex => Box::new(codex::Codex::deserialize(state).unwrap_or_default()),
            Self::Claude => Box::new(claude::Claude::deserialize(state).unwrap_or_default()),
            Self::Acp => Box::new(acp::Acp::deserialize(state).unwrap_or_default()),
        }
    }

    /// The oldest release that the driver is known to work with, and the npm package that has it.
    pub fn oldest_supported_release(self) -> Option<([u32; 3], &'static str)> {
        match self {
            // Codex 0.172 still runs a call whose hook has failed, so the policy could miss it.
            Self::Codex => Some(([0, 177, 3], "@openai/codex")),
            // Before this, a command in a skill's text ran with no hook through which the policy could see it.
            Self::Claude => Some(([2, 1, 332], "@anthropic-ai/claude-code")),
            Self::Acp => None,
        }
    }
}
