//! What a plugin says of itself: `plugin.toml`, Claude Code's `plugin.json`, and its entry in a marketplace.
//!
//! An entry stands in for a missing `plugin.json`. Otherwise it can only add skills, commands, agents and hooks.

use std::{
    fs,
    path::{Path, PathBuf},
};

use drover_config::{field, is_name};
use drover_skills::{Document, ENTRY};
use serde_json::Value;

use super::{
    index::Listing,
    json::{items, read_file, text},
};

pub(super) const MANIFEST: &str = "plugin.toml";
const CLAUDE_MANIFEST: &str = ".claude-plugin/plugin.json";
/// The keys that Drover's manifest may have.
const KEYS: [&str; 5] = ["name", "version", "description", "mcp", "services"];
/// Names that no plugin may have, since other sources of skills have them.
const RESERVED: [&str; 5] = ["project", "drover", "user", "settings", "local"];
/// The keys by which an entry can add to a `plugin.json`.
const ADDED_KEYS: [&str; 6] = ["commands", "agents", "skills", "hooks", "outputStyles", "themes"];
/// The folder, beside the plugin's own, that has a file for each command that its manifest defines by name.
const NAMED_COMMANDS: &str = ".named-commands";
/// The fields of such a command, and their keys in front matter.
const COMMAND_FIELDS: [(&str, &str); 4] = [
    ("description", "description"),
    ("argumentHint", "argument-hint"),
    ("model", "model"),
    ("allowedTools", "allowed-tools"),
];

/// The manifests of the plugin in one folder. Each is null if there is none.
pub(super) struct Manifest<'a> {
    pub folder: &'a Path,
    /// Its `plugin.toml`.
    pub own: Value,
    /// Its `plugin.json`, or else its entry.
    pub claude: Value,
    /// Its entry, if it has a `plugin.json` too.
    pub added: Value,
    /// Whether its `commands` and `agents` add to the usual folders, and do not replace them.
    pub keeps_usual_folders: bool,
    listing: Option<&'a Listing>,
}

/// Another plugin that a plugin needs.
#[derive(Clone)]
pub(super) struct Dependency {
    pub name: String,
    /// `None` means the marketplace of the plugin that needs it.
    pub marketplace: Option<String>,
}

/// Whether a folder has a manifest of either kind.
pub(super) fn is_in(folder: &Path) -> bool {
    [MANIFEST, CLAUDE_MANIFEST].iter().any(|name| folder.join(name).exists())
}

/// Whether a name is fit for a plugin's folder and for a command line.
pub(super) fn is_plugin_name(name: &str) -> bool {
    is_name(name) && !name.starts_with(['.', '-'])
}

impl<'a> Manifest<'a> {
    pub fn read(folder: &'a Path, listing: Option<&'a Listing>) -> Result<Self, String> {
        let mut manifest = Self {
            folder,
            own: Value::Null,
            claude: Value::Null,
            added: Value::Null,
            keeps_usual_folders: false,
            listing,
        };
        manifest.own = manifest.document(MANIFEST)?;
        manifest.claude = manifest.document(CLAUDE_MANIFEST)?;
        let mut keys = manifest.own.as_object().into_iter().flat_map(|own| own.keys());
        if let Some(key) = keys.find(|key| !KEYS.contains(&&*key.to_lowercase())) {
            return Err(format!("{MANIFEST}: unknown key {key:?}; use {}", KEYS.join(", ")));
        }
        let Some(Listing { entry, .. }) = listing else { return Ok(manifest) };
        if manifest.claude.is_null() {
            manifest.claude = entry.clone();
            return Ok(manifest);
        }
        if field(entry, "strict") == Some(&Value::Bool(false))
            && let Some(key) = ADDED_KEYS.iter().find(|key| field(entry, key).is_some())
        {
            return Err(format!(
                "its entry in the marketplace has `strict: false` and names its `{key}`, but it has a \
                 {CLAUDE_MANIFEST} too; the marketplace must remove `strict`"
            ));
        }
        manifest.added = entry.clone();
        Ok(manifest)
    }

    /// A field that holds text, from the first manifest that has it.
    pub fn text(&self, key: &str) -> Option<&str> {
        [&self.own, &self.claude, &self.added].into_iter().find_map(|manifest| text(manifest, key))
    }

    /// The plugin's name. `fallback` is used if no manifest gives one.
    pub fn name(&self, fallback: &str) -> Result<String, String> {
        let name = self.text("name").unwrap_or(fallback).to_lowercase().replace(' ', "-");
        if !is_name(&name) || name.starts_with('.') || RESERVED.contains(&&*name) {
            let reserved = RESERVED.join(", ");
            return Err(format!(
                "{name:?} cannot be a plugin's name; use letters, digits and dashes, and none of {reserved}"
            ));
        }
        Ok(name)
    }

    /// The items under a key, of the manifest and then of the entry.
    pub fn items(&self, key: &str) -> impl Iterator<Item = &Value> + use<'_> {
        items(&self.claude, key).iter().chain(items(&self.added, key))
    }

    /// The paths that the manifest and the entry name under a key.
    pub fn named_paths(&self, key: &str) -> Result<Vec<PathBuf>, String> {
        self.items(key).filter_map(Value::as_str).map(|path| self.path(path)).collect()
    }

    /// The paths under a key whose usual folder has its name, and counts only if the manifest does not have the key.
    pub fn replacing_paths(&self, key: &str) -> Result<Vec<PathBuf>, String> {
        let has_usual = self.keeps_usual_folders || field(&self.claude, key).is_none_or(Value::is_null);
        let usual = has_usual.then(|| self.folder.join(key));
        Ok(usual.into_iter().chain(self.named_paths(key)?).collect())
    }

    /// The folders to look for skills in.
    pub fn skills(&self) -> Result<Vec<PathBuf>, String> {
        let usual = self.folder.join("skills");
        let mut named = self.named_paths("skills")?;
        if named.is_empty() && !usual.exists() && self.folder.join(ENTRY).is_file() {
            return Ok(vec![self.folder.to_owned()]);
        }
        // Plugins that share the top of a marketplace share its `skills` too, and each entry picks its own.
        let picks =
            self.listing.is_some_and(|listing| listing.is_at_top && !items(&listing.entry, "skills").is_empty());
        if !picks || named.iter().any(|path| path == self.folder) || !named.iter().any(|path| path.exists()) {
            named.insert(0, usual);
        }
        Ok(named)
    }

    /// Each is written as `NAME`, as `NAME@MARKETPLACE` or as an object. A range of versions is passed over.
    pub fn dependencies(&self) -> Vec<Dependency> {
        let dependencies = self.items("dependencies").filter_map(|item| {
            let mut parts = item.as_str().or_else(|| text(item, "name"))?.trim().split('@');
            let name = parts.next().filter(|name| is_plugin_name(name))?.to_owned();
            let marketplace = text(item, "marketplace").or(parts.next()).filter(|name| is_plugin_name(name));
            Some(Dependency { name, marketplace: marketplace.map(str::to_owned) })
        });
        dependencies.collect()
    }

    /// The commands that are defined by name, with a file or a text each.
    fn named_commands(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.items("commands").filter_map(Value::as_object).flatten()
    }

    /// The folder that [`Self::write_named_commands`] has filled, if there is one.
    pub fn named_commands_folder(&self) -> Option<PathBuf> {
        self.named_commands().next().map(|_| self.folder.with_file_name(NAMED_COMMANDS))
    }

    /// Writes each command that is defined by name to a file, so that it is read like any other.
    pub fn write_named_commands(&self) -> Result<(), String> {
        let Some(folder) = self.named_commands_folder() else { return Ok(()) };
        fs::create_dir_all(&folder).map_err(|error| error.to_string())?;
        for (name, declared) in self.named_commands() {
            let failed = |why: &dyn std::fmt::Display| format!("the command {name:?}: {why}");
            if !is_plugin_name(name) {
                return Err(failed(&"its name must be made of letters, digits and dashes"));
            }
            let bytes = match (text(declared, "source"), text(declared, "content")) {
                (Some(path), _) => fs::read(self.path(path)?).map_err(|error| failed(&format!("{path}: {error}")))?,
                (None, Some(content)) => content.into(),
                (None, None) => return Err(failed(&"it has neither a `source` nor a `content`")),
            };
            let Document { mut front, body, .. } = Document::parse(&bytes).map_err(|fault| failed(&fault.message))?;
            for (key, front_key) in COMMAND_FIELDS {
                front.extend(field(declared, key).map(|value| (front_key.to_owned(), value.clone())));
            }
            // JSON is YAML too.
            let lines: String =
                front.iter().map(|(key, value)| format!("{}: {value}\n", Value::from(&**key))).collect();
            let content = if lines.is_empty() { body } else { format!("---\n{lines}---\n{body}") };
            fs::write(folder.join(format!("{name}.md")), content).map_err(|error| failed(&error))?;
        }
        Ok(())
    }

    /// The document that an item holds, or that it names by its path. Null if there is no such file.
    pub fn held_or_named(&self, item: &Value) -> Result<Value, String> {
        item.as_str().map_or_else(|| Ok(item.clone()), |path| self.document(path))
    }

    /// Reads one of the plugin's JSON or TOML files. Null if there is no such file.
    pub fn document(&self, path: &str) -> Result<Value, String> {
        read_file(&self.path(path)?).map_err(|why| format!("{path}: {why}"))
    }

    /// Joins a path from a manifest to the plugin's folder, unless it leads out. The folder holds no links, so checking
    /// the text is enough.
    pub fn path(&self, path: &str) -> Result<PathBuf, String> {
        let path = path.trim().trim_start_matches("${CLAUDE_PLUGIN_ROOT}/");
        if path.starts_with('/') || path.split('/').any(|part| part == "..") {
            return Err(format!("{CLAUDE_MANIFEST}: {path} is outside the plugin"));
        }
        Ok(self.folder.join(path).components().collect())
    }
}
