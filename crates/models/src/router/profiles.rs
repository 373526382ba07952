//! The router's side of the model table: a model's profile, and `drover models update`.
//!
//! A `Profile` says what a model takes in a request. The *published list* is a file in the format of LiteLLM's list of
//! models; the table that is made from it is saved in the home.

use std::io::ErrorKind;
use std::time::Duration;

use bytes::Bytes;
use drover_config::{Home, Settings};

use super::{Router, routes};
use crate::catalog::{Facts, from_published_list};
use crate::{Error, Profile, read_body, root_cause};

const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(50);
const MAX_LIST_BYTES: usize = 32 << 20;

impl Router {
    /// The profile of the first usable model that `model` stands for. It asks no provider.
    pub fn profile(&self, settings: &Settings, model: &str) -> Profile {
        // A route is one provider with one of its models. A listing is the provider's own list of its models. `Facts`
        // is what the settings, the table and that list say about the model.
        let routes = routes(settings, model).unwrap_or_default();
        let Some(route) = routes.first() else { return Profile::default() };
        let listing = self.listings.cached(route.provider);
        Facts::of(settings, &self.table, route.provider, route.model, listing.as_deref()).profile(route.provider)
    }

    /// Uses the table that an earlier update has saved, if there is one.
    pub fn load_model_table(&self, home: &Home) {
        let path = home.model_table_file();
        match std::fs::read_to_string(&path) {
            Ok(text) => {
                let models = self.table.set_downloaded(&text);
                tracing::debug!("{} updates {models} models", path.display());
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => tracing::warn!("cannot read {}: {error}; run `drover models update`", path.display()),
        }
    }

    /// Downloads a published list, saves its table, and uses that from the next call on. Returns how many models it
    /// has. After a failure the table is as it was.
    pub async fn update_model_table(&self, home: &Home, url: &str) -> Result<usize, Error> {
        let list = tokio::time::timeout(DOWNLOAD_TIMEOUT, self.download(url)).await;
        let list = list.map_err(|_| download_error(format!("it took more than {DOWNLOAD_TIMEOUT:?}")))??;
        let home = home.clone();
        let saved = tokio::task::spawn_blocking(move || -> Result<String, Error> {
            let text = from_published_list(&list).ok_or_else(|| {
                download_error("it is incomplete, larger than 32 MiB, or not a list of models in LiteLLM's format")
            })?;
            home.save_model_table(&text).map_err(|error| Error::transient(error.to_string()))?;
            Ok(text)
        });
        let text = saved.await.map_err(|error| Error::transient(error.to_string()))??;
        Ok(self.table.set_downloaded(&text))
    }

    async fn download(&self, url: &str) -> Result<Bytes, Error> {
        let sent = self.http.client(url)?.get(url).send().await;
        // The address may hold a password.
        let response = sent.map_err(|error| download_error(root_cause(&error.without_url())))?;
        if !response.status().is_success() {
            return Err(download_error(format!("the server answered {}", response.status())));
        }
        Ok(read_body(response, MAX_LIST_BYTES).await)
    }
}

fn download_error(cause: impl std::fmt::Display) -> Error {
    Error::transient(format!("cannot download the list of models: {cause}; to use another address, pass `--from`"))
}
