//! What is known of each model: from the settings, else from the provider's own list, else from the built-in table.
//!
//! A `Listing` is the list of models that a provider gives when asked. A provider's `preset` says which well-known
//! service it is, such as `openai`.

mod listing;
mod table;

use std::num::NonZeroU64;

use drover_config::{Provider, Settings};
use drover_protocol::{ModelInfo, Price};

use crate::Usage;
pub(crate) use listing::{Listing, Listings};
pub(crate) use table::default_model_of;

/// A model's limits and prices, as far as they are known.
#[derive(Clone, Copy, Default)]
pub(crate) struct Facts {
    pub context_window: Option<u64>,
    pub max_output: Option<u64>,
    pub rates: Option<Rates>,
}

/// A model's prices, in US dollars for a million tokens.
#[derive(Clone, Copy)]
pub(crate) struct Rates {
    input: f64,
    output: f64,
    cache_read: f64,
    cache_write: f64,
    surcharge: Option<Surcharge>,
    /// Where the prices come from, for display.
    source: &'static str,
}

/// Higher prices for long prompts: if a call has more than `above` input tokens, its prices are multiplied by these
/// factors.
#[derive(Clone, Copy)]
struct Surcharge {
    above: u64,
    input: f64,
    output: f64,
}

impl Rates {
    /// Where no cache price is given, cached input costs as much as any.
    fn new(input: f64, output: f64, cache_read: Option<f64>, cache_write: Option<f64>, source: &'static str) -> Self {
        let cache_read = cache_read.unwrap_or(input);
        let cache_write = cache_write.unwrap_or(input);
        Self { input, output, cache_read, cache_write, surcharge: None, source }
    }

    /// The cost of a call, in US dollars.
    pub(crate) fn cost(&self, usage: &Usage) -> f64 {
        let plain = usage.input.saturating_sub(usage.cached).saturating_sub(usage.cache_written);
        let input = plain as f64 * self.input
            + usage.cached as f64 * self.cache_read
            + usage.cache_written as f64 * self.cache_write;
        let long = self.surcharge.filter(|surcharge| usage.input > surcharge.above);
        let (on_input, on_output) = long.map_or((1.0, 1.0), |long| (long.input, long.output));
        (input * on_input + usage.output as f64 * self.output * on_output) / 1e6
    }
}

impl Facts {
    pub(crate) fn of(settings: &Settings, provider: &Provider, model: &str, listing: Option<&Listing>) -> Self {
        let built_in = table::facts(provider.preset.map(|preset| preset.name), model);
        let listed = listing.and_then(|listing| listing.facts(model)).unwrap_or_default();
        let named = |name: &str| name.split_once('/') == Some((&provider.name, model));
        let set = settings.models.iter().find(|(name, _)| named(name)).map(|(_, set)| *set).unwrap_or_default();
        let known = listed.rates.or(built_in.rates);
        let rates = match [set.input_price, set.output_price, set.cache_read_price, set.cache_write_price] {
            [None, None, None, None] => known,
            [Some(input), Some(output), read, write] => Some(Rates::new(input, output, read, write, "config.toml")),
            [input, output, read, write] => known.map(|known| Rates {
                input: input.unwrap_or(known.input),
                output: output.unwrap_or(known.output),
                cache_read: read.unwrap_or(known.cache_read),
                cache_write: write.unwrap_or(known.cache_write),
                source: "config.toml",
                ..known
            }),
        };
        let window = set.context_window.map(NonZeroU64::get).or(provider.context_window);
        Self {
            context_window: window.or(listed.context_window).or(built_in.context_window),
            max_output: set.max_output_tokens.map(NonZeroU64::get).or(listed.max_output).or(built_in.max_output),
            rates,
        }
    }

    pub(crate) fn info(self, id: String) -> ModelInfo {
        let price = self.rates.map(|Rates { input, output, cache_read, cache_write, source, .. }| Price {
            input,
            output,
            cache_read,
            cache_write,
            source: source.to_owned(),
        });
        ModelInfo {
            id,
            alias_of: Vec::new(),
            context_window: self.context_window,
            max_output_tokens: self.max_output,
            price,
        }
    }
}

/// A provider's models: those that it lists, or failing that the built-in ones, and those that the settings name.
pub(crate) fn entries(settings: &Settings, provider: &Provider, listing: &Listing) -> Vec<ModelInfo> {
    let named = settings.models.keys().map(String::as_str).chain(settings.named_models());
    let mut models: Vec<&str> = named.filter_map(|name| name.strip_prefix(&provider.name)?.strip_prefix('/')).collect();
    models.extend(listing.names());
    if listing.error.is_some()
        && let Some(preset) = provider.preset
    {
        for model in table::models(preset.name) {
            models.push(model);
        }
    }
    models.sort_unstable();
    models.dedup();
    let info = |model| Facts::of(settings, provider, model, Some(listing)).info(format!("{}/{model}", provider.name));
    models.into_iter().map(info).collect()
}
