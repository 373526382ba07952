//! The modes of a session.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// How much an agent may do without asking, from the least to the most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// It may only read.
    #[serde(rename = "read-only")]
    ReadOnly,
    /// It may only read, until a person approves its plan.
    Plan,
    /// Reading in the workspace is free; whatever may change something asks.
    Ask,
    /// Anything inside the sandbox runs; leaving it asks.
    #[default]
    Auto,
    /// There is no sandbox, and nothing asks. Rules that deny still hold.
    Full,
    /// From a later release.
    #[cfg(not(feature = "internal"))]
    #[serde(other)]
    Unknown,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
