//! From the file's text to a snapshot.
//!
//! The file is judged in units: a top-level value, a section, or one entry of a section with named entries. A unit
//! that is at fault keeps its last good value, and harms no other.
//!
//! A unit is *lost* if it is at fault and has never had a good value.
//!
//! `Derived` is what the settings hold besides their fields: the values as written, the providers and the problems. A
//! `Fault` is an error in one value, and a `Problem` is its record for a unit. An *implied* provider needs no entry in
//! the file.
//!
//! Keys match *loosely* if they differ only in case, spaces, dots, dashes and underscores. The settings' `declarations`
//! are the `[providers.NAME]` entries, and `load_error_at` gives the error of a lost unit at a path. A problem with an
//! empty `unit` is about the whole file.

use std::sync::Arc;

use drover_protocol::Variables;
use serde_json::{Map, Value};
use toml_edit::Document;

use crate::document::{parse, to_json, value_at, with_line_number};
use crate::key_command::PrintedKeys;
use crate::problem::Problem;
use crate::reader::{self, Fault, FaultKind, closest_spelling, matches_loosely};
use crate::settings::{Derived, SECTIONS_WITH_NAMED_ENTRIES};
use crate::{McpServer, Settings, environment, provider, variable};

/// What a snapshot is made from.
#[derive(Clone, Default)]
pub(crate) struct Sources {
    pub variables: Variables,
    pub secrets: Variables,
    /// The keys that providers' `api_key_command`s have printed.
    pub printed_keys: Arc<PrintedKeys>,
}

/// Makes the settings from `text`. Faulty units keep their values from `last`. An error in `text` says why the file
/// could not be read.
pub(crate) fn load(text: Result<&str, &str>, last: Option<&Settings>, sources: &Sources) -> Settings {
    let mut variables = sources.secrets.clone();
    // A variable wins over a stored secret of the same name, unless it is blank.
    let set = sources.variables.iter().filter(|(name, _)| variable(&sources.variables, name).is_some());
    variables.extend(set.map(|(name, value)| (name.clone(), value.clone())));
    let mut derived = Derived {
        variables,
        secrets: sources.secrets.clone(),
        printed_keys: sources.printed_keys.clone(),
        ..Derived::default()
    };

    let document = text.map_err(str::to_owned).and_then(parse);
    match &document {
        Ok(document) => {
            for (path, value) in split_into_units(document) {
                apply_unit(&mut derived, document, path, value, last);
            }
        }
        Err(message) => {
            derived.values = last.map(|last| last.derived.values.clone()).unwrap_or_default();
            // What was lost before stays lost.
            let earlier = last.iter().flat_map(|last| &last.derived.problems);
            derived.problems.extend(earlier.filter(|problem| problem.lost && !problem.unit.is_empty()).cloned());
            // This keeps a server from starting on SQLite when the file may name another database.
            if seems_to_set_store(text.unwrap_or_default()) {
                derived.problems.push(Problem {
                    unit: vec!["store".into()],
                    message: message.clone(),
                    ..Problem::default()
                });
            }
            let was_never_readable =
                |last: &Settings| last.derived.problems.iter().any(|p| p.lost && p.unit.is_empty());
            derived.problems.push(Problem {
                unit: Vec::new(),
                message: message.clone(),
                lost: last.is_none_or(was_never_readable),
                key_variables: text.map(guess_key_variables).unwrap_or_default(),
            });
        }
    }

    // Every unit has been read alone, and no two have one name, so this cannot fail.
    let mut settings = parse_settings(&Value::Object(derived.values.clone()), &derived.variables).unwrap_or_default();
    derived.providers = std::mem::take(&mut settings.derived.providers);
    settings.derived = derived;
    let has_no_entry = |name: &str| {
        !settings.declarations.keys().any(|declared| matches_loosely(declared, name))
            && settings.load_error_at(&["providers", name]).is_none()
    };
    let implied: Vec<_> =
        provider::implied_providers(&settings.derived.variables).filter(|p| has_no_entry(&p.name)).collect();
    settings.derived.providers.extend(implied);
    if let Ok(document) = &document {
        let unknown_models = find_unknown_models(&settings).into_iter().map(|(unit, message)| Problem {
            message: with_line_number(document, &unit, &message),
            unit,
            ..Problem::default()
        });
        settings.derived.problems.extend(unknown_models.collect::<Vec<_>>());
    }
    settings
}

/// Whether a text that is not valid TOML looks as if it has a `[store]` section.
fn seems_to_set_store(text: &str) -> bool {
    // The zeros are those of UTF-16 that was read as UTF-8.
    let unspaced = text.to_lowercase().replace([' ', '\t', '\0'], "");
    unspaced.lines().any(|line| ["[store", "store.", "store="].iter().any(|start| line.starts_with(start)))
}

/// Deserializes and validates values, which may be the whole file or a single unit.
fn parse_settings(values: &Value, variables: &Variables) -> Result<Settings, Fault> {
    let mut settings: Settings = reader::read(values)?;
    settings.derived.providers = provider::declared_providers(&settings.declarations, variables)?;
    if let Some((id, message)) =
        settings.environments.keys().find_map(|id| Some((id, environment::check_environment_id(id).err()?)))
    {
        return Err(Fault { path: vec!["environments".into(), id.clone()], kind: FaultKind::Other(message) });
    }
    if let Some((name, message)) = settings.mcp.keys().find_map(|name| Some((name, McpServer::check_name(name).err()?)))
    {
        return Err(Fault { path: vec!["mcp".into(), name.clone()], kind: FaultKind::Other(message) });
    }
    if let Some((key, message)) = settings.store.fault() {
        return Err(Fault { path: vec!["store".into(), key.into()], kind: FaultKind::Other(message.into()) });
    }
    Ok(settings)
}

/// Each unit's keys, as the file spells them, and its value.
fn split_into_units(document: &Document<&str>) -> Vec<(Vec<String>, Value)> {
    let mut units = Vec::new();
    for (key, item) in document.iter() {
        match to_json(item) {
            Value::Object(entries) if SECTIONS_WITH_NAMED_ENTRIES.iter().any(|named| matches_loosely(named, key)) => {
                units.extend(entries.into_iter().map(|(name, entry)| (vec![key.to_owned(), name], entry)));
            }
            value => units.push((vec![key.to_owned()], value)),
        }
    }
    units
}

/// Puts a unit among the values in force, or else its last good value.
fn apply_unit(into: &mut Derived, document: &Document<&str>, path: Vec<String>, value: Value, last: Option<&Settings>) {
    // The unit is checked as if the file held nothing else.
    let alone =
        path.iter().rev().fold(value.clone(), |inner, key| Value::Object(Map::from_iter([(key.clone(), inner)])));
    let mut unit = path.clone();
    unit[0] = unit[0].trim().to_lowercase();
    let checked = parse_settings(&alone, &into.variables).and_then(|_| match value_at(&into.values, &unit) {
        Some(_) => Err(Fault { path: path.clone(), kind: FaultKind::Other("it is set twice; remove one".into()) }),
        None => Ok(()),
    });
    let Err(fault) = checked else {
        return insert_unit(&mut into.values, &unit, value);
    };

    let mut at = fault.path.clone();
    if let FaultKind::UnknownKey { key, known } = &fault.kind {
        at.push(key.clone());
        // A slip in a section's name must not switch that section off.
        if fault.path.is_empty() {
            let absent =
                known.iter().copied().filter(|known| !document.iter().any(|(other, _)| matches_loosely(other, known)));
            unit[0] = closest_spelling(key, absent).map_or(unit[0].clone(), str::to_owned);
        }
    }
    let kept = last.and_then(|last| value_at(&last.derived.values, &unit));
    if let (Some(kept), None) = (kept, value_at(&into.values, &unit)) {
        insert_unit(&mut into.values, &unit, kept.clone());
    }
    into.problems.push(Problem {
        message: with_line_number(document, &at, &fault.to_string()),
        lost: value_at(&into.values, &unit).is_none(),
        unit,
        key_variables: guess_key_variables(&value.to_string()),
    });
}

fn insert_unit(values: &mut Map<String, Value>, unit: &[String], value: Value) {
    match unit {
        [section, name] => values.entry(section).or_insert(Value::Null)[name] = value,
        _ => values.extend(unit.first().map(|key| (key.clone(), value))),
    }
}

/// The words that follow `api_key_env` and its like in a text that cannot be parsed. Those variables hold keys, which
/// must stay hidden from commands while the settings are broken.
fn guess_key_variables(text: &str) -> Vec<String> {
    let settings = ["api_key_env", "token_env", "webhook_secret_env"];
    let values = settings.into_iter().flat_map(|setting| text.split(setting).skip(1)).map(|rest| {
        let rest = rest.trim_start_matches(['"', '=', ':', ' ']);
        rest.split(if rest.starts_with('[') { &[']'][..] } else { &['\n', ',', '#'] }).next().unwrap_or_default()
    });
    let words = values.flat_map(|value| value.split(|c: char| !c.is_ascii_alphanumeric() && c != '_'));
    words.filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

/// Finds the settings that name an unknown model, each as its unit and a message. Such a value still counts: using an
/// earlier one would switch models silently.
fn find_unknown_models(settings: &Settings) -> Vec<(Vec<String>, String)> {
    let mut found = Vec::new();
    let mut report =
        |unit: &[&str], message: String| found.push((unit.iter().map(|&key| key.into()).collect(), message));
    // A provider that is broken has been reported already.
    let fault = |name: &str| {
        let provider = name.split_once('/').map(|(provider, _)| provider);
        let is_reported = provider.is_some_and(|name| settings.load_error_at(&["providers", name]).is_some());
        if is_reported { None } else { settings.split_model_name(name).err() }
    };
    for (key, name) in [("model", &settings.model), ("fast", &settings.fast)] {
        let is_alias =
            |name: &str| settings.aliases.contains_key(name) || settings.load_error_at(&["aliases", name]).is_some();
        // `model = "fast"` is no unknown model: it stands for the setting `fast`.
        let name = name.as_deref().filter(|name| !is_alias(name) && (*name, key) != ("fast", "model"));
        if let Some(message) = name.and_then(fault) {
            report(&[key], message);
        }
    }
    for (alias, names) in &settings.aliases {
        let mistake = match names.iter().find(|name| settings.aliases.contains_key(&***name) && ***name != **alias) {
            _ if alias == "fast" => Some("set fast at the top of the file, not as an alias".to_owned()),
            _ if names.is_empty() => Some(format!("the alias {alias:?} names no model; add one")),
            Some(inner) => Some(format!("the alias {alias:?} names the alias {:?}; list its models instead", &**inner)),
            None => names.iter().find_map(|name| fault(name)),
        };
        if let Some(message) = mistake {
            report(&["aliases", alias], message);
        }
    }
    for name in settings.models.keys() {
        if let Some(message) = fault(name) {
            report(&["models", name], message);
        }
    }
    found
}
