//! Encrypts secrets with the home's key. To *seal* is to encrypt and authenticate; to *open* is to check and decrypt.
//!
//! The key is not in the store, so a copy of the store reveals no secret.

use chacha20poly1305::XChaCha20Poly1305;
use chacha20poly1305::aead::{Aead, KeyInit, Payload};
use sha2::{Digest, Sha256, Sha512_256};

use crate::{Error, Home, Settings, hex, new_token, random};

const NONCE_BYTES: usize = 24;
const KEY_DIGITS: usize = 64;

fn is_key(text: &str) -> bool {
    text.len() == KEY_DIGITS && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub struct Cipher {
    encryptor: XChaCha20Poly1305,
    /// The hash for fingerprints, already fed with the key. A truncated hash cannot be extended, so a secret prefix
    /// makes it a MAC.
    fingerprint_hasher: Sha512_256,
    is_disabled: bool,
}

impl Cipher {
    /// Uses the key that the settings name, or else the home's `secret.key`, made at the first call.
    pub fn load(home: &Home, settings: &Settings) -> Result<Self, Error> {
        // The outer option says whether `store.key_env` names a variable. The inner one is that variable's value.
        match settings.store_key() {
            Some(Some(key)) if is_key(key) => return Ok(Self::new(&key.to_ascii_lowercase())),
            Some(Some(_)) => {
                return Err(Error::Invalid(format!(
                    "the variable that store.key_env names must contain {KEY_DIGITS} hexadecimal digits, as \
                     secret.key does"
                )));
            }
            // The variable is not set. Falling back on this node's own key could make that the cluster's by an oversight.
            Some(None) => return Ok(Self::new(&new_token("")?).disabled()),
            None => {}
        }
        let path = home.secret_key_file();
        let key = home.read_or_make(&path, || new_token(""))?.to_ascii_lowercase();
        if !is_key(&key) {
            let remedy = "restore it from a backup, or delete it and set each stored secret again";
            return Err(Error::Damaged { path, remedy });
        }
        Ok(Self::new(&key))
    }

    pub fn new(key: &str) -> Self {
        Self {
            encryptor: XChaCha20Poly1305::new(&Sha256::new_with_prefix("seal ").chain_update(key).finalize()),
            fingerprint_hasher: Sha512_256::new_with_prefix("fingerprint ").chain_update(key),
            is_disabled: false,
        }
    }

    /// A cipher that refuses to work, for a node whose key is not the cluster's: what it sealed, no other could open.
    pub fn disabled(self) -> Self {
        Self { is_disabled: true, ..self }
    }

    /// Fails if the cipher is [disabled](Self::disabled).
    pub fn ensure_enabled(&self) -> Result<(), Error> {
        if self.is_disabled { Err(Error::OtherKey) } else { Ok(()) }
    }

    /// Encrypts `plain`. It opens only under the same `label`, so one sealed value cannot stand in for another.
    pub fn seal(&self, label: &str, plain: &[u8]) -> Result<Vec<u8>, Error> {
        self.ensure_enabled()?;
        let nonce = random::<NONCE_BYTES>()?;
        let sealed = self.encryptor.encrypt(&nonce.into(), Payload { msg: plain, aad: label.as_bytes() });
        Ok([&nonce[..], &sealed.map_err(|_| Error::TooLarge)?].concat())
    }

    pub fn open(&self, label: &str, sealed: &[u8]) -> Result<Vec<u8>, Error> {
        self.ensure_enabled()?;
        let (nonce, msg) = sealed.split_first_chunk::<NONCE_BYTES>().ok_or(Error::WrongKey)?;
        self.encryptor.decrypt(&(*nonce).into(), Payload { msg, aad: label.as_bytes() }).map_err(|_| Error::WrongKey)
    }

    /// A keyed hash of `plain`. It tells equal values from unequal ones, without letting anyone who lacks the key test
    /// a guess.
    pub fn fingerprint(&self, plain: &[u8]) -> String {
        hex(&self.fingerprint_hasher.clone().chain_update(plain).finalize())
    }
}
