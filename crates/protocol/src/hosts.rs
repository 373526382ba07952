//! The hosts that a session's commands reach.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A sandboxed command has reached a host that none of the session's had reached before.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct HostReached {
    pub host: String,
}
