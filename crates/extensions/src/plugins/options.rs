//! A plugin's options: the values that its `userConfig` asks a person for.
//!
//! A plain value is kept in the index. A *sensitive* one is a stored secret, or a variable of the server.

use std::collections::BTreeMap;

use drover_config::{Hook, field};
use drover_protocol::Variables;
use serde_json::Value;

use super::{
    json::{items, members, text},
    manifest::Manifest,
};

const MAX_VALUE_BYTES: usize = 4096;

/// The options of one plugin, with their values.
#[derive(Clone, Default)]
pub(crate) struct Options(Vec<PluginOption>);

#[derive(Clone)]
struct PluginOption {
    key: String,
    description: String,
    is_required: bool,
    value: OptionValue,
}

#[derive(Clone)]
enum OptionValue {
    Unset,
    Plain(String),
    /// The name of the secret that holds it.
    Secret(String),
}

impl Options {
    /// `chosen` are the values that [`choose`] has given.
    pub(super) fn new(manifest: &Manifest, plugin: &str, chosen: &BTreeMap<String, String>) -> Self {
        let options = declarations(manifest).map(|(key, declared)| {
            let plain = chosen.get(key).cloned().or_else(|| as_text(field(declared, "default")?));
            let value = if is_set(declared, "sensitive") {
                OptionValue::Secret(secret_name(plugin, key))
            } else {
                plain.map_or(OptionValue::Unset, OptionValue::Plain)
            };
            let description = text(declared, "title").or(text(declared, "description")).unwrap_or(key).to_owned();
            PluginOption { key: key.clone(), description, is_required: is_set(declared, "required"), value }
        });
        Self(options.collect())
    }

    /// The variables that give the plain values to hooks, skills and commands. A sensitive value has only its own
    /// placeholder, so that a hook's `args` may name it before it has been looked up.
    pub(super) fn variables(&self) -> Variables {
        let mut variables = Variables::new();
        for option in &self.0 {
            match &option.value {
                OptionValue::Plain(value) => variables.extend(option.variables(value)),
                OptionValue::Secret(_) => {
                    variables.insert(format!("user_config.{}", option.key), option.placeholder());
                }
                OptionValue::Unset => {}
            }
        }
        variables
    }

    /// Gives a hook the sensitive values. `secret` looks one up by its name. A hook whose `args` name one that is not
    /// set fails, as it does for a plain one.
    pub fn give_secrets<'a>(&self, hook: &mut Hook, secret: impl Fn(&str) -> Option<&'a str>) {
        let command = hook.program.as_ref().ok().and_then(|handler| handler.as_command()).map(ToString::to_string);
        for option in &self.0 {
            let OptionValue::Secret(name) = &option.value else { continue };
            if let Some(value) = secret(name) {
                hook.source.folders.extend(option.variables(value));
            } else if command.as_ref().is_some_and(|command| command.contains(&option.placeholder())) {
                let key = &option.key;
                hook.program = Err(format!("the plugin's option {key} has no value; run `drover secrets set {name}`"));
            }
        }
    }

    /// Fills `${user_config.KEY}` in throughout a document of MCP servers. A sensitive value becomes a reference to its
    /// secret, and so does a required one that is missing, which keeps the server from starting without it.
    pub(super) fn fill(&self, document: &mut Value) {
        match document {
            Value::String(text) => {
                for option in &self.0 {
                    let value = match (&option.value, option.is_required) {
                        (OptionValue::Plain(value), _) => value.clone(),
                        (OptionValue::Secret(name), true) => format!("${{{name}}}"),
                        (OptionValue::Secret(name), false) => format!("${{{name}:-}}"),
                        (OptionValue::Unset, true) => format!("${{{}}}", option.variable_name()),
                        (OptionValue::Unset, false) => String::new(),
                    };
                    *text = text.replace(&option.placeholder(), &value);
                }
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.fill(item)),
            Value::Object(members) => members.values_mut().for_each(|member| self.fill(member)),
            _ => {}
        }
    }

    /// A line for each option, for a person to read before installing.
    pub(super) fn describe(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|PluginOption { key, description, value, .. }| match value {
            OptionValue::Unset => format!("option {key} ({description}), which is not set"),
            OptionValue::Plain(value) => format!("option {key} ({description}), which is {value:?}"),
            OptionValue::Secret(name) => format!("option {key} ({description}), which is the secret {name}"),
        })
    }

    /// The required options that have no value: for each, its key and the command that sets it.
    pub(super) fn missing(&self, plugin: &str, has_secret: impl Fn(&str) -> bool) -> Vec<(String, String)> {
        let required = self.0.iter().filter(|option| option.is_required);
        let missing = required.filter_map(|PluginOption { key, value, .. }| {
            let command = match value {
                OptionValue::Unset => format!("drover plugins upgrade {plugin} --option {key}=VALUE"),
                OptionValue::Secret(name) if !has_secret(name) => format!("drover secrets set {name}"),
                _ => return None,
            };
            Some((key.clone(), command))
        });
        missing.collect()
    }
}

impl PluginOption {
    fn placeholder(&self) -> String {
        format!("${{user_config.{}}}", self.key)
    }

    fn variable_name(&self) -> String {
        format!("CLAUDE_PLUGIN_OPTION_{}", self.key.to_uppercase())
    }

    fn variables(&self, value: &str) -> [(String, String); 2] {
        [(self.variable_name(), value.to_owned()), (format!("user_config.{}", self.key), value.to_owned())]
    }
}

/// Works out the values to record: those `given` now, else those `kept` from the installed version, else those that
/// Claude Code has. An empty one takes a value away.
pub(super) fn choose(
    manifest: &Manifest,
    plugin: &str,
    mut given: BTreeMap<String, String>,
    kept: &BTreeMap<String, String>,
    of_claude: &Value,
) -> Result<BTreeMap<String, String>, String> {
    let mut chosen = BTreeMap::new();
    for (key, declared) in declarations(manifest) {
        let value = match given.remove(key) {
            Some(_) if is_set(declared, "sensitive") => {
                let name = secret_name(plugin, key);
                return Err(format!("the option {key} is sensitive; set it with `drover secrets set {name}`"));
            }
            Some(value) if value.is_empty() => None,
            Some(value) => Some(check(declared, value).map_err(|why| format!("the option {key} must be {why}"))?),
            None if is_set(declared, "sensitive") => None,
            None => {
                let earlier = kept.get(key).cloned().or_else(|| as_text(of_claude.get(key)?));
                earlier.and_then(|value| check(declared, value).ok())
            }
        };
        chosen.extend(value.map(|value| (key.clone(), value)));
    }
    if let Some(key) = given.keys().next() {
        let keys: Vec<_> = declarations(manifest).map(|(key, _)| key.as_str()).collect();
        let known = if keys.is_empty() { "none".to_owned() } else { keys.join(", ") };
        return Err(format!("the plugin {plugin} has no option {key}; it has {known}"));
    }
    Ok(chosen)
}

/// Returns a value if it fits its declaration. The error says what it must be.
fn check(declared: &Value, value: String) -> Result<String, String> {
    let bound = |key: &str| field(declared, key).and_then(Value::as_f64);
    let (min, max) = (bound("min").unwrap_or(f64::NEG_INFINITY), bound("max").unwrap_or(f64::INFINITY));
    let choices: Vec<_> = items(declared, "options").iter().filter_map(Value::as_str).collect();
    match text(declared, "type") {
        _ if value.len() > MAX_VALUE_BYTES || value.contains('\0') => {
            Err(format!("text of at most {MAX_VALUE_BYTES} bytes"))
        }
        Some("boolean") if !matches!(&*value, "true" | "false") => Err("true or false".to_owned()),
        Some("number") if !value.parse().is_ok_and(|number: f64| (min..=max).contains(&number)) => {
            Err(format!("a number from {min} to {max}"))
        }
        _ if !choices.is_empty() && !choices.contains(&&*value) => Err(format!("one of {}", choices.join(", "))),
        _ => Ok(value),
    }
}

/// The options that a plugin and its channels declare. A key that cannot be in a variable's name is passed over.
fn declarations<'a>(manifest: &'a Manifest) -> impl Iterator<Item = (&'a String, &'a Value)> {
    let owners = [&manifest.claude].into_iter().chain(items(&manifest.claude, "channels"));
    let is_identifier =
        |key: &str| !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    owners.flat_map(|owner| members(owner, "userConfig")).filter(move |(key, _)| is_identifier(key))
}

fn secret_name(plugin: &str, key: &str) -> String {
    // Two underscores keep the plugin `a` with the key `b_c` apart from the plugin `a-b` with the key `c`.
    format!("PLUGIN_{}__{key}", plugin.replace(['-', '.'], "_")).to_uppercase()
}

fn is_set(declared: &Value, flag: &str) -> bool {
    field(declared, flag) == Some(&Value::Bool(true))
}

/// A value as Claude Code fills it in. The items of a list are joined by commas.
fn as_text(value: &Value) -> Option<String> {
    match value {
        Value::Null | Value::Object(_) => None,
        Value::String(text) => Some(text.clone()),
        Value::Array(items) => Some(items.iter().filter_map(as_text).collect::<Vec<_>>().join(",")),
        other => Some(other.to_string()),
    }
}
