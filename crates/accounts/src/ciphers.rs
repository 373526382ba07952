//! The two keys of a server, and how nodes agree on them.

use std::sync::Arc;

use drover_config::Cipher;
use drover_requests::Result;
use drover_store::{Memo, Store};

#[derive(Clone)]
pub struct Ciphers {
    /// For what is encrypted. On a node with another key than the cluster's, it refuses all work.
    pub secret: Arc<Cipher>,
    /// For the hashes that every node must agree on, with the key or without: of receipts, codes and cookies. It follows
    /// from the key, and a cluster keeps it in the store.
    pub salt: Arc<Cipher>,
}

/// The value that any node has offered first.
async fn first(store: &Store, name: &str, own: &str) -> Result<String> {
    let stored =
        if store.node().is_some() { store.remember_once(Memo::new("keys", name, own), None).await? } else { None };
    Ok(stored.unwrap_or_else(|| own.to_owned()))
}

impl Ciphers {
    /// The first node's key is the cluster's.
    pub async fn agree(store: &Store, own: Cipher) -> Result<Self> {
        let [salt, check] = ["salt", "check"].map(|name| own.fingerprint(name.as_bytes()));
        let (salt, is_agreed) =
            (first(store, "salt", &salt).await?, own.check().is_ok() && first(store, "check", &check).await? == check);
        Ok(Self { secret: Arc::new(if is_agreed { own } else { own.locked() }), salt: Arc::new(Cipher::new(&salt)) })
    }
}
