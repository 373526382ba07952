//! What a person should know about the plugins: what each leaves out, and which that Claude Code enables are missing.
//!
//! A plugin's *id* is `NAME@MARKETPLACE`, as Claude Code's settings write it.

use std::sync::Arc;

use drover_config::{LOCAL, Settings};
use drover_environments::WorkspaceInfo;
use drover_protocol::{InventoryItem, InventoryKind::Plugin};

use super::{
    LoadedPlugin, Plugins,
    claude::{PluginSetting, plugin_settings, settings_documents},
    manifest::is_plugin_name,
    needs::{self, UnmetNeed},
};
use crate::source::shell_quote;

/// What stands after the `@` in the id of a plugin that is a part of Claude Code.
const BUILT_IN: &str = "@builtin";

/// The plugins as one turn sees them.
pub(crate) struct PluginReport<'a> {
    pub plugins: &'a Plugins,
    pub loaded: &'a [Arc<LoadedPlugin>],
    pub settings: &'a Settings,
}

impl PluginReport<'_> {
    /// Each installed plugin with the parts that it leaves out, and each plugin of Claude Code's that Drover lacks.
    pub fn inventory(&self, info: &WorkspaceInfo) -> Vec<InventoryItem> {
        let settings = plugin_settings(&settings_documents(info));
        let mut items = Vec::new();
        for plugin in self.loaded {
            let name = &plugin.entry.name;
            let mut item = InventoryItem::used(Plugin, name, &plugin.entry.source);
            let own = || settings.iter().filter(|(id, _)| plugin.entry.is_called(name_in(id)));
            if let Some(why) = &plugin.error {
                let remedy = format!("run `drover plugins remove {name}`, and add it again");
                item = InventoryItem::unused(Plugin, name, &plugin.entry.source, why).with_remedy(remedy);
            } else if let Some((_, off)) = own().next().filter(|_| own().all(|(_, setting)| !setting.is_enabled)) {
                item = item.with_reason(format!("{} turns it off only for Claude Code", off.file.display()));
            }
            items.push(item);
            let source = format!("the plugin {name}");
            for left_out in &plugin.contents.left_out {
                let remedy = format!("if the plugin is useless without it, run `drover plugins remove {name}`");
                items
                    .push(InventoryItem::unused(Plugin, &left_out.part, &source, &left_out.reason).with_remedy(remedy));
            }
            for UnmetNeed { what, reason, remedy } in self.unmet_needs(plugin) {
                items.push(InventoryItem::unused(Plugin, what, &source, reason).with_remedy(remedy));
            }
        }
        for (id, setting) in settings.iter().filter(|(id, _)| !self.has_plugin(id)) {
            items.push(self.lacked_plugin(id, setting, info));
        }
        let (file, installed) = self.plugins.claude_home().installed();
        for id in installed.iter().filter(|id| !settings.contains_key(id.as_str()) && !self.has_plugin(id)) {
            let why = "it is installed in Claude Code, but no settings enable it here";
            items.push(InventoryItem::unused(Plugin, id, file.display(), why));
        }
        items
    }

    fn lacked_plugin(&self, id: &str, setting: &PluginSetting, info: &WorkspaceInfo) -> InventoryItem {
        let unused = |why: &str| InventoryItem::unused(Plugin, id, setting.file.display(), why);
        if !setting.is_enabled {
            return unused("it is turned off");
        }
        if id.ends_with(BUILT_IN) {
            return unused("it is a part of Claude Code itself");
        }
        let Some((name, marketplace)) = split_id(id) else {
            return unused("its id is not of the form NAME@MARKETPLACE").with_remedy("correct it in `enabledPlugins`");
        };
        let find = |info| {
            let mut known = self.plugins.known_marketplaces(info).into_iter();
            known.find(|known| known.name.eq_ignore_ascii_case(marketplace))
        };
        let by_address =
            format!("run `drover plugins add {name}@SOURCE`, with the marketplace's URL or folder as SOURCE");
        let lacked = "it is enabled for Claude Code, and is not installed in Drover";
        match find(Some(info)).map(|known| known.location) {
            None => unused(&format!("{lacked}; there is no marketplace named {marketplace}")).with_remedy(by_address),
            Some(Err(why)) => {
                unused(&format!("{lacked}; its marketplace cannot be used: {why}")).with_remedy(by_address)
            }
            // The command cannot read the settings on another machine.
            Some(Ok(location)) if info.environment != LOCAL && find(None).is_none() => {
                if location.source.starts_with('/') {
                    return unused(&format!("{lacked}; its marketplace is on another machine")).with_remedy(by_address);
                }
                let mut command = format!("drover plugins add {}", shell_quote(&format!("{name}@{}", location.source)));
                for (flag, value) in [("--revision", &location.revision), ("--path", &location.path)] {
                    command.extend(value.as_ref().map(|value| format!(" {flag}={}", shell_quote(value))));
                }
                unused(lacked).with_remedy(format!("run `{command}`"))
            }
            Some(Ok(_)) => unused(lacked).with_remedy(format!("run `drover plugins add {id}`")),
        }
    }

    /// A turn's warnings about plugins. It reads no file.
    pub fn warnings(&self, info: Option<&WorkspaceInfo>) -> Vec<String> {
        let mut warnings = Vec::new();
        for plugin in self.loaded {
            let left_out = plugin.contents.left_out.iter().map(ToString::to_string);
            let sentences: Vec<_> = left_out.chain(self.unmet_needs(plugin).iter().map(ToString::to_string)).collect();
            warnings.extend(plugin.contents.warnings.iter().cloned());
            if !sentences.is_empty() {
                warnings.push(format!("the plugin {}: {}", plugin.entry.name, sentences.join("; ")));
            }
        }
        let settings = plugin_settings(&info.map(settings_documents).unwrap_or_default());
        let enabled = settings.iter().filter(|(_, setting)| setting.is_enabled).map(|(id, _)| *id);
        let missing: Vec<_> = enabled.filter(|id| !id.ends_with(BUILT_IN) && !self.has_plugin(id)).collect();
        match missing[..] {
            [] => {}
            [id] if split_id(id).is_some() => warnings.push(format!(
                "Claude Code's settings enable the plugin {id}, which is not installed; run `drover plugins add {id}`"
            )),
            _ => warnings.push(format!(
                "Claude Code's settings enable plugins that are not installed; add each with `drover plugins add`: {:.1000}",
                missing.join(", ")
            )),
        }
        warnings
    }

    fn has_plugin(&self, id: &str) -> bool {
        self.loaded.iter().any(|plugin| plugin.entry.is_called(name_in(id)))
    }

    fn unmet_needs(&self, plugin: &LoadedPlugin) -> Vec<UnmetNeed> {
        let installed: Vec<_> = self.loaded.iter().map(|plugin| &plugin.entry).collect();
        needs::unmet(&plugin.entry, &plugin.contents, &installed, self.settings)
    }
}

fn name_in(id: &str) -> &str {
    id.split_once('@').map_or(id, |(name, _)| name)
}

/// The two parts of an id, if it can stand in a command line as it is.
fn split_id(id: &str) -> Option<(&str, &str)> {
    id.split_once('@').filter(|(name, marketplace)| is_plugin_name(name) && is_plugin_name(marketplace))
}
