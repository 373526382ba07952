//! Chooses the default model. If the settings name none, it looks for a provider whose key is set, and then for a local
//! server with a model that can call tools.
//!
//! A provider is `declared` if the settings file has an entry for it. Its `preset` says which well-known service it is,
//! and its *listing* is its list of models. The variable `LOCAL_MODELS` replaces the usual local addresses;
//! `local_overridden` says that it is set.
//!
//! [`ToolSupport`] is ordered from best to worst, so the minimum is the best. `Refused` means that the model cannot be
//! given tools at all.

use std::time::Duration;

use drover_config::{LOCAL_MODELS, Provider, Settings};
use futures_util::future::join_all;
use tokio::time::timeout;

use super::{Failure, Router};
use crate::Kind;
use crate::catalog::{LocalApi, ToolSupport, default_model_of};

const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// How many of one server's models are considered.
const MAX_CANDIDATES: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DefaultModel {
    pub model: String,
    /// How it was found, if the settings do not name it.
    pub note: Option<String>,
}

impl Router {
    /// The model in the settings, or else one that is found by its key or on a local server. Once found it stays the
    /// default, whatever else appears. Until then each call looks again.
    pub async fn default_model(&self, settings: &Settings) -> Result<DefaultModel, Failure> {
        let none = |message: String| Failure::permanent(Kind::UnknownModel, message);
        if let Some(model) = &settings.model {
            return Ok(DefaultModel { model: model.to_string(), note: None });
        }
        // The file may name a model or a provider in an entry that is broken. No other is chosen in its place.
        if let Some(problem) = settings.load_error_at(&["model"]).or(settings.load_error_at(&["providers"])) {
            return Err(none(format!("no model can be used until the settings are fixed: {problem}")));
        }
        if let Some(Provider { name, .. }) = settings.providers().iter().map(|p| &**p).find(|p| p.declared) {
            return Err(none(format!("no model is set; add model = \"{name}/MODEL\" to config.toml, or pass --model")));
        }
        if let Some(found) =
            self.found.lock().clone().filter(|found| self.ensure_callable(settings, &found.model).is_ok())
        {
            return Ok(found);
        }
        let found = match find_by_key(settings) {
            Some(found) => found,
            None => self.find_on_local_server(settings).await.ok_or_else(|| none(nothing_found(settings)))?,
        };
        *self.found.lock() = Some(found.clone());
        Ok(found)
    }

    async fn find_on_local_server(&self, settings: &Settings) -> Option<DefaultModel> {
        let probes: Vec<_> = self.local_providers(settings).map(|provider| self.best_model_at(provider)).collect();
        let best = join_all(probes).await.into_iter().flatten().min_by_key(|(support, _)| *support);
        best.map(|(_, model)| model)
    }

    /// The first of the models that a local server has with the best support for tools.
    async fn best_model_at(&self, provider: &Provider) -> Option<(ToolSupport, DefaultModel)> {
        let listing = self.listings.get(&self.http, provider, None, Duration::ZERO);
        let listing = timeout(PROBE_TIMEOUT, listing).await.ok().filter(|listing| listing.error.is_none())?;
        // `server` is set if it is a known kind of local server, whose own API can say which models take tools.
        let api = listing.server.map(|server| LocalApi { server, http: &self.http, provider, key: None });
        let names: Vec<_> =
            listing.names().filter(|name| !name.to_lowercase().contains("embed")).take(MAX_CANDIDATES).collect();
        let supports = match &api {
            Some(api) => api.tool_support(&names).await,
            None => vec![ToolSupport::Unknown; names.len()],
        };
        let (support, model) = supports.into_iter().zip(names).min_by_key(|(support, _)| *support)?;
        let model = found(provider, model, format_args!("it is served at {}", provider.base_url));
        (support != ToolSupport::Refused).then_some((support, model))
    }

    /// The servers on this machine that are looked for.
    pub(super) fn local_providers<'a>(&self, settings: &'a Settings) -> impl Iterator<Item = &'a Provider> {
        let overridden = self.local_overridden;
        settings.providers().iter().map(|provider| &**provider).filter(move |provider| match provider.preset {
            _ if provider.declared => false,
            Some(preset) => !overridden && matches!(preset.name, "ollama" | "llamacpp" | "lmstudio"),
            // An undeclared provider with no preset is one of the addresses in `LOCAL_MODELS`.
            None => true,
        })
    }
}

fn find_by_key(settings: &Settings) -> Option<DefaultModel> {
    settings.providers().iter().find_map(|provider| {
        let source = provider.keys.iter().find(|source| settings.key(source).is_some())?;
        // People set a cloud's variables for other work too.
        let preset = provider.preset.filter(|preset| preset.cloud.is_none())?;
        let address = &provider.base_url;
        // A `fault` says why the provider cannot be used, such as a variable for its address that cannot be honoured.
        let is_elsewhere = provider.fault.is_none() && address != preset.base_url;
        let place = if is_elsewhere { format!(", for {address}") } else { String::new() };
        Some(found(provider, default_model_of(preset.name)?, format_args!("{} is set{place}", source.name())))
    })
}

fn found(provider: &Provider, model: &str, reason: std::fmt::Arguments) -> DefaultModel {
    let model = format!("{}/{model}", provider.name);
    DefaultModel {
        note: Some(format!("using {model} because {reason}; set model in config.toml to choose another")),
        model,
    }
}

fn nothing_found(settings: &Settings) -> String {
    let eligible = settings.providers().iter().filter(|provider| provider.cloud().is_none());
    let names: Vec<_> = eligible.flat_map(|provider| &provider.keys).map(|source| source.name()).collect();
    format!(
        "no model was found: set one of {}; or start Ollama, llama.cpp or LM Studio with a model that can call \
         tools ({LOCAL_MODELS} gives other addresses); or add a provider and a model to config.toml",
        names.join(", ")
    )
}
