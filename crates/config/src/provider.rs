//! `[providers.NAME]`: a model endpoint, and where its keys are found.
//!
//! A *preset* is a well-known provider's dialect, address and key variables. A `Hidden` is a string that is kept out of
//! logs.

use std::collections::BTreeMap;
use std::fmt;
use std::num::{NonZeroU32, NonZeroU64};
use std::sync::Arc;
use std::time::Duration;

use drover_protocol::{Hidden, Variables};
use serde::Deserialize;

use crate::presets::{ANTHROPIC_TOKEN, LOCAL_MODELS, PRESETS, Preset};
use crate::reader::{Fault, FaultKind};
use crate::sdk_variables::{self, Endpoint, is_same_server};
use crate::values::{List, SecretName, VariableName, WebUrl, amount, is_name, seconds};
use crate::{Dialect, variable};

const MAX_KEYS: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum KeySource {
    Variable(String),
    Secret(String),
}

impl KeySource {
    pub fn name(&self) -> &str {
        let (Self::Variable(name) | Self::Secret(name)) = self;
        name
    }
}

impl fmt::Display for KeySource {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Variable(name) => write!(f, "the variable {name}"),
            Self::Secret(name) => write!(f, "the stored secret {name}"),
        }
    }
}

/// A provider as it is used: its entry, completed from its preset and the server's variables.
#[derive(Debug, PartialEq)]
pub struct Provider {
    pub name: String,
    /// Whether it has an entry in the file. Presets can be used without one.
    pub declared: bool,
    /// The known provider that it is, going by its `preset` or its address.
    pub preset: Option<&'static Preset>,
    pub api: Dialect,
    /// With no slash at the end.
    pub base_url: String,
    /// Where each of its API keys is found. Empty if the provider needs no key.
    pub keys: Vec<KeySource>,
    /// The one of those keys that is sent as a bearer token, whatever the dialect.
    pub bearer_token: Option<Hidden>,
    /// What each request carries besides the key. Names are in lower case.
    pub headers: Vec<(String, Hidden)>,
    /// Why it must not be used: an SDK variable such as `OPENAI_BASE_URL` is set, and cannot be honoured.
    pub fault: Option<String>,
    pub context_window: Option<u64>,
    pub max_output_tokens: Option<u32>,
    pub temperature: Option<f64>,
    pub web_search: bool,
    pub first_token_timeout: Duration,
    pub stall_timeout: Duration,
    /// How often a step is tried again after a failure that may pass.
    pub retries: u32,
}

/// A provider's entry, as the file has it.
#[derive(Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ProviderEntry {
    preset: Option<&'static Preset>,
    api: Option<Dialect>,
    base_url: Option<WebUrl>,
    api_key_env: Option<List<VariableName>>,
    api_key_secret: Option<List<SecretName>>,
    context_window: Option<NonZeroU64>,
    max_output_tokens: Option<NonZeroU32>,
    #[serde(deserialize_with = "amount")]
    temperature: Option<f64>,
    web_search: bool,
    #[serde(deserialize_with = "seconds")]
    first_token_seconds: Duration,
    #[serde(deserialize_with = "seconds")]
    stall_seconds: Duration,
    retries: u32,
}

impl Default for ProviderEntry {
    fn default() -> Self {
        Self {
            preset: None,
            api: None,
            base_url: None,
            api_key_env: None,
            api_key_secret: None,
            context_window: None,
            max_output_tokens: None,
            temperature: None,
            web_search: false,
            // A local model on a CPU can spend minutes on a long prompt.
            first_token_seconds: Duration::from_secs(600),
            stall_seconds: Duration::from_secs(300),
            retries: 8,
        }
    }
}

impl ProviderEntry {
    /// Completes the entry from its preset and the variables. `declared` says whether the file has the entry.
    fn to_provider(&self, name: &str, declared: bool, variables: &Variables) -> Result<Provider, String> {
        if !is_name(name) {
            return Err("a provider's name has 1 to 64 letters, digits, dots, dashes and underscores".into());
        }
        let preset = self.preset.or_else(|| Preset::named(name));
        let base_url = self.base_url.as_deref().or(preset.map(|preset| preset.base_url));
        let base_url = base_url.ok_or("base_url is missing; add it, or a preset such as \"openai\"")?;
        let base_url = base_url.trim_end_matches('/');
        let api = self.api.or(preset.map(|preset| preset.api));
        let api = api.ok_or("api is missing; add chat, responses, anthropic or gemini")?;
        if self.first_token_seconds.is_zero() || self.stall_seconds.is_zero() {
            return Err("first_token_seconds and stall_seconds must be above 0".into());
        }

        let from_variables = self.api_key_env.iter().flat_map(|names| names.iter());
        let from_secrets = self.api_key_secret.iter().flat_map(|names| names.iter());
        let mut keys: Vec<_> = from_variables.map(|name| KeySource::Variable(name.to_string())).collect();
        keys.extend(from_secrets.map(|name| KeySource::Secret(name.to_string())));
        if keys.len() > MAX_KEYS {
            return Err(format!("it has {} keys; use at most {MAX_KEYS}", keys.len()));
        }
        // A name alone must not send a company's standard key to some other address.
        let standard = preset.filter(|preset| self.preset.is_some() || preset.base_url == base_url);
        if let (Some(preset), None, None) = (standard, &self.api_key_env, &self.api_key_secret) {
            let set = preset.key_variables.iter().find(|name| variable(variables, name).is_some());
            keys.extend(set.or(preset.key_variables.first()).map(|name| KeySource::Variable(name.to_string())));
        }

        let takes_from = |name: &str| keys.contains(&KeySource::Variable(name.to_owned()));
        let owner_of_key = PRESETS.iter().find(|known| {
            let is_meant = standard == Some(*known) || is_same_server(known.base_url, base_url);
            is_meant && known.key_variables.iter().any(|name| takes_from(name))
        });
        let endpoint = match owner_of_key {
            Some(owner) => sdk_variables::endpoint(owner, self.base_url.is_some().then_some(base_url), variables),
            None => Ok(Endpoint { base_url: base_url.to_owned(), headers: Vec::new() }),
        };
        let fault = endpoint.as_ref().err().map(|why| format!("the provider {name:?} cannot be used: {why}"));
        let endpoint = endpoint.unwrap_or_default();
        let token = if takes_from(ANTHROPIC_TOKEN) { variable(variables, ANTHROPIC_TOKEN) } else { None };

        Ok(Provider {
            name: name.to_owned(),
            declared,
            preset: standard.or_else(|| PRESETS.iter().find(|preset| preset.base_url == base_url)),
            api,
            base_url: endpoint.base_url,
            bearer_token: token.map(|token| Hidden::from(token.to_owned())),
            keys,
            headers: endpoint.headers,
            fault,
            context_window: self.context_window.map(NonZeroU64::get),
            max_output_tokens: self.max_output_tokens.map(NonZeroU32::get),
            temperature: self.temperature,
            web_search: self.web_search,
            first_token_timeout: self.first_token_seconds,
            stall_timeout: self.stall_seconds,
            retries: self.retries,
        })
    }
}

pub(crate) fn declared_providers(
    declarations: &BTreeMap<String, ProviderEntry>,
    variables: &Variables,
) -> Result<Vec<Arc<Provider>>, Fault> {
    let provider = |(name, declaration): (&String, &ProviderEntry)| {
        let blame = |message| Fault { path: vec!["providers".into(), name.clone()], kind: FaultKind::Other(message) };
        declaration.to_provider(name, true, variables).map(Arc::new).map_err(blame)
    };
    declarations.iter().map(provider).collect()
}

/// The providers that need no settings: each preset, and `local`, `local2`... for the addresses in [`LOCAL_MODELS`].
pub(crate) fn implied_providers(variables: &Variables) -> impl Iterator<Item = Arc<Provider>> {
    let presets = PRESETS.iter().map(|preset| (preset.name.to_owned(), ProviderEntry::default()));
    let addresses = variable(variables, LOCAL_MODELS).unwrap_or_default().split(',');
    let local = addresses.filter_map(|address| WebUrl::try_from(address.to_owned()).ok()).zip(1..).map(|(url, n)| {
        let name = if n == 1 { "local".to_owned() } else { format!("local{n}") };
        (name, ProviderEntry { api: Some(Dialect::Chat), base_url: Some(url), ..ProviderEntry::default() })
    });
    presets.chain(local).filter_map(|(name, implied)| implied.to_provider(&name, false, variables).ok().map(Arc::new))
}
