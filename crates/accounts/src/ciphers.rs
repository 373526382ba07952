//! The server's two keys, and how the nodes of a cluster agree on them.

use std::sync::Arc;

use drover_config::Cipher;
use drover_requests::Result;
use drover_store::{KeyValue, Store};

/// The server's two keys.
#[derive(Clone)]
pub struct Ciphers {
    /// The key for encryption. On a node whose key differs from the cluster's, it refuses all work.
    pub secret: Arc<Cipher>,
    /// The key for the hashes of receipts, codes and cookies. It is derived from the secret key. A cluster keeps it in
    /// the store, so that a node without the secret key computes the same hashes.
    pub salt: Arc<Cipher>,
}

/// The cluster's value for `name`: whichever was offered first. Without a cluster, that is `own`.
async fn agreed_value(store: &Store, name: &str, own: &str) -> Result<String> {
    let stored = if store.node().is_some() {
        store.put_key_value_if_absent(KeyValue::new("keys", name, own), None).await?
    } else {
        None
    };
    Ok(stored.unwrap_or_else(|| own.to_owned()))
}

impl Ciphers {
    /// Compares this node's key with the cluster's, which is that of the first node to start.
    pub async fn agree(store: &Store, own: Cipher) -> Result<Self> {
        let salt = agreed_value(store, "salt", &own.fingerprint(b"salt")).await?;
        let check = own.fingerprint(b"check");
        let is_agreed = own.check().is_ok() && agreed_value(store, "check", &check).await? == check;
        let secret = if is_agreed { own } else { own.locked() };
        Ok(Self { secret: Arc::new(secret), salt: Arc::new(Cipher::new(&salt)) })
    }
}
