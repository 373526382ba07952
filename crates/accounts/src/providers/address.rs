//! Keeps an edit of a provider from sending a key to an address that nobody has chosen for that key.
//!
//! `patch` is a JSON merge patch for the provider's entry. A preset's *standard key* is the one in its usual variable.

use drover_config::{Preset, Settings, is_same_server};
use serde_json::{Map, Value};

use super::{KEY_SETTINGS, find, names_a_key};

/// Writes the provider's present address into a patch that gives it a new key, if that address comes from a variable.
/// A variable such as `OPENAI_BASE_URL` applies only to the standard key, so the new key would go to the public API.
pub(super) fn keep_address(settings: &Settings, name: &str, patch: &mut Map<String, Value>) {
    let Some(provider) = find(settings, name).filter(|provider| !provider.base_url.is_empty()) else { return };
    let is_presets_own =
        provider.preset.is_some_and(|preset| preset.cloud.is_some() || preset.base_url == provider.base_url);
    let is_written = written_entry(settings, name).contains_key("base_url");
    if is_presets_own || is_written || patch.contains_key("preset") || patch.contains_key("base_url") {
        return;
    }
    patch.insert("base_url".to_owned(), provider.base_url.clone().into());
    if !provider.declared {
        patch.entry("api").or_insert(provider.api.to_string().into());
    }
}

/// What this patch would send to a server that does not get it now, in words. A key that the patch gives does not count.
pub(super) fn exposed_credentials(settings: &Settings, name: &str, patch: &Map<String, Value>) -> Option<String> {
    let before = written_entry(settings, name);
    let mut after = before.clone();
    after.extend(patch.clone());
    after.retain(|_, value| !value.is_null());

    let provider = find(settings, name);
    let chosen_preset = after.get("preset").and_then(Value::as_str).and_then(Preset::named);
    let address = match after.get("base_url").and_then(Value::as_str) {
        Some(address) => address,
        None => chosen_preset.or_else(|| Preset::named(name)).map_or("", |preset| preset.base_url),
    };
    let has_changed = |setting: &str| before.get(setting) != after.get(setting);
    let is_new_address = has_changed("base_url") || (has_changed("preset") && !after.contains_key("base_url"));
    let moves = is_new_address && !provider.is_some_and(|provider| is_same_server(&provider.base_url, address));
    let destination = address.split('?').next().unwrap_or_default();

    if moves && !names_a_key(patch) {
        // A broken entry cannot be read, so it may have a key. A cloud's standard key goes to any address of that cloud.
        let may_have_other_key = provider.is_none_or(|provider| provider.cloud().is_some());
        let drops_keys = KEY_SETTINGS.iter().all(|setting| patch.contains_key(*setting));
        if names_a_key(&after) || (may_have_other_key && !drops_keys) {
            return Some(format!("the current key of {name} would be sent to {destination}"));
        }
    }
    if let Some(preset) = chosen_preset.filter(|preset| !is_same_server(preset.base_url, address))
        && let Some(variable) = preset.key_variables.first()
        && !names_a_key(&after)
        && (moves || has_changed("preset") || names_a_key(&before))
    {
        return Some(format!("the key of the preset {}, {variable}, would be sent to {destination}", preset.name));
    }
    let keeps_headers = before.contains_key("headers") && after.contains_key("headers");
    (moves && keeps_headers)
        .then(|| format!("the headers of {name}, which may hold a key, would be sent to {destination}"))
}

/// The provider's entry in the file. It is empty if there is none, or if it is broken.
fn written_entry(settings: &Settings, name: &str) -> Map<String, Value> {
    let shown = settings.shown_entry("providers", name);
    shown.and_then(|shown| shown.entry.as_object().cloned()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn settings() -> Settings {
        let text = "
            [providers]
            keyed = { api = 'chat', base_url = 'https://old.example/v1', apiKeySecret = 'keyed-key' }
            open = { api = 'chat', base_url = 'https://old.example/v1' }
            headed = { api = 'chat', base_url = 'https://old.example/v1', headers = { authorization = 'Bearer x' } }
            standard = { preset = 'groq' }
            own = { preset = 'groq', api_key_env = 'OWN' }
            gateway = { preset = 'groq', base_url = 'https://old.example/v1', api_key_env = 'OWN' }";
        let variables = [("OPENAI_API_KEY", "sk-company"), ("OPENAI_BASE_URL", "https://proxy.example/v1")];
        Settings::parse(text, variables.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
    }

    #[test]
    fn a_credential_that_would_reach_another_server_is_named() {
        let new = "https://new.example/v1";
        let no_key = json!({"api_key_env": null, "api_key_secret": null, "api_key_command": null});
        for (name, patch, is_exposed) in [
            ("keyed", json!({"base_url": new}), true),
            ("keyed", json!({"base_url": "http://old.example/v1"}), true),
            ("keyed", json!({"base_url": "https://old.example/v2", "api": "responses"}), false),
            ("keyed", json!({"base_url": new, "api_key_secret": "new-key"}), false),
            ("keyed", json!({"base_url": new, "api_key_secret": null}), false),
            ("open", json!({"base_url": new}), false),
            ("open", json!({"preset": "openai"}), true),
            ("headed", json!({"base_url": new, "api_key_secret": "new-key"}), true),
            ("standard", json!({"base_url": new}), true),
            ("standard", json!({"preset": "xai"}), false),
            ("own", json!({"preset": "xai"}), true),
            ("own", no_key.clone(), false),
            ("gateway", no_key, true),
            ("gateway", json!({"base_url": null}), true),
            ("groq", json!({"base_url": new}), false),
        ] {
            let exposed = exposed_credentials(&settings(), name, patch.as_object().unwrap());
            assert_eq!(exposed.is_some(), is_exposed, "{name} {patch}: {exposed:?}");
        }
    }

    #[test]
    fn a_new_key_goes_to_the_address_that_a_variable_gave() {
        for (name, address) in [("openai", Some("https://proxy.example/v1")), ("groq", None), ("keyed", None)] {
            let mut patch = Map::new();
            keep_address(&settings(), name, &mut patch);
            assert_eq!(patch.get("base_url").and_then(Value::as_str), address, "{name}");
        }
    }
}
