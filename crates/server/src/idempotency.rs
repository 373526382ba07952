//! `Idempotency-Key`: a POST that is sent again gets its first reply, and does nothing.
//!
//! The reply is kept as a receipt. Since the server can die between the change and its receipt, the ids of whatever the
//! request makes are derived from the key as well, so that the second attempt finds them taken.
//!
//! [`Ciphers`] are the server's two keys: `secret` for encryption, and `hash_key` for keyed hashes.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{Arc, Weak},
};

use axum::{
    body::Body,
    extract::{FromRequestParts, Request, State},
    http::{Method, StatusCode, header, request::Parts},
    middleware::Next,
    response::{IntoResponse, Response},
};

use drover_protocol::{SessionId, Timestamp};
use drover_runtime::{Ciphers, Seed};
use drover_store::{Receipt, Store};
use parking_lot::Mutex;
use tracing::Instrument;

use crate::{
    extract::{MAX_BODY_BYTES, MAX_IMPORT_BYTES, read_body},
    problem::{Problem, Result},
};

const MAX_KEY_BYTES: usize = 255;

type KeyLock = tokio::sync::Mutex<()>;

/// The stored replies of requests that had an `Idempotency-Key`.
pub(crate) struct Receipts {
    store: Store,
    ciphers: Ciphers,
    /// A lock for each key in use, so that requests with the same key run one at a time.
    in_flight: Mutex<HashMap<String, Weak<KeyLock>>>,
}

impl Receipts {
    pub fn new(store: Store, ciphers: Ciphers) -> Arc<Self> {
        Arc::new(Self { store, ciphers, in_flight: Mutex::default() })
    }

    fn lock_for(&self, key: &str) -> Arc<KeyLock> {
        let mut in_flight = self.in_flight.lock();
        in_flight.retain(|_, lock| lock.strong_count() > 0);
        let lock = in_flight.get(key).and_then(Weak::upgrade).unwrap_or_default();
        in_flight.insert(key.to_owned(), Arc::downgrade(&lock));
        lock
    }

    /// Replays the receipt for `key` if there is one. Otherwise it serves the request, and stores a receipt if that
    /// succeeds.
    async fn serve(self: Arc<Self>, key: String, request: Request, next: Next) -> Result<Response> {
        let (mut parts, body) = request.into_parts();
        let max_bytes = if parts.uri.path().ends_with("/sessions/import") { MAX_IMPORT_BYTES } else { MAX_BODY_BYTES };
        let body = read_body(body, max_bytes).await?;
        // A fingerprint is a keyed hash. A cluster's store holds `hash_key`, so whoever reads the store could test
        // guesses at a secret in the body. Such a body is hashed with the secret key instead.
        let cipher = if may_hold_secret(&body) { &self.ciphers.secret } else { &self.ciphers.hash_key };
        let fingerprint = cipher.fingerprint(format!("{} {}", cipher.fingerprint(&body), parts.uri).as_bytes());

        let _guard = self.lock_for(&key).lock_owned().await;
        if let Some(receipt) = self.store.receipt(&key, Timestamp::now()).await? {
            return replay(receipt, &fingerprint);
        }
        parts.extensions.insert(Seed::of(&format!("{key} {fingerprint}")));
        let response = next.run(Request::from_parts(parts, body.into())).await;
        if !response.status().is_success() {
            return Ok(response);
        }

        let (parts, body) = response.into_parts();
        let body = axum::body::to_bytes(body, usize::MAX).await.map_err(Problem::internal)?;
        let is_secret = parts.headers.get(header::CACHE_CONTROL).is_some_and(|value| value == "no-store");
        let receipt =
            Receipt { fingerprint, status: parts.status.as_u16().into(), body: (!is_secret).then(|| body.to_vec()) };
        let session = parts.extensions.get::<SessionId>().cloned();
        // The change is durable, so the reply is true even if its receipt cannot be kept.
        if let Err(error) = self.store.put_receipt(key, session, receipt, Timestamp::now()).await {
            tracing::warn!("cannot save the reply for an Idempotency-Key: {error}");
        }
        Ok(Response::from_parts(parts, body.into()))
    }
}

/// Middleware that serves a POST with an `Idempotency-Key` only once.
///
/// A reply that shows a session's content names that session in its extensions, so that deleting it takes the receipt
/// too. A reply that holds a secret says `Cache-Control: no-store`, and is not kept.
pub(crate) async fn middleware(
    State(receipts): State<Arc<Receipts>>,
    request: Request,
    next: Next,
) -> Result<Response> {
    let key = match request.headers().get("idempotency-key") {
        Some(key) if request.method() == Method::POST => key,
        _ => return Ok(next.run(request).await),
    };
    if !(1..=MAX_KEY_BYTES).contains(&key.len()) {
        let detail = format!("an Idempotency-Key must have 1 to {MAX_KEY_BYTES} bytes");
        return Err(Problem::new(StatusCode::BAD_REQUEST, "bad_idempotency_key", detail));
    }
    let key = receipts.ciphers.hash_key.fingerprint(key.as_bytes());
    // In a task of its own, so that the receipt is written even if the client hangs up.
    tokio::spawn(receipts.serve(key, request, next).in_current_span()).await.map_err(Problem::internal)?
}

fn may_hold_secret(body: &[u8]) -> bool {
    let text = String::from_utf8_lossy(body);
    ["env", "content", "token", "password", "code", "entry", "value"]
        .iter()
        .any(|field| text.contains(&format!("\"{field}\"")))
}

/// The stored reply. It fails if the key was used for another request, or the reply held a secret.
fn replay(receipt: Receipt, fingerprint: &str) -> Result<Response> {
    if receipt.fingerprint != fingerprint {
        let detail = "this Idempotency-Key was used for a different request; use a new one for each";
        return Err(Problem::new(StatusCode::UNPROCESSABLE_ENTITY, "idempotency_key_reused", detail));
    }
    let Some(body) = receipt.body else {
        let detail = "this request was already carried out; its reply contained a secret, which is shown only once";
        return Err(Problem::new(StatusCode::CONFLICT, "already_done", detail));
    };
    let status = StatusCode::from_u16(receipt.status as u16).map_err(Problem::internal)?;
    Ok((status, [("content-type", "application/json"), ("idempotent-replayed", "true")], Body::from(body))
        .into_response())
}

/// Extracts the seed for the ids of what a request makes. It comes from the `Idempotency-Key`, or else is random.
pub(crate) struct RequestSeed(pub Seed);

impl<S: Sync> FromRequestParts<S> for RequestSeed {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self(parts.extensions.get().copied().unwrap_or_else(Seed::random)))
    }
}
