//! The named entries of the settings, such as `[notify.NAME]` and `[mcp.NAME]`.
//!
//! [`Hidden`] is a string that is kept out of logs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::Hidden;

/// `GET /settings/{section}/{name}`. `GET /settings/{section}` returns a page of them, in which more values are hidden.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct SettingsEntry {
    pub name: String,
    /// Its address or its program, without the parts that may be secret.
    pub address: Option<String>,
    /// What is wrong with it in the file.
    pub error: Option<String>,
    /// Its current values, with `(hidden)` in place of secrets. Null if it has never been valid.
    #[schema(value_type = Option<Object>)]
    pub entry: Value,
}

/// The body of `PATCH /settings/{section}/{name}`, which returns the [`SettingsEntry`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(default, deny_unknown_fields)]
pub struct EntryPatch {
    /// A JSON merge patch: null removes a key, and a key that is left out stays as it is.
    #[schema(value_type = Object)]
    pub entry: Map<String, Value>,
    /// Secrets to store with it, by the names that `entry` uses. If a name is taken, the secret is stored under a new
    /// one, and `entry` is changed to match.
    pub secrets: BTreeMap<String, Hidden>,
}
