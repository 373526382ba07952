//! `drover providers`: the services that run models.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use drover_client::{
    Client,
    protocol::{Hidden, NewEntry, ProviderPatch},
};
use serde_json::{Map, Value};

use super::{prices::warn_if_not_counted, secrets::read_secret};
use crate::{
    confirm::confirm,
    connect,
    exit::usage_error,
    screen::{self, Format, terminal_safe},
};

const EXAMPLES: &str = "\
Examples:
  drover providers add anthropic --key
  drover providers add work --api chat --url https://llm.example.com/v1 --key-env WORK_KEY
  drover providers edit work --key
  drover providers remove work --default-model anthropic/claude-sonnet-5-5";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Providers {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum Action {
    /// List the providers, with their addresses and where their keys come from (the default)
    List,
    /// Add a provider, and test it. A well-known one, such as openai, needs only its name and key
    Add(ProviderFlags),
    /// Change a provider's address, API or key, and test it. What you leave out stays as it is
    Edit {
        #[command(flatten)]
        flags: ProviderFlags,
        /// Remove the key that you have given it
        #[arg(long, group = "key_source")]
        no_key: bool,
        /// Do not ask before sending an existing key to another server
        #[arg(long, short)]
        yes: bool,
    },
    /// Test a provider's address and key. This costs nothing
    Test {
        /// The provider's name, as `drover providers` lists it
        name: String,
    },
    /// Remove a provider, with its stored key, its prices and its place in aliases
    Remove(Remove),
}

#[derive(Args)]
struct ProviderFlags {
    /// The provider's name. Its models are called NAME/MODEL
    name: String,
    /// The address of its API, such as https://llm.example.com/v1
    #[arg(long)]
    url: Option<String>,
    /// The API that it uses: chat, responses, anthropic or gemini
    #[arg(long)]
    api: Option<String>,
    /// Use the address, API and key variable of this well-known provider, such as openai or bedrock
    #[arg(long, value_name = "NAME")]
    preset: Option<String>,
    /// Ask for its API key, or read that from stdin. The key is stored encrypted
    #[arg(long, group = "key_source")]
    key: bool,
    /// Take its API key from this environment variable of the server
    #[arg(long, value_name = "VARIABLE", group = "key_source")]
    key_env: Option<String>,
    /// Get its API key by running this command
    #[arg(long, value_name = "COMMAND", group = "key_source")]
    key_command: Option<String>,
}

#[derive(Args)]
struct Remove {
    /// The provider's name, as `drover providers` lists it
    name: String,
    /// The new default model
    #[arg(long, value_name = "MODEL")]
    default_model: Option<String>,
    /// If the default model is removed too, continue without a default model
    #[arg(long, conflicts_with = "default_model")]
    no_default_model: bool,
    /// Do not ask for confirmation
    #[arg(long, short)]
    yes: bool,
}

impl Providers {
    pub async fn run(self) -> Result<()> {
        let client = &connect::client().await?;
        let format = self.format;
        match self.action.unwrap_or(Action::List) {
            Action::List => list(client, format).await,
            Action::Add(flags) => add(client, flags, format).await,
            Action::Edit { flags, no_key, yes } => edit(client, flags, no_key, yes, format).await,
            Action::Test { name } => match test(client, &name, format).await? {
                Some(error) => bail!(error),
                None => Ok(()),
            },
            Action::Remove(remove) => remove.run(client).await,
        }
    }
}

impl ProviderFlags {
    /// The settings that the flags give, as `config.toml` spells them.
    fn entry(&self) -> Result<Map<String, Value>> {
        let given =
            [("preset", &self.preset), ("api", &self.api), ("base_url", &self.url), ("api_key_env", &self.key_env)];
        let mut entry: Map<_, _> =
            given.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value.as_deref()?.into()))).collect();
        if let Some(command) = &self.key_command {
            let words =
                shlex::split(command).ok_or_else(|| usage_error("--key-command has a quote that is not closed"))?;
            entry.insert("api_key_command".to_owned(), words.into());
        }
        Ok(entry)
    }

    async fn read_key(&self) -> Result<Option<Hidden>> {
        if !self.key {
            return Ok(None);
        }
        Ok(Some(read_secret(&format!("API key for {}", self.name)).await?.into()))
    }
}

async fn list(client: &Client, format: Format) -> Result<()> {
    let providers = client.providers().await?.items;
    let if_empty = "no providers; to add one, run `drover providers add NAME --key`";
    format.print_list(&providers, if_empty, ["name", "api", "address", "key"], |provider| {
        let key = if provider.key_sources.is_empty() { "none".to_owned() } else { provider.key_sources.join(", ") };
        [
            provider.name.clone(),
            provider.api.clone().unwrap_or_default(),
            provider.base_url.clone().unwrap_or_default(),
            key,
        ]
    })?;
    providers.iter().filter_map(|provider| provider.error.as_ref()).for_each(screen::warn);
    Ok(())
}

async fn add(client: &Client, flags: ProviderFlags, format: Format) -> Result<()> {
    let mut new = NewEntry { name: flags.name.clone(), entry: flags.entry()?, secrets: BTreeMap::new() };
    if let Some(key) = flags.read_key().await? {
        let secret = format!("{}-key", flags.name);
        new.entry.insert("api_key_secret".to_owned(), secret.clone().into());
        new.secrets.insert(secret, key);
    }
    client.add_entry("providers", &new).await?;
    screen::note(format_args!("added {}", flags.name));
    test_after_saving(client, &flags.name, format).await?;
    if client.status().await?.model.is_none() {
        screen::note(format_args!(
            "there is no default model; to set one, run `drover models default {}/MODEL`",
            flags.name
        ));
    }
    Ok(())
}

async fn edit(client: &Client, flags: ProviderFlags, no_key: bool, yes: bool, format: Format) -> Result<()> {
    let mut patch = ProviderPatch { entry: flags.entry()?, key: flags.read_key().await? };
    if no_key {
        patch.entry.extend(["api_key_env", "api_key_secret", "api_key_command"].map(|name| (name.into(), Value::Null)));
    }
    if patch == ProviderPatch::default() {
        return Err(usage_error("nothing to change; give a flag such as --url or --key"));
    }
    match client.update_provider(&flags.name, &patch, yes).await {
        Err(error) if error.code() == Some("key_would_move") => {
            screen::warn(error);
            confirm("Send it there?", false).await?;
            client.update_provider(&flags.name, &patch, true).await?;
        }
        outcome => outcome?,
    }
    screen::note(format_args!("changed {}", flags.name));
    test_after_saving(client, &flags.name, format).await
}

/// The change stands even if the test fails: a local server may just not be running.
async fn test_after_saving(client: &Client, name: &str, format: Format) -> Result<()> {
    if let Some(error) = test(client, name, format).await? {
        screen::warn(format_args!(
            "{error}\nTo change its address or key, run `drover providers edit {name}` with --url or --key"
        ));
    }
    Ok(())
}

/// Tests a provider, and prints a success. Returns the error of a test that has failed.
async fn test(client: &Client, name: &str, format: Format) -> Result<Option<String>> {
    let test = client.test_provider(name).await?;
    if format.json {
        screen::print_json(&test)?;
    } else if let Some(why) = &test.untested {
        screen::note(why);
    } else if test.error.is_none() {
        let count = test.models.len();
        let noun = if count == 1 { "model" } else { "models" };
        screen::print(format_args!("{} works, and has {count} {noun}", terminal_safe(name)))?;
    }
    Ok(test.error)
}

impl Remove {
    async fn run(self, client: &Client) -> Result<()> {
        let name = &self.name;
        let removal = client.provider_removal(name).await?;
        for effect in &removal.effects {
            screen::print(terminal_safe(effect))?;
        }
        if removal.removes_default_model && self.default_model.is_none() && !self.no_default_model {
            return Err(usage_error(format!(
                "nothing was removed, because {name} has the default model; choose a new one with --default-model MODEL \
                 (`drover models` lists them), or add --no-default-model"
            )));
        }
        confirm(&format!("Remove {name}? Sessions that use its models will need another model."), self.yes).await?;
        client.remove_provider(name, self.default_model.as_deref()).await?;
        screen::note(format_args!("removed {name}"));
        if let Some(model) = &self.default_model {
            screen::note(format_args!("the default model is now {model}"));
            warn_if_not_counted(client, model).await?;
        }
        Ok(())
    }
}
