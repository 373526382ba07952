//! [`Network`]: the registries, proxies and certificates that the user's settings name.

use std::sync::Arc;

use crate::{program::Launcher, registries::Registries, trust::Trust, user_proxy::UserProxies};

/// The user's settings, as the proxy's connections use them.
#[derive(Default)]
pub struct Network {
    /// What may be read with no approval.
    pub registries: Registries,
    /// The user's own proxies, through which connections go on.
    pub proxies: UserProxies,
    /// The certificate authorities that the user has added.
    pub trust: Arc<Trust>,
    /// Runs the user's `git` and `ssh` outside the sandbox.
    pub launcher: Launcher,
}
