//! Changing and removing a provider, together with its stored keys. A refusal changes nothing.
//!
//! A provider is `declared` if `config.toml` has an entry for it. A well-known one needs only a key.

mod address;
mod removal;

use std::sync::Arc;

use drover_config::{Config, KeySource, Provider, Settings};
use drover_protocol::{Hidden, ProviderPatch, ProviderRemoval};
use drover_requests::{Error, Result, run_uncancelled};
use serde_json::{Map, Value, json};

use crate::{
    entries::{choose_name, edit_settings, stem},
    secrets::Secrets,
};
use removal::Removal;

/// The settings of an entry that say where its keys are.
const KEY_SETTINGS: [&str; 3] = ["api_key_env", "api_key_secret", "api_key_command"];

/// The requests that change providers.
#[derive(Clone)]
pub struct Providers {
    pub config: Arc<Config>,
    pub secrets: Arc<Secrets>,
}

impl Providers {
    /// Changes a provider's entry, its key or both. A stored key that is replaced or taken away is deleted, unless
    /// something else uses it. A change that sends an existing key to another server needs `may_move_key`.
    pub async fn update(self, name: String, patch: ProviderPatch, may_move_key: bool) -> Result<()> {
        let ProviderPatch { mut entry, key } = patch;
        run_uncancelled(async move {
            let _editing = self.secrets.editing_entry.lock().await;
            let settings = self.config.current_after_save().await;
            ensure_exists(&settings, &name)?;
            let mut old_secrets = own_secrets(&settings, &name);
            let mut new_secret = None;
            if let Some(key) = key {
                if names_a_key(&entry) {
                    return Err(Error::invalid("bad_settings", "give a key or another source of keys, not both"));
                }
                // Only the key changes, so it is replaced in its secret. Otherwise it gets a new secret, and one write
                // switches to that and to the new settings: neither key ever goes to the other's address.
                let has_one_key = find(&settings, &name).is_some_and(|provider| provider.keys.len() == 1);
                if let ([secret], true, true) = (&old_secrets[..], has_one_key, entry.is_empty()) {
                    return self.secrets.set(secret, &key).await.map(drop);
                }
                new_secret = self.store_key(&settings, &name, &key, &mut entry).await?;
            }
            if entry.is_empty() {
                return Ok(());
            }
            // A provider has one source of keys, so a new one replaces the others.
            if names_a_key(&entry) {
                for setting in KEY_SETTINGS {
                    entry.entry(setting).or_insert(Value::Null);
                }
                address::keep_address(&settings, &name, &mut entry);
            }
            if !may_move_key && let Some(detail) = address::exposed_credentials(&settings, &name, &entry) {
                self.delete_unused(new_secret.into_iter()).await;
                return Err(Error::Conflict { code: "key_would_move", detail });
            }
            // A preset stops using its standard key when it gets another address. Nobody has asked to delete that key.
            if KEY_SETTINGS.iter().all(|setting| !entry.contains_key(*setting)) {
                old_secrets.clear();
            }
            let outcome = self.patch(json!({"providers": {name: entry}})).await;
            self.delete_unused(old_secrets.into_iter().chain(new_secret)).await;
            outcome
        })
        .await
    }

    /// Stores a key under a free name, and makes `entry` use it. Returns the secret's name, if that is new.
    async fn store_key(
        &self,
        settings: &Settings,
        provider: &str,
        key: &Hidden,
        entry: &mut Map<String, Value>,
    ) -> Result<Option<String>> {
        let secret = choose_name(&self.secrets, settings, &format!("{provider}-key"), key).await?;
        entry.insert("api_key_secret".to_owned(), secret.clone().into());
        if self.secrets.has_value(&secret, key).await?.is_some() {
            return Ok(None);
        }
        Ok(Some(self.secrets.add(&secret, key).await?.name))
    }

    /// What removing a provider would do to the settings and the secrets.
    pub async fn removal(&self, name: &str) -> Result<ProviderRemoval> {
        Ok(Removal::plan(&*self.config.current_after_save().await, name)?.description)
    }

    /// Removes a provider, and whatever in the settings names its models. `default_model` becomes the new default.
    pub async fn remove(self, name: String, default_model: Option<String>) -> Result<()> {
        run_uncancelled(async move {
            let _editing = self.secrets.editing_entry.lock().await;
            let mut removal = Removal::plan(&*self.config.current_after_save().await, &name)?;
            if let Some(model) = default_model {
                removal.set_default_model(model.trim())?;
            }
            self.patch(removal.patch).await?;
            for secret in removal.secrets {
                match self.secrets.clear(&secret).await {
                    // Another node of the cluster has deleted it.
                    Ok(()) | Err(Error::NotFound { .. }) => {}
                    Err(error) => return Err(error),
                }
            }
            Ok(())
        })
        .await
    }

    async fn patch(&self, patch: Value) -> Result<()> {
        let config = self.config.clone();
        edit_settings(move || config.patch(&patch).map(drop)).await
    }

    /// Deletes those of these secrets that the settings do not use.
    async fn delete_unused(&self, secrets: impl Iterator<Item = String>) {
        let settings = self.config.current();
        for secret in secrets {
            if !is_used(&settings, &secret, None)
                && let Err(error) = self.secrets.clear(&secret).await
            {
                tracing::warn!("cannot remove the secret {secret}, which no provider uses: {error}");
            }
        }
    }
}

/// Whether a patch for an entry gives it a source of keys.
fn names_a_key(entry: &Map<String, Value>) -> bool {
    KEY_SETTINGS.iter().any(|setting| entry.get(*setting).is_some_and(|value| !value.is_null()))
}

fn find<'a>(settings: &'a Settings, name: &str) -> Option<&'a Provider> {
    settings.providers().iter().map(|provider| &**provider).find(|provider| provider.name == name)
}

/// Fails unless there is such a provider. One whose entry has an error counts, so that it can be mended or removed.
fn ensure_exists(settings: &Settings, name: &str) -> Result<()> {
    if find(settings, name).is_some() || settings.broken_entries("providers").any(|(broken, _)| broken == name) {
        return Ok(());
    }
    Err(Error::NotFound { what: "provider", id: name.to_owned() })
}

/// The stored secrets that hold this provider's keys, and that nothing else in the settings uses.
///
/// Only `NAME-key` and the variables of its preset count. A secret that the user has named may have uses that the
/// settings do not show, as `GITHUB_TOKEN` has.
fn own_secrets(settings: &Settings, name: &str) -> Vec<String> {
    let Some(provider) = find(settings, name) else { return Vec::new() };
    let own_stem = stem(&format!("{name}-key"));
    let is_named_for_it = |secret: &String| {
        secret.starts_with(&own_stem) || provider.preset.is_some_and(|preset| preset.key_variables.contains(&&**secret))
    };
    let is_stored = |source: &&KeySource| match source {
        // A secret stands in for a variable of its name, unless the server has that variable.
        KeySource::Variable(variable) => settings.secret(variable).is_ok() && !settings.has_variable(variable),
        KeySource::Secret(secret) => settings.secret(secret).is_ok(),
    };
    let stored = provider.keys.iter().filter(is_stored).map(|source| source.name().to_owned());
    stored.filter(is_named_for_it).filter(|secret| !is_used(settings, secret, Some(name))).collect()
}

/// Whether the settings use a secret, apart from the provider `except`.
fn is_used(settings: &Settings, secret: &str, except: Option<&str>) -> bool {
    let mut others = settings.providers().iter().filter(|provider| Some(provider.name.as_str()) != except);
    if others.any(|provider| provider.keys.iter().any(|source| source.name() == secret)) {
        return true;
    }
    // `values` hides what may be a credential, so it only supplies the names of the sections here.
    let values = settings.values();
    let mut sections = values.as_object().into_iter().flat_map(Map::keys);
    sections.any(|section| {
        let mut written = settings.value_as_written(std::slice::from_ref(section)).cloned().unwrap_or_default();
        if let ("providers", Some(entries), Some(name)) = (section.as_str(), written.as_object_mut(), except) {
            entries.remove(name);
        }
        let text = written.to_string();
        text.contains(&format!("\"{secret}\"")) || text.contains(&format!("${{{secret}"))
    })
}
