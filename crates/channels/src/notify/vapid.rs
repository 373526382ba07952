//! The tokens with which the server signs Web Push requests, as RFC 8292 (VAPID) has them.
//!
//! A token is for one push service, and names a *contact*: an address of the sender's.

use std::collections::HashMap;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use parking_lot::Mutex;
use ring::{
    rand::SystemRandom,
    signature::{EcdsaKeyPair, KeyPair},
};
use serde_json::json;

use crate::send_error::SendError;

const LIFETIME_SECONDS: i64 = 12 * 60 * 60;
/// Apple asks for at most one new token an hour. The rest of its life allows for clocks that differ.
const REUSE_SECONDS: i64 = LIFETIME_SECONDS / 2;
/// A contact whose host resolves everywhere.
const PUBLIC_CONTACT: &str = "mailto:drover@example.com";

/// The tokens that are in use, by push service and contact.
#[derive(Default)]
pub struct PushTokens(Mutex<HashMap<(String, String), Token>>);

struct Token {
    /// The value of the `Authorization` header.
    header: String,
    /// In Unix seconds.
    signed_at: i64,
    was_refused: bool,
}

impl PushTokens {
    /// The contacts to try with a service, in order. Apple refuses one that is neither `https:` nor `mailto:`, and one
    /// whose host it cannot resolve, such as `drover.lan`. That cannot be told from here, so another contact follows.
    pub(super) fn contacts(&self, service: &str, public_url: Option<&str>) -> Vec<String> {
        let own = public_url.filter(|url| url.starts_with("https:")).map(|url| url.trim_end_matches('/'));
        let mut contacts: Vec<_> = own.into_iter().chain([PUBLIC_CONTACT]).map(str::to_owned).collect();
        let tokens = self.0.lock();
        contacts.sort_by_key(|contact| tokens.get(&key(service, contact)).is_some_and(|token| token.was_refused));
        contacts
    }

    /// The `Authorization` header for a request at the time `now`, in Unix seconds.
    pub(super) fn header(
        &self,
        signer: &EcdsaKeyPair,
        service: &str,
        contact: &str,
        now: i64,
    ) -> Result<String, SendError> {
        let mut tokens = self.0.lock();
        tokens.retain(|_, token| (0..REUSE_SECONDS).contains(&(now - token.signed_at)));
        if let Some(token) = tokens.get(&key(service, contact)) {
            return Ok(token.header.clone());
        }
        let claims = json!({"aud": service, "exp": now + LIFETIME_SECONDS, "sub": contact});
        let signed =
            format!("{}.{}", BASE64.encode(r#"{"typ":"JWT","alg":"ES256"}"#), BASE64.encode(claims.to_string()));
        let signature = signer.sign(&SystemRandom::new(), signed.as_bytes()).map_err(SendError::new)?;
        let header = format!("vapid t={signed}.{}, k={}", BASE64.encode(signature), BASE64.encode(signer.public_key()));
        tokens.insert(key(service, contact), Token { header: header.clone(), signed_at: now, was_refused: false });
        Ok(header)
    }

    /// Notes whether a service has refused the token with this contact.
    pub(super) fn record(&self, service: &str, contact: &str, was_refused: bool) {
        if let Some(token) = self.0.lock().get_mut(&key(service, contact)) {
            token.was_refused = was_refused;
        }
    }
}

fn key(service: &str, contact: &str) -> (String, String) {
    (service.to_owned(), contact.to_owned())
}

#[cfg(test)]
mod tests {
    use ring::signature::ECDSA_P256_SHA256_FIXED_SIGNING as ES256;

    use super::*;

    #[test]
    fn a_token_is_reused_for_its_service_until_half_its_life_is_over_or_the_clock_goes_back() {
        let random = SystemRandom::new();
        let key = EcdsaKeyPair::generate_pkcs8(&ES256, &random).unwrap();
        let signer = EcdsaKeyPair::from_pkcs8(&ES256, key.as_ref(), &random).unwrap();
        let tokens = PushTokens::default();
        let header = |service, now| tokens.header(&signer, service, PUBLIC_CONTACT, now).unwrap();
        let first = header("a", 0);
        assert_eq!(header("a", REUSE_SECONDS - 1), first);
        assert_ne!(header("b", 0), first);
        let second = header("a", REUSE_SECONDS);
        assert_ne!(second, first);
        assert_ne!(header("a", 0), second);
    }
}
