//! `drover models`.

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::json;

use super::prices::warn_if_not_counted;
use crate::{
    connect,
    screen::{self, Format, compact_number},
};

/// The list that the built-in model table is made from, as it is today.
const PUBLISHED_LIST: &str =
    "https://raw.githubusercontent.com/BerriAI/litellm/main/model_prices_and_context_window.json";

#[derive(Args)]
pub struct Models {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum Action {
    /// Show or set the model that sessions use unless they name another
    Default {
        /// The new default, as provider/model or an alias
        model: Option<String>,
        /// Remove the default model from the settings
        #[arg(long, conflicts_with = "model")]
        unset: bool,
    },
    /// Download the latest published limits and prices of models
    Update {
        /// The address of a list in LiteLLM's format
        #[arg(long, value_name = "URL", default_value = PUBLISHED_LIST)]
        from: String,
    },
}

impl Models {
    pub async fn run(self) -> Result<()> {
        match self.action {
            None => list(self.format).await,
            Some(Action::Default { model, unset }) => default_model(model, unset, self.format).await,
            Some(Action::Update { from }) => update(&from, self.format).await,
        }
    }
}

async fn default_model(new: Option<String>, unset: bool, format: Format) -> Result<()> {
    let client = connect::client().await?;
    if new.is_some() || unset {
        client.update_settings(&json!({"model": new})).await?;
    }
    let status = client.status().await?;
    if let Some(note) = &status.model_note {
        screen::note(note);
    }
    if let Some(agent) = &status.agent {
        screen::warn(format_args!(
            "new sessions use the agent {agent} instead of the default model; to use the model, run \
             `drover agents --default native`"
        ));
    }
    if let Some(model) = &new {
        warn_if_not_counted(&client, model).await?;
    }
    match status.model {
        _ if format.json => screen::print_json(&json!({"model": status.model})),
        Some(model) => screen::print_text(&model),
        None => Ok(()),
    }
}

async fn update(url: &str, format: Format) -> Result<()> {
    let updated = connect::client().await?.update_models(url).await?;
    if format.json {
        return screen::print_json(&updated);
    }
    screen::print(format_args!("Models updated: {}", updated.models))
}

async fn list(format: Format) -> Result<()> {
    let catalog = connect::client().await?.models().await?;
    let known = |figure: Option<String>| figure.unwrap_or_else(|| "unknown".to_owned());
    let headers = ["model", "context", "output", "$/M in", "$/M out", "alias of"];
    format.print_list(
        &catalog.items,
        "no models; to add a provider, run `drover providers add`",
        headers,
        |model| {
            let price = model.price.as_ref();
            [
                model.id.clone(),
                known(model.context_window.map(compact_number)),
                known(model.max_output_tokens.map(compact_number)),
                known(price.map(|price| price.input.to_string())),
                known(price.map(|price| price.output.to_string())),
                model.alias_of.join(", "),
            ]
        },
    )?;
    catalog.errors.iter().for_each(screen::warn);
    Ok(())
}
