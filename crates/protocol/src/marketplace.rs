//! Marketplaces: lists of plugins, in the format of Claude Code's `marketplace.json`.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The body of `POST /marketplaces/browse`, which returns the [`Marketplace`] with its plugins, and stores nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(default, deny_unknown_fields)]
pub struct BrowseMarketplace {
    /// A known marketplace's name, a path on the server's machine, a git URL, `owner/repo` or the URL of its file.
    pub source: String,
    /// A branch, a tag or a commit.
    pub revision: Option<String>,
    /// Its folder or its file within the source.
    pub path: Option<String>,
    /// A folder on the server's machine, whose project's settings may name the marketplace.
    pub cwd: Option<String>,
}

/// A marketplace. `GET /marketplaces` returns a page of those that are known by name, without their plugins.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Marketplace {
    pub name: String,
    pub description: String,
    /// The path or URL that it comes from.
    pub source: String,
    pub plugins: Vec<MarketplacePlugin>,
    pub warnings: Vec<String>,
}

/// A plugin, as a marketplace lists it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct MarketplacePlugin {
    /// The `plugin` to give to `POST /plugins`.
    pub name: String,
    pub version: Option<String>,
    pub description: String,
    /// Whether some version of it is installed from this marketplace.
    pub installed: bool,
    /// Why it cannot be fetched.
    pub error: Option<String>,
}
