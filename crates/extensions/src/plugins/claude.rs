//! What Claude Code's own files say about plugins: which marketplaces have a name, and which plugins are enabled.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use drover_config::{field, variable};
use drover_environments::{ClaudeSettings, WorkspaceInfo};
use drover_protocol::Variables;
use serde_json::Value;

use super::{
    json::{headers, members, read_file, text},
    marketplace::SETTINGS_KEYS,
};
use crate::source::github_url;

/// Where a marketplace or a plugin is, as a request says it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Location {
    pub source: String,
    pub revision: Option<String>,
    pub path: Option<String>,
    /// The headers to download its file with. They are there only if `source` is known to be the URL of that file.
    pub headers: Option<Variables>,
    /// Whether only a repository's settings name it. It then counts as being from elsewhere, wherever it is.
    pub is_projects: bool,
    /// Claude Code's own copy of it.
    pub copy: Option<PathBuf>,
}

/// A marketplace that can be given by its name.
pub(super) struct KnownMarketplace {
    pub name: String,
    /// Where it is, or why its declaration cannot be used.
    pub location: Result<Location, String>,
}

/// One of Claude Code's settings files.
pub(super) struct SettingsDocument<'a> {
    pub path: &'a Path,
    /// Whether it is a repository's, and not the user's or an administrator's.
    pub is_projects: bool,
    pub document: &'a Value,
}

/// Claude Code's folder on the server's machine.
pub(super) struct ClaudeHome {
    folder: Option<PathBuf>,
    user_home: PathBuf,
}

impl ClaudeHome {
    pub fn new(variables: &Variables) -> Self {
        let home = variable(variables, "HOME").map(Path::new);
        let user_home = home.unwrap_or(Path::new("/")).to_owned();
        let chosen = variable(variables, "CLAUDE_CONFIG_DIR").map(|folder| resolve(folder, &user_home, &user_home));
        Self { folder: chosen.or(home.map(|home| home.join(".claude"))), user_home }
    }

    /// One of its files, with its path. A file that cannot be read is null, since Claude Code itself reports that.
    fn read(&self, name: &str) -> (PathBuf, Value) {
        let Some(path) = self.folder.as_ref().map(|folder| folder.join(name)) else { return Default::default() };
        let document = read_file(&path).unwrap_or_default();
        (path, document)
    }

    /// The marketplaces of the user's settings, and then those that they have added in Claude Code.
    pub fn marketplaces(&self) -> Vec<KnownMarketplace> {
        let (path, document) = self.read("settings.json");
        let mut known = self.declared_in(&SettingsDocument { path: &path, is_projects: false, document: &document });
        let (path, document) = self.read("plugins/known_marketplaces.json");
        let file = SettingsDocument { path: &path, is_projects: false, document: &document };
        for (name, declared) in document.as_object().into_iter().flatten() {
            let copy = text(declared, "installLocation").map(PathBuf::from).filter(|copy| copy.is_absolute());
            let location = match (self.locate(name, declared, &file), copy) {
                // Claude Code has written such a marketplace out, from whichever settings file had it.
                (Ok(Location { source, .. }), Some(copy)) if Path::new(&source) == path => {
                    Ok(Location { source: copy.display().to_string(), is_projects: true, ..Location::default() })
                }
                (location, copy) => location.map(|location| Location { copy, ..location }),
            };
            known.push(KnownMarketplace { name: name.clone(), location });
        }
        known
    }

    /// The marketplaces that one settings file declares.
    pub fn declared_in(&self, file: &SettingsDocument) -> Vec<KnownMarketplace> {
        let declared = SETTINGS_KEYS.iter().flat_map(|key| members(file.document, key));
        declared
            .map(|(name, declared)| KnownMarketplace {
                name: name.clone(),
                location: self.locate(name, declared, file),
            })
            .collect()
    }

    fn locate(&self, name: &str, declared: &Value, file: &SettingsDocument) -> Result<Location, String> {
        let declared = field(declared, "source").ok_or("it has no `source`")?;
        let required = |key: &str| text(declared, key).ok_or_else(|| format!("its source has no `{key}`"));
        let optional = |key: &str| text(declared, key).map(str::to_owned);
        let at = |source: String| Location { source, is_projects: file.is_projects, ..Location::default() };
        let repository = |url: String| Location { revision: optional("ref"), path: optional("path"), ..at(url) };
        Ok(match required("source")?.to_lowercase().as_str() {
            "github" => repository(github_url(required("repo")?).ok_or("its `repo` is not of the form owner/repo")?),
            "git" => repository(required("url")?.to_owned()),
            "url" => Location { headers: Some(headers(declared)), ..at(required("url")?.to_owned()) },
            "npm" => Location { revision: optional("version"), ..at(format!("npm:{}", required("package")?)) },
            "directory" | "file" => {
                // A relative path starts from the folder that holds `.claude`.
                let base = file.path.ancestors().nth(2).unwrap_or(Path::new("/"));
                at(resolve(required("path")?, base, &self.user_home).display().to_string())
            }
            "settings" => Location { path: Some(name.to_owned()), ..at(file.path.display().to_string()) },
            other => return Err(format!("its source has the type {other:?}, which Drover does not support")),
        })
    }

    /// The ids of the plugins that Claude Code has installed, with the file that lists them.
    pub fn installed(&self) -> (PathBuf, Vec<String>) {
        let (path, document) = self.read("plugins/installed_plugins.json");
        (path, members(&document, "plugins").map(|(id, _)| id.clone()).collect())
    }

    /// The values that the user's settings have for a plugin's options. A repository's settings cannot give any.
    pub fn options(&self, id: &str) -> Value {
        let (_, settings) = self.read("settings.json");
        let of_plugin = field(&settings, "pluginConfigs").and_then(|all| field(all, id));
        of_plugin.and_then(|config| field(config, "options")).cloned().unwrap_or_default()
    }
}

/// The marketplace that Claude Code knows without being told.
pub(super) fn official_marketplace() -> KnownMarketplace {
    let name = "claude-plugins-official";
    let location = Location { source: format!("https://github.com/anthropics/{name}.git"), ..Location::default() };
    KnownMarketplace { name: name.to_owned(), location: Ok(location) }
}

/// The settings files that apply to a workspace. A later one wins over an earlier one.
pub(super) fn settings_documents(info: &WorkspaceInfo) -> Vec<SettingsDocument<'_>> {
    let mut in_effect: Vec<_> = info.claude_settings.iter().filter(|settings| !settings.is_superseded).collect();
    in_effect.sort_by_key(|ClaudeSettings { file, .. }| {
        (file.is_managed, !file.is_users, file.path.ends_with("settings.local.json"))
    });
    let readable = in_effect.into_iter().filter_map(|ClaudeSettings { file, document, .. }| {
        Some(SettingsDocument {
            path: &file.path,
            is_projects: file.is_repositorys(),
            document: document.as_ref().ok()?,
        })
    });
    readable.collect()
}

/// What the settings say about one plugin.
pub(super) struct PluginSetting<'a> {
    pub is_enabled: bool,
    /// The file that has the last word.
    pub file: &'a Path,
}

/// The `enabledPlugins` of all the files together, by each plugin's id, which is `NAME@MARKETPLACE`.
pub(super) fn plugin_settings<'a>(files: &[SettingsDocument<'a>]) -> BTreeMap<&'a str, PluginSetting<'a>> {
    let mut settings = BTreeMap::new();
    for file in files {
        for (id, value) in members(file.document, "enabledPlugins") {
            settings.insert(id.trim(), PluginSetting { is_enabled: *value == true, file: file.path });
        }
    }
    settings
}

/// Makes a path absolute. `~` is the user's home, and any other relative path starts from `base`.
fn resolve(written: &str, base: &Path, user_home: &Path) -> PathBuf {
    let path = Path::new(written);
    path.strip_prefix("~").map_or_else(|_| base.join(path), |rest| user_home.join(rest)).components().collect()
}
