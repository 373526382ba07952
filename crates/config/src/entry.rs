//! The entries of sections such as `[mcp.NAME]`: checking one as a whole, and hiding what it holds.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// Validation of an entry as a whole, for rules that involve more than one field.
pub(crate) trait Check {
    /// What is wrong with the entry and how to mend it, or `None` if it is valid.
    fn find_problem(&self) -> Option<&'static str>;
}

/// An entry that passed its [`Check`] as it was deserialized.
#[derive(Debug)]
pub(crate) struct Checked<T>(pub T);

impl<'de, T: Check + Deserialize<'de>> Deserialize<'de> for Checked<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let entry = T::deserialize(deserializer)?;
        entry.find_problem().map_or(Ok(Self(entry)), |problem| Err(serde::de::Error::custom(problem)))
    }
}

/// Reads a section's named entries, each of which must pass its [`Check`].
pub(crate) fn checked_entries<'de, D: Deserializer<'de>, T: Check + Deserialize<'de>>(
    deserializer: D,
) -> Result<BTreeMap<String, T>, D::Error> {
    let entries = BTreeMap::<String, Checked<T>>::deserialize(deserializer)?;
    Ok(entries.into_iter().map(|(name, entry)| (name, entry.0)).collect())
}

/// Reads a list of entries, each of which must pass its [`Check`].
pub(crate) fn checked_list<'de, D: Deserializer<'de>, T: Check + Deserialize<'de>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    Ok(Vec::<Checked<T>>::deserialize(deserializer)?.into_iter().map(|entry| entry.0).collect())
}

/// What stands for a value that the API does not show.
pub const HIDDEN: &str = "(hidden)";

/// Hides every value but the text of a `kind`: addresses, arguments and variables in these sections often carry a token.
pub(crate) fn hide(value: &mut Value) {
    let Value::Object(table) = value else {
        *value = HIDDEN.into();
        return;
    };
    for (key, inner) in table {
        // A whole entry may have that name too, as in `[environments.kind]`.
        let is_kind = key == "kind" && inner.is_string();
        if !is_kind {
            hide(inner);
        }
    }
}
