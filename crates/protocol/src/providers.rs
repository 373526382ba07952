//! Managing providers, and the prices of their models. `POST /settings/providers` adds a provider.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::{Hidden, Price};

/// A provider that is set up or in use. `GET /providers` returns all of them, on one page.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct ProviderInfo {
    pub name: String,
    /// The API that it uses, such as `chat`. Null if its entry in `config.toml` cannot be read.
    pub api: Option<String>,
    /// Its address, without any query. Null if its entry cannot be read.
    pub base_url: Option<String>,
    /// Where its keys come from, in words, such as `the stored secret main-key`.
    pub key_sources: Vec<String>,
    /// Why it cannot be used.
    pub error: Option<String>,
}

/// The body of `PATCH /providers/{name}`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(default, deny_unknown_fields)]
pub struct ProviderPatch {
    /// A JSON merge patch for its entry in `config.toml`.
    #[schema(value_type = Object)]
    pub entry: Map<String, Value>,
    /// A new API key. It is stored as a secret, and replaces all the keys that the provider had.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<Hidden>,
}

/// The reply to `POST /providers/{name}/test`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct ProviderTest {
    /// Its models, each as `provider/model`.
    pub models: Vec<String>,
    /// Why the test failed.
    pub error: Option<String>,
    /// Why nothing could be tested. The models are then those that Drover knows of.
    pub untested: Option<String>,
}

/// `GET /providers/{name}/removal`: what `DELETE /providers/{name}` would do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct ProviderRemoval {
    /// One sentence for each other thing that would be removed or changed, or would stop working.
    pub effects: Vec<String>,
    /// Whether the default model would be removed too.
    pub removes_default_model: bool,
}

/// A model and its price. `GET /prices` returns a list of them, on one page.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct ModelPrice {
    /// `provider/model`.
    pub model: String,
    /// Null if the price is unknown. Calls to such a model do not count toward budgets in dollars.
    pub price: Option<Price>,
    /// Whether `config.toml` sets any of its prices.
    pub is_custom: bool,
}
