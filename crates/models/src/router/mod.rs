//! From a model's name to a reply: aliases, providers, keys and failover.
//!
//! The router makes one pass over what a name allows, and never sleeps. Its caller decides whether to wait and retry.
//!
//! A provider is *declared* if the settings file has an entry for it; well-known ones can be used without. Its
//! *listing* is the list of models that it gives when asked. A model's *facts* are its token limits and its prices
//! (`rates`), as far as they are known.

mod attempt;
mod cures;
mod exchange;
mod failover;
mod failure;
mod first_run;
mod inspection;
mod key_command;
mod pool;
mod profiles;
mod window;

use std::sync::Arc;
use std::time::Duration;

use drover_config::{KeySource, LOCAL_MODELS, Provider, Settings};
use drover_protocol::{Catalog, ModelInfo, ProviderStatus, Variables};
use futures_util::future::join_all;
use parking_lot::Mutex;

use crate::catalog::{self, Facts, Listing, Listings};
use crate::error::NO_WORKSPACE;
use crate::images::ImageChecker;
use crate::markup::KnownStarts;
use crate::{Error, Http, Kind, Usage, cloud};
pub use exchange::{CallUsage, Exchange};
pub use failure::{Failure, Retry};
pub use first_run::DefaultModel;

/// How old a provider's list of models may be when a call needs it.
const LIST_AGE_FOR_CALLS: Duration = Duration::from_mins(10);
/// How old it may be when someone asks to see it.
const LIST_AGE_FOR_PEOPLE: Duration = Duration::from_secs(10);

/// The model name that stands for the setting `fast`: the model for titles and summaries.
const FAST: &str = "fast";

pub struct Router {
    http: Http,
    /// Which API keys have failed of late or are rate-limited, and which conversations have moved to another key.
    pool: pool::Pool,
    /// The changes that have made providers take each conversation.
    cures: cures::CureMemory,
    images: ImageChecker,
    /// The keys that providers' `api_key_command`s have printed.
    key_commands: key_command::KeyCommands,
    /// The cache of each provider's list of models.
    listings: Listings,
    /// The published limits, prices and profiles of models.
    table: catalog::ModelTable,
    /// The real context windows of the servers that have cut a prompt.
    learnt_windows: window::LearntWindows,
    /// Which models write reasoning with no opening tag.
    known_starts: KnownStarts,
    /// A variable lists the local servers to look for, in place of the usual ones.
    local_overridden: bool,
    /// The default model, if the settings name none and one has been found.
    found: Mutex<Option<DefaultModel>>,
}

/// What a caller must know of a model before it asks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    /// The smallest that is known among the fallbacks, so that a prompt fits whichever answers. It ends where a
    /// model's prices rise for long prompts.
    pub context_window: Option<u64>,
    /// The first model's provider's `retries`, if the settings give that.
    pub retries: Option<u32>,
    /// A model that may answer has no known price.
    pub has_unpriced_model: bool,
}

/// One model that a name allows, and that has what it needs to be asked.
struct Route<'a> {
    /// `provider/model`.
    name: &'a str,
    provider: &'a Arc<Provider>,
    model: &'a str,
    /// Empty if the provider needs none, or a command prints its key.
    keys: Vec<&'a str>,
}

impl Router {
    /// `variables` are the server's own, for proxies, local addresses and key commands. Nothing is contacted yet.
    pub fn new(variables: &Variables) -> Self {
        Self {
            http: Http::new(variables),
            pool: pool::Pool::default(),
            cures: cures::CureMemory::default(),
            images: ImageChecker::default(),
            key_commands: key_command::KeyCommands::new(variables),
            listings: Listings::default(),
            table: catalog::ModelTable::default(),
            learnt_windows: window::LearntWindows::default(),
            known_starts: KnownStarts::default(),
            local_overridden: variables.contains_key(LOCAL_MODELS),
            found: Mutex::default(),
        }
    }

    /// Fails, saying what to set, unless a call to `model` could be sent.
    pub fn ensure_callable(&self, settings: &Settings, model: &str) -> Result<(), Failure> {
        routes(settings, model).map(drop)
    }

    /// The model for the titles and summaries of a session whose own is `model`.
    pub fn fast_model<'a>(settings: &'a Settings, model: &'a str) -> &'a str {
        settings.fast.as_deref().unwrap_or(model)
    }

    /// The `provider/model` names that `model` stands for, in order.
    pub fn expand_alias<'a>(settings: &'a Settings, model: &'a str) -> Vec<&'a str> {
        let role = if model == FAST { settings.fast.as_deref().or(settings.model.as_deref()) } else { None };
        let model = role.unwrap_or(model);
        settings.aliases.get(model).map_or_else(|| vec![model], |names| names.iter().map(|name| &**name).collect())
    }

    /// The limits of `model`. Asks the providers for their lists, where nothing else gives a context window.
    pub async fn limits(&self, settings: &Settings, model: &str) -> Limits {
        let routes = routes(settings, model).unwrap_or_default();
        join_all(routes.iter().map(|route| self.facts(settings, route, |known| known.context_window.is_none()))).await;
        self.known_limits(settings, model)
    }

    /// Like [`Self::limits`], but asks no provider.
    pub fn known_limits(&self, settings: &Settings, model: &str) -> Limits {
        let routes = routes(settings, model).unwrap_or_default();
        let facts = routes.iter().map(|Route { provider, model, .. }| {
            Facts::of(settings, &self.table, provider, model, self.listings.cached(provider).as_deref())
        });
        let facts: Vec<_> = facts.collect();
        let learnt = routes.iter().filter_map(|route| self.learnt_window(route));
        Limits {
            context_window: facts.iter().filter_map(Facts::session_window).chain(learnt).min(),
            retries: routes.first().and_then(|route| route.provider.retries),
            has_unpriced_model: facts.iter().any(|facts| facts.rates.is_none()),
        }
    }

    /// What to count for a call that was given up before its reply began: its input, at the first model's price.
    pub fn usage_of_abandoned_call(
        &self,
        settings: &Settings,
        model: &str,
        input: u64,
        latency: Duration,
    ) -> Option<CallUsage> {
        let Route { name, provider, model, .. } = routes(settings, model).ok()?.swap_remove(0);
        let usage = Usage { input, ..Usage::default() };
        let listing = self.listings.cached(provider);
        let rates = Facts::of(settings, &self.table, provider, model, listing.as_deref()).rates;
        let cost = rates.map(|rates| rates.cost(&usage));
        Some(CallUsage { model: name.to_owned(), usage, cost, first_output: latency, latency })
    }

    /// The limits and prices of a route's model. The provider is asked for its list only if what is known without it is
    /// `lacking`.
    async fn facts(&self, settings: &Settings, route: &Route<'_>, lacking: impl Fn(Facts) -> bool) -> Facts {
        let listing = match lacking(Facts::of(settings, &self.table, route.provider, route.model, None)) {
            true if cloud::lists_models(route.provider) => {
                Box::pin(self.listing(settings, route.provider, &route.keys, LIST_AGE_FOR_CALLS)).await.ok()
            }
            _ => None,
        };
        let listing = listing.or_else(|| self.listings.cached(route.provider));
        Facts::of(settings, &self.table, route.provider, route.model, listing.as_deref())
    }

    /// A provider's list of models, which is empty if it offers none. It fails only if the provider's key command does.
    async fn listing(
        &self,
        settings: &Settings,
        provider: &Provider,
        keys: &[&str],
        max_age: Duration,
    ) -> Result<Arc<Listing>, Error> {
        let printed = self.key_commands.key(settings, provider, None).await?;
        if !cloud::lists_models(provider) {
            return Ok(Arc::default());
        }
        let key = printed.as_deref().or(keys.first().copied());
        let listing = self.listings.get(&self.http, provider, key, max_age).await;
        // A call renews a refused key by itself. Someone who only asks for the list must not be told of a stale one.
        if listing.is_key_refused && printed.is_some() && max_age == LIST_AGE_FOR_PEOPLE {
            // The last argument is the key that was refused, so that another is asked for.
            let renewed = self.key_commands.key(settings, provider, key).await?;
            return Ok(self.listings.get(&self.http, provider, renewed.as_deref(), Duration::ZERO).await);
        }
        Ok(listing)
    }

    /// The aliases and every provider's models, with the errors of the providers that could not list theirs.
    pub async fn catalog(&self, settings: &Settings) -> Catalog {
        // Each provider comes with whether it is in use. A local server that is only looked for may well be absent.
        let mut providers: Vec<_> = self.providers_in_use(settings).map(|provider| (provider, true)).collect();
        if settings.providers().iter().all(|provider| !provider.declared) {
            for local in self.local_providers(settings) {
                if providers.iter().all(|(provider, _)| provider.name != local.name) {
                    providers.push((local, false));
                }
            }
        }
        let lists = providers.into_iter().map(async |(provider, is_in_use)| match keys(settings, provider) {
            Err(missing) => (Vec::new(), Some(missing)),
            Ok(keys) => match self.listing(settings, provider, &keys, LIST_AGE_FOR_PEOPLE).await {
                Err(error) => (Vec::new(), Some(format!("the provider {:?} has no key: {error}", provider.name))),
                Ok(listing) => {
                    let models = catalog::entries(settings, &self.table, provider, &listing);
                    (models, if is_in_use { listing.error.clone() } else { None })
                }
            },
        });
        let (models, errors): (Vec<_>, Vec<_>) = join_all(lists).await.into_iter().unzip();
        let models = models.concat();
        let aliases = settings.aliases.keys().map(String::as_str).chain(settings.fast.as_ref().map(|_| FAST));
        let aliases = aliases.map(|alias| {
            let alias_of: Vec<_> = Self::expand_alias(settings, alias).into_iter().map(str::to_owned).collect();
            let first = models.iter().find(|model| Some(&model.id) == alias_of.first());
            ModelInfo { id: alias.to_owned(), alias_of, ..first.cloned().unwrap_or_default() }
        });
        let items = aliases.chain(models.iter().cloned()).collect();
        Catalog { items, next: None, errors: errors.into_iter().flatten().collect() }
    }

    pub fn status(&self, settings: &Settings) -> Vec<ProviderStatus> {
        let status = |provider: &Provider| ProviderStatus {
            name: provider.name.clone(),
            api: provider.api.to_string(),
            base_url: provider.base_url.clone(),
            error: keys(settings, provider).err(),
            missing_keys: missing_variables(settings, provider).collect(),
        };
        self.providers_in_use(settings).map(status).collect()
    }

    /// The variables that would give the server a key that it may need, and that it lacks.
    pub fn missing_keys(&self, settings: &Settings) -> Vec<String> {
        let undecided = settings.model.is_none() && settings.providers().iter().all(|provider| !provider.declared);
        let providers: Vec<_> = match undecided {
            true => settings.providers().iter().map(|provider| &**provider).collect(),
            false => self.providers_in_use(settings).collect(),
        };
        let mut names: Vec<_> =
            providers.into_iter().flat_map(|provider| missing_variables(settings, provider)).collect();
        names.sort();
        names.dedup();
        names
    }

    /// The providers that are declared, named by a setting, found at first run, or whose standard key is set.
    fn providers_in_use<'a>(&self, settings: &'a Settings) -> impl Iterator<Item = &'a Provider> {
        let found = self.found.lock().clone().map(|found| found.model);
        // Its key may have been deleted since, as after a failed test.
        let found = found.filter(|model| self.ensure_callable(settings, model).is_ok());
        settings.providers().iter().map(|provider| &**provider).filter(move |provider| {
            let mut named = settings.named_models().chain(found.as_deref());
            // People set a cloud's variables for other work too, so its key alone is no sign of use.
            // A provider has a `fault` if a variable that it needs is missing or unusable.
            let lacks_address = provider.cloud().is_some() && provider.fault.is_some();
            provider.declared
                || (!lacks_address && provider.keys.iter().any(|source| settings.key(source).is_some()))
                || named.any(|name| name.split_once('/').is_some_and(|(name, _)| name == provider.name))
        })
    }
}

impl Route<'_> {
    fn is_among(&self, names: &[String]) -> bool {
        names.iter().any(|name| name == self.name)
    }

    /// What to do about a key that was refused with this message.
    fn refused_key_advice(&self, settings: &Settings, key: Option<&str>, message: &str) -> String {
        // This is Anthropic's error for a key that belongs to none of its workspaces.
        if message.starts_with(NO_WORKSPACE) {
            let name = &self.provider.name;
            let or_variable = match self.provider.declared {
                true => "",
                false => "; or set ANTHROPIC_WORKSPACE_ID and start the server again (`drover stop`)",
            };
            return format!(
                " (add headers = {{ anthropic-workspace-id = \"wrkspc_…\" }} to [providers.{name}] in config.toml{or_variable})"
            );
        }
        match self.provider.keys.iter().find(|source| key.is_some() && settings.key(source) == key) {
            Some(source @ KeySource::Variable(_)) => {
                format!(
                    " (check the key in {source}; the server keeps the value that it started with until `drover stop`)"
                )
            }
            Some(source) => format!(" (check the key in {source})"),
            None if self.provider.key_command.is_some() => {
                format!(" (check api_key_command in [providers.{}])", self.provider.name)
            }
            None if !self.provider.headers.is_empty() => {
                format!(" (check headers in [providers.{}], or set api_key_env there)", self.provider.name)
            }
            None => format!(" (no key was sent; set api_key_env in [providers.{}])", self.provider.name),
        }
    }
}

/// The usable models that `model` allows. If there is none, the fault of the first.
fn routes<'a>(settings: &'a Settings, model: &'a str) -> Result<Vec<Route<'a>>, Failure> {
    let mut routes = Vec::new();
    let mut fault = None;
    for name in Router::expand_alias(settings, model) {
        let route = settings.split_model_name(name).map_err(|unknown| (Kind::UnknownModel, unknown)).and_then(
            |(provider, model)| {
                Ok(Route {
                    name,
                    provider,
                    model,
                    keys: keys(settings, provider).map_err(|lack| (Kind::BadKey, lack))?,
                })
            },
        );
        match route {
            Ok(route) => routes.push(route),
            Err(error) => fault = fault.or(Some(error)),
        }
    }
    if !routes.is_empty() {
        return Ok(routes);
    }
    let (kind, message) = fault.unwrap_or_else(|| (Kind::UnknownModel, format!("the alias {model:?} names no model")));
    Err(Failure::permanent(kind, message))
}

/// The keys that are at hand. An error says what to set.
fn keys<'a>(settings: &'a Settings, provider: &Provider) -> Result<Vec<&'a str>, String> {
    // A provider has a fault if a variable that it needs is not set, or one such as `OPENAI_BASE_URL` cannot be honoured.
    if let Some(fault) = &provider.fault {
        return Err(fault.clone());
    }
    let keys: Vec<_> = provider.keys.iter().filter_map(|source| settings.key(source)).collect();
    if !keys.is_empty() {
        return Ok(keys);
    }
    let Some(source) = provider.keys.first() else { return Ok(keys) };
    let name = &provider.name;
    let restart = match source {
        KeySource::Variable(variable) => format!("set {variable} and start the server again (`drover stop`), or "),
        KeySource::Secret(_) => String::new(),
    };
    Err(format!("the provider {name:?} has no key: {restart}run `drover secrets set {}`", source.name()))
}

fn missing_variables(settings: &Settings, provider: &Provider) -> impl Iterator<Item = String> {
    let missing = |source: &&KeySource| matches!(source, KeySource::Variable(_)) && settings.key(source).is_none();
    provider.keys.iter().filter(missing).map(|source| source.name().to_owned())
}
