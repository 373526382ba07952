//! Loads, checks and reloads the settings, lays out the home, and seals secrets.
//! It knows nothing of sessions, and reads no variable of the process: the home and the variables are arguments.
//!
//! This crate is internal: its API may change in any release.

mod add;
mod agent;
mod channel;
mod cipher;
mod cloud_address;
mod dialect;
mod document;
mod entry;
mod environment;
mod forge;
mod home;
mod hooks;
mod key_command;
mod live;
mod load;
mod mcp;
mod mcp_foreign;
mod model;
mod patch;
mod presets;
mod problem;
mod project;
mod provider;
mod provider_headers;
mod reader;
mod saved_file;
mod sdk_variables;
mod service;
mod settings;
mod shown_entry;
mod store;
mod text;
mod values;

use std::path::{Path, PathBuf};

use drover_protocol::Variables;

pub use agent::{AgentKind, ExternalAgentSettings};
pub use channel::{Chat, ChatKind, Notify, NotifyKind};
pub use cipher::Cipher;
pub use dialect::Dialect;
pub use entry::HIDDEN;
pub use environment::{Environment, LOCAL, check_environment_id};
pub use forge::{ForgeKind, ForgeSettings, Watch, is_repository_path};
pub use home::Home;
pub use hooks::{
    Hook, HookEvent, HookHandler, HookPlacement, HookProgram, HookSource, Hooks, HttpHook, McpToolHook, OnFailure,
    PromptHook, field, settings_env,
};
pub use key_command::KeyCommand;
pub use live::Config;
pub use mcp::{McpServer, expand, read_document};
pub use mcp_foreign::{ForeignServer, foreign_servers};
pub use model::{EditFormat, ModelFacts, ReasoningReplay, RoleOrder};
pub use presets::{Cloud, LOCAL_MODELS, Preset};
pub use project::ProjectSettings;
pub use provider::{KeySource, Provider};
pub use provider_headers::RequestSecrets;
pub use reader::closest_spelling;
pub use saved_file::SavedFile;
pub use sdk_variables::{address_variables, is_same_server};
pub use service::Service;
pub use settings::{Agent, Budget, Budgets, Executor, Mechanism, Server, Settings};
pub use shown_entry::secret_names;
pub use values::{List, ModelName, SecretName, WebUrl, is_name};

/// Why the home, the settings or a secret could not be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: std::io::Error },

    #[error("{} is damaged; {remedy}", path.display())]
    Damaged { path: PathBuf, remedy: &'static str },
    /// The settings, or a change to them, are at fault.
    #[error("{0}")]
    Invalid(String),
    #[error("the name {name:?} is already in use in [{section}]; choose another name, or remove it first")]
    NameInUse { section: String, name: String },
    #[error("a stored secret cannot be decrypted with this secret.key; restore that file, or set the secret again")]
    WrongKey,
    #[error(
        "this node does not have the cluster's secret key, so it cannot use encrypted data; set store.key_env to a \
         variable that contains the first node's secret.key"
    )]
    OtherKey,
    #[error("the secret cannot be encrypted: it is too large")]
    TooLarge,
    #[error("cannot get random bytes from the system: {0}")]
    Random(getrandom::Error),
}

impl Error {
    fn io(action: &'static str, path: &Path) -> impl Fn(std::io::Error) -> Self {
        move |cause| Self::Io { action, path: path.to_owned(), cause }
    }
}

fn random<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(Error::Random)?;
    Ok(bytes)
}

/// Decodes a file, as UTF-8 unless a byte-order mark says otherwise. Every line end becomes `\n`, and no-break spaces
/// become plain ones.
pub fn plain_text(bytes: &[u8]) -> String {
    text::decode(bytes).0
}

/// A new bearer token: `prefix` and 256 random bits.
pub fn new_token(prefix: &str) -> Result<String, Error> {
    Ok(format!("{prefix}{}", hex(&random::<32>()?)))
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A variable's value, without the spaces and line ends that pasting leaves. An empty one counts as not set.
pub fn variable<'a>(variables: &'a Variables, name: &str) -> Option<&'a str> {
    variables.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
}
