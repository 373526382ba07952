//! The server's own token and variables.
//!
//! `printed_keys` are those that a provider's `api_key_command` has printed, and `key_variables` name the variables
//! that providers' keys and forges' tokens are taken from. `pass_env` names the secret variables that sandboxed
//! commands get all the same.

use drover_config::Settings;
use drover_protocol::Variables;

/// The owner's token and the server's own variables. The keys among them must reach no program that it starts.
pub struct Keyring {
    pub token: String,
    pub variables: Variables,
}

impl Keyring {
    /// The secrets to withhold from commands and to mask in their output.
    pub fn secrets(&self, settings: &Settings) -> drover_tools::Secrets {
        let keys = settings.secret_values().chain([self.token.as_str()]).map(str::to_owned);
        drover_tools::Secrets {
            keys: keys.chain(settings.printed_keys()).collect(),
            key_variables: settings.key_variables().map(str::to_owned).collect(),
            passed_to_sandbox: settings.sandbox.pass_env.iter().map(|name| name.trim().to_owned()).collect(),
            ..drover_tools::Secrets::default()
        }
    }

    /// The token that a forge's entry names. It is among the keys of [`Self::secrets`].
    pub fn forge_token(&self, settings: &Settings, forge: &str) -> Option<String> {
        settings.forge_token(forge).map(str::to_owned)
    }

    /// The server's variables, without any that holds a key.
    pub fn variables_without_keys(&self, settings: &Settings) -> Variables {
        self.secrets(settings).apply(Some(self.variables.clone())).variables
    }
}
