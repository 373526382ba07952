//! `drover prices`: what models cost, in US dollars for a million tokens.

use anyhow::Result;
use clap::{Args, Subcommand};
use drover_client::{Client, protocol::ModelPrice};
use serde_json::{Map, json};

use crate::{
    connect,
    exit::usage_error,
    flags::values::parse_dollars,
    screen::{self, Format},
};

/// Stands for the models in use, where the API takes names of models.
pub const MODELS_IN_USE: &str = "*";
/// How many models a warning names.
const MAX_NAMED_MODELS: usize = 10;

const EXAMPLES: &str = "\
Prices are in US dollars for a million tokens.

Examples:
  drover prices set main/my-model --input 3 --output 15
  drover prices remove main/my-model";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Prices {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum Action {
    /// List the prices of the models in use (the default). `drover models` lists all models
    List,
    /// Set or change a model's price, in US dollars for a million tokens
    Set(NewPrice),
    /// Remove the price that you have set. The model then has its published price, if there is one
    Remove {
        /// The model, as provider/model
        model: String,
    },
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("figures").multiple(true).required(true))]
struct NewPrice {
    /// The model, as provider/model
    model: String,
    /// The price of input
    #[arg(long, value_name = "USD", value_parser = parse_dollars, group = "figures")]
    input: Option<f64>,
    /// The price of output
    #[arg(long, value_name = "USD", value_parser = parse_dollars, group = "figures")]
    output: Option<f64>,
    /// The price of input that is read from the provider's cache [default: the price of input]
    #[arg(long, value_name = "USD", value_parser = parse_dollars, group = "figures")]
    cache_read: Option<f64>,
    /// The price of input that is written to the provider's cache [default: the price of input]
    #[arg(long, value_name = "USD", value_parser = parse_dollars, group = "figures")]
    cache_write: Option<f64>,
}

impl Prices {
    pub async fn run(self) -> Result<()> {
        let client = &connect::client().await?;
        let shown = match self.action.unwrap_or(Action::List) {
            Action::List => MODELS_IN_USE.to_owned(),
            Action::Set(new) => new.save(client).await?,
            Action::Remove { model } => {
                client.remove_price(model.trim()).await?;
                warn_if_not_counted(client, &model).await?;
                model
            }
        };
        connect::settings_errors(client, &["models", "providers"]).await?.iter().for_each(screen::warn);
        let headers = ["model", "$/M in", "$/M out", "cache read", "cache write", "source"];
        self.format.print_list(&client.prices(&[&shown]).await?.items, "no model is in use", headers, row)
    }
}

impl NewPrice {
    /// Saves the figures that were given, and returns the model's name.
    async fn save(self, client: &Client) -> Result<String> {
        let model = self.model.trim().to_owned();
        if !model.contains('/') || model.contains(['*', ',']) {
            return Err(usage_error(format!(
                "cannot set a price for {model:?}; name one model as provider/model (`drover models` lists them)"
            )));
        }
        let is_unpriced = client.prices(&[&model]).await?.items.iter().any(|known| known.price.is_none());
        if is_unpriced && (self.input.is_none() || self.output.is_none()) {
            return Err(usage_error(format!("{model} has no price yet; give both --input and --output")));
        }
        let figures = [
            ("input_price", self.input),
            ("output_price", self.output),
            ("cache_read_price", self.cache_read),
            ("cache_write_price", self.cache_write),
        ];
        let given: Map<_, _> = figures.into_iter().filter_map(|(name, usd)| Some((name.into(), usd?.into()))).collect();
        client.update_settings(&json!({"models": {&model: given}})).await?;
        Ok(model)
    }
}

fn row(ModelPrice { model, price, is_custom }: &ModelPrice) -> [String; 6] {
    let Some(price) = price else { return [model, "unknown", "unknown", "", "", ""].map(str::to_owned) };
    [
        model.clone(),
        price.input.to_string(),
        price.output.to_string(),
        price.cache_read.to_string(),
        price.cache_write.to_string(),
        if *is_custom { "set by you".to_owned() } else { price.source.clone() },
    ]
}

/// Warns if the settings have a budget in dollars, and this model has no price.
pub async fn warn_if_not_counted(client: &Client, model: &str) -> Result<()> {
    let settings = client.settings().await?;
    let mut budgets = settings["budgets"].as_object().into_iter().flat_map(Map::values);
    if budgets.any(|budget| budget["usd"].is_number()) {
        warn_of_unpriced_models(client, &[model]).await;
    }
    Ok(())
}

/// Warns that a budget in dollars does not count those of these models that have no price, and says how to set one.
/// It follows a change that has been saved, so a failure to find out is only a warning too.
pub async fn warn_of_unpriced_models(client: &Client, models: &[&str]) {
    let prices = match client.prices(models).await {
        Ok(prices) => prices.items,
        Err(error) => return screen::warn(format_args!("cannot tell whether the models have prices: {error}")),
    };
    let unpriced: Vec<_> = prices.iter().filter(|known| known.price.is_none()).map(|known| &*known.model).collect();
    let Some(first) = unpriced.first() else { return };
    let mut names = unpriced[..unpriced.len().min(MAX_NAMED_MODELS)].join(", ");
    if unpriced.len() > MAX_NAMED_MODELS {
        names += &format!(" and {} more", unpriced.len() - MAX_NAMED_MODELS);
    }
    screen::warn(format_args!(
        "a budget in dollars does not count models that have no price: {names}\n\
         To set a price, in dollars for a million tokens, run: drover prices set {first} --input USD --output USD"
    ));
}
