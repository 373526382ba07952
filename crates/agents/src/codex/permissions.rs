//! The further permissions that Codex may ask for, for the rest of a turn.

use drover_protocol::RequestedAction;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::json::{NonEmpty, read};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Profile {
    file_system: Option<FileSystem>,
    network: Option<Network>,
    /// Kinds of permission that Drover does not know. They would be granted too, so a person must see them.
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

#[derive(Default, Deserialize)]
struct FileSystem {
    read: Option<Vec<String>>,
    write: Option<Vec<String>>,
    /// Each is a [`PathEntry`], or something else, such as a pattern, that is shown as it is.
    entries: Option<Vec<Value>>,
}

#[derive(Deserialize)]
struct PathEntry {
    access: Access,
    path: PlainPath,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Access {
    Read,
    Write,
}

#[derive(Deserialize)]
struct PlainPath {
    path: NonEmpty,
}

#[derive(Deserialize)]
struct Network {
    enabled: Option<bool>,
}

/// What the policy must allow for Codex to be granted this profile of permissions.
pub(super) fn requested_action(profile: &Value, reason: Option<String>) -> serde_json::Result<RequestedAction> {
    let Profile { file_system, network, unknown } = read(profile)?;
    let files = file_system.unwrap_or_default();
    let mut readable = files.read.unwrap_or_default();
    let mut writable = files.write.unwrap_or_default();
    let mut other = Vec::new();
    for entry in files.entries.unwrap_or_default() {
        let (list, text) = match read(&entry) {
            Ok(PathEntry { access: Access::Read, path }) => (&mut readable, path.path.0),
            Ok(PathEntry { access: Access::Write, path }) => (&mut writable, path.path.0),
            Err(_) => (&mut other, entry.to_string()),
        };
        if !list.contains(&text) {
            list.push(text);
        }
    }
    other.extend(unknown.iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| format!("{name}: {value}")));
    let network = network.is_some_and(|network| network.enabled == Some(true));
    Ok(RequestedAction::Permissions { read: readable, write: writable, network, other, reason })
}
