//! A short, stable hash for ids and fingerprints.

use sha2::{Digest, Sha256};

/// The first 32 hexadecimal digits of the text's SHA-256.
pub(crate) fn hash(text: &str) -> String {
    Sha256::digest(text)[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}
