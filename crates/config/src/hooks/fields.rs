//! Reading the fields of Claude Code's settings, as people write them.

use std::slice;

use drover_protocol::Variables;
use serde_json::Value;

/// The `env` of a settings file.
pub fn settings_env(document: &Value) -> Variables {
    let entries = field(document, "env").and_then(Value::as_object).into_iter().flatten();
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    entries.filter(|(_, value)| !value.is_null()).map(|(name, value)| (name.clone(), text(value))).collect()
}

/// A field, whatever the case of its key.
pub fn field<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    object.as_object()?.iter().find(|(key, _)| key.trim().eq_ignore_ascii_case(name)).map(|(_, value)| value)
}

/// A field that must be a string, trimmed. An empty one counts as missing.
pub(super) fn text_field<'a>(object: &'a Value, name: &str) -> Result<Option<&'a str>, String> {
    match field(object, name) {
        None | Some(Value::Null) => Ok(None),
        Some(Value::String(text)) => Ok(Some(text.trim()).filter(|text| !text.is_empty())),
        Some(_) => Err(format!("its `{name}` must be a string")),
    }
}

pub(super) fn flag(object: &Value, name: &str) -> bool {
    field(object, name) == Some(&Value::Bool(true))
}

pub(super) fn one_or_many(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(items) => items,
        one => slice::from_ref(one),
    }
}
