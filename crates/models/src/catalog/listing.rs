//! Providers' own lists of models, fetched when needed and remembered for a while.
//!
//! A model's `Facts` are its token limits and its `Rates`, which are prices in US dollars for a million tokens.
//! The list of a `LocalServer`, such as Ollama, is completed with the context windows that its own API gives.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use drover_config::Provider;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::{Instant, timeout};

use super::local_server::{LocalApi, LocalServer};
use super::{Facts, Rates};
use crate::redaction::without_secrets_of;
use crate::transport::{Http, connection_error, read_body};
use crate::{Dialect, Error, Kind};

const FETCH_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_PAGE_BYTES: usize = 16 << 20;
const MAX_PAGES: usize = 10;
/// How old a local server's list may be. Its user may load a model with another window at any time.
const MAX_LOCAL_AGE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Listing {
    /// In the provider's order.
    models: Vec<(String, Facts)>,
    /// Why the latest fetch failed. The models are then those of the last one that did not.
    pub error: Option<String>,
    /// Whether that was because the provider refused the key.
    pub is_key_refused: bool,
    /// Which local server it is, if it is a known one.
    pub server: Option<LocalServer>,
}

impl Listing {
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.models.iter().map(|(name, _)| name.as_str())
    }

    pub(super) fn facts(&self, model: &str) -> Option<Facts> {
        // Ollama takes a name without its default tag.
        let is_named = |name: &str| name == model || name.strip_suffix(":latest") == Some(model);
        self.models.iter().find(|(name, _)| is_named(name)).map(|(_, facts)| *facts)
    }

    pub(crate) fn context_window(&self, model: &str) -> Option<u64> {
        self.facts(model)?.context_window
    }

    /// Sets the window of each model that a local server has loaded. One that it has unloaded keeps its `earlier`
    /// window, since it is likely to be loaded with that again.
    async fn add_local_windows(&mut self, api: LocalApi<'_>, earlier: Option<&Self>) {
        let names: Vec<_> = self.names().collect();
        let loaded = api.windows(&names).await;
        for (name, facts) in &mut self.models {
            let window = loaded.iter().find(|(loaded, _)| loaded == name).map(|(_, window)| *window);
            facts.context_window = window.or(facts.context_window).or_else(|| earlier?.context_window(name));
        }
    }
}

/// Each provider's list of models, by the provider's name.
#[derive(Default)]
pub(crate) struct Listings(Mutex<HashMap<String, Arc<Slot>>>);

/// The cached list of one provider.
#[derive(Default)]
struct Slot {
    base_url: String,
    latest: Mutex<Option<Fetched>>,
    /// Held during a fetch, so that a crowd of callers makes one request.
    fetching: tokio::sync::Mutex<()>,
}

/// The outcome of one fetch.
#[derive(Clone)]
struct Fetched {
    at: Instant,
    /// The [`request_hash`]. An outcome says nothing about another key.
    request: u64,
    listing: Arc<Listing>,
}

/// A hash of all that a request for the list sends, apart from its address.
fn request_hash(provider: &Provider, key: Option<&str>) -> u64 {
    let mut hasher = DefaultHasher::new();
    (provider.api.to_string(), key).hash(&mut hasher);
    for (name, value) in provider.headers.iter().chain(&provider.query) {
        (name, value.expose()).hash(&mut hasher);
    }
    hasher.finish()
}

impl Listings {
    pub(crate) fn cached(&self, provider: &Provider) -> Option<Arc<Listing>> {
        let slots = self.0.lock();
        let slot = slots.get(&provider.name).filter(|slot| slot.base_url == provider.base_url)?;
        slot.latest.lock().as_ref().map(|fetched| fetched.listing.clone())
    }

    /// The list, fetched again if it is older than `max_age`, or was fetched with another key or other headers.
    pub(crate) async fn get(
        &self,
        http: &Http,
        provider: &Provider,
        key: Option<&str>,
        max_age: Duration,
    ) -> Arc<Listing> {
        let asked = Instant::now();
        let slot = self.slot(provider);
        let _fetching = slot.fetching.lock().await;
        let latest = slot.latest.lock().clone();
        let request = request_hash(provider, key);
        if let Some(Fetched { at, listing, .. }) = latest.as_ref().filter(|fetched| fetched.request == request) {
            let max_age = if listing.server.is_some() { max_age.min(MAX_LOCAL_AGE) } else { max_age };
            if *at + max_age > asked {
                return listing.clone();
            }
        }
        let earlier = latest.as_ref().map(|fetched| &*fetched.listing);
        let late = |_| Err(Error::transient(format!("no answer within {FETCH_TIMEOUT:?}")));
        let listing = Arc::new(match timeout(FETCH_TIMEOUT, fetch(http, provider, key)).await.unwrap_or_else(late) {
            Ok(mut listing) => {
                if let Some(server) = listing.server {
                    listing.add_local_windows(LocalApi { server, http, provider, key }, earlier).await;
                }
                listing
            }
            Err(error) => Listing {
                models: earlier.map(|listing| listing.models.clone()).unwrap_or_default(),
                server: earlier.and_then(|listing| listing.server),
                is_key_refused: error.kind == Kind::BadKey,
                error: Some(format!(
                    "cannot list the models of {}: {}",
                    provider.name,
                    without_secrets_of(provider, key, error)
                )),
            },
        });
        *slot.latest.lock() = Some(Fetched { at: Instant::now(), request, listing: listing.clone() });
        listing
    }

    fn slot(&self, provider: &Provider) -> Arc<Slot> {
        let mut slots = self.0.lock();
        let slot = slots.entry(provider.name.clone()).or_default();
        if slot.base_url != provider.base_url {
            *slot = Arc::new(Slot { base_url: provider.base_url.clone(), ..Slot::default() });
        }
        slot.clone()
    }
}

/// Asks OpenRouter whether it accepts a key. Its list of models is public, so fetching that does not tell.
pub(crate) async fn check_openrouter_key(http: &Http, provider: &Provider, key: Option<&str>) -> Result<(), String> {
    let ask = async {
        let url = format!("{}/key", provider.base_url);
        let request = http.client(&url)?.get(&url).query(&provider.query).timeout(FETCH_TIMEOUT);
        let request = request.headers(crate::transport::headers(provider, key)?);
        let response = request.send().await.map_err(|cause| connection_error(provider, cause))?;
        let status = response.status();
        // A proxy in front of OpenRouter may lack this route, so only a refusal counts.
        if status != reqwest::StatusCode::UNAUTHORIZED {
            return Ok(());
        }
        let headers = response.headers().clone();
        let body = read_body(response, MAX_PAGE_BYTES).await;
        Err(Error::from_response(provider.api.into(), status, &headers, body))
    };
    let refusal =
        |error| format!("cannot use the key of {}: {}", provider.name, without_secrets_of(provider, key, error));
    ask.await.map_err(refusal)
}

async fn fetch(http: &Http, provider: &Provider, key: Option<&str>) -> Result<Listing, Error> {
    let dialect = Dialect::from(provider.api);
    let (path, cursor_name) = match dialect {
        Dialect::Chat | Dialect::Responses => ("models", "after"),
        Dialect::Anthropic => ("v1/models?limit=1000", "after_id"),
        Dialect::Gemini => ("v1beta/models?pageSize=1000", "pageToken"),
    };
    // People write the version into base_url, where these dialects' SDKs add it themselves.
    let base = match dialect {
        Dialect::Chat | Dialect::Responses => &provider.base_url,
        Dialect::Anthropic | Dialect::Gemini => provider.base_url.trim_end_matches("/v1beta").trim_end_matches("/v1"),
    };
    let url = format!("{base}/{path}");
    let mut models = Vec::new();
    let mut server = None;
    let mut cursor = None;
    for _ in 0..MAX_PAGES {
        let headers = crate::transport::headers(provider, key)?;
        let mut request = http.client(&url)?.get(&url).query(&provider.query).headers(headers);
        if let Some(cursor) = cursor {
            request = request.query(&[(cursor_name, cursor)]);
        }
        let response = request.send().await.map_err(|cause| connection_error(provider, cause))?;
        let status = response.status();
        let headers = response.headers().clone();
        let body = read_body(response, MAX_PAGE_BYTES).await;
        if !status.is_success() {
            return Err(Error::from_response(dialect, status, &headers, body));
        }
        // Together gives the list alone.
        let page: Page = serde_json::from_slice(&body)
            .map(|entries: Vec<Entry>| Page { data: Some(entries), ..Page::default() })
            .or_else(|_| serde_json::from_slice(&body))
            .map_err(|_| Error::new(Kind::Invalid, format!("{url} did not return a list of models; check base_url")))?;
        let entries = page.data.or(page.models).unwrap_or_default();
        server = server.or_else(|| entries.iter().find_map(|entry| LocalServer::recognise(provider, entry.owner())));
        models.extend(entries.into_iter().filter_map(Entry::model));
        let last_id = if page.has_more { page.last_id } else { None };
        cursor = last_id.or(page.next_page_token).filter(|next| !next.is_empty());
        if cursor.is_none() {
            break;
        }
    }
    Ok(Listing { models, server, ..Listing::default() })
}

#[derive(Default, Deserialize)]
struct Page {
    data: Option<Vec<Entry>>,
    models: Option<Vec<Entry>>,
    #[serde(default)]
    has_more: bool,
    last_id: Option<String>,
    #[serde(rename = "nextPageToken")]
    next_page_token: Option<String>,
}

/// One model in a provider's list. Its facts stay untyped, since every server has its own names and shapes for them.
#[derive(Deserialize)]
struct Entry {
    id: Option<String>,
    name: Option<String>,
    #[serde(flatten)]
    rest: serde_json::Value,
}

impl Entry {
    fn owner(&self) -> &str {
        self.rest["owned_by"].as_str().unwrap_or_default()
    }

    fn model(self) -> Option<(String, Facts)> {
        let name = self.id.or_else(|| Some(self.name?.trim_start_matches("models/").to_owned()))?;
        let count = |places: &[&str]| {
            places.iter().find_map(|place| self.rest.pointer(place)?.as_u64().filter(|count| *count > 0))
        };
        // OpenRouter gives dollars a token, as text, and -1 where it cannot say.
        let price = |name: &str| {
            let per_token = self.rest.get("pricing")?.get(name)?.as_str()?.parse::<f64>().ok()?;
            (0.0..1.0).contains(&per_token).then(|| (per_token * 1e12).round() / 1e6)
        };
        let rates = price("prompt").zip(price("completion")).map(|(input, output)| {
            Rates::new(input, output, price("input_cache_read"), price("input_cache_write"), "the provider's list")
        });
        let facts = Facts {
            context_window: count(&[
                "/max_input_tokens",
                "/inputTokenLimit",
                "/context_length",
                "/context_window",
                "/max_context_length",
                "/max_model_len",
                "/meta/n_ctx",
            ]),
            max_output: count(&[
                "/max_tokens",
                "/outputTokenLimit",
                "/max_completion_tokens",
                "/top_provider/max_completion_tokens",
            ]),
            rates,
            ..Facts::default()
        };
        Some((name, facts))
    }
}
