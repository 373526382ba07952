//! The hooks of the plugins that Claude Code itself has installed.
//!
//! Under its own login Claude Code loads these plugins, but with all hooks off, so that none runs twice. Drover then
//! runs their hooks in its place.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use drover_config::{HookPlacement, HookSource, Hooks, field};
use drover_skills::{Document, ENTRY};
use serde_json::Value;

use super::{
    PluginContents,
    index::IndexEntry,
    json::{members, read_file, text},
};
use crate::markdown::front_matter_hooks;

/// `folder` is the user's folder of Claude Code, and `settings` their `settings.json`. A plugin is left out if Drover
/// has one of its name, as `is_installed` tells. The hooks of its skills and commands count once those are used.
pub(crate) fn hooks_of_claudes_plugins(
    folder: &Path,
    settings: &Value,
    used_skills: &BTreeSet<String>,
    is_installed: impl Fn(&str) -> bool,
) -> Hooks {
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
                let mut hooks = Hooks::default();
                for used in used_skills {
                    let own_name = used.strip_prefix(&format!("{}:", name.to_lowercase())).unwrap_or(used);
                    hooks.add(hooks_of_skill(&contents, own_name));
                }
                hooks.add(Hooks { hooks: contents.hooks, warnings: contents.warnings, unused: contents.unused_hooks });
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

/// The hooks of the plugin's skill or command of this name, if it has one.
fn hooks_of_skill(contents: &PluginContents, name: &str) -> Hooks {
    // The name is the model's.
    if name.contains(['/', '.']) {
        return Hooks::default();
    }
    let skills = contents.skills.iter().map(|folder| folder.join(name).join(ENTRY));
    let commands = contents.commands.iter().map(|folder| folder.join(format!("{}.md", name.replace(':', "/"))));
    let read = |path: PathBuf| front_matter_hooks(&Document::parse(&std::fs::read(path).ok()?).ok()?);
    let Some(declared) = skills.chain(commands).find_map(read) else { return Hooks::default() };
    let mut source = HookSource::new(format!("the skill {}:{name}", contents.name), HookPlacement::Server);
    source.folders.clone_from(&contents.variables);
    Hooks::read(&declared, &source)
}

/// The folder of the copy that is installed for the user, and not for one project.
fn install_path(installations: &Value) -> Option<&str> {
    let all = installations.as_array().map_or(std::slice::from_ref(installations), Vec::as_slice);
    let users = all.iter().find(|installation| text(installation, "scope").is_none_or(|scope| scope == "user"));
    text(users.or(all.first())?, "installPath")
}
