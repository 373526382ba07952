//! What a person who sets up providers asks of the router: whether a provider works, and what a model costs.

use std::time::Duration;

use drover_config::{Provider, Settings};
use drover_protocol::{Price, ProviderTest};

use super::{Router, keys, routes};
use crate::catalog::{self, Facts, check_openrouter_key};
use crate::cloud;

impl Router {
    /// Tests a provider's address and each of its keys by asking for its list of models, which costs nothing. It never
    /// answers from the cache.
    pub async fn test_provider(&self, settings: &Settings, provider: &Provider) -> ProviderTest {
        let error = self.try_each_key(settings, provider).await.err();
        let listing = self.listings.cached(provider).unwrap_or_default();
        let mut models = catalog::entries(settings, &self.table, provider, &listing);
        // A name in the settings may be a typing error, so only the provider's own list counts where it has one.
        let listed: Vec<_> = listing.names().map(|name| format!("{}/{name}", provider.name)).collect();
        models.retain(|model| listed.is_empty() || listed.contains(&model.id));
        let is_untested = error.is_none() && !cloud::lists_models(provider);
        ProviderTest {
            models: models.into_iter().map(|model| model.id).collect(),
            error,
            untested: is_untested.then(|| {
                format!("{} has no list of models, so only a real call can test its address and key", provider.name)
            }),
        }
    }

    async fn try_each_key(&self, settings: &Settings, provider: &Provider) -> Result<(), String> {
        let keys = keys(settings, provider)?;
        if provider.key_command.is_some() {
            let no_key = |error| format!("the provider {:?} has no key: {error}", provider.name);
            let printed = self.key_commands.key(settings, provider, None).await.map_err(no_key)?;
            if self.try_key(provider, printed.as_deref()).await.is_ok() {
                return Ok(());
            }
            // The printed key may have expired. A call would ask the command for another, so the test does too.
            let renewed = self.key_commands.key(settings, provider, printed.as_deref()).await.map_err(no_key)?;
            return self.try_key(provider, renewed.as_deref()).await;
        }
        if keys.len() < 2 {
            return self.try_key(provider, keys.first().copied()).await;
        }
        for source in &provider.keys {
            if let Some(key) = settings.key(source) {
                self.try_key(provider, Some(key))
                    .await
                    .map_err(|error| format!("{error} (with the key in {source})"))?;
            }
        }
        Ok(())
    }

    async fn try_key(&self, provider: &Provider, key: Option<&str>) -> Result<(), String> {
        if !cloud::lists_models(provider) {
            return Ok(());
        }
        if let Some(error) = &self.listings.get(&self.http, provider, key, Duration::ZERO).await.error {
            return Err(error.clone());
        }
        if provider.preset.is_some_and(|preset| preset.name == "openrouter") {
            check_openrouter_key(&self.http, provider, key).await?;
        }
        Ok(())
    }

    /// The price of a `provider/model`. It asks the provider for its list if nothing else gives one.
    pub async fn price(&self, settings: &Settings, name: &str) -> Option<Price> {
        let (provider, model) = settings.split_model_name(name).ok()?;
        let facts = match routes(settings, name).unwrap_or_default().first() {
            Some(route) => self.facts(settings, route, |known| known.rates.is_none()).await,
            // The provider has no key, so it cannot be asked.
            None => Facts::of(settings, &self.table, provider, model, None),
        };
        facts.info(name.to_owned()).price
    }
}
