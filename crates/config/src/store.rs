//! `[store]`: which database holds the log, and where its password and the secret key are found.

use std::time::Duration;

use serde::Deserialize;

use crate::values::{VariableName, seconds};

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Store {
    /// The address of a PostgreSQL database. It is read at the start.
    pub url: Option<String>,
    /// The variable that holds the database's password.
    pub(crate) password_env: Option<VariableName>,
    /// The variable that takes the place of the home's `secret.key`.
    pub(crate) key_env: Option<VariableName>,
    /// How long a node that has gone silent keeps its sessions.
    #[serde(rename = "lease_seconds", deserialize_with = "seconds")]
    pub lease: Duration,
}

impl Default for Store {
    fn default() -> Self {
        Self { url: None, password_env: None, key_env: None, lease: Duration::from_secs(8) }
    }
}

/// The url may hold a password.
impl std::fmt::Debug for Store {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Store").finish_non_exhaustive()
    }
}

impl Store {
    /// The key that is at fault, and why.
    pub(crate) fn fault(&self) -> Option<(&'static str, &'static str)> {
        if self
            .url
            .as_ref()
            .is_some_and(|url| !["postgres://", "postgresql://"].iter().any(|start| url.trim().starts_with(start)))
        {
            return Some(("url", "write it as postgres://USER@HOST:PORT/DATABASE, or leave it out for SQLite"));
        }
        (self.lease < Duration::from_secs(1)).then_some(("lease_seconds", "use 1 or more"))
    }

    pub(crate) fn variables(&self) -> impl Iterator<Item = &str> {
        self.password_env.iter().chain(&self.key_env).map(|name| &**name)
    }
}
