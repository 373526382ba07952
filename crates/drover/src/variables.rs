//! The environment variables that this process hands to a server or a session.

use std::env;

use drover_client::{Client, protocol::Variables};

use crate::connect::is_local;

/// This process's variables, except any that are not UTF-8.
pub fn all() -> Variables {
    env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok())).collect()
}

/// This process's variables, if `environment` is this machine. On another they would mean nothing.
pub fn for_environment(client: &Client, environment: &str) -> Option<Variables> {
    is_local(client, Some(environment)).then(all)
}
