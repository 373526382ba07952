//! Web Push: subscriptions, and messages encrypted as RFC 8291 has it.
//!
//! A *subscription* is what a browser gives for this: the `endpoint` at its vendor's push service, and the keys to
//! encrypt for. A [`Message`] is one or more notifications, ready to send, and `outcome` says
//! what the reply to it means.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use drover_protocol::{Channel, DeviceId, PushKeys, PushSubscription, Timestamp};
use drover_runtime::{Error, Result};
use drover_store::KeyValue;
use reqwest::StatusCode;
use ring::{
    aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey},
    agreement::{ECDH_P256, EphemeralPrivateKey, UnparsedPublicKey, agree_ephemeral},
    hmac,
    rand::{self, SystemRandom},
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING as ES256, EcdsaKeyPair, KeyPair},
};
use serde_json::json;
use url::Url;

use super::transport::{Message, outcome};
use crate::{Channels, send_error::SendError};

/// The push services of the common browsers. Others must be listed in the settings, since any device may subscribe, and
/// must not be able to aim the server at an address of its choice.
const BROWSER_PUSH_SERVICES: [&str; 5] =
    ["fcm.googleapis.com", "jmt17.google.com", "push.services.mozilla.com", "notify.windows.com", "push.apple.com"];
const MAX_ENDPOINT_BYTES: usize = 2048;
const RECORD_BYTES: u32 = 4096;
const KEY_LABEL: &str = "push key";
const SECONDS_PER_HOUR: i64 = 60 * 60;

impl Channels {
    /// The name of a device's push channel.
    pub fn of_device(device: &DeviceId) -> String {
        format!("device:{device}")
    }

    /// The public key with which a browser subscribes.
    pub async fn push_key(&self) -> Result<String> {
        Ok(BASE64.encode(self.push_signing_key().await?.public_key()))
    }

    pub async fn subscribe(&self, device: DeviceId, subscription: PushSubscription) -> Result<Channel> {
        let invalid = |detail: String| Error::Invalid { code: "bad_subscription", detail };
        self.config.current_after_save().await;
        self.push_service_origin(&subscription.endpoint).map_err(invalid)?;
        encrypt(&subscription.keys, Vec::new())
            .ok_or_else(|| invalid("the keys are not those of a push subscription".into()))?;
        self.store.subscribe(device.clone(), subscription).await?;
        self.get(&Self::of_device(&device)).await
    }

    pub async fn unsubscribe(&self, device: DeviceId) -> Result<()> {
        Ok(self.store.unsubscribe(device).await?)
    }

    /// The origin of an endpoint, or an error if that is no allowed push service.
    fn push_service_origin(&self, endpoint: &str) -> Result<String, String> {
        let url = match Url::parse(endpoint) {
            Ok(url) if endpoint.len() <= MAX_ENDPOINT_BYTES => url,
            _ => return Err("the endpoint is not a valid address".into()),
        };
        let origin = url.origin().ascii_serialization();
        let host = format!(".{}", url.domain().unwrap_or_default());
        let is_usual = url.scheme() == "https"
            && url.port().is_none()
            && BROWSER_PUSH_SERVICES.iter().any(|known| host.ends_with(&format!(".{known}")));
        let settings = self.config.current();
        let is_listed = settings
            .notifications
            .push_origins
            .iter()
            .any(|listed| Url::parse(listed).is_ok_and(|listed| listed.origin() == url.origin()));
        if is_usual || is_listed {
            Ok(origin)
        } else {
            Err(format!("{origin} is not a known push service; add it to notifications.push_origins"))
        }
    }

    /// The server's VAPID key, which is made when it is first needed and stored encrypted. Every subscription is tied
    /// to it.
    async fn push_signing_key(&self) -> Result<EcdsaKeyPair> {
        let random = SystemRandom::new();
        let failed = |cause: &dyn ToString| Error::Internal(format!("the key for Web Push: {}", cause.to_string()));
        let mut sealed: Option<Vec<u8>> = self.store.key_value("keys", KEY_LABEL).await?;
        if sealed.is_none() {
            let new = EcdsaKeyPair::generate_pkcs8(&ES256, &random).map_err(|error| failed(&error))?;
            let new = self.cipher.seal(KEY_LABEL, new.as_ref()).map_err(|error| failed(&error))?;
            sealed = self.store.put_key_value_if_absent(KeyValue::new("keys", KEY_LABEL, new), None).await?;
        }
        let key = self.cipher.open(KEY_LABEL, &sealed.unwrap_or_default()).map_err(|error| failed(&error))?;
        EcdsaKeyPair::from_pkcs8(&ES256, &key, &random).map_err(|error| failed(&error))
    }

    pub(super) async fn send_push(&self, subscription: &PushSubscription, message: &Message) -> Result<(), SendError> {
        let signer = self.push_signing_key().await?;
        let service = self.push_service_origin(&subscription.endpoint).map_err(SendError::new)?;
        let content = json!({"title": message.title, "body": message.body, "url": message.link, "tag": message.id});
        let body = encrypt(&subscription.keys, content.to_string().into())
            .ok_or_else(|| SendError::new("it cannot be encrypted"))?;
        let mut sent = Ok(());
        for contact in self.push_tokens.contacts(&service, self.config.current().server.public_url.as_deref()) {
            let now = Timestamp::now().as_millis() / 1000;
            let request = self
                .post(&subscription.endpoint)?
                .header("authorization", self.push_tokens.header(&signer, &service, &contact, now)?)
                .header("content-encoding", "aes128gcm")
                .header("content-type", "application/octet-stream")
                .header("ttl", 24 * SECONDS_PER_HOUR)
                .header("urgency", if message.is_urgent { "high" } else { "normal" });
            let response = request.body(body.clone()).send().await?;
            let is_token_refused = matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
            self.push_tokens.record(&service, &contact, is_token_refused);
            // Only these statuses are permanent failures: they say that the subscription has ended.
            sent = outcome(response, &subscription.endpoint, &[StatusCode::NOT_FOUND, StatusCode::GONE]).await;
            if !is_token_refused {
                break;
            }
        }
        sent
    }
}

/// Encrypts a message for a subscription, as one `aes128gcm` record with its header. `None` if the keys are not valid.
fn encrypt(keys: &PushKeys, mut content: Vec<u8>) -> Option<Vec<u8>> {
    let decode = |text: &str| BASE64.decode(text.trim_end_matches('=')).ok();
    let browser_key = decode(&keys.p256dh)?;
    let auth = decode(&keys.auth).filter(|auth| auth.len() == 16)?;
    let random = SystemRandom::new();
    let private_key = EphemeralPrivateKey::generate(&ECDH_P256, &random).ok()?;
    let public_key = private_key.compute_public_key().ok()?;
    let salt = rand::generate::<[u8; 16]>(&random).ok()?.expose();
    let shared =
        agree_ephemeral(private_key, &UnparsedPublicKey::new(&ECDH_P256, &browser_key), <[u8]>::to_vec).ok()?;
    let material = derive(&auth, &shared, &[b"WebPush: info\0", &browser_key[..], public_key.as_ref()].concat());
    let [key, nonce] = [&b"Content-Encoding: aes128gcm\0"[..], b"Content-Encoding: nonce\0"]
        .map(|info| derive(&salt, material.as_ref(), info));
    let key = UnboundKey::new(&AES_128_GCM, &key.as_ref()[..16]).ok()?;
    let nonce = Nonce::try_assume_unique_for_key(&nonce.as_ref()[..12]).ok()?;
    // Marks the last record.
    content.push(2);
    LessSafeKey::new(key).seal_in_place_append_tag(nonce, Aad::empty(), &mut content).ok()?;
    Some(
        [&salt[..], &RECORD_BYTES.to_be_bytes(), &[public_key.as_ref().len() as u8], public_key.as_ref(), &content]
            .concat(),
    )
}

/// Derives a key with HKDF-SHA256. One block of output is enough.
fn derive(salt: &[u8], material: &[u8], info: &[u8]) -> hmac::Tag {
    let mac = |key: &[u8], data: &[u8]| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), data);
    mac(mac(salt, material).as_ref(), &[info, &[1]].concat())
}
