//! `drover keys`: the keys with which other programs call models through Drover's gateway.
//!
//! A key with a `session_id` is a *run token*, which ends with that session's turn.

use anyhow::Result;
use clap::{Args, Subcommand};
use drover_client::{
    Client, all_pages,
    protocol::{Budget, Key, KeyPatch, NewKey},
};

use super::prices;
use crate::{
    connect,
    flags::values::parse_dollars,
    screen::{self, Format, budget_text, compact_number, cost_text, short_id},
};

#[derive(Args)]
#[command(after_help = "Examples:
  drover keys create editor --usd 20  Create a key that may spend 20 dollars
  drover keys update editor --usd 50  Raise its budget")]
pub struct Keys {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum Action {
    /// List the keys, with what they have spent (the default)
    List,
    /// Create a key, and print its token. It is shown only once
    Create(KeyFlags),
    /// Change a key's models or budget
    #[command(visible_alias = "edit")]
    Update {
        #[command(flatten)]
        flags: KeyFlags,
        /// Remove the key's own budget
        #[arg(long, conflicts_with_all = ["usd", "tokens"])]
        no_budget: bool,
    },
    /// Revoke a key. This cannot be undone
    #[command(visible_alias = "remove")]
    Revoke {
        /// The key's name
        name: String,
    },
}

#[derive(Args)]
struct KeyFlags {
    /// The key's name
    name: String,
    /// A model or alias that it may use; 'main/*' means all of that provider's. Can be repeated [default: all]
    #[arg(long = "model", value_name = "MODEL")]
    models: Option<Vec<String>>,
    /// Its budget in US dollars
    #[arg(long, value_parser = parse_dollars)]
    usd: Option<f64>,
    /// Its budget in tokens
    #[arg(long)]
    tokens: Option<u64>,
}

impl Keys {
    pub async fn run(self) -> Result<()> {
        let client = connect::client().await?;
        let format = self.format;
        match self.action.unwrap_or(Action::List) {
            Action::List => show(&all_pages(|after| client.keys(after)).await?, format),
            Action::Create(KeyFlags { name, models, usd, tokens }) => {
                let issued =
                    client.create_key(&NewKey { models, budget: Budget { usd, tokens }, ..NewKey::new(name) }).await?;
                warn_if_unpriced(&client, &issued.key).await;
                screen::note("copy the token now; it cannot be shown again");
                if format.json { screen::print_json(&issued) } else { screen::print(issued.token.expose()) }
            }
            Action::Update { flags: KeyFlags { name, models, usd, tokens }, no_budget } => {
                // The budget is sent only if it is to change, so that a change from elsewhere is not undone.
                let budget = if no_budget {
                    Some(Budget::default())
                } else if usd.is_some() || tokens.is_some() {
                    let old = client.key(&name).await?.budget;
                    Some(Budget { usd: usd.or(old.usd), tokens: tokens.or(old.tokens) })
                } else {
                    None
                };
                let key = client.update_key(&name, &KeyPatch { models, budget }).await?;
                warn_if_unpriced(&client, &key).await;
                show(&[key], format)
            }
            Action::Revoke { name } => Ok(client.revoke_key(&name).await?),
        }
    }
}

/// Warns if a key's budget in dollars does not count some of its models.
async fn warn_if_unpriced(client: &Client, key: &Key) {
    if key.budget.usd.is_some() {
        prices::warn_of_unpriced_models(client, &key.models.iter().map(String::as_str).collect::<Vec<_>>()).await;
    }
}

fn show(keys: &[Key], format: Format) -> Result<()> {
    format.print_list(keys, "no keys", ["id", "name", "state", "tokens", "cost", "budget", "models"], |key| {
        let state = match (&key.revoked_at, &key.session_id) {
            (Some(_), _) => "revoked",
            (None, Some(_)) => "run token",
            (None, None) => "active",
        };
        let id = short_id(key.id.as_str());
        let tokens = compact_number(key.spend.tokens());
        let models = key.models.join(", ");
        [id, key.name.clone(), state.to_owned(), tokens, cost_text(&key.spend), budget_text(key.budget), models]
    })
}
