//! What is known of each model: from the settings, else from the provider's own list, else from the model table, else
//! from its family's rules.
//!
//! A `Listing` is the list of models that a provider gives when asked. A provider's `preset` says which well-known
//! service it is, such as `openai`, and the *seller* is that service whatever the dialect. A `Profile` says what a model
//! takes in a request, and `Corrections` are changes to one.

mod additions;
mod entry;
mod listing;
mod local_server;
mod rates;
mod table;

use std::num::NonZeroU64;

use drover_config::{ModelFacts, Preset, Provider, Settings};
use drover_protocol::ModelInfo;
use jiff::Timestamp;

use crate::profile::{Corrections, Family, seller_of};
use crate::{Profile, Target, cloud};
pub(crate) use additions::default_model_of;
pub(crate) use listing::{Listing, Listings, check_openrouter_key};
pub(crate) use local_server::{LocalApi, ToolSupport};
pub(crate) use rates::{Rates, cost_of_call};
pub(crate) use table::{ModelTable, from_published_list};

/// Servers that run the user's own copy of a model, to which the limits of its maker's service do not apply.
pub(crate) const OWN_SERVERS: [&str; 4] = ["ollama", "llamacpp", "lmstudio", "vllm"];

/// The sellers that must be sent a limit on output. Without one they stop early, or reserve the price of the longest
/// reply.
const NEED_OUTPUT_LIMIT: [&str; 9] =
    ["groq", "mistral", "deepseek", "openrouter", "moonshot", "zai", "together", "fireworks", "cerebras"];
const MAX_DEFAULT_OUTPUT: u64 = 65_536;
/// The default limit on output is at most the window divided by this, so that it fits beside a long prompt.
const WINDOW_PER_DEFAULT_OUTPUT: u64 = 8;

/// The shortest prompt at which a session is compacted only to avoid a surcharge.
const MIN_ECONOMICAL_WINDOW: u64 = 200_000;

/// A model's limits, prices and profile, as far as they are known.
#[derive(Clone, Copy, Default)]
pub(crate) struct Facts {
    pub context_window: Option<u64>,
    pub max_output: Option<u64>,
    pub rates: Option<Rates>,
    /// The prompt's length above which prices rise, unless the settings give a window.
    economical_window: Option<u64>,
    family: Family,
    from_table: Corrections,
    from_settings: Corrections,
}

impl Facts {
    /// `listing` is `None` if the provider has not been asked yet.
    pub(crate) fn of(
        settings: &Settings,
        table: &ModelTable,
        provider: &Provider,
        model: &str,
        listing: Option<&Listing>,
    ) -> Self {
        let unset = ModelFacts::default();
        let named = |name: &str| name.split_once('/') == Some((&provider.name, model));
        let set = settings.models.iter().find(|(name, _)| named(name)).map_or(&unset, |(_, set)| set);
        // `base_model` is the model that a name of the user's own stands for, as with a cloud's deployment.
        let base_model = set.base_model.as_deref().unwrap_or(model);
        let family = Family::of(base_model);
        let listed = listing.and_then(|listing| listing.facts(model)).unwrap_or_default();

        // A provider that only has a preset's name may be a proxy with prices of its own.
        let seller = provider.preset.map_or("", |preset| seller_of(preset.name));
        let is_own_server = preset_for_quirks(provider).is_some_and(|preset| OWN_SERVERS.contains(&preset));
        let in_table = if is_own_server { None } else { table.facts(seller, base_model, Timestamp::now()) };
        let in_table = in_table.unwrap_or_default();

        let rates = Rates::with_settings(listed.rates.or(in_table.rates), set);
        let set_window = set.context_window.map(NonZeroU64::get).or(provider.context_window);
        // An unknown window makes the router ask the provider, which knows better than the family does.
        let can_be_asked = listing.is_none() && cloud::lists_models(provider);
        let family_window = if can_be_asked || is_own_server { None } else { family.context_window() };
        let surcharge_above = rates.and_then(|rates| rates.surcharge).map(|surcharge| surcharge.above);
        Self {
            context_window: set_window.or(listed.context_window).or(in_table.context_window).or(family_window),
            max_output: set.max_output_tokens.map(NonZeroU64::get).or(listed.max_output).or(in_table.max_output),
            rates,
            economical_window: surcharge_above.filter(|above| set_window.is_none() && *above >= MIN_ECONOMICAL_WINDOW),
            family,
            from_table: in_table.from_table,
            from_settings: Corrections::from(set),
        }
    }

    /// The window that a session keeps to: the model's own, or the length of prompt above which its prices rise.
    pub(crate) fn session_window(&self) -> Option<u64> {
        self.context_window.map(|window| window.min(self.economical_window.unwrap_or(window)))
    }

    pub(crate) fn profile(&self, provider: &Provider) -> Profile {
        let seller = preset_for_quirks(provider).map_or("", seller_of);
        let default_output_tokens = self.default_output_tokens(provider, seller);
        let by_rules = Profile { default_output_tokens, ..self.family.profile(seller) };
        self.from_settings.apply(self.from_table.apply(by_rules))
    }

    fn default_output_tokens(&self, provider: &Provider, seller: &str) -> Option<u64> {
        // This dialect requires a limit.
        if provider.api == drover_config::Dialect::Anthropic {
            return self.max_output.or(self.family.output_tokens());
        }
        if !NEED_OUTPUT_LIMIT.contains(&seller) {
            return None;
        }
        let share = self.context_window.map_or(u64::MAX, |window| window.div_ceil(WINDOW_PER_DEFAULT_OUTPUT));
        Some(self.max_output?.min(share).min(MAX_DEFAULT_OUTPUT))
    }

    pub(crate) fn info(self, id: String) -> ModelInfo {
        ModelInfo {
            id,
            alias_of: Vec::new(),
            context_window: self.context_window,
            max_output_tokens: self.max_output,
            price: self.rates.map(Rates::price),
        }
    }
}

impl Target {
    pub(crate) fn new(provider: &Provider, model: &str, facts: &Facts) -> Self {
        Self {
            dialect: provider.api.into(),
            provider: provider.name.clone(),
            preset: preset_for_quirks(provider),
            base_url: provider.base_url.clone(),
            model: model.to_owned(),
            max_output: facts.max_output,
            profile: facts.profile(provider),
        }
    }
}

/// The preset whose quirks the provider has: its own, or else the one that it is named after.
fn preset_for_quirks(provider: &Provider) -> Option<&'static str> {
    provider.preset.or_else(|| Preset::named(&provider.name)).map(|preset| preset.name)
}

/// A provider's models: those that it lists, or failing that the table's, and those that the settings name.
pub(crate) fn entries(
    settings: &Settings,
    table: &ModelTable,
    provider: &Provider,
    listing: &Listing,
) -> Vec<ModelInfo> {
    let has_no_list = listing.error.is_some() || !cloud::lists_models(provider);
    let mut in_table = match provider.preset {
        Some(preset) if has_no_list => table.models(seller_of(preset.name), Timestamp::now()),
        _ => Vec::new(),
    };
    // A cloud serves Claude in Anthropic's dialect, and its other models in another.
    if provider.cloud().is_some() {
        let serves_claude = provider.api == drover_config::Dialect::Anthropic;
        in_table.retain(|model| matches!(Family::of(model), Family::Claude(..)) == serves_claude);
    }
    let named = settings.models.keys().map(String::as_str).chain(settings.named_models());
    let mut models: Vec<&str> = named.filter_map(|name| name.strip_prefix(&provider.name)?.strip_prefix('/')).collect();
    models.extend(listing.names());
    models.extend(in_table.iter().map(String::as_str));
    models.sort_unstable();
    models.dedup();
    let info =
        |model| Facts::of(settings, table, provider, model, Some(listing)).info(format!("{}/{model}", provider.name));
    models.into_iter().map(info).collect()
}
