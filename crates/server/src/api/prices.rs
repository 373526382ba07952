//! The prices of the models in use. A price is set with `PATCH /settings`, under `models`.

use std::{collections::BTreeSet, sync::Arc};

use axum::{extract::State, http::StatusCode};
use drover_config::{Config, ModelFacts, Settings};
use drover_models::Router;
use drover_protocol::{ModelPrice, Page, Timestamp, UsageGroup, UsageQuery};
use drover_runtime::{Error, Meter, Schedules};
use serde::Deserialize;
use serde_json::json;
use utoipa::IntoParams;

use super::routes::{Routes, routes};
use crate::{
    extract::{Json, Path, Query},
    problem::{Problem, Result},
};

/// A model that was called within this time counts as in use.
const RECENT_MS: i64 = 31 * 24 * 3600 * 1000;

#[derive(Clone)]
struct Services {
    config: Arc<Config>,
    router: Arc<Router>,
    meter: Arc<Meter>,
    schedules: Schedules,
}

/// Each line names a handler, the least role that may call it, and which node of a cluster serves it.
pub(super) fn routes(config: Arc<Config>, router: Arc<Router>, meter: Arc<Meter>, schedules: Schedules) -> Routes {
    routes! {
        state: Services { config, router, meter, schedules };
        list_prices => Owner, AnyNode;
        remove_price => Owner, EveryNode(Repeat(Whole));
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct PriceQuery {
    /// List these models or aliases instead, separated by commas. As for a gateway key, a `*` at the end matches any
    /// ending. `*` alone means the models in use.
    models: Option<String>,
}

/// List the prices of the models in use: those that the settings or a schedule name, and those that were called
/// recently.
#[utoipa::path(get, path = "/prices", tag = "models", params(PriceQuery), responses((status = 200, body = Page<ModelPrice>)))]
async fn list_prices(
    State(services): State<Services>,
    Query(query): Query<PriceQuery>,
) -> Result<Json<Page<ModelPrice>>> {
    let settings = services.config.current_after_save().await;
    let mut names = Vec::new();
    let patterns: BTreeSet<_> = query.models.as_deref().unwrap_or("*").split(',').map(str::trim).collect();
    for pattern in patterns {
        match pattern.strip_suffix('*') {
            Some("") => names.extend(services.models_in_use(&settings).await?),
            Some(start) => {
                let listed = services.router.catalog(&settings).await.items.into_iter().map(|model| model.id);
                names.extend(listed.filter(|name| name.starts_with(start)));
            }
            None => names.push(pattern.to_owned()),
        }
    }
    let models: BTreeSet<_> = names.iter().flat_map(|name| Router::expand_alias(&settings, name)).collect();
    let mut items = Vec::new();
    // The usage of a removed provider is still on record, but its models can have no price.
    for model in models.into_iter().filter(|model| settings.split_model_name(model).is_ok()) {
        items.push(ModelPrice {
            model: model.to_owned(),
            price: services.router.price(&settings, model).await,
            is_custom: settings.models.get(model).is_some_and(has_price),
        });
    }
    Ok(Json(Page { items, next: None }))
}

/// Remove the prices that the settings give a model. Its other settings stay.
#[utoipa::path(delete, path = "/prices/{model}", tag = "models", params(("model" = String, Path)), responses((status = 204)))]
async fn remove_price(State(services): State<Services>, Path(model): Path<String>) -> Result<StatusCode> {
    let settings = services.config.current_after_save().await;
    let Some(facts) = settings.models.get(&model).filter(|facts| has_price(facts)) else {
        return Err(Error::NotFound { what: "price of your own for", id: model }.into());
    };
    let entry = if without_prices(facts) == ModelFacts::default() {
        json!(null)
    } else {
        json!({"input_price": null, "output_price": null, "cache_read_price": null, "cache_write_price": null})
    };
    let patch = json!({"models": {model: entry}});
    tokio::task::spawn_blocking(move || services.config.patch(&patch)).await.map_err(Problem::internal)??;
    Ok(StatusCode::NO_CONTENT)
}

impl Services {
    /// The names of the models and aliases in use, with repeats.
    async fn models_in_use(&self, settings: &Settings) -> Result<Vec<String>> {
        let mut names: Vec<_> = settings.named_models().map(str::to_owned).collect();
        names.extend(settings.models.keys().cloned());
        names.extend(self.router.default_model(settings).await.ok().map(|found| found.model));
        names.extend(self.schedules.named_models().await?.into_iter().map(|(_, model)| model));

        let start = Timestamp::from_millis(Timestamp::now().as_millis() - RECENT_MS).to_string();
        let since = start.split_once('T').map(|(day, _)| day.to_owned());
        let mut query = UsageQuery { by: UsageGroup::Model, since, ..UsageQuery::default() };
        loop {
            let report = self.meter.report(settings, query.clone()).await?;
            names.extend(report.items.into_iter().filter_map(|row| row.group));
            query.after = report.next;
            if query.after.is_none() {
                return Ok(names);
            }
        }
    }
}

fn has_price(facts: &ModelFacts) -> bool {
    *facts != without_prices(facts)
}

fn without_prices(facts: &ModelFacts) -> ModelFacts {
    ModelFacts {
        input_price: None,
        output_price: None,
        cache_read_price: None,
        cache_write_price: None,
        ..facts.clone()
    }
}
