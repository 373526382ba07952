//! The named entries of the settings, such as `[notify.NAME]`, as the API shows them to an owner.
//!
//! A list hides all that may hold a credential. A single entry, which a person has asked for in order to edit it, shows
//! its address and its arguments too. A problem's `unit` is the keys of the entry at fault.

use drover_protocol::SettingsEntry;
use serde_json::{Map, Value};

use crate::entry::HIDDEN;
use crate::reader::matches_loosely;
use crate::settings::SECTIONS_WITH_NAMED_ENTRIES;
use crate::{Settings, is_name, provider_headers};

/// The keys that a list shows in any section, since they say where an entry applies and hold no secret.
const LISTED_KEYS: [&str; 3] = ["name", "enabled", "projects"];
/// The keys whose values are credentials, or tables that often hold one.
const CREDENTIAL_KEYS: [&str; 3] = ["env", "headers", "client_secret"];

impl Settings {
    /// The entries of a section, broken ones too, by name. `None` if there is no such section with named entries.
    pub fn listed_entries(&self, section: &str) -> Option<Vec<SettingsEntry>> {
        if !SECTIONS_WITH_NAMED_ENTRIES.contains(&section) {
            return None;
        }
        let hidden = self.values();
        let mut names: Vec<_> = self.entries_in_force(section).map(|(name, _)| name.as_str()).collect();
        names.extend(self.broken_entries(section).map(|(name, _)| name));
        names.sort_unstable();
        names.dedup();
        let mut entries: Vec<_> = names.into_iter().filter_map(|name| self.shown_entry(section, name)).collect();
        for shown in &mut entries {
            let mut listed = with_usual_keys(&hidden[section][&shown.name]);
            for key in LISTED_KEYS {
                if let Some(value) = shown.entry.get(key) {
                    listed[key] = value.clone();
                }
            }
            shown.entry = listed;
        }
        Some(entries)
    }

    /// One entry with its whole address, which may hold a token.
    pub fn shown_entry(&self, section: &str, name: &str) -> Option<SettingsEntry> {
        let problem = self.derived.problems.iter().find(|problem| problem.unit == [section, name]);
        let written = self.entries_in_force(section).find(|(other, _)| *other == name).map(|(_, entry)| entry);
        if !SECTIONS_WITH_NAMED_ENTRIES.contains(&section) || (written.is_none() && problem.is_none()) {
            return None;
        }
        let mut entry = written.map(with_usual_keys).unwrap_or_default();
        if section == "providers" {
            provider_headers::hide(&mut entry);
        }
        for key in CREDENTIAL_KEYS {
            if let Some(value) = entry.get_mut(key) {
                hide_credentials(value);
            }
        }
        let error = problem.map(|problem| problem.message.clone());
        Some(SettingsEntry { name: name.to_owned(), address: short_address(&entry), error, entry })
    }

    /// The entries that use a stored secret, each as `SECTION.NAME`.
    pub fn entries_using(&self, secret: &str) -> Vec<String> {
        let reference = format!("${{{secret}}}");
        let mut users = Vec::new();
        for section in SECTIONS_WITH_NAMED_ENTRIES {
            for (name, entry) in self.entries_in_force(section) {
                let is_named = secret_names(&with_usual_keys(entry)).any(|named| named == secret);
                if is_named || entry.to_string().contains(&reference) {
                    users.push(format!("{section}.{name}"));
                }
            }
        }
        users
    }

    fn entries_in_force(&self, section: &str) -> impl Iterator<Item = (&String, &Value)> {
        self.derived.values.get(section).and_then(Value::as_object).into_iter().flatten()
    }
}

/// The stored secrets that a shown entry names, in keys such as `token_secret`.
pub fn secret_names(entry: &Value) -> impl Iterator<Item = &str> {
    let naming = entry.as_object().into_iter().flatten().filter(|(key, _)| key.ends_with("_secret"));
    naming.filter_map(|(_, value)| value.as_str())
}

/// An entry with its keys spelt as the manual does. The file may have `Token-Secret` or `tokenSecret`.
fn with_usual_keys(entry: &Value) -> Value {
    let Value::Object(table) = entry else { return entry.clone() };
    Value::Object(table.iter().map(|(key, value)| (usual_key(key), value.clone())).collect::<Map<_, _>>())
}

fn usual_key(written: &str) -> String {
    if let Some(known) = CREDENTIAL_KEYS.iter().find(|known| matches_loosely(known, written)) {
        return (*known).to_owned();
    }
    let mut key = String::new();
    let mut follows_lower_case = false;
    for letter in written.chars() {
        if letter.is_uppercase() && follows_lower_case {
            key.push('_');
        }
        follows_lower_case = letter.is_lowercase();
        key.push(if "-. ".contains(letter) { '_' } else { letter.to_ascii_lowercase() });
    }
    key
}

/// Hides a value, or each value of a table, unless it only refers to a secret, as `Bearer ${TOKEN}` does.
fn hide_credentials(value: &mut Value) {
    if let Value::Object(table) = value {
        table.values_mut().for_each(hide_credentials);
        return;
    }
    let text = value.as_str().unwrap_or_default().trim_start_matches("Bearer ");
    let referred_to = text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
    if !referred_to.is_some_and(is_name) {
        *value = HIDDEN.into();
    }
}

/// The server of an entry's address, or its program with no arguments. The rest of either may be a token.
fn short_address(entry: &Value) -> Option<String> {
    if let Some(program) = entry["command"].as_str() {
        return program.split_whitespace().next().map(str::to_owned);
    }
    let url = url::Url::parse(entry["url"].as_str()?.trim()).ok()?;
    let rest = if url.path() == "/" && url.query().is_none() { "" } else { "/…" };
    Some(format!("{}{rest}", url.origin().ascii_serialization()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const FILE: &str = r#"
        [notify.phone]
        Kind = "ntfy"
        URL = "https://me:password@ntfy.example:8443/private-topic"
        tokenSecret = "ntfy"
        [notify.broken]
        kind = "pigeon"
        [mcp.files]
        command = "npx"
        args = ["--key", "private-argument"]
        enabled = false
        Env = { PLAIN = "private-value", NAMED = "${ntfy}", MIXED = "private-${HOME}" }
    "#;

    fn settings() -> Settings {
        Settings::parse(FILE, Default::default())
    }

    #[test]
    fn a_list_has_broken_entries_and_nothing_private() {
        let channels = settings().listed_entries("notify").unwrap();
        let servers = settings().listed_entries("mcp").unwrap();
        assert!(channels[0].name == "broken" && channels[0].error.is_some() && channels[0].entry.is_null());
        assert_eq!(channels[1].address.as_deref(), Some("https://ntfy.example:8443/…"));
        assert_eq!((servers[0].address.as_deref(), &servers[0].entry["enabled"]), (Some("npx"), &json!(false)));
        let listed = json!([channels, servers]).to_string();
        assert!(!listed.contains("private") && !listed.contains("password"), "{listed}");
        assert_eq!(settings().listed_entries("store"), None);
    }

    #[test]
    fn one_entry_has_the_usual_keys_and_its_address_but_no_variables_value() {
        let url = "https://me:password@ntfy.example:8443/private-topic";
        let phone = settings().shown_entry("notify", "phone").unwrap().entry;
        assert_eq!(phone, json!({"kind": "ntfy", "url": url, "token_secret": "ntfy"}));
        let files = settings().shown_entry("mcp", "files").unwrap().entry;
        assert_eq!(files["env"], json!({"PLAIN": "(hidden)", "NAMED": "${ntfy}", "MIXED": "(hidden)"}));
        assert_eq!(settings().shown_entry("notify", "other"), None);
    }

    #[test]
    fn a_secret_is_used_by_its_name_or_by_a_reference() {
        assert_eq!(settings().entries_using("ntfy"), ["mcp.files", "notify.phone"]);
        assert!(settings().entries_using("nt").is_empty());
    }
}
