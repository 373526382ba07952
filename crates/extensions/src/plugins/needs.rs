//! What a plugin needs a person to supply: the plugins that it depends on, and its required options.

use std::fmt;

use drover_config::{KeySource, Settings};

use super::{bundle::PluginContents, index::IndexEntry, manifest::Dependency};

/// Something that a plugin needs and does not have.
pub(super) struct UnmetNeed {
    /// Its kind and its name, such as `option token`.
    pub what: String,
    pub reason: &'static str,
    pub remedy: String,
}

impl fmt::Display for UnmetNeed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "it needs the {}, but {}; {}", self.what, self.reason, self.remedy)
    }
}

/// What one plugin lacks, given the plugins that are installed and the secrets that are set.
pub(super) fn unmet(
    entry: &IndexEntry,
    contents: &PluginContents,
    installed: &[&IndexEntry],
    settings: &Settings,
) -> Vec<UnmetNeed> {
    let plugins = missing_dependencies(contents, installed).map(|Dependency { name, marketplace }| {
        let own = entry.listing.as_ref().map(|listing| listing.marketplace.as_str());
        let marketplace = marketplace.as_deref().or(own).unwrap_or("MARKETPLACE");
        let argument = crate::source::shell_quote(&format!("{name}@{marketplace}"));
        let remedy = format!("run `drover plugins add {argument}`");
        UnmetNeed { what: format!("plugin {name}"), reason: "that is not installed", remedy }
    });
    let has_secret = |name: &str| settings.key(&KeySource::Variable(name.to_owned())).is_some();
    let options = contents.options.missing(&entry.name, has_secret).into_iter().map(|(key, command)| UnmetNeed {
        what: format!("option {key}"),
        reason: "that is not set",
        remedy: format!("run `{command}`"),
    });
    plugins.chain(options).collect()
}

/// The names of the missing plugins that can be added from the same marketplace as this one.
pub(super) fn from_own_marketplace(
    entry: &IndexEntry,
    contents: &PluginContents,
    installed: &[&IndexEntry],
) -> Vec<String> {
    let Some(listing) = entry.listing.as_ref().filter(|listing| listing.plugin.is_some()) else { return Vec::new() };
    let is_own = |other: &&Dependency| other.marketplace.as_ref().is_none_or(|name| *name == listing.marketplace);
    missing_dependencies(contents, installed).filter(is_own).map(|other| other.name.clone()).collect()
}

fn missing_dependencies<'a>(
    contents: &'a PluginContents,
    installed: &'a [&IndexEntry],
) -> impl Iterator<Item = &'a Dependency> {
    contents.dependencies.iter().filter(|other| !installed.iter().any(|entry| entry.is_called(&other.name)))
}
