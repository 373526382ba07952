//! What Claude Code's settings say of skills and commands: `skillOverrides` and `disableSkillShellExecution`.
//!
//! Codex's can turn a skill off too, with `[[skills.config]]`.
//!
//! They only restrict, so a repository's need no trust. For the same reason it cannot undo the user's own.

use std::{collections::BTreeMap, path::Path};

use drover_config::{field, read_document};
use drover_environments::ClaudeSettings;
use drover_skills::ENTRY;
use serde::Deserialize;
use serde_json::Value;

/// Who may use a skill. A later one is stricter.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Visibility {
    #[default]
    On,
    /// The model is told its name and no description.
    NameOnly,
    UserInvocableOnly,
    Off,
}

#[derive(Default)]
pub(crate) struct SkillSwitches {
    /// By the skill's name, in lower case.
    overrides: BTreeMap<String, Visibility>,
    pub forbids_commands: bool,
    pub warnings: Vec<String>,
}

impl SkillSwitches {
    pub fn new(settings: &[ClaudeSettings]) -> Self {
        let in_force = || settings.iter().filter(|settings| !settings.is_superseded);
        let mut switches = Self::merge(in_force().filter(|settings| settings.file.is_repositorys()));
        for own in in_force().filter(|settings| !settings.file.is_repositorys()) {
            switches.restrict(Self::merge([own].into_iter()));
        }
        switches
    }

    /// A later file overrides an earlier one. One that cannot be read is skipped, since it is warned of for its rules.
    fn merge<'a>(files: impl Iterator<Item = &'a ClaudeSettings>) -> Self {
        let mut found = Self::default();
        for settings in files {
            let Ok(document) = &settings.document else { continue };
            found.forbids_commands |= field(document, "disableSkillShellExecution") == Some(&Value::Bool(true));
            for (name, value) in field(document, "skillOverrides").and_then(Value::as_object).into_iter().flatten() {
                let visibility = Visibility::deserialize(value).unwrap_or_else(|error| {
                    let path = settings.file.path.display();
                    found.warnings.push(format!("{path}: skillOverrides: {name} is treated as off: {error}"));
                    Visibility::Off
                });
                found.overrides.insert(name.trim().to_lowercase(), visibility);
            }
        }
        found
    }

    /// Adds another's, where those are stricter.
    fn restrict(&mut self, other: Self) {
        for (name, visibility) in other.overrides {
            let own = self.overrides.entry(name).or_default();
            *own = visibility.max(*own);
        }
        self.forbids_commands |= other.forbids_commands;
        self.warnings.extend(other.warnings);
    }

    /// The strictest setting for any of a skill's names.
    pub fn visibility(&self, names: &[&str]) -> Visibility {
        names.iter().filter_map(|name| self.overrides.get(*name)).copied().max().unwrap_or_default()
    }
}

/// The names, and the paths of the `SKILL.md` files, that the settings in Codex's folder turn off.
pub(crate) async fn turned_off_in_codex(folder: &Path) -> Vec<String> {
    let bytes = tokio::fs::read(folder.join("config.toml")).await.unwrap_or_default();
    let settings = read_document(&bytes, /* is_toml */ true).unwrap_or_default();
    let mut off = Vec::new();
    for entry in settings["skills"]["config"].as_array().into_iter().flatten().filter(|entry| entry["enabled"] == false)
    {
        off.extend(entry["name"].as_str().map(str::to_lowercase));
        if let Some(path) = entry["path"].as_str().map(|path| folder.join(path)) {
            let file = if path.ends_with(ENTRY) { path } else { path.join(ENTRY) };
            off.extend(tokio::fs::canonicalize(file).await.map(|resolved| resolved.display().to_string()));
        }
    }
    off
}
