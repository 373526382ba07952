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
    /// Reading in the workspace is allowed; anything that may change something needs approval.
    Ask,
    /// Anything inside the sandbox runs; leaving the sandbox needs approval.
    #[default]
    Auto,
    /// There is no sandbox, and nothing needs approval. Deny rules still apply.
    Full,
    /// A value from a later release.
    #[cfg(not(feature = "internal"))]
    #[serde(other)]
    Unknown,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
