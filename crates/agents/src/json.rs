//! Helpers for reading an agent's JSON into types.

use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::Value;

pub(crate) fn read<T: DeserializeOwned>(value: &Value) -> serde_json::Result<T> {
    T::deserialize(value)
}

/// Treats an empty text as absent.
pub(crate) fn non_empty(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.is_empty())
}

/// Reads an optional field that no schema fixes, such as a model's argument. A value of another type counts as absent.
pub(crate) fn default_if_unreadable<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(
    field: D,
) -> Result<T, D::Error> {
    Ok(read(&Value::deserialize(field)?).unwrap_or_default())
}

/// A string that must not be empty, such as an id.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct NonEmpty(pub String);

impl TryFrom<String> for NonEmpty {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text.is_empty() { Err("a required string is empty") } else { Ok(Self(text)) }
    }
}

/// A variant of an enum that later versions of a protocol may add to.
#[derive(PartialEq, Deserialize)]
#[serde(untagged)]
pub(crate) enum Extensible<T> {
    Known(T),
    Unknown(String),
}
