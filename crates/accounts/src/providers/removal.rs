//! Works out what goes with a provider. The settings may not name a model of an unknown provider, so all that does
//! must change in the same write.

use drover_config::{KeySource, Preset, Settings};
use drover_protocol::ProviderRemoval;
use drover_requests::{Error, Result};
use serde_json::{Value, json};

use super::{ensure_exists, find, own_secrets};

/// The model name that stands for the setting `fast`.
const FAST: &str = "fast";

/// The plan for removing one provider.
pub(super) struct Removal {
    provider: String,
    /// The JSON merge patch for the settings.
    pub patch: Value,
    /// The stored secrets to delete.
    pub secrets: Vec<String>,
    pub description: ProviderRemoval,
}

impl Removal {
    pub(super) fn plan(settings: &Settings, name: &str) -> Result<Self> {
        ensure_exists(settings, name)?;
        let mut removal = Self {
            provider: name.to_owned(),
            patch: json!({"providers": {name: null}}),
            secrets: own_secrets(settings, name),
            description: ProviderRemoval::default(),
        };
        let mut lost_names = removal.remove_from_aliases(settings);
        if let Some(fast) = settings.fast.as_deref().filter(|fast| removal.owns(fast) || lost_names.contains(fast)) {
            removal.patch["fast"] = Value::Null;
            removal.say(format!(
                "The model for titles and summaries, {fast}, is removed from the settings. Each session uses its own \
                 model instead."
            ));
            lost_names.push(FAST);
        }
        if let Some(model) = settings.model.as_deref().filter(|model| removal.owns(model) || lost_names.contains(model))
        {
            removal.patch["model"] = Value::Null;
            removal.description.removes_default_model = true;
            removal.description.effects.insert(0, format!("{model} is no longer the default model."));
        }
        for model in settings.models.keys() {
            if removal.owns(model) {
                removal.patch["models"][model] = Value::Null;
                removal.say(format!("Your prices and other settings for {model} are removed."));
            }
        }
        for secret in removal.secrets.clone() {
            removal.say(format!("Its API key, the stored secret {secret}, is deleted."));
        }
        removal.ensure_possible(settings)?;
        // Without the entry, the preset of that name applies again, at its own address.
        let standard_keys = Preset::named(name).map_or(&[][..], |preset| preset.key_variables);
        if let Some(variable) = standard_keys.iter().find(|variable| settings.has_variable(variable)) {
            removal.say(format!(
                "The server has the variable {variable}, so the preset {name} takes this provider's place. \
                 Sessions that use its models will call the preset's address."
            ));
        }
        Ok(removal)
    }

    pub(super) fn set_default_model(&mut self, model: &str) -> Result<()> {
        if self.owns(model) {
            let detail = format!("{model} is removed with {}; choose a model of another provider", self.provider);
            return Err(Error::invalid("bad_settings", detail));
        }
        self.patch["model"] = model.into();
        Ok(())
    }

    /// Takes the provider's models out of the aliases. Returns the aliases that have no model left, and are removed.
    fn remove_from_aliases<'a>(&mut self, settings: &'a Settings) -> Vec<&'a str> {
        let mut removed = Vec::new();
        for (alias, models) in &settings.aliases {
            let (lost, kept): (Vec<&str>, Vec<&str>) =
                models.iter().map(|model| &**model).partition(|model| self.owns(model));
            if lost.is_empty() {
                continue;
            }
            if kept.is_empty() {
                self.patch["aliases"][alias] = Value::Null;
                self.say(format!("The alias {alias} is removed."));
                removed.push(alias.as_str());
            } else {
                self.patch["aliases"][alias] = json!(kept);
                self.say(format!("The alias {alias} loses {}, and keeps {}.", lost.join(", "), kept.join(", ")));
            }
        }
        removed
    }

    /// Fails for a provider that comes from the server's environment variables, which no request can change.
    fn ensure_possible(&self, settings: &Settings) -> Result<()> {
        let Some(provider) = find(settings, &self.provider).filter(|provider| !provider.declared) else {
            return Ok(());
        };
        let name = &self.provider;
        let variable = provider.keys.iter().map(KeySource::name).find(|variable| settings.has_variable(variable));
        let detail = match variable {
            Some(variable) => format!(
                "{name} comes from the server's environment variable {variable}; unset that, and restart the server \
                 (`drover stop`)"
            ),
            None if self.description.effects.is_empty() => {
                format!("there is nothing to remove: {name} is built into Drover, and no setting names it")
            }
            None => return Ok(()),
        };
        Err(Error::Conflict { code: "not_in_settings", detail })
    }

    fn owns(&self, model: &str) -> bool {
        model.split_once('/').is_some_and(|(provider, _)| provider == self.provider)
    }

    fn say(&mut self, effect: String) {
        self.description.effects.push(effect);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROVIDERS: &str = "
        providers.old = { api = 'chat', base_url = 'http://127.0.0.1:1' }
        providers.older = { api = 'chat', base_url = 'http://127.0.0.1:2' }
        providers.broken = { api = 'nonsense' }";

    fn plan(text: &str, name: &str) -> Result<Removal> {
        let variables = [("GROQ_API_KEY".to_owned(), "gsk-company".to_owned())].into();
        Removal::plan(&Settings::parse(&format!("{text}{PROVIDERS}"), variables), name)
    }

    #[test]
    fn whatever_names_its_models_goes_with_a_provider() {
        let text = "
            model = 'fast'
            fast = 'only'
            aliases = { only = 'old/a', both = ['old/a', 'older/b'], other = 'older/b' }
            models = { 'old/a' = { input_price = 1 }, 'older/b' = { input_price = 2 } }";
        let removal = plan(text, "old").unwrap();
        let expected = json!({
            "providers": {"old": null},
            "model": null,
            "fast": null,
            "aliases": {"only": null, "both": ["older/b"]},
            "models": {"old/a": null},
        });
        assert_eq!(removal.patch, expected);
        assert!(removal.description.removes_default_model);
        assert_eq!(removal.description.effects.len(), 5);
    }

    #[test]
    fn a_default_alias_that_keeps_a_model_stays_the_default() {
        let removal = plan("model = 'both'\naliases.both = ['old/a', 'older/b']", "old").unwrap();
        assert_eq!(removal.patch, json!({"providers": {"old": null}, "aliases": {"both": ["older/b"]}}));
        assert!(!removal.description.removes_default_model);
    }

    #[test]
    fn a_preset_that_takes_the_providers_place_is_named() {
        let removal = plan("providers.groq.base_url = 'http://127.0.0.1:3'", "groq").unwrap();
        assert!(removal.description.effects[0].contains("GROQ_API_KEY"));
    }

    #[test]
    fn a_broken_entry_can_be_removed_and_a_variable_cannot() {
        let removal = plan("model = 'broken/a'", "broken").unwrap();
        assert_eq!(removal.patch, json!({"providers": {"broken": null}, "model": null}));
        assert!(plan("", "groq").err().unwrap().to_string().contains("GROQ_API_KEY"));
        assert!(matches!(plan("", "nobody"), Err(Error::NotFound { .. })));
    }
}
