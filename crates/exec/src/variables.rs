//! The variables that a command inherits from the executor.

use std::collections::BTreeMap;

/// The executor's variables, but for those about the connection and about Drover itself.
pub fn inheritable_variables() -> BTreeMap<String, String> {
    let own = std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    own.filter(|(name, _)| !["SSH_", "DROVER_", "PWD"].iter().any(|start| name.starts_with(start))).collect()
}
