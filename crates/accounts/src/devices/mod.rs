//! Pairing devices, signing in with a password, and authenticating devices' tokens.
//!
//! A device is a browser, a phone or a chat that has signed in and has a token of its own. To pair one, the owner makes
//! a short-lived code, which comes as six digits and as a link.

mod throttle;

use std::{net::IpAddr, sync::Arc, time::Duration};

use argon2::{Argon2, PasswordHasher, PasswordVerifier};
use drover_config::{Cipher, new_token};
use drover_protocol::{
    Device, DeviceId, DevicePatch, DeviceRole, IssuedDevice, NewDevice, NewPairingCode, PairingCode, Timestamp,
    UnusedPairingCode,
};
use drover_requests::{Error, Result, ids};
use drover_store::{Store, Topic};
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;

const CODE_LIFETIME: Duration = Duration::from_secs(120);
/// How often a device's `seen_at` is updated, at most.
const SEEN_EVERY: Duration = Duration::from_secs(300);
const MAX_CODES: u32 = 5;
const MAX_DEVICES: u32 = 200;
const MAX_NAME_CHARACTERS: usize = 100;
const PASSWORD_CHARACTERS: std::ops::RangeInclusive<usize> = 8..=1024;
/// The start of the secret in a pairing link.
const LINK_PREFIX: &str = "drl_";
const BEARER_PREFIX: &str = "drd_";
const COOKIE_PREFIX: &str = "drb_";

/// Where a new device keeps its token.
#[derive(Clone, Copy)]
pub enum TokenUse {
    Bearer,
    /// A browser sends a cookie to other programs on the host too, so this token is refused as a bearer token.
    Cookie,
}

/// Signs devices in, and checks, replaces and revokes their tokens.
#[derive(Clone)]
pub struct Devices {
    store: Store,
    /// The key for the hashes of pairing codes, and for cookies' proofs.
    cipher: Arc<Cipher>,

    /// Argon2 takes 19 MiB, so only one runs at a time.
    hashing: Arc<Mutex<()>>,
}

/// Why a sign-in was refused.
pub enum SignInRefusal {
    WrongCode,
    WrongPassword,
    /// There were too many wrong attempts. No other is checked for this long.
    Throttled(Duration),
}

impl Devices {
    pub fn new(store: Store, cipher: Arc<Cipher>) -> Self {
        Self { store, cipher, hashing: Arc::default() }
    }

    /// Creates a pairing code and its link. `url` is where the device finds the server.
    pub async fn create_pairing_code(&self, new: NewPairingCode, url: &str) -> Result<PairingCode> {
        let secret = new_token(LINK_PREFIX).map_err(Error::internal)?;
        let digits = ids::hash(new_token("").map_err(Error::internal)?.as_bytes()) % 1_000_000;
        let code = if new.link_only { secret.clone() } else { format!("{digits:06}") };
        let expires_at = Timestamp::now() + CODE_LIFETIME;
        let id = self.fingerprint_code(&secret);
        self.store.add_pairing_code(id.clone(), self.fingerprint_code(&code), new.role, expires_at, MAX_CODES).await?;
        let link = format!("{}/#/pair/{secret}", url.trim_end_matches('/'));
        Ok(PairingCode { id, code: code.into(), link: link.into(), role: new.role, expires_at })
    }

    /// Signs a device in with a code or a password. On success, the device that it `replaces` is revoked in the same
    /// step.
    pub async fn admit(
        &self,
        new: NewDevice,
        from: IpAddr,
        token_use: TokenUse,
        replaces: Option<DeviceId>,
    ) -> Result<Result<IssuedDevice, SignInRefusal>> {
        let name = checked_name(&new.name)?;
        let code = new.code.map(|code| code.expose().replace(|c: char| c.is_whitespace() || c == '-', ""));
        // Whom this attempt counts against. With `None`, it is not throttled.
        let client = match (&code, &new.password) {
            // Six digits are easy to guess, so all attempts with them share one count, `ANYONE`. A link cannot be
            // guessed, so it is not counted, and still works while digits are throttled.
            (Some(code), None) => (!code.starts_with(LINK_PREFIX)).then(|| throttle::ANYONE.to_owned()),
            (None, Some(_)) => Some(throttle::client_at(from)),
            _ => return Err(Error::invalid("bad_field", "give either a code or a password")),
        };
        if let Some(client) = &client
            && let Some(wait) = throttle::begin_attempt(&self.store, client).await?
        {
            return Ok(Err(SignInRefusal::Throttled(wait)));
        }
        if let Some(password) = new.password
            && !self.is_password(password.expose()).await?
        {
            return Ok(Err(SignInRefusal::WrongPassword));
        }
        let token = new_device_token(token_use)?;
        let now = Timestamp::now();
        let device = Device {
            id: DeviceId::from_bits(ids::random()),
            name,
            // This is the password's role. With a code, the store puts that code's role in its place.
            role: DeviceRole::Owner,
            created_at: now,
            seen_at: now,
        };
        let code = code.map(|code| self.fingerprint_code(&code));
        let added = self.store.add_device(device, hash(&token), code, replaces, MAX_DEVICES).await?;
        let Some(device) = added else { return Ok(Err(SignInRefusal::WrongCode)) };
        if let Some(client) = &client {
            // `begin_attempt` has counted this attempt as a wrong one, in advance.
            drop(throttle::refund_attempt(&self.store, client).await);
        }
        Ok(Ok(IssuedDevice { device, token: token.into() }))
    }

    /// The pairing codes that are valid now.
    pub async fn pairing_codes(&self) -> Result<Vec<UnusedPairingCode>> {
        Ok(self.store.pairing_codes(Timestamp::now()).await?)
    }

    /// Forgets all wrong codes and passwords, so that nobody has to wait before the next attempt.
    pub async fn unlock(&self) -> Result<()> {
        Ok(throttle::forget_attempts(&self.store).await?)
    }

    /// The device that a token belongs to, if the token is valid.
    pub async fn authenticate(&self, token: &str) -> Result<Option<Device>> {
        let device = self.store.device_by_hash(hash(token)).await?;
        let now = Timestamp::now();
        if let Some(device) = device.as_ref().filter(|device| now.since(device.seen_at) > SEEN_EVERY) {
            // A full disk must not lock anyone out.
            drop(self.store.mark_device_seen(device.id.clone(), now).await);
        }
        Ok(device)
    }

    /// Returns once this token is revoked or no longer has this role, or the store can no longer confirm it.
    pub async fn wait_until_revoked(self, token: String, role: DeviceRole) {
        let mut changes = self.store.watch_topic(Topic::Devices);
        loop {
            let device = self.store.device_by_hash(hash(&token)).await.ok().flatten();
            if device.is_none_or(|device| device.role != role) || changes.changed().await.is_err() {
                return;
            }
        }
    }

    /// Whether this token counts only in a cookie, with its proof.
    pub fn is_for_cookie(token: &str) -> bool {
        token.starts_with(COOKIE_PREFIX)
    }

    /// The value of the header `Drover-Proof`, which must come with a token that is in a cookie.
    pub fn proof(&self, token: &str) -> String {
        self.cipher.fingerprint(format!("proof {token}").as_bytes())
    }

    pub async fn list(&self) -> Result<Vec<Device>> {
        Ok(self.store.devices().await?)
    }

    /// Changes a device's name or its role. The role holds from its next request.
    pub async fn update(&self, prefix: &str, patch: DevicePatch) -> Result<Device> {
        let name = patch.name.as_deref().map(checked_name).transpose()?;
        let id = self.find(prefix).await?.id;
        let updated = self.store.update_device(id, DevicePatch { name, ..patch }).await?;
        updated.ok_or_else(|| Error::NotFound { what: "device", id: prefix.to_owned() })
    }

    /// Gives a device a new token in place of its old one.
    pub async fn rotate(&self, prefix: &str) -> Result<IssuedDevice> {
        let token = new_device_token(TokenUse::Bearer)?;
        Ok(IssuedDevice { device: self.replace_token(prefix, Some(hash(&token))).await?, token: token.into() })
    }

    pub async fn revoke(&self, prefix: &str) -> Result<()> {
        self.replace_token(prefix, None).await.map(drop)
    }

    /// Sets the token's hash for the one device whose id begins with `prefix`. `None` revokes the device.
    async fn replace_token(&self, prefix: &str, hash: Option<Vec<u8>>) -> Result<Device> {
        let device = self.find(prefix).await?;
        self.store.set_device_hash(device.id.clone(), hash).await?;
        Ok(device)
    }

    async fn find(&self, prefix: &str) -> Result<Device> {
        let mut found = self.list().await?;
        let prefix = prefix.to_ascii_lowercase();
        found.retain(|device| device.id.as_str().starts_with(&prefix));
        ids::unique_match("device", &prefix, found)
    }

    pub async fn has_password(&self) -> Result<bool> {
        Ok(self.store.password().await?.is_some())
    }

    /// Sets or removes the password. Devices that have signed in stay signed in.
    pub async fn set_password(&self, password: Option<&str>) -> Result<()> {
        let Some(password) = password.map(str::to_owned) else { return Ok(self.store.set_password(None).await?) };
        if !PASSWORD_CHARACTERS.contains(&password.chars().count()) {
            return Err(Error::invalid(
                "bad_field",
                format!(
                    "a password must have {} to {} characters",
                    PASSWORD_CHARACTERS.start(),
                    PASSWORD_CHARACTERS.end()
                ),
            ));
        }
        let hash =
            self.with_argon(move |argon| argon.hash_password(password.as_bytes()).map(|hash| hash.to_string())).await?;
        Ok(self.store.set_password(Some(hash.map_err(Error::internal)?)).await?)
    }

    async fn is_password(&self, given: &str) -> Result<bool> {
        let Some(hash) = self.store.password().await? else { return Ok(false) };
        let given = given.to_owned();
        self.with_argon(move |argon| argon.verify_password(given.as_bytes(), hash.as_str()).is_ok()).await
    }

    /// Runs one Argon2 operation on a blocking thread.
    async fn with_argon<T: Send + 'static>(&self, work: impl FnOnce(Argon2) -> T + Send + 'static) -> Result<T> {
        let lock = self.hashing.clone().lock_owned().await;
        let hash = move || {
            // The thread holds the lock, since it runs on if the caller is cancelled.
            let _lock = lock;
            work(Argon2::default())
        };
        tokio::task::spawn_blocking(hash).await.map_err(Error::internal)
    }

    /// The keyed hash under which a pairing code is stored.
    fn fingerprint_code(&self, code: &str) -> String {
        self.cipher.fingerprint(format!("code {code}").as_bytes())
    }
}

fn checked_name(name: &str) -> Result<String> {
    let name = name.trim();
    if !(1..=MAX_NAME_CHARACTERS).contains(&name.chars().count()) || name.contains(char::is_control) {
        let rule = format!("a device's name must have 1 to {MAX_NAME_CHARACTERS} characters, on one line");
        return Err(Error::invalid("bad_name", rule));
    }
    Ok(name.to_owned())
}

/// Makes a new token, whose prefix says where it may be used.
fn new_device_token(token_use: TokenUse) -> Result<String> {
    let prefix = match token_use {
        TokenUse::Bearer => BEARER_PREFIX,
        TokenUse::Cookie => COOKIE_PREFIX,
    };
    new_token(prefix).map_err(Error::internal)
}

/// The hash under which a token is stored. A token has 256 random bits, so a fast hash with no salt gives nothing away.
fn hash(token: &str) -> Vec<u8> {
    Sha256::digest(token).to_vec()
}
