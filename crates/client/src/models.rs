//! The routes for models, and for what it takes to call them: secrets, keys and money.

use reqwest::Method;
use serde_json::json;

use crate::protocol::{
    Catalog, IssuedKey, Key, KeyPatch, ModelPrice, ModelsUpdated, NewKey, Page, ProviderInfo, ProviderPatch,
    ProviderRemoval, ProviderTest, Secret, UsageQuery, UsageReport,
};
use crate::{Client, Error};

/// Models and usage.
impl Client {
    /// The aliases, and the models of each provider in use.
    pub async fn models(&self) -> Result<Catalog, Error> {
        self.get(&["models"]).await
    }

    /// Has the server update its model table from the list at `url`, which is in LiteLLM's format.
    pub async fn update_models(&self, url: &str) -> Result<ModelsUpdated, Error> {
        self.post(&["models", "update"], &json!({"url": url})).await
    }

    /// One page of usage totals. It counts every call that has ended.
    pub async fn usage(&self, query: &UsageQuery) -> Result<UsageReport, Error> {
        self.request(Method::GET, &["usage"], |request| request.query(query)).await?.parse()
    }
}

/// Providers and prices. [`Client::add_entry`] adds a provider, and [`Client::update_settings`] sets a price.
impl Client {
    /// The providers that are set up or in use, on one page.
    pub async fn providers(&self) -> Result<Page<ProviderInfo>, Error> {
        self.get(&["providers"]).await
    }

    /// Changes a provider's settings, its key or both. Without `move_key`, a change that would send an existing key to
    /// another server fails with the code `key_would_move`.
    pub async fn update_provider(&self, name: &str, patch: &ProviderPatch, move_key: bool) -> Result<(), Error> {
        let query = [("move_key", move_key)];
        self.request(Method::PATCH, &["providers", name], |request| request.query(&query).json(patch)).await.map(drop)
    }

    /// Tests a provider's address and keys now.
    pub async fn test_provider(&self, name: &str) -> Result<ProviderTest, Error> {
        self.post(&["providers", name, "test"], &json!({})).await
    }

    /// What would go with a provider. It changes nothing.
    pub async fn provider_removal(&self, name: &str) -> Result<ProviderRemoval, Error> {
        self.get(&["providers", name, "removal"]).await
    }

    /// Removes a provider and all that goes with it. `default_model` becomes the new default.
    pub async fn remove_provider(&self, name: &str, default_model: Option<&str>) -> Result<(), Error> {
        let query = [("default_model", default_model)];
        self.request(Method::DELETE, &["providers", name], |request| request.query(&query)).await.map(drop)
    }

    /// The prices of these models or aliases, on one page. A `*` at the end of a name matches any rest, and `*` alone
    /// means the models in use.
    pub async fn prices(&self, models: &[&str]) -> Result<Page<ModelPrice>, Error> {
        self.list(&["prices"], &[("models", models.join(","))]).await
    }

    /// Removes the prices that the settings give a model.
    pub async fn remove_price(&self, model: &str) -> Result<(), Error> {
        self.delete(&["prices", model]).await
    }
}

/// Stored secrets. Their values cannot be read back.
impl Client {
    /// All secrets, on one page.
    pub async fn secrets(&self) -> Result<Page<Secret>, Error> {
        self.get(&["secrets"]).await
    }

    /// Adds or replaces a secret. The next model call uses it.
    pub async fn set_secret(&self, name: &str, value: &str) -> Result<Secret, Error> {
        self.put(&["secrets", name], &json!({"value": value})).await
    }

    /// Removes a secret.
    pub async fn clear_secret(&self, name: &str) -> Result<(), Error> {
        self.delete(&["secrets", name]).await
    }
}

/// Gateway keys and run tokens. Each is named by its name, its id or a unique prefix of its id.
impl Client {
    /// Makes a key. The reply holds the only copy of its token.
    pub async fn create_key(&self, key: &NewKey) -> Result<IssuedKey, Error> {
        self.post(&["keys"], key).await
    }

    /// One page of keys, the oldest first. `after` is the `next` of the page before.
    pub async fn keys(&self, after: Option<String>) -> Result<Page<Key>, Error> {
        self.list(&["keys"], &[("after", after)]).await
    }

    /// One key, with what it has spent.
    pub async fn key(&self, name: &str) -> Result<Key, Error> {
        self.get(&["keys", name]).await
    }

    /// Changes a key's models or budget, from its next call.
    pub async fn update_key(&self, name: &str, patch: &KeyPatch) -> Result<Key, Error> {
        self.patch(&["keys", name], patch).await
    }

    /// Revokes a key, for good. It stays in the list.
    pub async fn revoke_key(&self, name: &str) -> Result<(), Error> {
        self.delete(&["keys", name]).await
    }
}
