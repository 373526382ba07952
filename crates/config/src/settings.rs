//! The settings, as one snapshot. A new setting is a field here, and a row in `docs/settings.md`.
//!
//! A part of the file that has an error keeps its last good value. If it has never had one, it is *lost*. A `Problem`
//! records such an error, with the keys of that part as its `unit`. A `Checked` entry has passed the checks that involve
//! several of its fields.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use drover_protocol::{Mode, SectionHealth, Variables};
use serde::Deserialize;
use serde_json::Value;

use crate::channel::{Chat, Notifications, Notify};
use crate::document::value_at;
use crate::entry::{self, Checked};
use crate::key_command::PrintedKeys;
use crate::model::ModelFacts;
use crate::presets::PRESETS;
use crate::problem::{Problem, WHOLE_FILE_SECTION};
use crate::provider::ProviderEntry;
use crate::provider_headers;
use crate::reader::closest_spelling;
use crate::sdk_variables::header_list_variables;
use crate::store::Store;
use crate::values::{List, ModelName, WebUrl, address, amount, days, optional_days, seconds};
use crate::{Environment, Error, ExternalAgentSettings, ForgeSettings, KeySource, McpServer, Provider, variable};

/// The sections whose entries have names of the user's choosing.
pub(crate) const SECTIONS_WITH_NAMED_ENTRIES: [&str; 9] =
    ["providers", "aliases", "models", "mcp", "environments", "agents", "notify", "chat", "forges"];

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The model for sessions that name none.
    pub model: Option<ModelName>,
    /// The model for titles and summaries.
    pub fast: Option<ModelName>,
    /// The mode for sessions that name none.
    pub mode: Mode,
    titles: Option<bool>,
    /// The `[providers.NAME]` entries as written. [`Self::providers`] has them completed.
    #[serde(rename = "providers")]
    pub(crate) declarations: BTreeMap<String, ProviderEntry>,
    /// The models that each alias stands for. They are tried in order until one answers.
    pub aliases: BTreeMap<String, List<ModelName>>,
    /// Corrections to the catalog, by `provider/model`.
    pub models: BTreeMap<String, ModelFacts>,
    pub budgets: Budgets,
    pub turn_limits: TurnLimits,
    pub agent: Agent,
    pub children: Children,
    pub deadlines: Deadlines,
    pub executor: Executor,
    pub sandbox: Sandbox,
    pub retention: Retention,
    pub gateway: Gateway,
    pub server: Server,
    pub store: Store,
    pub skills: Skills,
    pub(crate) mcp: BTreeMap<String, Checked<McpServer>>,
    pub(crate) environments: BTreeMap<String, Checked<Environment>>,
    agents: BTreeMap<String, Checked<ExternalAgentSettings>>,
    notify: BTreeMap<String, Checked<Notify>>,
    pub notifications: Notifications,
    chat: BTreeMap<String, Checked<Chat>>,
    #[serde(deserialize_with = "entry::checked_entries")]
    pub forges: BTreeMap<String, ForgeSettings>,
    #[serde(skip)]
    pub(crate) derived: Derived,
}

/// What a snapshot holds besides the file's values.
#[derive(Default)]
pub(crate) struct Derived {
    pub providers: Vec<Arc<Provider>>,
    /// The server's variables, and the stored secrets whose names no variable has.
    pub variables: Variables,
    pub secrets: Variables,
    pub printed_keys: Arc<PrintedKeys>,
    /// The values in force, as they were written.
    pub values: serde_json::Map<String, Value>,
    pub problems: Vec<Problem>,
}

impl std::fmt::Debug for Derived {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Derived").field("problems", &self.problems).finish_non_exhaustive()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Budgets {
    pub session: Budget,
    /// The budget of each gateway key that has none of its own.
    pub key: Budget,
    pub day: Budget,
    pub month: Budget,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Budget {
    #[serde(deserialize_with = "amount")]
    pub usd: Option<f64>,
    pub tokens: Option<u64>,
}

/// How far a turn, with its children at any depth, goes before it asks a person. Zero means no limit.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TurnLimits {
    #[serde(deserialize_with = "amount")]
    pub usd: Option<f64>,
    /// The tokens of calls whose price is unknown.
    pub unpriced_tokens: u64,
    pub children: u64,
}

impl Default for TurnLimits {
    fn default() -> Self {
        Self { usd: Some(50.0), unpriced_tokens: 100_000_000, children: 50 }
    }
}

/// `[agent]`: the settings for the agent of any session.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Agent {
    /// The agent for sessions that name none. If it is unset, that is the native one.
    pub default: Option<String>,
    /// The most steps in one turn.
    pub max_steps: Option<NonZeroU32>,
    pub checkpoints: bool,
    /// How long an external agent's process outlives its turn.
    #[serde(rename = "idle_seconds", deserialize_with = "seconds")]
    pub idle: Duration,
}

impl Default for Agent {
    fn default() -> Self {
        Self { default: None, max_steps: None, checkpoints: true, idle: Duration::from_mins(5) }
    }
}

/// `[children]`: the limits on child sessions.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Children {
    /// How many generations there may be below a session.
    pub depth: u8,
    /// How many work at once, in all sessions together.
    pub at_once: NonZeroU32,
}

impl Default for Children {
    fn default() -> Self {
        Self { depth: 3, at_once: const { NonZeroU32::new(8).expect("it is not zero") } }
    }
}

/// How long each kind of wait may last. Zero means no deadline.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Deadlines {
    #[serde(rename = "interaction_seconds", deserialize_with = "seconds")]
    pub interaction: Duration,
    /// For a turn that waits for commands in the background.
    #[serde(rename = "wait_seconds", deserialize_with = "seconds")]
    pub wait: Duration,
    #[serde(rename = "verify_seconds", deserialize_with = "seconds")]
    pub verify: Duration,
    #[serde(rename = "review_seconds", deserialize_with = "seconds")]
    pub review: Duration,
    /// For a provider that is down, or has put a limit on requests.
    #[serde(rename = "outage_seconds", deserialize_with = "seconds")]
    pub outage: Duration,
}

impl Default for Deadlines {
    fn default() -> Self {
        Self {
            interaction: Duration::ZERO,
            wait: Duration::from_mins(30),
            verify: Duration::from_mins(60),
            review: Duration::from_mins(15),
            outage: Duration::from_hours(12),
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sandbox {
    pub mechanism: Mechanism,
    /// The path of the bubblewrap program, if it is not in a usual place.
    pub bubblewrap: Option<PathBuf>,
    /// The secret variables that sandboxed commands get all the same.
    pub pass_env: Vec<String>,
    /// Whether commands may download from package registries with no approval.
    pub registries: bool,
    /// The most memory for all of a session's commands together.
    pub memory_mib: Option<std::num::NonZeroU32>,
}

impl Default for Sandbox {
    fn default() -> Self {
        Self { mechanism: Mechanism::Auto, bubblewrap: None, pass_env: Vec::new(), registries: true, memory_mib: None }
    }
}

/// Which sandbox confines commands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mechanism {
    /// The first of the next three that works.
    #[default]
    Auto,
    Namespaces,
    Bubblewrap,
    Landlock,
    None,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Skills {
    /// The MCP servers whose skills are used.
    pub mcp: Vec<String>,
}

/// How long each thing is kept after its last use.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Retention {
    #[serde(rename = "checkpoint_days", deserialize_with = "days")]
    pub checkpoints: Duration,
    /// The most space that the checkpoints of one folder may take.
    pub checkpoint_mib: u64,
    #[serde(rename = "blob_days", deserialize_with = "days")]
    pub blobs: Duration,
    #[serde(rename = "worktree_days", deserialize_with = "days")]
    pub worktrees: Duration,
    #[serde(rename = "session_days", deserialize_with = "optional_days")]
    pub sessions: Option<Duration>,
    /// How long the sessions that schedules have made are kept.
    #[serde(rename = "scheduled_days", deserialize_with = "days")]
    pub scheduled: Duration,
}

impl Default for Retention {
    fn default() -> Self {
        let days = |count: u64| Duration::from_hours(count * 24);
        Self {
            checkpoints: days(30),
            checkpoint_mib: 2048,
            blobs: days(90),
            worktrees: days(7),
            sessions: None,
            scheduled: days(30),
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Executor {
    /// How long commands run on with no server.
    #[serde(rename = "grace_seconds", deserialize_with = "seconds")]
    pub grace: Duration,
    /// The same, on another machine.
    #[serde(rename = "remote_grace_seconds", deserialize_with = "seconds")]
    pub remote_grace: Duration,
    /// The time between checks that each environment's executor still answers. Zero means no checks.
    #[serde(rename = "health_seconds", deserialize_with = "seconds")]
    pub health: Duration,
}

impl Default for Executor {
    fn default() -> Self {
        Self { grace: Duration::from_mins(10), remote_grace: Duration::from_hours(24), health: Duration::from_secs(30) }
    }
}

/// `[gateway]`: how long, and in how much space, conversations are stored for clients that continue one by its id.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Gateway {
    #[serde(rename = "continuation_seconds", deserialize_with = "seconds")]
    pub continuation_age: Duration,
    pub continuation_mib: u64,
}

impl Default for Gateway {
    fn default() -> Self {
        Self { continuation_age: Duration::from_hours(7 * 24), continuation_mib: 256 }
    }
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Server {
    #[serde(deserialize_with = "address")]
    pub listen: Option<SocketAddr>,
    pub public_url: Option<WebUrl>,
    pub allowed_hosts: Vec<String>,
    /// The PEM file of the TLS certificate, read when the server starts. It may also hold the private key.
    pub certificate: Option<std::path::PathBuf>,
    pub key: Option<std::path::PathBuf>,
    #[serde(deserialize_with = "crate::values::networks")]
    trusted_proxies: Vec<ipnet::IpNet>,
    /// How long a server that the command line has started keeps running with nothing to do.
    #[serde(rename = "idle_seconds", deserialize_with = "seconds")]
    pub idle: Duration,
}

impl Default for Server {
    fn default() -> Self {
        Self {
            listen: None,
            public_url: None,
            allowed_hosts: Vec::new(),
            certificate: None,
            key: None,
            trusted_proxies: Vec::new(),
            idle: Duration::from_mins(30),
        }
    }
}

impl Server {
    /// Whether this is a proxy whose `X-Forwarded-For` is believed.
    pub fn trusts(&self, address: std::net::IpAddr) -> bool {
        self.trusted_proxies.iter().any(|network| network.contains(&address.to_canonical()))
    }
}

impl Settings {
    /// Whether a model is asked for titles.
    pub fn wants_titles(&self) -> bool {
        self.titles.unwrap_or(true)
    }

    /// The providers in the file, and then those that need no settings.
    pub fn providers(&self) -> &[Arc<Provider>] {
        &self.derived.providers
    }

    pub fn environments(&self) -> impl Iterator<Item = (&String, &Environment)> {
        self.environments.iter().map(|(id, declared)| (id, &declared.0))
    }

    /// The external agents that are declared, and the usual ones that need not be.
    pub fn agents(&self) -> BTreeMap<String, ExternalAgentSettings> {
        ExternalAgentSettings::built_in()
            .chain(self.agents.iter().map(|(name, declared)| (name.clone(), declared.0.clone())))
            .collect()
    }

    pub fn mcp_servers(&self) -> impl Iterator<Item = (&String, &McpServer)> {
        self.mcp.iter().map(|(name, declared)| (name, &declared.0))
    }

    pub fn notify(&self) -> impl Iterator<Item = (&String, &Notify)> {
        self.notify.iter().map(|(name, declared)| (name, &declared.0))
    }

    pub fn chats(&self) -> impl Iterator<Item = (&String, &Chat)> {
        self.chat.iter().map(|(name, declared)| (name, &declared.0))
    }

    /// The token of a forge, if its entry names one and that is set.
    pub fn forge_token(&self, forge: &str) -> Option<&str> {
        self.key(&self.forges.get(forge)?.token_source()?)
    }

    /// The secret that a forge's webhooks are signed with, if its entry names one and that is set.
    pub fn forge_webhook_secret(&self, forge: &str) -> Option<&str> {
        self.key(&self.forges.get(forge)?.webhook_secret_source()?)
    }

    /// The server's variables, and the stored secrets whose names no variable has. No program may be given them all.
    pub fn variables(&self) -> &Variables {
        &self.derived.variables
    }

    /// A stored secret, or else what to do about it.
    pub fn secret(&self, name: &str) -> Result<&str, String> {
        variable(&self.derived.secrets, name)
            .ok_or_else(|| format!("there is no secret {name}; run `drover secrets set {name}`"))
    }

    /// Whether any setting holds this text, as one does that names a secret.
    pub fn mentions(&self, text: &str) -> bool {
        self.derived.values.values().any(|value| value.to_string().contains(text))
    }

    /// The entries of a section that are broken and have never been good, each with its error.
    pub fn broken_entries<'a>(&'a self, section: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        let lost = self.derived.problems.iter().filter(move |problem| problem.lost && problem.section() == section);
        lost.filter_map(|problem| Some((problem.unit.get(1)?.as_str(), problem.message.as_str())))
    }

    /// Splits `provider/model` into the provider and that provider's name for the model.
    pub fn split_model_name<'a>(&self, name: &'a str) -> Result<(&Arc<Provider>, &'a str), String> {
        let Some((provider, model)) = name.split_once('/').filter(|(_, model)| !model.is_empty()) else {
            if let Some(problem) = self.load_error_at(&["aliases", name]) {
                return Err(format!("the model {name:?} cannot be used until the settings are fixed: {problem}"));
            }
            return Err(match closest_spelling(name, self.aliases.keys().map(String::as_str)) {
                Some(alias) => format!("unknown model {name:?}; did you mean the alias {alias}?"),
                None => format!("unknown model {name:?}; write it as provider/model (`drover models` lists them)"),
            });
        };
        if let Some(found) = self.providers().iter().find(|known| known.name == provider) {
            return Ok((found, model));
        }
        if let Some(problem) = self.load_error_at(&["providers", provider]) {
            return Err(format!("the provider {provider:?} cannot be used until the settings are fixed: {problem}"));
        }
        Err(match closest_spelling(provider, self.providers().iter().map(|known| known.name.as_str())) {
            Some(meant) => format!("unknown provider {provider:?}; did you mean {meant}?"),
            None => format!("unknown provider {provider:?}; add it to config.toml under [providers]"),
        })
    }

    /// The models that `model`, `fast` and the aliases name.
    pub fn named_models(&self) -> impl Iterator<Item = &str> {
        self.model.iter().chain(&self.fast).chain(self.aliases.values().flat_map(|names| &**names)).map(|name| &**name)
    }

    /// The value of a provider's API key, if it is set.
    pub fn key(&self, source: &KeySource) -> Option<&str> {
        match source {
            KeySource::Variable(name) => variable(&self.derived.variables, name),
            KeySource::Secret(name) => variable(&self.derived.secrets, name),
        }
    }

    /// Whether the server has a variable of this name, which is used in place of a stored secret of the same name.
    pub fn has_variable(&self, name: &str) -> bool {
        variable(&self.derived.variables, name) != variable(&self.derived.secrets, name)
    }

    /// The variables that hold a provider's key or a forge's token, or would. Commands must not see them.
    pub fn key_variables(&self) -> impl Iterator<Item = &str> {
        // The `header_list_variables` are those from which providers' SDKs take a list of headers, which often holds a
        // key. A provider's `request_secrets` are the secrets in its own headers and query.
        let standard = PRESETS.iter().flat_map(|preset| preset.key_variables).copied().chain(header_list_variables());
        // Those of a provider that is broken at present are keys all the same.
        standard
            .map(|name| -> &str { name })
            .chain(self.derived.problems.iter().flat_map(|problem| &problem.key_variables).map(String::as_str))
            .chain(self.store.variables())
            .chain(self.forges.values().flat_map(ForgeSettings::variables))
            .chain(self.providers().iter().flat_map(|provider| &provider.request_secrets.variables).map(String::as_str))
            .chain(self.providers().iter().flat_map(|provider| &provider.keys).filter_map(|source| match source {
                KeySource::Variable(name) => Some(name.as_str()),
                KeySource::Secret(_) => None,
            }))
    }

    /// The value of every provider key, forge token, secret header and stored secret, for masking. See also
    /// [`Self::printed_keys`].
    pub fn secret_values(&self) -> impl Iterator<Item = &str> {
        let keys = self.key_variables().filter_map(|name| variable(&self.derived.variables, name));
        let in_requests = self.providers().iter().flat_map(|provider| &provider.request_secrets.values);
        keys.chain(in_requests.map(|value| value.expose()))
            .chain(self.derived.secrets.keys().filter_map(|name| variable(&self.derived.secrets, name)))
    }

    /// The keys that any `api_key_command` or a forge's program has printed, under these settings or others, for masking.
    pub fn printed_keys(&self) -> Vec<String> {
        self.derived.printed_keys.all()
    }

    pub fn add_printed_key(&self, key: &str) {
        self.derived.printed_keys.add(key);
    }

    /// The error that explains why the value at or under `path` is missing: the file has it, but broken, and it has
    /// never been good.
    pub fn load_error_at(&self, path: &[&str]) -> Option<&str> {
        let overlaps = |problem: &&Problem| problem.unit.iter().zip(path).all(|(one, other)| one == other);
        self.derived.problems.iter().filter(|problem| problem.lost).find(overlaps).map(|problem| &*problem.message)
    }

    /// The value in force at `path`, as the file spells it.
    pub fn value_as_written(&self, path: &[String]) -> Option<&Value> {
        value_at(&self.derived.values, path)
    }

    /// Fails if it is unclear which store the file asks for. Serving anyway would put data where the user did not want
    /// it.
    pub fn check_store(&self) -> Result<(), Error> {
        let problem = self.derived.problems.iter().find(|problem| problem.section() == "store");
        problem.map_or(Ok(()), |problem| Err(Error::Invalid(problem.message.clone())))
    }

    /// The errors of the file as a whole, of the providers, and of each other section that the file has.
    pub fn health(&self) -> Vec<SectionHealth> {
        let Derived { values, problems, .. } = &self.derived;
        let mut health: Vec<SectionHealth> = Vec::new();
        let written = values.keys().map(String::as_str).chain(problems.iter().map(Problem::section));
        for section in [WHOLE_FILE_SECTION, "providers"].into_iter().chain(written) {
            if health.iter().all(|known| known.section != section) {
                let errors = problems.iter().filter(|problem| problem.section() == section);

                health.push(SectionHealth {
                    section: section.to_owned(),
                    errors: errors.map(|problem| problem.message.clone()).collect(),
                    notes: Vec::new(),
                });
            }
        }
        health
    }

    /// The values in force, as the file spells them. Those that often hold a credential are hidden.
    pub fn values(&self) -> Value {
        let mut values = Value::Object(self.derived.values.clone());
        for section in ["agents", "environments", "mcp", "notify", "store"] {
            if let Some(entries) = values.get_mut(section) {
                entry::hide(entries);
            }
        }
        for (_, provider) in values.get_mut("providers").and_then(Value::as_object_mut).into_iter().flatten() {
            provider_headers::hide(provider);
        }
        values
    }

    pub fn store_password(&self) -> Result<Option<&str>, String> {
        let value = |name: &str| {
            variable(&self.derived.variables, name)
                .ok_or_else(|| format!("store.password_env names {name}, which is not set"))
        };
        self.store.password_env.as_deref().map(value).transpose()
    }

    /// The secret key from the variable `store.key_env`. `None` if the settings name no variable, and `Some(None)` if
    /// it is not set.
    pub(crate) fn store_key(&self) -> Option<Option<&str>> {
        Some(variable(&self.derived.variables, self.store.key_env.as_deref()?))
    }

    /// The settings that all nodes of a cluster should have alike, as text that does not depend on their order in the
    /// file.
    pub fn cluster_wide_text(&self) -> String {
        let mut values: serde_json::Value =
            self.derived.values.clone().into_iter().filter(|(key, _)| key != "server" && key != "store").collect();
        values.sort_all_objects();
        values.to_string()
    }
}
