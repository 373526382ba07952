//! Making ids, and finding the one that a prefix stands for.

use drover_protocol::SessionId;
use drover_store::Store;
use sha2::{Digest, Sha256};

use crate::{Error, Result};

/// The source of the id of whatever a request makes. The same seed makes nothing a second time.
#[derive(Clone, Copy, Debug)]
pub struct Seed(pub u128);

impl Seed {
    /// For a request that may be sent again, from something that names it.
    pub fn of(name: &str) -> Self {
        Self(hash(name.as_bytes()))
    }

    pub fn random() -> Self {
        Self(random())
    }
}

/// The bits of an id that stands for these bytes.
pub fn hash(bytes: &[u8]) -> u128 {
    Sha256::digest(bytes).iter().take(16).fold(0, |bits, byte| bits << 8 | u128::from(*byte))
}

/// The bits of a new id. Ids grant nothing, so they need only differ.
pub fn random() -> u128 {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_or_else(|_| fastrand::u128(..), |()| u128::from_le_bytes(bytes))
}

/// The one id among those `found` to begin with `prefix`.
pub fn only<T>(what: &'static str, prefix: &str, mut found: Vec<T>) -> Result<T> {
    match found.pop().filter(|_| !prefix.is_empty()) {
        Some(_) if !found.is_empty() => Err(Error::Ambiguous { what, prefix: prefix.to_owned() }),
        found => found.ok_or_else(|| Error::NotFound { what, id: prefix.to_owned() }),
    }
}

pub async fn find_session(store: &Store, prefix: &str) -> Result<SessionId> {
    only("session", prefix, store.sessions_from(&prefix.to_ascii_lowercase(), false).await?)
}
