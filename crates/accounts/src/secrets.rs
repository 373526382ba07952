//! Stored secrets. Their decrypted values go only into the settings, where the router and the masking read them.
//!
//! "Sealed" means encrypted. A `Hidden` is a string that is kept out of logs. `run_uncancelled` finishes its work even
//! if the request is dropped.

use std::sync::Arc;

use drover_config::{Cipher, Config, KeySource, SecretName, Settings};
use drover_protocol::{Hidden, Secret, Timestamp};
use drover_requests::{Error, Result, run_uncancelled};
use drover_store::{SealedSecret, Store, Topic};

const MAX_SECRETS: usize = 1000;
const MAX_SECRET_BYTES: usize = 64 << 10;

enum IfExists {
    Replace,
    Refuse,
}

/// Keeps the encrypted secrets in the store and their values in the settings in step.
pub struct Secrets {
    store: Store,
    cipher: Arc<Cipher>,
    config: Arc<Config>,
    /// Held from a write until the settings have it, so that they never end up with an older value.
    changing: tokio::sync::Mutex<()>,
    /// Held while an entry of the settings is changed, so that none comes to use a secret that another then deletes.
    pub editing_entry: tokio::sync::Mutex<()>,
}

impl Secrets {
    /// Decrypts the stored secrets into the settings.
    pub async fn load(store: Store, cipher: Arc<Cipher>, config: Arc<Config>) -> Result<Arc<Self>> {
        let secrets = Self { store, cipher, config, changing: Default::default(), editing_entry: Default::default() };
        secrets.reload().await?;
        Ok(Arc::new(secrets))
    }

    /// The current settings, with the secrets in them.
    pub fn settings(&self) -> Arc<Settings> {
        self.config.current()
    }

    pub fn changes(&self) -> tokio::sync::watch::Receiver<Arc<Settings>> {
        self.config.changes()
    }

    pub async fn list(&self) -> Result<Vec<Secret>> {
        let settings = self.config.current();
        Ok(self.store.secrets().await?.iter().map(|secret| self.describe(&settings, secret)).collect())
    }

    /// Adds or replaces a secret. The next model call uses it.
    pub async fn set(self: &Arc<Self>, name: &str, value: &Hidden) -> Result<Secret> {
        self.write(name, value, IfExists::Replace).await
    }

    /// Adds a secret, unless its name is in use.
    pub async fn add(self: &Arc<Self>, name: &str, value: &Hidden) -> Result<Secret> {
        self.write(name, value, IfExists::Refuse).await
    }

    /// Whether the secret of this name has this value. `None` if there is no such secret.
    pub async fn has_value(&self, name: &str, value: &Hidden) -> Result<Option<bool>> {
        let stored = self.store.secrets().await?.into_iter().find(|secret| secret.name == name);
        Ok(stored.map(|secret| self.decrypt(&secret).is_ok_and(|known| known == trimmed(value))))
    }

    async fn write(self: &Arc<Self>, name: &str, value: &Hidden, if_exists: IfExists) -> Result<Secret> {
        let name = checked_name(name)?;
        let value = trimmed(value);
        if value.is_empty() {
            return Err(Error::invalid(
                "empty_secret",
                "the secret is empty; enter a value, or clear the secret to remove it",
            ));
        }
        if value.len() > MAX_SECRET_BYTES {
            return Err(Error::TooLarge(format!("a secret must be at most {MAX_SECRET_BYTES} bytes")));
        }
        let sealed = self.cipher.seal(&label(&name), value.as_bytes())?;
        let secrets = Arc::clone(self);
        let secret = SealedSecret { name, sealed, updated_at: Timestamp::now() };
        run_uncancelled(async move {
            let _changing = secrets.changing.lock().await;
            if secrets.store.secrets().await?.iter().filter(|other| other.name != secret.name).count() >= MAX_SECRETS {
                return Err(Error::invalid(
                    "too_many_secrets",
                    format_args!("{MAX_SECRETS} secrets are stored, which is the limit; clear one first"),
                ));
            }
            let stored = match if_exists {
                IfExists::Replace => secrets.store.put_secret(secret.clone()).await.map(|()| true),
                IfExists::Refuse => secrets.store.add_secret(secret.clone()).await,
            };
            // Reload even after an error, since the write may have gone through.
            secrets.reload().await?;
            if !stored? {
                let detail = format!("a secret {} already exists; choose another name, or replace it", secret.name);
                return Err(Error::Conflict { code: "name_in_use", detail });
            }
            Ok(secrets.describe(&secrets.config.current(), &secret))
        })
        .await
    }

    /// Deletes a secret.
    pub async fn clear(self: &Arc<Self>, name: &str) -> Result<()> {
        let secrets = Arc::clone(self);
        let name = checked_name(name)?;
        run_uncancelled(async move {
            let _changing = secrets.changing.lock().await;
            let deleted = secrets.store.delete_secret(&name).await;
            secrets.reload().await?;
            if deleted? { Ok(()) } else { Err(Error::NotFound { what: "secret", id: name }) }
        })
        .await
    }

    /// A background task that reloads the secrets whenever another node changes them.
    pub async fn reload_on_change(self: Arc<Self>) {
        let mut changes = self.store.watch_topic(Topic::Secrets);
        let mut known = None;
        while changes.changed().await.is_ok() {
            let _changing = self.changing.lock().await;
            if let Ok(stored) = self.store.secrets().await
                && known.as_ref() != Some(&stored)
                && self.reload().await.is_ok()
            {
                known = Some(stored);
            }
        }
    }

    /// Replaces the secrets in the settings with those in the store. One that cannot be decrypted is left out.
    async fn reload(&self) -> Result<()> {
        let opened = self.store.secrets().await?.into_iter().filter_map(|secret| {
            let value = self.decrypt(&secret).inspect_err(|error| tracing::warn!("{}: {error}", secret.name)).ok()?;
            Some((secret.name, value))
        });
        self.config.set_secrets(opened.collect());
        Ok(())
    }

    /// Decrypts a stored secret.
    fn decrypt(&self, secret: &SealedSecret) -> Result<String, drover_config::Error> {
        let value = self.cipher.open(&label(&secret.name), &secret.sealed)?;
        Ok(String::from_utf8_lossy(&value).into_owned())
    }

    /// A secret as the API lists it: without its value, and with the entries that use it.
    fn describe(&self, settings: &Settings, secret: &SealedSecret) -> Secret {
        let name = &secret.name;
        // A provider's `keys` are not values. Each names the variable or the stored secret that holds one.
        let variable = KeySource::Variable(name.clone());
        let users: Vec<_> =
            settings.providers().iter().filter(|p| p.keys.iter().any(|key| key.name() == name)).collect();
        let is_shadowed = settings.has_variable(name) && users.iter().any(|provider| provider.keys.contains(&variable));
        let unused =
            is_shadowed.then(|| format!("the server's environment variable {name} is used instead of this secret"));
        let mut used_by: Vec<_> = users.iter().map(|provider| provider.name.clone()).collect();
        let mut entries = settings.entries_using(name);
        entries.retain(|entry| used_by.iter().all(|provider| *entry != format!("providers.{provider}")));
        used_by.extend(entries);
        Secret {
            name: name.clone(),
            updated_at: secret.updated_at,
            used_by,
            error: self.decrypt(secret).err().map(|error| error.to_string()).or(unused),
        }
    }
}

/// A value without the byte order mark and white space that editors and shells add. No key holds those.
fn trimmed(value: &Hidden) -> &str {
    value.expose().trim_start_matches('\u{feff}').trim()
}

fn checked_name(name: &str) -> Result<String> {
    let name = SecretName::try_from(name.to_owned()).map_err(|rule| Error::invalid("bad_name", rule))?;
    Ok(name.to_string())
}

/// The label under which a secret is encrypted. It binds the value to its name.
fn label(name: &str) -> String {
    format!("secret {name}")
}
