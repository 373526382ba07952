//! The server's list of environments, as the `cluster` tool reaches it.
//!
//! [`ClusterArgs`] is here, and not in the tool's file, because `Tools` holds a [`Cluster`] and every tool imports
//! `Tools`. Moving it would make an import cycle.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

/// The arguments of the `cluster` tool.
///
/// A machine is added by `ssh` alone: a command, or arguments for `ssh`, would run a program of the agent's choosing.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(tag = "action", rename_all = "snake_case")]
pub enum ClusterArgs {
    List {},
    Test {
        id: String,
    },
    Logs {
        id: String,
    },
    Deploy {
        id: String,
    },
    Add {
        id: String,
        /// To add one: user@host
        ssh: String,
    },
    Remove {
        id: String,
    },
}

/// The server's side of the `cluster` tool.
#[async_trait]
pub trait Cluster: Send + Sync {
    /// Carries out a call of the `cluster` tool. Both the result and the error are text for the model.
    async fn run(&self, args: ClusterArgs) -> Result<String, String>;
}
