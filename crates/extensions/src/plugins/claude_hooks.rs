//! The hooks of the plugins that Claude Code itself has installed.
//!
//! Under its own login Claude Code loads these plugins, but with all hooks off, so that none runs twice. Drover then
//! runs their hooks in its place.

use std::path::Path;

use drover_config::{HookPlacement, HookSource, Hooks, field};
use serde_json::Value;

use super::{
    PluginContents,
    index::IndexEntry,
    json::{members, read_file, text},
};

/// `folder` is the user's folder of Claude Code, and `settings` their `settings.json`. A plugin is left out if Drover
/// has one of its name, as `is_installed` tells.
pub(crate) fn hooks_of_claudes_plugins(folder: &Path, settings: &Value, is_installed: impl Fn(&str) -> bool) -> Hooks {
    let mut found = Hooks::default();
    let enabled: Vec<_> = members(settings, "enabledPlugins").filter(|(_, value)| **value == true).collect();
    if enabled.is_empty() {
        return found;
    }
    let installed = read_file(&folder.join("plugins/installed_plugins.json")).unwrap_or_default();
    for (id, _) in enabled {
        let name = id.split('@').next().unwrap_or(id);
        let Some(root) = install_path(&installed["plugins"][id]).filter(|_| !is_installed(name)) else { continue };
        let configured = field(settings, "pluginConfigs").and_then(|all| all[id].get("options"));
        let as_text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let options = configured.and_then(Value::as_object).into_iter().flatten();
        let options = options.map(|(key, value)| (key.clone(), as_text(value))).collect();
        let entry = IndexEntry { name: name.to_owned(), options, ..IndexEntry::default() };
        let data = folder
            .join("plugins/data")
            .join(id.replace(|letter: char| !letter.is_alphanumeric() && letter != '_', "-"));
        match PluginContents::read(Path::new(root), &entry, &data) {
            Ok(contents) => {
                let mut hooks =
                    Hooks { hooks: contents.hooks, warnings: contents.warnings, unused: contents.unused_hooks };
                for hook in &mut hooks.hooks {
                    hook.source.folders.insert("CLAUDE_PLUGIN_DATA".to_owned(), data.display().to_string());
                }
                found.add(hooks);
            }
            // Claude Code loads nothing from a plugin whose folder has gone.
            Err(_) if !Path::new(root).exists() => {}
            Err(why) => {
                let source = HookSource::new(format!("Claude Code's plugin {id}"), HookPlacement::Server);
                found.add(Hooks::unreadable(&source, &why));
            }
        }
    }
    found
}

/// The folder of the copy that is installed for the user, and not for one project.
fn install_path(installations: &Value) -> Option<&str> {
    let all = installations.as_array().map_or(std::slice::from_ref(installations), Vec::as_slice);
    let users = all.iter().find(|installation| text(installation, "scope").is_none_or(|scope| scope == "user"));
    text(users.or(all.first())?, "installPath")
}
