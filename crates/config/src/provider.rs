//! `[providers.NAME]`: a model endpoint, and where its keys are found.
//!
//! A *preset* is a well-known provider's dialect, address and key variables. A `Cloud` is a platform, such as Bedrock,
//! where each customer has another address. A `Hidden` is a string that is kept out of logs.

use std::collections::BTreeMap;
use std::fmt;
use std::num::{NonZeroU32, NonZeroU64};
use std::sync::Arc;
use std::time::Duration;

use drover_protocol::{Hidden, Variables};
use serde::Deserialize;

use crate::key_command::KeyCommand;
use crate::presets::{ANTHROPIC_TOKEN, Cloud, LOCAL_MODELS, PRESETS, Preset};
use crate::provider_headers::{self, RequestSecrets};
use crate::reader::{Fault, FaultKind};
use crate::sdk_variables::{self, Endpoint, is_same_server};
use crate::values::{BaseUrl, List, SecretName, VariableName, amount, is_name, seconds};
use crate::{Dialect, cloud_address, variable};

const MAX_KEYS: usize = 64;

/// Where an API key is found: in a variable or a stored secret of this name.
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
    /// With no query, and no slash at the end.
    pub base_url: String,
    /// The query of each request.
    pub query: Vec<(String, Hidden)>,
    /// Where each of its API keys is found. Empty if the provider needs no key, or has a `key_command`.
    pub keys: Vec<KeySource>,
    pub key_command: Option<KeyCommand>,
    /// The one of its keys that is sent as a bearer token, whatever the dialect.
    pub bearer_token: Option<Hidden>,
    /// What each request carries besides the key. Names are in lower case.
    pub headers: Vec<(String, Hidden)>,
    /// The secrets among its headers and its query, which are masked in output.
    pub request_secrets: RequestSecrets,
    /// Why it must not be used: a variable that it needs is not set, or one such as `OPENAI_BASE_URL` cannot be honoured.
    pub fault: Option<String>,
    pub context_window: Option<u64>,
    pub max_output_tokens: Option<u32>,
    pub temperature: Option<f64>,
    pub web_search: bool,
    pub first_token_timeout: Duration,
    pub stall_timeout: Duration,
    /// How often a step is tried again after a failure that may pass, if the settings say.
    pub retries: Option<u32>,
}

impl Provider {
    pub fn cloud(&self) -> Option<Cloud> {
        self.preset?.cloud
    }
}

/// A provider's entry, as the file has it.
#[derive(Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ProviderEntry {
    preset: Option<&'static Preset>,
    api: Option<Dialect>,
    base_url: Option<BaseUrl>,
    api_key_env: Option<List<VariableName>>,
    api_key_secret: Option<List<SecretName>>,
    api_key_command: Option<List<Hidden>>,
    headers: BTreeMap<String, Hidden>,
    context_window: Option<NonZeroU64>,
    max_output_tokens: Option<NonZeroU32>,
    #[serde(deserialize_with = "amount")]
    temperature: Option<f64>,
    web_search: bool,
    #[serde(deserialize_with = "seconds")]
    first_token_seconds: Duration,
    #[serde(deserialize_with = "seconds")]
    stall_seconds: Duration,
    retries: Option<u32>,
}

impl Default for ProviderEntry {
    fn default() -> Self {
        Self {
            preset: None,
            api: None,
            base_url: None,
            api_key_env: None,
            api_key_secret: None,
            api_key_command: None,
            headers: BTreeMap::new(),
            context_window: None,
            max_output_tokens: None,
            temperature: None,
            web_search: false,
            // A local model on a CPU can spend minutes on a long prompt.
            first_token_seconds: Duration::from_secs(600),
            stall_seconds: Duration::from_secs(300),
            retries: None,
        }
    }
}

impl ProviderEntry {
    /// Completes the entry from its preset and the variables. `declared` says whether the file has the entry.
    fn to_provider(&self, name: &str, declared: bool, variables: &Variables) -> Result<Provider, String> {
        if !is_name(name) {
            return Err("a provider's name must have 1 to 64 letters, digits, dots, dashes and underscores".into());
        }
        let preset = self.preset.or_else(|| Preset::named(name));
        let base_url = self.address().or(preset.map(|preset| preset.base_url));
        let base_url = base_url.ok_or("base_url is missing; add it, or a preset such as \"openai\"")?;
        let api = self.api.or(preset.map(|preset| preset.api));
        let api = api.ok_or("api is missing; add chat, responses, anthropic or gemini")?;
        if self.first_token_seconds.is_zero() || self.stall_seconds.is_zero() {
            return Err("first_token_seconds and stall_seconds must be above 0".into());
        }
        provider_headers::check_names(&self.headers)?;
        let key_command = self.api_key_command.as_ref().map(|words| KeyCommand::new(words, variables)).transpose()?;

        // `standard` is the preset whose key variables it may use: one that the entry chooses with `preset`, or one
        // whose address it has. An entry that is only named `openai` must not send OpenAI's key to another address.
        let standard = preset.filter(|preset| self.preset.is_some() || preset.is_at(base_url));
        let keys = self.key_sources(standard, variables)?;
        let endpoint = match standard {
            Some(preset @ Preset { cloud: Some(cloud), .. }) => self.cloud_endpoint(*cloud, preset, api, variables),
            _ => self.endpoint(base_url, standard, &keys, variables),
        };
        // The key in `ANTHROPIC_TOKEN` is sent as a bearer token. Anthropic's other keys go in a header of their own.
        let takes_token = keys.contains(&KeySource::Variable(ANTHROPIC_TOKEN.to_owned()));
        let token = if takes_token { variable(variables, ANTHROPIC_TOKEN) } else { None };

        let query = self.base_url.as_ref().map(|url| url.query.clone()).unwrap_or_default();
        let mut request_secrets = RequestSecrets::default();
        for (parameter, value) in &query {
            request_secrets.add(parameter, value.expose(), variables);
        }
        let own_headers = provider_headers::resolve(&self.headers, variables, &mut request_secrets);
        let fault = endpoint.as_ref().err().or(own_headers.as_ref().err());
        let fault = fault.map(|why| format!("the provider {name:?} cannot be used: {why}"));
        let mut endpoint = endpoint.unwrap_or_default();
        endpoint.headers.extend(own_headers.unwrap_or_default());

        Ok(Provider {
            name: name.to_owned(),
            declared,
            preset: standard.or_else(|| Preset::at(base_url, api)),
            api,
            base_url: endpoint.base_url,
            query,
            bearer_token: token.map(|token| Hidden::from(token.to_owned())),
            keys,
            key_command,
            headers: endpoint.headers,
            request_secrets,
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

    /// Its own `base_url`, without the query.
    fn address(&self) -> Option<&str> {
        self.base_url.as_ref().map(|url| url.address.as_str())
    }

    /// Where its keys are found. `standard` is the preset whose key it takes if it names none.
    fn key_sources(&self, standard: Option<&Preset>, variables: &Variables) -> Result<Vec<KeySource>, String> {
        let from_variables = self.api_key_env.iter().flat_map(|names| names.iter());
        let from_secrets = self.api_key_secret.iter().flat_map(|names| names.iter());
        let mut keys: Vec<_> = from_variables.map(|name| KeySource::Variable(name.to_string())).collect();
        keys.extend(from_secrets.map(|name| KeySource::Secret(name.to_string())));
        if keys.len() > MAX_KEYS {
            return Err(format!("it has {} keys; use at most {MAX_KEYS}", keys.len()));
        }
        if self.api_key_command.is_some() && !keys.is_empty() {
            return Err("it has api_key_command and another key; remove api_key_env and api_key_secret".into());
        }
        if let Some(preset) = standard
            && !self.names_a_key()
        {
            let set = preset.key_variables.iter().find(|name| variable(variables, name).is_some());
            keys.extend(set.or(preset.key_variables.first()).map(|name| KeySource::Variable(name.to_string())));
        }
        Ok(keys)
    }

    fn names_a_key(&self) -> bool {
        self.api_key_env.is_some() || self.api_key_secret.is_some() || self.api_key_command.is_some()
    }

    /// Where its requests go. If its key is from a preset's variable, the other variables of that provider's SDK apply
    /// too: with `OPENAI_API_KEY`, the address may come from `OPENAI_BASE_URL`.
    fn endpoint(
        &self,
        base_url: &str,
        standard: Option<&Preset>,
        keys: &[KeySource],
        variables: &Variables,
    ) -> Result<Endpoint, String> {
        let takes_from = |name: &str| keys.contains(&KeySource::Variable(name.to_owned()));
        let owner_of_key = PRESETS.iter().find(|known| {
            let is_meant = standard == Some(*known) || is_same_server(known.base_url, base_url);
            is_meant && known.key_variables.iter().any(|name| takes_from(name))
        });
        match owner_of_key {
            Some(owner) => sdk_variables::endpoint(owner, self.address(), variables),
            None => Ok(Endpoint { base_url: base_url.to_owned(), headers: Vec::new() }),
        }
    }

    /// Where its requests go in a cloud: to its `base_url`, or else to the address that the variables give.
    fn cloud_endpoint(
        &self,
        cloud: Cloud,
        preset: &Preset,
        api: Dialect,
        variables: &Variables,
    ) -> Result<Endpoint, String> {
        let base_url = match self.address() {
            // `complete` adds the API's path, which a cloud's console leaves out of the address that it shows.
            Some(address) => cloud.complete(api, address)?,
            None => cloud_address::from_variables(cloud, preset, variables)?,
        };
        let has_credential = self.names_a_key() || !self.headers.is_empty();
        // A cloud `owns` its own addresses, but not that of a gateway in front of it.
        if cloud == Cloud::Vertex && cloud.owns(&base_url) && !has_credential {
            return Err("it has no key; give it api_key_command = [\"gcloud\", \"auth\", \"print-access-token\"] in \
                        config.toml"
                .into());
        }
        Ok(Endpoint { base_url, headers: Vec::new() })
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
    let local = addresses.filter_map(|address| BaseUrl::try_from(address.to_owned()).ok()).zip(1..).map(|(url, n)| {
        let name = if n == 1 { "local".to_owned() } else { format!("local{n}") };
        (name, ProviderEntry { api: Some(Dialect::Chat), base_url: Some(url), ..ProviderEntry::default() })
    });
    presets.chain(local).filter_map(|(name, implied)| implied.to_provider(&name, false, variables).ok().map(Arc::new))
}
