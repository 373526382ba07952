//! The server's way to a forge: its client, together with the tokens. No token goes any further than this.

use std::sync::Arc;

use drover_config::Settings;
use drover_environments::Keyring;
use drover_forges::{Forges, Repository};
use drover_protocol::ForgeRepository;

/// Opens repositories on forges. Clones share one cache, and one count of each forge's rate limit.
#[derive(Clone)]
pub struct ForgeAccess {
    forges: Forges,
    keyring: Arc<Keyring>,
}

impl ForgeAccess {
    pub fn new(keyring: Arc<Keyring>) -> Self {
        Self { forges: Forges::default(), keyring }
    }

    /// Opens a repository with the token that the settings have for its forge now.
    pub async fn open(&self, settings: &Settings, repository: &ForgeRepository) -> drover_forges::Result<Repository> {
        let token = self.keyring.forge_token(settings, &repository.forge);
        self.forges.open(settings, token, repository).await
    }
}
